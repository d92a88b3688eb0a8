"""Natural sizes of the unknowns and the variables, in whatever units the user works.

The terms of a sum are taken to be of one size, and the argument of a function to be near 1. In logarithms these are
linear equations, which are solved by least squares.
"""

import math
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.system.distributions import ADDITIVE
from symode.system.records import Array, Condition, Memory, Series, System, jet, present

# Beside a balance of terms: the weights of a measured size, of a user's start, and of the size 1 for want of any other.
_WEIGHT_OF_DATA = 10.0
_WEIGHT_OF_START = 0.3
_WEIGHT_OF_ONE = 1e-3
# A series has turned when it gets this many standard deviations beyond its mean, on the other side.
_SWING = 0.5
# A fitted scale of noise starts at this share of the signal. Too large a one is the safer.
_FIRST_NOISE = 0.2
_TIME_SCALE = sp.Dummy("time_scale", positive=True)


class Sizes(NamedTuple):
    unknowns: Array
    variables: Array
    # Of the terms of each surplus condition.
    conditions: Array


def _time_scale(series: Series, start: float, end: float) -> float:
    """Estimate the time in which the series changes by its own size."""
    centred = series.values - series.values.mean()
    sides = np.sign(centred[np.abs(centred) > _SWING * centred.std()])
    turns = np.count_nonzero(np.diff(sides))
    return float((np.median(series.times - start) or end - start) / (1 + 1.5 * turns))


class _Balance:
    """Collects linear equations for the logarithms of the sizes of the unknowns and the variables.

    The logarithm of any size is held as a row: the coefficients of those logarithms, then a constant.
    """

    def __init__(self, model: Model, all_series: list[Series]) -> None:
        system = model.system
        self.time = system.time
        self.basis = np.eye(len(system.unknowns) + len(system.variables) + 1)
        self.equations: list[Array] = []
        self.time_scale = self.number(float(np.median([_time_scale(series, *system.span) for series in all_series])))

        rows = iter(self.basis)
        self._symbols = {unknown.symbol: next(rows) for unknown in system.unknowns}
        for name, order, row in zip(system.variables, model.orders, rows, strict=False):
            # What is observed may be a derivative above the order of the equations.
            self._symbols |= {jet(name, k): row - k * self.time_scale for k in range(order + 3)}
        for lag in system.lags:
            self._symbols[lag.symbol] = self._symbols[jet(lag.variable, lag.order)]
        for measured in system.inputs:
            self._symbols[measured.symbol] = self.number(np.abs(measured.values).max())
        for setting in system.settings:
            values = [experiment.settings[setting.symbol] for experiment in system.experiments]
            self._symbols[setting.symbol] = self.number(np.abs(values).mean())
        for index, tabled in enumerate(system.tabled):
            self._symbols[tabled.symbol] = self.number(np.abs([own.tabled[index] for own in system.experiments]).mean())
        self._symbols[system.time] = self.number(np.abs(system.span).mean())
        self._symbols[_TIME_SCALE] = self.time_scale
        for memory in system.memories:
            self._symbols[memory.symbol] = self.size(_over_time_scale(memory, system)) + self.time_scale

    def number(self, value: float) -> Array:
        return np.asarray(self.basis[-1] * math.log(abs(value) or 1.0))

    def equate(self, left: Array, right: Array, weight: float = 1.0) -> None:
        self.equations.append(weight * (left - right))

    def size(self, node: sp.Basic) -> Array:
        """Return the row of an expression, and collect the equations that its sums and functions imply."""
        if node.is_number:
            return self.number(abs(complex(node)))
        if not node.args:
            return self._symbols.get(node, self.number(1))
        if node.is_Mul:
            return np.asarray(sum(map(self.size, node.args)))
        if node.is_Pow and node.exp.is_number:
            return float(node.exp) * self.size(node.base)
        if node.is_Pow:
            self.equate(self.size(node.exp), self.number(1))
            return self.size(node.base)
        if isinstance(node, sp.Piecewise):
            return self.common_size([value for value, _ in node.args])
        if isinstance(node, sp.Add | sp.Max | sp.Min | sp.Abs):
            return self.common_size(list(node.args))
        for argument in node.args:
            if isinstance(node, sp.sin | sp.cos):
                # A wave in time turns about as fast as the data do, however long the span.
                argument = argument.xreplace({self.time: _TIME_SCALE})
            self.equate(self.size(argument), self.number(1))
        return self.number(1)

    def common_size(self, terms: list[sp.Expr]) -> Array:
        """Equate the size of each term with their mean, and return that."""
        sizes = [self.size(term) for term in terms if term != 0] or [self.number(1)]
        mean = np.asarray(np.mean(sizes, 0))
        for size in sizes:
            self.equate(size, mean)
        return mean

    def solve(self) -> Array:
        """Return the sizes of the unknowns and then of the variables."""
        rows = np.vstack([*self.equations, _WEIGHT_OF_ONE * self.basis[:-1]])
        return np.asarray(np.exp(np.linalg.lstsq(rows[:, :-1], -rows[:, -1])[0]))


