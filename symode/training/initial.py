"""Initial-value problems: march from the conditions, estimate the global error, and tighten until it is met."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from symode.compiler.model import Model
from symode.compiler.start import initial_jets
from symode.errors import Unsolvable
from symode.problem.system import Array
from symode.training import causes
from symode.training.collocation import Chain, Collocation, collocation, host
from symode.training.control import Accuracy
from symode.training.estimate import Estimate, MarchingEstimator, estimate_coupled
from symode.training.marching import March
from symode.training.outcome import Budget, Trained

# The first local tolerance over `tol`. A window's error at its end, which is what spreads, is far below that inside it.
_FIRST_SHARE, _FIRST_FLOOR = 0.1, 1e-3
_LOOSEST, _TIGHTEST, _LOWEST_FLOOR = 1e-5, 1e-14, 1e-60
# From this error on, the first-order estimate says only that the solution is lost.
_LOST = 0.1
# Where the estimate's step can polish the result, marching stays at this tolerance; up to this error, one step pays.
_BEFORE_POLISH, _POLISHABLE = 1e-7, 1e-2
# The estimate is brought up to date after windows with about this many numbers in their Jacobians, or this many windows.
_PIECE_NUMBERS, _PIECE_WINDOWS = 300_000, 256
# The most windows, and the most weights in them (8 bytes each, a few times over).
MOST_WINDOWS, _MOST_WEIGHTS = 200_000, 100_000_000
# The march gives up at a tenth of that limit if, at its pace, it would pass the limit this many times over.
_HOPELESS = 20
# How far the start is moved, relative to the solution, to see whether another solution branches off there.
_NUDGE = 1e-15


def nodes_for(model: Model, tol: float) -> int:
    """Nodes in a window. More make longer windows, but a step costs the cube of nodes times variables."""
    count = len(model.orders)
    return 24 if count == 1 else 20 if count == 2 else 16 if count <= 4 else 12


@dataclass(frozen=True)
class _Leg:
    """One march from the origin to an end of the span, with its estimate."""

    chain: Chain
    estimate: Estimate
    cause: str | None
    # None where a sparse solve made the estimate, as for delays.
    estimator: MarchingEstimator | None


def _piece(grid: Collocation) -> int:
    return max(8, min(_PIECE_WINDOWS, _PIECE_NUMBERS // grid.n_rates**2))


def _polished(grid: Collocation, parameters: Array, leg: _Leg) -> _Leg:
    """The leg after the estimate's own step, which about squares its error, with a new estimate."""
    assert leg.estimator is not None
    chain, estimator, piece = leg.estimator.corrected(), MarchingEstimator(grid, parameters), _piece(grid)
    for first in range(0, len(chain.states), piece):
        estimator.feed(chain.part(max(0, first - 1), first + piece))
    return _Leg(chain, Estimate.join(estimator.parts), None, estimator)


