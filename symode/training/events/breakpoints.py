"""The times that must be edges of windows: timed events, the rows of inputs, and kinks that delays carry forward."""

import heapq
import math

import numpy as np
import sympy as sp

from symode import failures
from symode.compiler.codegen.source import lower
from symode.compiler.model import Model
from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.runtime.columns import of_parameters
from symode.failures import Unsolvable
from symode.system.records import Array, Input, System

# Times this close, relative to their size, are the same instant by different rounding.
_SAME = 8 * float(np.finfo(float).eps)
# Each pass through a delay smooths a kink by one derivative. After this many, shared among the delays, it is too faint.
_PASSES = 12
_HISTORY_SAMPLES = 4097


def same_time(a: float, b: float) -> bool:
    return abs(a - b) <= _SAME * max(abs(a), abs(b))


class Breakpoints:
    """The stops between `origin` and `end`, which may come first in time."""

    def __init__(self, model: Model, parameters: Array, origin: float, end: float) -> None:
        system = model.system
        self.end, self.sign = end, math.copysign(1.0, end - origin)
        # Entries are (signed time, passes left).
        self._stops = [(self.sign * float(time), 0) for measured in system.inputs for time in corners(measured)]
        heapq.heapify(self._stops)

        self.delays = of_parameters(system, [lag.delay for lag in system.lags], parameters) if system.lags else []
        if not all(delay > 0 for delay in self.delays):
            raise Unsolvable(failures.DELAY_NOT_POSITIVE)
        orders = dict(zip(system.variables, model.orders, strict=True))
        # A delayed highest derivative passes a kink on unsmoothed.
        self._echoes = {
            (delay, int(lag.order < orders[lag.variable])) for delay, lag in zip(self.delays, system.lags, strict=True)
        }
        self.kink(origin)
        for time in _history_kinks(system, parameters, max(self.delays)) if self.delays else ():
            self.kink(time)

        # Entries are (time, event, first time, period, repeats so far).
        self._events: list[tuple[float, int, float, float, int]] = []
        for index, event in enumerate(system.events):
            if event.at is not None:
                first, period = of_parameters(system, [event.at, event.every or 0], parameters)
                skipped = max(0, math.ceil((origin - first) / period - _SAME)) if period > 0 else 0
                if (time := first + skipped * period) >= origin or same_time(time, origin):
                    heapq.heappush(self._events, (time, index, first, period, skipped))

    def add(self, time: float) -> None:
        heapq.heappush(self._stops, (self.sign * time, 0))

    def kink(self, time: float, passes: int | None = None) -> None:
        """Note a discontinuity at `time`, which each delay will repeat."""
        passes = max(2, _PASSES // max(1, len(self._echoes))) if passes is None else passes
        for delay, smoothing in self._echoes if passes > 0 else ():
            heapq.heappush(self._stops, (time + delay, passes - smoothing))

    def following(self, time: float) -> float:
        """The first stop after `time`."""
        passes = 0
        while self._stops and (self._stops[0][0] <= self.sign * time or same_time(self._stops[0][0], self.sign * time)):
            passes = max(passes, heapq.heappop(self._stops)[1])
        self.kink(time, passes)
        nearest = min(entry[0] for entry in (*self._stops[:1], *self._events[:1], (self.sign * self.end,))) * self.sign
        return self.end if same_time(nearest, self.end) else nearest

    def due(self, time: float) -> int | None:
        """Take the next event that fires at `time`, if there is one."""
        if not self._events or not (self._events[0][0] <= time or same_time(self._events[0][0], time)):
            return None
        _, index, first, period, repeats = heapq.heappop(self._events)
        if period > 0:
            heapq.heappush(self._events, (first + (repeats + 1) * period, index, first, period, repeats + 1))
        return index


def _history_kinks(system: System, parameters: Array, reach: float) -> list[float]:
    """The times before the span at which a history jumps or bends, found by bisection, inner switches first."""
    switches = smooth(system.histories)[1]
    times, kinks = np.linspace(system.span[0] - reach, system.span[0], _HISTORY_SAMPLES), list[float]()
    symbols = [system.time, *(parameter.symbol for parameter in system.parameters)]
    for switch, argument in zip(switches, without_modes([s.argument for s in switches], switches), strict=True):
        side = lower([sp.floor(argument) if switch.staircase else sp.sign(argument)], symbols, "numpy")
        sides = side(times, *parameters)[0] + 0 * times
        changes = np.flatnonzero(sides[1:] != sides[:-1])
        low, high = times[changes], times[changes + 1]
        for _ in range(np.finfo(float).nmant):
            middle = (low + high) / 2
            same = side(middle, *parameters)[0] == sides[changes]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        times, kinks = np.union1d(times, high), [*kinks, *high.tolist()]
    return kinks


def corners(measured: Input) -> Array:
    """The rows of a measured input at which its slope changes."""
    times, values = measured.times, measured.values
    return np.asarray(times[1:-1][np.diff(np.diff(values) / np.diff(times)) != 0])
