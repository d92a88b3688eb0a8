"""The parts of expressions that sampling can get wrong: roots, pulses and poles.

A sum or product of functions that a window's nodes resolve is resolved itself. So only a function call or a power can
hide something narrow, and only where its argument passes a few special values, which the table of functions gives.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import sympy as sp

from symode.compiler.model import Model
from symode.system import canonical
from symode.system.function_table import record_of
from symode.system.templates import templated

# From this exponent on, a power is all but flat away from the extrema of its base.
_STEEP_POWER = 16

# Makes an expression 1 wherever a `Piecewise` does not use the branch that it came from.
Masking = Callable[[sp.Expr], sp.Expr]


class Kind(Enum):
    """What a function does at the zeros of a `Pulse.argument`."""

    # It changes there, or at an extremum, and may be flat everywhere else: tanh(u), exp(u), u^100.
    CENTRE = auto()
    # It is not analytic: sqrt(u), log(u).
    BRANCH_POINT = auto()
    # It is infinite, unless a numerator cancels that.
    POLE = auto()


class Pulse(NamedTuple):
    """`function` may do something narrow at a zero or an extremum of `argument`, which is smoother than it.

    For a pole, `function` is the whole product that holds it, since the other factors may cancel it.
    """

    function: sp.Expr
    argument: sp.Expr
    kind: Kind = Kind.CENTRE
    # The function goes as about this power of the argument, in magnitude; 0 if it is no power law.
    power: float = 0.0


class _Part(NamedTuple):
    """A subexpression, the product of which it is a factor (else itself), and its place in any `Piecewise`."""

    node: sp.Expr
    product: sp.Expr
    masked: Masking


def clamp_roots(node: sp.Basic) -> sp.Basic:
    """Make roots of negative numbers zero: a level that drains to zero dips below it by rounding."""
    arguments = tuple(map(clamp_roots, node.args))
    if _is_root(node):
        return sp.Pow(sp.Max(arguments[0], 0, evaluate=False), node.exp, evaluate=False)
    if arguments == node.args:
        return node
    if isinstance(node, sp.Piecewise):
        return node.func(*arguments, evaluate=False)
    if node.is_Add:
        return canonical.total(arguments)
    return canonical.product(arguments) if node.is_Mul else node.func(*arguments)


def radicands(expressions: Iterable[sp.Expr], fixed: set[sp.Symbol]) -> list[sp.Expr]:
    """List what must not turn negative, since its root is taken. The symbols `fixed` do not change within a window."""
    found = [
        part.masked(part.node.base)
        for expression in expressions
        for part in _parts(expression)
        if _is_root(part.node) and part.node.free_symbols - fixed
    ]
    return list(dict.fromkeys(found))


def pulses(expressions: Iterable[sp.Expr], fixed: set[sp.Symbol]) -> list[Pulse]:
    """List the places where the expressions may do something narrow. The symbols `fixed` are as for `radicands`."""
    found = [
        pulse._replace(function=part.masked(pulse.function), argument=part.masked(pulse.argument))
        for expression in expressions
        for part in _parts(expression)
        for pulse in _pulses_of(part.node, part.product)
        if pulse.argument.free_symbols - fixed
    ]
    return list(dict.fromkeys(found))


def divided_by_leading(model: Model) -> list[sp.Expr]:
    """Solve for its highest derivative each equation in which the coefficient of that depends on the state.

    `(K + c)*c' = -c` has the same pole as `c' = -c/(K + c)`, and shows it only in that form.
    """
    highest = set(model.highest)
    states = set(model.states)
    quotients = []
    for row in _rows_with_coefficients(model):
        equation = model.equations[row]
        held = equation.free_symbols & highest
        if len(held) != 1:
            continue
        (leading,) = held
        if not _has_coefficient(equation, held):
            continue
        rest, terms = equation.as_independent(leading, as_Add=True)
        coefficient = sp.Add(*(term / leading for term in sp.Add.make_args(terms)))
        if not coefficient.has(leading) and coefficient.free_symbols & states:
            quotients.append(rest / coefficient)
    return quotients


def _rows_with_coefficients(model: Model) -> list[int]:
    """List the equations, but for the copies of templates in which each highest derivative is a term of its own."""
    equations = templated(model.equations)
    highest = set(model.highest)
    rows = list(equations.others)
    for part, held in (each for template in equations.templates for each in template.split(highest)):
        if _has_coefficient(part.expression, {part.slots[k] for k in held}):
            rows += part.rows
    return sorted(rows)


def _has_coefficient(equation: sp.Expr, symbols: set[sp.Symbol]) -> bool:
    """Tell whether one of the `symbols` is in a term that is more than a multiple of it."""
    terms = (term.as_coeff_Mul()[1] for term in sp.Add.make_args(equation))
    return any(term.args and not symbols.isdisjoint(term.free_symbols) for term in terms)


def with_hazards(equations: Sequence[sp.Expr]) -> list[sp.Expr]:
    """Leave out the copies of the templates that have neither a root nor a pulse."""
    rows = templated(equations).rows_that_may(lambda each: radicands([each], set()) or pulses([each], set()))
    return [equations[row] for row in rows]


def _pulses_of(node: sp.Expr, product: sp.Expr) -> Iterator[Pulse]:
    """Yield the pulses of one operation, without those inside its arguments."""
    if node.is_Pow:
        yield from _pulses_of_power(node, product)
    elif function := record_of(node.func):
        for argument in function.centres(*node.args):
            yield Pulse(node, argument)
        for argument in function.branch_points(*node.args):
            if not _is_logistic(argument):
                yield Pulse(node, argument, Kind.BRANCH_POINT, 1.0)
        for argument in function.denominators(*node.args):
            yield Pulse(product, argument, Kind.POLE, 1.0)


def _pulses_of_power(node: sp.Pow, product: sp.Expr) -> Iterator[Pulse]:
    base, exponent = node.args
    if not exponent.is_number:
        yield Pulse(node, exponent * sp.log(base))
    elif (exponent.is_Integer and 0 <= exponent.p < _STEEP_POWER) or node.is_number or _is_logistic(base):
        return
    elif exponent < 0:
        yield Pulse(product, base, Kind.POLE, float(-exponent))
    elif exponent >= _STEEP_POWER:
        yield Pulse(node, base, Kind.CENTRE, float(exponent))
    elif exponent % 1 != 0:
        yield Pulse(node, base, Kind.BRANCH_POINT, 1.0)


def _is_root(node: sp.Basic) -> bool:
    if not node.is_Pow or node.exp.is_Integer:
        return False
    return bool(node.exp.is_number and node.exp > 0 and node.exp % 1 != 0 and not node.is_number)


def _is_logistic(base: sp.Expr) -> bool:
    """Tell whether this is a sum of positive exponentials and numbers. It has no zero, and its terms are watched."""
    for term in sp.Add.make_args(base):
        numbers, others = sp.sift(sp.Mul.make_args(term), lambda factor: factor.is_number, binary=True)
        is_exponential = len(others) <= 1 and all(isinstance(factor, sp.exp) for factor in others)
        if not (is_exponential and sp.Mul(*numbers) > 0):
            return False
    return True


def _parts(node: sp.Basic, product: sp.Expr | None = None, masked: Masking = lambda e: e) -> Iterator[_Part]:
    """Yield every subexpression but the leaves."""
    if not node.args:
        return
    yield _Part(node, node if product is None else product, masked)
    if isinstance(node, sp.Piecewise):
        for index, (value, _) in enumerate(node.args):
            yield from _parts(value, None, partial(_in_branch, node, index, masked))
    else:
        for argument in node.args:
            yield from _parts(argument, node if node.is_Mul else None, masked)


def _in_branch(node: sp.Piecewise, index: int, outer: Masking, expression: sp.Expr) -> sp.Expr:
    branches = [(expression if i == index else 1, when) for i, (_, when) in enumerate(node.args)]
    return outer(sp.Piecewise(*branches, evaluate=False))
