"""A piecewise solution: the jets at the nodes of consecutive windows, and the discontinuities between windows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from symode.system.records import Array


class Junction(NamedTuple):
    """A discontinuity at the start of a window: the guard whose crossing sets its time, and the event that fires."""

    guard: int | None = None
    event: int | None = None


@dataclass(frozen=True, eq=False)
class PiecewiseSolution:
    """Windows in the order of marching, which may be backward in time; one of zero length holds an instant."""

    edges: Array  # (windows + 1,)
    half_widths: Tensor  # (windows, 1, 1): half of each signed length, which is dt/ds
    states: Tensor  # (windows, states), at each start
    jets: Tensor  # (windows, nodes, jets)
    # (windows, switches); None where each point's modes follow from its own values.
    modes: Array | None = None
    junctions: dict[int, Junction] = field(default_factory=dict)

    def part(self, first: int, stop: int | None = None) -> "PiecewiseSolution":
        """The windows from `first` up to `stop`."""
        own = slice(first, stop)
        count, modes = len(self.states[own]), None if self.modes is None else self.modes[own]
        junctions = {k - first: junction for k, junction in self.junctions.items() if first < k < first + count}
        edges = self.edges[first : first + count + 1]
        return PiecewiseSolution(edges, self.half_widths[own], self.states[own], self.jets[own], modes, junctions)


def half_widths_of(edges: Array) -> Tensor:
    return torch.from_numpy((edges[1:] - edges[:-1]).reshape(-1, 1, 1) / 2)
