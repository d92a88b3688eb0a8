"""Censored cells, such as `<0.5` for a value below the limit of quantification."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symode.data.numbers import read_numbers
from symode.data.sheet import Sheet
from symode.errors import ProblemError
from symode.system.records import Array

_SIGN = re.compile(r"\s*([<>]=?|[≤≥])?")
_SIDES = {"<": -1.0, "<=": -1.0, "≤": -1.0, ">": 1.0, ">=": 1.0, "≥": 1.0, "": 0.0}


def read_censored(
    sheet: Sheet, indices: Sequence[int], censorable: Sequence[int]
) -> tuple[dict[int, Array], dict[int, Array]]:
    """Read columns as `read_numbers` does. Also return the side of each cell, for the `censorable` that have any."""
    columns = list(sheet.columns)
    signs = {}
    for index in censorable:
        cells = columns[index]
        if isinstance(cells, list) and re.search("[<>≤≥]", "".join(cells)):
            signs[index] = [_sign(cell) for cell in cells]
            columns[index] = [cell.replace(sign, "", 1) for cell, sign in zip(cells, signs[index], strict=True)]
    numbers = read_numbers(replace(sheet, columns=columns), indices)

    censoring = {}
    for index, own in signs.items():
        sides = np.array([_SIDES[sign] for sign in own])
        if (lacking := (sides != 0) & np.isnan(numbers[index])).any():
            message = "a censored cell needs its limit, as in <0.5."
            raise ProblemError(message, sheet.row_place(int(lacking.argmax())))
        # For counts, `<=5` is not `<5`. It is the same as below the next number.
        is_inclusive = [sign not in ("", "<", ">") for sign in own]
        numbers[index] = np.where(
            is_inclusive, np.nextafter(numbers[index], np.copysign(np.inf, -sides)), numbers[index]
        )
        censoring[index] = sides
    return numbers, censoring


def _sign(cell: str) -> str:
    match = _SIGN.match(cell)
    # pandas writes a missing value as <NA>.
    return match[1] if match and match[1] and cell.strip().lower() != "<na>" else ""


def censored_cells(values: Array, sides: Array) -> list[str]:
    """Write a column as text that `read_censored` reads back exactly."""
    return [f"{'< >'[int(side) + 1]}{value:.17e}" for value, side in zip(values, sides, strict=True)]
