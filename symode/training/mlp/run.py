"""What both schedules share: the count of steps, the history, the reasons to stop, and the best network so far."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from symode import failures
from symode.failures import Failure
from symode.networks.deep import DeepNetwork
from symode.training.gauss_newton import Descent, levenberg_marquardt
from symode.training.mlp.history import History, Monitor
from symode.training.mlp.judge import Judge, Judgement
from symode.training.mlp.loss import Evaluation, Loss
from symode.training.mlp.marquardt import LossLinearisation, remembering
from symode.training.mlp.setup import Setup
from symode.training.outcome import Budget, Trained

# Steps between entries of the history at first; an entry costs about a third of a Gauss-Newton step.
_HISTORY_STRIDES = {"gauss-newton": 4, "adam": 20, "lbfgs": 5}
# A Gauss-Newton step costs about rows * weights * (rows + _ROW_OVERHEAD) + _STEP_OVERHEAD multiplications.
_ROW_OVERHEAD = 300
_STEP_OVERHEAD = 6e7
# Unless `steps` is given, a run may spend this many, which is under a minute. Counting work, not seconds, keeps the
# result of a seed the same on a busy machine.
_MAX_WORK = 1.2e12
# Above this error a curve is simply wrong.
_WRONG_ERROR = 0.1


@dataclass(frozen=True)
class DeepFindings:
    """What training a deep network adds to the report."""

    steps: int
    # The step numbers, and each loss term at them.
    history: dict[str, list[float]]
    # The collocation points of the network that is handed back.
    collocation: list[float]

    def report_entries(self) -> dict[str, object]:
        return asdict(self)


class _Candidate(NamedTuple):
    judgement: Judgement
    network: DeepNetwork
    collocation: Tensor


class Run:
    """One training run, which may try several networks and hands back the best."""

    def __init__(self, setup: Setup, tol: float, budget: Budget, monitor: Monitor | None) -> None:
        self.setup = setup
        self.tol = tol
        self.budget = budget
        self.history = History(monitor, _HISTORY_STRIDES[setup.options.optimizer])
        self.steps = 0
        self._judge = Judge(setup.model, tol, budget)
        self._generator = torch.Generator("cpu").manual_seed(setup.options.seed)
        self._work = 0.0
        self._best: _Candidate | None = None

    def new_network(self) -> tuple[DeepNetwork, Tensor]:
        """Make an untrained network, which autograd may later meet, and return it with a copy of its weights."""
        with torch.inference_mode(False):
            network = self.setup.network(self._generator)
        return network, network.flat_weights().detach().clone()

    def halted(self) -> Failure | None:
        """Return the reason to train no further, if there is one."""
        limit = self.setup.options.steps
        if limit is not None and self.steps >= limit:
            return failures.OUT_OF_STEPS.format(steps=limit)
        if limit is None and self._work > _MAX_WORK:
            return failures.OUT_OF_WORK.format(steps=self.steps)
        return self.budget.spent()

    def count_step(self, evaluation: Evaluation) -> None:
        """Count a step that led to these residuals."""
        self.steps += 1
        if self.history.is_due(self.steps):
            self.history.record(self.steps, evaluation)

    def descend(
        self, loss: Loss, weights: Tensor, damping: float, trials: int, stop: Callable[[LossLinearisation], object]
    ) -> Descent[Tensor, LossLinearisation]:
        """Run Levenberg-Marquardt, charged to the run's work. `stop` sees each accepted step, and must count it."""
        rows = len(loss.term)
        cost = rows * len(weights) * (min(rows, len(weights)) + _ROW_OVERHEAD) + _STEP_OVERHEAD
        self._work += cost

        def accepted(reached: LossLinearisation) -> object:
            self._work += cost
            return stop(reached)

        linearise = partial(LossLinearisation, remembering(loss))
        return levenberg_marquardt(linearise, weights, tolerance=None, max_steps=trials, damping=damping, stop=accepted)

    def assess(self, evaluation: Evaluation) -> Judgement:
        """Estimate the error of the curve at these weights, and keep the curve if it is the best so far."""
        network = evaluation.loss.network
        network.assign(evaluation.weights)
        judgement = self._judge(network.derivative)
        if self._best is None or _rank(judgement) <= _rank(self._best.judgement):
            with torch.inference_mode(False):
                self._best = _Candidate(judgement, copy.deepcopy(network), evaluation.loss.collocation)
        self.history.record(self.steps, evaluation)
        return judgement

    def outcome(self, advice: str) -> Trained:
        """Hand back the best network. `advice` goes with the failure, if its error is too large."""
        assert self._best, "no network was assessed"
        judgement, network, collocation = self._best
        failure = judgement.failure
        # Without an estimate, the cause lies in the problem and brings its own advice.
        if failure and math.isfinite(judgement.error):
            failure = replace(failure, advice=advice)
        if failure and (halt := self.halted()):
            failure = replace(failure, cause=halt.cause, finding=f"{halt}; {failure.finding}")
        return Trained(
            network,
            self.setup.model.system.span,
            error=judgement.error,
            failure=failure,
            trusted=judgement.trusted,
            findings=DeepFindings(self.steps, self.history.columns(), collocation.tolist()),
            norm=self._judge.norm,
            empty_cells=judgement.empty_cells,
        )


def _rank(judgement: Judgement) -> tuple[float, float]:
    """Order curves by their error and, among those that are simply wrong, by how far they can be trusted."""
    start, end = judgement.trusted or (0.0, 0.0)
    return min(judgement.error, _WRONG_ERROR), start - end
