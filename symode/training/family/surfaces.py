"""Expressions of the system along a surface, which gives the variables as functions of time and of the constants."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.runtime.columns import lag_histories, needed_symbols
from symode.compiler.runtime.evaluator import evaluate
from symode.networks.family import Family
from symode.system.calculus import split_jet
from symode.system.records import Sample, System
from symode.training.arrays import to_numpy
from symode.training.family.members import Member

# Times (...), the order of a derivative in time, and constants (..., varied), to values (..., variables). The leading
# axes of the times and the constants broadcast.
Surface = Callable[[Tensor, int, Tensor], Tensor]


def surface_of(member: Member) -> Surface:
    """Return one member as a surface that is the same at all constants."""

    def surface(times: Tensor, order: int, _: Tensor) -> Tensor:
        return member.network.derivative(times.flatten(), order).reshape(*times.shape, -1)

    return surface


def corrected(family: Family, member: Member) -> Surface:
    """Return the family less its error at one member. Near that member, this is far more accurate than the family."""
    own = surface_of(member)

    def surface(times: Tensor, order: int, constants: Tensor) -> Tensor:
        error = family.broadcast(times, order, member.constants) - own(times, order, constants)
        return family.broadcast(times, order, constants) - error

    return surface


def evaluate_along(
    system: System, surface: Surface, expressions: Sequence[sp.Basic], times: Tensor, constants: Tensor
) -> Tensor:
    """Evaluate expressions at `times` (...) and `constants` (..., varied), which broadcast, as (..., expressions).

    The expressions may hold jets, lagged values and the conditions' samples at points.
    """
    needed = needed_symbols(system, expressions)
    columns = _known_columns(system, times, constants)

    derivatives: dict[int, Tensor] = {}
    for symbol in sorted(needed, key=lambda symbol: symbol.name):
        name, order = split_jet(symbol)
        if name in system.variables:
            if order not in derivatives:
                derivatives[order] = surface(times, order, constants)
            columns[symbol] = derivatives[order][..., system.variables.index(name)]

    for lag, history in zip(system.lags, lag_histories(system), strict=True):
        if lag.symbol in needed:
            earlier = times - _tabulate([lag.delay], columns)[..., 0].clamp(min=0.0)
            before = _tabulate([history], _known_columns(system, earlier, constants))[..., 0]
            within = surface(earlier.clamp(min=system.span[0]), lag.order, constants)
            value = within[..., system.variables.index(lag.variable)]
            columns[lag.symbol] = torch.where(earlier < system.span[0], before, value)

    for sample in point_samples(system):
        if sample.symbol in needed:
            moment = times.new_tensor([sample.start])
            columns[sample.symbol] = evaluate_along(system, surface, [sample.expression], moment, constants)[..., 0]
    return _tabulate(expressions, columns)


def point_samples(system: System) -> list[Sample]:
    """Return the conditions' samples that are values at a time, as opposed to integrals."""
    samples = (sample for condition in system.conditions for sample in condition.samples)
    return [sample for sample in dict.fromkeys(samples) if sample.end is None]


def _known_columns(system: System, times: Tensor, constants: Tensor) -> dict[sp.Symbol, Tensor]:
    """Return the columns that do not depend on the solution: the constants, time and measured inputs."""
    columns = {parameter.symbol: constants[..., axis] for axis, parameter in enumerate(system.varied)}
    columns[system.time] = times
    for measured in system.inputs:
        columns[measured.symbol] = torch.as_tensor(np.interp(to_numpy(times), measured.times, measured.values))
    return columns


def _tabulate(expressions: Sequence[sp.Basic], columns: dict[sp.Symbol, Tensor]) -> Tensor:
    """Evaluate expressions of columns that broadcast together, as (..., expressions)."""
    shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
    values: Tensor = evaluate(expressions, {symbol: column.expand(shape) for symbol, column in columns.items()})
    return values
