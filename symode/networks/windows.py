"""The default network: a chain of one-hidden-layer tanh networks, one for each window of time."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from symode.networks.basis import fractions, neurons
from symode.networks.network import Network, hold

# Times are evaluated in batches whose intermediate results, of about this many numbers, stay in the cache. Values
# within one window have a single such result, and take batches this many times as large.
_BATCH_NUMBERS, _VALUE_BATCHES = 131_072, 4
# From this many values in each window, a matrix product per window beats gathering the weights for each time.
_VALUES_PER_WINDOW = 800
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
        edges = edges - _SAME_TIME * edges.abs()
        hold(self, starts=starts, lengths=lengths, weights=weights, centres=centres, slope=slope, edges=edges)

    def locate(self, times: Tensor) -> Tensor:
        """Each time's window."""
        return torch.bucketize(times.detach().contiguous(), self.edges, right=True)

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
        """A derivative by s, (outputs, points), from weights (outputs, neurons + 2) or one such for each point."""
        inner, line, bias = weights[..., :-2], weights[..., -2], weights[..., -1]
        if count:
            hidden, line, bias = neurons(s, self.slope, self.centres, count).T, 0 * line, line * float(count == 1)
        else:
            gains, hidden = fractions(s, self.slope, self.centres)
            inner, bias = inner * gains, bias + line + inner.sum(-1)
        if weights.dim() == 3:
            return ((inner @ hidden.T[..., None])[..., 0] + bias + line * s[:, None]).T
        return torch.addmm(torch.addcmul(bias[:, None], line[:, None], s), inner, hidden)

    def _within(self, times: Tensor, windows: Tensor | int, order: int) -> Tensor:
        """The derivative as (variables, times), where all times are in one window or each has its own."""
        scales, weights = 2 / self.lengths[windows], self.weights[windows]
        s, groups = (times - self.starts[windows]) * scales - 1, self.sources(order)
        result = times.new_empty(len(self.orders), times.shape[0])
        for count, (variables, outputs) in groups.items():
            values = self._outputs(s, weights if len(outputs) == weights.shape[-2] else weights[..., outputs, :], count)
            # An algebraic variable's first derivative by s is its value, not a derivative in time.
            values = values * scales ** min(count, order) if count and order else values
            if len(groups) == 1:
                return values
            result[variables] = values
        return result

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        if torch.compiler.is_compiling():
            return self._within(times, self.locate(times), order).T
        count, outputs, width = self.weights.shape
        if len(times) * outputs <= _VALUES_PER_WINDOW * count:
            parts = torch.split(times, max(1, _BATCH_NUMBERS // (width * outputs)))
            return torch.cat([self._within(part, self.locate(part), order) for part in parts], 1).T
        if bool((times[1:] >= times[:-1]).all()):
            cuts = torch.searchsorted(times.detach().contiguous(), self.edges)
            return self._in_turn(torch.tensor_split(times, cuts.tolist()), order).T
        windows = self.locate(times)
        places = windows.argsort(stable=True)
        values = self._in_turn(torch.split(times[places], windows.bincount().tolist()), order)
        return torch.empty_like(values).index_copy_(1, places, values).T

    def _in_turn(self, groups: Sequence[Tensor], order: int) -> Tensor:
        """`_within` for the times of one window after another."""
        batch = _BATCH_NUMBERS // self.weights.shape[2] * (1 if order else _VALUE_BATCHES)
        parts = ((part, k) for k, times in enumerate(groups) if len(times) for part in torch.split(times, batch))
        return torch.cat([self._within(part, k, order) for part, k in parts], 1)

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
