"""The highest derivatives as formulas, where each stands alone and linearly in one equation."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import sympy as sp

from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.calculus import isolate
from symode.system.records import Array, jet
from symode.system.templates import Template, Templated, templated


def explicit_formulas(model: Model, equations: Sequence[sp.Expr]) -> Evaluator | None:
    """Solve the equations for `model.highest`; None unless each holds just one, besides any shared sums."""
    sums = {jet(shared.name) for shared in model.system.shared_sums} & set(model.highest)
    row_of = {symbol: row for row, symbol in enumerate(model.highest)}
    derivatives = row_of.keys() - sums
    given = templated(equations)

    templates = [solved for template in given.templates for solved in _solved(template, derivatives, row_of)]
    others = {}
    for equation in given.others.values():
        symbols = equation.free_symbols
        held = list(symbols & derivatives or symbols & sums)
        formula = isolate(equation, held[0]) if len(held) == 1 else None
        if formula is None:
            return None
        others[row_of[held[0]]] = formula
    formulas = Templated([template for template in templates if template], others)
    if not all(templates) or len({*others, *(row for each in formulas.templates for row in each.rows)}) < len(row_of):
        return None
    if sums:
        return _AfterSums(formulas, model, sorted(row_of[symbol] for symbol in sums))
    return Evaluator(formulas, model.columns, len(model.states))


def _solved(
    template: Template, derivatives: Collection[sp.Symbol], row_of: dict[sp.Symbol, int]
) -> Iterator[Template | None]:
    """Solve a template's copies, and move each to the row of its derivative. Yield None where that fails."""
    for part, held in template.split(derivatives):
        formula = isolate(part.expression, part.slots[held[0]]) if len(held) == 1 else None
        if formula is None:
            yield None
        else:
            yield replace(part, expression=formula, rows=[row_of[filling[held[0]]] for filling in part.fillings])


class _AfterSums(Evaluator):
    """Computes the shared sums, which are at `sum_rows`, and then the formulas that hold them."""

    def __init__(self, formulas: Templated, model: Model, sum_rows: list[int]) -> None:
        super().__init__(formulas, model.columns, len(model.states))
        self._formulas = Evaluator(formulas, model.columns, len(model.jets))
        self._sums = Evaluator([formulas.others[row] for row in sum_rows], model.columns)
        self._sum_rows = sum_rows
        self._sum_columns = [len(model.states) + row for row in sum_rows]

    @cached_property
    def expressions(self) -> tuple[sp.Expr, ...]:
        sums = {
            self.columns[column]: each for column, each in zip(self._sum_columns, self._sums.expressions, strict=True)
        }
        return tuple(formula.xreplace(sums) for formula in self._formulas.expressions)

    def __call__(self, x: Array) -> Array:
        return self._formulas(self._with_sums(x))

    def jacobian(self, x: Array) -> Array:
        partials = self._formulas.jacobian(self._with_sums(x))
        by_states = partials[:, : self.shape[1]]
        return by_states + partials[:, self._sum_columns] @ by_states[self._sum_rows]

    def _templated(self) -> Templated:
        return templated(self.expressions)

    def _with_sums(self, x: Array) -> Array:
        x = x.copy()
        x[self._sum_columns] = self._sums(x)
        return x
