"""Square Gauss-Newton systems: their factorisations, and the step that they all take."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from symode.problem.system import Array

Solve = Callable[[Array], Array]


def factorise(matrix: sparse.csr_array, scales: Array | None = None) -> Solve:
    """A solver for one or many right sides; `scales` are the unknowns' sizes. A singular matrix gives NaN."""
    # Pivots are chosen by size, so each row is first scaled to its largest contribution.
    sizes = np.abs(matrix.data) * (1.0 if scales is None else scales[matrix.indices])
    counts = np.diff(matrix.indptr)
    if not (counts.all() and np.isfinite(sizes).all()):
        return lambda right: np.full_like(right, np.nan)
    rows = 1 / np.maximum(np.maximum.reduceat(sizes, matrix.indptr[:-1]), np.finfo(float).tiny)
    scaled = sparse.csr_array((matrix.data * rows.repeat(counts), matrix.indices, matrix.indptr), matrix.shape)
    try:
        factors = splu(scaled.tocsc())
    except RuntimeError:
        return lambda right: np.full_like(right, np.nan)
    return lambda right: np.asarray(factors.solve((right.T * rows).T))


class SquareSystem(ABC):
    """A linearisation with as many residuals as unknowns, where Gauss-Newton is Newton's method.

    Damping shortens the step, and a step is accepted if the next one, by the same Jacobian, would be shorter
    (Deuflhard's natural monotonicity). Neither depends on how the equations are scaled.
    """

    @abstractmethod
    def correction(self, other: Self) -> Tensor:
        """The change that this Jacobian asks for, given the residuals of `other`."""

    @abstractmethod
    def distance(self, change: Tensor) -> float:
        """The largest relative size of a change."""

    @cached_property
    def _newton(self) -> tuple[Tensor, float]:
        change = self.correction(self)
        return change, self.distance(change)

    def step(self, damping: float) -> tuple[Tensor, float]:
        if not damping:
            change = self.correction(self)
            return change, self.distance(change)
        change, distance = self._newton
        return change / max(1.0, damping), distance

    def improved_by(self, trial: Self) -> bool:
        return self.distance(self.correction(trial)) < self._newton[1]
