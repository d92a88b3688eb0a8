"""The second phase: least squares in the data alone, with the equations as exact constraints.

Near the optimum, Gauss-Newton moves curves and unknowns together on one mesh and meets the equations only in the end
(Bock's generalised Gauss-Newton), which is quick and is not troubled by chaos. Where that fails, or where jumps move
with the unknowns, Levenberg-Marquardt solves the equations anew for each trial.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode.errors import Unsolvable
from symode.problem.system import Array
from symode.training.collocation import collocation
from symode.training.fitting import noise, solutions
from symode.training.fitting.steps import Coordinates
from symode.training.fitting.study import Study
from symode.training.fitting.tracks import Track, adopt, pack, unpack
from symode.training.gauss_newton import gauss_newton

# Distances from the optimum are in standard errors. The first is aimed for; within the second, a fit is at its optimum.
AIM, AT_OPTIMUM = 2e-4, 2e-2
# Data without noise are taken to have this many times `tol`, since the solution is no better than that.
_LEAST_NOISE = 100.0
# Directions that change the residuals by less than this share of their size are not followed.
_LEAST_DAMPING = 1e-12
_FIRST_DAMPING = 1e-3
_JOINT_STEPS, _TRIALS, _ROUNDS = 25, 150, 12
_NODES = 12
# The local accuracy of curves, as a share of the noise in the data and at the least.
_NOISE_SHARE, _LOOSEST = 2e-3, 1e-5


@dataclass(frozen=True, eq=False)
class Point:
    """Values of the unknowns, with what their curves predict for the cells and its derivatives (cells, unknowns)."""

    study: Study
    tracks: list[Track]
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
        return np.linalg.qr(np.column_stack([jacobian, self.residuals]), "r")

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
        study, norms = self.study, np.linalg.norm(self.factor[:, :-1], axis=0)
        knees = np.where(
            study.ridge > 0, 10 * study.typical, np.fmin(np.sqrt(self.cost + self.unit**2) / norms, study.typical)
        )
        return Coordinates(self.unknowns, knees, study.low, study.high)

    def change(self, damping: float) -> tuple[Array, float]:
        """A step in the chart's coordinates, and its length in standard errors."""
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


class _Joint:
    """The linearisation in curves and unknowns together."""

    def __init__(self, study: Study, tracks: list[Track], packed: Tensor, deviations: Array) -> None:
        study.check_budget()
        chains, unknowns = unpack(tracks, packed)
        self.tangents = [solutions.tangent(study, *pair, unknowns) for pair in zip(tracks, chains, strict=True)]
        table = np.vstack([tangent.predictions for tangent in self.tangents])
        self.point = Point(study, tracks, unknowns, table[:, -1], table[:, :-1], deviations)
        self.present = np.concatenate(
            [
                rows.values
                for t, c in zip(tracks, chains, strict=True)
                for rows in t.data(c, study.parameters(t.experiment, unknowns))
            ]
        )

    def step(self, damping: float) -> tuple[Tensor, float]:
        point = self.point
        change, _ = point.change(0.0)
        linear = np.append(change * point.chart.units, 1.0)
        moved = point.predictions + point.slopes @ linear[:-1] - self.present
        changes = [-tangent.weights @ linear for tangent in self.tangents]
        distance = float(np.linalg.norm(moved / point.deviations) / point.unit)
        return torch.as_tensor(np.concatenate([*changes, point.unknowns - point.chart.moved(change)])), max(
            distance, min(point.distance, 1e3 * distance)
        )

    def improved_by(self, trial: Self) -> bool:
        return trial.point.cost < self.point.cost


class _Trial:
    """The linearisation in the unknowns alone. `tracks` is empty where the equations have no solution."""

    def __init__(
        self, study: Study, near: list[Track | None], unknowns: Array, deviations: Array, accuracy: float
    ) -> None:
        self.study, self.unknowns, self.deviations = study, unknowns, deviations
        self.tracks, self.cost, self.cause = list[Track](), np.inf, "the predictions for the data are not finite"
        try:
            if np.isfinite(unknowns).all():
                self.tracks = [
                    solutions.solve(study, e, unknowns, accuracy, track)
                    for e, track in zip(study.experiments, near, strict=True)
                ]
        except Unsolvable as cause:
            self.cause = str(cause)
        study.check_budget()
        if self.tracks:
            predictions = np.concatenate([solutions.predict(study, track, unknowns) for track in self.tracks])
            self.cost = Point(study, self.tracks, unknowns, predictions, np.zeros(0), deviations).cost

    @cached_property
    def point(self) -> Point:
        study, unknowns = self.study, self.unknowns
        table = np.vstack([solutions.sensitivities(study, track, unknowns) for track in self.tracks])
        if not np.isfinite(table).all():
            raise Unsolvable("the solution does not depend smoothly on the unknowns")
        return Point(study, self.tracks, unknowns, table[:, -1], table[:, :-1], self.deviations)

    def step(self, damping: float) -> tuple[Tensor, float]:
        point = self.point
        change, distance = point.change(damping)
        # Once steps are far too short to matter, the error of the solutions decides whether they are accepted.
        distance = 0.0 if distance < AIM / 10 and damping > 1 else point.distance
        return torch.as_tensor(point.unknowns - point.chart.moved(change)), distance

    def improved_by(self, trial: Self) -> bool:
        return bool(trial.cost < self.cost)


