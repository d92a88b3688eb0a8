"""The plot of a solution that is no fit: its variables as lines, as a colour map, or for each member of a family."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.plotting.evidence import evidence_panels
from symode.results.plotting.members import MAX_MEMBERS, Member, draw_members
from symode.results.plotting.page import annotate, new_page
from symode.results.plotting.style import (
    MAX_LINES,
    MAX_MAGNITUDE_RATIO,
    MAX_PANELS,
    draw_points,
    group_by_magnitude,
    label_axes,
    literal,
    spans_decades,
    thinned,
)
from symode.results.plotting.timeline import Timeline, timeline_of
from symode.results.report import Report
from symode.system.records import Array, Series

_MAP_TIMES = 600
_MAP_LABELS = 12


def plot_curves(curve: Curve, report: Report, comparisons: Sequence[Comparison], grid: Array) -> Figure:
    """Draw the members that `grid`, (members, varied), holds. A problem that is no family has one empty row."""
    system = curve.system
    curve = curve.member(grid[0])
    timeline = timeline_of(curve)
    evidence = evidence_panels(curve, report, comparisons, timeline, portrait=len(grid) == 1)
    if len(grid) > 1:
        figure, panels = new_page(system.title, report, min(len(system.variables), MAX_PANELS), evidence)
        times = timeline.times
        members = [Member(tuple(row), times, curve.member(row)(times)) for row in thinned(grid, MAX_MEMBERS)]
        draw_members(panels, members, system.variables, [parameter.name for parameter in system.varied])
    elif len(system.variables) > MAX_LINES:
        figure, panels = new_page(system.title, report, 1, evidence)
        _draw_map(panels[0], curve, timeline)
    else:
        data = [series for experiment in system.experiments for series in experiment.series]
        lines = _lines(curve, data, timeline.times)
        colours = {name: f"C{i}" for i, name in enumerate(lines)}
        groups = group_by_magnitude(lines)
        figure, panels = new_page(system.title, report, len(groups), evidence)
        for axes, group in zip(panels, groups, strict=True):
            _draw_lines(axes, {name: lines[name] for name in group}, colours, timeline)
            if comparisons and not system.varied:
                _draw_truth(axes, group, comparisons[0])
            _draw_data(axes, [series for series in data if series.name in group], colours)
            annotate(axes, report, in_legend=axes is panels[0])
            label_axes(axes, y=group[0] if len(group) == 1 else "", legend_beside=True)
    timeline.apply(panels[-1])
    return figure


def _lines(curve: Curve, data: Sequence[Series], times: Array) -> dict[str, Array]:
    """Evaluate the variables, and whatever else the data observe."""
    lines = dict(zip(curve.system.variables, curve(times), strict=True))
    for series in data:
        if series.name not in lines:
            lines[series.name] = curve.evaluate([series.expression], times)[0]
    return lines


def _draw_lines(axes: Axes, lines: Mapping[str, Array], colours: Mapping[str, str], timeline: Timeline) -> None:
    for name, values in lines.items():
        marker = "o" if len(values) == 1 else None
        axes.plot(timeline.times, values, color=colours[name], lw=1.3, marker=marker, label=literal(name))
    # A first value of zero does not rule out a logarithmic scale.
    if spans_decades(np.array(list(lines.values()))[:, 1:]):
        axes.set_yscale("log")


def _draw_truth(axes: Axes, names: Sequence[str], comparison: Comparison) -> None:
    """Draw a comparison as a broad pale band under the curves, where the solution is seen to leave it if it does."""
    label: str | None = literal(comparison.label)
    for name in names:
        if name in comparison.names:
            truth = comparison.truth[comparison.names.index(name)]
            axes.plot(thinned(comparison.times), thinned(truth), color="0.82", lw=4, zorder=1, label=label)
            label = None


def _draw_data(axes: Axes, data: Sequence[Series], colours: Mapping[str, str]) -> None:
    for i, series in enumerate(data):
        draw_points(axes, series.times, series.values, colours[series.name], "data" if i == 0 else None)


def _draw_map(axes: Axes, curve: Curve, timeline: Timeline) -> None:
    """Draw many variables, a row each. Those of one stem (u1, u2, ...) lie together, as points of one field."""
    names = curve.system.variables
    stems = [name.rstrip("0123456789") for name in names]
    order = sorted(range(len(names)), key=lambda i: stems.index(stems[i]))
    spacing = np.geomspace if timeline.logarithmic else np.linspace
    times = spacing(timeline.times[0], timeline.times[-1], _MAP_TIMES)
    values = curve(times)[order]
    label = "value"
    sizes = np.abs(values).max(axis=1, keepdims=True)
    if np.median(sizes) < sizes.max() / MAX_MAGNITUDE_RATIO:
        values = values / np.where(sizes > 0, sizes, 1)
        label = "value / its variable's largest"
    mesh = axes.pcolormesh(times, np.arange(len(names)), values, shading="nearest", rasterized=True)
    labelled_rows = range(0, len(names), math.ceil(len(names) / _MAP_LABELS))
    axes.set_yticks(labelled_rows, [literal(names[order[row]]) for row in labelled_rows])
    axes.figure.colorbar(mesh, ax=axes, label=label, pad=0.015)
