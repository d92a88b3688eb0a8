"""The results of a search's attempts: which is the best, how often it was found, and which others fit as well."""

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.problem import FitProblem

# Results whose deviances differ by less than this fit equally well.
_TIE = 0.02
# Distances from the start are in logarithms, down to this share of its size.
_LINEAR_SHARE = 1e-3
# The weight in such a distance of an unknown for which the user gave no start.
_WEIGHT_WITHOUT_START = 1e-3
# With fewer observations than unknowns plus this many, residuals cannot show whether they are noise.
_ENOUGH_OBSERVATIONS = 25
# How often a poor fit has to be found if its residuals look like noise.
_REPEATS_OF_POOR_FIT = 4


def required_repeats(result: Iterate) -> float:
    """Decide how many attempts must end at an optimum like this one before the search may stop."""
    problem = result.problem
    pattern = result.pattern
    if pattern.is_poor:
        return np.inf if pattern.is_patterned or pattern.is_undersampled else _REPEATS_OF_POOR_FIT
    repeats = 1
    if pattern.is_patterned or pattern.is_undersampled:
        repeats += 2
    is_weakly_determined = np.linalg.svd(result.reduced_jacobian, compute_uv=False)[-1] < result.noise_level
    if is_weakly_determined or problem.on_bound(result.unknowns).any():
        repeats += 1
    if len(problem.observed) < len(result.unknowns) + _ENOUGH_OBSERVATIONS:
        repeats += 1
    return repeats


class Optima:
    """The last iterate of every attempt. One that ran out of work may be short of its optimum."""

    def __init__(self, problem: FitProblem, start: Array) -> None:
        self.results: list[Iterate] = []
        sizes = np.where(start != 0, _LINEAR_SHARE * np.abs(start), problem.sizes.unknowns)
        self._from_start = ParameterTransform(start, sizes, problem.low, problem.high)
        self._weights = np.where(problem.has_start, 1.0, _WEIGHT_WITHOUT_START)

    def ties(self) -> list[Iterate]:
        """Return the results that fit as well as any: true optima first, and of those the nearest to the start."""
        least = min((result.ranking for result in self.results), default=np.inf)
        ties = [result for result in self.results if not result.ranking > least + _TIE]
        return sorted(ties, key=lambda result: (not result.is_optimum, self._distance_from_start(result)))

    @property
    def best(self) -> Iterate | None:
        return next(iter(self.ties()), None)

    def is_confirmed(self) -> bool:
        """Say whether the best result has been found often enough."""
        ties = self.ties()
        if not ties:
            return False
        repeats = len(ties) if ties[0].is_optimum else len(ties) - 1
        return repeats >= required_repeats(ties[0])

    def _distance_from_start(self, result: Iterate) -> float:
        return float(np.linalg.norm(self._weights * self._from_start.change_to(result.unknowns)))
