"""Replace non-smooth functions by modes, so that expressions are smooth while the modes are held fixed."""

from collections.abc import Sequence
from functools import reduce

import sympy as sp
from sympy.core.relational import Relational

from symode.compiler.model import Switch
from symode.errors import Place
from symode.system.records import Statement
from symode.system.templates import templated

# A mode is 0, 1/2 or 1 for a negative, zero or positive argument. These thresholds lie between the three.
_NOT_NEGATIVE = sp.Rational(1, 4)
_POSITIVE = sp.Rational(3, 4)

_ROUGH = (sp.Heaviside, sp.sign, sp.Abs, sp.Max, sp.Min, sp.floor, sp.ceiling, sp.frac, sp.Mod, Relational)


def smooth(
    statements: Sequence[Statement], known: Sequence[Switch] = ()
) -> tuple[tuple[sp.Expr, ...], tuple[Switch, ...]]:
    """Return the expressions with modes in them, and the switches: first those `known`, then the new ones."""
    smoother = _Smoother(known)
    expressions = [statement.expression for statement in statements]
    for row in templated(expressions).rows_that_may(lambda expression: expression.has(*_ROUGH)):
        expressions[row] = smoother.visit(expressions[row], statements[row].place)
    return tuple(expressions), tuple(smoother.switches.values())


def without_modes(expressions: Sequence[sp.Expr], switches: Sequence[Switch]) -> list[sp.Expr]:
    """Put a step or a staircase of its argument in place of each mode."""
    used = sp.Tuple(*expressions, *(switch.argument for switch in switches)).free_symbols
    steps: dict[sp.Symbol, sp.Expr] = {}
    for switch in (each for each in switches if each.mode in used):
        steps[switch.mode] = (sp.floor if switch.staircase else sp.Heaviside)(switch.argument.xreplace(steps))
    return [expression.xreplace(steps) for expression in expressions]


class _Smoother:
    def __init__(self, known: Sequence[Switch]) -> None:
        self.switches = {_key(switch.argument, switch.staircase): switch for switch in known}
        self.done: dict[sp.Basic, sp.Basic] = {}

    def visit(self, node: sp.Basic, place: Place) -> sp.Basic:
        if not node.args:
            return node
        if node not in self.done:
            arguments = [self.visit(argument, place) for argument in node.args]
            if isinstance(node, _ROUGH) and node.free_symbols:
                self.done[node] = self.replace(node, arguments, place)
            elif node.is_Mul and any(isinstance(factor, sp.Heaviside) for factor in node.args):
                self.done[node] = self.gated(node, arguments, place)
            elif any(new is not old and new != old for new, old in zip(arguments, node.args, strict=True)):
                self.done[node] = node.func(*arguments)
            else:
                self.done[node] = node
        return self.done[node]

    def replace(self, node: sp.Basic, arguments: list[sp.Expr], place: Place) -> sp.Basic:
        first = arguments[0]
        match node:
            case sp.Heaviside():
                step = self.step(first, place)
                return step + (4 * arguments[1] - 2) * step * (1 - step)
            case sp.sign():
                return 2 * self.step(first, place) - 1
            case sp.Abs():
                return (2 * self.step(first, place) - 1) * first
            case sp.Max():
                return reduce(lambda a, b: _choose(self.step(a - b, place), a, b), arguments)
            case sp.Min():
                return reduce(lambda a, b: _choose(self.step(a - b, place), b, a), arguments)
            case sp.floor():
                return self.mode(first, place, staircase=True)
            case sp.ceiling():
                return -self.mode(-first, place, staircase=True)
            case sp.frac():
                return first - self.mode(first, place, staircase=True)
            case sp.Mod():
                return first - arguments[1] * self.mode(first / arguments[1], place, staircase=True)
        return _comparison(node.rel_op, self.step(first - arguments[1], place))

    def gated(self, product: sp.Mul, factors: list[sp.Expr], place: Place) -> sp.Expr:
        """Rewrite a product that a step switches on. Until then it is zero, even where a factor has no value."""
        if not any(map(_may_lack_value, factors)):
            return sp.Mul(*factors)
        steps = [factor.args[0] for factor in product.args if isinstance(factor, sp.Heaviside)]
        on = sp.And(*(self.step(self.visit(argument, place), place) > _NOT_NEGATIVE for argument in steps))
        return sp.Mul(*(sp.Piecewise((f, on), (0, True)) if _may_lack_value(f) else f for f in factors))

    def step(self, argument: sp.Expr, place: Place) -> sp.Expr:
        """Write the unit step of `argument`, by a mode that it shares with its negative."""
        if argument.could_extract_minus_sign():
            return 1 - self.mode(-argument, place)
        return self.mode(argument, place)

    def mode(self, argument: sp.Expr, place: Place, staircase: bool = False) -> sp.Symbol:
        key = _key(argument, staircase)
        if key not in self.switches:
            # The brackets keep the name apart from any that a user can write.
            self.switches[key] = Switch(
                sp.Symbol(f"[mode {len(self.switches)}]", real=True), argument, place, staircase
            )
        return self.switches[key].mode


def _key(argument: sp.Expr, staircase: bool) -> tuple[sp.Expr, bool]:
    """Identify a switch. Positive multiples of one argument have the same step."""
    return argument if staircase else argument.as_content_primitive()[1], staircase


def _may_lack_value(factor: sp.Expr) -> bool:
    return factor.has(sp.exp, sp.log) or not all(p.exp.is_Integer and p.exp > 0 for p in factor.atoms(sp.Pow))


def _choose(step: sp.Expr, above: sp.Expr, below: sp.Expr) -> sp.Expr:
    # A blend is cheaper, but would let an infinite inactive branch through, as in Min(1, 1/t) at t = 0.
    if above.is_polynomial() and below.is_polynomial():
        return step * above + (1 - step) * below
    return sp.Piecewise((above, step > _NOT_NEGATIVE), (below, True))


def _comparison(operator: str, step: sp.Expr) -> sp.Basic:
    """Write `g operator 0` in terms of the unit step of g."""
    if operator == "==":
        return (step > _NOT_NEGATIVE) & (step < _POSITIVE)
    if operator == "!=":
        return (step < _NOT_NEGATIVE) | (step > _POSITIVE)
    return sp.Rel(step, _POSITIVE if operator in (">", "<=") else _NOT_NEGATIVE, operator)
