"""Noise models: how observations scatter about the predictions.

The rest of the fit sees noise only through `NoiseModel`. It minimises the squares of (prediction - observation) /
sigma with the sigmas held fixed, and asks for new sigmas until the optimum stays put (iteratively reweighted least
squares). To add a model, derive a class here and list it in `NOISE_MODELS` and among the choices of the option `noise`.
"""

from functools import cached_property

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.fit.observations import Observations

# No noise level is estimated below this share of the signal, where the solver's own error would set it.
_MIN_LEVEL = 1e-9
# Before there is a fit, the noise is taken to be this share of the signal.
FIRST_LEVEL = 0.05
# While curves are still rough, relative noise gives small values at most this many times the weight of typical ones.
_MAX_EMPHASIS = 30.0


class NoiseModel:
    """Gaussian noise with one level for all columns, which gives ordinary least squares.

    An observation's sigma is the level of its group times its scale, unless the data state it. Arrays have the shape
    (observations,).
    """

    name = "constant"

    def __init__(self, observed: Observations) -> None:
        self.observed = observed

    def groups(self) -> Indices:
        """Number the sets of observations that share a level."""
        return np.zeros_like(self.observed.columns)

    def scales(self, predictions: Array) -> Array:
        """Return what each sigma is in proportion to."""
        return np.ones(len(predictions))

    def signal_sizes(self, predictions: Array) -> Array:
        """Return the sizes beside which noise counts as large or small."""
        return self.observed.magnitudes

    @cached_property
    def level_count(self) -> int:
        """The number of levels that are estimated with the fit."""
        return len(np.unique(self.groups()[np.isnan(self.observed.stated_sigmas)]))

    @property
    def has_fixed_weights(self) -> bool:
        """Whether the ratios of the sigmas are the same for all predictions, so that no reweighting is needed."""
        any_stated = not np.isnan(self.observed.stated_sigmas).all()
        return self.level_count + any_stated == 1

    def sigmas(self, predictions: Array, min_level: float = _MIN_LEVEL) -> Array:
        """Estimate the standard deviations by maximum likelihood."""
        squares = (predictions - self.observed.values) ** 2 + (min_level * self.signal_sizes(predictions)) ** 2
        return self._pooled(squares, self.scales(predictions))

    def first_sigmas(self) -> Array:
        """Guess the standard deviations before there are predictions."""
        values = self.observed.values
        return self._pooled((FIRST_LEVEL * self.signal_sizes(values)) ** 2, self.scales(values))

    def rough_sigmas(self, predictions: Array) -> Array:
        """Choose the standard deviations to go on with from predictions that may be far off."""
        return self.sigmas(predictions)

    def balanced_sigmas(self) -> Array:
        """Choose standard deviations that give every column a say, whatever its units."""
        observed = self.observed
        spreads = np.array([observed.values[observed.columns == k].std() for k in range(len(observed.names))])
        return np.asarray(np.clip(2 * spreads[observed.columns], observed.magnitudes / 10, observed.magnitudes))

    def deviance(self, predictions: Array, min_level: float = _MIN_LEVEL) -> float:
        """Return minus twice the logarithm of the likelihood, at the levels that maximise it."""
        sigmas = self.sigmas(predictions, min_level)
        squares = (predictions - self.observed.values) ** 2
        is_estimated = np.isnan(self.observed.stated_sigmas)
        squares += is_estimated * (min_level * self.signal_sizes(predictions)) ** 2
        return float(np.sum(squares / sigmas**2 + np.log(2 * np.pi * sigmas**2)))

    def _pooled(self, squares: Array, scales: Array) -> Array:
        """Turn squared residuals into sigmas, by their mean in each group."""
        sigmas = self.observed.stated_sigmas.copy()
        is_estimated = np.isnan(sigmas)
        groups = self.groups()[is_estimated]
        totals = np.bincount(groups, (squares / scales**2)[is_estimated])
        sigmas[is_estimated] = np.sqrt(totals[groups] / np.bincount(groups)[groups]) * scales[is_estimated]
        return sigmas


class PerColumnNoise(NoiseModel):
    """Gaussian noise with a level for each column."""

    name = "per-column"

    def groups(self) -> Indices:
        return self.observed.columns


class RelativeNoise(NoiseModel):
    """Gaussian noise that is one share of the prediction."""

    name = "relative"

    @cached_property
    def _min_scales(self) -> Array:
        """A tenth of the column's smallest observation, since a prediction of zero would take all the weight."""
        observed = self.observed
        sizes = np.where(observed.values != 0, np.abs(observed.values), observed.magnitudes)
        smallest = np.full(len(observed.names), np.inf)
        np.minimum.at(smallest, observed.columns, sizes)
        return np.asarray(smallest[observed.columns] / 10)

    def scales(self, predictions: Array) -> Array:
        return np.asarray(np.maximum(np.abs(predictions), self._min_scales))

    def signal_sizes(self, predictions: Array) -> Array:
        return self.scales(predictions)

    @property
    def has_fixed_weights(self) -> bool:
        return not self.level_count

    def rough_sigmas(self, predictions: Array) -> Array:
        return self.first_sigmas()

    def balanced_sigmas(self) -> Array:
        typical = super().balanced_sigmas()
        return np.asarray(np.clip(np.abs(self.observed.values), typical / _MAX_EMPHASIS, typical))


NOISE_MODELS = {model.name: model for model in (NoiseModel, PerColumnNoise, RelativeNoise)}
