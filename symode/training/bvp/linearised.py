"""The Gauss-Newton system of a boundary problem on one mesh."""

from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.arrays import noise, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.solvers import Solve, SquareSystem, factorise

# A change within this many times the measured rounding noise cannot be told from it.
_NOISE_MARGIN = 10.0
# The first step shows the size of what starts from zero, of which this share counts.
_STEP_SHARE = 1e-2
_TINY = 1e-280


class BoundaryLinearisation(SquareSystem[Tensor]):
    def __init__(self, coupled: CoupledSystem, unknowns: Tensor, free: int, inertia: float, tolerance: float) -> None:
        self.coupled, self.unknowns, self.count, self.tolerance = coupled, unknowns, coupled.n_weights + free, tolerance
        self.piecewise, self.parameters = coupled.unpack(unknowns)
        self.rows = coupled.rows(self.piecewise, self.parameters, inertia)

    @cached_property
    def _factorised(self) -> tuple[Solve, Array]:
        """The solver, and a sample of how far rounding alone moves the outputs and the parameters."""
        jacobian = self.rows.jacobian()
        square = jacobian if jacobian.shape[1] == self.count else jacobian[:, : self.count]
        solve = factorise(square, self.coupled.scales(self.piecewise, self.parameters)[: self.count])
        rounding = abs(jacobian) @ np.abs(to_numpy(self.unknowns)) * noise(self.rows.values.shape)
        return solve, self._sizes(self._padded(solve(rounding)))

    def _padded(self, change: Array) -> Tensor:
        return torch.from_numpy(np.append(change, np.zeros(len(self.unknowns) - self.count)))

    def _sizes(self, unknowns: Tensor) -> Array:
        scheme, values = self.coupled.scheme, to_numpy(unknowns)
        jets = np.abs(self.coupled.nodes.jet_design @ values).reshape(-1, scheme.n_jets)
        return np.append(jets.max(0)[scheme.outputs], np.abs(values[self.coupled.n_weights :]))

    @cached_property
    def scales(self) -> Array:
        """What changes in the outputs, and then in the parameters, are relative to."""
        sizes = np.append(mesh.output_sizes(self.coupled.scheme, self.piecewise), np.abs(self.parameters))
        sizes = np.maximum(sizes, _STEP_SHARE * self._sizes(self._newton_change))
        return np.asarray(sizes + np.minimum(self._factorised[1] * _NOISE_MARGIN / self.tolerance, 1 / _TINY) + _TINY)

    @cached_property
    def _newton_change(self) -> Tensor:
        return self._padded(self._factorised[0](self.rows.values))

    def correction(self, other: Self) -> Tensor:
        return self._newton_change if other is self else self._padded(self._factorised[0](other.rows.values))

    def distance(self, change: Tensor) -> float:
        return float((self._sizes(change) / self.scales).max())
