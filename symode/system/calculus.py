"""Derivatives of expressions over jets. All values are real, so no `re`, `im` or `DiracDelta` appears."""

from collections.abc import Mapping
from functools import cache

import sympy as sp
from sympy.core.function import AppliedUndef

from symode.errors import ProblemError
from symode.system import limits
from symode.system.growth import Gauge
from symode.system.records import System, jet

_STEPS = (sp.Heaviside, sp.sign, sp.floor, sp.ceiling)
_JUMPS = (*_STEPS, sp.frac, sp.Mod, sp.Piecewise)


def split_jet(symbol: sp.Symbol) -> tuple[str, int]:
    """The inverse of `jet`."""
    name = symbol.name.rstrip("'")
    return name, len(symbol.name) - len(name)


def time_derivative(expression: sp.Expr, system: System) -> sp.Expr:
    """The total derivative by the independent variable, as it is between the jumps of step functions."""
    lags = {lag.symbol: lag for lag in system.lags}
    inputs = {measured.symbol: measured for measured in system.inputs}

    def rate(symbol: sp.Symbol) -> sp.Expr:
        if symbol in inputs:
            raise ProblemError(no_slope(symbol), inputs[symbol].place)
        if symbol in lags:
            lag = lags[symbol]
            for other in system.lags:
                if (other.variable, other.order, other.delay) == (lag.variable, lag.order + 1, lag.delay):
                    return other.symbol
            raise ProblemError(f"this problem needs the derivative of the delayed {symbol}: not supported.", lag.place)
        name, order = split_jet(symbol)
        return jet(name, order + 1) if name in system.variables else sp.Integer(symbol == system.time)

    gauge = Gauge()
    return differentiate(expression, {s: rate(s) for s in gauge.symbols(expression)}, gauge, across_jumps=True)


def no_slope(measured: sp.Symbol) -> str:
    return f"the measured input '{measured}' cannot be differentiated. Give its slope as an input of its own."


def differentiate(
    expression: sp.Expr, rates: Mapping[sp.Symbol, sp.Expr], gauge: Gauge, *, across_jumps: bool = False
) -> sp.Expr:
    """The chain rule, where `rates` holds the derivatives of the symbols that vary."""
    terms = 0

    @cache
    def visit(node: sp.Expr) -> sp.Expr:
        nonlocal terms
        if not node.args or rates.keys().isdisjoint(gauge.symbols(node)):
            return rates.get(node, sp.S.Zero)
        if isinstance(node, _JUMPS) and not across_jumps:
            jumping = sp.Tuple(*(test for _, test in node.args)) if isinstance(node, sp.Piecewise) else node
            if not rates.keys().isdisjoint(gauge.symbols(jumping)):
                raise ProblemError(
                    f"{type(node).__name__} can jump, so its derivative may be an impulse (DiracDelta). Make the "
                    "expression under the derivative a variable of its own, or state the jump as an event."
                )
        if isinstance(node, sp.Piecewise):
            return sp.Piecewise(*((visit(value), test) for value, test in node.args))
        changes = {index: change for index, part in enumerate(node.args) if (change := visit(part)) is not sp.S.Zero}
        work = len(changes) * (1 if node.is_Add else len(node.args))
        gauge.spend(work)
        terms += work
        if terms > limits.DERIVATIVE_WORK:
            raise ProblemError(f"this derivative is past the limit of {limits.DERIVATIVE_WORK:,} terms.")
        return gauge.check(sp.Add(*(slope(node, index) * change for index, change in changes.items())))

    return visit(expression)


def slope(node: sp.Expr, index: int) -> sp.Expr:
    """The derivative of an operation by one of its arguments."""
    if node.is_Add:
        return sp.S.One
    argument, others = node.args[index], node.args[:index] + node.args[index + 1 :]
    if node.is_Mul:
        return sp.Mul(*others)
    if node.is_Pow:
        return node * sp.log(node.base) if index else node.exp * node.base ** (node.exp - 1)
    if isinstance(node, _STEPS):
        return sp.S.Zero
    if isinstance(node, sp.Abs):
        return sp.sign(argument, evaluate=False)
    if isinstance(node, sp.frac | sp.Mod):
        return -sp.floor(others[0] / argument, evaluate=False) if index else sp.S.One
    if isinstance(node, sp.Max | sp.Min):
        lead = argument - node.func(*others, evaluate=False)
        return sp.Heaviside(lead if isinstance(node, sp.Max) else -lead, evaluate=False)
    if isinstance(node, AppliedUndef):
        raise ProblemError(f"the unknown function '{node.func}' cannot be differentiated. Fit its derivative instead.")
    return node.fdiff(index + 1)
