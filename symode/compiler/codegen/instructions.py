"""Expressions to a straight-line program, in which each distinct subexpression is computed once."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import sympy as sp
from sympy.logic.boolalg import BooleanFunction

from symode.compiler.codegen.templates import ASSOCIATIVE, template
from symode.errors import ProblemError
from symode.system.canonical import product, raised

Target = Literal["numpy", "torch"]
# The value and the condition of one piece of a `Piecewise`.
Branch = tuple[sp.Basic, sp.Basic]


class Register(NamedTuple):
    """A value that varies. The arguments have the first registers, and each instruction sets the next."""

    number: int
    is_boolean: bool = False


class Constant(NamedTuple):
    """A number or a truth value. Most torch functions want it `as_tensor`."""

    value: float | bool
    as_tensor: bool = False


Operand = Register | Constant


class Sum(NamedTuple):
    added: list[Operand]
    subtracted: list[Operand]


class Product(NamedTuple):
    """There is at least one factor."""

    factors: list[Operand]
    divisors: list[Operand]


class Call(NamedTuple):
    """Code in the form of `codegen.templates`, and what goes into its fields."""

    template: str
    operands: list[Operand]


Instruction = Sum | Product | Call


class Program(NamedTuple):
    """Instruction i sets register `argument_count` + i. `results` has the value of each expression."""

    argument_count: int
    instructions: list[Instruction]
    results: list[Operand]


def translate(expressions: Sequence[sp.Basic], arguments: Sequence[sp.Symbol], target: Target) -> Program:
    """Translate expressions of `arguments`. Raises ProblemError for a function or a symbol that has no code."""
    translator = _Translator(arguments, target)
    results = [translator.value(sp.sympify(expression, strict=True)) for expression in expressions]
    return Program(len(arguments), translator.instructions, results)


def real_value(number: sp.Expr) -> float:
    """Return the nearest float, or NaN for what is not real."""
    try:
        if number.is_Rational:
            return int(number.p) / int(number.q)
        return float(number if number.is_Number else number.evalf(30))
    except (TypeError, OverflowError):
        return math.nan


class _Translator:
    """Appends the instructions for each subexpression when it is first met."""

    def __init__(self, arguments: Sequence[sp.Symbol], target: Target) -> None:
        self.instructions: list[Instruction] = []
        self._target = target
        self._argument_count = len(arguments)
        self._operands: dict[sp.Basic, Operand] = {symbol: Register(i) for i, symbol in enumerate(arguments)}
        self._disjunctions: dict[tuple[Branch, ...], Register] = {}

    def value(self, node: sp.Basic) -> Operand:
        """Return the operand that holds the value of `node`."""
        if node not in self._operands:
            self._operands[node] = self._compute(node)
        return self._operands[node]

    def _argument(self, node: sp.Basic) -> Operand:
        """Like `value`, with the type that a function wants its argument in."""
        operand = self.value(node)
        if isinstance(operand, Constant):
            return Constant(operand.value, as_tensor=True)
        return Register(operand.number, is_boolean=node.is_Relational or isinstance(node, BooleanFunction))

    def _emit(self, instruction: Instruction) -> Register:
        self.instructions.append(instruction)
        return Register(self._argument_count + len(self.instructions) - 1)

    def _compute(self, node: sp.Basic) -> Operand:
        if node is sp.true or node is sp.false:
            return Constant(bool(node))
        if node.is_number:
            return Constant(real_value(node))
        if node.is_Add:
            return self._sum(node.args)
        if node.is_Mul:
            return self._product(node.args)
        if node.is_Pow:
            return self._power(*node.args)
        if isinstance(node, sp.Piecewise):
            branches = node.args if node.args[-1].cond is sp.true else (*node.args, (sp.nan, sp.true))
            return self._choose(tuple(branches))
        return self._call(node)

    def _sum(self, terms: Sequence[sp.Expr]) -> Operand:
        added = [self.value(term) for term in terms if not _is_negated(term)]
        subtracted = [self.value(-term) for term in terms if _is_negated(term)]
        return self._emit(Sum(added, subtracted))

    def _product(self, factors: Sequence[sp.Expr]) -> Operand:
        numbers = [factor for factor in factors if factor.is_number]
        varying = [factor for factor in factors if not factor.is_number]
        above = [self.value(factor) for factor in varying if not _is_reciprocal(factor)]
        below = [self.value(raised(factor.base, -factor.exp)) for factor in varying if _is_reciprocal(factor)]
        if numbers:
            above.insert(0, self.value(product(numbers)))
        return self._emit(Product(above or [Constant(1.0)], below))

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Operand:
        if exponent is sp.S.Half:
            return self._emit(Call("xp.sqrt({0})", [self.value(base)]))
        if exponent.is_Integer and 2 <= exponent.p <= 4:
            # Products are several times faster than the general power.
            half = exponent // 2
            return self._emit(Product([self.value(raised(base, part)) for part in (half, exponent - half)], []))
        return self._emit(Call("xp.pow({0}, {1})", [self._argument(base), self.value(exponent)]))

    def _choose(self, branches: tuple[Branch, ...]) -> Operand:
        """Take the first of the branches whose condition holds, or else the last.

        The choice goes by halves, which gives a long list like operations that do not depend on each other.
        """
        if len(branches) == 1:
            return self._argument(branches[0][0])
        first = branches[: len(branches) // 2]
        operands = [self._any_holds(first), self._choose(first), self._choose(branches[len(first) :])]
        return self._emit(Call("xp.where({0}, {1}, {2})", operands))

    def _any_holds(self, branches: tuple[Branch, ...]) -> Operand:
        if len(branches) == 1:
            return self._argument(branches[0][1])
        if branches not in self._disjunctions:
            half = len(branches) // 2
            halves = [self._any_holds(branches[:half]), self._any_holds(branches[half:])]
            either = self._emit(Call("xp.logical_or({0}, {1})", halves))
            self._disjunctions[branches] = either._replace(is_boolean=True)
        return self._disjunctions[branches]

    def _call(self, node: sp.Basic) -> Operand:
        code = template(node.func, self._target)
        if code is None:
            raise ProblemError(f"'{node if node.is_Symbol else node.func}' cannot be evaluated here.")
        operands = [self._argument(argument) for argument in node.args]
        if not isinstance(node, ASSOCIATIVE):
            return self._emit(Call(code, operands))
        result = operands[0]
        for operand in operands[1:]:
            result = self._emit(Call(code, [result, operand]))
        return result


def _is_negated(term: sp.Expr) -> bool:
    return bool(term.is_Mul and term.args[0] is sp.S.NegativeOne)


def _is_reciprocal(factor: sp.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)
