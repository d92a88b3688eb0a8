"""Fit the unknowns of a model to its data.

1. `magnitudes` and `starts` give sizes, first values and curves that lie on the data.
2. `relaxed` trains curves and unknowns together, while the weight of the equations rises.
3. `exact` goes on to the least-squares optimum, with the equations as constraints.
4. `search` repeats these from other starts until the optimum can be believed; `learning` does so for unknown terms.
5. `conclusion` solves the fitted equations to the tolerance; `statistics` and `profiles` say how sure the unknowns are.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.options import Options
from symode.system.records import Array
from symode.training.fit import conclusion, profiles
from symode.training.fit.points import AT_OPTIMUM
from symode.training.fit.search import Search
from symode.training.fit.statistics import Uncertainty, bare_entries, sum_of_squares
from symode.training.fit.study import FitProblem, OutOfBudget
from symode.training.outcome import Budget, Trained


def fit(model: Model, options: Options, tol: float, budget: Budget) -> Trained:
    """With unknown terms, the result belongs to the system that `compiler.terms.as_fitted` makes of its details."""
    # Overflow and NaN are how a trial fails; every result is checked for them.
    with torch.inference_mode(), np.errstate(all="ignore"):
        count = len(model.system.unknowns)
        if model.system.unknown_terms:
            from symode.training.fit.learning import Learner

            learner = Learner(model, options, tol, budget)
            failure = _run(learner.run)
            trained, root = _concluded(learner.search, failure, count, options.profile)
            return replace(trained, details={**trained.details, "terms": learner.entries(trained.parameters, root)})
        study = FitProblem.of(model, budget, tol, options.noise)
        if not count:
            return _compared(study)
        search = Search(study, options.seed)
        return _concluded(search, _run(search.run), count, options.profile)[0]


def _run(work: Callable[[], None]) -> Failure | None:
    try:
        work()
    except Unsolvable as error:
        return error.failure
    return None


def _compared(study: FitProblem) -> Trained:
    """Experiments without unknowns are only solved, and compared with their data."""
    members = conclusion.solved(study, np.zeros(0))
    trained = conclusion.joined(study, members, np.zeros((0, 0)))
    sse = sum_of_squares(study, conclusion.predictions_of(study, members))
    return replace(trained, details={**trained.details, "sse": sse})


def _failed(search: Search, members: list[Trained] | None, failure: Failure, count: int) -> tuple[Trained, Array]:
    """The best curves so far, without statistics."""
    study, best = search.study, search.best
    tracks, unknowns = (best.tracks, best.unknowns) if best else search.latest()
    if members is None:
        members = conclusion.unfinished(study, tracks, unknowns, failure) or conclusion.solved(study, unknowns)
    root = np.full((len(unknowns), 1), np.nan)
    trained = conclusion.joined(study, members, root)
    details = bare_entries(study, trained.parameters[:count], conclusion.predictions_of(study, members))
    return replace(
        trained, failure=failure, trusted=None, details={**trained.details, **details, "starts": search.attempts}
    ), root


def _concluded(search: Search, failure: Failure | None, count: int, profile: bool) -> tuple[Trained, Array]:
    """The result of a search that was stopped for this cause, if it was; and the root of the covariance."""
    if failure or search.best is None:
        return _failed(
            search,
            None,
            failure or failures.NO_FIT.format(finding=search.failure.finding if search.failure else ""),
            count,
        )
    try:
        point, members = conclusion.verified(search.best)
    except Unsolvable as error:
        return _failed(search, None, error.failure, count)
    if not point.distance < AT_OPTIMUM:
        return _failed(search, members, failures.NO_OPTIMUM, count)

    uncertainty = Uncertainty(point)
    trained, warnings = conclusion.joined(search.study, members, uncertainty.wide_root), uncertainty.warnings(count)
    details: dict[str, Any] = uncertainty.entries(count) | {"starts": search.attempts}
    if profile and np.isfinite(uncertainty.variance):
        warnings += _add_profiles(uncertainty, details["parameters"])
    return replace(trained, details={**trained.details, **details}, warnings=tuple(warnings)), uncertainty.wide_root


def _add_profiles(uncertainty: Uncertainty, entries: dict[str, dict[str, Any]]) -> list[str]:
    """Returns warnings."""
    warnings: list[str] = []
    for index, (name, entry) in enumerate(entries.items()):
        uncertainty.point.study.budget.progress(f"profiling {name}", index / len(entries))
        try:
            ends = profiles.interval(uncertainty, index)
        except OutOfBudget as failure:
            return [*warnings, f"the profiles from {name} on are missing: {failure}."]
        entry["profile95"] = None if np.isnan(ends).any() else ends
        if entry["profile95"] is None:
            warnings.append(f"the profile of {name} could not be followed to its ends.")
    return warnings
