"""Which entries each name has."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from symode.errors import Place, ProblemError
from symode.language.notation.arrays import Shape, described
from symode.language.notation.budget import check_entries

Indices = tuple[int, ...]


class Reference(NamedTuple):
    """A name with all, some or none of its indices."""

    name: str
    indices: Indices = ()

    def __str__(self) -> str:
        return f"{self.name}[{','.join(map(str, self.indices))}]" if self.indices else self.name

    def below(self, indices: Iterable[int]) -> "Reference":
        return Reference(self.name, (*self.indices, *indices))


class Entries:
    """The entries that the statements give values, conditions or equations.

    A reference that lacks one or two indices is a vector or a matrix. If it has variables below it, then it consists
    of those alone, so that `u` leaves out a boundary value such as `u[0] = 0`.

    Attributes:
        shapes: The references that were given a whole vector or matrix.
        scalars: The references that are scalars even if there are entries below them, as with `m` beside `m[i]`.
    """

    def __init__(self) -> None:
        self.shapes: dict[Reference, Shape] = {}
        self.scalars: set[Reference] = set()
        self._known: set[Reference] = set()
        # The lowest and the highest indices below each reference, by whether they are variables' and by their number.
        self._corners: dict[Reference, dict[tuple[bool, int], tuple[Indices, Indices]]] = {}

    def add(self, reference: Reference, shape: Shape, is_variable: bool) -> None:
        self._known.add(reference)
        if shape:
            self.shapes.setdefault(reference, shape)
            shape = self.shapes[reference]
        name, indices = reference
        for length in range(len(indices) + bool(shape)):
            low = (*indices[length:], *(1 for _ in shape))
            high = (*indices[length:], *shape)
            corners = self._corners.setdefault(Reference(name, indices[:length]), {})
            lowest, highest = corners.get((is_variable, len(low)), (low, high))
            corners[is_variable, len(low)] = tuple(map(min, low, lowest)), tuple(map(max, high, highest))

    def has_entries(self, reference: Reference) -> bool:
        return reference in self._corners and reference not in self.scalars

    def below(self, reference: Reference, place: Place) -> tuple[list[Reference], Shape]:
        """Return the entries of a reference that `has_entries`, row by row, and their shape."""
        corners = self._corners[reference]
        ranges = [range(low, high + 1) for low, high in zip(*corners[max(corners)], strict=True)]
        if len(ranges) > 2:
            raise ProblemError(f"'{reference}' needs its indices: it has {len(ranges)}, and a matrix has 2.", place)
        shape = tuple(span.stop - span.start for span in ranges)
        check_entries(math.prod(shape), "matrix" if len(shape) == 2 else "vector", place)
        return [reference.below(indices) for indices in itertools.product(*ranges)], shape

    def rank(self, entry: Reference) -> int:
        """Return how many of an entry's indices are those of a vector or a matrix."""
        whole = self._whole(entry)
        return len(self.shapes[whole]) if whole else 0

    def check(self, entry: Reference, place: Place) -> None:
        """Refuse an entry that lies outside its vector or matrix, unless it has a statement of its own."""
        whole = None if entry in self._known else self._whole(entry)
        if whole is None:
            return
        shape = self.shapes[whole]
        position = entry.indices[len(whole.indices) :]
        if len(position) != len(shape) or not all(1 <= k <= length for k, length in zip(position, shape, strict=True)):
            raise ProblemError(f"there is no {entry}: {whole} is {described(shape)}, and entries count from 1.", place)

    def _whole(self, entry: Reference) -> Reference | None:
        """Find the vector or matrix that an entry belongs to."""
        if not self.shapes:
            return None
        prefixes = (Reference(entry.name, entry.indices[:length]) for length in range(len(entry.indices)))
        return next((prefix for prefix in prefixes if prefix in self.shapes), None)
