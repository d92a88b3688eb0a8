"""Starts for models that oscillate: values of the unknowns at which the model has the frequencies of the data.

The sum of squares has a narrow well at the right frequency and is flat around it, so no descent finds it from afar. Nor
does a curve on the data, where the times are too far apart to follow the oscillation or it is a sum of hidden ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize

from symode.failures import Unsolvable
from symode.system.records import Array, Series
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.problem import FitProblem
from symode.training.fit.search import starts
from symode.training.fit.search.periodogram import find_tones
from symode.training.fit.search.rates import ModelRates, phase_rates

_MAX_TONES = 4
# Data with fewer cycles than this have a wide well, which any other attempt finds.
_MIN_CYCLES = 2.0
# Cycles count until a tone has decayed by this many factors of e.
_VISIBLE_DECAY = 4.0
# A frequency is matched if it is within this share of the tone's.
_MATCHED = 0.05
# Keeps the logarithm of a rate of zero finite, as a share of the tone's.
_MIN_RATE = 1e-9
# The number of starts from which frequencies are matched, and their spread in decades.
_STARTS = 6
_SPREAD = 0.5
# Two matches are the same if their unknowns agree to this share.
_SAME_MATCH = 0.01
# Matches within this factor of the least misfit are as good, as when two modes exchange their tones. So many are kept.
_AS_GOOD = 1.05
_MAX_EQUALS = 2
# A match is corrected at most so often, until its solution runs out of phase with the data by less than this angle.
_CORRECTIONS = 3
_IN_PHASE = 0.3


def possible_tones(problem: FitProblem) -> int:
    """Count the frequencies that the model can have: one for each pair of states, and one for each wave in it."""
    return min(len(problem.model.states) // 2 + len(phase_rates(problem)), _MAX_TONES)


def _lifetimes(tones: Array, all_series: Sequence[Series]) -> Array:
    """Return for how long the series show each tone."""
    duration = max(np.ptp(series.times) for series in all_series)
    return np.asarray(np.minimum(duration, _VISIBLE_DECAY / np.abs(tones.real)))


@dataclass(frozen=True, eq=False)
class FrequencyMatcher:
    """Matches the spectrum of a model, along a curve on the data, to the tones in one experiment."""

    # The problem with that experiment alone.
    problem: FitProblem
    rates: ModelRates
    # Complex rates, the strongest first.
    tones: Array

    @classmethod
    def of(cls, problem: FitProblem, unknowns: Array) -> Self | None:
        """Look at the experiment that has most observations. Return None if it or the model does not oscillate."""
        experiment = max(problem.experiments, key=lambda own: sum(len(series.times) for series in own.series))
        tones = find_tones(experiment.series, possible_tones(problem))
        if not (tones.imag * _lifetimes(tones, experiment.series) > 2 * np.pi * _MIN_CYCLES).any():
            return None
        rates = ModelRates(problem, starts.trajectory_on_data(problem, experiment, unknowns), unknowns)
        return cls(replace(problem, experiments=(experiment,)), rates, tones) if rates.involved.any() else None

    def best_starts(self, centre: Array, random: np.random.Generator) -> list[Array]:
        """Match from several starts near `centre`, since the modes can share out the tones in several ways.

        Return the unknowns whose linearised fit is the best, and any others that are as good.
        """
        involved = self.rates.involved
        matches: list[Array] = []
        candidates = []
        for index in range(_STARTS):
            start = starts.scattered(self.problem, centre, _SPREAD, random) if index else centre
            unknowns = self._matched(self.tones, np.where(involved, start, centre))
            if unknowns is None or any(np.allclose(unknowns, known, _SAME_MATCH, 0) for known in matches):
                continue
            matches.append(unknowns)
            try:
                candidates += self._calibrated(unknowns)
            except Unsolvable:
                self.problem.check_budget()
        candidates.sort(key=lambda own: own.linearised_misfit)
        best = [own for own in candidates if own.linearised_misfit <= _AS_GOOD * candidates[0].linearised_misfit]
        return [self.rates.for_all_experiments(own.unknowns, centre) for own in best[:_MAX_EQUALS]]

    def _matched(self, targets: Array, start: Array) -> Array | None:
        """Move the unknowns from `start` until the spectrum has the targets. Return None if it misses the first."""

        def mismatches(unknowns: Array) -> Array:
            logarithms = np.log(np.nan_to_num(self.rates.spectrum(unknowns)) / targets[:, None] + _MIN_RATE)
            paired = logarithms[optimize.linear_sum_assignment(np.nan_to_num(np.abs(logarithms) ** 2))]
            return np.concatenate([paired.real, paired.imag])

        unknowns, left = self.rates.match(mismatches, 2 * len(targets), start)
        return unknowns if abs(left[0]) < _MATCHED else None

    def _calibrated(self, unknowns: Array) -> list[Iterate]:
        """Solve the equations at a match, and return the iterates there and at its corrections. Raises Unsolvable.

        A nonlinear oscillation does not have the frequency of its linearisation. So the strongest tone of the solution
        is measured as that of the data was, and the targets are scaled by the ratio of the two.
        """
        problem = self.problem
        observed = problem.observed
        iterates = [SingleShooting(problem.balanced, unknowns).iterate]
        if not self.rates.depend_on_state:
            return iterates
        targets = self.tones
        for _ in range(_CORRECTIONS):
            predictions = observed.by_series(iterates[-1].predictions)
            solved = [replace(own, values=values) for own, values in zip(observed.series, predictions, strict=True)]
            frequencies = find_tones(solved, len(self.tones)).imag
            if not len(frequencies):
                break
            wanted = self.tones[0].imag
            found = frequencies[np.abs(frequencies - wanted).argmin()]
            if abs(found - wanted) * _lifetimes(self.tones, solved)[0] < _IN_PHASE:
                break
            targets = targets * wanted / found
            if (corrected := self._matched(targets, iterates[-1].unknowns)) is None:
                break
            iterates.append(SingleShooting(problem.balanced, corrected).iterate)
        return iterates
