"""Which events fire at an instant, given the sides that their guards are on.

A trigger is a Boolean of comparisons, each of a guard with zero. Its event fires on a rising edge, where the trigger
turns from false to true. Nothing here is numerical: `guards.py` finds the sides.
"""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import sympy as sp

from symode.compiler.runtime.lowered import Lowered
from symode.system.records import Array
from symode.training.arrays import Mask

# The sides of a guard. For a switch, the first three are the values of its mode.
BELOW = 0.0
AT_LEVEL = 0.5
ABOVE = 1.0
# A jump has put the guard on its level. An equality waits to see whether it stays there.
LANDED = -1.0

_TRUE_ON = {
    "==": (AT_LEVEL,),
    "!=": (BELOW, ABOVE),
    "<": (BELOW,),
    "<=": (BELOW, AT_LEVEL, LANDED),
    ">": (ABOVE,),
    ">=": (ABOVE, AT_LEVEL, LANDED),
}

# The truth of a trigger, from the sides of all guards.
Test = Callable[[Array], bool]


def _test(trigger: sp.Basic, positions: dict[sp.Expr, int]) -> Test:
    """Turn a trigger into a function of the sides, in which each of its guards has one of the `positions`."""
    if isinstance(trigger, sp.And | sp.Or):
        parts = [_test(part, positions) for part in trigger.args]
        combine = all if isinstance(trigger, sp.And) else any
        return lambda sides: combine(part(sides) for part in parts)
    position = positions[trigger.lhs - trigger.rhs]
    true_on = _TRUE_ON[trigger.rel_op]
    return lambda sides: sides[position] in true_on


def _without_equalities(sides: Array) -> Array:
    return np.where(sides == AT_LEVEL, LANDED, sides)


class Triggers:
    """The `when` events of a model, by their index in `system.events`, and whether each trigger last held."""

    def __init__(self, lowered: Lowered, sides: Array) -> None:
        """Start from the `sides` (guards,) of the initial values. A trigger that holds on them does not fire."""
        events = lowered.model.system.events
        positions = lowered.guard_positions
        self._tests = {i: _test(event.trigger, positions) for i, event in enumerate(events) if event.guards}
        self._guards = {i: [positions[guard] for guard in events[i].guards] for i in self._tests}
        self.held = {event: test(sides) for event, test in self._tests.items()}
        self.true_at_start = [event for event, test in self._tests.items() if test(_without_equalities(sides))]
        # The events that have fired at the present instant, with repeats.
        self.fired: list[int] = []

    def would_fire(self, held: dict[int, bool], passing: Array, after: Array, again: bool) -> bool:
        """Return whether a trigger rises as the guards take the sides `passing` and then `after`. Updates `held`.

        `again` says that this happens at the present instant, and not later.
        """
        rises = [self._rises(event, held, passing, after, again and event in self.fired) for event in self._tests]
        return any(rises)

    def firings(self, due: Collection[int], before: Array, passing: Array, sides: Array) -> Iterator[int]:
        """Yield the events of one instant in turn. The caller applies each jump, which updates `sides` in place.

        `due` are the timed events. The guards were on the sides `before`, and have gone through `passing` to `sides`.
        The instant goes in rounds. Within one, the guards that began it by changing sides keep those sides, so that two
        events with one trigger both fire. The guards that its jumps move begin the next round.
        """
        while True:
            after = sides.copy()
            changed: Mask = (after != before) | (passing != before)
            candidates = [event for event, guards in self._guards.items() if changed[guards].any()]
            if not candidates and not due:
                return
            for event in sorted([*due, *candidates]):
                frozen = np.where(changed, passing, sides), np.where(changed, after, sides)
                if event in due or self._rises(event, self.held, *frozen, event in self.fired):
                    self.fired.append(event)
                    yield event
            due = ()
            before = after
            passing = sides.copy()

    def _rises(self, event: int, held: dict[int, bool], passing: Array, after: Array, has_fired: bool) -> bool:
        """Return whether this trigger turns true, at the instant or just after it. Updates `held`."""
        test = self._tests[event]
        was, now, then = held[event], test(passing), test(after)
        held[event] = then
        rises = (now and not was) or (then and not now)
        # An equality is true once in an instant, though its guard may first cross its level and then rest on it.
        return rises and (not has_fired or test(_without_equalities(after)))
