"""The plot of a solution that is no fit: lines, colour maps and planes, or the members of a family."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.plotting.evidence import Panel, evidence_panels
from symode.results.plotting.layout import Layout, Strip, default_layout, stated_layout
from symode.results.plotting.maps import draw_map, draw_snapshot
from symode.results.plotting.members import MAX_MEMBERS, Member, draw_members, draw_modes
from symode.results.plotting.page import annotate, new_page
from symode.results.plotting.planes import draw_plane
from symode.results.plotting.style import (
    MAX_LINES,
    draw_series,
    label_axes,
    literal,
    name_markers,
    spans_decades,
    thinned,
)
from symode.results.plotting.timeline import Timeline, timeline_of
from symode.results.plotting.traces import noise_share, output_formulas, traces, variable_formulas
from symode.results.report import Report
from symode.system.records import Array, Series

_MAP_TIMES = 600
# A family has a panel for each quantity, up to this many.
_MEMBER_PANELS = 6
# A constant gets a margin of this share of its size.
_LEVEL_MARGIN = 0.05
# Beside a pole, the axis covers this share of the time, if the whole range would be this many times as wide.
_BULK = 0.9
_POLE_RATIO = 20.0


def plot_curves(
    curve: Curve, report: Report, comparisons: Sequence[Comparison], grid: Array, modes: Sequence[Curve] = ()
) -> Figure:
    """Draw the members that `grid`, (members, varied), holds. A problem that is no family has one empty row.

    The `modes` of a spectrum are drawn together, as members are.
    """
    system = curve.system
    curves = [mode for mode in modes if mode.span == curve.span]
    curves = curves or [curve.member(row) for row in thinned(grid, MAX_MEMBERS)]
    timeline = timeline_of(curves[0])
    layout = stated_layout(system) if system.plots else default_layout(curves[0], report, timeline.times)
    portrait = len(curves) == 1 and not (system.plots or layout.planes)
    evidence = evidence_panels(curves[0], report, comparisons, timeline, portrait=portrait)
    planes: list[Panel] = [partial(draw_plane, plane, curves, report, timeline.times) for plane in layout.planes]
    if len(curves) > 1:
        figure, panels = _plot_members(curves, report, layout, timeline, planes, evidence)
    else:
        planes += _snapshots(curves[0], report, layout)
        figure, panels = new_page(system.title, report, len(layout.strips), evidence, planes)
        _draw_strips(panels, layout.strips, curves[0], report, () if system.varied else comparisons, timeline)
    if panels:
        timeline.apply(panels[-1])
    return figure


def _plot_members(
    curves: Sequence[Curve],
    report: Report,
    layout: Layout,
    timeline: Timeline,
    planes: Sequence[Panel],
    evidence: Sequence[Panel],
) -> tuple[Figure, list[Axes]]:
    """Make the page of a family, where each quantity has a panel of its own."""
    system = curves[0].system
    times = timeline.times
    formulas = [formula for strip in layout.strips for formula in strip.formulas]
    if not system.plots:
        formulas = [*variable_formulas(curves[0]), *output_formulas(curves[0], report, times)]
    formulas = formulas[:_MEMBER_PANELS]
    figure, panels = new_page(system.title, report, len(formulas), evidence, planes)
    if formulas:
        members = [Member(tuple(each.parameters), times, traces(each, report, formulas, times)) for each in curves]
        draw = draw_members if system.varied else draw_modes
        draw(panels, members, [each.name for each in formulas], [each.name for each in system.parameters])
    return figure, panels


def _snapshots(curve: Curve, report: Report, layout: Layout) -> list[Panel]:
    """Show the first field over two indices at the start, the middle and the end of the span."""
    for strip in layout.strips:
        if strip.is_map and strip.group and strip.group.rank == 0 and len(strip.group.indices[0]) == 2:
            times = np.linspace(*curve.shown, 3)
            values = traces(curve, report, strip.formulas, times).T
            moments = [f"{curve.system.time} = {time:.4g}" for time in times]
            return [partial(draw_snapshot, strip.group, *pair) for pair in zip(values, moments, strict=True)]
    return []


def _draw_strips(
    panels: Sequence[Axes],
    strips: Sequence[Strip],
    curve: Curve,
    report: Report,
    comparisons: Sequence[Comparison],
    timeline: Timeline,
) -> None:
    """Draw one curve's strips, with the data and the first of the comparisons."""
    data = [series for experiment in curve.system.experiments for series in experiment.series]
    drawn = 0
    for axes, strip in zip(panels, strips, strict=True):
        if strip.is_map:
            spacing = np.geomspace if timeline.logarithmic else np.linspace
            times = spacing(timeline.times[0], timeline.times[-1], _MAP_TIMES)
            draw_map(axes, strip, times, traces(curve, report, strip.formulas, times))
            annotate(axes, report, in_legend=False)
            continue
        names = [formula.name for formula in strip.formulas]
        colours = {name: f"C{(drawn + i) % MAX_LINES}" for i, name in enumerate(names)}
        values = traces(curve, report, strip.formulas, timeline.times)
        _draw_lines(axes, dict(zip(names, values, strict=True)), colours, timeline)
        if comparisons:
            _draw_truth(axes, names, comparisons[0], timeline, in_legend=not drawn)
        _draw_data(axes, [series for series in data if series.name in names], colours)
        _limit_range(axes, names, values, report)
        annotate(axes, report, in_legend=not drawn)
        name = strip.group.name if strip.group else names[0] if len(names) == 1 else ""
        label_axes(axes, y=name, legend_beside=True)
        drawn += len(names)


