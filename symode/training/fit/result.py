"""From the result of a search to what training hands back: one network for all experiments, and the findings."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.fitted import Fitted
from symode.networks.network import Network
from symode.networks.windows import Windows
from symode.norm import ErrorNorm
from symode.options import Options
from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate, Point
from symode.training.fit.findings import Estimate, FitFindings
from symode.training.fit.inference.goodness import goodness_of
from symode.training.fit.inference.other_optima import distinct_optima
from symode.training.fit.inference.profiles import profile_intervals
from symode.training.fit.inference.uncertainty import Uncertainty
from symode.training.fit.inference.warnings import warnings_for
from symode.training.fit.problem import Checkpoint, FitProblem
from symode.training.fit.scaling import Sizes
from symode.training.fit.search.multistart import SearchResult
from symode.training.fit.search.starts import trajectory_on_data
from symode.training.fit.verification import predictions_of, solve_experiments, verified
from symode.training.outcome import Budget, Firing, Trained
from symode.training.solve import solve_member


@dataclass(frozen=True, eq=False)
class FitResult:
    problem: FitProblem
    # One for each experiment.
    solutions: Sequence[Trained]
    unknowns: Array
    # (unknowns, any): times its transpose, the covariance of the unknowns. NaN where that is not known.
    covariance_root: Array
    findings: FitFindings
    # Why the fit itself failed, apart from any failure of its solutions.
    failure: Failure | None = None
    warnings: Sequence[str] = ()

    def trained(self) -> Trained:
        """Join the solutions into one result, which is as good as the worst of them."""
        solutions = self.solutions
        networks = [cast(Windows, solution.network) for solution in solutions]
        starts, ends = zip(*(solution.span for solution in solutions), strict=True)
        empty_cells: dict[str, list[tuple[float, float]]] = {}
        for solution in solutions:
            for name, intervals in solution.empty_cells.items():
                empty_cells.setdefault(name, []).extend(intervals)
        return Trained(
            self._network(networks),
            span=(max(starts), min(ends)),
            error=max(solution.error for solution in solutions),
            failure=self.failure or self._failure_of_solutions(),
            trusted=solutions[0].trusted if len(solutions) == 1 and not self.failure else None,
            parameters=solutions[0].parameters,
            warnings=tuple(self.warnings),
            windows=sum(len(network.starts) for network in networks),
            findings=self.findings,
            notes=tuple(dict.fromkeys(note for solution in solutions for note in solution.notes)),
            firings=tuple(
                Firing(firing.time, firing.event, experiment)
                for experiment, solution in enumerate(solutions)
                for firing in solution.firings
            ),
            norm=ErrorNorm.covering([solution.norm for solution in solutions]),
            values=tuple(value for solution in solutions for value in solution.values),
            empty_cells=empty_cells,
        )

    def _network(self, networks: Sequence[Windows]) -> Fitted:
        system = self.problem.model.system
        parameters = torch.tensor(np.array([solution.parameters for solution in self.solutions]))
        counts = [len(system.unknowns) + len(system.tabled), len(system.settings)]
        by_experiment, settings = torch.split(parameters, counts, 1)
        root = torch.tensor(self.covariance_root)
        draws = None if self.findings.posterior is None else torch.tensor(self.findings.posterior.draws)
        if not (self.problem.unknowns.has_copies or system.tabled):
            return Fitted(networks, settings, root, draws=draws)
        return Fitted(networks, settings, root, by_experiment, torch.tensor(self.problem.slots), draws=draws)

    def _failure_of_solutions(self) -> Failure | None:
        """Return the first failure, and name its experiment if the cause lies there."""
        problem = self.problem
        for solution, experiment in zip(self.solutions, problem.experiments, strict=True):
            if solution.failure is None:
                continue
            if not experiment.settings or problem.budget.spent():
                return solution.failure
            return solution.failure.within(f"in the experiment with {problem.model.system.describe(experiment)}")
        return None


def _sum_of_squares(problem: FitProblem, solutions: Sequence[Trained]) -> float | None:
    predictions = predictions_of(problem, solutions)
    return None if predictions is None else problem.observed.sum_of_squares(predictions)


def _without_unknowns(problem: FitProblem, solutions: Sequence[Trained]) -> FitFindings:
    predictions = predictions_of(problem, solutions)
    if predictions is None:
        return FitFindings(None)
    goodness = goodness_of(Point(problem, [], np.zeros(0), predictions), 0)
    return FitFindings(problem.observed.sum_of_squares(predictions), goodness=goodness)


def compare_with_data(problem: FitProblem) -> FitResult:
    """Solve experiments that have no unknowns, and compare them with their data."""
    solutions = solve_experiments(problem, np.zeros(0))
    return FitResult(problem, solutions, np.zeros(0), np.zeros((0, 0)), _without_unknowns(problem, solutions))


def solve_at(model: Model, unknowns: Array, root: Array, tol: float, budget: Budget, near: Network | None) -> Trained:
    """Solve each experiment at given unknowns, whose covariance has this root. A boundary problem starts `near`."""
    # Nothing is compared with data here, so any model of noise will do.
    problem = FitProblem.of(model, budget, tol, Options.noise, Sizes(np.abs(unknowns), np.zeros(0), np.zeros(0)))
    solutions = [
        solve_member(model, tol, budget, problem.parameters(own, unknowns), near) for own in problem.experiments
    ]
    return FitResult(problem, solutions, unknowns, root, FitFindings(None)).trained()


def judged_by_data(model: Model, options: Options, tol: float, solution: Trained) -> FitFindings:
    """Compare the solution of a model without any parameters with its data."""
    if not any(experiment.series for experiment in model.system.experiments):
        return FitFindings(None)
    sizes = Sizes(np.zeros(0), np.zeros(0), np.ones(len(model.surplus)))
    with torch.no_grad(), np.errstate(all="ignore"):
        return _without_unknowns(FitProblem.of(model, Budget(), tol, options.noise, sizes), [solution])


def conclude(search: SearchResult, options: Options) -> FitResult:
    """Verify the best optimum of a search, and find its statistics and whatever else the options ask for."""
    if search.best is None:
        assert search.failure is not None
        return _without_statistics(search, search.failure, _last_curves(search))
    if search.failure:
        return _with_statistics(search, search.best, _last_curves(search), search.failure)
    try:
        optimum, solutions = verified(search.best)
    except Unsolvable as error:
        return _with_statistics(search, search.best, _last_curves(search), error.failure)
    if not optimum.is_optimum:
        return _with_statistics(search, optimum, solutions, failures.NO_OPTIMUM)
    return _with_statistics(search, optimum, solutions, None, options)


def _with_statistics(
    search: SearchResult,
    best: Iterate,
    solutions: Sequence[Trained],
    failure: Failure | None,
    options: Options | None = None,
) -> FitResult:
    """Describe the best point, even if it is no optimum. Only one that is gets what the `options` ask for."""
    uncertainty = Uncertainty(best)
    optima = distinct_optima(uncertainty, search.optima)
    findings = FitFindings(
        best.problem.observed.sum_of_squares(best.predictions),
        uncertainty.estimates(),
        search.attempts,
        uncertainty.statistics(),
        uncertainty.goodness(),
        optima=[optimum.entry(uncertainty.names) for optimum in optima if optimum.iterate.is_optimum],
    )
    warnings = warnings_for(uncertainty, optima[1:])
    if search.is_unconfirmed:
        warnings.append(
            f"too few of the {search.attempts} starts agreed on this optimum, so a better one may exist. "
            "Narrow the bounds, or search on with more starts."
        )
    if options and options.profile and np.isfinite(uncertainty.variance_factor):
        intervals, about_profiles = profile_intervals(uncertainty)
        findings = replace(findings, profiles=intervals)
        warnings += about_profiles
    if options and options.posterior and not any(solution.failure for solution in solutions):
        from symode.training.fit.posterior.summary import sample_posterior

        posterior, failure, about_posterior = sample_posterior(uncertainty, optima, options.seed)
        findings = replace(findings, posterior=posterior)
        warnings += about_posterior
    return FitResult(search.problem, solutions, best.unknowns, uncertainty.wide_root, findings, failure, warnings)


def _last_curves(search: SearchResult) -> list[Trained]:
    """Return the best curves of a search that failed, or else its last. They need not solve the equations."""
    problem = search.problem
    last = search.best or problem.checkpoint
    if last.unknowns is None and problem.budget.spent():
        # There is no time to solve anything, so the curves lie on the data.
        with contextlib.suppress(Unsolvable):
            on_data = [trajectory_on_data(problem, experiment, search.start) for experiment in problem.experiments]
            last = Checkpoint(on_data, search.start)
    if last.unknowns is None:
        return solve_experiments(problem, search.start)
    return [
        Trained(
            trajectory.network(),
            span=(trajectory.piecewise.edges[0], trajectory.piecewise.edges[-1]),
            parameters=problem.parameters(trajectory.experiment, last.unknowns),
        )
        for trajectory in last.trajectories
    ]


def _without_statistics(search: SearchResult, failure: Failure, solutions: Sequence[Trained]) -> FitResult:
    """Report the last values of a search that never came to solutions of the equations."""
    problem = search.problem
    values = np.zeros(len(problem.unknowns))
    values[problem.slots] = [solution.parameters[: problem.slots.shape[1]] for solution in solutions]
    at_bound = problem.on_bound(values)
    estimates = {
        unknown.name: Estimate(float(values[index]), at_bound=bool(at_bound[index]))
        for index, unknown in enumerate(problem.unknowns.listed)
        if not problem.is_term_weight[index]
    }
    findings = FitFindings(_sum_of_squares(problem, solutions), estimates, search.attempts)
    return FitResult(problem, solutions, values, np.full((len(values), 1), np.nan), findings, failure)
