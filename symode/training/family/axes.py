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
from symode.training.family.members import Member, Members, constants_of, largest_scales, relative_error, times_of

HIGHEST_DEGREE = 512
# A range is tried on a logarithmic axis from this ratio of its ends.
_WIDE_RATIO = 3.0
# A range that ends at zero is tried with these ratios of its longest step to its shortest.
_RATIOS_FROM_ZERO = (3e1, 1e4)
# A trial of an axis has this many knots. It is judged between them, at these coordinates of each extreme stretch.
_TRIAL_KNOTS = 9
_TRIAL_COORDINATES = (0.1, 0.4, 0.88)
# A stretch must halve the trial's error. From this error on, the knots are too few to show a rate, and any gain counts.
_UNRESOLVED = 0.1
# A variable has all but vanished at this share of its usual size.
_VANISHED = 1e-3
# A search for where it does ends at this share of the range, or after this many members.
_ROOT_WIDTH = 1e-14
_ROOT_STEPS = 12
# Members whose sizes differ by more than this would drown the small ones in the errors of the large.
_SIZE_RATIO = 1e3
# Members nearer than this to where they vanish do not count for that: the first knot already follows them.
_CLEARANCE = 0.1


@dataclass(frozen=True)
class Axes:
    """The box, and the `knots` (HIGHEST_DEGREE + 1, varied) on each of its axes, as values of the constants."""

    box: Box
    knots: Tensor
    # For each axis at whose first knot variables vanish, a mask of them.
    vanishing: Mapping[int, Tensor] = field(default_factory=dict)

    def polynomials(self, degrees: Tensor) -> Polynomials:
        """Return the Newton polynomials of these `degrees` (terms, varied)."""
        return Polynomials(self.box(self.knots[: int(degrees.max()) + 1]), degrees)

    def nodes(self, degrees: Tensor) -> Tensor:
        """Return the constants (terms, varied) at which each term is 1 and all later ones are 0."""
        return self.knots.gather(0, degrees)


def middle(box: Box) -> Tensor:
    """Return the constants (varied,) at the middle of the box."""
    return box.constants(torch.full_like(box.low, 0.5))


def corners(box: Box) -> Tensor:
    """Return the constants (2^varied, varied) at the corners of the box."""
    return box.constants(box.low.new_tensor(list(itertools.product((0, 1), repeat=len(box.low)))))


def angles(box: Box, constants: Tensor) -> Tensor:
    """Return Chebyshev's angles in [0, pi] for constants (..., varied). Knots are about evenly spread in these."""
    return 2 * torch.asin(box(constants).clamp(0, 1).sqrt())


def at_angles(box: Box, angles: Tensor) -> Tensor:
    """Return the constants (..., varied) at any angles: the inverse of `angles`."""
    return box.constants(torch.sin(angles / 2).square())


def choose_axes(members: Members, tol: float) -> Axes:
    """Stretch each axis of `members.box` as suits the family, and place the knots."""
    varied = len(members.box.low)
    for axis in range(varied):
        members.box = _best_stretch(members, axis, tol)

    # Terms of higher degree are zero at the first knot. Put where a variable vanishes, it makes the error vanish too.
    first_knot = middle(members.box)
    vanishing = {}
    for axis in range(varied):
        if found := _vanishing(members, axis):
            first_knot[axis], vanishing[axis] = found
    together = _vanishing_together(members, vanishing)
    first_knot[list(together)] = 0.0
    return Axes(members.box, _knots(members.box, first_knot), vanishing | together)


def growth_of(axes: Axes, sample: list[Member]) -> Tensor:
    """Fit the logarithm of each variable's size to `growth_features`, and return the slopes (2 varied, variables).

    They are zero for a variable unless its sizes are widely spread and the fit explains most of that.
    """
    coordinates = axes.box(constants_of(sample))
    from_first_knot = (coordinates - axes.box(axes.knots[0])).abs()
    clear = (from_first_knot[:, list(axes.vanishing)] > _CLEARANCE).all(1)
    features = growth_features(coordinates[clear])
    logarithms = torch.cat([member.scales for member in sample])[clear].log()

    slopes = torch.linalg.pinv(features - features.mean(0)) @ (logarithms - logarithms.mean(0))
    unexplained = logarithms - features @ slopes
    spread = logarithms.amax(0) - logarithms.amin(0)
    spread_left = unexplained.amax(0) - unexplained.amin(0)
    return torch.where((spread > np.log(_SIZE_RATIO)) & (spread_left < spread / 2), slopes, 0.0)


@lru_cache(maxsize=16)
def _leja_points(first: float) -> Array:
    """Return Leja's points in [0, 1]. Each is as far as can be from those before, so any first k are well placed."""
    candidates = (1 - np.cos(np.linspace(0, np.pi, 16 * HIGHEST_DEGREE + 1))) / 2
    points = [first]
    products = np.ones_like(candidates)
    for _ in range(HIGHEST_DEGREE):
        products *= 4 * np.abs(candidates - points[-1])
        points.append(candidates[products.argmax()])
    return np.array(points)


