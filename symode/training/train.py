"""The way into training: choose the schedule that the model calls for."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from symode.compiler.analysis.conditions import other_choices
from symode.compiler.analysis.eigenproblem import eigenproblem_of
from symode.compiler.analysis.periodicity import clock_of
from symode.compiler.model import Model
from symode.compiler.runtime.start import initial_jets
from symode.compiler.source_map import source_map_of
from symode.failures import Cause, Unsolvable
from symode.networks.device import CPU, available_device, on_device
from symode.networks.network import Network
from symode.options import Options
from symode.system.records import Array
from symode.training.collocation.scheme import scheme_for
from symode.training.ivp.tightening import nodes_for
from symode.training.outcome import Budget, Trained, WarmStart
from symode.training.solve import first_guesses, solve_member
from symode.training.values import values_beside

Watch = Callable[[Callable[[Tensor], Tensor]], float]

# The solution that judges a deep network's values is trained to this share of the tolerance.
_JUDGE_SHARE = 0.01
# A boundary problem with surplus conditions is tried with at most so many other choices among them.
_MOST_CHOICES = 4


def lower(model: Model, options: Options) -> None:
    """Record the tapes that marching needs. Training would do so itself; this lets its cost be told apart."""
    is_final = not model.system.unknown_terms and source_map_of(model.system).truncation is None
    if not options.deep and model.origin is not None and is_final:
        with on_device(CPU):
            scheme = scheme_for(model, nodes_for(model), True)
        scheme.lowered.equations.prepare(scheme.dense)
        if scheme.lowered.conserved.count:
            scheme.lowered.conserved.prepare(True)
        if not model.system.parameters:
            with contextlib.suppress(Unsolvable):
                initial_jets(model, np.zeros(0))


def train(
    model: Model,
    options: Options,
    tol: float,
    budget: Budget,
    watch: Watch | None = None,
    parameters: Array | None = None,
    near: Network | WarmStart | None = None,
) -> Trained:
    """Train a network on the model. `watch` is only recorded. The last two are those of `solve_member`."""
    device = available_device(options.device)
    if options.deep:
        from symode.training.mlp import train_deep

        with on_device(device):
            trained = train_deep(model, options, tol, budget, watch)
        return _with_values(model, trained, tol, budget) if model.system.values and not trained.failure else trained
    # Windows train in many small steps, each of which takes longer on a GPU.
    with on_device(CPU):
        trained = _train_windows(model, options, tol, budget, parameters, near)
    if device != CPU:
        trained.network.to(device)
    return trained


def _with_values(model: Model, trained: Trained, tol: float, budget: Budget) -> Trained:
    """Measure a deep network's values. It has no error bounds, so they are judged beside a solution on windows."""
    with on_device(CPU):
        accurate = solve_member(model, _JUDGE_SHARE * tol, Budget(budget.seconds))
        on_cpu = replace(trained, network=copy.deepcopy(trained.network).to(CPU))
        return replace(trained, values=values_beside(model, on_cpu, accurate, tol))


def _train_windows(
    model: Model,
    options: Options,
    tol: float,
    budget: Budget,
    parameters: Array | None,
    near: Network | WarmStart | None,
) -> Trained:
    system = model.system
    if system.experiments and (system.unknowns or system.unknown_terms or system.settings):
        from symode.training.fit import fit

        return fit(model, options, tol, budget)
    if system.varied:
        from symode.training.family import train_family

        return train_family(model, options, tol, budget)
    return _train_alone(model, options, tol, budget, first_guesses(model) if parameters is None else parameters, near)


def _train_alone(
    model: Model, options: Options, tol: float, budget: Budget, parameters: Array, near: Network | WarmStart | None
) -> Trained:
    """Train one solution, or the modes of a spectrum."""
    system = model.system
    is_infinite = source_map_of(system).truncation is not None
    if system.unknowns and not system.experiments and near is None:
        # Newton's method alone keeps to a guess, and on a finite span to the mode near a start.
        is_guided = system.guesses or (system.unknowns[0].start is not None and not is_infinite)
        if (options.modes or not is_guided) and (problem := eigenproblem_of(model)):
            if problem.is_linear or system.unknowns[0].start is None:
                from symode.training.spectra.modes import Spectrum

                return Spectrum(model, problem, options.modes or 1, tol, budget).train()
        elif not is_infinite and (clock := clock_of(model)):
            from symode.training.cycles.search import solve_cycle

            return solve_cycle(model, clock, tol, budget, parameters)
    solve = _solve_to_infinity if is_infinite else solve_member
    trained = solve(model, tol, budget, parameters, near)
    if model.origin is None and trained.failure and trained.failure.cause in (Cause.NOT_UNIQUE, Cause.NO_SOLUTION):
        for other in islice(other_choices(model), _MOST_CHOICES):
            if (retried := solve(other, tol, budget, parameters, None)).failure is None:
                return replace(retried, learned_model=retried.learned_model or other)
    return trained


def _solve_to_infinity(
    model: Model, tol: float, budget: Budget, parameters: Array, near: Network | WarmStart | None
) -> Trained:
    """Solve as `solve_member` does, on an infinite span. That has no use for a solution `near`."""
    from symode.training.infinite.driver import InfiniteDriver
    from symode.training.infinite.solve import solve_infinite
    from symode.training.spectra.bound_states import BoundStateDriver

    driver = BoundStateDriver if eigenproblem_of(model) else InfiniteDriver
    return solve_infinite(driver(model, tol, budget, parameters))
