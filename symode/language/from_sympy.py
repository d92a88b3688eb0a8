"""SymPy objects, numbers and formula text to the trees that a file gives."""

import math
import numbers
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from symode.errors import Place, ProblemError
from symode.language.draft import Node
from symode.language.formulas.grammar import call, formula
from symode.system import arithmetic, limits

_OPERATIONS = {sp.Add: "sum", sp.Mul: "product", sp.Pow: "power", sp.And: "and", sp.Or: "or", sp.Not: "not"}
_DOUBLE_BITS = 53


def convert(value: Any, place: Place) -> Node:
    if isinstance(value, str):
        return formula(value, place)
    if isinstance(value, UndefinedFunction):
        return Node("name", place, text=_name(value.__name__, place))
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, numbers.Real) and not isinstance(value, bool | sp.Basic):
        exact = isinstance(value, numbers.Rational)
        value = sp.Rational(value.numerator, value.denominator) if exact else sp.Float(float(value))  # type: ignore[attr-defined]
    if not isinstance(value, sp.Basic):
        raise ProblemError(f"expected a real number or a SymPy expression, not {type(value).__name__}.", place)
    return _Converter(place).visit(value, 0)


def _name(name: str, place: Place) -> str:
    if not name or "'" in name or "(" in name or not name.isprintable():
        raise ProblemError(f"{name!r:.40} cannot be a name: primes and round brackets have a meaning.", place)
    return name


class _Converter:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._size = 0

    def visit(self, value: sp.Basic, depth: int) -> Node:
        place = self._place
        self._size += 1
        if self._size > limits.SIZE or depth > limits.DEPTH:
            raise ProblemError(
                f"this is past the limits of {limits.SIZE:,} operations or {limits.DEPTH} levels.", place
            )
        if value.is_Symbol:
            return Node("name", place, text=_name(value.name, place))
        if not value.args:
            return self._atom(value)
        if isinstance(value, sp.re | sp.im | sp.conjugate) and _is_real(value.args[0]):
            return self.visit(sp.S.Zero if isinstance(value, sp.im) else value.args[0], depth + 1)
        if isinstance(value, sp.UnevaluatedExpr):
            return self.visit(value.args[0], depth + 1)
        if primed := _primed(value):
            return Node("call", place, (self.visit(primed[1], depth + 1),), primed[0])
        if isinstance(value, sp.Subs):
            node = self.visit(value.expr, depth + 1)
            for variable, point in zip(value.variables, value.point, strict=True):
                node = Node("subs", place, (node, self.visit(variable, depth + 1), self.visit(point, depth + 1)))
            return node
        parts = tuple(self.visit(part, depth + 1) for part in value.args)
        if type(value) in _OPERATIONS:
            return Node(_OPERATIONS[type(value)], place, parts)
        if isinstance(value, sp.Tuple):
            return Node("tuple", place, parts)
        if value.is_Relational:
            return Node("compare", place, parts, value.rel_op.replace("==", "="))
        if isinstance(value, sp.Derivative):
            return call("diff", parts, place)
        if isinstance(value, AppliedUndef):
            return Node("call", place, parts, _name(value.name, place))
        if not type(value).__module__.startswith("sympy."):
            raise ProblemError(f"'{type(value).__name__}' is not a known function. Give it as a definition.", place)
        return Node("builtin", place, parts, type(value).__name__)

    def _atom(self, value: sp.Basic) -> Node:
        place = self._place
        names = {sp.pi: "pi", sp.oo: "inf", sp.true: "true", sp.false: "false"}
        if value in names:
            return Node("builtin", place, text=names[value])
        if value is sp.E:
            return Node("builtin", place, (self._atom(sp.S.One),), "exp")
        if value.is_NumberSymbol:
            value = arithmetic.inexact(value)
        if not value.is_Number or value is sp.nan:
            finite = value is not sp.nan and value is not sp.zoo
            raise ProblemError(f"{value} is not a {'real' if finite else 'finite'} number.", place)
        if value < 0:
            return Node("negative", place, (self._atom(-value),))
        if not math.isfinite(float(value)):
            raise ProblemError(arithmetic.TOO_LARGE, place)
        if value.is_Rational and len(bin(max(value.p, value.q))) > limits.DIGITS:
            value = arithmetic.inexact(value)
        # A double stands for the shortest decimal that rounds to it, so 1.8 is 9/5 as it is in a file.
        double = value.is_Float and value._prec <= _DOUBLE_BITS
        return Node("number", place, text=repr(float(value)).removesuffix(".0") if double else str(value))


def _is_real(value: sp.Basic) -> bool:
    """Whether it is real once names are. SymPy takes them for complex, and so puts re and im in the slope of Abs."""
    if value.is_Symbol or isinstance(value, AppliedUndef | sp.Derivative):
        return True
    if value.is_Add or value.is_Mul or (value.is_Pow and value.exp.is_Integer):
        return all(map(_is_real, value.args))
    return bool(value.is_real)


def _primed(value: sp.Basic) -> tuple[str, sp.Basic] | None:
    """(`y''`, a) for the second derivative of a function y of one argument, taken at a."""
    point = None
    if isinstance(value, sp.Subs) and len(value.variables) == 1:
        if getattr(value.expr, "variable_count", [(None,)])[0][0] != value.variables[0]:
            return None
        value, point = value.expr, value.point[0]
    if not isinstance(value, sp.Derivative) or not isinstance(value.expr, AppliedUndef):
        return None
    (variable, order), *others = value.variable_count
    if others or value.expr.args != (variable,) or not order.is_Integer or order > limits.ORDER:
        return None
    return value.expr.name + "'" * int(order), variable if point is None else point
