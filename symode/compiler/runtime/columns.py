"""The arguments of lowered functions, along a given curve."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.codegen.source import lower
from symode.compiler.model import Model
from symode.compiler.runtime.numeric import partial
from symode.system.records import Array, System, jet

# (times, order of the derivative) to (times, variables).
Curve = Callable[[Tensor, int], Tensor]


@lru_cache(maxsize=256)
def _lowered(
    expressions: tuple[sp.Basic, ...], arguments: tuple[sp.Symbol, ...], target: str
) -> Callable[..., list[Any]]:
    return lower(expressions, arguments, target)


def tabulate(expressions: Sequence[sp.Basic], columns: dict[sp.Symbol, Tensor], like: Tensor) -> Tensor:
    """(points, expressions), from columns that broadcast to the shape of `like`."""
    values = _lowered(tuple(expressions), tuple(columns), "torch")(*columns.values())
    stacked = [torch.as_tensor(value, dtype=like.dtype, device=like.device).expand_as(like) for value in values]
    return torch.stack(stacked, -1) if stacked else like.new_zeros(len(like), 0)


def known_columns(system: System, times: Tensor, parameters: Array) -> dict[sp.Symbol, Tensor]:
    """The columns that do not depend on the solution: parameters, time and measured inputs."""
    columns = {p.symbol: torch.full_like(times, v) for p, v in zip(system.parameters, parameters, strict=True)}
    columns[system.time] = times
    for measured in system.inputs:
        columns[measured.symbol] = times.new_tensor(np.interp(times.tolist(), measured.times, measured.values))
    return columns


def of_parameters(system: System, expressions: Sequence[sp.Expr], parameters: Array) -> list[float]:
    """The values of expressions that do not vary in time, such as delays."""
    symbols = tuple(parameter.symbol for parameter in system.parameters)
    return [float(value) for value in _lowered(tuple(expressions), symbols, "numpy")(*parameters)]


@lru_cache(maxsize=8)
def lag_histories(system: System) -> list[sp.Expr]:
    """For each lag, its value as a function of the lagged time, where that lies before the span."""
    histories = {history.name: history.expression for history in system.histories}
    return [partial(histories.get(lag.variable, sp.nan), system.time, lag.order) for lag in system.lags]


def evaluate(model: Model, curve: Curve, expressions: Sequence[sp.Basic], times: Tensor, parameters: Array) -> Tensor:
    """Expressions of the system along a curve, as (times, expressions)."""
    system = model.system
    needed = set().union(*(expression.free_symbols for expression in expressions))
    columns = known_columns(system, times, parameters)
    for order in range(1 + max((symbol.name.count("'") for symbol in needed), default=0)):
        wanted = {i: jet(name, order) for i, name in enumerate(system.variables) if jet(name, order) in needed}
        if wanted:
            values = curve(times, order)
            columns |= {symbol: values[:, i] for i, symbol in wanted.items()}
    for lag, history in zip(system.lags, lag_histories(system), strict=True):
        if lag.symbol in needed:
            earlier = times - of_parameters(system, [lag.delay], parameters)[0]
            before = tabulate([history], known_columns(system, earlier, parameters), earlier)[:, 0]
            within = curve(earlier.clamp(min=system.span[0]), lag.order)[:, system.variables.index(lag.variable)]
            columns[lag.symbol] = torch.where(earlier < system.span[0], before, within)
    return tabulate(expressions, columns, times)
