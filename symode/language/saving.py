"""Writes a problem as JSON text and arrays, for saved models. Restoring one opens no file and runs no code.

The text holds the syntax tree, which goes through resolution again. Of the tables, only the columns in use are kept.

| part | saved as |
|---|---|
| problem | `{"title": ..., "options": ..., "lines": [line, ...], "entries": [statement, ...]}` |
| line | `[source, number, text]`, without folders and without the paths of tables |
| place | `[index of the line, column]` |
| statement | `[kind, place, text, [node, ...], {column name: key of its array, or its texts}]` |
| statement with `for` | `["for", place, "", [index, ...], statement]` |
| node | `[kind, place, text, [node, ...]]`; the kind `none` is a part that was left out |
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from symode.data.as_columns import observation_columns, schedule_columns
from symode.data.sheet import Cells
from symode.data.tables import ArrayTable
from symode.errors import Place, ProblemError
from symode.language.parsing.splitting import without_paths
from symode.language.problem import Problem
from symode.language.resolution.studies import schedule_of
from symode.language.syntax.expressions import (
    COMPARISONS,
    And,
    Builtin,
    Call,
    Comparison,
    Comprehension,
    Derivative,
    ImplicitProduct,
    Index,
    Inverse,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Subscript,
    Substitution,
    Sum,
    Time,
    Tuple,
    Vector,
    spelling_of,
)
from symode.language.syntax.statements import (
    Change,
    Curve,
    Distributed,
    Draft,
    Entry,
    Invariant,
    Lagrangian,
    MeasuredInput,
    Observations,
    Plot,
    Reaction,
    Relation,
    Repeated,
    Span,
    Steady,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    Varied,
)
from symode.options import read_option
from symode.system import limits
from symode.system.records import Array, System

# The saved name of each kind of node. Saved models hold these, so they never change.
_NODE_KINDS: dict[type[Node], str] = {
    Number: "number",
    Time: "time",
    Name: "name",
    Call: "call",
    Builtin: "builtin",
    Sum: "sum",
    Product: "product",
    ImplicitProduct: "product",
    Negative: "negative",
    Inverse: "inverse",
    Power: "power",
    Comparison: "compare",
    And: "and",
    Or: "or",
    Not: "not",
    Tuple: "tuple",
    Derivative: "derivative",
    Substitution: "subs",
    Vector: "vector",
    Subscript: "subscript",
    Index: "index",
    Comprehension: "comprehension",
}
_NUMBER = re.compile(r"[0-9]+/0*[1-9][0-9]*|([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NAME = re.compile("[^'(]+'*")

Json = list[Any]


def dump(problem: Problem) -> tuple[str, dict[str, Array]]:
    """Return the JSON text, and the arrays that it names."""
    draft = problem.draft
    system = problem.resolved
    writer = _Writer()
    kept = [entry for entry in draft.entries if not isinstance(entry, Observations | MeasuredInput)]
    entries = [writer.statement(entry, system) for entry in kept]
    for entry, measured in zip(draft.of(MeasuredInput), system.inputs, strict=True):
        columns = {system.time.name: measured.times, measured.symbol.name: measured.values}
        entries.append(writer.table("input", entry.place, [entry.target], columns))
    by = [Name(setting.name, 0, Place("data")) for setting in system.settings]
    kind = "data" if any(experiment.series for experiment in system.experiments) else "experiments"
    entries += [writer.table(kind, Place("data"), by, columns) for columns in observation_columns(system)]
    # A network that the user built is saved, or refused, by whoever saves its weights.
    options = {name: value for name, value in draft.options.items() if isinstance(value, str | int | float | tuple)}
    saved = {"title": draft.title, "options": options, "lines": writer.lines(), "entries": entries}
    return json.dumps(saved), writer.arrays


def restore(text: str, arrays: Mapping[str, Array]) -> Problem:
    """Return the problem that `dump` wrote."""
    try:
        saved = json.loads(text)
        reader = _Reader(saved["lines"], arrays)
        options = dict(read_option(name, value) for name, value in saved["options"].items())
        draft = Draft(tuple(map(reader.statement, saved["entries"])), options, str(saved["title"]))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ProblemError("the problem in this saved model is damaged. Solve and save it again.") from None
    return Problem.from_draft(draft)


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._lines: dict[tuple[str, int | None, str], int] = {}

    def lines(self) -> Json:
        """Return the lines that places refer to. The user's folders are not passed on with a model."""
        return [
            [PurePath(source).name if number else source, number, without_paths(text)]
            for source, number, text in self._lines
        ]

    def statement(self, entry: Entry, system: System) -> Json:
        place = entry.place
        match entry:
            case Repeated(inner, indices):
                return ["for", self._place(place), "", list(map(self._node, indices)), self.statement(inner, system)]
            case Span(target, low, high):
                return self._statement("span", place, [target, low, high])
            case Varied(target, low, high):
                return self._statement("vary", place, [target, low, high])
            case Relation() as relation:
                return self._statement(relation.kind, place, [relation.left, relation.right])
            case Curve(kind, target, value):
                return self._statement(kind, place, [target, value])
            case Invariant(name, expression):
                return self._statement("invariant", place, [expression], name)
            case Reaction(reactants, products, rate):
                return self._statement("reaction", place, [reactants, products, rate])
            case Steady(target, low, high, duration, condition):
                return self._statement("steady", place, [target, low, high, duration, condition])
            case Lagrangian(expression):
                return self._statement("lagrangian", place, [expression])
            case Plot(ordinate, abscissa, ordinate_text, abscissa_text):
                return self._statement("plot", place, [ordinate, abscissa], f"{ordinate_text}\n{abscissa_text}")
            case Unknown() as unknown:
                parts = [unknown.target, unknown.start, unknown.low, unknown.high]
                return self._statement("fit", place, parts, " ".join(unknown.per))
            case Distributed() as stated:
                return self._statement(stated.kind, place, [stated.target, *stated.arguments], stated.distribution)
            case TimedEvent(variable, _, _, changes, stop, _, table) if table is not None:
                columns = schedule_columns(schedule_of(entry, system), system)
                nodes = [variable, _as_tuple(changes, place)]
                return self.table("at table", place, nodes, columns, "stop" if stop else "")
            case TimedEvent(variable, time, period, changes, stop):
                return self._statement(
                    "at", place, [variable, time, period, _as_tuple(changes, place)], "stop" if stop else ""
                )
            case TriggeredEvent(trigger, changes, stop):
                return self._statement("when", place, [trigger, _as_tuple(changes, place)], "stop" if stop else "")
        raise TypeError(f"{type(entry).__name__} has no saved form")

    def table(
        self, kind: str, place: Place, nodes: Sequence[Node], columns: Mapping[str, Cells], text: str = ""
    ) -> Json:
        keys: dict[str, str | list[str]] = {}
        for name, column in columns.items():
            if isinstance(column, list):
                keys[name] = column
            else:
                keys[name] = key = f"table.{len(self.arrays)}"
                self.arrays[key] = np.array(column)
        return [kind, self._place(place), text, [self._node(node) for node in nodes], keys]

    def _statement(self, kind: str, place: Place, nodes: Sequence[Node | None], text: str = "") -> Json:
        at = self._place(place)
        return [kind, at, text, [self._node(node) if node else ["none", at, "", []] for node in nodes], {}]

    def _node(self, node: Node) -> Json:
        match node:
            case Number(text) | Builtin(text) | Comparison(text) | Index(text):
                pass
            case Substitution(bracketed=True):
                text = "bracket"
            case ImplicitProduct(spaced=False):
                text = "suffix"
            case _:
                text = spelling_of(node)
        return [_NODE_KINDS[type(node)], self._place(node.place), text, [self._node(child) for child in node.children]]

    def _place(self, place: Place) -> Json:
        return [self._lines.setdefault((place.source, place.line, place.text), len(self._lines)), place.column]


