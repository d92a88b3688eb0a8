"""The plot of a solution: its curves above, and the evidence for them below."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.drawing import HIDDEN, MOST_PANELS, Member, draw_members, dress, literal, sheet, some, spans_decades
from symode.results.panels import Panel, Timeline, evidence_panels, thinned
from symode.results.report import Report
from symode.system.records import Array, Series

# Matplotlib's colour cycle; with more variables than colours they are shown as a map.
MOST_LINES = 10
# Curves whose magnitudes differ by more than this get panels of their own.
_SAME_PANEL = 20.0
_MAP_COLUMNS = 600
_MAP_LABELS = 12
_ABREAST = 3
# More observations than this are drawn as a haze of dots.
_MOST_RINGS = 300
_MESSAGE_WIDTH = 110
# Heights in inches.
_PANEL, _MARGIN, _EVIDENCE = 1.7, 1.7, 2.9


def timeline_of(curve: Curve) -> Timeline:
    """Times to draw at; the axis is logarithmic where most of the change happens in the first sliver of the span."""
    times, (start, end) = curve.times(), curve.span
    name = str(curve.system.time)
    if len(times) < 2 or not 0 <= start < HIDDEN * end:
        return Timeline(name, thinned(times))
    with np.errstate(all="ignore"):
        values = curve(times)
        change = np.cumsum(
            np.nan_to_num(np.abs(np.diff(values)) / np.abs(values).max(axis=1, keepdims=True)).sum(axis=0)
        )
    if not change[-1] > 0 or times[1:][np.searchsorted(change, change[-1] / 2)] > HIDDEN * end:
        return Timeline(name, thinned(times))
    first = max(start, times[1:][np.searchsorted(change, HIDDEN * change[-1])] / 10)
    return Timeline(name, np.geomspace(first, end, 2000), logarithmic=True)


def _observed(curve: Curve) -> dict[str, list[Series]]:
    observed: dict[str, list[Series]] = {}
    for experiment in curve.system.experiments:
        for series in experiment.series:
            observed.setdefault(series.name, []).append(series)
    return observed


def by_magnitude(curves: dict[str, Array]) -> list[list[str]]:
    """Names in groups that can share an axis, in their own order."""
    sizes = {name: np.abs(values[np.isfinite(values)]).max(initial=0.0) for name, values in curves.items()}
    groups = [sorted(sizes, key=lambda name: -sizes[name])] if sizes else []
    while 0 < len(groups) < MOST_PANELS:
        steps = [-np.diff(np.log([sizes[name] for name in group if sizes[name] > 0])) for group in groups]
        widest = int(np.argmax([step.sum() for step in steps]))
        if steps[widest].sum() <= np.log(_SAME_PANEL):
            break
        # Parted at its largest step, so that like curves stay together.
        group, cut = groups.pop(widest), 1 + int(steps[widest].argmax())
        groups += [group[:cut], group[cut:]]
    position = list(curves).index
    return sorted((sorted(group, key=position) for group in groups), key=lambda group: position(group[0]))


def _curves(curve: Curve, times: Array) -> dict[str, Array]:
    """The variables, and whatever else the data observe."""
    curves = dict(zip(curve.system.variables, curve(times), strict=True))
    for name, columns in _observed(curve).items():
        if name not in curves:
            curves[name] = curve.evaluate([columns[0].expression], times)[0]
    return curves


def _draw_lines(axes: Axes, curves: dict[str, Array], colours: list[str], timeline: Timeline) -> None:
    for name, values in curves.items():
        marker = "o" if len(values) == 1 else None
        axes.plot(timeline.times, values, color=f"C{colours.index(name)}", lw=1.3, marker=marker, label=literal(name))
    if spans_decades(np.array(list(curves.values()))[:, 1:]):
        axes.set_yscale("log")


def _draw_truth(axes: Axes, group: list[str], comparison: Comparison) -> None:
    """As a broad pale band under the curves, where the solution is seen to leave it if it does."""
    for i, name in enumerate(name for name in group if name in comparison.names):
        truth, label = comparison.truth[comparison.names.index(name)], None if i else literal(comparison.label)
        axes.plot(thinned(comparison.times), thinned(truth), color="0.82", lw=4, zorder=1, label=label)


def draw_points(axes: Axes, times: Array, values: Array, colour: ColorType, label: str | None = None) -> None:
    if len(times) > _MOST_RINGS:
        axes.plot(times, values, ".", color=colour, ms=2, alpha=0.3, rasterized=True, zorder=1.5, label=label)
    else:
        axes.plot(
            times, values, "o", color=colour, ms=4.5 if len(times) <= 100 else 3, mfc="white", zorder=1.5, label=label
        )


def _draw_data(axes: Axes, group: list[str], colours: list[str], curve: Curve) -> None:
    observed = _observed(curve)
    shown = [(name, series) for name in group for series in observed.get(name, [])]
    for i, (name, series) in enumerate(shown):
        draw_points(axes, series.times, series.values, f"C{colours.index(name)}", None if i else "data")


def _draw_map(axes: Axes, curve: Curve, timeline: Timeline) -> None:
    """Many variables, a row each; those of one stem (u1, u2, ...) lie together, as points of one field."""
    names = curve.system.variables
    stems = [name.rstrip("0123456789") for name in names]
    order = sorted(range(len(names)), key=lambda i: stems.index(stems[i]))
    times = (np.geomspace if timeline.logarithmic else np.linspace)(timeline.times[0], timeline.times[-1], _MAP_COLUMNS)
    values, label = curve(times)[order], "value"
    sizes = np.abs(values).max(axis=1, keepdims=True)
    if np.median(sizes) < sizes.max() / _SAME_PANEL:
        values, label = values / np.where(sizes > 0, sizes, 1), "value / its variable's largest"
    mesh = axes.pcolormesh(times, np.arange(len(names)), values, shading="nearest", rasterized=True)
    rows = range(0, len(names), -(-len(names) // _MAP_LABELS))
    axes.set_yticks(rows, [literal(names[order[row]]) for row in rows])
    axes.figure.colorbar(mesh, ax=axes, label=label, pad=0.015)


def mark(axes: Axes, report: Report, *, named: bool) -> None:
    """The collocation points of a deep network, and the part of the span that cannot be trusted."""
    if points := report.details.get("collocation"):
        label = "collocation" if named else None
        axes.plot(
            points, [0.02] * len(points), "|", color="0.2", ms=6, transform=axes.get_xaxis_transform(), label=label
        )
    if not report.converged:
        (start, end), (low, high) = report.span, report.trusted or [report.span[0]] * 2
        doubtful = [(a, b) for a, b in ((start, low), (high, end)) if a < b]
        for i, (a, b) in enumerate(doubtful):
            axes.axvspan(a, b, color="C3", alpha=0.07, lw=0, label="not trusted" if named and not i else None)


def panelled_sheet(curve: Curve, report: Report, rows: int, evidence: Sequence[Panel]) -> tuple[Figure, list[Axes]]:
    """A figure with the evidence drawn, and `rows` empty panels above it."""
    shelves = -(-len(evidence) // _ABREAST)
    heights = [_MARGIN + _PANEL * rows, *([_EVIDENCE * shelves] if evidence else [])]
    estimate = "" if report.error_estimate is None else f", estimated error {report.error_estimate:.1e}"
    figure = sheet(curve.system.title, report.status + estimate, sum(heights))
    areas = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    panels = list(areas[0].subplots(rows, sharex=True, squeeze=False)[:, 0])
    for i, draw in enumerate(evidence, 1):
        draw(areas[1].add_subplot(shelves, -(-len(evidence) // shelves), i))
    return figure, panels


def plot_failure(curve: Curve, report: Report) -> Figure:
    """Where there is nothing to draw, the reason."""
    figure = sheet(curve.system.title, "", _MARGIN)
    figure.text(0.5, 0.45, literal(textwrap.fill(report.message, _MESSAGE_WIDTH)), ha="center", va="center")
    return figure


def plot_solution(curve: Curve, report: Report, comparisons: Sequence[Comparison], grid: Array) -> Figure:
    """`grid`, (members, varied), holds the members of a family to draw."""
    system, curve = curve.system, curve.member(grid[0])
    timeline = timeline_of(curve)
    evidence = evidence_panels(curve, report, comparisons, timeline, portrait=len(grid) == 1)
    if len(grid) > 1:
        figure, panels = panelled_sheet(curve, report, min(len(system.variables), MOST_PANELS), evidence)
        members = [Member(tuple(row), timeline.times, curve.member(row)(timeline.times)) for row in some(grid)]
        draw_members(panels, members, system.variables, [each.name for each in system.varied])
    elif len(system.variables) > MOST_LINES:
        figure, panels = panelled_sheet(curve, report, 1, evidence)
        _draw_map(panels[0], curve, timeline)
    else:
        curves = _curves(curve, timeline.times)
        groups = by_magnitude(curves)
        figure, panels = panelled_sheet(curve, report, len(groups), evidence)
        for axes, group in zip(panels, groups, strict=True):
            _draw_lines(axes, {name: curves[name] for name in group}, list(curves), timeline)
            if comparisons and not system.varied:
                _draw_truth(axes, group, comparisons[0])
            _draw_data(axes, group, list(curves), curve)
            mark(axes, report, named=axes is panels[0])
            dress(axes, up=group[0] if len(group) == 1 else "", beside=True)
    timeline.scale(panels[-1])
    return figure
