"""The absolute tolerances of an integration, as the size of each state down to which its error is relative."""

import numpy as np
from numpy.typing import NDArray

from symode.compiler.layout import Indices
from symode.compiler.runtime.dynamics import Dynamics
from symode.norm import ErrorNorm
from symode.reference.difference import given_norm, peaks
from symode.reference.events import Events
from symode.reference.result import Guess
from symode.reference.trajectory import Trajectory
from symode.system.records import Array

# A scale that makes errors relative at any size, and still leaves room for the tolerance within a double.
PURELY_RELATIVE = 1e-280

# Errors are relative down to this fraction of a state's size.
_RELATIVE_DOWN_TO = 1e-2
# A state that starts at zero is taken to have this fraction of the size of the smallest that does not.
_FROM_ZERO = 1e-6
# A guess shows its size at about so many times.
_GUESSED_TIMES = 50
# A derivative that changes its variable by less than this share over the span is noise.
_NEGLIGIBLE = 1e-13
# A state has decayed once it has been below this fraction of its scale in this many steps.
_DECAYED = 1e-2
_DECAYED_STEPS = 3
# A rate is probed at so many points of a solve.
_PROBES = 4


def scale_from_zero(states: Array) -> float:
    """Choose the scale for a state that is zero, from the others (states,)."""
    return max(_FROM_ZERO * float(min(np.abs(states[states != 0]), default=1.0)), PURELY_RELATIVE)


def initial_scales(events: Events, origin: Array) -> Array:
    """Choose the scales (states,) for a first solve from the point `origin` (columns,)."""
    sizes = np.abs(origin[events.dynamics.layout.states])
    scales = np.where(sizes > 0, _RELATIVE_DOWN_TO * sizes, scale_from_zero(sizes))
    # A state under a root reaches zero in a finite time, but flatly: an event there is timed by its smallest values.
    scales[list(events.root_states.values())] = PURELY_RELATIVE
    return scales


def guessed_scales(dynamics: Dynamics, origin: Array, scales: Array, guess: Guess, times: Array) -> Array:
    """Raise the scales (states,) of states that start at zero, to suit the sizes that a guess has at some `times`.

    LSODA may never lengthen its first step if one state's tolerance is far below that of another which it follows.
    """
    layout = dynamics.layout
    scales = scales.copy()
    from_zero = np.flatnonzero((origin[layout.states] == 0) & (scales > PURELY_RELATIVE))
    for order in set(layout.order_of[from_zero].tolist()):
        states = from_zero[layout.order_of[from_zero] == order]
        sizes = peaks(guess(times[:: 1 + len(times) // _GUESSED_TIMES], order))[layout.variable_of[states]]
        scales[states] = np.maximum(_RELATIVE_DOWN_TO * sizes, scales[states])
    return scales


def fitted_scales(trajectory: Trajectory, scales: Array, norm: ErrorNorm | None) -> Array:
    """Lower the scales (states,) to suit the sizes that a solve found, but not for states that are only noise."""
    layout = trajectory.dynamics.layout
    sizes = peaks(trajectory.step_points[layout.jets])
    variable_sizes = sizes[layout.values]
    at_zero = given_norm(norm, variable_sizes).stays_at_zero(variable_sizes)
    changes = sizes * (trajectory.last - trajectory.first) ** layout.order_of
    has_size = ~at_zero[layout.variable_of] & (changes > _NEGLIGIBLE * variable_sizes[layout.variable_of])
    lowered = np.clip(_RELATIVE_DOWN_TO * sizes[layout.states], PURELY_RELATIVE, scales)
    return np.where(has_size[layout.states], lowered, scales)


def decayed_states(trajectory: Trajectory, scales: Array) -> NDArray[np.bool_]:
    """Find the states (states,) that fall from above their scale to far below it, where they lose their digits."""
    sizes = np.abs(trajectory.step_points[trajectory.dynamics.layout.states])
    large = sizes > scales[:, None]
    # Marching goes away from the origin, which may be anywhere in the span.
    origin = np.searchsorted(trajectory.starts, trajectory.dynamics.model.origin or 0.0)
    was_large = np.hstack(
        [
            np.logical_or.accumulate(large[:, :origin][:, ::-1], axis=1)[:, ::-1],
            np.logical_or.accumulate(large[:, origin:], axis=1),
        ]
    )
    small = was_large & (sizes < _DECAYED * scales[:, None])
    return np.asarray(small.sum(axis=1) >= _DECAYED_STEPS)


def regrowing_states(trajectory: Trajectory, scales: Array) -> NDArray[np.bool_]:
    """Find the states (states,) that grow in proportion to themselves from below their scale, as in an epidemic."""
    dynamics = trajectory.dynamics
    layout = dynamics.layout
    points = trajectory.step_points
    values = points[layout.states]
    small = (np.abs(values) < scales[:, None]) & (values[:, :1] != 0)
    if dynamics.explicit is None or not small.any():
        return np.zeros(len(scales), dtype=bool)
    small &= _has_no_source(dynamics, points, np.flatnonzero(small.any(axis=1)))[:, None]
    is_examined = small.any(axis=0)
    examined = points[:, is_examined]
    dynamics.solve(examined)
    grows = np.sign(examined[layout.rates]) * np.sign(examined[layout.states]) > 0
    return np.asarray((small[:, is_examined] & grows).any(axis=1))


def _has_no_source(dynamics: Dynamics, points: Array, candidates: Indices) -> NDArray[np.bool_]:
    """Mark the candidates among the states (states,) whose rate is zero wherever they are, near points (columns, n)."""
    layout = dynamics.layout
    chosen = points[:, np.linspace(0, points.shape[1] - 1, _PROBES).astype(int)]
    # (columns, candidates, probes). In the last probe no other state is zero, which could hide a source.
    probes = np.repeat(chosen[:, None], len(candidates), axis=1)
    sizes = peaks(points[layout.states])
    probes[layout.states, :, -1] = (sizes * np.random.default_rng(0).uniform(0.5, 1, len(sizes)))[:, None]
    each = np.arange(len(candidates))
    probes[candidates, each] = 0.0
    dynamics.solve(probes.reshape(len(points), -1))
    has_none = np.zeros(len(sizes), dtype=bool)
    has_none[candidates] = ~(np.abs(probes[layout.rates[candidates], each]) > 0).any(axis=1)
    return has_none
