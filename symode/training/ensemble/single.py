"""One member of any kind, solved alone and differentiated by the implicit function theorem.

With collocation equations F(w, p) = 0 for the weights w of all windows, the sensitivities solve F_w dw/dp = -F_p. The
windows were chosen for the solution, so they are split until they hold the sensitivities too.

Where jumps coincide that the parameters would move apart, the gradient is the mean of those of two members just beside
this one, in which the jumps come in opposite orders. That is the derivative if there is one, and else a subgradient.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch
from scipy import sparse

from symode import failures
from symode.compiler.analysis import hazards
from symode.compiler.model import Model
from symode.compiler.runtime.columns import parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.failures import Cause, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import EPS, Mask, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.linear_systems import LEAST_SIZE, factorise
from symode.training.collocation.piecewise import Junction, PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.ensemble.gradient import AGREEMENT, Multipliers, Request, weights_gradient
from symode.training.ensemble.moving_edges import MovingEdges, not_differentiable
from symode.training.ensemble.moving_strips import strips_jacobian
from symode.training.outcome import Budget, WarmStart
from symode.training.solve import solve_with_driver
from symode.training.steadiness import unsteadiness

# A member is first tried at this share of the tolerance, and no tighter than the second figure. That costs few more
# windows, and leaves its values a smooth function of the parameters.
_TIGHT_SHARE = 1e-4
_TIGHTEST = 1e-11
# These may be the fault of that tolerance.
_TOO_TIGHT = (Cause.PRECISION, Cause.SENSITIVE, Cause.INACCURATE, Cause.TOO_DETAILED, Cause.NOT_UNIQUE, Cause.SINGULAR)
# Windows are split for the sensitivities in up to this many rounds, while they have up to this many weights.
_MOST_ROUNDS = 40
_MOST_WEIGHTS = 1_000_000
# All are halved up to this often to estimate the gradient's error.
_HALVINGS = 3
# A sensitivity is only rounding if doubling its parameter would move the variable by less than this share.
_ROUNDING = 1e3 * EPS
# A time this close below an edge is the edge by other rounding, as in the network.
_SAME_TIME = 1e-15
# Tied jumps are moved about this share of the span apart, by changing no parameter by more than the second share of
# itself. The members beside are solved to this tolerance or better, so that they tell the jumps apart.
_SEPARATION = 1e-8
_LARGEST_STEP = 1e-6
_SEPARATING_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Single:
    """A member's solution. Its `parameters` hold the eigenvalues that were found."""

    scheme: Scheme
    curves: list[PiecewiseSolution]
    network: Network
    parameters: Array
    # Where it ends, which a `stop` event brings forward.
    end: float
    # What a solve for nearby parameters starts from.
    start: Network | WarmStart

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        return 3 * sum(curve.jets.numel() for curve in self.curves)

    def values(self, times: Array, order: int) -> Array:
        """Return a derivative of the variables (n, variables); NaN after a `stop`."""
        with torch.inference_mode():
            found = to_numpy(self.network.derivative(torch.tensor(np.minimum(times, self.end)), order))
        return np.where(times[:, None] <= self.end, found, np.nan)


def solve_single(
    model: Model, parameters: Array, tol: float, budget: Budget, near: Network | WarmStart | None
) -> Single:
    """Solve one member to `tol` or better. `near` is the `start` of an earlier one. Raises Unsolvable."""
    tight = min(max(_TIGHT_SHARE * tol, _TIGHTEST), tol)
    trained, driver = solve_with_driver(model, tight, budget, parameters, near, outputs=False)
    if trained.failure is not None and trained.failure.cause in _TOO_TIGHT and tight < tol:
        trained, driver = solve_with_driver(model, tol, budget, parameters, near, outputs=False)
    if trained.failure is not None:
        raise Unsolvable(trained.failure)
    assert driver is not None
    start = trained.warm_start or trained.network
    single = Single(driver.scheme, driver.curves(), trained.network, trained.parameters, trained.span[1], start)
    if model.system.settlings:
        resolving = trained.network.sample_times()
        assert resolving is not None
        times = to_numpy(resolving)
        if failure := unsteadiness(model.system, lambda at: single.values(at, 0).T, times, trained.norm, tol):
            raise Unsolvable(failure)
    return single


