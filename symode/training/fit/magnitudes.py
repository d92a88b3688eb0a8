"""Plausible sizes for unknowns and hidden variables, in whatever units the user works.

The terms of a sum are taken to be of one size and the argument of a function to be near 1. In logarithms these are
linear equations, which are solved by least squares.
"""

import math

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.system.records import Array, Series, jet

# The weights, beside a balance of terms, of what was measured or stated, of a user's start, and of the size 1.
_MEASURED, _STARTED, _UNIT = 10.0, 0.3, 1e-3
# A series turns when it gets this many standard deviations beyond its mean, on the other side.
_SWING = 0.5
_PACE = sp.Dummy("pace", positive=True)


def time_scale(series: list[Series], start: float, end: float) -> float:
    """About the time in which the data change by their own size."""
    scales = []
    for each in series:
        centred = each.values - each.values.mean()
        turns = np.count_nonzero(np.diff(np.sign(centred[np.abs(centred) > _SWING * centred.std()])))
        scales.append((np.median(each.times - start) or end - start) / (1 + 1.5 * turns))
    return float(np.median(scales))


class _Balance:
    """A size is a row: the coefficients of the logarithms of the unknowns and of the variables, then a constant."""

    def __init__(self, model: Model) -> None:
        system = model.system
        self.time, self.count = system.time, len(system.unknowns) + len(system.variables)
        self.basis, self.rows = np.eye(self.count + 1), list[Array]()
        series = [each for experiment in system.experiments for each in experiment.series]
        self.pace = self.number(time_scale(series, *system.span))

        self.known = {unknown.symbol: row for unknown, row in zip(system.unknowns, self.basis, strict=False)}
        for name, order, row in zip(system.variables, model.orders, self.basis[len(system.unknowns) :], strict=False):
            self.known |= {jet(name, k): row - k * self.pace for k in range(order + 3)}
        self.known |= {lag.symbol: self.known[jet(lag.variable, lag.order)] for lag in system.lags}
        self.known[_PACE] = self.pace
        self.known[system.time] = self.number(np.abs(system.span).mean())
        self.known |= {each.symbol: self.number(np.abs(each.values).max()) for each in system.inputs}
        for setting in system.settings:
            self.known[setting.symbol] = self.number(
                float(np.mean([abs(e.settings[setting.symbol]) for e in system.experiments]))
            )

    def number(self, value: float) -> Array:
        return np.asarray(self.basis[-1] * math.log(abs(value) or 1.0))

    def equate(self, left: Array, right: Array, weight: float = 1.0) -> None:
        self.rows.append(weight * (left - right))

    def size(self, node: sp.Basic) -> Array:
        if node.is_number:
            return self.number(abs(complex(node)))
        if not node.args:
            return self.known.get(node, self.number(1))
        if node.is_Mul:
            return np.asarray(sum(map(self.size, node.args)))
        if node.is_Pow and node.exp.is_number:
            return float(node.exp) * self.size(node.base)
        if node.is_Pow:
            self.equate(self.size(node.exp), self.number(1))
            return self.size(node.base)
        if isinstance(node, sp.Piecewise):
            return self.alike([value for value, _ in node.args])
        if isinstance(node, sp.Add | sp.Max | sp.Min | sp.Abs):
            return self.alike(list(node.args))
        for argument in node.args:
            # A wave in time turns about as fast as the data do, however long the span.
            paced = argument.xreplace({self.time: _PACE}) if isinstance(node, sp.sin | sp.cos) else argument
            self.equate(self.size(paced), self.number(1))
        return self.number(1)

    def alike(self, terms: list[sp.Expr]) -> Array:
        sizes = [self.size(term) for term in terms if term != 0] or [self.number(1)]
        mean = np.asarray(np.mean(sizes, 0))
        for size in sizes:
            self.equate(size, mean)
        return mean


def natural_sizes(model: Model) -> tuple[Array, Array]:
    """The sizes of the unknowns, and of the variables."""
    system, balance = model.system, _Balance(model)
    for expression in (*model.equations, *(switch.argument for switch in model.switches)):
        balance.size(expression)
    for condition in model.conditions:
        balance.size(condition.expression.xreplace({s.symbol: s.expression for s in condition.samples}))
    for history in system.histories:
        balance.alike([jet(history.name), history.expression])
    for lag in system.lags:
        balance.equate(balance.size(lag.delay), balance.pace)
    for event in system.events:
        for state, value in event.changes.items():
            balance.alike([state, value])
        for timing in filter(None, (event.at, event.every)):
            balance.alike([system.time, timing])
        balance.size(event.crossing or sp.S.One)
    for series in (series for experiment in system.experiments for series in experiment.series):
        if series.values.any():
            balance.equate(
                balance.size(series.expression), balance.number(np.sqrt(np.mean(series.values**2))), _MEASURED
            )
    for unknown in system.unknowns:
        if unknown.start:
            balance.equate(balance.size(unknown.symbol), balance.number(unknown.start), _STARTED)

    rows = np.vstack([*balance.rows, _UNIT * balance.basis[:-1]])
    sizes = np.exp(np.linalg.lstsq(rows[:, :-1], -rows[:, -1])[0])
    return sizes[: len(system.unknowns)], sizes[len(system.unknowns) :]
