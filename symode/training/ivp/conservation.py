"""Invariants and a DAE's constraints, as rows that each new window's starting state must meet."""

import numpy as np

from symode import failures
from symode.failures import Unsolvable
from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import EPS, largest
from symode.training.collocation.scheme import Scheme

# A drift within this many rounding errors of a quantity's terms is no evidence, as near an energy's minimum.
_ROUNDING = 4 * EPS
# No correction is made that is this many times the local error allowed: the drift then has some other cause.
_PLAUSIBLE = 1e3
# Quantities whose gradients are parallel to this degree count as one.
_DEPENDENT = 1e-6


class Conservation:
    """Projects the state at each edge onto the constraints and onto the invariants' values."""

    def __init__(self, scheme: Scheme, tolerance: float) -> None:
        self.scheme = scheme
        self.block = scheme.lowered.conserved
        self.tolerance = tolerance
        self.targets = np.zeros(self.block.count)
        self.rounding = np.zeros(self.block.count)

    def rebase(self, x: Array) -> None:
        """Take the invariants' values from the columns `x` (1, columns), at the start or after a jump."""
        if self.block.count:
            values, magnitudes = self.block.with_magnitudes(x)
            self.targets = values[0]
            self.rounding = _ROUNDING * magnitudes[0]
            self.targets[: len(self.scheme.model.constraints)] = 0

    def restart(self, x: Array, sizes: Array) -> Array:
        """Project the state in the columns `x` (1, columns), by the least change relative to `sizes` (outputs,)."""
        count = self.scheme.n_states
        state: Array = x[0, :count]
        if not self.block.count:
            return state
        table = self.block.table(x)[0]
        sizes = sizes[:count]
        drift = table[:, 0] - self.targets
        gradients = table[:, 1 : 1 + count] * sizes
        lengths = np.hypot.reduce(gradients, 1, initial=0.0)
        # Each drift, as the relative distance from the states that have none.
        distances = np.where(np.abs(drift) > self.rounding + _ROUNDING * lengths, drift / lengths, 0.0)
        if not 0 < largest(np.abs(distances)) < np.inf:
            return state
        directions = gradients / (lengths[:, None] + TINY)
        jump = distances.dot(directions) if len(drift) == 1 else np.linalg.lstsq(directions, distances, _DEPENDENT)[0]
        if largest(np.abs(jump)) < _PLAUSIBLE * self.tolerance:
            return np.asarray(state - jump * sizes)
        # The differentiated equations of a DAE would go on regardless, and so would the error estimate.
        constraints = len(self.scheme.model.constraints)
        if np.abs(distances[:constraints]).max(initial=0.0) > _PLAUSIBLE * max(self.tolerance, _DEPENDENT**2):
            raise Unsolvable(failures.EVENT_BREAKS_CONSTRAINTS)
        return state
