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
from symode.training.events.breakpoints import required_edges
from symode.training.events.mesh_features import mesh_breakpoints
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem

# The first curves only have to lead to the optimum's basin, so they have the smallest basis.
_NODES = 8
# A window holds about this many times of observation: enough to smooth noise, few enough to follow the signal.
_TIMES_PER_WINDOW = 5
_MIN_WINDOWS = 6
# Dense data are averaged, as long as the averages miss them by no more than this many times the noise's variance, plus
# this share of their own spread.
_EXCESS_OVER_NOISE = 1.5
_CLOSE_ENOUGH = 0.02
# No window is longer than this many times the mean, so that a gap in the data is bridged by the equations.
_LONGEST_WINDOW = 2.0
# Gaussian noise has this many times the median square of its second differences as its variance.
_MEDIAN_TO_VARIANCE = 1 / (6 * 0.455)

# The times and values of a polygon.
Polygon = tuple[Array, Array]


def _between(low: Array, high: Array, shares: Array | float) -> Array:
    """Go a share of the way from `low` to `high`: in logarithms where both have one sign, and else linearly."""
    return np.where(low * high > 0, low * np.abs(high / low) ** shares, low + shares * (high - low))


def _guesses(problem: FitProblem) -> Array:
    """Choose for each unknown a value of its natural size, or else one inside its bounds."""
    low = problem.low
    high = problem.high
    sizes = problem.sizes.unknowns
    natural = np.where(high > 0, sizes, -sizes)
    beside_bound = np.where(np.isfinite(low), low + sizes, high - sizes)
    inside = np.where(np.isfinite(high - low), _between(low, high, 0.5), beside_bound)
    return np.where((low < natural) & (natural < high), natural, inside)


def first_unknowns(problem: FitProblem) -> Array:
    """Return the user's starts. Without one, an unknown starts on its prior, on its data, or at its natural size."""
    values = _guesses(problem)
    positions = {unknown.symbol: index for index, unknown in enumerate(problem.model.system.unknowns)}
    for condition in problem.model.conditions:
        variable, value = stated_value(condition) or (None, None)
        for experiment in problem.experiments if value in positions else ():
            for series in experiment.series:
                if series.expression == variable:
                    slot = problem.unknowns.of(experiment)[positions[value]]
                    values[slot] = np.interp(condition.samples[0].start, series.times, series.values)
    for index, unknown in enumerate(problem.unknowns.listed):
        if unknown.start is not None:
            values[index] = unknown.start
        elif unknown.prior and unknown.prior.mode:
            values[index] = unknown.prior.mode
    return np.asarray(np.clip(values, problem.low, problem.high))


def anywhere(problem: FitProblem, unknowns: Array, random: np.random.Generator) -> Array:
    """Draw each unknown that has two bounds from between them, and leave the others as they are."""
    origins = problem.unknowns.origins
    shares = random.uniform(size=origins.max() + 1)[origins]
    return np.where(np.isfinite(problem.high - problem.low), _between(problem.low, problem.high, shares), unknowns)


def scattered(
    problem: FitProblem, centre: Array, decades: float, random: np.random.Generator, *, clips: bool = False
) -> Array:
    """Multiply each unknown by a lognormal factor. One that leaves its bounds is put anywhere in them, or clipped.

    The copies of an unknown share their factor, since experiments are more alike than random starts are.
    """
    low = problem.low
    high = problem.high
    origins = problem.unknowns.origins
    factors = 10 ** (decades * random.normal(size=origins.max() + 1))[origins]
    moved = np.where(centre != 0, centre, problem.sizes.unknowns) * factors
    moved = np.clip(moved, low, high) if clips else moved
    moved = np.where((low <= moved) & (moved <= high), moved, anywhere(problem, centre, random))
    return np.where(problem.is_term_weight, centre, moved)


def _averaged(series: Series, count: int) -> Polygon:
    """Average the series over `count` runs of its distinct times."""
    distinct, ranks = np.unique(series.times, return_inverse=True)
    runs = ranks * min(count, len(distinct)) // len(distinct)
    lengths = np.bincount(runs)
    return np.bincount(runs, series.times) / lengths, np.bincount(runs, series.values) / lengths


