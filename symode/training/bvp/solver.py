"""Solving a boundary problem: damped Newton on all windows together, mesh refinement, and continuation.

Where a cold start fails, an easier problem is solved first, and turned into the real one in steps. There are two such
homotopies. The usual one multiplies the highest derivatives by a large number, which makes layers thick and
nonlinearity mild. Where Newton's method has jumped across a pole, the other moves that pole far away.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from symode import failures
from symode.compiler.analysis.hazards import Kind
from symode.compiler.model import Model
from symode.compiler.source_map import source_map_of
from symode.failures import Failure, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import EPS, to_numpy
from symode.training.bvp.linearised import BoundaryLinearisation
from symode.training.bvp.starts import REMESH, ROUGH, Candidate, InitialGuesses
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import scheme_for
from symode.training.events.breakpoints import required_edges
from symode.training.events.mesh_features import mesh_breakpoints
from symode.training.events.poles import Pole, first_pole
from symode.training.gauss_newton import damped_newton
from symode.training.outcome import Budget

_FIRST_WINDOWS = 4
# A start that needs more Newton steps than this, or shorter ones, is better left to continuation.
_NEWTON_STEPS = 30
_MIN_STEP_LENGTH = 1e-3
_MOST_REFINEMENTS = 120
# A mesh that outgrows its start by this many windows is resolving a layer everywhere; continuation finds it for less.
_WINDOWS_PER_STAGE = 64
_MOST_WEIGHTS = 2_000_000

# The continuation parameters at which each homotopy is first tried. A pole first moves by about its distance.
_DERIVATIVE_FACTORS = (1e1, 1e2, 1e4, 1e8, 1e16, 1e32)
_POLE_FACTORS = (1e8, 1e10, 1e14)
# Continuation divides its parameter by at most the first of these, and gives up when even the second fails.
_MOST_FACTOR = 10.0
_LEAST_FACTOR = 1.02
# Near its goal it tries steps down to this share of the way that is left, and to this factor.
_LEAST_SHARE = 0.2
_LAST_FACTOR = 1 + 1e-7
_CONTINUED_STARTS = 2

# Solves, from a start, the problem that has this continuation parameter. At 1 it is the real problem.
Homotopy = Callable[[Candidate, float], Candidate | None]


class BoundarySolver:
    """Solves one boundary problem, for any values of its parameters."""

    def __init__(self, model: Model, budget: Budget, n_free: int | None = None) -> None:
        """The first `n_free` parameters are solved for: by default all unknowns, unless data determine them."""
        system = model.system
        # Algebraic equations need a node at each window's end.
        self.scheme = scheme_for(model, 16 if len(model.orders) <= 6 else 12, 0 in model.orders)
        self.budget = budget
        self.n_free = (0 if system.experiments else len(system.unknowns)) if n_free is None else n_free
        self.max_edges = max(4 * _WINDOWS_PER_STAGE, _MOST_WEIGHTS // self.scheme.n_weights // self.scheme.n_variables)
        self.edges = self._first_edges()
        self.guesses = InitialGuesses(self.scheme, self.edges, self.n_free)
        # The poles that some curve was found to run through, by their position among the model's pulses.
        self._poles: dict[int, Pole] = {}
        # As for `CoupledSystem`; it is set where a problem proves to need it.
        self.local_pivots = False
        self._coupled: CoupledSystem | None = None

    def _first_edges(self) -> Array:
        """Make the coarsest mesh: the breakpoints, and a few edges that are evenly spaced or lead out to a horizon."""
        system = self.scheme.model.system
        # Only events and delays have breakpoints that move with the parameters, and a boundary problem has neither.
        edges = required_edges(self.scheme.model, np.zeros(len(system.parameters))).times
        truncation = source_map_of(system).truncation
        # Windows that double in length damp whatever decays, long before they are too long to follow it.
        if truncation is not None and (graded := truncation.graded_times(system.span, 2.0)):
            times = np.array([truncation.centre, *graded])
            apart = np.abs(times[:, None] - edges).min(1) > 1e-3 * np.abs(times - truncation.centre)
            return np.union1d(edges, times[apart])
        even = np.linspace(*system.span, _FIRST_WINDOWS + 1)
        apart = np.abs(even[:, None] - edges).min(1) > 1e-3 * (even[1] - even[0])
        return np.union1d(edges, even[apart])

    def rough_solution(self, parameters: Array, near: Network | None) -> Candidate:
        """Find a rough solution, from the curve `near` or else from the first guess that leads to one."""
        if near is not None:
            start = Candidate(self.coarsened(mesh.shape_along(self.scheme, near)), parameters)
            if curve := self.solve_from(start, ROUGH, max_edges=self.max_edges):
                return curve
        opposite = None
        continued = 0
        for start in self.guesses(parameters):
            # Continuation would leave the mode that an eigenvalue problem starts near.
            may_continue = not start.is_mode and continued < _CONTINUED_STARTS
            continued += may_continue
            if curve := self._from_guess(start, may_continue):
                # An unknown that has changed its sign may have a twin on the side of its start.
                if (curve.parameters * parameters >= 0).all():
                    return curve
                opposite = opposite or curve
        if opposite:
            return opposite
        raise Unsolvable(self._failure_to_find())

    def _from_guess(self, start: Candidate, may_continue: bool) -> Candidate | None:
        """Solve from one guess: directly, or else by continuation. A solution on its side of every pole comes first."""
        curve = self.solve_from(start, ROUGH)
        if curve and (jumped := self._poles_between(start, curve)):
            curve = self._with_poles_moved(start, jumped) or curve
        met_pole = bool(self._poles)
        if curve is None and met_pole:
            curve = self._with_poles_moved(start, list(self._poles))
        # Continuation finds layers. One that the mesh has closed in on is found already, or is a singular point.
        if may_continue and not (curve and (curve.resolved or _closes_in_on_zero(curve))):
            curve = self.continued(start, self._with_scaled_derivatives, _DERIVATIVE_FACTORS) or curve
        if curve is None and self._poles and not met_pole:
            curve = self._with_poles_moved(start, list(self._poles))
        if curve and not curve.resolved:
            curve = self.solve_from(curve, ROUGH, max_edges=self.max_edges)
        return curve

    def _poles_between(self, first: Candidate, second: Candidate) -> list[int]:
        """List the poles that have one curve wholly on either side."""
        poles = [index for index, pulse in enumerate(self.scheme.lowered.pulses) if pulse.kind is Kind.POLE]
        if not poles:
            return []
        sides = self._clearances(first) * self._clearances(second)
        return [index for index in poles if sides[index] < 0]

    def _clearances(self, curve: Candidate) -> Array:
        """Return the mean of each pulse's argument along the curve, or 0 where it does not keep one sign."""
        columns = Sampler.nodes(self.scheme, curve.piecewise.edges).columns(curve.piecewise, curve.parameters)
        arguments = to_numpy(self.scheme.lowered.pulse_tables[1](columns))
        return np.where((arguments * arguments[0] > 0).all(0), arguments.mean(0), 0.0)

    def _failure_to_find(self) -> Failure:
        for pole in self._poles.values():
            return through_pole(self.scheme.model, pole)
        return failures.FREE_MODE if self.scheme.lowered.equations.is_linear else failures.NONE_FOUND

    def solve_from(
        self, curve: Candidate, tolerance: float, continuation: float = 1.0, max_edges: int | None = None
    ) -> Candidate | None:
        """Solve and refine until every window is accurate, or the mesh would pass `max_edges`.

        Returns None if Newton's method fails, or leads through a pole.
        """
        scheme = self.scheme
        piecewise, parameters = curve.piecewise, curve.parameters
        max_edges = max_edges or 2 * len(piecewise.states) + _WINDOWS_PER_STAGE
        may_retry = True
        for _ in range(_MOST_REFINEMENTS):
            if failure := self.budget.spent():
                raise Unsolvable(failure)
            self.budget.progress(f"training, {len(piecewise.states):,} windows")
            coupled = self._coupled_like(piecewise)
            linearise = partial(
                BoundaryLinearisation,
                coupled,
                n_free=self.n_free,
                tolerance=tolerance,
                continuation=continuation,
            )
            descent = damped_newton(
                linearise,
                coupled.pack(piecewise, parameters),
                tolerance=tolerance,
                max_steps=_NEWTON_STEPS,
                min_step_length=_MIN_STEP_LENGTH,
                stop=lambda _: self.budget.spent(),
            )
            if descent.converged:
                piecewise, parameters = coupled.unpack(descent.weights)
                if pole := first_pole(scheme, piecewise, parameters):
                    self._poles.setdefault(pole.pulse, pole)
                    return None
                allowed = tolerance * descent.linearisation.scales[: len(scheme.outputs)]
                edges = self._refined_edges(Candidate(piecewise, parameters), allowed, tolerance)
                if len(edges) == len(piecewise.edges):
                    return Candidate(piecewise, parameters, resolved=True)
            elif may_retry and descent.steps > 1:
                # The mesh may have been too coarse to hold a solution.
                may_retry = False
                edges = mesh.refine(piecewise.edges)
            else:
                return None
            if len(edges) > max_edges:
                return Candidate(piecewise, parameters) if descent.converged else None
            piecewise = mesh.resample(scheme, mesh.shape_of(scheme, piecewise), edges)
        return None

    def _coupled_like(self, piecewise: PiecewiseSolution) -> CoupledSystem:
        """Return the equations on the mesh of a curve, which is often that of the last solve."""
        if self._coupled is None or self.local_pivots or not np.array_equal(self._coupled.edges, piecewise.edges):
            self._coupled = CoupledSystem(self.scheme, piecewise, self.local_pivots)
        return self._coupled

    def _refined_edges(self, curve: Candidate, allowed: Array, tolerance: float) -> Array:
        """Halve the windows whose local errors are above `allowed` (outputs,), and add any switches and pulses."""
        error_ratios = (mesh.local_errors(self.scheme, curve.piecewise) / allowed).max(1)
        # An unresolved layer spoils all windows a little, so only the worst are halved.
        worst = error_ratios > max(1.0, error_ratios.max() / 100)
        breakpoints, too_long = mesh_breakpoints(self.scheme, curve.piecewise, curve.parameters, tolerance / 100)
        return np.union1d(mesh.refine(curve.piecewise.edges, worst | too_long), breakpoints)

    def _with_scaled_derivatives(self, start: Candidate, continuation: float) -> Candidate | None:
        return self.solve_from(start, ROUGH, continuation)

    def _with_poles_moved(self, start: Candidate, poles: list[int]) -> Candidate | None:
        """Solve by continuation, with these poles first moved away from the start."""
        model = self.scheme.model
        clearances = self._clearances(start)
        # Each denominator's shift for a unit of the continuation parameter.
        shifts = {
            self.scheme.lowered.pulses[index].argument: float(clearances[index]) / _POLE_FACTORS[0]
            for index in poles
            if clearances[index]
        }

        def homotopy(curve: Candidate, continuation: float) -> Candidate | None:
            if continuation == 1:
                return self.solve_from(curve, ROUGH)
            shifted = {denominator: denominator + shift * (continuation - 1) for denominator, shift in shifts.items()}
            easier = replace(model, equations=tuple(equation.xreplace(shifted) for equation in model.equations))
            return BoundarySolver(easier, self.budget).solve_from(curve, ROUGH)

        return self.continued(start, homotopy, _POLE_FACTORS) if shifts else None

    def continued(self, start: Candidate, homotopy: Homotopy, first_values: tuple[float, ...]) -> Candidate | None:
        """Solve the homotopy at one of the `first_values` of its parameter, and follow that solution to the value 1."""
        for continuation in first_values:
            if (curve := homotopy(start, continuation)) and curve.resolved:
                break
        else:
            return None
        factor = _MOST_FACTOR
        while continuation > 1:
            start = Candidate(self.coarsened(mesh.shape_of(self.scheme, curve.piecewise)), curve.parameters)
            lower = max(1.0, continuation / factor)
            trial = homotopy(start, lower)
            if trial and trial.resolved:
                curve = trial
                continuation = lower
                factor = min(factor**1.5, _MOST_FACTOR)
            else:
                factor = math.sqrt(continuation / lower)
                # The real problem may lie just short of a fold, so steps may shrink with the way that is left.
                if factor < max(min(_LEAST_FACTOR, continuation**_LEAST_SHARE), _LAST_FACTOR):
                    return None
        return curve

    def coarsened(
        self, shape: mesh.Shape, tolerance: float = REMESH, max_edges: int | None = None
    ) -> PiecewiseSolution:
        """Put a shape on few windows."""
        return mesh.partition(self.scheme, shape, self.edges, tolerance, max_edges or self.max_edges)


def _closes_in_on_zero(curve: Candidate) -> bool:
    """Say whether some window is shorter than the rounding of the span, as it can be only beside time zero."""
    edges = curve.piecewise.edges
    return bool(np.diff(edges).min() < EPS * np.ptp(edges))


def through_pole(model: Model, pole: Pole) -> Failure:
    return failures.THROUGH_POLE.format(moment=f"{model.system.time} = {pole.time:.6g}")
