"""Starts for models that oscillate: values of the unknowns at which the model has the frequencies of the data.

The sum of squares has a narrow well at the right frequency and is flat around it, so no descent finds it from afar. Nor
does a curve on the data, where the times are too far apart to follow the oscillation or it is a sum of hidden ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize

from symode.system.records import Array
from symode.training.fit import starts
from symode.training.fit.periodogram import find_tones
from symode.training.fit.problem import FitProblem
from symode.training.fit.rates import ModelRates, phase_rates

_MAX_TONES = 4
# Data with fewer cycles than this have a wide well, which any other attempt finds.
_MIN_CYCLES = 2.0
# Cycles count until a tone has decayed by this many factors of e.
_VISIBLE_DECAY = 4.0
# A frequency is matched if it is within this share of the tone's.
_MATCHED = 0.05
# Keeps the logarithm of a rate of zero finite, as a share of the tone's.
_MIN_RATE = 1e-9


@dataclass(frozen=True, eq=False)
class FrequencyMatcher:
    """Matches the spectrum of a model, along a curve on the data, to the tones in those data."""

    rates: ModelRates
    # Complex rates, the strongest first.
    tones: Array

    @classmethod
    def of(cls, problem: FitProblem, unknowns: Array) -> Self | None:
        """Look at the experiment that has most observations. Return None if it or the model does not oscillate."""
        experiment = max(problem.experiments, key=lambda own: sum(len(series.times) for series in own.series))
        modes = len(problem.model.states) // 2 + len(phase_rates(problem))
        tones = find_tones(experiment.series, min(modes, _MAX_TONES))
        duration = max(np.ptp(series.times) for series in experiment.series)
        lifetimes = np.minimum(duration, _VISIBLE_DECAY / np.abs(tones.real))
        if not (tones.imag * lifetimes > 2 * np.pi * _MIN_CYCLES).any():
            return None
        rates = ModelRates(problem, starts.trajectory_on_data(problem, experiment, unknowns), unknowns)
        return cls(rates, tones) if rates.involved.any() else None

    def matched(self, start: Array) -> Array | None:
        """Move the unknowns from `start` until the model has the tones. Return None if it misses the strongest."""
        unknowns, mismatches = self.rates.match(self._mismatches, 2 * len(self.tones), start)
        return unknowns if abs(mismatches[0]) < _MATCHED else None

    def _mismatches(self, unknowns: Array) -> Array:
        """Pair each tone with a rate of its own. Return the real, then the imaginary, logarithms of their ratios."""
        logarithms = np.log(np.nan_to_num(self.rates.spectrum(unknowns)) / self.tones[:, None] + _MIN_RATE)
        paired = logarithms[optimize.linear_sum_assignment(np.nan_to_num(np.abs(logarithms) ** 2))]
        return np.concatenate([paired.real, paired.imag])
