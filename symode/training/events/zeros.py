"""The zeros of one guard within a window, from its Chebyshev series: its crossings and its tangencies."""

from typing import NamedTuple

import numpy as np

from symode.system.records import Array
from symode.training.arrays import EPS
from symode.training.events import chebyshev

# A tangency counts if the guard is this many times its slack from the level on both sides of it.
_CLEAR = 100.0
# Over the last two gaps between samples, a guard changes this many times as much as over the last one if it turns
# near the end. For a straight line, the ratio is 4.
_TURNING = 6.0
# The rounding error of a series' slope, relative to its slack.
_SLOPE_ROUNDING = 0.03
# A crossing is sharpened by at most this share of its distance from the window's start.
_TINY_STEP = 1e-10
# A guard is looked at after these shares of the way from one root to the next.
_BETWEEN = np.array([[0.1], [0.5], [0.9]])


class Trace(NamedTuple):
    """A guard along a window."""

    # Its values at `chebyshev.POSITIONS`, and the series through them.
    samples: Array
    series: Array
    # A departure from the level by no more than this is rounding.
    slack: float


class Graze(NamedTuple):
    """An extremum of a guard close to its level."""

    position: float
    value: float
    # The error of the position, which is large where the guard is flat.
    error: float


def crossings(trace: Trace, level: float, outward: int, starts_on_level: bool) -> list[float]:
    """Return the positions where the guard crosses `level`: first toward the sign of `outward`, then back, and so on.

    A crossing counts only if the guard then goes further than its slack.
    """
    # Dividing out a zero at the start keeps the next one sharp, however close it is.
    shifted = chebyshev.minus(trace.series, chebyshev.at_start(trace.series) if starts_on_level else level)
    roots = chebyshev.zeros(chebyshev.secant(trace.series) if starts_on_level else shifted)
    if not len(roots):
        return []
    next_roots = np.array([*roots[1:], chebyshev.REACH])
    between = chebyshev.value(shifted, roots + (next_roots - roots) * _BETWEEN)
    found = []
    for root, values in zip(roots.tolist(), between.T, strict=True):
        if (outward * values).max() > trace.slack:
            found.append(root)
            outward = -outward
    return found


def sharpened(trace: Trace, position: float, staircase: bool) -> tuple[float, float]:
    """Return a crossing after a Newton step on the whole series, and how far the terms that this lacks may move it.

    The search neglects the smallest terms, and takes a guard that starts on its level to start exactly there. What that
    leaves is tiny, but alike at each of a run of crossings, and so would add up.
    """
    value, slope = chebyshev.value(np.array([trace.series, chebyshev.derivative(trace.series)]).T, position)
    step = (value - np.rint(value) * staircase) / slope
    sizes = np.abs(trace.series)
    error = sizes[sizes <= max(sizes[-4:].max(), chebyshev.NEGLIGIBLE * sizes.max())].max() + EPS * sizes.sum()
    return float(position - step if abs(step) < _TINY_STEP * (position + 1) else position), float(error / abs(slope))


def grazes(trace: Trace, band: float) -> list[Graze]:
    """Return the extrema within `band` of zero which the guard comes to and leaves."""
    if not _may_graze(trace.samples):
        return []
    found = []
    slope = chebyshev.derivative(trace.series)
    for position in chebyshev.zeros(slope).tolist():
        value, at_reach = chebyshev.value(trace.series, [position, chebyshev.REACH])
        earlier = np.abs(trace.samples[position > chebyshev.POSITIONS]).max()
        later = np.abs(trace.samples[position < chebyshev.POSITIONS]).max(initial=abs(at_reach))
        if abs(value) <= band and min(earlier, later) > _CLEAR * max(abs(value), trace.slack):
            curvature = abs(chebyshev.value(chebyshev.derivative(slope), position))
            found.append(Graze(position, float(value), float(_SLOPE_ROUNDING * trace.slack / curvature)))
    return found


def _may_graze(samples: Array) -> bool:
    """Return whether the samples turn, inside or at an end, within one of their steps from zero."""
    steps = samples[1:] - samples[:-1]
    sizes = np.abs(steps)
    turns = steps[1:] * steps[:-1] <= 0
    if (turns & (np.abs(samples[1:-1]) < np.maximum(sizes[1:], sizes[:-1]))).any():
        return True
    ends = ((samples[0], sizes[0], sizes[1]), (samples[-1], sizes[-1], sizes[-2]))
    return any(abs(value) < last and last + before > _TURNING * last for value, last, before in ends)
