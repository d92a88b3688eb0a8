"""Exact solutions for given unknowns, and how the data's predictions change along them."""

from typing import NamedTuple

import numpy as np
import sympy as sp

from symode import failures
from symode.compiler.analysis.probes import stated_value
from symode.compiler.runtime.columns import lag_histories
from symode.compiler.runtime.start import initial_jets
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.system.records import Array, Experiment, jet
from symode.training.bvp import Boundary, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import scheme_for
from symode.training.collocation.solvers import factorise
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Mask, Trajectory
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March

# A trial that needs this many times the windows of the last solution, and this many more, is too far off to pursue.
_MORE_WINDOWS, _SPARE_WINDOWS = 4, 100
# Before there is a last solution, it counts as having this many windows and one for each row of data or input.
_FIRST_WINDOWS = 100
_NODES = 16
# The step of a central difference, relative to the span, and the accuracy of the two solutions.
_TIME_STEP, _DIFFERENCE_ACCURACY = 1e-6, 1e-11


def marches(study: FitProblem) -> bool:
    return study.model.origin == study.model.system.span[0]


def most_windows(before: float) -> float:
    return _SPARE_WINDOWS + _MORE_WINDOWS * before


def solve(
    study: FitProblem, experiment: Experiment, unknowns: Array, accuracy: float, near: Trajectory | Network | None
) -> Trajectory:
    """The solution as far as the data reach, to this local accuracy. Raises Unsolvable."""
    model, parameters = study.model, study.parameters(experiment, unknowns)
    first = _FIRST_WINDOWS + max(
        [len(s.times) for s in experiment.series] + [len(i.times) for i in model.system.inputs]
    )
    most = most_windows(near.coupled.count if isinstance(near, Trajectory) else first if near is None else np.inf)
    if not marches(study):
        problem = Boundary(model, study.budget)
        if isinstance(near, Trajectory):
            begun = Candidate(
                mesh.resample(problem.scheme, mesh.shape_of(near.scheme, near.piecewise), near.piecewise.edges),
                parameters,
            )
        else:
            begun = problem.first(parameters, near)
        curve = problem.settle(begun, accuracy, most=int(min(most, problem.most)))
        if curve is None or not curve.resolved:
            raise Unsolvable(failures.NO_NEARBY_SOLUTION)
        return Trajectory(problem.scheme, curve.piecewise, experiment)

    scheme, (start, end) = scheme_for(model, _NODES, True), model.system.span
    last = max(series.times.max(initial=start) for series in experiment.series)
    span = start, last if last > start else end
    march = March(scheme, parameters, initial_jets(model, parameters), span, Accuracy(accuracy, 1e-3))
    for _ in march.windows(study.budget):
        if len(march.states) > most:
            raise Unsolvable(failures.MORE_DETAIL_THAN_DATA)
    if march.failure or march.time < last:
        raise Unsolvable(march.failure or failures.STOPS_BEFORE_DATA)
    return Trajectory(scheme, march.piecewise(), experiment)


class Tangent(NamedTuple):
    """One Newton step onto the equations, and the derivatives along their solutions by the unknowns.

    Each array has a column for each unknown, and then one for the weights' step or for the predictions after it.
    """

    weights: Array
    predictions: Array
    # What the curve predicts as it is.
    present: Array


def tangent(study: FitProblem, track: Trajectory, piecewise: PiecewiseSolution, unknowns: Array) -> Tangent:
    parameters, size, count = study.parameters(track.experiment, unknowns), track.size, len(unknowns)
    rows = track.coupled.rows(piecewise, parameters)
    jacobian = rows.jacobian()
    solver = factorise(jacobian[:, :size], track.coupled.scales(piecewise, parameters)[:size])
    weights = -solver(np.column_stack([jacobian[:, size : size + count].toarray(), rows.values]))
    directions = np.vstack([weights, np.eye(len(parameters), count + 1) * (np.arange(count + 1) < count)])
    slopes, present = zip(
        *((data.jacobian() @ directions, data.values) for data in track.data(piecewise, parameters)), strict=True
    )
    found = Tangent(weights, np.vstack(slopes), np.concatenate(present))
    found.predictions[:, -1] += found.present
    return found


def predict(study: FitProblem, tracks: list[Trajectory], unknowns: Array) -> Array:
    pieces = (rows for t in tracks for rows in t.data(t.piecewise, study.parameters(t.experiment, unknowns)))
    return np.concatenate([rows.values for rows in pieces])


def _lags_jump(study: FitProblem) -> bool:
    """Whether a lagged value has a jump, which then moves with its delay."""
    model, system = study.model, study.model.system
    lagged, histories = [jet(lag.variable, lag.order) for lag in system.lags], lag_histories(system)
    if not lagged or system.events or not set(lagged) <= set(model.states):
        return bool(lagged)
    stated = dict(filter(None, map(stated_value, model.conditions)))
    joined = [
        (stated.get(s, sp.nan) - h.subs(system.time, system.span[0])).is_zero
        for s, h in zip(lagged, histories, strict=True)
    ]
    rough = sp.Tuple(*histories).has(sp.Piecewise, sp.Heaviside, sp.sign, sp.floor, sp.Mod)
    return rough or not all(joined)


def _timing(study: FitProblem) -> Mask:
    """Which unknowns move a jump in a way that the rows' Jacobians do not show: by an event's time, or by a delay."""
    system = study.model.system
    times = [time for event in system.events for time in (event.at, event.every) if time is not None]
    return study.among(times + [lag.delay for lag in system.lags if _lags_jump(study)])


def jumps_move(study: FitProblem) -> bool:
    """Whether the edges that a solution needs may depend on the unknowns."""
    crossings = [event for event in study.model.system.events if event.crossing is not None]
    return bool(study.model.switches or crossings or _timing(study).any())


def _slope_by_difference(study: FitProblem, track: Trajectory, unknowns: Array, index: int) -> Array:
    """The derivative of the predictions by one of the `timing` unknowns."""
    span, here = study.model.system.span, predict(study, [track], unknowns)
    step = (
        _TIME_STEP
        * min(span[1] - span[0], max(abs(unknowns[index]), study.typical[index]))
        * np.eye(len(unknowns))[index]
    )
    ahead, behind = (
        predict(study, [solve(study, track.experiment, moved, _DIFFERENCE_ACCURACY, track)], moved)
        for moved in (unknowns + step, unknowns - step)
    )
    # An observation that the jump passes over changes on one side only, and by far more than any slope.
    forward, backward = ahead - here, here - behind
    passed = np.abs(forward - backward) > 1e-3 * np.abs(here).max()
    smaller = np.where(np.abs(forward) < np.abs(backward), forward, backward)
    return np.asarray(np.where(passed, smaller, (ahead - behind) / 2) / step[index])


def sensitivities(study: FitProblem, track: Trajectory, unknowns: Array) -> Array:
    """(cells, unknowns + 1): the derivatives of the predictions along exact solutions, and then the predictions."""
    table = tangent(study, track, track.piecewise, unknowns).predictions
    for index in np.flatnonzero(_timing(study) & (study.low < study.high)).tolist():
        table[:, index] = _slope_by_difference(study, track, unknowns, index)
    return table
