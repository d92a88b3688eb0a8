"""The initial guesses for a boundary problem."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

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
ROUGH = 1e-5
REMESH = 1e-4
_MOST_WINDOWS = 1000

# An amplitude is rescaled so often, each time up by at most this factor, until its logarithm is this near.
_MOST_RESCALINGS = 200
_MOST_FACTOR = 10.0
_NEAR_AMPLITUDE = 0.2
# Conditions are met by a dense solve up to this many weights.
_DENSE_WEIGHTS = 2000
# In meeting them, a change of the highest derivatives is made this much smaller than one of the starting state.
_BENDING = 1e-3
_INVERSE_ITERATIONS = 4


@dataclass(frozen=True)
class Candidate:
    """A curve with its parameters, on the way to a solution."""

    piecewise: PiecewiseSolution
    parameters: Array
    # Whether every window is as accurate as was asked.
    resolved: bool = False
    # Whether it is a start that stands for an eigenfunction.
    is_mode: bool = False


@dataclass(frozen=True)
class InitialGuesses:
    """Makes starting curves. Every mesh has the `edges`, and the first `n_free` parameters are eigenvalues."""

    scheme: Scheme
    edges: Array
    n_free: int

    def __call__(self, parameters: Array) -> Iterator[Candidate]:
        """Yield the user's guess, with one plain shape after another for the variables that it leaves out."""
        system = self.scheme.model.system
        guesses = {guess.name: guess.expression for guess in system.guesses}
        for plain, is_mode in self._plain_shapes():
            curves = dict.fromkeys(system.variables, plain) | guesses
            shape = mesh.shape_from(self.scheme, curves, parameters)
            piecewise = mesh.partition(self.scheme, shape, self.edges, REMESH, _MOST_WINDOWS)
            if is_mode:
                start = Candidate(self._normalised(piecewise, parameters), parameters)
                yield replace(start if guesses else self._inverse_iteration(start), is_mode=True)
            else:
                yield Candidate(piecewise if guesses else self._meeting_conditions(piecewise, parameters), parameters)
            if len(guesses) == len(system.variables):
                return

    def _plain_shapes(self) -> Iterator[tuple[sp.Expr, bool]]:
        """Yield each shape, and whether it stands for an eigenfunction, as it does first if there is an unknown."""
        constants = [(sp.S.Zero, False), (sp.S.One, False)]
        if not self.n_free:
            yield from constants
        system = self.scheme.model.system
        s = (system.time - system.span[0]) / (system.span[1] - system.span[0])
        # These have no symmetry, and so have a share in every mode, which an eigenvalue problem needs.
        lopsided = 1 + s - 3 * s**2 / 2
        for shape in (lopsided, -lopsided, 10 * s * (1 - s) ** 2):
            yield shape, bool(self.n_free)
        if self.n_free:
            yield from constants

    def _normalised(self, piecewise: PiecewiseSolution, parameters: Array) -> PiecewiseSolution:
        """Scale the curve to about the amplitude that an integral condition asks for, which may be decades away."""
        conditions = self.scheme.model.conditions
        integrals = [i for i, condition in enumerate(conditions) if any(s.is_integral for s in condition.samples)]
        if not integrals:
            return piecewise
        row = integrals[0]
        coupled = CoupledSystem(self.scheme, piecewise)
        for _ in range(_MOST_RESCALINGS):
            rows = coupled.conditions(piecewise, parameters)
            weights = to_numpy(coupled.pack(piecewise, 0 * parameters))
            # A Newton step in the amplitude.
            factor = 1 - rows.values[row] / (rows.jacobian() @ weights)[row]
            if not (factor > 0 and abs(math.log(factor)) > _NEAR_AMPLITUDE):
                break
            piecewise, _ = coupled.unpack(torch.as_tensor(weights * min(factor, _MOST_FACTOR)))
        return piecewise

    def _meeting_conditions(self, piecewise: PiecewiseSolution, parameters: Array) -> PiecewiseSolution:
        """Add to the curve the smoothest change that meets the linearised conditions."""
        scheme = self.scheme
        if scheme.n_weights > _DENSE_WEIGHTS:
            return piecewise
        one_window = mesh.resample(scheme, mesh.shape_of(scheme, piecewise), piecewise.edges[[0, -1]])
        coupled = CoupledSystem(scheme, one_window)
        rows = coupled.conditions(one_window, parameters)
        if not (rows.values.any() or piecewise.jets.any()):
            return piecewise

        # The least-squares change in these units has small highest derivatives, and leaves the parameters alone.
        zero = scheme.piecewise(one_window.edges, 0 * one_window.states, 0 * one_window.jets[..., scheme.n_states :])
        scales = coupled.scales(zero, parameters)
        # Dividing by the roots of the quadrature weights makes the norm of that change an integral of squares.
        quadrature = np.abs(to_numpy(scheme.basis.integral)[-1])
        scales[: scheme.n_rates] *= _BENDING * np.repeat(quadrature**-0.5, scheme.n_variables)
        scales[scheme.n_weights :] = 0

        matrix = rows.jacobian().toarray() * scales
        if not (np.isfinite(matrix).all() and np.isfinite(rows.values).all()):
            return piecewise
        change = scales * np.linalg.lstsq(matrix, rows.values)[0]
        moved, _ = coupled.unpack(coupled.pack(one_window, parameters) - torch.as_tensor(change))
        return mesh.resample(scheme, mesh.shape_of(scheme, moved), piecewise.edges)

    def _inverse_iteration(self, start: Candidate) -> Candidate:
        """Find the mode nearest to the starting eigenvalue, by Newton steps that leave the eigenvalue as it is."""
        edges = mesh.refine(mesh.refine(start.piecewise.edges))
        piecewise = mesh.resample(self.scheme, mesh.shape_of(self.scheme, start.piecewise), edges)
        coupled = CoupledSystem(self.scheme, piecewise)
        unknowns = coupled.pack(piecewise, start.parameters)
        for _ in range(_INVERSE_ITERATIONS):
            change = BoundaryLinearisation(coupled, unknowns, self.n_free, ROUGH).newton_step().change
            change[coupled.n_weights :] = 0
            unknowns = unknowns - change.nan_to_num(0.0, 0.0, 0.0)
        return Candidate(*coupled.unpack(unknowns))
