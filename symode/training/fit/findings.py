"""What a fit finds out besides its curves, and the entries that this makes in the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from symode.compiler.passes.terms import Layer
from symode.system.records import Array

# A learned function of one argument is tabulated at this many points.
_TABLE_POINTS = 21


@dataclass(frozen=True)
class Estimate:
    """The value of one unknown. What could not be found out about it is None."""

    value: float
    stderr: float | None = None
    ci95: tuple[float, float] | None = None
    identifiable: bool | None = None
    at_bound: bool = False


@dataclass(frozen=True)
class Statistics:
    """What is known of an optimum as a whole."""

    # By two names of unknowns.
    correlation: Mapping[str, Mapping[str, float]]
    degrees_of_freedom: float
    # The half-width of a 95% interval, in standard errors.
    quantile: float
    # The number of directions among the unknowns that are determined. They come first in the root of the covariance.
    rank: int

    def report_entries(self) -> dict[str, object]:
        return dict(vars(self))


@dataclass(frozen=True)
class OptimumEntry:
    """One of the optima that the search met, and the number of starts that ended at it."""

    nll: float
    sse: float
    starts: int
    parameters: Mapping[str, float]


@dataclass(frozen=True)
class Goodness:
    """How likely the data are. The figures are None where the noise cannot be told from the data."""

    nll: float | None
    aic: float | None
    bic: float | None
    observations: int
    # The option `noise`.
    noise_model: str
    # By column, for those whose level of noise was estimated, and for those whose distribution is stated.
    noise_levels: Mapping[str, float]
    distributions: Mapping[str, str]

    def report_entries(self) -> dict[str, object]:
        noise = {"model": self.noise_model, "levels": self.noise_levels, "distributions": self.distributions}
        return {"nll": self.nll, "aic": self.aic, "bic": self.bic, "observations": self.observations, "noise": noise}


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws (draws, names) from the posterior, and figures (names,) of the longer run that they were thinned from."""

    names: Sequence[str]
    draws: Array
    means: Array
    deviations: Array
    intervals: Array  # (names, 2)
    effective_draws: Array

    def report_entries(self) -> dict[str, object]:
        rows = zip(self.means, self.deviations, self.intervals, self.effective_draws, strict=True)
        entries = (dict(zip(("mean", "sd", "ci95", "ess"), row, strict=True)) for row in rows)
        return {"posterior": dict(zip(self.names, entries, strict=True))}


@dataclass(frozen=True, eq=False)
class TermEstimate:
    """An unknown function as it was learned."""

    arguments: tuple[str, ...]
    ranges: Array  # (arguments, 2): the values that the curves visit
    layer: Layer
    weights: Array  # (layer.width,)
    covariance_root: Array  # (layer.width, any): times its transpose, the covariance of the weights
    # If one was asked for, and fits.
    formula: str | None = None

    def report_entry(self) -> dict[str, object]:
        entry: dict[str, object] = {"arguments": self.arguments, "range": self.ranges}
        if len(self.arguments) == 1:
            points = np.linspace(self.ranges[0, 0], self.ranges[0, 1], _TABLE_POINTS)
            features = self.layer.features(points[:, None])
            entry["at"] = points
            entry["values"] = features @ self.weights
            entry["stderr"] = np.linalg.norm(features @ self.covariance_root, axis=1)
        if self.formula is not None:
            entry["formula"] = self.formula
        entry["network"] = self.layer._asdict() | {"weights": self.weights}
        return entry


@dataclass(frozen=True)
class FitFindings:
    """The findings of a fit. The mappings are by the name of an unknown or of an unknown function."""

    # The unweighted sum of squares; None if the curves do not reach all the data.
    sse: float | None
    # None, like `starts`, where experiments without unknowns were only compared with their data.
    parameters: Mapping[str, Estimate] | None = None
    starts: int | None = None
    # None where there are no solutions to judge.
    statistics: Statistics | None = None
    goodness: Goodness | None = None
    optima: Sequence[OptimumEntry] = ()
    posterior: Posterior | None = None
    # The profile intervals that were asked for; None for one that could not be followed to its ends.
    profiles: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)
    terms: Mapping[str, TermEstimate] = field(default_factory=dict)

    def report_entries(self) -> dict[str, object]:
        entries: dict[str, object] = {}
        if self.parameters is not None:
            parameters = {name: asdict(estimate) for name, estimate in self.parameters.items()}
            for name, ends in self.profiles.items():
                parameters[name]["profile95"] = ends
            entries["parameters"] = parameters
        entries["sse"] = self.sse
        for part in (self.goodness, self.statistics, self.posterior):
            if part is not None:
                entries |= part.report_entries()
        if self.starts is not None:
            entries["starts"] = self.starts
            entries["optima"] = [asdict(optimum) for optimum in self.optima]
        if self.terms:
            entries["terms"] = {name: term.report_entry() for name, term in self.terms.items()}
        return entries
