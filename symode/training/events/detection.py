"""Which side of its guard each switch and `when` event is on, and where in a window that changes."""

import math
from typing import NamedTuple

import numpy as np
import torch

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import EPS, to_numpy
from symode.training.collocation.sampling import settle_modes
from symode.training.collocation.scheme import Scheme
from symode.training.events import chebyshev
from symode.training.events.features import WindowScan
from symode.training.ivp.causes import moment

# The relative accuracy of a guard between the nodes, if it depends on the state alone.
_PRECISION = 1e-12
# A series' slope at its end is this much less certain than its value.
_SLOPE_NOISE = 300.0
# The share of the local tolerance at which a draining level is as near to zero as training takes it.
_HAIR = 1e-3
# Zeros this close together, in s, are one instant.
_TOGETHER = 1e-9
_SECANT, _SECANT_STEPS = 1e-6, 3
# Crossings pile up once the gaps between them have shrunk steadily to this share.
_PILE_UP = 1e-5
# After a crossing, a window may be this many times the last gap, so that it still shows a much shorter next one.
_GAPS_PER_WINDOW = 100.0


class GuardCrossing(NamedTuple):
    """Guards that take new sides at a position in a window; -1 means that they had them from its start."""

    position: float
    sides: dict[int, float]
    # The guards among them that pass through their level there, rather than jump across it.
    crossing: tuple[int, ...]


