"""One call of a `Layer`, as a node of torch's graph."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.api.threads import one_thread
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.runtime.modules import ModuleTerm, double_copy
from symode.errors import NotConverged, listing
from symode.failures import Failure
from symode.networks.device import CPU, on_device
from symode.system.records import Array
from symode.training.ensemble.gradient import Request
from symode.training.ensemble.members import Ensemble, Gradients

# The modules' gradients are summed over this many points at a time.
_POINTS = 8192


class Call:
    """The members of one call, and copies of the user's modules as they were then.

    Attributes:
        weights: The parameters of those modules that need a gradient.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        terms: Mapping[str, ModuleTerm],
        modules: Mapping[str, torch.nn.Module],
        lock: AbstractContextManager[Any],
        batch_shape: Sequence[int],
        raises: bool,
    ) -> None:
        self.ensemble = ensemble
        self._terms = terms
        self._lock = lock
        self._batch_shape = tuple(batch_shape)
        self._raises = raises
        self._copies = {name: double_copy(module) for name, module in modules.items()}
        self.weights: list[Tensor] = []
        self._copied_weights: list[Tensor] = []
        for name, module in modules.items():
            for weight, copied in zip(module.parameters(), self._copies[name].parameters(), strict=True):
                if weight.requires_grad:
                    self.weights.append(weight)
                    self._copied_weights.append(copied)

    @contextmanager
    def _solving(self) -> Iterator[None]:
        # The compiled equations call one copy of the modules at a time.
        with self._lock, one_thread(), on_device(CPU):
            for name, term in self._terms.items():
                term.use(self._copies[name])
            yield

    def values(self, times: Array, orders: int) -> Array:
        """Solve, for the first derivatives (orders, members, n, variables) at the increasing `times`."""
        with self._solving():
            for term in self._terms.values():
                term.check()
            found = self.ensemble.values(times, orders)
        if self.ensemble.failures and self._raises:
            raise self._not_converged("", self.ensemble.failures)
        return found

    def gradients(self, times: Array, cotangents: Array, of_inputs: bool, of_weights: bool) -> Gradients:
        """Differentiate the sum of the values times their `cotangents`."""
        wanted = np.full(len(self.ensemble.model.system.varied), of_inputs)
        with self._solving():
            found = self.ensemble.gradients(Request(times, cotangents, wanted, self._pullback if of_weights else None))
        if found.failures:
            error = self._not_converged("the gradient of ", found.failures)
            if self._raises:
                raise error
            warnings.warn(f"{error} Those members are left out of it.", RuntimeWarning, stacklevel=2)
        return found

    def _pullback(self, expressions: Sequence[sp.Expr], columns: Array, multipliers: Array) -> Array:
        """Differentiate the sum of the expressions times their multipliers by the weights, as one flat array."""
        symbols = self.ensemble.model.columns
        weights = self._copied_weights
        total = np.zeros(sum(weight.numel() for weight in weights))
        with torch.inference_mode(False), torch.enable_grad(), _requiring_gradients(weights):
            for first in range(0, len(columns), _POINTS):
                part = slice(first, first + _POINTS)
                values = evaluate(expressions, dict(zip(symbols, torch.tensor(columns[part].T), strict=True)))
                if values.requires_grad:
                    gradients = torch.autograd.grad(
                        values, weights, torch.tensor(multipliers[part]), materialize_grads=True
                    )
                    total += np.concatenate([gradient.numpy(force=True).ravel() for gradient in gradients])
        return total

    def _not_converged(self, what: str, failures: Mapping[int, Failure]) -> NotConverged:
        """Name the members by their indices in the batch, and give the cause for the first."""
        indices = [tuple(map(int, np.unravel_index(member, self._batch_shape))) for member in failures]
        names = [str(index[0] if len(index) == 1 else index) for index in indices]
        cause = next(iter(failures.values()))
        if not self._batch_shape:
            subject = f"{what}the solution: " if what else ""
        elif len(names) == 1:
            subject = f"{what}member {names[0]}: "
        else:
            subject = f"{what}{len(names):,} members ({listing(names)}). In member {names[0]}, "
        error = NotConverged(f"not converged: {subject}{cause}.")
        error.members = {index: failure.cause.value for index, failure in zip(indices, failures.values(), strict=True)}
        return error


@contextmanager
def _requiring_gradients(weights: list[Tensor]) -> Iterator[None]:
    for weight in weights:
        weight.requires_grad_(True)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(False)


class SolveFunction(torch.autograd.Function):
    """From a call, times (n,), inputs (members, inputs) and the call's weights, to (members, n, variables)."""

    @staticmethod
    def forward(ctx: Any, call: Call, times: Tensor, inputs: Tensor, *weights: Tensor) -> Tensor:
        increasing, order = times.detach().sort(stable=True)
        found = call.values(increasing.numpy(), 2 if ctx.needs_input_grad[1] else 1)
        derivatives = torch.from_numpy(found)
        values = derivatives[0].index_select(1, order.argsort())
        ctx.call = call
        ctx.rates = derivatives[1:].index_select(2, order.argsort())
        ctx.is_missing = values.isnan()
        ctx.save_for_backward(times, inputs, *weights)
        return values

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        times, inputs, *weights = ctx.saved_tensors
        _, of_times, of_inputs, *of_weights = ctx.needs_input_grad
        cotangents = outer[0].detach().masked_fill(ctx.is_missing, 0.0)
        gradients = [torch.zeros_like(tensor) for tensor in (times, inputs, *weights)]
        if of_inputs or any(of_weights):
            increasing, order = times.detach().sort(stable=True)
            found = ctx.call.gradients(increasing.numpy(), cotangents[:, order].numpy(), of_inputs, any(of_weights))
            gradients[1] = torch.from_numpy(found.inputs)
            sizes = [weight.numel() for weight in weights]
            flat = torch.from_numpy(found.weights + np.zeros(sum(sizes)))
            parts = flat.split_with_sizes(sizes)
            gradients[2:] = [part.view_as(weight).to(weight) for part, weight in zip(parts, weights, strict=True)]
            cotangents[list(found.failures)] = 0.0
        if of_times:
            gradients[0] = (cotangents * ctx.rates[0].masked_fill(ctx.is_missing, 0.0)).sum((0, 2))
        if torch.is_grad_enabled():
            sources = (*outer, times, inputs, *weights)
            gradients = [_FirstOrderOnly.apply(each, *sources) for each in gradients]  # type: ignore[no-untyped-call]
        return None, *gradients


class _FirstOrderOnly(torch.autograd.Function):
    """Ties a gradient to all that it depends on, so that a second derivative fails instead of passing for zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        raise NotImplementedError(
            "symode.Layer has no second derivative. Take differences of its gradients, or use a first-order method."
        )
