"""Steady states, as parts of the span in which the clock runs ever faster.

A steady state is where the solution comes to rest. Solving for it as a root could find an unstable or a negative one,
and would need the conservation laws. So the solution is followed there, in the logarithm of time.
"""

import math
from dataclasses import replace

import sympy as sp

from symode.errors import ProblemError
from symode.system.calculus import isolate
from symode.system.records import Settling, Statement, System, jet


def settle_in_logarithmic_time(system: System) -> System:
    """Multiply each rate by the speed of the clock, which is 1 outside the intervals of `system.settlings`."""
    if not system.settlings:
        return system
    place = system.settlings[0].place
    if max(system.orders) > 1 or system.lags or system.inputs or system.memories or not system.has_fixed_span:
        message = "'steady:' needs first-order equations on a fixed span, without delays, integrals or measured inputs."
        raise ProblemError(message, place)
    speed = sp.S.One
    model_time = system.time
    for settling in system.settlings:
        is_inside, elapsed, rate = _clock(system, settling)
        speed += is_inside * (settling.condition * rate - 1)
        if settling.end == system.span[1]:
            _refuse_later_events(system, settling)
            model_time += is_inside * (elapsed - (system.time - sp.Rational(settling.start)))
    rates = {jet(name, 1) for name in system.variables}
    equations = (_sped_up(equation, rates, speed, {system.time: model_time}) for equation in system.equations)
    return replace(system, equations=tuple(equations))


def growth_of(system: System, settling: Settling) -> float:
    """Return by how many powers of e the clock speeds up over the interval."""
    return math.log1p(settling.duration / (system.span[1] - system.span[0]))


def _clock(system: System, settling: Settling) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """Return the indicator of the interval, and within it the time that has passed and the rate at which it does."""
    start, end = sp.Rational(settling.start), sp.Rational(settling.end)
    is_inside = sp.S.One
    if settling.start > system.span[0]:
        is_inside = sp.Heaviside(system.time - start)
    elif settling.end < system.span[1]:
        is_inside = sp.Heaviside(end - system.time)
    unit = sp.Rational(system.span[1] - system.span[0])
    exponent = sp.Rational(growth_of(system, settling)) / (end - start)
    # Outside the interval the exponent is held at zero, so that nothing overflows.
    growth = sp.exp(exponent * is_inside * (system.time - start))
    return is_inside, unit * (growth - 1), unit * exponent * growth


def _sped_up(equation: Statement, rates: set[sp.Symbol], speed: sp.Expr, times: dict[sp.Symbol, sp.Expr]) -> Statement:
    expression = equation.expression.xreplace(times)
    held = list(expression.free_symbols & rates)
    if not held:
        return replace(equation, expression=expression)
    value = isolate(expression, held[0]) if len(held) == 1 else None
    if value is None:
        raise ProblemError("beside 'steady:', an equation must give one derivative explicitly.", equation.place)
    return replace(equation, expression=held[0] - speed * value)


def _refuse_later_events(system: System, settling: Settling) -> None:
    for event in system.events:
        is_on_time = event.trigger is not None and event.trigger.has(system.time)
        if is_on_time or event.every is not None:
            raise ProblemError("an event that depends on the time cannot go with a steady end.", event.place)
