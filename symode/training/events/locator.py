"""The event locator: where in a trained window a switch is thrown or a trigger turns true.

Each guard is expanded in a Chebyshev series on the window, whose roots are all its zeros there, however close together.
"""

import math
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation.scheme import Scheme
from symode.training.events import chebyshev, resting, zeros
from symode.training.events.breakpoints import same_time
from symode.training.events.features import WindowScan
from symode.training.events.guards import PRECISION, ROUNDING, Guards
from symode.training.events.triggers import ABOVE, AT_LEVEL, BELOW, LANDED, Triggers
from symode.training.events.zeno import zeno
from symode.training.events.zeros import Trace

# Zeros this close together, in s, are one instant.
TOGETHER = 1e-9
# A series' slope at its end is this much less certain than its value.
_SLOPE_NOISE = 300.0
# A series resolves its guard if its last terms are below this share of the guard's distance from the level.
_RESOLVED = 0.01
# More guards than this are screened together before any is followed alone.
_FEW_GUARDS = 2
# A zero is polished unless the series gives its position to this share of the local tolerance.
_SHARP = 1e-4
# The step in s of the secant method that polishes a zero, and the most iterations.
_SECANT = 1e-6
_SECANT_STEPS = 3
# Whether a guard reaches its level is in doubt if it turns within this many times the local tolerance of it, or within
# this share of its size.
_GRAZE_MARGIN = 10.0
_LEAST_GRAZE = 1e-9
# The rounding error of a guard on which forces balance, relative to how far they move it in a window otherwise.
_BALANCE = 20 * ROUNDING
# A slide goes on while its weight is out of range by less than this. The departure would be lost in that rounding.
_WEIGHT_SLACK = 10 * _SLOPE_NOISE * _BALANCE


class Crossing(NamedTuple):
    """Guards that take new sides at a position s in a window; -1 means that they had them from its start."""

    position: float
    sides: dict[int, float]
    # The guards among them that are on their level there, and do not just jump over it.
    through_level: tuple[int, ...]
    # The guard whose simple zero sets the time, if one does.
    timer: int | None = None
    # Where none does, the error of the position.
    error: float = 0.0


class GuardReport(NamedTuple):
    """What the guards do in a window."""

    # Whether the window is short enough to show every change of side.
    resolved: bool
    # The first change that throws a switch or fires an event.
    crossing: Crossing | None = None
    # The sides of the guards and the truth of the triggers, after the changes before that one.
    sides: Array = np.zeros(0)
    held: Mapping[int, bool] = MappingProxyType({})
    # Whether a guard turns so near its level that the accuracy does not tell whether it gets there.
    in_doubt: bool = False
    # The guards that a slide keeps on their level, and how far they have drifted from it.
    carried: Mapping[int, float] = MappingProxyType({})


class _Change(NamedTuple):
    position: float
    guard: int
    side: float
    # False where the guard only touches its level.
    crosses: bool = True
    error: float = 0.0


