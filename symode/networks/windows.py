"""The default network: a chain of one-hidden-layer tanh networks, one for each window of time."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from symode.networks.basis import fractions, neurons
from symode.networks.network import Network, hold

# Times are evaluated in batches whose intermediate results, of about this many numbers, stay in the cache.
_BATCH_NUMBERS = 131_072
# Values within one window have a single such result, and take batches this many times as large.
_VALUE_BATCHES = 4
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
        """Find each time's window."""
        return torch.bucketize(times.detach().contiguous(), self.edges, right=True)

    def sources(self, order: int) -> dict[int, tuple[list[int], list[int]]]:
        """Say which outputs give the variables' time derivative of this order.

        The keys count how often an output is still to be differentiated, and the values list variables and outputs.
        """
        first_outputs = accumulate((max(m, 1) for m in self.orders), initial=0)
        groups: dict[int, tuple[list[int], list[int]]] = {}
        for variable, (m, first) in enumerate(zip(self.orders, first_outputs, strict=False)):
            # The highest derivative up to `order` that is an output. That is -1, an integral, if algebraic.
            level = min(order, m - 1)
            variables, outputs = groups.setdefault(order - level, ([], []))
            variables.append(variable)
            outputs.append(first + max(level, 0))
        return groups

    def _outputs(self, s: Tensor, weights: Tensor, count: int) -> Tensor:
        """Differentiate `count` times by s: (outputs, points), from weights (outputs, neurons + 2) for all or each."""
        inner = weights[..., :-2]
        line = weights[..., -2]
        bias = weights[..., -1]
        if count:
            hidden = neurons(s, self.slope, self.centres, count).T
            bias = line if count == 1 else 0 * line
            line = 0 * line
        else:
            gains, hidden = fractions(s, self.slope, self.centres)
            bias = bias + line + inner.sum(-1)
            inner = inner * gains
        if weights.dim() == 3:
            return ((inner @ hidden.T[..., None])[..., 0] + bias + line * s[:, None]).T
        return torch.addmm(torch.addcmul(bias[:, None], line[:, None], s), inner, hidden)

    def _within(self, times: Tensor, windows: Tensor | int, order: int) -> Tensor:
        """Return the derivative as (variables, times), where all times are in one window or each has its own."""
        scales = 2 / self.lengths[windows]
        weights = self.weights[windows]
        s = (times - self.starts[windows]) * scales - 1
        groups = self.sources(order)
        result = times.new_empty(len(self.orders), times.shape[0])
        for count, (variables, outputs) in groups.items():
            own_weights = weights if len(outputs) == weights.shape[-2] else weights[..., outputs, :]
            values = self._outputs(s, own_weights, count)
            # An algebraic variable's first derivative by s is its value, not a derivative in time.
            if count and order:
                values = values * scales ** min(count, order)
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
            return self._window_by_window(torch.tensor_split(times, cuts.tolist()), order).T
        windows = self.locate(times)
        by_window = windows.argsort(stable=True)
        values = self._window_by_window(torch.split(times[by_window], windows.bincount().tolist()), order)
        return torch.empty_like(values).index_copy_(1, by_window, values).T

    def _window_by_window(self, groups: Sequence[Tensor], order: int) -> Tensor:
        """Apply `_within` to the times of each window, which `groups` holds in order."""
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
        ranks_fit = starts.dim() == centres.dim() == 1 and slope.dim() == 0
        shapes_fit = lengths.shape == starts.shape and weights.shape == shape
        if not (ranks_fit and shapes_fit and weights.numel() and centres.numel() and min(orders) >= 0):
            raise ValueError("the windows' tensors do not fit together")
        return cls(starts, lengths, weights, centres, slope, orders)
