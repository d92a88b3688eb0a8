"""One factor of the likelihood, or of the prior, and its approximation by a sum of squares.

A factor reads *outputs*: the predictions, and then the unknowns. About some outputs, its negative logarithm is replaced
by half a sum of squares with the same gradient, whose curvature is the Fisher information. A Gauss-Newton step on
those squares is a step of Fisher scoring, so every distribution goes through the same descent.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.fit.likelihood.distributions import Distribution

# A level without a formula is sought between these multiples of the one that would make the sigmas the signal's size.
_LEVEL_RANGE = (1e-9, 1e3)
# The step of the differences for a censored cell, in its sigmas and in the logarithm of its scale.
_STEP = 1e-3
# A tail whose logarithm is straight still gets this curvature, times its slope, so that a step stays finite.
_LEAST_CURVATURE = 0.1


class Squares(NamedTuple):
    """Residuals, each of which changes with one mean and with the logarithm of its scale. The shapes are (rows,)."""

    residuals: Array
    # Which of the factor's values each row belongs to.
    cells: Indices
    by_mean: Array
    by_log_scale: Array
    # Where the row stands for an absolute value and not a square, what is inside it. NaN elsewhere.
    kinks: Array


@dataclass(frozen=True, eq=False)
class Factor:
    """Independent `values` with one distribution about the outputs `rows`. The arrays have the shape (values,).

    A value's scale is the `level` times `base`, or times the output in `scale_rows`. The level is 1 unless
    `has_level`, and is then the most likely one. Methods take `outputs` of the shape (outputs,), or (..., outputs) too
    if they are given the level.
    """

    distribution: Distribution
    rows: Indices
    values: Array
    base: Array
    has_level: bool = False
    scale_rows: Indices | None = None
    # With `scale_rows`: whether there are unknowns that serve only to set the scales.
    has_fitted_scale: bool = False
    # With `scale_rows`: whether it is the output's magnitude that counts, and no less than `base`.
    is_relative: bool = False
    # -1 where the value is only known to be below its entry, 1 where above, and 0 elsewhere.
    censoring: Array | None = None
    # The size of the signal, beside which a level counts as large or small. Without it, that of the means.
    sizes: Array | None = None

    @cached_property
    def _censored(self) -> Indices:
        return np.flatnonzero(() if self.censoring is None else self.censoring)

    @property
    def scale_varies(self) -> bool:
        """Whether the scales have to move together with the means, and so have rows of their own."""
        return self.scale_rows is not None or (self.has_level and len(self._censored) > 0)

    def scales(self, outputs: Array, level: Array | float) -> Array:
        if self.scale_rows is None:
            return np.asarray(level * self.base)
        predicted = outputs[..., self.scale_rows]
        return np.asarray(level * (np.maximum(np.abs(predicted), self.base) if self.is_relative else predicted))

    def signal_sizes(self, outputs: Array) -> Array:
        return np.abs(outputs[self.rows]) if self.sizes is None else self.sizes

    def nll(self, outputs: Array, level: Array | float) -> Array:
        """Return minus the logarithm of the density of each value, (..., values)."""
        mean = outputs[..., self.rows]
        scale = np.broadcast_to(self.scales(outputs, level), mean.shape)
        nll = self.distribution.nll(self.values, mean, scale)
        if len(cells := self._censored):
            nll[..., cells] = self._tails(mean[..., cells], scale[..., cells])
        return nll

    def level(self, outputs: Array, min_share: float) -> float:
        """Find the most likely level, but none that makes the sigmas less than a share of the signal."""
        if not self.has_level:
            return 1.0
        mean = outputs[self.rows]
        unit_scale = self.scales(outputs, 1.0)
        shares = self.signal_sizes(outputs) / self.distribution.sigmas(mean, unit_scale)
        as_large_as_signal = float(np.sqrt(np.mean(np.nan_to_num(shares, nan=1.0) ** 2)))
        level = None if len(self._censored) else self.distribution.best_factor(self.values, mean, unit_scale)
        if level is None:
            level = self._searched_level(outputs, as_large_as_signal)
        return max(level, min_share * as_large_as_signal)

    def _searched_level(self, outputs: Array, typical: float) -> float:
        def total(logarithm: float) -> float:
            return float(np.nan_to_num(self.nll(outputs, typical * np.exp(logarithm)).sum(), nan=np.inf))

        found = optimize.minimize_scalar(total, bounds=np.log(_LEVEL_RANGE), method="bounded", options={"xatol": 1e-7})
        return float(typical * np.exp(found.x))

    def squares(self, outputs: Array, level: float) -> Squares:
        """Return a row for each mean and then, if the scales vary, a row for each scale."""
        distribution = self.distribution
        mean = outputs[self.rows]
        scale = self.scales(outputs, level)
        cells = np.arange(len(mean))
        residuals = distribution.residuals(self.values, mean, scale)
        by_mean = 1 / distribution.sigmas(mean, scale)
        by_log_scale = np.zeros(len(mean))
        kinks = distribution.kinks(self.values, mean, scale)
        if len(censored := self._censored):
            rows = self._censored_rows(mean[censored], scale[censored])
            residuals[censored], by_mean[censored], by_log_scale[censored] = rows
            kinks[censored] = np.nan
        of_means = Squares(residuals, cells, by_mean, by_log_scale, kinks)
        if not self.scale_varies:
            return of_means

        exact = np.delete(cells, censored)
        slopes, information = distribution.by_log_scale(self.values[exact], mean[exact], scale[exact])
        roots = np.sqrt(information + np.full(len(exact), TINY))
        of_scales = Squares(slopes / roots, exact, np.zeros(len(exact)), roots, np.full(len(exact), np.nan))
        return Squares._make(np.concatenate(pair) for pair in zip(of_means, of_scales, strict=True))

    def log_scale_slopes(self, outputs: Array) -> Array:
        """Return the derivative of each scale's logarithm by its output in `scale_rows`."""
        if self.scale_rows is None:
            return np.zeros(len(self.rows))
        predicted = outputs[self.scale_rows]
        return np.where(self.is_relative & (np.abs(predicted) <= self.base), 0.0, 1 / predicted)

    def _tails(self, mean: Array, scale: Array) -> Array:
        assert self.censoring is not None
        return self.distribution.tail(self.values[self._censored], self.censoring[self._censored], mean, scale)

    def _censored_rows(self, mean: Array, scale: Array) -> tuple[Array, Array, Array]:
        """Return the residuals and the two derivatives of the censored cells, from differences of their tails."""
        sigmas = self.distribution.sigmas(mean, scale)
        # A mean outside the distribution's domain counts as being on its edge, and a small change does nothing.
        sigmas = np.where(np.isfinite(sigmas) & (sigmas > 0), sigmas, 0.0)
        behind, here, ahead = (self._tails(mean + shift * sigmas, scale) for shift in (-_STEP, 0.0, _STEP))
        slopes = (ahead - behind) / (2 * _STEP)
        curvatures = (ahead - 2 * here + behind) / _STEP**2
        roots = np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE * np.abs(slopes)) + TINY)
        residuals = slopes / roots
        narrower, wider = (self._tails(mean, scale * np.exp(shift)) for shift in (-_STEP, _STEP))
        by_log_scale = np.where(residuals != 0, (wider - narrower) / (2 * _STEP) / residuals, 0.0)
        return residuals, np.where(sigmas > 0, roots / sigmas, 0.0), by_log_scale
