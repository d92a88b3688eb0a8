"""Bounds on the eigenvalues of a large system's Jacobian, at a cost in proportion to its nonzero entries.

As in `frozen_modes`, `x` is (points, columns). A shared sum makes the Jacobian dense, but adds a matrix of rank one
only, which is bounded without being formed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.collocation.linear_systems import factorise
from symode.training.collocation.scheme import Scheme

_POWER_STEPS = 12


class _Entries(NamedTuple):
    """A sparse matrix at several points: each entry's row and column, and the values (entries, points)."""

    rows: Indices
    columns: Indices
    values: Array


def sparse_bounds(scheme: Scheme, x: Array, lengths: Array) -> tuple[NDArray[np.complex128], Array]:
    """Bound the growth (Gershgorin) and the rotation (Bendixson) of all modes; and the spectral radius."""
    n_states = scheme.n_states
    (rows, columns, values), by_sums, of_sums = _jacobian(scheme, x)
    values = values * lengths
    sizes = np.abs(values)
    by_sums = np.abs(by_sums * lengths)
    of_sums = np.abs(of_sums)

    def summing(into: Indices, count: int = n_states) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(into)), (into, np.arange(len(into)))), (count, len(into)))

    def through_sums(weights: Array | float, left: Array = by_sums, right: Array = of_sums) -> Array:
        return np.asarray((left * (right * weights).sum(1, keepdims=True)).sum(0))

    by_row = summing(rows)
    # The power method on |J| gives weights in which its row sums bound the spectral radius tightly.
    weights = np.ones((n_states, len(x)))
    for _ in range(_POWER_STEPS):
        image = by_row @ (sizes * weights[columns]) + through_sums(weights)
        weights = image / np.maximum(image.max(0), np.finfo(float).tiny) + weights
    radius = ((by_row @ (sizes * weights[columns]) + through_sums(weights)) / weights).max(0)

    shared_by_row = through_sums(1.0)
    shared_by_column = through_sums(1.0, of_sums, by_sums)
    comparison = np.where((rows == columns)[:, None], values, sizes)
    discs = [by_row @ comparison + shared_by_row, summing(columns) @ comparison + shared_by_column]
    growth = np.min([radius, *(disc.max(0) for disc in discs)], 0)

    places, which = np.unique(np.append(rows * n_states + columns, columns * n_states + rows), return_inverse=True)
    skew = summing(which, len(places)) @ np.vstack([values, -values]) / 2
    skew_by_row = summing(places // n_states) @ np.abs(skew) + (shared_by_row + shared_by_column) / 2
    return growth + 1j * np.minimum(radius, skew_by_row.max(0)), radius


def _jacobian(scheme: Scheme, x: Array) -> tuple[_Entries, Array, Array]:
    """Differentiate the rates by the states with the shared sums held fixed, and by those sums; and the sums.

    The last two are (sums, states, points).
    """
    n_states = scheme.n_states
    model = scheme.model
    sum_of = np.full(scheme.n_jets, -1)
    sums = [model.layout.jet_column(shared.name) for shared in model.system.shared_sums]
    sum_of[sums] = np.arange(len(sums))
    rows, columns, values = _highest_by_jets(scheme, x, sum_of)
    # Each state is its own jet.
    rows = np.append(np.arange(n_states), rows)
    columns = np.append(np.arange(n_states), columns)
    values = np.vstack([np.ones((n_states, len(x))), np.where(np.isfinite(values), values, 0.0)])

    rate_of = np.full(scheme.n_jets, -1)
    rate_of[scheme.successor] = np.arange(n_states)
    is_rate = rate_of[rows] >= 0
    direct = is_rate & (columns < n_states)
    by_sums, of_sums = np.zeros((2, len(sums), n_states, len(x)))
    chosen = is_rate & ~direct
    by_sums[sum_of[columns[chosen]], rate_of[rows[chosen]]] = values[chosen]
    chosen = sum_of[rows] >= 0
    of_sums[sum_of[rows[chosen]], columns[chosen]] = values[chosen]
    return _Entries(rate_of[rows[direct]], columns[direct], values[direct]), by_sums, of_sums


def _highest_by_jets(scheme: Scheme, x: Array, sum_of: Indices) -> _Entries:
    """Differentiate the highest derivatives by the states and, if the equations are explicit, by the shared sums."""
    block = scheme.lowered.equations
    n_states = scheme.n_states
    equations, jets = block.pattern
    entries = block.linearise_sparse(x)[1].T
    is_jet = jets < scheme.n_jets
    is_highest = is_jet & (jets >= n_states)
    is_sum = is_jet & (sum_of.take(jets, mode="clip") >= 0)
    # A sum leads only in its own equation, which holds no other highest derivative.
    leading = is_highest & ~(is_sum & np.isin(equations, equations[is_highest & ~is_sum]))
    lower = is_jet & ~leading

    if np.count_nonzero(leading) == block.count == len(np.unique(jets[leading])):
        # Each equation gives one highest derivative.
        solved_for = np.zeros(block.count, np.int64)
        solved_for[equations[leading]] = jets[leading]
        coefficients = np.zeros((block.count, len(x)))
        coefficients[equations[leading]] = entries[leading]
        return _Entries(solved_for[equations[lower]], jets[lower], -entries[lower] / coefficients[equations[lower]])

    solutions = []
    for point in entries.T:
        partials = sparse.csr_array((point, (equations, jets)), (block.count, block.differentiate))
        solve = factorise(partials[:, n_states : scheme.n_jets])
        solutions.append(-solve(partials[:, :n_states].toarray()).ravel())
    values = np.transpose(solutions)
    kept = np.flatnonzero(values.any(1))
    variables, states = np.divmod(kept, n_states)
    return _Entries(n_states + variables, states, values[kept])
