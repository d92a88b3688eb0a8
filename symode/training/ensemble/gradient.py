"""What a backward pass is given and what it returns, and the test that a gradient is accurate.

Every gradient is computed on two discretisations. The finer one is the result, and the difference estimates its error.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.system.records import Array
from symode.training.arrays import Mask

# Two gradients may differ by this many times the tolerance.
AGREEMENT = 3.0
# Terms that cancel count with this share of their size toward the scale of the weights' gradient.
_CANCELLED = 1e-2

# From expressions, the columns (points, columns) and multipliers (points, expressions), to the gradient of the sum of
# the expressions times their multipliers by the weights of the user's modules, (weights,).
Pullback = Callable[[Sequence[sp.Expr], Array, Array], Array]


class Request(NamedTuple):
    """A sum of the variables at some times to differentiate."""

    # (n,), increasing
    times: Array
    # (members, n, variables): the factor on each value.
    cotangents: Array
    # (parameters,): whether the gradient by each is needed.
    wanted: Mask
    # None where no module's weights need one.
    pullback: Pullback | None


class Multipliers(NamedTuple):
    """The arguments of a `Pullback`."""

    expressions: Sequence[sp.Expr]
    columns: Array
    values: Array


def weights_gradient(pullback: Pullback, coarse: Multipliers, fine: Multipliers, tol: float) -> Array | None:
    """Return the gradient (weights,) from the `fine` multipliers, or None if the `coarse` ones give another."""
    gradient = pullback(*fine)
    difference = np.abs(gradient - pullback(*coarse)).max() / (AGREEMENT * tol)
    if difference <= np.abs(gradient).max():
        return gradient
    uncancelled = pullback(*fine._replace(values=np.abs(fine.values)))
    return gradient if difference <= _CANCELLED * np.abs(uncancelled).max() else None
