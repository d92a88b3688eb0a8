"""Initial-value problems: march from the conditions, estimate the global error, and tighten until it is met."""

import math
from dataclasses import dataclass, replace

import numpy as np

from symode import failures
from symode.compiler.model import Model
from symode.compiler.runtime.start import initial_jets
from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.collocation.global_error import Estimate, MarchingEstimator, estimate_coupled
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import MANY_VARIABLES, UNREACHED, Scheme, scheme_for
from symode.training.ivp import causes
from symode.training.ivp.controller import FRONT_SHARE, Accuracy, stretch
from symode.training.ivp.marching import March
from symode.training.ivp.uniqueness import branches
from symode.training.outcome import Budget, Trained

# The first local tolerance over `tol`. A window's error at its end, which is what spreads, is far below that inside.
_FIRST_SHARE, _FIRST_FLOOR = 0.1, 1e-3
_LOOSEST, _TIGHTEST, _LOWEST_FLOOR = 1e-5, 1e-13, 1e-200
# Where the estimate's step can polish the result, marching may stay at this tolerance; up to this error, one step pays.
_BEFORE_POLISH, _POLISHABLE = 1e-6, 1e-2
# A polish costs as much as a march on this many times the windows.
_POLISH_COST = 1.55
# Each step doubles the windows. In a small system, even the second costs less than a new march.
_DENSE_POLISHES = 2
# From this error on, the first-order estimate says only that the solution is lost; up to this one, rounding is blamed.
_LOST, _ROUNDING = 0.1, 1e-9
# An error within this many times its own part due to rounding will not get smaller.
_ONLY_ROUNDING = 30.0
# A march is given up once its error is this many times its largest output, or has stayed above that output while it
# grew by the second factor.
_ASTRAY, _RUNAWAY = 10.0, 1e3
# The estimate is brought up to date after windows with about this many numbers in their Jacobians, or this many.
_PIECE_NUMBERS, _PIECE_WINDOWS = 300_000, 128
# The most windows, and the most weights in them (8 bytes each, a few times over).
MOST_WINDOWS, _MOST_WEIGHTS = 200_000, 50_000_000
# The march gives up at this share of the limit if, at its pace, it would pass the limit by the inverse.
_HOPELESS = 0.05
# Accuracy that was lost before this share of the march is likely what ended it.
_EARLY = 0.9
# A window this short beside the way marched so far has shrunk to nothing.
_VANISHING = 1e-9


def nodes_for(model: Model) -> int:
    """Nodes in a window. More make longer windows, but a step costs the cube of nodes times variables."""
    count = len(model.orders)
    return 28 if count <= 2 else 20 if count == 3 else 16 if count == 4 else 12


@dataclass(frozen=True)
class _Leg:
    """One march from the origin toward an end of the span, with its estimate."""

    piecewise: PiecewiseSolution
    estimate: Estimate
    estimator: MarchingEstimator
    failure: Failure | None = None
    # Whether it ran out of windows, which more accuracy would only make worse.
    full: bool = False


