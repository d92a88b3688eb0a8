"""A problem as JSON text and arrays, for saved models. Restoring one opens no file and runs no code.

The text holds the statements as they were written, which go through resolution again. Of the tables, only the columns
in use are kept.
"""

import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from symode.data.observations import NOISE_SUFFIX
from symode.data.tables import ArrayTable
from symode.errors import Place, ProblemError
from symode.language.draft import Draft, Entry, Node
from symode.language.formulas.grammar import COMPARISONS
from symode.language.problem import Problem
from symode.language.splitting import without_paths
from symode.options import read_option
from symode.system import limits
from symode.system.records import Array, System

# The number of parts of each operation and statement; None for any.
_ARGUMENTS = {
    **dict.fromkeys(("number", "name", "time", "none"), 0),
    **dict.fromkeys(("call", "builtin", "sum", "product", "and", "or", "tuple")),
    "negative": 1,
    "inverse": 1,
    "not": 1,
    "power": 2,
    "compare": 2,
    "derivative": 3,
    "subs": 3,
}
_NODES = {
    **dict.fromkeys(("relation", "equation", "condition", "definition", "override", "exact", "guess", "history"), 2),
    "span": 3,
    "vary": 3,
    "invariant": 1,
    "fit": 4,
    "at": 4,
    "when": 2,
    "input": 1,
    "data": None,
}
_TEXTS = {
    "number": re.compile(r"[0-9]+/0*[1-9][0-9]*|([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"),
    "compare": re.compile("|".join(COMPARISONS)),
    **dict.fromkeys(("name", "call"), re.compile("[^'(]+'*")),
}


def dump(problem: Problem) -> tuple[str, dict[str, Array]]:
    draft, system = problem.draft, problem.resolved
    lines: dict[tuple[str, int | None, str], int] = {}
    arrays: dict[str, Array] = {}

    def place(at: Place) -> list[int | None]:
        # The folder of the file is nobody's business once the model is passed on.
        source = PurePath(at.source).name if at.line else at.source
        return [lines.setdefault((source, at.line, without_paths(at.text)), len(lines)), at.column]

    def node(tree: Node) -> list[Any]:
        return [tree.op, place(tree.place), tree.text, [node(part) for part in tree.args]]

    def entry(statement: Entry, columns: Mapping[str, Array]) -> list[Any]:
        keys = {name: f"table.{len(arrays) + index}" for index, name in enumerate(columns)}
        arrays.update({key: np.array(columns[name]) for name, key in keys.items()})
        return [statement.kind, place(statement.place), statement.text, [node(n) for n in statement.nodes], keys]

    entries = [entry(statement, {}) for statement in draft.entries if not statement.table]
    for statement, measured in zip(draft.of("input"), system.inputs, strict=True):
        entries.append(entry(statement, {system.time.name: measured.times, measured.symbol.name: measured.values}))
    by = tuple(Node("name", Place("data"), text=setting.name) for setting in system.settings)
    entries += [entry(Entry("data", Place("data"), by), columns) for columns in _observations(system)]
    # A network that the user built is saved, or refused, by whoever saves its weights.
    options = {name: value for name, value in draft.options.items() if isinstance(value, str | int | float | tuple)}
    return json.dumps({"title": draft.title, "options": options, "lines": list(lines), "entries": entries}), arrays


def _observations(system: System) -> list[dict[str, Array]]:
    """One table for each observed quantity, with the rows of all experiments."""
    parts: dict[tuple[str, bool], list[dict[str, Array]]] = {}
    for experiment in system.experiments:
        for series in experiment.series:
            columns = {system.time.name: series.times, series.name: series.values}
            columns |= {} if series.noise is None else {series.name + NOISE_SUFFIX: series.noise}
            columns |= {by.name: np.full_like(series.times, value) for by, value in experiment.settings.items()}
            parts.setdefault((series.name, series.noise is None), []).append(columns)
    return [{name: np.concatenate([part[name] for part in group]) for name in group[0]} for group in parts.values()]


def restore(text: str, arrays: Mapping[str, Array]) -> Problem:
    try:
        draft = _draft(json.loads(text), arrays)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ProblemError("the problem in this saved model is damaged. Solve and save it again.") from None
    return Problem.from_draft(draft)


def _draft(saved: Any, arrays: Mapping[str, Array]) -> Draft:
    def place(index: int, column: int | None) -> Place:
        source, line, text = saved["lines"][index]
        _require(isinstance(source, str) and isinstance(text, str) and isinstance(line, int | None))
        _require(column is None or (isinstance(column, int) and 0 <= column <= 2 * len(text)))
        return Place(source, line, text, column)

    def node(op: str, at: list[Any], text: str, parts: list[Any], depth: int = 0) -> Node:
        _require(isinstance(text, str) and _ARGUMENTS[op] in (None, len(parts)) and depth <= limits.TREE_DEPTH)
        _require(op not in _TEXTS or bool(_TEXTS[op].fullmatch(text)))
        _require(bool(parts) or op not in ("call", "and", "or"))
        return Node(op, place(*at), tuple([node(a, b, c, d, depth + 1) for a, b, c, d in parts]), text)

    def entry(kind: str, at: list[Any], text: str, parts: list[Any], keys: dict[str, str]) -> Entry:
        _require(isinstance(text, str) and _NODES[kind] in (None, len(parts)))
        _require(bool(keys) == (kind in ("data", "input")))
        nodes = tuple(node(a, b, c, d) for a, b, c, d in parts)
        if kind in ("at", "when"):
            _require(all(len(change.args) == 2 for change in nodes[-1].args))
        columns = {name: np.asarray(arrays[key], dtype=float) for name, key in keys.items()}
        _require(len({column.shape for column in columns.values()}) < 2 and all(c.ndim == 1 for c in columns.values()))
        table = ArrayTable("the saved data", tuple(columns), tuple(columns.values())) if keys else None
        return Entry(kind, place(*at), nodes, text, table)

    options = dict(read_option(name, value) for name, value in saved["options"].items())
    return Draft(tuple(entry(*parts) for parts in saved["entries"]), options, str(saved["title"]))


def _require(sound: bool) -> None:
    if not sound:
        raise ValueError
