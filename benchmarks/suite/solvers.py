"""Every contestant in one shape: a function from a tolerance to a curve, or to None where it reports failure."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy.integrate import ODEintWarning, odeint, solve_bvp, solve_ivp
from sympy.core.cache import clear_cache

import symode
from suite.boundary_problems import Boundary
from suite.clock import timed
from suite.problems import STIFF, Initial
from suite.truth import truth_of
from symode.compiler.pipeline import analyse
from symode.options import DEFAULT_TOL, Options
from symode.training.outcome import Budget
from symode.training.train import train

# From (n,) times to (variables or more, n) values.
Curve = Callable[[np.ndarray], np.ndarray]
Solver = Callable[[float], Curve | None]

FIRST_NODES, MOST_NODES = 11, 100_000
# `odeint` has no dense output. It is timed for this many even times, and allowed this many steps between two.
OUTPUTS, MOST_STEPS = 200, 1_000_000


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


def _written_by_hand(problem: Initial) -> tuple[Callable, Callable | None, np.ndarray]:
    """Returns the right-hand side, its Jacobian if there is one, and each state's atol for an rtol of 1."""
    rhs, jac = problem.rhs, problem.jac

    def slope(t, y):
        # Python's own floats are several times faster than NumPy's scalars.
        return rhs(math, t, *y.tolist())

    def jacobian(t, y):
        return np.array(jac(t, *y.tolist()), float)

    return slope, jac and jacobian, problem.floor * np.abs(truth_of(problem).states).max(1)


def _joined(problem: Initial, legs: list[Curve]) -> Curve:
    if len(legs) == 1:
        return legs[0]
    return lambda t: np.hstack([legs[0](t[t < problem.origin]), legs[1](t[t >= problem.origin])])


def with_solve_ivp(problem: Initial, method: str) -> Solver:
    slope, jacobian, sizes = _written_by_hand(problem)
    start = np.array(problem.start, float)
    options = {} if method == "DOP853" else {"jac": jacobian}

    def solve(tol):
        legs = [
            solve_ivp(slope, leg, start, method, dense_output=True, rtol=tol, atol=tol * sizes, **options)
            for leg in problem.legs
        ]
        return _joined(problem, [leg.sol for leg in legs]) if all(leg.success for leg in legs) else None

    return solve


def with_odeint(problem: Initial) -> Solver:
    """The curve integrates again, off the clock, for the times that it is asked for."""
    slope, jacobian, sizes = _written_by_hand(problem)
    grids = [np.linspace(*leg, OUTPUTS) for leg in problem.legs]

    def integrate(times, tol):
        return odeint(
            slope, problem.start, times, Dfun=jacobian, rtol=tol, atol=tol * sizes, mxstep=MOST_STEPS, tfirst=True
        )

    def curve(origin, tol, times):
        order = np.argsort(np.abs(times - origin))
        return integrate(np.r_[origin, times[order]], tol)[1:][np.argsort(order)].T

    def solve(tol):
        try:
            with warnings.catch_warnings(action="error", category=ODEintWarning):
                for grid in grids:
                    integrate(grid, tol)
        except ODEintWarning:
            return None
        return _joined(problem, [functools.partial(curve, grid[0], tol) for grid in grids])

    return solve


def integrators(problem: Initial) -> dict[str, Solver]:
    """Returns SciPy's solvers that suit the problem."""
    methods = ("Radau" if problem in STIFF else "DOP853", "LSODA")
    return {method: with_solve_ivp(problem, method) for method in methods} | {"odeint": with_odeint(problem)}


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
