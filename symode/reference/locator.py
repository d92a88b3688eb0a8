"""Event location: the first instant within a step at which a switch changes or a guard meets its level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symode.reference.events import Events
from symode.reference.triggers import Passage, Triggers
from symode.system.records import Array

# Maps (n,) readings of the integrator's clock to points (columns, n), in the modes that the step was taken with.
Points = Callable[[Array], Array]

# Each step is sampled this often, and a long one in proportion, so that a brief excursion is not missed.
_SAMPLES = 16
_SAMPLES_PER_SPAN = 4096
# Fewer, where implicit equations have to be solved at each.
_COSTLY_SAMPLES_PER_SPAN = 256
# Further fractions of a step at which a guard is sampled that starts from its level.
_EARLY = 10.0 ** np.arange(-14, -1)
# A bracket is narrowed by sampling it at this many points; that of a turning point, this many times.
_SUBDIVISIONS = 33
_TURNING_POINT_ROUNDS = 13
# More points, where they are all evaluated in one vector operation.
_CHEAP_SUBDIVISIONS = 257
# Where a guard's values show its zero, it is sampled at these distances from that, and at a few even fractions.
_AROUND = np.outer([-1, 1], 10.0 ** np.arange(-12, 0)).ravel()
_SPARSE_FRACTIONS = np.linspace(0, 1, 9)
# Times that differ by no more than this many units in the last place are one instant.
_SAME_INSTANT = 8


@dataclass(frozen=True)
class Change:
    """An instant within a step, by the integrator's clock, with the point there and what the guards do."""

    time: float
    point: Array
    passages: dict[int, Passage]


def search_times(triggers: Triggers, start: float, end: float) -> Array:
    """Choose the times at which a step is searched for changes, from `start` to `end`."""
    events = triggers.events
    first, last = events.dynamics.model.system.span
    per_span = _COSTLY_SAMPLES_PER_SPAN if _solves_points(events) else _SAMPLES_PER_SPAN
    fractions = np.linspace(0, 1, _SAMPLES + int(per_span * abs(end - start) / (last - first)))
    if triggers.near_level.any():
        fractions = np.union1d(fractions, _EARLY)
    times = start + (end - start) * fractions
    times[-1] = end
    return times


def first_change(triggers: Triggers, points: Points, times: Array) -> Change | None:
    """Locate the first change in a step, if there is one. `times` run from its start to its end."""
    start, end = times[[0, -1]]
    # One sample beyond each end shows a turning point close to that end.
    times = np.concatenate([[2 * start - times[1]], times, [2 * end - times[-2]]])
    x = points(times)

    changes = _guard_changes(triggers, points, times, x) if triggers.events.n_guards else []
    if switch := _switch_change(triggers, points, times[1:-1], x[:, 1:-1]):
        changes.append(switch)
    if not changes:
        return None
    # Changes that only rounding sets apart are one instant, which is put at the last of them.
    changes.sort(key=lambda change: abs(change.time - start))
    together = [c for c in changes if abs(c.time - changes[0].time) <= _SAME_INSTANT * _resolution(start, end)]
    passages = {guard: passage for change in together for guard, passage in change.passages.items()}
    return replace(together[-1], passages=passages)


def _switch_change(triggers: Triggers, points: Points, times: Array, x: Array) -> Change | None:
    """Locate the first change of a mode, from samples (columns, n) at (n,) times."""
    dynamics = triggers.events.dynamics

    def switched(x: Array) -> NDArray[np.bool_]:
        arguments = dynamics.arguments(x)
        # A switch whose argument only touches zero has not changed.
        decided = np.isfinite(arguments) & ((arguments != 0) | dynamics.staircase[:, None])
        decided[held] = False
        return np.asarray((decided & (dynamics.modes_of(arguments) != x[dynamics.layout.modes])).any(axis=0))

    if not dynamics.model.switches:
        return None
    held = [slide.switch for slide in triggers.events.surfaces.held(x[:, 0])]
    changed = switched(x)[1:]
    if not changed.any():
        return None
    bracket = slice(changed.argmax(), changed.argmax() + 2)
    time, before, after = _narrow(triggers.events, points, switched, times[bracket], x[:, bracket])
    # A guard may reach its level with the switch, and be held there by the new mode.
    sides = triggers.sides
    crossed = (sides * triggers.events.guards(before) > 0) & (sides * triggers.events.guards(after) <= 0)
    return Change(time, after, {guard: (0.0, -sides[guard]) for guard in np.flatnonzero(crossed).tolist()})


