"""The text of a table, as spreadsheets and instruments save it, to a header and cells."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from symode.errors import Place, ProblemError
from symode.language.draft import Table
from symode.language.formulas.tokens import plain
from symode.system import limits

# In order of preference: beside a tab or a semicolon, a comma may be part of a number.
_SEPARATORS = ("\t", ";", ",", "|", " ")
# A preferred separator is taken unless another finds clearly more numbers in the last lines.
_SAMPLE_LINES, _PREFERENCE = 50, 0.75
# How far down the header is looked for.
_PREAMBLE_LINES = 1000
_NUMERIC = re.compile(r"[-+]?[.,]?[0-9](?:[0-9., ]*[0-9.])?(?:[eE][-+]?[0-9]+)?")
# A spreadsheet's error value, such as #N/A or #DIV/0!, does not make its row a comment.
_COMMENT = re.compile(r"""[" ]*#(?!N/A|[A-Z/0]+[!?])""")


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([_tidy(line, separator)], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _tidy(line: str, separator: str) -> str:
    return " ".join(line.split()) if separator == " " else line.rstrip(separator + " \r")


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMERIC.fullmatch(plain(cell[:100]))) for cell in cells)


class Grid:
    """`cells` is a data frame of text, with a column for each name in `header`. `known` tells the names sought."""

    def __init__(self, table: Table, known: Callable[[str], bool]) -> None:
        self.name = table.name
        self._lines = table.text.split("\n")
        filled = [index for index, line in enumerate(self._lines) if line.strip() and not _COMMENT.match(line)]
        sample = [self._lines[index] for index in filled[-_SAMPLE_LINES:]]
        self.separator = _separator(sample)
        self._header_line, self.header = self._find_header(known)
        if not self.header[0] and _COMMENT.match(self._lines[self._header_line]):
            # The mark of a commented header may or may not stand over a column.
            width = max((len(_cells(line, self.separator)) for line in sample), default=0)
            self.header = self.header[width < len(self.header) :]
        self._rows = [index for index in filled if index > self._header_line]
        self._all = self._read()
        self.cells = self._without_headings(self._all)

    def place(self, row: int | None = None) -> Place:
        """Of the row with this label in `cells`, or of the header."""
        if row is None:
            return self._place(self._header_line)
        breaks = sum(int(column.str.count("\n").sum()) for _, column in self._all.iloc[:row].items())
        return self._place(self._rows[row + breaks])

    def _place(self, index: int) -> Place:
        return Place(self.name, index + 1, self._lines[index])

    def _find_header(self, known: Callable[[str], bool]) -> tuple[int, list[str]]:
        """Of the lines above the numbers, the last with the most known names."""
        candidates: list[tuple[int, bool, int, list[str]]] = []
        for index, line in enumerate(self._lines[:_PREAMBLE_LINES]):
            comment = bool(_COMMENT.match(line))
            cells = _cells(line.replace("#", "", 1) if comment else line, self.separator)
            numbers, matches = _count_numbers(cells), sum(map(known, cells))
            if numbers > 1 and not (matches or comment) and candidates and max(candidates)[0]:
                break
            names = sum(map(bool, cells)) - numbers
            if names > 1 and (matches or not (numbers or comment)):
                candidates.append((matches, not comment, index, cells))
        if not candidates:
            message = "no header was found. Name the columns, as in 't,y', on a line above the numbers."
            raise ProblemError(message, Place(self.name))
        # A comment that mentions the columns must not displace a header that names one of them.
        return max(candidates, key=lambda found: (found[0] > 0, found[1], found[0], found[2]))[2:]

    def _read(self) -> Any:
        import pandas as pd

        separator, width = self.separator, len(self.header)
        if width * len(self._rows) > limits.TABLE_CELLS:
            raise ProblemError(f"this table is past the limit of {limits.TABLE_CELLS:,} cells.", Place(self.name))
        # The first line fixes the width, so that pandas refuses a longer row.
        lines = [separator.join("x" * width), *(_tidy(self._lines[index], separator) for index in self._rows)]
        try:
            frame = pd.read_csv(
                io.StringIO("\n".join(lines) + "\n"),
                sep=separator,
                header=None,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                lineterminator="\n",
            )
        except ValueError:
            raise self._malformed() from None
        frame = frame.iloc[1:].reset_index(drop=True).fillna("")
        if separator == " " and (short := np.flatnonzero(frame[width - 1] == "")).size:
            message = "between spaces, it is not clear which cell of this row is empty. Write NA for no observation."
            raise ProblemError(message, self._place(self._rows[short[0]]))
        return frame

    def _malformed(self) -> ProblemError:
        width = len(self.header)
        for index in self._rows:
            if len(_cells(self._lines[index], self.separator)) > width:
                hint = "With decimal commas, separate the columns by semicolons." if self.separator == "," else ""
                return ProblemError(
                    f"this row has more cells than the {width} of the header. {hint}", self._place(index)
                )
        odd = next((index for index in reversed(self._rows) if self._lines[index].count('"') % 2), self._header_line)
        return ProblemError("this row cannot be read. Look for an unclosed quotation mark.", self._place(odd))

    def _without_headings(self, frame: Any) -> Any:
        """Without a line of units under the header, and without repeats of the header."""
        repeated = np.ones(len(frame), dtype=bool)
        for index, name in enumerate(self.header):
            if repeated.any():
                repeated &= (frame[index].str.strip() == name).to_numpy()
        if len(frame) > 1 and not any(re.match(r"\W*[0-9](?!/)", cell) for cell in frame.iloc[0]):
            repeated[0] = True
        return frame[~repeated]


def _separator(sample: list[str]) -> str:
    counts = {}
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in sample if separator in line]
        counts[separator] = sum(map(_count_numbers, rows))
    enough = _PREFERENCE * max(counts.values())
    return next(separator for separator in _SEPARATORS if counts[separator] >= enough) if enough else ","
