"""Chebyshev series of one fixed degree on a window. Each operation is one product, where NumPy loops in Python."""

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy.special import eval_chebyt

from symode.system.records import Array
from symode.training.arrays import Mask

_DEGREE = 48
POSITIONS = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)
# Zeros are sought slightly past the window's end, so that a window cut at one finds it again.
REACH = 1.001
# A term that is this small beside the largest is rounding.
NEGLIGIBLE = 1e-13

_ORDERS = np.arange(_DEGREE + 1)
_AT_START = (-1.0) ** _ORDERS
_UNITS = np.eye(_DEGREE + 1)
_FROM_SAMPLES = np.linalg.inv(chebyshev.chebvander(POSITIONS, _DEGREE)).T
_DERIVATIVE = np.pad(chebyshev.chebder(_UNITS), ((0, 1), (0, 0)))
# The quotient of T_n by 1 + s has the terms 2 (-1)^(n - k - 1) (n - k), of which the first is halved.
_GAPS = _ORDERS - _ORDERS[:, None]
_QUOTIENT = np.where(_GAPS > 0, -((-1.0) ** _GAPS) * _GAPS, 0.0) * np.where(_ORDERS, 2, 1)[:, None]
# Simple zeros are bracketed on these even positions, and then take this many Newton steps.
_GRID = np.linspace(-1, REACH, 257)
_SPACING = _GRID[1] - _GRID[0]
_ON_GRID = chebyshev.chebvander(_GRID, _DEGREE)
_NEWTON_STEPS = 3


def through(samples: Array) -> Array:
    """Return the series through samples at `POSITIONS`, both along the last axis."""
    return samples @ _FROM_SAMPLES


def value(series: Array, positions: ArrayLike) -> Array:
    """Evaluate a series at positions of any shape."""
    values: Array = eval_chebyt(_ORDERS, np.asarray(positions)[..., None]) @ series
    return values


def at_start(series: Array) -> float:
    """Evaluate a series at the position -1."""
    return float(_AT_START.dot(series))


def derivative(series: Array) -> Array:
    """Differentiate a series by the position."""
    return _DERIVATIVE @ series


def secant(series: Array) -> Array:
    """Return the series of (f(s) - f(-1)) / (s + 1)."""
    return np.asarray(_QUOTIENT @ series)


def minus(series: Array, level: float) -> Array:
    """Subtract a constant from a series."""
    return np.asarray(series - level * _UNITS[0])


def clear_of_zero(series: Array) -> Mask:
    """Tell which series, along the last axis, have a constant term that outweighs all the others."""
    sizes = np.abs(series)
    return np.asarray(sizes[..., 0] > 1.1 * sizes[..., 1:].sum(-1))


def zeros(series: Array) -> Array:
    """Find the real zeros between -1 and `REACH`, in order."""
    sizes = np.abs(series)
    count = _ORDERS[sizes > NEGLIGIBLE * sizes.max()].max(initial=0) + 1
    series = np.where(count > _ORDERS, series, 0.0)
    if count < 2 or clear_of_zero(series):
        return np.zeros(0)
    if count > 2 and (found := _simple_zeros(series)) is not None:
        return found
    # These are the eigenvalues of the colleague matrix.
    roots = chebyshev.chebroots(series[:count])
    found = roots.real[(roots.imag == 0) & (roots.real > -1) & (roots.real < REACH)]
    step = value(series, found) / value(derivative(series), found)
    return np.sort(np.where(np.abs(step) < 1e-6, found - step, found))


def _simple_zeros(series: Array) -> Array | None:
    """Find the zeros where the series changes sign on a grid. Return None unless its curvature rules out any others."""
    slope = derivative(series)
    # No T_n is larger anywhere than at `REACH`.
    curvature = np.abs(derivative(slope)) @ _ON_GRID[-1]
    values = _ON_GRID @ series
    changes = (values[1:] > 0) != (values[:-1] > 0)
    sizes = np.abs(values)
    clear = np.minimum(sizes[1:], sizes[:-1]) > curvature * _SPACING**2
    rises = values[1:] - values[:-1]
    # There the slope varies by less than a quarter, so a cell has one zero at most, and Newton's method finds it.
    steep = np.abs(rises) > 4 * curvature * _SPACING**2
    if not (steep | (clear & ~changes)).all():
        return None
    cells = changes.nonzero()[0]
    found = _GRID[cells] - _SPACING * values[cells] / rises[cells]
    for _ in range(_NEWTON_STEPS):
        terms = eval_chebyt(_ORDERS, found[:, None])
        found -= terms.dot(series) / terms.dot(slope)
    return np.asarray(found[(found > -1) & (found < REACH)])
