"""The multilayer perceptron, with time derivatives pushed forward through its layers in closed form."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from symode.networks.deep import DeepNetwork, ExactConditions, ForwardFunction, ForwardPass
from symode.networks.jets import ACTIVATIONS, Jet, linear_jet, pull_product


class MLP(DeepNetwork):
    """y = scale * layers((t - centre) / unit). `sizes` counts the neurons of each layer, from 1 to the variables.

    `weights` holds, layer by layer, an (inputs, outputs) matrix and then its bias. They start at zero.
    """

    centre: Tensor
    unit: Tensor
    scale: Tensor

    def __init__(self, sizes: Sequence[int], activation: str = "tanh", centre: float = 0.0, unit: float = 1.0) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        self.activation = activation
        self._shapes = list(pairwise(sizes))
        self._lengths = [length for inputs, outputs in self._shapes for length in (inputs * outputs, outputs)]
        self.weights = torch.nn.Parameter(torch.zeros(sum(self._lengths), dtype=torch.float64))
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float64))
        self.register_buffer("unit", torch.tensor(unit, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(sizes[-1], dtype=torch.float64))

    def extra_repr(self) -> str:
        return f"sizes={self.sizes}, activation={self.activation}"

    def flat_weights(self) -> Tensor:
        return self.weights

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each layer's matrix and bias, as views of `weights`."""
        parts = weights.split_with_sizes(self._lengths)
        return [(parts[2 * i].view(shape), parts[2 * i + 1]) for i, shape in enumerate(self._shapes)]

    def randomise(self, generator: torch.Generator) -> None:
        """Draw the weights as `torch.nn.Linear` does: uniformly within 1 / sqrt(inputs)."""
        for matrix, bias in self.layers(self.weights.detach()):
            bound = 1 / math.sqrt(len(matrix))
            for part in (matrix, bias):
                part.copy_(torch.empty_like(part, device=generator.device).uniform_(-bound, bound, generator=generator))

    def rescale(self, weights: Tensor, scale: Tensor) -> Tensor:
        """Adopt a new output scale, and return the weights that keep the curve as it was."""
        weights = weights.clone()
        for part in self.layers(weights)[-1]:
            part.mul_(self.scale / scale)
        self.scale.copy_(scale)
        return weights

    def _unconstrained_at(self, times: Tensor, order: int) -> ForwardFunction:
        scaled_time = linear_jet((times - self.centre) / self.unit, torch.ones_like(times) / self.unit, order)
        first_input = torch.stack(tuple(scaled_time))[..., None]
        activate = ACTIVATIONS[self.activation]
        scale = self.scale

        def forward(weights: Tensor) -> ForwardPass:
            layers = self.layers(weights)
            inputs: list[Tensor] = [first_input]
            slopes: list[Jet] = []
            for matrix, bias in layers[:-1]:
                z = (inputs[-1] @ matrix).unbind()
                value, slope = activate([z[0] + bias, *z[1:]])
                inputs.append(torch.stack(tuple(value)))
                slopes.append(slope)
            output_matrix, output_bias = layers[-1]
            jets = inputs[-1] @ output_matrix
            jets[0].add_(output_bias)

            def backwards(
                cotangent: Tensor, inputs: list[Tensor], slopes: list[Jet]
            ) -> Iterator[tuple[Tensor, Tensor]]:
                """Yield each layer's input and its output's cotangent, (orders, n, neurons), from last to first."""
                cotangent = cotangent * scale
                for i in range(len(layers) - 1, 0, -1):
                    yield inputs[i], cotangent
                    cotangent = pull_product(slopes[i - 1], cotangent @ layers[i][0].T)
                yield inputs[0], cotangent

            def gradient(cotangent: Tensor) -> Tensor:
                parts = []
                for layer_input, pulled in backwards(cotangent, inputs, slopes):
                    by_bias = pulled[0].sum(0)
                    by_matrix = torch.mm(layer_input.flatten(0, 1).T, pulled.flatten(0, 1))
                    parts += [by_bias, by_matrix.view(-1)]
                return torch.cat(parts[::-1])

            def jacobian(cotangent: Tensor, points: Tensor) -> Tensor:
                row_inputs = [layer_input.index_select(1, points) for layer_input in inputs]
                row_slopes: list[Jet] = [[entry.index_select(0, points) for entry in slope] for slope in slopes]
                parts = []
                for layer_input, pulled in backwards(cotangent, row_inputs, row_slopes):
                    by_bias = pulled[0]
                    by_matrix = torch.bmm(layer_input.permute(1, 2, 0), pulled.transpose(0, 1))
                    parts += [by_bias, by_matrix.flatten(1)]
                return torch.cat(parts[::-1], 1)

            return ForwardPass(jets * scale, gradient, jacobian)

        return forward

    def tensors(self) -> dict[str, Tensor]:
        activation = list(ACTIVATIONS).index(self.activation)
        return {**self.state_dict(), "sizes": torch.tensor(self.sizes), "activation": torch.tensor(activation)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        state = dict(tensors)
        sizes = state.pop("sizes").long().flatten().tolist()
        activation = int(state.pop("activation"))
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        if len(sizes) < 3 or sizes[0] != 1 or min(sizes) < 1 or count != state["weights"].numel():
            raise ValueError("the weights do not fit the sizes of the layers")
        network = cls(sizes, dict(enumerate(ACTIVATIONS))[activation])
        if "pin.origin" in state:
            parts = [state[f"pin.{name}"].clone() for name in ("origin", "reach", "values", "counts")]
            network.pin = ExactConditions(*parts)
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError("the tensors do not belong to one network") from error
        return network
