"""Points of the span, and how messages show them."""

import numpy as np
from numpy.typing import ArrayLike

from symode.system.records import Array

_ROUNDING_ULPS = 4


def snap(times: ArrayLike, span: tuple[float, float]) -> Array:
    """Move the times that lie outside the span by rounding alone onto its ends. The shape is kept."""
    snapped = np.array(times, dtype=float)
    slack = _ROUNDING_ULPS * np.spacing(max(map(abs, span)))
    for end, beyond in zip(span, (-slack, slack), strict=True):
        snapped[(min(end, end + beyond) <= snapped) & (snapped <= max(end, end + beyond))] = end
    return snapped


def number_text(value: float) -> str:
    """Return the shortest text that reads back as the number, with no `.0` and no `-0`."""
    return repr(float(value) + 0.0).removesuffix(".0")


def span_text(span: tuple[float, float]) -> str:
    return f"[{number_text(span[0])}, {number_text(span[1])}]"
