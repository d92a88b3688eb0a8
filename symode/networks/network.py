"""What every trained network offers to the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor


def hold(module: torch.nn.Module, **buffers: Tensor) -> None:
    """Register copies that autograd can use, though training makes its tensors in inference mode."""
    with torch.inference_mode(False):
        for name, tensor in buffers.items():
            module.register_buffer(name, tensor.clone(memory_format=torch.contiguous_format))


class Network(torch.nn.Module, ABC):
    """A differentiable float64 map from times to the values of the variables."""

    @abstractmethod
    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        """Return the time derivative of the given order, in closed form: (n,) times to (n, variables).

        A family takes `constants`: (varied,) for one member, or (n, varied) for a member at each time. A fit of several
        experiments takes those of one experiment.
        """

    def members(self, times: Tensor, constants: Tensor, order: int = 0) -> Tensor:
        """Evaluate every member at every time: (n,) times and (members, constants) to (members, n, variables)."""
        return torch.stack([self.derivative(times, order, row) for row in constants])

    def forward(self, times: Tensor, constants: Tensor | None = None) -> Tensor:
        """Map (n, 1) or (n,) times to (n, variables)."""
        return self.derivative(times.reshape(-1).to(torch.float64), 0, constants).contiguous()

    def sample_times(self) -> Tensor | None:
        """Return increasing times that resolve every feature of the curve, where evenly spaced ones may not."""
        return None

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """Return everything that `from_tensors` needs to rebuild the network."""

    @classmethod
    @abstractmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Rebuild a network from its `tensors`. Raises ValueError or KeyError where they do not fit together."""
