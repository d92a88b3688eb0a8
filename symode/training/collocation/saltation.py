"""The linearised passage through a switch or an event."""

from typing import NamedTuple

import numpy as np

from symode import failures
from symode.compiler.runtime.dynamics import dynamics_of
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme

# The step in s over which rates at a window's end are taken; only first-order terms use them.
_STEP = 1e-4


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


def _around(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> tuple[Array, float]:
    """Return the columns (3, columns) at the end of the window before, a step short of it, and at this one's start.

    Returns the time between the first two as well.
    """
    windows = np.array([window - 1, window - 1, window])
    sampler = Sampler(scheme, piecewise.edges, windows, np.array([1, 1 - _STEP, -1]))
    elapsed = _STEP * float(piecewise.half_widths[window - 1])
    return to_numpy(sampler.columns(piecewise, parameters)), elapsed


def _guard(scheme: Scheme, index: int, x: Array, elapsed: float) -> GuardAtEdge:
    """Linearise a guard at the columns `x[0]`, which the solution reaches `elapsed` after `x[1]`."""
    values, gradients = (part[:, index] for part in scheme.lowered.guard_block.linearise(x[:2]))
    switches = scheme.model.switches
    level = np.round(values[0]) if index < len(switches) and switches[index].staircase else 0.0
    speed = (values[0] - values[1]) / elapsed if elapsed else np.float64(0.0)
    return GuardAtEdge(values[0] - level, speed, gradients[0])


def guard_at_edge(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> GuardAtEdge:
    """Linearise the guard of the junction at the start of `window`."""
    index = piecewise.junctions[window].guard
    assert index is not None
    return _guard(scheme, index, *_around(scheme, piecewise, window, parameters))


def _jumped(scheme: Scheme, events: tuple[int, ...], x: Array) -> tuple[Array, Array]:
    """Apply the jumps of `events` in turn to the columns `x`. Returns the states, and the derivatives of the first."""
    x = x.copy()
    derivatives = np.eye(scheme.n_states, scheme.lowered.differentiate)
    for event in events:
        x[:, : scheme.n_states], partials = scheme.lowered.jumps[event].linearise(x)
        derivatives = partials[0, :, : scheme.n_states] @ derivatives
        derivatives[:, scheme.n_states :] += partials[0, :, scheme.n_states :]
    return x[:, : scheme.n_states], derivatives


def saltation_map(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> tuple[Array, Array]:
    """Return the state that `window` should start from, and its derivatives by the columns at the last one's end.

    Edges stay where they are. If the guard is not quite zero at one, the discontinuity comes a little earlier or later,
    and the state differs by that time times the jump in its rate (the saltation term). The shapes are (states,) and
    (states, jets + lags + parameters).
    """
    junction = piecewise.junctions[window]
    x, elapsed = _around(scheme, piecewise, window, parameters)
    if not junction.events:
        states = x[:2, : scheme.n_states]
        derivatives = np.eye(scheme.n_states, scheme.lowered.differentiate)
        if scheme.model.constraints and piecewise.modes is not None and piecewise.modes.size:
            states = states + (onto_constraints(scheme, x[0], piecewise.modes[window]) - states[0])
    else:
        states, derivatives = _jumped(scheme, junction.events, x[:2])
    if junction.guard is None or not elapsed:
        return states[0], derivatives

    guard = _guard(scheme, junction.guard, x, elapsed)
    if not guard.speed:
        return states[0], derivatives
    rate_jump = (states[0] - states[1]) / elapsed - x[2, scheme.successor]
    saltation = rate_jump / guard.speed
    return states[0] - saltation * guard.offset, derivatives - np.outer(saltation, guard.gradient)
