"""A reference solution, and what its solvers share: the measure of error and the clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from symode.system.records import Array

# (times, order of the derivative) to (variables, times).
Guess = Callable[[Array, int], Array]

# The reference is refined until its own error is below this fraction of the tolerance that it has to check.
AIM = 0.1
# No comparison of two solves vouches for less than this, since they share their rounding errors.
_ROUNDING = 1e-14
# A variable this small beside the largest stays at zero.
NEGLIGIBLE = 1e-13


class GaveUp(Exception):
    """The reference solve cannot go on. That says nothing about the trained solution."""


@dataclass(frozen=True, eq=False)
class Reference:
    """`accuracy` is its distance from a coarser solve, and so a cautious bound on its own error."""

    method: str
    accuracy: float
    # Increasing, from one end of `span` to the other, and close enough to resolve the solution.
    times: Array
    # Those that it was given, but for eigenvalues, which are its own.
    parameters: Array
    curve: Callable[[Array], Array]

    @property
    def span(self) -> tuple[float, float]:
        """The problem's span, or the part of it before a `stop` event."""
        return float(self.times[0]), float(self.times[-1])

    def __call__(self, times: ArrayLike) -> Array:
        """The variables, (variables, times)."""
        with np.errstate(all="ignore"):
            return self.curve(np.atleast_1d(np.asarray(times, dtype=float)))


def distance(coarse: Array, fine: Array) -> float:
    """The worst variable's largest difference over its largest magnitude, for two (variables, times) arrays."""
    if not (np.isfinite(coarse).all() and np.isfinite(fine).all()):
        raise GaveUp("the reference is not finite")
    return max(float((np.abs(coarse - fine) / magnitudes(fine)).max()), _ROUNDING)


def magnitudes(values: Array) -> Array:
    """What the error of each variable is relative to, (variables, 1), from its values (variables, times)."""
    scales = np.abs(values).max(axis=1, keepdims=True)
    largest = scales.max() or 1.0
    return np.where(scales > NEGLIGIBLE * largest, scales, largest)


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() > self._end:
            raise GaveUp("the reference ran out of time")
