"""What all stages of a fit share: the model, the observed cells, and the unknowns' bounds and sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.system.records import Array, Experiment, Series
from symode.training.arrays import Indices
from symode.training.fit.magnitudes import natural_sizes
from symode.training.fit.tracks import Mask, Trajectory
from symode.training.outcome import Budget

# The weights of a learned term cancel each other, which only steps that are linear this far out preserve.
_LINEAR = 1e3


class OutOfBudget(Unsolvable):
    """Ends the search, where any other `Unsolvable` ends only one attempt."""


@dataclass(frozen=True, eq=False)
class FitProblem:
    """Arrays over cells run by experiment, then series, then time. Arrays over unknowns leave out the settings."""

    model: Model
    experiments: tuple[Experiment, ...]
    budget: Budget
    tol: float
    noise: str
    low: Array
    high: Array
    # The size that each unknown would have if all terms of the equations were of one size.
    typical: Array
    # The same for each variable.
    sizes: Array
    # Each unknown times its entry is a further residual, in units of the noise; nonzero for a learned term's weights.
    ridge: Array
    # The last curves and unknowns that training reached, which are the result if it is stopped.
    latest: list[tuple[list[Trajectory], Array]]

    @classmethod
    def of(cls, model: Model, budget: Budget, tol: float, noise: str, sizes: tuple[Array, Array] | None = None) -> Self:
        """`sizes` are those of the unknowns and of the variables, where they are known already."""
        system = model.system
        low, high = np.array([(unknown.low, unknown.high) for unknown in system.unknowns]).reshape(-1, 2).T
        typical, variables = sizes or natural_sizes(model)
        return cls(model, system.experiments, budget, tol, noise, low, high, typical, variables, 0 * typical, [])

    @cached_property
    def series(self) -> list[Series]:
        return [series for experiment in self.experiments for series in experiment.series]

    @cached_property
    def values(self) -> Array:
        return np.concatenate([series.values for series in self.series])

    @cached_property
    def known_noise(self) -> Array:
        """Each cell's `_sd`, or NaN."""
        return np.concatenate([s.values * np.nan if s.noise is None else s.noise for s in self.series])

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(series.name for series in self.series))

    @cached_property
    def columns(self) -> Indices:
        """Each cell's index in `names`."""
        return np.concatenate([np.full(len(s.times), self.names.index(s.name)) for s in self.series])

    @cached_property
    def magnitudes(self) -> Array:
        """For each cell, the root mean square of its column."""
        squares = np.bincount(self.columns, self.values**2) / np.bincount(self.columns)
        return np.sqrt(np.where(squares > 0, squares, squares.max() or 1.0))[self.columns]

    def by_series(self, cells: Array) -> list[Array]:
        return np.split(cells, np.cumsum([len(series.times) for series in self.series])[:-1])

    def parameters(self, experiment: Experiment, unknowns: Array) -> Array:
        """The values of all the system's parameters."""
        return np.append(unknowns, [experiment.settings[setting.symbol] for setting in self.model.system.settings])

    def among(self, expressions: list[sp.Expr]) -> Mask:
        """For each unknown, whether one of the expressions holds it."""
        held = sp.Tuple(*expressions).free_symbols
        return np.array([unknown.symbol in held for unknown in self.model.system.unknowns])

    def restricted(self, rows: Callable[[Series], Mask | Indices]) -> Self:
        """The same study with only some rows of each series."""

        def part(series: Series) -> Series:
            kept = rows(series)
            noise = None if series.noise is None else series.noise[kept]
            return replace(series, times=series.times[kept], values=series.values[kept], noise=noise)

        return replace(self, experiments=tuple(replace(e, series=tuple(map(part, e.series))) for e in self.experiments))

    def until(self, end: float) -> Self:
        """The same study with the rows up to a time, and at least the first of each series."""
        return self.restricted(lambda series: series.times <= max(end, series.times[0]))

    def knees(self, noticeable: Array) -> Array:
        """How near zero each unknown is stepped linearly, given the changes in them that would be `noticeable`."""
        return np.where(self.ridge > 0, _LINEAR * self.typical, np.fmin(noticeable, self.typical))

    def check_budget(self) -> None:
        if failure := self.budget.spent():
            raise OutOfBudget(failure)
