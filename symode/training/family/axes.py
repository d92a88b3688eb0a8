"""Laying out the box: each axis linear or logarithmic, the knots on it, and how members' sizes grow along it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Box, Polynomials
from symode.problem.system import Array
from symode.training.family.members import Member, Members, relative, resolving_times

HIGHEST_DEGREE = 512
# A range is tried on a logarithmic axis from this ratio of its ends, and is given one from the second unless it needs none.
_WIDE, _DECADES = 3.0, 1e3
# A range that ends at zero is tried with these ratios of its steps.
_RATIOS_FROM_ZERO = (3e1, 1e4)
_TRIAL_KNOTS = 11
# A variable has all but vanished at this share of its size in the middle of the range.
_VANISHED = 1e-3
# Members whose sizes differ by more than this would drown the small ones in the errors of the large.
_SIZE_RATIO = 1e3


@dataclass(frozen=True)
class Axes:
    """Knots, (HIGHEST_DEGREE + 1, varied), as values of the constants."""

    box: Box
    knots: Tensor
    # The axes at whose first knot a variable vanishes.
    vanishing: Sequence[int] = ()

    def polynomials(self, degrees: Tensor) -> Polynomials:
        return Polynomials(self.box(self.knots[: int(degrees.max()) + 1]), degrees)

    def nodes(self, degrees: Tensor) -> Tensor:
        """The constants at which each term is 1 and all later ones are 0."""
        return self.knots.gather(0, degrees)


@lru_cache(maxsize=16)
def _leja(first: float) -> Array:
    """Leja's points in [0, 1]: each is as far as can be from those before, so that any first k are well placed."""
    candidates = (1 - np.cos(np.linspace(0, np.pi, 16 * HIGHEST_DEGREE + 1))) / 2
    points, products = [first], np.ones_like(candidates)
    for _ in range(HIGHEST_DEGREE):
        products *= 4 * np.abs(candidates - points[-1])
        points.append(candidates[products.argmax()])
    return np.array(points)


def _knots(box: Box, first: Tensor) -> Tensor:
    knots = box.constants(torch.as_tensor(np.stack([_leja(start) for start in box(first).tolist()], 1)))
    knots[0] = first
    return knots


def middle(box: Box) -> Tensor:
    return box.constants(torch.full_like(box.low, 0.5))


def corners(box: Box) -> Tensor:
    return box.constants(box.low.new_tensor(list(itertools.product((0, 1), repeat=len(box.low)))))


def _replaced(values: Tensor, axis: int, value: Tensor | float) -> Tensor:
    values = values.clone()
    values[axis] = value
    return values


def _stretches(low: float, high: float) -> list[float]:
    """The stretches worth trying besides none; they shorten the steps at the end nearer to zero."""
    if low == 0 or high == 0:
        return [(ratio if low == 0 else 1 / ratio) - 1 for ratio in _RATIOS_FROM_ZERO]
    return [high / low - 1] if max(high / low, low / high) >= _WIDE else []


def _trial(members: Members, box: Box, axis: int, tol: float) -> float:
    """The error of interpolation along one axis through the middle of the box, or 0 once it is within `tol`."""
    axes, line, errors = Axes(box, _knots(box, middle(box))), [], [torch.inf]
    degrees = torch.zeros(_TRIAL_KNOTS, len(box.low), dtype=torch.long)
    degrees[:, axis] = torch.arange(_TRIAL_KNOTS)
    nodes = axes.nodes(degrees)
    # Row k takes the values at the first k + 1 nodes to the error at the last of interpolating the others.
    differences = torch.linalg.inv(axes.polynomials(degrees)(box(nodes)))
    for row, node in zip(differences, nodes, strict=True):
        line.append(members(node))
        times = resolving_times(line[-1].edges)
        surplus = torch.stack([member(times) for member in line], -1) @ row[: len(line)]
        errors.append(float(relative(surplus, line[-1].sizes)))
        if max(errors[-2:]) <= tol:
            return 0.0
    return sum(errors[-3:])


def _stretched(members: Members, box: Box, axis: int, tol: float) -> Box:
    """The box with the stretch of this axis on which members are easiest to interpolate."""
    low, high = float(box.low[axis]), float(box.high[axis])
    others = [Box(box.low, box.high, _replaced(box.stretch, axis, stretch)) for stretch in _stretches(low, high)]
    if not others or not (error := _trial(members, box, axis, tol)):
        return box
    # A few knots on a linear axis would not even see the lower decades.
    if low * high > 0 and max(high / low, low / high) >= _DECADES:
        return others[0]
    for other in others:
        if not (trial := _trial(members, other, axis, tol)) < error / 2:
            break
        box, error = other, trial
    return box


def _vanishing(members: Members, box: Box, axis: int) -> float | None:
    """The value of this constant at which a variable vanishes, if it does at zero, at an end or in the middle."""
    centre, low, high = middle(box), float(box.low[axis]), float(box.high[axis])

    def peaks(value: float) -> Tensor:
        member = members(_replaced(centre, axis, value))
        return member(resolving_times(member.edges)).abs().amax(0)

    places = [*([0.0] if low < 0 < high else []), low, high, float(centre[axis])]
    found = torch.stack([peaks(place) for place in places])
    vanished = (found < _VANISHED * found.topk(2, 0).values[1]).any(1)
    return places[int(vanished.int().argmax())] if vanished.any() else None


def choose_axes(members: Members, tol: float) -> Axes:
    box = members.box
    for axis in range(len(box.low)):
        box = members.box = _stretched(members, box, axis, tol)
    # Terms of higher degree are zero at the first knot. Put there, the error vanishes along with the variable.
    first, vanishing = middle(box), []
    for axis in range(len(first)):
        if (value := _vanishing(members, box, axis)) is not None:
            first[axis] = value
            vanishing.append(axis)
    return Axes(box, _knots(box, first), vanishing)


def growth_of(box: Box, sample: list[Member]) -> Tensor:
    """(varied, variables): slopes of the logarithm of each variable's size, where they explain most of a wide spread."""
    coordinates = box(torch.stack([member.constants for member in sample]))
    logs = torch.cat([member.sizes for member in sample]).log()
    slopes = torch.linalg.pinv(coordinates - coordinates.mean(0)) @ (logs - logs.mean(0))
    before, after = (part.amax(0) - part.amin(0) for part in (logs, logs - coordinates @ slopes))
    return torch.where((before > np.log(_SIZE_RATIO)) & (after < before / 2), slopes, 0.0)
