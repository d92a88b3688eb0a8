"""Linear algebra on vectors and matrices whose entries are syntax trees. A vector is a column."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symode.errors import Place, ProblemError
from symode.language.notation.budget import Budget, check_entries
from symode.language.notation.trees import is_zero
from symode.language.syntax.expressions import Builtin, Inverse, Negative, Node, Number, Power, Product, Sum
from symode.system import limits

# (entries,) or (rows, columns), of nodes.
Array = NDArray[np.object_]
Value = Node | Array
Shape = tuple[int, ...]

FROM_CONDITIONS = "A variable takes its shape from its conditions, as in y(0) = [1, 0]."


def shape_of(value: Value) -> Shape:
    return value.shape if isinstance(value, np.ndarray) else ()


def entries_of(value: Value) -> list[Node]:
    """Return the entries, row by row."""
    return value.ravel().tolist() if isinstance(value, np.ndarray) else [value]


def shaped(entries: Iterable[Node], shape: Shape) -> Value:
    """Arrange entries that are given row by row."""
    return np.fromiter(entries, object).reshape(shape) if shape else next(iter(entries))


def described(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]} by {shape[1]} matrix"
    return f"a vector of {shape[0]}" if shape else "a scalar"


def mismatch(what: str, left: Shape, right: Shape, place: Place, hint: str = "") -> ProblemError:
    """Return the error for two shapes that do not go together in `what`, such as "this sum"."""
    message = f"the shapes in {what} do not fit: {described(left)} and {described(right)}. {hint}"
    return ProblemError(message.strip(), place)


def entrywise(form: Callable[[list[Node]], Any], values: Sequence[Value], what: str, place: Place) -> Any:
    """Apply `form` to the corresponding entries of arrays of one shape. A scalar goes with every entry."""
    shapes = [value.shape for value in values if isinstance(value, np.ndarray)]
    if not shapes:
        return form(list(values))  # type: ignore[arg-type]
    for shape in shapes:
        if shape != shapes[0]:
            raise mismatch(what, shapes[0], shape, place)
    count = math.prod(shapes[0])
    columns = [entries_of(value) if shape_of(value) else [value] * count for value in values]
    return shaped((form(list(parts)) for parts in zip(*columns, strict=True)), shapes[0])


class Algebra:
    """The operations at one place in the text, which its errors and its new nodes point to."""

    def __init__(self, budget: Budget, place: Place) -> None:
        self.budget = budget
        self.place = place
        self.zero = Number("0", place)
        self.one = Number("1", place)

    def stack(self, rows: Sequence[Value]) -> Value:
        """Make a vector of scalars, or a matrix of rows."""
        if not rows:
            raise ProblemError("this vector has no entries: its range is empty.", self.place)
        width = _row_shape(rows[0])
        for row in rows:
            if _row_shape(row) != width or len(width) > 1:
                hint = "A matrix is a list of rows of equal length, as in [[1, 2], [3, 4]]."
                raise mismatch("this list", shape_of(rows[0]), shape_of(row), self.place, hint)
        check_entries(len(rows) * math.prod(width), "matrix", self.place)
        return shaped((entry for row in rows for entry in entries_of(row)), (len(rows), *width))

    def filled(self, shape: Shape, entry: Callable[..., Node]) -> Value:
        """Make an array from a function of the position, which counts from 0."""
        check_entries(math.prod(shape), "matrix" if len(shape) == 2 else "vector", self.place)
        self.budget.spend(math.prod(shape), self.place)
        return shaped((entry(*position) for position in np.ndindex(shape)), shape)

    def add(self, terms: Sequence[Value]) -> Value:
        """Add terms of one shape. Only 0 is added to a vector as it is to a scalar."""
        shapes = [shape_of(term) for term in terms if not is_zero(term)]
        for shape in shapes:
            if shape != shapes[0]:
                hint = "" if shape and shapes[0] else "To add a scalar to every entry, multiply it by ones(n)."
                raise mismatch("this sum", shapes[0], shape, self.place, hint)
        total: Value = entrywise(lambda parts: Sum(tuple(parts), self.place), terms, "this sum", self.place)
        return total if terms else self.zero

    def multiply(self, factors: Sequence[Value]) -> Value:
        """Form the matrix product. Scalars may stand anywhere in it."""
        scalars = [factor for factor in factors if not isinstance(factor, np.ndarray)]
        arrays: list[Value] = [factor for factor in factors if isinstance(factor, np.ndarray)]
        if not arrays:
            return Product(tuple(scalars), self.place) if scalars else self.one
        if all(len(shape_of(array)) == 2 and min(shape_of(array)) > 1 for array in arrays[:-1]):
            # A*(B*v) has far fewer terms than (A*B)*v.
            product = reduce(lambda right, left: self._times(left, right), reversed(arrays))
        else:
            product = reduce(self._times, arrays)
        return self._scaled(product, scalars)

    def _scaled(self, value: Value, scalars: Sequence[Node]) -> Value:
        self.budget.spend(len(entries_of(value)), self.place)
        entries = (self._term([*scalars, entry]) for entry in entries_of(value))
        return shaped(entries, shape_of(value)) if scalars else value

    def _times(self, left: Value, right: Value) -> Value:
        if not isinstance(left, np.ndarray):
            return self._scaled(right, [left])
        if not isinstance(right, np.ndarray):
            return self._scaled(left, [right])
        rows = left.reshape(len(left), -1)
        columns = right.reshape(len(right), -1).T
        if rows.shape[1] != columns.shape[1]:
            hint = ""
            if left.ndim == 1:
                hint = "A vector is a column: write dot(a, b), a.T*M or, for the product entry by entry, diag(a)*b."
            raise mismatch("this product", left.shape, right.shape, self.place, hint)
        self.budget.spend(rows.size * len(columns), self.place)
        entries = (self._inner(row, column) for row in rows for column in columns)
        if len(columns) > 1:
            return shaped(entries, (len(rows), len(columns)))
        return shaped(entries, (len(rows),) if len(rows) > 1 or right.size == 1 else ())

    def _term(self, factors: Sequence[Node]) -> Node:
        return self.zero if any(map(is_zero, factors)) else Product(tuple(factors), self.place)

    def _inner(self, left: Iterable[Node], right: Iterable[Node]) -> Node:
        terms = (self._term(pair) for pair in zip(left, right, strict=True))
        return self._total([term for term in terms if not is_zero(term)])

    def _total(self, terms: Sequence[Node]) -> Node:
        return Sum(tuple(terms), self.place) if terms else self.zero

    def power(self, base: Value, exponent: int) -> Value:
        """Raise a square matrix to a whole power, by repeated squaring."""
        square = self._square(base, "a power")
        if exponent < 0:
            return self.power(self.inv(base), -exponent)
        if exponent < 2:
            return base if exponent else self.eye(len(square))
        half = self.power(base, exponent // 2)
        return self.multiply([half, half, base] if exponent % 2 else [half, half])

    def eye(self, size: int) -> Value:
        return self.filled((size, size), lambda row, column: self.one if row == column else self.zero)

    def transpose(self, value: Value) -> Value:
        if not isinstance(value, np.ndarray):
            return value
        flipped = value.reshape(len(value), -1).T
        return flipped[:, 0] if flipped.shape[1] == 1 else flipped

    def adjoint(self, value: Value) -> Value:
        conjugates = (Builtin("conjugate", (entry,), self.place) for entry in entries_of(value))
        return self.transpose(shaped(conjugates, shape_of(value)))

    def dot(self, left: Value, right: Value) -> Value:
        """Sum the products of the entries, without conjugating either side."""
        if _row_shape(left) != _row_shape(right) or len(_row_shape(left)) > 1:
            raise mismatch("dot", shape_of(left), shape_of(right), self.place, "It takes two vectors of one length.")
        return self._inner(entries_of(left), entries_of(right))

    def cross(self, left: Value, right: Value) -> Value:
        """Return the cross product; for two vectors in the plane, its only entry that is not zero."""
        if shape_of(left) != shape_of(right) or shape_of(left) not in ((2,), (3,)):
            hint = "It takes two vectors of 3, or two of 2."
            raise mismatch("cross", shape_of(left), shape_of(right), self.place, hint)
        columns = np.array([left, right])
        pairs = [[1, 2], [2, 0], [0, 1]] if shape_of(left) == (3,) else [[0, 1]]
        return shaped((self._determinant(columns[:, pair]) for pair in pairs), (3,) if len(pairs) > 1 else ())

    def outer(self, left: Value, right: Value) -> Value:
        if len(shape_of(left)) != 1 or len(shape_of(right)) != 1:
            raise mismatch("outer", shape_of(left), shape_of(right), self.place, "It takes two vectors.")
        return self.multiply([left, self.transpose(right)])

    def kron(self, left: Value, right: Value) -> Value:
        """Return the Kronecker product."""
        outer = np.array(left).reshape(*(*shape_of(left), 1, 1)[:2])
        inner = np.array(right).reshape(*(*shape_of(right), 1, 1)[:2])
        height, width = inner.shape

        def entry(row: int, column: int = 0) -> Node:
            return self._term([outer[row // height, column // width], inner[row % height, column % width]])

        columns = outer.shape[1] * width
        return self.filled((len(outer) * height, columns) if columns > 1 else (len(outer) * height,), entry)

    def norm(self, value: Value) -> Value:
        """Return the Euclidean norm, which for a matrix is Frobenius's."""
        magnitudes = [Builtin("Abs", (entry,), self.place) for entry in entries_of(value)]
        squares = [Power(magnitude, Number("2", self.place), self.place) for magnitude in magnitudes]
        return Builtin("sqrt", (self._total(squares),), self.place)

    def trace(self, value: Value) -> Value:
        return self._total(list(self._square(value, "trace").diagonal()))

    def diag(self, *values: Value) -> Value:
        """Return the matrix with these entries on its diagonal, or the diagonal of a matrix."""
        if len(shape_of(values[0])) == 2 and len(values) == 1:
            return self._square(values[0], "diag").diagonal()
        entries = entries_of(values[0]) if len(values) == 1 else entries_of(self.stack(values))
        if len(values) > 1 and len(entries) > len(values):
            raise ProblemError("diag takes one vector or matrix, or several scalars.", self.place)
        return self.filled((len(entries),) * 2, lambda row, column: entries[row] if row == column else self.zero)

    def det(self, value: Value) -> Node:
        square = self._square(value, "det")
        self._check_cofactors(square)
        return self._determinant(square)

    def inv(self, value: Value) -> Value:
        """Return the inverse, by cofactors."""
        if not isinstance(value, np.ndarray):
            return Inverse(value, self.place)
        square = self._square(value, "an inverse")
        reciprocal = Inverse(self.det(square), self.place)
        return self.filled(
            square.shape, lambda row, column: self._term([self._cofactor(square, column, row), reciprocal])
        )

    def _check_cofactors(self, square: Array) -> None:
        if len(square) > limits.INVERTED:
            raise ProblemError(
                f"det and inv are limited to {limits.INVERTED} by {limits.INVERTED}, and this is "
                f"{described(square.shape)}. A matrix may stay on the left, as in M*y' = f.",
                self.place,
            )

    def _determinant(self, square: Array) -> Node:
        if len(square) < 2:
            return square.item() if len(square) else self.one
        return self._inner(square[0], (self._cofactor(square, 0, column) for column in range(len(square))))

    def _cofactor(self, square: Array, row: int, column: int) -> Node:
        minor = self._determinant(np.delete(np.delete(square, row, 0), column, 1))
        return Negative(minor, self.place) if (row + column) % 2 and not is_zero(minor) else minor

    def _square(self, value: Value, what: str) -> Array:
        shape = shape_of(value)
        if math.prod(shape) == 1:
            return np.array(entries_of(value), object).reshape(1, 1)
        if len(shape) != 2 or shape[0] != shape[1]:
            hint = " For the square of its length, write dot(v, v)." if what == "a power" else ""
            raise ProblemError(f"{what} needs a square matrix, not {described(shape)}.{hint}", self.place)
        return np.asarray(value)


def _row_shape(value: Value) -> Shape:
    """Return the shape without its lengths of 1, by which a row or a column serves as a vector."""
    return tuple(length for length in shape_of(value) if length > 1)
