"""The driver for an infinite span.

Conditions at infinity are imposed at a horizon, and a tail continues the curve from there. The horizon is moved outward
until two solutions agree everywhere, tails included. The farther one is returned, and their difference counts as its
error. If the conditions ask for a limit that no solution has, no two ever agree.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from symode import failures
from symode.compiler.analysis.time_scales import farthest_feature, time_scale
from symode.compiler.model import Model
from symode.compiler.passes.ends import cut_off
from symode.failures import Cause, Failure, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.driver import BoundaryDriver, parameter_scales
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.infinite.horizons import Truncated, horizon_of, truncation_of
from symode.training.infinite.limits import FarEnd, far_ends
from symode.training.outcome import Budget, Trained
from symode.training.solve import Driver, driver_for, solve_to_tolerance

# Makes the driver for a model that is cut off, from the tolerance, the parameters and a curve to start from.
DriverMaker = Callable[[Model, float, Array, Network | None], Driver]

# The first horizon is this many time scales away; the last, at least this many times as far as any known feature.
_FIRST_SCALES = 4.0
_BEYOND_FEATURES = 2.0
# A span of fewer time scales may be too short to hold any solution but zero.
_SCALES_FOR_ZERO = 20.0
# Each horizon is further than the last by a factor between these. It doubles while the solution settles slowly.
_LEAST_FACTOR = 3.0
_MOST_FACTOR = 1000.0
_SETTLES_FAST = 0.01
# So many horizons are tried, of which so many may fail.
_MOST_HORIZONS = 20
_MOST_FAILURES = 4
# A solution that needs ever more windows, and is no nearer to settling with so many, never will.
_MORE_WINDOWS = 1.8
_HOPELESS_BOUNDARY_WINDOWS = 100
_HOPELESS_MARCHED_WINDOWS = 1000
# Each truncated problem is solved to this share of the tolerance.
_INNER_SHARE = 0.1
# Where that is too loose, it falls by this factor, down to the second figure.
_TIGHTENING = 30.0
_TIGHTEST = 1e-12
# What is derived from the solution gets this many tightenings, whether or not they seem to help.
_FIRST_TIGHTENINGS = 2
# Two solutions that differ by less than this lie on one branch.
_SAME_BRANCH = 0.1
# A tail is to hold over this many e-folds of the distance, over which an error in its power adds up.
_TAIL_LENGTH = 50.0
# A march looks for late changes up to so many horizons, with this many windows more than it needed to settle. The
# longer march follows the shorter, since its span limits how short its first windows can be.
_SCOUTED_HORIZONS = (1e20, 1e60)
_SCOUTING_WINDOWS = 200
# A mode decays if it does so with more than this power, and the power is steady if it changes by less than this factor.
_LEAST_DECAY = 0.01
_STEADY_DECAY = 1.3
_ROUNDED = (Cause.PRECISION, Cause.SENSITIVE)
_STOPS = (Cause.OUT_OF_TIME, Cause.INTERRUPTED)


@dataclass
class _LimitedBudget(Budget):
    """Is spent after so many `polls`, and so at the same point on any machine. A march polls once for each window."""

    polls: int = 0

    def spent(self) -> Failure | None:
        self.polls -= 1
        return failures.TOO_MANY_WINDOWS if self.polls < 0 else None


class InfiniteDriver:
    """Solves a problem on an infinite span, for the loop in `symode.training.solve`.

    Attributes:
        solutions: Those at ever farther horizons.
    """

    def __init__(
        self,
        model: Model,
        tol: float,
        budget: Budget,
        parameters: Array,
        make_driver: DriverMaker | None = None,
        planned: Sequence[Model] = (),
        most_horizons: int = _MOST_HORIZONS,
    ) -> None:
        """The `planned` models, which are cut off already, are solved before any others."""
        self.model = model
        self.tol = tol
        self.budget = budget
        self.most_horizons = most_horizons
        self.parameters = parameters
        self.make_driver = make_driver or self._plain_driver
        self.solutions: list[Truncated] = []
        self._planned = list(planned)
        self._inner_tol = _INNER_SHARE * tol
        self._factor = _LEAST_FACTOR
        self._change = math.inf
        self._earlier_change = math.inf
        self._error = math.inf
        self._last_error = math.inf
        self._may_tighten = False
        self._tightenings = 0

        truncation = truncation_of(model)
        # An eigenvalue without a start says nothing of the scale.
        given = np.array([unknown.start or 0.0 for unknown in model.system.unknowns])
        directions = np.array([-1.0, 1.0])[list(truncation.is_infinite)]
        scales = [time_scale(model, given, truncation.centre, direction) for direction in directions]
        self._scale = min(filter(None, scales), default=truncation.named_reach or abs(truncation.centre) or 1.0)
        self._least_horizon = _BEYOND_FEATURES * farthest_feature(model, parameters)
        self._is_guided = bool(model.system.guesses or model.system.unknowns)
        # On a short span a boundary problem has one solution, whose branch is then followed outward.
        first_scales = 1.0 if model.origin is None and not self._is_guided else _FIRST_SCALES
        self._horizon = max(first_scales * self._scale, 2 * truncation.named_reach, 1e-9 * abs(truncation.centre))

    def solve(self) -> Trained:
        """Move the horizon outward until the solution settles."""
        self._may_tighten = False
        failed: list[Truncated] = []
        while len(self.solutions) < self.most_horizons + self._tightenings and len(failed) < _MOST_FAILURES:
            latest = self._solve_next()
            self.scheme = latest.driver.scheme
            failure = latest.trained.failure
            if failure is not None:
                failed.append(latest)
                # Chaos loses a solution altogether, where rounding that merely adds up leaves most of its digits.
                has_digits = failure.cause == Cause.SENSITIVE and latest.trained.error < _SAME_BRANCH
                if has_digits and self.solutions and self._is_marched_outward(latest):
                    break
                if failure.cause in _STOPS or (latest.model.origin is not None and failure.cause != Cause.PRECISION):
                    return self._without_tails(latest, failure)
                self._after_failure()
                continue
            if latest.trained.span != latest.model.system.span:
                # An event has stopped it.
                self.solutions = [latest]
                return self._without_tails(latest, None)
            self.solutions.append(latest)
            try:
                if self._is_final():
                    self._may_tighten = True
                    return self._with_tails(latest)
            except Unsolvable as error:
                return replace(self._without_tails(latest, error.failure), error=math.inf)
            if len(self.solutions) > 1 and self._is_hopeless():
                break
        return self._unsettled(failed)

    def error_bounds(self, times: Array, order: int) -> Array:
        """Return bounds (n, variables) on the errors of a derivative of the solution that `solve` last returned."""
        bounds = self._returned.driver.error_bounds(times, order)
        if self._returned.trained.failure is None and len(self.solutions) > 1:
            near, far = self.solutions[-2:]
            return np.asarray(bounds + np.abs(far(times, order) - near(times, order)))
        return bounds

    def inner_error_bounds(self, times: Array, order: int) -> Array:
        """Return `error_bounds` for times within the last horizon, which a march toward it does not feel."""
        return (self._returned.driver if self._is_marched_outward(self._returned) else self).error_bounds(times, order)

    def time_bounds(self, times: Array) -> Array:
        """Return bounds (n,) on how far the jumps and fronts near these times (n,) are shifted."""
        return self._returned.driver.time_bounds(times)

    def curves(self) -> list[PiecewiseSolution]:
        """Return the windows of the last solution."""
        return self._returned.driver.curves()

    def tighten(self, error: float) -> bool:
        """Ask for a farther horizon and a higher accuracy, at first and while that halves the `error`."""
        self._tightenings += 1
        if not self._may_tighten or (self._tightenings > _FIRST_TIGHTENINGS and not error < self._last_error / 2):
            return False
        self._last_error = error
        self._inner_tol = max(self._inner_tol / _TIGHTENING, _TIGHTEST)
        return True

    def _plain_driver(self, model: Model, tol: float, parameters: Array, near: Network | None) -> Driver:
        driver = driver_for(model, tol, self.budget, parameters, near)
        if isinstance(driver, BoundaryDriver):
            driver.typical = self.parameters
        return driver

    def _solve_next(self) -> Truncated:
        model = self._planned.pop(0) if self._planned else cut_off(self.model, self._horizon, self._scale)
        self._horizon = horizon_of(model)
        near = None
        parameters = self.parameters
        # A short span may have forced the curve onto a branch that the user's guess or start does not mean.
        if self.solutions and (self._change < _SAME_BRANCH or not self._is_guided or self._has_met_starts()):
            last = self.solutions[-1]
            near = last.network if last(last.times).any() else None
            parameters = last.trained.parameters
        driver = self.make_driver(model, self._inner_tol, parameters, near)
        trained = solve_to_tolerance(driver, model, self._inner_tol, self.budget, outputs=False)
        if trained.failure is not None and trained.failure.cause in _ROUNDED and trained.error <= self.tol:
            trained = replace(trained, failure=None)
        if near is not None and not trained.notes:
            # They say how the branch was chosen.
            trained = replace(trained, notes=self.solutions[-1].trained.notes)
        return Truncated(model, driver, trained)

    def _is_marched_outward(self, solution: Truncated) -> bool:
        """Tell whether the conditions all hold at one finite time."""
        return self.model.origin is not None and solution.model.origin == self.model.origin

    def _has_met_starts(self) -> bool:
        """Tell whether the last solution has its unknowns near the user's starts, and no guess asks for more."""
        system = self.model.system
        starts = np.array([np.nan if unknown.start is None else unknown.start for unknown in system.unknowns])
        found = self.solutions[-1].trained.parameters[: len(starts)]
        return not system.guesses and np.allclose(found, starts, rtol=_SAME_BRANCH, atol=0.0)

    def _after_failure(self) -> None:
        """Take a shorter step from the last solution. Without one, the span may have been too short to hold any."""
        if self.solutions:
            self._factor = math.sqrt(self._horizon / self.solutions[-1].horizon)
            self._horizon = self.solutions[-1].horizon * self._factor
            self._change = min(self._change, _SAME_BRANCH / 2)
        else:
            self._horizon *= _LEAST_FACTOR

    def _is_final(self) -> bool:
        """Tell whether the last solution is the answer, and choose the next horizon. Raises Unsolvable if none is."""
        if len(self.solutions) == 1:
            self._horizon = self.solutions[0].horizon * self._factor
            return False
        return self._has_settled() and all(map(self._is_determined, far_ends(self.solutions[-1])))

    def _is_determined(self, end: FarEnd) -> bool:
        """Tell whether the conditions at an end are known to determine the solution. Raises Unsolvable if they do not.

        A mode that decays ever more slowly may tend to a constant, which the conditions do rule out.
        """
        decay = end.decay()
        if decay < _LEAST_DECAY:
            return True
        earlier = FarEnd(self.solutions[-2], end.side).decay()
        if end.has_too_many_decays() or decay / _STEADY_DECAY < earlier < decay * _STEADY_DECAY:
            raise Unsolvable(_undetermined(end))
        return earlier > decay

    def _has_settled(self) -> bool:
        """Compare the last two solutions, and choose the next horizon."""
        near, far = self.solutions[-2:]
        scales = far.scales(far.times)
        own_error = float((far.driver.error_bounds(far.times, 0) / scales).max())
        typical = far.driver.typical if isinstance(far.driver, BoundaryDriver) else self.parameters
        sizes = parameter_scales(far.trained.parameters, typical)
        changes = [
            np.abs(far(far.times) - near(far.times)) / scales,
            np.abs(far.trained.parameters - near.trained.parameters) / sizes,
            np.abs(to_numpy(far.network.powers - near.network.powers)) * _TAIL_LENGTH,
        ]
        self._earlier_change = self._change
        self._change = float(np.nan_to_num(np.concatenate(changes, axis=None), nan=math.inf).max())
        # After a short step, most of the way to the limit may still lie ahead.
        step = math.log(far.horizon / near.horizon, _LEAST_FACTOR)
        self._error = self._change / min(step, 1.0) + max(own_error, far.trained.error)

        if own_error > _INNER_SHARE * self.tol and self._change < _SAME_BRANCH:
            self._inner_tol = max(self._inner_tol / _TIGHTENING, _TIGHTEST)
        if self._needs_more_windows():
            self._factor = _LEAST_FACTOR
        elif not self._change < _SETTLES_FAST * self._earlier_change:
            self._factor = min(2 * self._factor, _MOST_FACTOR)
        self._horizon = far.horizon * self._factor
        if not self._error <= self.tol:
            return False
        if not far(far.times).any():
            self._least_horizon = max(self._least_horizon, _SCALES_FOR_ZERO * self._scale)
        late = self._least_horizon if far.horizon < self._least_horizon else self._unseen_feature(far)
        if late is not None:
            self._horizon = max(self._horizon, min(late * _BEYOND_FEATURES, far.horizon * _MOST_FACTOR**2))
        return late is None

    def _needs_more_windows(self) -> bool:
        near, far = (solution.trained.windows or 0 for solution in self.solutions[-2:])
        return far > _MORE_WINDOWS * near + _LEAST_FACTOR

    def _is_hopeless(self) -> bool:
        latest = self.solutions[-1]
        most = _HOPELESS_BOUNDARY_WINDOWS if latest.model.origin is None else _HOPELESS_MARCHED_WINDOWS
        if self._change < min(self._earlier_change / 2, _SAME_BRANCH):
            most *= 10
        return self._needs_more_windows() and (latest.trained.windows or 0) > most

    def _unseen_feature(self, settled: Truncated) -> float | None:
        """March on as far as rounding allows, and return the distance at which the curve leaves its tail, if it does.

        A slow process may show only long after the fast ones have come to rest.
        """
        truncation = truncation_of(settled.model)
        if settled.model.origin is None or abs(settled.model.origin - truncation.centre) > truncation.named_reach:
            return None
        for horizons in _SCOUTED_HORIZONS:
            model = cut_off(self.model, horizons * settled.horizon, self._scale)
            budget = _LimitedBudget(polls=2 * (settled.trained.windows or 0) + _SCOUTING_WINDOWS)
            try:
                driver = driver_for(model, self.tol, budget, self.parameters, None)
                scout = Truncated(model, driver, driver.solve())
            except Unsolvable:
                return None
            late = self._departure(scout, settled)
            if late is not None or scout.trained.span != model.system.span:
                return late
        return None

    def _departure(self, scout: Truncated, settled: Truncated) -> float | None:
        """Return the first distance beyond the settled horizon at which a longer march differs, or fires an event."""
        truncation = truncation_of(settled.model)
        times = scout.times
        misses = np.abs(to_numpy(scout.trained.network.derivative(torch.as_tensor(times))) - settled(times))
        scales = settled.scales(times)
        bounds = scout.driver.error_bounds(times, 0)
        # Once its own error is large, so is the error of its estimate, even if that falls again.
        distances = np.abs(times - truncation.centre)
        is_lost = ~(bounds <= _SAME_BRANCH * scales).all(1) & (distances > settled.horizon)
        is_known = distances < distances.min(where=is_lost, initial=np.inf)
        differs = (misses > self.tol * scales + 2 * bounds).any(1) & is_known
        late = np.abs(np.append(times[differs], [firing.time for firing in scout.trained.firings]) - truncation.centre)
        late = late[late > settled.horizon]
        return float(late.min()) if len(late) else None

    def _with_tails(self, settled: Truncated) -> Trained:
        self._returned = settled
        settled.network.shown.copy_(torch.tensor(settled.shown_interval(), dtype=torch.float64))
        return replace(settled.trained, network=settled.network, error=self._error, learned_model=settled.model)

    def _without_tails(self, solution: Truncated, failure: Failure | None) -> Trained:
        self._returned = solution
        return replace(solution.trained, failure=failure, learned_model=solution.model)

    def _unsettled(self, failed: list[Truncated]) -> Trained:
        """Return the farthest solution, with the reason why it is none on the infinite span."""
        if not self.solutions:
            return self._without_tails(failed[0], failed[0].trained.failure)
        last = self.solutions[-1]
        side = truncation_of(last.model).is_infinite[1]
        moment = f"{truncation_of(last.model).centre + (2 * side - 1) * last.horizon:.3g}"
        has_conditions = not self._is_marched_outward(last)
        failure = (failures.NO_LIMIT if has_conditions else failures.NEVER_SETTLES).format(end=moment)
        if len(failed) == _MOST_FAILURES and (cause := failed[-1].trained.failure):
            failure = cause.within(f"where the span reaches beyond {moment}")
        if not has_conditions and failed and (cause := failed[-1].trained.failure) and cause.cause == Cause.SENSITIVE:
            failure = failures.LOST_BEFORE_SETTLING.format(end=moment)
        if end := next((end for end in far_ends(last) if end.has_too_many_decays()), None):
            failure = _undetermined(end)
        trained = self._without_tails(last, failure)
        if has_conditions:
            return replace(trained, error=self._change)
        return replace(trained, trusted=trained.span)


def _undetermined(end: FarEnd) -> Failure:
    return failures.LIMIT_DECIDES_NOTHING.format(end=end.name)
