"""Marching until an orbit comes back to where it has been."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symode.compiler.analysis.probes import stated_values, time_of
from symode.compiler.analysis.time_scales import time_scale
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.scheme import Scheme, scheme_for
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March
from symode.training.outcome import Budget

# An orbit has closed if it misses its start by the first share of its extent, and is worth trying within the second.
CLOSED = 2e-3
_NEARLY_CLOSED = 0.3
_MOST_UNCLOSED = 4
# A state that varies by less than this share of its size is at rest.
AT_REST = 1e-6
# A state whose extent has shrunk this much more than the others', as one that decays on the cycle, counts no further.
_LEAST_EXTENT = 1e-3
# A march is looked at after this many windows, and whenever their count has doubled, up to the second number.
_FIRST_WINDOWS = 4
_MOST_WINDOWS = 512
# A march may last this many spans, so that a period may start far too short.
_SPANS = 1e12
_NODES = 16
_ACCURACY = Accuracy(1e-6, 1e-3)
# Marches start at these multiples of the size that the conditions suggest.
_AMPLITUDES = (1.0, 10.0, 0.1, 1e3, 1e-3)
_SUBDIVISIONS = 4


class Loop(NamedTuple):
    """Over the `period` from `start` on, the `network` nearly closes: it misses by this share of its extent."""

    network: Network
    start: float
    period: float
    miss: float


def resolving_times(network: Network) -> Array:
    """Return increasing times between which a network's curve is nearly straight."""
    times = network.sample_times()
    assert times is not None
    return np.interp(
        np.arange(_SUBDIVISIONS * (len(times) - 1) + 1) / _SUBDIVISIONS, range(len(times)), to_numpy(times)
    )


def loops(scheme: Scheme, network: Network, times: Array) -> list[Loop]:
    """List the returns of a curve to its state at the first of the `times`, which lead away from it in order.

    A return is a crossing, in the same sense, of the plane through that state and across the flow (a Poincare section).
    """
    shape = mesh.shape_along(scheme, network)
    jets = to_numpy(shape(times))
    states = jets[:, : scheme.n_states]
    extents = np.maximum.accumulate(states) - np.minimum.accumulate(states)
    whole = extents[-1] + np.finfo(float).tiny
    shares = (extents / whole).max(1, keepdims=True)
    floored = np.maximum(extents, _LEAST_EXTENT * shares * whole) + np.finfo(float).tiny
    scales = floored[len(times) // 2]
    heights = (states - states[0]) / scales @ (jets[0, scheme.successor] / scales) * np.sign(times[-1] - times[0])
    before = np.flatnonzero((heights[:-1] < 0) & (heights[1:] >= 0))
    before = before[(extents[before] > AT_REST * np.abs(states[0])).any(1)]
    if not len(before):
        return []
    crossings = times[before] + np.diff(times)[before] * heights[before] / -np.diff(heights)[before]
    gaps = np.abs(to_numpy(shape(crossings))[:, : scheme.n_states] - states[0])
    misses = (gaps / floored[before]).max(1)
    pairs = zip(crossings.tolist(), misses.tolist(), strict=True)
    return [Loop(network, min(times[0], time), abs(time - times[0]), miss) for time, miss in pairs]


def marched_loops(model: Model, parameters: Array, budget: Budget) -> Iterator[Loop]:
    """March from one state after another, and yield the loops that close; at the end, also those that nearly do.

    Marching backward finds an unstable cycle in the plane.
    """
    if model.constraints:
        return
    scheme = scheme_for(model, _NODES, True)
    origin, end = model.system.span
    unclosed = []
    for start in _starting_jets(model, parameters):
        for direction in (1, -1):
            span = origin, origin + direction * _SPANS * (end - origin)
            loop = _march_to_loop(March(scheme, parameters, start, span, _ACCURACY), budget)
            if loop and loop.miss <= CLOSED:
                yield loop
            elif loop:
                unclosed.append(loop)
    yield from sorted(unclosed, key=lambda loop: loop.miss)[:_MOST_UNCLOSED]


def _starting_jets(model: Model, parameters: Array) -> Iterator[Array]:
    """Yield jets to march from: the user's guess, and then the stated values with others of several sizes."""
    system = model.system
    layout = model.layout
    dynamics = dynamics_of(model)
    at_start = [condition for condition in system.conditions if time_of(condition) == system.span[0]]
    stated = {layout.column[s]: v for s, v in stated_values(system, at_start, parameters).items() if s in model.states}
    values = [abs(value) for column, value in stated.items() if value and column in layout.values]
    scale = time_scale(model, parameters, system.span[0], 1.0) or 1.0
    sizes = np.linspace(0.9, 0.6, len(model.orders))[layout.variable_of] / scale**layout.order_of
    amplitudes = _AMPLITUDES[:1] if not model.switches and dynamics.equations.linear_in(model.jets) else _AMPLITUDES
    starts = [amplitude * max(values, default=1.0) * sizes for amplitude in amplitudes]
    for start in starts:
        start[list(stated)] = list(stated.values())

    x = dynamics.point(system.span[0], parameters)
    if system.guesses:
        columns, guesses = dynamics.guesses
        starts.insert(0, starts[0].copy())
        starts[0][columns] = guesses(x)
    for jets in dict.fromkeys(map(tuple, starts)):
        x[layout.jets] = jets
        dynamics.settle(x)
        if np.isfinite(x).all():
            yield x[layout.jets].copy()


def _march_to_loop(march: March, budget: Budget) -> Loop | None:
    """Return the shortest loop that closes, or else the one that came nearest to it."""
    due = _FIRST_WINDOWS
    best = None
    for _ in march.windows(budget):
        if len(march.states) < due:
            continue
        network = march.scheme.network([march.piecewise()])
        times = resolving_times(network)
        for loop in loops(march.scheme, network, times[::-1].copy() if march.end > march.edges[0] else times):
            if loop.miss <= CLOSED:
                return loop
            if loop.miss < (best.miss / 2 if best else _NEARLY_CLOSED):
                best = loop
        due *= 2
        if due > _MOST_WINDOWS:
            break
    if failure := budget.spent():
        raise Unsolvable(failure)
    return best
