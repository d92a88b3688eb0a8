"""Whether a guard that is flat in a window, and on its level, stays there."""

import numpy as np

from symode.training.arrays import to_numpy
from symode.training.events.features import WindowScan
from symode.training.events.guards import PRECISION, Guards
from symode.training.events.triggers import AT_LEVEL
from symode.training.events.zeros import Trace

# A guard rests if, at its speed, it would not leave its slack in this share of the span.
_REST = 1e-3


def is_constant(guards: Guards, scan: WindowScan, index: int, trace: Trace, level: float) -> bool:
    """Tell whether a guard is exactly on its level whatever the state, as on the plateau of an input or a limit."""
    scheme = guards.scheme
    start, end = scan.time(-1), scan.time(1)
    if (trace.samples != level).any() or abs(end - start) < PRECISION * abs(end):
        return False
    gradients = scheme.lowered.guard_block.linearise(to_numpy(scan.columns))[1]
    return not gradients[:, index, : scheme.model.layout.lags.stop].any()


def rests(guards: Guards, scan: WindowScan, index: int, trace: Trace) -> bool:
    """Tell whether a guard that is flat in this window would be so in a long one."""
    scheme = guards.scheme
    x = to_numpy(scan.columns)[-1:]
    gradient = scheme.lowered.guard_block.linearise(x)[1][0, index, : scheme.n_states]
    first, last = scheme.model.system.span
    travel = abs(gradient @ x[0, scheme.successor]) * _REST * (last - first)
    return not travel > trace.slack + PRECISION * guards.peaks[index]


def stops_itself(guards: Guards, scan: WindowScan, index: int, trace: Trace) -> bool:
    """Tell whether a switch has stopped its own argument, as in s' = -(s > 0), and would not move it from the level."""
    scheme, latches = guards.scheme, guards.latches
    is_latch = any(slide.latch == index for slide in latches.slides)
    if np.ptp(trace.samples) or is_latch or latches.held(guards.sides):
        return False
    x = scan.columns[-1:].repeat(2, 1)
    x[1, scheme.model.layout.modes.start + index] = AT_LEVEL
    (beyond, on_level), gradients = map(to_numpy, scheme.lowered.equations.linearise(x))
    own_states = scheme.lowered.guard_uses[index, : scheme.n_states]
    # The equations that give the rates of those states.
    driving = gradients[0][:, scheme.successor][:, own_states].any(1)
    return bool(own_states.any() and np.array_equal(beyond[driving], on_level[driving]))