class Gradient(NamedTuple):
    """The derivatives of a sum of values."""

    # (parameters,); zero for those that are not wanted.
    parameters: Array
    # (weights,) of the user's modules, or zero.
    weights: Array | float


class _Tied(Unsolvable):
    """Jumps coincide that this `step` (parameters,) would move apart."""

    def __init__(self, failure: failures.Failure, step: Array) -> None:
        super().__init__(failure)
        self.step = step


def single_gradient(single: Single, request: Request, tol: float) -> Gradient:
    """Differentiate a member's sum, whose `request` has cotangents (n, variables). Raises Unsolvable."""
    if _on_branch_point(single, request.wanted):
        raise Unsolvable(failures.GRADIENT_INACCURATE)
    try:
        return _gradient(single, request, tol)
    except _Tied as tied:
        return _mean_beside(single, request, tol, tied)


def _mean_beside(single: Single, request: Request, tol: float, tied: _Tied) -> Gradient:
    """Average the gradients on the two sides of a tie. Raises Unsolvable if the sum jumps between them."""
    model = single.scheme.model
    near = single.start if model.origin is None else None
    sides = [
        solve_single(model, single.parameters + step, min(tol, _SEPARATING_TOLERANCE), Budget(), near)
        for step in (tied.step, -tied.step)
    ]
    above, below = (_gradient(side, request, tol) for side in sides)
    mean = Gradient((above.parameters + below.parameters) / 2, (above.weights + below.weights) / 2)

    sums = [np.nansum(side.values(request.times, 0) * request.cotangents) for side in sides]
    jets = np.concatenate([to_numpy(curve.jets) for curve in single.curves])
    peaks = np.abs(jets[..., single.scheme.values]).max((0, 1))
    errors = tol * (np.abs(request.cotangents) @ peaks).sum()
    by_slopes = (np.abs(above.parameters) + np.abs(below.parameters)) @ tied.step
    if abs(sums[0] - sums[1]) > 2 * (errors + by_slopes):
        raise tied
    return mean


def _gradient(single: Single, request: Request, tol: float) -> Gradient:
    """Differentiate on windows that hold the sensitivities. Raises Unsolvable, which is `_Tied` for a tie."""
    reached = request.times <= single.end
    request = request._replace(times=request.times[reached], cotangents=request.cotangents[reached])
    with torch.inference_mode(), np.errstate(all="ignore"):
        coarse = _Linearisation(single, _forward_in_time(single), request)
        for _ in range(_MOST_ROUNDS):
            unresolved = coarse.unresolved(tol)
            if not unresolved.any() or coarse.coupled.n_weights > _MOST_WEIGHTS:
                break
            coarse = coarse.split(unresolved)
        coarse.rule_out_ties(tol)
        for _ in range(_HALVINGS):
            fine = coarse.split(np.ones(coarse.coupled.count, bool))
            if (np.abs(fine.gradient - coarse.gradient) <= fine.allowed(AGREEMENT * tol)).all():
                if request.pullback is None:
                    return Gradient(fine.gradient, 0.0)
                by_weights = weights_gradient(request.pullback, coarse.multipliers(), fine.multipliers(), tol)
                if by_weights is not None:
                    return Gradient(fine.gradient, by_weights)
            coarse = fine
    raise Unsolvable(failures.GRADIENT_INACCURATE)


@lru_cache(maxsize=8)
def _roots_of_constants(model: Model) -> list[sp.Expr]:
    """List the arguments of roots, and of functions like them, that hold nothing but parameters."""
    changes = [change for event in model.system.events for change in event.changes.values()]
    expressions = [*model.equations, *(condition.expression for condition in model.conditions), *changes]
    constants = set(model.columns[model.layout.parameters])
    roots = [pulse.argument for pulse in hazards.pulses(expressions, set()) if pulse.kind is hazards.Kind.BRANCH_POINT]
    return [argument for argument in roots if argument.free_symbols <= constants]


