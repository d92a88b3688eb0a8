"""The linearised uncertainty of an optimum: standard errors, intervals and correlations."""

from functools import cached_property

import numpy as np
from scipy import special

from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.findings import Estimate, Goodness, Statistics
from symode.training.fit.inference.goodness import goodness_of

# A direction is flat if a unit step along it changes the predictions by less than one of these shares: of the data's
# size, of what the strongest direction does (which is rounding), or of the noise.
_FLAT_BESIDE_DATA = 1e-8
_FLAT_BESIDE_STRONGEST = 1e-14
_FLAT_BESIDE_NOISE = 3e-2
# An unknown is not determined if it has more than this share in a flat direction.
_INVOLVED = 1e-2
# A surplus condition counts as a measurement to this share of its size.
_HELD = 1e-5


def _information_root(optimum: Iterate) -> Array:
    """Return the weighted Jacobian, (rows, unknowns), less what a change in the estimated noise levels can undo."""
    problem = optimum.problem
    squares = optimum.squares
    jacobian = optimum.weighted_jacobian.copy()
    for index, factor in enumerate(problem.objective.data):
        if factor.has_level and factor.scale_varies:
            by_level = np.where(squares.owners == index, squares.by_log_scale, 0.0)
            jacobian -= np.outer(by_level, by_level @ jacobian) / (by_level @ by_level or 1.0)
    if count := len(problem.observed.condition_rows):
        jacobian[-count:] *= max(1.0, problem.slack / _HELD)
    return jacobian


class Uncertainty:
    """The covariance s² (JᵀJ)⁻¹ at an optimum, where JᵀJ is the Fisher information with that of the priors.

    Unknowns on a bound are held there, and flat directions are set apart.
    """

    def __init__(self, optimum: Iterate) -> None:
        self.optimum = optimum
        self.problem = problem = optimum.problem
        # The names of the unknowns that the user declared, which come before the weights of learned terms.
        self.names = [unknown.name for unknown in problem.unknowns.listed[: problem.declared_count]]
        self.at_bound = problem.on_bound(optimum.unknowns)

        free = ~self.at_bound
        jacobian = _information_root(optimum)
        padded = np.vstack([(jacobian * optimum.transform.units)[:, free], np.zeros((free.sum(), free.sum()))])
        _, singular_values, free_directions = np.linalg.svd(np.linalg.qr(padded, "r"))
        directions = np.zeros((len(free), len(singular_values)))
        directions[free] = free_directions.T
        is_flat = singular_values <= self._flat_below(singular_values.max(initial=0.0))
        self.determined = np.linalg.norm(directions[:, is_flat], axis=1) < _INVOLVED

        directions *= optimum.transform.units[:, None]
        unscaled_root = directions[:, ~is_flat] / singular_values[~is_flat]
        # The number of directions that priors, conditions and the ridge determine, and not the data.
        is_penalty = optimum.squares.owners >= len(problem.objective.data)
        shrinkage = float(np.sum((jacobian[is_penalty] @ unscaled_root) ** 2))
        self._shrinkage_of_weights = float(np.sum((problem.ridge[:, None] * unscaled_root) ** 2))
        self.degrees_of_freedom = len(problem.observed) - (unscaled_root.shape[1] - shrinkage)
        self.chi_squared = float(np.sum(optimum.squares.standardised**2))
        # (unknowns, directions): times its transpose, the covariance.
        self.root = unscaled_root * np.sqrt(self.variance_factor)
        # The same with a unit step along each flat direction, so that a curve that the data leave free has a wide band.
        self.wide_root = np.hstack([self.root, directions[:, is_flat]])

    def _flat_below(self, largest_singular_value: float) -> float:
        noise = np.sqrt(np.mean(self.optimum.squares.standardised**2))
        return float(
            max(
                _FLAT_BESIDE_DATA * self.optimum.signal,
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
        if not self.problem.objective.estimates_spread:
            return 1.0
        return len(self.problem.observed) / self.degrees_of_freedom if self.has_freedom else np.nan

    @cached_property
    def quantile(self) -> float:
        """The half-width of a 95% interval, in standard errors: by Student's t if the noise is estimated."""
        is_estimated = self.problem.objective.estimates_spread and self.has_freedom
        return float(special.stdtrit(self.degrees_of_freedom if is_estimated else np.inf, 0.975))

    @property
    def rejected_rise(self) -> float:
        """The rise in the deviance that a test at 95% rejects. With an estimated level of noise, it is the F test."""
        if not self.problem.objective.estimates_spread:
            return self.quantile**2
        return float(len(self.problem.observed) * np.log1p(self.quantile**2 / self.degrees_of_freedom))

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
            low = max(value - self.quantile * error, float(self.problem.low[index]))
            high = min(value + self.quantile * error, float(self.problem.high[index]))
            estimates[name] = Estimate(
                value,
                stderr=error if is_known else None,
                ci95=(low, high) if is_known else None,
                identifiable=bool(self.determined[index]),
                at_bound=bool(self.at_bound[index]),
            )
        return estimates

    def statistics(self) -> Statistics:
        return Statistics(self._correlation(), self.degrees_of_freedom, self.quantile, self.root.shape[1])

    def goodness(self) -> Goodness:
        """Count every unknown, determined or not. A weight of a learned term counts as far as it is not shrunk."""
        return goodness_of(self.optimum, len(self.optimum.unknowns) - self._shrinkage_of_weights, self.variance_factor)

    def _correlation(self) -> dict[str, dict[str, float]]:
        normalised = (self.root / self.standard_errors[:, None])[: len(self.names)]
        rows = np.clip(normalised @ normalised.T, -1, 1).tolist()
        return {name: dict(zip(self.names, row, strict=True)) for name, row in zip(self.names, rows, strict=True)}
