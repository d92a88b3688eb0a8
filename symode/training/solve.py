"""One solution by the default network: solve, estimate the error, and tighten until it is within the tolerance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch

from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.driver import BoundaryDriver
from symode.training.bvp.starts import Candidate
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme, scheme_for
from symode.training.empty_cells import OutputCheck
from symode.training.ivp.tightening import InitialValueDriver
from symode.training.ivp.warm_start import EarlierSolve
from symode.training.outcome import Budget, Trained, WarmStart
from symode.training.surplus import unmet_condition
from symode.training.values import Bounds, measure_values

# What a driver can start from: a boundary problem from one of the first two, a march from the third.
Start = Network | Candidate | WarmStart


class Driver(Protocol):
    """Solves one kind of problem at a local accuracy that it can raise."""

    scheme: Scheme

    def solve(self) -> Trained:
        """Solve at the present accuracy. Unless the error is within the tolerance, the result has a `failure`."""

    def error_bounds(self, times: Array, order: int) -> Array:
        """Return bounds (n, variables) on the errors of a derivative of the solution that `solve` last returned.

        This is asked only where that solution has no failure, or is trusted.
        """

    def time_bounds(self, times: Array) -> Array:
        """Return bounds (n,) on the shifts of the jumps and fronts near these times, which `error_bounds` omit."""

    def curves(self) -> list[PiecewiseSolution]:
        """Return the windows of the last solution: one run of them, or a backward and a forward one."""

    def tighten(self, error: float) -> bool:
        """Raise the accuracy so as to bring this `error` within the tolerance; or say that nothing is left to try.

        The error is that of the last solution or, if its variables are accurate, that of what follows from them. It may
        be inf.
        """


def solve_member(
    model: Model,
    tol: float,
    budget: Budget,
    parameters: Array | None = None,
    near: Network | WarmStart | None = None,
    outputs: bool = True,
) -> Trained:
    """Solve the model for one value of each of its `parameters`; an eigenvalue's is only a start, and may be left out.

    A boundary problem starts from the curve `near`, if given, and so stays on its branch. For an initial-value problem,
    `near` may be an earlier solution's `warm_start`. Without `outputs`, only the variables have to meet the tolerance.
    """
    if parameters is None:
        parameters = first_guesses(model)
    return solve_with_driver(model, tol, budget, parameters, near, outputs)[0]


def solve_with_driver(
    model: Model, tol: float, budget: Budget, parameters: Array, near: Start | None, outputs: bool
) -> tuple[Trained, Driver | None]:
    """Solve as `solve_member` does, and also return the driver, unless there is no curve at all."""
    make_driver = partial(driver_for, model, tol, budget, parameters, near)
    return run_driver(make_driver, model, tol, budget, parameters, outputs)


def run_driver(
    make_driver: Callable[[], Driver], model: Model, tol: float, budget: Budget, parameters: Array, outputs: bool = True
) -> tuple[Trained, Driver | None]:
    """Solve to the tolerance with any driver, and check the surplus conditions."""
    # Overflow and NaN are how a trial window fails; every result is checked for them.
    with torch.inference_mode(), np.errstate(all="ignore"):
        try:
            driver = make_driver()
            trained = solve_to_tolerance(driver, model, tol, budget, outputs)
        except Unsolvable as error:
            return without_values(model, parameters, error.failure), None
        if trained.failure is None and model.surplus:
            return replace(trained, failure=unmet_condition(trained.learned_model or model, trained, tol)), driver
        return trained, driver


def first_guesses(model: Model) -> Array:
    """Return a value to start from for each of the unknowns."""
    return np.array([unknown.first_guess for unknown in model.system.unknowns])


def driver_for(model: Model, tol: float, budget: Budget, parameters: Array, near: Start | None) -> Driver:
    """Choose the driver for a model on a finite span."""
    if model.origin is None:
        return BoundaryDriver(model, tol, budget, parameters, None if isinstance(near, WarmStart) else near)
    return InitialValueDriver(model, tol, budget, parameters, near if isinstance(near, EarlierSolve) else None)


def solve_to_tolerance(driver: Driver, model: Model, tol: float, budget: Budget, outputs: bool = True) -> Trained:
    """Tighten until the variables, the outputs and the values meet the tolerance, or nothing is left to try.

    Where an output still does not, its cells are left empty. Raises Unsolvable if the driver finds no curve at all.
    """
    trained = driver.solve()
    while trained.failure is not None:
        if budget.spent() or not driver.tighten(trained.error):
            trained = replace(trained, failure=budget.spent() or trained.failure)
            if outputs and model.system.outputs and trained.trusted:
                return replace(trained, empty_cells=_check_outputs(driver, model, trained, tol).empty_cells())
            return trained
        trained = driver.solve()
    if not outputs or not (model.system.outputs or model.system.values):
        return trained

    trained, check, error = _measure_derived(driver, model, trained, tol)
    while error > tol and not budget.spent() and driver.tighten(error):
        try:
            tighter = driver.solve()
        except Unsolvable:
            break
        if tighter.failure is not None:
            break
        trained, check, error = _measure_derived(driver, model, tighter, tol)
    errors = [value.relative_error for value in trained.values if value.relative_error <= tol]
    trained = replace(trained, error=max([trained.error, *errors]))
    return trained if check is None else _with_outputs(trained, check, tol)


def _measure_derived(
    driver: Driver, model: Model, trained: Trained, tol: float
) -> tuple[Trained, OutputCheck | None, float]:
    """Return the solution with its values, the check of its outputs if it has any, and the largest error of both."""
    values = measure_values(model, trained, Bounds(driver.error_bounds, driver.time_bounds), tol)
    errors = [value.relative_error for value in values if np.isfinite(value.error)]
    check = None
    if model.system.outputs:
        check = _check_outputs(driver, model, trained, tol)
        errors.append(check.reducible_error())
    return replace(trained, values=values), check, max(errors, default=0.0)


def _check_outputs(driver: Driver, model: Model, trained: Trained, tol: float) -> OutputCheck:
    resolving = trained.network.sample_times()
    assert resolving is not None
    span = trained.trusted or trained.span
    times = np.unique(np.clip([*span, *to_numpy(resolving)], *span))
    return OutputCheck(model, trained.parameters, trained.network.derivative, driver.error_bounds, times, tol)


def _with_outputs(trained: Trained, check: OutputCheck, tol: float) -> Trained:
    """Mark the cells that stay empty, and count the error of the others."""
    if check.relative_errors().max() > tol:
        sizes = to_numpy(trained.network.derivative(torch.as_tensor(check.samples.times)).abs().amax(0))
        check.allow_zeros(trained.norm.scales(sizes))
    errors = check.relative_errors()
    error = float(errors.max(where=errors <= tol, initial=trained.error))
    return replace(trained, error=error, empty_cells=check.empty_cells())


def without_values(model: Model, parameters: Array, failure: Failure) -> Trained:
    """Return the result where not even one window could be trained: NaN, at the origin alone."""
    scheme = scheme_for(model, 8, True)
    time = model.system.span[0] if model.origin is None else model.origin
    jets = torch.full((1, scheme.n_nodes, scheme.n_jets), torch.nan, dtype=torch.float64)
    piecewise = scheme.piecewise(np.array([time, time]), jets[:, 0, : scheme.n_states], jets[..., scheme.n_states :])
    return Trained(scheme.network([piecewise]), (time, time), failure=failure, parameters=parameters)
