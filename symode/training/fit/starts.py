"""Where a fit begins: values for the unknowns, and curves that lie on the data."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.analysis.probes import stated_value, stated_values
from symode.system.records import Array, Experiment, Series, jet
from symode.training.collocation import mesh
from symode.training.collocation.piecewise import Junction
from symode.training.collocation.scheme import Scheme, scheme_for
from symode.training.events.breakpoints import Breakpoints
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Trajectory

# The first curves only have to lead to the optimum's basin, so they have the smallest basis.
_NODES = 8
# A window holds about this many times of observation: enough to smooth noise, few enough to follow the signal.
_TIMES_PER_WINDOW = 5
_FEWEST_WINDOWS = 6
# Dense data get fewer windows, as long as averages over their times miss the data by no more than the noise does.
_EXCESS_OVER_NOISE, _CLOSE_ENOUGH = 1.5, 0.02
# No window is longer than this many times the mean, so that a gap in the data is bridged by the equations.
_LONGEST = 2.0
# Gaussian noise has this many times the median square of its second differences as its variance.
_MEDIAN_TO_VARIANCE = 1 / (6 * 0.455)


def first_unknowns(study: FitProblem) -> Array:
    """The user's starts; else an initial value's nearest observation; else the natural size, within the bounds."""
    system, low, high = study.model.system, study.low, study.high
    inside = np.where(
        np.isfinite(high - low), (low + high) / 2, np.where(np.isfinite(low), low + study.typical, high - study.typical)
    )
    natural = np.where(high > 0, study.typical, -study.typical)
    values = dict(
        zip(
            (u.symbol for u in system.unknowns),
            np.where((low < natural) & (natural < high), natural, inside),
            strict=True,
        )
    )
    observed = {series.expression: series for series in study.series}
    for condition in study.model.conditions:
        pair = stated_value(condition)
        if pair and pair[0] in observed and pair[1] in values:
            values[pair[1]] = np.interp(condition.samples[0].start, observed[pair[0]].times, observed[pair[0]].values)
    return np.clip([values[u.symbol] if u.start is None else u.start for u in system.unknowns], low, high)


def scattered(study: FitProblem, centre: Array, decades: float, random: np.random.Generator) -> Array:
    """Another start: each unknown times a random factor, or anywhere between its bounds if that leaves them."""
    low, high = study.low, study.high
    moved = np.where(centre != 0, centre, study.typical) * 10 ** (decades * random.normal(size=len(centre)))
    anywhere = np.where(np.isfinite(high - low), low + random.uniform(size=len(centre)) * (high - low), centre)
    return np.where(study.ridge > 0, centre, np.where((low <= moved) & (moved <= high), moved, anywhere))


def _averaged(series: Series, count: int) -> tuple[Array, Array]:
    """Means over `count` runs of the distinct times."""
    distinct, which = np.unique(series.times, return_inverse=True)
    runs = which * min(count, len(distinct)) // len(distinct)
    return np.bincount(runs, series.times) / np.bincount(runs), np.bincount(runs, series.values) / np.bincount(runs)


def _outline(series: Series) -> tuple[Array, Array]:
    """Few points whose polygon follows the signal in the series."""
    noise = _MEDIAN_TO_VARIANCE * np.median(np.diff(series.values, 2) ** 2) if len(series.values) > 2 else 0.0
    allowed = _EXCESS_OVER_NOISE * noise + _CLOSE_ENOUGH**2 * series.values.var()
    count = _FEWEST_WINDOWS * _TIMES_PER_WINDOW
    while True:
        times, values = _averaged(series, count)
        if len(times) < count or np.mean((np.interp(series.times, times, values) - series.values) ** 2) <= allowed:
            return times, values
        count = count * 3 // 2


def _required_edges(study: FitProblem, parameters: Array) -> tuple[list[float], list[tuple[float, int]]]:
    """The times at which something jumps or kinks, and the timed events as (time, index)."""
    model, (time, end) = study.model, study.model.system.span
    stops, events = Breakpoints(model, parameters, time, end), []
    times = [t for c in model.conditions for sample in c.samples for t in (sample.start, sample.end) if t is not None]
    while True:
        times.append(time)
        while (event := stops.due(time)) is not None:
            events.append((time, event))
            stops.kink(time)
        if time == end:
            return times, events
        time = stops.following(time)


def _edges(times: Array, required: Array, fineness: int) -> Array:
    """Windows with equal shares of `times`, but none very long, between the required edges."""
    start, end = required[0], required[-1]
    count = fineness * max(_FEWEST_WINDOWS, round(len(times) / _TIMES_PER_WINDOW))
    marks = np.union1d(times, [start, end])
    steps = np.maximum(1 / (len(marks) - 1), np.diff(marks) / (end - start) / _LONGEST)
    measure = np.append(0, steps.cumsum()) * count
    levels = np.interp(required, marks, measure)
    inner = [np.linspace(a, b, max(1, round(b - a)) + 1)[1:-1] for a, b in pairwise(levels)]
    return np.union1d(required, np.interp(np.concatenate(inner), measure, marks))


def _shape(
    scheme: Scheme, study: FitProblem, outlines: dict[sp.Expr, tuple[Array, Array]], parameters: Array
) -> mesh.Shape:
    """Observed variables on their outlines; the others on their guesses, or level at what the conditions state."""
    system = study.model.system
    stated = stated_values(system, system.conditions, parameters)
    curves = {guess.name: guess.expression for guess in system.guesses}
    guessed = mesh.shape_from(scheme, curves, parameters) if curves else None

    def shape(times: Array) -> Tensor:
        jets = np.zeros((len(times), scheme.n_jets)) if guessed is None else guessed(times).numpy(force=True).copy()
        for name, index, size in zip(system.variables, scheme.values, study.sizes, strict=True):
            if jet(name) not in outlines:
                jets[:, index] += 0 if name in curves else stated.get(jet(name), size) or size / 10
                continue
            knots, values = outlines[jet(name)]
            jets[:, index] = np.interp(times, knots, values)
            while index < scheme.n_states and len(knots) > 1:
                index, values = scheme.successor[index], np.gradient(values, knots)
                jets[:, index] = np.interp(times, knots, values, 0.0, 0.0)
        return torch.as_tensor(jets)

    return shape


def track_on_data(study: FitProblem, experiment: Experiment, unknowns: Array, fineness: int = 1) -> Trajectory:
    scheme, parameters = scheme_for(study.model, _NODES, True), study.parameters(experiment, unknowns)
    outlines = {series.expression: _outline(series) for series in experiment.series}
    shape = _shape(scheme, study, outlines, parameters)
    times = max((knots for knots, _ in outlines.values()), key=len)
    required, events = _required_edges(study, parameters)
    edges = _edges(times, np.unique(required), fineness)
    if scheme.lowered.guards and not scheme.lowered.crossing_events:
        switches = mesh.landmarks(scheme, mesh.resample(scheme, shape, edges), parameters, study.tol)[0]
        edges = _edges(times, np.union1d(required, switches), fineness)

    # An event needs a window on either side, which has no length at an end of the span or between two at one time.
    junctions: dict[int, Junction] = {}
    for time, event in events:
        window = int(np.searchsorted(edges, time, "right")) - 1
        if window == 0 or window in junctions:
            edges, window = np.insert(edges, window, time), window + 1
        junctions[window] = Junction(event=event)
    if len(edges) - 1 in junctions:
        edges = np.append(edges, edges[-1])
    return Trajectory(scheme, replace(mesh.resample(scheme, shape, edges), junctions=junctions), experiment)
