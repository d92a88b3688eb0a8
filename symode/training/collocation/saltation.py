"""The linearised passage through a switch or an event."""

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
    """The state of the columns `x` under new modes, which may have moved a DAE's constraints."""
    point = np.append(x[: -len(modes)], modes)
    if not dynamics_of(scheme.model).absorb_impulse(point):
        raise Unsolvable(failures.SWITCH_BREAKS_CONSTRAINTS)
    return point[: scheme.n_states]


def saltation_map(scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> tuple[Array, Array]:
    """The state that this window should start from, and its derivatives by the columns at the end of the one before.

    Edges stay where they are. If the guard is not quite zero at one, the discontinuity comes a little earlier or later,
    and the state differs by that time times the jump in its rate (the saltation term).
    """
    junction, lowered, count = piecewise.junctions[window], scheme.lowered, scheme.n_states
    sampler = Sampler(scheme, piecewise.edges, np.array([window - 1, window - 1, window]), np.array([1, 1 - _STEP, -1]))
    x = sampler.columns(piecewise, parameters)
    if junction.event is None:
        states, derivatives = to_numpy(x)[:2, :count], np.eye(count, lowered.differentiate)
        if scheme.model.constraints and piecewise.modes is not None and piecewise.modes.size:
            states = states + (onto_constraints(scheme, to_numpy(x)[0], piecewise.modes[window]) - states[0])
    else:
        states, partials = map(to_numpy, lowered.jumps[junction.event].linearise(x[:2]))
        derivatives = partials[0]
    elapsed = sampler.times[0] - sampler.times[1]
    if junction.guard is None or not elapsed:
        return states[0], derivatives

    guards, slopes = (to_numpy(part)[:, junction.guard] for part in lowered.guard_block.linearise(x[:2]))
    stairs = junction.guard < len(scheme.model.switches) and scheme.model.switches[junction.guard].staircase
    offset, speed = guards[0] - (np.round(guards[0]) if stairs else 0), (guards[0] - guards[1]) / elapsed
    if not speed:
        return states[0], derivatives
    saltation = ((states[0] - states[1]) / elapsed - to_numpy(x)[2, scheme.successor]) / speed
    return states[0] - saltation * offset, derivatives - np.outer(saltation, slopes[0])
