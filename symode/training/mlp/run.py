"""What every schedule shares: the count of steps, the history, the reasons to stop, and the verdict."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from symode import failures
from symode.failures import Failure
from symode.networks.deep import DeepNetwork
from symode.training.gauss_newton import Descent, levenberg_marquardt
from symode.training.mlp.history import History, Watch
from symode.training.mlp.judge import Judge, Judgement
from symode.training.mlp.loss import Evaluation, Loss
from symode.training.mlp.marquardt import Marquardt
from symode.training.mlp.setup import Setup
from symode.training.outcome import Budget, Trained

# Steps between entries of the history at first; an entry costs about a third of a Gauss-Newton step.
_STRIDES = {"gauss-newton": 4, "adam": 20, "lbfgs": 5}
# A Gauss-Newton step costs about rows * weights * (rows + _ROW_OVERHEAD) + _STEP_OVERHEAD multiplications. Unless
# `steps` is given, a run may spend _WORK of them, which is under a minute. Counting work, not seconds, keeps the
# result of a seed the same on a busy machine.
_ROW_OVERHEAD, _STEP_OVERHEAD, _WORK = 300, 6e7, 1.2e12
# Above this error a curve is simply wrong.
_WRONG = 0.1


class Run:
    """One training run, which may try several networks and hands back the best."""

    def __init__(self, setup: Setup, tol: float, budget: Budget, watch: Watch | None) -> None:
        self.setup, self.tol, self.budget = setup, tol, budget
        self.judge = Judge(setup.model, tol, budget)
        self.history = History(watch, _STRIDES[setup.options.optimizer])
        self.generator = torch.Generator("cpu").manual_seed(setup.options.seed)
        self.steps, self.work = 0, 0.0
        self._best: tuple[Judgement, DeepNetwork, Tensor] | None = None

    def start(self) -> tuple[DeepNetwork, Tensor]:
        """An untrained network, which autograd may later meet, and its weights."""
        with torch.inference_mode(False):
            network = self.setup.network(self.generator)
        return network, network.flat_weights().detach().clone()

    def halted(self) -> Failure | None:
        """The reason to train no further, if there is one."""
        limit = self.setup.options.steps
        if limit is not None and self.steps >= limit:
            return failures.OUT_OF_STEPS.format(steps=limit)
        if limit is None and self.work > _WORK:
            return failures.OUT_OF_WORK.format(steps=self.steps)
        return self.budget.spent()

    def count(self, evaluation: Evaluation) -> None:
        """Notes a step that led to these residuals."""
        self.steps += 1
        if self.history.due(self.steps):
            self.history.record(self.steps, evaluation)

    def descend(
        self, loss: Loss, weights: Tensor, damping: float, trials: int, stop: Callable[[Marquardt], object]
    ) -> Descent[Tensor, Marquardt]:
        """Levenberg-Marquardt, charged to the run's work. `stop` sees each accepted step, and must count it."""
        rows = len(loss.term)
        cost = rows * len(weights) * (min(rows, len(weights)) + _ROW_OVERHEAD) + _STEP_OVERHEAD
        self.work += cost

        def accepted(reached: Marquardt) -> object:
            self.work += cost
            return stop(reached)

        linearise = partial(Marquardt, loss)
        return levenberg_marquardt(linearise, weights, tolerance=None, max_steps=trials, damping=damping, stop=accepted)

    def assess(self, evaluation: Evaluation) -> Judgement:
        """Judges the curve at these weights, and keeps it if it is the best so far."""
        network = evaluation.loss.network
        network.assign(evaluation.weights)
        judgement = self.judge(network.derivative)
        if self._best is None or _shortfall(judgement) <= _shortfall(self._best[0]):
            with torch.inference_mode(False):
                self._best = judgement, copy.deepcopy(network), evaluation.loss.collocation
        self.history.record(self.steps, evaluation)
        return judgement

    def outcome(self, advice: str) -> Trained:
        assert self._best, "no network was assessed"
        judgement, network, collocation = self._best
        failure = judgement.failure
        # Without an estimate, the cause lies in the problem and brings its own advice.
        if failure and math.isfinite(judgement.error):
            failure = replace(failure, advice=advice)
        if failure and (halt := self.halted()):
            failure = replace(failure, cause=halt.cause, finding=f"{halt}; {failure.finding}")
        details = {"steps": self.steps, "history": self.history.columns(), "collocation": collocation.tolist()}
        return Trained(
            network, self.setup.model.system.span, judgement.error, failure, judgement.trusted, details=details
        )


def _shortfall(judgement: Judgement) -> tuple[float, float]:
    """Orders curves by their error and, among those that are simply wrong, by how far they can be trusted."""
    start, end = judgement.trusted or (0.0, 0.0)
    return min(judgement.error, _WRONG), start - end
