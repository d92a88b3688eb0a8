"""Files, data frames and mappings of arrays, all as the text that the one reader takes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from symode.errors import Place, ProblemError
from symode.language.draft import Table
from symode.system import limits


def read_text(path: Path, what: str, limit: int, place: Place | None = None) -> str:
    """Bytes that are not UTF-8 are marked rather than refused, since they do no harm in a comment or a title."""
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


def table_from_file(path: Path, place: Place | None) -> Table:
    return Table(str(path), read_text(path, "data file", limits.TABLE_CHARACTERS, place), path.resolve())


def table_from(source: Any, place: Place) -> Table:
    """From a path, a data frame, or a mapping of column names (or SymPy variables) to arrays."""
    if isinstance(source, str | os.PathLike):
        return table_from_file(Path(source), None)
    import pandas as pd

    if not isinstance(source, pd.DataFrame | Mapping):
        raise ProblemError("expected a path, a data frame, or a mapping of column names to arrays.", place)
    try:
        frame = pd.DataFrame(source if isinstance(source, pd.DataFrame) else dict(source))
    except (ValueError, TypeError):
        raise ProblemError("the columns must be one-dimensional arrays of the same length.", place) from None
    header = [_column_name(label) for label in frame.columns]
    return Table(place.source, frame.to_csv(index=frame.index.name is not None, header=header, lineterminator="\n"))


def _column_name(label: Any) -> str:
    if getattr(label, "is_Derivative", False):
        return _column_name(label.expr) + "'" * int(label.derivative_count)
    return str(getattr(label, "name", label))
