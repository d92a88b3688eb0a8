"""Finds the column of the independent variable, or says why the table leaves it in doubt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from symode.data import headers
from symode.data.numbers import rough_numbers
from symode.data.sheet import Sheet
from symode.errors import ProblemError, listing
from symode.system.records import Array
from symode.system.times import snap

_STARTS_WITH_DIGIT = re.compile(r"[-+−.,\s]*[0-9]")


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A column that may hold the independent variable. `values` (rows,) is NaN where a cell is not a number."""

    index: int
    header: str
    label: str
    values: Array

    @property
    def numbers(self) -> Array:
        return self.values[~np.isnan(self.values)]

    def counts_rows(self) -> bool:
        """Tell whether it runs 0, 1, 2, ... or 1, 2, 3, ..."""
        numbers = self.numbers
        return len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())

    def fits(self, span: tuple[float, float] | None) -> bool:
        """Tell whether it varies and, if there is a span to keep to, stays in it."""
        numbers = self.numbers
        if not len(numbers) or (len(numbers) > 1 and np.ptp(numbers) == 0):
            return False
        if span is None:
            return True
        times = snap(numbers, span)
        return bool(span[0] <= times.min() and times.max() <= span[1])


def find_time_column(sheet: Sheet, spare: Mapping[int, str], time: str, span: tuple[float, float] | None) -> int:
    """Return the index of the column that holds the variable called `time`.

    `spare` has the labels of the columns that name nothing else in the problem, by index. The times must lie in `span`,
    if one is given. Without a column of that name or `time`, the first that can hold it is taken if it has no rival.
    """
    exact = [index for index, label in spare.items() if label == time]
    named = exact or [index for index, label in spare.items() if label.lower() == "time"]
    if len(named) > 1:
        raise ProblemError(f"two columns stand for '{time}'. Rename one.", sheet.header_place)
    if exact or (named and time.lower() in ("t", "time")):
        return named[0]

    candidates = [found for index, label in spare.items() if (found := _candidate(sheet, index, label))]
    if named:
        # For x, a column `time` serves, unless there is also an `X`.
        doubt = [other for other in candidates if other.index == named[0] or other.label.lower() == time.lower()]
        if len(doubt) < 2:
            return named[0]
    elif not candidates or not _is_plausible(candidates[0], time):
        message = f"no column holds the independent variable. Name its column '{time}'."
        raise ProblemError(message, sheet.header_place)
    else:
        first, *others = candidates
        doubt = [first, *(other for other in others if _is_rival(other, first, time, span))]
    if len(doubt) > 1:
        shown = listing(f"'{candidate.header:.40}'" for candidate in doubt)
        message = f"any of the columns {shown} may hold the independent variable. Name the right one '{time}'."
        raise ProblemError(message, sheet.header_place)
    return doubt[0].index


def _candidate(sheet: Sheet, index: int, label: str) -> _Candidate | None:
    """Return None for a column of words, of temperatures, or of whole numbers that label the rows."""
    header = sheet.header[index]
    cells = sheet.columns[index]
    if not header or headers.suggests_temperature(header):
        return None
    # Dates and times of day remain candidates: passing them over would put another column in their place.
    if isinstance(cells, list) and cells and not any(map(_STARTS_WITH_DIGIT.match, cells)):
        return None
    candidate = _Candidate(index, header, label, rough_numbers(cells))
    if headers.suggests_label(header) and (candidate.numbers % 1 == 0).all():
        return None
    return candidate


def _is_plausible(candidate: _Candidate, time: str) -> bool:
    """Tell whether anything speaks for the column: its place at the front, its name, or its rising values."""
    is_named = candidate.label.lower() == time.lower() or headers.suggests_time(candidate.header)
    rises = bool((np.diff(candidate.numbers) > 0).all()) and not candidate.counts_rows()
    return candidate.index == 0 or is_named or rises


def _is_rival(other: _Candidate, first: _Candidate, time: str, span: tuple[float, float] | None) -> bool:
    is_named = other.label.lower() == time.lower() or headers.suggests_time(other.header)
    if headers.suggests_time(first.header) and time.lower() in ("t", "time", "tau", "τ"):
        return is_named and other.fits(span)
    # Row numbers fit most spans, so it is no evidence for them that the other column does not.
    return is_named or first.counts_rows() or other.fits(span)
