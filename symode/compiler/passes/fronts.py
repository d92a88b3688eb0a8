"""The rewrite pass for a front or a solitary wave: a second-order equation on the whole line that has no time in it.

Any shift of a solution is then another, so the user gives both limits and one condition that fixes the position. That
is one more than the order. If the curve reaches a limit whatever it does, that condition is only checked. Otherwise the
equation is unfolded: a hidden unknown lets the wave drift, and must come out as letting it stand still.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.compiler.analysis.probes import stated_value, time_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.calculus import partial_derivative
from symode.system.records import Condition, Parameter, Statement, System, jet

# It is 1 for a wave that stands still. The brackets keep it apart from any name that a user can write.
DRIFT = sp.Symbol("[drift]", real=True)

_AMPLITUDES = 2.0 ** np.arange(-100, 100, 0.1)


class _Limit(NamedTuple):
    """A stated limit, near which the equation reads leading * (y'' + damping y' + stiffness y) = 0."""

    condition: Condition
    value: sp.Expr
    leading: float
    damping: float
    stiffness: float


def fix_position(system: System) -> System:
    """Make a problem that is invariant under shifts determine one solution, and give it a first guess."""
    if system.span != (-math.inf, math.inf) or system.orders != (2,) or len(system.conditions) != 3:
        return system
    (equation,) = system.equations
    by_time = {time_of(condition): condition for condition in system.conditions}
    left, right = (_limit(system, by_time.pop(end, None)) for end in system.span)
    if left is None or right is None or len(by_time) != 1:
        return system
    if system.unknowns and left.value == right.value:
        # This is an eigenvalue problem.
        return system
    ((position, phase),) = by_time.items()
    rate = math.sqrt(abs(right.stiffness)) or abs(right.damping) or 1.0
    if not system.guesses:
        guess = _first_guess(system, left, right, rate, position or 0.0)
        system = replace(system, guesses=(Statement(guess, phase.place, system.variables[0]),))
    if system.unknowns:
        # The user has let the wave travel.
        return system

    for limit, other, direction in ((left, right, -1), (right, left, 1)):
        if limit.stiffness > 0 and direction * limit.damping > 0:
            return replace(system, conditions=(other.condition, phase, limit.condition))
    drift = sp.Float(right.leading * rate) * (DRIFT - 1) * jet(system.variables[0], 1)
    equations = (replace(equation, expression=equation.expression + drift),)
    return replace(system, equations=equations, unknowns=(Parameter(DRIFT, phase.place, 1.0),))


def _limit(system: System, condition: Condition | None) -> _Limit | None:
    """Linearise the equation at a limit, if the condition states one and the equation holds the variable alone."""
    jets = [jet(system.variables[0], order) for order in range(3)]
    equation = system.equations[0].expression.subs({unknown.symbol: unknown.first_guess for unknown in system.unknowns})
    stated = condition and stated_value(condition)
    if condition is None or not stated or stated[0] != jets[0] or not stated[1].is_number:
        return None
    if not equation.free_symbols <= set(jets):
        return None
    slopes = Evaluator([partial_derivative(equation, symbol) for symbol in jets], jets)
    by_value, by_slope, leading = slopes(np.array([float(stated[1]), 0.0, 0.0])).tolist()
    if not (leading and np.isfinite([by_value, by_slope, leading]).all()):
        return None
    return _Limit(condition, stated[1], leading, by_slope / leading, by_value / leading)


def _first_guess(system: System, left: _Limit, right: _Limit, rate: float, position: float) -> sp.Expr:
    """Make a ramp between two limits or, if they are one, a bump whose height balances the equation at its peak."""
    ramp = sp.tanh(sp.Float(rate / 2) * (system.time - position))
    if left.value != right.value:
        return left.value + (right.value - left.value) * (1 + ramp) / 2
    jets = [jet(system.variables[0], order) for order in range(3)]
    equation = Evaluator([system.equations[0].expression], jets)
    for heights in (_AMPLITUDES, -_AMPLITUDES):
        # From where the stiffness is overcome, the curvature at the peak has the sign that a peak needs.
        peaks = np.array([float(left.value) + heights, 0 * heights, -heights * rate**2 / 2])
        balanced = equation(peaks)[0] / (right.leading * heights) > rate**2 / 100
        if balanced.any():
            return left.value + sp.Float(heights[balanced.argmax()]) * (1 - ramp**2)
    return left.value + 1 - ramp**2