def _piece(scheme: Scheme) -> int:
    return max(8, min(_PIECE_WINDOWS, _PIECE_NUMBERS // scheme.n_rates**2)) if not scheme.model.system.lags else 200


def _leg(scheme: Scheme, parameters: Array, start: Array, end: float, accuracy: Accuracy, budget: Budget) -> _Leg:
    origin, delayed = scheme.model.origin, bool(scheme.model.system.lags)
    assert origin is not None
    march, estimator = March(scheme, parameters, start, (origin, end), accuracy), MarchingEstimator(scheme, parameters)
    most, estimated, full = min(MOST_WINDOWS, _MOST_WEIGHTS // scheme.n_weights), 0, False
    lost_at = math.inf

    def update() -> Estimate:
        """Delays tie all windows together, so their estimate starts over each time."""
        if delayed:
            estimator.parts = [estimate_coupled(scheme, march.piecewise(), parameters)[0]]
        else:
            estimator.feed(march.piecewise(max(0, estimated - 1)))
        return estimator.parts[-1]

    for _ in march.windows(budget):
        count, done = len(march.states), (march.time - origin) / (end - origin)
        if count - estimated < max(_piece(scheme), estimated if delayed else 0) or march.time == march.end:
            continue
        budget.progress(f"training, {count:,} windows", done)
        error, peak, estimated = update().errors.max(), march.controller.peaks.max(), count
        lost_at = min(lost_at, peak) if error > peak else math.inf
        astray = not error <= _ASTRAY * peak or peak > _RUNAWAY * lost_at
        full = count > most or (count > _HOPELESS * most and count * _HOPELESS > most * done)
        if astray or full:
            march.failure = failures.TOO_MANY_WINDOWS.format(limit=most) if full else failures.SENSITIVE
            break
    if not march.states:
        assert march.failure is not None
        raise Unsolvable(march.failure)
    if estimated < len(march.states):
        update()
    return _Leg(march.piecewise(), Estimate.join(estimator.parts), estimator, march.failure, full)


def _polished(scheme: Scheme, parameters: Array, leg: _Leg) -> _Leg:
    """The leg after the estimate's own step, which about squares its error, with a new estimate."""
    piecewise, estimator, piece = leg.estimator.corrected(), MarchingEstimator(scheme, parameters, True), _piece(scheme)
    for first in range(0, len(piecewise.states), piece):
        estimator.feed(piecewise.part(max(0, first - 1), first + piece))
    return _Leg(piecewise, Estimate.join(estimator.parts), estimator)


def solve_initial(model: Model, tol: float, budget: Budget, parameters: Array) -> Trained:
    scheme, start = scheme_for(model, nodes_for(model), True), initial_jets(model, parameters)
    ends = [end for end in model.system.span if end != model.origin]
    # A step of the estimate cannot move the edge at a discontinuity, nor follow a march through delays.
    polishable = not (model.switches or model.system.events or model.system.lags)
    first = min(max(_FIRST_SHARE * tol, _TIGHTEST), _LOOSEST)
    if polishable and stretch(scheme, _BEFORE_POLISH / first) > _POLISH_COST:
        first = _BEFORE_POLISH
    accuracy, attempts = Accuracy(first, _FIRST_FLOOR), []
    while True:
        legs = [_leg(scheme, parameters, start, end, accuracy, budget) for end in ends]
        error, failure = _error(legs), next((leg.failure for leg in legs if leg.failure), None)
        for _ in range((_DENSE_POLISHES if scheme.dense else 1) if polishable and failure is None else 0):
            if not tol < error < _POLISHABLE or budget.spent():
                break
            polished = [_polished(scheme, parameters, leg) for leg in legs]
            if not (smaller := _error(polished)) < error:
                break
            legs, error = polished, smaller
        trained = _result(scheme, parameters, legs, error)
        if failure is None and error <= tol:
            if any(branches(scheme, parameters, start, leg.piecewise, accuracy, tol, budget) for leg in legs):
                return replace(trained, error=math.inf, failure=failures.BRANCHING)
            return trained

        attempts.append(_with_failure(trained, legs, failure, tol))
        tighter = _tighten(accuracy, tol, math.inf if failure else error, any(leg.estimator.outrun for leg in legs))
        estimate = Estimate.join([leg.estimate for leg in legs])
        # A variable below the floor that a front is given needs a lower floor, not a tighter tolerance.
        floor = max(estimate.faintest_fault(tol), UNREACHED) / FRONT_SHARE
        if failure is None and scheme.n_variables >= MANY_VARIABLES and floor < accuracy.floor / 2:
            accuracy = accuracy._replace(floor=floor)
            continue
        rounding = estimate.relative(estimate.rounding)[-1]
        futile = failure is None and error < min(_LOST, _ONLY_ROUNDING * rounding) and rounding > tol
        if futile or tighter == accuracy or any(leg.full for leg in legs) or budget.spent():
            # The last attempt is the most accurate, unless it was cut short.
            widest = max(_width(attempt.trusted) for attempt in attempts)
            best = next(attempt for attempt in reversed(attempts) if _width(attempt.trusted) >= _EARLY * widest)
            return replace(best, failure=budget.spent() or attempts[-1].failure)
        accuracy = tighter


def _error(legs: list[_Leg]) -> float:
    return Estimate.join([leg.estimate for leg in legs]).error


def _result(scheme: Scheme, parameters: Array, legs: list[_Leg], error: float) -> Trained:
    chains = [leg.piecewise for leg in legs]
    if all(leg.estimate.nothing for leg in legs):
        # Left in, the rounding would pass for a very small solution, which a family would try to follow.
        chains = [replace(piecewise, states=0 * piecewise.states, jets=0 * piecewise.jets) for piecewise in chains]
    network = scheme.network(chains)
    reached = [float(leg.piecewise.edges[side]) for leg in legs for side in (0, -1)]
    return Trained(network, (min(reached), max(reached)), error, parameters=parameters, windows=len(network.starts))


def _with_failure(trained: Trained, legs: list[_Leg], failure: Failure | None, tol: float) -> Trained:
    """The result with its cause, and the longest interval around the origin on which its error is within `tol`."""
    reached = [float(legs[0].piecewise.edges[0])]
    for leg in legs:
        reached += leg.estimate.times[leg.estimate.relative() <= tol][-1:].tolist()
    trusted = (min(reached), max(reached)) if len(set(reached)) > 1 else None
    lost_early = not trained.error <= _LOST and _width(trusted) < _EARLY * _width(trained.span)
    if failure is None or (lost_early and not any(leg.full for leg in legs)):
        failure = failures.IMPRECISE if trained.error <= _ROUNDING else failures.SENSITIVE
    for leg in legs if failure == failures.SENSITIVE else ():
        # Accuracy that is lost where windows have shrunk to nothing is lost to a singularity.
        edges, lost = leg.piecewise.edges, np.argmax(leg.estimate.relative() > _LOST)
        if lost and abs(edges[lost + 1] - edges[lost]) < _VANISHING * abs(edges[lost] - edges[0]):
            failure = causes.singular(leg.estimator.scheme, edges[lost])
    return replace(trained, failure=failure, trusted=trusted)


def _width(interval: tuple[float, float] | None) -> float:
    return interval[1] - interval[0] if interval else 0.0


def _tighten(accuracy: Accuracy, tol: float, error: float, outrun: bool) -> Accuracy:
    """The accuracy for the next attempt; the same, if nothing is left to try."""
    if outrun and not accuracy.cautious:
        return accuracy._replace(cautious=True)
    if not error <= _LOST or accuracy.tolerance == _TIGHTEST:
        return accuracy._replace(tolerance=_TIGHTEST, floor=_LOWEST_FLOOR)
    factor = min(0.1 * tol / error, 0.01)
    return accuracy._replace(tolerance=max(accuracy.tolerance * factor, _TIGHTEST), floor=accuracy.floor * factor)
