"""How much a boundary problem amplifies a disturbance, and whether its linearisation can be relied on.

The error estimate is of first order, and is driven by the curve's own residual and rounding. It says nothing of a mode
that the conditions leave nearly free, where the curve is far smaller than that mode could be. Inverse iteration from a
disturbance of even size finds such a mode.
"""

import numpy as np
import torch
from scipy import sparse

from symode.system.records import Array
from symode.training.arrays import EPS, noise, to_numpy
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.linear_systems import Solve
from symode.training.collocation.scheme import PROBES

# The matrix counts as singular if rounding its entries changes a mode by this share. Rounding is only sampled, and adds
# up more where it has one sign.
_SINGULAR = 1e-3
# The linearisation holds if moving the curve by its error changes that mode by less than this share.
_NONLINEAR = 0.1


class Conditioning:
    """Probes a coupled system's Jacobian `square`, by the weights and the free parameters, through its `solve`.

    `step` is the estimated error in those unknowns. In all methods, the `scales` (variables,) are what changes in the
    variables are relative to.
    """

    def __init__(
        self, coupled: CoupledSystem, parameters: Array, square: sparse.csr_array, solve: Solve, step: Array
    ) -> None:
        self.coupled = coupled
        self.parameters = parameters
        self.square = square
        self.solve = solve
        self.step = step

    def amplification(self, scales: Array) -> float:
        """Return by what factor a disturbance of all equations and conditions is amplified: inf past double range."""
        return self._size(self._responses(scales), scales) / EPS

    def is_singular(self, scales: Array) -> bool:
        """Say whether rounding the equations could make the most amplified mode a free one."""
        responses = self._responses(scales)
        modes = self._rounded(responses / self._size(responses, scales))
        return not self._size(self._rounded(modes), scales) <= _SINGULAR * self._size(modes, scales)

    def is_nonlinear(self, scales: Array) -> bool:
        """Say whether the curve's own error could make that mode a free one, as in Kantorovich's test."""
        coupled = self.coupled
        count = len(self.step)
        unknowns = coupled.pack(coupled.like, self.parameters)
        unknowns[:count] -= torch.as_tensor(self.step)
        change = coupled.rows(*coupled.unpack(unknowns)).jacobian()[:, :count] - self.square
        responses = self._responses(scales)
        moved = self.solve(change @ responses)
        return not self._size(moved, scales) <= _NONLINEAR * self._size(responses, scales)

    def _responses(self, scales: Array) -> Array:
        """Return changes (unknowns, PROBES) from rounding, if each variable changed by its scale over the span."""
        coupled = self.coupled
        scheme = coupled.scheme
        jets = scales[scheme.owner] / (np.ptp(coupled.edges) / 2) ** scheme.derivatives
        even = np.append(coupled.by_weight(np.tile(jets, (coupled.count, 1))), self.parameters)
        return self._rounded(even[: len(self.step), None])

    def _rounded(self, unknowns: Array) -> Array:
        """Return changes (unknowns, PROBES) from rounding each term of the equations at these `unknowns`."""
        terms = abs(self.square) @ np.abs(unknowns)
        return self.solve(terms * noise((len(terms), PROBES)))

    def _size(self, changes: Array, scales: Array) -> float:
        """Return the largest relative change in a variable."""
        curves = [self.coupled.unpack(torch.as_tensor(change))[0] for change in changes.T.copy()]
        values = np.array([to_numpy(curve.jets)[..., self.coupled.scheme.values] for curve in curves])
        return float(np.nan_to_num((np.abs(values) / scales).max(), nan=np.inf, posinf=np.inf))
