"""The schedule for boundary problems: train all windows together, and halve those that are not accurate.

Where a cold start fails, the highest derivatives are first given more weight, which makes layers thick and
nonlinearity mild, and the weight is then taken back in steps.
"""

import math
from functools import partial

import numpy as np

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.linearised import BoundaryLinearisation
from symode.training.bvp.starts import REMESH, ROUGH, Candidate, Starts
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.global_error import estimate_coupled
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme, scheme_for
from symode.training.events.breakpoints import corners
from symode.training.events.features import Domain
from symode.training.gauss_newton import gauss_newton
from symode.training.outcome import Budget, Trained

_FIRST_WINDOWS = 4
# The first and the lowest local tolerance, the first as a share of `tol`.
_FIRST_SHARE, _TIGHTEST = 0.1, 1e-14
# A start that needs more steps, or shorter ones than the inverse of this damping, is better left to continuation.
_NEWTON_STEPS, _MOST_DAMPING = 30, 1e3
_MOST_ROUNDS = 80
# A mesh that outgrows its start by this many windows is resolving a layer everywhere; continuation finds it for less.
_WINDOWS_PER_STAGE = 64
_MOST_WEIGHTS = 2_000_000
_INERTIAS = (1e1, 1e2, 1e4, 1e8)
# Continuation divides the inertia by this at first, and gives up when even the least factor fails.
_FIRST_FACTOR, _LEAST_FACTOR = 10.0, 1.02
_CONTINUED_STARTS = 2
# The zero curve needs no windows, but telling whether it is the only solution does.
_WINDOWS_FOR_ZERO = 32


