"""The solution over a smooth stretch of time, from one call of SciPy's compiled driver `odeint`.

That is about ten times faster than stepping in Python, but gives values only at times that are named in advance.
"""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.integrate import odeint

from symode.reference.bands import Band
from symode.reference.result import GaveUp
from symode.reference.threads import LSODA_LOCK, quiet_solvers
from symode.reference.work import WorkLimit
from symode.system.records import Array

# Maps the states (states,) and the time that has passed, in either direction, to the states' rates by that time.
Rates = Callable[[Array, float], Any]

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
# The driver's number for its implicit method, BDF.
_IMPLICIT = 2


@dataclass(frozen=True)
class Driver:
    """The equations and the settings of a stretch."""

    rates: Rates
    # The work of one evaluation.
    cost: float
    rtol: float
    # (states,)
    atol: Array
    longest_step: float
    # The driver stops after so many steps between two outputs, as it must where the solution blows up.
    most_steps: int
    # Given for a large system, whose Jacobian is then taken as banded.
    band: Band | None

    def run(self, states: Array, times: Array, work: WorkLimit) -> tuple[Array, dict[str, Any], Array]:
        """Integrate from `states` at the first of (n,) increasing times.

        Returns the states (reached, states) as far as it gets, the driver's statistics for each gap, and the times of
        all its evaluations. The last are counted from the first of `times`.
        """
        start = float(times[0])
        rates = self.band.reordered(self.rates) if self.band else self.rates
        calls = array("d")
        most_calls = work.remaining / self.cost + 1

        def counted(states: Array, passed: float) -> Any:
            calls.append(passed)
            if len(calls) > most_calls:
                # This is more than there is, and so ends the run.
                work.spend(self.cost * len(calls))
            return rates(states, start + passed)

        order = self.band.order if self.band else slice(None)
        widths = {"ml": self.band.lower, "mu": self.band.upper} if self.band else {}
        # A clock that starts at zero resolves a fast transient however late it comes.
        outputs = times - start
        with LSODA_LOCK, quiet_solvers(), np.errstate(all="ignore"):
            table, statistics = odeint(
                counted,
                states[order],
                outputs,
                full_output=True,
                rtol=self.rtol,
                atol=self.atol[order],
                tcrit=outputs[-1:],
                hmax=self.longest_step,
                mxstep=self.most_steps,
                **widths,
            )
        work.spend(self.cost * len(calls))
        is_reached = np.isfinite(table[1:]).all(axis=1)
        if statistics["message"] != "Integration successful.":
            is_reached &= statistics["tcur"] >= outputs[1:]
            is_reached[-1] = False
        table = table[: 1 + np.append(is_reached, False).argmin()]
        return table[:, self.band.places] if self.band else table, statistics, np.frombuffer(calls)


class Stretch:
    """A table of the states at the (n,) `times`, which run from the start in either direction, and more on request.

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
        passed = self._passed(times)
        self._table, statistics, calls = driver.run(states, passed, work)
        gaps = len(self._table) - 1
        if not gaps:
            raise GaveUp("the integrator failed")
        self.times = times[: gaps + 1]
        self._rows = passed[: gaps + 1]
        by_gap = np.column_stack([self.times[1:], np.diff(self._rows), statistics["hu"][:gaps]])
        self.implicit_steps = by_gap[statistics["mused"][:gaps] == _IMPLICIT]

        self.added = self._start + self._direction * self._crowded_times(statistics["nst"][:gaps], calls)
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
        return np.concatenate([self._continued(rows[first], passed[first:last]) for first, last in pairwise(cuts)])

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
        table, *_ = self._driver.run(self._table[row], times, WorkLimit(np.inf))
        states = np.full((len(passed), table.shape[1]), np.nan)
        states[: len(table) - 1] = table[1:]
        return states

    def _crowded_times(self, total_steps: Array, calls: Array) -> Array:
        """Pick from the times of the evaluations in the gaps that took many steps. `total_steps` is cumulative."""
        steps = np.diff(total_steps, prepend=0)
        if steps.max() <= _CROWDED:
            return np.empty(0)
        usual = np.median(steps) if len(steps) > _CROWDED else 0
        is_crowded = steps > max(_CROWDED, _UNUSUAL * usual)
        calls = calls[(calls > 0) & (calls < self._rows[-1])]
        crowded = calls[is_crowded[np.searchsorted(self._rows, calls) - 1]]
        return np.unique(crowded)[::_STEPS_PER_OUTPUT]
