"""The switches and pulses that a whole mesh must resolve, where its windows are trained together."""

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation.mesh import SHORTEST
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.events import chebyshev
from symode.training.events.features import AT_END, WindowScan, pulse_suspects

# A switch's argument is resolved when its series ends this small.
_RESOLVED = 1e-6
# A cut beyond this position leaves nearly all of its window, which is then halved too.
_NEAR_END = 0.9
# A staircase yields at most this many edges in a window, in one round.
_LEVELS_AT_ONCE = 100


def mesh_breakpoints(
    scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array, tolerance: float
) -> tuple[Array, Mask]:
    """Find the switches and missed pulses inside windows: their times, and the windows that are too long to tell."""
    lowered = scheme.lowered
    switches = lowered.mesh_switches[0]
    times: list[float] = []
    too_long = _unresolved_integrands(scheme, piecewise, parameters, tolerance)
    if not (lowered.pulses or switches):
        return np.array(times), too_long

    for window in range(len(piecewise.states)):
        scan = WindowScan(scheme, piecewise, window, parameters)
        if lowered.pulses:
            position = scan.pulse(pulse_suspects(scheme, scan.columns.numpy()), approach_poles=False)
            if position is not None:
                too_long[window] |= abs(position) > _NEAR_END
                if abs(position) <= AT_END:
                    times.append(scan.time(position))
        if switches:
            positions, unresolved = _switch_positions(scan, tolerance)
            times += map(scan.time, positions)
            too_long[window] |= unresolved
    return np.array(times), too_long


def _unresolved_integrands(scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array, tolerance: float) -> Mask:
    """Tell which windows are too long for the quadrature of a condition's integral."""
    count = len(piecewise.states)
    unresolved = np.zeros(count, dtype=bool)
    if not scheme.lowered.integrands:
        return unresolved
    columns = Sampler.nodes(scheme, piecewise.edges).columns(piecewise, parameters)
    for integrand in scheme.lowered.integrand_blocks:
        contributions = to_numpy(integrand(columns).view(count, -1) * piecewise.half_widths[:, 0])
        errors = np.abs(contributions @ to_numpy(scheme.basis.weakest).T).max(1)
        unresolved |= errors > tolerance * np.abs(contributions).sum()
    return unresolved


def _switch_positions(scan: WindowScan, tolerance: float) -> tuple[list[float], bool]:
    """Find where switches' arguments pass their levels, away from the ends; and whether one varies too fast to tell."""
    switches, arguments = scan.scheme.lowered.mesh_switches
    modes = [switch.mode for switch in switches]
    span = scan.piecewise.edges[-1] - scan.piecewise.edges[0]
    # A switch this near to an end, as a position, is on that edge already.
    margin = max(tolerance * span / (scan.time(1) - scan.time(-1)), SHORTEST)
    worth_halving = margin < _RESOLVED**0.5

    found: list[float] = []
    unresolved = False
    for switch, values, series in zip(switches, *scan.expand(arguments), strict=True):
        # An argument with inner modes jumps at their switches, which become edges first.
        if not np.isfinite(series).all() or (found and switch.argument.has(*modes)):
            continue
        if worth_halving and np.abs(series[-4:]).max() > _RESOLVED * np.abs(values).max():
            unresolved = True
        for level in _levels(values) if switch.staircase else [0.0]:
            roots = chebyshev.zeros(chebyshev.minus(series, level))
            found += roots[np.abs(roots) < 1 - margin].tolist()
    return found, unresolved


def _levels(values: Array) -> list[float]:
    """List the first whole numbers that a staircase's argument may pass."""
    lowest = np.floor(values.min())
    highest = min(np.ceil(values.max()), lowest + _LEVELS_AT_ONCE)
    return list(np.arange(lowest, highest + 1).tolist())
