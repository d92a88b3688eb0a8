"""The search for the best optimum: attempts from the user's start and then from others, until one can be believed."""

import numpy as np

from symode.errors import Unsolvable
from symode.problem.system import Array
from symode.training.fitting import exact, noise, solutions, starts
from symode.training.fitting.exact import Point
from symode.training.fitting.relaxed import relax
from symode.training.fitting.study import OutOfBudget, Study
from symode.training.fitting.tracks import Track

_MOST_ATTEMPTS = 16
# The search uses a random sample of a longer series, and only its optimum meets all rows.
_MOST_ROWS = 1500
# Optima whose deviances differ by less than this are equally good.
_SAME = 0.02
# Residuals pass for noise if neighbours correlate by less than this many times what chance gives ...
_CHANCE = 2.5
# ... and there are this many more cells than unknowns to tell by. A fit that leaves this share unexplained is suspect.
_ENOUGH_CELLS, _POOR = 25, 0.25
# The weight of the equations that successive attempts begin with.
_FIRST_WEIGHTS = (1.0, 0.2, 5.0)
# The shares of the span whose data an attempt by exact solutions takes in, one after another.
_HORIZONS = (0.125, 0.25, 0.5)


def _from_the_data(study: Study, unknowns: Array, attempt: int) -> Point:
    tracks = [starts.track_on_data(study, e, unknowns, 1 + attempt % 4 // 2) for e in study.experiments]
    # Constants mostly have the sign that the user starts them with; an initial value need not.
    signed = study.among(list(study.model.equations)) & (study.ridge == 0) & (attempt % 3 != 1)
    tracks, unknowns = relax(study, tracks, unknowns, noise.balanced(study), _FIRST_WEIGHTS[attempt % 3], signed)
    predictions = np.concatenate([solutions.predict(study, track, unknowns) for track in tracks])
    return exact.optimum_near(
        study, tracks, unknowns, noise.deviations(study, predictions if study.noise != "relative" else None)
    )


def _from_solutions(study: Study, unknowns: Array, growing: bool) -> Point:
    """Exact solutions throughout, which suits sparse data and jumps; if `growing`, on ever more of the span."""
    accuracy, times = exact.accuracy_for(study, None), np.concatenate([series.times for series in study.series])
    for share in _HORIZONS if growing and solutions.marches(study) else ():
        early = study.restricted(lambda s: s.times <= max(np.quantile(times, share), s.times[0]))  # noqa: B023
        if len(early.values) > 2 * len(unknowns):
            unknowns = exact.by_trials(early, None, unknowns, noise.balanced(early), accuracy, aim=1.0).unknowns
    return exact.by_trials(study, None, unknowns, noise.deviations(study), accuracy)


def _confirmations(point: Point) -> int:
    """How many attempts have to end at an optimum like this one before it is believed."""
    study = point.study
    if not point.distance < exact.AT_OPTIMUM:
        return 4
    _, scores, unexplained = noise.pattern_in(study, point.predictions)
    patterned = scores.max() > _CHANCE
    if unexplained.max() > _POOR:
        return _MOST_ATTEMPTS if patterned else 4
    bounded = ((point.unknowns <= study.low) | (point.unknowns >= study.high)).any()
    weak = np.linalg.svd(point.factor[:, :-1] * point.chart.units, compute_uv=False)[-1] < point.unit
    if patterned or bounded or weak:
        return 4 if patterned and (bounded or weak) else 3
    return 1 if len(study.values) >= len(point.unknowns) + _ENOUGH_CELLS else 2


class Search:
    """`best` is the best optimum so far, and `cause` says why the first attempt that failed did."""

    def __init__(self, study: Study, seed: int, first: Array | None = None) -> None:
        self.study, self.random = study, np.random.default_rng(seed)
        self.first = starts.first_unknowns(study) if first is None else first
        self._sample = study.restricted(lambda series: np.sort(self.random.permutation(len(series.times))[:_MOST_ROWS]))
        self.best: Point | None = None
        self.cause, self.attempts = "", 0

    def _attempt(self, attempt: int) -> Point:
        study, unknowns = self._sample, self.first
        if attempt >= 2:
            # The user's start, the natural sizes and the best optimum take turns as the centre.
            natural = np.where(
                study.ridge > 0, self.first, np.clip(np.copysign(study.typical, self.first), study.low, study.high)
            )
            centre = (self.first, natural, natural if self.best is None else self.best.unknowns)[attempt % 3]
            unknowns = starts.scattered(study, centre, 0.3 + attempt / _MOST_ATTEMPTS, self.random)
        bounces = any(event.crossing is not None for event in study.model.system.events)
        if bounces or attempt % 4 == 1:
            return _from_solutions(study, unknowns, growing=attempt != 1 or not bounces)
        return _from_the_data(study, unknowns, attempt)

    def latest(self) -> tuple[list[Track], Array]:
        """Where training left off, if it found no optimum."""
        return self.study.latest[-1] if self.study.latest else ([], self.first)

    def run(self) -> None:
        """Raises Unsolvable when the budget is spent."""
        self._attempts()
        if (best := self.best) and len(best.predictions) < len(self.study.values):
            self.study.budget.progress("fitting all rows")
            tracks = [Track(t.grid, t.chain, e) for t, e in zip(best.tracks, self.study.experiments, strict=True)]
            predictions = np.concatenate([solutions.predict(self.study, track, best.unknowns) for track in tracks])
            self.best = exact.optimum_near(self.study, tracks, best.unknowns, noise.deviations(self.study, predictions))

    def _attempts(self) -> None:
        found = 0
        for attempt in range(_MOST_ATTEMPTS):
            self.study.budget.progress("fitting" + (f", start {attempt + 1}" if attempt else ""))
            self.attempts += 1
            try:
                point = self._attempt(attempt)
            except OutOfBudget:
                raise
            except Unsolvable as cause:
                self.study.check_budget()
                self.cause = self.cause or str(cause)
                continue
            gain = np.inf if self.best is None else self.best.deviance - point.deviance
            found = 1 if gain > _SAME else found + (gain > -_SAME)
            if (
                self.best is None
                or gain > _SAME
                or (gain > -_SAME and point.distance < self.best.distance > exact.AT_OPTIMUM)
            ):
                self.best = point
            if found >= _confirmations(self.best):
                return
