"""The rules of firing (docs/events.md): which events act at one instant, and in which order."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from symode.reference.events import Events, holds, is_true
from symode.reference.result import GaveUp
from symode.system.records import Array

# The sides that a guard takes at an instant, and just after it. One that crosses upward has (0, 1).
Passage = tuple[float, float]

# Events that set one another off for this many rounds at one instant never come to an end.
_MOST_ROUNDS = 100
# A slide has halted a guard if it leaves it this share of its speed.
_HALTED = 1e-6


class Triggers:
    """Follows the side of each guard and the truth of each trigger along one integration.

    `noise` maps a solved point (columns,) to the errors of its guards, within which they count as at their level.
    `ahead` maps it to the point that the flow reaches a nudge later, in the same modes.
    """

    def __init__(self, events: Events, noise: Callable[[Array], Array], ahead: Callable[[Array], Array]) -> None:
        self.events = events
        self.noise = noise
        self.ahead = ahead
        self.sides = np.zeros(events.n_guards)
        # The guards that have been at their level since the locator last saw them clear of it.
        self.near_level = np.zeros(events.n_guards, dtype=bool)
        self._last_at_level = np.full(events.n_guards, -np.inf)
        self._truths = dict.fromkeys(events.guard_of, False)
        self._active = [False] * len(events.records)
        # Within an instant: the guards at their level, whose next side the flow has yet to decide.
        self._undecided: set[int] = set()

    def start(self, x: Array) -> None:
        """Take the sides from the initial point. A trigger that is true there does not fire."""
        if not self.events.n_guards:
            return
        sides = self._sides_at(x, self.events.guard_rounding(x))
        for guard, side in enumerate(sides):
            self._pass(guard, (side, side))
        self._active = [self._is_true(event) for event in range(len(self._active))]

    def arrivals(self, x: Array, stalled: bool) -> list[int]:
        """Find the guards that reach their level within a nudge of `x`, where the integrator has ended or stalled."""
        if not self.events.n_guards:
            return []
        distances = self.sides * self.events.guards(x)
        changes = self.sides * self.events.guards(self.ahead(x)) - distances
        arriving = (changes < 0) & (np.abs(distances) <= -changes)
        if arriving.any() and not stalled:
            arriving &= np.abs(distances) <= self.noise(x)
        # At a corner, a guard may reach its level and stay there.
        arriving |= self.events.has_corners & (distances == 0) & (self.sides != 0) & ~self.near_level
        return [int(guard) for guard in np.flatnonzero(arriving)]

    def drained(self, x: Array) -> list[int]:
        """Find the guards that have come to within rounding of a level at which a root vanishes."""
        events = self.events
        at_level = (np.abs(events.guards(x)) <= events.guard_rounding(x)) & (self.sides != 0) & ~self.near_level
        roots = events.past_triggers
        if roots and at_level[list(roots.blurred)].any():
            raise GaveUp("rounding blurs the time of an event")
        return [guard for guard in roots.guards if at_level[guard]] if roots else []

    def passages_at_switch(self, before: Array, x: Array) -> dict[int, Passage]:
        """Find what the guards do where the modes change from those of `before` to those of `x`."""
        dynamics = self.events.dynamics
        modes = dynamics.layout.modes
        switched = before[modes] != x[modes]
        if not (self.events.n_guards and switched.any()):
            return {}
        noise = self.noise(x)
        sides = self._sides_at(x, noise)
        after = np.where(sides == 0, self._directions(x), sides)
        # At the instant itself a staircase has the higher of its two values, and a step is half way up.
        instant = x.copy()
        instant[modes][switched] = np.where(dynamics.staircase, np.maximum(before[modes], x[modes]), 0.5)[switched]
        at = self._sides_at(instant, noise)
        # A switch that is met exactly changes its mode only just after. That is still the same instant.
        repeated = x[dynamics.layout.time] - self._last_at_level <= dynamics.nudge
        at = np.where(repeated & (self.sides != 0), after, at)
        jumps_itself = self.events.own_modes[:, switched].any(axis=1)
        passages = {int(guard): (at[guard], after[guard]) for guard in np.flatnonzero(jumps_itself)}
        # A derivative or an algebraic variable that the equations throw to the other side counts as crossing.
        moved = np.abs(self.events.guards(x) - self.events.guards(before)) > noise
        for guard in np.flatnonzero(moved & ~jumps_itself & (sides != self.sides)):
            passages[int(guard)] = (0.0, after[guard])
        return passages

    def passages_into_slide(self, before: Array, x: Array, passages: Mapping[int, Passage]) -> dict[int, Passage]:
        """Find those of the `passages` that end on the level, since the solution slides on from the point `x`."""
        if not passages:
            return {}
        guards = self.events.guards
        arriving, leaving = (np.abs(guards(self.ahead(point)) - guards(point)) for point in (before, x))
        return {guard: (0.0, 0.0) for guard in passages if leaving[guard] <= _HALTED * arriving[guard]}

    def onto_level(self, x: Array, guards: Iterable[int]) -> dict[int, Passage]:
        """Put the states under a root at zero for these guards, which reach their level, and find their passages."""
        guards = list(guards)
        for guard in guards:
            if guard in self.events.root_states:
                x[self.events.root_states[guard]] = 0.0
                self.events.dynamics.solve(x)
        directions = self._directions(x) if guards else np.zeros(0)
        return {guard: (0.0, directions[guard]) for guard in guards}

    def fire(self, x: Array, scheduled: set[int], passages: Mapping[int, Passage]) -> bool:
        """Apply all the events of one instant to `x`. Returns whether one of them stops the solve."""
        # A trigger that is false at the instant itself, as `x != 0` is, can turn true just after it.
        for guard, (at, _) in passages.items():
            self._pass(guard, (at, at))
        self._active = [active and self._is_true(event) for event, active in enumerate(self._active)]
        for guard, passage in passages.items():
            self._pass(guard, passage)
        if self._undecided and passages:
            # One that has passed its level in a leap, as Mod may, is no longer near it.
            self._undecided -= set(np.flatnonzero(self._sides_at(x, self.noise(x)) * self.sides > 0).tolist())

        self._last_at_level[list(self._undecided)] = x[self.events.dynamics.layout.time]

        fired: list[int] = []
        changed = set(passages)
        passing = set(passages)
        for _ in range(_MOST_ROUNDS):
            changed = self._round(x, scheduled, changed, fired)
            scheduled = set()
            if not changed:
                if not fired:
                    # Nothing has turned the flow, so each guard goes on as its passage says.
                    self._undecided -= passing
                changed = self._leave_levels(x, passing)
                passing = set()
            if not changed:
                return any(self.events.records[event].stop for event in fired)
        raise GaveUp("events pile up")

    def _round(self, x: Array, scheduled: set[int], changed: set[int], fired: list[int]) -> set[int]:
        """Judge the `scheduled` events and those with a `changed` guard, in file order, and add to `fired`.

        The changed guards are held fixed meanwhile. Returns the guards that the jumps of this round have moved.
        """
        start = x.copy()
        moved: set[int] = set()
        assigned: set[int] = set()
        for event, guards in enumerate(self.events.guards_of):
            if event not in scheduled:
                if changed.isdisjoint(guards):
                    continue
                was_active = self._active[event]
                self._active[event] = self._is_true(event)
                if was_active or not self._active[event]:
                    continue
            before = x.copy()
            self.events.apply(event, x)
            # A jump that changes nothing has put no guard on its level, unless it is repeated to hold it there.
            is_idle = event not in scheduled and event not in fired and np.array_equal(before, x)
            fired.append(event)
            if is_idle:
                continue
            assigned |= self.events.assigned_guards[event]
            others = set(range(self.events.n_guards)) - changed
            moved |= self._follow_jump(before, x, others, self.events.assigned_guards[event])
        return moved | self._follow_jump(start, x, changed, assigned)

    def _follow_jump(self, before: Array, x: Array, guards: set[int], assigned: set[int]) -> set[int]:
        """Take new sides for those of the `guards` that a jump from `before` to `x` has moved, and return those.

        A jump that sets a state of a guard (`assigned`), and leaves it on its level, has put it there.
        """
        if not guards or (not assigned and np.array_equal(before, x)):
            return set()
        rounding = self.events.guard_rounding(x)
        sides = self._sides_at(x, rounding)
        is_moved = np.abs(self.events.guards(x) - self.events.guards(before)) > rounding
        moved = {guard for guard in guards if is_moved[guard] or (guard in assigned and sides[guard] == 0)}
        # An equality does not turn true by landing on its level. It does if the guard turns out to rest there.
        false_equalities = [c for c, truth in self._truths.items() if c.rel_op == "==" and not truth]
        for guard in moved:
            self._pass(guard, (sides[guard], sides[guard]))
        self._truths.update(dict.fromkeys(false_equalities, False))
        return moved

    def _leave_levels(self, x: Array, passing: set[int]) -> set[int]:
        """Give each guard the side that it has just after the instant. Returns those whose comparisons change."""
        truths = dict(self._truths)
        sides = self.sides.copy()
        if undecided := sorted(self._undecided):
            directions = self._directions(x)
            # A guard that starts too slowly to tell keeps its side, which is 0 unless it has been seen to leave.
            sides[undecided] = np.where(directions == 0, sides, directions)[undecided]
        for guard in self._undecided | passing:
            self._pass(guard, (sides[guard], sides[guard]))
        self._undecided = set()
        return {guard for c, guard in self.events.guard_of.items() if self._truths[c] != truths[c]}

    def _pass(self, guard: int, passage: Passage) -> None:
        """Let a guard take the sides of a passage: its comparisons hold if they do on either."""
        at, after = passage
        self.sides[guard] = after
        for comparison, index in self.events.guard_of.items():
            if index == guard:
                self._truths[comparison] = holds(comparison, at) or holds(comparison, after)
        if at == 0 or after == 0:
            self.near_level[guard] = True
            self._undecided.add(guard)
        else:
            self._undecided.discard(guard)

    def _is_true(self, event: int) -> bool:
        trigger = self.events.records[event].trigger
        return trigger is not None and is_true(trigger, self._truths)

    def _sides_at(self, x: Array, noise: Array) -> Array:
        values = self.events.guards(x)
        return np.where(np.abs(values) > noise, np.sign(values), 0.0)

    def _directions(self, x: Array) -> Array:
        """Find which way the flow moves each guard, (guards,). One that rests, or starts too slowly to tell, has 0."""
        return np.asarray(np.nan_to_num(np.sign(self.events.guards(self.ahead(x)) - self.events.guards(x))))
