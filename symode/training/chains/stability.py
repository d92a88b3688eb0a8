"""The rates of the linearised equations.

Collocation damps every mode that is too fast for its window, growing ones too. A long window would thus follow an
unstable solution as calmly as a stable one, and so would the error estimate; the rates tell the two apart.
"""

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgeev
from scipy.sparse.linalg import spsolve

from symode.problem.system import Array
from symode.training.chains.collocation import Collocation
from symode.training.chains.solvers import solve_dense

# A window follows a mode that grows by up to this many e-folds for each node.
FOLDS_PER_NODE = 0.75
# From this many states on, eigenvalues are computed only where cheap bounds do not settle the question.
_MANY_STATES = 40
_POWER_STEPS = 12
# Entries past this mean that the system is not in Fuchs's form; exponents below its inverse count as zero.
_FUCHSIAN = 1e3


def rates(grid: Collocation, x: Array, lengths: Array) -> tuple[Array, Array]:
    """At each point of `x`, over its signed length: the largest growth in e-folds, and the largest change in radians.

    For a large system they may be upper bounds; the first only while it is within what a window can follow.
    """
    if not grid.n_states:
        return np.zeros(len(x)), np.zeros(len(x))
    if grid.n_states >= _MANY_STATES:
        found = np.array([_bounds(grid, point[None], length) for point, length in zip(x, lengths, strict=True)])
        return found[:, 0], found[:, 1]
    real, imaginary = (
        np.array([dgeev(jacobian, 0, 0)[:2] for jacobian in _jacobians(grid, x)]).transpose(1, 2, 0) * lengths
    )
    return real.max(0), np.hypot(real, imaginary).max(0)


def _jacobians(grid: Collocation, x: Array) -> Array:
    """(points, states, states): the Jacobian of the equations as a first-order system."""
    partials, states = grid.lowered.equations.linearise(x)[1], grid.n_states
    highest = np.array([solve_dense(point[:, states : grid.n_jets], point[:, :states]) for point in partials])
    jacobians = np.zeros((len(x), grid.n_jets, states))
    jacobians[:, :states], jacobians[:, states:] = np.eye(states), np.where(np.isfinite(highest), -highest, 0.0)
    return jacobians[:, grid.successor]


def vanishing_mode(grid: Collocation, x: Array, distance: float) -> bool:
    """Whether a mode grows out of nothing at a singular start, as t does in y' = y/t, unseen by the conditions.

    `x` (1, columns) lies this small signed distance from the start. Modes there go as powers of the distance, whose
    exponents are the eigenvalues of the system in Fuchs's form.
    """
    lower = grid.depth[: grid.n_states] - 1.0
    scales = distance**lower
    fuchs = distance * _jacobians(grid, x)[0] * scales / scales[:, None] - np.diag(lower)
    return bool(np.abs(fuchs).max() < _FUCHSIAN and np.linalg.eigvals(fuchs).real.max() > 1 / _FUCHSIAN)


def _bounds(grid: Collocation, x: Array, length: float) -> tuple[float, float]:
    block, states = grid.lowered.equations, grid.n_states
    entries = np.nan_to_num(block.linearise_sparse(x)[1][0], posinf=0.0, neginf=0.0)
    partials = sparse.csr_array((entries, tuple(block.pattern)), (block.count, block.differentiate))
    by_highest, by_states = partials[:, states : grid.n_jets], partials[:, :states]
    if by_highest.nnz == block.count:
        inverse = by_highest.T.power(-1) if by_highest.data.all() else by_highest.T * 0
        highest = inverse @ by_states
    else:
        highest = sparse.csr_array(np.nan_to_num(spsolve(by_highest, by_states.toarray()), posinf=0.0, neginf=0.0))
    jacobian = sparse.vstack([sparse.eye_array(states), -highest], "csr")[grid.successor] * length

    # The power method on |J| gives weights in which its row sums bound the spectral radius tightly.
    sizes, weights = abs(jacobian), np.ones(states)
    for _ in range(_POWER_STEPS):
        image = sizes @ weights
        weights = image / (image.max() or 1.0) + weights
    radius = float((sizes @ weights / weights).max())
    diagonal = jacobian.diagonal()
    discs = (float((sizes.sum(axis) - np.abs(diagonal) + diagonal).max()) for axis in (0, 1))
    growth = min(radius, *discs)
    if growth > FOLDS_PER_NODE * grid.n_nodes:
        growth = float(np.linalg.eigvals(jacobian.toarray()).real.max())
    return growth, radius
