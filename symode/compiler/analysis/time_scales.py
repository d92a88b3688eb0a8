"""Estimates of where something happens, for a span that has no length of its own to go by."""

import itertools

import numpy as np
import sympy as sp

from symode.compiler.analysis.probes import stated_values
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.system.records import Array

_LENGTHS = 2.0 ** np.arange(-200, 200, 0.5)


def time_scale(model: Model, parameters: Array, origin: float, direction: float) -> float | None:
    """Find the shortest length over which the highest derivatives stop being the largest terms of an equation.

    Over a length h from the `origin`, a variable of size Y counts as having the derivatives Y/h, Y/h^2, and so on.
    Returns None if the equations look the same at all lengths.
    """
    layout = model.layout
    dynamics = dynamics_of(model)
    sizes = np.zeros((len(model.orders), len(_LENGTHS)))
    for condition in model.conditions:
        for symbol, value in stated_values(model.system, [condition], parameters).items():
            if (column := layout.column.get(symbol)) is not None:
                variable = layout.variable_of[column]
                sizes[variable] = np.maximum(sizes[variable], abs(value) * _LENGTHS ** layout.order_of[column])
    sizes = np.where(sizes > 0, sizes, np.where(sizes.any(0), sizes.max(0), 1.0))
    # The stated values themselves are often those of a state of rest.
    sizes *= np.linspace(0.6, 0.8, len(sizes))[:, None]

    with np.errstate(all="ignore"):
        x = dynamics.point(origin + direction * _LENGTHS, parameters)
        x[layout.jets] = sizes[layout.variable_of] / _LENGTHS ** layout.order_of[:, None]
        x[layout.lags] = x[[layout.jet_column(lag.variable, lag.order) for lag in model.system.lags]]
        dynamics.set_modes(x)
        whole = dynamics.equations(x)
        x[layout.highest][np.array(model.orders) > 0] = 0.0
        others = dynamics.equations(x)
        ratios = np.abs(others / (whole - others))
        ratios[whole == others] = np.inf
        overtaken = (ratios > 2 * np.fmin.accumulate(ratios, 1) + 1).any(0)
    return float(_LENGTHS[overtaken.argmax()]) if overtaken.any() else None


def farthest_feature(model: Model, parameters: Array) -> float:
    """Bound the magnitude of the times at which a coefficient changes its character, or an event is due.

    In a sum such as t - 1000, that is where one power of the time overtakes another. In exp(t/1000), it is where the
    argument overtakes 1.
    """
    system = model.system
    values = {parameter.symbol: sp.Float(value) for parameter, value in zip(system.parameters, parameters, strict=True)}
    expressions = [*model.equations, *(switch.argument for switch in model.switches)]
    expressions += [guard for event in system.events for guard in event.guards]
    expressions += [system.time - event.at for event in system.events if event.at is not None]
    expressions += [sample.expression for condition in model.conditions for sample in condition.samples]
    expressions += [sample.expression for formula in system.values for sample in formula.samples]
    whole = sp.Tuple(*(expression for expression in expressions if expression.has(system.time)))
    sums = [each.args for each in whole.atoms(sp.Add)]
    sums += [(argument, sp.S.One) for call in whole.atoms(sp.Function) for argument in call.args]

    farthest = 0.0
    for terms in sums:
        powers = [term.xreplace(values).as_coeff_exponent(system.time) for term in terms if isinstance(term, sp.Expr)]
        monomials = [(abs(float(c)), float(k)) for c, k in powers if c.is_number and c.is_nonzero and k.is_number]
        for (first, low), (second, high) in itertools.permutations(monomials, 2):
            if low < high:
                farthest = max(farthest, float(np.power(first / second, 1 / (high - low))))
    return farthest
