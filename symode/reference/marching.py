"""One integration at one tolerance: a SciPy solver, restarted at every landmark, switch, event and travelling kink."""

import heapq
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, sparse

from symode.compiler.runtime.start import first_step
from symode.reference.branches import Branches
from symode.reference.path import Path
from symode.reference.result import Deadline, GaveUp
from symode.reference.watch import Events, Watch
from symode.system.records import Array

# Above this many states the Jacobian is given to Radau in sparse form.
SPARSE = 60
# Each delay makes a kink one derivative smoother; after this many it is beyond the order of every method.
_KINK_ORDER = 8
# The explicit method is checked for stiffness this often. It gives way where step * |largest eigenvalue| shows that
# stability limits the step, and many steps remain.
_STIFFNESS_INTERVAL, _STIFF_STEP, _MANY_STEPS = 25, 1.5, 200
_POWER_ITERATIONS = 10
# This many changes in a row, each within this many nudges of the last, are a switch that chatters.
_PILE_UP, _CLOSE = 12, 100
# No step is longer than this fraction of the span, lest it leap over a feature that only the state leads to.
_LONGEST = 1 / 16
# A jump may move the state this far off the constraints, relative to its size.
_ON_CONSTRAINTS = 1e-7
# A step that has changed branch is tried again at this fraction of its length.
_RETRY = 0.25


class Stiff(Exception):
    """The explicit method is held back by stability."""


@dataclass(frozen=True)
class Course:
    """What all integrations of one problem share; `origin` is the point that they start from."""

    events: Events
    origin: Array
    landmarks: Array
    deadline: Deadline


def march(course: Course, method: str, rtol: float, scales: Array, most_steps: float) -> Path:
    """The whole solution, from the origin in both directions. `scales` (states,) turn `rtol` into absolute terms."""
    dynamics = course.events.dynamics
    path = Path(dynamics, course.origin[dynamics.parameters])
    origin = course.origin[dynamics.time]
    if origin > path.first:
        _Leg(course, path, method, rtol, scales, most_steps, -1).run()
        path.reverse()
    if origin < path.last:
        _Leg(course, path, method, rtol, scales, most_steps, 1).run()
    return path


