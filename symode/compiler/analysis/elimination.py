"""Two tests of independence, both sparse and incremental: by structure (matching) and by value (elimination)."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

# An entry this small beside the terms that made it is rounding error. The test needs no scaling of the matrix.
_CANCELLED = 1e-12


def augment(row: int, neighbours: Callable[[int], Iterable[Key]], owners: dict[Key, int]) -> set[Key] | None:
    """Give `row` a column of its own in `owners`, moving other rows if need be, and return None.

    Where that is impossible, return the columns that the rows compete for.
    """
    # For each column, the row that wants it and the column which that row would give up.
    wanted: dict[Key, tuple[int, Key | None]] = {}
    queue: list[tuple[int, Key | None]] = [(row, None)]
    for seeker, held in queue:
        for column in neighbours(seeker):
            if column in wanted:
                continue
            wanted[column] = (seeker, held)
            if column in owners:
                queue.append((owners[column], column))
                continue
            free: Key | None = column
            while free is not None:
                owners[free], free = wanted[free]
            return None
    return set(wanted)


class RowSpace(Generic[Key]):
    """The span of sparse rows, by Gaussian elimination."""

    def __init__(self) -> None:
        self.pivots: dict[Key, int] = {}
        # Each reduced row with its pivot, and the multiples of earlier ones that were taken from it.
        self._rows: list[tuple[Key, dict[Key, float], dict[int, float]]] = []

    def add(self, row: Mapping[Key, float]) -> bool:
        """Add the row if it is independent of those before, and say whether it was."""
        rest, multiples = self._reduce(row)
        if rest:
            pivot = max(rest, key=lambda key: abs(rest[key]))
            self.pivots[pivot] = len(self._rows)
            self._rows.append((pivot, rest, multiples))
        return bool(rest)

    def __contains__(self, row: Mapping[Key, float]) -> bool:
        return not self._reduce(row)[0]

    def sources(self, row: Mapping[Key, float]) -> list[int]:
        """Return the positions of the added rows of which this row is a combination."""
        weights = self._reduce(row)[1]
        sizes = {i: abs(weight) for i, weight in weights.items()}
        for i in reversed(range(len(self._rows))):
            if weights.get(i):
                _subtract(weights, sizes, weights[i], self._rows[i][2])
        return sorted(weights)

    def _reduce(self, row: Mapping[Key, float]) -> tuple[dict[Key, float], dict[int, float]]:
        rest = {key: value for key, value in row.items() if value}
        sizes = {key: abs(value) for key, value in rest.items()}
        multiples = {}
        pending = sorted(self.pivots[key] for key in rest if key in self.pivots)
        while pending:
            i = heapq.heappop(pending)
            pivot, other, _ = self._rows[i]
            if pivot in rest:
                multiples[i] = rest[pivot] / other[pivot]
                _subtract(rest, sizes, multiples[i], other)
                rest.pop(pivot, None)
                for key in other:
                    if key in rest and key in self.pivots:
                        heapq.heappush(pending, self.pivots[key])
        return rest, multiples


def _subtract(row: dict[Key, float], sizes: dict[Key, float], factor: float, other: Mapping[Key, float]) -> None:
    for key, value in other.items():
        sizes[key] = max(sizes.get(key, 0.0), abs(factor * value))
        row[key] = row.get(key, 0.0) - factor * value
        if abs(row[key]) <= _CANCELLED * sizes[key]:
            del row[key]
