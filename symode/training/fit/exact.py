"""The second phase: least squares in the data alone, with the equations as exact constraints.

There are three ways, each slower and surer than the last. Gauss-Newton moves curves and unknowns together on one mesh
and meets the equations only in the end (Bock's generalised Gauss-Newton), which chaos does not trouble.
Levenberg-Marquardt brings the curves back onto the equations after each step. Where jumps move with the unknowns, it
solves the equations anew for each trial.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.scheme import scheme_for
from symode.training.fit import noise, solutions
from symode.training.fit.points import AIM, AT_OPTIMUM, Point
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Trajectory, adopt, pack, unpack
from symode.training.gauss_newton import Descent, L, gauss_newton

_FIRST_DAMPING = 1e-3
# Levenberg-Marquardt that takes longer than this is following a flat valley, and has only to come near its end.
_QUICK_STEPS, _MOST_STEPS = 15, 150
# Rounds of finer meshes or new weights for the cells.
_ROUNDS = 14
# Curves are back on the equations, within this many Newton steps, once one changes the cost by less than this share.
_NEWTON_STEPS, _ON_EQUATIONS = 6, 1e-3
_NODES = 12
# What a trial without a solution counts for against the patience.
_FAILED_WINDOWS = 100
# The local accuracy of curves, as a share of the standard error of the data's mean, and at the least.
_NOISE_SHARE, LOOSEST = 2e-3, 1e-5
# The weakest modes overstate a window's error, and `conclusion` checks what comes of it.
_TAIL_MARGIN = 10.0


def _remaining(point: Point, gain: float, damping: float) -> float:
    """The distance to report. Once steps are far too short to matter, rounding decides whether they are accepted."""
    return 0.0 if gain < AIM / 10 and damping > _FIRST_DAMPING else point.distance


class _OnMesh:
    """The linearisation in curves and unknowns together. With `settle`, the curves first take Newton steps alone."""

    def __init__(
        self, study: FitProblem, tracks: list[Trajectory], deviations: Array, settle: bool, packed: Tensor
    ) -> None:
        self.offset = np.zeros(sum(track.size for track in tracks))
        for _ in range(_NEWTON_STEPS):
            study.check_budget()
            chains, unknowns = unpack(tracks, packed + torch.as_tensor(np.pad(self.offset, (0, len(study.low)))))
            tangents = [solutions.tangent(study, *pair, unknowns) for pair in zip(tracks, chains, strict=True)]
            self.motions, table, self.present = map(np.concatenate, zip(*tangents, strict=True))
            self.point = point = Point(study, tracks, unknowns, table[:, -1], table[:, :-1], deviations)
            # Judged by the curves as they are, since a wild Newton step would also inflate the cost.
            self.unit = min(point.unit, replace(point, predictions=self.present).unit)
            correction = np.sum(((point.predictions - self.present) / deviations) ** 2) / self.unit**2
            self.settled = bool(correction < _ON_EQUATIONS * len(deviations))
            if self.settled or not settle or not np.isfinite(correction):
                break
            self.offset += self.motions[:, -1]

    def step(self, damping: float) -> tuple[Tensor, float]:
        point = self.point
        change, gain = point.change(damping)
        linear = np.append(change * point.chart.units, 1.0)
        changes = np.append(-self.offset - self.motions @ linear, point.unknowns - point.chart.moved(change))
        if damping:
            return torch.as_tensor(changes), _remaining(point, gain, damping) if self.settled else 0.0
        moved = point.predictions + point.slopes @ linear[:-1] - self.present
        return torch.as_tensor(changes), float(np.linalg.norm(moved / point.deviations) / self.unit)

    def improved_by(self, trial: Self) -> bool:
        return trial.settled and trial.point.cost < self.point.cost


class _Anew:
    """The linearisation in the unknowns alone. `tracks` is empty where the equations have no solution."""

    def __init__(
        self, study: FitProblem, near: Sequence[Trajectory | None], deviations: Array, accuracy: float, moved: Tensor
    ) -> None:
        self.study, self.unknowns, self.deviations = study, np.clip(to_numpy(moved), study.low, study.high), deviations
        self.tracks, self.cost, self.failure = list[Trajectory](), np.inf, failures.PREDICTIONS_NOT_FINITE
        try:
            pairs = zip(study.experiments, near, strict=True) if np.isfinite(self.unknowns).all() else ()
            self.tracks = [solutions.solve(study, own, self.unknowns, accuracy, track) for own, track in pairs]
        except Unsolvable as error:
            self.failure = error.failure
        study.check_budget()
        if self.tracks:
            predictions = solutions.predict(study, self.tracks, self.unknowns)
            self.cost = Point(study, self.tracks, self.unknowns, predictions, np.zeros(0), deviations).cost

    @cached_property
    def point(self) -> Point:
        if not np.isfinite(self.cost):
            raise Unsolvable(self.failure)
        table = np.vstack([solutions.sensitivities(self.study, track, self.unknowns) for track in self.tracks])
        if not np.isfinite(table).all():
            raise Unsolvable(failures.NOT_SMOOTH_IN_UNKNOWNS)
        return Point(self.study, self.tracks, self.unknowns, table[:, -1], table[:, :-1], self.deviations)

    def step(self, damping: float) -> tuple[Tensor, float]:
        change, gain = self.point.change(damping)
        return torch.as_tensor(self.unknowns - self.point.chart.moved(change)), _remaining(self.point, gain, damping)

    def improved_by(self, trial: Self) -> bool:
        return bool(trial.cost < self.cost)


def accuracy_for(study: FitProblem, predictions: Array) -> float:
    level = np.sqrt(np.mean(((predictions - study.values) / study.magnitudes) ** 2) / len(predictions))
    return float(np.clip(_NOISE_SHARE * level, min(study.tol / 10, LOOSEST), LOOSEST))


def _new_weights(point: Point) -> Array | None:
    """The noise that the fit implies, unless that would not move the optimum. Beside a ridge, `learning` sets it."""
    if noise.is_fixed(point.study) or point.study.ridge.any():
        return None
    fresh = point.reweighted()
    return None if fresh.distance < max(4 * AIM, 2 * point.distance) else fresh.deviations


def _marquardt(
    linearise: Callable[[Tensor], L], start: Tensor, stop: Callable[[L], object] | None = None, aim: float = AIM
) -> Descent[Tensor, L]:
    descent = gauss_newton(linearise, start, aim, _QUICK_STEPS, _FIRST_DAMPING, stop)
    if not descent.converged and descent.steps == _QUICK_STEPS:
        descent = gauss_newton(linearise, descent.weights, max(aim, AT_OPTIMUM / 3), _MOST_STEPS, descent.damping, stop)
    return descent


def on_mesh(study: FitProblem, tracks: list[Trajectory], unknowns: Array, deviations: Array) -> Point | None:
    """The optimum from curves and unknowns that are near it, or None. The tracks are left as they are."""
    scheme, damped = scheme_for(study.model, _NODES, True), False
    tracks = [track.remeshed(scheme, np.zeros(track.coupled.count, bool)) for track in tracks]
    most = solutions.most_windows(sum(track.coupled.count for track in tracks))
    for _ in range(_ROUNDS):
        linearise, start = partial(_OnMesh, study, tracks, deviations, damped), pack(tracks, unknowns)
        descent = _marquardt(linearise, start) if damped else gauss_newton(linearise, start, AIM, _QUICK_STEPS)
        last = descent.linearisation
        if not (damped or descent.converged):
            damped = True
            continue
        if damped and not (last.settled and last.point.distance < AT_OPTIMUM):
            return None
        unknowns = np.clip(adopt(tracks, descent.weights), study.low, study.high)
        predictions = last.point.predictions + last.point.slopes @ (unknowns - last.point.unknowns)
        point = replace(last.point, unknowns=unknowns, predictions=predictions)
        rough = [track.roughness() > _TAIL_MARGIN * accuracy_for(study, predictions) for track in tracks]
        fresh = _new_weights(point)
        if fresh is None and not any(map(np.any, rough)):
            return point
        deviations = deviations if fresh is None else fresh
        tracks = [track.remeshed(scheme, halve) for track, halve in zip(tracks, rough, strict=True)]
        if sum(track.coupled.count for track in tracks) > most:
            break
    return None


def anew(
    study: FitProblem,
    near: Sequence[Trajectory | None],
    unknowns: Array,
    deviations: Array,
    accuracy: float = LOOSEST / 10,
    aim: float = AIM,
    patience: float = np.inf,
) -> Point:
    """The best point that Levenberg-Marquardt reaches before its solutions add up to `patience` windows.

    Raises Unsolvable if there is no solution at the start.
    """
    latest, spent = list(near), 0

    def linearise(moved: Tensor) -> _Anew:
        nonlocal spent
        trial = _Anew(study, latest, deviations, accuracy, moved)
        spent += sum(track.coupled.count for track in trial.tracks) or _FAILED_WINDOWS
        return trial

    def follow(accepted: _Anew) -> bool:
        latest[:], study.latest[:] = accepted.tracks, [(accepted.tracks, accepted.unknowns)]
        return spent > patience

    for _ in range(_ROUNDS):
        point = _marquardt(linearise, torch.as_tensor(unknowns), follow, aim).linearisation.point
        if aim > AIM or spent > patience or (fresh := _new_weights(point)) is None:
            break
        unknowns, deviations = point.unknowns, fresh
    return point


def optimum_near(
    study: FitProblem, tracks: list[Trajectory], unknowns: Array, deviations: Array, patience: float = np.inf
) -> Point:
    """The second phase, from curves that nearly solve the equations."""
    if not solutions.jumps_move(study) and (point := on_mesh(study, tracks, unknowns, deviations)):
        return point
    return anew(study, tracks, unknowns, deviations, patience=patience)
