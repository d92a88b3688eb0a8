"""One integration at one tolerance: a SciPy solver, restarted at every breakpoint, switch, event and delayed kink."""

import heapq
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from symode.compiler.runtime.start import first_step
from symode.reference.branches import BranchCheck
from symode.reference.events import Events
from symode.reference.locator import Change, first_change, search_times
from symode.reference.overlap import overlapping_step
from symode.reference.resting import Rests
from symode.reference.result import GaveUp
from symode.reference.right_side import RightSide
from symode.reference.scales import PURELY_RELATIVE, scale_from_zero
from symode.reference.threads import LSODA_LOCK
from symode.reference.trajectory import Step, Trajectory
from symode.reference.triggers import Passage, Triggers
from symode.reference.work import WorkLimit
from symode.system.records import Array

# Above this many states the Jacobian is given to Radau in sparse form.
SPARSE = 60

# Each delay makes a kink one derivative smoother; after this many it is beyond the order of every method.
_KINK_ORDER = 8
# The explicit method is checked for stiffness after every so many steps. It gives way where step * |largest eigenvalue|
# shows that stability limits the step, and many steps remain.
_STIFFNESS_INTERVAL = 25
_STIFF_STEP = 1.5
_MANY_STEPS = 200
# So many restarts in a row, each within so many nudges of the last, are chattering or Zeno behaviour.
_MOST_CLOSE_RESTARTS = 12
_CLOSE = 100
# A guard that crosses again within this many nudges belongs to events that pile up.
_RECURS = 1e3
# No step is longer than this fraction of the span, lest it leap over a feature that only the state leads to.
_LONGEST = 1 / 16
# A jump may move the state this far off the constraints, relative to its size.
_ON_CONSTRAINTS = 1e-7
# A step that has changed branch is tried again at this fraction of its length.
_RETRY = 0.25
# An integrator has stalled when its step is this share of what its clock shows. The clock is then reset to zero, which
# resolves a front too steep for the time axis; but only so often at one place, which is otherwise a singularity.
_STALLED = 1e-14
_MOST_CLOCK_RESETS = 2
# SciPy's constructors warn of a smaller relative tolerance than this, and raise it.
_LEAST_ACCEPTED_RTOL = 2.3e-14
# The error of a state, in units of the tolerance of one step. An interpolant may be this far off.
_STATE_NOISE = 300
# In units of work: a step apart from its evaluations, and the search for events in it.
_STEP_COST = {"DOP853": 3, "LSODA": 3, "Radau": 25}
_LOCATOR_COST = 15


class Stiff(Exception):
    """The explicit method is held back by stability."""


class Incomplete(GaveUp):
    """An integration gave up on the way, after the steps of `trajectory`."""

    def __init__(self, trajectory: Trajectory) -> None:
        super().__init__("the integration is incomplete")
        self.trajectory = trajectory


@dataclass(frozen=True)
class Integration:
    """The settings of one integration."""

    events: Events
    # The point (columns,) that it starts from.
    origin: Array
    # Times at which the solver restarts.
    breakpoints: Array
    # (states,): the absolute tolerances are `rtol` times these.
    scales: Array
    work: WorkLimit
    method: str = "DOP853"
    rtol: float = 1e-6
    # For the compiled driver: increasing times at which the solution will be wanted.
    output_times: Array = field(default_factory=lambda: np.empty(0))


def march(integration: Integration, most_steps: float = np.inf, leg: type["Leg"] | None = None) -> Trajectory:
    """Integrate from the origin to both ends of the span, by `Leg` or by the given subclass of it."""
    leg = leg or Leg
    dynamics = integration.events.dynamics
    trajectory = Trajectory(dynamics, integration.origin[dynamics.layout.parameters])
    origin = integration.origin[dynamics.layout.time]
    with LSODA_LOCK if integration.method == "LSODA" else nullcontext():
        try:
            if origin > trajectory.first:
                leg(integration, trajectory, most_steps, -1).run()
                trajectory.reverse()
            if origin < trajectory.last:
                leg(integration, trajectory, most_steps, 1).run()
        except GaveUp as error:
            raise Incomplete(trajectory) from error
    return trajectory