def _guard_changes(triggers: Triggers, points: Points, times: Array, x: Array) -> list[Change]:
    """List the first change of each guard. The outermost samples lie beyond the step.

    A guard has crossed only once it is beyond its level by more than its noise, so that one which merely decays
    towards it never does. The change is then put where it last left the level.
    """
    guards = triggers.events.guards
    values = guards(x)
    distances = triggers.sides[:, None] * values
    inner = distances[:, 1:-1]
    lowest = (inner <= distances[:, :-2]) & (inner < distances[:, 2:])
    # A parabola that comes down to zero between three samples has a second difference above its middle value.
    gaps = np.abs(np.diff(times))
    curvatures = 2 * np.diff(np.diff(distances) / gaps) / (gaps[:-1] + gaps[1:])
    dips = lowest & (inner <= curvatures * np.maximum(gaps[:-1], gaps[1:]) ** 2)
    suspects = np.flatnonzero(((inner <= 0) | dips).any(axis=1) | triggers.near_level)
    if not suspects.size:
        return []

    noise = np.fmax(triggers.noise(x[:, 1]), triggers.noise(x[:, -2]))
    if not triggers.sides.all() and not triggers.events.surfaces.held(x[:, 1]):
        # A guard that starts exactly on its level has gathered no error yet.
        noise = np.where(triggers.sides == 0, triggers.events.guard_rounding(x[:, -2]), noise)
    changes = []
    for guard in suspects.tolist():
        side = triggers.sides[guard]
        row = values[guard, 1:-1]
        departed = np.flatnonzero((np.abs(row) > noise[guard]) & (side * row <= 0))
        end = departed[0] if departed.size else len(row)
        change = None
        if not triggers.near_level[guard]:
            for sample in np.flatnonzero(dips[guard, :end]):
                if min(distances[guard, sample], distances[guard, sample + 2]) > noise[guard]:
                    change = change or _dip(triggers, points, guard, times[[sample, sample + 2]], times[[1, -2]])
        if change is None and departed.size:
            change = _departure(triggers, points, guard, times[1 : end + 2], x[:, 1 : end + 2])
        if change:
            changes.append(change)
        elif side * row[-1] > noise[guard]:
            triggers.near_level[guard] = False
    return changes


def _departure(triggers: Triggers, points: Points, guard: int, times: Array, x: Array) -> Change:
    """Locate where a guard goes over to the side that it has in the last of the points `x` (columns, n)."""
    values = triggers.events.guards(x)[guard]
    side = np.sign(values[-1])
    not_yet = np.flatnonzero(side * values <= 0)
    if not not_yet.size:
        return Change(float(times[0]), x[:, 0], {guard: (0.0, side)})
    bracket = slice(not_yet[-1], not_yet[-1] + 2)
    time, _, point = _narrow(
        triggers.events, points, lambda x: side * triggers.events.guards(x)[guard], times[bracket], x[:, bracket]
    )
    return Change(time, point, {guard: (0.0, side)})


def _dip(triggers: Triggers, points: Points, guard: int, bracket: Array, step: Array) -> Change | None:
    """Locate a turning point in a bracket (2,), and return the change if the guard touches or passes its level."""
    side = triggers.sides[guard]
    low, high = bracket
    for _ in range(_TURNING_POINT_ROUNDS):
        times = np.linspace(low, high, _SUBDIVISIONS)
        x = points(times)
        distances = side * triggers.events.guards(x)[guard]
        # Rounding flattens the bottom, whose middle is the turning point.
        bottom = np.flatnonzero(distances == distances.min())
        if not bottom.size:
            return None
        lowest = bottom[len(bottom) // 2]
        if distances[lowest] > distances.max() / 2:
            break
        low = times[max(bottom[0] - 1, 0)]
        high = times[min(bottom[-1] + 1, _SUBDIVISIONS - 1)]
    time = times[lowest]
    noise = triggers.noise(x[:, lowest])[guard]
    if distances[lowest] > noise or not step[0] <= time <= step[1]:
        return None
    if distances[lowest] >= -noise:
        return Change(float(time), x[:, lowest], {guard: (0.0, side)})
    ends = np.array([max(bracket[0], step[0]), time])
    return _departure(triggers, points, guard, ends, points(ends))


def _narrow(
    events: Events, points: Points, excess: Callable[[Array], NDArray[Any]], bracket: Array, ends: Array
) -> tuple[float, Array, Array]:
    """Narrow a bracket (2,), with its points (columns, 2), down to rounding. Returns its far end and both points.

    `excess` maps points (columns, n) to (n,) values that are positive, or true, past the change.
    """
    resolution = _resolution(*bracket)
    is_costly = _solves_points(events) or (events.need_lags and events.dynamics.model.system.lags)
    even = np.linspace(0, 1, _SUBDIVISIONS if is_costly else _CHEAP_SUBDIVISIONS)
    values = excess(ends)
    while abs(bracket[1] - bracket[0]) > 2 * resolution:
        fractions = _around_secant(*values) if values[0] < 0 < values[1] < np.inf else even
        times = bracket[0] + (bracket[1] - bracket[0]) * fractions
        times[-1] = bracket[1]
        # The ends are kept as they were, so that rounding cannot lose the change.
        x = np.column_stack([ends[:, 0], points(times[1:-1]), ends[:, 1]])
        values = excess(x)
        past = 1 + int(np.append(values[1:-1] > 0, True).argmax())
        values = values[past - 1 : past + 1]
        bracket = times[past - 1 : past + 1]
        ends = x[:, past - 1 : past + 1]
    return float(bracket[1]), ends[:, 0], ends[:, 1].copy()


def _around_secant(before: float, after: float) -> Array:
    """Choose fractions of a bracket that crowd where the line through the values at its ends has its zero."""
    return np.unique(np.concatenate([_SPARSE_FRACTIONS, (before / (before - after) + _AROUND).clip(0, 1)]))


def _solves_points(events: Events) -> bool:
    """Say whether implicit equations have to be solved at each sample."""
    return events.need_highest and events.dynamics.explicit is None


def _resolution(start: float, end: float) -> float:
    return float(np.spacing(max(abs(start), abs(end))))
