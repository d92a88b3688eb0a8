"""How well a curve conserves the invariants."""

import numpy as np
import sympy as sp

from symode.results.curve import Curve
from symode.system.records import Array, System

# A time counts as that of an event to within rounding. Earlier by this fraction of itself, it lies before the event.
_INSTANT = 1e-14


def invariant_names(system: System) -> list[str]:
    """Name each invariant: as the user did, or else by its number."""
    if len(system.invariants) == 1:
        return [system.invariants[0].name or "invariant"]
    return [invariant.name or f"invariant {i}" for i, invariant in enumerate(system.invariants, 1)]


def size_of_terms(expression: sp.Expr) -> sp.Expr:
    """Return what the expression would come to if none of its terms cancelled."""
    if expression.is_Add or expression.is_Mul:
        return expression.func(*map(size_of_terms, expression.args), evaluate=False)
    return abs(expression) if expression.is_Number else sp.Abs(expression, evaluate=False)


def drifts(curve: Curve, times: Array) -> tuple[Array, Array]:
    """Measure the drift of the invariants at (n,) times.

    Returns their values where the conditions hold, (invariants,), and their departures from those, (invariants, n).
    A departure is relative to the size of the invariant's terms, since its value may be zero.
    """
    expressions = [invariant.expression for invariant in curve.system.invariants]
    with np.errstate(all="ignore"):
        values, sizes = np.split(curve.evaluate([*expressions, *map(size_of_terms, expressions)], times), 2)
        origin = 0 if curve.model.origin is None else np.abs(times - curve.model.origin).argmin()
        change = values - values[:, origin, None]
        if curve.system.events:
            # An event may move an invariant to a new level, which is no drift.
            earlier = np.maximum(times - _INSTANT * np.abs(times), np.append(times[0], times[:-1]))
            before = curve.evaluate(expressions, earlier)
            jumps = np.cumsum(values - before, axis=1)
            change -= jumps - jumps[:, origin, None]
        size = sizes.max(axis=1, keepdims=True)
        return values[:, origin], np.abs(change) / np.where(size > 0, size, 1)