class Leg:
    """The integration from the origin to one end. Modes stay fixed between restarts, so that every step is smooth."""

    def __init__(self, integration: Integration, trajectory: Trajectory, most_steps: float, direction: int) -> None:
        events = integration.events
        dynamics = events.dynamics
        self.integration = integration
        self.trajectory = trajectory
        self.most_steps = most_steps
        self.direction = direction
        self.dynamics = dynamics
        self.layout = dynamics.layout
        self.surfaces = events.surfaces
        # The present point, which `right_side` works in.
        self.x = first_step(dynamics.model, integration.origin, direction)
        self.right_side = RightSide(events, trajectory, self.x, integration.work)
        self.triggers = Triggers(events, self._guard_noise, self.right_side.ahead)
        self.rests = Rests(dynamics, self.x, self._settle)
        self.branch_check = None if dynamics.linear else BranchCheck(dynamics)

        self.end = trajectory.last if direction > 0 else trajectory.first
        if dynamics.singular_at(self.end):
            self.end -= direction * dynamics.nudge
        self.schedule = deque(events.schedule)
        # The restarts to come, as (direction * time, the order of the derivative that jumps there).
        self.restarts = [(direction * time, _KINK_ORDER - 1) for time in integration.breakpoints.tolist()]
        self.restarts += [(time, 0) for time, _ in self.schedule]
        heapq.heapify(self.restarts)
        self.last_step: float | None = None
        self.at_zero = np.empty(0, dtype=np.intp)
        self.last_crossings = np.full(events.n_guards, -np.inf)

    @property
    def time(self) -> float:
        return float(self.x[self.layout.time])

    def run(self) -> None:
        """Integrate from one restart to the next, until the end or a `stop` event."""
        dynamics = self.dynamics
        trajectory = self.trajectory
        self._settle()
        self.triggers.start(self.x)
        stopped = self._instant({})
        kink_order = 0
        close_restarts = 0
        while not stopped and self.direction * (self.end - self.time) > dynamics.nudge:
            start = self.time
            bound, order_at_bound = self._next_restart(kink_order)
            passages = self._integrate(bound)
            kink_order = order_at_bound if passages is None else 0
            close_restarts = close_restarts + 1 if abs(self.time - start) < _CLOSE * dynamics.nudge else 0
            if close_restarts > _MOST_CLOSE_RESTARTS + len(dynamics.model.switches):
                raise GaveUp("a switch chatters")
            stopped = self._instant(passages or {})
        if self.direction > 0:
            trajectory.reached = self.time
        if stopped:
            trajectory.last = self.time
        if self.integration.events.records:
            trajectory.append_final(self.x)

    def _next_restart(self, order: int) -> tuple[float, int]:
        """Send the present kink on by each delay. Returns the next restart, and the order of its kink."""
        now = self.direction * self.time
        nudge = self.dynamics.nudge
        while self.restarts and self.restarts[0][0] <= now + nudge:
            passed, passed_order = heapq.heappop(self.restarts)
            if passed >= now - nudge:
                order = min(order, passed_order)
        if order < _KINK_ORDER:
            # A neutral equation hands a kink on as it is.
            next_order = order if self.trajectory.neutral else order + 1
            for delay in set(self.trajectory.delays.tolist()):
                heapq.heappush(self.restarts, (now + delay, next_order))
        if self.restarts and self.restarts[0][0] < self.direction * self.end - nudge:
            return self.direction * self.restarts[0][0], self.restarts[0][1]
        return self.end, _KINK_ORDER

    def _instant(self, passages: dict[int, Passage]) -> bool:
        """Renew the modes and fire the events that are due, given what the guards do now. Returns whether to stop."""
        dynamics = self.dynamics
        triggers = self.triggers
        x = self.x
        scheduled = set()
        while self.schedule and self.schedule[0][0] <= self.time + dynamics.nudge:
            scheduled.add(self.schedule.popleft()[1])
        arriving = set(triggers.arrivals(x, stalled=False)) - set(passages)
        emptied = set(passages) & set(self.integration.events.root_states)
        passages = passages | triggers.onto_level(x, arriving | emptied)

        before = x.copy()
        self._settle()
        switched = (x[self.layout.modes] != before[self.layout.modes]).any()
        if dynamics.model.constraints and switched and not scheduled:
            dynamics.absorb_impulse(x)
        passages |= triggers.passages_at_switch(before, x)
        if self.surfaces.held(x):
            passages |= triggers.passages_into_slide(before, x, passages)
        state = x[self.layout.states].copy()
        stopped = triggers.fire(x, scheduled, passages)
        if self.surfaces.slides and not np.array_equal(state, x[self.layout.states]):
            self._settle()
        if switched and not self.surfaces.held(x):
            self.rests.follow(before, self._state_errors(x))
        if dynamics.model.constraints:
            slopes = np.abs(dynamics.constraints.jacobian(x)).sum(axis=1)
            allowed = _ON_CONSTRAINTS * np.abs(x[self.layout.states]).max() * slopes
            if not (np.abs(dynamics.constraints(x)) <= allowed).all():
                raise GaveUp("a jump leaves the constraints, which do not say where it ends")
        return stopped

    def _settle(self) -> None:
        """Set the lags, the modes and the highest derivatives for what comes after the present instant."""
        self.right_side.segment = (self.time + self.dynamics.nudge, np.inf)
        if self.trajectory.lag_columns:
            self.right_side.set_lags(self.x, self.time)
        ended = [slide for slide in self.surfaces.held(self.x) if not 0 < self.x[slide.weight] < 1]
        self.dynamics.settle(self.x)
        if self.surfaces.slides:
            self.surfaces.decide(self.x, self._state_errors(self.x), ended)

    def _integrate(self, bound: float) -> dict[int, Passage] | None:
        """Advance to `bound` and return None, or to the first change before it and return what the guards do there."""
        right_side = self.right_side
        right_side.segment = (self.time + self.dynamics.nudge, bound - self.dynamics.nudge)
        right_side.time_offset = 0.0
        explicit = self.integration.method == "DOP853"
        solver = self._solver(self.time, bound, self.last_step if explicit else None)
        solved = self.x.copy()
        resets = 0
        while solver.status == "running":
            self.integration.work.spend(_STEP_COST[self.integration.method])
            try:
                if self.trajectory.varying:
                    solver = overlapping_step(solver, self.trajectory, right_side.time_offset)
                else:
                    solver.step()
            except (ValueError, RuntimeError) as error:
                # Radau's factorisations refuse a matrix that is singular or not finite.
                raise GaveUp("the integrator failed") from error
            if len(self.trajectory.steps) > self.most_steps or not np.isfinite(solver.y).all():
                raise GaveUp("the integrator failed")
            if solver.status != "failed":
                if self.branch_check:
                    right_side(solver.t, solver.y)
                    if self.branch_check.changed(solved, self.x):
                        solver = self._retry(solver, solved, bound)
                        continue
                    solved = self.x.copy()
                passages = self._accept(solver)
                if passages is not None:
                    return passages
                if solver.status == "finished":
                    break
                if self.integration.events.past_triggers:
                    right_side(solver.t, solver.y)
                    if drained := self.triggers.drained(self.x):
                        return self.triggers.onto_level(self.x, drained)
                self.last_step = solver.step_size
                if explicit and len(self.trajectory.steps) % _STIFFNESS_INTERVAL == 0:
                    self._check_stiffness(solver)
                if self.at_zero.size and solver.y[self.at_zero].any():
                    self.x[self.layout.states] = solver.y
                    solver = self._solver(solver.t, bound, solver.step_size)
                    continue
                if solver.step_size > _STALLED * abs(solver.t):
                    continue

            right_side(solver.t, solver.y)
            resets = resets + 1 if abs(solver.t) < _CLOSE * self.dynamics.nudge else 1
            arriving = self.triggers.arrivals(self.x, stalled=True)
            # A level that is reached flatly, or at an infinite slope, takes ever shorter steps.
            if arriving and (resets > _MOST_CLOCK_RESETS or self._is_flat_at(arriving)):
                self.last_step = None
                return self.triggers.onto_level(self.x, arriving)
            if resets > _MOST_CLOCK_RESETS:
                raise GaveUp("the integrator failed")
            right_side.time_offset = self.time
            solver = self._solver(0.0, bound, None)
        self.x[self.layout.time] = bound
        return None

    def _is_flat_at(self, guards: list[int]) -> bool:
        """Say whether these guards are states under a root that have all but vanished."""
        root_states = self.integration.events.root_states
        if not all(guard in root_states for guard in guards):
            return False
        columns = [root_states[guard] for guard in guards]
        largest = max(np.abs(step.point[columns]).max() for step in self.trajectory.steps[-1000:])
        return bool((self.x[columns] <= self.integration.rtol * largest).all())

    def _accept(self, solver: Any) -> dict[int, Passage] | None:
        """Keep the solver's step, up to the first change in it. If there is one, return what the guards do there."""
        interpolant = solver.dense_output()
        change = None
        if self.right_side.has_events:
            change = self._first_change(interpolant, search_times(self.triggers, solver.t_old, solver.t))
        reached = change.time if change else solver.t
        states = change.point[self.layout.states] if change else solver.y
        self._move_to(states, change)
        if change or solver.status != "running":
            self.right_side(reached, states)
        low, high = sorted((solver.t_old, reached))
        self.trajectory.append(Step(interpolant, self.right_side.time_offset, low, high, self.surfaces.stored(self.x)))
        return self._passages(change) if change else None

    def _first_change(self, interpolant: Callable[[Array], Array], times: Array) -> Change | None:
        self.integration.work.spend(_LOCATOR_COST)
        return first_change(self.triggers, partial(self.right_side.points, interpolant), times)

    def _move_to(self, states: Array, change: Change | None) -> None:
        """Take on the states (states,) at the end of a step, or at the `change` that cuts it short."""
        integration = self.integration
        nonnegative = self.trajectory.nonnegative
        if nonnegative.size and not (change and change.passages):
            allowed = np.sqrt(integration.rtol) * integration.scales[nonnegative]
            if (states[nonnegative] < -allowed).any():
                raise GaveUp("the solution leaves the domain of a root")
        self.x[self.layout.states] = states

    def _passages(self, change: Change) -> dict[int, Passage]:
        """Return what the guards do at a change that has just been reached."""
        crossed = [guard for guard in change.passages if self.triggers.sides[guard]]
        if (self.time - self.last_crossings[crossed] < _RECURS * self.dynamics.nudge).any():
            raise GaveUp("events pile up")
        self.last_crossings[crossed] = self.time
        return change.passages

    def _retry(self, solver: Any, start: Array, bound: float) -> Any:
        """Go back to the point `start`, where the solver's last step began, and return a solver with a shorter one."""
        if solver.step_size < self.dynamics.nudge:
            raise GaveUp("the branch ends")
        self.x[:] = start
        return self._solver(solver.t_old, bound, _RETRY * solver.step_size)

    def _solver(self, start: float, bound: float, step: float | None) -> Any:
        """Make a solver that goes from the present states, at the reading `start` of its clock, to the time `bound`."""
        integration = self.integration
        trajectory = self.trajectory
        bound -= self.right_side.time_offset
        states = self.x[self.layout.states].copy()
        options = {
            "rtol": max(integration.rtol, _LEAST_ACCEPTED_RTOL),
            "atol": integration.rtol * self._scales(),
            "max_step": min([_LONGEST * (trajectory.last - trajectory.first), *trajectory.delays]),
        }
        if integration.method != "DOP853":
            sparse = integration.method == "Radau" and len(integration.scales) > SPARSE
            options["jac"] = partial(self.right_side.jacobian, sparse=sparse)
        if step:
            options["first_step"] = min(step, abs(bound - start))
        if not np.isfinite([states, self.right_side(start, states)]).all():
            raise GaveUp("the equations are not defined where the integrator starts")
        solver = getattr(integrate, integration.method)(self.right_side, start, states, bound, **options)
        if integration.rtol < _LEAST_ACCEPTED_RTOL:
            # DOP853 reads this attribute at every step.
            solver.rtol = integration.rtol
        return solver

    def _scales(self) -> Array:
        """Return the scales (states,) for a solver that starts from the present states."""
        states = self.x[self.layout.states]
        scales = self.integration.scales.copy()
        # No error is relative to zero. Such states get a common scale, until they leave zero and the solver restarts.
        self.at_zero = np.flatnonzero((states == 0) & (scales == PURELY_RELATIVE))
        if self.at_zero.size:
            scales[self.at_zero] = scale_from_zero(states)
        return scales

    def _state_errors(self, x: Array) -> Array:
        integration = self.integration
        return np.asarray(_STATE_NOISE * integration.rtol * (np.abs(x[self.layout.states]) + integration.scales))

    def _guard_noise(self, x: Array) -> Array:
        integration = self.integration
        state_errors = self._state_errors(x)
        # A state is known no better than the reading of the clock at which it is taken.
        reading = x[self.layout.time] - self.right_side.time_offset
        state_errors += 4 * np.spacing(abs(reading)) * np.nan_to_num(np.abs(self.x[self.layout.rates]), posinf=0.0)
        return integration.events.guard_noise(x, state_errors, self.dynamics.nudge)

    def _check_stiffness(self, solver: Any) -> None:
        """Raise Stiff if stability limits the explicit method's step, and many steps remain."""
        remaining = abs(self.end - self.right_side.time_offset - solver.t)
        if remaining < _MANY_STEPS * solver.step_size:
            return
        if (
            solver.step_size * self.right_side.spectral_radius(solver.t, solver.y, self.integration.scales)
            > _STIFF_STEP
        ):
            raise Stiff
