"""From an optimum to a result: solve its equations to the tolerance, and check that it is still an optimum."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import cast

import numpy as np
import torch

from symode.compiler.columns import evaluate
from symode.networks.fitted import Fitted
from symode.networks.windows import Windows
from symode.problem.system import Array
from symode.training.chains.collocation import host
from symode.training.fitting import exact, solutions
from symode.training.fitting.points import AT_OPTIMUM, Point
from symode.training.fitting.study import Study
from symode.training.fitting.tracks import Track
from symode.training.member import solve_member
from symode.training.outcome import Trained


def solved(study: Study, unknowns: Array, tracks: Sequence[Track] = ()) -> list[Trained]:
    """Each experiment's solution, with its own estimate of the error."""
    members = []
    for experiment, track in zip_longest(study.experiments, tracks):
        near = track.network() if track and not solutions.marches(study) else None
        members.append(solve_member(study.model, study.tol, study.budget, study.parameters(experiment, unknowns), near))
    return members


def predictions_of(study: Study, members: list[Trained]) -> Array | None:
    """What the solutions predict for the cells, if they reach them all."""
    found = []
    for experiment, member in zip(study.experiments, members, strict=True):
        for series in experiment.series:
            if series.times[0] < member.span[0] or series.times[-1] > member.span[1]:
                return None
            times = torch.tensor(series.times)
            values = evaluate(study.model, member.network.derivative, [series.expression], times, member.parameters)
            found.append(host(values)[:, 0])
    return np.concatenate(found)


def verified(point: Point) -> tuple[Point, list[Trained]]:
    """The optimum by the predictions of the final solutions, and those; polished once if they move it."""
    study = point.study
    for polished in (False, True):
        members = solved(study, point.unknowns, point.tracks)
        predictions = predictions_of(study, members)
        if predictions is None or any(member.cause for member in members):
            break
        point = replace(point, predictions=predictions)
        if polished or point.distance < AT_OPTIMUM:
            break
        accuracy = min(exact.accuracy_for(study, predictions), study.tol) / 100
        point = exact.anew(study, point.tracks, point.unknowns, point.deviations, accuracy)
    return point, members


def unfinished(study: Study, tracks: list[Track], unknowns: Array, cause: str) -> list[Trained]:
    """Curves that training left off at, which need not solve the equations."""
    return [
        Trained(
            track.network(),
            (track.chain.edges[0], track.chain.edges[-1]),
            cause=cause,
            parameters=study.parameters(track.experiment, unknowns),
        )
        for track in tracks
    ]


def joined(study: Study, members: list[Trained], root: Array) -> Trained:
    """One result for all experiments, which is as good as the worst of them."""
    settings = np.array([member.parameters[len(study.low) :] for member in members])
    chains = [cast(Windows, member.network) for member in members]
    network = Fitted(chains, torch.tensor(settings), torch.tensor(root))
    span = max(member.span[0] for member in members), min(member.span[1] for member in members)
    cause = trusted = None
    for member, values in zip(members, settings, strict=True):
        if member.cause and cause is None:
            names = ", ".join(f"{s.name} = {v:g}" for s, v in zip(study.model.system.settings, values, strict=True))
            cause = (
                member.cause if not names or study.budget.spent() else f"in the experiment with {names}, {member.cause}"
            )
            trusted = member.trusted if len(members) == 1 else None
    details = {"windows": sum(len(chain.starts) for chain in chains)}
    return Trained(
        network, span, max(member.error for member in members), cause, trusted, members[0].parameters, details
    )
