"""The members that judge a family, and where to choose them. They are trained, but never interpolated."""

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Box, Family
from symode.training.arrays import to_numpy
from symode.training.family.axes import Axes, angles, at_angles
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import Member, constants_of, largest_scales, relative_error, resolving_times

# A suspect is picked from this many members, each seen at about this many values, by this latest share of the terms.
_CANDIDATES = 256
_CANDIDATE_VALUES = 400
_LATEST_SHARE = 0.3
# Random coordinates reach this far beyond the box, so that about one in five falls on a face.
_OVERSHOOT = 1.05
# So near to where a variable vanishes that its relative error has reached its limit, yet well clear of rounding.
_BESIDE = 1e-6
# Members nearer than this share of the box count as this far apart, so that a large change outranks a small steep one.
_NEAR = 0.05


def scatter(box: Box, count: int, rng: np.random.Generator) -> Tensor:
    """Draw constants (count, varied) by a Latin hypercube that is denser near faces, where polynomials stray most."""
    varied = len(box.low)
    strata = rng.permuted(np.tile(np.arange(count), (varied, 1)), axis=1).T + rng.random((count, varied))
    reach = _OVERSHOOT if varied > 1 else 1.0
    coordinates = (1 - reach * np.cos(np.pi * strata / count)) / 2
    return box.constants(torch.as_tensor(coordinates.clip(0, 1)))


def nearly_vanishing(axes: Axes, count: int, rng: np.random.Generator) -> Tensor:
    """Draw constants at which a variable has nearly vanished, `count` for each axis on which one does."""
    vanishing = list(axes.vanishing)
    coordinates = axes.box(scatter(axes.box, count * len(vanishing), rng))
    knot = axes.box(axes.knots[0])
    inwards = torch.where(knot < 0.5, 1.0, -1.0)
    for part, axis in zip(coordinates.split(count), vanishing, strict=False):
        # The first two are near the knot on all such axes, for a variable that vanishes only there.
        part[:2, vanishing] = (knot + inwards * _BESIDE**0.5)[vanishing]
        part[1:, axis] = (knot + inwards * _BESIDE)[axis]
    return axes.box.constants(coordinates)


def suspects(interpolant: Interpolant, count: int, rng: np.random.Generator) -> Tensor:
    """From each of `count` random sets of constants, pick those at which the latest terms change the member most."""
    stride = max(1, interpolant.surpluses[0].numel() // _CANDIDATE_VALUES)
    surpluses = interpolant.surpluses[:, ::stride].contiguous()
    first_latest = int((1 - _LATEST_SHARE) * len(surpluses))
    found = []
    for _ in range(count):
        constants = scatter(interpolant.axes.box, _CANDIDATES, rng)
        basis = interpolant.basis(constants)
        changes = torch.tensordot(basis[:, first_latest:], surpluses[first_latest:], 1)
        scales = interpolant.norm.scales(torch.tensordot(basis, surpluses, 1))
        found.append(constants[relative_error(changes, scales).argmax()])
    return torch.stack(found)


def around(interpolant: Interpolant, member: Member, count: int, rng: np.random.Generator) -> Tensor:
    """Draw constants (count, varied) about half a gap between knots away from a member."""
    box = interpolant.axes.box
    knot_counts = interpolant.polynomials.degrees.amax(0) + 1
    steps = torch.as_tensor(rng.normal(size=(count, len(knot_counts)))) * (torch.pi / 2) / knot_counts
    return at_angles(box, angles(box, member.constants) + steps)


class Checks:
    """The members that the interpolant is compared with."""

    def __init__(self, interpolant: Interpolant) -> None:
        self.interpolant = interpolant
        self.members: list[Member] = []
        # The first members at the nodes of the shared windows, kept until those are split.
        self._samples = interpolant.surpluses[:0]

    def add(self, members: list[Member]) -> None:
        self.interpolant.refine_mesh_for(members)
        self.members = list(dict.fromkeys([*self.members, *members]))

    def errors(self) -> Tensor:
        """Return the interpolant's error on each member, (members,), at the nodes of the shared windows."""
        scales = torch.stack([member.scales for member in self.members])
        return relative_error(self.interpolant(constants_of(self.members)) - self._sampled(), scales)

    def worst(self) -> Member:
        return self.members[int(self.errors().argmax())]

    def steepest(self) -> tuple[Member, Member]:
        """Return the two members that differ most, for how near they are."""
        values = self._sampled()
        scales = largest_scales(self.members)
        differences = torch.stack([relative_error(values - own, scales) for own in values])
        coordinates = self.interpolant.axes.box(constants_of(self.members))
        steepness = differences / (torch.cdist(coordinates, coordinates) + _NEAR)
        first, second = divmod(int(steepness.argmax()), len(values))
        return self.members[first], self.members[second]

    def error_of(self, family: Family) -> float:
        """Return the finished network's largest error, wherever its own windows or a member's have detail."""
        shared_times = resolving_times(self.interpolant.mesh.edges)
        predictions = family.members(shared_times, constants_of(self.members))
        worst = 0.0
        for member, predicted in zip(self.members, predictions, strict=True):
            own_times = resolving_times(member.edges)
            shared_misses = predicted - member(shared_times)
            own_misses = family.derivative(own_times, 0, member.constants) - member(own_times)
            error = relative_error(torch.cat([shared_misses, own_misses]), member.scales)
            worst = max(worst, float(error) + member.error)
        return worst

    def derivative_errors(self, family: Family, highest: int) -> Tensor:
        """Return the largest errors (highest + 1, variables) of each derivative, over its own largest magnitude."""
        worst = family.growth.new_zeros(highest + 1, family.growth.shape[1])
        shared_times = resolving_times(self.interpolant.mesh.edges)
        for member in self.members:
            times = torch.cat([shared_times, resolving_times(member.edges)]).clamp(max=member.span[1])
            for order in range(highest + 1):
                values = family.derivative(times, order, member.constants)
                misses = (values - member.network.derivative(times, order)).abs().amax(0)
                # Where a variable vanishes, its error is only noise beside the others.
                has_size = torch.as_tensor(~member.norm.stays_at_zero(to_numpy(member.peaks)))
                relative = (misses / values.abs().amax(0)).nan_to_num(0.0) + member.error
                worst[order] = torch.where(has_size, torch.maximum(worst[order], relative), worst[order])
        return torch.where(worst > 0, worst, 1.0)

    def _sampled(self) -> Tensor:
        """Return all members at the nodes of the shared windows, (members, nodes, variables)."""
        if self._samples.shape[1] != len(self.interpolant.mesh.nodes):
            self._samples = self.interpolant.surpluses[:0]
        if new := self.members[len(self._samples) :]:
            self._samples = torch.cat([self._samples, self.interpolant.sample(new)])
        return self._samples
