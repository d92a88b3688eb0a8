"""What training needs of a network whose weights are all trained, and initial conditions built into it."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from symode.networks.jets import ACTIVATIONS, Jet, leibniz, linear_jet, pull_product
from symode.networks.network import Network

# Times evaluated at once: the layers' values for this many stay in the cache.
_BATCH_TIMES = 2048


class ForwardPass(NamedTuple):
    """A network's derivatives at n times, and the way back from them to its weights."""

    # (orders, n, variables)
    jets: Tensor
    # From a cotangent shaped as `jets` to its vector-Jacobian product, (weights,).
    gradient: Callable[[Tensor], Tensor]
    # The same, row by row and not summed: from a cotangent (orders, rows, variables) and the position (rows,) of each
    # row among the times, to (rows, weights).
    jacobian: Callable[[Tensor, Tensor], Tensor]


# From the flat weights to the forward pass at fixed times.
ForwardFunction = Callable[[Tensor], ForwardPass]


class ExactConditions(torch.nn.Module):
    """Hard constraints: initial conditions that hold for any weights.

    y = T + tanh((t - origin) / reach)^m (N - T).

    T is the Taylor polynomial of the m conditions of a variable, and N the unconstrained network. `values` is
    (highest m, variables), padded with zeros; `counts` holds each m.
    """

    origin: Tensor
    reach: Tensor
    values: Tensor
    counts: Tensor

    def __init__(self, origin: Tensor, reach: Tensor, values: Tensor, counts: Tensor) -> None:
        super().__init__()
        if origin.ndim or reach.ndim or values.ndim != 2 or counts.shape != values.shape[1:]:
            raise ValueError("the built-in conditions do not fit together")
        for name, tensor in (("origin", origin), ("reach", reach), ("values", values), ("counts", counts)):
            self.register_buffer(name, tensor)

    def at(self, times: Tensor, order: int) -> tuple[Jet, Tensor]:
        """Return the jets of the gate g, which is the power of tanh, and of (1 - g) T, each (orders, n, variables)."""
        elapsed = (times - self.origin)[:, None].expand(-1, len(self.counts))
        zero = torch.zeros_like(elapsed)
        one = torch.ones_like(elapsed)
        orders = range(order + 1)
        tanh, _ = ACTIVATIONS["tanh"](linear_jet(elapsed / self.reach, one / self.reach, order))
        gate = [one, *[zero] * order]
        for power in range(len(self.values)):
            gate = [torch.where(power < self.counts, leibniz(gate, tanh, k), gate[k]) for k in orders]
        taylor = [
            sum((value * elapsed**j / math.factorial(j) for j, value in enumerate(self.values[k:])), zero)
            for k in orders
        ]
        return gate, torch.stack([taylor[k] - leibniz(gate, taylor, k) for k in orders])


class DeepNetwork(Network):
    """A network that training sees as a function of one flat vector of weights."""

    def __init__(self) -> None:
        super().__init__()
        # Saved models hold its tensors under this name.
        self.pin: ExactConditions | None = None

    @abstractmethod
    def flat_weights(self) -> Tensor:
        """Return the trainable weights as one vector, through which gradients reach the module's parameters."""

    @abstractmethod
    def _unconstrained_at(self, times: Tensor, order: int) -> ForwardFunction:
        """Do as `at` does, without the built-in conditions."""

    def assign(self, weights: Tensor) -> None:
        """Set the trainable weights from one vector."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        for parameter, part in zip(trainable, weights.split_with_sizes([p.numel() for p in trainable]), strict=True):
            parameter.detach().copy_(part.view_as(parameter))

    def at(self, times: Tensor, order: int) -> ForwardFunction:
        """Return the function from weights to the derivatives up to `order` at the (n,) times."""
        unconstrained = self._unconstrained_at(times, order)
        if self.pin is None:
            return unconstrained
        gate, shift = self.pin.at(times, order)

        def constrained(weights: Tensor) -> ForwardPass:
            inner = unconstrained(weights)
            jets = inner.jets.unbind()
            return ForwardPass(
                shift + torch.stack([leibniz(gate, jets, k) for k in range(order + 1)]),
                lambda cotangent: inner.gradient(pull_product(gate, cotangent)),
                lambda cotangent, points: inner.jacobian(pull_product([g[points] for g in gate], cotangent), points),
            )

        return constrained

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        weights = self.flat_weights()
        parts = [times] if torch.compiler.is_compiling() else torch.split(times, _BATCH_TIMES)
        return torch.cat([self.at(part, order)(weights).jets[order] for part in parts])