def _on_branch_point(single: Single, wanted: Mask) -> bool:
    """Tell whether a slope is infinite, as that of sqrt(k) is at k = 0. The lowered equations would give it as zero."""
    model = single.scheme.model
    arguments = _roots_of_constants(model)
    if not arguments or not wanted.any():
        return False
    return not evaluate(arguments, parameter_columns(model.system, single.parameters)).all()


def _forward_in_time(single: Single) -> PiecewiseSolution:
    """Return a member's windows with increasing edges, and with a junction wherever a switch is thrown."""
    scheme = single.scheme
    model = scheme.model
    piecewise = single.curves[0]
    if model.origin == model.system.span[0]:
        return piecewise
    if model.origin is not None:
        edges = np.unique(np.concatenate([curve.edges for curve in single.curves]))
        piecewise = mesh.resample(scheme, mesh.shape_along(scheme, single.network), edges)
    # A halving and a switch may have put two edges a rounding apart, and what is between them is on neither side.
    kept = np.diff(piecewise.edges) > mesh.SHORTEST / 4 * np.abs(piecewise.edges[1:])
    if not kept.all():
        edges = piecewise.edges[np.append(True, kept)]
        windows = torch.as_tensor(kept)
        piecewise = scheme.piecewise(edges, piecewise.states[windows], piecewise.jets[windows, :, scheme.n_states :])
    if not model.switches:
        return piecewise

    count = len(piecewise.states)
    middles = Sampler(scheme, piecewise.edges, np.arange(count), np.zeros(count))
    modes = to_numpy(middles.columns(replace(piecewise, modes=None), single.parameters))[:, model.layout.modes]
    thrown = modes[1:] != modes[:-1]
    junctions = {int(edge) + 1: Junction(int(thrown[edge].argmax())) for edge in np.flatnonzero(thrown.any(1))}
    return replace(piecewise, modes=modes, junctions=junctions)


