"""Results in the user's own variables and time, where rewrite passes changed those. See `compiler.source_map`.

Training and the verdict work on the solved system. Where no pass applied, each function here returns its argument.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.runtime.columns import parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.source_map import STATED_TIME, source_map_of, stated_expressions
from symode.networks.tails import Tailed
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.report import Report
from symode.system.records import Array, System, jet

# From times (n,) to values (variables, n).
Trajectory = Callable[[Array], Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class StatedCurve(Curve):
    """A view of the curve `solved`. Its times, its span and its system's variables are the user's.

    `model`, `network` and all expressions, those of `system` too, remain in the solved symbols.
    """

    solved: Curve

    @cached_property
    def system(self) -> System:
        system = self.solved.system
        source_map = source_map_of(system)
        return replace(
            system,
            time=sp.Symbol(source_map.time, real=True),
            span=_stated_interval(self.solved, _widened(self.solved, system.span)),
            variables=source_map.variables,
            orders=source_map.orders,
        )

    @cached_property
    def shown(self) -> tuple[float, float]:
        if isinstance(self.network, Tailed):
            return _stated_interval(self.solved, self.network.shown.tolist())
        return self.span

    def member(self, constants: Array) -> Self:
        solved = self.solved.member(constants)
        return replace(self, solved=solved, parameters=solved.parameters)

    def __call__(self, times: Array, order: int = 0) -> Array:
        return self.evaluate(list(stated_expressions(self.solved.system, order).values()), times)

    def members(self, times: Array, constants: Array, order: int = 0) -> Array:
        return np.array([self.member(row)(times, order) for row in constants])

    def evaluate(self, expressions: Sequence[sp.Expr], times: Array) -> Array:
        return self.solved.evaluate(expressions, _solved_times(self.solved, times))

    def times(self, *more: Array) -> Array:
        solved = self.solved
        if isinstance(self.network, Tailed):
            solved = replace(solved, span=tuple(self.network.shown.tolist()))
        return stated_times(solved, solved.times(*(_solved_times(solved, times) for times in more)))


class StatedModule(torch.nn.Module):
    """The solved `network` between the two halves of the source map: the user's times to the user's variables."""

    def __init__(self, solved: Curve) -> None:
        super().__init__()
        self.network = solved.network
        self._system = solved.system
        self._parameters_found = solved.parameters

    def forward(self, times: Tensor, constants: Tensor | None = None) -> Tensor:
        """Map (n, 1) or (n,) times to (n, variables). `constants` are as for `Network.derivative`."""
        system = self._system
        source_map = source_map_of(system)
        times = times.reshape(-1).to(torch.float64)
        values = parameter_columns(system, self._parameters_found)
        columns = {symbol: torch.full_like(times, value) for symbol, value in values.items()}
        if constants is not None:
            chosen = system.varied + system.settings
            columns |= {parameter.symbol: constants[..., i].expand_as(times) for i, parameter in enumerate(chosen)}
        columns[system.time] = evaluate([source_map.solved_time], {STATED_TIME: times} | columns)[:, 0]
        columns |= zip(map(jet, system.variables), self.network(columns[system.time], constants).T, strict=True)
        stated: Tensor = evaluate(source_map.values, columns)
        return stated


def stated_curve(curve: Curve) -> Curve:
    """View a solved curve in the user's variables and time."""
    if not source_map_of(curve.system).passes:
        return curve
    span = _stated_interval(curve, _widened(curve, curve.span))
    return StatedCurve(curve.model, curve.network, span, curve.parameters, solved=curve)


def _widened(curve: Curve, span: tuple[float, float]) -> tuple[float, float]:
    """Move to infinity those ends of a solved span beyond which the curve has a tail."""
    return curve.network.widened(span) if isinstance(curve.network, Tailed) else span


def with_infinite_span(report: Report, curve: Curve) -> Report:
    """Put the span of a stated curve that has tails into its report, whose JSON holds no infinity."""
    if not isinstance(curve.network, Tailed):
        return report
    return replace(report, span=list(curve.span), trusted=list(curve.span) if report.converged else report.trusted)


def solved_curve(curve: Curve) -> Curve:
    """Undo `stated_curve`."""
    return curve.solved if isinstance(curve, StatedCurve) else curve


def stated_module(curve: Curve) -> torch.nn.Module:
    """Return a module from the user's times to the user's variables."""
    return StatedModule(curve.solved) if isinstance(curve, StatedCurve) else curve.network


def stated_values(curve: Curve, trajectory: Trajectory) -> Trajectory:
    """Turn a trajectory of the solved variables of `curve` into one of the user's. Both take the solved time."""
    system = curve.system
    source_map = source_map_of(system)
    if not source_map.passes:
        return trajectory

    def values(times: Array) -> Array:
        columns = dict(zip(map(jet, system.variables), trajectory(times), strict=True))
        columns |= {system.time: times, **parameter_columns(system, curve.parameters)}
        return np.asarray(evaluate(source_map.values, columns).T)

    return values


def stated_results(
    curve: Curve, report: Report, comparisons: Sequence[Comparison]
) -> tuple[Curve, Report, Sequence[Comparison]]:
    """Put a solved curve, and the times in its report and its comparisons, in the user's terms."""
    if not source_map_of(curve.system).passes:
        return curve, report, comparisons

    def stated(interval: Sequence[float]) -> list[float]:
        return list(_stated_interval(curve, interval))

    trusted = report.trusted and stated(report.trusted)
    reference = report.reference and {**report.reference, "span": stated(report.reference["span"])}
    report = replace(report, span=stated(report.span), trusted=trusted, reference=reference)
    if empty_cells := report.details.get("empty_cells"):
        moved = {name: list(map(stated, intervals)) for name, intervals in empty_cells.items()}
        report = replace(report, details=report.details | {"empty_cells": moved})
    viewed = stated_curve(curve)
    return (
        viewed,
        with_infinite_span(report, viewed),
        [replace(comparison, times=stated_times(curve, comparison.times)) for comparison in comparisons],
    )


def stated_times(curve: Curve, times: Array) -> Array:
    """Map times of a solved curve to the user's."""
    system = curve.system
    columns = {system.time: times, **parameter_columns(system, curve.parameters)}
    return np.asarray(evaluate([source_map_of(system).stated_time], columns)[..., 0])


def _solved_times(curve: Curve, times: Array) -> Array:
    """Undo `stated_times`. Rounding in the two maps must not carry an end out of the span."""
    system = curve.system
    columns = {STATED_TIME: times, **parameter_columns(system, curve.parameters)}
    solved_times = evaluate([source_map_of(system).solved_time], columns)[..., 0]
    return np.asarray(np.clip(solved_times, *_widened(curve, curve.span)))


def _stated_interval(curve: Curve, interval: Sequence[float]) -> tuple[float, float]:
    start, end = stated_times(curve, np.array(interval, float)).tolist()
    return start, end
