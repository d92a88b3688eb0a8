"""The forward problem: solve the equations for given values of the unknowns, and predict the observations."""

from collections.abc import Sequence

import numpy as np

from symode import failures
from symode.compiler.runtime.start import initial_jets
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.system.records import Array, Experiment
from symode.training.bvp.solver import BoundarySolver
from symode.training.bvp.starts import Candidate
from symode.training.collocation import mesh
from symode.training.collocation.scheme import scheme_for
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March

# A trial that needs this many times the windows of the last solution, and this many more, is too far off to pursue.
_WINDOW_GROWTH = 4
_SPARE_WINDOWS = 100
# Before there is a last solution, it counts as having this many windows and one for each row of data or input.
_FIRST_WINDOWS = 100
_NODES = 16
# The local accuracy of curves: as a share of the standard error of the data's mean, and at the loosest.
_SHARE_OF_NOISE = 2e-3
LOOSEST_ACCURACY = 1e-5


def max_windows(before: float) -> float:
    """Return the most windows that a solution may have, if the last one had `before`."""
    return _SPARE_WINDOWS + _WINDOW_GROWTH * before


def first_window_limit(problem: FitProblem, experiment: Experiment) -> float:
    """Return the most windows that a solution may have, if there is no last one."""
    rows = [len(series.times) for series in experiment.series]
    rows += [len(measured.times) for measured in problem.model.system.inputs]
    return max_windows(_FIRST_WINDOWS + max(rows))


def accuracy_for(problem: FitProblem, predictions: Array) -> float:
    """Choose the local accuracy at which the curves' own error does not move the optimum."""
    observed = problem.observed
    error_of_mean = np.sqrt(np.mean((observed.misses(predictions) / observed.magnitudes) ** 2) / len(observed))
    return float(np.clip(_SHARE_OF_NOISE * error_of_mean, min(problem.tol / 10, LOOSEST_ACCURACY), LOOSEST_ACCURACY))


def solve(
    problem: FitProblem, experiment: Experiment, unknowns: Array, accuracy: float, near: Trajectory | Network | None
) -> Trajectory:
    """Solve one experiment as far as its data reach, to a local accuracy. Raises Unsolvable.

    `near` is an earlier solution. It limits the windows, and keeps a boundary problem on its branch.
    """
    if isinstance(near, Trajectory):
        window_limit = max_windows(near.windows)
    elif near is None:
        window_limit = first_window_limit(problem, experiment)
    else:
        window_limit = np.inf
    parameters = problem.parameters(experiment, unknowns)
    if problem.is_initial_value:
        return _march(problem, experiment, parameters, accuracy, window_limit)
    return _solve_boundary(problem, experiment, parameters, accuracy, window_limit, near)


def last_time(problem: FitProblem, experiment: Experiment) -> float:
    """Return the time up to which an experiment's observations and the surplus conditions need its solution."""
    samples = [sample for condition in problem.model.surplus for sample in condition.samples]
    times = [sample.start if sample.end is None else sample.end for sample in samples]
    return float(max([*times, *(series.times[-1] for series in experiment.series)]))


def _march(
    problem: FitProblem, experiment: Experiment, parameters: Array, accuracy: float, window_limit: float
) -> Trajectory:
    model = problem.model
    scheme = scheme_for(model, _NODES, True)
    start, end = model.system.span
    last = last_time(problem, experiment)
    span = start, last if last > start else end
    march = March(scheme, parameters, initial_jets(model, parameters), span, Accuracy(accuracy, problem.floor))
    for _ in march.windows(problem.budget):
        if len(march.states) > window_limit:
            raise Unsolvable(failures.MORE_DETAIL_THAN_DATA)
    if march.failure or march.time < last - problem.overshoot * (last - start):
        raise Unsolvable(march.failure or failures.STOPS_BEFORE_DATA)
    curve = march.piecewise()
    if march.time < last:
        # The instant of the stop has no length to extrapolate from.
        curve = curve.part(0, int(np.searchsorted(curve.edges, march.time)))
    return Trajectory(scheme, curve, experiment)


def _solve_boundary(
    problem: FitProblem,
    experiment: Experiment,
    parameters: Array,
    accuracy: float,
    window_limit: float,
    near: Trajectory | Network | None,
) -> Trajectory:
    solver = BoundarySolver(problem.model, problem.budget)
    if isinstance(near, Trajectory):
        shape = mesh.shape_of(near.scheme, near.piecewise)
        start = Candidate(mesh.resample(solver.scheme, shape, near.piecewise.edges), parameters)
    else:
        start = solver.rough_solution(parameters, near)
    curve = solver.solve_from(start, accuracy, max_edges=int(min(window_limit, solver.max_edges)))
    if curve is None or not curve.resolved:
        raise Unsolvable(failures.NO_NEARBY_SOLUTION)
    return Trajectory(solver.scheme, curve.piecewise, experiment)


def predict(problem: FitProblem, trajectories: Sequence[Trajectory], unknowns: Array) -> Array:
    """Return what the curves predict for their experiments, (predictions,)."""
    pieces = []
    for trajectory in trajectories:
        parameters = problem.parameters(trajectory.experiment, unknowns)
        pieces += [rows.values for rows in trajectory.prediction_rows(trajectory.piecewise, parameters)]
    return problem.observed.in_order(pieces)
