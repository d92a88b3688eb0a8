"""The driver for boundary problems: from a rough solution to one within the tolerance, and its verdict."""

import math

import numpy as np

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.solver import Boundary, through_pole
from symode.training.bvp.starts import ROUGH, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.global_error import estimate_coupled
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.events.features import Domain
from symode.training.events.poles import first_pole
from symode.training.outcome import Budget, Trained

# The first local tolerance as a share of `tol`, and the lowest.
_FIRST_SHARE = 0.1
_TIGHTEST = 1e-14
# The zero curve needs no windows, but telling whether it is the only solution does.
_WINDOWS_FOR_ZERO = 32


def solve_boundary(model: Model, tol: float, budget: Budget, parameters: Array, near: Network | None) -> Trained:
    problem = Boundary(model, budget)
    scheme = problem.scheme
    try:
        curve = problem.first(parameters, near)
    except Unsolvable as unsolved:
        start = scheme.network([next(problem.guesses(parameters)).piecewise])
        return Trained(start, model.system.span, failure=unsolved.failure, parameters=parameters)
    if not curve.piecewise.jets.any():
        edges = np.union1d(curve.piecewise.edges, np.linspace(*model.system.span, _WINDOWS_FOR_ZERO + 1))
        curve = Candidate(mesh.resample(scheme, mesh.shape_of(scheme, curve.piecewise), edges), curve.parameters)

    tolerance, error, failure = max(min(_FIRST_SHARE * tol, ROUGH), _TIGHTEST), math.inf, None
    try:
        while settled := problem.settle(curve, tolerance, most=problem.most):
            curve = settled
            estimate, drifts = estimate_coupled(scheme, curve.piecewise, curve.parameters, problem.n_free)
            # An eigenvalue near zero has no size of its own, and is measured against its start.
            sizes = np.maximum(np.abs(curve.parameters), 1e-3 * np.abs(parameters))[: problem.n_free]
            error = max(estimate.error, *(drifts / np.where(sizes > 0, sizes, 1.0)), 0.0)
            if error <= tol or tolerance == _TIGHTEST or not curve.resolved:
                break
            tolerance = max(tolerance * min(0.1 * tol / error, 0.03), _TIGHTEST)
    except Unsolvable as stopped:
        failure = stopped.failure
    failure = failure or _fault(scheme, curve, error, tol)
    found = zip(model.system.unknowns[: problem.n_free], curve.parameters.tolist(), strict=False)
    entries = {
        p.name: {"value": v, "stderr": None, "ci95": None, "identifiable": True, "at_bound": False} for p, v in found
    }
    details = {"windows": len(curve.piecewise.states), **({"parameters": entries} if entries else {})}
    return Trained(
        scheme.network([curve.piecewise]), model.system.span, error, failure, None, curve.parameters, details
    )


def _fault(scheme: Scheme, curve: Candidate, error: float, tol: float) -> Failure | None:
    """Why the curve is not the answer, if it is not."""
    if pole := first_pole(scheme, curve.piecewise, curve.parameters, tol):
        return through_pole(scheme.model, pole)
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
