"""The multistart search: carry out the attempts of the plan until the best optimum can be believed."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symode import failures
from symode.failures import Failure, Unsolvable
from symode.options import Options
from symode.system.records import Array, Series
from symode.training.arrays import Indices
from symode.training.fit.descent import forward
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.constrained import optimum_near
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.penalty import penalty_method
from symode.training.fit.descent.shooting import ROUGH_DISTANCE, SingleShooting, fits_poorly_early, grow_horizon
from symode.training.fit.descent.together import iterates_at, with_trajectories
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.descent.valley import finished
from symode.training.fit.problem import FitProblem
from symode.training.fit.search import scans, starts
from symode.training.fit.search.diagnostics import POOR_FIT
from symode.training.fit.search.exchanges import exchanged_starts
from symode.training.fit.search.frequencies import FrequencyMatcher, possible_tones
from symode.training.fit.search.many import from_many_starts, from_these_starts
from symode.training.fit.search.optima import Optima
from symode.training.fit.search.plan import (
    MANY_EXPERIMENTS,
    Attempt,
    Centre,
    ManyStarts,
    MatchedFrequencies,
    Penalty,
    Refinement,
    Shooting,
    Survey,
    has_wide_bounds,
    plan_for,
)
from symode.training.fit.search.survey import Surveys
from symode.training.outcome import Budget

# The search uses a random sample of a longer series, and only its optimum meets all rows.
_MAX_ROWS = 1500
# The windows that the solutions of one attempt may add up to, for each experiment. Only the best attempt goes on.
_WORK_PER_ATTEMPT = 400
# The penalty method's curves are dropped if their mean square residual, in balanced units, is this many times the best
# optimum's and this much more. Before there is an optimum, they are dropped if it is about what a constant leaves.
_FAR_WORSE = 2.0
_SLIGHTLY_WORSE = 1e-4
_MISFIT_OF_CONSTANT = 0.2
# An optimum that leaves this share of the data's variation may have missed a tone.
_ROOM_FOR_TONE = 0.01
# A result this many standard errors from its optimum needs no more steps.
_FINISHED = 5e-3
# A batch has about this many members, within these limits on its starts. If the user asks for more, it is larger.
_MEMBERS = 72
_MIN_STARTS = 4
_MAX_STARTS = 24
_STARTS_ON_REQUEST = 64
# A survey of neighbours looks around this many of the best optima.
_LEADERS = 2


@dataclass(frozen=True)
class SearchResult:
    problem: FitProblem
    start: Array
    # The best result, which is there whenever `failure` is None.
    best: Iterate | None
    # The optimum of every attempt that reached one, if it can be compared with the best.
    optima: Sequence[Iterate]
    attempts: int
    failure: Failure | None
    # Whether wide bounds were surveyed, and too few starts agreed on the best optimum.
    is_unconfirmed: bool = False


class Search:
    """A search that begins at `start`, which by default is the user's. The options give its seed and effort."""

    def __init__(self, problem: FitProblem, options: Options, start: Array | None = None) -> None:
        self._whole = problem
        self._random = np.random.default_rng(options.seed)
        self._wanted_attempts = options.starts
        self._start = starts.first_unknowns(problem) if start is None else start
        self._problem = problem.restricted(self._sampled_rows)
        self._max_work = _WORK_PER_ATTEMPT * len(problem.experiments)
        self._optima = Optima(problem, self._start)
        self._is_refined = False
        self._is_matched = False
        self._finished: set[Iterate] = set()
        self._attempts = 0
        self._first_failure: Failure | None = None

    def _sampled_rows(self, series: Series) -> Indices:
        return np.sort(self._random.permutation(len(series.times))[:_MAX_ROWS])

    def run(self) -> SearchResult:
        best: Iterate | None
        failure = None
        try:
            self._follow_plan()
            self._finish_best()
            self._try_exchanges()
            best = self._on_all_rows(self._optima.best)
        except Unsolvable as error:
            best = self._best_so_far()
            failure = error.failure
        is_sampled = len(self._problem.observed) < len(self._whole.observed)
        results = self._optima.ties() if is_sampled else self._optima.results
        optima = [result for result in results if result.is_optimum]
        is_unconfirmed = bool(self._optima.surveyed) and failure is None and not self._optima.is_confirmed()
        return SearchResult(self._whole, self._start, best, optima, self._attempts, failure, is_unconfirmed)

    def _best_so_far(self) -> Iterate | None:
        """Solve once more, with all the data and no limit of time, at the best point of a search that was cut short."""
        whole = replace(self._whole, budget=Budget())
        checkpoint = whole.checkpoint
        candidates = [(best.unknowns, best.trajectories)] if (best := self._optima.best) else []
        if checkpoint.is_solution and checkpoint.unknowns is not None:
            candidates.append((checkpoint.unknowns, list(checkpoint.trajectories)))
        iterates = []
        for unknowns, near in candidates:
            with contextlib.suppress(Unsolvable):
                shooting = SingleShooting(whole, unknowns, None if whole.is_initial_value else near)
                iterates.append(replace(shooting.iterate, problem=self._whole))
        return min(iterates, key=lambda iterate: iterate.ranking, default=None)

    def _follow_plan(self) -> None:
        problem = self._problem
        wanted = self._wanted_attempts
        for attempt in plan_for(problem, wanted, can_batch=bool((wanted or has_wide_bounds(problem)) and self._batch)):
            self._try(attempt)
            if wanted and self._attempts >= wanted:
                return
            if not wanted and self._optima.is_confirmed():
                break
        # A tone that the best optimum has missed can pass for noise, where the times are few or uneven.
        best = self._optima.best
        if best and possible_tones(problem) > 1 and best.pattern.unexplained > _ROOM_FOR_TONE and not self._is_matched:
            self._try(MatchedFrequencies())

    def _try(self, attempt: Attempt) -> None:
        """Carry out an attempt if it applies, and keep its result."""
        if not self._applies(attempt):
            return
        self._attempts += 1
        self._problem.budget.progress("fitting" if self._attempts == 1 else f"fitting, start {self._attempts}")
        try:
            if isinstance(attempt, ManyStarts):
                self._try_many(attempt)
                return
            if isinstance(attempt, Survey):
                self._survey(attempt)
                return
            for result in self._carry_out(attempt):
                self._optima.results.append(result)
                if result is self._optima.best and not (result.pattern.is_poor or result.pattern.is_patterned):
                    self._finish_best()
        except Unsolvable as error:
            self._problem.check_budget()
            self._first_failure = self._first_failure or error.failure

    def _finish_best(self) -> None:
        """Take the best result on to its optimum, if its attempt ran out of work or was one of a batch."""
        best = self._optima.best
        while best and not self._is_finished(best):
            try:
                optimum = self._finish(best)
                self._finished.add(optimum)
                self._optima.replace(best, optimum)
            except Unsolvable:
                self._problem.check_budget()
                self._optima.results.remove(best)
            best = self._optima.best

    def _is_finished(self, result: Iterate) -> bool:
        if result in self._finished:
            return True
        # Shooting would only crawl with the many weights of a learned term.
        is_near = result.is_stationary if self._problem.is_term_weight.any() else result.distance < _FINISHED
        return bool(result.trajectories) and is_near

    def _finish(self, result: Iterate) -> Iterate:
        if result.trajectories:
            return finished(SingleShooting.continuing(result))
        if self._optima.surveyed and len(self._problem.experiments) >= MANY_EXPERIMENTS:
            return with_trajectories(self._surveys.polished(result), is_polished=True)
        return with_trajectories(result)

    def _try_many(self, attempt: ManyStarts) -> None:
        assert self._batch is not None
        problem = self._problem
        count = int(np.clip(_MEMBERS // len(problem.experiments), _MIN_STARTS, _MAX_STARTS))
        if self._wanted_attempts:
            count = min(_STARTS_ON_REQUEST, self._wanted_attempts - self._attempts + 1)
        self._attempts += count - 1
        centres = [self._start_of(Attempt(centre)) for centre in Centre]
        if self._is_refined:
            centres.insert(0, self._start_of(attempt))
        results = from_many_starts(self._batch, centres, attempt.decades, count, self._random)
        if results[0] and results[0].is_optimum and problem.objective.is_least_squares:
            self._is_refined = True
        self._optima.add_batch([result for result in results if result])

    def _survey(self, attempt: Survey) -> None:
        wanted = self._wanted_attempts
        count = min(attempt.starts, wanted - self._attempts + 1) if wanted else self._surveys.affordable(attempt.starts)
        self._attempts += count - 1
        natural = self._start_of(Attempt(Centre.NATURAL))
        if count and attempt.centre is Centre.BEST and (leaders := self._optima.leaders(_LEADERS)):
            self._optima.add_neighbours(self._surveys.around([own.unknowns for own in leaders], natural, count))
        elif count:
            centres = [self._start, natural] if self._problem.has_start.any() else [natural]
            self._optima.add_survey(self._surveys.far_and_wide(centres, count), count)

    def _try_exchanges(self) -> None:
        """Look for mirror images of the best optimum, which scattered starts seldom meet, though surveys do."""
        best = self._optima.best
        if best is None or self._wanted_attempts == 1 or self._optima.surveyed:
            return
        alike = self._problem.weighted_by(best.squares.sigmas)
        allowed = _FAR_WORSE * replace(best, problem=alike).linearised_misfit + _SLIGHTLY_WORSE
        candidates = list(exchanged_starts(best))
        if candidates and len(alike.experiments) >= MANY_EXPERIMENTS and self._batch:
            iterates = iterates_at(self._batch, alike, np.array(candidates))
            if kept := [own.unknowns for own in iterates if own and own.linearised_misfit < allowed]:
                self._attempts += len(kept)
                self._optima.results += filter(None, from_these_starts(self._batch, np.array(kept)))
            candidates = []
        for start in candidates:
            try:
                if SingleShooting(alike, start).iterate.linearised_misfit < allowed:
                    self._attempts += 1
                    self._optima.results.append(self._descend(start))
            except Unsolvable:
                self._problem.check_budget()
        self._finish_best()

    def _on_all_rows(self, best: Iterate | None) -> Iterate:
        """Move from the optimum of the sample to that of all the data. Raises Unsolvable if there is none."""
        if best is None:
            finding = self._first_failure.finding if self._first_failure else ""
            raise Unsolvable(failures.NO_FIT.format(finding=finding))
        whole = self._whole
        if len(best.problem.observed) == len(whole.observed):
            return best
        whole.budget.progress("fitting all rows")
        trajectories = [
            Trajectory(sampled.scheme, sampled.piecewise, experiment)
            for sampled, experiment in zip(best.trajectories, whole.experiments, strict=True)
        ]
        return optimum_near(whole, trajectories, best.unknowns)

    @cached_property
    def _batch(self) -> Batch | None:
        return Batch.of(self._problem)

    @cached_property
    def _surveys(self) -> Surveys:
        assert self._batch is not None
        return Surveys(self._batch, self._random)

    @cached_property
    def _matcher(self) -> FrequencyMatcher | None:
        try:
            return FrequencyMatcher.of(self._problem, self._start)
        except Unsolvable:
            return None

    @cached_property
    def _shooting_from_start(self) -> SingleShooting | None:
        try:
            return SingleShooting(self._problem, self._start)
        except Unsolvable:
            self._problem.check_budget()
            return None

    def _misfit(self, predictions: Array) -> float:
        """Return the mean square miss, in units of the balanced sigmas."""
        return float(np.mean((self._problem.observed.misses(predictions) / self._problem.balanced_sigmas) ** 2))

    @cached_property
    def _misfit_of_constant(self) -> float:
        return self._problem.observed.variation(self._problem.balanced_sigmas) / len(self._problem.observed)

    def _start_is_close(self) -> bool:
        if fits_poorly_early(self._problem, self._start):
            return False
        shooting = self._shooting_from_start
        return shooting is not None and self._misfit(shooting.point.predictions) < POOR_FIT * self._misfit_of_constant

    def _applies(self, attempt: Attempt) -> bool:
        if isinstance(attempt, Refinement):
            return not self._is_refined and (not attempt.only_if_close or self._start_is_close())
        if isinstance(attempt, MatchedFrequencies):
            best = self._optima.best
            # Surveys find a slow oscillation for less.
            is_settled = self._optima.surveyed and best and not (best.pattern.is_poor or best.pattern.is_undersampled)
            return not is_settled and self._matcher is not None
        if isinstance(attempt, Shooting) and self._optima.surveyed:
            # Single solves may get where no batch does.
            return not self._optima.results
        if isinstance(attempt, ManyStarts):
            # Scattered starts do not find a frequency, and those that oscillate fast cost a batch most.
            return bool(self._wanted_attempts or self._matcher is None) and self._batch is not None
        return True

    def _carry_out(self, attempt: Attempt) -> Iterator[Iterate]:
        """Yield the last iterate of each descent that the attempt does not drop. Raises Unsolvable."""
        match attempt:
            case Refinement():
                yield self._refine()
            case MatchedFrequencies():
                assert self._matcher is not None
                self._is_matched = True
                for start in self._matcher.best_starts(self._start_of(attempt), self._random):
                    yield self._shoot(attempt, start)
            case Shooting():
                yield self._shoot(attempt, self._start_of(attempt))
            case Penalty():
                if result := self._penalise(attempt, self._start_of(attempt)):
                    yield result

    def _start_of(self, attempt: Attempt) -> Array:
        problem = self._problem
        best = self._optima.best
        if attempt.centre is Centre.START:
            centre = self._start
        elif attempt.centre is Centre.BEST and best:
            centre = best.unknowns
        else:
            natural = np.clip(np.copysign(problem.sizes.unknowns, self._start), problem.low, problem.high)
            centre = np.where(problem.is_term_weight, self._start, natural)
        return starts.scattered(problem, centre, attempt.decades, self._random) if attempt.decades else centre

    def _refine(self) -> Iterate:
        self._is_refined = True
        shooting = self._shooting_from_start
        if shooting is None or not np.isfinite(shooting.point.deviance):
            return self._descend(self._start)
        return shooting.run()

    def _shoot(self, attempt: Shooting, start: Array) -> Iterate:
        if attempt.growing_horizon and self._problem.is_initial_value:
            start = grow_horizon(self._problem, start, self._max_work)
        return self._descend(start)

    def _descend(self, start: Array) -> Iterate:
        """Shoot from a start. Least squares come first, since far off a likelihood may be flat or have no value."""
        problem = self._problem
        near = None
        if not problem.objective.is_least_squares:
            rough = SingleShooting(problem.balanced, start).run(ROUGH_DISTANCE, self._max_work)
            start = rough.unknowns
            near = rough.trajectories
        return SingleShooting(problem, start, near).run(max_work=self._max_work)

    def _penalise(self, attempt: Penalty, start: Array) -> Iterate | None:
        problem = self._problem

        def on_data(unknowns: Array) -> list[Trajectory]:
            return [starts.trajectory_on_data(problem, own, unknowns, attempt.fineness) for own in problem.experiments]

        is_first = attempt == Penalty()
        trajectories = on_data(start)
        to_scan = scans.multimodal(problem) & (attempt.scans or (is_first and ~problem.has_start))
        if to_scan.any():
            start = scans.scanned(problem, trajectories, start, to_scan)
            trajectories = on_data(start)

        trajectories, unknowns = penalty_method(problem, trajectories, start, attempt.weight)

        predictions = forward.predict(problem, trajectories, unknowns)
        if best := self._optima.best:
            allowed = _FAR_WORSE * self._misfit(best.predictions) + _SLIGHTLY_WORSE
        else:
            # By the time of the scattered starts, any optimum is better than none.
            allowed = np.inf if attempt.decades else _MISFIT_OF_CONSTANT
        if self._misfit(predictions) > allowed:
            return None
        if not problem.objective.is_least_squares:
            rough = optimum_near(problem.balanced, trajectories, unknowns, self._max_work)
            trajectories = rough.trajectories
            unknowns = rough.unknowns
        return optimum_near(problem, trajectories, unknowns, self._max_work)