class Guards:
    """A side is the mode of a switch: 0, 1/2 or 1 for negative, zero or positive, or the step of a staircase.

    An event's side is NaN until a window has shown which way it leaves the start or the last jump.
    """

    def __init__(self, scheme: Scheme, tolerance: float) -> None:
        self.scheme, self.n_switches = scheme, len(scheme.model.switches)
        guards, highest = scheme.lowered.guards, set(scheme.model.highest)
        self.stairs = [switch.staircase for switch in scheme.model.switches] + [False] * len(
            scheme.lowered.crossing_events
        )
        self.precision = [max(_PRECISION, tolerance if guard.free_symbols & highest else 0) for guard in guards]
        # A level that drains under a root reaches zero without crossing it, so its event fires a hair before.
        rooted = set().union(*(radicand.free_symbols for radicand in scheme.lowered.radicands)) & set(
            scheme.model.states
        )
        events = np.arange(len(guards)) >= self.n_switches
        self._hairs = (
            _HAIR * tolerance * (events & np.array([bool(guard.free_symbols & rooted) for guard in guards], bool))
        )
        self._peaks = np.zeros(len(guards))
        self._timed = np.array([guard.has(scheme.model.system.time) for guard in guards])
        self.sides = np.full(len(guards), np.nan)
        # How far from its level each guard was when it last crossed; within that, it is still at the level.
        self.residues = np.zeros(len(guards))
        self._tried: set[tuple[float, ...]] = set()
        # The sides that events' guards crossed to at the present instant.
        self._entered: dict[int, float] = {}
        self._gaps: dict[int, tuple[float, list[float]]] = {}

    @property
    def modes(self) -> Array:
        return self.sides[: self.n_switches].copy()

    def reset(self, x: Array) -> None:
        """Take the sides anew from the columns `x` (1, columns), at the start or after a jump."""
        self._tried.clear()
        self.sides[self.n_switches :] = np.nan
        if self.n_switches:
            settle_modes(self.scheme, torch.from_numpy(x))
            self.sides[: self.n_switches] = x[0, -self.n_switches :]

    def inspect(self, scan: WindowScan) -> tuple[bool, GuardCrossing | None]:
        """Whether the window is short enough to show every change of side, and the first change in it."""
        samples, expansions = scan.expand(self.scheme.lowered.guard_table)
        self._peaks = np.fmax(self._peaks, np.abs(samples[:, 0]))
        early = self._hairs * self._peaks * np.where(np.isnan(self.sides), 0.0, 2 * self.sides - 1)
        samples, expansions[:, 0] = samples - early[:, None], expansions[:, 0] - early
        magnitudes = self.scheme.lowered.guard_block.with_magnitudes(to_numpy(scan.columns))[1]
        # The times are rounded too, which the size of a term such as (t - 6)^2 does not show.
        start, end = scan.time(-1), scan.time(1)
        by_time = self._timed * np.ptp(samples, 1) * max(abs(start), abs(end)) / abs(end - start)
        rounding = 8 * EPS * np.fmax(magnitudes.max(0, where=np.isfinite(magnitudes), initial=0.0), by_time)
        # A guard that rests on its level has no size of its own there.
        slacks = self.precision * np.maximum(np.abs(samples).max(1), self._peaks * (self.sides == 0.5)) + rounding
        stale, crossing, exits = {}, [], {}
        for index, (values, terms, slack) in enumerate(zip(samples, expansions, slacks, strict=True)):
            level = np.round(values[0]) if self.stairs[index] else 0.0
            clearance = np.abs(values - (np.round(values) if self.stairs[index] else 0.0)).min()
            if not np.abs(terms[-4:]).max() <= max(slack, clearance / 100):
                return False, None
            at_level = abs(values[0] - level) <= slack + self.residues[index]
            side = self._leaving(index, values, terms, level, slack) if at_level else self._side(index, values[0])
            if side != self.sides[index]:
                stale[index] = side
                crossing += [index] * int(at_level)
            elif found := self._exit(index, terms, level if at_level else None, slack):
                exits[index] = found

        # Events wait until the switches agree with the window, since only then does it mean anything.
        switches = {index: side for index, side in stale.items() if index < self.n_switches}
        if switches or any(not math.isnan(self.sides[index]) for index in stale):
            sides = switches or {index: side for index, side in stale.items() if not math.isnan(self.sides[index])}
            return True, GuardCrossing(-1.0, sides, tuple(index for index in crossing if index in sides))
        if stale:
            self.sides[list(stale)] = list(stale.values())
            return self.inspect(scan)
        if not exits:
            return True, None
        first = min(position for position, _ in exits.values())
        sides = {index: side for index, (position, side) in exits.items() if position <= first + _TOGETHER}
        return True, GuardCrossing(self._sharpened(scan, next(iter(sides)), first), sides, tuple(sides))

    def _sharpened(self, scan: WindowScan, index: int, position: float) -> float:
        """A zero after secant steps on the guard itself, which near a double zero knows more than its series."""
        for _ in range(_SECANT_STEPS):
            beside = np.clip(position + np.array([-_SECANT, 0, _SECANT]), -1, 1)
            values = to_numpy(self.scheme.lowered.guard_table(scan.at(beside)))[:, index]
            offset = values[1] - (np.round(values[1]) if self.stairs[index] else 0)
            zero = beside[1] - offset * (beside[2] - beside[0]) / (values[2] - values[0])
            step = abs(zero - position)
            if not (zero > -1 and step < _SECANT):
                break
            position = float(zero)
            if step < _PRECISION:
                break
        return position

    def _side(self, index: int, value: float) -> float:
        return math.floor(value) if self.stairs[index] else (float(np.sign(value)) + 1) / 2

    def _leaving(self, index: int, values: Array, terms: Array, level: float, slack: float) -> float:
        """The side that a guard moves to from its level; if it stays there, the side that it has."""
        slope, rise = chebyshev.value(chebyshev.derivative(terms), -1.0), values - values[0]
        moves = [slope] if abs(slope) > _SLOPE_NOISE * slack else rise[np.abs(rise) > slack]
        if len(moves):
            side = self._side(index, level + math.copysign(0.5, moves[0]))
            if abs(slope) <= _SLOPE_NOISE * slack and self._entered.get(index) == side:
                # The event took away the speed, and the guard sinks on through: bounces too small to see.
                raise self._pile_up(self._gaps[index][0])
            return side
        settled = self.sides[index] in (level, level - 1) if self.stairs[index] else not math.isnan(self.sides[index])
        return float(self.sides[index]) if settled else self._side(index, level)

    def _exit(self, index: int, terms: Array, leaving: float | None, slack: float) -> tuple[float, float] | None:
        """Where a guard first leaves its side by more than `slack`, and for which. It starts at level `leaving`."""
        side, exits = self.sides[index], []
        bounds = (
            [(side, -1), (side + 1, 1)] if self.stairs[index] else [(0.0, 1 if side == 0 else -1)] * int(side != 0.5)
        )
        for level, outward in bounds:
            # Dividing out a zero at the start keeps the next one sharp, however close it is.
            shifted = chebyshev.minus(terms, float(chebyshev.value(terms, -1.0)) if level == leaving else level)
            roots = chebyshev.zeros(chebyshev.secant(terms) if level == leaving else shifted)
            if len(roots):
                ends = np.append(roots[1:], chebyshev.REACH)
                between = roots + (ends - roots) * np.array([[0.1], [0.5], [0.9]])
                beyond = roots[(outward * chebyshev.value(shifted, between)).max(0) > slack]
                exits += [(float(root), self._side(index, level + outward / 2)) for root in beyond[:1]]
        return min(exits, default=None)

    def change(self, finding: GuardCrossing, time: float, x: Array) -> float:
        """Take the new sides at `time`, where the columns are `x`. Returns the longest that the next window may be."""
        values = to_numpy(self.scheme.lowered.guard_table(torch.from_numpy(x)))[0]
        before = self.sides.copy()
        self._tried.add(tuple(self.modes))
        for index, side in finding.sides.items():
            self.sides[index] = side
        for index in finding.crossing:
            if index >= self.n_switches:
                self._entered[index] = finding.sides[index]
            self.residues[index] = 2 * abs(values[index] - (np.round(values[index]) if self.stairs[index] else 0))
        switches = [index for index in finding.sides if index < self.n_switches]
        if switches and tuple(self.modes) in self._tried:
            # Both sides push the solution back: it may rest on the level, as y' = -sign(y) does.
            self.sides[switches] = [before[index] if self.stairs[index] else 0.5 for index in switches]
            if tuple(self.modes) in self._tried:
                place = self.scheme.model.switches[switches[0]].place
                raise Unsolvable(failures.SLIDING.format(moment=moment(self.scheme, time), place=place))
        return min((self._gap(index, time) for index in finding.crossing), default=math.inf) * _GAPS_PER_WINDOW

    def advance(self) -> None:
        """Time has moved on, so modes that failed at the last instant may be tried again."""
        self._tried.clear()
        self._entered.clear()

    def _gap(self, index: int, time: float) -> float:
        """The time since this guard last crossed. Ends the solve where crossings pile up."""
        last, run = self._gaps.get(index, (time, []))
        gap = abs(time - last)
        if gap:
            run = [*run[:2], gap] if run and gap < run[-1] else [gap]
            # The first gap of a run may be a long quiet spell, and is left out.
            if len(run) > 2 and gap < _PILE_UP * run[1]:
                raise self._pile_up(time)
        self._gaps[index] = time, run
        return gap or math.inf

    def _pile_up(self, time: float) -> Unsolvable:
        return Unsolvable(failures.ZENO.format(moment=moment(self.scheme, time)))
