"""What happens at an instant between two windows: switches are thrown, and events fire."""

import math
from collections.abc import Callable, Collection

import numpy as np

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.collocation.piecewise import Junction
from symode.training.collocation.saltation import at_the_instant, onto_constraints, reads_the_time
from symode.training.events.guards import ROUNDING, Guards
from symode.training.events.locator import Crossing, EventLocator, GuardReport
from symode.training.events.triggers import ABOVE, BELOW, Triggers
from symode.training.events.zeno import CrossingGaps, LastBounces, zeno
from symode.training.ivp import causes
from symode.training.ivp.stepper import Stepper
from symode.training.outcome import Firing

# An event that fires this often at one instant would never end.
_MOST_REPEATS = 100
# An event has changed a guard's speed if, over the span, the difference adds up to this share of the guard's size.
_SPEED_CHANGE = 1e-9


class Transitions:
    """Applies crossings and events to a stepper, and records the firings."""

    def __init__(self, stepper: Stepper, tolerance: float, train_instant: Callable[[], Array | None]) -> None:
        """`train_instant` gives the columns (nodes, columns) of a window of no length at the stepper's state."""
        scheme = stepper.scheme
        self.scheme = scheme
        self.stepper = stepper
        self.train_instant = train_instant
        points = self._points()
        self.guards = Guards(scheme, tolerance, points)
        self.triggers = Triggers(scheme.lowered, self.guards.sides)
        self.locator = EventLocator(scheme, self.guards, self.triggers, tolerance)
        self.firings: list[Firing] = []
        self.stopped = False
        self._gaps = CrossingGaps(scheme)
        self._last_bounces = LastBounces(scheme)
        stepper.modes = self.guards.modes
        stepper.last_columns = points[:1]

    def apply(
        self,
        due: Collection[int],
        crossing: Crossing | None = None,
        drift: Array | float = 0.0,
        time_error: float = 0.0,
    ) -> float:
        """Take a crossing at the present time, if there is one, and fire the events: those `due` and those triggered.

        `drift` (columns,) is how far the solution moves within the uncertainty of the time. Returns the shortest time
        since one of the crossing's guards last crossed.
        """
        stepper, guards = self.stepper, self.guards
        points = self._points(drift)
        before = passing = guards.sides.copy()
        gap = math.inf
        if crossing is not None:
            passing = guards.cross(crossing.sides, crossing.through_level, points, stepper.time)
            gap = min((self._gaps.record(index, stepper.time) for index in crossing.through_level), default=gap)
            stepper.junctions.setdefault(len(stepper.states), Junction(crossing.timer))
            self.add_time_error(time_error)
            stepper.modes = guards.modes
            if self.scheme.model.constraints and guards.n_switches:
                stepper.state = onto_constraints(self.scheme, stepper.last_columns[0], stepper.modes)

        for event in self.triggers.firings(due, before, passing, guards.sides):
            if self.triggers.fired.count(event) > _MOST_REPEATS:
                raise zeno(self.scheme, stepper.time)
            after = self._fire(event, points)
            if crossing is not None and self.scheme.model.system.events[event].changes:
                self._note_rebounds(crossing, points, after)
            points = after
        return gap

    def add_time_error(self, error: float) -> None:
        """Count an error of the present time, which the linearised equations do not show, in the global estimate."""
        if error:
            window = len(self.stepper.states)
            junction = self.stepper.junctions.get(window, Junction())
            self.stepper.junctions[window] = junction._replace(time_error=junction.time_error + error)

    def advance(self, report: GuardReport | None) -> None:
        """Move on to the end of a window just accepted, in which the guards did what the `report` says."""
        try:
            self._last_bounces.check(self.stepper.last_columns, self.guards.peaks)
        except Unsolvable:
            self.stepper.truncate(len(self.stepper.states) - 1)
            raise
        if report is not None and report.resolved:
            self.guards.sides[:] = report.sides
            self.triggers.held.update(report.held)
            self.add_time_error(math.inf if report.in_doubt else 0.0)
            self.locator.carried = report.carried
            for index, drift in report.carried.items():
                self.guards.residues[index] = 2 * drift
        self.guards.advance()
        self.triggers.fired.clear()
        self.locator.rebounding.clear()

    def close(self) -> None:
        """Give the values after an event at the very end a window to live in."""
        if self._follows_event():
            self._hold_instant()

    def _points(self, drift: Array | float = 0.0) -> Array:
        """Return the present instant as `Guards` takes it: the columns, and those of a neighbour."""
        points = self.stepper.last_columns.repeat(2, 0)
        points[1, : self.scheme.model.layout.modes.start] *= 1 + ROUNDING
        points[1] += drift
        return points

    def _follows_event(self) -> bool:
        return bool(self.stepper.junctions.get(len(self.stepper.states), Junction()).events)

    def _hold_instant(self) -> None:
        """Add a window of no length, which holds the values before or after an event where no other does."""
        x = self.train_instant()
        if x is None:
            raise Unsolvable(causes.singular(self.scheme, self.stepper.time))
        self.stepper.append(self.stepper.step_to(self.stepper.time), x)

    def _add_to_junction(self, index: int) -> None:
        """Record an event in the junction at the present time, from which the estimate and a fit linearise it."""
        model, stepper = self.scheme.model, self.stepper
        changes = model.system.events[index].changes.values()
        # A jump that reads what the equations make of the last jump needs a window between the two.
        reads_highest = any(not change.free_symbols.isdisjoint(model.highest) for change in changes)
        if not stepper.states or (reads_highest and self._follows_event()):
            self._hold_instant()
        window = len(stepper.states)
        junction = stepper.junctions.get(window, Junction())
        stepper.junctions[window] = junction._replace(events=(*junction.events, index))

    def _fire(self, index: int, points: Array) -> Array:
        """Apply an event's jump to the stepper and to the instant `points`, and return the instant after it."""
        scheme, stepper, guards = self.scheme, self.stepper, self.guards
        event = scheme.model.system.events[index]
        self._add_to_junction(index)

        after = points.copy()
        after[:, : scheme.n_states] = scheme.lowered.jumps[index](self._as_read_by(index, points))
        if not np.isfinite(after[0, : scheme.n_states]).all():
            raise Unsolvable(failures.EVENT_NOT_FINITE.format(place=event.place))
        stepper.state = after[0, : scheme.n_states].copy()
        stepper.last_columns = after[:1]
        if scheme.lowered.guards:
            reading = guards.read(points)
            guards.jump(reading, after)
            stepper.modes = guards.modes
        solved = self._solve_highest(after)
        if not solved and guards.latches.held(guards.sides):
            # The event has taken away what held the solution on a switch.
            guards.latches.open(guards.sides)
            after[:, scheme.model.layout.modes] = stepper.modes = guards.modes
            solved = self._solve_highest(after)
        if solved and guards.precision.any():
            guards.jump(reading, after)
            stepper.modes = guards.modes

        self.firings.append(Firing(stepper.time, index))
        self.stopped |= event.stop
        return after

    def _as_read_by(self, index: int, points: Array) -> Array:
        """Return the instant `points` as an event's jump is to read them."""
        if not reads_the_time(self.scheme, [index]):
            return points
        stepper = self.stepper
        last = len(stepper.states) - 1
        first = min(stepper.first_reached(stepper.time), last) if self.scheme.model.system.lags else last
        return at_the_instant(self.scheme, stepper.piecewise(first), last - first, stepper.parameters, points)

    def _solve_highest(self, points: Array) -> bool:
        """Bring the highest derivatives in `points` up to the stepper's new state, and return whether that worked."""
        x = self.train_instant()
        if x is not None:
            highest = self.scheme.model.layout.highest
            change = x[-1, highest] - points[0, highest]
            points[1, highest] += change
            points[0, highest] = x[-1, highest]
        return x is not None

    def _note_rebounds(self, crossing: Crossing, before: Array, after: Array) -> None:
        """Tell the locator which guards of a crossing the event has given another speed."""
        scheme = self.scheme
        x = np.stack([before[0], after[0]])
        gradients = scheme.lowered.guard_block.linearise(x)[1][..., : scheme.n_states]
        speeds = np.vecdot(gradients, x[:, None, scheme.successor])
        first, last = scheme.model.system.span
        changed = np.abs(speeds[1] - speeds[0]) * (last - first) > _SPEED_CHANGE * self.guards.peaks
        for index in crossing.through_level:
            side = crossing.sides[index]
            if self.guards.of_trigger[index] and self.guards.sides[index] == side:
                if changed[index]:
                    self.locator.rebounding[index] = side
                if side in (BELOW, ABOVE):
                    self._last_bounces.note(index, 1.0 if side == ABOVE else -1.0, x, speeds[:, index])
