"""Single shooting from many starts in step, so that each round of trials is one batch."""

from dataclasses import replace

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent import forward
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.iterate import FIRST_DAMPING, TARGET_DISTANCE, Iterate, Point, has_stalled
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.problem import FitProblem
from symode.training.gauss_newton import next_damping

_MAX_ROUNDS = 60
# One slow member holds up all. It may try this many windows, and the marches of all rounds together this many.
_MAX_TRIES = 120
_MAX_WORK = 1500
# After every so many rounds, half of the descents that are still under way are dropped, down to the last few.
_ROUNDS_PER_HALVING = 8
_ALWAYS_KEPT = 4
_ROUGH_TARGET = 2e-2
# Within this many standard errors, a batch and single solves agree on an optimum.
_SAME = 3e-3


def deviances(batch: Batch, problem: FitProblem, candidates: Array) -> Array:
    """Return the objective of `problem`, which has the batch's data, at each of the candidates."""
    predictions = batch.predictions(batch.solve(candidates, forward.LOOSEST_ACCURACY, _MAX_TRIES), len(candidates))
    return np.array([Point(problem, [], *pair).deviance for pair in zip(candidates, predictions, strict=True)])


def iterates_at(
    batch: Batch, problem: FitProblem, trials: Array, to_beat: Array | float = np.inf
) -> list[Iterate | None]:
    """Return an iterate for each trial whose deviance is below its entry of `to_beat`. They have no trajectories."""
    solved = batch.solve(np.nan_to_num(trials), forward.LOOSEST_ACCURACY, _MAX_TRIES)
    predictions = batch.predictions(solved, len(trials))
    points = [Point(problem, [], *pair) for pair in zip(trials, predictions, strict=True)]
    is_better = np.array([point.deviance for point in points]) < to_beat
    jacobians = batch.jacobians(solved, is_better)
    is_better &= np.isfinite(jacobians).all((1, 2)) & np.isfinite(trials).all(1)
    return [
        Iterate(problem, [], point.unknowns, point.predictions, problem.by_all_unknowns(jacobian)) if better else None
        for point, jacobian, better in zip(points, jacobians, is_better, strict=True)
    ]


def descend_together(
    batch: Batch, problem: FitProblem, starts: Array, target: float = TARGET_DISTANCE
) -> list[Iterate | None]:
    """Run Levenberg-Marquardt from each start (starts, unknowns), to within `target` standard errors of its optimum.

    Return the last iterate of each, or None where the equations had no solution. The first is never dropped.
    """
    work_before = batch.work
    iterates = iterates_at(batch, problem, starts)
    dampings = np.full(len(starts), FIRST_DAMPING)
    going = {index: iterate for index, iterate in enumerate(iterates) if iterate}
    for rounds in range(1, _MAX_ROUNDS + 1):
        if rounds % _ROUNDS_PER_HALVING == 0:
            ranked = sorted(going.items(), key=lambda item: (item[0] > 0, item[1].deviance))
            going = dict(ranked[: max(len(going) // 2, _ALWAYS_KEPT)])
        least = min((iterate.deviance for iterate in iterates if iterate), default=np.inf)
        trials = {}
        for index, iterate in going.items():
            change, gain = iterate.step(dampings[index])
            # One that cannot come first has only to be told from other optima.
            own_target = target if iterate.deviance < least + 1 else max(target, _ROUGH_TARGET)
            if max(gain, iterate.distance) > own_target and not has_stalled(gain, dampings[index]):
                trials[index] = iterate.transform.moved(change)
        if not trials or batch.work > work_before + _MAX_WORK:
            break
        going = {index: going[index] for index in trials}
        to_beat = np.array([iterate.deviance for iterate in going.values()])
        results = iterates_at(batch, problem, np.array(list(trials.values())), to_beat)
        for index, result in zip(trials, results, strict=True):
            dampings[index] = next_damping(dampings[index], accepted=result is not None)
            iterates[index] = going[index] = result or going[index]
    return iterates


def with_trajectories(iterate: Iterate) -> Iterate:
    """Solve the experiments singly at a result of a batch, and go on to the optimum if that shows it not to be one."""
    shooting = SingleShooting(iterate.problem, iterate.unknowns)
    solved = replace(iterate, trajectories=shooting.point.trajectories, predictions=shooting.point.predictions)
    is_same = iterate.distance_to(solved.predictions) < _SAME and solved.distance < _SAME
    return solved if is_same else shooting.run()
