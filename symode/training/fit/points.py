"""The least-squares problem in the unknowns alone, linearised at one set of their values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symode.system.records import Array
from symode.training.fit import noise
from symode.training.fit.steps import Coordinates
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Trajectory

# Distances from the optimum are in standard errors. The first is aimed for; within the second, a fit is at its optimum.
AIM, AT_OPTIMUM = 5e-4, 3e-2
# Data without noise are taken to have this many times `tol`, so that the solutions' own error counts for little.
_LEAST_NOISE = 100.0
# Directions that change the sum of squares by less than this share of it are not followed.
_LEAST_DAMPING = 1e-12


@dataclass(frozen=True, eq=False)
class Point:
    """Values of the unknowns, with what their curves predict for the cells and its derivatives (cells, unknowns)."""

    study: FitProblem
    tracks: list[Trajectory]
    unknowns: Array
    predictions: Array
    slopes: Array
    # The noise that the cells are weighted by.
    deviations: Array

    @cached_property
    def residuals(self) -> Array:
        misses = (self.predictions - self.study.values) / self.deviations
        return np.append(misses, self.study.ridge * self.unknowns)

    @cached_property
    def factor(self) -> Array:
        """The triangular factor of [Jacobian, residuals], which has all that a step needs."""
        jacobian = np.vstack([self.slopes / self.deviations[:, None], np.diag(self.study.ridge)])
        return np.asarray(np.linalg.qr(np.column_stack([jacobian, self.residuals]), "r"))

    @cached_property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)

    @cached_property
    def unit(self) -> float:
        """The change in the residuals that amounts to one standard error."""
        floor = _LEAST_NOISE * self.study.tol * np.linalg.norm(self.study.magnitudes / self.deviations)
        return float(max(np.sqrt(self.cost / len(self.predictions)), floor))

    @cached_property
    def chart(self) -> Coordinates:
        noticeable = np.sqrt(self.cost + self.unit**2) / np.linalg.norm(self.factor[:, :-1], axis=0)
        return Coordinates(self.unknowns, self.study.knees(noticeable), self.study.low, self.study.high)

    def change(self, damping: float) -> tuple[Array, float]:
        """A step in the chart's coordinates, and the root of what it promises to gain, in standard errors."""
        matrix, residuals = self.factor[:, :-1] * self.chart.units, self.factor[:, -1]
        change = self.chart.solve(matrix, residuals, max(damping, _LEAST_DAMPING) * (self.cost + self.unit**2))
        image = matrix @ change
        return change, float(np.sqrt(np.maximum(-image @ (2 * residuals + image), 0)) / self.unit)

    @cached_property
    def distance(self) -> float:
        return self.change(0.0)[1]

    @cached_property
    def deviance(self) -> float:
        return noise.deviance(self.study, self.predictions) + float(np.sum((self.study.ridge * self.unknowns) ** 2))

    def reweighted(self) -> "Point":
        """The same with the noise that its own residuals imply."""
        return replace(self, deviations=noise.deviations(self.study, self.predictions))
