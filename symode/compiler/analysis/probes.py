"""Seeded random points at which to test a property of the equations that SymPy would be slow to prove."""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.calculus import isolate
from symode.system.records import Array, Condition, Parameter, System, jet


def stated_value(condition: Condition) -> tuple[sp.Symbol, sp.Expr] | None:
    """Return the jet and its value, in terms of parameters, for a condition such as `y'(0) = 2*a`."""
    if len(condition.samples) != 1 or condition.samples[0].end is not None:
        return None
    sample = condition.samples[0]
    value = isolate(condition.expression, sample.symbol)
    return None if value is None else (sample.expression, value)


def time_of(condition: Condition) -> float | None:
    """Return the one time at which a condition holds; None if it links several."""
    times = {sample.start if sample.end is None else None for sample in condition.samples}
    return times.pop() if len(times) == 1 else None


def stated_values(system: System, conditions: Sequence[Condition], parameters: Array) -> dict[sp.Symbol, float]:
    """Return the numbers that the conditions state for jets, the first of each."""
    stated = dict(reversed([pair for pair in map(stated_value, conditions) if pair]))
    values = Evaluator(list(stated.values()), [parameter.symbol for parameter in system.parameters])(parameters)
    return {symbol: value for symbol, value in zip(stated, values.tolist(), strict=True) if np.isfinite(value)}


def generic_parameters(system: System) -> Array:
    """Choose parameter values that are allowed and plausible, but special in no way."""
    random = np.random.default_rng(0)
    return np.array([_generic(parameter, random.uniform(0.3, 0.7)) for parameter in system.parameters])


def _generic(parameter: Parameter, fraction: float) -> float:
    low = parameter.low
    high = parameter.high
    near = (parameter.start or 1.0) * (0.7 + fraction)
    if low < near < high:
        return near
    if np.isfinite(high - low):
        return low + fraction * (high - low)
    return low + fraction * (abs(low) or 1.0) if np.isfinite(low) else high - fraction * (abs(high) or 1.0)


def _finite_part(span: tuple[float, float]) -> tuple[float, float]:
    """Return the span, or a unit interval inside it if it is infinite."""
    low, high = span
    if np.isfinite(high - low):
        return span
    if np.isfinite(low):
        return low, low + 1
    end = high if np.isfinite(high) else 1.0
    return end - 1, end


def random_points(model: Model, count: int, extra: int = 0) -> Array:
    """Draw rows of `model.columns`, and of `extra` further columns, near the scale of the conditions."""
    system = model.system
    random = np.random.default_rng(0)
    parameters = generic_parameters(system)
    stated = {symbol: value for symbol, value in stated_values(system, system.conditions, parameters).items() if value}
    typical = float(np.median(np.abs(list(stated.values())))) if stated else 1.0
    points = random.uniform(0.1, 0.9, (count, len(model.columns) + extra))
    column = {symbol: j for j, symbol in enumerate(model.columns)}

    variables = zip(system.variables, model.orders, strict=True)
    jets = [(jet(name, order), name) for name, highest in variables for order in range(highest + 1)]
    for symbol, name in jets + [(lag.symbol, lag.variable) for lag in system.lags]:
        values = points[:, column[symbol]]
        values += 0.4
        values *= stated.get(symbol) or abs(stated.get(jet(name), typical))
        if symbol not in stated:
            # Every other point is left positive, for the sake of roots and logarithms.
            values[1::2] *= random.choice([-1.0, 1.0], count // 2)
    for parameter, value in zip(system.parameters, parameters, strict=True):
        points[:, column[parameter.symbol]] = value
    points[:, column[system.time]] = times = random.uniform(*_finite_part(system.span), count)
    for measured in system.inputs:
        points[:, column[measured.symbol]] = np.interp(times, measured.times, measured.values)
    # The equations of a slide hold only on its surface.
    points[:, [column[model.switches[latch].mode] for latch in model.latches.values()]] = 0.0
    return points


def concrete(expressions: Sequence[sp.Expr], system: System) -> list[sp.Expr]:
    """Put an arbitrary smooth function in place of each unknown term."""
    replaced = list(expressions)
    for term in system.unknown_terms:
        replaced = [e.replace(term.function, lambda *a: 2 + sp.atan(sp.Add(*a))).doit() for e in replaced]
    return replaced
