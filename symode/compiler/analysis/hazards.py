"""The parts of expressions that sampling can get wrong: roots, which have a domain, and functions that hide pulses."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import sympy as sp

# Functions that are flat but for a stretch of order 1 in their argument, which a window could step over.
_LOCALISED = (sp.tanh, sp.sech, sp.erf, sp.erfc, sp.atan, sp.sinc)
# A power from this exponent on is as localised as they are.
_STEEP_POWER = 16

Wrapper = Callable[[sp.Expr], sp.Expr]


class Pulse(NamedTuple):
    """`function` shows where something narrow happens, at a zero or an extremum of the smooth `argument`."""

    function: sp.Expr
    argument: sp.Expr
    # The size of the exponent, if the function is a power of the argument.
    power: float = 0.0


def _is_root(node: sp.Basic) -> bool:
    return bool(node.is_Pow and node.exp.is_number and node.exp > 0 and node.exp % 1 != 0 and not node.is_number)


def clamp_roots(node: sp.Basic) -> sp.Basic:
    """Roots of negative numbers as zero: a level that drains to zero dips below it by rounding."""
    arguments = tuple(map(clamp_roots, node.args))
    if _is_root(node):
        return sp.Pow(sp.Max(arguments[0], 0, evaluate=False), node.exp, evaluate=False)
    if arguments == node.args:
        return node
    return node.func(*arguments, evaluate=False) if isinstance(node, sp.Piecewise) else node.func(*arguments)


def _parts(node: sp.Basic, where: Wrapper = lambda e: e) -> Iterator[tuple[sp.Expr, Wrapper]]:
    """Each subexpression, with a function that makes an expression 1 wherever a Piecewise does not use that one."""
    yield node, where
    if isinstance(node, sp.Piecewise):
        for index, (value, _) in enumerate(node.args):
            yield from _parts(value, partial(_in_branch, node, index, where))
    else:
        for argument in node.args:
            yield from _parts(argument, where)


def _in_branch(node: sp.Piecewise, index: int, outer: Wrapper, expression: sp.Expr) -> sp.Expr:
    branches = [(expression if i == index else 1, when) for i, (_, when) in enumerate(node.args)]
    return outer(sp.Piecewise(*branches, evaluate=False))


def radicands(expressions: Iterable[sp.Expr], fixed: set[sp.Symbol]) -> list[sp.Expr]:
    """What must not turn negative, since its root is taken. The symbols `fixed` do not change within a window."""
    parts = (part for expression in expressions for part in _parts(expression))
    return list(
        dict.fromkeys(where(node.base) for node, where in parts if _is_root(node) and node.free_symbols - fixed)
    )


def pulses(expressions: Iterable[sp.Expr], fixed: set[sp.Symbol]) -> list[Pulse]:
    parts = [part for expression in expressions for part in _parts(expression)]
    products = {factor: node for node, _ in parts if node.is_Mul for factor in node.args}
    found = ((_pulse(node, products.get(node, node)), where) for node, where in parts)
    wrapped = (
        Pulse(where(p.function), where(p.argument), p.power)
        for p, where in found
        if p and p.argument.free_symbols - fixed
    )
    return list(dict.fromkeys(wrapped))


def _is_logistic(base: sp.Expr) -> bool:
    """Whether this is a sum of positive exponentials and numbers, which has no zero and whose terms are watched."""
    terms = (term.as_independent(*base.free_symbols, as_Add=False) for term in sp.Add.make_args(base))
    return all(factor > 0 and (rest == 1 or isinstance(rest, sp.exp)) for factor, rest in terms)


def _pulse(node: sp.Expr, product: sp.Expr) -> Pulse | None:
    if isinstance(node, _LOCALISED):
        return Pulse(node, node.args[0])
    if isinstance(node, sp.cosh):
        return Pulse(sp.sech(node.args[0], evaluate=False), node.args[0])
    if isinstance(node, sp.exp) or (node.is_Pow and not node.exp.is_number):
        # Where an exponential is huge, the nodes either see it or it is in a denominator; so it is watched saturated.
        argument = node.exp * sp.log(node.base)
        return Pulse(1 / (1 + sp.exp(-argument, evaluate=False)), argument)
    if node.is_Pow and (node.exp < 0 or node.exp >= _STEEP_POWER) and not _is_logistic(node.base):
        # The other factors of its product may cancel its pole, as in x/(exp(x) - 1).
        return Pulse(product, node.base, abs(float(node.exp)))
    return None
