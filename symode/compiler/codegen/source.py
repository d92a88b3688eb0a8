"""Expressions to straight-line Python for NumPy or torch. The code holds generated names and numbers only."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import sympy as sp

from symode.compiler.codegen.templates import ASSOCIATIVE, TEMPLATES
from symode.errors import ProblemError

_IMPORTS = {
    "numpy": ("import numpy as xp", "from scipy import special, special as sci"),
    "torch": ("import torch as xp", "from torch import special", "from scipy import special as sci"),
}
# Python compiles a long sum by recursion, so sums are cut into lines of this many terms.
_TERMS_PER_LINE = 50


class Writer:
    """Gives each distinct subexpression one line, so that shared ones are computed once."""

    def __init__(self, arguments: Sequence[sp.Symbol], target: str) -> None:
        self.target = target
        self.names: dict[sp.Basic, str] = {symbol: f"x{i}" for i, symbol in enumerate(arguments)}
        self.lines: list[str] = []

    def apply(self, template: str, *operands: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {template.format(*operands)}")
        return name

    def total(self, added: list[str], subtracted: list[str]) -> str:
        terms, total = [f"+ {term}" for term in added] + [f"- {term}" for term in subtracted], ""
        for first in range(0, len(terms), _TERMS_PER_LINE):
            total = self.apply(" ".join([total, *terms[first : first + _TERMS_PER_LINE]]).removeprefix(" + "))
        return total

    def product(self, above: list[str], below: list[str]) -> str:
        return self.apply(" / ".join([" * ".join(above), *below]))

    def value(self, node: sp.Basic) -> str:
        if node not in self.names:
            self.names[node] = _literal(node) if _is_constant(node) else self.compute(node)
        return self.names[node]

    def operand(self, node: sp.Basic) -> str:
        """Like `value`, for a function's argument, which torch wants to be a tensor."""
        if self.target == "torch" and _is_constant(node):
            kind = "bool" if node in (sp.true, sp.false) else "float64"
            return f"xp.scalar_tensor({self.value(node)}, dtype=xp.{kind})"
        return self.value(node)

    def compute(self, node: sp.Basic) -> str:
        if node.is_Add:
            return self.add(node.args)
        if node.is_Mul:
            return self.multiply(node.args)
        if node.is_Pow:
            return self.power(*node.args)
        if isinstance(node, sp.Piecewise):
            rest = self.operand(sp.nan)
            for value, condition in reversed(node.args):
                branch = self.operand(value)
                always = condition is sp.true
                rest = (
                    branch if always else self.apply("xp.where({0}, {1}, {2})", self.operand(condition), branch, rest)
                )
            return rest
        template = TEMPLATES[self.target].get(node.func)
        if template is None:
            raise ProblemError(f"'{node if node.is_Symbol else node.func}' cannot be evaluated here.")
        operands = [self.operand(argument) for argument in node.args]
        if isinstance(node, ASSOCIATIVE):
            return reduce(lambda a, b: self.apply(template, a, b), operands)
        return self.apply(template, *operands)

    def add(self, terms: Sequence[sp.Expr]) -> str:
        negated = [term.is_Mul and term.args[0] is sp.S.NegativeOne for term in terms]
        added = [self.value(term) for term, minus in zip(terms, negated, strict=True) if not minus]
        return self.total(added, [self.value(-term) for term, minus in zip(terms, negated, strict=True) if minus])

    def multiply(self, factors: Sequence[sp.Expr]) -> str:
        below = [f for f in factors if f.is_Pow and f.exp.is_Number and f.exp < 0 and not _is_constant(f)]
        above = [self.value(f) for f in factors if f not in below and not _is_constant(f)]
        if constants := [f for f in factors if _is_constant(f)]:
            above.insert(0, self.value(sp.Mul(*constants)))
        return self.product(above or ["1.0"], [self.value(f.base**-f.exp) for f in below])

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if exponent is sp.S.Half:
            return self.apply("xp.sqrt({0})", self.value(base))
        if exponent.is_Integer and 2 <= exponent <= 4:
            # Products are several times faster than the general power.
            half = exponent // 2
            return self.product([self.value(base**half), self.value(base ** (exponent - half))], [])
        return self.apply("xp.pow({0}, {1})", self.operand(base), self.value(exponent))


def _is_constant(node: sp.Basic) -> bool:
    return bool(node.is_number or node is sp.true or node is sp.false)


def real_value(number: sp.Expr) -> float:
    """The nearest float; NaN for what is not real."""
    try:
        return float(number if number.is_Number else number.evalf(30))
    except (TypeError, OverflowError):
        return math.nan


def _literal(node: sp.Basic) -> str:
    if node is sp.true or node is sp.false:
        return str(bool(node))
    value = real_value(node)
    return (
        f"({value!r})".replace("inf", "xp.inf").replace("nan", "xp.nan") if not 0 <= value < math.inf else repr(value)
    )


def header(target: str) -> str:
    """The imports that the code from `source` needs."""
    return "\n".join(_IMPORTS[target]) + "\n"


def source(expressions: Sequence[sp.Basic], arguments: Sequence[sp.Symbol], target: str, name: str = "f") -> str:
    """A function of the arguments that returns the list of the expressions' values; a constant one stays a float."""
    writer = Writer(arguments, target)
    results = [writer.value(sp.sympify(expression, strict=True)) for expression in expressions]
    signature = f"def {name}({', '.join(f'x{i}' for i in range(len(arguments)))}):"
    return "\n    ".join([signature, *writer.lines, f"return [{', '.join(results)}]"]) + "\n"


def lower(expressions: Sequence[sp.Basic], arguments: Sequence[sp.Symbol], target: str) -> Callable[..., list[Any]]:
    """The function that `source` writes, ready to call on arrays of the target."""
    return executed(source(expressions, arguments, target), target)


def executed(code: str, target: str) -> Callable[..., Any]:
    """The function `f` that generated code defines."""
    # SciPy is slow to import, and few equations need its special functions.
    imports = _IMPORTS[target] if "special." in code or "sci." in code else _IMPORTS[target][:1]
    namespace: dict[str, Any] = {}
    exec("\n".join([*imports, code]), namespace)
    function: Callable[..., Any] = namespace["f"]
    return function
