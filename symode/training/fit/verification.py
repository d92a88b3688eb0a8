"""Solve the fitted equations to the tolerance, like any others, and check that the optimum is still one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch

from symode.compiler.runtime.columns import along_curve
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.fit import forward
from symode.training.fit.iterate import Iterate
from symode.training.fit.problem import FitProblem
from symode.training.fit.shooting import SingleShooting
from symode.training.fit.trajectory import Trajectory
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
    """Return what the solutions predict, (observations,), or None if they do not reach all the data."""
    predictions = []
    for experiment, solution in zip(problem.experiments, solutions, strict=True):
        start, end = solution.span
        for series in experiment.series:
            if series.times[0] < start or series.times[-1] > end:
                return None
            times = torch.tensor(series.times)
            values = along_curve(
                problem.model, solution.network.derivative, [series.expression], times, solution.parameters
            )
            predictions.append(to_numpy(values)[:, 0])
    return np.concatenate(predictions)


def _with_final_solutions(optimum: Iterate) -> tuple[Iterate, list[Trained]]:
    """Solve to the tolerance, and where that succeeds put the predictions of those solutions into the iterate."""
    solutions = solve_experiments(optimum.problem, optimum.unknowns, optimum.trajectories)
    predictions = predictions_of(optimum.problem, solutions)
    if predictions is None or any(solution.failure for solution in solutions):
        return optimum, solutions
    return replace(optimum, predictions=predictions), solutions


def verified(optimum: Iterate) -> tuple[Iterate, list[Trained]]:
    """Return the optimum as the final solutions have it, and those solutions. Raises Unsolvable."""
    optimum, solutions = _with_final_solutions(optimum)
    if optimum.is_optimum or any(solution.failure for solution in solutions):
        return optimum, solutions
    problem = optimum.problem
    accuracy = min(forward.accuracy_for(problem, optimum.predictions), problem.tol) / _TIGHTENING
    return _with_final_solutions(SingleShooting.continuing(optimum, accuracy).run())
