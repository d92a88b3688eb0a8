"""A problem on an infinite span, with its outputs checked along the tails too."""

import sys
from dataclasses import replace

import numpy as np
import torch

from symode import failures
from symode.compiler.passes.fronts import DRIFT
from symode.networks.tails import Tailed
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.empty_cells import sample_expressions
from symode.training.infinite.driver import InfiniteDriver
from symode.training.infinite.horizons import truncation_of
from symode.training.infinite.remainders import remainder_error
from symode.training.outcome import Trained
from symode.training.solve import run_driver
from symode.training.values import Readout

# The outputs are checked at these multiples of the horizon.
_DISTANCES = 2.0 ** np.arange(0, 332, 2)


def solve_infinite(driver: InfiniteDriver) -> Trained:
    """Solve to the driver's tolerance."""
    trained, _ = run_driver(lambda: driver, driver.model, driver.tol, driver.budget, driver.parameters)
    unknowns = [unknown.symbol for unknown in driver.model.system.unknowns]
    if trained.failure is None and unknowns == [DRIFT] and abs(trained.parameters[0] - 1) > driver.tol:
        return replace(trained, failure=failures.DRIFTS)
    if not isinstance(trained.network, Tailed):
        return trained
    with torch.inference_mode(), np.errstate(all="ignore"):
        trained = _with_remainders(driver, trained) if trained.values else trained
        return _with_ends_of_outputs(driver, trained) if driver.model.system.outputs else trained


def _with_remainders(driver: InfiniteDriver, trained: Trained) -> Trained:
    """Add to the errors of the values what their integrals gain slowly beyond the horizon."""
    model = trained.learned_model
    assert model is not None
    readout = Readout.of(model, trained, driver.tol)
    values = [
        replace(value, error=value.error + remainder_error(readout, formula, driver.inner_error_bounds))
        for value, formula in zip(trained.values, model.system.values, strict=True)
    ]
    return replace(trained, values=tuple(values))


def _with_ends_of_outputs(driver: InfiniteDriver, trained: Trained) -> Trained:
    """Leave the outputs' cells empty where the tails do not give them to the tolerance."""
    empty_cells = {name: list(intervals) for name, intervals in trained.empty_cells.items()}
    for side in np.flatnonzero(truncation_of(driver.model).is_infinite):
        for name, last_known in _ends_of_outputs(driver, trained, int(side)).items():
            beyond = (last_known, sys.float_info.max) if side else (-sys.float_info.max, last_known)
            empty_cells.setdefault(name, []).append(beyond)
    return replace(trained, empty_cells=empty_cells)


def _ends_of_outputs(driver: InfiniteDriver, trained: Trained, side: int) -> dict[str, float]:
    """Find how far along one tail each output meets the tolerance, unless it does throughout.

    A product such as t^2 y magnifies without bound the error with which y has reached its limit.
    """
    model = trained.learned_model
    network = trained.network
    assert model is not None and isinstance(network, Tailed)
    centre = truncation_of(model).centre
    join = trained.span[side]
    within = to_numpy(network.sample_times()).clip(*trained.span)
    along_tail = centre + (join - centre) * _DISTANCES

    def bounds(times: Array, order: int) -> Array:
        """A tail keeps the error of its join, or that share of its size if it grows."""
        errors = driver.error_bounds(times.clip(*trained.span), order)
        at_join = to_numpy(network.derivative(torch.tensor([join], dtype=torch.float64), order))
        growth = np.abs(to_numpy(network.derivative(torch.as_tensor(times), order)) / at_join)
        return np.where((times == times.clip(*trained.span))[:, None], errors, errors * np.fmax(growth, 1.0))

    outputs = model.system.outputs
    expressions = [output.expression for output in outputs]
    inner, tail = (
        sample_expressions(model, expressions, trained.parameters, network.derivative, bounds, times)
        for times in (within, along_tail)
    )
    sizes = np.abs(inner.values).max(0, where=inner.errors < np.abs(inner.values), initial=0.0)
    failing = ~(tail.errors <= driver.tol * np.fmax(sizes, np.abs(tail.values))) | ~np.isfinite(tail.values)
    pairs = zip(outputs, failing.T, strict=True)
    return {output.name: float(along_tail[max(own.argmax() - 1, 0)]) for output, own in pairs if own.any()}
