"""Splits the text of a table, as spreadsheets and instruments save it, into a header and cells."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

from symode.data.characters import plain
from symode.data.sheet import Sheet
from symode.data.tables import TextTable, check_size
from symode.errors import Place, ProblemError

# In order of preference: beside a tab or a semicolon, a comma may be part of a number.
_SEPARATORS = ("\t", ";", ",", "|", " ")
# The separator is judged from this many lines at the end.
_SAMPLE_LINES = 50
# A preferred separator is taken if it finds this share of the numbers that the best one finds.
_PREFERENCE = 0.75
# How far down the header is looked for.
_PREAMBLE_LINES = 1000
_NUMERIC = re.compile(r"[-+]?[.,]?[0-9](?:[0-9., ]*[0-9.])?(?:[eE][-+]?[0-9]+)?")
# A spreadsheet's error value, such as #N/A or #DIV/0!, does not make its row a comment.
_COMMENT = re.compile(r"""[" ]*#(?!N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!)""")
# A cell that starts like a number, but is not a unit such as 1/s.
_DIGIT_FIRST = re.compile(r"\W*[0-9](?!/)")


class _HeaderCandidate(NamedTuple):
    """A line that may be the header. The greatest candidate, in the order of these fields, is taken."""

    names_something: bool
    is_uncommented: bool
    known_names: int
    line: int
    cells: list[str]


def split_table(table: TextTable, is_known: Callable[[str], bool]) -> Sheet:
    """Find the separator, the header and the rows. `is_known` tells whether a cell names something in the problem."""
    lines = table.text.split("\n")

    def place(line: int) -> Place:
        return Place(table.name, line + 1, lines[line])

    commented = {line for line, text in enumerate(lines) if "#" in text and _COMMENT.match(text)}
    filled = [line for line, text in enumerate(lines) if text.strip()]
    uncommented = [line for line in filled if line not in commented]
    sample = [lines[line] for line in uncommented[-_SAMPLE_LINES:]]
    # Where every row has a label that starts with `#`, only those lines can show the separator.
    last_uncommented = max(uncommented, default=-1)
    trailing = [lines[line] for line in filled[-_SAMPLE_LINES:] if line > last_uncommented]
    separator = _find_separator(sample) or _find_separator(trailing) or ","
    header_line, header = _find_header(lines, separator, is_known, table.name)
    if not header[0] and header_line in commented:
        # The `#` of a commented header may or may not stand over a column.
        width = max((len(_split_line(text, separator)) for text in sample), default=len(header))
        if width < len(header):
            header = header[1:]

    body = [line for line in uncommented if line > header_line]
    comments = {line: _split_line(lines[line], separator) for line in sorted(commented) if line > header_line}
    check_size(len(header) * (len(body) + len(comments)), Place(table.name))
    if not any(_count_numbers(_split_line(lines[line], separator)) for line in body):
        # No other line holds a number, so the lines `#1, ...` and `#2, ...` are labelled rows.
        labelled = [line for line, cells in comments.items() if _count_numbers(cells[1:]) > 1]
        body = sorted(body + labelled)
        comments = {}
    rows, row_lines = _read_rows([lines[line] for line in body], body, header, separator, place)
    return Sheet(
        header=header,
        columns=[[row[index] for row in rows] for index in range(len(header))],
        header_place=place(header_line),
        row_place=lambda row: place(row_lines[row]),
        separator=separator,
        comments=[(place(line), cells) for line, cells in comments.items()],
    )


def _trim(text: str, separator: str) -> str:
    return " ".join(text.split()) if separator == " " else text.rstrip(separator + " \r")


def _split_line(text: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([_trim(text, separator)], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMERIC.fullmatch(plain(cell[:100]))) for cell in cells)


def _find_separator(sample: list[str]) -> str | None:
    """Return the most preferred separator that sets about the most numbers apart; None if there are no numbers."""
    counts = {}
    for separator in _SEPARATORS:
        rows = [_split_line(text, separator) for text in sample if separator in text]
        counts[separator] = sum(map(_count_numbers, rows))
    enough = _PREFERENCE * max(counts.values())
    if not enough:
        return None
    return next(separator for separator in _SEPARATORS if counts[separator] >= enough)


def _find_header(lines: list[str], separator: str, is_known: Callable[[str], bool], name: str) -> tuple[int, list[str]]:
    """Return the index and the cells of the line above the numbers that has the most known names."""
    candidates: list[_HeaderCandidate] = []
    for line, text in enumerate(lines[:_PREAMBLE_LINES]):
        is_comment = bool(_COMMENT.match(text))
        cells = _split_line(text.replace("#", "", 1) if is_comment else text, separator)
        numbers = _count_numbers(cells)
        known = sum(map(is_known, cells))
        is_row = numbers > 1 and not known and not is_comment
        if is_row and any(candidate.names_something for candidate in candidates):
            break
        words = sum(map(bool, cells)) - numbers
        if words > 1 and (known or not (numbers or is_comment)):
            candidates.append(_HeaderCandidate(known > 0, not is_comment, known, line, cells))
    if not candidates:
        message = "no header was found. Name the columns, as in 't,y', on a line above the numbers."
        raise ProblemError(message, Place(name))
    best = max(candidates)
    return best.line, best.cells


def _read_rows(
    texts: list[str], lines: list[int], header: list[str], separator: str, place: Callable[[int], Place]
) -> tuple[list[tuple[str, ...]], list[int]]:
    """Return the rows, padded to the header's width, and the line on which each starts.

    `texts` stand on `lines`. A line of units under the header, and repeats of the header, are left out.
    """
    # An unclosed quotation mark runs on into this last, empty line.
    trimmed = [*(_trim(text, separator) for text in texts), ""]
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    rows: list[tuple[str, ...]] = []
    row_lines = []
    while reader.line_num < len(texts):
        line = lines[reader.line_num]
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        if cells is None or reader.line_num > len(texts):
            raise ProblemError("this row cannot be read. Look for an unclosed quotation mark.", place(line))
        if not cells or (cells[0].strip() == header[0] and [cell.strip() for cell in cells] == header):
            continue
        if not rows and line != lines[-1] and not any(map(_DIGIT_FIRST.match, cells)):
            continue
        if len(cells) != len(header):
            _check_width(len(cells), len(header), separator, place(line))
            cells += [""] * (len(header) - len(cells))
        rows.append(tuple(cells))
        row_lines.append(line)
    return rows, row_lines


def _check_width(cells: int, width: int, separator: str, place: Place) -> None:
    if cells > width:
        hint = " With decimal commas, separate the columns by semicolons." if separator == "," else ""
        raise ProblemError(f"this row has more cells than the {width} of the header.{hint}", place)
    if separator == " ":
        message = "between spaces, it is not clear which cell of this row is empty. Write NA for no observation."
        raise ProblemError(message, place)
