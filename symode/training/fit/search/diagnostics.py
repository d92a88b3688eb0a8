"""Tests of whether the residuals of a fit look like independent noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from symode.system.records import Array
from symode.training.fit.problem import FitProblem
from symode.training.fit.search.periodogram import strongest_peak

# A misfit below this share of its column is the error of the solver or of a table. Its pattern means nothing.
NEGLIGIBLE_MISFIT = 1e-4
# The search doubts residuals whose neighbours correlate by this many times what chance gives, ...
_DOUBTFUL_SCORE = 2.5
# ... or which hold an oscillation that chance would give less often than this.
_DOUBTFUL_PEAK = 1e-3
# It takes a fit as poor if this share of the data's variation is left.
POOR_FIT = 0.25
# A curve is undersampled if it crosses its mean between this share of neighbouring rows, and at least so often.
_CROSSING_SHARE = 0.25
_MIN_CROSSINGS = 5


def _swings_between_rows(values: Array) -> bool:
    if len(values) < _MIN_CROSSINGS or np.ptp(values) <= NEGLIGIBLE_MISFIT * np.abs(values).max():
        return False
    crossings = np.count_nonzero(np.diff(values > values.mean()))
    return bool(crossings >= max(_MIN_CROSSINGS, _CROSSING_SHARE * len(values)))


@dataclass(frozen=True, eq=False)
class ResidualPattern:
    """How far residuals are from noise. The arrays have the shape (columns,)."""

    # The correlation of neighbouring residuals, and the same in units of what chance gives.
    correlations: Array
    scores: Array
    # The angular frequency of the strongest oscillation, and how often noise would give one as strong.
    peak_frequencies: Array
    false_alarms: Array
    # The share of the data's variation about the mean of each column that the fit leaves.
    unexplained: float
    # The columns that are so small beside the noise of the others that they have no say in the fit.
    drowned: list[str]
    # Whether the curve swings too fast between the observations for a misfit to make neighbours correlate.
    is_undersampled: bool

    @classmethod
    def of(cls, problem: FitProblem, predictions: Array, residuals: Array, sigmas: Array) -> Self:
        """Examine the standardised `residuals` (observations,), of which one unit is a change by `sigmas`."""
        observed = problem.observed
        misses = observed.misses(predictions)
        by_series = list(zip(observed.series, observed.by_series(residuals), strict=True))

        correlations, scores, peak_frequencies = np.zeros((3, len(observed.names)))
        false_alarms = np.ones(len(observed.names))
        drowned = []
        for column, name in enumerate(observed.names):
            rows = observed.columns == column
            size = observed.magnitudes[rows][0]
            if size < sigmas[rows].min() and size < observed.magnitudes.max() / 10:
                drowned.append(name)
            elif np.abs(misses[rows]).max() > max(NEGLIGIBLE_MISFIT, 10 * problem.tol) * size:
                runs = [(series.times, run) for series, run in by_series if series.name == name]
                products = np.concatenate([run[1:] * run[:-1] for _, run in runs])
                correlations[column] = products.sum() / np.sum(residuals[rows] ** 2)
                scores[column] = products.sum() / (np.linalg.norm(products) or 1.0)
                peaks = [strongest_peak(times, run) for times, run in runs]
                peak_frequencies[column], false_alarm = min(peaks, key=lambda peak: peak[1])
                false_alarms[column] = false_alarm * len(peaks)

        # Data that are constant up to rounding have no variation to explain.
        variation = observed.variation(sigmas)
        is_constant = variation < np.sum((NEGLIGIBLE_MISFIT * observed.values / sigmas) ** 2) * NEGLIGIBLE_MISFIT
        # Nor have columns that only repeat one measurement.
        is_constant |= len(observed.series) == len(observed.names) and not any(np.ptp(s.times) for s in observed.series)
        unexplained = 0.0 if is_constant or not variation else float(residuals @ residuals / variation)
        is_undersampled = any(map(_swings_between_rows, observed.by_series(predictions)))
        return cls(correlations, scores, peak_frequencies, false_alarms, unexplained, drowned, is_undersampled)

    @property
    def is_patterned(self) -> bool:
        return bool(self.scores.max() > _DOUBTFUL_SCORE) or self.oscillates

    @property
    def oscillates(self) -> bool:
        return bool(self.false_alarms.min() < _DOUBTFUL_PEAK)

    @property
    def is_poor(self) -> bool:
        return self.unexplained > POOR_FIT
