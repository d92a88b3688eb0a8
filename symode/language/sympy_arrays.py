"""Converts SymPy's indexed objects and matrices to the syntax tree."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symode.errors import Place, ProblemError
from symode.language.syntax.expressions import Builtin, Index, Node, Power, Subscript, Vector
from symode.system import limits

_FUNCTIONS = {sp.Transpose: "transpose", sp.Adjoint: "adjoint", sp.Trace: "trace", sp.Determinant: "det"}
_OF_SIZES = {sp.Identity: "eye", sp.ZeroMatrix: "zeros", sp.OneMatrix: "ones"}


def is_array(value: Any) -> bool:
    """Tell whether it lists the entries of a vector or a matrix: a list, an array or an explicit `Matrix`."""
    return isinstance(value, list | tuple | sp.MatrixBase | sp.NDimArray) or getattr(value, "ndim", 0) > 0


def array_node(value: Any, convert: Callable[[Any], Node], place: Place) -> Node:
    """Convert what `is_array`. A `Matrix` of one column is a vector, and one of a single entry a scalar."""
    rows = value if isinstance(value, list | tuple) else value.tolist()
    if isinstance(value, sp.MatrixBase) and value.cols == 1:
        rows = list(value)
        if len(rows) == 1:
            return convert(rows[0])
    if sum(len(row) if isinstance(row, list) else 1 for row in rows) > limits.ENTRIES:
        raise ProblemError(f"this matrix is past the limit of {limits.ENTRIES:,} entries.", place)

    def vector(entries: Sequence[Any], depth: int) -> Node:
        if not entries or depth > 2:
            raise ProblemError("expected a vector or a matrix, as in [1, 0] or [[0, 1], [-1, 0]].", place)
        nodes = (vector(entry, depth + 1) if isinstance(entry, list | tuple) else convert(entry) for entry in entries)
        return Vector(tuple(nodes), place)

    return vector(rows, 1)


def indexed_node(value: sp.Basic, convert: Callable[[Any], Node], place: Place) -> Node | None:
    """Convert an indexed object or a matrix expression; return None for anything else."""
    match value:
        case sp.Idx() if value.lower is not None and value.upper is not None:
            return Index(str(value.label), convert(value.lower), convert(value.upper), None, place)
        case sp.Idx() | sp.IndexedBase():
            return convert(value.label)
        case sp.Indexed():
            return Subscript(convert(value.base), tuple(map(convert, value.indices)), place)
        case sp.MatrixSymbol():
            return convert(sp.Symbol(value.name))
        case MatrixElement():
            # SymPy counts from 0.
            position = (value.i + 1,) if value.parent.cols == 1 else (value.i + 1, value.j + 1)
            return Subscript(convert(value.parent), tuple(map(convert, position)), place)
        case sp.MatPow():
            return Power(convert(value.base), convert(value.exp), place)
        case sp.KroneckerDelta():
            return Builtin("KroneckerDelta", tuple(map(convert, value.args[:2])), place)
    if type(value) in _FUNCTIONS:
        return Builtin(_FUNCTIONS[type(value)], (convert(value.args[0]),), place)
    if type(value) in _OF_SIZES:
        return Builtin(_OF_SIZES[type(value)], tuple(map(convert, value.args)), place)
    return None
