"""Tables as they are given: the text of a file, or the columns of a data frame or a mapping of arrays."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from symode.data.sheet import Cells, Sheet
from symode.errors import Place, ProblemError
from symode.system import limits

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class TextTable:
    """Delimited text. `name` is for messages; `path` is the file that it came from, if any."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None


@dataclass(frozen=True, eq=False)
class ArrayTable:
    """Columns of equal length, one for each name in `header`. `name` is for messages."""

    name: str
    header: tuple[str, ...]
    columns: tuple[Cells, ...] = field(repr=False)

    def sheet(self) -> Sheet:
        return Sheet(self.header, self.columns, Place(self.name), lambda row: Place(f"{self.name}, row {row}"))


Table = TextTable | ArrayTable


def read_text(path: Path, what: str, limit: int, place: Place | None = None) -> str:
    """Read at most `limit` characters. Bytes that are not UTF-8 are marked, since they do no harm in a comment."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ProblemError(f"cannot read the {what} '{path}': {reason}. Check its name and folder.", place) from None
    if len(text) > limit:
        raise ProblemError(f"the {what} '{path}' is past the limit of {limit:,} characters.", place)
    if "\x00" in text:
        raise ProblemError(f"the {what} '{path}' is not UTF-8 text. Save it as plain text or CSV, in UTF-8.", place)
    return text


def table_from_file(path: Path, place: Place | None) -> TextTable:
    return TextTable(str(path), read_text(path, "data file", limits.TABLE_CHARACTERS, place), path.resolve())


def is_table(source: Any) -> bool:
    """Tell a `Path`, a data frame or a mapping of columns from anything else, such as the text of a formula."""
    return isinstance(source, os.PathLike | Mapping) or hasattr(source, "columns")


def table_from(source: Any, place: Place) -> Table:
    """Make a table from a path, a data frame, or a mapping of column names (or SymPy variables) to arrays.

    The named levels of a frame's index are its first columns.
    """
    if isinstance(source, str | os.PathLike):
        return table_from_file(Path(source), None)
    import pandas as pd

    if not isinstance(source, pd.DataFrame | Mapping):
        raise ProblemError("expected a path, a data frame, or a mapping of column names to arrays.", place)
    try:
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(dict(source))
    except (ValueError, TypeError):
        raise ProblemError("the columns must be one-dimensional arrays of the same length.", place) from None
    check_size(frame.size, place)
    levels = [(name, frame.index.get_level_values(level).to_series()) for level, name in enumerate(frame.index.names)]
    named = [(name, column) for name, column in levels if name is not None]
    named += frame.items()
    header = tuple(_column_name(label) for label, _ in named)
    return ArrayTable(place.source, header, tuple(_cells(column) for _, column in named))


def check_size(cells: int, place: Place) -> None:
    if cells > limits.TABLE_CELLS:
        raise ProblemError(f"this table is past the limit of {limits.TABLE_CELLS:,} cells.", place)


def _column_name(label: Any) -> str:
    if getattr(label, "is_Derivative", False):
        return _column_name(label.expr) + "'" * int(label.derivative_count)
    return str(getattr(label, "name", label)).strip()


def _cells(column: "pd.Series[Any]") -> Cells:
    """Copy a column, so that later changes to the frame do not reach the problem."""
    column = column.infer_objects()
    if column.dtype.kind not in "iuf":
        return ["" if missing else str(cell) for cell, missing in zip(column.tolist(), column.isna(), strict=True)]
    if column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) < 8:
        # The single-precision 0.1 stands for 0.1. Widened bit by bit, it would lie outside a span that ends there.
        return np.array(column.to_numpy(dtype=np.float32, na_value=np.nan).astype(str), np.float64)
    return np.array(column.to_numpy(dtype=np.float64, na_value=np.nan))
