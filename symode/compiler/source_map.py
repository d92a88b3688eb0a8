"""The map from a rewritten system back to what the user wrote.

The user's variables and time are called *stated*, and those of the system that is trained *solved*.
"""

import math
from dataclasses import dataclass, fields

import sympy as sp

from symode.system.calculus import partial_derivative, time_derivative
from symode.system.records import System, jet

# The user's time within `SourceMap.solved_time`. A symbol of its own keeps passes from rewriting it.
STATED_TIME = sp.Symbol("[stated time]", real=True)


@dataclass(frozen=True)
class Truncation:
    """Which ends of the span stand in for infinity. Each lies at some distance, the *horizon*, from the `centre`."""

    is_infinite: tuple[bool, bool]
    centre: float
    # How far from the centre the problem names a time.
    named_reach: float
    # The length over which the solution starts to change, once training has estimated it.
    scale: float | None = None

    def span(self, span: tuple[float, float], horizon: float) -> tuple[float, float]:
        """Move the ends of a span that stand for infinity to this horizon."""
        low = self.centre - horizon if self.is_infinite[0] else span[0]
        high = self.centre + horizon if self.is_infinite[1] else span[1]
        return low, high

    def graded_times(self, span: tuple[float, float], ratio: float) -> list[float]:
        """List times inside a span whose distances from the centre fall by this ratio, down to the scale."""
        horizon = max(abs(end - self.centre) for end in span)
        count = math.ceil(math.log(horizon / self.scale, ratio)) if self.scale else 0
        times = [self.centre + sign * horizon / ratio**power for power in range(1, count) for sign in (-1, 1)]
        return [time for time in times if span[0] < time < span[1]]


@dataclass(frozen=True)
class SourceMap:
    """The user's variables and time, as expressions of the solved ones and of the parameters."""

    # As in the `System` that the user stated.
    time: str
    variables: tuple[str, ...]
    orders: tuple[int, ...]
    # For each stated variable, an expression of the solved variables and time. It holds no derivative.
    values: tuple[sp.Expr, ...]
    # The stated time as an increasing function of the solved one, and its inverse, of `STATED_TIME`.
    stated_time: sp.Expr
    solved_time: sp.Expr = STATED_TIME
    # The names of the passes that changed the system, in order.
    passes: tuple[str, ...] = ()
    # Set where the stated span is infinite.
    truncation: Truncation | None = None


@dataclass(frozen=True)
class Slide:
    """A switch along which the solution may slide; see `passes.sliding`."""

    # The hidden variable that blends the equations of its two sides.
    weight: sp.Symbol
    # The step or the staircase of its argument, and the time derivative of that argument.
    step: sp.Expr
    speed: sp.Expr


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedSystem(System):
    """A system that has been through the rewrite passes. `dataclasses.replace` carries the map along."""

    source_map: SourceMap
    slides: tuple[Slide, ...] = ()


def with_source_map(system: System) -> MappedSystem:
    """Return the system itself if it has a map, and else a copy that is mapped to itself."""
    if isinstance(system, MappedSystem):
        return system
    identity = SourceMap(
        time=system.time.name,
        variables=system.variables,
        orders=system.orders,
        values=tuple(map(jet, system.variables)),
        stated_time=system.time,
    )
    return MappedSystem(**{field.name: getattr(system, field.name) for field in fields(system)}, source_map=identity)


def source_map_of(system: System) -> SourceMap:
    """Return the system's map, which is the identity if no pass has changed it."""
    return with_source_map(system).source_map


def extent_of(system: System) -> float:
    """Return the length beside which a time counts as short: that of the span, or an infinite span's time scale."""
    truncation = system.source_map.truncation if isinstance(system, MappedSystem) else None
    return (truncation and truncation.scale) or system.span[1] - system.span[0]


def stated_expressions(system: System, order: int = 0) -> dict[str, sp.Expr]:
    """Express each stated variable, or its derivative of this order by the stated time, in the system's symbols."""
    source_map = source_map_of(system)
    expressions = source_map.values
    clock_rate = partial_derivative(source_map.stated_time, system.time)
    for _ in range(order):
        expressions = tuple(time_derivative(expression, system) / clock_rate for expression in expressions)
    return dict(zip(source_map.variables, expressions, strict=True))
