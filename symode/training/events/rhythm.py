"""A forecast of the next crossing of a guard on the state, from the gaps between the last ones.

Relays, impacts and resets mostly come at a steady or a steadily changing pace. A window that aims at the next one need
not be cut, or at least is not far too long. The event locator still finds every crossing.
"""

import math
from collections import deque

from symode.system.records import Array
from symode.training.ivp.stepper import Step, Stepper

# If the last forecast missed by less than this share of its gap, the next window ends on the forecast itself.
_SHARP = 1e-4
# Gaps that differ by less than this share are equal but for the misses, which a trend would amplify.
_STEADY = 1e-10
# Otherwise it goes past it by this many times that miss. After a miss of more than the second share, it does not aim.
_MARGIN = 3.0
_USELESS = 0.5
# An aim this near an edge, as a share of the gap, would leave a sliver of a window.
_NEAR_EDGE = 0.01


class Rhythm:
    """The pace of the crossings in a forward march.

    Attributes:
        latest: The time of the last crossing, or at first the origin.
    """

    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self.latest = stepper.time
        # The windows that ended at the last two crossings.
        self._windows: deque[int] = deque(maxlen=2)
        self._gaps: deque[float] = deque(maxlen=3)
        self._expected_gap = math.nan
        self._aim = math.inf

    def record(self, overshoot: float) -> None:
        """Note a crossing at the end of the stepper's last window, which is `overshoot` later than its guard's zero."""
        time = self.stepper.time
        gap = time - overshoot - self.latest
        self.latest = time
        if not gap > 0:
            return
        miss = abs(gap / self._expected_gap - 1)
        self._gaps.append(gap)
        self._windows.append(len(self.stepper.states) - 1)
        if len(self._gaps) == 3:
            # Gaps often alternate, as a thermostat's times on and off do.
            first, second, third = self._gaps
            trend = third / first
            self._expected_gap = second if abs(trend - 1) < _STEADY else second * trend
        margin = 0.0 if miss < _SHARP else _MARGIN * miss
        self._aim = time + self._expected_gap * (1 + margin) if miss < _USELESS else math.inf

    def aim(self, stop: float) -> float:
        """Return where a window should end for the next crossing, if that lies before `stop`; else `stop`."""
        sliver = _NEAR_EDGE * self._expected_gap
        return self._aim if self.stepper.time + sliver < self._aim < stop - sliver else stop

    def guess(self, step: Step) -> Array | None:
        """Return jets (nodes, jets) for a window that repeats the one that ended at the last crossing but one."""
        stepper = self.stepper
        if step.end != self._aim or abs(step.length / stepper.lengths[self._windows[0]] - 1) > _SHARP:
            return None
        jets = stepper.jets[self._windows[0]].copy()
        jets[:, : len(stepper.state)] += stepper.state - stepper.states[self._windows[0]]
        return jets
