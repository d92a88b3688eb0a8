"""What all stages of a fit share: the model, the observations, the objective, and the unknowns with their sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import sympy as sp

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.system.records import Array, Experiment, Series
from symode.training.arrays import Indices, Mask
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.likelihood import noise
from symode.training.fit.likelihood.objective import Objective
from symode.training.fit.likelihood.observations import Observations
from symode.training.fit.scaling import Sizes, natural_sizes
from symode.training.fit.unknowns import Unknowns, unknowns_of
from symode.training.outcome import Budget

# The weights of a learned term cancel each other. Only linear steps preserve that, so theirs are linear, in units of
# at least this many times their size.
_UNIT_OF_WEIGHTS = 1e3


class OutOfBudget(Unsolvable):
    """Ends the search, where any other `Unsolvable` ends only one attempt."""


@dataclass
class Checkpoint:
    """The last curves and unknowns that any stage reached. They are the result if no optimum is found."""

    trajectories: Sequence[Trajectory] = ()
    unknowns: Array | None = None
    # Whether the curves solve the equations.
    is_solution: bool = False

    def save(self, trajectories: Sequence[Trajectory], unknowns: Array, *, is_solution: bool = False) -> None:
        self.is_solution = is_solution
        self.trajectories = trajectories
        self.unknowns = unknowns


@dataclass(frozen=True, eq=False)
class FitProblem:
    """The problem of finding the most probable unknowns. The arrays have the shape (unknowns,)."""

    model: Model
    experiments: tuple[Experiment, ...]
    budget: Budget
    tol: float
    # The option `noise`, which covers the columns whose noise the problem does not state.
    default_noise: str
    unknowns: Unknowns
    low: Array
    high: Array
    sizes: Sizes
    # 1 over the standard deviation of a normal prior about zero. Only a learned term's weights have one.
    ridge: Array
    # The share of its size by which a surplus condition can be missed at the cost of one unit of likelihood.
    slack: float = 1e-2
    # (observations,): if given, least squares with these sigmas take the place of the likelihood.
    rough_sigmas: Array | None = None
    # Whether a free level stands in for each scale of noise that is a formula of its own unknowns.
    is_concentrated: bool = False
    # The share of its largest size so far, below which a marched variable is no longer followed in relative terms.
    floor: float = 1e-3
    # The share of the way by which a stop may come before the last observation. The curve is extrapolated that far.
    overshoot: float = 0.0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    @classmethod
    def of(cls, model: Model, budget: Budget, tol: float, default_noise: str, sizes: Sizes | None = None) -> Self:
        """Pose the fit of a model to its own data."""
        unknowns = unknowns_of(model.system)
        if sizes is None:
            sizes = natural_sizes(model)
            sizes = sizes._replace(unknowns=sizes.unknowns[unknowns.origins])
        return cls(
            model,
            model.system.experiments,
            budget,
            tol,
            default_noise,
            unknowns,
            low=np.array([unknown.low for unknown in unknowns.listed], float),
            high=np.array([unknown.high for unknown in unknowns.listed], float),
            sizes=sizes,
            ridge=np.zeros(len(unknowns)),
        )

    @cached_property
    def observed(self) -> Observations:
        return Observations(self.experiments, len(self.model.surplus))

    @cached_property
    def objective(self) -> Objective:
        """The objective, whose outputs are the predictions and then the unknowns."""
        observed = self.observed
        if self.rough_sigmas is None:
            data = noise.data_factors(observed, self.default_noise, self._unknowns_of_noise, self._free_scales())
        else:
            data = [noise.weighted_squares(observed, self.rough_sigmas)]
        penalties = noise.prior_factors(self.unknowns.listed, observed.prediction_count)
        if self.ridge.any():
            penalties.append(noise.ridge_factor(self.ridge, observed.prediction_count))
        if self.model.surplus:
            slack = self.slack * np.tile(self.sizes.conditions, len(self.experiments))
            penalties.append(noise.condition_factor(observed.condition_rows, slack))
        return Objective(data, penalties)

    def _free_scales(self) -> set[sp.Expr]:
        """Find the scales that a level stands in for: those with unknowns of their own, if they are constant."""
        scales = {own.scale for own in self.observed.series if own.scale is not None and self.is_concentrated}
        constants = {parameter.symbol for parameter in self.model.system.parameters}
        return {own for own in scales if own.free_symbols <= constants and own.free_symbols & self._unknowns_of_noise}

    @property
    def is_of_noise(self) -> Mask:
        """For each unknown, whether it serves only to set the scales of noise."""
        return self.occurring_in(list(self._unknowns_of_noise))

    @cached_property
    def _unknowns_of_noise(self) -> set[sp.Symbol]:
        """Find the unknowns that the scales of noise hold, and that neither the means nor the equations do."""
        series = self.observed.series
        scales = sp.Tuple(*{own.scale for own in series if own.scale is not None})
        if not scales:
            return set()
        others = sp.Tuple(*self.model.equations, *{own.expression for own in series})
        only_there = scales.free_symbols - others.free_symbols
        return {unknown.symbol for unknown in self.model.system.unknowns if unknown.symbol in only_there}

    def weighted_by(self, sigmas: Array) -> Self:
        """Return the problem of least squares with these sigmas (observations,), on the same data."""
        return replace(self, rough_sigmas=sigmas)

    @cached_property
    def balanced_sigmas(self) -> Array:
        """Standard deviations that give every column a say, whatever its units and the predictions."""
        return noise.balanced_sigmas(self.observed, noise.data_factors(self.observed, self.default_noise))

    @cached_property
    def balanced(self) -> Self:
        """Least squares with `balanced_sigmas`. It has a finite value anywhere, and so suits a poor start."""
        return self.weighted_by(self.balanced_sigmas)

    @cached_property
    def concentrated(self) -> Self:
        """The problem in which scales of noise take their best values at any predictions, and need no search."""
        return replace(self, is_concentrated=True)

    @cached_property
    def has_start(self) -> Mask:
        """For each unknown, whether the user gave it a start."""
        return np.array([unknown.start is not None for unknown in self.unknowns.listed])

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
        """Return the values of all the system's parameters in one experiment: unknowns, tabled ones and settings."""
        settings = [experiment.settings[setting.symbol] for setting in self.model.system.settings]
        return np.append(unknowns[self.unknowns.of(experiment)], [*experiment.tabled, *settings])

    @cached_property
    def slots(self) -> Indices:
        """Which of the fit's unknowns each of these experiments uses, (experiments, the model's unknowns)."""
        return np.array([self.unknowns.of(experiment) for experiment in self.experiments])

    def by_all_unknowns(self, jacobian: Array) -> Array:
        """Widen the derivatives of the predictions by their own experiment's unknowns to (predictions, unknowns)."""
        if not self.unknowns.has_copies:
            return jacobian
        widened = np.zeros((len(jacobian), len(self.unknowns)))
        np.put_along_axis(widened, self.slots[self.observed.owners], jacobian, 1)
        return widened

    def occurring_in(self, expressions: Sequence[sp.Expr]) -> Mask:
        """Say for each unknown whether one of the expressions holds it."""
        symbols = sp.Tuple(*expressions).free_symbols
        return np.array([unknown.symbol in symbols for unknown in self.model.system.unknowns])[self.unknowns.origins]

    def on_bound(self, unknowns: Array) -> Mask:
        return (unknowns <= self.low) | (unknowns >= self.high)

    def restricted(self, rows_of: Callable[[Series], Mask | Indices]) -> Self:
        """Return the same problem with only some rows of each series, and with its own likelihood."""
        experiments = []
        for whole in self.experiments:
            experiments.append(replace(whole, series=tuple(series.part(rows_of(series)) for series in whole.series)))
        return replace(self, experiments=tuple(experiments), rough_sigmas=None)

    def until(self, end: float) -> Self:
        """Return the same problem with the rows up to a time, and at least the first of each series."""
        return self.restricted(lambda series: series.times <= max(end, series.times[0]))

    def transform(self, unknowns: Array, noticeable: Array) -> ParameterTransform:
        """Choose the coordinates of a step. They are linear within the change in each unknown that the data notice."""
        natural = self.sizes.unknowns
        linear_ranges = np.where(self.is_term_weight, _UNIT_OF_WEIGHTS * natural, np.fmin(noticeable, natural))
        return ParameterTransform(unknowns, linear_ranges, self.low, self.high, self.is_term_weight)

    def impossible(self, outputs: Array) -> Failure:
        """Name the first observation that has no likelihood at these outputs."""
        observed = self.observed
        for factor in self.objective.data:
            if len(rows := factor.rows[~np.isfinite(factor.nll(outputs, 1.0))]):
                return failures.IMPOSSIBLE_OBSERVATION.format(
                    name=observed.names[observed.columns[rows[0]]],
                    value=observed.values[rows[0]],
                    moment=f"{self.model.system.time} = {observed.times[rows[0]]:g}",
                    prediction=outputs[rows[0]],
                )
        return failures.PREDICTIONS_NOT_FINITE

    def check_budget(self) -> None:
        if failure := self.budget.spent():
            raise OutOfBudget(failure)
