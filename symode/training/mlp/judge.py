"""The error of a curve that is not made of windows, such as a deep network's, found by solving again on windows."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from symode import failures
from symode.compiler.model import Model
from symode.compiler.runtime.columns import Curve, along_curve
from symode.failures import Failure
from symode.networks.device import CPU, on_device
from symode.norm import ErrorNorm
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.empty_cells import EmptyCells, OutputCheck
from symode.training.outcome import Budget, Trained
from symode.training.solve import solve_member

# The windows' own error may take this share of the tolerance.
_OWN_SHARE = 0.01
_EVEN_TIMES = 1000
# For the peaks between the times of comparison.
_SAFETY = 1.2
# An output must meet the tolerance where it magnifies the variables' error by no more than the first factor. Beyond
# that, its cells are empty where it does not; and always beyond the second factor, as beside a pole.
_MILD_MAGNIFICATION = 100.0
_MOST_MAGNIFICATION = 1e4
# The relative change of the variables by which that factor is measured.
_PROBE = 1e-11


class Judgement(NamedTuple):
    """A curve's error, and what follows from it, as in `Trained`."""

    error: float
    failure: Failure | None
    trusted: tuple[float, float] | None
    empty_cells: EmptyCells


class _Resolved(NamedTuple):
    """The solution on windows, at the times of comparison."""

    trained: Trained
    times: Array  # (n,)
    values: Array  # (n, variables)
    outputs: OutputCheck | None


class Judge:
    """Estimates a curve's error as its distance from the solution on windows, plus that solution's own error.

    One Gauss-Newton step from the curve would not do, since a wrong curve is too far off. Where the steps end does not
    depend on the curve, so it is found once.
    """

    def __init__(self, model: Model, tol: float, budget: Budget) -> None:
        self.model = model
        self.tol = tol
        self.seconds = budget.seconds

    @property
    def norm(self) -> ErrorNorm:
        """What the curve's errors are relative to."""
        return self._resolved.trained.norm.coarsened()

    @cached_property
    def _resolved(self) -> _Resolved:
        # A verdict is owed even on training that has used up its time.
        with on_device(CPU):
            trained = solve_member(self.model, _OWN_SHARE * self.tol, Budget(self.seconds))
            resolving = trained.network.sample_times()
            assert resolving is not None
            times = np.union1d(to_numpy(resolving), np.linspace(*trained.span, _EVEN_TIMES)).clip(*trained.span)
            values = to_numpy(trained.network.derivative(torch.as_tensor(times)))
            if not (self.model.system.outputs and np.isfinite(values).all() and times[0] < times[-1]):
                return _Resolved(trained, times, values, None)
            outputs = self._magnifications(trained, times)
            times = outputs.samples.times
            return _Resolved(trained, times, to_numpy(trained.network.derivative(torch.as_tensor(times))), outputs)

    def _magnifications(self, trained: Trained, times: Array) -> OutputCheck:
        """Sample the outputs, with the errors that a change of the variables by `_PROBE` causes."""

        def scales(order: int) -> Array:
            sizes = np.abs(to_numpy(trained.network.derivative(torch.as_tensor(times), order))).max(0)
            return sizes if order else trained.norm.coarsened().scales(sizes)

        def probe(at: Array, order: int) -> Array:
            return np.tile(_PROBE * scales(order), (len(at), 1))

        curve = trained.network.derivative
        check = OutputCheck(self.model, trained.parameters, curve, probe, times, _MOST_MAGNIFICATION * _PROBE)
        check.allow_zeros(scales(0))
        return check

    def __call__(self, curve: Curve, span: tuple[float, float] | None = None) -> Judgement:
        """Judge the curve on `span`, by default the problem's."""
        trained, times, values, outputs = self._resolved
        low, high = span or self.model.system.span
        inside = (times >= low) & (times <= high)
        if not inside.any() or not np.isfinite(values).all():
            return Judgement(math.inf, trained.failure, None, {})

        with torch.no_grad(), np.errstate(all="ignore"):
            found = to_numpy(curve(torch.as_tensor(times[inside]), 0))
            errors = (_SAFETY * np.abs(found - values[inside]) / self.norm.scales(np.abs(values).max(0))).max(1)
            empty_cells: EmptyCells = {}
            if outputs is not None:
                output_errors, empty_cells = self._judge_outputs(curve, outputs)
                errors = np.maximum(errors, output_errors[inside])
        errors[np.isnan(errors)] = np.inf

        if not self._windows_are_accurate():
            trusted = trained.trusted and self._trusted(times[inside], errors, trained.trusted)
            return Judgement(math.inf, trained.failure, trusted, empty_cells)
        error = float(errors.max()) + trained.error
        if error <= self.tol:
            return Judgement(error, None, (low, high), empty_cells)
        trusted = self._trusted(times[inside], errors, trained.span)
        return Judgement(error, failures.CURVE_IS_OFF.format(error=error), trusted, empty_cells)

    def _windows_are_accurate(self) -> bool:
        """Say whether the solution on windows will do, which it may even if it missed its own, tighter tolerance."""
        trained = self._resolved.trained
        whole = trained.span == self.model.system.span and trained.trusted is not None
        return trained.failure is None or (whole and trained.error <= self.tol / 2)

    def _judge_outputs(self, curve: Curve, check: OutputCheck) -> tuple[Array, EmptyCells]:
        """Return the largest error (n,) of the outputs' cells that are filled, and the cells that are not."""
        trained = self._resolved.trained
        times, values, _ = check.samples
        statements = self.model.system.outputs
        expressions = [output.expression for output in statements]
        found = to_numpy(along_curve(self.model, curve, expressions, torch.as_tensor(times), trained.parameters))
        errors = np.where(found == values, 0.0, _SAFETY * np.abs(found - values) / check.scales)

        magnifications = check.relative_errors() / _PROBE
        empty = ~(magnifications <= _MOST_MAGNIFICATION)
        empty |= (magnifications > _MILD_MAGNIFICATION) & ~(errors <= self.tol / 2)
        for column, output in enumerate(statements):
            for first, last in trained.empty_cells.get(output.name, []):
                empty[(times >= first) & (times <= last), column] = True
        return np.where(empty, 0.0, errors).max(1), check.intervals(empty)

    def _trusted(self, times: Array, errors: Array, limits: tuple[float, float]) -> tuple[float, float] | None:
        """Return the longest interval around the origin, within `limits`, on which the `errors` are small."""
        origin = self.model.origin
        if origin is None:
            return None
        bad = times[errors > self.tol / 2]
        last_bad_before = bad[bad <= origin].max(initial=-np.inf)
        first_bad_after = bad[bad >= origin].min(initial=np.inf)
        good = times[(times > last_bad_before) & (times < first_bad_after)]
        good = good[(good >= limits[0]) & (good <= limits[1])]
        return (float(good[0]), float(good[-1])) if len(good) > 1 else None
