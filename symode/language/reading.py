"""Text to `Problem`: split it into statements, parse each, and hand the draft over to be resolved."""

import os
from pathlib import Path

from symode.data.tables import read_text
from symode.errors import Place, ProblemError
from symode.language.draft import Draft, Entry
from symode.language.problem import Problem
from symode.language.splitting import split
from symode.language.statements import entries_of, introduced_names
from symode.language.verbatim import read_options, table_entries
from symode.system import limits


def read(path: str | os.PathLike[str]) -> Problem:
    """The problem in an equation file. Paths inside it are relative to the file."""
    file = Path(path)
    return _parse(read_text(file, "equation file", limits.FILE_CHARACTERS), str(file), file.parent)


def parse(text: str) -> Problem:
    """The problem in the text of an equation file. Paths inside it are relative to the working directory."""
    if len(text) > limits.FILE_CHARACTERS:
        raise ProblemError(f"the text is past the limit of {limits.FILE_CHARACTERS:,} characters.")
    return _parse(text, "", Path())


def _parse(text: str, source: str, folder: Path) -> Problem:
    lines = text.removeprefix("\ufeff").splitlines()
    statements = split([Place(source, number, line) for number, line in enumerate(lines, 1)])
    named = introduced_names(statements)
    entries: list[Entry] = []
    for statement in statements:
        if statement.keyword in ("data", "input"):
            entries += table_entries(statement, folder)
        elif statement.keyword != "set":
            entries += entries_of(statement, named)
    options = read_options(statement for statement in statements if statement.keyword == "set")
    comments = (line.strip().strip("#").strip() for line in lines if line.lstrip().startswith("#"))
    title = "".join(c if c.isprintable() else " " for c in next(filter(None, comments), ""))
    return Problem.from_draft(Draft(tuple(entries), options, title, source))
