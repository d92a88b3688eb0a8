"""The driver for boundary problems: from a rough solution to one at a given local accuracy, and its verdict."""

import math
from dataclasses import replace

import numpy as np

from symode import failures
from symode.compiler.analysis.eigenproblem import is_linear, zero_solves
from symode.compiler.model import Model
from symode.compiler.passes.fronts import DRIFT
from symode.failures import Failure, Unsolvable
from symode.networks.network import Network
from symode.networks.tails import Tailed
from symode.norm import ErrorNorm
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.dichotomy import ModeMesh
from symode.training.bvp.findings import BoundaryFindings
from symode.training.bvp.free_end import FreeEndSearch, span_length
from symode.training.bvp.nonzero import away_from_zero, nonzero_solution, size_of
from symode.training.bvp.solver import BoundarySolver, through_pole
from symode.training.bvp.starts import ROUGH, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.conditioning import Conditioning
from symode.training.collocation.estimate import ErrorEstimate
from symode.training.collocation.global_error import estimate_coupled
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.events.features import Domain
from symode.training.events.poles import first_pole
from symode.training.outcome import Budget, Trained

# The first local tolerance as a share of `tol`, and the lowest.
_FIRST_SHARE = 0.1
_TIGHTEST = 1e-14
# The zero curve needs no windows, but telling whether it is the only solution does.
_WINDOWS_FOR_ZERO = 32
# An unknown near zero has no size of its own, and is measured against this share of a typical one.
_SHARE_OF_TYPICAL = 1e-3
# Up to this error, a failure is blamed on rounding rather than on a mode that the conditions leave free.
_ROUNDING = 1e-5
# From this amplification of a disturbance on, all windows are halved, until it grows by less than this factor.
_NOTABLE = 1e4
_SETTLED = 4.0
# From this one on, it may be limited only by how far the windows follow the modes, so they must follow them further.
_SEVERE = 1e10
# Stiff modes are not to blame for it if following them further raises it by less than this factor.
_UNCHANGED = 100.0
_MOST_MESHES = 20

_BESIDES_ZERO = "zero solves this problem too. This is the simplest other solution found; a `guess:` picks another."
_ONLY_ZERO = "zero solves this problem, and a search found no other solution. If there is one, give a `guess:` near it."


def parameter_scales(values: Array, typical: Array) -> Array:
    """Return what the errors of unknowns (unknowns,) are relative to."""
    sizes = np.maximum(np.abs(values), _SHARE_OF_TYPICAL * np.abs(typical))
    return np.where(sizes > 0, sizes, 1.0)


