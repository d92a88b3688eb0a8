"""Any formula along a solution: one that the user asks for afterwards, a plotted curve, or a number of a family."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import sympy as sp
import torch
from numpy.typing import NDArray

from symode.compiler.passes.registry import rewrite
from symode.compiler.passes.terms import as_fitted
from symode.compiler.source_map import source_map_of, stated_expressions
from symode.errors import Place, ProblemError
from symode.language.inputs import without_inputs
from symode.language.problem import Problem
from symode.networks.network import Network
from symode.networks.tails import Tailed
from symode.results.curve import Curve
from symode.results.member_cells import member_empty_cells
from symode.results.report import Report
from symode.results.stated import solved_curve, stated_curve
from symode.system.records import Array, Formula, Kernels, System

if TYPE_CHECKING:
    from symode.training.values import Readout

_NEW_MEMORY = (
    "an integral that varies in time, or a fractional derivative, has to be solved with the problem. "
    "Define it there, as in z = integrate(y(s), (s, 0, t))."
)


def readout_of(curve: Curve, tol: float) -> "Readout":
    """Make the readout of values at points and of integrals, which are in the solved time."""
    from symode.training.values import Readout

    solved = solved_curve(curve)

    def on_cpu(times: torch.Tensor, order: int) -> torch.Tensor:
        return solved.derivative(solved.tensor(times.numpy()), order).cpu()

    return Readout(solved.model, on_cpu, solved.parameters, solved.times(), tol, isinstance(solved.network, Tailed))


def _inside_any(times: Array, intervals: Sequence[Sequence[float]]) -> NDArray[np.bool_]:
    """Tell which of the times (n,) lie in one of the closed intervals, which may overlap."""
    lows, highs = np.sort(np.reshape(intervals, (-1, 2)), 0).T
    return np.asarray(np.searchsorted(lows, times, "right") > np.searchsorted(highs, times, "left"))


def outputs_along(curve: Curve, report: Report, times: Array) -> Array:
    """Evaluate the outputs at (n,) times, as (outputs, n), with NaN in the cells that are empty."""
    outputs = curve.system.outputs
    empty_cells = report.details.get("empty_cells") or member_empty_cells(curve, report.tol)
    table = curve.evaluate([output.expression for output in outputs], times)
    for row, output in zip(table, outputs, strict=True):
        row[_inside_any(times, empty_cells.get(output.name, []))] = np.nan
    return table


def formulas_along(curve: Curve, report: Report, formulas: Sequence[Formula], times: Array) -> Array:
    """Evaluate formulas at (n,) times, as (formulas, n). One that names an output has that output's empty cells."""
    system = curve.system
    names = {formula.name for formula in formulas}
    rows: dict[str, Array] = {}
    if not names.isdisjoint(system.variables):
        rows |= zip(system.variables, curve(times), strict=True)
    output_names = [output.name for output in system.outputs]
    if not names.isdisjoint(output_names):
        rows |= zip(output_names, outputs_along(curve, report, times), strict=True)
    found = [rows[each.name] if each.name in rows else _along(curve, each, times, report.tol) for each in formulas]
    return np.reshape(found, (len(formulas), len(times)))


def _along(curve: Curve, formula: Formula, times: Array, tol: float) -> Array:
    """Evaluate a formula of the curve's system at (n,) times. It is NaN if it needs a time that the curve lacks."""
    expression = formula.expression
    with np.errstate(all="ignore"):
        if formula.samples:
            readout = readout_of(curve, tol)
            if not readout.reaches(formula.samples):
                return np.full(len(times), np.nan)
            numbers = {sample.symbol: readout.number(sample) for sample in formula.samples}
            if not np.isfinite(list(numbers.values())).all():
                return np.full(len(times), np.nan)
            with sp.evaluate(False):
                expression = expression.xreplace({symbol: sp.Float(number, 17) for symbol, number in numbers.items()})
        return np.asarray(curve.evaluate([expression], times)[0])


def with_formulas(problem: Problem, curve: Curve, report: Report, expression: Any) -> tuple[Curve, list[Formula]]:
    """Read text or a SymPy object with the problem's names. Returns a curve that can evaluate it, and its entries."""
    # Reading a formula means reading the whole problem again, which the name of a column does not need.
    if isinstance(expression, str):
        columns = stated_expressions(curve.model.system) | {each.name: each.expression for each in curve.system.outputs}
        if expression in columns:
            return curve, [Formula(expression, columns[expression], (), Place(expression))]
    solved = solved_curve(curve)
    read = _with_plot if isinstance(expression, str | sp.Basic) else _with_plot.__wrapped__
    rewritten = read(problem, expression, source_map_of(solved.system).passes, solved.system.kernels)
    if {each.symbol for each in rewritten.memories} - {each.symbol for each in solved.system.memories}:
        raise ProblemError(_NEW_MEMORY)
    system = as_fitted(rewritten, report.details.get("terms", {}))
    parameters = without_inputs(solved.system, solved.parameters)
    # The formula may bring a delay of its own.
    extended = replace(solved, model=replace(solved.model, system=system), parameters=parameters)
    return stated_curve(extended), [each.ordinate for each in system.plots if each.panel == system.plots[-1].panel]


@lru_cache(maxsize=16)
def _with_plot(problem: Problem, expression: Any, passes: tuple[str, ...], kernels: Kernels) -> System:
    """Resolve the problem with the expression as its last panel, and rewrite it as the solved one was."""
    return rewrite(replace(problem.with_plot(expression).system, kernels=kernels), passes)


def member_values(curve: Curve, tol: float) -> Array:
    """Find the values (values,) of one member of a family; NaN where one cannot be had to the tolerance.

    The family's network vouches only for its variables, so the member is solved alone, starting from it.
    """
    from symode.training.outcome import Budget
    from symode.training.solve import solve_member

    solved = solved_curve(curve)
    formulas = solved.system.values
    if not any(formula.samples for formula in formulas):
        return np.array([_along(curve, formula, np.array(curve.span[:1]), tol)[0] for formula in formulas])
    # Of the curve that it starts from, a boundary problem needs only the derivatives.
    start = cast(Network, solved)
    trained = solve_member(solved.model, tol, Budget(), solved.parameters, start)
    if trained.failure is not None:
        return np.full(len(formulas), np.nan)
    return np.array([measured.vouched(tol) for measured in trained.values])
