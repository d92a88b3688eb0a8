"""What there is to draw: the variables, the outputs and the formulas of `plot:`, and their values along a curve."""

from collections.abc import Sequence

import numpy as np

from symode.compiler.source_map import stated_expressions
from symode.errors import Place
from symode.reference.difference import peaks
from symode.results.curve import Curve
from symode.results.formulas import formulas_along, outputs_along
from symode.results.invariants import size_of_terms
from symode.results.report import Report
from symode.system.records import Array, Formula

# A change below this share of an output's terms is only their rounding.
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
    """List the outputs that vary by more than their error over the (n,) times. In a family, a level counts too."""
    outputs = curve.system.outputs
    with np.errstate(all="ignore"):
        sizes = peaks(curve.evaluate([size_of_terms(output.expression) for output in outputs], times))
        values = outputs_along(curve, report, times)
        changes = peaks(values if curve.system.varied else values - np.fmin.reduce(values, axis=1, keepdims=True))
        is_signal = changes > np.maximum(_ROUNDING * sizes, noise_share(report) * peaks(values))
    pairs = zip(outputs, is_signal, strict=True)
    return [Formula(output.name, output.expression, (), output.place) for output, shown in pairs if shown]


def noise_share(report: Report) -> float:
    """Return the share of its size by which a constant may vary through the solution's error."""
    return max(_ROUNDING, 2 * min(report.error_estimate or 0.0, report.tol))


def traces(curve: Curve, report: Report, formulas: Sequence[Formula], times: Array) -> Array:
    """Evaluate formulas at (n,) times, as (formulas, n). Empty cells are NaN, and what is lost in rounding is zero."""
    values = formulas_along(curve, report, formulas, times)
    at_zero = set(report.details.get("at_zero", ()))
    values[[formula.name in at_zero for formula in formulas]] = 0.0
    return values
