"""The distributions of noise and of priors.

Each has a `mean`, which for a logarithmic one is its median, and a `scale`. All arguments are arrays that broadcast.
To add one, derive a class from `Distribution`, list it in `DISTRIBUTIONS`, and name it in `system.distributions`.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from symode.system.records import Array

_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
# A smaller expected count weighs as much as this one, since a variance of zero would take all the weight.
_LEAST_COUNT = 1e-9


class Distribution(ABC):
    """What Fisher scoring needs to know of a distribution. `nll` is minus the logarithm of its density."""

    @abstractmethod
    def nll(self, values: Array, mean: Array, scale: Array) -> Array:
        """Return minus the logarithm of the density, or of the probability. It is not finite outside the domain."""

    @abstractmethod
    def tail(self, limits: Array, sides: Array, mean: Array, scale: Array) -> Array:
        """Return the same for a value below its limit where the side is -1, and above it where the side is 1."""

    @abstractmethod
    def sigmas(self, mean: Array, scale: Array) -> Array:
        """Return 1 over the root of the Fisher information about the mean. For most, that is the standard deviation."""

    def residuals(self, values: Array, mean: Array, scale: Array) -> Array:
        """Return the derivative of `nll` by the mean, times the sigma."""
        return (mean - values) / self.sigmas(mean, scale)

    def kinks(self, values: Array, mean: Array, scale: Array) -> Array:
        """If `nll` depends on the mean as an absolute value does, return what is inside that. Otherwise NaN."""
        return np.full(len(mean), np.nan)

    @abstractmethod
    def by_log_scale(self, values: Array, mean: Array, scale: Array) -> tuple[Array, Array | float]:
        """Return the derivative of `nll` by the logarithm of the scale, and the Fisher information about that."""

    def best_factor(self, values: Array, mean: Array, scale: Array) -> float | None:
        """Return the factor on all scales that makes the values most likely, if there is a formula for it."""
        return None


class Normal(Distribution):
    def nll(self, values: Array, mean: Array, scale: Array) -> Array:
        return np.asarray(self.residuals(values, mean, scale) ** 2 / 2 + np.log(scale) + _LOG_ROOT_TWO_PI)

    def tail(self, limits: Array, sides: Array, mean: Array, scale: Array) -> Array:
        positive_scale = np.where(scale > 0, scale, np.nan)
        return np.asarray(-special.log_ndtr(sides * self.residuals(limits, mean, positive_scale)))

    def sigmas(self, mean: Array, scale: Array) -> Array:
        return scale

    def by_log_scale(self, values: Array, mean: Array, scale: Array) -> tuple[Array, Array | float]:
        return 1 - self.residuals(values, mean, scale) ** 2, 2.0

    def best_factor(self, values: Array, mean: Array, scale: Array) -> float | None:
        return float(np.sqrt(np.mean(self.residuals(values, mean, scale) ** 2)))


class Laplace(Distribution):
    """It gives the least absolute deviations, which outliers hardly move."""

    def kinks(self, values: Array, mean: Array, scale: Array) -> Array:
        return (mean - values) / scale

    def nll(self, values: Array, mean: Array, scale: Array) -> Array:
        return np.asarray(np.abs(mean - values) / scale + np.log(2 * scale))

    def tail(self, limits: Array, sides: Array, mean: Array, scale: Array) -> Array:
        inside = sides * (mean - limits) / np.where(scale > 0, scale, np.nan)
        return np.where(inside > 0, -np.log1p(-np.exp(-np.abs(inside)) / 2), np.log(2) - inside)

    def sigmas(self, mean: Array, scale: Array) -> Array:
        return scale

    def residuals(self, values: Array, mean: Array, scale: Array) -> Array:
        return np.asarray(np.sign(mean - values))

    def by_log_scale(self, values: Array, mean: Array, scale: Array) -> tuple[Array, Array | float]:
        return 1 - np.abs(mean - values) / scale, 1.0

    def best_factor(self, values: Array, mean: Array, scale: Array) -> float | None:
        return float(np.mean(np.abs(mean - values) / scale))


class Logarithmic(Distribution):
    """The natural logarithm of a value has the distribution `inner` about that of the mean."""

    def __init__(self, inner: Distribution) -> None:
        self.inner = inner

    def nll(self, values: Array, mean: Array, scale: Array) -> Array:
        return np.asarray(self.inner.nll(np.log(values), np.log(mean), scale) + np.log(values))

    def tail(self, limits: Array, sides: Array, mean: Array, scale: Array) -> Array:
        # A prediction of zero, as before a dose, is certain to be below any limit.
        return self.inner.tail(np.log(limits), sides, np.log(np.maximum(mean, np.finfo(float).tiny)), scale)

    def sigmas(self, mean: Array, scale: Array) -> Array:
        return scale * mean

    def residuals(self, values: Array, mean: Array, scale: Array) -> Array:
        return self.inner.residuals(np.log(values), np.log(mean), scale)

    def kinks(self, values: Array, mean: Array, scale: Array) -> Array:
        return self.inner.kinks(np.log(values), np.log(mean), scale)

    def by_log_scale(self, values: Array, mean: Array, scale: Array) -> tuple[Array, Array | float]:
        return self.inner.by_log_scale(np.log(values), np.log(mean), scale)

    def best_factor(self, values: Array, mean: Array, scale: Array) -> float | None:
        return self.inner.best_factor(np.log(values), np.log(mean), scale)


class Poisson(Distribution):
    """Counts whose variance is their mean. There is no scale. A negative mean, if only by rounding, counts as zero."""

    def nll(self, values: Array, mean: Array, scale: Array) -> Array:
        mean = np.maximum(mean, 0)
        return np.asarray(mean - special.xlogy(values, mean) + special.gammaln(values + 1))

    def tail(self, limits: Array, sides: Array, mean: Array, scale: Array) -> Array:
        mean = np.maximum(mean, 0)
        below = special.gammaincc(np.ceil(limits), mean)
        above = special.gammainc(np.floor(limits) + 1, mean)
        return np.asarray(-np.log(np.where(sides < 0, below, above)))

    def sigmas(self, mean: Array, scale: Array) -> Array:
        return np.where(mean < 0, np.inf, np.sqrt(np.maximum(self._variances(mean, scale), _LEAST_COUNT)))

    def by_log_scale(self, values: Array, mean: Array, scale: Array) -> tuple[Array, Array | float]:
        return np.zeros_like(mean), 0.0

    def _variances(self, mean: Array, scale: Array) -> Array:
        return mean


class NegativeBinomial(Poisson):
    """Counts with the variance mean + scale * mean². The scale is the overdispersion, and 1 over the "size"."""

    def nll(self, values: Array, mean: Array, scale: Array) -> Array:
        excess = scale * np.maximum(mean, 0)
        size = 1 / np.where(scale > 0, scale, np.nan)
        combinations = -special.betaln(size, values + 1) - np.log(size + values)
        return np.asarray((size + values) * np.log1p(excess) - special.xlogy(values, excess) - combinations)

    def tail(self, limits: Array, sides: Array, mean: Array, scale: Array) -> Array:
        excess = scale * np.maximum(mean, 0)
        below = special.betaincc(np.ceil(limits), 1 / scale, excess / (1 + excess))
        above = special.betainc(np.floor(limits) + 1, 1 / scale, excess / (1 + excess))
        return np.asarray(-np.log(np.where(sides < 0, below, above)))

    def by_log_scale(self, values: Array, mean: Array, scale: Array) -> tuple[Array, Array | float]:
        mean = np.maximum(mean, 0)
        excess = scale * mean
        size = 1 / scale
        slope = size * (special.digamma(size + values) - special.digamma(size) - np.log1p(excess))
        # The information has no closed form. This is that of a normal distribution with the same variance.
        return slope + (mean - values) / (1 + excess), (excess / (1 + excess)) ** 2 / 2

    def _variances(self, mean: Array, scale: Array) -> Array:
        return mean + scale * mean**2


DISTRIBUTIONS: dict[str, Distribution] = {
    "normal": Normal(),
    "lognormal": Logarithmic(Normal()),
    "laplace": Laplace(),
    "log_laplace": Logarithmic(Laplace()),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
}
