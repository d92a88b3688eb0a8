"""True solutions that owe nothing to symode: Radau collocation of high order, in extended precision."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import BarycentricInterpolator
from scipy.special import roots_jacobi

from suite.problems import Initial

# The truth has the second number of stages; its distance from the first bounds its error.
STAGES = (10, 14)
# SciPy's Radau, of order 5, only lays out the steps, which are then far shorter than these orders need.
MESH_RTOL, LEAST_STEPS = 1e-6, 250
NEWTON_STEPS, COMPLEX_STEP = 7, 1e-100
# Where in each step the truth is sampled.
FRACTIONS = np.linspace(0, 1, 7)


@dataclass(frozen=True, eq=False)
class Truth:
    """`states` are (states, times), of which the first `variables` are judged."""

    times: np.ndarray
    states: np.ndarray
    variables: int
    accuracy: float = 0.0

    def error(self, values: np.ndarray) -> float:
        """For the worst variable, max |values - truth| / max |truth|."""
        true = self.states[: self.variables]
        error = float((np.abs(values[: self.variables] - true).max(1) / np.abs(true).max(1)).max())
        return error if math.isfinite(error) else math.inf


def _collocate(problem: Initial, mesh: np.ndarray, stages: int) -> np.ndarray:
    """The states at the `FRACTIONS` of each step. Residuals are in extended precision, Newton's matrix in double."""
    nodes = np.r_[0, (roots_jacobi(stages - 1, 1, 0)[0] + 1) / 2, 1].astype(np.longdouble)
    gaps = nodes[:, None] - nodes + np.eye(stages + 1)
    derivative = gaps.prod(1)[:, None] / gaps.prod(1) / gaps
    derivative = (derivative - np.diag(derivative.sum(1)))[1:, 1:]
    sample = BarycentricInterpolator(nodes.astype(float), np.eye(stages + 1))(FRACTIONS)[:, 1:]

    state, pieces, n = np.array(problem.start, np.longdouble), [], len(problem.start)
    linear = np.kron(np.eye(n), derivative.astype(float))
    for start, end in itertools.pairwise(mesh.astype(np.longdouble)):
        step, change = end - start, np.zeros((n, stages), np.longdouble)
        times = start + step * nodes[1:]
        for _ in range(NEWTON_STEPS):
            y = state[:, None] + change
            residual = change @ derivative.T - step * np.array(problem.rhs(np, times, *y))
            nudged = y[:, None] + 1j * COMPLEX_STEP * np.eye(n)[..., None]
            partials = np.array(problem.rhs(np, times, *nudged)).imag * (step / COMPLEX_STEP)
            coupling = np.einsum("ijs,sr->isjr", partials.astype(float), np.eye(stages)).reshape(linear.shape)
            change -= np.linalg.solve(linear - coupling, residual.astype(float).ravel()).reshape(n, stages)
        pieces.append((state[:, None] + change @ sample.T).astype(float))
        state = state + change[:, -1]
    return np.hstack(pieces)


def _mesh(problem: Initial, leg: tuple[float, float]) -> np.ndarray:
    atol = MESH_RTOL * 1e-3 * min(abs(value) for value in problem.start if value)
    options = {"rtol": MESH_RTOL, "atol": atol, "max_step": abs(leg[1] - leg[0]) / LEAST_STEPS}
    return solve_ivp(lambda t, y: problem.rhs(math, t, *y), leg, problem.start, "Radau", **options).t


@functools.cache
def truth_of(problem: Initial) -> Truth:
    meshes = [_mesh(problem, leg) for leg in problem.legs]
    times = np.hstack([(mesh[:-1, None] + np.diff(mesh)[:, None] * FRACTIONS).ravel() for mesh in meshes])
    rough, fine = (np.hstack([_collocate(problem, mesh, stages) for mesh in meshes]) for stages in STAGES)
    times, first = np.unique(times.clip(*problem.span), return_index=True)
    accuracy = Truth(times, fine[:, first], problem.variables).error(rough[:, first])
    return Truth(times, fine[:, first], problem.variables, accuracy)
