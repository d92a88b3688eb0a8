"""The objective as a function of the unknowns alone, at one set of their values: as it is, and as a sum of squares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from scipy import sparse
from torch import Tensor

from symode.system.records import Array
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.likelihood.objective import LeastSquares
from symode.training.fit.problem import FitProblem
from symode.training.fit.search.diagnostics import NEGLIGIBLE_MISFIT, ResidualPattern
from symode.training.gauss_newton import Descent, Ending, MarquardtLinearisation, levenberg_marquardt

# Distances from the optimum, in standard errors: the one that is aimed for, and the one that counts as being there.
TARGET_DISTANCE = 5e-4
_ACCEPTED_DISTANCE = 3e-2
# Data without noise are taken to have this many times `tol`, so that the solutions' own error counts for little.
_NOISE_FLOOR = 100.0
FIRST_DAMPING = 1e-3
# Directions that change the sum of squares by less than this share of it are not followed.
_MIN_DAMPING = 1e-12
# Levenberg-Marquardt that needs more than the quick steps is following a flat valley, and has only to near its end.
QUICK_STEPS = 15
_VALLEY_STEPS = 150
# From this many copies of unknowns on, a step is quicker by sparse matrices.
_MANY_COPIES = 60

M = TypeVar("M", bound=MarquardtLinearisation)


@dataclass(frozen=True, eq=False)
class Point:
    """Values of the unknowns, with their curves and what these predict."""

    problem: FitProblem
    trajectories: list[Trajectory]
    unknowns: Array
    predictions: Array  # (predictions,), in the order of `Observations`

    @cached_property
    def outputs(self) -> Array:
        """What the objective reads."""
        return np.append(self.predictions, self.unknowns)

    @cached_property
    def levels(self) -> list[float]:
        return self.problem.objective.levels(self.outputs)

    @cached_property
    def deviance(self) -> float:
        """The objective, by which a step is accepted."""
        return self.problem.objective.deviance(self.outputs, self.levels)

    @cached_property
    def ranking(self) -> float:
        """The objective by which optima are ranked. Misfits within the solver's error count alike."""
        objective = self.problem.objective
        min_level = min(_NOISE_FLOOR * self.problem.tol, NEGLIGIBLE_MISFIT)
        return objective.deviance(self.outputs, objective.levels(self.outputs, min_level))

    @cached_property
    def squares(self) -> LeastSquares:
        return self.problem.objective.least_squares(self.outputs, self.levels)

    @cached_property
    def cost(self) -> float:
        return float(self.squares.residuals @ self.squares.residuals)

    @cached_property
    def signal(self) -> float:
        """The norm of the data, in units of their sigmas."""
        return float(np.linalg.norm(self.problem.objective.signal_sizes(self.outputs) / self.squares.sigmas))

    @cached_property
    def noise_level(self) -> float:
        """The norm of a change in the residuals that amounts to one standard error."""
        return max(
            float(np.sqrt(self.cost / len(self.problem.observed))), _NOISE_FLOOR * self.problem.tol * self.signal
        )

    def distance_to(self, predictions: Array) -> float:
        """Measure a change to other predictions, in standard errors."""
        change = np.pad(predictions - self.predictions, (0, len(self.unknowns)))
        return float(np.linalg.norm(self.squares.by_outputs @ change) / self.noise_level)

    @cached_property
    def pattern(self) -> ResidualPattern:
        return ResidualPattern.of(self.problem, self.predictions, self.squares.standardised, self.squares.sigmas)


