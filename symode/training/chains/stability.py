"""The rates of the linearised equations.

Collocation damps every mode that is too fast for its window, growing ones too. A long window would thus follow an
unstable solution as calmly as a stable one, and so would the error estimate; the rates tell the two apart.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor

from symode.problem.system import Array
from symode.training.chains.collocation import Collocation, host

# A window follows a mode that grows by up to this many e-folds for each node.
FOLDS_PER_NODE = 0.75
# From this many states on, eigenvalues are computed only where cheap bounds do not settle the question.
_MANY_STATES = 40
_POWER_STEPS = 12
# Entries past this mean that the system is not in Fuchs's form; exponents below its inverse count as zero.
_FUCHSIAN = 1e3


def rates(grid: Collocation, x: Tensor, lengths: Array) -> tuple[Array, Array]:
    """At each point of `x`, over its signed length: the largest growth in e-folds, and the largest change in radians.

    For a large system they may be upper bounds; the first only while it is within what a window can follow.
    """
    if not grid.n_states:
        return np.zeros(len(x)), np.zeros(len(x))
    if grid.n_states >= _MANY_STATES:
        found = np.array([_bounds(grid, point[None], length) for point, length in zip(x, lengths, strict=True)])
        return found[:, 0], found[:, 1]
    eigenvalues = np.linalg.eigvals(_jacobians(grid, x)) * lengths[:, None]
    return eigenvalues.real.max(1), np.abs(eigenvalues).max(1)


def _jacobians(grid: Collocation, x: Tensor) -> Array:
    """(points, states, states): the Jacobian of the equations as a first-order system."""
    partials, states = grid.lowered.equations.linearise(x)[1], grid.n_states
    highest = torch.linalg.solve_ex(partials[..., states : grid.n_jets], partials[..., :states])[0]
    jacobians = np.zeros((len(x), grid.n_jets, states))
    jacobians[:, :states], jacobians[:, states:] = np.eye(states), -host(highest.nan_to_num(0.0, 0.0, 0.0))
    return jacobians[:, grid.successor]


def vanishing_mode(grid: Collocation, x: Tensor, distance: float) -> bool:
    """Whether a mode grows out of nothing at a singular start, as t does in y' = y/t, unseen by the conditions.

    `x` (1, columns) lies this small signed distance from the start. Modes there go as powers of the distance, whose
    exponents are the eigenvalues of the system in Fuchs's form.
    """
    lower = grid.depth[: grid.n_states] - 1.0
    scales = distance**lower
    fuchs = distance * _jacobians(grid, x)[0] * scales / scales[:, None] - np.diag(lower)
    return bool(np.abs(fuchs).max() < _FUCHSIAN and np.linalg.eigvals(fuchs).real.max() > 1 / _FUCHSIAN)


def _bounds(grid: Collocation, x: Tensor, length: float) -> tuple[float, float]:
    block, states = grid.lowered.equations, grid.n_states
    entries = np.nan_to_num(host(block.linearise_sparse(x)[1])[0], posinf=0.0, neginf=0.0)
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