def _leg(grid: Collocation, parameters: Array, start: Array, end: float, accuracy: Accuracy, budget: Budget) -> _Leg:
    system, origin = grid.model.system, grid.model.origin
    assert origin is not None
    march, estimator = March(grid, parameters, start, (origin, end), accuracy), MarchingEstimator(grid, parameters)
    piece = _piece(grid)
    most, fed = min(MOST_WINDOWS, _MOST_WEIGHTS // grid.n_weights), 0
    for _ in march.windows(budget):
        count, done = len(march.states), (march.time - origin) / (end - origin)
        if count - fed < piece or march.time == march.end:
            continue
        budget.progress(f"training, {count:,} windows", done)
        if count > most or (count > most / 10 and count > _HOPELESS * most * done):
            march.cause = f"the solution has more detail than the limit of {most:,} windows can hold; shorten the span"
            break
        if not system.lags:
            estimator.feed(march.chain(max(0, fed - 1)))
            if estimator.outrun or estimator.parts[-1].errors.max() > 10 * march.control.peaks.max():
                march.cause = causes.SENSITIVE
                fed = count
                break
        fed = count
    if not march.states:
        raise Unsolvable(march.cause)

    chain = march.chain()
    if system.lags:
        return _Leg(chain, estimate_coupled(grid, chain, parameters)[0], march.cause, None)
    if fed < len(march.states):
        estimator.feed(march.chain(fed - 1) if fed else chain)
    return _Leg(chain, Estimate.join(estimator.parts), march.cause, estimator)


def _trusted(legs: list[_Leg], tol: float) -> tuple[float, float] | None:
    """The longest interval around the origin on which the error is within `tol`."""
    reached = [float(legs[0].chain.edges[0])]
    for leg in legs:
        reached += leg.estimate.times[leg.estimate.relative(leg.estimate.errors) <= tol][-1:].tolist()
    return (min(reached), max(reached)) if len(set(reached)) > 1 else None


def solve_initial(model: Model, tol: float, budget: Budget, parameters: Array) -> Trained:
    grid, start = collocation(model, nodes_for(model, tol), True), initial_jets(model, parameters)
    ends = [end for end in model.system.span if end != model.origin]
    # A step of the estimate cannot move the edge at a discontinuity, nor follow a march through delays.
    polishable = not (model.switches or model.system.events or model.system.lags)
    lowest = _BEFORE_POLISH if polishable else _TIGHTEST
    accuracy = Accuracy(min(max(_FIRST_SHARE * tol, lowest), _LOOSEST), _FIRST_FLOOR)
    best: Trained | None = None
    while True:
        legs = [_leg(grid, parameters, start, end, accuracy, budget) for end in ends]
        error, cause = _error(legs), next((leg.cause for leg in legs if leg.cause), None)
        if polishable and cause is None and tol < error < _POLISHABLE and not budget.spent():
            polished = [_polished(grid, parameters, leg) for leg in legs]
            if (smaller := _error(polished)) < error:
                legs, error = polished, smaller
        network, reached = (
            grid.network([leg.chain for leg in legs]),
            [model.origin, *(leg.chain.edges[-1] for leg in legs)],
        )
        span = float(min(reached)), float(max(reached))
        details = {"windows": len(network.starts)}
        if cause is None and error <= tol:
            cause = _branching(grid, parameters, start, legs, accuracy, tol, budget)
            return Trained(network, span, math.inf if cause else error, cause, None, parameters, details)

        trusted = _trusted(legs, tol)
        explanation = cause or (causes.SENSITIVE if error > 1e-9 else causes.IMPRECISE)
        if cause and error > _LOST and not budget.spent() and _early(trusted, span):
            explanation = causes.SENSITIVE
        latest = Trained(network, span, error, explanation, trusted, parameters, details)
        best = latest if best is None or _width(trusted) >= _width(best.trusted) else best
        if budget.spent():
            return Trained(best.network, best.span, best.error, budget.spent(), best.trusted, parameters, best.details)
        tighter = _tighten(
            accuracy, tol, math.inf if cause else error, any(leg.estimator and leg.estimator.outrun for leg in legs)
        )
        if tighter == accuracy or (cause and "limit of" in cause and cause != causes.SENSITIVE):
            return best
        accuracy = tighter


def _error(legs: list[_Leg]) -> float:
    return Estimate.join([leg.estimate for leg in legs]).error


def _width(interval: tuple[float, float] | None) -> float:
    return interval[1] - interval[0] if interval else 0.0


def _early(trusted: tuple[float, float] | None, span: tuple[float, float]) -> bool:
    """Whether accuracy was lost well before the march ended, so that what ended it is likely an effect of that."""
    return _width(trusted) < 0.9 * _width(span)


def _tighten(accuracy: Accuracy, tol: float, error: float, outrun: bool) -> Accuracy:
    if outrun and not accuracy.cautious:
        return accuracy._replace(cautious=True)
    if error > _LOST:
        return accuracy._replace(tolerance=_TIGHTEST, floor=_LOWEST_FLOOR)
    factor = min(0.1 * tol / error, 0.03)
    if accuracy.tolerance == _TIGHTEST:
        return accuracy._replace(floor=_LOWEST_FLOOR)
    return accuracy._replace(tolerance=max(accuracy.tolerance * factor, _TIGHTEST), floor=accuracy.floor * factor)


def _branching(
    grid: Collocation, parameters: Array, start: Array, legs: list[_Leg], accuracy: Accuracy, tol: float, budget: Budget
) -> str | None:
    """Whether other solutions leave from the same start, as they can where the equations take a root of zero."""
    model = grid.model
    if not grid.lowered.radicands or model.system.lags:
        return None
    x = torch.cat([torch.as_tensor(start), grid.known(np.array(model.origin), parameters, legs[0].chain.modes[0])])
    if host(grid.lowered.radicand_table(x[None])).all():
        return None
    for leg in legs:
        sizes = np.abs(host(leg.chain.jets)).max((0, 1))
        scales, final = np.where(sizes > 0, sizes, sizes.max() or 1.0), host(leg.chain.jets)[-1, -1]
        for sign in (1, -1):
            moved = start + sign * _NUDGE * np.where(start, np.abs(start), _NUDGE * scales)
            march = March(grid, parameters, moved, (leg.chain.edges[0], leg.chain.edges[-1]), accuracy)
            list(march.windows(budget))
            gaps = np.abs(host(march.last)[0, : grid.n_jets] - final) / scales
            if march.cause is None and gaps[grid.values].max() > 10 * tol:
                return causes.BRANCHING
    return budget.spent()
