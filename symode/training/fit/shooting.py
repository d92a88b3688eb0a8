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
from symode.training.fit import forward
from symode.training.fit.iterate import MAX_ROUNDS, TARGET_DISTANCE, Iterate, descend, has_stalled, weighted_residuals
from symode.training.fit.problem import FitProblem
from symode.training.fit.sensitivities import sensitivities
from symode.training.fit.trajectory import Trajectory
from symode.training.gauss_newton import Step

_USUAL_ACCURACY = forward.LOOSEST_ACCURACY / 10
# Enough to tell a poor start.
_GLANCE_ACCURACY = 1e-2
# A trial without a solution counts as this many windows of work.
_WORK_OF_FAILURE = 100
# The shares of the observations that a growing horizon takes in, one after another.
_HORIZONS = (0.125, 0.25, 0.5)
# A descent that only prepares another stops this many standard errors from its optimum.
ROUGH_DISTANCE = 1.0


class _Trial:
    """Solutions at one set of unknowns. Their sensitivities are left until a step is asked for."""

    def __init__(self, problem: FitProblem, trajectories: list[Trajectory], unknowns: Array, sigmas: Array) -> None:
        self.problem = problem
        self.trajectories = trajectories
        self.unknowns = unknowns
        self.sigmas = sigmas
        self.cost = np.inf
        if trajectories:
            residuals = weighted_residuals(problem, unknowns, forward.predict(problem, trajectories, unknowns), sigmas)
            self.cost = float(residuals @ residuals)

    @cached_property
    def iterate(self) -> Iterate:
        if not np.isfinite(self.cost):
            raise Unsolvable(failures.PREDICTIONS_NOT_FINITE)
        predictions, jacobian = sensitivities(self.problem, self.trajectories, self.unknowns)
        if not (np.isfinite(predictions).all() and np.isfinite(jacobian).all()):
            raise Unsolvable(failures.NOT_SMOOTH_IN_UNKNOWNS)
        return Iterate(self.problem, self.trajectories, self.unknowns, predictions, jacobian, self.sigmas)

    def marquardt_step(self, damping: float) -> Step:
        change, gain = self.iterate.step(damping)
        moved = self.iterate.transform.moved(change)
        return Step(torch.as_tensor(self.unknowns - moved), self.iterate.distance, has_stalled(gain, damping))

    def improved_by(self, trial: Self) -> bool:
        return bool(trial.cost < self.cost)


class SingleShooting:
    """One descent from the unknowns `start`. Raises Unsolvable if the equations have no solution there.

    `sigmas` weight the observations at first, and by default follow from the start's residuals. `near` has an earlier
    solution of each experiment. `accuracy` is the local accuracy of the solutions.
    """

    def __init__(
        self,
        problem: FitProblem,
        start: Array,
        sigmas: Array | None = None,
        near: Sequence[Trajectory] | None = None,
        accuracy: float = _USUAL_ACCURACY,
    ) -> None:
        self.problem = problem
        self._accuracy = accuracy
        # The windows of all solutions so far.
        self._work = 0
        trajectories = self._solve(start, near)
        if sigmas is None:
            sigmas = problem.noise.rough_sigmas(forward.predict(problem, trajectories, start))
        self._accepted = _Trial(problem, trajectories, start, sigmas)

    @classmethod
    def continuing(cls, iterate: Iterate, accuracy: float = _USUAL_ACCURACY) -> Self:
        """Start where another descent left off."""
        return cls(iterate.problem, iterate.unknowns, iterate.sigmas, iterate.trajectories, accuracy)

    @property
    def iterate(self) -> Iterate:
        """The last accepted iterate, which at first is the start. Raises Unsolvable if it is not finite."""
        return self._accepted.iterate

    @property
    def unexplained(self) -> float:
        """The share of the data's variation that the last accepted iterate leaves. It needs no sensitivities."""
        return self._accepted.cost / (self.problem.observed.variation(self._accepted.sigmas) or np.nan)

    def run(self, target: float = TARGET_DISTANCE, max_work: float = np.inf) -> Iterate:
        """Descend to within `target` standard errors of an optimum, and return the last iterate.

        The descent ends sooner once its solutions add up to `max_work` windows.
        """

        def accept(trial: _Trial) -> bool:
            self._accepted = trial
            self.problem.checkpoint.save(trial.trajectories, trial.unknowns)
            return self._work > max_work

        for _ in range(MAX_ROUNDS):
            descend(self._linearise, torch.as_tensor(self._accepted.unknowns), target, accept)
            reached = self.iterate
            if target > TARGET_DISTANCE or self._work > max_work or (sigmas := reached.better_sigmas()) is None:
                break
            self._accepted = _Trial(self.problem, reached.trajectories, reached.unknowns, sigmas)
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
        if np.array_equal(unknowns, self._accepted.unknowns):
            return self._accepted
        try:
            trajectories = self._solve(unknowns, self._accepted.trajectories) if np.isfinite(unknowns).all() else []
        except Unsolvable:
            trajectories = []
            self._work += _WORK_OF_FAILURE
        problem.check_budget()
        return _Trial(problem, trajectories, unknowns, self._accepted.sigmas)


def fits_poorly_early(problem: FitProblem, unknowns: Array) -> bool:
    """Say whether the first observations are missed by more than the data vary, which takes only a short solve."""
    if not problem.is_initial_value:
        return False
    observed = problem.observed
    early = problem.until(np.quantile(np.concatenate([series.times for series in observed.series]), _HORIZONS[0]))
    try:
        curves = [forward.solve(early, own, unknowns, _GLANCE_ACCURACY, None) for own in early.experiments]
    except Unsolvable:
        return True
    misses = forward.predict(early, curves, unknowns) - early.observed.values
    sigmas = problem.noise.balanced_sigmas()
    by_column = np.bincount(observed.columns, sigmas) / np.bincount(observed.columns)
    return bool(np.mean((misses / by_column[early.observed.columns]) ** 2) > observed.variation(sigmas) / len(observed))


def grow_horizon(problem: FitProblem, unknowns: Array, max_work: float) -> Array:
    """Fit ever more of the span, each part from the optimum of the last, and return the unknowns for the whole.

    A short span has fewer local minima, since a solution has less time to run out of phase. Raises Unsolvable.
    """
    times = np.concatenate([series.times for series in problem.observed.series])
    for end in np.quantile(times, _HORIZONS):
        early = problem.until(end)
        if len(early.observed) > 2 * len(unknowns):
            shooting = SingleShooting(early, unknowns, early.noise.balanced_sigmas(), accuracy=forward.LOOSEST_ACCURACY)
            unknowns = shooting.run(ROUGH_DISTANCE, max_work / (len(_HORIZONS) + 1)).unknowns
    return unknowns
