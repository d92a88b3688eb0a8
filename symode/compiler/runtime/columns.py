"""The columns along a given curve, and expressions of them."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime import evaluator
from symode.system.calculus import partial_derivative, split_jet
from symode.system.records import Array, System

# From times (n,) and the order of a derivative to (n, variables).
Curve = Callable[[Tensor, int], Tensor]


def parameter_columns(system: System, parameters: Array) -> dict[sp.Symbol, float]:
    """Pair each parameter with its value, for expressions that do not vary in time, such as delays."""
    return {parameter.symbol: value for parameter, value in zip(system.parameters, parameters, strict=True)}


def of_parameters(system: System, expressions: Sequence[sp.Expr], parameters: Array) -> list[float]:
    """Evaluate expressions of the parameters alone."""
    if all(expression.is_number for expression in expressions):
        return [float(expression) for expression in expressions]
    return list(evaluator.evaluate(expressions, parameter_columns(system, parameters)).tolist())


def known_columns(system: System, times: Tensor, parameters: Array) -> dict[sp.Symbol, Tensor]:
    """Return the columns that do not depend on the solution, each (times,): parameters, time and measured inputs."""
    columns = {symbol: torch.full_like(times, value) for symbol, value in parameter_columns(system, parameters).items()}
    columns[system.time] = times
    for measured in system.inputs:
        columns[measured.symbol] = times.new_tensor(np.interp(times.tolist(), measured.times, measured.values))
    return columns


@lru_cache(maxsize=8)
def lag_histories(system: System) -> list[sp.Expr]:
    """Return each lag as a function of the lagged time, where that lies before the span."""
    histories = {history.name: history.expression for history in system.histories}
    return [partial_derivative(histories.get(lag.variable, sp.nan), system.time, lag.order) for lag in system.lags]


@lru_cache(maxsize=256)
def _symbols_of(expressions: tuple[sp.Basic, ...]) -> frozenset[sp.Symbol]:
    return frozenset().union(*(expression.free_symbols for expression in expressions))


def needed_symbols(system: System, expressions: Sequence[sp.Basic]) -> set[sp.Symbol]:
    """Return the symbols of the expressions, and those that the delays of their lags hold."""
    needed = set(_symbols_of(tuple(expressions)))
    for lag in reversed(system.lags):
        if lag.symbol in needed:
            needed |= lag.delay.free_symbols
    return needed


def along_curve(
    model: Model, curve: Curve, expressions: Sequence[sp.Basic], times: Tensor, parameters: Array
) -> Tensor:
    """Evaluate expressions of the system along a curve, as (times, expressions).

    They may hold derivatives of any order, also above those in the model's layout.
    """
    system = model.system
    position = {name: i for i, name in enumerate(system.variables)}
    needed = needed_symbols(system, expressions)
    columns = known_columns(system, times, parameters)

    derivatives: dict[int, Tensor] = {}
    for symbol in sorted(needed, key=lambda symbol: symbol.name):
        name, order = split_jet(symbol)
        if name in position:
            if order not in derivatives:
                derivatives[order] = curve(times, order)
            columns[symbol] = derivatives[order][:, position[name]]

    for lag, history in zip(system.lags, lag_histories(system), strict=True):
        if lag.symbol in needed:
            earlier = times - evaluator.evaluate([lag.delay], columns)[:, 0].clamp(min=0.0)
            before_span = evaluator.evaluate([history], known_columns(system, earlier, parameters))[:, 0]
            within_span = curve(earlier.clamp(min=system.span[0]), lag.order)[:, position[lag.variable]]
            columns[lag.symbol] = torch.where(earlier < system.span[0], before_span, within_span)
    values: Tensor = evaluator.evaluate(expressions, columns)
    return values
