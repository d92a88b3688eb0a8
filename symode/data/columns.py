"""Matches the columns of a table to the names of a problem, and reads those that match."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from symode.data.ambiguities import refuse_labelled_comments, refuse_split_decimals
from symode.data.censoring import read_censored
from symode.data.characters import as_name
from symode.data.delimited import split_table
from symode.data.headers import UNIT
from symode.data.labels import label_texts, lookalike
from symode.data.sheet import Sheet
from symode.data.tables import Table, TextTable
from symode.data.time_column import find_time_column
from symode.errors import Place, ProblemError, listing
from symode.system.records import Array


@dataclass(frozen=True, eq=False)
class Columns:
    """The numbers of a table, each column (rows,) with NaN for an empty cell."""

    sheet: Sheet
    time_header: str
    # Whether the header of the times is the independent variable's name or `time`.
    time_is_named: bool
    times: Array
    values: dict[str, Array]
    # The headers of the other columns.
    unused: list[str]
    # The columns that were read as text.
    labels: dict[str, list[str]]
    # For the columns with censored cells: -1 for `<`, 1 for `>`, and 0 elsewhere.
    censoring: dict[str, Array]

    def refuse(self, rows: NDArray[np.bool_], message: str) -> None:
        """Refuse the first of the rows that are marked in a mask (rows,), if there is one."""
        if rows.any():
            raise ProblemError(message, self.sheet.row_place(int(np.argmax(rows))))

    def refuse_lookalikes(self, name: str, known: Sequence[str]) -> None:
        """Refuse a label in the column `name` that may be a slip for another, or for one of the `known`."""
        texts = self.labels.get(name, [])
        if found := lookalike(texts, known):
            row, other = found
            raise ProblemError(
                f"{name} = '{texts[row]:.40}' may be a slip for '{other:.40}'. Spell them alike; or, if they are two "
                "experiments, let their labels differ by more than letter case or a final period.",
                self.sheet.row_place(row),
            )


def read_columns(
    table: Table,
    time: str,
    sought: Collection[str],
    others: Collection[str],
    span: tuple[float, float] | None = None,
    *,
    labels: Collection[str] = (),
    observed: Collection[str] = (),
) -> Columns:
    """Read the independent variable `time`, and the columns that have one of the names `sought`.

    A header that is exactly one of the problem's `others` names is taken for nothing else. `span` is where the times
    must lie, if they are bound to it. The `labels` are read as text, and the `observed` may be censored.
    """
    familiar = {name.lower() for name in (*sought, time, "time")}

    def label(header: str) -> str:
        return header if header in sought or header == time else _label(header, time)

    if isinstance(table, TextTable):
        sheet = split_table(table, lambda cell: label(cell).lower() in familiar)
    else:
        sheet = table.sheet()
    names = [label(header) for header in sheet.header]
    matched = _match(names, sought, {time, *others}, sheet.header_place)
    spare = {index: name for index, name in enumerate(names) if index not in matched and name not in others}
    time_index = find_time_column(sheet, spare, time, span)
    used = [time_index, *matched]
    if matched:
        refuse_labelled_comments(sheet, used)
        refuse_split_decimals(sheet, used)
    texts = {index: label_texts(sheet.columns[index]) for index, name in matched.items() if name in labels}
    censorable = [index for index, name in matched.items() if name in observed]
    numbers, censoring = read_censored(sheet, [index for index in used if index not in texts], censorable)
    return Columns(
        sheet=sheet,
        time_header=sheet.header[time_index],
        time_is_named=names[time_index] == time or names[time_index].lower() == "time",
        times=numbers[time_index],
        values={name: numbers[index] for index, name in matched.items() if index in numbers},
        unused=[header for index, header in enumerate(sheet.header) if header and index not in used],
        labels={matched[index]: cells for index, cells in texts.items()},
        censoring={matched[index]: sides for index, sides in censoring.items()},
    )


def _label(header: str, time: str) -> str:
    """Return the name in a header: `y (mm)` is `y`, and `dy/dt` is `y'`."""
    label = as_name(UNIT.sub("", header[:200]).strip())
    leibniz = re.fullmatch(rf"d\^?(2?)(.+)/d{re.escape(time)}\^?\1", label)
    return leibniz[2] + "'" * int(leibniz[1] or 1) if leibniz else label


def _match(labels: Sequence[str], sought: Collection[str], reserved: Collection[str], place: Place) -> dict[int, str]:
    """Return the name that each column stands for, by index. Unless a label is `reserved`, any letter case serves."""
    present = set(labels)
    absent: dict[str, list[str]] = {}
    for name in sought:
        if name not in present:
            absent.setdefault(name.lower(), []).append(name)
    indices: dict[str, int] = {}
    for index, label in enumerate(labels):
        if label in sought:
            names = [label]
        elif label not in reserved and label.lower() in absent:
            names = absent[label.lower()]
        else:
            continue
        if len(names) > 1:
            message = f"the column '{label}' may be any of {listing(sorted(names))}. Give it the exact letter case."
            raise ProblemError(message, place)
        if names[0] in indices:
            message = f"two columns stand for '{names[0]}'. Rename one; repeated observations go in rows of their own."
            raise ProblemError(message, place)
        indices[names[0]] = index
    return {index: name for name, index in indices.items()}
