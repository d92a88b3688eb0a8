"""The finished members of a sweep, kept beside its table until that is written, so that the sweep can resume."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from symode.results.files import FilePath, explained, is_stream

# The swept constants of one member.
Values = tuple[float, ...]
# The result of one member, as JSON but for arrays: its "verdict", and its own "columns" of the table.
Record = dict[str, Any]


class Journal:
    """A file with one line of JSON for each member. Its name holds the sweep's fingerprint, so no other reads it."""

    def __init__(self, out: FilePath | None, fingerprint: str) -> None:
        table = None if out is None else Path(out).expanduser()
        self.path = None if table is None or is_stream(table) else Path(f"{table}.{fingerprint}.partial")

    def finished(self) -> dict[Values, Record]:
        """Read the members that an earlier run of this sweep finished."""
        if self.path is None or not self.path.exists():
            return {}
        records = {}
        with explained(self.path), self.path.open("rb") as lines:
            for line in lines:
                try:
                    values, record = json.loads(line)
                except (TypeError, ValueError):
                    continue  # cut short when the sweep was killed; that member is solved again
                records[tuple(values)] = record
        return records

    def add(self, records: Mapping[Values, Record]) -> None:
        """Append finished members."""
        if self.path is not None and records:
            with explained(self.path), self.path.open("a", encoding="utf-8") as file:
                # The line break comes first, to end any line that was cut short.
                file.writelines("\n" + json.dumps(pair, default=np.ndarray.tolist) for pair in records.items())

    def discard(self) -> None:
        """Remove the file."""
        if self.path is not None:
            self.path.unlink(missing_ok=True)
