"""The one collector of breakpoints: the times that are known beforehand to need an edge between windows.

They are the timed events, the corners of measured inputs, the points of the conditions, and the discontinuities that
delays propagate. `required_edges` lists them for a fixed mesh. A march takes them one by one from `Breakpoints`, since
each event that it finds starts further discontinuities.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode import failures
from symode.compiler.model import Model
from symode.compiler.passes.delays import depends_on_state, varying_delays
from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.runtime.columns import of_parameters, parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.source_map import source_map_of
from symode.failures import Unsolvable
from symode.system.records import Array, Input, System
from symode.system.times import repeated
from symode.training.arrays import EPS

# Times this close, relative to their size, are the same instant by different rounding.
_SAME = 8 * EPS
# Each pass through a delay smooths a discontinuity by one derivative. After this many, shared among the delays, it is
# too faint to need an edge.
_PASSES = 12
# With delays that vary, each edge costs more, and no two fall together.
_VARYING_PASSES = 7
# On the way to a far horizon, no window is longer than this many times the distance covered.
_GRADING = 1024.0
# A history is searched for discontinuities at this many times.
_HISTORY_SAMPLES = 4097


class RequiredEdges(NamedTuple):
    """What a mesh over the whole span must respect."""

    # In increasing order and without repeats, with both ends of the span.
    times: Array
    # The (time, index in `system.events`) of each firing of a timed event, in order.
    events: list[tuple[float, int]]


def required_edges(model: Model, parameters: Array) -> RequiredEdges:
    """Collect the breakpoints of the whole span. Switches and triggers depend on the solution, and are left out."""
    time, end = model.system.span
    breakpoints = Breakpoints(model, parameters, time, end)
    samples = [sample for condition in model.conditions for sample in condition.samples]
    times = [limit for sample in samples for limit in (sample.start, sample.end) if limit is not None]
    events = []
    while True:
        times.append(time)
        for event in breakpoints.take_events(time):
            events.append((time, event))
            breakpoints.propagate(time)
        if time == end:
            return RequiredEdges(np.unique(np.clip(times, *model.system.span)), events)
        time = breakpoints.following(time)


def same_time(a: float, b: float) -> bool:
    """Return whether two times differ only by rounding."""
    return abs(a - b) <= _SAME * max(abs(a), abs(b))


def _reached(mark: float, time: float) -> bool:
    return mark <= time or same_time(mark, time)


class _Breakpoint(NamedTuple):
    # Negated in a backward march, so that the next one is always the least.
    signed_time: float
    # How many more passes through the delays its discontinuity survives.
    passes: int = 0


class _Occurrence(NamedTuple):
    """The next firing of a timed event."""

    time: float
    event: int
    first: float
    period: float
    repeats: int


class Breakpoints:
    """The breakpoints that lie ahead of a march from `origin` to `end`.

    Attributes:
        sign: The direction of the march in time.
        delays: The delays that are constant.
        varying: For each lag whose delay varies, by its position, the derivatives by which it smooths.
        of_state: Those among them whose delay depends on the state.
        passes: How many passes through the delays a new discontinuity survives.
        past: Where delays vary, the times of the discontinuities so far, with the passes that each survives.
    """

    def __init__(self, model: Model, parameters: Array, origin: float, end: float) -> None:
        system = model.system
        self.end = end
        self.sign = math.copysign(1.0, end - origin)
        self._ahead = [_Breakpoint(self.sign * time) for table in system.inputs for time in corners(table).tolist()]
        if truncation := source_map_of(system).truncation:
            marks = truncation.graded_times(system.span, _GRADING)
            self._ahead += [_Breakpoint(self.sign * time) for time in marks]
        heapq.heapify(self._ahead)

        varying = varying_delays(model) if system.lags else {}
        constant = [lag for position, lag in enumerate(system.lags) if position not in varying]
        self.delays = of_parameters(system, [lag.delay for lag in constant], parameters)
        if not all(delay > 0 for delay in self.delays):
            raise Unsolvable(failures.DELAY_NOT_POSITIVE)
        # Each delay, with the derivatives by which it smooths: a delayed highest derivative passes a jump on as it is.
        orders = dict(zip(system.variables, model.orders, strict=True))
        smoothing = {lag: int(lag.order < orders[lag.variable]) for lag in system.lags}
        self._smoothing_delays = {(delay, smoothing[lag]) for delay, lag in zip(self.delays, constant, strict=True)}
        self.varying = {position: smoothing[system.lags[position]] for position in varying}
        self.of_state = {position for position in varying if depends_on_state(system.lags[position], system)}
        self.past: dict[float, int] = {}
        self._origin = origin
        shared = _VARYING_PASSES if varying else _PASSES
        self.passes = max(2, shared // max(1, len(self._smoothing_delays) + len(varying)))
        if self.delays:
            for time in (origin, *_history_discontinuities(system, parameters, max(self.delays))):
                self.propagate(time)

        self._occurrences: list[_Occurrence] = []
        for index, event in enumerate(system.events):
            if event.at is None:
                continue
            first, period = of_parameters(system, [event.at, event.every or sp.S.Zero], parameters)
            skipped = max(0, math.ceil((origin - first) / period - _SAME)) if period > 0 else 0
            time = repeated(first, period, skipped)
            if _reached(origin, time):
                heapq.heappush(self._occurrences, _Occurrence(time, index, first, period, skipped))

    def add(self, time: float) -> None:
        """Require an edge at `time`."""
        heapq.heappush(self._ahead, _Breakpoint(self.sign * time))

    def propagate(self, time: float, passes: int | None = None) -> None:
        """Require edges where the delays bring back a discontinuity at `time`. By default it is a new one."""
        if passes is None:
            passes = self.passes
        if passes > 0:
            for delay, smoothing in self._smoothing_delays:
                heapq.heappush(self._ahead, _Breakpoint(time + delay, passes - smoothing))
            # The passage of the origin is a switch of its own.
            if self.varying and time > self._origin:
                self.past[time] = max(passes, self.past.get(time, 0))

    def following(self, time: float) -> float:
        """Drop the breakpoints up to `time`, and return the next one or the end."""
        passes = 0
        while self._ahead and _reached(self._ahead[0].signed_time, self.sign * time):
            passes = max(passes, heapq.heappop(self._ahead).passes)
        self.propagate(time, passes)

        nearest = self.sign * self.end
        if self._ahead:
            nearest = min(nearest, self._ahead[0].signed_time)
        if self._occurrences:
            nearest = min(nearest, self._occurrences[0].time)
        return self.end if same_time(self.sign * nearest, self.end) else self.sign * nearest

    def take_events(self, time: float) -> list[int]:
        """Remove and return the timed events that fire at `time`, in the order of the file."""
        events = []
        while self._occurrences and _reached(self._occurrences[0].time, time):
            occurrence = heapq.heappop(self._occurrences)
            events.append(occurrence.event)
            if occurrence.period > 0:
                repeats = occurrence.repeats + 1
                following = repeated(occurrence.first, occurrence.period, repeats)
                heapq.heappush(self._occurrences, occurrence._replace(time=following, repeats=repeats))
        return sorted(events)


def corners(measured: Input) -> Array:
    """Return the times at which the slope of a measured input changes."""
    slopes = np.diff(measured.values) / np.diff(measured.times)
    return np.asarray(measured.times[1:-1][np.diff(slopes) != 0])


def _history_discontinuities(system: System, parameters: Array, reach: float) -> list[float]:
    """Find the times within `reach` before the span at which a history jumps or bends, inner switches first."""
    switches = smooth(system.histories)[1]
    arguments = without_modes([switch.argument for switch in switches], switches)
    times = np.linspace(system.span[0] - reach, system.span[0], _HISTORY_SAMPLES)
    found: list[float] = []
    for switch, argument in zip(switches, arguments, strict=True):
        mode = sp.floor(argument) if switch.staircase else sp.sign(argument)
        changes = _bisect_changes(mode, system, parameters, times)
        found += changes.tolist()
        times = np.union1d(times, changes)
    return found


def _bisect_changes(mode: sp.Expr, system: System, parameters: Array, times: Array) -> Array:
    """Locate where a piecewise constant function of time changes, between each two `times` at which it differs."""

    def modes_at(points: Array) -> Array:
        return np.asarray(evaluate([mode], {system.time: points, **parameter_columns(system, parameters)})[:, 0])

    modes = modes_at(times)
    changes = np.flatnonzero(modes[1:] != modes[:-1])
    low, high = times[changes], times[changes + 1]
    if not len(changes):
        return np.zeros(0)
    for _ in range(np.finfo(float).nmant):
        middle = (low + high) / 2
        unchanged = modes_at(middle) == modes[changes]
        low = np.where(unchanged, middle, low)
        high = np.where(unchanged, high, middle)
    return np.asarray(high)
