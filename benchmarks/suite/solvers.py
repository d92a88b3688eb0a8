"""Every contestant in one shape: a function from a tolerance to a curve, or to None where it reports failure."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.integrate import solve_bvp, solve_ivp
from sympy.core.cache import clear_cache

import symode
from suite.boundary import Boundary
from suite.clock import timed
from suite.problems import Initial
from suite.truth import truth_of
from symode.compiler.pipeline import analyse
from symode.options import DEFAULT_TOL, Options
from symode.training.outcome import Budget
from symode.training.train import train

# From (n,) times to (variables or more, n) values.
Curve = Callable[[np.ndarray], np.ndarray]
Solver = Callable[[float], Curve | None]

FIRST_NODES, MOST_NODES = 11, 100_000


def network(text: str, kind: str = "windows") -> Solver:
    """Training with its error estimate, invariants and verdict, on a model that is analysed once."""
    model, options = analyse(symode.parse(text).system), Options(network=kind)

    def solve(tol):
        trained = train(model, options, tol, Budget())
        if trained.failure or not trained.error <= tol:
            return None
        return lambda times: trained.network.derivative(torch.as_tensor(times)).numpy(force=True).T

    return solve


def compiled_network(text: str) -> tuple[float, Solver]:
    """The seconds for reading, analysis and the lowering that the first call does; and the solver, called once."""
    clear_cache()
    analysis, solve = timed(network, text)
    first, second = (timed(solve, DEFAULT_TOL)[0] for _ in range(2))
    return analysis + max(first - second, 0), solve


def integrator(problem: Initial, method: str) -> Solver:
    rhs, jac, start = problem.rhs, problem.jac, np.array(problem.start, float)
    sizes = problem.floor * np.abs(truth_of(problem).states).max(1)
    options = {"jac": lambda t, y: np.array(jac(t, *y.tolist()), float)} if jac and method != "DOP853" else {}

    def slope(t, y):
        # Python's own floats are several times faster than NumPy's scalars.
        return rhs(math, t, *y.tolist())

    def solve(tol):
        legs = [
            solve_ivp(slope, leg, start, method, dense_output=True, rtol=tol, atol=tol * sizes, **options)
            for leg in problem.legs
        ]
        if not all(leg.success for leg in legs):
            return None
        if len(legs) == 1:
            return legs[0].sol
        return lambda t: np.hstack([legs[0].sol(t[t < problem.origin]), legs[1].sol(t[t >= problem.origin])])

    return solve


def collocator(problem: Boundary) -> Solver:
    (left, left_value), (right, right_value) = problem.ends
    at_left, at_right = np.zeros((2, 2, 2))
    at_left[0, left] = at_right[1, right] = 1
    mesh = np.linspace(0, 1, FIRST_NODES)

    def jacobian(x, y):
        partials = np.zeros((2, 2, len(x)))
        partials[0, 1] = 1
        partials[1, 0], partials[1, 1] = problem.slopes(*y)
        return partials

    def solve(tol):
        found = solve_bvp(
            lambda x, y: np.array((y[1], problem.force(*y))),
            lambda a, b: np.array((a[left] - left_value, b[right] - right_value)),
            mesh,
            np.array(problem.guess(mesh)),
            S=np.diag([0, problem.singular]) if problem.singular else None,
            fun_jac=jacobian,
            bc_jac=lambda a, b: (at_left, at_right),
            tol=tol,
            max_nodes=MOST_NODES,
        )
        return found.sol if found.success else None

    return solve
