"""The least-squares problem in the unknowns alone, linearised at one set of their values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from torch import Tensor

from symode.system.records import Array
from symode.training.fit.diagnostics import NEGLIGIBLE_MISFIT, ResidualPattern
from symode.training.fit.problem import FitProblem
from symode.training.fit.trajectory import Trajectory
from symode.training.fit.transform import ParameterTransform
from symode.training.gauss_newton import Descent, Ending, MarquardtLinearisation, levenberg_marquardt

# Distances from the optimum, in standard errors: the one that is aimed for, and the one that counts as being there.
TARGET_DISTANCE = 5e-4
_ACCEPTED_DISTANCE = 3e-2
# Data without noise are taken to have this many times `tol`, so that the solutions' own error counts for little.
_NOISE_FLOOR = 100.0
_FIRST_DAMPING = 1e-3
# Directions that change the sum of squares by less than this share of it are not followed.
_MIN_DAMPING = 1e-12
# Levenberg-Marquardt that needs more than the quick steps is following a flat valley, and has only to near its end.
QUICK_STEPS = 15
_VALLEY_STEPS = 150
# The most rounds of new weights for the observations, or of finer meshes.
MAX_ROUNDS = 14

M = TypeVar("M", bound=MarquardtLinearisation)


@dataclass(frozen=True, eq=False)
class Iterate:
    """Values of the unknowns, with their curves and what these predict for the observations."""

    problem: FitProblem
    trajectories: list[Trajectory]
    unknowns: Array
    predictions: Array  # (observations,)
    jacobian: Array  # (observations, unknowns): the derivatives of the predictions
    sigmas: Array  # (observations,): the standard deviations that weight the residuals

    @cached_property
    def residuals(self) -> Array:
        return weighted_residuals(self.problem, self.unknowns, self.predictions, self.sigmas)

    @cached_property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)

    @cached_property
    def factor(self) -> Array:
        """R in the QR factorisation of [weighted Jacobian, residuals], which has all that a step needs."""
        jacobian = np.vstack([self.jacobian / self.sigmas[:, None], np.diag(self.problem.ridge)])
        return np.asarray(np.linalg.qr(np.column_stack([jacobian, self.residuals]), "r"))

    @cached_property
    def noise_level(self) -> float:
        """The norm of a change in the residuals that amounts to one standard error."""
        floor = _NOISE_FLOOR * self.problem.tol * np.linalg.norm(self.problem.observed.magnitudes / self.sigmas)
        return float(max(np.sqrt(self.cost / len(self.predictions)), floor))

    @cached_property
    def transform(self) -> ParameterTransform:
        noticeable = np.sqrt(self.cost + self.noise_level**2) / np.linalg.norm(self.factor[:, :-1], axis=0)
        return self.problem.transform(self.unknowns, noticeable)

    @cached_property
    def reduced_jacobian(self) -> Array:
        """A triangular matrix with the same JᵀJ as the Jacobian of the residuals by the transformed unknowns."""
        return np.asarray(self.factor[:, :-1] * self.transform.units)

    def step(self, damping: float) -> tuple[Array, float]:
        """Return the step in the transformed unknowns, and the root of the gain it promises, in standard errors."""
        residuals = self.factor[:, -1]
        scaled_damping = max(damping, _MIN_DAMPING) * (self.cost + self.noise_level**2)
        change = self.transform.bounded_step(self.reduced_jacobian, residuals, scaled_damping)
        effect = self.reduced_jacobian @ change
        gain = np.maximum(-effect @ (2 * residuals + effect), 0)
        return change, float(np.sqrt(gain) / self.noise_level)

    @cached_property
    def distance(self) -> float:
        """How far the optimum of the linearised problem is, in standard errors."""
        return self.step(0.0)[1]

    @property
    def is_optimum(self) -> bool:
        return self.distance < _ACCEPTED_DISTANCE

    @property
    def linearised_misfit(self) -> float:
        """The share of the data's variation that a full step would leave, if the problem were linear and unbounded."""
        return float(self.factor[-1, -1] ** 2 / (self.problem.observed.variation(self.sigmas) or np.inf))

    @cached_property
    def objective(self) -> float:
        """The deviance plus the ridge, by which optima are ranked. Misfits within the solver's error count alike."""
        problem = self.problem
        min_level = min(_NOISE_FLOOR * problem.tol, NEGLIGIBLE_MISFIT)
        return problem.noise.deviance(self.predictions, min_level) + float(np.sum((problem.ridge * self.unknowns) ** 2))

    @cached_property
    def pattern(self) -> ResidualPattern:
        return ResidualPattern.of(self.problem, self.predictions)

    def reweighted(self) -> Self:
        """Return the same iterate with the sigmas that its own residuals imply."""
        return replace(self, sigmas=self.problem.noise.sigmas(self.predictions))

    def better_sigmas(self) -> Array | None:
        """Return the sigmas that the residuals imply, unless they would not move the optimum.

        Beside a ridge they are left to `learned_terms`, which sets the two together.
        """
        if self.problem.noise.has_fixed_weights or self.problem.ridge.any():
            return None
        reweighted = self.reweighted()
        return None if reweighted.distance < max(4 * TARGET_DISTANCE, 2 * self.distance) else reweighted.sigmas


def weighted_residuals(problem: FitProblem, unknowns: Array, predictions: Array, sigmas: Array) -> Array:
    """Return the residuals of the observations and then those of the ridge, (observations + unknowns,)."""
    return np.append((predictions - problem.observed.values) / sigmas, problem.ridge * unknowns)


def has_stalled(gain: float, damping: float) -> bool:
    """Say whether rejections have made steps so short that rounding decides if they are accepted."""
    return gain < TARGET_DISTANCE / 10 and damping > _FIRST_DAMPING


def descend(
    linearise: Callable[[Tensor], M],
    start: Tensor,
    target: float = TARGET_DISTANCE,
    stop: Callable[[M], bool] | None = None,
) -> Descent[Tensor, M]:
    """Run Levenberg-Marquardt to within `target` standard errors of the optimum, or less closely in a flat valley."""
    descent = levenberg_marquardt(
        linearise, start, tolerance=target, max_steps=QUICK_STEPS, damping=_FIRST_DAMPING, stop=stop
    )
    if descent.ending is not Ending.OUT_OF_STEPS:
        return descent
    target = max(target, _ACCEPTED_DISTANCE / 3)
    return levenberg_marquardt(
        linearise, descent.weights, tolerance=target, max_steps=_VALLEY_STEPS, damping=descent.damping, stop=stop
    )
