"""Solve the fitted equations to the tolerance, like any others, and check that the optimum is still one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
import torch

from symode.compiler.runtime.columns import along_curve
from symode.system.records import Array
from symode.training.fit.descent import forward
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem
from symode.training.outcome import Trained
from symode.training.solve import solve_member

# If the final solutions move the optimum, it is sought again on solutions that are this much more accurate.
_TIGHTENING = 100


def solve_experiments(problem: FitProblem, unknowns: Array, near: Sequence[Trajectory] = ()) -> list[Trained]:
    """Solve each experiment, with its own estimate of the error. `near` keeps a boundary problem on its branch."""
    solutions = []
    for experiment, trajectory in zip_longest(problem.experiments, near):
        network = trajectory.network() if trajectory and not problem.is_initial_value else None
        parameters = problem.parameters(experiment, unknowns)
        solutions.append(solve_member(problem.model, problem.tol, problem.budget, parameters, network))
    return solutions


def predictions_of(problem: FitProblem, solutions: Sequence[Trained]) -> Array | None:
    """Return what the solutions predict, or None if they do not reach all the data. Conditions count as met."""
    predictions = []
    for experiment, solution in zip(problem.experiments, solutions, strict=True):
        start, end = solution.span
        if any(series.times[0] < start or series.times[-1] > end for series in experiment.series):
            return None
        device = next(chain(solution.network.buffers(), solution.network.parameters())).device
        wanted = [(series.expression, series.times) for series in experiment.series]
        wanted += [(series.scale, series.times) for series in experiment.series if series.scale is not None]
        for expression, times in wanted:
            at = torch.tensor(times, device=device)
            values = along_curve(problem.model, solution.network.derivative, [expression], at, solution.parameters)
            predictions.append(values.numpy(force=True)[:, 0])
        predictions.append(np.zeros(len(problem.model.surplus)))
    return problem.observed.in_order(predictions)


def _with_final_solutions(optimum: Iterate) -> tuple[Iterate, list[Trained]]:
    """Solve to the tolerance, and where that succeeds put the predictions of those solutions into the iterate."""
    solutions = solve_experiments(optimum.problem, optimum.unknowns, optimum.trajectories)
    predictions = predictions_of(optimum.problem, solutions)
    if predictions is None or any(solution.failure for solution in solutions):
        return optimum, solutions
    return replace(optimum, predictions=predictions), solutions


def _meeting_conditions(optimum: Iterate) -> Iterate:
    """Charge ever more for missing the surplus conditions, until the optimum meets them. Raises Unsolvable."""
    problem = optimum.problem
    sizes = np.tile(problem.sizes.conditions, len(problem.experiments))
    accuracy = problem.tol / _TIGHTENING
    while problem.model.surplus and problem.slack > problem.tol:
        optimum = SingleShooting(problem, optimum.unknowns, optimum.trajectories, accuracy).run()
        if (np.abs(optimum.predictions[problem.observed.condition_rows]) < problem.tol * sizes / 10).all():
            break
        problem = replace(problem, slack=problem.slack / 10)
    return optimum


def verified(optimum: Iterate) -> tuple[Iterate, list[Trained]]:
    """Return the optimum as the final solutions have it, and those solutions. Raises Unsolvable."""
    optimum, solutions = _with_final_solutions(_meeting_conditions(optimum))
    if optimum.is_optimum or any(solution.failure for solution in solutions):
        return optimum, solutions
    problem = optimum.problem
    accuracy = min(forward.accuracy_for(problem, optimum.predictions), problem.tol) / _TIGHTENING
    return _with_final_solutions(SingleShooting.continuing(optimum, accuracy).run())
