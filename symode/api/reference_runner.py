"""Runs the reference solves for the members of a solution, within a limit of work."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from symode.api.reference_check import ReferenceCheck
from symode.api.task import Task
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.norm import MOST_NOISE, ErrorNorm
from symode.reference import PoleCrossed, Reference, WorkLimit, reference_solves
from symode.reference.difference import peaks
from symode.reference.work import UNITS_PER_SECOND, evaluation_cost
from symode.results.curve import Curve
from symode.results.member_cells import member_empty_cells
from symode.system.records import Array
from symode.training.outcome import Trained

# The reference may do this much work, and in addition so many evaluations for each window of the solution.
_WORK = 8 * UNITS_PER_SECOND
_EVALUATIONS_PER_WINDOW = 300
# After a failure it only adds to the picture, and often meets the same obstacle.
_WORK_AFTER_FAILURE = 3 * UNITS_PER_SECOND


@dataclass
class ReferenceOutcome:
    """What the reference found out about a solution."""

    # One for each member that has a reference.
    checks: list[ReferenceCheck] = field(default_factory=list)
    # The number of members that have none.
    unchecked: int = 0
    limit_reached: bool = False
    # A time at which the curve runs through a pole of the equations.
    pole: float | None = None


class ReferenceRunner:
    """Runs the reference solves of one task, and keeps their time."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.seconds = 0.0
        self._before_training: Reference | None = None

    def solve_before_training(self, times: Array | None) -> Reference | None:
        """Solve a problem that has no parameters, for a deep network to take samples from or be monitored by.

        One quick solve will do for the `times` of a monitor, and has no part in the verdict.
        """
        started = time.perf_counter()
        work = WorkLimit(self._capped(_WORK))
        reference = next(reference_solves(self.task.model, np.zeros(0), self.task.tol, work, times=times), None)
        self._before_training = reference if times is None else None
        self.seconds += time.perf_counter() - started
        return reference

    def check(self, members: list[Curve], trained: Trained) -> ReferenceOutcome:
        """Compare each member with a reference solve."""
        started = time.perf_counter()
        passed = trained.failure is None and trained.error <= self.task.tol
        model = members[0].model
        evaluations = _EVALUATIONS_PER_WINDOW * (trained.windows or 0) * len(members)
        units = _WORK + evaluations * evaluation_cost(dynamics_of(model)) if passed else _WORK_AFTER_FAILURE
        if not passed and model.origin is not None:
            # There is nothing to compare beyond the point at which training gave up.
            model = replace(model, system=replace(model.system, span=trained.span))
        outcome = ReferenceOutcome()
        try:
            for member in members:
                work = WorkLimit(self._capped(units) / len(members))
                check = self._check_member(model, member, trained, passed, work)
                outcome.limit_reached |= work.reached
                if check is None:
                    outcome.unchecked += 1
                else:
                    outcome.checks.append(check)
        except PoleCrossed as crossed:
            outcome.pole = crossed.time
        finally:
            self.seconds += time.perf_counter() - started
        return outcome

    def _capped(self, units: float) -> float:
        """Lower a limit to the work that `max_seconds` stands for."""
        seconds = self.task.options.max_seconds
        return units if seconds is None else min(units, seconds * UNITS_PER_SECOND)

    def _check_member(
        self, model: Model, curve: Curve, trained: Trained, passed: bool, work: WorkLimit
    ) -> ReferenceCheck | None:
        """Take ever more careful references until one confirms what training claims. Failing that, the last counts."""
        tol = self.task.tol
        # A boundary problem may have several solutions, and the one to check is the one that was found.
        references: Iterator[Reference]
        times = curve.times()
        norm = _norm_for_reference(curve, trained, times)
        references = reference_solves(model, curve.parameters, tol, work, curve, norm, times if passed else None)
        if self._before_training and model.origin is not None:
            references = itertools.chain([self._before_training], references)
        empty_cells = trained.empty_cells or member_empty_cells(curve, tol)
        last = None
        for reference in references:
            check = ReferenceCheck(curve, reference, empty_cells, tol)
            if len(check.times) < 2:
                continue
            if reference.is_lone:
                if check.confirms_alone(trained.error):
                    return check
                continue
            if check.agrees if passed else check.confirmed_part(trained.trusted) == trained.trusted:
                return check
            last = check
        # Where the careful solves found an obstacle, the quick ones may merely have run through it.
        return None if last and last.reference.is_quick and not work.reached else last


def _norm_for_reference(curve: Curve, trained: Trained, times: Array) -> ErrorNorm:
    """Allow for the reference's own noise, which is far above rounding, in the variables that stay at zero."""
    norm = trained.norm.coarsened()
    if not np.any(norm.reach):
        return norm
    at_zero = norm.stays_at_zero(peaks(curve(times)))
    return replace(norm, resolution=np.maximum(norm.resolution, MOST_NOISE * norm.reach * at_zero))
