"""Residual blocks: expressions lowered to torch together with their symbolic partial derivatives.

Every torch call costs microseconds whatever its size, so a block is evaluated as a constant matrix times the distinct
terms of its expressions and their partials. Linear terms and coefficients then cost no calls of their own.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symode.compiler.codegen.instructions import real_value
from symode.compiler.codegen.sums import Sums, Terms, X
from symode.system.calculus import cancellations, gradients
from symode.system.canonical import product


class Block:
    """Expressions of `columns`, with partial derivatives by the first `differentiate` of them, for training.

    Each method takes (points, columns), as an array or a tensor, and answers in kind. Where one expression is not
    finite at a point, none is. Outside the inner loops of training, use `runtime.evaluator`.

    Attributes:
        count: The number of expressions.
        pattern: (2, entries) The expression and the column of each partial derivative that is not identically zero.
        is_linear: Whether the expressions are linear in the columns that they are differentiated by.
    """

    def __init__(self, expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], differentiate: int = 0) -> None:
        self.count = len(expressions)
        self.differentiate = differentiate
        self._columns = columns
        self._values = {row: list(_terms(expression)) for row, expression in enumerate(expressions)}
        self._value_terms = {term for terms in self._values.values() for term, _ in terms}

        column_of = {symbol: column for column, symbol in enumerate(columns[:differentiate])}
        gradient = gradients(column_of)
        self._partials: dict[tuple[int, int], Terms] = {}
        for row, terms in self._values.items():
            for term, coefficient in terms:
                for symbol, derivative in gradient(term).items():
                    self._partials.setdefault((row, column_of[symbol]), []).extend(_terms(derivative, coefficient))
        self.pattern = np.array(list(self._partials), dtype=np.int64).reshape(-1, 2).T
        partial_terms = {term for terms in self._partials.values() for term, _ in terms}
        self.is_linear = not any(term.free_symbols & column_of.keys() for term in partial_terms)

    def __call__(self, x: X) -> X:
        """Return the values, (points, expressions)."""
        return self._plain(x)

    def with_magnitudes(self, x: X) -> tuple[X, X]:
        """Return the values, and the sizes that they round at: those of their terms, and what cancels inside."""
        both = self._with_magnitudes(x)
        return both[:, : self.count], both[:, self.count :]

    def table(self, x: X) -> X:
        """Return each value followed by its partial derivatives, (points, expressions, 1 + differentiate)."""
        return self._dense(x).reshape(len(x), self.count, 1 + self.differentiate)

    def linearise(self, x: X) -> tuple[X, X]:
        """Return the values, and the partial derivatives as (points, expressions, differentiate)."""
        table = self.table(x)
        return table[..., 0], table[..., 1:]

    def linearise_sparse(self, x: X) -> tuple[X, X]:
        """Return the values, and the partial derivatives that `pattern` lists as (points, entries)."""
        both = self._sparse(x)
        return both[:, : self.count], both[:, self.count :]

    def prepare(self, dense: bool) -> None:
        """Record now the tapes for the magnitudes and for one form of the partial derivatives."""
        _ = self._with_magnitudes.taped
        _ = (self._dense if dense else self._sparse).taped

    @cached_property
    def _plain(self) -> Sums:
        return Sums(self._values, self.count, self._columns, self._value_terms)

    @cached_property
    def _with_magnitudes(self) -> Sums:
        sums = dict(self._values)
        lost = cancellations()
        for row, terms in self._values.items():
            sums[self.count + row] = [(_magnitude(term), abs(coefficient)) for term, coefficient in terms]
            sums[self.count + row] += [(lost(term), abs(coefficient)) for term, coefficient in terms if lost(term) != 0]
        every_term = {term for terms in sums.values() for term, _ in terms}
        return Sums(sums, 2 * self.count, self._columns, every_term)

    @cached_property
    def _dense(self) -> Sums:
        stride = 1 + self.differentiate
        sums = {row * stride: terms for row, terms in self._values.items()}
        sums |= {row * stride + 1 + column: terms for (row, column), terms in self._partials.items()}
        return Sums(sums, self.count * stride, self._columns, self._value_terms)

    @cached_property
    def _sparse(self) -> Sums:
        sums = dict(enumerate([*self._values.values(), *self._partials.values()]))
        return Sums(sums, len(sums), self._columns, self._value_terms)


def _terms(expression: sp.Expr, scale: float = 1.0) -> Iterator[tuple[sp.Expr, float]]:
    """Split `scale` times the expression into terms and their numeric coefficients. The constant term is 1."""
    for part in sp.Add.make_args(expression):
        factors = sp.Mul.make_args(part)
        numbers = [factor for factor in factors if factor.is_number]
        term = product(factor for factor in factors if not factor.is_number) if numbers else part
        coefficient = scale * real_value(product(numbers))
        if term.is_Add:
            yield from _terms(term, coefficient)
        else:
            yield term, coefficient


def _magnitude(term: sp.Expr) -> sp.Expr:
    return term if term is sp.S.One else sp.Abs(term, evaluate=False)
