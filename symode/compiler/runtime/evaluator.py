"""The way to evaluate expressions: an `Evaluator` to keep, or `evaluate` for a single call.

Arrays are computed by NumPy, and tensors by torch, which is not imported until one is given. Each expression is finite
or not on its own. The residuals in the inner loops of training have a faster form, `codegen.blocks.Block`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symode.compiler.codegen.copies import copies_of, partial_derivatives
from symode.compiler.codegen.instructions import Target, real_value
from symode.compiler.codegen.source import for_floats, lower
from symode.compiler.layout import Indices
from symode.system.records import Array
from symode.system.templates import Templated, templated

if TYPE_CHECKING:
    from torch import Tensor

Generated = Callable[..., list[Any]]

# Above this many expressions, vector operations on the copies of templates are faster than floats at one point.
_MOST_ON_FLOATS = 200


class Evaluator:
    """`expressions` of `columns`, differentiable by the first `differentiate` of them. Code is made on first use.

    `count` is the number of expressions, and `shape` that of their Jacobian.
    """

    def __init__(self, expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], differentiate: int = 0) -> None:
        self._given = expressions if isinstance(expressions, Templated) else tuple(expressions)
        self.columns = tuple(columns)
        self.count = len(self._given)
        self.shape = (self.count, differentiate)

    @cached_property
    def expressions(self) -> tuple[sp.Expr, ...]:
        return tuple(self._given)

    def __call__(self, x: Array) -> Array:
        """Return the values (expressions,) at a point (columns,), or (expressions, points) at (columns, points)."""
        if self._by_templates:
            return self._by_templates(x)
        if x.ndim == 1:
            return np.array(self._numpy_values(*x), dtype=float)
        values = np.empty((self.count, x.shape[1]))
        for row, value in zip(values, self._numpy_values(*x), strict=True):
            row[:] = value
        return values

    @cached_property
    def on_floats(self) -> Generated | None:
        """The values as a function of one float for each column (see `for_floats`); None if `__call__` is faster."""
        if self.count > _MOST_ON_FLOATS and templated(self._given).templates:
            return None
        return for_floats(self._numpy_values)

    def at_points(self, x: "Tensor") -> "Tensor":
        """Return the values (points, expressions) at a tensor (points, columns), as a `Block` does."""
        return _stack(self._torch_values(*x.unbind(1)), x.new_empty(len(x)))

    @cached_property
    def partials(self) -> dict[tuple[int, int], sp.Expr]:
        """The partial derivatives that are not zero, by (expression, column)."""
        positions, derivatives = self._partials
        return dict(zip(positions, derivatives.expressions, strict=True))

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        """The rows and the columns of `entries`."""
        rows, columns = np.array(self._partials[0], dtype=int).reshape(-1, 2).T
        return rows, columns

    def entries(self, x: Array) -> Array:
        """Return the values of `partials` at one point."""
        return self._partials[1](x)

    def jacobian(self, x: Array) -> Array:
        """Return the dense (expressions, differentiate) matrix at one point."""
        matrix = np.zeros(self.shape)
        matrix[self.pattern] = self.entries(x)
        return matrix

    def rows(self, x: Array) -> list[dict[int, float]]:
        """Return the Jacobian at one point, each row as a map from column to entry."""
        rows: list[dict[int, float]] = [{} for _ in range(self.count)]
        for (row, column), entry in zip(self._partials[0], self.entries(x).tolist(), strict=True):
            rows[row][column] = entry
        return rows

    def linear_in(self, symbols: Sequence[sp.Symbol]) -> bool:
        """Say whether the expressions are linear in these columns, taken together."""
        chosen = set(symbols)
        return all(
            chosen.isdisjoint(derivative.free_symbols)
            for (_, column), derivative in self.partials.items()
            if self.columns[column] in chosen
        )

    @cached_property
    def _by_templates(self) -> Callable[[Array], Array] | None:
        """Like `__call__`, with one vector operation for all copies of a template. None if there is no template."""
        found = templated(self._given)
        if not found.templates:
            return None
        parts, coefficients = copies_of(found, self.columns, 0)
        evaluators = [Evaluator(Templated((), dict(enumerate(part.expressions))), part.slots) for part in parts]

        def evaluate(x: Array) -> Array:
            points = x.shape[1:]
            sources = np.concatenate([x, np.broadcast_to(coefficients, (*points, len(coefficients))).T])
            values = np.empty((self.count, *points))
            for part, evaluator in zip(parts, evaluators, strict=True):
                if len(part.rows) == 1:
                    values[part.rows[0]] = evaluator(sources[part.sources[0]])
                else:
                    (values[part.rows[:, 0]],) = evaluator._numpy_values(*sources[part.sources.T])
            return values

        return evaluate

    @cached_property
    def _numpy_values(self) -> Generated:
        return _generate(self.expressions, self.columns, "numpy")

    @cached_property
    def _torch_values(self) -> Generated:
        return _generate(self.expressions, self.columns, "torch")

    @cached_property
    def _partials(self) -> tuple[list[tuple[int, int]], "Evaluator"]:
        """The row and the column of each partial derivative that is not zero, and their evaluator."""
        positions, derivatives = partial_derivatives(self._templated(), self.columns[: self.shape[1]])
        return positions, Evaluator(derivatives, self.columns)

    def _templated(self) -> Templated:
        return templated(self._given)


def evaluate(expressions: Sequence[sp.Basic], values: Mapping[sp.Symbol, Any]) -> Any:
    """Evaluate expressions where each symbol has its value in `values`. The code is cached.

    The values are numbers and arrays that broadcast together, or else tensors of one shape. The result is an array, or
    a tensor, with a last axis for the expressions added to that shape.
    """
    evaluator = _cached_evaluator(tuple(expressions), tuple(values))
    first = next(iter(values.values()), 0.0)
    if not isinstance(first, int | float | np.generic | np.ndarray):
        return _stack(evaluator._torch_values(*values.values()), first)
    columns = np.array(np.broadcast_arrays(*values.values()), dtype=float)
    if columns.ndim == 1:
        return evaluator(columns)
    return evaluator(columns.reshape(len(values), -1)).T.reshape(*columns.shape[1:], evaluator.count)


_cached_evaluator = lru_cache(maxsize=256)(Evaluator)


def _generate(expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], target: Target) -> Generated:
    # Generating code takes far longer than most solves of a problem's few constants.
    if all(isinstance(expression, sp.Number) for expression in expressions):
        values = [real_value(expression) for expression in expressions]
        return lambda *_: values
    return lower(expressions, columns, target)


def _stack(values: Sequence[Any], like: "Tensor") -> "Tensor":
    """Stack numbers and tensors along a new last axis, in the shape, type and device of `like`."""
    import torch

    if not values:
        return like.new_zeros(*like.shape, 0)
    tensors = [torch.as_tensor(value, dtype=like.dtype, device=like.device).expand_as(like) for value in values]
    return torch.stack(tensors, -1)
