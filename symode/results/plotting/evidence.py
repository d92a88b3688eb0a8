"""The small panels under a solution: its error, its invariants' drift, its training history, its phase portrait."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.invariants import drifts, invariant_names
from symode.results.plotting.style import MAX_PANELS, label_axes, literal
from symode.results.plotting.timeline import Timeline
from symode.results.report import Report
from symode.results.stated import solved_curve, stated_times
from symode.system.records import Array, jet

# An error is drawn as its largest value in each of so many stretches, since its every zero would be a spike.
_ENVELOPE_STRETCHES = 250
# On a logarithmic axis, no error at all is drawn at the level of rounding.
_ROUNDING = 1e-17
# A drift up to this is only rounding, and gets no panel.
_NO_DRIFT = 1e-14
# More labels than this run into each other on a small panel.
_MAX_TICKS = 4
# With more differential variables than this, two of them say little about the motion.
_MAX_PORTRAIT_VARIABLES = 3

# Draws one panel.
Panel = Callable[[Axes], None]


def evidence_panels(
    curve: Curve, report: Report, comparisons: Sequence[Comparison], timeline: Timeline, *, portrait: bool
) -> list[Panel]:
    """List the panels that apply to this solution."""
    panels: list[Panel] = []
    if comparisons:
        panels.append(partial(_draw_error, comparisons, report, timeline))
    if any(invariant["drift"] is None or invariant["drift"] > _NO_DRIFT for invariant in report.invariants):
        panels.append(partial(_draw_drift, curve, timeline))
    if history := report.details.get("history"):
        panels.append(partial(_draw_history, history))
    if portrait and (plane := _phase_plane(curve, report)):
        panels.append(partial(_draw_portrait, curve, plane, timeline))
    return panels


def _draw_envelope(axes: Axes, times: Array, errors: Array, label: str) -> None:
    starts = np.unique(np.linspace(0, len(times) - 1, _ENVELOPE_STRETCHES).astype(int))
    largest = np.maximum.reduceat(errors, starts)
    axes.semilogy(times[starts], np.maximum(largest, _ROUNDING), lw=1, label=literal(label))


def _draw_error(comparisons: Sequence[Comparison], report: Report, timeline: Timeline, axes: Axes) -> None:
    for comparison in comparisons:
        _draw_envelope(axes, comparison.times, comparison.errors.max(axis=0), f"against {comparison.label}")
    axes.axhline(report.tol, color="0.3", ls="--", lw=0.9, label="tolerance")
    if report.error_estimate:
        axes.axhline(report.error_estimate, color="0.3", ls=":", lw=0.9, label="estimate")
    if report.reference and report.reference["accuracy"]:
        axes.axhline(report.reference["accuracy"], color="0.82", lw=2.5, zorder=1, label="SciPy's own")
    label_axes(axes, y="relative error")
    timeline.apply(axes, _MAX_TICKS)


def _draw_drift(curve: Curve, timeline: Timeline, axes: Axes) -> None:
    solved = solved_curve(curve)
    times = solved.times()
    _, departures = drifts(solved, times)
    for name, departure in zip(invariant_names(curve.system)[:MAX_PANELS], departures, strict=False):
        _draw_envelope(axes, stated_times(solved, times), departure, name)
    label_axes(axes, y="relative drift")
    timeline.apply(axes, _MAX_TICKS)


def _draw_history(history: Mapping[str, Sequence[float | None]], axes: Axes) -> None:
    for name, values in history.items():
        losses = np.array(values, float)
        if name != "step" and (losses > 0).any():
            label = "MSE against SciPy" if name == "mse" else name
            axes.semilogy(history["step"], np.where(losses > 0, losses, np.nan), lw=1, label=literal(label))
    label_axes(axes, "step", "loss")


def _draw_portrait(curve: Curve, plane: Sequence[tuple[str, int]], timeline: Timeline, axes: Axes) -> None:
    x, y = (curve(timeline.times, order)[curve.system.variables.index(name)] for name, order in plane)
    axes.plot(x, y, lw=0.9)
    axes.plot(x[0], y[0], "o", color="C0", ms=5, label="start")
    axes.locator_params(nbins=_MAX_TICKS)
    label_axes(axes, *(jet(name, order) for name, order in plane))


def _phase_plane(curve: Curve, report: Report) -> list[tuple[str, int]]:
    """Choose two coordinates, as (variable, order of derivative), for a small initial-value problem; else none."""
    system = curve.system
    at_zero = report.details.get("at_zero", ())
    pairs = zip(system.variables, system.orders, strict=True)
    orders = {name: order for name, order in pairs if order and name not in at_zero}
    if curve.model.origin is None or not 0 < len(orders) <= _MAX_PORTRAIT_VARIABLES:
        return []
    first, *others = orders
    if others:
        return [(first, 0), (others[0], 0)]
    return [(first, 0), (first, 1)] if orders[first] > 1 else []
