"""Exact linear algebra on sums of monomials, within a limit of work. SymPy's own has no such limit."""

import heapq
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import sympy as sp

from symode.system.arithmetic import inexact

# The coefficients, in `sympy.QQ` and none of them zero, of products of symbols, functions and powers of sums.
Terms = dict[sp.Expr, Any]
Label = TypeVar("Label")

# A step of elimination on numbers of this many bits costs as much as a product of two monomials.
_BITS_OF_A_PRODUCT = 1000


class OutOfWork(Exception):
    """The limit of work is reached."""


class Work:
    """Counts down the products of monomials that may still be formed."""

    def __init__(self, limit: float) -> None:
        self._left = limit

    def spend(self, amount: float) -> None:
        self._left -= amount
        if self._left < 0:
            raise OutOfWork


class Expander:
    """Multiplies out products of sums. A power of a sum stays one factor, in a normal form."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def __call__(self, expression: sp.Expr) -> Terms:
        self._work.spend(1)
        if expression.is_number:
            exact = expression if expression.is_Rational else sp.Rational(inexact(expression))
            return {sp.S.One: sp.QQ.from_sympy(exact)} if exact else {}
        if expression.is_Add:
            return self.sum(map(self, expression.args))
        if expression.is_Mul:
            terms = self(expression.args[0])
            for factor in expression.args[1:]:
                terms = self.product(terms, self(factor))
            return terms
        if expression.is_Pow and expression.base.is_Add and expression.exp.is_Rational:
            return self._power_of_sum(expression.base, expression.exp)
        # A function is kept as it was written. Evaluating it brings sin(b - a) to -sin(a - b).
        if isinstance(expression, sp.Function) and len(expression.args) == 1:
            expression = expression.func(*expression.args)
        number, monomial = expression.as_coeff_Mul()
        return {monomial: self(number)[sp.S.One]}

    def sum(self, summands: Iterable[Terms]) -> Terms:
        total: Terms = {}
        for terms in summands:
            _add_multiple(total, terms, sp.QQ.one)
        return total

    def product(self, first: Terms, second: Terms) -> Terms:
        self._work.spend(len(first) * len(second))
        return self.sum(self._term(a * b, x * y) for a, x in first.items() for b, y in second.items())

    def _term(self, product: sp.Expr, weight: Any) -> Terms:
        """Make a term of a product of monomials, in which roots may have combined to a sum."""
        if any(factor.is_Add or factor.is_Number for factor in sp.Mul.make_args(product)):
            return {monomial: weight * other for monomial, other in self(product).items()}
        return {product: weight}

    def _power_of_sum(self, base: sp.Expr, exponent: sp.Rational) -> Terms:
        """Give (a - b)^3 and (b - a)^3 the same monomial, also inside another sum."""
        squares = (power for power in base.atoms(sp.Pow) if power.exp == 2 and power.base.could_extract_minus_sign())
        base = base.xreplace({square: (-square.base) ** 2 for square in squares})
        if exponent.is_Integer and base.could_extract_minus_sign():
            return {(-base) ** exponent: sp.QQ(-1 if exponent.is_odd else 1)}
        return {base**exponent: sp.QQ.one}


class _Row(NamedTuple):
    """A vector less the multiples `subtracted` of earlier rows, by index. It is zero at their pivots."""

    terms: Terms
    pivot: sp.Expr
    subtracted: dict[int, Any]


class Dependencies(Generic[Label]):
    """Finds linear dependencies among vectors as they come, by sparse Gaussian elimination."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._rows: list[_Row] = []
        self._labels: list[Label] = []
        self._row_of_pivot: dict[sp.Expr, int] = {}

    def add(self, label: Label, vector: Terms) -> list[tuple[Label, sp.Rational]]:
        """Return the weights with which the vector and earlier ones add up to zero; none if it is independent."""
        terms = dict(vector)
        subtracted = {}
        pending = self._rows_meeting(terms)
        while pending:
            index = heapq.heappop(pending)
            row = self._rows[index]
            if row.pivot in terms:
                subtracted[index] = terms[row.pivot] / row.terms[row.pivot]
                self._subtract(terms, row.terms, subtracted[index])
                for later in self._rows_meeting(row.terms):
                    heapq.heappush(pending, later)
        if not terms:
            return [*self._unfolded(subtracted), (label, sp.S.One)]
        pivot = next(reversed(terms))
        self._row_of_pivot[pivot] = len(self._rows)
        self._rows.append(_Row(terms, pivot, subtracted))
        self._labels.append(label)
        return []

    def _rows_meeting(self, terms: Terms) -> list[int]:
        return sorted(self._row_of_pivot[monomial] for monomial in terms if monomial in self._row_of_pivot)

    def _unfolded(self, multiples: dict[int, Any]) -> list[tuple[Label, sp.Rational]]:
        """Write minus a combination of rows as one of the vectors that were added, by back substitution."""
        for index in range(max(multiples, default=-1), -1, -1):
            if index in multiples:
                self._subtract(multiples, self._rows[index].subtracted, multiples[index])
        return [(self._labels[index], -sp.QQ.to_sympy(multiples[index])) for index in sorted(multiples)]

    def _subtract(self, total: dict[Any, Any], terms: dict[Any, Any], factor: Any) -> None:
        bits = 64 + factor.numerator.bit_length() + factor.denominator.bit_length()
        self._work.spend(len(terms) * bits / _BITS_OF_A_PRODUCT)
        _add_multiple(total, terms, -factor)


def _add_multiple(total: dict[Any, Any], terms: dict[Any, Any], factor: Any) -> None:
    for key, weight in terms.items():
        total[key] = total.get(key, 0) + factor * weight
        if not total[key]:
            del total[key]
