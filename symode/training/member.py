"""One solution of the equations, for given values of any parameters, by the default network."""

from dataclasses import replace

import numpy as np
import torch

from symode.compiler.blocks import Block
from symode.compiler.columns import evaluate
from symode.compiler.model import Model
from symode.errors import Unsolvable
from symode.networks.network import Network
from symode.problem.system import Array, Sample
from symode.training.boundary import solve_boundary
from symode.training.chains.collocation import collocation, host
from symode.training.initial.tightening import solve_initial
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
        except Unsolvable as cause:
            return _nothing(model, parameters, str(cause))


def _checked(model: Model, trained: Trained, tol: float) -> Trained:
    return replace(trained, cause=_unmet(model, trained, tol)) if model.surplus and not trained.cause else trained


def _start(start: float | None, low: float, high: float) -> float:
    if start is not None:
        return start
    return (low + high) / 2 if np.isfinite(high - low) else float(np.clip(1.0, low + 1, high - 1))


def _nothing(model: Model, parameters: Array, cause: str) -> Trained:
    """The result where not even one window could be trained: no values, at the origin alone."""
    grid = collocation(model, 8, True)
    time = model.system.span[0] if model.origin is None else model.origin
    unknown = torch.full((1, grid.n_nodes, grid.n_jets), torch.nan, dtype=torch.float64)
    chain = grid.chain(np.array([time, time]), unknown[:, 0, : grid.n_states], unknown[..., grid.n_states :])
    return Trained(grid.network([chain]), (time, time), cause=cause, parameters=parameters)


def _sample(model: Model, trained: Trained, sample: Sample) -> tuple[float, float]:
    """A sample's value, and the size that its error is in proportion to."""
    samples = trained.network.sample_times()
    assert samples is not None
    times = host(samples)

    def along(times: Array) -> Array:
        return host(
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


def _unmet(model: Model, trained: Trained, tol: float) -> str | None:
    """The cause, if the solution fails one of the conditions that were not needed to determine it."""
    parameters = [parameter.symbol for parameter in model.system.parameters]
    for condition in model.surplus:
        times = [time for sample in condition.samples for time in (sample.start, sample.end) if time is not None]
        if not all(trained.span[0] <= time <= trained.span[1] for time in times):
            return f"the solution stops before the time of the condition in {condition.place}; remove that condition"
        values, sizes = np.array([_sample(model, trained, sample) for sample in condition.samples]).reshape(-1, 2).T
        block = Block([condition.expression], [sample.symbol for sample in condition.samples] + parameters, len(values))
        miss, slopes = (
            host(part)[0, 0] for part in block.linearise(torch.as_tensor(np.append(values, trained.parameters))[None])
        )
        if not abs(miss) <= _SURPLUS_SLACK * tol * (np.abs(slopes) @ sizes):
            advice = "in a fit it is only checked" if model.system.experiments else "or let `fit:` find a constant"
            return (
                f"the problem has no solution: the other conditions determine one, and it misses the condition in "
                f"{condition.place} by {abs(miss):.3g}; remove it ({advice})"
            )
    return None
