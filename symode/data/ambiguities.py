"""Refuses the rows of a table that have a second reading: as comments, or with commas that are decimal marks."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from symode.data import headers
from symode.data.numbers import rough_numbers
from symode.data.sheet import Sheet
from symode.errors import ProblemError

_WHOLE = re.compile(r"\s*[-+−]?[0-9]+")
_DIGITS = re.compile(r"[0-9]+(?:[eE][-+]?[0-9]+)?\s*")
_LEADING_ZERO = re.compile(r"0[0-9]")
# Digits belong to the column before them if they take this share off its third differences, over enough rows.
_SMOOTHER = 0.5
_FEWEST_ROWS = 6
# Decimals are of one length but for the tenth that lose a final zero. Random ones differ by 1/3 from row to row.
_EVEN_SHARE = 0.75
_RANDOM_STEP = 0.2


def refuse_labelled_comments(sheet: Sheet, used: Collection[int]) -> None:
    """Refuse a line such as `#3,1.5,4.7` among other rows, where the first column holds labels.

    In a first column that is `used`, the `#` cannot belong to the cell. A space after it also makes a comment, except
    in `# 3` among labels that are not numbers.
    """
    if 0 in used or not sheet.comments:
        return
    labels_are_numbers = not np.isnan(rough_numbers(sheet.columns[0])).all()
    for place, cells in sheet.comments:
        numbers = rough_numbers([cells[index] for index in used if index < len(cells)])
        if len(cells) > len(sheet.header) or np.isfinite(numbers).sum() < 2:
            continue
        if cells[0].startswith("# ") and (labels_are_numbers or not cells[0][2:].isdigit()):
            continue
        raise ProblemError(
            f"this line may be a comment, or a row with the label '{cells[0]:.40}'. Remove the # to use the row, or "
            "delete the line.",
            place,
        )


def refuse_split_decimals(sheet: Sheet, used: Collection[int]) -> None:
    """Refuse `0,5,02` under `t,y,note`: decimal commas, whose digits have moved into a column that is not used.

    Whole numbers beside a spare column of whole numbers are common, as in `day,cases,deaths`. So there must be a sign
    that the digits are a fraction.
    """
    last_used = max(used)
    if sheet.separator != "," or last_used + 1 == len(sheet.header):
        return
    columns = [column for column in sheet.columns if isinstance(column, list)]
    rows = [row for row, cell in enumerate(columns[last_used + 1]) if _DIGITS.fullmatch(cell)]
    if not rows or not all(_WHOLE.fullmatch(columns[last_used][row]) for row in rows):
        return
    for index in range(1, len(columns)):
        before, after = columns[index - 1], columns[index]
        pairs = {
            row: (before[row].strip(), after[row].strip())
            for row in rows
            if _WHOLE.fullmatch(before[row]) and _DIGITS.fullmatch(after[row])
        }
        if pairs and _are_fractions(list(pairs.values()), sheet.header[index], index in used):
            row, (whole, digits) = next(iter(pairs.items()))
            raise ProblemError(
                f"'{whole},{digits}' may be one number with a decimal comma, or cells of the columns "
                f"'{sheet.header[index - 1]:.40}' and '{sheet.header[index]:.40}'. With decimal commas, separate the "
                "columns by semicolons. Otherwise remove the columns that are not used.",
                sheet.row_place(row),
            )


def _are_fractions(pairs: Sequence[tuple[str, str]], header: str, is_used: bool) -> bool:
    """Tell whether the second cells, which stand under `header`, look like the decimals of the first."""
    if not is_used and headers.suggests_remarks(header):
        return True
    if is_used or headers.suggests_time(header):
        return False
    if not headers.suggests_label(header) and any(_LEADING_ZERO.match(digits) for _, digits in pairs):
        return True
    if len(pairs) < _FEWEST_ROWS:
        return False
    truncated = rough_numbers([whole for whole, _ in pairs])
    joined = rough_numbers([f"{whole}.{digits}" for whole, digits in pairs])
    smooths = np.abs(np.diff(joined, 3)).sum() < _SMOOTHER * np.abs(np.diff(truncated, 3)).sum()
    return bool(smooths) or _look_random([digits for _, digits in pairs])


def _look_random(cells: Sequence[str]) -> bool:
    """Tell whether the cells are mostly of one length, and jump about as the last digits of measurements do."""
    lengths = np.array([len(cell) for cell in cells])
    fractions = rough_numbers([f"0.{cell}" for cell in cells])
    is_even = np.mean(lengths == lengths.max()) >= _EVEN_SHARE
    return bool(is_even and np.abs(np.diff(fractions)).mean() > _RANDOM_STEP)
