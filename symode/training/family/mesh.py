"""The windows that all members share.

Members are combined by their values at the nodes of these windows, which are as well conditioned as the curves
themselves. Output weights are large and cancel, so they are made last, from the combined values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from symode.networks.basis import Basis, shared_basis
from symode.networks.windows import Windows
from symode.training.family.members import Member, resolving_times

_NODES = 20
# Enough to find one edge among a million, and then to halve a window a few times.
_MOST_SPLITS = 30
# The window that holds the values after an event at the very end has this share of the span, and lies beyond it.
_OVERRUN = 1e-3


@dataclass(frozen=True, eq=False)
class Mesh:
    edges: Tensor

    @classmethod
    def around(cls, member: Member) -> Self:
        start, end = member.span
        beyond = [end + _OVERRUN * (end - start)] if member.edges[-2] >= end else []
        return cls(member.edges.new_tensor([start, end, *beyond]))

    @property
    def _basis(self) -> Basis:
        return shared_basis(_NODES, False)

    @cached_property
    def nodes(self) -> Tensor:
        return (
            self.edges[:-1, None] + self.edges.diff()[:, None] * torch.as_tensor(self._basis.nodes + 1) / 2
        ).flatten()

    def network(self, values: Tensor) -> Windows:
        """The network through `values`, (curves, nodes, variables), with an output for each curve and variable."""
        rates = values.transpose(0, 1).reshape(len(self.edges) - 1, _NODES, -1).transpose(1, 2)
        basis, weights = self._basis, self._basis.output_weights(torch.zeros_like(rates[..., 0]), rates)
        slope, orders = weights.new_tensor(basis.slope), (0,) * rates.shape[1]
        return Windows(self.edges[:-1], self.edges.diff(), weights, basis.centres, slope, orders)

    def transfer(self, values: Tensor, finer: "Mesh") -> Tensor:
        """`values`, (curves, nodes, variables), at the nodes of a finer mesh."""
        moved = self.network(values).derivative(finer.nodes)
        return moved.view(len(finer.nodes), len(values), -1).transpose(0, 1).contiguous()

    def holding(self, member: Member, tolerance: float) -> "Mesh":
        """This mesh, with windows split until it holds the member too."""
        mesh, times = self, resolving_times(member.edges)
        values = member(times)
        for _ in range(_MOST_SPLITS):
            network = mesh.network(member(mesh.nodes)[None])
            missed = ((network.derivative(times) - values).abs() > tolerance * member.sizes).any(1)
            if not missed.any():
                break
            mesh = mesh._split(torch.unique(network.locate(times[missed])), member.edges)
        return mesh

    def _split(self, windows: Tensor, candidates: Tensor) -> "Mesh":
        """Cut at the median of a member's own edges inside each window, which sooner or later is its jump or kink."""
        starts, ends = self.edges[windows], self.edges[windows + 1]
        first, after = torch.bucketize(starts, candidates, right=True), torch.bucketize(ends, candidates)
        medians = candidates[((first + after) // 2).clamp(max=len(candidates) - 1)]
        return Mesh(torch.unique(torch.cat([self.edges, torch.where(first < after, medians, (starts + ends) / 2)])))
