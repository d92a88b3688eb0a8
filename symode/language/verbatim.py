"""The statements that hold paths and options, which are not formulas."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from symode.data.characters import plain
from symode.data.tables import Table, table_from_file
from symode.errors import ProblemError
from symode.language.draft import Entry, Node
from symode.language.formulas.grammar import formula
from symode.language.splitting import Phrase
from symode.options import read_option

_QUOTES = "\"'“”‘’"
# A word with a point in it belongs to the path, as in `cases by week.csv`.
_BY = re.compile(r"(?<=\s)by\s([^./\\\"]+)$", re.IGNORECASE)
# A comma ends a path only after its extension.
_NEXT_FILE = re.compile(r"(?<=\.[A-Za-z]{3}),")
_FROM = re.compile(r"\sfrom\s", re.IGNORECASE)
# A comma ends an option only before the next `name =`, so that a list needs no brackets.
_NEXT_OPTION = re.compile(r",(?=\s*[^\W\d][\w-]*\s*(?:[=,]|$))")


def table_entries(phrase: Phrase, folder: Path) -> list[Entry]:
    """`data: runs.csv by T`, or `input: u, v from forcing.csv`."""
    text = phrase.text.strip().removesuffix(",")
    if phrase.keyword == "data":
        paths, *by = _BY.split(text)
        names = _names(by[0], phrase) if by else ()
        tables = (_table(path, phrase, folder) for path in _NEXT_FILE.split(paths))
        return [Entry("data", phrase.place, names, table=table) for table in tables]
    entries = []
    for item in _NEXT_FILE.split(text):
        listed, *source = _FROM.split(item, maxsplit=1)
        if not source:
            raise ProblemError("a measured input reads 'input: u from forcing.csv'.", phrase.place)
        table = _table(source[0], phrase, folder)
        entries += [Entry("input", phrase.place, (name,), table=table) for name in _names(listed, phrase)]
    return entries


def _names(text: str, phrase: Phrase) -> tuple[Node, ...]:
    try:
        nodes = [formula(part, phrase.place) for part in re.split(r",|\sand\s", text)]
    except ProblemError as error:
        raise ProblemError(error.message, phrase.place) from None
    if not all(node.name and not node.primes for node in nodes):
        raise ProblemError(f"expected names, not '{text.strip():.40}'.", phrase.place)
    return tuple(Node("name", phrase.place, text=node.name) for node in nodes)


def _table(path: str, phrase: Phrase, folder: Path) -> Table:
    name = path.strip().strip(_QUOTES)
    if not name:
        raise ProblemError(f"the name of a file must follow '{phrase.keyword}:'.", phrase.place)
    return table_from_file(folder / name.replace("\\", "/"), phrase.place)


def read_options(phrases: Iterable[Phrase]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for phrase in phrases:
        for item in _NEXT_OPTION.split(plain(phrase.text).strip().removesuffix(",")):
            name, equals, value = item.partition("=")
            if not equals:
                raise ProblemError("an option is set by 'set: name = value', as in 'set: tol = 1e-8'.", phrase.place)
            key, checked = read_option(name.strip(), value.strip(_QUOTES + "= \t"), phrase.place)
            if options.setdefault(key, checked) != checked:
                raise ProblemError(f"the option '{key}' is set twice. Keep one value.", phrase.place)
    return options