@dataclass(frozen=True, eq=False)
class Iterate(Point):
    """A point with the derivatives of its predictions, from which a step can be taken."""

    jacobian: Array  # (predictions, unknowns)

    @classmethod
    def at(cls, point: Point, jacobian: Array) -> Self:
        """Give a point its derivatives, and keep what has been computed of it."""
        iterate = cls(point.problem, point.trajectories, point.unknowns, point.predictions, jacobian)
        vars(iterate).update(vars(point))
        return iterate

    @cached_property
    def weighted_jacobian(self) -> Array:
        """The derivatives of the residuals in `squares`, (rows, unknowns)."""
        return np.asarray(self.squares.by_outputs @ np.vstack([self.jacobian, np.eye(len(self.unknowns))]))

    @cached_property
    def _sparse_jacobian(self) -> sparse.csr_array | None:
        """The same as a sparse matrix, if most of the unknowns belong to one experiment and no row has a kink."""
        problem = self.problem
        count = len(self.unknowns)
        if count < problem.slots.shape[1] + _MANY_COPIES or not np.isnan(self.squares.kinks).all():
            return None
        columns = problem.slots[problem.observed.owners]
        entries = np.take_along_axis(self.jacobian, columns, 1)
        row_starts = columns.shape[1] * np.arange(len(columns) + 1)
        jacobian = sparse.csr_array((entries.ravel(), columns.ravel(), row_starts), self.jacobian.shape)
        return self.squares.by_outputs @ sparse.vstack([jacobian, sparse.eye_array(count)], "csr")

    @cached_property
    def factor(self) -> Array:
        """R in the QR factorisation of [weighted Jacobian, residuals]."""
        return _triangular(self.weighted_jacobian, self.squares.residuals)

    @cached_property
    def transform(self) -> ParameterTransform:
        jacobian = self.weighted_jacobian if self._sparse_jacobian is None else self._sparse_jacobian
        noticeable = np.sqrt((self.cost + self.noise_level**2) / (jacobian**2).sum(0))
        return self.problem.transform(self.unknowns, noticeable)

    @cached_property
    def reduced_jacobian(self) -> Array:
        """A triangular matrix with the same JᵀJ as the Jacobian of the residuals by the transformed unknowns."""
        return np.asarray(self.factor[:, :-1] * self.transform.units)

    @cached_property
    def _linear_model(self) -> tuple[Array, Array, Array, Array]:
        return self._shifted_model(np.zeros(len(self.squares.residuals)))

    def _shifted_model(self, shift: Array) -> tuple[Array, Array, Array, Array]:
        """Return the Jacobian and the residuals plus `shift`: of what is squared, and of what counts absolutely."""
        units = self.transform.units
        is_kink = ~np.isnan(self.squares.kinks)
        factor = self.factor
        if is_kink.any() or shift.any():
            factor = _triangular(self.weighted_jacobian[~is_kink], (self.squares.residuals + shift)[~is_kink])
        kinks = (self.squares.kinks + shift)[is_kink]
        return factor[:, :-1] * units, factor[:, -1], self.weighted_jacobian[is_kink] * units, kinks

    def step(
        self, damping: float, *, correction: Array | None = None, curvature: Array | None = None
    ) -> tuple[Array, float]:
        """Return the step in the transformed unknowns, and the root of the gain it promises, in standard errors.

        The step allows for a `correction` (predictions,) that is made together with it. Unless the Jacobian is sparse,
        it also allows for the root (rows, unknowns) of a further `curvature`.
        """
        scaled_damping = max(damping, _MIN_DAMPING) * (self.cost + self.noise_level**2)
        shift = None if correction is None else self.squares.by_outputs @ np.pad(correction, (0, len(self.unknowns)))
        if self._sparse_jacobian is None:
            model = self._linear_model if shift is None else self._shifted_model(shift)
            jacobian, residuals, kink_jacobian, kinks = model
            if curvature is not None and len(curvature):
                jacobian = np.vstack([jacobian, curvature])
                residuals = np.append(residuals, np.zeros(len(curvature)))
            change = self.transform.step_with_kinks(jacobian, residuals, kink_jacobian, kinks, scaled_damping)
            gain = 2 * np.sum(np.abs(kinks) - np.abs(kinks + kink_jacobian @ change))
        else:
            jacobian = self._sparse_jacobian @ sparse.diags_array(self.transform.units)
            residuals = self.squares.residuals if shift is None else self.squares.residuals + shift
            change = self.transform.sparse_step(jacobian, residuals, scaled_damping)
            gain = 0.0
        effect = jacobian @ change
        gain -= effect @ (2 * residuals + effect)
        return change, float(np.sqrt(np.maximum(gain, 0)) / self.noise_level)

    def damping_to_shorten(self, change: Array, gain: float) -> float:
        """Return about the least damping that shortens a step with this gain, even if bounds had set its length."""
        return float((gain * self.noise_level) ** 2 / (self.cost + self.noise_level**2) / (change @ change) / 2)

    @cached_property
    def distance(self) -> float:
        """How far the optimum of the linearised problem is, in standard errors."""
        return self.step(0.0)[1]

    @property
    def is_stationary(self) -> bool:
        """Whether the linearised problem has nothing to gain, however long the step."""
        return self.distance < _ACCEPTED_DISTANCE

    @cached_property
    def is_optimum(self) -> bool:
        """Whether there is nothing to gain, except by moving what the data hardly determine by factors of e.

        That far, the linearisation does not hold. In a curved valley it promises gains that no step brings.
        """
        damping = self.noise_level**2 / (self.cost + self.noise_level**2)
        return self.is_stationary or self.step(damping)[1] < _ACCEPTED_DISTANCE

    @property
    def linearised_misfit(self) -> float:
        """The share of the data's variation that a full step would leave, if the problem were linear and unbounded."""
        return float(self.factor[-1, -1] ** 2 / (self.problem.observed.variation(self.squares.sigmas) or np.inf))


def _triangular(jacobian: Array, residuals: Array) -> Array:
    """Reduce [jacobian, residuals] to a square matrix with the same products of its columns."""
    size = jacobian.shape[1] + 1
    return np.asarray(np.linalg.qr(np.vstack([np.column_stack([jacobian, residuals]), np.zeros((size, size))]), "r"))


def has_stalled(gain: float, damping: float) -> bool:
    """Say whether rejections have made steps so short that rounding decides if they are accepted."""
    return gain < TARGET_DISTANCE / 10 and damping > FIRST_DAMPING


def descend(
    linearise: Callable[[Tensor], M],
    start: Tensor,
    target: float = TARGET_DISTANCE,
    stop: Callable[[M], bool] | None = None,
) -> Descent[Tensor, M]:
    """Run Levenberg-Marquardt to within `target` standard errors of the optimum, or less closely in a flat valley."""
    descent = levenberg_marquardt(
        linearise, start, tolerance=target, max_steps=QUICK_STEPS, damping=FIRST_DAMPING, stop=stop
    )
    if descent.ending is not Ending.OUT_OF_STEPS:
        return descent
    target = max(target, _ACCEPTED_DISTANCE / 3)
    return levenberg_marquardt(
        linearise, descent.weights, tolerance=target, max_steps=_VALLEY_STEPS, damping=descent.damping, stop=stop
    )