def _smoothed(series: Series) -> Polygon:
    """Find a polygon of few points that follows the signal in the series."""
    variance = _MEDIAN_TO_VARIANCE * np.median(np.diff(series.values, 2) ** 2) if len(series.values) > 2 else 0.0
    allowed = _EXCESS_OVER_NOISE * variance + _CLOSE_ENOUGH**2 * series.values.var()
    count = _MIN_WINDOWS * _TIMES_PER_WINDOW
    while True:
        times, values = _averaged(series, count)
        if len(times) < count or np.mean((np.interp(series.times, times, values) - series.values) ** 2) <= allowed:
            return times, values
        count = count * 3 // 2


def _edges(times: Array, required: Array, fineness: int) -> Array:
    """Lay windows between the required edges that hold equal shares of `times`, though none is very long."""
    start = required[0]
    end = required[-1]
    count = fineness * max(_MIN_WINDOWS, round(len(times) / _TIMES_PER_WINDOW))
    # Equidistribute a measure that grows by one for each window.
    marks = np.union1d(times, [start, end])
    shares = np.maximum(1 / (len(marks) - 1), np.diff(marks) / (end - start) / _LONGEST_WINDOW)
    measure = np.append(0, shares.cumsum()) * count
    at_required = np.interp(required, marks, measure)
    between = [np.linspace(a, b, max(1, round(b - a)) + 1)[1:-1] for a, b in pairwise(at_required)]
    return np.union1d(required, np.interp(np.concatenate(between), measure, marks))


def _first_shape(
    scheme: Scheme, problem: FitProblem, polygons: dict[sp.Expr, Polygon], parameters: Array
) -> mesh.Shape:
    """Put observed variables on their polygons, and the others on their guesses or level at their stated values."""
    system = problem.model.system
    stated = stated_values(system, system.conditions, parameters)
    guesses = {guess.name: guess.expression for guess in system.guesses}
    guessed = mesh.shape_from(scheme, guesses, parameters) if guesses else None

    def shape(times: Array) -> Tensor:
        jets = np.zeros((len(times), scheme.n_jets)) if guessed is None else guessed(times).numpy(force=True).copy()
        for name, index, size in zip(system.variables, scheme.values, problem.sizes.variables, strict=True):
            if jet(name) in polygons:
                knots, values = polygons[jet(name)]
                jets[:, index] = np.interp(times, knots, values)
                while index < scheme.n_states and len(knots) > 1:
                    index = scheme.successor[index]
                    values = np.gradient(values, knots)
                    jets[:, index] = np.interp(times, knots, values, left=0.0, right=0.0)
            elif name not in guesses:
                # A level of zero would hide the unknowns that multiply the variable.
                jets[:, index] = stated.get(jet(name), size) or size / 10
        return torch.as_tensor(jets)

    return shape


def _with_events(edges: Array, events: list[tuple[float, int]]) -> tuple[Array, dict[int, Junction]]:
    """Make a junction of each timed event, given as (time, index).

    A junction needs a window on either side. At an end of the span, or between two events at one time, that window is
    added with no length.
    """
    junctions: dict[int, Junction] = {}
    for time, event in events:
        window = int(np.searchsorted(edges, time, "right")) - 1
        if window == 0 or window in junctions:
            edges = np.insert(edges, window, time)
            window += 1
        junctions[window] = Junction(events=(event,))
    if len(edges) - 1 in junctions:
        edges = np.append(edges, edges[-1])
    return edges, junctions


def trajectory_on_data(problem: FitProblem, experiment: Experiment, unknowns: Array, fineness: int = 1) -> Trajectory:
    """Build a curve that follows the observations, on `fineness` times the usual number of windows."""
    scheme = scheme_for(problem.model, _NODES, True)
    parameters = problem.parameters(experiment, unknowns)
    polygons = {series.expression: _smoothed(series) for series in experiment.series}
    shape = _first_shape(scheme, problem, polygons, parameters)
    times = max((knots for knots, _ in polygons.values()), key=len)
    required, events = required_edges(problem.model, parameters)
    edges = _edges(times, required, fineness)
    if problem.model.switches and not any(event.guards for event in problem.model.system.events):
        switches = mesh_breakpoints(scheme, mesh.resample(scheme, shape, edges), parameters, problem.tol)[0]
        edges = _edges(times, np.union1d(required, switches), fineness)
    edges, junctions = _with_events(edges, events)
    return Trajectory(scheme, replace(mesh.resample(scheme, shape, edges), junctions=junctions), experiment)
