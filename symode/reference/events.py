"""The events of a model as NumPy functions: their schedule, their triggers' comparisons and guards, and their jumps.

A guard is the left side of a comparison minus its right side. Its side is -1, 0 or 1: below, at or above its level.
"""

import math
import operator
from collections.abc import Mapping

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from symode.compiler.passes.switches import smooth
from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.reference.nonnegative import nonnegative_states, past_triggers
from symode.reference.result import GaveUp
from symode.reference.sliding import Surfaces
from symode.system.records import Array, Statement
from symode.system.times import repeated

_MOST_EVENTS = 1_000_000
# A guard's rounding error, as a share of the sizes of its terms.
_ROUNDING = 8 * np.finfo(float).eps

_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def holds(comparison: Relational, side: float) -> bool:
    """Say whether a comparison is true when its guard is on this side."""
    return bool(_RELATIONS[comparison.rel_op](side, 0))


def is_true(trigger: sp.Basic, truths: Mapping[Relational, bool]) -> bool:
    """Evaluate a trigger from the truth of each of its comparisons."""
    if isinstance(trigger, Relational):
        return truths[trigger]
    if not trigger.args:
        return bool(trigger)
    combine = all if isinstance(trigger, sp.And) else any
    return combine(is_true(part, truths) for part in trigger.args)


def _comparisons(trigger: sp.Basic | None) -> list[Relational]:
    if trigger is None:
        return []
    if isinstance(trigger, Relational):
        return [trigger]
    return [comparison for part in trigger.args for comparison in _comparisons(part)]


class Events:
    """What every integration of one problem needs to know of its events."""

    def __init__(self, dynamics: Dynamics, parameters: Array) -> None:
        model = dynamics.model
        self.dynamics = dynamics
        self.records = model.system.events
        self.surfaces = Surfaces(dynamics)
        self.changes = [Evaluator(list(event.changes.values()), model.columns) for event in self.records]
        # (time, index of the event), in order.
        self.schedule = self._schedule(parameters)

        places = {guard: event.place for event in self.records for guard in event.guards}
        index = {guard: i for i, guard in enumerate(places)}
        # The index of each comparison's guard, and the indices of each event's guards.
        self.guard_of = {c: index[c.lhs - c.rhs] for event in self.records for c in _comparisons(event.trigger)}
        self.guards_of = [[index[guard] for guard in event.guards] for event in self.records]
        # With modes for their jumps and kinks, the guards are smooth within a step.
        guards = smooth([Statement(guard, place) for guard, place in places.items()], model.switches)[0]
        self.guards = Evaluator(guards, model.columns, model.layout.time + 1)
        self.n_guards = len(guards)
        term_sizes = [sp.Add(*(sp.Abs(term, evaluate=False) for term in sp.Add.make_args(g))) for g in guards]
        self._term_sizes = Evaluator(term_sizes, model.columns)
        # For each event, the guards that hold a state which it assigns.
        self.assigned_guards = [
            {i for i, guard in enumerate(guards) if not guard.free_symbols.isdisjoint(event.changes)}
            for event in self.records
        ]
        # (guards, switches): whether the guard itself holds the mode of the switch.
        own_modes = [[switch.mode in guard.free_symbols for switch in model.switches] for guard in guards]
        self.own_modes = np.array(own_modes, dtype=bool).reshape(len(guards), len(model.switches))
        inputs = {measured.symbol for measured in model.system.inputs}
        # (guards,): whether it holds a measured input, and so has corners.
        self.has_corners = np.array([not inputs.isdisjoint(guard.free_symbols) for guard in guards], dtype=bool)
        # For each guard that is zero where a state under a root is zero, the column of that state.
        self.root_states: dict[int, int] = {}
        for column in nonnegative_states(dynamics).tolist():
            state = model.states[column]
            for i, guard in enumerate(guards):
                if guard.free_symbols == {state} and guard.xreplace({state: sp.S.Zero}) == 0:
                    self.root_states[i] = column

        self.past_triggers = past_triggers(model, guards)

        # What has to be computed at a point, besides its states, to evaluate the guards and the switches.
        used = sp.Tuple(*guards, *dynamics.arguments.expressions).free_symbols
        self.need_highest = not used.isdisjoint(model.highest)
        self.need_lags = self.need_highest or any(lag.symbol in used for lag in model.system.lags)

    def apply(self, index: int, x: Array) -> None:
        """Make an event's jump in the point `x` (columns,)."""
        columns = [self.dynamics.layout.column[symbol] for symbol in self.records[index].changes]
        x[columns] = self.changes[index](x)
        self.dynamics.settle(x)

    def guard_rounding(self, x: Array) -> Array:
        """Bound the errors (guards,) at the point `x` from rounding alone."""
        return self.guard_noise(x, np.zeros(self.dynamics.layout.states.stop), 0.0)

    def guard_noise(self, x: Array, state_errors: Array, time_error: float) -> Array:
        """Bound the errors (guards,) at the point `x`, from those of its states (states,) and of its time."""
        layout = self.dynamics.layout
        errors = _ROUNDING * np.abs(x[: layout.time + 1])
        errors[layout.states] += state_errors
        errors[layout.time] += time_error
        slopes = self.guards.jacobian(x)
        if slopes[:, layout.highest].any():
            errors[layout.highest] += np.abs(self.dynamics.sensitivity(x)) @ errors[layout.states]
        # An infinite slope, as of a root at zero, bounds nothing.
        carried = np.nan_to_num(np.abs(slopes) * errors, nan=0.0, posinf=0.0).sum(axis=1)
        return np.asarray(carried + _ROUNDING * np.nan_to_num(self._term_sizes(x), posinf=0.0))

    def _schedule(self, parameters: Array) -> list[tuple[float, int]]:
        model = self.dynamics.model
        nudge = self.dynamics.nudge
        first, last = model.system.span
        schedule = []
        for i, event in enumerate(self.records):
            if event.at is None:
                continue
            timing = Evaluator([event.at, event.every or sp.S.Zero], model.columns)
            at, every = timing(self.dynamics.point(first, parameters))
            repeats = (last + nudge - at) / every if every > 0 else 0.0
            if not repeats < _MOST_EVENTS:
                raise GaveUp("too many events")
            times = np.array([repeated(at, every, count) for count in range(math.floor(repeats) + 1)])
            inside = times[(times >= first - nudge) & (times <= last + nudge)]
            schedule += [(time, i) for time in inside.clip(first, last).tolist()]
        return sorted(schedule)
