"""Residual blocks: expressions lowered to torch together with their symbolic partial derivatives.

Every torch call costs microseconds whatever its size, so a block is evaluated as a constant matrix times the distinct
terms of its expressions and their partials. Linear terms and coefficients then cost no calls of their own.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symode.compiler.codegen.source import real_value
from symode.compiler.codegen.sums import Sums, Terms, X
from symode.compiler.codegen.templates import gradients


def _terms(expression: sp.Expr, factor: float = 1.0) -> Iterator[tuple[sp.Expr, float]]:
    """The expression as a sum of (term, numeric coefficient); the constant term is 1."""
    for part in sp.Add.make_args(expression):
        factors = sp.Mul.make_args(part)
        numbers = [f for f in factors if f.is_number]
        term = sp.Mul(*(f for f in factors if not f.is_number)) if numbers else part
        coefficient = factor * real_value(sp.Mul(*numbers))
        if term.is_Add:
            yield from _terms(term, coefficient)
        else:
            yield term, coefficient


class Block:
    """Expressions of `columns`, with partial derivatives by the first `differentiate` of them.

    Where one expression is not finite at a point, none is.
    """

    def __init__(self, expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], differentiate: int = 0) -> None:
        self.count, self.differentiate, self._columns = len(expressions), differentiate, columns
        self._values = {i: list(_terms(expression)) for i, expression in enumerate(expressions)}
        self._exact = {term for terms in self._values.values() for term, _ in terms}

        index = {symbol: j for j, symbol in enumerate(columns[:differentiate])}
        gradient = gradients(frozenset(index))
        self._partials: dict[tuple[int, int], Terms] = {}
        for i, terms in self._values.items():
            for term, weight in terms:
                for symbol, slope in gradient(term).items():
                    self._partials.setdefault((i, index[symbol]), []).extend(_terms(slope, weight))
        # The (expression, column) of each partial derivative that is not identically zero, shape (2, entries).
        self.pattern = np.array(list(self._partials), dtype=np.int64).reshape(-1, 2).T
        slopes = {term for terms in self._partials.values() for term, _ in terms}
        self.is_linear = not any(term.free_symbols & index.keys() for term in slopes)

    @cached_property
    def _plain(self) -> Sums:
        return Sums(self._values, self.count, self._columns, self._exact)

    @cached_property
    def _sized(self) -> Sums:
        return Sums(self._values, self.count, self._columns, self._exact, sized=True)

    @cached_property
    def _dense(self) -> Sums:
        stride = 1 + self.differentiate
        sums = {i * stride: terms for i, terms in self._values.items()}
        sums |= {i * stride + 1 + j: terms for (i, j), terms in self._partials.items()}
        return Sums(sums, self.count * stride, self._columns, self._exact)

    @cached_property
    def _sparse(self) -> Sums:
        sums = dict(enumerate([*self._values.values(), *self._partials.values()]))
        return Sums(sums, len(sums), self._columns, self._exact)

    def prepare(self, dense: bool) -> None:
        """Record now the tapes for the magnitudes and for one form of the partial derivatives."""
        _ = self._sized.taped, (self._dense if dense else self._sparse).taped

    def __call__(self, x: X) -> X:
        """(points, columns) to the values, (points, expressions)."""
        return self._plain(x)

    def with_magnitudes(self, x: X) -> tuple[X, X]:
        """The values, and the sums of their terms' absolute values, which set the size of their rounding errors."""
        both = self._sized(x)
        return both[:, : self.count], both[:, self.count :]

    def table(self, x: X) -> X:
        """(points, expressions, 1 + differentiate): each value, followed by its partial derivatives."""
        return self._dense(x).reshape(len(x), self.count, 1 + self.differentiate)

    def linearise(self, x: X) -> tuple[X, X]:
        """The values, and the partial derivatives as (points, expressions, differentiate)."""
        table = self.table(x)
        return table[..., 0], table[..., 1:]

    def linearise_sparse(self, x: X) -> tuple[X, X]:
        """The values, and the partial derivatives that `pattern` lists as (points, entries)."""
        both = self._sparse(x)
        return both[:, : self.count], both[:, self.count :]
