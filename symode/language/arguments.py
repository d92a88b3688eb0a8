"""Turns the arguments of `Problem` into statements."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy as sp

from symode.data.tables import is_table, table_from
from symode.errors import Place, ProblemError
from symode.language.from_sympy import convert
from symode.language.parsing.expressions import parse_interval
from symode.language.syntax.expressions import Call, Comparison, Comprehension, Node, Number, Time, name_of, primes_of
from symode.language.syntax.statements import (
    Change,
    Curve,
    CurveKind,
    Invariant,
    Lagrangian,
    MeasuredInput,
    Observations,
    Reaction,
    Relation,
    RelationKind,
    Span,
    Steady,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    Varied,
)

_EVENT_ACTIONS = ("set", "stop", "record")
_EVENT_KEYS = {"at": {"at", "every", *_EVENT_ACTIONS}, "when": {"when", *_EVENT_ACTIONS}}
_EVENT_FORMS = '{"at": 12, "every": 8, "set": {x(t): x(t) + 1}} or {"when": Eq(x(t), 0), "stop": True}'


def _as_list(given: Any) -> list[Any]:
    """Return the items of a collection, or the one object given in its place."""
    if given is None:
        return []
    if isinstance(given, Iterable | sp.MatrixBase) and not isinstance(given, str | sp.IndexedBase):
        return list(given)
    return [given]


def _items(given: Any, argument: str) -> Iterator[tuple[Any, Place]]:
    for index, item in enumerate(_as_list(given)):
        yield item, Place(f"{argument}[{index}]")


def keyed_items(given: Any, argument: str) -> Iterator[tuple[Node, Any, Place]]:
    """Yield the converted key, the value and the place of each item of a dict."""
    if given is not None and not isinstance(given, Mapping):
        raise ProblemError(f"expected a dict, not {type(given).__name__}.", Place(argument))
    for key, value in (given or {}).items():
        place = Place(f"{argument}[{key!s:.40}]")
        yield convert(key, place), value, place


def _optional(value: Any, place: Place) -> Node | None:
    return None if value is None else convert(value, place)


def _sides(given: Any, argument: str) -> Iterator[tuple[Node, Node, Place]]:
    """Yield both sides of each relation in {left: right}, or in a list of `Eq` and of expressions that equal zero."""
    if isinstance(given, Mapping):
        for target, value, place in keyed_items(given, argument):
            if isinstance(value, sp.Lambda):
                formal = tuple(convert(variable, place) for variable in value.variables)
                yield Call(name_of(target), primes_of(target), formal, place), convert(value.expr, place), place
            else:
                yield target, convert(value, place), place
        return
    for item, place in _items(given, argument):
        if isinstance(item, bool) or item is sp.true or item is sp.false:
            raise ProblemError(f"this is {item}, not an equation. Write sympy.Eq(left, right), not ==.", place)
        if isinstance(item, sp.Eq) and isinstance(item.lhs, sp.MatrixBase) and isinstance(item.rhs, sp.MatrixBase):
            item = item.lhs - item.rhs
        if isinstance(item, sp.MatrixBase):
            yield from _sides(item, str(place))
            continue
        match convert(item, place):
            case Comparison("=", left, right):
                yield left, right, place
            case Comprehension(Comparison("=", left, right), indices):
                yield left, Comprehension(right, indices, place), place
            case expression:
                yield expression, Number("0", place), place


def relations(kind: RelationKind, given: Any, argument: str) -> list[Relation]:
    return [Relation(kind, left, right, place) for left, right, place in _sides(given, argument)]


def curves(kind: CurveKind, given: Any) -> list[Curve]:
    return [Curve(kind, target, value, place) for target, value, place in _sides(given, kind)]


def interval(given: Any, place: Place) -> tuple[Node, Node]:
    if isinstance(given, str):
        return parse_interval(given, place)
    ends = _as_list(given)
    if len(ends) != 2:
        raise ProblemError("an interval has two ends, as in (0, 10).", place)
    return convert(ends[0], place), convert(ends[1], place)


def span(given: Any) -> Span:
    place = Place("span")
    parts = _as_list(given)
    if len(parts) != 3:
        raise ProblemError("give the independent variable and its interval, as in span=(t, 0, 10).", place)
    variable, low, high = (convert(part, place) for part in parts)
    return Span(variable, low, high, place)


def invariants(given: Any) -> Iterator[Invariant]:
    if isinstance(given, Mapping):
        for name, value in given.items():
            place = Place(f"invariants[{name!s:.40}]")
            yield Invariant(str(name), convert(value, place), place)
    else:
        for item, place in _items(given, "invariants"):
            yield Invariant("", convert(item, place), place)


def reactions(given: Any) -> Iterator[Reaction]:
    for item, place in _items(given, "reactions"):
        parts = _as_list(item)
        if len(parts) != 3:
            raise ProblemError("a reaction is (reactants, products, rate), as in (2*A, B + C, k*A**2).", place)
        reactants, products, rate = (convert(part, place) for part in parts)
        yield Reaction(reactants, products, rate, place)


def steady(given: Any) -> Iterator[Steady]:
    for item, place in _items([given] if isinstance(given, Mapping) else given, "steady"):
        if not isinstance(item, Mapping) or not {"in"} <= item.keys() <= {"in", "lasting", "if"}:
            raise ProblemError('expected {"in": (-1, 0)}, with "lasting" and "if" where they are needed.', place)
        duration, condition = (_optional(item.get(key), place) for key in ("lasting", "if"))
        yield Steady(Time(place), *interval(item["in"], place), duration, condition, place)


def lagrangian(given: Any) -> list[Lagrangian]:
    place = Place("lagrangian")
    return [] if given is None else [Lagrangian(convert(given, place), place)]


def unknowns(given: Any) -> Iterator[Unknown]:
    mapping = given if isinstance(given, Mapping) else dict.fromkeys(_as_list(given))
    for target, value, place in keyed_items(mapping, "fit"):
        is_one_array = isinstance(value, sp.MatrixBase) or getattr(value, "ndim", 0) == 2
        match [_optional(part, place) for part in ([value] if is_one_array else _as_list(value))]:
            case []:
                yield Unknown(target, None, None, None, place)
            case [start]:
                yield Unknown(target, start, None, None, place)
            case [low, high]:
                yield Unknown(target, None, low, high, place)
            case [start, low, high]:
                yield Unknown(target, start, low, high, place)
            case _:
                raise ProblemError("expected a start, (low, high) or (start, low, high).", place)


def ranges(given: Any) -> Iterator[Varied]:
    for target, value, place in keyed_items(given, "vary"):
        low, high = interval(value, place)
        yield Varied(target, low, high, place)


def events(given: Any) -> Iterator[TimedEvent | TriggeredEvent]:
    for item, place in _items([given] if isinstance(given, Mapping) else given, "events"):
        keys = set(item) if isinstance(item, Mapping) else set()
        kind = next((kind for kind, allowed in _EVENT_KEYS.items() if kind in keys and keys <= allowed), None)
        if kind is None or item[kind] is None or not any(map(item.get, _EVENT_ACTIONS)):
            raise ProblemError(f"an event reads {_EVENT_FORMS}.", place)
        assignments = keyed_items(item.get("set"), f"{place}['set']")
        changes = tuple(Change(target, convert(value, at), at) for target, value, at in assignments)
        stop = bool(item.get("stop"))
        if kind == "when":
            yield TriggeredEvent(convert(item["when"], place), changes, stop, place)
            continue
        if is_table(item["at"]):
            if "every" in item:
                raise ProblemError("the rows of a table do not repeat. Leave out 'every'.", place)
            yield TimedEvent(Time(place), Time(place), None, changes, stop, place, table_from(item["at"], place))
            continue
        period = _optional(item.get("every"), place)
        for time in _as_list(item["at"]):
            yield TimedEvent(Time(place), convert(time, place), period, changes, stop, place)


def data(given: Any, by: Any) -> list[Observations]:
    names = tuple(convert(name, place) for name, place in _items(by, "by"))
    if names and given is None:
        raise ProblemError("'by' names columns of the data, but there are no data.", Place("by"))
    return observations(given, names)


def observations(given: Any, by: tuple[Node, ...]) -> list[Observations]:
    """Read one table, or a list of them."""
    if given is None:
        return []
    place = Place("data")
    sources = given if isinstance(given, list) else [given]
    return [Observations(table_from(source, place), by, place) for source in sources]


def inputs(given: Any) -> Iterator[MeasuredInput]:
    for target, source, place in keyed_items(given, "inputs"):
        if isinstance(source, tuple) and len(source) == 2:
            source = {"time": source[0], name_of(target): source[1]}
        yield MeasuredInput(target, table_from(source, place), place)
