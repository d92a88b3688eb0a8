"""The members of a sweep that can be trained together. Any that a batch does not vouch for is solved alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch

from symode.api.task import Task
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.source_map import STATED_TIME, source_map_of, stated_expressions
from symode.errors import ProblemError
from symode.language.inputs import unbounded, with_inputs
from symode.language.problem import Problem
from symode.system.calculus import cancellations
from symode.system.records import Array
from symode.training.arrays import EPS, Mask
from symode.training.batch.curves import Curves
from symode.training.batch.equations import batch_equations
from symode.training.batch.solve import SAFETY, Pair, solve_batch
from symode.training.outcome import Budget

# An output's scale is measured at the times of the table, and at this many others over the span.
_EVEN_TIMES = 16


class Solved(NamedTuple):
    """One member that is within the tolerance."""

    # Its row among the values that were given.
    position: int
    error: float
    # The table's columns after that of time, each (times,).
    columns: dict[str, Array]


class SweepBatch:
    """The problem of a sweep with its swept constants kept symbolic.

    Attributes:
        equations: None if the members need a solve of their own, for their kind or for their table.
    """

    def __init__(self, problem: Problem, names: Sequence[str], member: Task, values: Sequence[float]) -> None:
        """`member` is the task of any one member, which has these `values`."""
        self.tol = member.tol
        self.seconds = member.options.max_seconds
        self.equations = None
        stated = member.problem.system
        if member.options.reference or member.options.deep or stated.parameters or stated.experiments or stated.values:
            return
        # An infinite span, a steady state and an approximated kernel have errors that only a solve of its own finds.
        if not stated.has_fixed_span or stated.settlings or member.model.system.kernels.error:
            return
        try:
            system = with_inputs(problem, names).resolved
            self.model = analyse(replace(system, varied=unbounded(system.varied, values), values=()))
        except ProblemError:
            # The constants set the span, say, or the number of equations.
            return

        system = self.model.system
        if system.kernels.error:
            # Each member's own solve counts the error of approximated kernels.
            return
        self.variables = stated_expressions(system)
        self.formulas = {output.name: output.expression for output in system.outputs}
        plotted = [formula for each in system.plots for formula in each.formulas]
        for formula in plotted:
            if formula.name not in (*self.variables, str(stated.time)):
                self.formulas.setdefault(formula.name, formula.expression)
        symbols = sp.Tuple(*self.formulas.values(), *(exact.expression for exact in system.exact)).free_symbols
        same_time = source_map_of(system).solved_time is STATED_TIME
        if (
            same_time
            and not system.kernels.error
            and symbols <= set(self.model.columns)
            and tuple(self.variables) == stated.variables
        ):
            self.equations = batch_equations(self.model)

    def solve(self, values: Array, times: Array) -> Iterator[Solved]:
        """Solve for each row of `values` (members, swept), and yield those whose every cell meets the tolerance."""
        assert self.equations is not None
        has_formulas = bool(self.formulas or self.model.system.exact)
        even = np.linspace(*self.model.system.span, _EVEN_TIMES + 1)[1:] if has_formulas else times[:0]
        increasing, places = np.unique(np.append(times, even), return_inverse=True)
        names = [*self.variables, *self.formulas]
        for part in solve_batch(self.equations, values, self.tol, Budget(self.seconds)):
            for pair in part.pairs:
                with torch.inference_mode(), np.errstate(all="ignore"):
                    table, passed = self._table(pair, increasing)
                rows = table[:, places[: len(times)]].transpose(0, 2, 1)
                for member in np.flatnonzero(passed).tolist():
                    columns = dict(zip(names, rows[member], strict=True))
                    yield Solved(part.rows.start + member, float(part.errors[member]), columns)

    def _table(self, pair: Pair, times: Array) -> tuple[Array, Mask]:
        """Return the variables and the formulas (members, times, columns), and which members have them all right."""
        exact = {each.name: each.expression for each in self.model.system.exact}
        formulas = list(self.formulas.values())
        expressions = [*self.variables.values(), *formulas]
        bounds = [cancellations()(formula) for formula in formulas]
        found = self._along(pair.fine, [*expressions, *bounds, *exact.values()], times)
        table, lost, claimed = np.split(found, [len(expressions), len(expressions) + len(bounds)], 2)
        passed = pair.fine.present

        if formulas:
            fine = table[..., len(self.variables) :]
            sizes = np.abs(fine)
            errors = SAFETY * np.abs(fine - self._along(pair.coarse, formulas, times)) + EPS * (sizes + lost)
            # The peak of what may have a pole is no scale.
            polynomial = [bool(formula.is_polynomial()) for formula in formulas]
            usual = np.where(polynomial, sizes.max(1), np.median(sizes, 1))
            passed = passed & (np.isfinite(fine) & (errors <= self.tol * np.maximum(sizes, usual[:, None]))).all((1, 2))
        if exact:
            # A solve of its own says which `exact:` line is wrong.
            names = [*self.variables, *self.formulas]
            misses = np.abs(table[..., [names.index(name) for name in exact]] - claimed)
            passed = passed & (misses.max(1) <= self.tol * np.abs(claimed).max(1)).all(1)
        return table, passed

    def _along(self, curves: Curves, expressions: Sequence[sp.Expr], times: Array) -> Array:
        """Evaluate expressions of the columns, as (members, times, expressions)."""
        layout = self.model.layout
        needed = sp.Tuple(*expressions).free_symbols
        rows = np.array([row for row, symbol in enumerate(self.model.jets) if symbol in needed], np.int64)
        jets = np.full((curves.count, len(times), len(rows)), np.nan)
        curves.fill(jets, times, rows)
        known = curves.kernel.known_at(np.tile(times[:, None], curves.count), curves.parameters)
        columns = dict(zip(layout.symbols[layout.known], known.transpose(0, 2, 1), strict=True))
        columns |= zip((layout.symbols[row] for row in rows), jets.transpose(2, 0, 1), strict=True)
        values: Array = evaluate(expressions, columns)
        return values
