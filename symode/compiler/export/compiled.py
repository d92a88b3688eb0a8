"""`symode.compile`: a problem's residual for the user's own network, and its first-order form for SciPy."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from symode.compiler.model import Model
from symode.compiler.passes.registry import PASSES, rewrite
from symode.compiler.passes.sliding import slide_along_switches
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.start import first_step, initial_point
from symode.errors import ProblemError
from symode.failures import Unsolvable
from symode.language.problem import Problem
from symode.system.records import Array, System

if TYPE_CHECKING:
    from torch import Tensor


def compile(problem: Problem) -> "Compiled":
    """Lower a problem to functions for your own training loop or integrator."""
    if not isinstance(problem, Problem):
        raise ProblemError(f"compile takes a Problem, as symode.read(path) returns, not {type(problem).__name__}.")
    if not problem.resolved.has_fixed_span:
        raise ProblemError("compile needs a span with two fixed and finite ends. Set one with problem.override.")
    return Compiled(model_without_slides(problem.system))


def model_without_slides(system: System) -> Model:
    """Analyse a system with its switches as they were stated, for readers and for integrators that cannot slide."""
    return analyse(rewrite(system, [name for name, own in PASSES.items() if own is not slide_along_switches]))


def departure(model: Model, parameters: Array) -> tuple[Array, float]:
    """Return the point from which one call of an integrator starts, and the time at which it ends."""
    first, last = model.system.span
    try:
        origin = initial_point(model, parameters)
    except Unsolvable as cause:
        raise ProblemError(f"there is no initial state: {cause}.") from None
    backward = model.origin == last
    return first_step(model, origin, -1 if backward else 1), first if backward else last


class Compiled:
    """A problem as plain functions.

        scipy.integrate.solve_ivp(compiled.rhs, compiled.span, compiled.y0, jac=compiled.jac, method="Radau")

    integrates the first-order system whose components are `states`. A DAE is integrated in its index-reduced form.
    """

    def __init__(self, model: Model) -> None:
        system = model.system
        if system.parameters or system.unknown_terms:
            place = (system.parameters or system.unknown_terms)[0].place
            raise ProblemError("compile needs a value for every constant. Give one in place of this statement.", place)
        self._model = model
        self._dynamics = dynamics_of(model)
        self._last: Array | None = None
        self.variables: tuple[str, ...] = system.variables
        self.states: tuple[str, ...] = tuple(map(str, model.states))

    def __repr__(self) -> str:
        return f"Compiled(variables={self.variables}, states={self.states})"

    def residual(self, net: Any, times: "Tensor | ArrayLike") -> "Tensor":
        """Return the left sides minus the right sides, (n, equations), differentiable in the weights of `net`.

        `net` maps times (n, 1) to the variables (n, variables), each row from its own time alone.
        """
        from symode.compiler.runtime.autograd import residual

        return residual(self._model, net, times)

    @property
    def span(self) -> tuple[float, float]:
        """From the time of the conditions to the end of the span, or back to its start if they are at the end."""
        system = self._model.system
        if system.events:
            raise ProblemError(
                "an integrator would pass over this event. Integrate rhs between events, or use symode.solve.",
                system.events[0].place,
            )
        if self._model.origin is None:
            return system.span
        start, end = self._departure
        return float(start[self._dynamics.layout.time]), end

    @property
    def y0(self) -> Array:
        """The states at `span[0]`, which is moved just off a singular point."""
        if self._model.origin is None:
            raise ProblemError(
                "a boundary problem has no initial state: its conditions do not fix one. Use symode.solve.",
                self._model.conditions[-1].place,
            )
        return self._departure[0][self._dynamics.layout.states].copy()

    def rhs(self, t: float, y: ArrayLike) -> Array:
        """Return the states' rates, in the shape of `y`: (states,), or (states, n) with one or n times."""
        y = np.asarray(y, dtype=float)
        if y.ndim == 2:
            return np.column_stack([self.rhs(*pair) for pair in zip(np.broadcast_to(t, y.shape[1]), y.T, strict=True)])
        return self._solved(t, y)[self._dynamics.layout.rates]

    def jac(self, t: float, y: ArrayLike) -> Array:
        """Differentiate `rhs` by `y`: (states, states)."""
        x = self._solved(t, np.asarray(y, dtype=float))
        with np.errstate(all="ignore"):
            return self._dynamics.rate_jacobian(x)

    @cached_property
    def _departure(self) -> tuple[Array, float]:
        return departure(self._model, np.empty(0))

    def _solved(self, time: float, states: Array) -> Array:
        dynamics = self._dynamics
        system = self._model.system
        if system.lags:
            raise ProblemError("an equation with a delay has no rhs(t, y). Use symode.solve.", system.lags[0].place)
        if states.shape != (len(self.states),):
            raise ProblemError(f"y must hold the {len(self.states)} states, but has the shape {states.shape}.")
        x = dynamics.point(time, np.empty(0))
        x[dynamics.layout.states] = states
        with np.errstate(all="ignore"):
            if not dynamics.linear:
                x[dynamics.layout.highest] = self._branch(x)
            dynamics.settle(x)
        if not dynamics.linear and np.isfinite(x).all():
            self._last = x
        return x

    def _branch(self, x: Array) -> Array:
        """Choose the highest derivatives to start from: the last call's, or the origin's if that is nearer."""
        dynamics = self._dynamics
        if self._model.origin is None:
            start = x.copy()
            columns, guesses = dynamics.guesses
            start[columns] = guesses(x)
        else:
            start = self._departure[0]
        known = [start] if self._last is None else [start, self._last]
        nearest = min(known, key=lambda point: abs(point[dynamics.layout.time] - x[dynamics.layout.time]))
        return nearest[dynamics.layout.highest]
