"""Zeno behaviour: infinitely many crossings in a finite time, as when a bouncing ball comes to rest."""

import math

from symode import failures
from symode.failures import Unsolvable
from symode.training.collocation.scheme import Scheme
from symode.training.ivp.causes import moment

# Crossings accumulate once the gaps between them have shrunk steadily to this share.
_VANISHING_GAP = 1e-5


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
