"""The copies of a template: where they find their arguments among the columns, and their partial derivatives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from symode.compiler.codegen.instructions import real_value
from symode.system.calculus import gradients
from symode.system.records import Array
from symode.system.templates import Template, Templated


class Copies(NamedTuple):
    """`expressions` of `slots`, to be evaluated once for each copy. The first `differentiate` slots take partials."""

    expressions: list[sp.Expr]
    slots: list[sp.Symbol]
    differentiate: int
    # (copies, expressions): the row of each value.
    rows: NDArray[np.intp]
    # (copies, slots): each argument's position among the columns, which the coefficients follow.
    sources: NDArray[np.intp]


def copies_of(expressions: Templated, columns: Sequence[sp.Symbol], differentiate: int) -> tuple[list[Copies], Array]:
    """Return the copies of each template and one copy of all other expressions, and the coefficients in the slots."""
    position = {symbol: column for column, symbol in enumerate(columns)}
    differentiable = set(columns[:differentiate])
    coefficients: list[float] = []

    def source(value: sp.Expr) -> int:
        if value.is_Symbol:
            return position[value]
        coefficients.append(real_value(value))
        return len(columns) + len(coefficients) - 1

    def parts(template: Template) -> Iterator[Copies]:
        for part, first in template.split(differentiable):
            order = [*first, *(k for k in range(len(part.slots)) if k not in first)]
            sources = np.array([list(map(source, filling)) for filling in part.fillings], np.intp)[:, order]
            rows = np.array(part.rows, np.intp)[:, None]
            yield Copies([part.expression], [part.slots[k] for k in order], len(first), rows, sources)

    found = [copies for template in expressions.templates for copies in parts(template)]
    if others := expressions.others:
        used = sorted({position[symbol] for expression in others.values() for symbol in expression.free_symbols})
        slots = [columns[column] for column in used]
        count = sum(column < differentiate for column in used)
        rows = np.array([list(others)], np.intp)
        found.append(Copies(list(others.values()), slots, count, rows, np.array([used], np.intp)))
    return found, np.array(coefficients)


def partial_derivatives(expressions: Templated, by: Sequence[sp.Symbol]) -> tuple[list[tuple[int, int]], Templated]:
    """List the row and the position in `by` of each partial derivative that is not zero, and those derivatives."""
    column_of = {symbol: column for column, symbol in enumerate(by)}
    gradient = gradients(column_of)
    positions: list[tuple[int, int]] = []
    others = {}
    for row, expression in expressions.others.items():
        for symbol, derivative in gradient(expression).items():
            others[len(positions)] = derivative
            positions.append((row, column_of[symbol]))
    templates = []
    for part, varying in (each for template in expressions.templates for each in template.split(column_of)):
        for slot, derivative in gradients(part.slots[k] for k in varying)(part.expression).items():
            entries = range(len(positions), len(positions) + len(part.rows))
            templates.append(replace(part, expression=derivative, rows=entries))
            k = part.slots.index(slot)
            positions += [(row, column_of[filling[k]]) for row, filling in zip(part.rows, part.fillings, strict=True)]
    return positions, Templated(templates, others)
