"""The Newton system of a boundary problem on one mesh."""

from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import noise, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.linear_systems import Solve, SquareSystem

# A change within this many times the measured rounding noise cannot be told from it.
_NOISE_MARGIN = 10.0
# The first step shows the size of what starts from zero, of which this share counts.
_STEP_SHARE = 1e-2


class BoundaryLinearisation(SquareSystem[Tensor]):
    """The equations, continuity and conditions, linearised at `unknowns`: all windows' weights, then the parameters.

    Only the first `n_free` parameters are solved for. `continuation` multiplies the highest derivatives.
    """

    def __init__(
        self,
        coupled: CoupledSystem,
        unknowns: Tensor,
        n_free: int,
        tolerance: float,
        continuation: float = 1.0,
    ) -> None:
        self.coupled = coupled
        self.unknowns = unknowns
        self.n_solved = coupled.n_weights + n_free
        self.tolerance = tolerance
        self.piecewise, self.parameters = coupled.unpack(unknowns)
        self.rows = coupled.rows(self.piecewise, self.parameters, continuation)

    @cached_property
    def scales(self) -> Array:
        """What changes in the outputs, and then in the parameters, are relative to."""
        sizes = np.append(mesh.output_sizes(self.coupled.scheme, self.piecewise), np.abs(self.parameters))
        sizes = np.maximum(sizes, _STEP_SHARE * self._magnitudes(self._newton_change))
        # A sample of how far rounding alone moves them.
        _, magnitudes = self._factorised
        in_rows = magnitudes @ np.abs(to_numpy(self.unknowns)) * noise(self.rows.values.shape)
        rounding = self._magnitudes(self._solve(in_rows))
        return np.asarray(sizes + np.minimum(rounding * _NOISE_MARGIN / self.tolerance, 1 / TINY) + TINY)

    def correction(self, other: Self) -> Tensor:
        return self._newton_change if other is self else self._solve(other.rows.values)

    def distance(self, change: Tensor) -> float:
        return float((self._magnitudes(change) / self.scales).max())

    def improved_by(self, trial: Self) -> bool:
        remaining = self.distance(self.correction(trial))
        if remaining <= self.tolerance:
            # The last step needs no Jacobian of its own.
            trial._factorised = self._factorised
        return remaining < self.newton_step().distance

    @cached_property
    def _factorised(self) -> tuple[Solve, sparse.csr_array]:
        """The solver, and the magnitudes of the Jacobian."""
        jacobian = self.rows.jacobian()
        square = jacobian if jacobian.shape[1] == self.n_solved else jacobian[:, : self.n_solved]
        solve = self.coupled.factorise(square, self.coupled.scales(self.piecewise, self.parameters)[: self.n_solved])
        return solve, abs(jacobian)

    @cached_property
    def _newton_change(self) -> Tensor:
        return self._solve(self.rows.values)

    def _solve(self, residuals: Array) -> Tensor:
        solve, _ = self._factorised
        return self._padded(solve(residuals))

    def _padded(self, change: Array) -> Tensor:
        """Append zeros for the parameters that are held fixed."""
        return torch.from_numpy(np.append(change, np.zeros(len(self.unknowns) - self.n_solved)))

    def _magnitudes(self, change: Tensor) -> Array:
        """Measure the largest effect of a change of the unknowns on each output, and then on each parameter."""
        scheme = self.coupled.scheme
        values = to_numpy(change)
        jets = np.abs(self.coupled.nodes.jet_design @ values).reshape(-1, scheme.n_jets)
        return np.append(jets.max(0)[scheme.outputs], np.abs(values[self.coupled.n_weights :]))
