"""Keeps expressions within the limits on size and depth, also while substituting into them."""

from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

import sympy as sp
from sympy.functions.elementary.hyperbolic import HyperbolicFunction, InverseHyperbolicFunction
from sympy.functions.elementary.trigonometric import InverseTrigonometricFunction

from symode.errors import ProblemError
from symode.system import arithmetic, functions, limits
from symode.system.templates import renamed

# Nested products lengthen a coefficient inside a sum without changing its magnitude.
_COEFFICIENT_BITS = 4096
_WRITTEN_OUT = "with its definitions and derivatives written out, "
_OF_COMPLEX = (sp.re, sp.im, sp.arg)
_NO_SYMBOLS: frozenset[sp.Symbol] = frozenset()
_BRANCHED = (sp.log, sp.loggamma, InverseTrigonometricFunction, InverseHyperbolicFunction)


class _Measure(NamedTuple):
    size: int
    depth: int
    # The longest chain of functions that ends in a root, a logarithm or an inverse function.
    branching: int
    symbols: frozenset[sp.Symbol]


_NUMBER = _Measure(1, 1, 0, _NO_SYMBOLS)


class Gauge:
    """Measures each distinct subexpression once, so that sharing cannot hide the size of a written-out expression."""

    def __init__(self) -> None:
        self._measures: dict[sp.Basic, _Measure] = {}
        self._work = 0
        self._total = 0

    def spend(self, terms: int) -> None:
        """Count newly formed terms against the limit on work."""
        self._work += terms
        if self._work > limits.WORK:
            raise ProblemError(f"{_WRITTEN_OUT}the problem is past the limit of {limits.WORK:,} distinct terms.")

    def check(self, expression: sp.Basic) -> sp.Basic:
        """Return the expression, or refuse it for being past a limit."""
        if not expression.is_Symbol:
            self._measure(expression)
        return expression

    def keep(self, expression: sp.Basic) -> None:
        """Count an expression that later stages will go through against the limit on the whole problem."""
        self._total += self._measure(expression).size
        if self._total > limits.TOTAL_SIZE:
            raise ProblemError(f"{_WRITTEN_OUT}the problem is past the size limit of {limits.TOTAL_SIZE:,} operations.")

    def symbols(self, expression: sp.Basic) -> frozenset[sp.Symbol]:
        """Return its symbols from the cache. `free_symbols` would go through the whole expression every time."""
        return frozenset([expression]) if expression.is_Symbol else self._measure(expression).symbols

    def _measure(self, expression: sp.Basic, level: int = 0) -> _Measure:
        if expression.is_Symbol:
            return _Measure(1, 1, 0, frozenset([expression]))
        if expression.is_Number:
            _check_atom(expression)
            return _NUMBER
        if known := self._measures.get(expression):
            return known
        self.spend(len(expression.args))
        _check_atom(expression)
        parts = [self._measure(part, level + 1) for part in expression.args] if level <= limits.DEPTH else []
        size = 1 + sum(part.size for part in parts)
        depth = 1 + max((part.depth for part in parts), default=0)
        if size > limits.SIZE:
            raise ProblemError(f"{_WRITTEN_OUT}this is past the size limit of {limits.SIZE:,} operations.")
        if max(depth, level) > limits.DEPTH:
            raise ProblemError(f"{_WRITTEN_OUT}this is nested past the limit of {limits.DEPTH} levels.")
        symbols = _NO_SYMBOLS.union(*(part.symbols for part in parts)) if parts else _NO_SYMBOLS
        measure = _Measure(size, depth, _branching(expression, parts) if parts else 0, symbols)
        self._measures[expression] = measure
        return measure

    def substitute(self, expression: sp.Basic, values: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
        """Substitute as `xreplace` does, but with bounded arithmetic. Parts without a key's symbol are kept."""
        if not expression.args:
            return values.get(expression, expression)
        changing = _more_than_renamed(values, self.symbols(expression))
        if not changing:
            return self._renamed(expression, values)

        @cache
        def visit(node: sp.Basic) -> sp.Basic:
            if node in values or not node.args or self.symbols(node).isdisjoint(values):
                return values.get(node, node)
            if self.symbols(node).isdisjoint(changing):
                return self._renamed(node, values)
            if isinstance(node, sp.Piecewise):
                return self.check(
                    functions.piecewise((partial(visit, value), visit(test)) for value, test in node.args)
                )
            self.spend(len(node.args))
            return self.check(functions.reapplied(node, [visit(part) for part in node.args]))

        return visit(expression)

    def _renamed(self, expression: sp.Basic, names: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
        """Give symbols other names, which leaves the size as it is."""
        size, depth, branching, symbols = self._measure(expression)
        if symbols.isdisjoint(names):
            return expression
        self.spend(size)
        copy = renamed(expression, names)
        self._measures[copy] = _Measure(size, depth, branching, frozenset([names.get(each, each) for each in symbols]))
        return copy


def _more_than_renamed(values: Mapping[sp.Basic, sp.Basic], present: frozenset[sp.Symbol]) -> set[sp.Basic]:
    """Return the symbols whose values could let something simplify: any but new symbols, each of which comes once."""
    if not all(key.is_Symbol for key in values):
        return set(present)
    owners: dict[sp.Basic, sp.Basic] = {}
    changing = set()
    for key in present:
        value = values.get(key, key)
        if value in owners or not value.is_Symbol:
            changing |= {key, owners.get(value, key)}
        owners[value] = key
    return changing


def _branching(expression: sp.Basic, parts: list[_Measure]) -> int:
    """Return `_Measure.branching`, and refuse a hyperbolic function at the top of too long a chain."""
    below = max((part.branching for part in parts), default=0)
    branched = isinstance(expression, _BRANCHED) or (expression.is_Pow and not expression.exp.is_Integer)
    extends_chain = branched or (below and expression.is_Function)
    chain = below + 1 if extends_chain else below
    if chain > limits.HYPERBOLIC_NESTING and isinstance(expression, HyperbolicFunction):
        raise ProblemError(
            f"{_WRITTEN_OUT}this {type(expression).__name__} is past the limit of {limits.HYPERBOLIC_NESTING} nested "
            "functions around a root or logarithm. Make its argument an algebraic variable, with '0 = u - (...)'."
        )
    return chain


def _check_atom(atom: sp.Basic) -> None:
    if atom is sp.I or isinstance(atom, _OF_COMPLEX):
        raise ProblemError(arithmetic.NOT_REAL)
    if atom is sp.zoo or atom is sp.nan:
        raise ProblemError(arithmetic.NOT_FINITE)
    is_short = atom.is_Rational and atom.p.bit_length() < 1000
    if atom.is_Number and not is_short and abs(float(atom)) > limits.MAGNITUDE:
        raise ProblemError(arithmetic.TOO_LARGE)
    if atom.is_Rational and atom.q.bit_length() > _COEFFICIENT_BITS:
        raise ProblemError(f"{_WRITTEN_OUT}a number here is past the limit of {limits.DIGITS} digits.")
