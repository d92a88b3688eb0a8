"""Exact solutions for given unknowns, and how the data's predictions change along them."""

from typing import NamedTuple

import numpy as np

from symode.compiler.start import initial_jets
from symode.errors import Unsolvable
from symode.networks.network import Network
from symode.problem.system import Array, Experiment
from symode.training import mesh
from symode.training.boundary import _Boundary, _Curve
from symode.training.collocation import Chain, collocation
from symode.training.control import Accuracy
from symode.training.fitting.study import Study
from symode.training.fitting.tracks import Track
from symode.training.initial import MOST_WINDOWS, nodes_for
from symode.training.marching import March
from symode.training.solvers import factorise

# A trial that needs this many times the windows of the last solution, and this many more, is too far off to pursue.
_MORE_WINDOWS, _SPARE_WINDOWS = 4, 400
# The step of a central difference, relative to the span, and the accuracy of the two solutions.
_TIME_STEP, _DIFFERENCE_ACCURACY = 1e-6, 1e-11


def marches(study: Study) -> bool:
    return study.model.origin == study.model.system.span[0]


def solve(
    study: Study, experiment: Experiment, unknowns: Array, accuracy: float, near: Track | Network | None
) -> Track:
    """The solution as far as the data reach, to this local accuracy. Raises Unsolvable."""
    model, parameters = study.model, study.parameters(experiment, unknowns)
    windows = near.coupled.count if isinstance(near, Track) else len(study.values) if near is None else MOST_WINDOWS
    most = _SPARE_WINDOWS + _MORE_WINDOWS * windows
    if not marches(study):
        problem = _Boundary(model, study.budget)
        if isinstance(near, Track):
            start = _Curve(
                mesh.resample(problem.grid, mesh.shape_of(near.grid, near.chain), near.chain.edges), parameters
            )
        else:
            start = problem.first(parameters, near)
        curve = problem.settle(start, accuracy, most=most)
        if curve is None or not curve.resolved:
            raise Unsolvable("the boundary problem has no solution near the last one")
        return Track(problem.grid, curve.chain, experiment)

    grid, (start, end) = collocation(model, min(16, nodes_for(model, accuracy)), True), model.system.span
    last = max(series.times.max(initial=start) for series in experiment.series)
    span = start, last if last > start else end
    march = March(grid, parameters, initial_jets(model, parameters), span, Accuracy(accuracy, 1e-3))
    for _ in march.windows(study.budget):
        if len(march.states) > most:
            raise Unsolvable("the solution has far more detail than the data")
    if march.cause or march.time < last:
        raise Unsolvable(march.cause or "an event stops the solution before the last of the data")
    return Track(grid, march.chain(), experiment)


class Tangent(NamedTuple):
    """One Newton step onto the equations, and the derivatives along their solutions by the unknowns.

    Each array has a column for each unknown, and then one for the weights' step or for the predictions after it.
    """

    weights: Array
    predictions: Array


def tangent(study: Study, track: Track, chain: Chain, unknowns: Array) -> Tangent:
    parameters, size, count = study.parameters(track.experiment, unknowns), track.size, len(unknowns)
    rows = track.coupled.rows(chain, parameters)
    jacobian = rows.jacobian()
    solver = factorise(jacobian[:, :size], track.coupled.scales(chain, parameters)[:size])
    weights = -solver(np.column_stack([jacobian[:, size : size + count].toarray(), rows.values]))
    directions = np.vstack([weights, np.eye(len(parameters), count + 1) * (np.arange(count + 1) < count)])
    pieces = []
    for data in track.data(chain, parameters):
        pieces.append(data.jacobian() @ directions)
        pieces[-1][:, -1] += data.values
    return Tangent(weights, np.vstack(pieces))


def predict(study: Study, track: Track, unknowns: Array) -> Array:
    parameters = study.parameters(track.experiment, unknowns)
    return np.concatenate([rows.values for rows in track.data(track.chain, parameters)])


def timing(study: Study) -> Array:
    """Which unknowns move a jump in a way that the rows' Jacobians do not show: by an event's time, or by a delay."""
    system = study.model.system
    times = [time for event in system.events for time in (event.at, event.every) if time is not None]
    return study.among(times + [lag.delay for lag in system.lags])


def _slope_by_difference(study: Study, track: Track, unknowns: Array, index: int) -> Array:
    """The derivative of the predictions by one of the `timing` unknowns."""
    span, here = study.model.system.span, predict(study, track, unknowns)
    step = (
        _TIME_STEP
        * min(span[1] - span[0], max(abs(unknowns[index]), study.typical[index]))
        * np.eye(len(unknowns))[index]
    )
    ahead, behind = (
        predict(study, solve(study, track.experiment, moved, _DIFFERENCE_ACCURACY, track), moved)
        for moved in (unknowns + step, unknowns - step)
    )
    # An observation that the jump passes over changes on one side only, and by far more than any slope.
    forward, backward = ahead - here, here - behind
    passed = np.abs(forward - backward) > 1e-3 * np.abs(here).max()
    smaller = np.where(np.abs(forward) < np.abs(backward), forward, backward)
    return np.asarray(np.where(passed, smaller, (ahead - behind) / 2) / step[index])


def sensitivities(study: Study, track: Track, unknowns: Array) -> Array:
    """(cells, unknowns + 1): the derivatives of the predictions along exact solutions, and then the predictions."""
    table = tangent(study, track, track.chain, unknowns).predictions
    for index in np.flatnonzero(timing(study) & (study.low < study.high)):
        table[:, index] = _slope_by_difference(study, track, unknowns, index)
    return table
