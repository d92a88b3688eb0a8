"""The text of a table, as spreadsheets and instruments save it, to named columns of numbers."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from symode.errors import Place, ProblemError
from symode.problem.draft import Table
from symode.problem.formulas.tokens import plain
from symode.problem.system import Array

# A semicolon or a tab wins over a comma, which may then be part of a name or a number.
_SEPARATORS = ("\t", ";", ",", "|", " ")
# How far down the header is looked for.
_PREAMBLE_LINES = 1000
_MISSING = ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none")
_NUMBER = r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
# Spaces, and Swiss apostrophes, between groups of three digits.
_GROUPING = r"(?<=[0-9])[ '\u00a0\u202f\u2009](?=[0-9]{3}(?![0-9]))"


def _is_comment(line: str) -> bool:
    return line.lstrip('" \t').startswith("#") and not line.lstrip('" \t').upper().startswith("#N/A")


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, plain(cell[:100])))


class Grid:
    """`header` holds the names of the columns, and `column` gives the numbers in one. `known` tells the names sought."""

    def __init__(self, table: Table, known: Callable[[str], bool]) -> None:
        self.name = table.name
        self._lines = table.text.split("\n")
        self._header_line, self._separator, self.header = self._find_header(known)
        self._read_rows()

    def place(self, row: int | None = None) -> Place:
        """Of a row, or of the header."""
        index = self._header_line if row is None else int(self._rows[row])
        return Place(self.name, index + 1, self._lines[index])

    def _find_header(self, known: Callable[[str], bool]) -> tuple[int, str, list[str]]:
        """Of the lines of names, the one with the most known names; among equals, the last above the numbers."""
        best: tuple[int, bool, int] = (-1, False, 0)
        found = None
        for index, line in enumerate(self._lines[:_PREAMBLE_LINES]):
            comment = _is_comment(line)
            text = line.lstrip("# \t") if comment else line
            readings = [(separator, _cells(text, separator)) for separator in _SEPARATORS if separator in text.strip()]
            if not comment and best[0] > 0 and any(sum(map(_is_number, cells)) > 1 for _, cells in readings):
                break
            below = self._first_numbers(index)
            for separator, cells in readings:
                names = [cell for cell in cells if cell and not _is_number(cell)]
                fits = len(_cells(below, separator)) > 1 and (separator != " " or not re.search("[;|]|,.*,", below))
                score = (sum(map(known, names)), not comment, index)
                if len(names) > 1 and fits and score > best and not (comment and score[0] == 0):
                    best, found = score, (index, separator, cells)
        if found is None:
            raise ProblemError(
                "no table was found. It needs a header that names the columns, as in 't,y', above rows of numbers.",
                Place(self.name),
            )
        return found

    def _first_numbers(self, index: int) -> str:
        following = self._lines[index + 1 : index + _PREAMBLE_LINES]
        return next((line for line in following if not _is_comment(line) and re.search("[0-9]", line)), "")

    def _read_rows(self) -> None:
        import pandas as pd

        separator, first = self._separator, self._header_line + 1
        rows = [i for i in range(first, len(self._lines)) if self._lines[i].strip() and not _is_comment(self._lines[i])]
        reader = csv.reader(
            (" ".join(self._lines[i].split()) + "\n" if separator == " " else self._lines[i] + "\n" for i in rows),
            delimiter=separator,
            skipinitialspace=True,
        )
        width = len(self.header)
        cells, starts, start = [], [], 0
        try:
            for row in reader:
                cells.append(row)
                starts.append(rows[start])
                start = reader.line_num
        except csv.Error as error:
            raise ProblemError(f"this row cannot be read: {error}.", Place(self.name, rows[start] + 1)) from None
        self._rows = np.array(starts, dtype=int)
        for number, row in enumerate(cells):
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise ProblemError(
                    f"this row has more cells than the {width} of the header. With decimal commas, separate the "
                    "columns by semicolons.",
                    self.place(number),
                )
        self._frame: Any = pd.DataFrame([(row + [""] * width)[:width] for row in cells], columns=range(width))

    def column(self, index: int) -> Array:
        """(rows,), with NaN where there is no observation."""
        raise NotImplementedError
