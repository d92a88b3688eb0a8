"""Damped Newton iteration for small systems of equations, with no need for scaling by the caller."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symode.compiler.runtime.evaluator import Evaluator
from symode.system.records import Array

# Enough to walk down a diode's exponential, one thermal voltage a step.
_ITERATIONS = 150
_HALVINGS = 40
# Once the steps have ended, residuals this small beside their terms show a root.
_ACCEPTABLE = 1e-9
# After a relative step of this size, quadratic convergence leaves only rounding error.
LAST_STEP = 1e-9
# Relative to the largest unknown, the size below which another is noise; used only once progress has stalled.
_NOISE = 1e-5
# Singular values of an equilibrated matrix below this fraction of the largest count as zero.
_RANK = 1e-14


def find_root(
    blocks: Sequence[Evaluator], x: Array, free: Any, update: Callable[[Array], None] = lambda x: None
) -> bool:
    """Move the columns `free` of the point `x` to a zero of all blocks; if there is none, leave it and return False.

    `update` sets whatever else in a point depends on those columns.
    """
    trial = x.copy()

    def at(values: Array) -> Array:
        trial[free] = values
        update(trial)
        return trial

    root = newton(
        lambda values: np.concatenate([block(at(values)) for block in blocks]),
        lambda values: np.concatenate([block.jacobian(at(values))[:, free] for block in blocks]),
        x[free].copy(),
    )
    if root is not None:
        x[:] = at(root)
    return root is not None


def newton(residual: Callable[[Array], Array], jacobian: Callable[[Array], Array], start: Array) -> Array | None:
    """Find a root near `start`, or return None. There may be more equations than unknowns, or fewer.

    Steps are damped by Deuflhard's natural monotonicity test, which does not depend on the scale of the equations.
    """
    x = start
    values = residual(start)
    for _ in range(_ITERATIONS):
        if not values.any():
            return x
        matrix = jacobian(x)
        if not (np.isfinite(values).all() and np.isfinite(matrix).all()):
            return None
        inverse = invert(matrix)
        step = inverse @ values
        if (np.abs(step) <= LAST_STEP * np.abs(x)).all():
            x = x - step
            values = values - matrix @ step
            break
        length = np.linalg.norm(step)
        # A step at the level of rounding error gains nothing by being halved.
        rounding = length <= _ACCEPTABLE * np.linalg.norm(x) and _is_root(x, values, matrix)
        halvings = 1 if rounding else _HALVINGS
        for halved in range(halvings):
            damping = 0.5**halved
            trial = x - damping * step
            trial_values = residual(trial)
            if np.linalg.norm(inverse @ trial_values) < (1 - damping / 4) * length:
                x = trial
                values = trial_values
                break
        else:
            break
    return x if _is_root(x, values, matrix) else None


def _is_root(x: Array, values: Array, matrix: Array) -> bool:
    sizes = np.abs(x) + _NOISE * np.abs(x).max(initial=1.0)
    return bool((np.abs(values) <= _ACCEPTABLE * (np.abs(matrix) @ sizes)).all())


def invert(matrix: Array) -> Array:
    """Return the inverse or, failing that, the pseudo-inverse, whatever the sizes of the rows and columns."""
    rows = _sizes(matrix, axis=1)
    matrix = matrix / rows[:, None]
    try:
        return np.linalg.inv(matrix) / rows
    except np.linalg.LinAlgError:
        columns = _sizes(matrix, axis=0)
        return np.asarray(np.linalg.pinv(matrix / columns, _RANK) / columns[:, None] / rows)


def determines(matrix: Array) -> bool:
    """Tell whether linear equations with this matrix leave no unknown free."""
    if not matrix.size or not np.isfinite(matrix).all():
        return not matrix.shape[1]
    matrix = matrix / _sizes(matrix, axis=1)[:, None]
    return bool(np.linalg.matrix_rank(matrix / _sizes(matrix, axis=0), rtol=_RANK) == matrix.shape[1])


def _sizes(matrix: Array, axis: int) -> Array:
    largest = np.abs(matrix).max(axis=axis, initial=0.0)
    return np.asarray(largest + (largest == 0))
