"""The linearised passage through a switch or an event."""

import numpy as np

from symode.compiler.dynamics import dynamics_of
from symode.errors import Unsolvable
from symode.problem.system import Array
from symode.training.chains.collocation import Chain, Collocation, host
from symode.training.chains.sampling import Sampler

# The step in s over which rates at a window's end are taken; only first-order terms use them.
_STEP = 1e-4


def onto_constraints(grid: Collocation, x: Array, modes: Array) -> Array:
    """The state of the columns `x` under new modes, which may have moved a DAE's constraints."""
    point = np.append(x[: -len(modes)], modes)
    if not dynamics_of(grid.model).absorb_impulse(point):
        raise Unsolvable("a switch moves an algebraic equation to where the variables cannot follow; smooth the switch")
    return point[: grid.n_states]


def passage(grid: Collocation, chain: Chain, window: int, parameters: Array) -> tuple[Array, Array]:
    """The state that this window should start from, and its derivatives by the columns at the end of the one before.

    Edges stay where they are. If the guard is not quite zero at one, the discontinuity comes a little earlier or later,
    and the state differs by that time times the jump in its rate (the saltation term).
    """
    junction, lowered, count = chain.junctions[window], grid.lowered, grid.n_states
    sampler = Sampler(grid, chain.edges, np.array([window - 1, window - 1, window]), np.array([1, 1 - _STEP, -1]))
    x = sampler.columns(chain, parameters)
    if junction.event is None:
        states, derivatives = host(x)[:2, :count], np.eye(count, lowered.differentiate)
        if grid.model.constraints and chain.modes is not None and chain.modes.size:
            states = states + (onto_constraints(grid, host(x)[0], chain.modes[window]) - states[0])
    else:
        states, partials = map(host, lowered.jumps[junction.event].linearise(x[:2]))
        derivatives = partials[0]
    elapsed = sampler.times[0] - sampler.times[1]
    if junction.guard is None or not elapsed:
        return states[0], derivatives

    guards, slopes = (host(part)[:, junction.guard] for part in lowered.guard_block.linearise(x[:2]))
    stairs = junction.guard < len(grid.model.switches) and grid.model.switches[junction.guard].staircase
    offset, speed = guards[0] - (np.round(guards[0]) if stairs else 0), (guards[0] - guards[1]) / elapsed
    if not speed:
        return states[0], derivatives
    saltation = ((states[0] - states[1]) / elapsed - host(x)[2, grid.successor]) / speed
    return states[0] - saltation * offset, derivatives - np.outer(saltation, slopes[0])
