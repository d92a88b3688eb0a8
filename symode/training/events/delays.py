"""Following the delays that vary: where in a window their lagged times pass the discontinuities of the past.

A constant delay brings a discontinuity back at a time that is known beforehand (`breakpoints.py`). A varying one brings
it back where t - delay reaches it, which only the window shows. So the window is cut there, and trained again.
"""

from typing import NamedTuple

import numpy as np

from symode.system.records import Array
from symode.training.arrays import EPS, Indices, to_numpy
from symode.training.collocation.sampling import settle_modes
from symode.training.events import chebyshev
from symode.training.events.breakpoints import Breakpoints
from symode.training.events.chebyshev import POSITIONS
from symode.training.events.features import WindowScan

# A discontinuity this near to an end of a window, in s, is on that edge. With a delay of time alone it may be a jump,
# and its place is known to rounding. Any other is a kink, whose error goes as the square of the miss.
_ON_EDGE = 1e-10
_ROUNDING = 100 * EPS
_KINK_SHARE = 0.01
_NEWTON_STEPS = 4
# Up to this many passes through a delay, a discontinuity gets an edge whatever the local error says.
_STRONG_PASSES = 2


class Return(NamedTuple):
    """A discontinuity that a delay brings back, at a position s in a window; exactly 1 if that is on its last edge."""

    position: float
    # How many more passes through the delays it survives from here.
    passes: int


class LaggedTimes:
    """The times that the lags look back to from one window, relative to its start."""

    def __init__(self, scan: WindowScan) -> None:
        scheme = scan.scheme
        self.scan = scan
        self.start = scan.time(-1.0)
        self.length = scan.time(1.0) - self.start
        # (lags, positions), at the Chebyshev `POSITIONS`.
        self.delays = to_numpy(scheme.lowered.delays(scan.columns)).T
        self.samples = self.length * (POSITIONS + 1) / 2 - self.delays

    def passing(self, lag: int, times: Array, reach: float = 1.0) -> tuple[Array, Indices]:
        """Find where a lagged time passes any of the increasing `times`, up to the position `reach`.

        Returns the positions, and the index of the time that is passed at each.
        """
        series = chebyshev.through(self.samples[lag])
        knots = np.append(POSITIONS[:-1], reach)
        values = np.append(self.samples[lag, :-1], chebyshev.value(series, reach))
        levels = times - self.start
        ranks = np.searchsorted(levels, values)
        counts = np.abs(np.diff(ranks))
        gaps = np.arange(len(counts)).repeat(counts)
        passed = np.minimum(ranks[1:], ranks[:-1])[gaps] + np.arange(len(gaps)) - (counts.cumsum() - counts)[gaps]

        low, high = knots[gaps], knots[gaps + 1]
        positions = low + (high - low) * (levels[passed] - values[gaps]) / np.diff(values)[gaps]
        slopes = chebyshev.derivative(series)
        for _ in range(_NEWTON_STEPS if len(gaps) else 0):
            steps = (chebyshev.value(series, positions) - levels[passed]) / chebyshev.value(slopes, positions)
            positions = np.clip(positions - np.nan_to_num(steps), low, high)
        return positions, passed

    def strongest_return(self, breakpoints: Breakpoints, tolerance: float, is_accurate: bool) -> Return | None:
        """Find the strongest discontinuity that comes back inside the window, or else one on its last edge.

        In a window that `is_accurate` as it is, those that the delays have smoothed a few times need no edge.
        """
        if not breakpoints.past or not self.length or not np.isfinite(self.samples).all():
            return None
        times, passes = np.array(list(breakpoints.past.items())).T
        rounding = _ON_EDGE + _ROUNDING * abs(self.start / self.length)
        found: list[Return] = []
        for lag, smoothing in breakpoints.varying.items():
            is_kink = lag in breakpoints.of_state
            margin = max(rounding, is_kink * _KINK_SHARE * tolerance**0.5)
            # A lagged time that stands still passes nothing.
            if np.ptp(self.samples[lag]) > rounding * self.length:
                positions, passed = self.passing(lag, times, 1 + margin)
                positions[positions > 1 - margin] = 1.0
                inside = positions > -1 + margin
                remaining = passes[passed[inside]].astype(int) - smoothing
                found += map(Return, positions[inside].tolist(), remaining.tolist())
        least = breakpoints.passes - _STRONG_PASSES if is_accurate else 0
        found = [each for each in found if each.position == 1 or each.passes >= least]
        return min(found, key=lambda each: (each.position == 1, -each.passes, each.position), default=None)

    def first_looking_ahead(self, slack: float) -> float | None:
        """Find the first position at which a delay is negative by more than `slack`; None if there is none."""
        if (self.delays >= -slack).all():
            return None
        # Past a switch, as in abs(t - 1), the window's own modes no longer hold.
        x = self.scan.columns.clone()
        settle_modes(self.scan.scheme, x)
        ahead = np.flatnonzero((to_numpy(self.scan.scheme.lowered.delays(x)) < -slack).any(1))
        return float(POSITIONS[ahead[0]]) if len(ahead) else None

    def edge_positions(self) -> Array:
        """Find where the lagged times pass the edges of earlier windows."""
        edges = self.scan.piecewise.edges[: self.scan.window + 1]
        return np.concatenate([self.passing(lag, edges)[0] for lag in range(len(self.samples))])
