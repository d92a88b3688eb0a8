"""The one table from SymPy's functions to code, and their derivatives."""

from collections.abc import Callable
from functools import cache
from typing import Any

import sympy as sp

from symode.system.calculus import slope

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
    sp.polygamma: "special.polygamma(int({0}), {1})",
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

# Functions that torch lacks. They pass through SciPy and so carry no gradient, which is why their arguments may
# hold no variable.
_OF_TIME = {
    **{getattr(sp, f"bessel{kind}"): f"sci.{kind}v({{0}}, {{1}})" for kind in "jyik"},
    **{f: f"sci.airy({{0}})[{i}]" for i, f in enumerate((sp.airyai, sp.airyaiprime, sp.airybi, sp.airybiprime))},
    sp.LambertW: "sci.lambertw({0}).real",
    sp.Ei: "sci.expi({0})",
    sp.Si: "sci.sici({0})[0]",
    sp.Ci: "sci.sici({0})[1]",
    sp.erfi: "sci.erfi({0})",
    sp.fresnels: "sci.fresnel({0})[0]",
    sp.fresnelc: "sci.fresnel({0})[1]",
}


def _through_numpy(code: str) -> str:
    """The torch template for a NumPy one: the result takes the type and the device of the last argument."""
    last = "{1}" if "{1}" in code else "{0}"
    return "xp.as_tensor(" + code.replace("}", "}.numpy(force=True)") + f").to({last})"


TEMPLATES: dict[str, dict[Any, str]] = {
    "numpy": {**_SHARED, **_OF_TIME, sp.gamma: "special.gamma({0})"},
    "torch": {
        **_SHARED,
        **{function: _through_numpy(code) for function, code in _OF_TIME.items()},
        # torch has only the logarithm of |gamma|; the sign alternates between the poles.
        sp.gamma: "xp.exp(special.gammaln({0})) * xp.where({0} > 0, 1.0, xp.sign(xp.sin(xp.pi * {0})))",
    },
}

_OF_REAL = {sp.re: sp.S.One, sp.conjugate: sp.S.One, sp.im: sp.S.Zero}

# Functions of any number of arguments whose template takes two.
ASSOCIATIVE = (sp.Max, sp.Min, sp.And, sp.Or, sp.Xor)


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
                outer = _OF_REAL[node.func] if node.func in _OF_REAL else slope(node, index)
                for symbol, partial in inner.items():
                    terms.setdefault(symbol, []).append(outer * partial)
        return {symbol: sp.Add(*parts) for symbol, parts in terms.items()}

    return gradient
