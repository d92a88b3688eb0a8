"""The driver for initial-value problems: march from the conditions, estimate the error, and choose what to tighten."""

import math
from dataclasses import replace

import numpy as np

from symode import failures
from symode.compiler.model import Model
from symode.compiler.runtime.start import initial_jets
from symode.failures import Cause, Failure
from symode.norm import ONLY_NOISE, TINY, ErrorNorm
from symode.system.records import Array
from symode.training.collocation.estimate import UNREACHED, ErrorEstimate
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import MANY_VARIABLES, scheme_for
from symode.training.events.timing import front_length
from symode.training.ivp import causes
from symode.training.ivp.controller import Accuracy, length_ratio
from symode.training.ivp.legs import Leg, corrected_leg, march_leg
from symode.training.ivp.uniqueness import branches, branching_time, rests_on_a_root
from symode.training.ivp.warm_start import EarlierSolve
from symode.training.outcome import Budget, Trained

# The first local tolerance over `tol`. A window's error at its end, which is what spreads, is far below that inside.
_FIRST_SHARE = 0.1
_FIRST_FLOOR = 1e-3
# The limits of the local tolerance.
_LOOSEST = 1e-5
_TIGHTEST = 1e-13
# Where defect correction can follow, marching may stay at this tolerance.
_BEFORE_CORRECTION = 1e-6
# Up to this error, one correction pays. It costs as much as a march on the second factor times the windows.
_CORRECTABLE = 1e-2
_CORRECTION_COST = 1.55
# Each correction doubles the windows. In a small system, even the second costs less than a new march.
_DENSE_CORRECTIONS = 2
# From this error on, the first-order estimate says only that the solution is lost.
_LOST = 0.1
# Up to this error, a failure is blamed on rounding rather than on sensitivity.
_ROUNDING = 1e-9
# Accuracy that was lost before this share of the march is likely what ended it.
_EARLY = 0.9
# A window this short beside the way marched so far has shrunk to nothing.
_VANISHING = 1e-9
# A march that ends for one of these would only fare worse at a higher accuracy.
_LIMITS = (Cause.OUT_OF_TIME, Cause.TOO_DETAILED)


def nodes_for(model: Model) -> int:
    """Return the nodes in a window. More make longer windows, but a step costs the cube of nodes times variables."""
    return {1: 28, 2: 28, 3: 20, 4: 16}.get(len(model.orders), 12)


def _width(interval: tuple[float, float] | None) -> float:
    return interval[1] - interval[0] if interval else 0.0