def _over_time_scale(memory: Memory, system: System) -> sp.Expr:
    """Write an integrand as it is one time scale ago, with the powers that the unknowns start from."""
    integrand = memory.integrand.xreplace({**memory.present, present(system.time): system.time + _TIME_SCALE})
    starts = {unknown.symbol: unknown.start for unknown in system.unknowns if unknown.start is not None}
    return integrand.xreplace({power: power.base ** power.exp.subs(starts) for power in integrand.atoms(sp.Pow)})


def _in_jets(condition: Condition) -> sp.Expr:
    """Write a condition with each sample replaced by an expression of its size."""
    lengths = (1 if sample.end is None else sample.end - sample.start for sample in condition.samples)
    pairs = zip(condition.samples, lengths, strict=True)
    return condition.expression.xreplace({sample.symbol: length * sample.expression for sample, length in pairs})


def natural_sizes(model: Model) -> Sizes:
    """Find the sizes at which the terms of the model balance and the observed quantities have the size of the data."""
    system = model.system
    all_series = [series for experiment in system.experiments for series in experiment.series]
    balance = _Balance(model, all_series)
    # The hidden variables of memory terms have sizes that say nothing of the unknowns.
    for expression in (*(system.unexpanded or model.equations), *(switch.argument for switch in model.switches)):
        balance.size(expression)
    for condition in model.conditions:
        balance.size(_in_jets(condition))
    surplus = np.reshape([balance.size(_in_jets(condition)) for condition in model.surplus], (-1, len(balance.basis)))
    for history in system.histories:
        balance.common_size([jet(history.name), history.expression])
    for lag in system.lags:
        balance.equate(balance.size(lag.delay), balance.time_scale)
    for event in system.events:
        for state, value in event.changes.items():
            balance.common_size([state, value])
        for time in filter(None, (event.at, event.every)):
            balance.common_size([system.time, time])
        for guard in event.guards:
            balance.size(guard)
    for series in all_series:
        if series.values.any():
            measured = balance.number(np.sqrt(np.mean(series.values**2)))
            balance.equate(balance.size(series.expression), measured, _WEIGHT_OF_DATA)
            if series.scale is not None:
                level = balance.number(_FIRST_NOISE) + measured * (series.distribution in ADDITIVE)
                balance.equate(balance.size(series.scale), level)
    for unknown in system.unknowns:
        if start := unknown.start or (unknown.prior and unknown.prior.mode):
            balance.equate(balance.size(unknown.symbol), balance.number(start), _WEIGHT_OF_START)
    sizes = balance.solve()
    unknowns, variables = np.split(sizes, [len(system.unknowns)])
    return Sizes(unknowns, variables, np.exp(surplus @ np.append(np.log(sizes), 1.0)))
