"""Writes one statement out, to statements of scalars."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from symode.language.notation.arrays import FROM_CONDITIONS, Value, entries_of, entrywise, mismatch, shape_of
from symode.language.notation.constants import Scope
from symode.language.notation.entries import Reference
from symode.language.notation.expander import Expander
from symode.language.notation.repetition import Repetition, grouped
from symode.language.notation.sharing import MANY, Sharing
from symode.language.notation.targets import target_of
from symode.language.notation.trees import is_zero, parts_of, with_parts
from symode.language.notation.user_functions import positions
from symode.language.syntax.expressions import Node, Number, name_of
from symode.language.syntax.statements import (
    Change,
    Curve,
    Entry,
    Invariant,
    Lagrangian,
    Observations,
    Relation,
    Span,
    TimedEvent,
    TriggeredEvent,
)

Pair = TypeVar("Pair", Relation, Curve, Change)


def written_out(statement: Repetition, expander: Expander, sharing: Sharing) -> Iterator[Entry]:
    """Yield a statement of scalars for each value of the indices, and for each entry of a vector or a matrix."""
    entry = statement.entry
    scopes = statement.scopes(expander)
    if isinstance(entry, TimedEvent | TriggeredEvent):
        yield from _events(entry, scopes, expander)
        return
    formula = None
    if isinstance(entry, Relation) and len(scopes) >= MANY:
        entry = sharing.with_shared_sums(entry, scopes)
        formula = sharing.formula(entry, scopes[0])
    for scope in expander.paced(scopes, entry.place):
        match entry:
            case Relation() if formula:
                yield formula(scope)
            case Relation():
                yield from _pairs(entry, scope, expander)
            case Curve():
                yield from _pairs(entry, scope, expander)
            case Invariant():
                yield from _invariants(entry, scope, expander)
            case Observations():
                yield entry
            case Span(target, low, high):
                yield Span(target, expander.scalar(low, scope), expander.scalar(high, scope), entry.place)
            case Lagrangian(expression):
                yield Lagrangian(expander.scalar(expression, scope), entry.place)
            case _:
                yield from _copies(entry, [expander.value(part, scope) for part in parts_of(entry)])


def _copies(entry: Entry | Change, parts: Sequence[Value]) -> list:  # type: ignore[type-arg]
    """Copy a statement with these parts, once for each entry of those that are arrays."""
    copies = entrywise(lambda scalars: with_parts(entry, scalars), parts, "this statement", entry.place)
    return entries_of(copies)


def _pairs(entry: Pair, scope: Scope, expander: Expander) -> list[Pair]:
    """Write out `left = right`. The sides have one shape, but that 0 fits any, and a scalar any indexed name."""
    left_node, right_node = parts_of(entry)
    left = expander.value(left_node, scope)
    right = expander.value(right_node, scope)
    if isinstance(left, Node) and isinstance(right, Node):
        return [with_parts(entry, [left, right])]
    shapes = shape_of(left), shape_of(right)
    if shapes[0] == shapes[1] or is_zero(left) or is_zero(right):
        return _copies(entry, [left, right])
    if math.prod(shapes[0]) == math.prod(shapes[1]) == 1:
        return _copies(entry, [entries_of(left)[0], entries_of(right)[0]])
    target = target_of(left_node)
    if target and not shapes[1]:
        is_indexed = not expander.entries.rank(expander.references.get(name_of(entries_of(left)[0]), Reference("")))
        is_equation = isinstance(entry, Relation) and entry.kind != "override" and not target.head.children
        if isinstance(entry, Curve) or (is_indexed and not is_equation):
            return _copies(entry, [left, right])
    raise mismatch("this statement", *shapes, entry.place, FROM_CONDITIONS)


def _invariants(entry: Invariant, scope: Scope, expander: Expander) -> Iterator[Invariant]:
    value = expander.value(entry.expression, scope)
    indices = tuple(index for index in scope.values() if isinstance(index, int))
    name = Reference(entry.name.partition("[")[0] if indices else entry.name, indices)
    for position, expression in zip(positions(shape_of(value)), entries_of(value), strict=True):
        if not (shape_of(value) and isinstance(expression, Number)):
            yield Invariant(str(name.below(position)) if entry.name else "", expression, entry.place)


def _events(entry: TimedEvent | TriggeredEvent, scopes: Sequence[Scope], expander: Expander) -> Iterator[Entry]:
    """Yield an event for each value of the indices in the trigger. Other indices repeat its changes."""
    trigger = parts_of(entry)
    for group in grouped(scopes, trigger):
        changes: list[Change] = []
        for change in entry.changes:
            for scope, *_ in grouped(group, parts_of(change)):
                changes += _pairs(change, scope, expander)
        event = with_parts(entry, [expander.scalar(part, group[0]) for part in trigger])
        yield replace(event, changes=tuple(changes))
