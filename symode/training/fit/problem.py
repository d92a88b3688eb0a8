"""What all stages of a fit share: the model, the observations, and the bounds and sizes of the unknowns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.system.records import Array, Experiment, Series
from symode.training.arrays import Indices, Mask
from symode.training.fit.noise import NOISE_MODELS, NoiseModel
from symode.training.fit.observations import Observations
from symode.training.fit.scaling import Sizes, natural_sizes
from symode.training.fit.trajectory import Trajectory
from symode.training.fit.transform import ParameterTransform
from symode.training.outcome import Budget

# The weights of a learned term cancel each other. Only linear steps preserve that, so theirs are linear up to this
# many times their size.
_LINEAR_RANGE_OF_WEIGHTS = 1e3


class OutOfBudget(Unsolvable):
    """Ends the search, where any other `Unsolvable` ends only one attempt."""


@dataclass
class Checkpoint:
    """The last curves and unknowns that any stage reached. They are the result if no optimum is found."""

    trajectories: Sequence[Trajectory] = ()
    unknowns: Array | None = None

    def save(self, trajectories: Sequence[Trajectory], unknowns: Array) -> None:
        self.trajectories = trajectories
        self.unknowns = unknowns


@dataclass(frozen=True, eq=False)
class FitProblem:
    """A least-squares problem in the unknowns of a model. The arrays have the shape (unknowns,)."""

    model: Model
    experiments: tuple[Experiment, ...]
    budget: Budget
    tol: float
    noise_type: type[NoiseModel]
    low: Array
    high: Array
    sizes: Sizes
    # Each unknown times its entry is a further residual, in units of the noise. Only a learned term's weights have one.
    ridge: Array
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    @classmethod
    def of(cls, model: Model, budget: Budget, tol: float, noise: str, sizes: Sizes | None = None) -> Self:
        """Pose the fit of a model to its own data, under the noise model of this name."""
        unknowns = model.system.unknowns
        return cls(
            model,
            model.system.experiments,
            budget,
            tol,
            NOISE_MODELS[noise],
            low=np.array([unknown.low for unknown in unknowns], float),
            high=np.array([unknown.high for unknown in unknowns], float),
            sizes=sizes or natural_sizes(model),
            ridge=np.zeros(len(unknowns)),
        )

    @cached_property
    def observed(self) -> Observations:
        return Observations(self.experiments)

    @cached_property
    def noise(self) -> NoiseModel:
        return self.noise_type(self.observed)

    @cached_property
    def has_start(self) -> Mask:
        """For each unknown, whether the user gave it a start."""
        return np.array([unknown.start is not None for unknown in self.model.system.unknowns])

    @property
    def is_term_weight(self) -> Mask:
        """For each unknown, whether it is a weight of a learned term."""
        return self.ridge > 0

    @property
    def declared_count(self) -> int:
        """The number of unknowns that the user declared. They come before the weights of learned terms."""
        return int(np.sum(~self.is_term_weight))

    @property
    def is_initial_value(self) -> bool:
        """Whether the solution follows by marching from the start of the span."""
        return self.model.origin == self.model.system.span[0]

    def parameters(self, experiment: Experiment, unknowns: Array) -> Array:
        """Return the values of all the system's parameters: the unknowns, then the experiment's settings."""
        return np.append(unknowns, [experiment.settings[setting.symbol] for setting in self.model.system.settings])

    def occurring_in(self, expressions: Sequence[sp.Expr]) -> Mask:
        """Say for each unknown whether one of the expressions holds it."""
        symbols = sp.Tuple(*expressions).free_symbols
        return np.array([unknown.symbol in symbols for unknown in self.model.system.unknowns])

    def on_bound(self, unknowns: Array) -> Mask:
        return (unknowns <= self.low) | (unknowns >= self.high)

    def restricted(self, rows_of: Callable[[Series], Mask | Indices]) -> Self:
        """Return the same problem with only some rows of each series."""

        def part(series: Series) -> Series:
            rows = rows_of(series)
            noise = None if series.noise is None else series.noise[rows]
            return replace(series, times=series.times[rows], values=series.values[rows], noise=noise)

        experiments = (replace(whole, series=tuple(map(part, whole.series))) for whole in self.experiments)
        return replace(self, experiments=tuple(experiments))

    def until(self, end: float) -> Self:
        """Return the same problem with the rows up to a time, and at least the first of each series."""
        return self.restricted(lambda series: series.times <= max(end, series.times[0]))

    def transform(self, unknowns: Array, noticeable: Array) -> ParameterTransform:
        """Choose the coordinates of a step. They are linear within the change in each unknown that the data notice."""
        natural = self.sizes.unknowns
        linear_ranges = np.where(self.is_term_weight, _LINEAR_RANGE_OF_WEIGHTS * natural, np.fmin(noticeable, natural))
        return ParameterTransform(unknowns, linear_ranges, self.low, self.high)

    def check_budget(self) -> None:
        if failure := self.budget.spent():
            raise OutOfBudget(failure)
