"""Converts libSBML's formulas to syntax trees."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import libsbml

from symode.errors import Place, ProblemError
from symode.language.syntax.expressions import (
    And,
    Builtin,
    Comparison,
    Inverse,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Sum,
    Tuple,
)
from symode.system import limits

_CIRCULAR = ("sin", "cos", "tan", "sec", "csc", "cot")
_ANGULAR = (*_CIRCULAR, *(name + "h" for name in _CIRCULAR))
_FUNCTIONS = {
    getattr(libsbml, f"AST_FUNCTION_{name.upper()}"): name
    for name in (*_ANGULAR, *("arc" + name for name in _ANGULAR), "abs", "ceiling", "exp", "floor", "ln", "max", "min")
}
_COMPARISONS = {
    libsbml.AST_RELATIONAL_EQ: "=",
    libsbml.AST_RELATIONAL_NEQ: "!=",
    libsbml.AST_RELATIONAL_LT: "<",
    libsbml.AST_RELATIONAL_LEQ: "<=",
    libsbml.AST_RELATIONAL_GT: ">",
    libsbml.AST_RELATIONAL_GEQ: ">=",
}
_LOGIC = (
    libsbml.AST_LOGICAL_AND,
    libsbml.AST_LOGICAL_OR,
    libsbml.AST_LOGICAL_XOR,
    libsbml.AST_LOGICAL_NOT,
    libsbml.AST_LOGICAL_IMPLIES,
    libsbml.AST_CONSTANT_TRUE,
    libsbml.AST_CONSTANT_FALSE,
)


class Meanings(Protocol):
    """What the symbols of a formula stand for, which differs between the start and later times."""

    def value(self, name: str, place: Place) -> Node: ...

    def rate(self, name: str, place: Place) -> Node: ...

    def time(self, place: Place) -> Node: ...

    def delayed(self, value: Node, delay: Node, place: Place) -> Node: ...


def number(value: float, place: Place) -> Node:
    """Return the tree of a double, in the shortest decimal that rounds to it."""
    if not math.isfinite(value):
        raise ProblemError(f"the value {value} is not a finite number.", place)
    magnitude = Number(repr(abs(float(value))).removesuffix(".0"), place)
    return Negative(magnitude, place) if value < 0 else magnitude


def product(factors: Sequence[Node], place: Place) -> Node:
    """Multiply, with nested products flattened."""
    flat = [part for factor in factors for part in (factor.operands if isinstance(factor, Product) else [factor])]
    if not flat or isinstance(flat[0], Inverse):
        flat.insert(0, Number("1", place))
    return flat[0] if len(flat) == 1 else Product(tuple(flat), place)


def quotient(numerator: Node, denominator: Node, place: Place) -> Node:
    return product([numerator, Inverse(denominator, place)], place)


def total(terms: Sequence[Node], place: Place) -> Node:
    return terms[0] if len(terms) == 1 else Sum(tuple(terms), place) if terms else Number("0", place)


def choice(test: Node, value: Node, otherwise: Node, place: Place) -> Node:
    """Return `value` where the test holds, and else `otherwise`."""
    pieces = (Tuple((value, test), place), Tuple((otherwise, Builtin("true", (), place)), place))
    return Builtin("Piecewise", pieces, place)


class Formula:
    """Converts the formulas of one element. A truth value counts as 1 or 0, and any number but 0 as true."""

    def __init__(self, meanings: Meanings, place: Place) -> None:
        self._meanings = meanings
        self._place = place
        self._depth = 0

    def value(self, node: Any) -> Node:
        """Convert a `libsbml.ASTNode` where a number is wanted."""
        if _is_boolean(node):
            return self._indicator(self.test(node))
        return self._nested(self._arithmetic, node)

    def test(self, node: Any) -> Node:
        """Convert a `libsbml.ASTNode` where a truth value is wanted."""
        if _is_boolean(node):
            return self._nested(self._logic, node)
        return Comparison("!=", self.value(node), self._number(0), self._place)

    def _nested(self, convert: Callable[[Any], Node], node: Any) -> Node:
        self._depth += 1
        if self._depth > limits.DEPTH:
            raise ProblemError(f"this formula is nested past the limit of {limits.DEPTH} levels.", self._place)
        converted = convert(node)
        self._depth -= 1
        return converted

    def _arithmetic(self, node: Any) -> Node:
        place = self._place
        kind = node.getType()
        if node.isNumber():
            return self._literal(node)
        match kind:
            case libsbml.AST_NAME:
                return self._meanings.value(node.getName(), place)
            case libsbml.AST_NAME_TIME:
                return self._meanings.time(place)
            case libsbml.AST_NAME_AVOGADRO:
                return self._number(node.getReal())
            case libsbml.AST_CONSTANT_PI:
                return Builtin("pi", (), place)
            case libsbml.AST_CONSTANT_E:
                return self._call("exp", self._number(1))
            case libsbml.AST_FUNCTION_RATE_OF:
                return self._meanings.rate(node.getChild(0).getName(), place)
            case libsbml.AST_FUNCTION_PIECEWISE:
                return self._piecewise(_operands(node))
        return self._operation(node, [self.value(operand) for operand in _operands(node)])

    def _operation(self, node: Any, operands: list[Node]) -> Node:
        place = self._place
        match node.getType(), operands:
            case libsbml.AST_PLUS, _:
                return total(operands, place)
            case libsbml.AST_TIMES, _:
                return product(operands, place)
            case libsbml.AST_MINUS, [operand]:
                return Negative(operand, place)
            case libsbml.AST_MINUS, [left, right]:
                return Sum((*(left.operands if isinstance(left, Sum) else [left]), Negative(right, place)), place)
            case libsbml.AST_DIVIDE, [left, right]:
                return quotient(left, right, place)
            case libsbml.AST_POWER | libsbml.AST_FUNCTION_POWER, [base, exponent]:
                return Power(base, exponent, place)
            case libsbml.AST_FUNCTION_ROOT, [Number("2"), radicand] | [radicand]:
                return self._call("sqrt", radicand)
            case libsbml.AST_FUNCTION_ROOT, [degree, radicand]:
                return self._call("root", radicand, degree)
            case libsbml.AST_FUNCTION_LOG, [Number("10"), argument] | [argument]:
                return self._call("log10", argument)
            case libsbml.AST_FUNCTION_LOG, [base, argument]:
                return self._call("log", argument, base)
            case libsbml.AST_FUNCTION_FACTORIAL, [argument]:
                return self._call("gamma", Sum((argument, self._number(1)), place))
            case libsbml.AST_FUNCTION_QUOTIENT, [left, right]:
                return self._truncated(quotient(left, right, place))
            case libsbml.AST_FUNCTION_REM, [left, right]:
                whole = product([right, self._truncated(quotient(left, right, place))], place)
                return Sum((left, Negative(whole, place)), place)
            case libsbml.AST_FUNCTION_DELAY, [value, delay]:
                return self._meanings.delayed(value, delay, place)
            case libsbml.AST_FUNCTION_MAX | libsbml.AST_FUNCTION_MIN, [only]:
                return only
            case kind, _ if kind in _FUNCTIONS:
                return self._call(_FUNCTIONS[kind], *operands)
        raise ProblemError(f"the function '{node.getName()}' is not supported, or has no body.", place)

    def _literal(self, node: Any) -> Node:
        if node.isRational():
            return quotient(self._number(node.getNumerator()), self._number(node.getDenominator()), self._place)
        if node.getType() == libsbml.AST_REAL_E and math.isfinite(node.getMantissa()):
            # libSBML's own product of the two is off by a rounding error.
            mantissa, _, exponent = repr(node.getMantissa()).partition("e")
            return self._number(float(f"{mantissa}e{int(exponent or 0) + node.getExponent()}"))
        return self._number(node.getValue())

    def _piecewise(self, operands: list[Any]) -> Node:
        place = self._place
        values = [self.value(value) for value in operands[::2]]
        tests = [*map(self.test, operands[1::2]), Builtin("true", (), place)]
        return Builtin("Piecewise", tuple(Tuple(piece, place) for piece in zip(values, tests, strict=False)), place)

    def _logic(self, node: Any) -> Node:
        place = self._place
        kind = node.getType()
        if kind in _COMPARISONS:
            pairs = itertools.pairwise(self.value(operand) for operand in _operands(node))
            return self._joined(And, [Comparison(_COMPARISONS[kind], left, right, place) for left, right in pairs])
        tests = [self.test(operand) for operand in _operands(node)]
        match kind, tests:
            case libsbml.AST_LOGICAL_AND | libsbml.AST_CONSTANT_TRUE, _:
                return self._joined(And, tests)
            case libsbml.AST_LOGICAL_OR | libsbml.AST_CONSTANT_FALSE, _:
                return self._joined(Or, tests)
            case libsbml.AST_LOGICAL_NOT, [test]:
                return Not(test, place)
            case libsbml.AST_LOGICAL_IMPLIES, [premise, conclusion]:
                return Or((Not(premise, place), conclusion), place)
            case libsbml.AST_LOGICAL_XOR, _:
                # Each true operand turns the sign of the product.
                signs = [choice(test, self._number(-1), self._number(1), place) for test in tests]
                return Comparison("<", product(signs, place), self._number(0), place)
        raise ProblemError(f"'{node.getName()}' has the wrong number of arguments.", place)

    def _joined(self, kind: type[And | Or], tests: list[Node]) -> Node:
        if not tests:
            return Builtin("true" if kind is And else "false", (), self._place)
        return tests[0] if len(tests) == 1 else kind(tuple(tests), self._place)

    def _indicator(self, test: Node) -> Node:
        return choice(test, self._number(1), self._number(0), self._place)

    def _truncated(self, value: Node) -> Node:
        """Round toward zero."""
        return product([self._call("sign", value), self._call("floor", self._call("abs", value))], self._place)

    def _call(self, name: str, *arguments: Node) -> Node:
        return Builtin(name, arguments, self._place)

    def _number(self, value: float) -> Node:
        return number(value, self._place)


def _is_boolean(node: Any) -> bool:
    return node.getType() in _COMPARISONS or node.getType() in _LOGIC


def _operands(node: Any) -> list[Any]:
    """Return the children of a node. libSBML nests sums and products in pairs, which this undoes."""
    kind = node.getType()
    operands = []
    stack = [node]
    while stack:
        top = stack.pop()
        if top is node or (kind in (libsbml.AST_PLUS, libsbml.AST_TIMES) and top.getType() == kind):
            stack += map(top.getChild, reversed(range(top.getNumChildren())))
        else:
            operands.append(top)
    return operands
