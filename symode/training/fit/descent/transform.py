"""The step in the unknowns: damped, within their bounds, and in logarithms wherever an unknown is clear of zero."""

import numpy as np
from scipy import sparse
from scipy.optimize import lsq_linear

from symode.system.records import Array
from symode.training.arrays import Mask
from symode.training.collocation.linear_systems import factorise

# No step changes an unknown by more than this many factors of e.
_MAX_STEP = 2.0
# Keeps an unknown that does not matter at all from being divided by zero.
_MIN_LINEAR_RANGE = 1e-30
_MAX_ACTIVE_SETS = 20
# How far from zero an absolute value is rounded off, in one round after another.
_ROUNDINGS = np.geomspace(1.0, 1e-8, 60)
# In one round, a slope keeps at least this share of its distance from -1 and from 1.
_LEAST_ROOM = 0.6


class ParameterTransform:
    """The coordinates u = asinh(unknown / linear range) about some values of the unknowns.

    They are linear near zero and logarithmic beyond, so an unknown can cross decades and still change its sign. Where
    `is_linear`, the tangent at these values takes their place. All arrays have the shape (unknowns,).
    """

    def __init__(
        self, unknowns: Array, linear_ranges: Array, low: Array, high: Array, is_linear: Mask | bool = False
    ) -> None:
        self.unknowns = unknowns
        self._is_linear = is_linear
        self.low = low
        self.high = high
        self.linear_ranges = np.maximum(linear_ranges, _MIN_LINEAR_RANGE * (np.abs(unknowns) + _MIN_LINEAR_RANGE))
        # The derivative of each unknown by its u.
        self.units = np.hypot(unknowns, self.linear_ranges)
        self._u = np.arcsinh(unknowns / self.linear_ranges)
        self._to_low = self.change_to(low)
        self._to_high = self.change_to(high)

    def change_to(self, unknowns: Array) -> Array:
        """Return the change in u that leads to these values."""
        change = np.arcsinh(unknowns / self.linear_ranges) - self._u
        return np.where(self._is_linear, (unknowns - self.unknowns) / self.units, change)

    def moved(self, change: Array) -> Array:
        """Return the unknowns after a change in u. One that reaches a bound lies exactly on it."""
        # The difference of two sinh as a product, which keeps the digits of a small change.
        moved = self.unknowns + 2 * self.linear_ranges * np.cosh(self._u + change / 2) * np.sinh(change / 2)
        moved = np.where(self._is_linear, self.unknowns + self.units * change, moved)
        moved = np.where(change >= self._to_high, self.high, moved)
        moved = np.where(change <= self._to_low, self.low, moved)
        return np.asarray(np.clip(moved, self.low, self.high))

    def bounded_step(self, jacobian: Array, residuals: Array, damping: float) -> Array:
        """Find the change in u that minimises |residuals + jacobian @ change|² + damping |change|² within the bounds.

        `jacobian` (residuals, unknowns) is by u. The result is NaN if the input is not finite.
        """
        lower = np.maximum(self._to_low, -_MAX_STEP)
        upper = np.minimum(self._to_high, _MAX_STEP)
        free = lower < upper
        count = int(free.sum())
        matrix = np.vstack([jacobian[:, free], np.sqrt(damping) * np.eye(count)])
        right = -np.append(residuals, np.zeros(count))
        if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
            return np.full(len(free), np.nan)

        change = np.zeros(len(free))
        change[free] = np.linalg.lstsq(matrix, right, rcond=1e-15)[0]
        if ((change < lower) | (change > upper)).any():
            scale = np.linalg.norm(right) or 1.0
            change[free] = lsq_linear(matrix / scale, right / scale, (lower[free], upper[free]), "bvls", tol=1e-14).x
        return change

    def step_with_kinks(
        self, jacobian: Array, residuals: Array, kink_jacobian: Array, kinks: Array, damping: float
    ) -> Array:
        """Do as `bounded_step`, with twice the sum of |kinks + kink_jacobian @ change| added to what is minimised.

        The absolute values are rounded off less each time, and each round is a primal-dual Newton step. Reweighted
        least squares would creep wherever their sum is nearly level.
        """
        if not len(kinks):
            return self.bounded_step(jacobian, residuals, damping)
        change = np.zeros(len(self.unknowns))
        # The slope of each absolute value, which is the dual variable.
        duals = np.zeros(len(kinks))
        for rounding in _ROUNDINGS:
            shifts = kink_jacobian @ change
            magnitudes = np.hypot(kinks + shifts, rounding)
            slopes = (kinks + shifts) / magnitudes
            roots = np.sqrt((1 - duals * slopes) / magnitudes)
            all_rows = np.vstack([jacobian, roots[:, None] * kink_jacobian])
            change = self.bounded_step(all_rows, np.append(residuals, slopes / roots - roots * shifts), damping)
            wanted = slopes + roots**2 * (kink_jacobian @ change - shifts)
            duals = np.clip(wanted, _LEAST_ROOM * (duals + 1) - 1, 1 - _LEAST_ROOM * (1 - duals))
        return change

    def sparse_step(self, jacobian: sparse.csr_array, residuals: Array, damping: float) -> Array:
        """Do as `bounded_step`, at a cost that is linear in the experiments where each has unknowns of its own.

        It solves the normal equations, with the unknowns that press on a bound held there (a primal-dual active set).
        """
        lower = np.maximum(self._to_low, -_MAX_STEP)
        upper = np.minimum(self._to_high, _MAX_STEP)
        normal = sparse.csr_array(jacobian.T @ jacobian + damping * sparse.eye_array(len(lower)))
        gradient = jacobian.T @ residuals
        # -1 for an unknown that is held on its lower bound, and 1 on its upper.
        sides = np.where(lower < upper, 0, -1)
        for _ in range(_MAX_ACTIVE_SETS):
            free = np.flatnonzero(sides == 0)
            change = np.select([sides < 0, sides > 0], [lower, upper])
            if len(free):
                change[free] = -factorise(normal[free][:, free])((gradient + normal @ change)[free])
            is_pressed = (sides * (gradient + normal @ change) < 0) | (lower >= upper)
            wanted = np.select([change < lower, change > upper, is_pressed], [-1, 1, sides])
            if np.array_equal(wanted, sides) and np.isfinite(change).all():
                return change
            sides = wanted
        return self.bounded_step(jacobian.toarray(), residuals, damping)
