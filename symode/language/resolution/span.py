"""The span, whose ends may be numbers, infinite, or expressions of unknowns."""

import math

import sympy as sp

from symode.errors import ProblemError
from symode.language.resolution.builder import Builder
from symode.language.syntax.statements import Unknown
from symode.system.times import span_text, standard_span

# Doubles cannot tell enough points apart in a span that is shorter than this part of its distance from zero.
_SHORTEST_SPAN = 1e-13


def span_of(builder: Builder) -> tuple[float, float]:
    """Return `System.span`, or refuse the ends."""
    entry = builder.roles.span
    ends = builder.quantities.ends
    for end, node in zip(ends, (entry.low, entry.high), strict=True):
        if end.is_number:
            continue
        builder.refuse_undefined(end, builder.roles.differentiated)
        for name in sorted(symbol.name for symbol in end.free_symbols):
            declaration = builder.roles.declared.get(name)
            if declaration is None or not isinstance(declaration.entry, Unknown):
                allowed = "a number, a known constant or an unknown (fit:)"
                raise ProblemError(f"an end of the span must be {allowed}, but depends on {name}.", node.place)
    if free_ends(builder):
        if ends[0] is sp.oo or ends[1] is -sp.oo or ends[0] == ends[1]:
            raise ProblemError("the span must go from a lower to a higher value.", entry.place)
        return standard_span(ends)

    low, high = map(float, ends)
    shown = span_text((low, high))
    if low >= high:
        message = f"the span {shown} must go from a lower to a higher value. Conditions may stand at either end."
        raise ProblemError(message, entry.place)
    is_finite = all(end.is_finite for end in ends)
    if is_finite and not _SHORTEST_SPAN * max(abs(low), abs(high)) < high - low < math.inf:
        message = f"the span {shown} is past the range or precision of numbers. Shift or scale {builder.roles.time}."
        raise ProblemError(message, entry.place)
    return low, high


def free_ends(builder: Builder) -> tuple[sp.Expr, sp.Expr] | None:
    """Return `System.ends`."""
    ends = builder.quantities.ends
    return None if all(end.is_number for end in ends) else ends


def refuse_memory(builder: Builder) -> None:
    """Refuse integral terms and fractional derivatives, unless the span is fixed and finite."""
    for term in builder.quantities.memories.values():
        if not all(end.is_number and end.is_finite for end in builder.quantities.ends):
            message = "an integral term or a fractional derivative cannot go with an unknown or infinite end."
            raise ProblemError(f"{message} Give the span two fixed ends.", term.place)
