"""Laying out the box: each axis linear or logarithmic, the knots on it, and how members' sizes grow along it."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from symode.networks.family import Box, Polynomials, growth_features
from symode.system.records import Array
from symode.training.family.members import Member, Members, constants_of, largest, relative, times_of

HIGHEST_DEGREE = 512
# A range is tried on a logarithmic axis from this ratio of its ends.
_WIDE = 3.0
# A range that ends at zero is tried with these ratios of its steps.
_RATIOS_FROM_ZERO = (3e1, 1e4)
# A trial of an axis has this many knots, and is judged between them, at these coordinates of each extreme stretch.
_TRIAL_KNOTS, _PROBES = 9, (0.1, 0.4, 0.88)
# A variable has all but vanished at this share of its usual size.
_VANISHED = 1e-3
# A search for where it does ends at this share of the range, or after this many members.
_ROOT_WIDTH, _ROOT_STEPS = 1e-14, 12
# Members whose sizes differ by more than this would drown the small ones in the errors of the large.
_SIZE_RATIO = 1e3
# Members nearer than this to where they vanish do not count for that: the first knot already follows them.
_CLEARANCE = 0.1


@dataclass(frozen=True)
class Axes:
    """Knots, (HIGHEST_DEGREE + 1, varied), as values of the constants."""

    box: Box
    knots: Tensor
    # For each axis at whose first knot variables vanish, a mask of them.
    vanishing: Mapping[int, Tensor] = field(default_factory=dict)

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


def angles(box: Box, constants: Tensor) -> Tensor:
    """In [0, pi] on each axis. Knots are about evenly spread in these."""
    return torch.acos(1 - 2 * box(constants).clamp(0, 1))


def at_angles(box: Box, angles: Tensor) -> Tensor:
    """Return the constants (..., varied) at any angles: the inverse of `angles`."""
    return box.constants(torch.sin(angles / 2).square())


def _replaced(values: Tensor, axis: int, value: Tensor | float) -> Tensor:
    values = values.clone()
    values[axis] = value
    return values


def _stretches(low: float, high: float) -> list[float]:
    """The stretches worth trying besides none; they shorten the steps at the end nearer to zero."""
    if low == 0 or high == 0:
        return [(ratio if low == 0 else 1 / ratio) - 1 for ratio in _RATIOS_FROM_ZERO]
    return [high / low - 1] if max(high / low, low / high) >= _WIDE else []


def _trial(members: Members, box: Box, axis: int, probes: list[Member], tol: float) -> float:
    """The error at the probes of interpolating along one axis, with a few knots or as many as `tol` takes."""
    axes, degrees = Axes(box, _knots(box, middle(box))), torch.zeros(_TRIAL_KNOTS, len(box.low), dtype=torch.long)
    degrees[:, axis] = torch.arange(_TRIAL_KNOTS)
    nodes, polynomials = axes.nodes(degrees), axes.polynomials(degrees)
    at_nodes, at_probes = polynomials(box(nodes)), polynomials(box(constants_of(probes)))
    times = times_of(probes)
    truth, line = torch.stack([probe(times) for probe in probes]), []
    for count, node in enumerate(nodes, 1):
        line.append(members(node)(times))
        weights = at_probes[:, :count] @ torch.linalg.inv(at_nodes[:count, :count])
        misses = torch.tensordot(weights, torch.stack(line), 1) - truth
        if (error := float(relative(misses, largest(probes)).max())) <= tol:
            break
    return error


def _stretched(members: Members, axis: int, tol: float) -> Box:
    """The box with the stretch of this axis on which members are easiest to interpolate."""
    box, centre = members.box, middle(members.box)
    stretches = _stretches(float(box.low[axis]), float(box.high[axis]))
    others = [Box(box.low, box.high, _replaced(box.stretch, axis, stretch)) for stretch in stretches]
    if not others:
        return box
    places = [each.constants(box.low.new_tensor(_PROBES)[:, None])[:, axis] for each in (box, others[-1])]
    probes = [members(_replaced(centre, axis, place)) for place in torch.cat(places)]
    error = _trial(members, box, axis, probes, tol)
    for other in others:
        if error > tol and (trial := _trial(members, other, axis, probes, tol)) < error / 2:
            box, error = other, trial
    return box


def _vanishing(members: Members, axis: int) -> tuple[float, Tensor] | None:
    """A value of this constant at which variables vanish, and a mask of them."""
    centre, low, high = middle(members.box), float(members.box.low[axis]), float(members.box.high[axis])
    times = times_of([members(centre)])

    def at(value: float) -> Tensor:
        return members(_replaced(centre, axis, value))(times)

    def likeness(value: float) -> Tensor:
        return (at(value) * at(low)).sum(0)

    def places() -> Iterator[float]:
        yield from (*([0.0] if low < 0 < high else []), low, high)
        # A curve that has turned over between the ends may have passed through zero.
        for variable in (likeness(high) < 0).nonzero()[:1]:
            search = {"xtol": _ROOT_WIDTH * (high - low), "maxiter": _ROOT_STEPS, "disp": False}
            yield brentq(lambda value, own=variable: float(likeness(value)[own]), low, high, **search)

    # The middle of three sizes, since any one of them may be zero or huge.
    usual = torch.stack([at(value).abs().amax(0) for value in (low, float(centre[axis]), high)]).median(0).values
    found = ((place, at(place).abs().amax(0) < _VANISHED * usual) for place in places())
    return next(((place, mask) for place, mask in found if mask.any()), None)


def _vanishing_together(members: Members, taken: Collection[int]) -> dict[int, Tensor]:
    """The other axes that reach zero, if variables vanish where all of them do, as they may for two initial values."""
    box = members.box
    axes = [axis for axis in range(len(box.low)) if axis not in taken and box.low[axis] <= 0 <= box.high[axis]]
    origin = middle(box)
    origin[axes] = 0.0
    mask = (members(origin).peaks == 0) & torch.stack([members(corner).peaks > 0 for corner in corners(box)]).any(0)
    return dict.fromkeys(axes, mask) if len(axes) > 1 and mask.any() else {}


def choose_axes(members: Members, tol: float) -> Axes:
    for axis in range(len(members.box.low)):
        members.box = _stretched(members, axis, tol)
    # Terms of higher degree are zero at the first knot. Put there, the error vanishes along with the variable.
    first, vanishing = middle(members.box), {}
    for axis in range(len(first)):
        if found := _vanishing(members, axis):
            first[axis], vanishing[axis] = found
    together = _vanishing_together(members, vanishing)
    first[list(together)] = 0.0
    return Axes(members.box, _knots(members.box, first), vanishing | together)


def growth_of(axes: Axes, sample: list[Member]) -> Tensor:
    """(2 varied, variables): a fit to the logarithm of each variable's size, if it explains most of a wide spread."""
    coordinates = axes.box(constants_of(sample))
    clear = ((coordinates - axes.box(axes.knots[0]))[:, list(axes.vanishing)].abs() > _CLEARANCE).all(1)
    features, logs = growth_features(coordinates[clear]), torch.cat([member.sizes for member in sample])[clear].log()
    slopes = torch.linalg.pinv(features - features.mean(0)) @ (logs - logs.mean(0))
    before, after = (part.amax(0) - part.amin(0) for part in (logs, logs - features @ slopes))
    return torch.where((before > np.log(_SIZE_RATIO)) & (after < before / 2), slopes, 0.0)
