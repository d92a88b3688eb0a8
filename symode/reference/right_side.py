"""The first-order system that SciPy's integrators are given."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix

from symode.reference.events import Events
from symode.reference.floats import solve
from symode.reference.trajectory import Trajectory
from symode.reference.work import WorkLimit, evaluation_cost
from symode.system.records import Array

_POWER_ITERATIONS = 10
# In units of work: a Jacobian, with its factorisations, costs a few evaluations and some more for each of its entries.
_JACOBIAN_EVALUATIONS = 5
_ENTRY_COST = 0.002


class RightSide:
    """Evaluates the rates in the point `x` (columns,), whose modes it holds fixed.

    Its times are readings of the integrator's clock, which shows the time less `time_offset`.
    """

    def __init__(self, events: Events, trajectory: Trajectory, x: Array, work: WorkLimit) -> None:
        self.events = events
        self.dynamics = events.dynamics
        self.layout = events.dynamics.layout
        self.trajectory = trajectory
        self.x = x
        self.work = work
        self.cost = evaluation_cost(self.dynamics)
        self.has_events = bool(events.n_guards or self.dynamics.model.switches)
        self.time_offset = 0.0
        # The times just inside the stretch that is being integrated, between two restarts.
        self.segment = (-np.inf, np.inf)

    def __call__(self, time: float, states: Array) -> Array:
        """Return the rates (states,) of the states (states,), and leave `x` solved there."""
        self.work.spend(self.cost)
        dynamics = self.dynamics
        layout = self.layout
        x = self.x
        time += self.time_offset
        x[layout.states] = states
        nonnegative = self.trajectory.nonnegative
        if nonnegative.size:
            x[nonnegative] = np.maximum(x[nonnegative], 0.0)
        dynamics.set_time(x, time)
        if self.trajectory.lag_columns:
            self.set_lags(x, time)
        if dynamics.explicit is not None and not self.has_events:
            solve(dynamics, x)
            return x[layout.rates]
        previous = x[layout.highest].copy()
        solve(dynamics, x)
        if np.isfinite(x[layout.highest]).all():
            return x[layout.rates]
        # A branch such as sqrt(Abs(y)) has no continuation past its switch, so the next branch stands in for it.
        x[layout.highest] = previous
        beyond = x.copy()
        dynamics.settle(beyond)
        continued = self.events.past_triggers
        if continued and not np.isfinite(beyond[layout.highest]).all():
            past = x.copy()
            continued.dynamics.solve(past)
            # A state that would only rest beyond its level never crosses it, and must arrive by ever shorter steps.
            if past[layout.rates][continued.columns].all():
                return past[layout.rates]
        return beyond[layout.rates]

    def jacobian(self, time: float, states: Array, sparse: bool) -> Any:
        """Return the Jacobian (states, states) of the rates."""
        self.work.spend(_JACOBIAN_EVALUATIONS * self.cost + _ENTRY_COST * len(states) ** 2)
        self(time, states)
        matrix = np.nan_to_num(self.dynamics.rate_jacobian(self.x), posinf=0.0, neginf=0.0)
        return csc_matrix(matrix) if sparse else matrix

    def spectral_radius(self, time: float, states: Array, scales: Array) -> float:
        """Estimate the Jacobian's largest eigenvalue by a power iteration on differences of the rates."""
        increments = np.sqrt(np.finfo(float).eps) * (np.abs(states) + scales)
        rates = self(time, states)
        direction = np.random.default_rng(0).normal(size=len(states))
        growths = []
        for _ in range(_POWER_ITERATIONS):
            direction = (self(time, states + increments * direction) - rates) / increments
            growths.append(np.linalg.norm(direction))
            direction /= growths[-1]
        # Two growths together, since a pair of complex eigenvalues makes them alternate.
        return float(np.sqrt(growths[-1] * growths[-2]))

    def set_lags(self, x: Array, time: float) -> None:
        """Set the delayed values in a point. One that jumps at an end of the segment is seen from inside it."""
        first, last = self.segment
        self.trajectory.set_lags(x, min(max(time, first), last))

    def points(self, interpolant: Callable[[Array], Array], times: Array) -> Array:
        """Return points (columns, n) on a step's interpolant, with all that the guards and the switches need."""
        x = np.repeat(self.x[:, None], len(times), axis=1)
        x[self.layout.states] = interpolant(times)
        self._complete(x, times + self.time_offset)
        return x

    def ahead(self, x: Array) -> Array:
        """Return the point that one step of Euler's method, a nudge long, reaches from the solved point `x`."""
        nudge = self.dynamics.nudge
        later = x[:, None].copy()
        later[self.layout.states, 0] += nudge * x[self.layout.rates]
        self._complete(later, later[self.layout.time] + nudge)
        return later[:, 0]

    def _complete(self, x: Array, times: Array) -> None:
        self.dynamics.set_time(x, times)
        if self.events.need_lags and self.trajectory.lag_columns:
            self.work.spend(self.cost * len(times))
            for point, time in zip(x.T, times, strict=True):
                self.set_lags(point, time)
        if self.events.need_highest:
            if self.dynamics.explicit is None:
                self.work.spend(self.cost * len(times))
            solve(self.dynamics, x)