class EventLocator:
    """Looks through trained windows for the changes of side that matter."""

    def __init__(self, scheme: Scheme, guards: Guards, triggers: Triggers, tolerance: float) -> None:
        self.scheme = scheme
        self.guards = guards
        self.triggers = triggers
        self.graze_band = max(_GRAZE_MARGIN * tolerance, _LEAST_GRAZE)
        self._sharp = _SHARP * tolerance
        # The sides that guards have just crossed to, where the event then changed their speed.
        self.rebounding: dict[int, float] = {}
        # The guards that a slide kept on their level in the last window.
        self.carried: Collection[int] = ()
        # How far each guard has moved in any window that was tried.
        self._travels = np.zeros(len(guards.sides))

    def inspect(self, scan: WindowScan) -> GuardReport:
        """Find the first crossing in a window. Changes of side that fire nothing are passed over."""
        guards = self.guards
        traces = self._traces(scan)
        on_level = {index: self._starts_on_level(index, trace) for index, trace in traces.items()}
        carried = self._carried(traces, on_level) if guards.latches.slides else {}
        if not all(index in carried or self._resolves(index, trace) for index, trace in traces.items()):
            return GuardReport(False)

        sides = guards.sides.copy()
        held = dict(self.triggers.held)
        crossing = self._at_start(scan, traces, on_level, carried)
        if crossing is not None and not self._passes_over(crossing, sides, held, at_start=True):
            return GuardReport(True, crossing)

        changes: list[_Change] = []
        in_doubt = False
        for index, trace in traces.items():
            if index in carried:
                continue
            changes += self._crossings(index, trace, sides[index], on_level[index])
            if guards.stairs[index] or sides[index] not in (BELOW, ABOVE):
                continue
            for position, value, error in zeros.grazes(trace, self.graze_band * np.abs(trace.samples).max()):
                touches = abs(value) <= trace.slack
                if touches and self._dips_through(scan, index, position, sides[index]):
                    return GuardReport(False)
                if guards.of_trigger[index] and touches:
                    changes.append(_Change(position, index, math.nan, crosses=False, error=error))
                elif guards.of_trigger[index] and self.scheme.lowered.guard_uses[index, : self.scheme.n_jets].any():
                    in_doubt |= self._level_matters(index, sides, held)

        crossing = self._first_that_matters(scan, sorted(changes), sides, held)
        if crossing is not None and (timer := crossing.timer) is not None:
            position, uncertainty = zeros.sharpened(traces[timer], crossing.position, guards.stairs[timer])
            if not uncertainty < self._sharp:
                position = self._polished(scan, timer, crossing.position)
            crossing = crossing._replace(position=position)
        return GuardReport(True, crossing, sides, held, in_doubt, carried)

    def _traces(self, scan: WindowScan) -> dict[int, Trace]:
        """Expand the guards on the window, and return by their index those that could change sides."""
        guards, lowered = self.guards, self.scheme.lowered
        values, magnitudes = lowered.guard_block.with_magnitudes(to_numpy(scan.columns))
        if not np.isfinite(magnitudes).all():
            # In a block, one guard that is not finite spoils the others.
            values = to_numpy(lowered.guard_table(scan.columns))
            magnitudes = np.where(np.isfinite(magnitudes), magnitudes, 0.0)
        samples = values.T
        series = chebyshev.through(samples)
        travels = np.maximum.reduce(values) - np.minimum.reduce(values)
        guards.peaks = np.fmax(guards.peaks, np.abs(values[0]))

        # The times are rounded too, which the size of a term such as (t - 6)^2 does not show.
        length = 2 * abs(float(scan.piecewise.half_widths[scan.window]))
        latest = max(abs(scan.time(-1)), abs(scan.time(1)))
        timed = lowered.guard_uses[:, self.scheme.model.layout.time]
        by_time = timed * travels * latest / length

        # A guard that rests on its level has no size of its own there.
        at_rest = (guards.sides == AT_LEVEL) & ~guards.stairs
        sizes = np.maximum(np.abs(samples).max(1), guards.peaks * at_rest)
        rounding = ROUNDING * np.fmax(magnitudes.max(0), by_time) + TINY
        if guards.latches.slides:
            # Forces that balance on a surface leave their rounding in its guard, however small that has become.
            self._travels = np.fmax(self._travels, travels)
            rounding += _BALANCE * self._travels * self._alike([slide.switch for slide in guards.latches.slides])
            rounding[[slide.latch for slide in guards.latches.slides]] += _WEIGHT_SLACK
        slacks = np.maximum(guards.precision, PRECISION) * sizes * ~guards.are_clocks + rounding
        if (np.abs(series[:, -4:]).max(1) > slacks).any():
            # The rounding of the state in a term such as (x - 6)^2 shows as noise at the end of the series.
            x = to_numpy(scan.columns)
            gradients = lowered.guard_block.linearise(x)[1][..., : self.scheme.n_states]
            by_states = np.vecdot(np.abs(gradients), np.abs(x[:, None, : self.scheme.n_states]))
            slacks = np.maximum(slacks, ROUNDING * np.where(np.isfinite(by_states), by_states, 0.0).mean(0))
        watched = np.arange(len(samples))
        if len(watched) > _FEW_GUARDS and not guards.latches.slides:
            watched = watched[~self._keep_their_sides(samples, series, slacks)]
        return {index: Trace(samples[index], series[index], float(slacks[index])) for index in watched.tolist()}

    def _keep_their_sides(self, samples: Array, series: Array, slacks: Array) -> Mask:
        """Tell which guards are resolved, and stay well away from their level on the side that they have."""
        guards = self.guards
        sizes = np.abs(samples)
        clearances = sizes.min(1)
        near = np.maximum(slacks + guards.residues, 2 * self.graze_band * sizes.max(1))
        away = chebyshev.clear_of_zero(series) & (clearances > near)
        resolved = np.abs(series[:, -4:]).max(1) <= _RESOLVED * clearances
        same_side = guards.sides == np.where(samples[:, 0] > 0, ABOVE, BELOW)
        return np.asarray(away & resolved & same_side & ~guards.stairs)

    def _dips_through(self, scan: WindowScan, index: int, position: float, side: float) -> bool:
        """Tell whether a guard whose series only touches its level does pass it, as (t - 5)^2 - 1e-20 does."""
        block = self.scheme.lowered.guard_block
        x = to_numpy(scan.at(np.array([min(position, 1.0)])))
        value, magnitude = (part[0, index] for part in block.with_magnitudes(x))
        gradient = block.linearise(x)[1][0, index]
        sizes = np.abs(to_numpy(scan.columns)[:, : len(gradient)]).max(0)
        noise = ROUNDING * magnitude + max(self.guards.precision[index], PRECISION) * np.abs(gradient) @ sizes
        return bool((value if side == BELOW else -value) > noise)

    def _alike(self, switches: list[int]) -> Mask:
        """Tell which guards hold nothing that these switches' own do not, and so may share a surface with one."""
        uses = self.scheme.lowered.guard_uses[:, : self.scheme.model.layout.modes.start]
        return np.asarray((uses <= uses[switches].any(0)).all(1) & uses.any(1))

    def _carried(self, traces: dict[int, Trace], on_level: dict[int, bool]) -> dict[int, float]:
        """Find the guards that a slide keeps on their level, with their drift: its own, and others of its surface."""
        guards = self.guards
        travels = np.array([np.ptp(trace.samples) for trace in traces.values()])
        held = guards.latches.held(guards.sides)
        flat = (travels <= self.graze_band * self._travels) & self._alike(list(held))
        return {
            index: abs(trace.samples[-1] - self._first_level(index, trace)) + trace.slack
            for index, trace in traces.items()
            if on_level[index] and (index in held or flat[index])
        }

    def _resolves(self, index: int, trace: Trace) -> bool:
        levels = np.round(trace.samples) if self.guards.stairs[index] else 0.0
        clearance = np.abs(trace.samples - levels).min()
        return bool(np.abs(trace.series[-4:]).max() <= max(trace.slack, _RESOLVED * clearance))

    def _first_level(self, index: int, trace: Trace) -> float:
        """Return the level that is nearest to a guard at the window's start."""
        return float(np.round(trace.samples[0])) if self.guards.stairs[index] else 0.0

    def _starts_on_level(self, index: int, trace: Trace) -> bool:
        offset = abs(trace.samples[0] - self._first_level(index, trace))
        return bool(offset <= trace.slack + self.guards.residues[index])

    def _at_start(
        self, scan: WindowScan, traces: dict[int, Trace], on_level: dict[int, bool], carried: Collection[int]
    ) -> Crossing | None:
        """Return the guards that start the window on another side than they were thought to be."""
        guards = self.guards
        # A slide ends where a jump has taken the solution off its surface.
        sides = {latch: BELOW for index, latch in guards.latches.held(guards.sides).items() if not on_level[index]}
        for index, trace in traces.items():
            if index in carried:
                side = AT_LEVEL if guards.of_trigger[index] else guards.sides[index]
            elif on_level[index]:
                side = self._leaving(scan, index, trace)
            else:
                side = guards.side_of(index, trace.samples[0])
            if side != guards.sides[index]:
                sides[index] = side
        # Triggers wait until the switches agree with the window, since only then does it mean anything.
        sides = {index: side for index, side in sides.items() if not guards.of_trigger[index]} or sides
        if not sides:
            return None
        simple = [index for index in sides if on_level[index]]
        # A highest derivative or a lagged value that changes sign at a discontinuity counts as passing through zero.
        layout = self.scheme.model.layout
        can_jump = np.asarray(self.scheme.lowered.guard_uses[:, layout.highest.start : layout.lags.stop].any(1))
        jumped = [index for index in sides if not on_level[index] and can_jump[index] and guards.of_trigger[index]]
        timers = [index for index in simple if not guards.visited[index] or not guards.of_trigger[index]]
        return Crossing(-1.0, sides, (*simple, *jumped), next(iter(timers), None))

    def _leaving(self, scan: WindowScan, index: int, trace: Trace) -> float:
        """Return the side that a guard moves to from its level, or that it has if it stays there."""
        guards = self.guards
        level = self._first_level(index, trace)
        slope = chebyshev.at_start(chebyshev.derivative(trace.series))
        if abs(slope) > _SLOPE_NOISE * trace.slack and index not in self.carried:
            return guards.side_of(index, level + math.copysign(0.5, slope))

        rises = trace.samples - trace.samples[0]
        # The solution leaves a slide tangentially, so that its first slope is only the window's error.
        noise = self.graze_band * np.abs(rises).max() if index in self.carried else 0.0
        rises = rises[np.abs(rises) > max(trace.slack, noise)]
        if len(rises):
            side = guards.side_of(index, level + math.copysign(0.5, rises[0]))
            if self.rebounding.get(index) == side:
                # The event took away the speed, and the guard sinks on through: bounces too small to see.
                raise zeno(self.scheme, scan.time(-1))
            return side

        side = float(guards.sides[index])
        if resting.is_constant(guards, scan, index, trace, level):
            return level if guards.stairs[index] else AT_LEVEL
        if guards.stairs[index]:
            return side if side in (level, level - 1) else level
        just_arrived = guards.visited[index] or side == LANDED
        may_rest = just_arrived and (guards.of_trigger[index] or resting.stops_itself(guards, scan, index, trace))
        return AT_LEVEL if may_rest and resting.rests(guards, scan, index, trace) else side

    def _crossings(self, index: int, trace: Trace, side: float, on_level: bool) -> list[_Change]:
        """Return the crossings of a guard that starts the window on `side`; for a staircase, those out of its step."""
        if self.guards.stairs[index]:
            bounds = [(side, -1), (side + 1, 1)]
        else:
            bounds = {BELOW: [(0.0, 1)], ABOVE: [(0.0, -1)]}.get(side, [])
        changes = []
        for level, outward in bounds:
            positions = zeros.crossings(trace, level, outward, on_level and level == self._first_level(index, trace))
            for count, position in enumerate(positions):
                direction = outward * (-1) ** count
                changes.append(_Change(position, index, self.guards.side_of(index, level + direction / 2)))
        return changes

    def _first_that_matters(
        self, scan: WindowScan, changes: list[_Change], sides: Array, held: dict[int, bool]
    ) -> Crossing | None:
        """Go through the changes in order, updating `sides` and `held`, until one throws a switch or fires an event."""
        while changes:
            position = changes[0].position
            together = [change for change in changes if change.position <= position + TOGETHER]
            if all(self.guards.are_clocks[change.guard] for change in together):
                # Their times are exact, and a pulse between two of them may be far shorter than the window.
                together = [each for each in together if same_time(scan.time(each.position), scan.time(position))]
            changes = changes[len(together) :]
            new_sides = {change.guard: change.side if change.crosses else sides[change.guard] for change in together}
            if not self.guards.latches.switches.isdisjoint(new_sides):
                # The solution may stick here, so the triggers' guards wait on their level.
                new_sides |= {guard: AT_LEVEL for guard in new_sides if self.guards.of_trigger[guard]}
            for guard in self._at_corners(scan, position, new_sides):
                # The next window shows where it goes.
                if self.guards.of_trigger[guard]:
                    new_sides[guard] = AT_LEVEL
                else:
                    del new_sides[guard]
            together = [change for change in together if change.guard in new_sides]
            if not together:
                continue
            timer = min((change.guard for change in together if change.crosses), default=None)
            error = max(change.error for change in together) if timer is None else 0.0
            crossing = Crossing(position, new_sides, tuple(new_sides), timer, error)
            # A change beyond the window's end is left for the next one.
            kept = (sides, held) if position <= 1 else (sides.copy(), dict(held))
            if not self._passes_over(crossing, *kept):
                return crossing
        return None

    def _at_corners(self, scan: WindowScan, position: float, crossing: Collection[int]) -> list[int]:
        """List the guards that reach their level at a corner, past which they may stay there or turn back.

        That is a row of one of their inputs or, for a trigger, a switch that it holds.
        """
        model = self.scheme.model
        uses = self.scheme.lowered.guard_uses
        thrown = [model.layout.modes.start + index for index in crossing if index < self.guards.n_switches]
        rows = []
        if abs(position - 1) <= TOGETHER:
            end = scan.piecewise.edges[scan.window + 1]
            for column, measured in enumerate(model.system.inputs, model.layout.inputs.start):
                if end in measured.times[np.searchsorted(measured.times, end) :][:1]:
                    rows.append(column)
        at_switch = uses[:, thrown].any(1) & self.guards.of_trigger
        return [index for index in crossing if at_switch[index] or uses[index, rows].any()]

    def _passes_over(self, crossing: Crossing, sides: Array, held: dict[int, bool], at_start: bool = False) -> bool:
        """Apply a crossing to `sides` and `held` and return True, unless it throws a switch or fires an event."""
        if min(crossing.sides) < self.guards.n_switches:
            return False
        after = sides.copy()
        after[list(crossing.sides)] = list(crossing.sides.values())
        passing = after.copy()
        passing[[i for i in crossing.through_level if not (at_start and self.guards.visited[i])]] = AT_LEVEL
        then_held = dict(held)
        if self.triggers.would_fire(then_held, passing, after, again=at_start):
            return False
        sides[:] = after
        held.update(then_held)
        return True

    def _level_matters(self, index: int, sides: Array, held: dict[int, bool]) -> bool:
        """Return whether an event would fire if this guard crossed its level and came back."""
        there = Crossing(0.0, {index: 1 - sides[index]}, (index,))
        back = Crossing(0.0, {index: sides[index]}, (index,))
        sides, held = sides.copy(), dict(held)
        return not (self._passes_over(there, sides, held) and self._passes_over(back, sides, held))

    def _polished(self, scan: WindowScan, index: int, position: float) -> float:
        """Take secant steps toward a zero on the guard itself, which near a double zero knows more than its series."""
        for _ in range(_SECANT_STEPS):
            beside = np.clip(position + np.array([-_SECANT, 0, _SECANT]), -1, 1)
            values = to_numpy(self.scheme.lowered.guard_table(scan.at(beside)))[:, index]
            offset = values[1] - (np.round(values[1]) if self.guards.stairs[index] else 0)
            zero = beside[1] - offset * (beside[2] - beside[0]) / (values[2] - values[0])
            step = abs(zero - position)
            if not (zero > -1 and step < _SECANT):
                break
            position = float(zero)
            if step < PRECISION:
                break
        return position