def _knots(box: Box, first: Tensor) -> Tensor:
    """Return Leja's points on each axis as constants, beginning exactly at `first` (varied,)."""
    coordinates = np.stack([_leja_points(start) for start in box(first).tolist()], 1)
    knots = box.constants(torch.as_tensor(coordinates))
    knots[0] = first
    return knots


def _replaced(values: Tensor, axis: int, value: Tensor | float) -> Tensor:
    values = values.clone()
    values[axis] = value
    return values


def _stretches(low: float, high: float) -> list[float]:
    """Return the stretches worth trying besides none. They shorten the steps at the end nearer to zero."""
    if low == 0:
        return [ratio - 1 for ratio in _RATIOS_FROM_ZERO]
    if high == 0:
        return [1 / ratio - 1 for ratio in _RATIOS_FROM_ZERO]
    return [high / low - 1] if max(high / low, low / high) >= _WIDE_RATIO else []


def _best_stretch(members: Members, axis: int, tol: float) -> Box:
    """Return the box with the stretch of this axis on which members are easiest to interpolate."""
    box = members.box
    stretches = _stretches(float(box.low[axis]), float(box.high[axis]))
    others = [Box(box.low, box.high, _replaced(box.stretch, axis, stretch)) for stretch in stretches]
    if not others:
        return box
    coordinates = box.low.new_tensor(_TRIAL_COORDINATES)[:, None]
    places = torch.cat([extreme.constants(coordinates)[:, axis] for extreme in (box, others[-1])])
    probes = [members(_replaced(middle(box), axis, place)) for place in places]

    error = _trial_error(members, box, axis, probes, tol)
    for other in others:
        if error <= tol:
            break
        other_error = _trial_error(members, other, axis, probes, tol)
        if other_error < (error if error > _UNRESOLVED else error / 2):
            box = other
            error = other_error
    return box


def _trial_error(members: Members, box: Box, axis: int, probes: list[Member], tol: float) -> float:
    """Interpolate along one axis, with a few knots or as many as `tol` takes, and return the error at the probes."""
    axes = Axes(box, _knots(box, middle(box)))
    degrees = torch.zeros(_TRIAL_KNOTS, len(box.low), dtype=torch.long)
    degrees[:, axis] = torch.arange(_TRIAL_KNOTS)
    nodes = axes.nodes(degrees)
    polynomials = axes.polynomials(degrees)
    at_nodes = polynomials(box(nodes))
    at_probes = polynomials(box(constants_of(probes)))

    times = times_of(probes)
    truth = torch.stack([probe(times) for probe in probes])
    curves = []
    for count, node in enumerate(nodes, 1):
        curves.append(members(node)(times))
        weights = at_probes[:, :count] @ torch.linalg.inv(at_nodes[:count, :count])
        misses = torch.tensordot(weights, torch.stack(curves), 1) - truth
        error = float(relative_error(misses, largest_scales(probes)).max())
        if error <= tol:
            break
    return error


def _vanishing(members: Members, axis: int) -> tuple[float, Tensor] | None:
    """Find a value of this constant at which variables vanish for all times. Return it, and a mask of them."""
    centre = middle(members.box)
    low = float(members.box.low[axis])
    high = float(members.box.high[axis])
    times = times_of([members(centre)])

    def curve(value: float) -> Tensor:
        return members(_replaced(centre, axis, value))(times)

    def overlap(value: float, variable: int) -> float:
        return float(curve(value)[:, variable] @ curve(low)[:, variable])

    def candidates() -> Iterator[float]:
        if low < 0 < high:
            yield 0.0
        yield low
        yield high
        # A curve that has changed its sign between the ends may have passed through zero.
        flipped = ((curve(high) * curve(low)).sum(0) < 0).nonzero()
        if len(flipped):
            width = _ROOT_WIDTH * (high - low)
            yield brentq(overlap, low, high, (int(flipped[0]),), xtol=width, maxiter=_ROOT_STEPS, disp=False)

    # The median of three sizes, since any one of them may be zero or huge.
    sizes = [curve(value).abs().amax(0) for value in (low, float(centre[axis]), high)]
    usual = torch.stack(sizes).median(0).values
    for value in candidates():
        vanished = curve(value).abs().amax(0) < _VANISHED * usual
        if vanished.any():
            return value, vanished
    return None


def _vanishing_together(members: Members, taken: Collection[int]) -> dict[int, Tensor]:
    """Find variables that vanish only where all other axes are zero at once, as they may for two initial values."""
    box = members.box
    axes = [axis for axis in range(len(box.low)) if axis not in taken and box.low[axis] <= 0 <= box.high[axis]]
    if len(axes) < 2:
        return {}
    origin = middle(box)
    origin[axes] = 0.0
    ever_nonzero = torch.stack([members(corner).peaks > 0 for corner in corners(box)]).any(0)
    vanished = (members(origin).peaks == 0) & ever_nonzero
    return dict.fromkeys(axes, vanished) if vanished.any() else {}