class InitialValueDriver:
    """Solves an initial-value problem at ever higher accuracy, for the loop in `symode.training.solve`."""

    def __init__(
        self, model: Model, tol: float, budget: Budget, parameters: Array, warm: EarlierSolve | None = None
    ) -> None:
        """`warm` is what an earlier solve of this model has left. It is used if its parameters were close to these."""
        self.scheme = scheme_for(model, nodes_for(model), True)
        self.tol = tol
        self.budget = budget
        self.parameters = parameters
        self.start = initial_jets(model, parameters)
        # A correction cannot move the edge at a discontinuity, nor follow a march through delays.
        self.correctable = not (model.switches or model.system.events or model.system.lags)
        tolerance = min(max(_FIRST_SHARE * tol, _TIGHTEST), _LOOSEST)
        if self.correctable and length_ratio(self.scheme, _BEFORE_CORRECTION / tolerance) > _CORRECTION_COST:
            tolerance = _BEFORE_CORRECTION
        self._warm = warm if warm is not None and warm.suits(parameters, tol) else None
        self.accuracy = self._warm.accuracy if self._warm else Accuracy(tolerance, _FIRST_FLOOR)
        self._failed: list[tuple[Trained, ErrorEstimate]] = []

    def solve(self) -> Trained:
        """March at the present accuracy, forward and backward from the origin as the span needs."""
        scheme = self.scheme
        last_resort = self.accuracy.floor == TINY
        ends = [end for end in scheme.model.system.span if end != scheme.model.origin]
        earlier = self._warm.marches if self._warm else [None] * len(ends)
        self._adopt(
            [
                march_leg(scheme, self.parameters, self.start, end, self.accuracy, self.budget, last_resort, marched)
                for end, marched in zip(ends, earlier, strict=True)
            ]
        )
        march_failure = next((leg.failure for leg in self._legs if leg.failure), None)
        if march_failure is None:
            self._correct()
        trained = self._trained()
        self._completed = march_failure is None
        self._branching = False
        if self._completed and self._error <= self.tol:
            failure = next(filter(None, map(self._other_solutions, self.curves())), None)
            self._branching = failure is not None
            return replace(trained, error=math.inf, failure=failure) if failure else trained
        return self._best_failure(trained, march_failure)

    def _other_solutions(self, curve: PiecewiseSolution) -> Failure | None:
        """Say where other solutions branch off one leg, if any do."""
        if branches(self.scheme, self.parameters, self.start, curve, self.accuracy, self.tol, self.budget):
            return failures.BRANCHING
        time = branching_time(self.scheme, self.parameters, curve)
        if time is None:
            time = rests_on_a_root(self.scheme, self.parameters, curve, self.tol)
        if time is None:
            return None
        return failures.BRANCHING_LATER.format(moment=f"{self.scheme.model.system.time} = {time:.6g}")

    def error_bounds(self, times: Array, order: int) -> Array:
        """Return bounds (n, variables) on the errors of a derivative of the solution that `solve` last returned."""
        return self._returned_estimate.at(self.scheme, times, order)

    def time_bounds(self, times: Array) -> Array:
        """Return bounds (n,) on how far the jumps and fronts near these times (n,) are shifted."""
        return self._returned_estimate.timing_at(times)

    def curves(self) -> list[PiecewiseSolution]:
        """Return the windows of the last solution: one run of them, or a backward and a forward one."""
        return [leg.piecewise for leg in self._legs]

    def tighten(self, error: float) -> bool:
        """Raise the accuracy so as to bring this `error` within the tolerance; or say that nothing is left to try."""
        stopped = any(leg.failure and leg.failure.cause in _LIMITS for leg in self._legs)
        if stopped or self._branching:
            return False
        self._warm = None
        previous = self.accuracy
        self.accuracy = self._next_accuracy(error if self._completed else math.inf)
        return self.accuracy != previous

    def _adopt(self, legs: list[Leg], norm: ErrorNorm | None = None) -> None:
        """Make these the present legs, and measure their error."""
        self._legs = legs
        self._estimate = self._returned_estimate = ErrorEstimate.join([leg.estimate for leg in legs])
        self._norm = norm or self._estimate.norm(
            self.scheme, [leg.piecewise for leg in legs], self.parameters, self.tol
        )
        self._error = self._estimate.total(self._norm) if all(leg.fully_estimated for leg in legs) else math.inf

    def _correct(self) -> None:
        """Apply defect correction while the error is above the tolerance, and it helps."""
        if not self.correctable or any(leg.unresolved_growth for leg in self._legs):
            return
        for _ in range(_DENSE_CORRECTIONS if self.scheme.dense else 1):
            if not self.tol < self._error < _CORRECTABLE or self.budget.spent():
                return
            legs = self._legs
            error = self._error
            self._adopt([corrected_leg(self.scheme, self.parameters, leg) for leg in legs])
            if not self._error < error:
                self._adopt(legs)
                return

    def _trained(self) -> Trained:
        curves = self.curves()
        if all(leg.estimate.is_zero and leg.fully_estimated for leg in self._legs):
            # Left in, the rounding would pass for a very small solution, which a family would try to follow.
            curves = [replace(curve, states=0 * curve.states, jets=0 * curve.jets) for curve in curves]
        network = self.scheme.network(curves)
        reached = [float(curve.edges[side]) for curve in curves for side in (0, -1)]
        chosen_for = self._warm.parameters if self._warm else self.parameters.copy()
        return Trained(
            network,
            (min(reached), max(reached)),
            self._error,
            parameters=self.parameters,
            windows=len(network.starts),
            notes=tuple(note for leg in self._legs for note in leg.notes),
            firings=tuple(firing for leg in self._legs for firing in leg.firings),
            norm=self._norm,
            warm_start=EarlierSolve(chosen_for, self.tol, self.accuracy, tuple(leg.marched for leg in self._legs)),
        )

    def _best_failure(self, trained: Trained, march_failure: Failure | None) -> Trained:
        """Return the best of the attempts that failed, with the cause of this latest one."""
        trained = replace(trained, trusted=self._trusted())
        self._failed.append((trained, self._estimate))
        # The last attempt is the most accurate, unless it was cut short.
        widest = max(_width(attempt.trusted) for attempt, _ in self._failed)
        best, self._returned_estimate = next(
            pair for pair in reversed(self._failed) if _width(pair[0].trusted) >= _EARLY * widest
        )
        return replace(best, failure=self._cause(trained, march_failure))

    def _trusted(self) -> tuple[float, float] | None:
        """Return the longest interval around the origin on which the error is within the tolerance."""
        reached = [float(self._legs[0].piecewise.edges[0])]
        for leg in self._legs:
            accurate = leg.estimate.times[leg.estimate.relative(self._norm) <= self.tol]
            reached += accurate[-1:].tolist()
        return (min(reached), max(reached)) if len(set(reached)) > 1 else None

    def _cause(self, trained: Trained, march_failure: Failure | None) -> Failure:
        """Say why the present attempt is no solution."""
        failure = march_failure
        if failure is not None and failure.cause in _LIMITS:
            return failure
        lost_early = not trained.error <= _LOST and _width(trained.trusted) < _EARLY * _width(trained.span)
        if failure is None or lost_early:
            failure = failures.IMPRECISE if trained.error <= _ROUNDING else failures.SENSITIVE
        if failure != failures.SENSITIVE:
            return failure
        for leg in self._legs:
            # Accuracy that is lost where windows have shrunk to nothing is lost to a singularity.
            edges = leg.piecewise.edges
            lengths = np.abs(np.diff(edges))
            lost = (leg.estimate.relative(self._norm) > _LOST).argmax()
            # On a front, the error shows only once the windows have grown again.
            while lost > 1 and lengths[lost - 1] < min(lengths[lost], front_length(self.scheme, edges[lost])):
                lost -= 1
            if lost and lengths[lost] < _VANISHING * abs(edges[lost] - edges[0]):
                return causes.singular(self.scheme, edges[lost])
        return failure

    def _next_accuracy(self, error: float) -> Accuracy:
        """Return the accuracy for the next attempt; the present one, if no other would help."""
        accuracy = self.accuracy
        if not accuracy.cautious and any(leg.unresolved_growth for leg in self._legs):
            return accuracy._replace(cautious=True)

        if self._completed and self.scheme.n_variables >= MANY_VARIABLES:
            # A variable below the floor that a front is given needs a lower floor, not a tighter tolerance.
            smallest = self._estimate.smallest_failing_size(self._norm, self.tol)
            if smallest < accuracy.front_floor / 2:
                return accuracy._replace(front_floor=smallest)

        if not error <= _LOST or accuracy.tolerance == _TIGHTEST:
            tighter = accuracy._replace(
                tolerance=_TIGHTEST, floor=TINY, front_floor=min(accuracy.front_floor, UNREACHED)
            )
        else:
            factor = min(0.1 * self.tol / error, 0.01)
            tighter = Accuracy(
                max(accuracy.tolerance * factor, _TIGHTEST),
                accuracy.floor * factor,
                accuracy.cautious,
                min(accuracy.front_floor, max(accuracy.front_floor * factor, UNREACHED)),
            )
        return accuracy if self._completed and self._rounding_dominates() else tighter

    def _rounding_dominates(self) -> bool:
        """Say whether rounding alone is above the tolerance, and accounts for the error."""
        rounding = self._estimate.relative(self._norm, self._estimate.rounding)[-1]
        return bool(rounding > self.tol and self._error < min(_LOST, ONLY_NOISE * rounding))
