"""Parses `data:`, `input:` and `set:`, which hold paths and options rather than formulas."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from symode.data.characters import plain
from symode.data.tables import Table, table_from_file
from symode.errors import ProblemError
from symode.language.parsing.expressions import parse_formula
from symode.language.parsing.splitting import RawStatement
from symode.language.syntax.expressions import Name, Node, Number, Subscript, name_of, primes_of
from symode.language.syntax.statements import Entry, MeasuredInput, Observations
from symode.options import read_option

_QUOTES = "\"'“”‘’"
# A word with a point in it belongs to the path, as in `cases by week.csv`.
_BY = re.compile(r"(?<=\s)by\s([^./\\\"]+)$", re.IGNORECASE)
# A comma ends a path only after its extension.
_NEXT_FILE = re.compile(r"(?<=\.[A-Za-z]{3}),")
_FROM = re.compile(r"\sfrom\s", re.IGNORECASE)
# A comma ends an option only before the next `name =`, so that a list needs no brackets.
_NEXT_OPTION = re.compile(r",(?=\s*[^\W\d][\w-]*\s*(?:[=,]|$))")


def parse_tables(statement: RawStatement, folder: Path) -> list[Entry]:
    """Parse `data: runs.csv by T`, or `input: u, v from forcing.csv`."""
    text = statement.text.strip().removesuffix(",")
    if statement.keyword == "data":
        paths, *by = _BY.split(text)
        names = _names(by[0], statement) if by else ()
        tables = (table_at(path, statement, folder) for path in _NEXT_FILE.split(paths))
        return [Observations(table, names, statement.place) for table in tables]
    entries: list[Entry] = []
    for item in _NEXT_FILE.split(text):
        listed, *source = _FROM.split(item, maxsplit=1)
        if not source:
            raise ProblemError("a measured input reads 'input: u from forcing.csv'.", statement.place)
        table = table_at(source[0], statement, folder)
        entries += [MeasuredInput(name, table, statement.place) for name in _names(listed, statement)]
    return entries


def _names(text: str, statement: RawStatement) -> tuple[Node, ...]:
    try:
        nodes = [parse_formula(part, statement.place) for part in re.split(r",|\sand\s", text)]
    except ProblemError as error:
        raise ProblemError(error.message, statement.place) from None
    nodes = [_as_name(node) for node in nodes]
    if not all(name_of(node) and not primes_of(node) for node in nodes):
        raise ProblemError(f"expected names, not '{text.strip():.40}'.", statement.place)
    return tuple(Name(name_of(node), 0, statement.place) for node in nodes)


def _as_name(node: Node) -> Node:
    """Return `u[1]` as the name that it has once the problem is written out, and any other node as it is."""
    match node:
        case Subscript(Name(name, 0), (Number(index),)):
            return Name(f"{name}[{index}]", 0, node.place)
    return node


def table_at(path: str, statement: RawStatement, folder: Path) -> Table:
    """Read the table at a path that a statement gives, which is relative to the folder."""
    name = path.strip().strip(_QUOTES)
    if not name:
        raise ProblemError(f"the name of a file must follow '{statement.keyword}:'.", statement.place)
    return table_from_file(folder / name.replace("\\", "/"), statement.place)


def parse_options(statements: Iterable[RawStatement]) -> dict[str, Any]:
    """Parse and check all `set:` statements."""
    options: dict[str, Any] = {}
    for statement in statements:
        for item in _NEXT_OPTION.split(plain(statement.text).strip().removesuffix(",")):
            name, equals, value = item.partition("=")
            if not equals:
                raise ProblemError("an option is set by 'set: name = value', as in 'set: tol = 1e-8'.", statement.place)
            key, checked = read_option(name.strip(), value.strip(_QUOTES + "= \t"), statement.place)
            if options.setdefault(key, checked) != checked:
                raise ProblemError(f"the option '{key}' is set twice. Keep one value.", statement.place)
    return options
