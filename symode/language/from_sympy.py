"""Converts SymPy objects, numbers and formula text to the syntax tree that a file would give."""

import math
import numbers
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from symode.errors import Place, ProblemError, refuse_gradient
from symode.language.parsing.expressions import parse_formula
from symode.language.parsing.nodes import derivative_node
from symode.language.sympy_arrays import array_node, indexed_node, is_array
from symode.language.syntax.expressions import (
    And,
    Builtin,
    Call,
    Comparison,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Substitution,
    Sum,
    Tuple,
)
from symode.system import arithmetic, limits

_CONSTANTS = {sp.pi: "pi", sp.oo: "inf", sp.true: "true", sp.false: "false", sp.I: "I"}
_DOUBLE_BITS = 53


def convert(value: Any, place: Place) -> Node:
    """Return the syntax tree of a SymPy object, a number, an array or the text of a formula."""
    if isinstance(value, str):
        return parse_formula(value, place)
    if isinstance(value, UndefinedFunction):
        return Name(_name(value.__name__, place), 0, place)
    refuse_gradient(value, "this value", place)
    if is_array(value):
        return array_node(value, lambda entry: convert(entry, place), place)
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, numbers.Real) and not isinstance(value, bool | sp.Basic):
        exact = isinstance(value, numbers.Rational)
        value = sp.Rational(value.numerator, value.denominator) if exact else sp.Float(float(value))  # type: ignore[attr-defined]
    elif isinstance(value, numbers.Complex) and not isinstance(value, bool | sp.Basic):
        value = sp.Float(float(value.real)) + sp.Float(float(value.imag)) * sp.I
    if not isinstance(value, sp.Basic):
        raise ProblemError(f"expected a number or a SymPy expression, not {type(value).__name__}.", place)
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
        if is_array(value):
            return array_node(value, lambda entry: self.visit(entry, depth + 1), place)
        if indexed := indexed_node(value, lambda part: self.visit(part, depth + 1), place):
            return indexed
        if value.is_Symbol:
            return Name(_name(value.name, place), 0, place)
        if not value.args:
            return self._atom(value)
        if isinstance(value, sp.UnevaluatedExpr):
            return self.visit(value.args[0], depth + 1)
        if primed := _primed(value):
            name, order, point = primed
            return Call(name, order, (self.visit(point, depth + 1),), place)
        if isinstance(value, sp.Subs):
            node = self.visit(value.expr, depth + 1)
            for variable, point in zip(value.variables, value.point, strict=True):
                node = Substitution(node, self.visit(variable, depth + 1), self.visit(point, depth + 1), False, place)
            return node
        return self._operation(value, tuple(self.visit(part, depth + 1) for part in value.args))

    def _operation(self, value: sp.Basic, parts: tuple[Node, ...]) -> Node:
        place = self._place
        match value:
            case sp.Add():
                return Sum(parts, place)
            case sp.Mul():
                return Product(parts, place)
            case sp.Pow():
                return Power(parts[0], parts[1], place)
            case sp.And():
                return And(parts, place)
            case sp.Or():
                return Or(parts, place)
            case sp.Not():
                return Not(parts[0], place)
            case sp.Tuple():
                return Tuple(parts, place)
            case sp.Rel():
                return Comparison(value.rel_op.replace("==", "="), parts[0], parts[1], place)
            case sp.Derivative():
                return derivative_node(parts[0], parts[1:], place)
            case AppliedUndef():
                return Call(_name(value.name, place), 0, parts, place)
        if not type(value).__module__.startswith("sympy."):
            raise ProblemError(f"'{type(value).__name__}' is not a known function. Give it as a definition.", place)
        return Builtin(type(value).__name__, parts, place)

    def _atom(self, value: sp.Basic) -> Node:
        place = self._place
        if value in _CONSTANTS:
            return Builtin(_CONSTANTS[value], (), place)
        if value is sp.E:
            return Builtin("exp", (Number("1", place),), place)
        if value.is_NumberSymbol:
            value = arithmetic.inexact(value)
        if not value.is_Number or value is sp.nan:
            finite = value is not sp.nan and value is not sp.zoo
            raise ProblemError(f"{value} is not a {'real' if finite else 'finite'} number.", place)
        if value < 0:
            return Negative(self._atom(-value), place)
        if not math.isfinite(float(value)):
            raise ProblemError(arithmetic.TOO_LARGE, place)
        if value.is_Rational and len(bin(max(value.p, value.q))) > limits.DIGITS:
            value = arithmetic.inexact(value)
        # A double stands for the shortest decimal that rounds to it, so 1.8 is 9/5 as it is in a file.
        is_double = value.is_Float and value._prec <= _DOUBLE_BITS
        return Number(repr(float(value)).removesuffix(".0") if is_double else str(value), place)


def _primed(value: sp.Basic) -> tuple[str, int, sp.Basic] | None:
    """Return the name, order and point of a derivative of a function of one argument; None for anything else."""
    point = None
    if isinstance(value, sp.Subs) and len(value.variables) == 1:
        if getattr(value.expr, "variable_count", [(None,)])[0][0] != value.variables[0]:
            return None
        point = value.point[0]
        value = value.expr
    if not isinstance(value, sp.Derivative) or not isinstance(value.expr, AppliedUndef):
        return None
    (variable, order), *others = value.variable_count
    if others or value.expr.args != (variable,) or not order.is_Integer or order > limits.ORDER:
        return None
    return value.expr.name, int(order), variable if point is None else point
