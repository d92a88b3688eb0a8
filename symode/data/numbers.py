"""Reads cells as numbers, whichever marks they use for decimals and thousands."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from symode.data.characters import plain
from symode.data.sheet import Cells, Sheet
from symode.errors import ProblemError
from symode.system.records import Array

_MISSING = frozenset(("", "na", "nan", "n/a", "#n/a", "<na>", "null"))
_OTHER_MARK = {".": ",", ",": "."}
_MARKED = re.compile(r"[-+]?[0-9\s']*[.,][0-9.,]*(?:[eE][-+]?[0-9]+)?")
# 1 234 567 and 1'234'567.
_SPACED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[\s'][0-9]{3})+(?:[.,][0-9]*)?")
# 1,234,567.8 and 1.234.567,8, by the mark between the thousands.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+(?:[{other}][0-9]*)?")
    for mark, other in _OTHER_MARK.items()
}
# 1,234 and 1.234: a decimal fraction, or thousands.
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_HUNDREDS = re.compile(r"[-+]?[1-9][0-9]{2}")
# The decimal mark that goes with a separator. Spreadsheets of every country write tabs, so a tab implies neither.
_USUAL_DECIMAL_MARK = {",": ".", " ": ".", "|": ".", "": ".", ";": ","}


def read_numbers(sheet: Sheet, indices: Sequence[int]) -> dict[int, Array]:
    """Return an array (rows,) for each of these columns, with NaN where there is no observation."""
    texts = {index: _texts(sheet.columns[index]) for index in indices}
    meanings = _meanings_of_marks(texts.values())
    if meanings is None:
        meanings = _meanings_of_marks(map(_texts, sheet.columns))
    numbers = {}
    for index in indices:
        column = sheet.columns[index]
        if isinstance(column, list):
            in_force = _usual_meaning(texts[index], sheet.separator) if meanings is None else meanings
            numbers[index] = _read_column(sheet, index, texts[index], in_force)
            continue
        if np.isinf(column).any():
            row = int(np.argmax(np.isinf(column)))
            message = f"'{column[row]}' in the column '{sheet.header[index]:.40}' is not a finite number."
            raise ProblemError(f"{message} For no observation, use NaN.", sheet.row_place(row))
        numbers[index] = column
    return numbers


def rough_numbers(column: Cells) -> Array:
    """Read a column well enough to judge what it holds: (rows,), with NaN for any cell that is not a number."""
    if not isinstance(column, list):
        return column
    return np.array([_to_float(_with_decimal_point(cell)) for cell in _texts(column)])


def _texts(column: Cells) -> list[str]:
    if not isinstance(column, list):
        return []
    return list(map(str.strip, column if "".join(column).isascii() else map(plain, column)))


def _meanings_of_marks(columns: Iterable[list[str]]) -> dict[str, str] | None:
    """Return what the mark of 1.234 and of 1,234 becomes: "." for decimals, or "" for thousands.

    Only the cells that have one reading count; None if none of them has a mark. A mark in doubt is not in the result.
    """
    decimal: set[str] = set()
    thousands: set[str] = set()
    for cells in columns:
        joined = "".join(cells)
        has_comma = "," in joined
        if not has_comma and "." not in joined:
            continue
        for cell in cells:
            if not _MARKED.fullmatch(cell) or _AMBIGUOUS.fullmatch(cell):
                continue
            grouping = [mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(cell)]
            if grouping:
                thousands.add(grouping[0])
                decimal.add(_OTHER_MARK[grouping[0]])
            elif cell.count(".") + cell.count(",") == 1:
                decimal.add("." if "." in cell else ",")
            if decimal == {"."} and not has_comma:
                break
    if decimal == {"."}:
        return {".": ".", ",": ""}
    if decimal == {","}:
        # Beside decimal commas, a point is as likely to come from another program as to mark thousands.
        return {",": ".", ".": ""} if thousands else {",": "."}
    return {} if decimal else None


def _usual_meaning(cells: list[str], separator: str) -> dict[str, str]:
    """Return the meaning that the separator suggests, unless the column runs from 806 to 1.113 as thousands would."""
    hundreds = {cell for cell in cells if _HUNDREDS.fullmatch(cell)}
    if separator not in _USUAL_DECIMAL_MARK or len(hundreds) > 1:
        return {}
    return {_USUAL_DECIMAL_MARK[separator]: "."}


def _read_column(sheet: Sheet, index: int, cells: list[str], meanings: dict[str, str]) -> Array:
    # Most columns hold nothing but plain numbers, which NumPy reads in one call.
    if meanings.get(".") == "." and "_" not in "".join(cells):
        with suppress(ValueError):
            values = np.array(cells, dtype=float)
            if np.isfinite(values).all():
                return values
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = _read_cell(cell, meanings)
        except ValueError as reason:
            message = f"'{cell:.40}' in the column '{sheet.header[index]:.40}' {reason}"
            raise ProblemError(message, sheet.row_place(row)) from None
    return values


def _read_cell(cell: str, meanings: dict[str, str]) -> float:
    if cell.lower() in _MISSING:
        return math.nan
    mark = cell[-4:-3]
    if mark in _OTHER_MARK and _AMBIGUOUS.fullmatch(cell):
        if mark not in meanings:
            raise ValueError(
                f"may be a decimal fraction or thousands. Write {cell.replace(mark, '')} without the separator of "
                f"thousands, or {cell}0 for the fraction."
            )
        return float(cell.replace(mark, meanings[mark]))
    value = _to_float(_with_decimal_point(cell))
    if math.isnan(value):
        raise ValueError("is not a finite number. For no observation, leave the cell empty or write NA.")
    return value


def _with_decimal_point(cell: str) -> str:
    """Rewrite a number without separators of thousands, and with a point for its decimal mark."""
    if "," not in cell and cell.count(".") < 2:
        return cell
    for mark, grouped in _GROUPED.items():
        if grouped.fullmatch(cell) and not _AMBIGUOUS.fullmatch(cell):
            return cell.replace(mark, "").replace(",", ".")
    return cell.replace(",", ".")


def _to_float(text: str) -> float:
    """Return the finite number that the text spells, or NaN."""
    try:
        value = float(text)
    except ValueError:
        value = float(re.sub(r"[\s']", "", text)) if _SPACED.fullmatch(text) else math.nan
    return value if math.isfinite(value) and "_" not in text else math.nan
