"""`steady:` statements."""

import sympy as sp

from symode.errors import ProblemError
from symode.language.resolution.builder import Builder
from symode.language.syntax.statements import Steady
from symode.system.records import Settling

# The time that an interval stands for unless the user says, in lengths of the span.
_DURATION = 1e5


def settling(builder: Builder, entry: Steady, span: tuple[float, float]) -> Settling:
    """Resolve one interval, which must start or end the span."""
    start = builder.number(entry.low, "an end of the interval")
    end = builder.number(entry.high, "an end of the interval")
    is_part = span[0] <= start < end <= span[1] and (start == span[0] or end == span[1])
    if not builder.roles.is_time(entry.target) or not is_part:
        time = builder.roles.time
        raise ProblemError(
            f"this must be the first or the last part of the span: steady: {time} in [-1, 0]", entry.place
        )
    duration = builder.number(entry.duration, "the duration") if entry.duration else _DURATION * (span[1] - span[0])
    if duration < 10 * (span[1] - span[0]):
        raise ProblemError("the time after 'lasting' must be at least 10 times the length of the span.", entry.place)
    condition = builder.build(entry.condition) if entry.condition else sp.S.One
    if builder.varies(condition):
        raise ProblemError("what follows 'if' must be a constant that is 1 or 0.", entry.place)
    return Settling(start, end, duration, condition, entry.place)
