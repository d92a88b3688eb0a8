"""The arguments of `Problem` to the entries of a draft."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy as sp

from symode.data.tables import table_from
from symode.errors import Place, ProblemError
from symode.language.draft import Entry, Node
from symode.language.formulas.grammar import Grammar, formula
from symode.language.from_sympy import convert

_EVENT_KEYS = {"at": {"at", "every", "set", "stop"}, "when": {"when", "set", "stop"}}


def _listed(given: Any, argument: str) -> Iterator[tuple[Any, Place]]:
    """The items of a list, or the one object given in its place."""
    many = isinstance(given, Iterable | sp.MatrixBase) and not isinstance(given, str)
    for index, item in enumerate(given if many else [] if given is None else [given]):
        yield item, Place(f"{argument}[{index}]")


def _mapped(given: Any, argument: str) -> Iterator[tuple[Node, Any, Place]]:
    if given is not None and not isinstance(given, Mapping):
        raise ProblemError(f"expected a dict, not {type(given).__name__}.", Place(argument))
    for key, value in (given or {}).items():
        place = Place(f"{argument}[{key!s:.40}]")
        yield convert(key, place), value, place


def relations(kind: str, given: Any, argument: str) -> Iterator[Entry]:
    """From {left: right}, or from a list of `Eq` and of expressions that equal zero."""
    if isinstance(given, Mapping):
        for target, value, place in _mapped(given, argument):
            if isinstance(value, sp.Lambda):
                formal = tuple(convert(variable, place) for variable in value.variables)
                target, value = Node("call", place, formal, target.text), value.expr
            yield Entry(kind, place, (target, convert(value, place)))
        return
    for item, place in _listed(given, argument):
        if isinstance(item, bool) or item is sp.true or item is sp.false:
            raise ProblemError(f"this is {item}, not an equation. Write sympy.Eq(left, right), not ==.", place)
        if isinstance(item, sp.Eq) and isinstance(item.lhs, sp.MatrixBase):
            item = item.lhs - item.rhs
        if isinstance(item, sp.MatrixBase):
            yield from relations(kind, item, str(place))
            continue
        node = convert(item, place)
        is_equality = node.op == "compare" and node.text == "="
        yield Entry(kind, place, node.args if is_equality else (node, Node("number", place, text="0")))


def interval(given: Any, place: Place) -> tuple[Node, ...]:
    if isinstance(given, str):
        return formula(given, place, Grammar.interval).args
    ends = [end for end, _ in _listed(given, "")]
    if len(ends) != 2:
        raise ProblemError("an interval has two ends, as in (0, 10).", place)
    return tuple(convert(end, place) for end in ends)


def span(given: Any) -> Iterator[Entry]:
    place, parts = Place("span"), [part for part, _ in _listed(given, "")]
    if len(parts) != 3:
        raise ProblemError("give the independent variable and its interval, as in span=(t, 0, 10).", place)
    yield Entry("span", place, tuple(convert(part, place) for part in parts))


def invariants(given: Any) -> Iterator[Entry]:
    if isinstance(given, Mapping):
        for name, value in given.items():
            place = Place(f"invariants[{name!s:.40}]")
            yield Entry("invariant", place, (convert(value, place),), str(name))
    else:
        yield from (Entry("invariant", at, (convert(item, at),)) for item, at in _listed(given, "invariants"))


def unknowns(given: Any) -> Iterator[Entry]:
    mapping = given if isinstance(given, Mapping) else {item: None for item, _ in _listed(given, "fit")}
    for target, value, place in _mapped(mapping, "fit"):
        parts = [part for part, _ in _listed(value, "")]
        if len(parts) > 3:
            raise ProblemError("expected a start, (low, high) or (start, low, high).", place)
        parts = [None, *parts] if len(parts) == 2 else [*parts, None, None, None][:3]
        nodes = (Node("none", place) if part is None else convert(part, place) for part in parts)
        yield Entry("fit", place, (target, *nodes))


def ranges(given: Any) -> Iterator[Entry]:
    for name, value, place in _mapped(given, "vary"):
        yield Entry("vary", place, (name, *interval(value, place)))


def events(given: Any) -> Iterator[Entry]:
    for item, place in _listed([given] if isinstance(given, Mapping) else given, "events"):
        keys = set(item) if isinstance(item, Mapping) else set()
        kind = next((kind for kind, allowed in _EVENT_KEYS.items() if kind in keys and keys <= allowed), None)
        if kind is None or item[kind] is None or not (item.get("set") or item.get("stop")):
            forms = '{"at": 12, "every": 8, "set": {x(t): x(t) + 1}} or {"when": Eq(x(t), 0), "stop": True}'
            raise ProblemError(f"an event reads {forms}.", place)
        pairs = _mapped(item.get("set"), f"{place}['set']")
        changes = Node("tuple", place, tuple(Node("tuple", at, (key, convert(new, at))) for key, new, at in pairs))
        stop = "stop" if item.get("stop") else ""
        if kind == "when":
            yield Entry(kind, place, (convert(item[kind], place), changes), stop)
            continue
        period = Node("none", place) if item.get("every") is None else convert(item["every"], place)
        for time, _ in _listed(item[kind], ""):
            yield Entry(kind, place, (Node("time", place), convert(time, place), period, changes), stop)


def data(given: Any, by: Any) -> Iterator[Entry]:
    names = tuple(convert(name, place) for name, place in _listed(by, "by"))
    if names and given is None:
        raise ProblemError("'by' names columns of the data, but there are no data.", Place("by"))
    yield from tables(given, names)


def tables(given: Any, by: tuple[Node, ...]) -> Iterator[Entry]:
    place = Place("data")
    for source in given if isinstance(given, list) else [] if given is None else [given]:
        yield Entry("data", place, by, table=table_from(source, place))


def inputs(given: Any) -> Iterator[Entry]:
    for name, source, place in _mapped(given, "inputs"):
        if isinstance(source, tuple) and len(source) == 2:
            source = {"time": source[0], name.name: source[1]}
        yield Entry("input", place, (name,), table=table_from(source, place))
