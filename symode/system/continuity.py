"""Whether an expression with steps or pieces is continuous, so that its derivative holds no impulse."""

from collections.abc import Collection

import sympy as sp
from sympy.core.relational import Relational

from symode.errors import ProblemError
from symode.system.arithmetic import subtract
from symode.system.growth import Gauge

# Constants have 40 digits, so a gap this small beside either side is rounding error.
_ROUNDING = 1e-30
STEPS = (sp.Heaviside, sp.sign, sp.floor, sp.ceiling, sp.frac, sp.Mod)


def has_steps(expression: sp.Basic) -> bool:
    """Tell whether an expression holds a step, or has pieces."""
    return bool(expression.has(sp.Piecewise, *STEPS))


def may_jump(expression: sp.Basic) -> bool:
    """Tell whether an expression may jump: at a step, or at the branch cut of an angle."""
    return has_steps(expression) or bool(expression.has(sp.atan2))


def is_continuous(expression: sp.Expr, varying: Collection[sp.Symbol], gauge: Gauge) -> bool:
    """Tell whether both sides are seen to meet at each border, which must be linear in a `varying` symbol."""
    # For each border (symbol, value), the steps and comparisons that turn there, with the sign of their slope.
    borders: dict[tuple[sp.Symbol, sp.Expr], dict[sp.Basic, int]] = {}
    for step in expression.atoms(sp.Heaviside, sp.sign, Relational, sp.floor, sp.ceiling, sp.frac, sp.Mod):
        if gauge.symbols(step).isdisjoint(varying):
            continue
        if not isinstance(step, sp.Heaviside | sp.sign | Relational):
            return False
        border = _border(subtract(*step.args) if step.is_Relational else step.args[0], varying, gauge)
        if border is None:
            return False
        symbol, value, slope = border
        borders.setdefault((symbol, value), {})[step] = slope
    try:
        return all(_limits_agree(expression, *border, steps, gauge) for border, steps in borders.items())
    except ProblemError:
        return False


def _border(argument: sp.Expr, varying: Collection[sp.Symbol], gauge: Gauge) -> tuple[sp.Symbol, sp.Expr, int] | None:
    """Return a symbol, the value of it at which the argument is zero, and the sign of the slope there."""
    for symbol in sorted(gauge.symbols(argument).intersection(varying), key=str):
        offset, term = argument.as_independent(symbol, as_Add=True)
        slope, rest = term.as_independent(symbol, as_Add=False)
        if rest == symbol and slope.is_number:
            return symbol, -offset / slope, 1 if slope > 0 else -1
    return None


def _limits_agree(
    expression: sp.Expr, symbol: sp.Symbol, value: sp.Expr, steps: dict[sp.Basic, int], gauge: Gauge
) -> bool:
    """Tell whether the limits from the left and from the right at `symbol` = `value` are equal."""
    sides = [
        gauge.substitute(
            expression, {symbol: value} | {step: _value_beside(step, side * up) for step, up in steps.items()}
        )
        for side in (-1, 1)
    ]
    gap = subtract(*sides)
    return bool(gap == 0 or (gap.is_number and sides[0].is_number and abs(gap) <= _ROUNDING * abs(sides[0])))


def _value_beside(step: sp.Basic, sign: int) -> sp.Basic:
    """Return the value of a step or a comparison where its argument has this sign."""
    return step.func(sign, 0) if step.is_Relational else step.func(sign)
