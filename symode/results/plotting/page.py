"""A solution's figure: wide panels against time, then any planes, and small panels for the evidence."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symode.results.plotting.evidence import Panel
from symode.results.plotting.style import literal, new_figure
from symode.results.report import Report

# In inches.
_PANEL_HEIGHT = 1.7
_MARGIN_HEIGHT = 1.7
_EVIDENCE_HEIGHT = 2.9
_PLANE_HEIGHT = 4.0
_COLUMNS = 3
_MESSAGE_CHARACTERS = 110


def new_page(
    title: str, report: Report, strip_count: int, evidence: Sequence[Panel], planes: Sequence[Panel] = ()
) -> tuple[Figure, list[Axes]]:
    """Make a figure with the planes and the evidence drawn, and return it with the empty wide panels above those."""
    blocks = [(panels, height) for panels, height in ((planes, _PLANE_HEIGHT), (evidence, _EVIDENCE_HEIGHT)) if panels]
    heights = [_MARGIN_HEIGHT + _PANEL_HEIGHT * strip_count] if strip_count else []
    heights += [height * math.ceil(len(panels) / _COLUMNS) for panels, height in blocks]
    figure = new_figure(title, _verdict(report), sum(heights))
    areas = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    strips = list(areas.pop(0).subplots(strip_count, sharex=True, squeeze=False)[:, 0]) if strip_count else []
    for area, (panels, _) in zip(areas, blocks, strict=True):
        rows = math.ceil(len(panels) / _COLUMNS)
        for position, draw in enumerate(panels, 1):
            draw(area.add_subplot(rows, math.ceil(len(panels) / rows), position))
    return figure, strips


def _verdict(report: Report) -> str:
    """Write the status with its ground: the estimated error, or why that does not settle it."""
    if not report.converged:
        return textwrap.shorten(report.message.partition("; ")[0], _MESSAGE_CHARACTERS, placeholder="…")
    return report.status + ("" if report.error_estimate is None else f", estimated error {report.error_estimate:.1e}")


def message_page(title: str, report: Report) -> Figure:
    """Make a figure that gives only the reason why there is nothing to draw."""
    figure = new_figure(title, "", _MARGIN_HEIGHT)
    figure.text(0.5, 0.45, literal(textwrap.fill(report.message, _MESSAGE_CHARACTERS)), ha="center", va="center")
    return figure


def annotate(axes: Axes, report: Report, *, in_legend: bool) -> None:
    """Mark a deep network's collocation points, and shade the parts of the span that cannot be trusted."""
    if points := report.details.get("collocation"):
        label = "collocation" if in_legend else None
        heights = [0.02] * len(points)
        axes.plot(points, heights, "|", color="0.2", ms=6, transform=axes.get_xaxis_transform(), label=label)
    if report.converged:
        return
    start, end = report.span
    trusted_start, trusted_end = report.trusted or (start, start)
    label = "not trusted" if in_legend else None
    for low, high in ((start, trusted_start), (trusted_end, end)):
        if low < high:
            axes.axvspan(low, high, color="C3", alpha=0.07, lw=0, label=label)
            label = None
