"""Every contestant in one shape: a function from a tolerance to a curve, or to None where it reports failure."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy.integrate import ODEintWarning, odeint, solve_bvp, solve_ivp

import symode
from suite.boundary_problems import Boundary
from suite.problems import Initial
from suite.truth import truth_of
from symode.compiler.pipeline import analyse
from symode.options import Options
from symode.training.outcome import Budget
from symode.training.train import train

# From (n,) times to (variables or more, n) values.
Curve = Callable[[np.ndarray], np.ndarray]
Solver = Callable[[float], Curve | None]

# `solve_bvp` starts from a mesh of so many nodes, and may refine it to so many.
FIRST_NODES = 11
MOST_NODES = 100_000
# `odeint` and symode's default call are timed for the values at this many even times.
OUTPUTS = 200
# `odeint` may take this many steps between two of them.
MOST_STEPS = 1_000_000


@functools.cache
def network(text: str) -> Solver:
    """Return training alone, with its error estimate and invariants, on a model that is compiled once."""
    model = analyse(symode.parse(text).system)
    options = Options()

    def solve(tol):
        trained = train(model, options, tol, Budget())
        if trained.failure or not trained.error <= tol:
            return None
        return lambda times: trained.network.derivative(torch.as_tensor(times)).numpy(force=True).T

    return solve


def _written_by_hand(problem: Initial) -> tuple[Callable, Callable | None, np.ndarray]:
    """Return the right-hand side, its Jacobian if there is one, and each state's atol for an rtol of 1."""
    rhs = problem.rhs
    jac = problem.jac

    def slope(t, y):
        # Python's own floats are several times faster than NumPy's scalars.
        return rhs(math, t, *y.tolist())

    def jacobian(t, y):
        return np.array(jac(t, *y.tolist()), float)

    return slope, jac and jacobian, problem.floor * np.abs(truth_of(problem).states).max(1)


def _joined(problem: Initial, legs: list[Curve]) -> Curve:
    """Join the curves on the two sides of the conditions, for times in rising order."""
    if len(legs) == 1:
        return legs[0]
    return lambda t: np.hstack([legs[0](t[t < problem.origin]), legs[1](t[t >= problem.origin])])


def _solve_ivp(problem: Initial, method: str) -> Callable:
    """Return `solve_ivp` as a function of a leg's ends, the tolerance and the options for its output."""
    slope, jacobian, sizes = _written_by_hand(problem)
    start = np.array(problem.start, float)
    options = {} if method == "DOP853" else {"jac": jacobian}
    return lambda leg, tol, **output: solve_ivp(
        slope, leg, start, method, rtol=tol, atol=tol * sizes, **options, **output
    )


def dense_output(problem: Initial, method: str, tol: float) -> Curve:
    """Return the continuous solution of `solve_ivp`."""
    integrate = _solve_ivp(problem, method)
    return _joined(problem, [integrate(leg, tol, dense_output=True).sol for leg in problem.legs])


def with_solve_ivp(problem: Initial, method: str) -> Solver:
    """Return a method of `solve_ivp`, with no output but at its own steps. Its curve is made off the clock."""
    integrate = _solve_ivp(problem, method)

    def solve(tol):
        if not all(integrate(leg, tol).success for leg in problem.legs):
            return None
        return lambda times: dense_output(problem, method, tol)(times)

    return solve


def with_odeint(problem: Initial) -> Solver:
    """Return `odeint`. Its curve integrates again, off the clock, for the times that it is asked for."""
    slope, jacobian, sizes = _written_by_hand(problem)
    grids = [np.linspace(*leg, OUTPUTS) for leg in problem.legs]

    def integrate(times, tol):
        return odeint(
            slope, problem.start, times, Dfun=jacobian, rtol=tol, atol=tol * sizes, mxstep=MOST_STEPS, tfirst=True
        )

    def curve(origin, tol, times):
        outward = np.argsort(np.abs(times - origin))
        values = integrate(np.r_[origin, times[outward]], tol)[1:]
        return values[np.argsort(outward)].T

    def solve(tol):
        try:
            with warnings.catch_warnings(action="error", category=ODEintWarning):
                for grid in grids:
                    integrate(grid, tol)
        except ODEintWarning:
            return None
        return _joined(problem, [functools.partial(curve, grid[0], tol) for grid in grids])

    return solve


@functools.cache
def integrators(problem: Initial) -> dict[str, Solver]:
    """Return SciPy's solvers that suit the problem."""
    methods = ("Radau" if problem.stiff else "DOP853", "LSODA")
    return {method: with_solve_ivp(problem, method) for method in methods} | {"odeint": with_odeint(problem)}


def with_solve_bvp(problem: Boundary) -> Solver:
    """Return `solve_bvp` with all its Jacobians, from the same guess as symode."""
    (left, left_value), (right, right_value) = problem.ends
    at_left, at_right = np.zeros((2, 2, 2))
    at_left[0, left] = at_right[1, right] = 1
    mesh = np.linspace(0, 1, FIRST_NODES)

    def jacobian(x, y):
        partials = np.zeros((2, 2, len(x)))
        partials[0, 1] = 1
        partials[1, 0], partials[1, 1] = problem.slopes(x, *y)
        return partials

    def solve(tol):
        found = solve_bvp(
            lambda x, y: np.array((y[1], problem.force(x, *y))),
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
