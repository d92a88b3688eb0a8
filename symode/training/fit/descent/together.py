"""Single shooting from many starts in step, so that each round of trials is one batch."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent import forward
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.curvature import Curvature
from symode.training.fit.descent.iterate import FIRST_DAMPING, TARGET_DISTANCE, Iterate, Point, has_stalled
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.descent.valley import finished
from symode.training.fit.problem import FitProblem
from symode.training.gauss_newton import next_damping

_MAX_ROUNDS = 60
# One slow member holds up all. It may try this many windows, and the marches of all rounds together this many.
_MAX_TRIES = 120
_MAX_WORK = 1500
# After every so many rounds, half of the descents that are still under way are dropped, down to the last few.
_ROUNDS_PER_HALVING = 8
_ALWAYS_KEPT = 4
# Or a descent is dropped if, at its pace over the last few rounds, it would need so many more to pass the best.
_RECENT_ROUNDS = 5
_PATIENCE = 30
ROUGH_TARGET = 2e-2
# Within this many standard errors, a batch and single solves agree on an optimum.
_SAME = 3e-3


def deviances(batch: Batch, problem: FitProblem, candidates: Array) -> Array:
    """Return the objective of `problem`, which has the batch's data, at each of the candidates."""
    predictions = batch.predictions(batch.solve(candidates, forward.LOOSEST_ACCURACY, _MAX_TRIES), len(candidates))
    return np.array([Point(problem, [], *pair).deviance for pair in zip(candidates, predictions, strict=True)])


def iterates_at(
    batch: Batch,
    problem: FitProblem,
    trials: Array,
    to_beat: Array | float = np.inf,
    accuracy: float = forward.LOOSEST_ACCURACY,
    tries: int = _MAX_TRIES,
) -> list[Iterate | None]:
    """Return an iterate for each trial whose deviance is below its entry of `to_beat`. They have no trajectories."""
    solved = batch.solve(np.nan_to_num(trials), accuracy, tries)
    predictions = batch.predictions(solved, len(trials))
    points = [Point(problem, [], *pair) for pair in zip(trials, predictions, strict=True)]
    is_better = np.array([point.deviance for point in points]) < to_beat
    jacobians = batch.jacobians(solved, is_better)
    is_better &= np.isfinite(jacobians).all((1, 2)) & np.isfinite(trials).all(1)
    return [
        Iterate.at(point, problem.by_all_unknowns(jacobian)) if better else None
        for point, jacobian, better in zip(points, jacobians, is_better, strict=True)
    ]


