"""The difference between two curves, where a jump or a steep front is judged by its time."""

from collections.abc import Callable

import numpy as np

from symode.compiler.model import Model
from symode.norm import ErrorNorm
from symode.reference.result import AIM, DenseOutput, GaveUp
from symode.reference.sliding import weight_rows
from symode.system.records import Array

# Maps (n,) times to (rows, n).
Rows = Callable[[Array], Array]

# No comparison of two solves vouches for less than this, since they share their rounding errors.
_ROUNDING = 1e-14


def peaks(values: Array) -> Array:
    """Return each row's largest finite magnitude: (rows, n) to (rows,)."""
    return np.asarray(np.abs(values).max(axis=1, where=np.isfinite(values), initial=0.0))


def pointwise_errors(
    model: Model, first: Rows, second: Rows, times: Array, values: Array, scales: Array, tol: float
) -> Array:
    """Measure |first - second| / `scales` at increasing (n,) times, as (rows, n). `values` is `second(times)`.

    Two right curves place a jump at slightly different instants, and differ by the whole jump in between. So where
    they differ, the error is the least of those at that time and to either side of it, by `tol` of the time covered.
    In a problem that cannot jump, this holds only where both curves change that much meanwhile, as on a steep front.
    """
    own_values = first(times)
    errors = np.abs(own_values - values) / scales[:, None]
    suspect = np.flatnonzero((errors > AIM * tol).any(axis=0))
    system = model.system
    can_jump = bool(system.events or model.switches or system.lags)
    if not suspect.size or (model.origin is None and not can_jump):
        return np.asarray(errors)

    covered = times[-1] - times[0] if can_jump or model.origin is None else np.abs(times[suspect] - model.origin)
    beside = np.clip(times[suspect] + np.outer([-1, 1], tol * covered), times[0], times[-1])
    # Each is (rows, side, suspect times).
    first_beside = first(beside.ravel()).reshape(len(values), 2, -1)
    second_beside = second(beside.ravel()).reshape(len(values), 2, -1)
    gaps = np.abs(own_values - values)[:, suspect]
    least = np.fmin(gaps, np.fmin.reduce(np.abs(first_beside - second_beside), axis=1))
    if not can_jump:
        first_change = np.abs(first_beside - own_values[:, None, suspect]).sum(axis=1)
        second_change = np.abs(second_beside - values[:, None, suspect]).sum(axis=1)
        least = np.where(gaps <= 2 * np.minimum(first_change, second_change), least, gaps)
    errors[:, suspect] = least / scales[:, None]
    return np.asarray(errors)


def given_norm(norm: ErrorNorm | None, sizes: Array) -> ErrorNorm:
    """Return the caller's norm or else, for variables of these `sizes`, one in which any may feed any other."""
    return norm or ErrorNorm(float(sizes.max())).coarsened()


def own_error(
    model: Model, coarse: DenseOutput, fine: DenseOutput, times: Array, norm: ErrorNorm | None, tol: float
) -> tuple[float, ErrorNorm]:
    """Measure how far two solves differ at (n,) times. Also returns the norm, widened by the noise that they show."""
    coarse_values = coarse(times)
    values = fine(times)
    if not (np.isfinite(coarse_values).all() and np.isfinite(values).all()):
        raise GaveUp("the reference is not finite")
    sizes = peaks(values)
    noise = peaks(coarse_values - values)
    norm = ErrorNorm.covering([given_norm(norm, sizes), ErrorNorm.from_noise(sizes, noise)])

    def coarse_at(at: Array) -> Array:
        return coarse_values if at is times else coarse(at)

    errors = pointwise_errors(model, coarse_at, fine, times, values, norm.scales(sizes), tol)
    errors[weight_rows(model)] = 0.0
    return max(float(errors.max()), _ROUNDING), norm
