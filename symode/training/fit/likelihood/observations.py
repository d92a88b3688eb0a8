"""The observations of all experiments as flat arrays, and the order of the predictions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symode.system.records import Array, Experiment
from symode.training.arrays import Indices


class Observations:
    """Each array has an entry for every observation, in the order of experiment, then series, then time.

    The *predictions* are the mean of each observation, then the scale of each whose noise has a formula, and then the
    misses of the surplus conditions, of which each experiment has `conditions`.
    """

    def __init__(self, experiments: Sequence[Experiment], conditions: int = 0) -> None:
        self.series = [series for experiment in experiments for series in experiment.series]
        self._lengths = [len(series.times) for series in self.series]
        self.times: Array = np.concatenate([series.times for series in self.series])
        # For a censored cell, its limit.
        self.values: Array = np.concatenate([series.values for series in self.series])
        self.censoring = self._joined([series.censoring for series in self.series], 0.0)
        # What a column `_sd` states, and NaN elsewhere.
        self.stated_scales = self._joined([series.noise for series in self.series], np.nan)
        # The names of the table's columns, and each observation's index among them.
        self.names = list(dict.fromkeys(series.name for series in self.series))
        self.columns: Indices = np.repeat([self.names.index(series.name) for series in self.series], self._lengths)
        # The root mean square of each observation's column. A column of zeros has that of the largest.
        mean_squares = np.bincount(self.columns, self.values**2) / np.bincount(self.columns)
        mean_squares[mean_squares == 0] = mean_squares.max() or 1.0
        self.magnitudes: Array = np.sqrt(mean_squares)[self.columns]

        has_formula = np.repeat([series.scale is not None for series in self.series], self._lengths)
        # Where an observation's scale is among the predictions, if it is one.
        self.scale_rows: Indices = len(self) + has_formula.cumsum() - 1
        self.condition_rows: Indices = len(self) + has_formula.sum() + np.arange(conditions * len(experiments))
        self.prediction_count = len(self) + int(has_formula.sum()) + len(self.condition_rows)
        # The experiment of each prediction.
        owners = np.repeat(np.arange(len(experiments)), [sum(len(s.times) for s in own.series) for own in experiments])
        self.owners = np.concatenate([owners, owners[has_formula], np.arange(len(experiments)).repeat(conditions)])
        self._by_experiment = self.owners.argsort(kind="stable")

    def __len__(self) -> int:
        return len(self.values)

    def _joined(self, parts: Sequence[Array | None], missing: float) -> Array:
        pairs = zip(parts, self._lengths, strict=True)
        return np.concatenate([np.full(length, missing) if part is None else part for part, length in pairs])

    def in_order(self, by_experiment: Sequence[Array]) -> Array:
        """Join the predictions of single experiments, or rows that go with them, into (predictions, ...)."""
        joined = np.concatenate(by_experiment)
        ordered = np.empty_like(joined)
        ordered[self._by_experiment] = joined
        return ordered

    def by_series(self, entries: NDArray[Any]) -> list[NDArray[Any]]:
        """Split an array (observations,), or the means among the predictions, into one for each series."""
        return np.split(entries[: len(self)], np.cumsum(self._lengths)[:-1])

    @cached_property
    def smallest(self) -> Array:
        """The least magnitude in each observation's column, apart from zeros."""
        smallest = np.full(len(self.names), np.inf)
        np.minimum.at(smallest, self.columns, np.where(self.values != 0, np.abs(self.values), self.magnitudes))
        return np.asarray(smallest[self.columns])

    def misses(self, predictions: Array) -> Array:
        """Return each mean less its observation. Of a censored cell, only what lies beyond its limit is a miss."""
        differences = predictions[: len(self)] - self.values
        return np.where(differences * self.censoring > 0, 0.0, differences)

    def sum_of_squares(self, predictions: Array) -> float:
        """Return the unweighted sum of the squared misses."""
        return float(np.sum(self.misses(predictions) ** 2))

    def variation(self, sigmas: Array) -> float:
        """Return the sum of squares, in units of `sigmas`, that the best constant for each column leaves."""
        weights = sigmas**-2
        means = np.bincount(self.columns, weights * self.values) / np.bincount(self.columns, weights)
        return float(np.sum(weights * (self.values - np.nan_to_num(means)[self.columns]) ** 2))
