"""The curves from which a boundary problem is started."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy as sp
import torch

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.linearised import BoundaryLinearisation
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme

# The local accuracy of a curve that only has to start the next solve, and of the mesh that it is moved to.
ROUGH, REMESH = 1e-5, 1e-4
_MOST_WINDOWS = 1000
# An amplitude is rescaled so often, by at most this factor, until its logarithm is this near.
_MOST_RESCALINGS, _MOST_FACTOR, _NEAR_AMPLITUDE = 200, 10.0, 0.2
# Conditions are met by a dense solve up to this many weights, which bends the curve this much less than it shifts it.
_DENSE_WEIGHTS, _STIFFNESS = 2000, 1e-3
_INVERSE_ITERATIONS = 4


@dataclass(frozen=True)
class Candidate:
    piecewise: PiecewiseSolution
    parameters: Array
    # Whether every window is as accurate as was asked.
    resolved: bool = False


@dataclass(frozen=True)
class Starts:
    """`free` of the parameters are found with the curve, and `edges` are those that every mesh has."""

    scheme: Scheme
    edges: Array
    free: int

    def __call__(self, parameters: Array) -> Iterator[Candidate]:
        """The user's guess, with plain shapes for the variables that it leaves out."""
        scheme, system = self.scheme, self.scheme.model.system
        guesses = {guess.name: guess.expression for guess in system.guesses}
        s = (system.time - system.span[0]) / (system.span[1] - system.span[0])
        # The last ones are lopsided so as to have a share in every mode, which an eigenvalue problem needs.
        lopsided = 1 + s - 3 * s**2 / 2
        plain = [sp.S.Zero, sp.S.One, lopsided, -lopsided, 10 * s * (1 - s) ** 2]
        for shape in plain[2 if self.free else 0 :]:
            curves = dict.fromkeys(system.variables, shape) | guesses
            piecewise = mesh.partition(
                scheme, mesh.shape_from(scheme, curves, parameters), self.edges, REMESH, _MOST_WINDOWS
            )
            if self.free:
                start = Candidate(self._normalised(piecewise, parameters), parameters)
                yield start if guesses else self._near_mode(start)
            else:
                yield Candidate(piecewise if guesses else self._meeting_conditions(piecewise, parameters), parameters)
            if len(guesses) == len(system.variables):
                return

    def _normalised(self, piecewise: PiecewiseSolution, parameters: Array) -> PiecewiseSolution:
        """The curve at about the amplitude that an integral condition asks for, which may be many decades away."""
        conditions = self.scheme.model.conditions
        integrals = [i for i, condition in enumerate(conditions) if any(s.end is not None for s in condition.samples)]
        coupled = CoupledSystem(self.scheme, piecewise)
        for _ in range(_MOST_RESCALINGS if integrals else 0):
            rows, weights = coupled.conditions(piecewise, parameters), to_numpy(coupled.pack(piecewise, 0 * parameters))
            factor = 1 - rows.values[integrals[0]] / (rows.jacobian() @ weights)[integrals[0]]
            if not (factor > 0 and abs(math.log(factor)) > _NEAR_AMPLITUDE):
                break
            piecewise = coupled.unpack(torch.as_tensor(weights * min(factor, _MOST_FACTOR)))[0]
        return piecewise

    def _meeting_conditions(self, piecewise: PiecewiseSolution, parameters: Array) -> PiecewiseSolution:
        """The curve plus the smoothest change that meets the linearised conditions."""
        scheme = self.scheme
        if scheme.n_weights > _DENSE_WEIGHTS:
            return piecewise
        whole = mesh.resample(scheme, mesh.shape_of(scheme, piecewise), piecewise.edges[[0, -1]])
        coupled = CoupledSystem(scheme, whole)
        rows = coupled.conditions(whole, parameters)
        scales = coupled.scales(
            scheme.piecewise(whole.edges, 0 * whole.states, 0 * whole.jets[..., scheme.n_states :]), parameters
        )
        scales[: scheme.n_rates] *= _STIFFNESS * np.repeat(
            np.abs(to_numpy(scheme.basis.integral)[-1]) ** -0.5, scheme.n_variables
        )
        scales[scheme.n_weights :] = 0
        matrix = rows.jacobian().toarray() * scales
        if not (np.isfinite(matrix).all() and np.isfinite(rows.values).all()):
            return piecewise
        change = scales * np.linalg.lstsq(matrix, rows.values)[0]
        moved = coupled.unpack(coupled.pack(whole, parameters) - torch.as_tensor(change))[0]
        return mesh.resample(scheme, mesh.shape_of(scheme, moved), piecewise.edges)

    def _near_mode(self, curve: Candidate) -> Candidate:
        """Steps that leave the eigenvalue at its start are inverse iteration, which finds the mode nearest to it."""
        edges = curve.piecewise.edges
        for _ in range(2):
            edges = mesh.refine(edges, np.ones(len(edges) - 1, dtype=bool))
        piecewise = mesh.resample(self.scheme, mesh.shape_of(self.scheme, curve.piecewise), edges)
        coupled = CoupledSystem(self.scheme, piecewise)
        unknowns = coupled.pack(piecewise, curve.parameters)
        for _ in range(_INVERSE_ITERATIONS):
            change = BoundaryLinearisation(coupled, unknowns, self.free, 1.0, ROUGH).step(0.0)[0]
            change[coupled.n_weights :] = 0
            unknowns = unknowns - change.nan_to_num(0.0, 0.0, 0.0)
        return Candidate(*coupled.unpack(unknowns))
