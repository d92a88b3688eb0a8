"""From an optimum to a result: solve its equations to the tolerance, and check that it is still an optimum."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import cast

import numpy as np
import torch

from symode.compiler.runtime.columns import evaluate
from symode.failures import Failure
from symode.networks.fitted import Fitted
from symode.networks.windows import Windows
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.fit import exact, solutions
from symode.training.fit.points import AT_OPTIMUM, Point
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Trajectory
from symode.training.outcome import Trained
from symode.training.solve import solve_member


def solved(study: FitProblem, unknowns: Array, tracks: Sequence[Trajectory] = ()) -> list[Trained]:
    """Each experiment's solution, with its own estimate of the error."""
    members = []
    for experiment, track in zip_longest(study.experiments, tracks):
        near = track.network() if track and not solutions.marches(study) else None
        members.append(solve_member(study.model, study.tol, study.budget, study.parameters(experiment, unknowns), near))
    return members


def predictions_of(study: FitProblem, members: list[Trained]) -> Array | None:
    """What the solutions predict for the cells, if they reach them all."""
    found = []
    for experiment, member in zip(study.experiments, members, strict=True):
        for series in experiment.series:
            if series.times[0] < member.span[0] or series.times[-1] > member.span[1]:
                return None
            times = torch.tensor(series.times)
            values = evaluate(study.model, member.network.derivative, [series.expression], times, member.parameters)
            found.append(to_numpy(values)[:, 0])
    return np.concatenate(found)


def verified(point: Point) -> tuple[Point, list[Trained]]:
    """The optimum by the predictions of the final solutions, and those; polished once if they move it."""
    study = point.study
    for polished in (False, True):
        members = solved(study, point.unknowns, point.tracks)
        predictions = predictions_of(study, members)
        if predictions is None or any(member.failure for member in members):
            break
        point = replace(point, predictions=predictions)
        if polished or point.distance < AT_OPTIMUM:
            break
        accuracy = min(exact.accuracy_for(study, predictions), study.tol) / 100
        point = exact.anew(study, point.tracks, point.unknowns, point.deviations, accuracy)
    return point, members


def unfinished(study: FitProblem, tracks: list[Trajectory], unknowns: Array, failure: Failure) -> list[Trained]:
    """Curves that training left off at, which need not solve the equations."""
    return [
        Trained(
            track.network(),
            (track.piecewise.edges[0], track.piecewise.edges[-1]),
            failure=failure,
            parameters=study.parameters(track.experiment, unknowns),
        )
        for track in tracks
    ]


def joined(study: FitProblem, members: list[Trained], root: Array) -> Trained:
    """One result for all experiments, which is as good as the worst of them."""
    settings = np.array([member.parameters[len(study.low) :] for member in members])
    chains = [cast(Windows, member.network) for member in members]
    network = Fitted(chains, torch.tensor(settings), torch.tensor(root))
    span = max(member.span[0] for member in members), min(member.span[1] for member in members)
    failure = trusted = None
    for member, values in zip(members, settings, strict=True):
        if member.failure and failure is None:
            names = ", ".join(f"{s.name} = {v:g}" for s, v in zip(study.model.system.settings, values, strict=True))
            failure = (
                member.failure
                if not names or study.budget.spent()
                else member.failure.within(f"in the experiment with {names}")
            )
            trusted = member.trusted if len(members) == 1 else None
    details = {"windows": sum(len(piecewise.starts) for piecewise in chains)}
    return Trained(
        network, span, max(member.error for member in members), failure, trusted, members[0].parameters, details
    )
