"""Square linear systems: their factorisations, and the Newton step that is built on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Self

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgesv, dgetrf, dgetrs
from scipy.sparse.linalg import splu

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.gauss_newton import Correction, W

# From one right side (n,) or several (n, sides) to solutions of the same shape.
Solve = Callable[[Array], Array]

# In choosing pivots, a variable that is exactly zero counts as this large.
LEAST_SIZE = 1e-250
# Up to this size, a sparse matrix is factorised sooner as a dense one.
_MOST_DENSE = 160


def row_weights(partials: Array, jets: Array) -> Array:
    """Return a weight (..., nodes, equations, 1) for each equation: the inverse of the size of its terms in a window.

    `partials` is (..., nodes, equations, jets) and `jets` (..., nodes, jets). Pivots are chosen by size. Without these
    weights, a small variable's pivot may come from a large variable's equation, and bring that one's rounding with it.
    """
    sizes = np.maximum.reduce(np.abs(jets), -2)[..., None, :, None] + LEAST_SIZE
    return np.asarray(1 / np.maximum(np.abs(partials) @ sizes, LEAST_SIZE))


def no_solution(right: Array) -> Array:
    """Solve with a singular matrix: return NaN."""
    return np.full_like(right, np.nan)


def solve_dense(matrix: Array, right: Array) -> Array:
    """Solve by LAPACK directly, as the checks in torch or NumPy outlast a small solve. Return NaN if singular."""
    solution: Array
    _, _, solution, singular = dgesv(matrix, right)
    return no_solution(right) if singular else solution


def factorise(matrix: sparse.csr_array, scales: Array | None = None, turns: Indices | None = None) -> Solve:
    """Factorise a sparse matrix whose unknowns have the sizes `scales`. If it is singular, solutions are NaN.

    `turns` (columns,) say in which order to eliminate the unknowns, where long rows would mislead SuperLU's own choice.
    """
    terms = np.abs(matrix.data) * (1.0 if scales is None else scales[matrix.indices])
    row_lengths = np.diff(matrix.indptr)
    if not (row_lengths.all() and np.isfinite(terms).all()):
        return no_solution
    # Pivots are chosen by size, so each row is first scaled to its largest term.
    weights = 1 / np.maximum(np.maximum.reduceat(terms, matrix.indptr[:-1]), np.finfo(float).tiny)
    if matrix.shape[0] <= _MOST_DENSE:
        factors, pivots, singular = dgetrf(matrix.toarray("F") * weights[:, None], overwrite_a=True)
        return no_solution if singular else lambda right: dgetrs(factors, pivots, (right.T * weights).T)[0]
    places = slice(None) if turns is None else turns
    columns = matrix.indices if turns is None else turns[matrix.indices]
    scaled = sparse.csr_array((matrix.data * weights.repeat(row_lengths), columns, matrix.indptr), matrix.shape)
    solve = factorise_as_given(scaled.tocsc(), "COLAMD" if turns is None else "NATURAL")
    return lambda right: solve((right.T * weights).T)[places]


def factorise_as_given(matrix: sparse.csc_array, ordering: str = "COLAMD") -> Solve:
    """Factorise a sparse matrix whose rows are scaled already. If it is singular, solutions are NaN."""
    try:
        solve: Solve = splu(matrix, ordering).solve
    except RuntimeError:
        return no_solution
    return solve


class SquareSystem(ABC, Generic[W]):
    """A linearisation with as many residuals as unknowns, where Gauss-Newton is Newton's method.

    A shortened step is accepted if the next one, by the same Jacobian, would be shorter than the full step was
    (Deuflhard's natural monotonicity). That does not depend on how the equations are scaled.
    """

    _step: Correction | None = None

    @abstractmethod
    def correction(self, other: Self) -> W:
        """Return what this Jacobian would subtract from the unknowns, given the residuals of `other`."""

    @abstractmethod
    def distance(self, change: W) -> float:
        """Return the largest relative size of a change."""

    def newton_step(self) -> Correction:
        if self._step is None:
            change = self.correction(self)
            self._step = Correction(change, self.distance(change))
        return self._step

    def improved_by(self, trial: Self) -> bool:
        return self.distance(self.correction(trial)) < self.newton_step().distance