class Descents:
    """Levenberg-Marquardt from each of the starts (starts, unknowns), on solutions of a local `accuracy`.

    Attributes:
        iterates: The last iterate of each, or None where the equations had no solution.
    """

    def __init__(
        self,
        batch: Batch,
        problem: FitProblem,
        starts: Array,
        accuracy: float = forward.LOOSEST_ACCURACY,
        tries: int = _MAX_TRIES,
    ) -> None:
        self._batch = batch
        self._solving = accuracy, tries
        self.iterates = iterates_at(batch, problem, starts, np.inf, *self._solving)
        self._begin(problem)

    def _begin(self, problem: FitProblem) -> None:
        self._problem = problem
        self._dampings = np.full(len(self.iterates), FIRST_DAMPING)
        self._curvatures = [Curvature(len(problem.unknowns)) for _ in self.iterates]
        self._going = {index: iterate for index, iterate in enumerate(self.iterates) if iterate}
        # The deviances (starts,) before each round.
        self._history: list[Array] = []

    def turn_to(self, problem: FitProblem) -> None:
        """Let all go on with another objective for the same data, where that has a value."""
        turned = [own and replace(own, problem=problem) for own in self.iterates]
        self.iterates = [own if own and np.isfinite(own.deviance) else None for own in turned]
        self._begin(problem)

    def run(self, target: float, max_rounds: int, prune: Callable[[], None] | None = None) -> None:
        """Descend to within `target` standard errors of each optimum. `prune` is called before each round."""
        for _ in range(max_rounds):
            self._history.append(np.array([own.deviance if own else np.inf for own in self.iterates]))
            if prune:
                prune()
            if not self._round(target):
                return

    def _round(self, target: float) -> bool:
        """Try a step in each descent that has not ended, and say whether there was any."""
        least = self._history[-1].min()
        steps = {}
        for index, iterate in self._going.items():
            change, gain = iterate.step(self._dampings[index], curvature=self._curvatures[index].root)
            # One that cannot come first has only to be told from other optima.
            own_target = target if iterate.deviance < least + 1 else max(target, ROUGH_TARGET)
            if (gain > own_target or iterate.distance > own_target) and not has_stalled(gain, self._dampings[index]):
                steps[index] = change, gain
        self._going = {index: self._going[index] for index in steps}
        if not steps:
            return False
        trials = np.array([self._going[index].transform.moved(change) for index, (change, _) in steps.items()])
        results = iterates_at(self._batch, self._problem, trials, self._history[-1][list(steps)], *self._solving)
        for (index, step), result in zip(steps.items(), results, strict=True):
            self._dampings[index] = next_damping(self._dampings[index], accepted=result is not None)
            self._curvatures[index].learn(self._going[index], result)
            if result is None:
                self._dampings[index] = max(self._dampings[index], self._going[index].damping_to_shorten(*step))
            self.iterates[index] = self._going[index] = result or self._going[index]
        return True

    def keep_best(self, count: int, also: int | None = None) -> None:
        """End all descents but the `count` that are lowest, of which the one numbered `also` counts as the first."""
        ranked = sorted(self._going.items(), key=lambda item: (item[0] != also, item[1].deviance))
        self._going = dict(ranked[:count])

    def halving(self) -> Callable[[], None]:
        """Return the pruning that drops the worse half from time to time, but never the first descent."""
        max_work = self._batch.work + _MAX_WORK

        def prune() -> None:
            if self._batch.work > max_work:
                self.keep_best(0)
            elif len(self._history) % _ROUNDS_PER_HALVING == 0:
                self.keep_best(max(len(self._going) // 2, _ALWAYS_KEPT), also=0)

        return prune

    def catching_up(self, margin: float, max_effort: float = np.inf, record: float = np.inf) -> Callable[[], None]:
        """Return the pruning that drops those that are too slow to get a `margin` below the best deviance.

        Once the effort is spent, only the best goes on, and only if it may beat the `record`.
        """

        def prune() -> None:
            if len(self._history) <= _RECENT_ROUNDS:
                return
            now = self._history[-1]
            pace = (self._history[-1 - _RECENT_ROUNDS] - now) / _RECENT_ROUNDS
            is_spent = self._batch.effort > max_effort
            is_hopeless = _PATIENCE * pace < now - now.min(initial=record if is_spent else np.inf) + margin
            self._going = {index: iterate for index, iterate in self._going.items() if not is_hopeless[index]}
            if is_spent:
                self.keep_best(max(len(self._going) * 2 // 3, 1))

        return prune


def descend_together(
    batch: Batch, problem: FitProblem, starts: Array, target: float = TARGET_DISTANCE
) -> list[Iterate | None]:
    """Descend from each start (starts, unknowns) to within `target` standard errors, unless it is among the worse.

    Return the last iterate of each, or None where the equations had no solution. The first is never dropped.
    """
    descents = Descents(batch, problem, starts)
    descents.run(target, _MAX_ROUNDS, descents.halving())
    return descents.iterates


def with_trajectories(iterate: Iterate, *, is_polished: bool = False) -> Iterate:
    """Solve the experiments singly at a result of a batch, and go on to the optimum if that shows it not to be one.

    A result `is_polished` if further steps had ceased to gain. It may then lie in a flat valley.
    """
    shooting = SingleShooting(iterate.problem, iterate.unknowns)
    solved = replace(iterate, trajectories=shooting.point.trajectories, predictions=shooting.point.predictions)
    is_same = iterate.distance_to(solved.predictions) < _SAME and solved.distance < _SAME
    return solved if is_same or (is_polished and solved.is_optimum) else finished(shooting)
