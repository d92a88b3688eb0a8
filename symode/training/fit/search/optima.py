"""The results of a search's attempts: which is the best, how often it was found, and which others fit as well."""

from collections.abc import Sequence

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.problem import FitProblem

# Results whose deviances differ by less than this fit equally well.
TIE = 0.02
# Distances from the start are in logarithms, down to this share of its size.
_LINEAR_SHARE = 1e-3
# The weight in such a distance of an unknown for which the user gave no start.
_WEIGHT_WITHOUT_START = 1e-3
# With fewer observations than unknowns plus this many, residuals cannot show whether they are noise.
_ENOUGH_OBSERVATIONS = 25
# A wrong frequency does not by chance leave as little as this share of the data's variation.
_BEYOND_CHANCE = 0.05
# How often a poor fit has to be found if its residuals look like noise.
_REPEATS_OF_POOR_FIT = 4
# The share by which the result of a batch may be off its optimum.
_ROUGHNESS = 0.05
# A batch counts as this many attempts, if so many of its starts and this share of them end at its best optimum.
_VOTES_OF_BATCH = 4
_GOOD_SHARE = 0.5
# After surveys, the best optimum is believed if so many starts end within this deviance of it. A few will do after
# so many starts that an optimum to which a tenth of them lead would hardly have been missed.
_MANY = 8
_AS_GOOD = 0.5
_FEW = 3
_ENOUGH_STARTS = 50


def _is_weakly_determined(result: Iterate) -> bool:
    return bool(np.linalg.svd(result.reduced_jacobian, compute_uv=False)[-1] < result.noise_level)


def required_repeats(result: Iterate) -> float:
    """Decide how many attempts must end at an optimum like this one before the search may stop."""
    problem = result.problem
    pattern = result.pattern
    if pattern.is_poor:
        return np.inf if pattern.is_patterned or pattern.is_undersampled else _REPEATS_OF_POOR_FIT
    repeats = 1
    if pattern.is_patterned or (pattern.is_undersampled and pattern.unexplained > _BEYOND_CHANCE):
        repeats += 2
    if _is_weakly_determined(result) or problem.on_bound(result.unknowns).any():
        repeats += 1
    if len(problem.observed) < len(result.unknowns) + _ENOUGH_OBSERVATIONS:
        repeats += 1
    return repeats


class Optima:
    """The last iterate of every attempt. One that ran out of work may be short of its optimum."""

    def __init__(self, problem: FitProblem, start: Array) -> None:
        self.results: list[Iterate] = []
        # What each result counts for toward the repeats, where that is not 1.
        self._votes: dict[Iterate, float] = {}
        # The objective at which most starts of a batch have ended.
        self._consensus = np.inf
        # The number of independent starts in surveys.
        self.surveyed = 0
        sizes = np.where(start != 0, _LINEAR_SHARE * np.abs(start), problem.sizes.unknowns)
        self._from_start = ParameterTransform(start, sizes, problem.low, problem.high)
        self._weights = np.where(problem.has_start, 1.0, _WEIGHT_WITHOUT_START)

    def add_batch(self, results: Sequence[Iterate]) -> None:
        """Add the results of many starts. They all count as one attempt, unless a good share of them agree."""
        least = min((result.ranking for result in results), default=np.inf)
        agreeing = sum(not result.ranking > least + TIE for result in results)
        votes = _VOTES_OF_BATCH if agreeing >= max(_VOTES_OF_BATCH, _GOOD_SHARE * len(results)) else 1
        if votes > 1:
            self._consensus = least
        self.results += results
        self._votes |= dict.fromkeys(results, votes / max(agreeing, 1))

    def add_survey(self, results: Sequence[Iterate], starts: int) -> None:
        """Add the best results of that many independent starts."""
        self.surveyed += starts
        self.results += results

    def add_neighbours(self, results: Sequence[Iterate]) -> None:
        """Add the results of starts near the best optima. Coming back to those is no evidence for them."""
        self.results += results
        self._votes |= dict.fromkeys(results, 0.0)

    def leaders(self, count: int) -> list[Iterate]:
        """Return up to `count` of the best results, no two of which fit alike."""
        leaders: list[Iterate] = []
        for result in sorted(self.results, key=lambda result: result.ranking):
            if not leaders or result.ranking > leaders[-1].ranking + _AS_GOOD:
                leaders.append(result)
        return leaders[:count]

    def replace(self, result: Iterate, better: Iterate) -> None:
        self.results[self.results.index(result)] = better
        self._votes[better] = self._votes.get(result, 1.0)

    def ties(self) -> list[Iterate]:
        """Return the results that fit as well as any: true optima first, and of those the nearest to the start."""
        least = min((result.ranking for result in self.results), default=np.inf)
        ties = [result for result in self.results if not result.ranking > least + TIE]
        return sorted(ties, key=lambda result: (not result.is_optimum, self._distance_from_start(result)))

    @property
    def best(self) -> Iterate | None:
        return next(iter(self.ties()), None)

    def is_confirmed(self) -> bool:
        """Say whether the best result has been found often enough."""
        ties = self.ties()
        if not ties:
            return False
        if self.surveyed:
            return self._is_confirmed_by_surveys(ties[0])
        repeats = round(sum(self._votes.get(tie, 1.0) for tie in ties)) - (not ties[0].is_optimum)
        # Where most starts of a batch agree, a model is taken not to fit, unless a frequency or a plateau could be why.
        best = ties[0]
        is_plain = not (best.pattern.oscillates or best.pattern.is_undersampled or _is_weakly_determined(best))
        return repeats >= required_repeats(best) or (is_plain and best.ranking > self._consensus - TIE)

    def _is_confirmed_by_surveys(self, best: Iterate) -> bool:
        repeats = sum(self._votes.get(own, 1.0) for own in self.results if own.ranking < best.ranking + _AS_GOOD)
        required = required_repeats(best)
        is_likely = repeats >= _MANY or self.surveyed >= _ENOUGH_STARTS
        return (is_likely and repeats >= max(_FEW, required)) or (required == 1 and best.is_optimum)

    def _distance_from_start(self, result: Iterate) -> float:
        distance = float(np.linalg.norm(self._weights * self._from_start.change_to(result.unknowns)))
        # Of results that agree, one from a batch would only have to be solved again.
        return distance if result.trajectories else distance * (1 + _ROUGHNESS) + _ROUGHNESS
