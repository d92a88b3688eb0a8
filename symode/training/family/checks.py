"""The members that judge a family. They are trained like the others, but only compared with."""

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Box, Family
from symode.training.collocation.global_error import sizes_of
from symode.training.family.axes import Axes, angles, at_angles
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import Member, constants_of, largest, relative, resolving_times

# A suspect is picked from this many members, each seen at about this many values, by this share of the terms.
_CANDIDATES, _CANDIDATE_VALUES, _LATER = 256, 400, 0.3
# One coordinate in about five falls on a face of the box.
_OVERSHOOT = 1.05
# So near to where a variable vanishes that its relative error has reached its limit, yet well clear of rounding.
_BESIDE = 1e-6
# Members nearer than this share of the box count as this far apart, so that a large change outranks a small steep one.
_NEAR = 0.05


def scatter(box: Box, count: int, rng: np.random.Generator) -> Tensor:
    """(count, varied) random constants, denser towards the faces and edges of the box, where polynomials stray most."""
    varied = len(box.low)
    strata = rng.permuted(np.tile(np.arange(count), (varied, 1)), axis=1).T + rng.random((count, varied))
    coordinates = (1 - np.cos(np.pi * strata / count) * (_OVERSHOOT if varied > 1 else 1.0)) / 2
    return box.constants(torch.as_tensor(coordinates.clip(0, 1)))


def faint(axes: Axes, count: int, rng: np.random.Generator) -> Tensor:
    """Random constants at which a variable has nearly vanished, `count` for each axis that has such."""
    coordinates = axes.box(scatter(axes.box, count * len(axes.vanishing), rng))
    knot, vanishing = axes.box(axes.knots[0]), list(axes.vanishing)
    inwards = torch.where(knot < 0.5, 1.0, -1.0)
    for part, axis in zip(coordinates.split(count), vanishing, strict=False):
        # The first two are near the knot on all such axes, for a variable that vanishes only there.
        part[:2, vanishing] = (knot + inwards * _BESIDE**0.5)[vanishing]
        part[1:, axis] = (knot + inwards * _BESIDE)[axis]
    return axes.box.constants(coordinates)


def suspects(interpolant: Interpolant, count: int, rng: np.random.Generator) -> Tensor:
    """From each of `count` random sets of constants, those at which the later terms change the member most."""
    surpluses, found = interpolant.surpluses, []
    surpluses = surpluses[:, :: max(1, surpluses[0].numel() // _CANDIDATE_VALUES)].contiguous()
    first = int((1 - _LATER) * len(surpluses))
    for _ in range(count):
        constants = scatter(interpolant.axes.box, _CANDIDATES, rng)
        basis = interpolant.basis(constants)
        changes = torch.tensordot(basis[:, first:], surpluses[first:], 1)
        found.append(constants[relative(changes, sizes_of(torch.tensordot(basis, surpluses, 1))).argmax()])
    return torch.stack(found)


def around(interpolant: Interpolant, member: Member, count: int, rng: np.random.Generator) -> Tensor:
    """Random constants about half a gap between knots from a member."""
    box, knots = interpolant.axes.box, interpolant.polynomials.degrees.amax(0) + 1
    steps = torch.as_tensor(rng.normal(size=(count, len(knots)))) * (torch.pi / 2) / knots
    return at_angles(box, angles(box, member.constants) + steps)


class Checks:
    def __init__(self, interpolant: Interpolant) -> None:
        self.interpolant = interpolant
        self.members: list[Member] = []
        self._values = torch.empty(0, 0)

    def add(self, members: list[Member]) -> None:
        self.interpolant.hold(members)
        self.members = list(dict.fromkeys([*self.members, *members]))

    def errors(self) -> Tensor:
        """The interpolant's error on each member, at the nodes of the shared windows."""
        interpolant = self.interpolant
        if self._values.shape[:2] != (len(self.members), len(interpolant.mesh.nodes)):
            self._values = interpolant.sample(self.members)
        sizes = torch.stack([member.sizes for member in self.members])
        return relative(interpolant(constants_of(self.members)) - self._values, sizes)

    def worst(self) -> Member:
        return self.members[int(self.errors().argmax())]

    def steepest(self) -> tuple[Member, Member]:
        """Two members that differ much, for how near they are."""
        values = self.interpolant.sample(self.members)
        coordinates = self.interpolant.axes.box(constants_of(self.members))
        sizes = largest(self.members)
        gaps = torch.stack([relative(values - own, sizes) for own in values])
        steepness = gaps / (torch.cdist(coordinates, coordinates) + _NEAR)
        first, second = divmod(int(steepness.argmax()), len(values))
        return self.members[first], self.members[second]

    def error_of(self, family: Family) -> float:
        """The finished network's largest error, wherever its own windows or a member's have detail."""
        shared, worst = resolving_times(self.interpolant.mesh.edges), 0.0
        for member, found in zip(self.members, family.members(shared, constants_of(self.members)), strict=True):
            own = resolving_times(member.edges)
            misses = torch.cat([found - member(shared), family.derivative(own, 0, member.constants) - member(own)])
            worst = max(worst, float(relative(misses, member.sizes)) + member.error)
        return worst
