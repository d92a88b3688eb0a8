"""Fit the unknowns of a model to its data.

| step                    | where                                                                          |
|-------------------------|--------------------------------------------------------------------------------|
| pose the problem        | `problem`, `unknowns`, `scaling`, and `likelihood/` with the noise models      |
| choose starts           | `search/`                                                                      |
| descend from each       | `descent/`                                                                     |
| learn unknown functions | `terms/`, around the search                                                    |
| conclude                | `verification`, `inference/`, `posterior/`, and `result` with its `findings`   |
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from symode.compiler.model import Model
from symode.compiler.passes.terms import Layer
from symode.errors import ProblemError
from symode.failures import Unsolvable
from symode.options import DEFAULT_TOL, Options
from symode.system.records import Array, System
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.problem import FitProblem
from symode.training.fit.result import compare_with_data, conclude
from symode.training.fit.search.multistart import Search
from symode.training.fit.terms.learning import TermLearner
from symode.training.outcome import Budget, Trained

if TYPE_CHECKING:
    from symode.training.fit.terms.formulas import Formulas


def fit(model: Model, options: Options, tol: float, budget: Budget) -> Trained:
    """Find the unknowns and unknown functions that fit the data best, and solve each experiment with them."""
    if not any(experiment.series for experiment in model.system.experiments):
        raise ProblemError("this is the problem of a prediction, which has no data. Use predict to change it.")
    # Overflow and NaN are how a trial fails; every result is checked for them.
    with torch.inference_mode(), np.errstate(all="ignore"):
        if model.system.unknown_terms:
            return _fit_with_terms(model, options, tol, budget)
        problem = FitProblem.of(model, budget, tol, options.noise)
        if not model.system.unknowns:
            return compare_with_data(problem).trained()
        return conclude(Search(problem, options).run(), options).trained()


def _fit_with_terms(model: Model, options: Options, tol: float, budget: Budget) -> Trained:
    learner = TermLearner(model, options, tol, budget)
    result = conclude(learner.run(), options)
    terms = learner.estimates(result.unknowns, result.covariance_root)
    trained = replace(result.trained(), learned_model=result.problem.model)
    if options.formula and trained.failure is None and (statistics := result.findings.statistics):
        layers = [term.layer for term in terms.values()]
        arguments = model.system, result.problem.model, result.unknowns, layers, statistics.degrees_of_freedom
        found = formulas_at(*arguments, replace(options, tol=tol), budget)
        if found and found.fits:
            terms = {name: replace(term, formula=str(found.expressions[name].evalf(6))) for name, term in terms.items()}
        else:
            reason = budget.spent() or "none fits the data as well as the network does"
            trained = replace(trained, warnings=(*trained.warnings, f"there is no formula: {reason}."))
    return replace(trained, findings=replace(result.findings, terms=terms))


def formulas_at(
    system: System,
    learned: Model,
    unknowns: Array,
    layers: Sequence[Layer],
    freedom: float,
    options: Options,
    budget: Budget | None = None,
) -> "Formulas | None":
    """Find formulas for the unknown functions of `system`, from the fitted `unknowns` of the model that `learned` them.

    That fit has `freedom` degrees of freedom left. Return None if no formula could be fitted.
    """
    from symode.training.fit.terms.formulas import find_formulas

    with torch.inference_mode(), np.errstate(all="ignore"):
        problem = FitProblem.of(learned, budget or Budget(), options.tol or DEFAULT_TOL, options.noise)
        try:
            optimum = SingleShooting(problem, unknowns, accuracy=problem.tol / 100).iterate
            return find_formulas(system, optimum, layers, freedom, options)
        except Unsolvable:
            return None
