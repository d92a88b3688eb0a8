"""Checks on where a solution is asked for: real numbers, within an interval."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from symode.errors import ProblemError, refuse_gradient
from symode.system.records import Array

# An end that was computed, such as 3 * 0.1, may miss the interval by a few units of rounding.
ROUNDING = 16 * np.finfo(float).eps


def numbers(values: Any, name: str) -> Array:
    """Convert numbers, arrays or tensors to a float64 array of the same shape."""
    refuse_gradient(values, name)
    try:
        array = np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)
        if array.dtype.kind != "c":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ProblemError(f"{name} must be a real number or an array of them, not {values!r:.60}.")


def inside(values: Array, interval: tuple[float, float]) -> NDArray[np.bool_]:
    """Mark the values that lie in the interval, up to rounding."""
    low, high = interval
    slack = ROUNDING * max((abs(end) for end in interval if np.isfinite(end)), default=0.0)
    return (values >= low - slack) & (values <= high + slack)


def within(values: Any, interval: tuple[float, float], name: str, called: str = "span") -> Array:
    """Return the values as an array. Asking outside the interval is an error, never an extrapolation."""
    array = numbers(values, name)
    if interval[0] <= array.min(initial=np.inf) and array.max(initial=-np.inf) <= interval[1]:
        return array
    if (outside := array[~inside(array, interval)]).size:
        low, high = interval
        raise ProblemError(
            f"{name} = {outside[0]:.15g} is outside the {called} [{low:.15g}, {high:.15g}] of the solution."
        )
    return np.clip(array, *interval)
