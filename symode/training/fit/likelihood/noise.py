"""The factors that a problem's statements stand for: its noise, its priors, and its surplus conditions."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from symode.system.distributions import ADDITIVE, WITHOUT_SCALE
from symode.system.records import Array, Parameter, Series
from symode.training.arrays import Indices
from symode.training.fit.likelihood.distributions import DISTRIBUTIONS
from symode.training.fit.likelihood.factors import Factor
from symode.training.fit.likelihood.observations import Observations

# Before there is a fit, the noise is taken to be this share of the signal.
FIRST_LEVEL = 0.05
# While curves are still rough, noise that grows with the signal gives small values at most this many times the weight
# of typical ones.
_MAX_EMPHASIS = 30.0


def _is_unstated(series: Series) -> bool:
    """Say whether the problem is silent on the noise of a series, so that the option `noise` decides."""
    return not series.distribution and series.noise is None


def _sharing(series: Series, option: str) -> Hashable:
    """Return what the series of one factor have in common."""
    if _is_unstated(series) and option != "per-column":
        return None
    return series.name, series.noise is None


def data_factors(
    observed: Observations, option: str, of_noise: Collection[sp.Symbol] = (), free_scales: Collection[sp.Expr] = ()
) -> list[Factor]:
    """Make a factor for each column, or for the columns that share their level under the `option` for noise.

    `of_noise` are the unknowns that only the scales of noise hold. Each of the `free_scales` is replaced by a level.
    """
    groups: dict[Hashable, list[int]] = {}
    for index, series in enumerate(observed.series):
        key = (series.distribution, series.scale) if series.scale in free_scales else _sharing(series, option)
        groups.setdefault(key, []).append(index)
    rows_by_series = observed.by_series(np.arange(len(observed)))
    factors = []
    for indices in groups.values():
        rows = np.concatenate([rows_by_series[index] for index in indices])
        like = observed.series[indices[0]]
        if like.scale in free_scales:
            like = replace(like, scale=None)
        has_fitted_scale = like.scale is not None and not like.scale.free_symbols.isdisjoint(of_noise)
        factors.append(replace(_data_factor(observed, like, rows, option), has_fitted_scale=has_fitted_scale))
    return factors


def _data_factor(observed: Observations, like: Series, rows: Indices, option: str) -> Factor:
    name = like.distribution or "normal"
    is_relative = _is_unstated(like) and option == "relative"
    base = np.ones(len(rows))
    scale_rows = None
    if like.noise is not None:
        base = observed.stated_scales[rows]
    elif like.scale is not None:
        scale_rows = observed.scale_rows[rows]
    elif is_relative:
        # A prediction of zero would take all the weight.
        base = observed.smallest[rows] / 10
        scale_rows = rows
    return Factor(
        DISTRIBUTIONS[name],
        rows,
        observed.values[rows],
        base,
        has_level=like.noise is None and like.scale is None and name not in WITHOUT_SCALE,
        scale_rows=scale_rows,
        is_relative=is_relative,
        censoring=observed.censoring[rows],
        sizes=None if is_relative or name not in ADDITIVE else observed.magnitudes[rows],
    )


def weighted_squares(observed: Observations, sigmas: Array) -> Factor:
    """Make the factor of least squares with fixed weights, which takes a censored cell for its limit."""
    rows = np.arange(len(observed))
    return Factor(DISTRIBUTIONS["normal"], rows, observed.values, sigmas, has_level=True, sizes=observed.magnitudes)


def balanced_sigmas(observed: Observations, factors: Sequence[Factor]) -> Array:
    """Choose standard deviations that give every column a say, whatever its units, before there are predictions."""
    spreads = np.array([observed.values[observed.columns == k].std() for k in range(len(observed.names))])
    sigmas = np.clip(2 * spreads[observed.columns], observed.magnitudes / 10, observed.magnitudes)
    for factor in factors:
        if factor.sizes is None:
            typical = sigmas[factor.rows]
            sigmas[factor.rows] = np.clip(np.abs(factor.values), typical / _MAX_EMPHASIS, typical)
    return np.asarray(sigmas)


def prior_factors(unknowns: Sequence[Parameter], first_row: int) -> list[Factor]:
    """State each prior as one more observation of its unknown, whose outputs begin at `first_row`."""
    priors = {index: unknown.prior for index, unknown in enumerate(unknowns) if unknown.prior}
    factors = []
    for name in dict.fromkeys(prior.distribution for prior in priors.values()):
        indices = np.array([index for index, prior in priors.items() if prior.distribution == name])
        modes = np.array([priors[index].mode for index in indices])
        scales = np.array([priors[index].scale for index in indices])
        factors.append(Factor(DISTRIBUTIONS[name], first_row + indices, modes, scales))
    return factors


def ridge_factor(ridge: Array, first_row: int) -> Factor:
    """State a ridge (unknowns,) as a normal prior about zero, for the unknowns where it is positive."""
    indices = np.flatnonzero(ridge)
    return Factor(DISTRIBUTIONS["normal"], first_row + indices, np.zeros(len(indices)), 1 / ridge[indices])


def condition_factor(rows: Indices, slack: Array) -> Factor:
    """Charge the absolute miss of each condition, in units of its `slack`.

    This penalty is exact: once the slack is small enough, the optimum meets the conditions with no miss at all.
    """
    return Factor(DISTRIBUTIONS["laplace"], rows, np.zeros(len(rows)), slack)
