"""The code for each SymPy operation, as a template: `{0}` and `{1}` are its operands, and `xp` is NumPy or torch."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import sympy as sp

from symode.system.calculus import slope
from symode.system.function_table import FUNCTIONS, Function, Varying, record_of

# The operations that are not in the table of functions.
_OPERATORS = {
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


def template(operation: object, target: str) -> str | None:
    """Look up the template of a SymPy class for "numpy" or "torch"; None if it has none."""
    function = record_of(operation)
    if function is None or function.code is None:
        return _OPERATORS.get(operation)
    code = _torch_code(function, function.code) if target == "torch" else function.code
    if function.real_from is None:
        return code
    return f"xp.where({{0}} < {function.real_from!r}, xp.nan, {code})"


def _torch_code(function: Function, numpy_code: str) -> str:
    if function.varying is not Varying.TIME:
        return function.torch_code or numpy_code
    # SciPy computes it, and the result takes the type and the device of the last argument.
    last = "{1}" if "{1}" in numpy_code else "{0}"
    return "xp.as_tensor(" + numpy_code.replace("}", "}.numpy(force=True)") + f").to({last})"


class _Templates(Mapping[Any, str]):
    def __init__(self, target: str) -> None:
        self.target = target

    def __getitem__(self, operation: Any) -> str:
        if (found := template(operation, self.target)) is None:
            raise KeyError(operation)
        return found

    def __iter__(self) -> Iterator[Any]:
        return iter([*(function.symbolic for function in FUNCTIONS.values() if function.code), *_OPERATORS])

    def __len__(self) -> int:
        return sum(1 for _ in self)


TEMPLATES = {target: _Templates(target) for target in ("numpy", "torch")}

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
