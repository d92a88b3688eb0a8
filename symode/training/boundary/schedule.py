"""The schedule for boundary problems: train all windows together, and halve those that are not accurate.

Where a cold start fails, the highest derivatives are first given more weight, which makes layers thick and
nonlinearity mild, and the weight is then taken back in steps.
"""

import math
from functools import partial

import numpy as np

from symode.compiler.model import Model
from symode.errors import Unsolvable
from symode.networks.network import Network
from symode.problem.system import Array
from symode.training.boundary.linearised import Linearised
from symode.training.boundary.starts import REMESH, ROUGH, Candidate, Starts
from symode.training.chains import mesh
from symode.training.chains.collocation import Collocation, collocation, host
from symode.training.chains.coupled import Coupled
from symode.training.chains.sampling import Sampler
from symode.training.chains.scanning import Domain
from symode.training.chains.stops import corners
from symode.training.estimate import estimate_coupled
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

_NONE_FOUND = (
    "no solution was found: Gauss-Newton failed from every start, and so did continuation from an easier problem. "
    "There may be none; if there is, give a `guess:` near it"
)
_SINGULAR = (
    "the problem has no unique solution: the conditions leave a mode of the equations free, or nearly so, and it has "
    "none or many; change a condition or a constant"
)


class Boundary:
    def __init__(self, model: Model, budget: Budget) -> None:
        system = model.system
        # Algebraic equations need a node at each window's end.
        self.grid = grid = collocation(model, 16 if len(model.orders) <= 6 else 12, 0 in model.orders)
        self.budget, self.free = budget, 0 if system.experiments else len(system.unknowns)
        self.most = max(4 * _WINDOWS_PER_STAGE, _MOST_WEIGHTS // grid.n_weights // grid.n_variables)
        fixed = [time for sample in grid.lowered.samples for time in (sample.start, sample.end) if time is not None]
        fixed += [time for measured in system.inputs for time in corners(measured)]
        even = np.linspace(*system.span, _FIRST_WINDOWS + 1)
        fixed_times = np.unique(np.clip([*fixed, *system.span], *system.span))
        apart = np.abs(even[:, None] - fixed_times).min(1) > 1e-3 * (even[1] - even[0])
        self.edges = np.union1d(fixed_times, even[apart])
        self.starts = Starts(grid, self.edges, self.free)

    def settle(
        self, curve: Candidate, tolerance: float, inertia: float = 1.0, most: int | None = None
    ) -> Candidate | None:
        """Train and refine until every window is accurate or the mesh is full. None if Gauss-Newton fails."""
        grid, chain, parameters = self.grid, curve.chain, curve.parameters
        most, retries = most or 2 * len(chain.states) + _WINDOWS_PER_STAGE, 1
        for _ in range(_MOST_ROUNDS):
            if cause := self.budget.spent():
                raise Unsolvable(cause)
            self.budget.progress(f"training, {len(chain.states):,} windows")
            coupled = Coupled(grid, chain)
            descent = gauss_newton(
                partial(Linearised, coupled, free=self.free, inertia=inertia, tolerance=tolerance),
                coupled.pack(chain, parameters),
                tolerance,
                _NEWTON_STEPS,
                damping=1.0,
                stop=lambda _: self.budget.spent(),
                most_damping=_MOST_DAMPING,
            )
            last = descent.linearisation
            if descent.converged:
                chain, parameters = coupled.unpack(descent.weights)
                excess = (mesh.local_errors(grid, chain) / (tolerance * last.scales[: len(grid.outputs)])).max(1)
                times, hiding = mesh.landmarks(grid, chain, parameters, tolerance / 100)
                # An unresolved layer spoils all windows a little, so only the worst are halved.
                edges = np.union1d(mesh.split(chain.edges, (excess > max(1.0, excess.max() / 100)) | hiding), times)
                if len(edges) == len(chain.edges):
                    return Candidate(chain, parameters, True)
            elif retries and descent.steps > 1:
                retries, edges = retries - 1, mesh.split(chain.edges, np.ones(len(chain.states), dtype=bool))
            else:
                return None
            if len(edges) > most:
                return Candidate(chain, parameters) if descent.converged else None
            chain = mesh.resample(grid, mesh.shape_of(grid, chain), edges)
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
            chain = mesh.partition(self.grid, mesh.shape_of(self.grid, curve.chain), self.edges, REMESH, self.most)
            lighter = max(1.0, inertia / factor)
            trial = self.settle(Candidate(chain, curve.parameters), ROUGH, lighter)
            if trial and trial.resolved:
                curve, inertia, factor = trial, lighter, min(factor**1.5, _FIRST_FACTOR)
            elif (factor := math.sqrt(inertia / lighter)) < _LEAST_FACTOR:
                return None
        return curve

    def first(self, parameters: Array, near: Network | None) -> Candidate:
        """A rough solution, from the first start that leads to one."""
        if near is not None:
            chain = mesh.partition(self.grid, mesh.shape_along(self.grid, near), self.edges, REMESH, self.most)
            if curve := self.settle(Candidate(chain, parameters), ROUGH, most=self.most):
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
        raise Unsolvable(_SINGULAR if self.grid.lowered.equations.is_linear else _NONE_FOUND)


def solve_boundary(model: Model, tol: float, budget: Budget, parameters: Array, near: Network | None) -> Trained:
    problem = Boundary(model, budget)
    grid = problem.grid
    try:
        curve = problem.first(parameters, near)
    except Unsolvable as failure:
        start = grid.network([next(problem.starts(parameters)).chain])
        return Trained(start, model.system.span, cause=str(failure), parameters=parameters)
    if not curve.chain.jets.any():
        edges = np.union1d(curve.chain.edges, np.linspace(*model.system.span, _WINDOWS_FOR_ZERO + 1))
        curve = Candidate(mesh.resample(grid, mesh.shape_of(grid, curve.chain), edges), curve.parameters)

    tolerance, error, cause = max(min(_FIRST_SHARE * tol, ROUGH), _TIGHTEST), math.inf, None
    try:
        while settled := problem.settle(curve, tolerance, most=problem.most):
            curve = settled
            estimate, drifts = estimate_coupled(grid, curve.chain, curve.parameters, problem.free)
            # An eigenvalue near zero has no size of its own, and is measured against its start.
            sizes = np.maximum(np.abs(curve.parameters), 1e-3 * np.abs(parameters))[: problem.free]
            error = max(estimate.error, *(drifts / np.where(sizes > 0, sizes, 1.0)), 0.0)
            if error <= tol or tolerance == _TIGHTEST or not curve.resolved:
                break
            tolerance = max(tolerance * min(0.1 * tol / error, 0.03), _TIGHTEST)
    except Unsolvable as stopped:
        cause = str(stopped)
    cause = cause or _fault(grid, curve, error, tol)
    found = zip(model.system.unknowns[: problem.free], curve.parameters.tolist(), strict=False)
    entries = {
        p.name: {"value": v, "stderr": None, "ci95": None, "identifiable": True, "at_bound": False} for p, v in found
    }
    details = {"windows": len(curve.chain.states), **({"parameters": entries} if entries else {})}
    return Trained(grid.network([curve.chain]), model.system.span, error, cause, None, curve.parameters, details)


def _fault(grid: Collocation, curve: Candidate, error: float, tol: float) -> str | None:
    """Why the curve is not the answer, if it is not."""
    if not error <= tol:
        if not curve.resolved:
            return "the solution has more detail than the windows can hold, or the equations are singular in the span"
        return _SINGULAR if not error < 1e-5 else "the tolerance is beyond what double precision gives here; raise tol"
    columns = Sampler.nodes(grid, curve.chain.edges).columns(curve.chain, curve.parameters)
    if not Domain(grid, tol).holds(host(columns)):
        return "the only curve found leaves the domain of a function in the equations; give a `guess:` inside it"
    for unknown, value in zip(grid.model.system.unknowns, curve.parameters, strict=False):
        if not unknown.low <= value <= unknown.high:
            return f"the solution found has {unknown.name} = {value:.6g}, outside its bounds; give another start"
    return None
