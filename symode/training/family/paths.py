"""Expressions of the system along a family, at points that each have their own time and constants."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.runtime.columns import lag_histories, tabulate
from symode.networks.family import Family
from symode.system.records import Sample, System, jet
from symode.training.arrays import to_numpy
from symode.training.family.members import Member

# Times (points,), the order of a derivative in time, and constants (points, varied), to values (points, variables).
Surface = Callable[[Tensor, int, Tensor], Tensor]


def surface_of(member: Member) -> Surface:
    """Return one member as a surface that is the same at all constants."""
    return lambda times, order, _: member.network.derivative(times, order)


def corrected(family: Family, member: Member) -> Surface:
    """Return the family plus its error at one member, which is the more accurate of the two near that member."""

    def surface(times: Tensor, order: int, constants: Tensor) -> Tensor:
        error = member.network.derivative(times, order) - family.derivative(times, order, member.constants)
        return family.derivative(times, order, constants) + error

    return surface


def evaluate_along(
    system: System, surface: Surface, expressions: Sequence[sp.Basic], times: Tensor, constants: Tensor
) -> Tensor:
    """Evaluate expressions at `times` (points,) and `constants` (points, varied), as (points, expressions).

    They may hold jets, lagged values and the conditions' samples at points, besides what is known in advance.
    """
    needed = set().union(*(expression.free_symbols for expression in expressions))
    columns = _known_columns(system, times, constants)

    for order in range(max(system.orders) + 2):
        symbols = [jet(name, order) for name in system.variables]
        if needed.intersection(symbols):
            values = surface(times, order, constants)
            columns |= {symbol: values[:, index] for index, symbol in enumerate(symbols) if symbol in needed}

    for lag, history in zip(system.lags, lag_histories(system), strict=True):
        if lag.symbol in needed:
            earlier = times - tabulate([lag.delay], _known_columns(system, times, constants), times)[:, 0]
            before = tabulate([history], _known_columns(system, earlier, constants), earlier)[:, 0]
            within = surface(earlier.clamp(min=system.span[0]), lag.order, constants)
            value = within[:, system.variables.index(lag.variable)]
            columns[lag.symbol] = torch.where(earlier < system.span[0], before, value)

    for sample in point_samples(system):
        if sample.symbol in needed:
            sampled = torch.full_like(times, sample.start)
            columns[sample.symbol] = evaluate_along(system, surface, [sample.expression], sampled, constants)[:, 0]
    return tabulate(expressions, columns, times)


def point_samples(system: System) -> list[Sample]:
    """Return the conditions' samples that are values at a time, as opposed to integrals."""
    samples = (sample for condition in system.conditions for sample in condition.samples)
    return [sample for sample in dict.fromkeys(samples) if sample.end is None]


def _known_columns(system: System, times: Tensor, constants: Tensor) -> dict[sp.Symbol, Tensor]:
    """Return the columns that do not depend on the solution: the constants, time and measured inputs."""
    columns = {parameter.symbol: constants[:, axis] for axis, parameter in enumerate(system.varied)}
    columns[system.time] = times
    for measured in system.inputs:
        columns[measured.symbol] = torch.as_tensor(np.interp(to_numpy(times), measured.times, measured.values))
    return columns
