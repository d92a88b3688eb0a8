"""Square Gauss-Newton systems: their factorisations, and the step that they all take."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Generic, Self

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgesv
from scipy.sparse.linalg import splu

from symode.system.records import Array
from symode.training.gauss_newton import Step, W

Solve = Callable[[Array], Array]

# In choosing pivots, a variable that is exactly zero counts as this large.
LEAST_SIZE = 1e-250


def row_weights(partials: Array, jets: Array) -> Array:
    """Return a weight (..., nodes, equations, 1) for each equation: the inverse of the size of its terms in a window.

    `partials` is (..., nodes, equations, jets) and `jets` (..., nodes, jets). Pivots are chosen by size. Without these
    weights, a small variable's pivot may come from a large variable's equation, and bring that one's rounding with it.
    """
    sizes = np.abs(jets).max(-2)[..., None, :, None] + LEAST_SIZE
    return np.asarray(1 / np.maximum(np.abs(partials) @ sizes, LEAST_SIZE))


def no_solution(right: Array) -> Array:
    return np.full_like(right, np.nan)


def solve_dense(matrix: Array, right: Array) -> Array:
    """A singular matrix gives NaN. At a window's size, the checks in torch or NumPy take longer than the solve."""
    solution: Array
    _, _, solution, singular = dgesv(matrix, right)
    return no_solution(right) if singular else solution


def factorise(matrix: sparse.csr_array, scales: Array | None = None) -> Solve:
    """A solver for one or many right sides; `scales` are the unknowns' sizes. A singular matrix gives NaN."""
    # Pivots are chosen by size, so each row is first scaled to its largest contribution.
    sizes = np.abs(matrix.data) * (1.0 if scales is None else scales[matrix.indices])
    counts = np.diff(matrix.indptr)
    if not (counts.all() and np.isfinite(sizes).all()):
        return no_solution
    rows = 1 / np.maximum(np.maximum.reduceat(sizes, matrix.indptr[:-1]), np.finfo(float).tiny)
    scaled = sparse.csr_array((matrix.data * rows.repeat(counts), matrix.indices, matrix.indptr), matrix.shape)
    try:
        factors = splu(scaled.tocsc())
    except RuntimeError:
        return no_solution
    return lambda right: np.asarray(factors.solve((right.T * rows).T))


class SquareSystem(ABC, Generic[W]):
    """A linearisation with as many residuals as unknowns, where Gauss-Newton is Newton's method.

    Damping shortens the step, and a step is accepted if the next one, by the same Jacobian, would be shorter
    (Deuflhard's natural monotonicity). Neither depends on how the equations are scaled.
    """

    @abstractmethod
    def correction(self, other: Self) -> W:
        """The change that this Jacobian asks for, given the residuals of `other`."""

    @abstractmethod
    def distance(self, change: W) -> float:
        """The largest relative size of a change."""

    @cached_property
    def _newton(self) -> tuple[W, float]:
        change = self.correction(self)
        return change, self.distance(change)

    def newton_step(self) -> Step:
        return Step(*self._newton)

    def step(self, damping: float) -> tuple[W, float]:
        if not damping:
            change = self.correction(self)
            return change, self.distance(change)
        change, distance = self._newton
        return change / max(1.0, damping), distance

    def improved_by(self, trial: Self) -> bool:
        return self.distance(self.correction(trial)) < self._newton[1]
