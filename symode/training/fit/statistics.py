"""What a scientist reports of an optimum: standard errors, intervals, correlations, AIC, and what is amiss."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from symode.system.records import Array
from symode.training.fit import noise
from symode.training.fit.points import Point
from symode.training.fit.study import FitProblem

# A direction is flat if a unit along it changes the predictions by less than this share of the data's size, or of what
# the strongest direction does (rounding), or by less than this share of the noise.
_FLAT, _ROUNDING, _HOPELESS = 1e-8, 1e-14, 1e-2
# An unknown is not determined if it has more than this share in a flat direction.
_INVOLVED = 1e-2
# The model plainly does not fit if neighbouring residuals correlate by this much, this many times beyond chance ...
_CORRELATED, _BEYOND_CHANCE = 0.6, 3.0
# ... or if stated noise levels would give so large a sum of squares less often than this.
_UNLIKELY = 1e-4


def sum_of_squares(study: FitProblem, predictions: Array | None) -> float | None:
    return None if predictions is None else float(np.sum((predictions - study.values) ** 2))


def bare_entries(study: FitProblem, unknowns: Array, predictions: Array | None) -> dict[str, Any]:
    """The report's entries for values that are no optimum, and so have no statistics."""
    parameters = {
        unknown.name: {
            "value": value,
            "stderr": None,
            "ci95": None,
            "identifiable": None,
            "at_bound": not unknown.low < value < unknown.high,
        }
        for unknown, value in zip(study.model.system.unknowns, unknowns.tolist(), strict=False)
    }
    return {"parameters": parameters, "sse": sum_of_squares(study, predictions)}


