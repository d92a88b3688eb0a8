"""The error of a curve that is not made of windows, such as a deep network's."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.compiler.model import Model
from symode.compiler.runtime.columns import Curve
from symode.failures import Failure
from symode.networks.device import CPU, on_device
from symode.system.records import Array
from symode.training.collocation.global_error import sizes_of
from symode.training.outcome import Budget, Trained
from symode.training.solve import solve_member

# The windows' own error may take this share of the tolerance.
_OWN_SHARE = 0.01
_EVEN_TIMES = 1000
# For the peaks between the times of comparison.
_SAFETY = 1.2


class Judgement(NamedTuple):
    error: float
    failure: Failure | None
    trusted: tuple[float, float] | None


class Judge:
    """The estimate is a curve's distance from what Gauss-Newton on windows makes of it, plus that result's own error.

    A wrong curve is too far off for one step, and the steps' end does not depend on the curve, so it is found once.
    """

    def __init__(self, model: Model, tol: float, budget: Budget) -> None:
        self.model, self.tol, self.seconds = model, tol, budget.seconds

    @cached_property
    def _corrected(self) -> tuple[Trained, Tensor, Tensor]:
        # A verdict is owed even on training that has used up its time.
        with on_device(CPU):
            trained = solve_member(self.model, _OWN_SHARE * self.tol, Budget(self.seconds))
        samples = trained.network.to(torch.get_default_device()).sample_times()
        assert samples is not None
        even = torch.linspace(*trained.span, _EVEN_TIMES, dtype=torch.float64)
        times = torch.unique(torch.cat([samples, even]).clamp(*trained.span))
        return trained, times, trained.network.derivative(times)

    def __call__(self, curve: Curve, span: tuple[float, float] | None = None) -> Judgement:
        """The judgement on `span`, by default the problem's."""
        trained, times, values = self._corrected
        low, high = span or self.model.system.span
        sound = trained.failure is None or (
            trained.error <= self.tol / 2 and trained.span == self.model.system.span and trained.trusted
        )
        inside = (times >= low) & (times <= high)
        if not inside.any() or not values.isfinite().all():
            return Judgement(math.inf, trained.failure, None)
        with torch.no_grad():
            sizes = sizes_of(values)
            gaps = _SAFETY * ((curve(times[inside], 0) - values[inside]).abs() / sizes).amax(1).nan_to_num(math.inf)
        error = float(gaps.max()) + trained.error if sound else math.inf
        if error <= self.tol:
            return Judgement(error, None, (low, high))
        failure = failures.CURVE_IS_OFF.format(error=error) if sound else trained.failure
        limits = trained.span if sound else trained.trusted
        return Judgement(
            error, failure, limits and self._trusted(times[inside].numpy(force=True), gaps.numpy(force=True), limits)
        )

    def _trusted(self, times: Array, gaps: Array, limits: tuple[float, float]) -> tuple[float, float] | None:
        origin = self.model.origin
        if origin is None:
            return None
        bad = times[gaps > self.tol / 2]
        good = times[
            (times > bad[bad <= origin].max(initial=-np.inf)) & (times < bad[bad >= origin].min(initial=np.inf))
        ]
        good = good[(good >= limits[0]) & (good <= limits[1])]
        return (float(good[0]), float(good[-1])) if len(good) > 1 else None
