"""Fit the unknowns of a model to its data.

| step                    | where                                                                          |
|-------------------------|--------------------------------------------------------------------------------|
| pose the problem        | `problem`, `unknowns`, `scaling`, and `likelihood/` with the noise models      |
| choose starts           | `search/`                                                                      |
| descend from each       | `descent/`                                                                     |
| learn unknown functions | `terms/`, around the search                                                    |
| conclude                | `verification`, `inference/`, and `result` with its `findings`                 |
"""

from dataclasses import replace

import numpy as np
import torch

from symode.compiler.model import Model
from symode.options import Options
from symode.training.fit.problem import FitProblem
from symode.training.fit.result import compare_with_data, conclude
from symode.training.fit.search.multistart import Search
from symode.training.fit.terms.learning import TermLearner
from symode.training.outcome import Budget, Trained


def fit(model: Model, options: Options, tol: float, budget: Budget) -> Trained:
    """Find the unknowns and unknown functions that fit the data best, and solve each experiment with them."""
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
    return replace(result.trained(), findings=replace(result.findings, terms=terms), learned_model=result.problem.model)
