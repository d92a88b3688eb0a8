"""A user's own torch module as a deep network."""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import torch
from torch import Tensor

from symode.networks.deep import DeepNetwork, ForwardFunction, ForwardPass

_NOT_PORTABLE = "a module of the user's own is code, which tensors cannot describe"


class Custom(DeepNetwork):
    """A float64 copy, in evaluation mode, of a module from (n, 1) times to (n, variables).

    The layers are unknown, so time derivatives come from forward-mode differentiation.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).to(torch.get_default_device(), torch.float64).eval()

    def _trainable(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}

    def flat_weights(self) -> Tensor:
        return torch.cat([parameter.flatten() for parameter in self._trainable().values()])

    def _unconstrained_at(self, times: Tensor, order: int) -> ForwardFunction:
        shapes = {name: parameter.shape for name, parameter in self._trainable().items()}
        lengths = [shape.numel() for shape in shapes.values()]

        def jets(weights: Tensor, times: Tensor) -> Tensor:
            parts = zip(shapes.items(), weights.split_with_sizes(lengths), strict=True)
            parameters = {name: part.view(shape) for (name, shape), part in parts}

            def values(times: Tensor) -> Tensor:
                output: Tensor = torch.func.functional_call(self.module, parameters, times[:, None])
                return output.reshape(1, len(times), -1)

            function: Callable[[Tensor], Tensor] = values
            for _ in range(order):
                function = _one_order_more(function)
            return function(times)

        def at_one_time(weights: Tensor, time: Tensor, cotangent: Tensor) -> Tensor:
            return (jets(weights, time[None])[:, 0] * cotangent).sum()

        def forward(weights: Tensor) -> ForwardPass:
            values, pull_back, *_ = torch.func.vjp(lambda weights: jets(weights, times), weights)
            by_time = torch.func.vmap(torch.func.grad(at_one_time), (None, 0, 1))
            return ForwardPass(
                values,
                lambda cotangent: pull_back(cotangent)[0],
                lambda cotangent, points: by_time(weights, times[points], cotangent),
            )

        return forward

    def tensors(self) -> dict[str, Tensor]:
        raise ValueError(_NOT_PORTABLE)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        raise ValueError(_NOT_PORTABLE)


def _one_order_more(jets: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Extend a function from times to (orders, n, variables) by its next derivative."""

    def extended(times: Tensor) -> Tensor:
        values, slopes, *_ = torch.func.jvp(jets, (times,), (torch.ones_like(times),))
        return torch.cat([values, slopes[-1:]])

    return extended