class Boundary:
    def __init__(self, model: Model, budget: Budget) -> None:
        system = model.system
        # Algebraic equations need a node at each window's end.
        self.scheme = scheme = scheme_for(model, 16 if len(model.orders) <= 6 else 12, 0 in model.orders)
        self.budget, self.free = budget, 0 if system.experiments else len(system.unknowns)
        self.most = max(4 * _WINDOWS_PER_STAGE, _MOST_WEIGHTS // scheme.n_weights // scheme.n_variables)
        fixed = [time for sample in scheme.lowered.samples for time in (sample.start, sample.end) if time is not None]
        fixed += [time for measured in system.inputs for time in corners(measured)]
        even = np.linspace(*system.span, _FIRST_WINDOWS + 1)
        fixed_times = np.unique(np.clip([*fixed, *system.span], *system.span))
        apart = np.abs(even[:, None] - fixed_times).min(1) > 1e-3 * (even[1] - even[0])
        self.edges = np.union1d(fixed_times, even[apart])
        self.starts = Starts(scheme, self.edges, self.free)

    def settle(
        self, curve: Candidate, tolerance: float, inertia: float = 1.0, most: int | None = None
    ) -> Candidate | None:
        """Train and refine until every window is accurate or the mesh is full. None if Gauss-Newton fails."""
        scheme, piecewise, parameters = self.scheme, curve.piecewise, curve.parameters
        most, retries = most or 2 * len(piecewise.states) + _WINDOWS_PER_STAGE, 1
        for _ in range(_MOST_ROUNDS):
            if failure := self.budget.spent():
                raise Unsolvable(failure)
            self.budget.progress(f"training, {len(piecewise.states):,} windows")
            coupled = CoupledSystem(scheme, piecewise)
            descent = gauss_newton(
                partial(BoundaryLinearisation, coupled, free=self.free, inertia=inertia, tolerance=tolerance),
                coupled.pack(piecewise, parameters),
                tolerance,
                _NEWTON_STEPS,
                damping=1.0,
                stop=lambda _: self.budget.spent(),
                most_damping=_MOST_DAMPING,
            )
            last = descent.linearisation
            if descent.converged:
                piecewise, parameters = coupled.unpack(descent.weights)
                excess = (mesh.local_errors(scheme, piecewise) / (tolerance * last.scales[: len(scheme.outputs)])).max(
                    1
                )
                times, hiding = mesh.landmarks(scheme, piecewise, parameters, tolerance / 100)
                # An unresolved layer spoils all windows a little, so only the worst are halved.
                edges = np.union1d(
                    mesh.refine(piecewise.edges, (excess > max(1.0, excess.max() / 100)) | hiding), times
                )
                if len(edges) == len(piecewise.edges):
                    return Candidate(piecewise, parameters, True)
            elif retries and descent.steps > 1:
                retries, edges = retries - 1, mesh.refine(piecewise.edges, np.ones(len(piecewise.states), dtype=bool))
            else:
                return None
            if len(edges) > most:
                return Candidate(piecewise, parameters) if descent.converged else None
            piecewise = mesh.resample(scheme, mesh.shape_of(scheme, piecewise), edges)
        return None

    def continued(self, start: Candidate) -> Candidate | None:
        """The solution by continuation in the inertia."""
        for inertia in _INERTIAS:
            if (curve := self.settle(start, ROUGH, inertia)) and curve.resolved:
                break
        else:
            return None
        factor = _FIRST_FACTOR
        while inertia > 1:
            piecewise = mesh.partition(
                self.scheme, mesh.shape_of(self.scheme, curve.piecewise), self.edges, REMESH, self.most
            )
            lighter = max(1.0, inertia / factor)
            trial = self.settle(Candidate(piecewise, curve.parameters), ROUGH, lighter)
            if trial and trial.resolved:
                curve, inertia, factor = trial, lighter, min(factor**1.5, _FIRST_FACTOR)
            elif (factor := math.sqrt(inertia / lighter)) < _LEAST_FACTOR:
                return None
        return curve

    def first(self, parameters: Array, near: Network | None) -> Candidate:
        """A rough solution, from the first start that leads to one."""
        if near is not None:
            piecewise = mesh.partition(self.scheme, mesh.shape_along(self.scheme, near), self.edges, REMESH, self.most)
            if curve := self.settle(Candidate(piecewise, parameters), ROUGH, most=self.most):
                return curve
        opposite = None
        for tried, start in enumerate(self.starts(parameters)):
            curve = self.settle(start, ROUGH)
            # Continuation would leave the mode that an eigenvalue problem starts near.
            if not (curve and curve.resolved) and not self.free and tried < _CONTINUED_STARTS:
                curve = self.continued(start) or curve
            if curve and (curve.resolved or (curve := self.settle(curve, ROUGH, most=self.most))):
                # An unknown that has changed its sign may have a twin on the side of its start.
                if (curve.parameters * parameters >= 0).all():
                    return curve
                opposite = opposite or curve
        if opposite:
            return opposite
        raise Unsolvable(failures.FREE_MODE if self.scheme.lowered.equations.is_linear else failures.NONE_FOUND)


def solve_boundary(model: Model, tol: float, budget: Budget, parameters: Array, near: Network | None) -> Trained:
    problem = Boundary(model, budget)
    scheme = problem.scheme
    try:
        curve = problem.first(parameters, near)
    except Unsolvable as unsolved:
        start = scheme.network([next(problem.starts(parameters)).piecewise])
        return Trained(start, model.system.span, failure=unsolved.failure, parameters=parameters)
    if not curve.piecewise.jets.any():
        edges = np.union1d(curve.piecewise.edges, np.linspace(*model.system.span, _WINDOWS_FOR_ZERO + 1))
        curve = Candidate(mesh.resample(scheme, mesh.shape_of(scheme, curve.piecewise), edges), curve.parameters)

    tolerance, error, failure = max(min(_FIRST_SHARE * tol, ROUGH), _TIGHTEST), math.inf, None
    try:
        while settled := problem.settle(curve, tolerance, most=problem.most):
            curve = settled
            estimate, drifts = estimate_coupled(scheme, curve.piecewise, curve.parameters, problem.free)
            # An eigenvalue near zero has no size of its own, and is measured against its start.
            sizes = np.maximum(np.abs(curve.parameters), 1e-3 * np.abs(parameters))[: problem.free]
            error = max(estimate.error, *(drifts / np.where(sizes > 0, sizes, 1.0)), 0.0)
            if error <= tol or tolerance == _TIGHTEST or not curve.resolved:
                break
            tolerance = max(tolerance * min(0.1 * tol / error, 0.03), _TIGHTEST)
    except Unsolvable as stopped:
        failure = stopped.failure
    failure = failure or _fault(scheme, curve, error, tol)
    found = zip(model.system.unknowns[: problem.free], curve.parameters.tolist(), strict=False)
    entries = {
        p.name: {"value": v, "stderr": None, "ci95": None, "identifiable": True, "at_bound": False} for p, v in found
    }
    details = {"windows": len(curve.piecewise.states), **({"parameters": entries} if entries else {})}
    return Trained(
        scheme.network([curve.piecewise]), model.system.span, error, failure, None, curve.parameters, details
    )


def _fault(scheme: Scheme, curve: Candidate, error: float, tol: float) -> Failure | None:
    """Why the curve is not the answer, if it is not."""
    if not error <= tol:
        if not curve.resolved:
            return failures.UNRESOLVED
        return failures.FREE_MODE if not error < 1e-5 else failures.IMPRECISE
    columns = Sampler.nodes(scheme, curve.piecewise.edges).columns(curve.piecewise, curve.parameters)
    if not Domain(scheme, tol).holds(to_numpy(columns)):
        return failures.OUTSIDE_DOMAIN
    for unknown, value in zip(scheme.model.system.unknowns, curve.parameters, strict=False):
        if not unknown.low <= value <= unknown.high:
            return failures.OUT_OF_BOUNDS.format(name=unknown.name, value=value)
    return None
