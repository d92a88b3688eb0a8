"""The plot of a fit: data and curves with their 95% bands, the residuals, and any learned terms."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.typing import ColorType

from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.fits import interval_quantile, residuals, standard_errors
from symode.results.learned import LearnedTerm, learned_terms
from symode.results.plotting.evidence import evidence_panels
from symode.results.plotting.layout import stated_layout
from symode.results.plotting.page import annotate, new_page
from symode.results.plotting.planes import draw_plane
from symode.results.plotting.style import (
    MAX_LINES,
    MAX_PANELS,
    SHADES,
    draw_points,
    draw_series,
    group_by_magnitude,
    label_axes,
    literal,
    name_markers,
    spans_decades,
    thinned,
)
from symode.results.plotting.timeline import timeline_of
from symode.results.plotting.traces import observed_formulas, output_formulas, traces, variable_formulas
from symode.results.report import Report
from symode.system.distributions import LOGARITHMIC
from symode.system.records import Array, Experiment, Formula

# A band is smooth, and costs a solve for its times.
_BAND_TIMES = 600
# A logarithmic axis ends at this share of the least datum, and a band on it is no wider than this factor.
_BELOW_DATA = 0.05
_WIDEST_FACTOR = 1e30
# Points along the argument of a learned term, and along each side of the map of one with two.
_TERM_POINTS = 200
_TERM_MAP_POINTS = 60


class _Fit(NamedTuple):
    """One experiment, and the curve that was fitted to it."""

    curve: Curve
    experiment: Experiment


class _Line(NamedTuple):
    """One quantity in one experiment."""

    name: str
    label: str
    colour: ColorType
    values: Array
    # Half the width of the 95% band.
    band: Array
    experiment: Experiment


def plot_fit(curve: Curve, report: Report, comparisons: Sequence[Comparison], grid: Array) -> Figure:
    """Draw the experiments whose settings `grid`, (experiments, settings), holds."""
    system = curve.system
    by_settings = {tuple(e.settings[s.symbol] for s in system.settings): e for e in system.experiments}
    fits = [_Fit(curve.member(row), by_settings[tuple(row)]) for row in thinned(grid, MAX_LINES)]
    timeline = timeline_of(*(fit.curve for fit in fits))
    layout = stated_layout(system)
    stated = [strip.formulas[:MAX_LINES] for strip in layout.strips]
    formulas = [formula for own in stated for formula in own] if system.plots else _shown(fits, report, timeline.times)
    lines = _lines(fits, formulas, report, timeline.times)
    groups = _panel_groups(fits, lines, [[formula.name for formula in own] for own in stated])
    curves = [fit.curve for fit in fits]
    planes = [partial(draw_plane, plane, curves, report, timeline.times) for plane in layout.planes]

    terms = [
        partial(_draw_term, term, interval_quantile(report.details)) for term in learned_terms(curve, report).values()
    ]
    evidence = evidence_panels(fits[0].curve, report, comparisons if terms else (), timeline, portrait=False)
    # A prediction has none.
    has_data = any(fit.experiment.series for fit in fits)
    figure, panels = new_page(system.title, report, len(groups) + has_data, [*terms, *evidence], planes)
    for axes, group in zip(panels, groups, strict=False):
        is_first = axes is panels[0]
        own_lines = [line for line in lines if line.name in group]
        _draw_lines(axes, own_lines, timeline.times, in_legend=len(fits) == 1 or is_first)
        annotate(axes, report, in_legend=is_first)
        if is_first:
            name_markers(axes, [series for fit in fits for series in fit.experiment.series])
            if any((line.band > 0).any() for line in own_lines):
                # This is empty, and only makes an entry of the legend.
                axes.fill_between([], [], [], color="0.5", alpha=0.3, lw=0, label="95% band")
        label_axes(axes, y=group[0] if len(group) == 1 else "", legend_beside=True)
        if is_first and len(fits) < len(grid) and (legend := axes.get_legend()):
            legend.set_title(f"{len(fits)} of {len(grid)} experiments", prop=FontProperties(size="small"))
    if has_data:
        _draw_residuals(panels[-1], fits, lines, report)
    if panels:
        timeline.apply(panels[-1])
    return figure


def _shown(fits: Sequence[_Fit], report: Report, times: Array) -> list[Formula]:
    """List what is observed, and then the other variables and the outputs as far as there is room."""
    curve = fits[0].curve
    formulas = [*observed_formulas(curve), *variable_formulas(curve), *output_formulas(curve, report, times)]
    distinct = list({formula.name: formula for formula in formulas}.values())
    return distinct[: MAX_LINES if len(fits) == 1 else MAX_PANELS]


def _lines(fits: Sequence[_Fit], formulas: Sequence[Formula], report: Report, times: Array) -> list[_Line]:
    """Evaluate each formula in each experiment. One that holds a value at a point or an integral gets no band."""
    names = [formula.name for formula in formulas]
    expressions = [sp.S.Zero if formula.samples else formula.expression for formula in formulas]
    band_times = thinned(times, _BAND_TIMES)

    lines = []
    for position, (curve, experiment) in enumerate(fits if formulas else ()):
        values = traces(curve, report, formulas, times)
        bands = interval_quantile(report.details) * standard_errors(curve, expressions, band_times)
        settings = curve.system.describe(experiment)
        for i, name in enumerate(names):
            label = name if len(fits) == 1 else settings
            colour = f"C{i}" if len(fits) == 1 else SHADES(position / (len(fits) - 1))
            lines.append(_Line(name, label, colour, values[i], np.interp(times, band_times, bands[i]), experiment))
    return lines


def _panel_groups(fits: Sequence[_Fit], lines: Sequence[_Line], stated: list[list[str]]) -> list[list[str]]:
    """Choose the names for each panel. With several experiments, each quantity has its own."""
    if len(fits) > 1:
        return [[name] for name in dict.fromkeys(line.name for line in lines)]
    if stated:
        return stated
    observed_names = {series.name for series in fits[0].experiment.series}
    observed = {line.name: line.values for line in lines if line.name in observed_names}
    unobserved = {line.name: line.values for line in lines if line.name not in observed_names}
    return group_by_magnitude(observed) + group_by_magnitude(unobserved)[:MAX_PANELS]


def _draw_lines(axes: Axes, lines: Sequence[_Line], times: Array, *, in_legend: bool) -> None:
    """Draw curves with their data and their bands."""
    data = []
    for line in lines:
        axes.plot(times, line.values, color=line.colour, lw=1.3, label=literal(line.label) if in_legend else None)
        for series in line.experiment.series:
            if series.name == line.name:
                draw_series(axes, series, line.colour)
                data.append(series)
    if data and all(series.distribution in LOGARITHMIC or spans_decades(series.values) for series in data):
        axes.set_yscale("log")
        # A curve that starts from zero must not squeeze the data.
        least = min(series.values.min() for series in data)
        axes.set_ylim(bottom=max(axes.get_ylim()[0], _BELOW_DATA * least))
    elif not data and all(spans_decades(line.values[1:]) for line in lines):
        axes.set_yscale("log")

    # A band may widen the axis by a quarter each way, so that a wide one shows as such without squeezing the data.
    low, high = axes.get_ylim()
    for line in lines:
        axes.fill_between(times, *_band_edges(line, axes.get_yscale()), color=line.colour, alpha=0.2, lw=0)
    if axes.get_yscale() == "linear":
        margin = (high - low) / 4
        low, high = np.clip(axes.get_ylim(), low - margin, high + margin)
    axes.set_ylim(low, high)


def _band_edges(line: _Line, scale: str) -> tuple[Array, Array]:
    """Apply the delta method to what the axis shows. On a logarithmic one, a band then stays above zero."""
    if scale == "linear":
        return line.values - line.band, line.values + line.band
    with np.errstate(all="ignore"):
        factors = np.minimum(np.exp(line.band / np.abs(line.values)), _WIDEST_FACTOR)
    return line.values / factors, line.values * factors


def _draw_residuals(axes: Axes, fits: Sequence[_Fit], lines: Sequence[_Line], report: Report) -> None:
    noise = report.details.get("noise")
    for curve, experiment in fits:
        colours = {line.name: line.colour for line in lines if line.experiment is experiment}
        for series, times, values in residuals(curve, experiment.series, noise):
            draw_points(axes, times, values, colours.get(series.name, "0.5"))
    axes.axhline(0, color="0.3", lw=0.9)
    if noise:
        axes.axhspan(-2, 2, color="0.5", alpha=0.1, lw=0)
    label_axes(axes, y="residual / noise" if noise else "residual")


def _draw_term(term: LearnedTerm, quantile: float, axes: Axes) -> None:
    """Draw a function of one argument as a curve, and of more as a map, with the others in mid-range."""
    if len(term.arguments) == 1:
        x = np.linspace(term.range[0, 0], term.range[0, 1], _TERM_POINTS)
        values = term(x)
        band = quantile * term.stderr(x)
        axes.plot(x, values, lw=1.3)
        axes.fill_between(x, values - band, values + band, alpha=0.2, lw=0)
        label_axes(axes, term.arguments[0], term)
        return
    x, y = np.meshgrid(*(np.linspace(low, high, _TERM_MAP_POINTS) for low, high in term.range[:2]))
    others = term.range[2:].mean(1)
    band = quantile * term.stderr(x, y, *others)
    # The curves cover only part of the box, and elsewhere the network says nothing.
    unknown = band > 3 * np.quantile(band, 0.25)
    mesh = axes.pcolormesh(x, y, np.where(unknown, np.nan, term(x, y, *others)), shading="nearest", rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label=literal(term))
    label_axes(axes, *term.arguments[:2])
