"""The steps of an integration as one curve (dense output), which also serves as its own past in a delay equation."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symode.compiler.layout import Layout
from symode.compiler.passes.delays import varying_delays
from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.reference.floats import solve
from symode.reference.nonnegative import nonnegative_states
from symode.reference.result import GaveUp
from symode.system.records import Array, jet

# A delayed highest derivative is found by solving the equations at each earlier multiple of the delay.
_DEEPEST_RECURSION = 100
# No step is longer than the shortest delay, and more steps than this would only use up the limit of work.
_MOST_DELAYS = 5000


@dataclass(frozen=True, slots=True)
class Step:
    """One step of an integrator, whose clock shows the time less `time_offset`."""

    # Maps a reading of that clock to (states,), or (n,) of them to (states, n).
    interpolant: Callable[..., Array]
    time_offset: float
    # The readings at the two ends, the lower first.
    low: float
    high: float
    # A point (columns,) in the step, whose highest derivatives mark the branch of an implicit equation.
    point: Array
    # In a step that stands for many of the integrator's own: increasing (n,) times that resolve it.
    samples: Array | None = None

    def points(self, layout: Layout) -> Array:
        """Return points (columns, n) that resolve the step. Their highest derivatives are those of `point`."""
        if self.samples is None:
            return self.point[:, None]
        points = np.repeat(self.point[:, None], 1 + len(self.samples), axis=1)
        points[layout.states, :-1] = self.interpolant(self.samples)
        points[layout.time, :-1] = self.samples
        return points

    def states(self, times: Array) -> Array:
        """Map (n,) times to (states, n)."""
        if self.time_offset:
            # A step may be shorter than the rounding of the times.
            times = (times - self.time_offset).clip(self.low, self.high)
        return self.interpolant(times)


class Trajectory:
    """Steps in order of time. Where two meet, the later one holds: the value at a jump is the value after it."""

    def __init__(self, dynamics: Dynamics, parameters: Array) -> None:
        system = dynamics.model.system
        self.dynamics = dynamics
        self.parameters = parameters
        self.nonnegative = nonnegative_states(dynamics)
        self.steps: list[Step] = []
        self.starts: list[float] = []
        # A `stop` event moves `last`.
        self.first, self.last = system.span
        # Where the steps end, which is just short of a singular point.
        self.reached = self.last

        varying = varying_delays(dynamics.model) if system.lags else {}
        self.varying = {position: Evaluator([delay], dynamics.model.columns) for position, delay in varying.items()}
        self._delays_hold_modes = sp.Tuple(*varying.values()).has(*(switch.mode for switch in dynamics.model.switches))
        self._constant = [position for position in range(len(system.lags)) if position not in varying]
        constant = [system.lags[position].delay for position in self._constant]
        self.delays = Evaluator(constant, [parameter.symbol for parameter in system.parameters])(parameters)
        # A varying delay may reach into the step that is being taken. It then reads this guess of the states, from
        # times to (states,), and sets `overlaps`.
        self.guess: Callable[[float], Array] | None = None
        self.overlaps = False
        self.lag_columns = [dynamics.layout.column.get(jet(lag.variable, lag.order), -1) for lag in system.lags]
        self.neutral = any(column >= dynamics.layout.states.stop for column in self.lag_columns)
        shortest = (self.last - self.first) / (_DEEPEST_RECURSION if self.neutral else _MOST_DELAYS)
        if -1 in self.lag_columns or not (self.delays > shortest).all():
            raise GaveUp("the method of steps does not apply to these delays")

    def append(self, step: Step) -> None:
        self.steps.append(step)
        self.starts.append(step.time_offset + step.low)

    def append_final(self, x: Array) -> None:
        """End on the point `x` (columns,), which an event at the last instant may have changed."""
        time = float(x[self.dynamics.layout.time])
        states = x[self.dynamics.layout.states].copy()
        self.append(Step(lambda times: np.multiply.outer(states, np.ones_like(times)), 0.0, time, time, x.copy()))

    def reverse(self) -> None:
        """Put steps that were taken backward in order."""
        self.steps.reverse()
        self.starts.reverse()

    @property
    def times(self) -> Array:
        """The ends of the steps and their samples, increasing."""
        samples = [step.samples for step in self.steps if step.samples is not None]
        return np.unique(np.concatenate([[self.first, *self.starts, self.last], *samples]))

    @property
    def step_points(self) -> Array:
        """Points (columns, n) that resolve all the steps."""
        return np.hstack([step.points(self.dynamics.layout) for step in self.steps])

    def set_lags(self, x: Array, time: float) -> None:
        """Set the delayed values in the point `x` (columns,), as seen from `time`."""
        dynamics = self.dynamics
        for j, delay in zip(self._constant, self.delays, strict=True):
            column = self.lag_columns[j]
            earlier = time - delay
            if earlier < self.first or not self.steps:
                value = dynamics.histories(dynamics.point(time, self.parameters))[j]
            elif column < dynamics.layout.states.stop:
                step = self.steps[max(bisect_right(self.starts, earlier) - 1, 0)]
                value = step.interpolant(earlier - step.time_offset)[column]
            else:
                value = self._points(np.array([earlier]), solved=True)[column, 0]
            x[dynamics.layout.lags.start + j] = value
        for j, varying in self.varying.items():
            earlier = float(x[dynamics.layout.time]) - max(float(varying(x)[0]), 0.0)
            x[dynamics.layout.lags.start + j] = self._earlier_value(x, self.lag_columns[j], max(earlier, self.first))

    def _earlier_value(self, x: Array, column: int, time: float) -> float:
        """Look up a jet for a varying delay, from the point `x`. The history is part of the equations."""
        step = self.steps[max(bisect_right(self.starts, time) - 1, 0)] if self.steps else None
        is_state = column < self.dynamics.layout.states.stop
        if time == self.first and (step is None or not is_state):
            return float(x[column] if self.guess is None or not is_state else self.guess(time)[column])
        if step is not None and time <= step.time_offset + step.high + self.dynamics.nudge:
            if is_state:
                return float(step.interpolant(time - step.time_offset)[column])
            if time < x[self.dynamics.layout.time] - (self.last - self.first) / _DEEPEST_RECURSION:
                return float(self._points(np.array([time]), solved=True)[column, 0])
        if not is_state:
            raise GaveUp("the method of steps does not apply to these delays")
        self.overlaps = True
        return float(x[column] if self.guess is None else self.guess(time)[column])

    def points(self, times: Array, solved: bool) -> Array:
        """Map (n,) times to points (columns, n). Only `solved` ones have highest derivatives, lags and modes."""
        return self._points(times.clip(self.starts[0], self.reached), solved)

    def __call__(self, times: Array) -> Array:
        """Map (n,) times to (variables, n)."""
        has_algebraic = 0 in self.dynamics.model.orders
        return np.asarray(self.points(times, solved=has_algebraic)[self.dynamics.layout.values])

    def _points(self, times: Array, solved: bool) -> Array:
        dynamics = self.dynamics
        x = dynamics.point(times, self.parameters)
        if not len(times):
            return x
        owners = (np.searchsorted(self.starts, times, side="right") - 1).clip(0)
        order = np.argsort(owners, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            step = self.steps[owners[group[0]]]
            x[dynamics.layout.states, group] = step.states(times[group])
            if solved:
                x[dynamics.layout.highest, group] = step.point[dynamics.layout.highest, None]
        if solved:
            self._solve(x, times)
        return x

    def _solve(self, x: Array, times: Array) -> None:
        """Fill in the lags, modes and highest derivatives of points (columns, n) whose states are set."""
        dynamics = self.dynamics
        x[self.nonnegative] = np.maximum(x[self.nonnegative], 0.0)
        if self.lag_columns:
            for point, time in zip(x.T, times, strict=True):
                self.set_lags(point, time)
        # The modes are those just after each time, as for every other jump.
        x[dynamics.layout.time] += dynamics.nudge * (times < self.last)
        dynamics.set_modes(x)
        x[dynamics.layout.time] = times
        if self._delays_hold_modes:
            for point, time in zip(x.T, times, strict=True):
                self.set_lags(point, time)
        if dynamics.implicit_switches:
            dynamics.settle(x)
        else:
            solve(dynamics, x)
