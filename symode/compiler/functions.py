"""The one table from SymPy's functions to code, and their derivatives."""

from collections.abc import Callable
from functools import cache
from typing import Any

import sympy as sp

# In a template, `xp` is NumPy or torch and `special` is their module of special functions.
_SHARED = {
    **{
        getattr(sp, name): f"xp.{name}({{0}})"
        for name in "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log sign floor".split()  # noqa: SIM905
    },
    sp.cot: "1.0 / xp.tan({0})",
    sp.sec: "1.0 / xp.cos({0})",
    sp.csc: "1.0 / xp.sin({0})",
    sp.acot: "xp.atan(1.0 / {0})",
    sp.asec: "xp.acos(1.0 / {0})",
    sp.acsc: "xp.asin(1.0 / {0})",
    sp.coth: "1.0 / xp.tanh({0})",
    sp.sech: "1.0 / xp.cosh({0})",
    sp.csch: "1.0 / xp.sinh({0})",
    sp.acoth: "xp.atanh(1.0 / {0})",
    sp.asech: "xp.acosh(1.0 / {0})",
    sp.acsch: "xp.asinh(1.0 / {0})",
    sp.atan2: "xp.atan2({0}, {1})",
    sp.sinc: "xp.sinc({0} / xp.pi)",
    sp.erf: "special.erf({0})",
    sp.erfc: "special.erfc({0})",
    sp.loggamma: "special.gammaln({0})",
    sp.Abs: "xp.abs({0})",
    sp.ceiling: "xp.ceil({0})",
    sp.frac: "{0} - xp.floor({0})",
    sp.Mod: "xp.remainder({0}, {1})",
    sp.Max: "xp.maximum({0}, {1})",
    sp.Min: "xp.minimum({0}, {1})",
    sp.Heaviside: "xp.where({0} == 0, {1}, (1.0 + xp.sign({0})) / 2)",
    # What SymPy makes of Abs and sign where it cannot tell that an argument is real.
    sp.re: "{0}",
    sp.conjugate: "{0}",
    sp.im: "0.0 * {0}",
    sp.StrictLessThan: "{0} < {1}",
    sp.LessThan: "{0} <= {1}",
    sp.StrictGreaterThan: "{0} > {1}",
    sp.GreaterThan: "{0} >= {1}",
    sp.Equality: "{0} == {1}",
    sp.Unequality: "{0} != {1}",
    sp.And: "xp.logical_and({0}, {1})",
    sp.Or: "xp.logical_or({0}, {1})",
    sp.Xor: "xp.logical_xor({0}, {1})",
    sp.Not: "xp.logical_not({0})",
    sp.ITE: "xp.where({0}, {1}, {2})",
}

TEMPLATES: dict[str, dict[Any, str]] = {
    "numpy": {**_SHARED, sp.gamma: "special.gamma({0})", sp.polygamma: "special.polygamma(int({0}), {1})"},
    "torch": {
        **_SHARED,
        # torch has only the logarithm of |gamma|; the sign alternates between the poles.
        sp.gamma: "xp.exp(special.gammaln({0})) * xp.where({0} > 0, 1.0, xp.sign(xp.sin(xp.pi * {0})))",
        sp.polygamma: "special.polygamma(int({0}), {1})",
    },
}

# Functions of any number of arguments whose template takes two.
ASSOCIATIVE = (sp.Max, sp.Min, sp.And, sp.Or, sp.Xor)


def _step(condition: sp.Basic) -> sp.Expr:
    return sp.Piecewise((1, condition), (0, True), evaluate=False)


def _extremum_slope(node: sp.Expr, index: int) -> sp.Expr:
    """1 where this argument is the first to attain the maximum or minimum."""
    beats = sp.Gt if isinstance(node, sp.Max) else sp.Lt
    chosen = node.args[index]
    wins = [beats(chosen, other, evaluate=False) for other in node.args[:index]]
    ties = [beats(other, chosen, evaluate=False) for other in node.args[index + 1 :]]
    return sp.Mul(*map(_step, wins), *(1 - _step(loss) for loss in ties))


# Derivatives by one argument, where SymPy's own hold delta functions, complex parts or 0/0. Jumps count for nothing.
_SLOPES: dict[Any, Callable[[sp.Expr, int], sp.Expr]] = {
    **dict.fromkeys((sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.im), lambda node, index: sp.S.Zero),
    **dict.fromkeys((sp.frac, sp.re, sp.conjugate), lambda node, index: sp.S.One),
    sp.Abs: lambda node, index: sp.sign(node.args[0], evaluate=False),
    sp.Mod: lambda node, index: -sp.floor(node.args[0] / node.args[1], evaluate=False) if index else sp.S.One,
    sp.Max: _extremum_slope,
    sp.Min: _extremum_slope,
    sp.Pow: lambda node, index: node * sp.log(node.base) if index else node.exp * node.base ** (node.exp - 1),
    sp.Add: lambda node, index: sp.S.One,
    sp.Mul: lambda node, index: sp.Mul(*node.args[:index], *node.args[index + 1 :]),
}


def gradients(symbols: frozenset[sp.Symbol]) -> Callable[[sp.Expr], dict[sp.Symbol, sp.Expr]]:
    """A function from an expression to its partial derivatives by those of `symbols` that it holds.

    One pass gives them all, and shared subexpressions are differentiated once.
    """

    @cache
    def gradient(node: sp.Expr) -> dict[sp.Symbol, sp.Expr]:
        if not node.args:
            return {node: sp.S.One} if node in symbols else {}
        if isinstance(node, sp.Piecewise):
            branches = [(gradient(value), condition) for value, condition in node.args]
            return {
                symbol: sp.Piecewise(*((part.get(symbol, 0), when) for part, when in branches), evaluate=False)
                for symbol in dict.fromkeys(symbol for part, _ in branches for symbol in part)
            }
        terms: dict[sp.Symbol, list[sp.Expr]] = {}
        for index, argument in enumerate(node.args):
            if inner := gradient(argument):
                outer = _SLOPES[node.func](node, index) if node.func in _SLOPES else node.fdiff(index + 1)
                for symbol, slope in inner.items():
                    terms.setdefault(symbol, []).append(outer * slope)
        return {symbol: sp.Add(*parts) for symbol, parts in terms.items()}

    return gradient
