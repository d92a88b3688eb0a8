"""The rates of the linearised equations.

Collocation damps every mode that is too fast for its window, growing ones too. A long window would thus follow an
unstable solution as calmly as a stable one, and so would the error estimate; the rates tell the two apart.
"""

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgeev

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.solvers import factorise, solve_dense

# A window follows a mode that grows by up to this many e-folds for each node.
FOLDS_PER_NODE = 0.75
# From this many states on, eigenvalues are computed only where cheap bounds do not settle the question.
_MANY_STATES = 40
_POWER_STEPS = 12
# Entries past this mean that the system is not in Fuchs's form; exponents below its inverse count as zero.
_FUCHSIAN = 1e3


def rates(scheme: Scheme, x: Array, lengths: Array) -> tuple[Array, Array]:
    """At each point of `x`, over its signed length: the largest growth in e-folds, and the largest change in radians.

    For a large system they may be upper bounds; the first only while it is within what a window can follow.
    """
    if not scheme.n_states:
        return np.zeros(len(x)), np.zeros(len(x))
    if scheme.n_states >= _MANY_STATES:
        return _bounds(scheme, x, lengths)
    real, imaginary = (
        np.array([dgeev(jacobian, 0, 0)[:2] for jacobian in _jacobians(scheme, x)]).transpose(1, 2, 0) * lengths
    )
    return real.max(0), np.hypot(real, imaginary).max(0)


def _jacobians(scheme: Scheme, x: Array) -> Array:
    """(points, states, states): the Jacobian of the equations as a first-order system."""
    partials, states = scheme.lowered.equations.linearise(x)[1], scheme.n_states
    highest = np.array([solve_dense(point[:, states : scheme.n_jets], point[:, :states]) for point in partials])
    jacobians = np.zeros((len(x), scheme.n_jets, states))
    jacobians[:, :states], jacobians[:, states:] = np.eye(states), np.where(np.isfinite(highest), -highest, 0.0)
    return jacobians[:, scheme.successor]


def vanishing_mode(scheme: Scheme, x: Array, distance: float) -> bool:
    """Whether a mode grows out of nothing at a singular start, as t does in y' = y/t, unseen by the conditions.

    `x` (1, columns) lies this small signed distance from the start. Modes there go as powers of the distance, whose
    exponents are the eigenvalues of the system in Fuchs's form.
    """
    lower = scheme.depth[: scheme.n_states] - 1.0
    scales = distance**lower
    fuchs = distance * _jacobians(scheme, x)[0] * scales / scales[:, None] - np.diag(lower)
    return bool(np.abs(fuchs).max() < _FUCHSIAN and np.linalg.eigvals(fuchs).real.max() > 1 / _FUCHSIAN)


def _sparse_jacobians(scheme: Scheme, x: Array) -> tuple[Indices, Indices, Array]:
    """`_jacobians` as the row and the column of each entry, and its values (entries, points)."""
    block, states = scheme.lowered.equations, scheme.n_states
    (equations, jets), entries = block.pattern, block.linearise_sparse(x)[1].T
    leading, lower = (jets >= states) & (jets < scheme.n_jets), jets < states
    if np.count_nonzero(leading) == block.count:
        # Each equation gives one highest derivative.
        solved, slopes = np.zeros(block.count, np.int64), np.zeros((block.count, len(x)))
        solved[equations[leading]], slopes[equations[leading]] = jets[leading], entries[leading]
        rows, columns, values = solved[equations[lower]], jets[lower], -entries[lower] / slopes[equations[lower]]
    else:
        partials = (
            sparse.csr_array((point, (equations, jets)), (block.count, block.differentiate)) for point in entries.T
        )
        values = -np.array(
            [factorise(p[:, states : scheme.n_jets])(p[:, :states].toarray()).ravel() for p in partials]
        ).T
        kept = np.flatnonzero(values.any(1))
        (rows, columns), values = np.divmod(kept + states * states, states), values[kept]
    rows, columns = (np.append(np.arange(states), part) for part in (rows, columns))
    values = np.vstack([np.ones((states, len(x))), np.where(np.isfinite(values), values, 0.0)])
    # The state whose rate each jet is, if any.
    below = np.full(scheme.n_jets, -1)
    below[scheme.successor] = np.arange(states)
    used = below[rows] >= 0
    return below[rows[used]], columns[used], values[used]


def _bounds(scheme: Scheme, x: Array, lengths: Array) -> tuple[Array, Array]:
    (rows, columns, values), states = _sparse_jacobians(scheme, x), scheme.n_states
    values, shape = values * lengths, (states, len(rows))
    by_row, by_column = (sparse.csr_array((np.ones(len(rows)), (i, np.arange(len(i)))), shape) for i in (rows, columns))

    # The power method on |J| gives weights in which its row sums bound the spectral radius tightly.
    sizes, weights = np.abs(values), np.ones((states, len(x)))
    for _ in range(_POWER_STEPS):
        image = by_row @ (sizes * weights[columns])
        weights = image / np.maximum(image.max(0), np.finfo(float).tiny) + weights
    radius = (by_row @ (sizes * weights[columns]) / weights).max(0)
    reach = np.where((rows == columns)[:, None], values, sizes)
    growth = np.min([radius, (by_row @ reach).max(0), (by_column @ reach).max(0)], 0)
    for point in np.flatnonzero(growth > FOLDS_PER_NODE * scheme.n_nodes):
        jacobian = sparse.coo_array((values[:, point], (rows, columns)), (states, states))
        growth[point] = np.linalg.eigvals(jacobian.toarray()).real.max()
    return growth, radius
