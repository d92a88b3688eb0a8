"""The members that judge a family. They are trained like the others, but only compared with."""

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Box, Family
from symode.training.family.axes import Axes
from symode.training.family.interpolant import Interpolant, constants_of
from symode.training.family.members import Member, relative, resolving_times, sizes_of

# The search for the worst members looks at this many, each at about this many values.
_CANDIDATES, _CANDIDATE_VALUES = 2048, 400
# One coordinate in about five falls on a face of the box.
_OVERSHOOT = 1.05
# So near to where a variable vanishes that its relative error has reached its limit, yet well clear of rounding.
_BESIDE = 1e-6


def scatter(box: Box, count: int, rng: np.random.Generator) -> Tensor:
    """(count, varied) random constants, denser towards the faces and edges of the box, where polynomials stray most."""
    varied = len(box.low)
    strata = rng.permuted(np.tile(np.arange(count), (varied, 1)), axis=1).T + rng.random((count, varied))
    coordinates = (1 - np.cos(np.pi * strata / count) * (_OVERSHOOT if varied > 1 else 1.0)) / 2
    return box.constants(torch.as_tensor(coordinates.clip(0, 1)))


def faint(axes: Axes, count: int, rng: np.random.Generator) -> Tensor:
    """Random constants at which a variable has nearly vanished, `count` for each axis that has such."""
    coordinates = axes.box(scatter(axes.box, count * len(axes.vanishing), rng))
    for part, axis in zip(coordinates.split(count), axes.vanishing, strict=False):
        knot = float(axes.box(axes.knots[0])[axis])
        part[:, axis] = knot + (_BESIDE if knot < 0.5 else -_BESIDE)
    return axes.box.constants(coordinates)


def suspects(interpolant: Interpolant, count: int, rng: np.random.Generator) -> Tensor:
    """The constants at which the newest terms change members most, relative to their size."""
    constants, surpluses = scatter(interpolant.axes.box, _CANDIDATES, rng), interpolant.surpluses
    surpluses = surpluses[:, :: max(1, surpluses[0].numel() // _CANDIDATE_VALUES)]
    basis, newest = interpolant.basis(constants), ~interpolant.expanded
    changes = torch.tensordot(basis[:, newest], surpluses[newest], 1)
    return constants[relative(changes, sizes_of(torch.tensordot(basis, surpluses, 1))).topk(count).indices]


class Checks:
    def __init__(self, interpolant: Interpolant) -> None:
        self.interpolant = interpolant
        self.members: list[Member] = []
        self._values = torch.empty(0, 0)

    def add(self, members: list[Member]) -> None:
        self.interpolant.hold(members)
        self.members += members

    def errors(self) -> Tensor:
        """The interpolant's error on each member, at the nodes of the shared windows."""
        interpolant = self.interpolant
        if self._values.shape[:2] != (len(self.members), len(interpolant.mesh.nodes)):
            self._values = interpolant.sample(self.members)
        sizes = torch.stack([member.sizes for member in self.members])
        return relative(interpolant(constants_of(self.members)) - self._values, sizes)

    def error_of(self, family: Family) -> float:
        """The finished network's largest error, wherever its own windows or a member's have detail."""
        shared, worst = resolving_times(self.interpolant.mesh.edges), 0.0
        for member, found in zip(self.members, family.members(shared, constants_of(self.members)), strict=True):
            own = resolving_times(member.edges)
            misses = torch.cat([found - member(shared), family.derivative(own, 0, member.constants) - member(own)])
            worst = max(worst, float(relative(misses, member.sizes)) + member.error)
        return worst
