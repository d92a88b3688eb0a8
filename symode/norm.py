"""The measure of error that `tol` refers to, and the one test of whether a variable stays at zero.

Each variable's error is relative to its own largest magnitude, however small that is. The exception is a variable that
the others feed and that is lost in their rounding: one whose terms cancel, or one that a front has not reached. It
stays at zero, and is measured against the size that those others could give it.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Magnitudes below this lose digits to underflow. Added to a divisor, it keeps that above zero.
TINY = 1e-280
# A variable that is no more than this many times its own noise has no digits.
ONLY_NOISE = 30.0
# Noise is put down to the rounding of other variables only up to this share of their size.
MOST_NOISE = 1e-9
# A curve that is fitted to all variables at once, as a deep network or a family is, cannot tell this share from zero.
_INDISTINCT = 1e-14


@dataclass(frozen=True, eq=False)
class ErrorNorm:
    """What each variable's error is relative to. `ErrorNorm()` judges every variable that is not zero on its own scale.

    A solve finds out which variables feed which, and hands on its norm in `Trained.norm`.
    """

    # (variables,): the size that each variable could get from those that feed it.
    reach: Array | float = 0.0
    # (variables,): the size up to which each is lost in their rounding.
    resolution: Array | float = 0.0

    @classmethod
    def from_noise(cls, sizes: Array, noise: Array) -> Self:
        """Make the norm for a solver that knows only its noise, such as the difference between two of its runs."""
        largest = float(sizes.max())
        return cls(largest, np.minimum(ONLY_NOISE * noise, MOST_NOISE * largest))

    @classmethod
    def covering(cls, norms: list[Self]) -> Self:
        """Make the norm for several solutions of one system, such as the members of a family."""
        return cls(
            reduce(np.maximum, (norm.reach for norm in norms)),
            reduce(np.maximum, (norm.resolution for norm in norms)),
        )

    def coarsened(self) -> Self:
        """Return the norm for a curve that holds no digits below the rounding of the variables that feed each."""
        return replace(self, resolution=np.maximum(self.resolution, _INDISTINCT * self.reach))

    def stays_at_zero(self, sizes: Array) -> NDArray[np.bool_]:
        """Tell from their largest magnitudes (..., variables) which variables have no size of their own."""
        return np.asarray(sizes <= self.resolution)

    def scales(self, sizes: Array) -> Array:
        """Turn the largest magnitudes (..., variables) into the positive numbers that errors are divided by."""
        scales = np.where(self.stays_at_zero(sizes), np.maximum(self.reach, sizes), sizes)
        # What nothing feeds and is exactly zero has no scale at all, so any will do.
        largest = scales.max(-1, keepdims=True)
        return np.where(scales > 0, scales, np.where(largest > 0, largest, 1.0))

    def distance(self, values: Array, truth: Array) -> float:
        """Return the worst variable's largest error over its scale, for two arrays (..., times, variables)."""
        errors = np.abs(values - truth).max(-2) / self.scales(np.abs(truth).max(-2))
        return float(np.where(np.isnan(errors), np.inf, errors).max())
