"""The small panels under a solution: its error, its invariants' drift, its training history, its phase portrait."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.drawing import MOST_PANELS, dress, literal, some
from symode.results.invariants import drifts, invariant_names
from symode.results.report import Report
from symode.system.records import Array, jet

# Many times the pixels across a plot; more only makes files large and slow.
_MOST_DRAWN = 20_000
# An error is drawn as its largest value in each of so many stretches, since its every zero would be a spike.
_ENVELOPE = 250
# On a logarithmic axis, no error at all is drawn at the level of rounding.
_ROUNDING = 1e-17
# More labels than this run into each other on a small panel.
_TICKS = 4

Panel = Callable[[Axes], None]


def thinned(values: Array) -> Array:
    return some(values, _MOST_DRAWN)


@dataclass(frozen=True)
class Timeline:
    """The horizontal axis that the panels share, and the times at which curves are drawn along it."""

    name: str
    times: Array
    logarithmic: bool = False

    def scale(self, axes: Axes, ticks: int | None = None) -> None:
        axes.set(xlabel=literal(self.name), xscale="log" if self.logarithmic else "linear")
        if ticks and not self.logarithmic:
            axes.locator_params("x", nbins=ticks)
        if self.times[0] < self.times[-1]:
            axes.set_xlim(self.times[0], self.times[-1])


def _envelope(axes: Axes, times: Array, errors: Array, label: str) -> None:
    starts = np.unique(np.linspace(0, len(times) - 1, _ENVELOPE).astype(int))
    largest = np.maximum.reduceat(errors, starts)
    axes.semilogy(times[starts], np.maximum(largest, _ROUNDING), lw=1, label=literal(label))


def _error(comparisons: Sequence[Comparison], report: Report, timeline: Timeline, axes: Axes) -> None:
    for comparison in comparisons:
        _envelope(axes, comparison.times, comparison.errors.max(axis=0), f"against {comparison.label}")
    axes.axhline(report.tol, color="0.3", ls="--", lw=0.9, label="tolerance")
    if report.error_estimate:
        axes.axhline(report.error_estimate, color="0.3", ls=":", lw=0.9, label="estimate")
    if report.reference and report.reference["accuracy"]:
        axes.axhline(report.reference["accuracy"], color="0.82", lw=2.5, zorder=1, label="SciPy's own")
    dress(axes, up="relative error")
    timeline.scale(axes, _TICKS)


def _drift(curve: Curve, timeline: Timeline, axes: Axes) -> None:
    times = curve.times()
    for name, departure in zip(invariant_names(curve.system)[:MOST_PANELS], drifts(curve, times)[1], strict=False):
        _envelope(axes, times, departure, name)
    dress(axes, up="relative drift")
    timeline.scale(axes, _TICKS)


def _history(history: Mapping[str, Sequence[float | None]], axes: Axes) -> None:
    for name, values in history.items():
        losses = np.array(values, float)
        if name != "step" and (losses > 0).any():
            label = "MSE against SciPy" if name == "mse" else name
            axes.semilogy(history["step"], np.where(losses > 0, losses, np.nan), lw=1, label=literal(label))
    dress(axes, "step", "loss")


def _portrait(curve: Curve, plane: Sequence[tuple[str, int]], timeline: Timeline, axes: Axes) -> None:
    across, up = (curve(timeline.times, order)[curve.system.variables.index(name)] for name, order in plane)
    axes.plot(across, up, lw=0.9)
    axes.plot(across[0], up[0], "o", color="C0", ms=5, label="start")
    axes.locator_params(nbins=_TICKS)
    dress(axes, *(jet(*coordinate) for coordinate in plane))


def _phase_plane(curve: Curve) -> list[tuple[str, int]]:
    """The two coordinates, as (variable, derivative), of a small initial-value problem; otherwise none."""
    system = curve.system
    moving = [(name, order) for name, order in zip(system.variables, system.orders, strict=True) if order]
    if curve.model.origin is None or not 0 < len(moving) <= 3:
        return []
    if len(moving) > 1:
        return [(moving[0][0], 0), (moving[1][0], 0)]
    return [(moving[0][0], 0), (moving[0][0], 1)] if moving[0][1] > 1 else []


def evidence_panels(
    curve: Curve, report: Report, comparisons: Sequence[Comparison], timeline: Timeline, *, portrait: bool
) -> list[Panel]:
    """Those that apply to this solution, each as a function that draws it."""
    history, plane = report.details.get("history"), _phase_plane(curve)
    panels: list[tuple[object, Panel]] = [
        (comparisons, partial(_error, comparisons, report, timeline)),
        (curve.system.invariants, partial(_drift, curve, timeline)),
        (history, partial(_history, history or {})),
        (portrait and plane, partial(_portrait, curve, plane, timeline)),
    ]
    return [panel for applies, panel in panels if applies]
