"""A solution's figure: wide panels for its curves above, and small ones for the evidence below."""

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
_EVIDENCE_COLUMNS = 3
_MESSAGE_CHARACTERS = 110


def new_page(title: str, report: Report, panel_count: int, evidence: Sequence[Panel]) -> tuple[Figure, list[Axes]]:
    """Make a figure with the evidence drawn, and return it with the empty panels above that."""
    evidence_rows = math.ceil(len(evidence) / _EVIDENCE_COLUMNS)
    heights = [_MARGIN_HEIGHT + _PANEL_HEIGHT * panel_count]
    if evidence:
        heights.append(_EVIDENCE_HEIGHT * evidence_rows)
    estimate = "" if report.error_estimate is None else f", estimated error {report.error_estimate:.1e}"
    figure = new_figure(title, report.status + estimate, sum(heights))
    areas = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    panels = list(areas[0].subplots(panel_count, sharex=True, squeeze=False)[:, 0])
    for position, draw in enumerate(evidence, 1):
        draw(areas[1].add_subplot(evidence_rows, math.ceil(len(evidence) / evidence_rows), position))
    return figure, panels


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
