"""Where the solutions of an eigenvalue problem oscillate, judged by its coefficients alone.

Modes live where they do: in Schrödinger's equation, where the potential is below the eigenvalue. So a mesh or a horizon
that misses such a well may miss a mode. Throughout, a frequency is in radians for a unit of time.
"""

import numpy as np

from symode.compiler.runtime.dynamics import dynamics_of
from symode.system.records import Array
from symode.training.collocation.frozen_modes import jacobians
from symode.training.collocation.scheme import Scheme

# Two rates make an oscillation if their real parts differ by less than this share of their frequency.
_BALANCED = 1e-3
# A dip of less than this share is rounding.
_FLAT = 1e-9
# The bottom of a well is narrowed down on so many points, so many times.
_ZOOM_POINTS = 17
_ZOOMS = 6
# The coefficients are read up to this many horizons away, at so many distances.
_FARTHEST = 1e12
_FAR_POINTS = 400
# They are compared with those from this share of the horizon on, at so many distances.
_OUTER_SHARE = 1 / 3
_OUTER_POINTS = 100
# Wells go on for ever if there is one beyond this share of the way. One has no end if it holds so many last points.
_ENDLESS_SHARE = 0.1
_LAST_POINTS = 10
# A well is deeper than another if its frequency is higher by this factor.
_DEEPER = 1.001


def heights(scheme: Scheme, unknown: float, times: Array) -> Array:
    """Return the potential less the eigenvalue at (n,) times, or what stands for that; NaN where it overflows.

    Half of the equations' modes are held by each end of the span. The height is the square of half the gap between the
    two halves' rates. Where the gap closes, it is minus the square of the frequency.
    """
    if scheme.n_states % 2:
        return np.full(len(times), np.nan)
    dynamics = dynamics_of(scheme.model)
    x = dynamics.point(times, np.array([unknown]))
    dynamics.set_modes(x)
    is_finite = np.isfinite(dynamics.equations(x)).all(0)
    rates = np.linalg.eigvals(jacobians(scheme, x.T.copy()))
    lower, upper = np.sort(rates.real).T[scheme.n_states // 2 - 1 :][:2]
    is_balanced = np.abs(rates.real - (lower + upper)[:, None] / 2) < _BALANCED * np.abs(rates.imag)
    frequencies = np.abs(rates.imag).max(1, where=is_balanced, initial=0.0)
    return np.where(is_finite, np.where(frequencies > 0, -(frequencies**2), (upper - lower) ** 2 / 4), np.nan)


def frequencies_of(levels: Array) -> Array:
    """Turn `heights` into frequencies, which are zero where nothing oscillates."""
    return np.asarray(np.sqrt(np.fmax(-levels, 0.0)))


def bottoms(scheme: Scheme, unknown: float, times: Array, levels: Array) -> tuple[Array, Array]:
    """Locate the minima of the heights between the (n,) ordered times at which they have these `levels`.

    Returns their times and their frequencies.
    """
    before, middle, after = levels[:-2], levels[1:-1], levels[2:]
    is_dip = (middle < before) & (middle <= after) & (before + after - 2 * middle > _FLAT * np.abs(middle))
    dips = np.flatnonzero(is_dip)
    brackets = np.column_stack([times[dips], times[dips + 2]])
    lowest = levels[dips + 1]
    for _ in range(_ZOOMS if len(lowest) else 0):
        grid = np.linspace(brackets[:, 0], brackets[:, 1], _ZOOM_POINTS, axis=1)
        on_grid = np.nan_to_num(heights(scheme, unknown, grid.ravel()), nan=np.inf).reshape(grid.shape)
        lowest = np.minimum(lowest, on_grid.min(1))
        brackets = np.take_along_axis(grid, np.clip(on_grid.argmin(1)[:, None] + [-1, 1], 0, _ZOOM_POINTS - 1), 1)
    return brackets.mean(1), frequencies_of(lowest)


def well_beyond(scheme: Scheme, unknown: float, centre: float, end: float) -> float | None:
    """Return the distance from the centre of a well that the horizon at `end` must pass; inf for one without end.

    That is the farthest well. Where they go on for ever, as in a lattice, it is the nearest that is deeper than any in
    the outer part of the span, since a mode in one of those would have shown when the horizon was moved.
    """
    shares = np.append(
        np.linspace(_OUTER_SHARE, 1, _OUTER_POINTS, endpoint=False), np.geomspace(1, _FARTHEST, _FAR_POINTS)
    )
    times = centre + (end - centre) * shares
    levels = heights(scheme, unknown, times)
    times, levels = times[~np.isnan(levels)], levels[~np.isnan(levels)]
    reach = abs(end - centre)
    if not len(times) or abs(times[-1] - centre) <= reach:
        return None
    well_times, well_frequencies = bottoms(scheme, unknown, times, levels)
    distances = np.abs(np.append(well_times, times) - centre)
    frequencies = np.append(well_frequencies, frequencies_of(levels))
    if not frequencies[distances > _ENDLESS_SHARE * distances[-1]].any():
        beyond = distances[(frequencies > 0) & (distances > reach)]
        return float(beyond.max()) if len(beyond) else None
    is_deeper = frequencies > _DEEPER * frequencies.max(where=distances <= reach, initial=0.0)
    if is_deeper[-_LAST_POINTS:].all():
        return np.inf
    return float(distances[is_deeper].min()) if is_deeper.any() else None
