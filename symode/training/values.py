"""Numbers of the solution, such as `wall = f''(0)` or `AUC = integrate(C, (t, 0, 24))`, with bounds on their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import sympy as sp
import torch

from symode.compiler.model import Model
from symode.compiler.runtime.columns import Curve, along_curve, parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.source_map import source_map_of
from symode.networks.tails import Tailed
from symode.system.records import Array, Formula, Sample
from symode.training.arrays import EPS, to_numpy
from symode.training.empty_cells import ErrorBounds, sample_expressions
from symode.training.outcome import Measured, Trained
from symode.training.quadrature import Quadrature, integrate

# An integral's own error aims at this share of the tolerance.
_QUADRATURE_SHARE = 1e-3
# Evenly spaced times that are looked at, besides those that resolve the curve.
_EVEN_TIMES = 257
# What lies beyond a horizon is at most the second number times what lies between this share of it and the whole.
_INNER_SHARE = 0.25
_TAIL_SAFETY = 2.0


class Bounds(NamedTuple):
    """Bounds on a curve's errors at any times: in its values, and in the times of its jumps and steep fronts."""

    values: ErrorBounds
    timing: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Readout:
    """Reads numbers off one curve, which the increasing `times` resolve from one end of its span to the other."""

    model: Model
    curve: Curve
    parameters: Array
    times: Array
    tol: float
    # Whether tails carry the curve on to infinity, so that the ends of `times` can stand for that.
    has_tails: bool = False

    @classmethod
    def of(cls, model: Model, trained: Trained, tol: float) -> Self:
        """Make the readout for the result of one solve."""
        times = np.linspace(*trained.span, _EVEN_TIMES)
        if (resolving := trained.network.sample_times()) is not None:
            times = np.union1d(times, np.clip(to_numpy(resolving), *trained.span))
        return cls(
            model, trained.network.derivative, trained.parameters, times, tol, isinstance(trained.network, Tailed)
        )

    def along(self, expressions: Sequence[sp.Expr], times: Array) -> Array:
        """Evaluate expressions at (n,) times, as (expressions, n)."""
        with torch.no_grad():
            table = along_curve(self.model, self.curve, expressions, torch.as_tensor(times), self.parameters)
        return to_numpy(table).T

    def reaches(self, samples: Sequence[Sample]) -> bool:
        """Say whether the curve has values at all the times of these samples."""
        limits = [limit for sample in samples for limit in (sample.start, sample.end) if limit is not None]
        truncation = source_map_of(self.model.system).truncation
        if self.has_tails and truncation is not None:
            limits = [limit for limit in limits if not (np.isinf(limit) and truncation.is_infinite[limit > 0])]
        return all(self.times[0] <= limit <= self.times[-1] for limit in limits)

    def rule(self, sample: Sample) -> Quadrature:
        """Return a sample as a weighted sum. For a value at a point, that has one term."""
        if _is_improper(sample):
            return self._improper_rule(sample)
        if sample.end is None:
            times = np.array([[sample.start]])
            return Quadrature(times, np.ones((1, 1)), self.along([sample.expression], times[0]), 0.0)
        edges = np.unique(np.clip(self.times, sample.start, sample.end))
        return integrate(self.along, sample.expression, edges, _QUADRATURE_SHARE * self.tol)

    def _improper_rule(self, sample: Sample) -> Quadrature:
        """Take a sample at the horizon for one at infinity. What the last part of the way adds counts as its error."""
        truncation = source_map_of(self.model.system).truncation
        assert truncation is not None

        def up_to(share: float) -> Quadrature:
            horizons = truncation.centre + share * (self.times[[0, -1]] - truncation.centre)
            images = dict(zip((-np.inf, np.inf), horizons.tolist(), strict=True))
            start = images.get(sample.start, sample.start)
            end = None if sample.end is None else max(start, images.get(sample.end, sample.end))
            return self.rule(replace(sample, start=start, end=end))

        whole, inner = up_to(1.0), up_to(_INNER_SHARE)
        return whole._replace(error=whole.error + _TAIL_SAFETY * abs(whole.total - inner.total))

    def number(self, sample: Sample) -> float:
        """Return the value of a sample; NaN for an integral that the quadrature cannot find to the tolerance."""
        rule = self.rule(sample)
        return rule.total if rule.error <= self.tol * (rule.weights * np.abs(rule.values)).sum() else np.nan

    def size(self, sample: Sample) -> float:
        """Return what a sample would come to if its expression were at its largest throughout."""
        if _is_improper(sample) and sample.end is not None:
            rule = self.rule(sample)
            return float((rule.weights * np.abs(rule.values)).sum())
        values = self.along([sample.expression], self.times)
        length = 1.0 if sample.end is None else sample.end - sample.start
        return length * float(np.abs(values).max(where=np.isfinite(values), initial=0.0))

    def at_samples(self, formula: Formula, numbers: Array) -> Array:
        """Evaluate a formula for many values (n, samples + parameters) of its samples and the parameters."""
        symbols = [
            *(sample.symbol for sample in formula.samples),
            *parameter_columns(self.model.system, self.parameters),
        ]
        values = evaluate([formula.expression], dict(zip(symbols, numbers.T, strict=True)))
        return np.broadcast_to(values[..., 0], len(numbers))

    def measure(self, formula: Formula, bounds: Bounds, parameter_errors: Array) -> Measured:
        """Find a number, and the error that follows from the `bounds` on the curve and on the parameters."""
        if not self.reaches(formula.samples):
            return Measured(np.nan, np.inf, 0.0, reached=False)
        rules = [self.rule(sample) for sample in formula.samples]
        numbers = np.array([*(rule.total for rule in rules), *self.parameters])
        errors = [
            rule.error + self._inherited_error(sample, rule, bounds) + self._timing_error(sample, rule, bounds)
            for sample, rule in zip(formula.samples, rules, strict=True)
        ]
        sizes = [self.size(sample) for sample in formula.samples]

        value = float(self.at_samples(formula, numbers[None])[0])
        error = self._largest_change(formula, numbers, np.append(errors, parameter_errors)) + EPS * abs(value)
        allowed = self.tol * np.append(sizes, np.abs(self.parameters))
        negligible = self._largest_change(formula, numbers, allowed)
        # On a jump, smaller errors change the number just as much, and it is no zero.
        if self._largest_change(formula, numbers, allowed / 100) > negligible / 2:
            negligible = 0.0
        return Measured(value, error if np.isfinite(error) else np.inf, negligible)

    def _inherited_error(self, sample: Sample, rule: Quadrature, bounds: Bounds) -> float:
        """Sum the errors of a sample's expression, which are taken at the middle of each interval."""
        middles = rule.times[:, rule.times.shape[1] // 2]
        expressions = [sample.expression]
        with torch.no_grad():
            found = sample_expressions(self.model, expressions, self.parameters, self.curve, bounds.values, middles)
        # What is not finite has spoilt the rule's own result already, unless it is at a singular end.
        return float(rule.weights.sum(1) @ np.where(np.isfinite(found.values), found.errors, 0.0)[:, 0])

    def _timing_error(self, sample: Sample, rule: Quadrature, bounds: Bounds) -> float:
        """Find what the shifts of jumps and fronts do to a sample."""
        order = rule.times.ravel().argsort()
        times = rule.times.ravel()[order]
        values = rule.values.ravel()[order]
        shifts = bounds.timing(times)
        if not shifts.any():
            return 0.0
        if sample.end is not None:
            return float(np.abs(np.diff(values)) @ np.maximum(shifts[1:], shifts[:-1]))
        # The value at a jump is the one after it, so only a later time is compared.
        later = np.minimum(np.nextafter(times + shifts, np.inf), self.times[-1])
        return float(np.abs(self.along([sample.expression], later)[0] - values)[0])

    def _largest_change(self, formula: Formula, numbers: Array, moves: Array) -> float:
        """Sum the changes of a formula as each of its `numbers` is moved either way, within its domain."""
        steps = np.diag(np.where(np.isfinite(moves), moves, 0.0))
        values = self.at_samples(formula, np.vstack([numbers, numbers + steps, numbers - steps]))
        changes = np.fmax.reduce(np.abs(values[1:] - values[0]).reshape(2, -1))
        return float(changes.sum()) if np.isfinite(moves).all() else np.inf


def _is_improper(sample: Sample) -> bool:
    return bool(np.isinf([sample.start, sample.end or 0.0]).any())


def measure_values(model: Model, trained: Trained, bounds: Bounds, tol: float) -> tuple[Measured, ...]:
    """Measure each of the system's `values` on a solution whose errors have these `bounds`."""
    system = model.system
    if not system.values:
        return ()
    # An eigenvalue has the error of its solution. Any other parameter is given.
    parameter_errors = np.zeros(len(trained.parameters))
    if not system.experiments:
        solved_for = slice(len(system.unknowns))
        parameter_errors[solved_for] = trained.error * np.abs(trained.parameters[solved_for])
    readout = Readout.of(model, trained, tol)
    with np.errstate(all="ignore"):
        return tuple(readout.measure(formula, bounds, parameter_errors) for formula in system.values)


def values_beside(model: Model, trained: Trained, accurate: Trained, tol: float) -> tuple[Measured, ...]:
    """Measure the values on a curve that has no error bounds, by their distance from those of an `accurate` solve."""

    def no_errors(times: Array, order: int) -> Array:
        return np.zeros((len(times), len(model.orders)))

    own_values = measure_values(model, trained, Bounds(no_errors, np.zeros_like), tol)
    return tuple(
        replace(own, error=own.error + abs(own.value - other.value) + other.error)
        for own, other in zip(own_values, accurate.values, strict=False)
    )
