"""The linearised passage through a switch or an event."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from symode import failures
from symode.compiler.runtime.dynamics import dynamics_of
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import EPS, to_numpy
from symode.training.collocation.piecewise import Junction, PiecewiseSolution
from symode.training.collocation.sampling import EdgeSampler, Sampler
from symode.training.collocation.scheme import Scheme

# The step in s over which rates at a window's end are taken. In a sliver it spans this many roundings of the time.
_STEP = 1e-4
_ROUNDINGS = 64


def onto_constraints(scheme: Scheme, x: Array, modes: Array) -> Array:
    """Return the state of the columns `x` (columns,) under new modes, which may have moved a DAE's constraints."""
    point = np.append(x[: -len(modes)], modes)
    if not dynamics_of(scheme.model).absorb_impulse(point):
        raise Unsolvable(failures.SWITCH_BREAKS_CONSTRAINTS)
    return point[: scheme.n_states]


class GuardAtEdge(NamedTuple):
    """The guard that sets the time of a junction, at the end of the window before it."""

    # How far it is from its level.
    offset: float
    # Its rate of change along the solution.
    speed: float
    # Its partial derivatives by the jets, lags and parameters.
    gradient: Array


class Edge:
    """The solution on both sides of the edge at the start of a window.

    Attributes:
        before: (3, columns) The columns at the end of the last window, and one and two steps short of it. All three
            have the states of the end, whose rates are known exactly; the other columns' rates are differences.
        after: (columns,) Those at the start of this window.
        elapsed: The time of two steps; zero after a window of no length.
    """

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> None:
        windows = np.array([window - 1, window - 1, window - 1, window])
        half_width = float(piecewise.half_widths[window - 1])
        step = float(np.clip(_ROUNDINGS * EPS * abs(piecewise.edges[window] / (half_width or 1)), _STEP, 0.5))
        sampler = Sampler(scheme, piecewise.edges, windows, np.array([1, 1 - step, 1 - 2 * step, -1]))
        x = to_numpy(sampler.columns(piecewise, parameters))
        x[1:3, : scheme.n_states] = x[0, : scheme.n_states]
        self.scheme = scheme
        self.before = x[:3]
        self.after = x[3]
        self.elapsed = 2 * step * half_width
        # The times are rounded, and a function of time with them.
        on_the_clock = float(_backward_difference(sampler.times))
        if abs(on_the_clock - self.elapsed) < abs(self.elapsed) / 2:
            self.elapsed = on_the_clock

    def rate(self, values: Array, gradients: Array) -> Array:
        """Differentiate in time what has `values` (3, ...) at `before`, and `gradients` (..., columns) at the end."""
        if not self.elapsed:
            return np.zeros(values.shape[1:])
        through_states = gradients[..., : self.scheme.n_states] @ self.before[0, self.scheme.successor]
        return np.asarray(through_states + _backward_difference(values) / self.elapsed)

    def guard(self, index: int) -> GuardAtEdge:
        """Linearise the guard with this index."""
        values, gradients = (part[:, index] for part in self.scheme.lowered.guard_block.linearise(self.before))
        switches = self.scheme.model.switches
        level = np.round(values[0]) if index < len(switches) and switches[index].staircase else 0.0
        return GuardAtEdge(values[0] - level, np.float64(self.rate(values, gradients[0])), gradients[0])


def _backward_difference(values: Array) -> Array:
    """Return the slope at the first of three points that go back in time, times two steps. It is of second order."""
    return np.asarray(4 * (values[0] - values[1]) - (values[0] - values[2]))


def guard_at_edge(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> GuardAtEdge:
    """Linearise the guard of the junction at the start of `window`."""
    index = piecewise.junctions[window].guard
    assert index is not None
    return Edge(scheme, piecewise, window, parameters).guard(index)


def _jumped(scheme: Scheme, events: tuple[int, ...], x: Array) -> tuple[Array, Array]:
    """Apply the jumps of `events` in turn to the columns `x`. Returns the states, and the derivatives of the first."""
    x = x.copy()
    derivatives = np.eye(scheme.n_states, scheme.lowered.differentiate)
    for event in events:
        x[:, : scheme.n_states], partials = scheme.lowered.jumps[event].linearise(x)
        derivatives = partials[0, :, : scheme.n_states] @ derivatives
        derivatives[:, scheme.n_states :] += partials[0, :, scheme.n_states :]
    return x[:, : scheme.n_states], derivatives


def reads_the_time(scheme: Scheme, events: Iterable[int]) -> bool:
    """Tell whether a jump of these events holds the time or a lag, which a window has only just before its end."""
    system = scheme.model.system
    timed = {system.time, *(lag.symbol for lag in system.lags)}
    changes = (change for event in events for change in system.events[event].changes.values())
    return any(not timed.isdisjoint(change.free_symbols) for change in changes)


def at_the_instant(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array, x: Array) -> Array:
    """Return the columns `x` (points, columns) with the time and the lags of the very end of a window."""
    layout = scheme.model.layout
    own = np.r_[layout.lags, layout.time]
    x = x.copy()
    x[:, own] = to_numpy(EdgeSampler(scheme, piecewise.edges, window).columns(piecewise, parameters))[:, own]
    return x


class Passage(NamedTuple):
    """The passage through an edge whose time is held fixed."""

    # (states,): what the window after it should start from.
    state: Array
    # (states, jets + lags + parameters): the derivatives of that by the columns at the end of the window before.
    derivatives: Array
    # (states,): what the state gains for each unit of time by which the discontinuity comes later.
    rate_jump: Array


def _passage(edge: Edge, piecewise: PiecewiseSolution, window: int, parameters: Array) -> Passage:
    scheme = edge.scheme
    events = piecewise.junctions.get(window, Junction()).events
    states, derivatives = _jumped(scheme, events, edge.before)
    rate_jump = edge.rate(states, derivatives) - edge.after[scheme.successor]
    state = states[0]
    if reads_the_time(scheme, events):
        instant = at_the_instant(scheme, piecewise, window - 1, parameters, edge.before[:1])
        (state,), derivatives = _jumped(scheme, events, instant)
    if not events and scheme.model.constraints and piecewise.modes is not None and piecewise.modes.size:
        state = onto_constraints(scheme, edge.before[0], piecewise.modes[window])
    return Passage(state, derivatives, rate_jump)


def passage(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> Passage:
    """Linearise the passage into `window`, which need not have a junction."""
    return _passage(Edge(scheme, piecewise, window, parameters), piecewise, window, parameters)


def saltation_map(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> tuple[Array, Array]:
    """Return the state that `window` should start from, and its derivatives by the columns at the last one's end.

    Edges stay where they are. If the guard is not quite zero at one, the discontinuity comes a little earlier or later,
    and the state differs by that time times the jump in its rate (the saltation term). The shapes are (states,) and
    (states, jets + lags + parameters).
    """
    edge = Edge(scheme, piecewise, window, parameters)
    state, derivatives, rate_jump = _passage(edge, piecewise, window, parameters)
    index = piecewise.junctions[window].guard
    guard = None if index is None else edge.guard(index)
    if guard is None or not guard.speed:
        return state, derivatives
    saltation = rate_jump / guard.speed
    return state - saltation * guard.offset, derivatives - np.outer(saltation, guard.gradient)