class Uncertainty:
    """The linearised covariance at an optimum. Unknowns on a bound are held there."""

    def __init__(self, point: Point) -> None:
        study = point.study
        self.point = point = point.reweighted()
        self.at_bound = (point.unknowns <= study.low) | (point.unknowns >= study.high)
        free, units = ~self.at_bound, point.chart.units
        _, strengths, directions = np.linalg.svd((point.factor[:, :-1] * units)[:, free], full_matrices=False)
        size = np.linalg.norm(study.magnitudes / point.deviations)
        if study.noise == "relative":
            size = np.linalg.norm(study.values / point.deviations)
        level = np.sqrt(point.cost / len(study.values))
        flat = strengths <= max(_FLAT * size, _ROUNDING * strengths.max(initial=0.0), _HOPELESS * level)
        self.determined = np.ones(len(free), bool)
        self.determined[free] = np.linalg.norm(directions[flat], axis=0) < _INVOLVED

        root = np.zeros((len(free), np.count_nonzero(~flat)))
        root[free] = units[free, None] * directions[~flat].T / strengths[~flat]
        # The number of unknowns that the data determine; a ridge makes it fractional.
        self.effective = root.shape[1] - float(np.sum((study.ridge[:, None] * root) ** 2))
        self.levels = int(np.count_nonzero(np.unique(noise.groups(study)) >= 0))
        self.freedom = len(study.values) - self.effective
        self.misfit = float(np.sum(point.residuals[: len(study.values)] ** 2))
        # Maximum likelihood divides by the count of cells, and s² by the degrees of freedom.
        self.variance = 1.0 if not self.levels else len(study.values) / self.freedom if self.freedom > 0.5 else np.nan
        # (unknowns, directions): times its transpose, the covariance.
        self.root = root * np.sqrt(self.variance)
        # The same with a unit along each flat direction, so that a curve which the data leave free gets a wide band.
        loose = np.zeros((len(free), np.count_nonzero(flat)))
        loose[free] = units[free, None] * directions[flat].T
        self.wide_root = np.hstack([self.root, loose])

    @cached_property
    def quantile(self) -> float:
        """The half-width of a 95% interval, in standard errors."""
        return float(special.stdtrit(self.freedom if self.freedom > 0.5 else np.inf, 0.975))

    @cached_property
    def errors(self) -> Array:
        """NaN for an unknown that has no standard error."""
        return np.where(self.determined & ~self.at_bound, np.linalg.norm(self.root, axis=1), np.nan)

    def entries(self, count: int) -> dict[str, Any]:
        """The report's entries, for the first `count` unknowns."""
        point, study = self.point, self.point.study
        names = [unknown.name for unknown in study.model.system.unknowns[:count]]
        parameters = {
            name: {
                "value": float(value),
                "stderr": float(error) if np.isfinite(error) else None,
                "ci95": [value - self.quantile * error, value + self.quantile * error] if np.isfinite(error) else None,
                "identifiable": bool(determined),
                "at_bound": bool(at_bound),
            }
            for name, value, error, determined, at_bound in zip(
                names, point.unknowns.tolist(), self.errors.tolist(), self.determined, self.at_bound, strict=False
            )
        }
        aic = noise.deviance(study, point.predictions) + 2 * (self.effective + self.levels)
        unit = (self.root / self.errors[:, None])[:count]
        levels = np.sqrt(self.variance) * point.deviations / noise.proportions(study, point.predictions)
        return {
            "parameters": parameters,
            "correlation": {
                a: dict(zip(names, row, strict=True))
                for a, row in zip(names, np.clip(unit @ unit.T, -1, 1).tolist(), strict=True)
            },
            "sse": sum_of_squares(study, point.predictions),
            "aic": aic if np.isfinite(self.variance) else None,
            "observations": len(study.values),
            "degrees_of_freedom": self.freedom,
            "noise": {
                "model": study.noise,
                "levels": {
                    name: float(levels[study.columns == k][0])
                    for k, name in enumerate(study.names)
                    if np.isnan(study.known_noise[study.columns == k][0])
                },
            },
        }

    def warnings(self, count: int) -> list[str]:
        point, study, found = self.point, self.point.study, []
        unknowns = study.model.system.unknowns[:count]
        if loose := [unknown.name for unknown, fixed in zip(unknowns, self.determined, strict=False) if not fixed]:
            found.append(
                f"the data cannot determine {', '.join(loose)}: other values fit as well. "
                f"Give {'one of them' if len(loose) > 1 else 'it'} a value, or observe more."
            )
        for unknown, value, at_bound in zip(unknowns, point.unknowns, self.at_bound, strict=False):
            if at_bound:
                found.append(
                    f"{unknown.name} ends on its bound of {value:g}; the other standard errors take it as fixed there."
                )
        if np.isnan(self.variance):
            found.append(
                "there are no more observations than unknowns, so the noise and the standard errors are not known."
            )
        return found + self.misfits()

    def misfits(self) -> list[str]:
        """Plain signs that the model is not what made the data."""
        study = self.point.study
        correlations, scores, _, drowned = noise.Pattern.of(study, self.point.predictions)
        if drowned and self.levels:
            return [
                f"the data of {', '.join(drowned)} are smaller than the noise of the other columns, and have next to "
                "no say in the fit. If they are more precise than that, use noise = per-column or relative."
            ]
        advice = "The intervals are too narrow; look at the residuals in the plot."
        patterned = (correlations > _CORRELATED) & (scores > _BEYOND_CHANCE)
        if patterned.any():
            names = ", ".join(name for name, bad in zip(study.names, patterned, strict=True) if bad)
            return [
                f"the model does not fit the data: the residuals of {names} follow a pattern (neighbours correlate "
                f"by {correlations[patterned].max():.2f}), which independent noise would not. {advice}"
            ]
        if not self.levels and self.freedom > 0.5 and special.chdtrc(self.freedom, self.misfit) < _UNLIKELY:
            ratio = np.sqrt(self.misfit / self.freedom)
            return [f"the model does not fit the data: the residuals are {ratio:.3g} times the stated noise. {advice}"]
        return []
