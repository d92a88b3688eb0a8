"""Separates a smooth function of two times, by interpolating it in the present one at Chebyshev points."""

import math
from collections.abc import Mapping

import numpy as np
import sympy as sp
from scipy.fft import dct

from symode.compiler.analysis.hazards import Kind, pulses
from symode.compiler.runtime.evaluator import evaluate
from symode.system.records import Array

MOST_POINTS = 64
# Both times are sampled at so many points.
_SAMPLES = 256
# An argument that moves by more than this from one sample to the next could hide a pulse.
_LARGEST_MOVE = 3.0


def _chebyshev_points(count: int) -> Array:
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def _within(interval: tuple[float, float], x: Array) -> Array:
    return (interval[0] + interval[1] + (interval[1] - interval[0]) * x) / 2


def needed_points(
    function: sp.Expr,
    intervals: Mapping[sp.Symbol, tuple[float, float]],
    typical: Mapping[sp.Symbol, float],
    aim: float,
) -> tuple[int, float]:
    """Return how many points reach the relative error `aim`, and the error there; infinite if there are not enough.

    `intervals` are those of the present and of the past time. Any other symbols take their `typical` values. Since
    those may be far off, there are then further points, whose count grows quickly with the digits asked for.
    """
    present, past = (_within(interval, _chebyshev_points(_SAMPLES)) for interval in intervals.values())
    grid = dict(zip(intervals, (present[:, None], past), strict=True))
    others = {symbol: typical[symbol] for symbol in function.free_symbols - grid.keys()}
    arguments = [pulse.argument for pulse in pulses([function], set(others)) if pulse.kind is Kind.CENTRE]
    table = evaluate([function, *arguments], grid | others)
    if not np.isfinite(table).all() or (np.abs(np.diff(table[..., 1:], axis=0)) > _LARGEST_MOVE).any():
        return 0, math.inf

    terms = np.abs(dct(table[..., 0], axis=0)).max(1) / _SAMPLES / (np.abs(table[..., 0]).max() or 1.0)
    errors = np.maximum.accumulate(terms[::-1])[::-1][: MOST_POINTS + 1]
    count = max(int(np.count_nonzero(errors > aim)), 1)
    if others:
        return count + math.ceil(math.log10(aim) ** 2 / 8), aim if count <= MOST_POINTS else math.inf
    count = min(count, MOST_POINTS)
    return count, max(float(errors[count]), aim)


def interpolant(time: sp.Symbol, span: tuple[float, float], count: int) -> dict[sp.Expr, sp.Expr]:
    """Return the Lagrange polynomial in `time` of each of `count` Chebyshev points in the span."""
    points = _chebyshev_points(count)
    position = sp.Float(2 / (span[1] - span[0])) * (time - sp.Float((span[0] + span[1]) / 2))
    factors = [position - float(point) for point in points]
    polynomials = {}
    for index, moment in enumerate(_within(span, points).tolist()):
        weight = 1 / float(np.prod(points[index] - np.delete(points, index)))
        polynomials[sp.Float(moment)] = sp.Mul(weight, *factors[:index], *factors[index + 1 :])
    return polynomials
