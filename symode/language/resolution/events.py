"""Events: `at` a time, or `when` a trigger turns true."""

from collections.abc import Mapping, Sequence

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.resolution.builder import Builder, Scope
from symode.language.resolution.equations import refuse_samples
from symode.language.syntax.expressions import Name, Node, spelling_of, walk
from symode.language.syntax.statements import Change, TimedEvent, TriggeredEvent
from symode.system import limits
from symode.system.calculus import split_jet
from symode.system.records import Event


def event(
    builder: Builder, entry: TimedEvent | TriggeredEvent, orders: Mapping[str, int], span: tuple[float, float]
) -> Event:
    """Resolve an event, given the highest derivative of each variable in `orders`."""
    place = entry.place
    stop = entry.stop
    changes = _changes(builder, entry.changes, orders)
    if isinstance(entry, TimedEvent):
        return Event(place, changes, stop, *_schedule(builder, entry, orders, span))
    trigger = _trigger(builder, entry.trigger)
    _check(builder, trigger, orders, place)
    return Event(place, changes, stop, trigger=trigger)


def tabled_event(builder: Builder, entry: TimedEvent, orders: Mapping[str, int], columns: Scope) -> Event:
    """Resolve an event whose times come from a table, with symbols for its other `columns`. It has no time yet."""
    _check_variable(builder, entry.variable)
    return Event(entry.place, _changes(builder, entry.changes, orders, columns), entry.stop)


def _check(builder: Builder, expression: sp.Basic, orders: Mapping[str, int], place: Place) -> None:
    """Refuse an expression that has no value at an instant of the solution."""
    builder.refuse_undefined(expression, set(orders))
    refuse_samples(builder, expression, place)
    for name, order in sorted(map(split_jet, expression.free_symbols & builder.quantities.jets)):
        if order > orders.get(name, order):
            raise ProblemError(f"this event needs a higher derivative of {name} than the equations hold.", place)


def _changes(
    builder: Builder, listed: Sequence[Change], orders: Mapping[str, int], scope: Scope | None = None
) -> dict[sp.Symbol, sp.Expr]:
    """Return the new value of each jet and constant that the event sets."""
    changes = {}
    for change in listed:
        target = builder.build(change.target)
        value = builder.build(change.value, scope)
        builder.refuse_undefined(target, set(orders))
        name, order = split_jet(target) if target in builder.quantities.jets else ("", 0)
        if order >= orders.get(name, 0) and target not in builder.settable:
            raise ProblemError(
                "an event can change only a constant, a variable of a differential equation, or a derivative below "
                "its highest.",
                change.place,
            )
        if target in changes:
            raise ProblemError(f"this event gives {target} two values. Keep one.", change.place)
        _check(builder, value, orders, change.place)
        changes[target] = value
    return changes


def _check_variable(builder: Builder, name: Node) -> None:
    if not builder.roles.is_time(name):
        hint = f"For a crossing, write 'when {spelling_of(name)} = ...'."
        raise ProblemError(f"'at' takes the independent variable, {builder.roles.time}. {hint}", name.place)


def _schedule(
    builder: Builder, entry: TimedEvent, orders: Mapping[str, int], span: tuple[float, float]
) -> tuple[sp.Expr, sp.Expr | None]:
    """Return the first time of a timed event, and its period if it repeats."""
    period = entry.period
    _check_variable(builder, entry.variable)
    at = builder.build(entry.time)
    every = builder.build(period) if period else None
    for value in (at, every):
        if value is not None and builder.varies(value):
            builder.refuse_undefined(value, set(orders))
            raise ProblemError("the time of an event must be constant. For a crossing, use 'when'.", entry.place)
    if period and every is not None and every.is_number:
        if every <= 0:
            raise ProblemError("the period after 'every' must be positive.", period.place)
        if span[1] - span[0] > limits.EVENT_REPEATS * every:
            raise ProblemError(f"this event repeats past the limit of {limits.EVENT_REPEATS:,} times.", period.place)
    return at, every


def is_switched_off(builder: Builder, entry: TimedEvent | TriggeredEvent) -> bool:
    """Tell whether the constants decide a trigger in which something varies, as in `when dose > 0 and t > 5`."""
    if isinstance(entry, TimedEvent) or builder.test(entry.trigger, {}) not in (sp.true, sp.false):
        return False
    names = (node for node in walk(entry.trigger) if isinstance(node, Name) and node.name not in builder.functions)
    return any(builder.varies(builder.build(name)) for name in names)


def _trigger(builder: Builder, node: Node) -> sp.Basic:
    """Return the trigger as comparisons that are joined by And and Or only."""
    trigger = sp.to_nnf(builder.test(node, {}), simplify=False)
    if not builder.varies(trigger):
        raise ProblemError("nothing in this comparison varies, so the event would never happen.", node.place)
    return trigger
