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
from symode.training.arrays import to_numpy
from symode.training.collocation.mesh import refine
from symode.training.family.members import Member, resolving_times

_NODES = 20
# Enough to find one edge among a million, and then to halve a window a few times.
_MOST_SPLITS = 30
# The window that holds the values after an event at the very end has this share of the span, and lies beyond it.
_OVERRUN = 1e-3


@dataclass(frozen=True, eq=False)
class Mesh:
    """Windows between increasing `edges` (windows + 1,)."""

    edges: Tensor

    @classmethod
    def spanning(cls, member: Member) -> Self:
        """Make the coarsest mesh over a member's span."""
        start, end = member.span
        edges = [start, end]
        # After an event at the very end, the member has a further window that starts there.
        if member.edges[-2] >= end:
            edges.append(end + _OVERRUN * (end - start))
        return cls(member.edges.new_tensor(edges))

    @property
    def _basis(self) -> Basis:
        return shared_basis(_NODES, False)

    @cached_property
    def nodes(self) -> Tensor:
        """The times of all windows' nodes, in order."""
        shares = torch.as_tensor(self._basis.nodes + 1) / 2
        return (self.edges[:-1, None] + self.edges.diff()[:, None] * shares).flatten()

    def network(self, values: Tensor) -> Windows:
        """Return the network through `values` (curves, nodes, variables), whose outputs are curves by variables."""
        basis = self._basis
        # Each output is treated as an algebraic variable, whose values are what the basis calls rates.
        rates = values.transpose(0, 1).reshape(len(self.edges) - 1, _NODES, -1).transpose(1, 2)
        weights = basis.output_weights(torch.zeros_like(rates[..., 0]), rates)
        orders = (0,) * rates.shape[1]
        slope = weights.new_tensor(basis.slope)
        return Windows(self.edges[:-1], self.edges.diff(), weights, basis.centres, slope, orders)

    def transfer(self, values: Tensor, finer: "Mesh") -> Tensor:
        """Interpolate `values` (curves, nodes, variables) to the nodes of a finer mesh."""
        moved = self.network(values).derivative(finer.nodes)
        return moved.view(len(finer.nodes), len(values), -1).transpose(0, 1).contiguous()

    def refined_for(self, member: Member, tolerance: float) -> "Mesh":
        """Split windows until they hold the member to the relative `tolerance`. Return this mesh if it already does.

        The splits are limited. A member that is still not held then shows in the family's checks.
        """
        mesh = self
        times = resolving_times(member.edges)
        values = member(times)
        for _ in range(_MOST_SPLITS):
            network = mesh.network(member(mesh.nodes)[None])
            missed = ((network.derivative(times) - values).abs() > tolerance * member.scales).any(1)
            if not missed.any():
                break
            too_long = network.locate(times[missed]).bincount(minlength=len(network.starts)) > 0
            edges = refine(to_numpy(mesh.edges), too_long.numpy(), to_numpy(mesh._cuts(member.edges)))
            mesh = Mesh(torch.as_tensor(edges))
        return mesh

    def _cuts(self, own_edges: Tensor) -> Tensor:
        """Return where to cut each window: at the median of a member's own edges inside it, or else in the middle.

        Sooner or later, that median is the member's jump or kink.
        """
        starts = self.edges[:-1]
        ends = self.edges[1:]
        first_inside = torch.bucketize(starts, own_edges, right=True)
        first_after = torch.bucketize(ends, own_edges)
        medians = own_edges[((first_inside + first_after) // 2).clamp(max=len(own_edges) - 1)]
        return torch.where(first_inside < first_after, medians, (starts + ends) / 2)
