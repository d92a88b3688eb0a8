"""A network for an infinite span: windows as far as the solution changes its form, and a power law beyond them."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from symode.networks.network import Network, hold
from symode.networks.windows import Windows

_TENSORS = ("centre", "joins", "shown", "slopes", "powers")
_KINK = 0.1


class Tailed(Network):
    """`windows` between the two `joins`, of which one is infinite where that end of the span is not.

    Beyond a join, let r be the distance from the `centre` in units of the join's. A variable then goes on from its
    value at the join by slope * (r^power - 1)/power, which is zero for one that has reached its limit. `slopes` and
    `powers` are (2, variables). `shown` (2,) is the interval in which something happens.
    """

    centre: Tensor
    joins: Tensor
    shown: Tensor
    slopes: Tensor
    powers: Tensor

    def __init__(
        self, windows: Windows, centre: Tensor, joins: Tensor, shown: Tensor, slopes: Tensor, powers: Tensor
    ) -> None:
        super().__init__()
        self.windows = windows
        hold(self, centre=centre, joins=joins, shown=shown, slopes=slopes, powers=powers)

    def widened(self, span: tuple[float, float]) -> tuple[float, float]:
        """Return the span of the windows, with each end that has a tail moved to infinity."""
        low, high = self.joins.isfinite().tolist()
        return -torch.inf if low else span[0], torch.inf if high else span[1]

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        values = self.windows.derivative(times.clamp(self.joins[0], self.joins[1]), order)
        for side, beyond in enumerate((times < self.joins[0], times > self.joins[1])):
            if beyond.any():
                tail = self._tail(torch.where(beyond, times, self.joins[side]), side, order)
                values = torch.where(beyond[:, None], tail if order else values + tail, values)
        return values

    def _tail(self, times: Tensor, side: int, order: int) -> Tensor:
        """Return the rise beyond one join, or a derivative of it, as (n, variables)."""
        horizon = self.joins[side] - self.centre
        ratios = ((times - self.centre) / horizon)[:, None]
        powers = self.powers[side]
        if not order:
            return self.slopes[side] * torch.expm1(powers * ratios.log()) / powers
        factors = self.slopes[side] / horizon**order
        for lower in range(1, order):
            factors = factors * (powers - lower)
        return factors * ratios ** (powers - order)

    def without_kinks(self) -> Self:
        """Go on in a straight line wherever a tail leaves its join at quite another slope than the windows have."""
        joins = torch.where(self.joins.isfinite(), self.joins, self.centre)
        own = self.windows.derivative(joins, 1) * (joins - self.centre)[:, None]
        is_kinked = (self.slopes != 0) & ~torch.isclose(self.slopes, own, rtol=_KINK, atol=0.0)
        slopes = torch.where(is_kinked, own, self.slopes)
        powers = torch.where(is_kinked, 1.0, self.powers)
        return type(self)(self.windows, self.centre, self.joins, self.shown, slopes, powers)

    def sample_times(self) -> Tensor:
        return self.windows.sample_times()

    def tensors(self) -> dict[str, Tensor]:
        return self.windows.tensors() | {name: getattr(self, name) for name in _TENSORS}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        windows = Windows.from_tensors(tensors)
        own = [tensors[name].to(torch.float64) for name in _TENSORS]
        by_variable = (2, len(windows.orders))
        if [tuple(tensor.shape) for tensor in own] != [(), (2,), (2,), by_variable, by_variable]:
            raise ValueError("the tails' tensors do not fit together")
        return cls(windows, *own)
