"""Expressions as NumPy functions of one vector, with their sparse partial derivatives."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symode.compiler.codegen.source import lower, real_value
from symode.compiler.codegen.templates import gradients
from symode.system.records import Array


class Numeric:
    """`expressions` of `columns`, differentiable by the first `differentiate` of them. Code is made on first use."""

    def __init__(self, expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], differentiate: int = 0) -> None:
        self.expressions, self.columns = tuple(expressions), tuple(columns)
        self.shape = (len(self.expressions), differentiate)

    def __call__(self, x: Array) -> Array:
        """Values (expressions,) at a point (columns,), or (expressions, points) at (columns, points)."""
        if x.ndim == 1:
            return np.array(self._values(*x), dtype=float)
        values = np.empty((self.shape[0], x.shape[1]))
        for row, value in zip(values, self._values(*x), strict=True):
            row[:] = value
        return values

    @cached_property
    def partials(self) -> dict[tuple[int, int], sp.Expr]:
        """The partial derivatives that are not zero, by (expression, column)."""
        index = {symbol: j for j, symbol in enumerate(self.columns[: self.shape[1]])}
        gradient = gradients(frozenset(index))
        found = {(i, index[s]): slope for i, e in enumerate(self.expressions) for s, slope in gradient(e).items()}
        return {key: slope for key, slope in found.items() if slope != 0}

    @cached_property
    def pattern(self) -> tuple[Any, Any]:
        """The rows and the columns of `entries`."""
        rows, columns = np.array(list(self.partials), dtype=int).reshape(-1, 2).T
        return rows, columns

    def entries(self, x: Array) -> Array:
        return np.array(self._entries(*x), dtype=float)

    def jacobian(self, x: Array) -> Array:
        """The dense (expressions, differentiate) matrix at one point."""
        matrix = np.zeros(self.shape)
        matrix[self.pattern] = self.entries(x)
        return matrix

    def rows(self, x: Array) -> list[dict[int, float]]:
        """The Jacobian at one point, each row as a map from column to entry."""
        rows: list[dict[int, float]] = [{} for _ in self.expressions]
        for (i, j), entry in zip(self.partials, self.entries(x).tolist(), strict=True):
            rows[i][j] = entry
        return rows

    def linear_in(self, symbols: Sequence[sp.Symbol]) -> bool:
        """Whether the expressions are linear in these columns, taken together."""
        chosen = set(symbols)
        return all(
            chosen.isdisjoint(entry.free_symbols)
            for (_, j), entry in self.partials.items()
            if self.columns[j] in chosen
        )

    @cached_property
    def _values(self) -> Callable[..., Any]:
        return _lower(self.expressions, self.columns)

    @cached_property
    def _entries(self) -> Callable[..., Any]:
        return _lower(tuple(self.partials.values()), self.columns)


def _lower(expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol]) -> Callable[..., Any]:
    # Generating code takes far longer than most solves of a problem's few constants.
    if all(expression.is_Number for expression in expressions):
        values = [real_value(expression) for expression in expressions]
        return lambda *_: values
    return lower(expressions, columns, "numpy")


def partial(expression: sp.Expr, symbol: sp.Symbol, order: int = 1) -> sp.Expr:
    """A partial derivative in which jumps count for nothing."""
    for _ in range(order):
        expression = gradients(frozenset([symbol]))(expression).get(symbol, sp.S.Zero)
    return expression


def isolate(expression: sp.Expr, symbol: sp.Symbol) -> sp.Expr | None:
    """The value of `symbol` that makes `expression` zero; None unless the expression is linear in it."""
    held = [term for term in sp.Add.make_args(expression) if symbol in term.free_symbols]
    slope = partial(sp.Add(*held), symbol)
    if slope == 0 or symbol in slope.free_symbols:
        return None
    return -expression.xreplace({symbol: sp.S.Zero}) / slope
