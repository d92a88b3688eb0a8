"""The highest derivatives of a small model in Python floats, which at one point is far faster than NumPy."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg.lapack import dgesv

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator, Generated
from symode.system.records import Array

# A mass matrix is written out in full up to this size.
_MOST_ROWS = 30
# The calls of NumPy and LAPACK that solve with it take as long as so many operations on floats.
_SOLVE_OPERATIONS = 200


class FloatSolver(NamedTuple):
    """`highest` takes a float for each column. It raises ArithmeticError or ValueError where NumPy has to take over."""

    highest: Callable[..., list[float]]
    # About how many steps of arithmetic that takes.
    operations: int


@lru_cache(maxsize=8)
def float_solver(dynamics: Dynamics) -> FloatSolver | None:
    """Return the solver of a model that is small, and linear in its highest derivatives."""
    if dynamics.explicit is not None:
        formulas = dynamics.explicit.on_floats
        return formulas and FloatSolver(formulas, _operations(formulas))
    count = dynamics.equations.count
    if not dynamics.linear or count > _MOST_ROWS:
        return None
    columns = dynamics.layout.highest
    partials = dynamics.equations.partials
    # Each row of the mass matrix, and then what remains of its equation where the highest derivatives are zero.
    entries = []
    for row, equation in enumerate(dynamics.equations.expressions):
        entries += [partials.get((row, column), sp.S.Zero) for column in range(columns.start, columns.stop)]
        entries.append(equation)
    augmented = Evaluator(entries, dynamics.model.columns).on_floats
    if augmented is None:
        return None
    zeros = (0.0,) * count

    def highest(*point: float) -> list[float]:
        rows = np.array(augmented(*point[: columns.start], *zeros, *point[columns.stop :])).reshape(count, -1)
        rows /= np.abs(rows[:, :-1]).max(axis=1, keepdims=True)
        *_, solution, is_singular = dgesv(rows[:, :-1], -rows[:, -1])
        if is_singular or not np.isfinite(solution.sum()):
            raise ArithmeticError
        return solution.tolist()  # type: ignore[no-any-return]

    return FloatSolver(highest, _operations(augmented) + _SOLVE_OPERATIONS + 2 * len(entries))


def solve(dynamics: Dynamics, x: Array) -> None:
    """Do what `Dynamics.solve` does to a point (columns,) or to points (columns, n), in floats where that is faster."""
    solver = float_solver(dynamics)
    if solver is None or (x.ndim == 2 and dynamics.explicit is not None):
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