class _Linearisation:
    """The collocation equations on one mesh, and the sensitivities that they give.

    Attributes:
        gradient: (parameters,) The derivatives of the requested sum.
    """

    def __init__(self, single: Single, piecewise: PiecewiseSolution, request: Request) -> None:
        scheme = single.scheme
        parameters = single.parameters
        self.single = single
        self.piecewise = piecewise
        self.request = request
        self.coupled = coupled = CoupledSystem(scheme, piecewise)
        jacobian = coupled.rows(piecewise, parameters).jacobian()
        edges = MovingEdges(coupled, piecewise, parameters)
        strips, strips_ties = strips_jacobian(coupled, piecewise, parameters, jacobian.shape)
        jacobian = jacobian + edges.jacobian(jacobian.shape) + strips
        # Eigenvalues are solved for with the weights.
        size = jacobian.shape[0]
        self._square = sparse.csr_array(jacobian[:, :size])
        self._scales = coupled.scales(piecewise, parameters)[:size]
        self._row_sizes = abs(self._square) @ self._scales + LEAST_SIZE

        self._wanted = np.flatnonzero(request.wanted)
        forcing = jacobian[:, coupled.n_weights + self._wanted].toarray()
        if request.pullback is not None:
            # A module's weights may push any equation, and a steady push on all shows what the windows must hold.
            push = np.zeros(size)
            push[: coupled.count * scheme.n_rates] = 1.0
            forcing = np.column_stack([forcing, push])
        responses = -factorise(self._square, self._scales)(forcing)
        self._ties = edges.ties + strips_ties
        self._responses = responses
        # (directions, windows, nodes, jets)
        self._sensitivities = np.stack([to_numpy(coupled.unpack(torch.tensor(each))[0].jets) for each in responses.T])

        points = Sampler.at(scheme, piecewise.edges, request.times, _SAME_TIME * np.abs(request.times))
        cotangents = np.zeros((len(request.times), scheme.n_jets))
        cotangents[:, scheme.values] = request.cotangents
        self._by_unknowns = (cotangents.ravel() @ points.jet_design)[:size]
        self.gradient = np.zeros(len(parameters))
        self.gradient[self._wanted] = self._by_unknowns @ responses[:, : len(self._wanted)]

    def rule_out_ties(self, tol: float) -> None:
        """Raise `_Tied` if the causes of some edge move apart in a wanted direction."""
        if not self._ties:
            return
        system = self.single.scheme.model.system
        span = np.ptp(system.span)
        magnitudes = np.ones(len(self._sensitivities))
        count = len(self._wanted)
        own = np.abs(self.single.parameters[self._wanted])
        magnitudes[:count] = np.where(own > 0, own, 1.0)
        directions = np.zeros((self.coupled.n_unknowns, len(magnitudes)))
        directions[: len(self._responses)] = self._responses
        directions[self.coupled.n_weights + self._wanted, np.arange(count)] = 1.0
        spreads = np.array([tie.spreads(directions, _ROUNDING * span / magnitudes, tol) for tie in self._ties])
        if spreads.any():
            slowest = spreads.min(0, where=spreads > 0, initial=np.inf)
            # Shares with no simple ratio between them move every two causes apart.
            shares = np.sqrt(2 + np.arange(count) * np.pi)
            step = np.zeros_like(self.single.parameters)
            step[self._wanted] = shares * np.minimum(_SEPARATION * span / slowest, _LARGEST_STEP * magnitudes)[:count]
            raise _Tied(not_differentiable(system, self._ties[spreads.any(1).argmax()].time), step)

    def split(self, which: Mask) -> "_Linearisation":
        """Linearise again with these windows halved."""
        scheme = self.single.scheme
        return _Linearisation(self.single, mesh.refined(scheme, self.piecewise, which, scheme), self.request)

    def _errors_allowed(self, tol: float) -> Array:
        """Return the error (directions, jets) that each sensitivity may have: relative to its peak, or rounding."""
        rounding = np.zeros((len(self._sensitivities), 1))
        magnitudes = np.abs(self.single.parameters[self._wanted])
        rounding[: len(magnitudes), 0] = _ROUNDING / np.where(magnitudes > 0, magnitudes, 1.0)
        peaks = np.abs(self._sensitivities).max((1, 2))
        # A tiny parameter may have a large effect for each unit, so the rounding is also held below that of the peaks.
        sizes = np.abs(to_numpy(self.piecewise.jets)).max((0, 1))
        floors = np.minimum(rounding * sizes, _ROUNDING * (1 + peaks.max(1, keepdims=True)))
        # Each guard adds the rounding of the rates times its shift, and the shifts add up from one guard to the next.
        guards = sum(junction.guard is not None for junction in self.piecewise.junctions.values())
        return np.asarray(tol * peaks + floors * (1 + guards**2))

    def allowed(self, tol: float) -> Array:
        """Return the error (parameters,) of a gradient whose sensitivities are within `tol`."""
        by_variable = self._errors_allowed(tol)[: len(self._wanted), self.single.scheme.values]
        allowed = np.zeros_like(self.gradient)
        allowed[self._wanted] = by_variable @ np.abs(self.request.cotangents).sum(0)
        return allowed

    def unresolved(self, tol: float) -> Mask:
        """Tell which windows (windows,) have a local error above `tol` in some sensitivity."""
        scheme = self.single.scheme
        errors = scheme.local_errors(self._sensitivities, to_numpy(self.piecewise.half_widths)[:, 0])
        too_large = (errors > self._errors_allowed(tol)[:, None, scheme.outputs]).any((0, 2))
        edges = self.piecewise.edges
        return np.asarray(too_large & (np.diff(edges) > mesh.SHORTEST * np.abs(edges[1:])))

    def multipliers(self) -> Multipliers:
        """Solve the transposed equations, for the derivative of the sum by a change in each equation at each node."""
        scheme = self.single.scheme
        solved = factorise(sparse.csr_array(self._square.T), 1 / self._row_sizes)(-self._by_unknowns)
        columns = to_numpy(self.coupled.nodes.columns(self.piecewise, self.single.parameters))
        values = solved[: self.coupled.count * scheme.n_rates].reshape(len(columns), -1)
        return Multipliers(scheme.model.equations, columns, values)
