"""The highest derivatives of a small model in Python floats, which at one point is far faster than NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg.lapack import dgesvx

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator, Generated
from symode.compiler.runtime.newton import LAST_STEP, determines, invert
from symode.system.records import Array

# A mass matrix is written out in full up to this size, and a constant one is inverted up to the second.
_MOST_ROWS = 30
_MOST_CONSTANT_ROWS = 300
# The calls of NumPy and LAPACK that solve with it take as long as so many operations on floats.
_SOLVE_OPERATIONS = 200
# Equations that take more steps than this, or whose steps shrink less, are left to the damped iteration.
_NEWTON_STEPS = 8
_CONTRACTION = 0.5


class FloatSolver(NamedTuple):
    """`highest` takes a float for each column. It raises ArithmeticError or ValueError where NumPy has to take over."""

    highest: Callable[..., list[float]]
    # About how many steps of arithmetic that takes.
    operations: int


@lru_cache(maxsize=8)
def float_solver(dynamics: Dynamics) -> FloatSolver | None:
    """Return the solver of a model that is small."""
    if dynamics.explicit is not None:
        formulas = dynamics.explicit.on_floats
        return formulas and FloatSolver(formulas, _operations(formulas))
    count = dynamics.equations.count
    columns = dynamics.layout.highest
    if count <= _MOST_CONSTANT_ROWS and dynamics.constant_mass is not None:
        return _with_constant_mass(dynamics, dynamics.constant_mass)
    if count > _MOST_ROWS:
        return None
    partials = dynamics.equations.partials
    # The Jacobian by the highest derivatives (the mass matrix), one column after another.
    mass = [
        partials.get((row, column), sp.S.Zero) for column in range(columns.start, columns.stop) for row in range(count)
    ]
    augmented = Evaluator([*mass, *dynamics.equations.expressions], dynamics.model.columns).on_floats
    if augmented is None:
        return None

    def newton_step(point: Sequence[float], highest: Sequence[float]) -> list[float]:
        table = np.array(augmented(*point[: columns.start], *highest, *point[columns.stop :])).reshape(-1, count)
        *_, step, _, _, _, is_singular = dgesvx(table[:-1].T, table[-1:].T)
        moved = [value - change for value, change in zip(highest, step.ravel().tolist(), strict=True)]
        if is_singular or not math.isfinite(sum(moved)):
            raise ArithmeticError
        return moved

    def by_one_step(*point: float) -> list[float]:
        return newton_step(point, (0.0,) * count)

    def by_iteration(*point: float) -> list[float]:
        """Take full steps from the point's own values, while each is far shorter than the last."""
        highest: Sequence[float] = point[columns]
        last_length = math.inf
        for _ in range(_NEWTON_STEPS):
            moved = newton_step(point, highest)
            if all(math.isclose(new, old, rel_tol=LAST_STEP) for new, old in zip(moved, highest, strict=True)):
                return moved
            length = math.dist(moved, highest)
            if length > _CONTRACTION * last_length:
                break
            highest = moved
            last_length = length
        raise ArithmeticError

    operations = _operations(augmented) + _SOLVE_OPERATIONS + 2 * (len(mass) + count)
    return FloatSolver(by_one_step if dynamics.linear else by_iteration, operations)


def _with_constant_mass(dynamics: Dynamics, mass: Array) -> FloatSolver | None:
    """Return the solver for a constant mass matrix (equations, variables), which is inverted once."""
    residuals = dynamics.equations.on_floats
    if residuals is None or not determines(mass):
        return None
    columns = dynamics.layout.highest
    zeros = (0.0,) * len(mass)
    negated_inverse = -invert(mass)

    def highest(*point: float) -> list[float]:
        remainders = residuals(*point[: columns.start], *zeros, *point[columns.stop :])
        return negated_inverse.dot(remainders).tolist()  # type: ignore[no-any-return]

    return FloatSolver(highest, _operations(residuals) + _SOLVE_OPERATIONS + 2 * len(mass))


def solve(dynamics: Dynamics, x: Array) -> None:
    """Do what `Dynamics.solve` does to a point (columns,) or to points (columns, n), in floats where that is faster."""
    solver = float_solver(dynamics)
    if solver is None or (x.ndim == 2 and (dynamics.explicit is not None or dynamics.constant_mass is not None)):
        dynamics.solve(x)
        return
    for point in x.T if x.ndim == 2 else (x,):
        try:
            point[dynamics.layout.highest] = solver.highest(*point.tolist())
        except (ArithmeticError, ValueError):
            dynamics.solve(point)


def _operations(function: Generated) -> int:
    """Count the arguments and the intermediate values of generated code."""
    return function.__code__.co_nlocals
