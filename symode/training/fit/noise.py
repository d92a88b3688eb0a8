"""The noise models, and the test of whether residuals look like noise."""

from typing import NamedTuple, Self

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.fit.study import FitProblem

# No noise level is estimated below this share of its column's size, where the solver's own error would set it.
_QUIETEST = 1e-9
# A miss below this share of its column is the error of the solver or of a table: it has a pattern, but is no misfit.
_EXACT = 1e-4
# While curves are still rough, relative noise gives small values at most this many times the weight of typical ones.
_MOST_EMPHASIS = 30.0
# Before there is a fit, the noise is taken to be this share of the data.
_GUESS = 0.05


def proportions(study: FitProblem, predictions: Array) -> Array:
    """What the noise of cells without an `_sd` is in proportion to."""
    if study.noise != "relative":
        return np.ones(len(predictions))
    # A prediction of zero would take all the weight, so none counts as far smaller than every observation.
    least = np.full(len(study.names), np.inf)
    np.minimum.at(least, study.columns, np.where(study.values != 0, np.abs(study.values), study.magnitudes))
    return np.asarray(np.maximum(np.abs(predictions), least[study.columns] / 10))


def groups(study: FitProblem) -> Indices:
    """For each cell, which of the estimated noise levels it has; -1 where its noise is known."""
    own = study.columns if study.noise == "per-column" else 0 * study.columns
    return np.where(np.isnan(study.known_noise), own, -1)


def is_fixed(study: FitProblem) -> bool:
    """Whether the cells' weights, relative to each other, do not depend on the fit."""
    kinds = np.unique(groups(study))
    return len(kinds) == 1 and (kinds[0] < 0 or study.noise != "relative")


def deviations(study: FitProblem, predictions: Array | None = None) -> Array:
    """Each cell's noise by maximum likelihood; before there are predictions, a guess from the size of the data."""
    pattern = proportions(study, study.values if predictions is None else predictions)
    misses = _GUESS * study.magnitudes if predictions is None else predictions - study.values
    if predictions is None and study.noise == "relative":
        misses = _GUESS * pattern
    squares = (misses**2 + (_QUIETEST * (pattern if study.noise == "relative" else study.magnitudes)) ** 2) / pattern**2
    group = groups(study) + 1
    levels = np.sqrt(np.bincount(group, squares) / np.maximum(np.bincount(group), 1))
    return np.where(group > 0, levels[group] * pattern, study.known_noise)


def deviance(study: FitProblem, predictions: Array) -> float:
    """Minus twice the logarithm of the Gaussian likelihood."""
    noise = deviations(study, predictions)
    return float(np.sum(((predictions - study.values) / noise) ** 2 + np.log(2 * np.pi * noise**2)))


def balanced(study: FitProblem) -> Array:
    """Sizes for the cells' residuals that give every column a say, whatever its units."""
    spreads = np.array([study.values[study.columns == k].std() for k in range(len(study.names))])[study.columns]
    sizes = np.maximum(study.magnitudes / 10, np.minimum(2 * spreads, study.magnitudes))
    if study.noise == "relative":
        sizes = np.clip(np.abs(study.values), sizes / _MOST_EMPHASIS, sizes)
    return np.asarray(sizes)


class Pattern(NamedTuple):
    """How far residuals are from noise. The arrays are by column, and zero for one that has no say in the fit."""

    # The correlation of neighbouring residuals, and the same in units of what chance gives.
    correlations: Array
    scores: Array
    # The share of the data's variance that the fit leaves unexplained.
    unexplained: float
    # The columns that are so small beside the noise of the others that they have no say.
    drowned: list[str]

    @classmethod
    def of(cls, study: FitProblem, predictions: Array) -> Self:
        noise = deviations(study, predictions)
        residuals, variance, drowned = (predictions - study.values) / noise, 0.0, []
        correlations, scores = np.zeros((2, len(study.names)))
        for k, name in enumerate(study.names):
            cells = study.columns == k
            values, size = study.values[cells], study.magnitudes[cells][0]
            variance += np.sum(((values - np.average(values, weights=noise[cells] ** -2)) / noise[cells]) ** 2)
            if size < noise[cells].min() and size < study.magnitudes.max() / 10:
                drowned.append(name)
            elif np.abs(predictions[cells] - values).max() > max(_EXACT, 10 * study.tol) * size:
                own = [r for r, s in zip(study.by_series(residuals), study.series, strict=True) if s.name == name]
                products = np.concatenate([r[1:] * r[:-1] for r in own])
                correlations[k] = products.sum() / np.sum(residuals[cells] ** 2)
                scores[k] = products.sum() / (np.linalg.norm(products) or 1.0)
        return cls(correlations, scores, float(residuals @ residuals / (variance or np.inf)), drowned)
