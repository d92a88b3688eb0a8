"""Which column of a table holds which quantity."""

import re
from collections.abc import Collection

import numpy as np

from symode.data.cells import read_numbers
from symode.data.grid import Grid
from symode.errors import ProblemError
from symode.language.draft import Table, listing
from symode.language.formulas.tokens import as_name
from symode.system.records import Array

_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]$")


class Columns:
    """The numbers of a table by the names `sought`, with `times` for the independent variable.

    A header that is exactly one of the problem's `other` names is never taken for a name in another letter case.
    """

    def __init__(self, table: Table, time: str, sought: Collection[str], other: Collection[str] = ()) -> None:
        self._time, self._sought, self._other = time, sought, other
        self._leibniz = re.compile(rf"d\^?(2?)(.+)/d{re.escape(time)}\^?\1")
        self._folded: dict[str, list[str]] = {}
        for name in sought:
            self._folded.setdefault(name.lower(), []).append(name)
        familiar = {*self._folded, time.lower(), "time"}
        self.grid = Grid(table, lambda cell: self._label(cell).lower() in familiar)
        self._labels = [self._label(cell) for cell in self.grid.header]
        found = self._match()
        clock = self._clock(found)
        self.time_header = self.grid.header[clock]
        self.time_is_named = self._labels[clock].lower() in (time.lower(), "time")
        if not self.time_is_named and not self.grid.cells[clock].str.contains("[0-9]").any() and len(self.grid.cells):
            raise self._no_clock()
        numbers = read_numbers(self.grid, [clock, *found])
        self.times: Array = numbers[clock]
        self.values: dict[str, Array] = {name: numbers[index] for index, name in found.items()}
        self.unused = [cell for index, cell in enumerate(self.grid.header) if cell and index not in numbers]

    def refuse(self, rows: np.ndarray, message: str) -> None:
        """Refuses the first of the rows that are marked in a mask, if there is one."""
        if rows.any():
            raise ProblemError(message, self.grid.place(int(self.grid.cells.index[np.argmax(rows)])))

    def _label(self, cell: str) -> str:
        """The name in a header cell: `y (mm)` is `y`, and `dy/dt` is `y'`."""
        if cell in self._sought or cell == self._time:
            return cell
        label = as_name(_UNIT.sub("", cell[:200]).strip())
        leibniz = self._leibniz.fullmatch(label)
        return leibniz[2] + "'" * int(leibniz[1] or 1) if leibniz else label

    def _match(self) -> dict[int, str]:
        exact = set(self._labels)
        found: dict[int, str] = {}
        taken: dict[str, int] = {}
        for index, label in enumerate(self._labels):
            names = [label] if label in self._sought else []
            if not names and label not in self._other and label != self._time:
                names = [name for name in self._folded.get(label.lower(), []) if name not in exact]
            if len(names) > 1:
                message = f"the column '{label}' may be any of {listing(names)}. Give it the exact letter case."
                raise ProblemError(message, self.grid.place())
            if names and taken.setdefault(names[0], index) != index:
                raise self._twice(names[0])
            if names:
                found[index] = names[0]
        return found

    def _clock(self, found: dict[int, str]) -> int:
        free = [(index, label) for index, label in enumerate(self._labels) if index not in found]
        for matches in (
            [index for index, label in free if label == self._time],
            [index for index, label in free if label.lower() == "time"],
            [index for index, label in free if label.lower() == self._time.lower() and label not in self._other],
        ):
            if len(matches) > 1:
                raise self._twice(self._time)
            if matches:
                return matches[0]
        # A data frame that was saved with its index, read and saved again has such a first column.
        named = (i for i, cell in enumerate(self.grid.header) if cell and not cell.startswith("Unnamed: "))
        first = next(named, None)
        if first is None or first in found:
            raise self._no_clock()
        return first

    def _no_clock(self) -> ProblemError:
        message = f"no column holds the independent variable. Name it '{self._time}' or 'time', or put it first."
        return ProblemError(message, self.grid.place())

    def _twice(self, name: str) -> ProblemError:
        message = f"two columns stand for '{name}'. Rename one; repeated observations go in rows of their own."
        return ProblemError(message, self.grid.place())