def _draw_lines(axes: Axes, lines: Mapping[str, Array], colours: Mapping[str, str], timeline: Timeline) -> None:
    for name, values in lines.items():
        marker = "o" if len(values) == 1 else None
        axes.plot(timeline.times, values, color=colours[name], lw=1.3, marker=marker, label=literal(name))
    # A first value of zero does not rule out a logarithmic scale.
    if spans_decades(np.array(list(lines.values()))[:, 1:]):
        axes.set_yscale("log")


def _limit_range(axes: Axes, names: Sequence[str], values: Array, report: Report) -> None:
    """Keep the vertical axis from magnifying the error of a level curve, and from being flattened by a pole."""
    finite = values[np.isfinite(values)]
    if not finite.size or axes.get_yscale() == "log":
        return
    size = np.abs(finite).max()
    bottom, top = axes.get_ylim()
    if size and np.ptp(finite) <= noise_share(report) * size:
        axes.set_ylim(bottom - _LEVEL_MARGIN * size, top + _LEVEL_MARGIN * size)
    elif any(name in report.details.get("empty_cells", {}) for name in names):
        low, high = np.quantile(finite, [(1 - _BULK) / 2, (1 + _BULK) / 2])
        if top - bottom > _POLE_RATIO * (high - low) > 0:
            axes.set_ylim(max(bottom, 2 * low - high), min(top, 2 * high - low))


def _draw_truth(
    axes: Axes, names: Sequence[str], comparison: Comparison, timeline: Timeline, *, in_legend: bool
) -> None:
    """Draw a comparison as a broad pale band under the curves, where the solution is seen to leave it if it does."""
    label = literal(comparison.label) if in_legend else None
    # Time zero is infinitely far along a logarithmic axis, so a line from there would be drawn level.
    shown = comparison.times > (0 if timeline.logarithmic else -np.inf)
    for name in names:
        if name in comparison.names:
            truth = comparison.truth[comparison.names.index(name), shown]
            axes.plot(thinned(comparison.times[shown]), thinned(truth), color="0.82", lw=4, zorder=1, label=label)
            label = None


def _draw_data(axes: Axes, data: Sequence[Series], colours: Mapping[str, str]) -> None:
    for series in data:
        draw_series(axes, series, colours[series.name])
    name_markers(axes, data)
