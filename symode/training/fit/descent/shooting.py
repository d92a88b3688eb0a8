"""Single shooting: Levenberg-Marquardt in the unknowns alone, with the equations solved for every trial."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.fit.descent import forward
from symode.training.fit.descent.curvature import Curvature
from symode.training.fit.descent.iterate import TARGET_DISTANCE, Iterate, Point, descend, has_stalled
from symode.training.fit.descent.sensitivities import sensitivities
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem
from symode.training.gauss_newton import Correction, Ending

_USUAL_ACCURACY = forward.LOOSEST_ACCURACY / 10
# Enough to tell a poor start.
_GLANCE_ACCURACY = 1e-2
# A trial without a solution counts as this many windows of work.
_WORK_OF_FAILURE = 100
# The shares of the observations that a growing horizon takes in, one after another.
_HORIZONS = (0.125, 0.25, 0.5)
# A descent that only prepares another stops this many standard errors from its optimum.
ROUGH_DISTANCE = 1.0
# At an optimum, a descent ends once so many accepted steps have lowered the deviance by less than this in all.
_CRAWLING_STEPS = 5
_CRAWLING_GAIN = 2e-4


class _Trial:
    """Solutions at one set of unknowns, if there are any. Their sensitivities are left until a step is asked for."""

    def __init__(
        self, problem: FitProblem, trajectories: list[Trajectory], unknowns: Array, curvature: Curvature
    ) -> None:
        self._curvature = curvature
        predictions = np.full(problem.observed.prediction_count, np.nan)
        if trajectories:
            predictions = forward.predict(problem, trajectories, unknowns)
        self.point = Point(problem, trajectories, unknowns, predictions)
        self.deviance = self.point.deviance if np.isfinite(predictions).all() else np.inf

    @cached_property
    def iterate(self) -> Iterate:
        point = self.point
        if not np.isfinite(point.predictions).all():
            raise Unsolvable(failures.PREDICTIONS_NOT_FINITE)
        if not np.isfinite(self.deviance):
            raise Unsolvable(point.problem.impossible(point.outputs))
        predictions, jacobian = sensitivities(point.problem, point.trajectories, point.unknowns)
        if not (np.isfinite(predictions).all() and np.isfinite(jacobian).all()):
            raise Unsolvable(failures.NOT_SMOOTH_IN_UNKNOWNS)
        return Iterate(point.problem, point.trajectories, point.unknowns, predictions, jacobian)

    def marquardt_step(self, damping: float) -> Correction:
        change, gain = self.iterate.step(damping, curvature=self._curvature.root)
        moved = self.iterate.transform.moved(change)
        return Correction(
            torch.as_tensor(self.point.unknowns - moved), self.iterate.distance, has_stalled(gain, damping)
        )

    def improved_by(self, trial: Self) -> bool:
        is_better = bool(trial.deviance < self.deviance)
        self._curvature.learn(self.iterate, trial.iterate if is_better else None)
        return is_better


class SingleShooting:
    """One descent from the unknowns `start`. Raises Unsolvable if the equations have no solution there.

    `near` has an earlier solution of each experiment. `accuracy` is the local accuracy of the solutions.
    """

    def __init__(
        self,
        problem: FitProblem,
        start: Array,
        near: Sequence[Trajectory] | None = None,
        accuracy: float = _USUAL_ACCURACY,
    ) -> None:
        self.problem = problem
        self._accuracy = accuracy
        # The windows of all solutions so far.
        self._work = 0
        self._curvature = Curvature(len(start))
        self._accepted = _Trial(problem, self._solve(start, near), start, self._curvature)
        # Whether a run has ended for another reason than its limit of work.
        self.is_done = False

    @classmethod
    def continuing(cls, iterate: Iterate, accuracy: float = _USUAL_ACCURACY) -> Self:
        """Start where another descent left off."""
        return cls(iterate.problem, iterate.unknowns, iterate.trajectories, accuracy)

    @property
    def iterate(self) -> Iterate:
        """The last accepted iterate, which at first is the start. Raises Unsolvable if it is not finite."""
        return self._accepted.iterate

    @property
    def point(self) -> Point:
        """The same without its sensitivities."""
        return self._accepted.point

    def run(self, target: float = TARGET_DISTANCE, max_work: float = np.inf) -> Iterate:
        """Descend to within `target` standard errors of an optimum, and return the last iterate.

        The descent ends sooner once its solutions add up to `max_work` windows.
        """
        deviances = [np.inf] * _CRAWLING_STEPS

        def accept(trial: _Trial) -> bool:
            self._accepted = trial
            self.problem.checkpoint.save(trial.point.trajectories, trial.point.unknowns, is_solution=True)
            deviances.append(trial.deviance)
            gain = deviances[-1 - _CRAWLING_STEPS] - trial.deviance
            self.is_done = gain < _CRAWLING_GAIN and trial.iterate.is_optimum
            return self.is_done or self._work > max_work

        descent = descend(self._linearise, torch.as_tensor(self.point.unknowns), target, accept)
        self.is_done |= descent.ending is not Ending.STOPPED
        return self.iterate

    def _solve(self, unknowns: Array, near: Sequence[Trajectory] | None) -> list[Trajectory]:
        problem = self.problem
        trajectories = []
        for index, experiment in enumerate(problem.experiments):
            earlier = near[index] if near else None
            trajectories.append(forward.solve(problem, experiment, unknowns, self._accuracy, earlier))
        self._work += sum(trajectory.windows for trajectory in trajectories)
        return trajectories

    def _linearise(self, moved: Tensor) -> _Trial:
        problem = self.problem
        unknowns = np.clip(to_numpy(moved), problem.low, problem.high)
        if np.array_equal(unknowns, self.point.unknowns):
            return self._accepted
        try:
            trajectories = self._solve(unknowns, self.point.trajectories) if np.isfinite(unknowns).all() else []
        except Unsolvable:
            trajectories = []
            self._work += _WORK_OF_FAILURE
        problem.check_budget()
        return _Trial(problem, trajectories, unknowns, self._curvature)


def fits_poorly_early(problem: FitProblem, unknowns: Array) -> bool:
    """Say whether the first observations are missed by more than the data vary, which takes only a short solve."""
    if not problem.is_initial_value:
        return False
    observed = problem.observed
    end = np.quantile(observed.times, _HORIZONS[0])
    early = problem.until(end)
    try:
        curves = [forward.solve(early, own, unknowns, _GLANCE_ACCURACY, None) for own in early.experiments]
    except Unsolvable:
        return True
    sigmas = problem.balanced_sigmas
    lengths = [len(series.times) for series in early.observed.series]
    early_sigmas = np.concatenate([own[:count] for own, count in zip(observed.by_series(sigmas), lengths, strict=True)])
    misses = early.observed.misses(forward.predict(early, curves, unknowns))
    return bool(np.mean((misses / early_sigmas) ** 2) > observed.variation(sigmas) / len(observed))


def grow_horizon(problem: FitProblem, unknowns: Array, max_work: float) -> Array:
    """Fit ever more of the span, each part from the optimum of the last, and return the unknowns for the whole.

    A short span has fewer local minima, since a solution has less time to run out of phase. Raises Unsolvable.
    """
    for end in np.quantile(problem.observed.times, _HORIZONS):
        early = problem.until(end)
        if len(early.observed) > 2 * len(unknowns):
            shooting = SingleShooting(early.balanced, unknowns, accuracy=forward.LOOSEST_ACCURACY)
            unknowns = shooting.run(ROUGH_DISTANCE, max_work / (len(_HORIZONS) + 1)).unknowns
    return unknowns
