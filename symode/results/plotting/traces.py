"""What there is to draw: the variables, the outputs and the formulas of `plot:`, and their values along a curve."""

from collections.abc import Sequence

import numpy as np

from symode.compiler.source_map import stated_expressions
from symode.errors import Place
from symode.results.curve import Curve
from symode.results.formulas import formulas_along, outputs_along
from symode.results.invariants import size_of_terms
from symode.results.report import Report
from symode.system.records import Array, Formula

# An output that stays below this share of its own terms is only their rounding.
_ROUNDING = 1e-12


def variable_formulas(curve: Curve) -> list[Formula]:
    """List the user's variables."""
    expressions = stated_expressions(curve.model.system)
    return [Formula(name, expression, (), Place(name)) for name, expression in expressions.items()]


def observed_formulas(curve: Curve) -> list[Formula]:
    """List what the data observe."""
    observed = {series.name: series.expression for each in curve.system.experiments for series in each.series}
    return [Formula(name, expression, (), Place(name)) for name, expression in observed.items()]


def output_formulas(curve: Curve, report: Report, times: Array) -> list[Formula]:
    """List the outputs that are more than rounding noise at some of the (n,) times."""
    outputs = curve.system.outputs
    with np.errstate(all="ignore"):
        sizes = curve.evaluate([size_of_terms(output.expression) for output in outputs], times)
        is_signal = (np.abs(outputs_along(curve, report, times)) > _ROUNDING * np.nan_to_num(sizes)).any(axis=1)
    pairs = zip(outputs, is_signal, strict=True)
    return [Formula(output.name, output.expression, (), output.place) for output, shown in pairs if shown]


def traces(curve: Curve, report: Report, formulas: Sequence[Formula], times: Array) -> Array:
    """Evaluate formulas at (n,) times, as (formulas, n). Empty cells are NaN, and what is lost in rounding is zero."""
    values = formulas_along(curve, report, formulas, times)
    at_zero = set(report.details.get("at_zero", ()))
    values[[formula.name in at_zero for formula in formulas]] = 0.0
    return values
