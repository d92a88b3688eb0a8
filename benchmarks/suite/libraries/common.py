"""What the PINN libraries share: the problem in its natural time, and the rule for when to stop."""

import importlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suite.libraries.setups import Setup
from suite.problems import BY_NAME, Initial
from suite.truth import Truth, truth_of

# For the libraries on torch.
ADAM_RATE, STEPS_PER_CHECK = 1e-3, 100
# Training has stalled if the loss has not fallen by this factor within this share of the cap.
PROGRESS, PATIENCE = 0.8, 0.25


@dataclass(frozen=True)
class Scaled:
    """A problem of order 1 or 2 in the time s = rate * t, in which its values and derivatives are all near 1."""

    problem: Initial
    setup: Setup

    @property
    def end(self) -> float:
        return self.problem.rate * self.problem.span[1]

    @property
    def points(self) -> int:
        return max(self.setup.points, round(self.setup.points_per_radian * self.end))

    @property
    def start(self) -> list[float]:
        first, *rest = self.problem.start
        return [first, *(value / self.problem.rate ** (self.problem.order - 1) for value in rest)]

    def centred(self, s):
        """A network's input."""
        return (s - self.end / 2) / self.setup.unit

    def constrained(self, m, s, outputs: list) -> list:
        """The variables, from a network's outputs, such that the initial conditions hold exactly."""
        ramp = m.tanh(s)
        if self.problem.order == 2:
            return [self.start[0] + ramp * (self.start[1] + ramp * outputs[0])]
        return [value + ramp * output for value, output in zip(self.start, outputs, strict=True)]

    def residuals(self, m, s, jets: list[list]) -> list:
        """From `jets[order][variable]`, for the orders up to the problem's."""
        rate, order = self.problem.rate, self.problem.order
        states = [rate**k * value for k in range(order) for value in jets[k]]
        highest = self.problem.rhs(m, s / rate, *states)[-self.problem.variables :]
        weight = self.setup.gain * m.exp(-self.setup.fade * s / self.end)
        return [weight * (ours - theirs / rate**order) for ours, theirs in zip(jets[order], highest, strict=True)]


class Monitor:
    """Records the true error as training goes, on a clock that stands still meanwhile. It stops by the loss alone."""

    def __init__(self, truth: Truth, rate: float, cap: float) -> None:
        self.truth, self.cap, self.times = truth, cap, rate * truth.times
        self.history: list[tuple[float, float]] = []
        self.setup: float | None = None
        self.stop = "stalled"
        self._lowest, self._fell = math.inf, 0.0
        self._zero = time.process_time()

    def seconds(self) -> float:
        return time.process_time() - self._zero

    def done(self, loss: float, values: Callable[[], np.ndarray]) -> bool:
        """Whether to stop; `values()` is (variables, `times`). All up to the first call counts as set-up and JIT."""
        now = self.seconds()
        if self.setup is None:
            self.setup, now = now, 0.0
        self.history.append((now, self.truth.error(values())))
        if loss < PROGRESS * self._lowest:
            self._lowest, self._fell = loss, now
        self._zero = time.process_time() - now
        if now > self.cap:
            self.stop = "cap"
        return now > self.cap or now - self._fell > PATIENCE * self.cap


def run(library: str, name: str, setup: dict, cap: float) -> dict:
    """Needs a process of its own: the libraries change global state, and JAX sizes its pool by the cores it sees."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    problem, module = BY_NAME[name], importlib.import_module(f"suite.libraries.with_{library.lower()}")
    monitor = Monitor(truth_of(problem), problem.rate, cap)
    module.train(Scaled(problem, Setup(**setup)), monitor)
    return {"setup": monitor.setup, "stop": monitor.stop, "history": monitor.history}
