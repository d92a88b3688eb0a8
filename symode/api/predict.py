"""`symode.predict`: the solution of a fitted model under other constants, conditions or span, with nothing refitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symode.api.pipeline import run
from symode.api.task import Listener, prepare
from symode.compiler.model import Model
from symode.compiler.passes.terms import as_fitted
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.start import start_hints
from symode.errors import NotConverged, ProblemError
from symode.language.prediction import problem_to_predict
from symode.networks.fitted import Fitted
from symode.results.files import FilePath
from symode.results.fits import fitted_unknowns
from symode.results.learned import beyond_learned_ranges
from symode.results.outputs import Outputs, reached_times
from symode.results.solution import Solution, load
from symode.training.fit.result import solve_at
from symode.training.fit.unknowns import Unknowns
from symode.training.outcome import Budget, Trained

# The entries of a fit's report that a prediction's standard errors and learned terms rest on.
_INHERITED = ("degrees_of_freedom", "quantile", "rank", "terms")


@dataclass(frozen=True)
class _Inherited:
    """The findings of the fit, as far as a prediction has them."""

    entries: Mapping[str, object]

    def report_entries(self) -> Mapping[str, object]:
        return self.entries


def predict(
    fit: Solution | FilePath,
    overrides: Mapping[Any, Any] | None = None,
    *,
    doses: Any = None,
    out: FilePath | None = None,
    at: Any = None,
    points: int | None = None,
    bands: bool = False,
    plot: FilePath | None = None,
    save: FilePath | None = None,
    progress: Listener | None = None,
    **options: Any,
) -> Solution:
    """Solve a fitted model, or the one saved at a path, at its fitted values. The result has their standard errors.

    `overrides` replaces constants, initial values or the span, and `doses` the table of an event. Everything else is
    as for `solve`, and so is what it raises.
    """
    fit = fit if isinstance(fit, Solution) else load(fit)
    network = fit.curve.network
    if not isinstance(network, Fitted):
        raise ProblemError(
            "only a solution that was fitted to data can predict. Solve it with other constants instead."
        )
    problem = problem_to_predict(fit.problem, {} if overrides is None else overrides, doses)
    task = prepare(problem, {"tol": fit.report.tol} | {key: own for key, own in options.items() if own is not None})
    outputs = Outputs(out, plot, save, bands=bands)
    inputs = (*fit.inputs, *problem.files)
    outputs.check(inputs)

    def trainer(model: Model, budget: Budget) -> Trained:
        return _solve_fitted(fit, model, task.tol, budget)

    solution = run(task, progress, catch_interrupt=True, trainer=trainer)
    warnings = [*solution.report.warnings, *beyond_learned_ranges(solution.problem, solution.curve, solution.report)]
    solution = replace(solution, report=replace(solution.report, warnings=warnings), inputs=inputs)
    outputs.write(solution, reached_times(solution.curve, at, points))
    if not solution.report.converged:
        raise NotConverged(solution.report.message, solution)
    return solution


def _solve_fitted(fit: Solution, model: Model, tol: float, budget: Budget) -> Trained:
    """Solve each experiment of `model` with the values that the fit found for the unknowns of the same names."""
    details = fit.report.details
    if model.system.unknown_terms:
        model = analyse(as_fitted(model.system, details["terms"]))
    hints = start_hints(model)
    # Surplus conditions told about the unknowns, as the data did, and need not hold under other constants.
    model = replace(model, surplus=())
    fitted_names, values, root = fitted_unknowns(fit.curve)
    positions = {name: index for index, name in enumerate(fitted_names)}
    names = [unknown.name for unknown in Unknowns(model.system).listed]
    if missing := [name for name in names if name not in positions]:
        raise ProblemError(f"the fit has no value of {missing[0]}. Override that unknown too.")
    rows = np.array([positions[name] for name in names], np.intp)

    network = fit.curve.network
    assert isinstance(network, Fitted)
    # A boundary problem stays on the branch that was fitted.
    near = network.chain(network.settings[0]) if model.system.span == fit.curve.model.system.span else None
    entries = {key: details[key] for key in _INHERITED if key in details}
    entries["parameters"] = {name: found for name, found in fit.report.parameters.items() if name in names}
    entries["prediction"] = True
    warnings = list(fit.report.warnings)
    if not fit.report.converged:
        warnings.append(f"the fit that this prediction rests on did not converge: {fit.report.explanation}")
    trained = solve_at(model, values[rows], root[rows], tol, budget, near)
    if hints and trained.span[0] == trained.span[1]:
        # There is no start without those at the origin, as for a pendulum that could hang or stand.
        model = replace(model, surplus=hints)
        trained = solve_at(model, values[rows], root[rows], tol, budget, near)
    return replace(trained, findings=_Inherited(entries), warnings=tuple(warnings), learned_model=model)
