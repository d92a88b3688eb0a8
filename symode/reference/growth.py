"""Whether an implicit method has damped a growing mode, as it does in steps that are too long to follow it."""

import numpy as np

from symode.compiler.runtime.dynamics import Dynamics
from symode.reference.floats import solve
from symode.system.records import Array

# The logarithm of the growth that may be damped unnoticed.
_MISSED_GROWTH = 7.0
_INCREMENT = float(np.sqrt(np.finfo(float).eps))


def damps_growth(dynamics: Dynamics, points: Array, scales: Array, steps: Array, durations: Array | float) -> bool:
    """Say whether modes of the linearised equations grow much during steps that are too long to follow them.

    The solved `points` (columns, n) lie in steps of the lengths `steps` (n,), and each stands for one of `durations`.
    """
    jacobians = np.nan_to_num(difference_jacobians(dynamics, points, scales), posinf=0.0, neginf=0.0)
    eigenvalues = np.linalg.eigvals(jacobians)
    origin = dynamics.model.origin or 0.0
    away = np.where(points[dynamics.layout.time] < origin, -1.0, 1.0)[:, None]
    missed = (away * eigenvalues.real).max(axis=1, initial=0.0, where=np.abs(eigenvalues) * steps[:, None] > 1)
    return bool(np.sum(missed * durations) > _MISSED_GROWTH)


def difference_jacobians(dynamics: Dynamics, points: Array, scales: Array) -> Array:
    """Differentiate the rates at solved points (columns, n), as (n, states, states), in one vector evaluation."""
    layout = dynamics.layout
    count = len(scales)
    # (columns, n, shifted state)
    shifted = np.repeat(points[:, :, None], count, axis=2)
    each = np.arange(count)
    shifted[each, :, each] += _INCREMENT * (np.abs(points[layout.states]) + scales[:, None])
    increments = shifted[each, :, each] - points[layout.states]
    solve(dynamics, shifted.reshape(len(points), -1))
    changes = shifted[layout.rates] - points[layout.rates, :, None]
    return np.asarray((changes / increments.T).transpose(1, 0, 2))
