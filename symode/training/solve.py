"""One solution of the equations, for given values of any parameters, by the default network."""

from dataclasses import replace

import numpy as np
import torch

from symode import failures
from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.columns import evaluate
from symode.failures import Failure, Unsolvable
from symode.networks.network import Network
from symode.system.records import Array, Sample
from symode.training.arrays import to_numpy
from symode.training.bvp import solve_boundary
from symode.training.collocation.scheme import scheme_for
from symode.training.ivp.tightening import solve_initial
from symode.training.outcome import Budget, Trained

# A surplus condition holds if the solution could meet it by changing this many times its tolerance.
_SURPLUS_SLACK = 10.0
_QUADRATURE = np.polynomial.legendre.leggauss(4)


def solve_member(
    model: Model, tol: float, budget: Budget, parameters: Array | None = None, near: Network | None = None
) -> Trained:
    """`parameters` hold a value for each of the system's; an eigenvalue's is only a start, and may be left out.

    A boundary problem starts from the curve `near`, if given, and so stays on its branch.
    """
    if parameters is None:
        parameters = np.array([_start(unknown.start, unknown.low, unknown.high) for unknown in model.system.unknowns])
    # Overflow and NaN are how a trial window fails; every result is checked for them.
    with torch.inference_mode(), np.errstate(all="ignore"):
        try:
            if model.origin is None:
                return _checked(model, solve_boundary(model, tol, budget, parameters, near), tol)
            return _checked(model, solve_initial(model, tol, budget, parameters), tol)
        except Unsolvable as error:
            return _nothing(model, parameters, error.failure)


def _checked(model: Model, trained: Trained, tol: float) -> Trained:
    return replace(trained, failure=_unmet(model, trained, tol)) if model.surplus and not trained.failure else trained


def _start(start: float | None, low: float, high: float) -> float:
    if start is not None:
        return start
    return (low + high) / 2 if np.isfinite(high - low) else float(np.clip(1.0, low + 1, high - 1))


def _nothing(model: Model, parameters: Array, failure: Failure) -> Trained:
    """The result where not even one window could be trained: no values, at the origin alone."""
    scheme = scheme_for(model, 8, True)
    time = model.system.span[0] if model.origin is None else model.origin
    unknown = torch.full((1, scheme.n_nodes, scheme.n_jets), torch.nan, dtype=torch.float64)
    piecewise = scheme.piecewise(
        np.array([time, time]), unknown[:, 0, : scheme.n_states], unknown[..., scheme.n_states :]
    )
    return Trained(scheme.network([piecewise]), (time, time), failure=failure, parameters=parameters)


def _sample(model: Model, trained: Trained, sample: Sample) -> tuple[float, float]:
    """A sample's value, and the size that its error is in proportion to."""
    samples = trained.network.sample_times()
    assert samples is not None
    times = to_numpy(samples)

    def along(times: Array) -> Array:
        return to_numpy(
            evaluate(model, trained.network.derivative, [sample.expression], torch.as_tensor(times), trained.parameters)
        )[:, 0]

    size = float(np.nanmax(np.abs(along(times))))
    if sample.end is None:
        return float(along(np.array([sample.start]))[0]), size
    low, high = sorted((sample.start, sample.end))
    cuts = np.unique(np.clip([low, high, *times], low, high))
    halves = np.diff(cuts)[:, None] / 2
    values = along((cuts[:-1, None] + halves * (_QUADRATURE[0] + 1)).ravel()).reshape(len(halves), -1)
    return float((values * halves * _QUADRATURE[1]).sum() * np.sign(sample.end - sample.start)), size * (high - low)


def _unmet(model: Model, trained: Trained, tol: float) -> Failure | None:
    """The cause, if the solution fails one of the conditions that were not needed to determine it."""
    parameters = [parameter.symbol for parameter in model.system.parameters]
    for condition in model.surplus:
        times = [time for sample in condition.samples for time in (sample.start, sample.end) if time is not None]
        if not all(trained.span[0] <= time <= trained.span[1] for time in times):
            return failures.UNREACHED_CONDITION.format(place=condition.place)
        values, sizes = np.array([_sample(model, trained, sample) for sample in condition.samples]).reshape(-1, 2).T
        block = Block([condition.expression], [sample.symbol for sample in condition.samples] + parameters, len(values))
        miss, slopes = (
            to_numpy(part)[0, 0]
            for part in block.linearise(torch.as_tensor(np.append(values, trained.parameters))[None])
        )
        if not abs(miss) <= _SURPLUS_SLACK * tol * (np.abs(slopes) @ sizes):
            unmet = failures.UNMET_CONDITION_OF_FIT if model.system.experiments else failures.UNMET_CONDITION
            return unmet.format(place=condition.place, miss=abs(miss))
    return None
