"""The default network: a chain of one-hidden-layer tanh networks, one for each window of time."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from symode.networks.basis import neurons
from symode.networks.network import Network, hold

# Times are evaluated in batches whose intermediate results, of about this many numbers, stay in the cache.
_BATCH_NUMBERS = 131_072
# From this many times in each window, a matrix product per window beats gathering the weights for each time.
_TIMES_PER_WINDOW = 100
_SAMPLES_PER_WINDOW = 24
# A time this close below an edge is the edge by other rounding, as 0.3 is 3 * 0.1.
_SAME_TIME = 1e-15


class Windows(Network):
    """Window k covers the times from `starts[k]` over the signed `lengths[k]`; windows are in increasing order.

    A variable of order m has m outputs, its value and its derivatives below the highest. An algebraic variable is the
    rate of its one output. `weights` is (windows, outputs, neurons + 2), as `Basis.output_weights` gives them.
    At an edge between windows, the later one counts, and `edges` lie a rounding error early to make sure of it.
    """

    edges: Tensor
    starts: Tensor
    lengths: Tensor
    weights: Tensor
    centres: Tensor
    slope: Tensor

    def __init__(
        self, starts: Tensor, lengths: Tensor, weights: Tensor, centres: Tensor, slope: Tensor, orders: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.orders = orders
        edges = (starts + lengths.clamp(max=0))[1:]
        hold(self, starts=starts, lengths=lengths, weights=weights, centres=centres, slope=slope)
        hold(self, edges=edges - _SAME_TIME * edges.abs())

    def locate(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """Each time's window, and its position s there."""
        windows = torch.bucketize(times.detach().contiguous(), self.edges, right=True)
        return windows, 2 * (times - self.starts.index_select(0, windows)) / self.lengths.index_select(0, windows) - 1

    def sources(self, order: int) -> dict[int, tuple[list[int], list[int]]]:
        """Where a time derivative comes from: for each count of derivatives by s, the variables and outputs."""
        firsts = accumulate((max(m, 1) for m in self.orders), initial=0)
        groups: dict[int, tuple[list[int], list[int]]] = {}
        for variable, (m, first) in enumerate(zip(self.orders, firsts, strict=False)):
            level = min(order, m - 1)
            variables, outputs = groups.setdefault(order - level, ([], []))
            variables.append(variable)
            outputs.append(first + max(level, 0))
        return groups

    def _outputs(self, s: Tensor, weights: Tensor, count: int) -> Tensor:
        """A derivative by s, (points, outputs), from weights (outputs, neurons + 2) or one such for each point."""
        hidden = neurons(s, self.slope, self.centres, count)
        inner, line, bias = weights[..., :-2], weights[..., -2], weights[..., -1]
        total = hidden @ inner.T if weights.dim() == 2 else (inner @ hidden[..., None])[..., 0]
        return total + (bias + line * (s[:, None] + 1) if count == 0 else line if count == 1 else 0)

    def _evaluate(self, windows: Tensor, s: Tensor, outputs: list[int], count: int) -> Tensor:
        weights = self.weights if len(outputs) == self.weights.shape[1] else self.weights[:, outputs]
        if torch.compiler.is_compiling():
            return self._outputs(s, weights[windows], count)
        batch = _BATCH_NUMBERS // len(self.centres)
        if len(s) * len(outputs) <= _TIMES_PER_WINDOW * len(weights):
            batch = max(1, 2 * batch // len(outputs))
            pairs = zip(torch.split(s, batch), torch.split(windows, batch), strict=True)
            return torch.cat([self._outputs(part, weights[own], count) for part, own in pairs])
        order = None if bool((windows[1:] >= windows[:-1]).all()) else windows.argsort(stable=True)
        groups = torch.split(s if order is None else s[order], windows.bincount().tolist())
        parts = [
            self._outputs(part, weights[k], count) for k, own in enumerate(groups) for part in torch.split(own, batch)
        ]
        values = torch.cat(parts)
        return values if order is None else torch.empty_like(values).index_copy(0, order, values)

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        windows, s = self.locate(times)
        result = times.new_empty(times.shape[0], len(self.orders))
        for count, (variables, outputs) in self.sources(order).items():
            values = self._evaluate(windows, s, outputs, count)
            if order:
                # An algebraic variable's first derivative by s is its value, not a derivative in time.
                powers = times.new_tensor([min(count, order) for _ in variables])
                values = values * (2 / self.lengths[windows, None]) ** powers
            result[:, variables] = values
        return result

    def sample_times(self) -> Tensor:
        angles = torch.arange(_SAMPLES_PER_WINDOW + 1).to(self.starts) * (torch.pi / _SAMPLES_PER_WINDOW)
        times: Tensor = torch.unique(self.starts[:, None] + self.lengths[:, None] * (1 - angles.cos()) / 2)
        return times

    def tensors(self) -> dict[str, Tensor]:
        named = {name: getattr(self, name) for name in ("starts", "lengths", "weights", "centres", "slope")}
        return {**named, "orders": torch.tensor(self.orders)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        starts, lengths, weights, centres, slope = (
            tensors[name].to(torch.float64) for name in ("starts", "lengths", "weights", "centres", "slope")
        )
        orders = tuple(int(m) for m in tensors["orders"].reshape(-1).tolist())
        shape = (starts.numel(), sum(max(m, 1) for m in orders), centres.numel() + 2)
        vectors = starts.dim() == centres.dim() == 1 and lengths.shape == starts.shape and slope.dim() == 0
        if not (vectors and weights.shape == shape and weights.numel() and centres.numel() and min(orders) >= 0):
            raise ValueError("the windows' tensors do not fit together")
        return cls(starts, lengths, weights, centres, slope, orders)