class _Leg:
    """The integration from the origin to one end. Modes stay fixed between restarts, so that every step is smooth."""

    def __init__(
        self, course: Course, path: Path, method: str, rtol: float, scales: Array, most_steps: float, direction: int
    ) -> None:
        self.course, self.path, self.method, self.rtol, self.scales = course, path, method, rtol, scales
        self.most_steps, self.direction = most_steps, direction
        self.dynamics = dynamics = course.events.dynamics
        self.x = first_step(dynamics.model, course.origin, direction)
        self.end = path.last if direction > 0 else path.first
        if dynamics.singular_at(self.end):
            self.end -= direction * dynamics.nudge
        self.watch, self.timed = Watch(course.events), deque(course.events.timed)
        # The restarts to come, as (direction * time, the order of the derivative that jumps there).
        self.stops = [(direction * time, _KINK_ORDER - 1) for time in course.landmarks.tolist()]
        self.stops += [(time, 0) for time, _ in self.timed]
        heapq.heapify(self.stops)
        self.segment = (self.time, self.time)
        self.step: float | None = None
        self.floors, self.branches = path.floors, None if dynamics.linear else Branches(dynamics)

    @property
    def time(self) -> float:
        return float(self.x[self.dynamics.time])

    def run(self) -> None:
        dynamics, close = self.dynamics, 0
        self.watch.reset(self.x)
        stopped, order = self._jump([]), 0
        while not stopped and self.direction * (self.end - self.time) > dynamics.nudge:
            start = self.time
            bound, next_order = self._next_stop(order)
            crossed = self._integrate(bound)
            order = next_order if crossed is None else 0
            if crossed is not None:
                self.path.jumps.append(self.time)
            close = close + 1 if abs(self.time - start) < _CLOSE * dynamics.nudge else 0
            if close > _PILE_UP + len(dynamics.model.switches):
                raise GaveUp("a switch chatters")
            stopped = self._jump(crossed or [])
        if self.direction > 0:
            self.path.reached = self.time
        if stopped:
            self.path.last = self.time
        if self.course.events.events:
            final = self.x[dynamics.states].copy()
            self.path.append(self.time, lambda times: np.multiply.outer(final, np.ones_like(times)), self.x.copy())

    def _next_stop(self, order: int) -> tuple[float, int]:
        """Send the present kink on by each delay; return the next restart, and the order of its kink."""
        now, nudge = self.direction * self.time, self.dynamics.nudge
        while self.stops and self.stops[0][0] <= now + nudge:
            passed, passed_order = heapq.heappop(self.stops)
            order = min(order, passed_order) if passed >= now - nudge else order
        if order < _KINK_ORDER:
            for delay in set(self.path.delays.tolist()):
                heapq.heappush(self.stops, (now + delay, order + (not self.path.neutral)))
        if self.stops and self.stops[0][0] < self.direction * self.end - nudge:
            return self.direction * self.stops[0][0], self.stops[0][1]
        return self.end, _KINK_ORDER

    def _jump(self, crossed: list[int]) -> bool:
        """Fire the events that are due, renew the modes, and say whether to stop."""
        dynamics, x = self.dynamics, self.x
        before, due = x.copy(), set(crossed)
        while self.timed and self.timed[0][0] <= self.time + dynamics.nudge:
            due.add(self.timed.popleft()[1])
        stopped = any(self.course.events.fire(index, x) for index in sorted(due))
        if dynamics.model.system.lags:
            self.path.set_lags(x, self.time + dynamics.nudge)
        dynamics.settle(x)
        if dynamics.model.constraints:
            if not due and (x[dynamics.modes] != before[dynamics.modes]).any():
                dynamics.absorb_impulse(x)
            slopes = np.abs(dynamics.constraints.jacobian(x)).sum(axis=1)
            if not (
                np.abs(dynamics.constraints(x)) <= _ON_CONSTRAINTS * np.abs(x[dynamics.states]).max() * slopes
            ).all():
                raise GaveUp("a jump leaves the constraints, which do not say where it ends")
        self.watch.reset(x, before)
        return stopped

    def _integrate(self, bound: float) -> list[int] | None:
        """Advance to `bound` and return None, or to the first change before it and return the events that cross."""
        dynamics, path, start = self.dynamics, self.path, self.time
        self.segment = (start + dynamics.nudge, bound - dynamics.nudge)
        solver = self._solver(start, bound, self.step if self.method == "DOP853" else None)
        solved = self.x.copy()
        while solver.status == "running":
            self.course.deadline.check()
            solver.step()
            if solver.status == "failed" or len(path.starts) > self.most_steps or not np.isfinite(solver.y).all():
                raise GaveUp("the integrator failed")
            interpolant = solver.dense_output()
            if self.branches:
                self._rates(solver.t, solver.y)
                if self.branches.differ(solved, self.x):
                    if solver.step_size < dynamics.nudge:
                        raise GaveUp("the branch ends")
                    self.x[:] = solved
                    solver = self._solver(solver.t_old, bound, _RETRY * solver.step_size)
                    continue
                solved = self.x.copy()
            if solver.status == "running":
                self.step = solver.step_size
            change = None
            if self.watch.needed:
                change = self.watch.first_change(lambda t, f=interpolant: self._points(t, f(t)), solver.t_old, solver.t)  # type: ignore[misc]
            reached, states = (change[0][dynamics.time], change[0][dynamics.states]) if change else (solver.t, solver.y)
            if (states[self.floors] < -np.sqrt(self.rtol) * self.scales[self.floors]).any():
                raise GaveUp("the solution leaves the domain of a root")
            self.x[dynamics.states] = states
            if change or solver.status != "running":
                self._rates(reached, states)
            path.append(min(solver.t_old, reached), interpolant, self.x.copy())
            if change:
                return change[1]
            if self.method == "DOP853" and len(path.starts) % _STIFFNESS_INTERVAL == 0 and solver.status == "running":
                self._check_stiffness(solver.t, solver.y, solver.step_size)
        return None

    def _solver(self, start: float, bound: float, step: float | None) -> Any:
        path = self.path
        options = {
            "rtol": self.rtol,
            "atol": self.rtol * self.scales,
            "max_step": min([_LONGEST * (path.last - path.first), *path.delays]),
        }
        if self.method != "DOP853":
            options["jac"] = self._jacobian
        if step:
            options["first_step"] = min(step, abs(bound - start))
        states = self.x[self.dynamics.states].copy()
        if not np.isfinite([states, self._rates(start, states)]).all():
            raise GaveUp("the equations are not defined where the integrator starts")
        return getattr(integrate, self.method)(self._rates, start, states, bound, **options)

    def _rates(self, time: float, states: Array) -> Array:
        dynamics, x = self.dynamics, self.x
        x[dynamics.states] = states
        if self.floors.size:
            x[self.floors] = np.maximum(x[self.floors], 0.0)
        dynamics.set_time(x, time)
        if self.path.lagged:
            self._set_lags(x, time)
        if dynamics.explicit is not None and not self.watch.needed:
            dynamics.solve(x)
            return x[dynamics.rates]
        previous = x[dynamics.highest].copy()
        dynamics.solve(x)
        if np.isfinite(x[dynamics.highest]).all():
            return x[dynamics.rates]
        # A branch such as sqrt(Abs(y)) has no continuation past its switch, so the next branch stands in for it.
        x[dynamics.highest] = previous
        beyond = x.copy()
        dynamics.settle(beyond)
        return beyond[dynamics.rates]

    def _set_lags(self, x: Array, time: float) -> None:
        # Just inside the segment, a lag that jumps at one of its ends is seen from the right side.
        first, last = self.segment
        self.path.set_lags(x, min(max(time, first), last))

    def _jacobian(self, time: float, states: Array) -> Any:
        self._rates(time, states)
        matrix = np.nan_to_num(self.dynamics.rate_jacobian(self.x), posinf=0.0, neginf=0.0)
        return sparse.csc_matrix(matrix) if self.method == "Radau" and len(matrix) > SPARSE else matrix

    def _points(self, times: Array, states: Array) -> Array:
        dynamics, events = self.dynamics, self.course.events
        x = np.repeat(self.x[:, None], len(times), axis=1)
        x[dynamics.states] = states
        dynamics.set_time(x, times)
        if events.of_lags and self.path.lagged:
            for point, time in zip(x.T, times, strict=True):
                self._set_lags(point, time)
        if events.of_highest:
            dynamics.solve(x)
        return x

    def _check_stiffness(self, time: float, states: Array, step: float) -> None:
        """Estimate the largest eigenvalue by a power iteration on differences of the rates."""
        if abs(self.end - time) < _MANY_STEPS * step:
            return
        sizes = np.sqrt(np.finfo(float).eps) * (np.abs(states) + self.scales)
        rates, direction = self._rates(time, states), np.random.default_rng(0).normal(size=len(states))
        growths = []
        for _ in range(_POWER_ITERATIONS):
            direction = (self._rates(time, states + sizes * direction) - rates) / sizes
            growths.append(np.linalg.norm(direction))
            direction /= growths[-1]
        # Two growths together, since a pair of complex eigenvalues makes them alternate.
        if step * np.sqrt(growths[-1] * growths[-2]) > _STIFF_STEP:
            raise Stiff
