"""The side that each guard is on, and how that changes at an instant: by a crossing, a switch or a jump.

The guards are the arguments of the switches, followed by the comparisons of the triggers. A guard's level is zero or,
for a staircase, any whole number. Its side is one of those in `triggers.py`, or the step of the staircase.

An instant is given as two points, (2, columns): the solution there, and a neighbour that lies as far along it as the
time of the instant is uncertain. A guard is at its level if it is no further from it than the two points are apart.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from symode import failures
from symode.failures import Unsolvable
from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import EPS, Mask, to_numpy
from symode.training.collocation.scheme import Scheme
from symode.training.events.sliding import Latches
from symode.training.events.timetable import clocks
from symode.training.events.triggers import AT_LEVEL, LANDED
from symode.training.ivp.causes import moment

# The relative accuracy of a guard between the nodes, if it depends on the state alone.
PRECISION = 1e-12
# The rounding error of a guard, relative to the sum of its terms' magnitudes.
ROUNDING = 8 * EPS
# A jump has set a guard, and not only moved it, if it brings the two points this much closer together.
_COLLAPSE = 1e-3


class Reading(NamedTuple):
    """The guards at an instant, each field (guards,)."""

    values: Array
    # How far each is from its nearest level, and from its value at the neighbour.
    offsets: Array
    spreads: Array
    at_level: Mask


class Guards:
    """The sides of a model's guards at the present time of a march."""

    def __init__(self, scheme: Scheme, tolerance: float, points: Array) -> None:
        """Take the sides from the initial values `points`, and set the modes in them."""
        lowered, model = scheme.lowered, scheme.model
        count = len(lowered.guards)
        self.scheme = scheme
        self.n_switches = len(model.switches)
        self.of_trigger: Mask = np.arange(count) >= self.n_switches
        self.stairs: Mask = np.zeros(count, bool)
        self.stairs[: self.n_switches] = [switch.staircase for switch in model.switches]
        # A highest derivative or an algebraic variable is only as exact as training makes it.
        self.precision = np.where(lowered.guard_uses[:, model.layout.highest].any(1), tolerance, 0.0)
        # The switches at a stated time, such as t > 5.
        self.are_clocks: Mask = np.isin(np.arange(count), clocks(model))
        # The largest magnitude of each guard so far.
        self.peaks = np.zeros(count)
        # How far from its level each guard was when it last crossed; within that, it is still at the level.
        self.residues = np.zeros(count)
        # The guards that have been at their level at the present instant, and so cannot cross it there again.
        self.visited: Mask = np.ones(count, bool)
        self.sides = np.zeros(count)
        self.latches = Latches(model)
        self._tried_modes: set[tuple[float, ...]] = set()
        if count:
            self._settle(self.sides, points, None, np.zeros(count, bool))
            self.sides[self.of_trigger & (self.sides == LANDED)] = AT_LEVEL

    @property
    def modes(self) -> Array:
        """The modes of the switches."""
        return self.sides[: self.n_switches].copy()

    def side_of(self, index: int, value: float) -> float:
        """Return the side that this value of a guard lies on."""
        return math.floor(value) if self.stairs[index] else (float(np.sign(value)) + 1) / 2

    def read(self, points: Array) -> Reading:
        """Evaluate the guards at an instant."""
        lowered = self.scheme.lowered
        values, magnitudes = lowered.guard_block.with_magnitudes(points)
        if not np.isfinite(magnitudes).all():
            # In a block, one guard that is not finite spoils the others.
            values = to_numpy(lowered.guard_table(torch.from_numpy(points)))
            magnitudes = np.abs(values)
        offsets = np.abs(values[0] - np.rint(values[0]) * self.stairs)
        spreads = np.abs(values[1] - values[0])
        slack = spreads + ROUNDING * magnitudes[0] + self.precision * self.peaks + TINY
        return Reading(values[0], offsets, spreads, (offsets <= slack) & np.isfinite(offsets))

    def cross(self, sides: Mapping[int, float], through_level: tuple[int, ...], points: Array, time: float) -> Array:
        """Take new `sides` for some guards, and return the sides of all at the instant itself.

        Those `through_level` are on their level at the instant. The modes in `points` are brought up to date.
        """
        reading = self.read(points)
        before = self.sides.copy()
        self.sides[list(sides)] = list(sides.values())
        passing = self.sides.copy()
        for index in through_level:
            self.residues[index] = 2 * reading.offsets[index]
            if self.stairs[index]:
                passing[index] = np.round(reading.values[index])
            elif not (self.visited[index] and self.of_trigger[index]):
                passing[index] = AT_LEVEL
            self.visited[index] = True

        thrown = [index for index in sides if index < self.n_switches]
        if thrown:
            if not self._resolve_chatter(before, thrown, points[0], reading):
                place = self.scheme.model.switches[thrown[0]].place
                raise Unsolvable(failures.SLIDING.format(moment=moment(self.scheme, time), place=place))
            thrown = sorted({*thrown, *np.flatnonzero(self.modes != before[: self.n_switches]).tolist()})
            if self.of_trigger.any():
                self._follow_switches(thrown, passing, points, reading)
            points[:, self.scheme.model.layout.modes] = self.modes
        return passing

    def jump(self, before: Reading, points: Array) -> None:
        """Take the sides anew for the guards that an event has moved since `before`, and set the modes in `points`."""
        self._tried_modes.clear()
        self.latches.restart()
        self._settle(self.sides, points, before, np.zeros(len(self.sides), bool))

    def advance(self) -> None:
        """Forget the last instant, since time has moved on."""
        self._tried_modes.clear()
        self.latches.restart()
        self.visited[:] = False

    def _resolve_chatter(self, before: Array, thrown: list[int], x: Array, reading: Reading) -> bool:
        """Let the solution slide or rest on switches that are thrown to and fro. Returns whether to go on."""
        if self.latches.slides:
            may_go_on = self.latches.follow(self.sides, before, thrown, x, reading.values)
            if not self.latches.switches.isdisjoint(thrown):
                return may_go_on
        self._tried_modes.add(tuple(before[: self.n_switches]))
        if tuple(self.modes) not in self._tried_modes:
            return True
        # y'' = -sign(y) can rest on its level. A staircase can rest on the step that it had.
        self.sides[thrown] = np.where(self.stairs[thrown], before[thrown], AT_LEVEL)
        return tuple(self.modes) not in self._tried_modes

    def _follow_switches(self, thrown: list[int], passing: Array, points: Array, before: Reading) -> None:
        """Find the sides of the guards that hold the modes of `thrown` switches, at the instant and after it."""
        uses_modes = self.scheme.lowered.guard_uses[:, self.scheme.model.layout.modes]
        dependent: Mask = uses_modes[:, thrown].any(1) & self.of_trigger
        if not uses_modes[:, thrown].any():
            return
        self._settle(passing, points, before, dependent)
        self._settle(self.sides, points, before, dependent)
        # A guard that is on its level at the instant has reached it, and not jumped there.
        reached = dependent & (passing == LANDED)
        passing[reached] = AT_LEVEL
        self.sides[reached & (self.sides == LANDED)] = AT_LEVEL

    def _settle(self, sides: Array, points: Array, before: Reading | None, displaced: Mask) -> None:
        """Update `sides` and the modes in `points`, for the guards that are `displaced` or have moved since `before`.

        A guard may hold the modes of earlier switches, so each pass settles one more level of nesting.
        """
        former = sides.copy()
        for _ in range(self.n_switches + 1):
            points[:, self.scheme.model.layout.modes] = modes = sides[: self.n_switches].copy()
            now = self.read(points)
            kept = np.zeros(len(sides), bool)
            if before is not None:
                was_set = now.spreads < _COLLAPSE * before.spreads
                stays_put = (now.values == before.values) | (now.at_level & before.at_level)
                kept = stays_put & ~(was_set & now.at_level) & ~displaced
            sides[:] = np.where(kept, former, self._sides_of(now))
            if np.array_equal(modes, sides[: self.n_switches]):
                break
        self.visited |= ~kept & now.at_level
        self.residues = np.where(kept, self.residues, 2 * np.where(now.at_level, now.offsets, 0.0))

    def _sides_of(self, reading: Reading) -> Array:
        values = reading.values if np.isfinite(reading.values).all() else np.nan_to_num(reading.values)
        off_level = np.where(self.stairs, np.floor(values), (np.sign(values) + 1) / 2)
        on_level = np.where(self.stairs, np.rint(values), np.where(self.of_trigger, LANDED, AT_LEVEL))
        return np.where(reading.at_level, on_level, off_level)
