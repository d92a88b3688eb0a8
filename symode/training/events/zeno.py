"""Zeno behaviour: infinitely many crossings in a finite time, as when a bouncing ball comes to rest."""

import math

import numpy as np

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.collocation.scheme import Scheme
from symode.training.ivp.causes import moment

# Crossings accumulate once the gaps between them have shrunk steadily to this share.
_VANISHING_GAP = 1e-5
# Shares of a guard's top speed: below the first it is all but stopped, and below the second it does not go on.
_ALL_BUT_STOPPED = 1e-5
_SPEED_NOISE = 1e-8
# The step of the difference in time, as a share of the span.
_TIME_STEP = 1e-6
# A guard has left its level once it has moved by this share of its size.
_CLEAR = 1e-9


def zeno(scheme: Scheme, time: float) -> Unsolvable:
    """Return the failure for events that pile up at this time."""
    return Unsolvable(failures.ZENO.format(moment=moment(scheme, time)))


class CrossingGaps:
    """The times between the crossings of each guard."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self._latest: dict[int, float] = {}
        # For each guard, the present run of shrinking gaps: the first two, and the last.
        self._runs: dict[int, list[float]] = {}

    def record(self, guard: int, time: float) -> float:
        """Note a crossing, and return the time since the last, if there is one. Raises Unsolvable if they pile up."""
        gap = abs(time - self._latest.get(guard, time))
        self._latest[guard] = time
        if not gap:
            return math.inf
        run = self._runs.get(guard, [])
        self._runs[guard] = run = [*run[:2], gap] if run and gap < run[-1] else [gap]
        # The first gap of a run may be a long quiet spell, and is left out.
        if len(run) > 2 and gap < _VANISHING_GAP * run[1]:
            raise zeno(self.scheme, time)
        return gap


class LastBounces:
    """Watches each guard that an event has all but stopped on its level, where the next hop may be too small to see.

    Such a guard must fire again or go back. If it sinks through instead, the bounces have piled up unseen.
    """

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self._top_speeds: dict[int, float] = {}
        # For each watched guard: the sign of the side that it crossed to, its value then, and the time.
        self._watched: dict[int, tuple[float, float, float]] = {}

    def note(self, guard: int, sign: float, x: Array, speeds: Array) -> None:
        """Take in an event, from the columns (2, columns) before and after it and the speeds (2,) that states give."""
        self._watched.pop(guard, None)
        if speeds[0] == speeds[1]:
            return
        time = self.scheme.model.layout.time
        step = _TIME_STEP * np.ptp(self.scheme.model.system.span)
        beside = x[[1, 1, 1]]
        beside[:, time] += (-step, 0.0, step)
        earlier, value, later = self.scheme.lowered.guard_block(beside)[:, guard]
        before, after = sign * (speeds + (later - earlier) / (2 * step))
        top = self._top_speeds[guard] = max(self._top_speeds.get(guard, 0.0), abs(before))
        if -_ALL_BUT_STOPPED * top < after < _SPEED_NOISE * top:
            self._watched[guard] = sign, value, x[1, time]

    def check(self, x: Array, peaks: Array) -> None:
        """Raise Unsolvable if a guard, of sizes up to `peaks` (guards,), has sunk by the columns `x` (1, columns)."""
        for guard, (sign, start, time) in list(self._watched.items()):
            depth = sign * (self.scheme.lowered.guard_block(x)[0, guard] - start)
            if depth > _CLEAR * peaks[guard]:
                raise zeno(self.scheme, time)
            if depth < -_CLEAR * peaks[guard]:
                del self._watched[guard]
