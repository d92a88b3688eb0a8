"""Switches and events during an integration: where the first of them acts within a step, and what it does."""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.numeric import Numeric
from symode.reference.result import GaveUp
from symode.system.records import Array

# Each step is sampled this often, and a long one in proportion, so that a brief excursion is not missed.
_SAMPLES, _SAMPLES_PER_SPAN = 16, 4096
# Fractions of a step at which a crossing that starts from zero is first looked at.
_EARLY = 10.0 ** np.arange(-14, -1)
# After a crossing, its function counts as zero until it is this many times the size that was left of it.
_DEAD_ZONE = 10.0
# An event that recurs within this many nudges is piling up, and its next crossing may be lost in the dead zone.
_RECURS = 1e3
_MOST_EVENTS = 1_000_000


class Events:
    """The lowered events of a model; `timed` lists (time, event) for those with a fixed time."""

    def __init__(self, dynamics: Dynamics, parameters: Array) -> None:
        self.dynamics, model = dynamics, dynamics.model
        self.events = model.system.events
        self.changes = [Numeric(list(event.changes.values()), model.columns) for event in self.events]
        self.provided = [Numeric([event.provided], model.columns) for event in self.events]
        self.watched = [i for i, event in enumerate(self.events) if event.crossing is not None]
        self.crossings = Numeric([self.events[i].crossing for i in self.watched], model.columns)
        observed = sp.Tuple(*self.crossings.expressions, *dynamics.arguments.expressions).free_symbols
        self.of_highest = not observed.isdisjoint(model.highest)
        self.of_lags = self.of_highest or any(lag.symbol in observed for lag in model.system.lags)

        first, last = model.system.span
        self.timed: list[tuple[float, int]] = []
        for i, event in enumerate(self.events):
            if event.at is not None:
                at, every = Numeric([event.at, event.every or sp.S.Zero], model.columns)(
                    dynamics.point(first, parameters)
                )
                repeats = (last + dynamics.nudge - at) / every if every > 0 else 0.0
                if not repeats < _MOST_EVENTS:
                    raise GaveUp("too many events")
                times = at + every * np.arange(math.floor(repeats) + 1)
                inside = times[(times >= first - dynamics.nudge) & (times <= last + dynamics.nudge)]
                self.timed += [(time, i) for time in inside.clip(first, last).tolist()]
        self.timed.sort()

    def fire(self, index: int, x: Array) -> bool:
        """Apply an event to the point, if its proviso holds, and say whether it stops the solve."""
        if not self.provided[index](x)[0]:
            return False
        event = self.events[index]
        x[[self.dynamics.column[symbol] for symbol in event.changes]] = self.changes[index](x)
        self.dynamics.settle(x)
        return event.stop


class Watch:
    """Follows the side that each `when` event's function is on."""

    def __init__(self, events: Events) -> None:
        self.events, self.dynamics, count = events, events.dynamics, len(events.watched)
        self.needed = bool(count or self.dynamics.model.switches)
        # A side of 0 is not known yet; it will be known `since` the function has left its dead zone.
        self.sides, self.since, self.dead = np.zeros(count), np.full(count, -np.inf), np.zeros(count)
        self.latest = np.full(count, -np.inf)

    def reset(self, x: Array, before: Array | None = None) -> None:
        """Take the sides from the point, for the functions that a jump from `before` has moved."""
        values = self.events.crossings(x)
        moved = np.full(len(values), True) if before is None else values != self.events.crossings(before)
        self.sides[moved] = (np.sign(values) * (np.abs(values) > self.dead))[moved]
        self.since[moved] = -np.inf

    def first_change(
        self, points: Callable[[Array], Array], start: float, end: float
    ) -> tuple[Array, list[int]] | None:
        """The point just past the first change within a step, and the events that cross there; None if nothing changes.

        `points` maps times to (columns, times), with the modes that the step was taken with.
        """
        first, last = self.dynamics.model.system.span
        fractions = np.linspace(0, 1, _SAMPLES + int(_SAMPLES_PER_SPAN * abs(end - start) / (last - first)))
        if not self.sides.all():
            fractions = np.union1d(fractions, _EARLY)
        times = start + (end - start) * fractions
        times[-1] = end
        x = points(times)
        self._arm(x, times)
        changed = self._changed(x, times)
        if not changed[:, 1:].any():
            return None
        resolution = np.spacing(max(abs(start), abs(end), 1e-3 * (last - first)))
        while True:
            past = 1 + int(changed[:, 1:].any(axis=0).argmax())
            if abs(times[past] - times[past - 1]) <= 2 * resolution:
                break
            finer = np.linspace(times[past - 1], times[past], 2 * _SAMPLES)
            # The ends are kept as they were, so that rounding cannot lose the change.
            x = np.column_stack([x[:, past - 1], points(finer[1:-1]), x[:, past]])
            times, changed = finer, self._changed(x, finer)
        crossed = np.flatnonzero(changed[: len(self.sides), past])
        self.dead[crossed] = _DEAD_ZONE * np.abs(self.events.crossings(x[:, past - 1 : past + 1])[crossed]).max(axis=1)
        if (times[past] - self.latest[crossed] < _RECURS * self.dynamics.nudge).any():
            raise GaveUp("events pile up")
        self.sides[crossed], self.latest[crossed] = 0.0, times[past]
        return x[:, past].copy(), [self.events.watched[i] for i in crossed]

    def _arm(self, x: Array, times: Array) -> None:
        for i in np.flatnonzero(self.sides == 0):
            values = self.events.crossings(x)[i]
            if (clear := np.flatnonzero(np.abs(values) > self.dead[i])).size:
                self.sides[i], self.since[i] = np.sign(values[clear[0]]), times[clear[0]]

    def _changed(self, x: Array, times: Array) -> NDArray[np.bool_]:
        """(events + switches, times). A switch whose argument only touches zero has not changed."""
        dynamics = self.dynamics
        crossed = (self.events.crossings(x) * self.sides[:, None] < 0) & (times > self.since[:, None])
        arguments = dynamics.arguments(x)
        decided = np.isfinite(arguments) & ((arguments != 0) | dynamics.staircase[:, None])
        return np.vstack([crossed, decided & (dynamics.modes_of(arguments) != x[dynamics.modes])])
