"""Errors of time: of the events, and of fronts that are too steep for the precision of the time axis.

Across such a front, the least error in its time is a large error in the values. So it is judged as a jump is: by its
time, and by the values on either side.
"""

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.saltation import guard_at_edge
from symode.training.collocation.scheme import Scheme

# A window lies on a front if it is shorter than these shares of both its time and the span. At the first, a few hundred
# rounding errors of the time change the values by a millionth.
_FRONT_OF_TIME = 3e-7
_FRONT_OF_SPAN = 1e-6


def front_length(scheme: Scheme, time: float) -> float:
    """Return the length below which a window at this time lies on a front."""
    first, last = scheme.model.system.span
    return min(_FRONT_OF_TIME * abs(time), _FRONT_OF_SPAN * (last - first))


def split_time_errors(
    scheme: Scheme, fine: PiecewiseSolution, parameters: Array, changes: Array
) -> tuple[Array, Array]:
    """Tell the errors of time from those of the values, in the step of the global error estimate.

    `fine` is the solution on halved windows, and `changes` (windows, nodes, jets, samples) is what the step subtracts
    from its jets: first for the residuals, then for each sample of rounding. Returns `changes` without the part that
    only shifts a front in time, and the errors of time (windows, samples) in units of time.
    """
    time_errors = np.zeros((len(changes), changes.shape[-1]))
    for window, junction in fine.junctions.items():
        time_errors[window, 0] = junction.time_error
        if junction.guard is not None and junction.events:
            guard = guard_at_edge(scheme, fine, window, parameters)
            misses = guard.gradient[: scheme.n_jets] @ changes[window - 1, -1]
            misses[0] -= guard.offset
            time_errors[window] += np.where(misses == 0, 0.0, np.abs(misses / guard.speed))

    fronts = _passed_fronts(scheme, fine)
    if fronts.any():
        of_states = changes[fronts, :, : scheme.n_states]
        shifts, along_flow = _shifts(scheme, fine, fronts, of_states)
        rest = of_states - along_flow
        changes = changes.copy()
        changes[fronts] = 0.0
        # A state that the shift explains is part of the jump. Any other is slow, and is judged as ever.
        changes[fronts, :, : scheme.n_states] = np.where(np.abs(rest) < np.abs(along_flow), 0.0, rest)
        time_errors[fronts] = np.maximum(time_errors[fronts], np.abs(shifts).max(1))
    return changes, time_errors


def _passed_fronts(scheme: Scheme, fine: PiecewiseSolution) -> Mask:
    """Mark the halved windows of the fronts that have a far side: a longer window, or an event. A blow-up has none."""
    lengths = 4 * np.abs(to_numpy(fine.half_widths).ravel())
    steep: Mask = lengths < [front_length(scheme, time) for time in fine.edges[1:].tolist()]
    if not steep.any():
        return steep
    # An instant belongs to the front that leads to it.
    for window in np.flatnonzero(lengths == 0):
        steep[window] = window > 0 and steep[window - 1]
    last_window = np.flatnonzero(lengths).max(initial=0)
    events = [window for window, junction in fine.junctions.items() if junction.events]
    last_side = max([np.flatnonzero(~steep).max(initial=0), *events])
    if last_side <= last_window:
        steep[last_side:] = False
    return steep


def _shifts(scheme: Scheme, fine: PiecewiseSolution, fronts: Mask, changes: Array) -> tuple[Array, Array]:
    """Explain the `changes` (fronts, nodes, states, samples) by a shift in time at each node.

    The shift minimises the sum of squares of what is left, each state over its size, and of itself over the span.
    Returns the shifts (fronts, nodes, samples) and the changes that they cause.
    """
    jets = to_numpy(fine.jets)
    first, last = scheme.model.system.span
    sizes = np.abs(jets[..., : scheme.n_states]).max((0, 1))
    sizes = np.where(sizes > 0, sizes, 1.0)[:, None]
    rates = jets[fronts].take(scheme.successor, 2)[..., None]
    products = (rates / sizes * changes / sizes).sum(2)
    squares = ((rates / sizes) ** 2).sum(2) + (last - first) ** -2.0
    shifts = products / squares
    return shifts, rates * shifts[:, :, None]
