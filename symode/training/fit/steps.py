"""The step in the unknowns: damped, within their bounds, and in logarithms wherever an unknown is clear of zero."""

import numpy as np
from scipy.optimize import lsq_linear

from symode.system.records import Array

# No step changes an unknown by more than this many factors of e.
_REACH = 2.0
# Keeps an unknown that does not matter at all from being divided by zero.
_LEAST_KNEE = 1e-30


class Coordinates:
    """u = asinh(unknown / knee), which is linear within `knees` of zero and logarithmic beyond."""

    def __init__(self, unknowns: Array, knees: Array, low: Array, high: Array) -> None:
        self.unknowns, self.low, self.high = unknowns, low, high
        self.knees = np.maximum(knees, _LEAST_KNEE * (np.abs(unknowns) + _LEAST_KNEE))
        # The change in each unknown for a unit of u.
        self.units = np.hypot(unknowns, self.knees)
        self._u, *ends = np.arcsinh(np.array([unknowns, low, high]) / self.knees)
        self._room = ends[0] - self._u, ends[1] - self._u

    def solve(self, matrix: Array, residuals: Array, damping: float, reach: float = _REACH) -> Array:
        """The change in u that minimises |residuals + matrix @ change|² + damping |change|² within the bounds."""
        lower, upper = np.maximum(self._room[0], -reach), np.minimum(self._room[1], reach)
        free, change = lower < upper, np.zeros(len(lower))
        count = int(free.sum())
        system = np.vstack([matrix[:, free], np.sqrt(damping) * np.eye(count)])
        right = -np.append(residuals, np.zeros(count))
        if not (np.isfinite(system).all() and np.isfinite(right).all()):
            return change * np.nan
        change[free] = np.linalg.lstsq(system, right, rcond=1e-15)[0]
        if ((change < lower) | (change > upper)).any():
            scale = np.linalg.norm(right) or 1.0
            change[free] = lsq_linear(system / scale, right / scale, (lower[free], upper[free]), "bvls", tol=1e-14).x
        return change

    def moved(self, change: Array) -> Array:
        """The unknowns after a change in u; exactly on a bound where it reaches one."""
        moved = self.unknowns + 2 * self.knees * np.cosh(self._u + change / 2) * np.sinh(change / 2)
        moved = np.where(change <= self._room[0], self.low, np.where(change >= self._room[1], self.high, moved))
        return np.asarray(np.clip(moved, self.low, self.high))
