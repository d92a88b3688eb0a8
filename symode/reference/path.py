"""The steps of an integration as one curve, which also serves as its own past in a delay equation."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.numeric import Numeric
from symode.reference.floors import floors
from symode.reference.result import GaveUp
from symode.system.records import Array, jet

# A delayed highest derivative is found by solving the equations at each earlier multiple of the delay.
_DEEPEST_RECURSION = 100
# No step is longer than the shortest delay, and more steps than this would only use up the time.
_MOST_DELAYS = 5000


class Path:
    """Steps in order of time. Where two meet, the later one holds: the value at a jump is the value after it."""

    def __init__(self, dynamics: Dynamics, parameters: Array) -> None:
        self.dynamics, self.parameters, system = dynamics, parameters, dynamics.model.system
        self.starts: list[float] = []
        self.interpolants: list[Callable[..., Array]] = []
        # A point of each step, whose highest derivatives mark the branch of an implicit equation.
        self.points: list[Array] = []
        # The times at which a switch or a `when` event acted, which differ a little from one solve to the next.
        self.jumps: list[float] = []
        self.first, self.last = system.span
        # Where the steps end, which is just short of a singular point.
        self.reached = self.last
        self.floors = floors(dynamics)

        self.delays = Numeric([lag.delay for lag in system.lags], [p.symbol for p in system.parameters])(parameters)
        self.lagged = [dynamics.column.get(jet(lag.variable, lag.order), -1) for lag in system.lags]
        self.neutral = any(column >= dynamics.states.stop for column in self.lagged)
        shortest = (self.last - self.first) / (_DEEPEST_RECURSION if self.neutral else _MOST_DELAYS)
        if -1 in self.lagged or not (self.delays > shortest).all():
            raise GaveUp("the method of steps does not apply to these delays")

    def append(self, start: float, interpolant: Callable[..., Array], point: Array) -> None:
        self.starts.append(start)
        self.interpolants.append(interpolant)
        self.points.append(point)

    def reverse(self) -> None:
        """Put steps that were taken backward in order."""
        for steps in (self.starts, self.interpolants, self.points):
            steps.reverse()

    @property
    def times(self) -> Array:
        return np.unique([self.first, *self.starts, self.last])

    def set_lags(self, x: Array, time: float) -> None:
        """Set the lags of the point `x`, as seen from `time`."""
        dynamics = self.dynamics
        for j, (column, delay) in enumerate(zip(self.lagged, self.delays, strict=True)):
            earlier = time - delay
            if earlier < self.first or not self.starts:
                value = dynamics.histories(dynamics.point(time, self.parameters))[j]
            elif column < dynamics.states.stop:
                value = self.interpolants[max(bisect_right(self.starts, earlier) - 1, 0)](earlier)[column]
            else:
                value = self._points(np.array([earlier]), solved=True)[column, 0]
            x[dynamics.lags.start + j] = value

    def __call__(self, times: Array) -> Array:
        """The variables, (variables, times)."""
        times = times.clip(self.starts[0], self.reached)
        return np.asarray(self._points(times, solved=0 in self.dynamics.model.orders)[self.dynamics.values])

    def states(self, times: Array) -> Array:
        """Points (columns, times) without highest derivatives, lags or modes."""
        return self._points(times, solved=False)

    def _points(self, times: Array, solved: bool) -> Array:
        dynamics = self.dynamics
        x = dynamics.point(times, self.parameters)
        steps = (np.searchsorted(self.starts, times, side="right") - 1).clip(0)
        order = np.argsort(steps, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(steps[order])) + 1) if len(times) else ():
            step = steps[group[0]]
            x[dynamics.states, group] = self.interpolants[step](times[group])
            if solved:
                x[dynamics.highest, group] = self.points[step][dynamics.highest, None]
        if solved:
            x[self.floors] = np.maximum(x[self.floors], 0.0)
            for point, time in zip(x.T, times, strict=True):
                self.set_lags(point, time)
            # The modes are those just after each time, as for every other jump.
            x[dynamics.time] += dynamics.nudge * (times < self.last)
            dynamics.set_modes(x)
            x[dynamics.time] = times
            (dynamics.settle if dynamics.implicit_switches else dynamics.solve)(x)
        return x
