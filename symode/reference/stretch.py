"""The solution over a smooth stretch of time: a table from one run of a compiled driver, and more on request."""

from contextlib import suppress
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev

from symode.reference.driver import Driver
from symode.reference.result import GaveUp
from symode.reference.work import WorkLimit
from symode.system.records import Array

# A gap between two outputs hides something if it takes more steps than this, and many times as many as most gaps.
_CROWDED = 24
_UNUSUAL = 4
# Such a gap gets a further output after every so many steps.
_STEPS_PER_OUTPUT = 4
# Times that are not in the table are reached in one run if at most so many rows lie between each and the next.
_BRIDGED_ROWS = 16
# The locator asks for many times in one gap, again and again. They come from a polynomial through Chebyshev's points.
_NODES = chebyshev.chebpts2(15)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))


class Stretch:
    """The states at the (n,) `times`, which run from the start in either direction.

    It may end before the last of them. Attributes:
        times: Those that were reached.
        added: Further times, in the gaps where much happens.
        implicit_steps: (gaps, 3): the end and the length of each gap that ended in a step of the implicit method, and
            the length of that step.
    """

    def __init__(self, driver: Driver, states: Array, times: Array, work: WorkLimit) -> None:
        self._driver = driver
        self._polynomials: dict[float, Array] = {}
        self._start = times[0]
        self._direction = np.sign(times[-1] - times[0])
        # Further times may together take as much work as the first run may.
        self._further_work = WorkLimit(work.remaining)
        passed = self._passed(times)
        self._table, is_implicit, step_ends = driver.run(states, passed, work)
        gaps = len(self._table) - 1
        if not gaps:
            raise GaveUp("the integrator failed")
        self.times = times[: gaps + 1]
        self._rows = passed[: gaps + 1]
        steps = np.diff(step_ends, prepend=0.0)[np.searchsorted(step_ends, self._rows[1:]).clip(max=len(step_ends) - 1)]
        self.implicit_steps = np.column_stack([self.times[1:], np.diff(self._rows), steps])[is_implicit]

        self.added = self._start + self._direction * self._crowded_times(step_ends)
        if self.added.size:
            more = self._integrated(self._passed(self.added))
            self._rows, kept = np.unique(np.concatenate([self._rows, self._passed(self.added)]), return_index=True)
            self._table = np.concatenate([self._table, more])[kept]

    def __call__(self, times: Array) -> Array:
        """Map (n,) times to (states, n). Beyond its ends the solution goes on in a straight line."""
        passed = self._passed(times)
        rows = np.maximum(np.searchsorted(self._rows, passed, side="right") - 1, 0)
        states = self._table[rows]
        beyond = passed - self._rows[rows]
        if not beyond.any():
            return states.T
        if len(times) > len(_NODES) and rows.min() == rows.max() < len(self._rows) - 1 and beyond.min() >= 0:
            return self._interpolated(rows[0], passed)
        outside = (passed < 0) | (passed > self._rows[-1])
        for position in np.flatnonzero(outside):
            slopes = self._driver.rates(states[position], float(self._rows[rows[position]]))
            states[position] += beyond[position] * np.asarray(slopes)
        missing = np.flatnonzero((beyond != 0) & ~outside)
        if missing.size:
            missing = missing[np.argsort(passed[missing])]
            states[missing] = self._integrated(passed[missing])
        return states.T

    def end_at(self, time: float) -> None:
        """Forget the implicit steps beyond a time at which the equations change."""
        self.implicit_steps = self.implicit_steps[self._direction * (time - self.implicit_steps[:, 0]) >= 0]

    def _passed(self, times: Array) -> Array:
        return np.asarray(self._direction * (times - self._start))

    def _integrated(self, passed: Array) -> Array:
        """Reach (n,) increasing times from the rows of the table before them. Returns (n, states)."""
        rows = np.searchsorted(self._rows, passed, side="right") - 1
        cuts = [0, *(1 + np.flatnonzero(np.diff(rows) > _BRIDGED_ROWS)), len(rows)]
        parts = []
        for first, last in pairwise(cuts):
            parts.append(self._continued(rows[first], passed[first:last]))
            if np.isnan(parts[-1]).any():
                # LSODA starts with its explicit method, which may fail where the equations have become very stiff.
                times = np.union1d(self._rows[self._rows < passed[-1]], passed)
                return self._continued(0, times)[np.searchsorted(times, passed)]
        return np.concatenate(parts)

    def _interpolated(self, row: int, passed: Array) -> Array:
        """Map (n,) times in the gap that follows a row of the table to (states, n)."""
        low, high = self._rows[row : row + 2]
        first = self._table[row]
        if low not in self._polynomials:
            values = self._continued(row, low + (high - low) * (1 + _NODES) / 2)
            self._polynomials[low] = _TO_COEFFICIENTS @ (values - first)
        angles = np.arccos(2 * (passed - low) / (high - low) - 1)
        return np.asarray(first + np.cos(np.outer(angles, np.arange(len(_NODES)))) @ self._polynomials[low]).T

    def _continued(self, row: int, passed: Array) -> Array:
        """Integrate anew from a row of the table to (n,) later times. Returns (n, states), NaN where that fails."""
        times = np.concatenate([self._rows[row : row + 1], passed])
        states = np.full((len(passed), self._table.shape[1]), np.nan)
        with suppress(GaveUp):
            table = self._driver.run(self._table[row], times, self._further_work).table
            states[: len(table) - 1] = table[1:]
        return states

    def _crowded_times(self, step_ends: Array) -> Array:
        """Pick from the increasing ends of the steps those in the gaps that took many."""
        cuts = np.searchsorted(step_ends, self._rows, side="right")
        steps = np.diff(cuts)
        if steps.max() <= _CROWDED:
            return np.empty(0)
        usual = np.median(steps) if len(steps) > _CROWDED else 0
        is_crowded = steps > max(_CROWDED, _UNUSUAL * usual)
        return step_ends[cuts[0] : cuts[-1]][np.repeat(is_crowded, steps)][::_STEPS_PER_OUTPUT]
