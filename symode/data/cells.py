"""Cells of text to numbers, whichever marks they use for decimals and thousands."""

import math
import re
from collections.abc import Sequence

import numpy as np

from symode.data.grid import Grid
from symode.errors import ProblemError
from symode.language.formulas.tokens import plain
from symode.system.records import Array

_MISSING = frozenset(("", "na", "nan", "n/a", "#n/a", "<na>", "null"))
_OTHER = {".": ",", ",": "."}
_SPACED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[\s'][0-9]{3})+(?:[.,][0-9]*)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+(?:[{other}][0-9]*)?")
    for mark, other in _OTHER.items()
}
# 1,234 and 1.234: a decimal fraction, or thousands.
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_numbers(grid: Grid, columns: Sequence[int]) -> dict[int, Array]:
    """For each of these columns an array (rows,), with NaN where there is no observation."""
    texts = {index: [plain(cell).strip() for cell in grid.cells[index].tolist()] for index in columns}
    marks = _decimal_marks([cell for column in texts.values() for cell in column], grid.separator)
    numbers = {}
    for index, column in texts.items():
        values = np.empty(len(column))
        for row, cell in enumerate(column):
            try:
                values[row] = _number(cell, marks)
            except ValueError as reason:
                message = f"'{cell:.40}' in the column '{grid.header[index]:.40}' {reason}"
                raise ProblemError(message, grid.place(int(grid.cells.index[row]))) from None
        numbers[index] = values
    return numbers


def _decimal_marks(cells: list[str], separator: str) -> str:
    """The marks that the table uses for decimals, judged by the cells that can be read one way only."""
    if not any("," in cell for cell in cells):
        return "."
    marks = set()
    for cell in cells:
        last = max(cell.rfind("."), cell.rfind(","))
        if last >= 0 and not _EITHER.fullmatch(cell):
            marks.add(cell[last] if cell.count(cell[last]) == 1 else _OTHER[cell[last]])
    return "".join(marks) or ("," if separator == ";" else "")


def _number(cell: str, marks: str) -> float:
    if cell.lower() in _MISSING:
        return math.nan
    if marks != "." or "," in cell:
        cell = _with_point(cell, marks)
    try:
        value = float(re.sub(r"[\s']", "", cell) if _SPACED.fullmatch(cell) else cell)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in cell:
        raise ValueError("is not a finite number. For no observation, leave the cell empty or write NA.")
    return value


def _with_point(cell: str, marks: str) -> str:
    if _EITHER.fullmatch(cell):
        if len(marks) != 1 or (marks == "," and "." in cell):
            raise ValueError("may be a decimal fraction or thousands. Save the numbers without thousands separators.")
        return cell.replace(",", "." if marks == "," else "")
    for mark, grouped in _GROUPED.items():
        if grouped.fullmatch(cell):
            return cell.replace(mark, "").replace(",", ".")
    return cell.replace(",", ".")
