"""A forecast of when the switches that depend on time alone are thrown, so that a window can aim there at once.

It saves the training of a longer window that would then be cut. The event locator still finds every crossing.
"""

import bisect
import math
from functools import lru_cache

import numpy as np

from symode.compiler.model import Model
from symode.compiler.passes.switches import without_modes
from symode.compiler.runtime.columns import parameter_columns
from symode.compiler.runtime.evaluator import Evaluator, evaluate
from symode.system.calculus import partial_derivative
from symode.system.records import Array
from symode.training.arrays import Mask

# Each look ahead samples this many times. It covers less if more than this share of the gaps hold a crossing.
_SAMPLES = 1025
_CROWDED = 0.1
# The gaps are uneven, or a wave whose period divides them would pass for a slow one.
_GAPS = np.random.default_rng(0).uniform(0.5, 1.5, _SAMPLES - 1)
_FRACTIONS = np.append(0.0, _GAPS.cumsum() / _GAPS.sum())
# A crossing is forecast if this many secant steps settle it to this share of a gap.
_SECANT_STEPS = 5
_SETTLED = 1e-7
# A crossing this near an edge, as a share of the window, is left to the locator. No sliver of a window then remains.
_NEAR_EDGE = 1e-6


@lru_cache(maxsize=8)
def _timed_switches(model: Model) -> tuple[Evaluator, Mask]:
    """Return the arguments that hold only time and the parameters, as a function of those; and which are staircases."""
    given = [model.system.time, *(parameter.symbol for parameter in model.system.parameters)]
    arguments = without_modes([switch.argument for switch in model.switches], model.switches)
    timed = [k for k, argument in enumerate(arguments) if argument.free_symbols <= set(given)]
    return Evaluator([arguments[k] for k in timed], given), np.array([model.switches[k].staircase for k in timed], bool)


@lru_cache(maxsize=8)
def clocks(model: Model) -> list[int]:
    """List the switches whose argument is linear in the time, and otherwise holds parameters alone."""
    time = model.system.time
    parameters = {parameter.symbol for parameter in model.system.parameters}
    timed = (k for k, switch in enumerate(model.switches) if switch.argument.free_symbols - parameters == {time})
    steps = (k for k in timed if not model.switches[k].staircase)
    return [k for k in steps if not partial_derivative(model.switches[k].argument, time).has(time)]


def edges_of_short_pulses(model: Model, parameters: Array) -> list[float]:
    """Return the times of the `clocks` that are too close to another for a long window to tell them apart."""
    if len(clocks(model)) < 2:
        return []
    system = model.system
    arguments = [model.switches[k].argument for k in clocks(model)]
    slopes = [partial_derivative(argument, system.time) for argument in arguments]
    values = evaluate([*arguments, *slopes], {system.time: 0.0, **parameter_columns(system, parameters)})
    times = np.unique(-values[: len(slopes)] / values[len(slopes) :])
    close = np.flatnonzero(np.diff(times) < _NEAR_EDGE * np.ptp(system.span))
    return list(np.union1d(times[close], times[close + 1]).tolist())


class Timetable:
    """The crossings ahead of a forward march that has to reach `end`."""

    def __init__(self, model: Model, parameters: Array, end: float) -> None:
        self._arguments, self._stairs = _timed_switches(model)
        self._parameters = parameters
        self._end = end
        self._times: list[float] = []
        # How far the times are known, and the length of the last look ahead.
        self._horizon = -math.inf if len(self._stairs) else end
        self._reach = math.inf

    def aim(self, time: float, stop: float, length: float) -> float:
        """Return the first crossing between `time` and `stop`, or else `stop`. `length` is that of the next window."""
        if time >= self._horizon:
            self._look_ahead(time)
        margin = _NEAR_EDGE * min(length, stop - time)
        following = bisect.bisect(self._times, time + margin)
        is_before = following < len(self._times) and self._times[following] < stop - margin
        return self._times[following] if is_before else stop

    def _values(self, times: Array) -> Array:
        """Return the switches' arguments, (switches, times)."""
        return self._arguments(np.vstack([times, np.outer(self._parameters, np.ones_like(times))]))

    def _look_ahead(self, time: float) -> None:
        """Replace the known times by those from `time` on, as far as samples tell the crossings apart."""
        self._reach = min(4 * self._reach, self._end - time)
        while True:
            times = time + self._reach * _FRACTIONS
            values = self._values(times)
            sides = np.where(self._stairs[:, None], np.floor(values), values > 0)
            changes = (sides[:, 1:] != sides[:, :-1]) & np.isfinite(np.diff(values))
            if changes.sum(1).max() <= _CROWDED * _SAMPLES or times[1] == time:
                break
            self._reach /= 4
        self._horizon = times[-1]

        # An argument that is flat beside a change has jumped there, with another switch.
        flat = np.pad(np.diff(values) == 0, ((0, 0), (1, 1)))
        switches, gaps = (changes & ~flat[:, :-2] & ~flat[:, 2:]).nonzero()
        levels = np.maximum(sides[switches, gaps], sides[switches, gaps + 1]) * self._stairs[switches]
        earlier, earlier_offsets = times[gaps], values[switches, gaps] - levels
        found, offsets = times[gaps + 1], values[switches, gaps + 1] - levels
        tolerance = _SETTLED * np.abs(offsets - earlier_offsets)
        for _ in range(_SECANT_STEPS):
            steps = np.nan_to_num(offsets * (found - earlier) / (offsets - earlier_offsets), posinf=0.0, neginf=0.0)
            earlier, earlier_offsets = found, offsets
            found = np.clip(found - steps, times[gaps], times[gaps + 1])
            offsets = self._values(found)[switches, np.arange(len(found))] - levels
        self._times = np.unique(found[np.abs(offsets) <= tolerance]).tolist()
