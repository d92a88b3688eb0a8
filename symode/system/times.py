"""Points of the span, and how messages show them."""

import numpy as np
from numpy.typing import ArrayLike

from symode.system.records import Array

_ROUNDING_ULPS = 4


def snap(times: ArrayLike, span: tuple[float, float]) -> Array:
    """A point that misses an end of the span by rounding alone is that end."""
    snapped = np.array(times, dtype=float)
    slack = _ROUNDING_ULPS * np.spacing(max(map(abs, span)))
    for end, beyond in zip(span, (-slack, slack), strict=True):
        snapped[(min(end, end + beyond) <= snapped) & (snapped <= max(end, end + beyond))] = end
    return snapped


def number_text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def span_text(span: tuple[float, float]) -> str:
    return f"[{number_text(span[0])}, {number_text(span[1])}]"