def _as_tuple(changes: Sequence[Change], place: Place) -> Tuple:
    return Tuple(tuple(Tuple((change.target, change.value), change.place) for change in changes), place)


class _Reader:
    """Trusts nothing: whatever is not as `_Writer` leaves it raises one of the errors that `restore` catches."""

    def __init__(self, lines: Json, arrays: Mapping[str, Array]) -> None:
        self._lines = lines
        self._arrays = arrays

    def statement(self, saved: Json) -> Entry:
        kind, at, text, parts, keys = saved
        _require(isinstance(text, str))
        place = self._place(*at)
        node = self._node
        match kind, parts:
            case "for", [_, *_] if keys[0] != "for":
                return Repeated(self.statement(keys), _as_indices([node(part) for part in parts]), place)
            case "span", [target, low, high]:
                return Span(node(target), node(low), node(high), place)
            case "vary", [target, low, high]:
                return Varied(node(target), node(low), node(high), place)
            case "relation" | "equation" | "condition" | "definition" | "override", [left, right]:
                return Relation(kind, node(left), node(right), place)
            case "exact" | "guess" | "history", [target, value]:
                return Curve(kind, node(target), node(value), place)
            case "invariant", [expression]:
                return Invariant(text, node(expression), place)
            case "reaction", [reactants, products, rate]:
                return Reaction(node(reactants), node(products), node(rate), place)
            case "steady", [target, low, high, duration, condition]:
                optional = self._optional(duration), self._optional(condition)
                return Steady(node(target), node(low), node(high), *optional, place)
            case "lagrangian", [expression]:
                return Lagrangian(node(expression), place)
            case "plot", [ordinate, abscissa]:
                ordinate_text, _, abscissa_text = text.partition("\n")
                return Plot(node(ordinate), self._optional(abscissa), ordinate_text, abscissa_text, place)
            case "fit", [target, start, low, high]:
                bounds = self._optional(low), self._optional(high)
                return Unknown(node(target), self._optional(start), *bounds, place, tuple(text.split()))
            case "noise" | "prior", [target, *arguments]:
                return Distributed(kind, node(target), text, tuple(map(node, arguments)), place)
            case "at table", [variable, changes]:
                time = node(variable)
                return TimedEvent(time, time, None, self._changes(changes), text == "stop", place, self._table(keys))
            case "at", [variable, time, period, changes]:
                every = self._optional(period)
                return TimedEvent(node(variable), node(time), every, self._changes(changes), text == "stop", place)
            case "when", [trigger, changes]:
                return TriggeredEvent(node(trigger), self._changes(changes), text == "stop", place)
            case "input", [target]:
                return MeasuredInput(node(target), self._table(keys), place)
            case "data" | "experiments", by:
                return Observations(self._table(keys), tuple(map(node, by)), place, observes=kind == "data")
        raise ValueError

    def _table(self, keys: Mapping[str, str | list[str]]) -> ArrayTable:
        columns = tuple(
            list(map(str, key)) if isinstance(key, list) else np.asarray(self._arrays[key], dtype=float)
            for key in keys.values()
        )
        _require(all(np.shape(column) == (len(columns[0]),) for column in columns))
        return ArrayTable("the saved data", tuple(keys), columns)

    def _changes(self, saved: Json) -> tuple[Change, ...]:
        changes = []
        for pair in self._node(saved).children:
            target, value = pair.children
            changes.append(Change(target, value, pair.place))
        return tuple(changes)

    def _optional(self, saved: Json) -> Node | None:
        return None if saved[0] == "none" else self._node(saved)

    def _node(self, saved: Json, depth: int = 0) -> Node:
        kind, at, text, parts = saved
        # The changes of an event lie two levels down.
        _require(isinstance(text, str) and depth <= limits.TREE_DEPTH + 2)
        place = self._place(*at)
        children = tuple([self._node(part, depth + 1) for part in parts])
        match kind, children:
            case "number", () if _NUMBER.fullmatch(text):
                return Number(text, place)
            case "time", ():
                return Time(place)
            case "name", () if _NAME.fullmatch(text):
                return Name(text.rstrip("'"), text.count("'"), place)
            case "call", (_, *_) if _NAME.fullmatch(text):
                return Call(text.rstrip("'"), text.count("'"), children, place)
            case "builtin", _:
                return Builtin(text, children, place)
            case "sum", _:
                return Sum(children, place)
            case "product", (Number() as number, factor) if text == "suffix":
                return ImplicitProduct(number, factor, False, place)
            case "product", _:
                return Product(children, place)
            case "negative", (operand,):
                return Negative(operand, place)
            case "inverse", (operand,):
                return Inverse(operand, place)
            case "power", (base, exponent):
                return Power(base, exponent, place)
            case "compare", (left, right) if text in COMPARISONS:
                return Comparison(text, left, right, place)
            case "and", (_, *_):
                return And(children, place)
            case "or", (_, *_):
                return Or(children, place)
            case "not", (operand,):
                return Not(operand, place)
            case "tuple", _:
                return Tuple(children, place)
            case "vector", (_, *_):
                return Vector(children, place)
            case "subscript", (operand, _, *_):
                return Subscript(operand, children[1:], place)
            case "index", (low, high, *test) if _NAME.fullmatch(text) and len(test) < 2:
                return Index(text, low, high, test[0] if test else None, place)
            case "comprehension", (body, _, *_):
                return Comprehension(body, _as_indices(children[1:]), place)
            case "derivative", (operand, variable, order):
                return Derivative(operand, variable, order, place)
            case "subs", (operand, variable, value):
                return Substitution(operand, variable, value, bool(text), place)
        raise ValueError

    def _place(self, index: int, column: int | None) -> Place:
        source, line, text = self._lines[index]
        _require(isinstance(source, str) and isinstance(text, str) and isinstance(line, int | None))
        _require(column is None or (isinstance(column, int) and 0 <= column <= 2 * len(text)))
        return Place(source, line, text, column)


def _as_indices(nodes: Sequence[Node]) -> tuple[Index, ...]:
    indices = tuple(node for node in nodes if isinstance(node, Index))
    _require(len(indices) == len(nodes))
    return indices


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError
