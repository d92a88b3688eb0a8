"""The plot of a fit: data and curves with their 95% bands, the residuals, and any learned terms."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType
from scipy import special

from symode.compiler.source_map import stated_expressions
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.drawing import MOST_PANELS, SHADES, dress, literal, some, spans_decades
from symode.results.fits import LearnedTerm, learned_terms, residuals, standard_errors
from symode.results.panels import evidence_panels
from symode.results.plots import MOST_LINES, by_magnitude, draw_points, mark, panelled_sheet, timeline_of
from symode.results.report import Report
from symode.system.records import Array, Experiment

# A band is smooth, and costs a solve for its times.
_BAND_TIMES = 600
_TERM_POINTS, _TERM_GRID = 200, 60


class _Line(NamedTuple):
    """One quantity in one experiment."""

    name: str
    label: str
    colour: ColorType
    values: Array
    band: Array
    experiment: Experiment


def _quantile(report: Report) -> float:
    return float(special.stdtrit(max(report.details.get("degrees_of_freedom") or 1.0, 1.0), 0.975))


def _lines(curves: list[tuple[Curve, Experiment]], report: Report, times: Array) -> list[_Line]:
    """What is observed, and then the other variables as far as there is room."""
    system = curves[0][0].system
    shown = {series.name: series.expression for experiment in system.experiments for series in experiment.series}
    shown |= stated_expressions(curves[0][0].model.system)
    names, lines = list(shown)[: MOST_LINES if len(curves) == 1 else MOST_PANELS], []
    expressions, coarse = [shown[name] for name in names], some(times, _BAND_TIMES)
    for k, (curve, experiment) in enumerate(curves):
        bands = _quantile(report) * standard_errors(curve, expressions, coarse)
        setting = ", ".join(f"{symbol} = {value:g}" for symbol, value in experiment.settings.items())
        for i, (name, values, band) in enumerate(zip(names, curve.evaluate(expressions, times), bands, strict=True)):
            label, colour = (name, f"C{i}") if len(curves) == 1 else (setting, SHADES(k / (len(curves) - 1)))
            lines.append(_Line(name, label, colour, values, np.interp(times, coarse, band), experiment))
    return lines


def _draw_fit(axes: Axes, lines: list[_Line], times: Array, *, named: bool) -> None:
    data = []
    for line in lines:
        axes.plot(times, line.values, color=line.colour, lw=1.3, label=literal(line.label) if named else None)
        for series in line.experiment.series:
            if series.name == line.name:
                draw_points(axes, series.times, series.values, line.colour)
                data.append(series.values)
    if all(spans_decades(values) for values in data or [line.values[1:] for line in lines]):
        axes.set_yscale("log")
    # A wide band shows as such without squeezing the data.
    low, high = axes.get_ylim()
    for line in lines:
        axes.fill_between(times, line.values - line.band, line.values + line.band, color=line.colour, alpha=0.2, lw=0)
    if axes.get_yscale() == "linear":
        low, high = np.clip(axes.get_ylim(), low - (high - low) / 4, high + (high - low) / 4)
    axes.set_ylim(low, high)


def _draw_residuals(axes: Axes, curves: list[tuple[Curve, Experiment]], lines: list[_Line], report: Report) -> None:
    noise = report.details.get("noise")
    for curve, experiment in curves:
        colours = {line.name: line.colour for line in lines if line.experiment is experiment}
        for series, times, misses in residuals(curve, experiment.series, noise):
            draw_points(axes, times, misses, colours.get(series.name, "0.5"))
    axes.axhline(0, color="0.3", lw=0.9)
    if noise:
        axes.axhspan(-2, 2, color="0.5", alpha=0.1, lw=0)
    dress(axes, up="residual / noise" if noise else "residual")


def _draw_term(term: LearnedTerm, quantile: float, axes: Axes) -> None:
    """A function of two arguments as a map; of more, with the others in the middle of their ranges."""
    if len(term.arguments) == 1:
        x = np.linspace(term.range[0, 0], term.range[0, 1], _TERM_POINTS)
        values, band = term(x), quantile * term.stderr(x)
        axes.plot(x, values, lw=1.3)
        axes.fill_between(x, values - band, values + band, alpha=0.2, lw=0)
        dress(axes, term.arguments[0], term)
        return
    x, y = np.meshgrid(*(np.linspace(low, high, _TERM_GRID) for low, high in term.range[:2]))
    rest = term.range[2:].mean(1)
    values, band = term(x, y, *rest), quantile * term.stderr(x, y, *rest)
    # The curves cover only part of the box, and elsewhere the network says nothing.
    known = ~(band > 3 * np.quantile(band, 0.25))
    mesh = axes.pcolormesh(x, y, np.where(known, values, np.nan), shading="nearest", rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label=literal(term))
    dress(axes, *term.arguments[:2])


def plot_fit(curve: Curve, report: Report, comparisons: Sequence[Comparison], grid: Array) -> Figure:
    """`grid`, (experiments, settings), holds those to draw."""
    system = curve.system
    by_settings = {tuple(e.settings[s.symbol] for s in system.settings): e for e in system.experiments}
    curves = [(curve.member(row), by_settings[tuple(row)]) for row in some(grid, MOST_LINES)]
    timeline = timeline_of(curves[0][0])
    lines = _lines(curves, report, timeline.times)
    if len(curves) == 1:
        seen = {series.name for series in curves[0][1].series}
        kinds = ({line.name: line.values for line in lines if (line.name in seen) == kind} for kind in (True, False))
        groups = [group for kind in kinds for group in by_magnitude(kind)]
    else:
        groups = [[name] for name in dict.fromkeys(line.name for line in lines)]

    terms = [partial(_draw_term, term, _quantile(report)) for term in learned_terms(curve, report).values()]
    evidence = evidence_panels(curves[0][0], report, comparisons if terms else (), timeline, portrait=False)
    figure, panels = panelled_sheet(curve, report, len(groups) + 1, [*terms, *evidence])
    for axes, group in zip(panels, groups, strict=False):
        own = [line for line in lines if line.name in group]
        _draw_fit(axes, own, timeline.times, named=len(curves) == 1 or axes is panels[0])
        mark(axes, report, named=axes is panels[0])
        if axes is panels[0]:
            draw_points(axes, np.zeros(0), np.zeros(0), "0.3", "data")
            if any(line.band.max() > 0 for line in own):
                axes.fill_between([], [], [], color="0.5", alpha=0.3, lw=0, label="95% band")
        dress(axes, up=group[0] if len(group) == 1 else "", beside=True)
    _draw_residuals(panels[-1], curves, lines, report)
    timeline.scale(panels[-1])
    return figure
