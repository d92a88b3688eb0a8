"""Text to `Problem`: split it into statements, parse each, and hand the draft over to be resolved."""

import os
from pathlib import Path

from symode.data.tables import read_text
from symode.errors import Place, ProblemError
from symode.language.parsing.directives import parse_options, parse_tables
from symode.language.parsing.ranges import repeated
from symode.language.parsing.splitting import split_lines
from symode.language.parsing.statements import introduced_names, parse_statement
from symode.language.problem import Problem
from symode.language.syntax.statements import Draft, Entry
from symode.system import limits


def read(path: str | os.PathLike[str]) -> Problem:
    """Read the problem in an equation file. Paths inside it are relative to the file."""
    file = Path(path)
    return _parse(read_text(file, "equation file", limits.FILE_CHARACTERS), str(file), file.parent)


def parse(text: str) -> Problem:
    """Read the problem in the text of an equation file. Paths inside it are relative to the working directory."""
    if len(text) > limits.FILE_CHARACTERS:
        raise ProblemError(f"the text is past the limit of {limits.FILE_CHARACTERS:,} characters.")
    return _parse(text, "", Path())


def _parse(text: str, source: str, folder: Path) -> Problem:
    lines = text.removeprefix("\ufeff").splitlines()
    raw_lines = split_lines([Place(source, number, line) for number, line in enumerate(lines, 1)])
    statements = [statement for line in raw_lines for statement in line.statements]
    introduced = introduced_names(statements)
    entries: list[Entry] = []
    for line in raw_lines:
        on_line: list[Entry] = []
        for statement in line.statements:
            if statement.keyword in ("data", "input"):
                on_line += parse_tables(statement, folder)
            elif statement.keyword != "set":
                on_line += parse_statement(statement, introduced, folder)
        entries += repeated(on_line, line.clauses, introduced) if line.clauses else on_line
    options = parse_options(statement for statement in statements if statement.keyword == "set")
    return Problem.from_draft(Draft(tuple(entries), options, _title(lines), source))


def _title(lines: list[str]) -> str:
    """Return the text of the first comment line that has any."""
    comments = (line.strip().strip("#").strip() for line in lines if line.lstrip().startswith("#"))
    return "".join(c if c.isprintable() else " " for c in next(filter(None, comments), ""))
