"""The curves from which a boundary problem is started."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy as sp
import torch

from symode.problem.system import Array
from symode.training.boundary.linearised import Linearised
from symode.training.chains import mesh
from symode.training.chains.collocation import Chain, Collocation, host
from symode.training.chains.coupled import Coupled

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
    chain: Chain
    parameters: Array
    # Whether every window is as accurate as was asked.
    resolved: bool = False


@dataclass(frozen=True)
class Starts:
    """`free` of the parameters are found with the curve, and `edges` are those that every mesh has."""

    grid: Collocation
    edges: Array
    free: int

    def __call__(self, parameters: Array) -> Iterator[Candidate]:
        """The user's guess, with plain shapes for the variables that it leaves out."""
        grid, system = self.grid, self.grid.model.system
        guesses = {guess.name: guess.expression for guess in system.guesses}
        s = (system.time - system.span[0]) / (system.span[1] - system.span[0])
        # The last ones are lopsided so as to have a share in every mode, which an eigenvalue problem needs.
        lopsided = 1 + s - 3 * s**2 / 2
        plain = [sp.S.Zero, sp.S.One, lopsided, -lopsided, 10 * s * (1 - s) ** 2]
        for shape in plain[2 if self.free else 0 :]:
            curves = dict.fromkeys(system.variables, shape) | guesses
            chain = mesh.partition(grid, mesh.shape_from(grid, curves, parameters), self.edges, REMESH, _MOST_WINDOWS)
            if self.free:
                start = Candidate(self._normalised(chain, parameters), parameters)
                yield start if guesses else self._near_mode(start)
            else:
                yield Candidate(chain if guesses else self._meeting_conditions(chain, parameters), parameters)
            if len(guesses) == len(system.variables):
                return

    def _normalised(self, chain: Chain, parameters: Array) -> Chain:
        """The curve at about the amplitude that an integral condition asks for, which may be many decades away."""
        conditions = self.grid.model.conditions
        integrals = [i for i, condition in enumerate(conditions) if any(s.end is not None for s in condition.samples)]
        coupled = Coupled(self.grid, chain)
        for _ in range(_MOST_RESCALINGS if integrals else 0):
            rows, weights = coupled.conditions(chain, parameters), host(coupled.pack(chain, 0 * parameters))
            factor = 1 - rows.values[integrals[0]] / (rows.jacobian() @ weights)[integrals[0]]
            if not (factor > 0 and abs(math.log(factor)) > _NEAR_AMPLITUDE):
                break
            chain = coupled.unpack(torch.as_tensor(weights * min(factor, _MOST_FACTOR)))[0]
        return chain

    def _meeting_conditions(self, chain: Chain, parameters: Array) -> Chain:
        """The curve plus the smoothest change that meets the linearised conditions."""
        grid = self.grid
        if grid.n_weights > _DENSE_WEIGHTS:
            return chain
        whole = mesh.resample(grid, mesh.shape_of(grid, chain), chain.edges[[0, -1]])
        coupled = Coupled(grid, whole)
        rows = coupled.conditions(whole, parameters)
        scales = coupled.scales(
            grid.chain(whole.edges, 0 * whole.states, 0 * whole.jets[..., grid.n_states :]), parameters
        )
        scales[: grid.n_rates] *= _STIFFNESS * np.repeat(
            np.abs(host(grid.basis.integral)[-1]) ** -0.5, grid.n_variables
        )
        scales[grid.n_weights :] = 0
        matrix = rows.jacobian().toarray() * scales
        if not (np.isfinite(matrix).all() and np.isfinite(rows.values).all()):
            return chain
        change = scales * np.linalg.lstsq(matrix, rows.values)[0]
        moved = coupled.unpack(coupled.pack(whole, parameters) - torch.as_tensor(change))[0]
        return mesh.resample(grid, mesh.shape_of(grid, moved), chain.edges)

    def _near_mode(self, curve: Candidate) -> Candidate:
        """Steps that leave the eigenvalue at its start are inverse iteration, which finds the mode nearest to it."""
        edges = curve.chain.edges
        for _ in range(2):
            edges = mesh.split(edges, np.ones(len(edges) - 1, dtype=bool))
        chain = mesh.resample(self.grid, mesh.shape_of(self.grid, curve.chain), edges)
        coupled = Coupled(self.grid, chain)
        unknowns = coupled.pack(chain, curve.parameters)
        for _ in range(_INVERSE_ITERATIONS):
            change = Linearised(coupled, unknowns, self.free, 1.0, ROUGH).step(0.0)[0]
            change[coupled.n_weights :] = 0
            unknowns = unknowns - change.nan_to_num(0.0, 0.0, 0.0)
        return Candidate(*coupled.unpack(unknowns))