class BoundaryDriver:
    """Solves a boundary problem at ever higher accuracy, for the loop in `symode.training.solve`."""

    def __init__(
        self, model: Model, tol: float, budget: Budget, parameters: Array, near: Network | Candidate | None
    ) -> None:
        """The unknowns start from their `parameters`, and the curve from `near` if that is given."""
        self.solver = BoundarySolver(model, budget)
        self.scheme = self.solver.scheme
        self.tol = tol
        self.parameters = parameters
        # An unknown that comes out far below its typical size is measured against a share of that.
        self.typical = parameters
        self.near = near
        self.tolerance = max(min(_FIRST_SHARE * tol, ROUGH), _TIGHTEST)
        self._curve: Candidate | None = None
        self._trained: Trained | None = None
        self._may_tighten = False
        self._amplification = 0.0
        self._notes: tuple[str, ...] = ()

    def solve(self) -> Trained:
        """Refine the last curve, or at first a rough solution, to the present local tolerance."""
        self._may_tighten = False
        try:
            self._curve = self._curve or self._rough_solution()
            trained = self._judged(self._curve)
        except Unsolvable as error:
            return replace(self._best_so_far(), failure=error.failure)
        if trained is None:
            best = self._best_so_far()
            return replace(best, failure=self._failure(self._curve, best.error))
        self._trained = trained
        self._may_tighten = self._curve.resolved and self.tolerance > _TIGHTEST
        failure = self._failure(self._curve, trained.error)
        if failure is not None and trained.error <= self.tol:
            self._may_tighten = False
        return replace(trained, failure=failure)

    def error_bounds(self, times: Array, order: int) -> Array:
        """Return bounds (n, variables) on the errors of a derivative of the solution that `solve` last returned."""
        is_zero = self._curve is not None and not self._curve.piecewise.jets.any()
        # The estimate of a curve that is zero only tells whether it is the one solution. If so, it is exact.
        return self._estimate.at(self.scheme, times, order) * (not is_zero)

    def time_bounds(self, times: Array) -> Array:
        """Return bounds (n,) on how far the jumps and fronts near these times (n,) are shifted."""
        return self._estimate.timing_at(times)

    def curves(self) -> list[PiecewiseSolution]:
        """Return the windows of the last solution."""
        return [] if self._curve is None else [self._curve.piecewise]

    def tighten(self, error: float) -> bool:
        """Lower the local tolerance so as to bring this `error` within `tol`; or say that nothing is left to try."""
        if self._may_tighten:
            self.tolerance = max(self.tolerance * min(0.1 * self.tol / error, 0.03), _TIGHTEST)
        return self._may_tighten

    def _judged(self, start: Candidate) -> Trained | None:
        """Solve on a mesh on which the error estimate holds. Return None if Newton's method fails."""
        solver = self.solver
        for _ in range(_MOST_MESHES):
            curve = solver.solve_from(start, self.tolerance, max_edges=solver.max_edges)
            if curve is None:
                return None
            verdict = self._verdict(curve)
            if isinstance(verdict, Trained):
                return verdict
            start = self._moved(curve, verdict)
        raise Unsolvable(failures.UNRESOLVED)

    def _verdict(self, curve: Candidate) -> Trained | Array:
        """Estimate a curve's error and keep both; or return the edges on which to solve again first."""
        own = curve.piecewise.edges
        modes = ModeMesh(self.scheme, curve, self.solver.max_edges)
        edges = modes.edges() if curve.resolved else own
        if edges is None:
            raise Unsolvable(failures.UNRESOLVED)
        if len(edges) > len(own):
            return edges

        trained, estimate, conditioning = self._estimated(curve)
        sizes = estimate.sizes.max(0)
        scales = np.minimum(trained.norm.scales(sizes), sizes.max() or 1.0)
        amplification = conditioning.amplification(scales) if curve.resolved else 0.0
        if amplification > _SEVERE:
            edges = self._edges_for_amplified(modes, amplification, scales)
            if len(edges) > len(own) or not self.solver.local_pivots:
                self.solver.local_pivots = True
                return edges
            if conditioning.is_singular(scales):
                raise Unsolvable(failures.FREE_MODE)
        if amplification > _NOTABLE and trained.error <= self.tol:
            if conditioning.is_nonlinear(scales):
                trained = replace(trained, error=math.inf)
            elif amplification > _SETTLED * self._amplification:
                # On a finer mesh, a resonance that truncation had detuned is sharper by orders of magnitude.
                self._amplification = amplification
                return mesh.refine(own)
        self._curve = curve
        self._estimate = estimate
        return trained

    def _edges_for_amplified(self, modes: ModeMesh, amplification: float, scales: Array) -> Array:
        """Return edges that follow all modes throughout, or the curve's own if the stiff ones are not to blame."""
        if (edges := modes.close_edges()) is not None:
            return edges
        if (edges := modes.close_edges(amplification)) is not None:
            _, _, conditioning = self._estimated(self._moved(modes.curve, edges))
            if conditioning.amplification(scales) < _UNCHANGED * amplification:
                return modes.curve.piecewise.edges
        raise Unsolvable(failures.FREE_MODE)

    def _rough_solution(self) -> Candidate:
        model = self.scheme.model
        if isinstance(self.near, Candidate):
            return self.near
        if isinstance(self.near, Tailed) and (curve := self._extended(self.near)):
            return curve
        if self.near is None and (length := span_length(model)) is not None:
            search = FreeEndSearch(self.solver, length)
            if curve := search.run(self.parameters):
                self.typical = search.typical_sizes(curve.parameters, self.typical)
                return curve
            raise Unsolvable(failures.NO_END)
        if not self.solver.n_free and zero_solves(model) and not is_linear(model):
            curve = self._nonzero_near() or self._other_than_zero()
        else:
            curve = self.solver.rough_solution(self.parameters, self.near)
        if curve.piecewise.jets.any():
            return curve
        edges = curve.piecewise.edges
        while len(edges) <= _WINDOWS_FOR_ZERO:
            edges = mesh.refine(edges)
        return self._moved(curve, edges)

    def _moved(self, curve: Candidate, edges: Array) -> Candidate:
        shape = mesh.shape_of(self.scheme, curve.piecewise)
        return Candidate(mesh.resample(self.scheme, shape, edges), curve.parameters)

    def _extended(self, near: Tailed) -> Candidate | None:
        """Solve from the solution for a nearer horizon, on its own windows and on further ones along its tails."""
        low, high = near.joins.tolist()
        further = [edge for edge in self.solver.edges.tolist() if not low < edge < high]
        edges = np.unique([*self.scheme.model.system.span, *near.windows.starts[1:].tolist(), *further])
        shape = mesh.shape_along(self.scheme, near.without_kinks())
        start = Candidate(mesh.resample(self.scheme, shape, edges), self.parameters)
        curve = self.solver.solve_from(start, self.tolerance)
        return curve if curve and curve.resolved else None

    def _nonzero_near(self) -> Candidate | None:
        """Follow the branch of the last solution, unless that is zero or leads to zero."""
        if not isinstance(self.near, Network):
            return None
        start = Candidate(self.solver.coarsened(mesh.shape_along(self.scheme, self.near)), self.parameters)
        return away_from_zero(self.solver, start) if size_of(start) else None

    def _other_than_zero(self) -> Candidate:
        """Look for a solution that is not zero, from the user's guess or else by a search, and note the outcome."""
        scheme = self.scheme
        guess = next(self.solver.guesses(self.parameters))
        if scheme.model.system.guesses and not size_of(guess):
            return guess
        if scheme.model.system.guesses and (curve := away_from_zero(self.solver, guess)):
            return curve
        curve = nonzero_solution(self.solver, self.parameters)
        self._notes = (_BESIDES_ZERO if curve else _ONLY_ZERO,)
        zero = mesh.resample(scheme, mesh.shape_from(scheme, {}, self.parameters), self.solver.edges)
        return curve or Candidate(zero, self.parameters)

    def _best_so_far(self) -> Trained:
        """Return the last curve that has an estimate, or else the rough solution, or else the first guess."""
        if self._trained is not None:
            return self._trained
        if self._curve is not None:
            return self._unjudged(self._curve)
        guess = next(self.solver.guesses(self.parameters))
        return replace(self._unjudged(guess), parameters=self.parameters, findings=None)

    def _unjudged(self, curve: Candidate) -> Trained:
        system = self.scheme.model.system
        found = zip(system.unknowns[: self.solver.n_free], curve.parameters.tolist(), strict=False)
        return Trained(
            self.scheme.network([curve.piecewise]),
            system.span,
            parameters=curve.parameters,
            windows=len(curve.piecewise.states),
            notes=self._notes,
            findings=BoundaryFindings({unknown.name: value for unknown, value in found if unknown.symbol != DRIFT}),
        )

    def _estimated(self, curve: Candidate) -> tuple[Trained, ErrorEstimate, Conditioning]:
        """Estimate the global error of a curve and of its unknowns."""
        n_free = self.solver.n_free
        estimate, parameter_errors, conditioning = estimate_coupled(
            self.scheme, curve.piecewise, curve.parameters, n_free, self.solver.local_pivots
        )
        norm = estimate.norm(self.scheme, [curve.piecewise], curve.parameters, self.tol)
        scales = parameter_scales(curve.parameters, self.typical)[:n_free]
        errors = np.append(estimate.total(norm), parameter_errors / scales)
        error = float(np.where(np.isnan(errors), math.inf, errors).max())
        return replace(self._unjudged(curve), error=error, norm=norm), estimate, conditioning

    def _failure(self, curve: Candidate, error: float) -> Failure | None:
        """Say why the curve is not the answer, if it is not."""
        scheme = self.scheme
        if pole := first_pole(scheme, curve.piecewise, curve.parameters, self.tol):
            return through_pole(scheme.model, pole)
        if not error <= self.tol:
            if not curve.resolved:
                return failures.UNRESOLVED
            return failures.IMPRECISE if error < _ROUNDING else self._cause_of_large_error(curve)
        columns = Sampler.nodes(scheme, curve.piecewise.edges).columns(curve.piecewise, curve.parameters)
        if not Domain(scheme, self.tol).holds(to_numpy(columns)):
            return failures.OUTSIDE_DOMAIN
        for unknown, value in zip(scheme.model.system.unknowns, curve.parameters, strict=False):
            if not unknown.low <= value <= unknown.high:
                return failures.OUT_OF_BOUNDS.format(name=unknown.name, value=value)
        return None

    def _cause_of_large_error(self, curve: Candidate) -> Failure:
        """Blame a free mode, unless the conditions hold all modes and something else may be at fault."""
        model = self.scheme.model
        _, estimate, conditioning = self._estimated(curve)
        if not conditioning.amplification(ErrorNorm().scales(estimate.sizes.max(0))) < _NOTABLE:
            return failures.FREE_MODE
        edges = curve.piecewise.edges
        if len(shortest := np.flatnonzero(~mesh.divisible(edges))):
            return failures.SINGULAR_POINT.format(moment=f"{model.system.time} = {edges[shortest[0]]:.6g}")
        return failures.FREE_MODE if is_linear(model) else failures.UNSETTLED_CURVE