def accuracy_for(study: Study, predictions: Array | None) -> float:
    if predictions is None:
        return _LOOSEST / 10
    level = np.sqrt(np.mean(((predictions - study.values) / study.magnitudes) ** 2))
    return float(np.clip(_NOISE_SHARE * level / np.sqrt(len(predictions)), min(study.tol / 10, _LOOSEST), _LOOSEST))


def _reweighted(point: Point) -> Array | None:
    """The noise that the fit implies, unless that would not move the optimum."""
    fresh = Point(
        point.study,
        point.tracks,
        point.unknowns,
        point.predictions,
        point.slopes,
        noise.deviations(point.study, point.predictions),
    )
    same = noise.is_fixed(point.study) and not point.study.ridge.any()
    return None if same or fresh.distance < max(10 * AIM, 2 * point.distance) else fresh.deviations


def jointly(study: Study, tracks: list[Track], unknowns: Array, deviations: Array) -> Point | None:
    """The optimum from curves and unknowns that are near it, or None. The tracks are left as they are."""
    grid = collocation(study.model, _NODES, True)
    tracks = [track.remeshed(grid, np.zeros(track.coupled.count, bool)) for track in tracks]
    for _ in range(_ROUNDS):
        descent = gauss_newton(
            lambda packed: _Joint(study, tracks, packed, deviations), pack(tracks, unknowns), AIM, _JOINT_STEPS
        )
        if not descent.converged:
            return None
        last, unknowns = descent.linearisation.point, adopt(tracks, descent.weights)
        unknowns = np.clip(unknowns, study.low, study.high)
        point = Point(
            study,
            tracks,
            unknowns,
            last.predictions + last.slopes @ (unknowns - last.unknowns),
            last.slopes,
            deviations,
        )
        rough = [track.roughness() > 10 * accuracy_for(study, point.predictions) for track in tracks]
        fresh = _reweighted(point)
        if fresh is None and not any(map(np.any, rough)):
            return point
        deviations = deviations if fresh is None else fresh
        tracks = [track.remeshed(grid, halve) for track, halve in zip(tracks, rough, strict=True)]
    return None


def by_trials(
    study: Study, near: list[Track] | None, unknowns: Array, deviations: Array, accuracy: float, aim: float = AIM
) -> Point:
    """The best point that Levenberg-Marquardt reaches. Raises Unsolvable if there is no solution at the start."""
    latest: list[Track | None] = [*near] if near else [None] * len(study.experiments)

    def linearise(moved: Tensor) -> _Trial:
        return _Trial(study, latest, np.clip(moved.numpy(force=True), study.low, study.high), deviations, accuracy)

    def follow(accepted: _Trial) -> None:
        latest[:] = accepted.tracks
        study.latest[:] = [(accepted.tracks, accepted.unknowns)]

    for _ in range(_ROUNDS):
        start = torch.as_tensor(unknowns)
        if not np.isfinite((first := linearise(start)).cost):
            raise Unsolvable(first.cause)
        follow(first)
        descent = gauss_newton(
            lambda moved: first if moved is start else linearise(moved), start, aim, _TRIALS, _FIRST_DAMPING, follow
        )
        point = descent.linearisation.point
        if aim > AIM or (fresh := _reweighted(point)) is None:
            break
        unknowns, deviations = point.unknowns, fresh
    return point


def optimum_near(study: Study, tracks: list[Track], unknowns: Array, deviations: Array) -> Point:
    """The second phase, from curves that nearly solve the equations."""
    model = study.model
    point = None
    if not (model.switches or any(event.crossing is not None for event in model.system.events)):
        timed = solutions.timing(study).any()
        point = None if timed and model.system.events else jointly(study, tracks, unknowns, deviations)
        if point and not timed:
            return point
    if point:
        tracks, unknowns, deviations = point.tracks, point.unknowns, point.deviations
    return by_trials(study, tracks, unknowns, deviations, accuracy_for(study, None))
