"""Residual blocks: expressions lowered to torch together with their symbolic partial derivatives.

Every torch call costs microseconds whatever its size, so a block is evaluated as a constant matrix times the distinct
terms of its expressions and their partials. Linear terms and coefficients then cost no calls of their own.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.codegen import lower, real_value
from symode.compiler.functions import gradients

# Past this many entries the coefficient matrix is applied in sparse form.
_DENSE_ENTRIES = 30_000

Terms = list[tuple[sp.Expr, float]]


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


class _Sums:
    """Maps (points, columns) to (points, width): output i is the sum of `sums[i]`, and zero where none is given.

    Terms outside `exact` count as zero where they are not finite, as the slope of sqrt(y) at 0.
    """

    def __init__(self, sums: dict[int, Terms], width: int, columns: Sequence[sp.Symbol], exact: set[sp.Expr]) -> None:
        entries = [(term, output, weight) for output, terms in sums.items() for term, weight in terms]
        distinct = dict.fromkeys(term for term, _, _ in entries if term is not sp.S.One) or {columns[0]: None}
        position = {term: i for i, term in enumerate(distinct)}
        self.evaluate = lower(list(distinct), columns, "torch")
        self.guarded = [i for term, i in position.items() if term not in exact and not _is_monomial(term)]

        offset = np.zeros(width)
        for term, output, weight in entries:
            offset[output] += weight if term is sp.S.One else 0.0
        varying = np.array([(position[t], o, w) for t, o, w in entries if t is not sp.S.One]).reshape(-1, 3)
        self.offset, self.weights = torch.tensor(offset), torch.tensor(varying[:, 2])
        self.sources, self.outputs = torch.tensor(varying[:, :2].T, dtype=torch.int64)
        self.matrix: Tensor | None = None
        if len(distinct) * width <= _DENSE_ENTRIES:
            empty = self.offset.new_zeros(len(distinct), width)
            self.matrix = empty.index_put((self.sources, self.outputs), self.weights, accumulate=True)

    def terms(self, x: Tensor) -> Tensor:
        terms = self.evaluate(*x.unbind(1))
        for i in self.guarded:
            terms[i] = terms[i].nan_to_num(0.0, 0.0, 0.0)
        return torch.stack(terms, 1)

    def __call__(self, x: Tensor) -> Tensor:
        if self.matrix is not None:
            return torch.addmm(self.offset, self.terms(x), self.matrix)
        return self.offset.expand(len(x), -1).index_add(1, self.outputs, self.terms(x)[:, self.sources] * self.weights)

    def magnitudes(self, x: Tensor) -> Tensor:
        if self.matrix is not None:
            return torch.addmm(self.offset.abs(), self.terms(x).abs(), self.matrix.abs())
        sizes = (self.terms(x)[:, self.sources] * self.weights).abs()
        return self.offset.abs().expand(len(x), -1).index_add(1, self.outputs, sizes)


def _is_monomial(term: sp.Expr) -> bool:
    """Whether the term is finite wherever the columns are."""
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(term))
    return all((b.is_Symbol or isinstance(b, sp.sin | sp.cos)) and e.is_Integer and e > 0 for b, e in powers)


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

    def _lower(self, sums: dict[int, Terms], width: int) -> _Sums:
        # The constants outlive the trainer's inference mode, and may later meet autograd.
        with torch.inference_mode(False):
            return _Sums(sums, width, self._columns, self._exact)

    @cached_property
    def _plain(self) -> _Sums:
        return self._lower(self._values, self.count)

    @cached_property
    def _dense(self) -> _Sums:
        stride = 1 + self.differentiate
        sums = {i * stride: terms for i, terms in self._values.items()}
        sums |= {i * stride + 1 + j: terms for (i, j), terms in self._partials.items()}
        return self._lower(sums, self.count * stride)

    @cached_property
    def _sparse(self) -> _Sums:
        sums = dict(enumerate([*self._values.values(), *self._partials.values()]))
        return self._lower(sums, len(sums))

    def prepare(self, dense: bool) -> None:
        """Generate now the code for the values and for one form of the partial derivatives."""
        _ = self._plain, self._dense if dense else self._sparse

    def __call__(self, x: Tensor) -> Tensor:
        """(points, columns) to the values, (points, expressions)."""
        return self._plain(x)

    def magnitudes(self, x: Tensor) -> Tensor:
        """The sum of the absolute values of each expression's terms, which sets the size of its rounding error."""
        return self._plain.magnitudes(x)

    def table(self, x: Tensor) -> Tensor:
        """(points, expressions, 1 + differentiate): each value, followed by its partial derivatives."""
        return self._dense(x).view(-1, self.count, 1 + self.differentiate)

    def linearise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and the partial derivatives as (points, expressions, differentiate)."""
        table = self.table(x)
        return table[..., 0], table[..., 1:]

    def linearise_sparse(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and the partial derivatives that `pattern` lists as (points, entries)."""
        both = self._sparse(x)
        return both[:, : self.count], both[:, self.count :]
