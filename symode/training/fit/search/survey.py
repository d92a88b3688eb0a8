"""A survey of wide bounds: many cheap descents at once, of which only the best go on to the true optimum.

Its solutions are rough, scalings and offsets start at their best values, and the scales of noise are not searched.
"""

from collections.abc import Sequence

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.iterate import TARGET_DISTANCE, Iterate, Point
from symode.training.fit.descent.shooting import ROUGH_DISTANCE
from symode.training.fit.descent.together import ROUGH_TARGET, Descents
from symode.training.fit.search import starts
from symode.training.fit.search.closed_form import scalings_of, with_best_noise, with_best_scalings

# The local accuracy of the solutions, for all descents and for the best, which makes errors of about 1e-4 and 1e-6.
_ROUGH_ACCURACY = 5e-2
_FINE_ACCURACY = 3e-3
# The gain in the deviance that a descent must have in sight to go on: in a survey, and on the way to the final optimum.
_WORTH_SURVEYING = 0.05
_WORTH_POLISHING = 2e-3
# This many candidates are drawn for each start. How well one fits says little of where it leads, unless it is absurd.
_DRAWN = 1.5
# The spreads about a centre, in decades. Every third start is drawn from anywhere between the bounds.
_SPREADS = (0.7, 1.5)
# A neighbour of an optimum has about this many of its unknowns drawn anew, or all of them scattered a little.
_REDRAWN = 3
_NEAR = 0.4
# The windows that a solution may try, plus one for each time of its longest series.
_TRIES = 30
# The rounds of plain least squares before those of the likelihood, which is apt to fit one column and drop the others.
_BALANCED_ROUNDS = 8
_MAX_ROUNDS = 100
# Descents that end within this deviance of the best go on with finer solutions, but no more than so many.
_CONTENDING = 10.0
_MOST_CONTENDERS = 6
# What all surveys of a fit may spend, in the units of `Batch.effort`, and the share of that for any one.
_TOTAL_EFFORT = 45_000.0
_SHARE_OF_ONE = 0.25
_FEWEST_STARTS = 4


class Surveys:
    """The surveys of one fit."""

    def __init__(self, batch: Batch, random: np.random.Generator) -> None:
        self._batch = batch
        self._random = random
        self._scalings = scalings_of(batch)
        self._starts = 0
        # The least deviance of the concentrated problem so far.
        self._record = np.inf
        self._tries = _TRIES + max(len(np.unique(series.times)) for series in batch.problem.observed.series)

    def affordable(self, wanted: int) -> int:
        """Return how many of the wanted starts the next survey can have, at the cost of those so far."""
        if not self._starts:
            return wanted
        allowed = min(_TOTAL_EFFORT - self._batch.effort, _SHARE_OF_ONE * _TOTAL_EFFORT)
        count = min(wanted, int(allowed * self._starts / self._batch.effort))
        return max(count, _FEWEST_STARTS) if allowed > 0 else 0

    def far_and_wide(self, centres: Sequence[Array], count: int) -> list[Iterate]:
        """Survey the bounds, and the surroundings of the centres, with `count` starts."""
        problem = self._batch.problem
        drawn = list(centres)
        for index in range(round(_DRAWN * count) - len(centres)):
            start = starts.scattered(problem, centres[index % len(centres)], _SPREADS[index % 3 % 2], self._random)
            drawn.append(starts.anywhere(problem, start, self._random) if index % 3 == 2 else start)
        return self._descend(self._screened(np.array(drawn), count), _BALANCED_ROUNDS)

    def around(self, optima: Sequence[Array], natural: Array, count: int) -> list[Iterate]:
        """Survey the neighbours of some optima (basin hopping). `natural` has the natural size of each unknown."""
        problem = self._batch.problem
        drawn = []
        for index in range(round(_DRAWN * count)):
            optimum = optima[index // 3 % len(optima)]
            is_redrawn = self._random.permutation(len(optimum)) < min(_REDRAWN, len(optimum) - 1)
            fresh = starts.scattered(problem, natural, _SPREADS[1], self._random)
            near = starts.scattered(problem, optimum, _NEAR, self._random, clips=True)
            drawn.append(np.where(is_redrawn, fresh, optimum) if index % 3 else near)
        return self._descend(self._screened(np.array(drawn), count), 0)

    def polished(self, result: Iterate) -> Iterate:
        """Take a result as near its optimum as a batch can, which for many experiments is the quicker way."""
        descent = Descents(self._batch, self._batch.problem, result.unknowns[None], _FINE_ACCURACY)
        descent.run(TARGET_DISTANCE, _MAX_ROUNDS, descent.catching_up(_WORTH_POLISHING))
        return descent.iterates[0] or result

    def _screened(self, candidates: Array, count: int) -> Array:
        """Give the candidates (candidates, unknowns) their best scalings, and return the `count` that then fit best."""
        batch = self._batch
        problem = batch.problem
        solved = batch.solve(candidates, _ROUGH_ACCURACY, self._tries)
        predictions = batch.predictions(solved, len(candidates))
        if self._scalings.any():
            is_solved = np.asarray(np.isfinite(predictions).all(1))
            jacobians = batch.jacobians(solved, is_solved, curves_move=False)
            for unknowns, own, jacobian in zip(candidates, predictions, jacobians, strict=True):
                by_all = problem.by_all_unknowns(jacobian)
                fitted = with_best_scalings(problem, unknowns, self._scalings, own, by_all)
                own += by_all[:, self._scalings] @ (fitted - unknowns)[self._scalings]
                unknowns[:] = fitted
        misfits = [Point(problem.balanced, [], *pair).deviance for pair in zip(candidates, predictions, strict=True)]
        return candidates[np.argsort(misfits)[:count]]

    def _descend(self, chosen: Array, balanced_rounds: int) -> list[Iterate]:
        """Descend roughly from all starts, and return the optima that the best of them lead to."""
        batch = self._batch
        problem = batch.problem
        self._starts += len(chosen)
        limit = batch.effort + _SHARE_OF_ONE * _TOTAL_EFFORT
        descents = Descents(batch, problem.balanced, chosen, _ROUGH_ACCURACY, self._tries)
        descents.run(ROUGH_DISTANCE, balanced_rounds)
        descents.turn_to(problem.concentrated)
        descents.run(ROUGH_TARGET, _MAX_ROUNDS, descents.catching_up(_WORTH_SURVEYING, limit, self._record))

        ranked = sorted(filter(None, descents.iterates), key=lambda own: own.deviance)
        self._record = min([self._record, *(own.deviance for own in ranked)])
        contenders = [own for own in ranked if own.deviance < self._record + _CONTENDING]
        if not contenders:
            return []
        unknowns = np.array([with_best_noise(own) for own in contenders])
        final = Descents(batch, problem, unknowns, _FINE_ACCURACY)
        final.keep_best(_MOST_CONTENDERS)
        final.run(ROUGH_TARGET, _MAX_ROUNDS, final.catching_up(_WORTH_SURVEYING, limit))
        return list(filter(None, final.iterates))
