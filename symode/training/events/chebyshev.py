"""Chebyshev series of one fixed degree on a window. Each operation is one product, where NumPy loops in Python."""

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy.special import eval_chebyt

from symode.system.records import Array

_DEGREE = 48
POSITIONS = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)
# Zeros are sought slightly past the window's end, so that a window cut at one finds it again.
REACH = 1.001
# A term that is this small beside the largest is rounding.
NEGLIGIBLE = 1e-13

_ORDERS = np.arange(_DEGREE + 1)
_UNITS = np.eye(_DEGREE + 1)
_FROM_SAMPLES = np.linalg.inv(chebyshev.chebvander(POSITIONS, _DEGREE)).T
_DERIVATIVE = np.pad(chebyshev.chebder(_UNITS), ((0, 1), (0, 0)))
# The quotient of T_n by 1 + s has the terms 2 (-1)^(n - k - 1) (n - k), of which the first is halved.
_GAPS = _ORDERS - _ORDERS[:, None]
_QUOTIENT = np.where(_GAPS > 0, -((-1.0) ** _GAPS) * _GAPS, 0.0) * np.where(_ORDERS, 2, 1)[:, None]


def through(samples: Array) -> Array:
    """Return the series through samples at `POSITIONS`, both along the last axis."""
    return samples @ _FROM_SAMPLES


def value(series: Array, positions: ArrayLike) -> Array:
    """Evaluate a series at positions of any shape."""
    values: Array = eval_chebyt(_ORDERS, np.asarray(positions)[..., None]) @ series
    return values


def derivative(series: Array) -> Array:
    """Differentiate a series by the position."""
    return _DERIVATIVE @ series


def secant(series: Array) -> Array:
    """Return the series of (f(s) - f(-1)) / (s + 1)."""
    return np.asarray(_QUOTIENT @ series)


def minus(series: Array, level: float) -> Array:
    """Subtract a constant from a series."""
    return np.asarray(series - level * _UNITS[0])


def zeros(series: Array) -> Array:
    """Find the real zeros between -1 and `REACH`, in order, as eigenvalues of the colleague matrix."""
    sizes = np.abs(series)
    count = _ORDERS[sizes > NEGLIGIBLE * sizes.max()].max(initial=0) + 1
    if count < 2 or sizes[0] > 1.1 * sizes[1:count].sum():
        return np.zeros(0)
    series = np.where(count > _ORDERS, series, 0.0)
    roots = chebyshev.chebroots(series[:count])
    found = roots.real[(roots.imag == 0) & (roots.real > -1) & (roots.real < REACH)]
    step = value(series, found) / value(derivative(series), found)
    return np.sort(np.where(np.abs(step) < 1e-6, found - step, found))
