"""Following a guard as it nears its level, to tell whether it ever gets there, and when.

A guard may decay toward zero for ever, or reach a degenerate zero without crossing it, as a draining tank does. An
error that is small beside the variables can make one look like the other. So windows keep each guard accurate relative
to its distance from the level, and a zero that is not crossed is found by extrapolation.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.scheme import Scheme
from symode.training.events.guards import ROUNDING, Guards
from symode.training.events.triggers import ABOVE, BELOW
from symode.training.ivp.stepper import Step

# However little it moves the time of a zero, a guard's local error stays below this share of the guard.
_LOOSEST = 1e-4
# A guard has arrived once the time left is lost in rounding and it is within this share of the tolerance of its level.
_ARRIVED = 0.01
# In multiples of a guard's rounding error: above the first it can be extrapolated; below the second that is soon over,
# and the march makes for the time that was forecast.
_RELIABLE = 1e6
_FADING = 1e10
# A guard this much smaller than it has been may be near a degenerate zero.
_NEAR = 0.01
# The forecast of a time is given this many times the difference of two estimates as its error.
_SAFETY = 3.0
# A forecast needs this many nodes. If it recedes by this share of the time that passes, the guard never arrives.
_FEWEST_NODES = 4
_RECEDING = 0.7
# The argument of a root falls if it shrinks to this share in one window.
_FALLING = 0.9


def extrapolate_zero(times: Array, values: Array, speeds: Array) -> tuple[float, float]:
    """Return the time at which a guard will reach zero, and the error of that; infinite if it will not.

    Near a zero of any order p, g/g' is the straight line (t - zero)/p (Schröder's method). Its zero is found from each
    half of the samples. If the guard only decays, the second lies later than the first by about the time between.
    """
    chosen = [0, len(times) // 2, len(times) - 1]
    times, ratios = times[chosen], values[chosen] / speeds[chosen]
    if not ratios[0] < ratios[1] < ratios[2] < 0:
        return math.inf, math.inf
    first, second = times[1:] - ratios[1:] * np.diff(times) / np.diff(ratios)
    error = abs(second - first)
    return (second, error) if error < _RECEDING * (times[2] - times[0]) / 2 else (math.inf, math.inf)


class Arrival(NamedTuple):
    """The time at which a guard will reach its level."""

    time: float
    # The error of that time; zero if the guard can be followed all the way.
    error: float
    # The guard is on its level if it is no further from it than this.
    within: float


class Approach:
    """The accuracy that the `followed` guards need, and their forecast arrivals.

    They are those of the triggers, and of the switches that a root could bring to rest on their level.
    """

    def __init__(self, scheme: Scheme, guards: Guards, tolerance: float, origin: float) -> None:
        self.scheme = scheme
        self.guards = guards
        self.tolerance = tolerance
        self.origin = origin
        self.arrivals: dict[int, Arrival] = {}
        self.followed = [*scheme.lowered.root_switches, *range(guards.n_switches, len(guards.sides))]

    def _watched(self) -> list[int]:
        """Return the followed guards that are off their level."""
        sides = self.guards.sides
        return [i for i in self.followed if sides[i] in (BELOW, ABOVE)]

    def floors(self, x: Array) -> Array:
        """Return the change (outputs,) in each output that takes a guard to its level from the columns `x`.

        Training must not treat a smaller change than that as negligible.
        """
        watched = [index for index in self._watched() if not self.guards.visited[index]]
        values, gradients = self.scheme.lowered.guard_block.linearise(x)
        changes = (np.abs(values[0, watched, None]) + TINY) / np.abs(gradients[0, watched][:, self.scheme.outputs])
        return np.asarray(np.fmin.reduce(changes, initial=np.inf))

    def error_ratio(self, x: Array, local_errors: Array, end: float, length: float) -> float:
        """Return the largest local error of a guard over what is allowed, in a window with the columns `x`.

        `local_errors` (outputs,) are those above the noise. An error is allowed if it is small beside the guard at the
        window's end, or would only move a zero there by a small share of the time covered.
        """
        scheme = self.scheme
        watched = self._watched()
        values, gradients = (part[0, watched] for part in scheme.lowered.guard_block.linearise(x[-1:]))
        errors = np.abs(gradients[:, scheme.outputs]) @ np.maximum(local_errors, 0.0)
        if not errors.any():
            return 0.0
        sizes = np.abs(values)
        speeds = np.abs(self._speeds(x[-_FEWEST_NODES:], length / 2 * scheme.basis.nodes[-_FEWEST_NODES:])[-1, watched])
        allowed = np.minimum(
            self.tolerance * (sizes + speeds * (abs(end - self.origin) + abs(length))),
            _LOOSEST * (sizes + speeds * abs(length)),
        )
        rounding = ROUNDING * (np.abs(gradients[:, : scheme.n_jets]) @ np.abs(x[-1, : scheme.n_jets])) + TINY
        return float(np.fmax.reduce(errors / (allowed + rounding), initial=0.0))

    def observe(self, x: Array, step: Step, resolution: float) -> None:
        """Update the arrivals from a window just accepted, given the `resolution` of the time axis."""
        scheme = self.scheme
        values, magnitudes = scheme.lowered.guard_block.with_magnitudes(x)
        times = step.length / 2 * (scheme.basis.nodes - 1)
        for index in self._watched():
            size = abs(values[-1, index])
            rounding = ROUNDING * magnitudes[-1, index] + TINY
            noise = _RELIABLE * rounding
            reliable = np.logical_and.accumulate(np.abs(values[:, index]) > noise)
            if reliable.all():
                self.arrivals.pop(index, None)
            if size > _NEAR * self.guards.peaks[index] or np.count_nonzero(reliable) < _FEWEST_NODES:
                continue
            speeds = self._speeds(x, times)[:, index]
            remaining, error = extrapolate_zero(times[reliable], values[reliable, index], speeds[reliable])
            if not error < math.inf:
                continue
            if remaining <= resolution and noise < size <= _ARRIVED * self.tolerance * self.guards.peaks[index]:
                self.arrivals[index] = Arrival(step.end, 0.0, size)
            elif size < _FADING * rounding and self._root_vanishes(x):
                # The linearised error of the time cannot be had from a guard that is lost in rounding.
                error = _SAFETY * error + max(-remaining, 0.0) + self.tolerance * abs(step.end - self.origin)
                self.arrivals[index] = Arrival(step.end + remaining, error, noise)

    def _speeds(self, x: Array, times: Array) -> Array:
        """Return the guards' rates of change (points, guards) at the columns `x`, which the solution has at `times`.

        Toward a degenerate zero a speed vanishes, so it is taken from the equations wherever they give it.
        """
        scheme = self.scheme
        values, gradients = scheme.lowered.guard_block.linearise(x)
        exact = np.vecdot(gradients[..., : scheme.n_states], x[:, None, scheme.successor])
        if scheme.lowered.guard_of_state.all():
            return np.asarray(exact)
        # It is slow to import, and few guards need it.
        from scipy.interpolate import CubicSpline

        interpolated = CubicSpline(times, np.nan_to_num(values))(times, 1)
        return np.asarray(np.where(scheme.lowered.guard_of_state, exact, interpolated))

    def _root_vanishes(self, x: Array) -> bool:
        """Return whether a root's argument falls in this window. Without one, no flow comes to rest in finite time."""
        lowered = self.scheme.lowered
        if not lowered.radicands:
            return False
        first, last = to_numpy(lowered.radicand_table(torch.from_numpy(x[[0, -1]])))
        return bool((last < _FALLING * first).any())

    def next_time(self, time: float) -> float:
        """Return the first arrival after `time`; infinite if none is forecast."""
        return min((arrival.time for arrival in self.arrivals.values() if arrival.time > time), default=math.inf)

    def take_arrivals(self, time: float, x: Array) -> dict[int, float]:
        """Remove the arrivals that are due, and return the error of the time for each guard that is on its level."""
        due = {index: arrival for index, arrival in self.arrivals.items() if arrival.time <= time}
        if not due:
            return {}
        values = np.abs(self.scheme.lowered.guard_block(x)[0])
        self.arrivals = {index: arrival for index, arrival in self.arrivals.items() if index not in due}
        return {index: arrival.error for index, arrival in due.items() if values[index] <= 2 * arrival.within}
