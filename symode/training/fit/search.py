"""The search for the best optimum: attempts from the user's start and then from others, until one can be believed."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.fit import exact, noise, scans, solutions, starts
from symode.training.fit.points import AT_OPTIMUM, Point
from symode.training.fit.relaxed import relax
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Trajectory

_MOST_ATTEMPTS = 16
# The search uses a random sample of a longer series, and only its optimum meets all rows.
_MOST_ROWS = 1500
# Optima whose deviances differ by less than this are equally good.
_SAME = 0.02
# Residuals pass for noise if neighbours correlate by less than this many times what chance gives ...
_CHANCE = 2.5
# ... and there are this many more cells than unknowns to tell by. A fit that leaves this share unexplained is suspect.
_ENOUGH_CELLS, _POOR = 25, 0.25
# The least spread of further starts, in decades.
_SCATTER = 0.3
# The shares of the data that an attempt by exact solutions takes in, one after another.
_HORIZONS = (0.125, 0.25, 0.5)
# The windows that the solutions of one attempt may add up to, for each experiment. Only the best attempt goes on.
_PATIENCE = 400
# Curves are not worth a second phase if their mean square miss, in balanced units, is this many times the best
# optimum's and this much more; nor, in the first attempts, if it is about what a constant leaves.
_FAR_WORSE, _NEAR, _LOST = 2.0, 1e-4, 0.2


class _Recipe(NamedTuple):
    """How an attempt from the data begins: the equations' weight, and the windows as a multiple of the usual."""

    weight: float
    fineness: int
    keeps_signs: bool
    scans: bool


_RECIPES = (
    _Recipe(1.0, 1, keeps_signs=True, scans=False),
    _Recipe(5.0, 2, keeps_signs=False, scans=True),
    _Recipe(1.0, 2, keeps_signs=True, scans=True),
    _Recipe(5.0, 1, keeps_signs=True, scans=False),
    _Recipe(0.2, 1, keeps_signs=False, scans=False),
)


def _confirmations(point: Point) -> int:
    """How many attempts have to end at an optimum like this one before it is believed."""
    study, found = point.study, noise.Pattern.of(point.study, point.predictions)
    patterned = found.scores.max() > _CHANCE
    if found.unexplained > _POOR:
        return _MOST_ATTEMPTS if patterned else 4
    bounded = ((point.unknowns <= study.low) | (point.unknowns >= study.high)).any()
    weak = np.linalg.svd(point.factor[:, :-1] * point.chart.units, compute_uv=False)[-1] < point.unit
    doubts = [patterned, patterned, bounded or weak, len(study.values) < len(point.unknowns) + _ENOUGH_CELLS]
    return 1 + sum(map(bool, doubts))


