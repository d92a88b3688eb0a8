"""The independent check of memory terms: quadrature of each, as it was stated, along the trained curve.

The reference solve integrates the hidden variables that stand for these terms, and so shares any fault of theirs.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp
from scipy.special import roots_legendre

from symode import failures
from symode.compiler.runtime.columns import parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.results.curve import Curve
from symode.system.calculus import partial_derivative, split_jet
from symode.system.records import Array, Memory, present
from symode.training.outcome import Trained

# The terms are checked at these shares of the span.
_SHARES = (0.137, 0.618, 0.983)
# Two Gauss rules, whose difference shows what the quadrature itself misses.
_RULES = (roots_legendre(10), roots_legendre(6))
# Panels span this many of the times that resolve the curve, and are halved so often toward the ends and the present.
_STRIDE = 4
_HALVINGS = 120
_HISTORY_PANELS = 100
# An infinite history is cut off after so many spans.
_MOST_SPANS = 1e6
# What the innermost panel misses is a geometric series, unless their ratio is above this.
_MOST_RATIO = 0.999
# A term is no result, and may be off by this many times the tolerance, as a derivative may.
_LARGEST_GAP = 100.0


def with_quadrature_check(curve: Curve, trained: Trained, tol: float) -> Trained:
    """Add a note on the check, or the failure that it shows."""
    gap = quadrature_gap(curve, tol)
    if gap > _LARGEST_GAP * tol:
        return replace(trained, failure=failures.QUADRATURE_DIFFERS.format(error=gap), trusted=None)
    note = "the reference solve shares the hidden variables that stand for the memory terms. "
    if np.isnan(gap):
        note += "No quadrature could be had to check those."
    else:
        note += f"Quadrature of the terms as stated, along the solution, agrees with those to {gap:.0e}."
    return replace(trained, notes=(*trained.notes, note))


def quadrature_gap(curve: Curve, tol: float) -> float:
    """Return the largest relative difference of a term from its quadrature; NaN if some term has no accurate one."""
    system = curve.system
    moments = curve.span[0] + np.array(_SHARES) * (curve.span[1] - curve.span[0])
    edges = curve.times()[::_STRIDE]
    gaps = []
    with np.errstate(all="ignore"):
        for memory in system.memories:
            assert memory.expansion is not None
            (found,) = curve.evaluate([memory.expansion], moments)
            totals, errors, sizes = np.transpose([_quadrature(curve, memory, edges, moment) for moment in moments])
            scale = np.fmax.reduce([*sizes, *np.abs(found)]) or 1.0
            accurate = errors <= tol * scale
            gaps.append(np.abs(found - totals)[accurate].max() / scale if accurate.any() else np.nan)
    return float(np.max(gaps))


def _quadrature(curve: Curve, memory: Memory, edges: Array, moment: float) -> tuple[float, float, float]:
    """Return the integral at one time, its error, and the integral of its magnitude."""
    system = curve.system
    known = {system.time: moment, **parameter_columns(system, curve.parameters)}
    limits = [
        float(limit) if limit.is_number else float(evaluate([limit], known)[0])
        for limit in (memory.lower, memory.upper)
    ]
    low, high = sorted(limits)
    totals = np.zeros(len(_RULES))
    size = 0.0
    for anchor, side, length in _parts(low, high, moment, _MOST_SPANS * (curve.span[1] - curve.span[0])):
        halved = length * 0.5 ** np.arange(_HALVINGS)
        cuts = np.concatenate([side * (edges - anchor), halved, np.linspace(0, length, _HISTORY_PANELS)])
        cuts = np.unique(cuts[(cuts >= halved[-1]) & (cuts <= length)])
        halves = np.diff(cuts)[:, None] / 2
        for rule, (nodes, weights) in enumerate(_RULES):
            offsets = side * (cuts[:-1, None] + halves * (nodes + 1))
            values = _integrand(curve, memory, moment, anchor, offsets.ravel()).reshape(offsets.shape)
            panels = (values * halves) @ weights
            ratio = panels[0] / panels[1] if panels[1] else 0.0
            totals[rule] += panels.sum() + (panels[0] * ratio / (1 - ratio) if ratio < _MOST_RATIO else np.nan)
            size += float(np.abs(panels).sum()) / len(_RULES)
    return float(np.sign(limits[1] - limits[0]) * totals[0]), float(abs(totals[0] - totals[1])), size


def _parts(low: float, high: float, moment: float, longest: float) -> Iterator[tuple[float, float, float]]:
    """Cut an interval into parts, each as the time that it is counted from, its direction and its length.

    Those times are the present, where a kernel may be singular, and the ends, where the solution may be.
    """
    centre = min(max(moment, low), high)
    for side, end in ((-1.0, max(low, centre - longest)), (1.0, min(high, centre + longest))):
        if half := abs(end - centre) / 2:
            yield centre, side, half
            yield end, -side, half


def _integrand(curve: Curve, memory: Memory, moment: float, anchor: float, offsets: Array) -> Array:
    """Evaluate the integrand of the present `moment`, at the times `anchor + offsets` (n,)."""
    system = curve.system
    since = sp.Symbol("[time since]", real=True)
    # With the time since as a symbol of its own, t - s keeps its digits where it is tiny.
    integrand = memory.integrand.xreplace({present(system.time): system.time + since})
    times = anchor + offsets
    values = {system.time: times, since: (moment - anchor) - offsets, **parameter_columns(system, curve.parameters)}
    expansions = {other.symbol: other.expansion for other in system.memories}
    histories = {history.name: history.expression for history in system.histories}
    lags = {lag.symbol: (lag.variable, lag.order, lag.delay) for lag in system.lags}
    for symbol in sorted(integrand.free_symbols - values.keys(), key=str):
        if symbol in memory.present:
            values[symbol] = curve.evaluate([memory.present[symbol].xreplace(expansions)], np.array([moment]))[0, 0]
            continue
        (column,) = curve.evaluate([symbol.xreplace(expansions)], times.clip(*curve.span))
        name, order, delay = lags.get(symbol, (*split_jet(symbol), 0))
        if name in histories:
            history = partial_derivative(histories[name], system.time, order).subs(system.time, system.time - delay)
            column = np.where(times < curve.span[0], evaluate([history], values)[..., 0], column)
        values[symbol] = column
    return np.asarray(evaluate([integrand], values)[..., 0])
