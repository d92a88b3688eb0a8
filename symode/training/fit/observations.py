"""The observations of all experiments, as flat arrays."""

from collections.abc import Sequence

import numpy as np

from symode.system.records import Array, Experiment
from symode.training.arrays import Indices


class Observations:
    """Each array has an entry for every observation, in the order of experiment, then series, then time."""

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        self.series = [series for experiment in experiments for series in experiment.series]
        self._lengths = [len(series.times) for series in self.series]
        self.values: Array = np.concatenate([series.values for series in self.series])
        # The standard deviations that a column `_sd` states, and NaN elsewhere.
        self.stated_sigmas: Array = np.concatenate(
            [np.full(len(series.times), np.nan) if series.noise is None else series.noise for series in self.series]
        )
        # The names of the table's columns, and each observation's index among them.
        self.names = list(dict.fromkeys(series.name for series in self.series))
        self.columns: Indices = np.repeat([self.names.index(series.name) for series in self.series], self._lengths)
        # The root mean square of each observation's column. A column of zeros has that of the largest.
        mean_squares = np.bincount(self.columns, self.values**2) / np.bincount(self.columns)
        self.magnitudes: Array = np.sqrt(np.where(mean_squares > 0, mean_squares, mean_squares.max() or 1.0))[
            self.columns
        ]

    def __len__(self) -> int:
        return len(self.values)

    def by_series(self, entries: Array) -> list[Array]:
        """Split an array (observations,) into one for each series."""
        return np.split(entries, np.cumsum(self._lengths)[:-1])

    def sum_of_squares(self, predictions: Array) -> float:
        """Return the unweighted sum of the squared differences from `predictions`."""
        return float(np.sum((predictions - self.values) ** 2))

    def variation(self, sigmas: Array) -> float:
        """Return the sum of squares, in units of `sigmas`, that the best constant for each column leaves."""
        weights = sigmas**-2
        means = np.bincount(self.columns, weights * self.values) / np.bincount(self.columns, weights)
        return float(np.sum(weights * (self.values - means[self.columns]) ** 2))
