"""What the PINN libraries share: the problem in its natural time, and the rule for when to stop."""

import dataclasses
import importlib
import math
import os
import time
from collections.abc import Callable

import numpy as np

from suite.libraries.setups import SETUPS, Setup
from suite.problems import BY_NAME, Initial
from suite.truth import Truth, truth_of

POINTS_PER_RADIAN = 8
LEAST_POINTS = 200
# For the libraries on torch.
LAYERS = (32, 32, 32)
ADAM_STEPS = 1000
ADAM_RATE = 1e-3
STEPS_PER_CHECK = 100
# Training has stalled if the loss has not fallen by the factor `PROGRESS` within the share `PATIENCE` of the cap.
PROGRESS = 0.8
PATIENCE = 0.25


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A problem of order 1 or 2 in the time s = rate * t, in which its values and derivatives are all near 1."""

    problem: Initial
    setup: Setup

    @property
    def end(self) -> float:
        return self.problem.rate * self.problem.span[1]

    @property
    def points(self) -> int:
        return max(LEAST_POINTS, round(POINTS_PER_RADIAN * self.end))

    @property
    def start(self) -> list[float]:
        first, *rest = self.problem.start
        return [first, *(value / self.problem.rate ** (self.problem.order - 1) for value in rest)]

    def centred(self, s):
        """Return a network's input."""
        return (s - self.end / 2) / self.setup.unit

    def constrained(self, m, s, outputs: list) -> list:
        """Return the variables, from a network's outputs, such that the initial conditions hold exactly."""
        ramp = m.tanh(s)
        if self.problem.order == 2:
            return [self.start[0] + ramp * (self.start[1] + ramp * outputs[0])]
        return [value + ramp * output for value, output in zip(self.start, outputs, strict=True)]

    def residuals(self, m, s, jets: list[list]) -> list:
        """Return the weighted residuals, from `jets[order][variable]`, for the orders up to the problem's."""
        rate = self.problem.rate
        order = self.problem.order
        states = [rate**k * value for k in range(order) for value in jets[k]]
        highest = self.problem.rhs(m, s / rate, *states)[-self.problem.variables :]
        weight = m.exp(-self.setup.fade * s / self.end)
        return [weight * (ours - theirs / rate**order) for ours, theirs in zip(jets[order], highest, strict=True)]


class Monitor:
    """Watches the true error as training goes, on a clock that stands still meanwhile, and says when to stop.

    Attributes:
        preparation: The seconds until the first check, which count as set-up and JIT.
        seconds: Those of training since then.
        error: The least true error so far.
        ending: "reached", "stalled" or "cap".
    """

    def __init__(self, truth: Truth, rate: float, target: float, cap: float) -> None:
        self.truth = truth
        self.times = rate * truth.times
        self.target = target
        self.cap = cap
        self.preparation: float | None = None
        self.seconds = 0.0
        self.error = math.inf
        self.ending = "stalled"
        self._lowest_loss = math.inf
        self._last_progress = 0.0
        self._resumed = time.process_time()

    def done(self, loss: float, values: Callable[[], np.ndarray]) -> bool:
        """Return whether to stop. `values()` gives the network's (variables, `times`)."""
        elapsed = time.process_time() - self._resumed
        if self.preparation is None:
            self.preparation = elapsed
        else:
            self.seconds += elapsed
        self.error = min(self.error, self.truth.error(values()))
        if loss < PROGRESS * self._lowest_loss:
            self._lowest_loss = loss
            self._last_progress = self.seconds
        self._resumed = time.process_time()

        if self.error <= self.target:
            self.ending = "reached"
        elif self.seconds > self.cap:
            self.ending = "cap"
        return self.ending != "stalled" or self.seconds - self._last_progress > PATIENCE * self.cap


def _best_run(train: Callable, problem: Initial, setups: tuple[Setup, ...], target: float, cap: float) -> dict:
    """Return the first run that reaches the target, or else the most accurate. The others cost the library nothing."""
    runs = []
    for setup in setups:
        monitor = Monitor(truth_of(problem), problem.rate, target, cap)
        train(Scaled(problem, setup), monitor)
        record = {key: getattr(monitor, key) for key in ("preparation", "seconds", "error", "ending")}
        runs.append(record | dataclasses.asdict(setup))
        if monitor.ending == "reached":
            break
    return min(runs, key=lambda run: run["error"])


def run(library: str, names: list[str], target: float, cap: float) -> dict[str, dict]:
    """Train on the problems of these names, each until its true error is within `target`.

    This needs a process of its own: the libraries change global state, and JAX sizes its pool by the cores it sees.
    """
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    train = importlib.import_module(f"suite.libraries.with_{library.lower()}").train
    return {name: _best_run(train, BY_NAME[name], SETUPS[library], target, cap) for name in names}
