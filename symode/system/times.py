"""Points of the span, and how messages show them."""

import math
from decimal import Context, Decimal

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symode.system.records import Array

_ROUNDING_ULPS = 4
# The program's own context may round more coarsely.
_DECIMALS = Context(prec=34, traps=[])


def snap(times: ArrayLike, span: tuple[float, float]) -> Array:
    """Move the times that lie outside the span by rounding alone onto its ends. The shape is kept."""
    snapped = np.array(times, dtype=float)
    slack = _ROUNDING_ULPS * np.spacing(max(filter(math.isfinite, map(abs, span)), default=0.0))
    for end, beyond in zip(span, (-slack, slack), strict=True):
        snapped[(min(end, end + beyond) <= snapped) & (snapped <= max(end, end + beyond))] = end
    return snapped


def repeated(first: float, period: float, count: int) -> float:
    """Return the time `count` periods after the `first`, as it would be typed: 6 times 0.1 is not above 0.6."""
    return float(_DECIMALS.fma(count, Decimal(str(period)), Decimal(str(first))))


def standard_span(ends: tuple[sp.Expr, sp.Expr]) -> tuple[float, float]:
    """Return the fixed span onto which one with an unknown end is mapped: [0, 1], or else a half-line from 0."""
    low, high = ends
    if low.is_infinite:
        return -math.inf, 0.0
    return 0.0, math.inf if high.is_infinite else 1.0


def standard_time(ends: tuple[sp.Expr, sp.Expr], time: sp.Expr) -> sp.Expr:
    """Map a time between these ends onto their `standard_span`."""
    low, high = ends
    if low.is_infinite or high.is_infinite:
        return time - (high if low.is_infinite else low)
    return (time - low) / (high - low)


def number_text(value: float) -> str:
    """Return the shortest text that reads back as the number, with no `.0` and no `-0`."""
    return repr(float(value) + 0.0).removesuffix(".0")


def span_text(span: tuple[float, float]) -> str:
    return f"[{number_text(span[0])}, {number_text(span[1])}]"
