"""The linearised uncertainty of an optimum: standard errors, intervals, correlations and AIC."""

from functools import cached_property

import numpy as np
from scipy import special

from symode.system.records import Array
from symode.training.fit.findings import Estimate, Statistics
from symode.training.fit.iterate import Iterate

# A direction is flat if a unit step along it changes the predictions by less than one of these shares: of the data's
# size, of what the strongest direction does (which is rounding), or of the noise.
_FLAT_BESIDE_DATA = 1e-8
_FLAT_BESIDE_STRONGEST = 1e-14
_FLAT_BESIDE_NOISE = 1e-2
# An unknown is not determined if it has more than this share in a flat direction.
_INVOLVED = 1e-2


class Uncertainty:
    """The covariance s² (JᵀJ)⁻¹ at an optimum. Unknowns on a bound are held there, and flat directions set apart."""

    def __init__(self, optimum: Iterate) -> None:
        self.optimum = optimum = optimum.reweighted()
        self.problem = problem = optimum.problem
        # The names of the unknowns that the user declared, which come before the weights of learned terms.
        self.names = [unknown.name for unknown in problem.model.system.unknowns[: problem.declared_count]]
        self.at_bound = problem.on_bound(optimum.unknowns)

        free = ~self.at_bound
        _, singular_values, free_directions = np.linalg.svd(optimum.reduced_jacobian[:, free], full_matrices=False)
        directions = np.zeros((len(free), len(singular_values)))
        directions[free] = free_directions.T
        is_flat = singular_values <= self._flat_below(singular_values.max(initial=0.0))
        self.determined = np.linalg.norm(directions[:, is_flat], axis=1) < _INVOLVED

        directions *= optimum.transform.units[:, None]
        unscaled_root = directions[:, ~is_flat] / singular_values[~is_flat]
        # What the ridge, and not the data, determines of the weights of learned terms.
        self._shrinkage = float(np.sum((problem.ridge[:, None] * unscaled_root) ** 2))
        self.degrees_of_freedom = len(problem.observed) - (unscaled_root.shape[1] - self._shrinkage)
        self.chi_squared = float(np.sum(optimum.residuals[: len(problem.observed)] ** 2))
        # (unknowns, directions): times its transpose, the covariance.
        self.root = unscaled_root * np.sqrt(self.variance_factor)
        # The same with a unit step along each flat direction, so that a curve that the data leave free has a wide band.
        self.wide_root = np.hstack([self.root, directions[:, is_flat]])

    def _flat_below(self, largest_singular_value: float) -> float:
        optimum = self.optimum
        data_size = np.linalg.norm(self.problem.noise.signal_sizes(optimum.predictions) / optimum.sigmas)
        noise = np.sqrt(optimum.cost / len(optimum.predictions))
        return float(
            max(
                _FLAT_BESIDE_DATA * data_size,
                _FLAT_BESIDE_STRONGEST * largest_singular_value,
                _FLAT_BESIDE_NOISE * noise,
            )
        )

    @property
    def has_freedom(self) -> bool:
        """Whether there are more observations than the unknowns take up. A ridge makes that count fractional."""
        return bool(self.degrees_of_freedom > 0.5)

    @property
    def variance_factor(self) -> float:
        """s² over the sigmas' squares, which maximum likelihood underestimates. NaN if the noise cannot be told."""
        if not self.problem.noise.level_count:
            return 1.0
        return len(self.problem.observed) / self.degrees_of_freedom if self.has_freedom else np.nan

    @cached_property
    def quantile(self) -> float:
        """The half-width of a 95% interval, in standard errors."""
        return float(special.stdtrit(self.degrees_of_freedom if self.has_freedom else np.inf, 0.975))

    @cached_property
    def standard_errors(self) -> Array:
        """NaN for an unknown that has none."""
        return np.where(self.determined & ~self.at_bound, np.linalg.norm(self.root, axis=1), np.nan)

    def estimates(self) -> dict[str, Estimate]:
        estimates = {}
        for index, name in enumerate(self.names):
            value = float(self.optimum.unknowns[index])
            error = float(self.standard_errors[index])
            is_known = np.isfinite(error)
            estimates[name] = Estimate(
                value,
                stderr=error if is_known else None,
                ci95=(value - self.quantile * error, value + self.quantile * error) if is_known else None,
                identifiable=bool(self.determined[index]),
                at_bound=bool(self.at_bound[index]),
            )
        return estimates

    def statistics(self) -> Statistics:
        noise = self.problem.noise
        return Statistics(
            correlation=self._correlation(),
            aic=self._aic() if np.isfinite(self.variance_factor) else None,
            observations=len(self.problem.observed),
            degrees_of_freedom=self.degrees_of_freedom,
            noise_model=noise.name,
            noise_levels=self._noise_levels(),
        )

    def _aic(self) -> float:
        """Count every unknown, determined or not, and every noise level. A weight counts as far as it is not shrunk."""
        noise = self.problem.noise
        count = len(self.optimum.unknowns) - self._shrinkage + noise.level_count
        return noise.deviance(self.optimum.predictions) + 2 * count

    def _correlation(self) -> dict[str, dict[str, float]]:
        normalised = (self.root / self.standard_errors[:, None])[: len(self.names)]
        rows = np.clip(normalised @ normalised.T, -1, 1).tolist()
        return {name: dict(zip(self.names, row, strict=True)) for name, row in zip(self.names, rows, strict=True)}

    def _noise_levels(self) -> dict[str, float]:
        observed = self.problem.observed
        optimum = self.optimum
        levels = np.sqrt(self.variance_factor) * optimum.sigmas / self.problem.noise.scales(optimum.predictions)
        first_rows = np.unique(observed.columns, return_index=True)[1]
        return {
            name: float(levels[row])
            for name, row in zip(observed.names, first_rows, strict=True)
            if np.isnan(observed.stated_sigmas[row])
        }
