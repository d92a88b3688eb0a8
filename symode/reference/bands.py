"""An order of the states in which the Jacobian of a large system is banded, so that few evaluations give all of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import reverse_cuthill_mckee

from symode.compiler.layout import Indices
from symode.compiler.model import Model
from symode.system.records import Array


@dataclass(frozen=True)
class Band:
    """In `order`, no entry lies more than `lower` below the diagonal or `upper` above it. `places` is its inverse."""

    order: Indices
    places: Indices
    lower: int
    upper: int

    @property
    def width(self) -> int:
        return self.lower + 1 + self.upper

    def reordered(self, rates: Callable[[Array, float], Any]) -> Callable[[Array, float], Array]:
        """Return a function of the states and the time with its states and its result in `order`."""
        return lambda states, time: np.asarray(rates(states[self.places], time))[self.order]


@lru_cache(maxsize=8)
def band_of(model: Model) -> Band:
    """Find a narrow band by the reverse Cuthill-McKee ordering.

    What is coupled only through an algebraic variable or a mass matrix is left out. That slows the iteration of an
    implicit method, but not its control of the error.
    """
    layout = model.layout
    count = layout.states.stop
    row_of = {column: row for row, column in enumerate(layout.rates.tolist())}
    entries = [(row, column) for column, row in row_of.items() if column < count]
    entries += [(row, row) for row in range(count)]
    for equation in model.equations:
        held = [layout.column[symbol] for symbol in equation.free_symbols if symbol in layout.column]
        own_rows = [row_of[column] for column in held if column >= count and column in row_of]
        entries += [(row, column) for row in own_rows for column in held if column < count]
    rows, columns = np.array(entries).T
    order = reverse_cuthill_mckee(csr_matrix((np.ones(len(rows)), (rows, columns)))).astype(np.intp)
    places = np.argsort(order)
    offsets = places[rows] - places[columns]
    return Band(order, places, int(offsets.max()), int(-offsets.min()))