class Search:
    """`best` is the best optimum so far, and `failure` says why the first attempt that failed did."""

    def __init__(self, study: FitProblem, seed: int, first: Array | None = None) -> None:
        self.study, self.random = study, np.random.default_rng(seed)
        self.first = starts.first_unknowns(study) if first is None else first
        self._sample = study.restricted(lambda series: np.sort(self.random.permutation(len(series.times))[:_MOST_ROWS]))
        self._patience = _PATIENCE * len(study.experiments)
        self.best: Point | None = None
        self.failure: Failure | None = None
        self.attempts = 0

    def latest(self) -> tuple[list[Trajectory], Array]:
        """Where training left off, if it found no optimum."""
        return self.study.latest[-1] if self.study.latest else ([], self.first)

    def run(self) -> None:
        """Raises Unsolvable when the budget is spent."""
        found = 0
        while self.attempts < _MOST_ATTEMPTS:
            self.attempts += 1
            self.study.budget.progress("fitting" + (f", start {self.attempts}" if self.attempts > 1 else ""))
            with self._failure_noted():
                found = self._count(self._attempt(self.attempts - 1), found)
            if self.best and found >= _confirmations(self.best):
                break
        self._finish()
        if (best := self.best) and len(best.predictions) < len(self.study.values):
            self.study.budget.progress("fitting all rows")
            tracks = [
                Trajectory(t.scheme, t.piecewise, e) for t, e in zip(best.tracks, self.study.experiments, strict=True)
            ]
            deviations = noise.deviations(self.study, solutions.predict(self.study, tracks, best.unknowns))
            self.best = exact.optimum_near(self.study, tracks, best.unknowns, deviations)

    def _finish(self) -> None:
        """Take the best point on to its optimum, if its attempt ran out of patience."""
        if (best := self.best) and best.distance > AT_OPTIMUM:
            self.best = exact.anew(best.study, best.tracks, best.unknowns, best.deviations)

    @contextlib.contextmanager
    def _failure_noted(self) -> Iterator[None]:
        try:
            yield
        except Unsolvable as error:
            self.study.check_budget()
            self.failure = self.failure or error.failure

    def _count(self, point: Point | None, found: int) -> int:
        """Keep the point if it is the best, and count how often the best was found."""
        if point is None:
            return found
        best = self.best
        if best is None or point.deviance < best.deviance - _SAME:
            self.best = point
            pattern = noise.Pattern.of(point.study, point.predictions)
            if pattern.unexplained < _POOR and pattern.scores.max() < _CHANCE:
                self._finish()
            return int(self.best.distance < AT_OPTIMUM)
        if point.deviance > best.deviance + _SAME:
            return found
        self.best = point if point.distance < AT_OPTIMUM < best.distance else best
        return found + 1

    def _start(self, attempt: int) -> Array:
        """The user's start or the natural sizes; later a widening scatter around these or around the best optimum."""
        study = self._sample
        natural = np.clip(np.copysign(study.typical, self.first), study.low, study.high)
        natural = np.where(study.ridge > 0, self.first, natural)
        if attempt < 4:
            return natural if attempt == 2 else self.first
        centre = (natural, self.first, natural if self.best is None else self.best.unknowns)[attempt % 3]
        return starts.scattered(study, centre, _SCATTER + attempt / _MOST_ATTEMPTS, self.random)

    def _attempt(self, attempt: int) -> Point | None:
        study, unknowns = self._sample, self._start(attempt)
        if any(event.crossing is not None for event in study.model.system.events):
            # A curve on the data would not know when its events fire.
            unknowns = starts.scattered(study, unknowns, _SCATTER, self.random) if attempt == 1 else unknowns
            return self._by_solutions(unknowns, growing=attempt != 3)
        # A boundary problem is slow to find that it has no solution, so it is tried this way only once.
        if attempt % 4 == 3 and (solutions.marches(study) or attempt == 7):
            return self._by_solutions(unknowns, growing=True)
        return self._from_the_data(unknowns, attempt, _RECIPES[attempt % len(_RECIPES)])

    def _from_the_data(self, unknowns: Array, attempt: int, recipe: _Recipe) -> Point | None:
        study = self._sample
        tracks = [starts.track_on_data(study, own, unknowns, recipe.fineness) for own in study.experiments]
        unstarted = np.array([unknown.start is None for unknown in study.model.system.unknowns])
        chosen = scans.rugged(study) & (study.ridge == 0) & (recipe.scans or (attempt == 0 and unstarted))
        if chosen.any():
            unknowns = scans.scanned(study, tracks, unknowns, chosen)
            tracks = [starts.track_on_data(study, own, unknowns, recipe.fineness) for own in study.experiments]
        # Constants mostly have the sign that they start with; an initial value need not.
        signed = study.among(list(study.model.equations)) & (study.ridge == 0) & recipe.keeps_signs
        balanced = noise.balanced(study)
        tracks, unknowns = relax(study, tracks, unknowns, balanced, recipe.weight, signed)

        predictions = solutions.predict(study, tracks, unknowns)
        allowed = _LOST if attempt < 3 else np.inf
        if self.best:
            allowed = _FAR_WORSE * np.mean(((self.best.predictions - study.values) / balanced) ** 2) + _NEAR
        if np.mean(((predictions - study.values) / balanced) ** 2) > allowed:
            return None
        deviations = noise.deviations(study, None if study.noise == "relative" else predictions)
        return exact.optimum_near(study, tracks, unknowns, deviations, self._patience)

    def _by_solutions(self, unknowns: Array, growing: bool) -> Point:
        """Exact solutions throughout, which suits sparse data and jumps; if `growing`, on ever more of the span."""
        study, near = self._sample, [None] * len(self._sample.experiments)
        times = np.concatenate([series.times for series in study.series])
        for end in np.quantile(times, _HORIZONS) if growing and solutions.marches(study) else ():
            early = study.until(end)
            if len(early.values) > 2 * len(unknowns):
                unknowns = exact.anew(
                    early, near, unknowns, noise.balanced(early), exact.LOOSEST, 1.0, self._patience / 4
                ).unknowns
        return exact.anew(study, near, unknowns, noise.deviations(study), patience=self._patience)
