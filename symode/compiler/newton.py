"""Damped Newton iteration for small systems of equations, with no need for scaling by the caller."""

from collections.abc import Callable

import numpy as np

from symode.problem.system import Array

# Enough to walk down a diode's exponential, one thermal voltage a step.
_ITERATIONS = 150
_HALVINGS = 40
# Residuals this small beside their terms are final; the second bound applies once progress has stalled.
_FINAL, _ACCEPTABLE = 1e-15, 1e-9
# Relative to the largest unknown, the size below which another is noise; used only once progress has stalled.
_NOISE = 1e-5
# Singular values of an equilibrated matrix below this fraction of the largest count as zero.
_RANK = 1e-14


def newton(residual: Callable[[Array], Array], jacobian: Callable[[Array], Array], start: Array) -> Array | None:
    """A root near `start`, or None. There may be more equations than unknowns, or fewer.

    Steps are damped by Deuflhard's natural monotonicity test, which does not depend on the scale of the equations.
    """
    x, values = start, residual(start)
    for _ in range(_ITERATIONS):
        if not values.any():
            return x
        matrix = jacobian(x)
        if not (np.isfinite(values).all() and np.isfinite(matrix).all()):
            return None
        if (np.abs(values) <= _FINAL * (np.abs(matrix) @ np.abs(x))).all():
            return x
        inverse = invert(matrix)
        step = inverse @ values
        length = np.linalg.norm(step)
        # A step at the level of rounding error gains nothing by being halved.
        halvings = _HALVINGS if length > _ACCEPTABLE * np.linalg.norm(x) else 1
        for damping in 0.5 ** np.arange(halvings):
            trial = x - damping * step
            trial_values = residual(trial)
            if np.linalg.norm(inverse @ trial_values) < (1 - damping / 4) * length:
                x, values = trial, trial_values
                break
        else:
            break
    sizes = np.abs(x) + _NOISE * np.abs(x).max(initial=1.0)
    return x if (np.abs(values) <= _ACCEPTABLE * (np.abs(matrix) @ sizes)).all() else None


def invert(matrix: Array) -> Array:
    """The inverse, or where there is none the pseudo-inverse, after rows and columns are brought to one size."""
    balanced, rows, columns = _equilibrate(matrix)
    if matrix.shape[0] == matrix.shape[1] and np.linalg.slogdet(balanced)[0]:
        inverse = np.linalg.inv(balanced)
    else:
        inverse = np.linalg.pinv(balanced, _RANK)
    return np.asarray(inverse / columns[:, None] / rows)


def determines(matrix: Array) -> bool:
    """Whether linear equations with this matrix leave no unknown free."""
    if not matrix.size or not np.isfinite(matrix).all():
        return not matrix.shape[1]
    return bool(np.linalg.matrix_rank(_equilibrate(matrix)[0], rtol=_RANK) == matrix.shape[1])


def _equilibrate(matrix: Array) -> tuple[Array, Array, Array]:
    rows = np.abs(matrix).max(axis=1, initial=0.0)
    rows[rows == 0] = 1.0
    matrix = matrix / rows[:, None]
    columns = np.abs(matrix).max(axis=0, initial=0.0)
    columns[columns == 0] = 1.0
    return matrix / columns, rows, columns
