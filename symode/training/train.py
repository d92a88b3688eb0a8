"""The way into training: choose the schedule that the model calls for."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.errors import ProblemError
from symode.options import Options
from symode.problem.system import Array
from symode.training.member import solve_member
from symode.training.outcome import Budget, Trained

Watch = Callable[[Callable[[Tensor], Tensor]], float]


@contextlib.contextmanager
def _on_device(name: str) -> Iterator[None]:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ProblemError(f"there is no device '{name}': this build of torch finds no such GPU. Use device = cpu.")
    # A device context routes every torch call through Python, so the CPU goes without one.
    with contextlib.nullcontext() if device.type == "cpu" else device:
        yield


def train(
    model: Model,
    options: Options,
    tol: float,
    budget: Budget,
    parameters: Array | None = None,
    watch: Watch | None = None,
) -> Trained:
    """Train a network on the model. With `parameters`, the one member that they pick. `watch` is only recorded."""
    system = model.system
    with _on_device(options.device):
        if options.deep:
            from symode.training.deep import train_deep

            return train_deep(model, options, tol, budget, watch)
        if parameters is None and system.experiments and (system.unknowns or system.unknown_terms or system.settings):
            from symode.training.fitting import fit

            return fit(model, options, tol, budget)
        if parameters is None and system.varied:
            from symode.training.family import train_family

            return train_family(model, options, tol, budget)
        return solve_member(model, tol, budget, parameters)
