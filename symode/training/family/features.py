"""Searching a family for members in which something narrow happens: a switch, a trigger, a pulse or a pole.

If no trained member met such a feature, the family knows nothing of it, but it still gives the function's argument
correctly up to there. So the span and the box are searched for the points where arguments reach their levels or come
closest to them, alone and together. The members through those points are then trained as checks.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Family
from symode.norm import TINY
from symode.system.records import System
from symode.training.family.axes import angles, at_angles, corners
from symode.training.family.checks import scatter
from symode.training.family.evolution import maximise
from symode.training.family.members import Member, Members
from symode.training.family.surfaces import Surface, corrected, evaluate_along
from symode.training.family.watched import Argument, Watched

# Searches start from a grid of this many members for each varied constant, at up to this many times.
_GRID_MEMBERS = 48
_GRID_TIMES = 400
# A goal is sought from the best point of the grid in each of this many parts of the span, and of the box.
_REGIONS = 4
# The most goals of one statement, and the most searches for them.
_MOST_GOALS = 1024
_MOST_SEARCHES = 128
# A pulse can hide only where its argument spans this much; for a power, the logarithm of the function.
_WIDE = 6.0
# In a goal with both, being on the right side of a switch counts this many times as much as being near a level.
_SIDE_WEIGHT = 10.0
# This many candidates are always trained. Up to the larger number are, if their novelty is above 1.
_LEAST_CHECKS = 4
_MOST_CHECKS = 24
# A novel candidate is sought again this often, on the family as its member corrects it, in shorter steps.
_CORRECTIONS = 2
_CORRECTION_STEPS = 1e-2
# Relative differences below this are rounding.
_ROUNDING = 1e-12


class Goal(NamedTuple):
    """What a search asks of a statement's arguments, by their indices. With `below` and `above` alone, it seeks the
    point that is furthest on those sides of zero, such as the middle of a narrow window or the top of a peak.
    """

    below: tuple[int, ...] = ()
    above: tuple[int, ...] = ()
    zero: tuple[int, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """Where a search ended: a point at which a feature may lie."""

    search: "Search"
    goal: Goal
    # The angles of the time and of each constant, (1 + varied,), and the spacing of the grid there.
    point: Tensor
    steps: Tensor
    # How far the statement's effects lie outside their range on the checks at the same time, in units of that range.
    novelty: float

    @property
    def constants(self) -> Tensor:
        return self.search.coordinates(self.point)[1]


class Search:
    """The searches for one statement. A point holds angles, which may take any value and still lie inside the box."""

    def __init__(self, system: System, family: Family, span: tuple[float, float], watched: Watched) -> None:
        self.system = system
        self.family = family
        self.span = span
        self.watched = watched
        self.expressions = [argument.expression for argument in watched.arguments]
        self.times = None if watched.times is None else torch.as_tensor(np.unique(watched.times.clip(*span)))
        # (arguments,): how much each varies over the grid.
        self.spreads = torch.ones(len(self.expressions), dtype=torch.float64)

    def coordinates(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the times (...) and the constants (..., varied) of points (..., 1 + varied)."""
        times = self.span[0] + (self.span[1] - self.span[0]) * torch.sin(points[..., 0] / 2).square()
        if self.times is not None:
            times = self.times[torch.bucketize(times, (self.times[1:] + self.times[:-1]) / 2)]
        return times, at_angles(self.family.box, points[..., 1:])

    def candidates(self, checked: Tensor, rng: np.random.Generator) -> list[Candidate]:
        """Run all searches. `checked` (checks, varied) are the constants at which the family is known to be right."""
        box = self.family.box
        times = self._grid_times()
        constants = torch.cat([scatter(box, _GRID_MEMBERS * len(box.low), rng), corners(box)])
        values = evaluate_along(self.system, self.family.broadcast, self.expressions, times[None], constants[:, None])
        values = torch.where(values.isfinite(), values, torch.nan)
        self.spreads = (values - values.nanmean((0, 1))).abs().nanmean((0, 1)).nan_to_num().clamp(min=TINY)
        goals = list(itertools.islice(self._goals(values), _MOST_GOALS))
        if not goals:
            return []

        time_angles = 2 * torch.asin(((times - self.span[0]) / (self.span[1] - self.span[0])).sqrt())
        box_angles = angles(box, constants)
        goals, members, moments = self._seeds(goals, values, box_angles)
        starts = torch.cat([time_angles[moments, None], box_angles[members]], 1)
        steps = torch.full_like(starts, math.pi / 2 / len(constants) ** (1 / len(box.low)))
        steps[:, 0] = time_angles.diff(append=time_angles.new_tensor([math.pi + 1e-3]))[moments]
        points = self.climb(self.family.broadcast, goals, starts, steps, rng)
        novelties = self._novelties(points, checked).tolist()
        return [Candidate(self, *fields) for fields in zip(goals, points, steps, novelties, strict=True)]

    def climb(
        self, surface: Surface, goals: list[Goal], starts: Tensor, steps: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Return the points (goals, 1 + varied) near `starts` that meet each goal best."""
        sides, zeros = self._masks(goals)

        def score(searches: Tensor, points: Tensor) -> Tensor:
            values = evaluate_along(self.system, surface, self.expressions, *self.coordinates(points))
            return _scores(values / self.spreads, sides[searches, None], zeros[searches, None])

        return maximise(score, starts, steps, rng)

    def _grid_times(self) -> Tensor:
        times: Tensor = torch.unique(self.family.sample_times().clamp(*self.span)) if self.times is None else self.times
        return times[:: math.ceil(len(times) / _GRID_TIMES)]

    def _goals(self, values: Tensor) -> Iterator[Goal]:
        """Yield goals for the arguments alone and together, given their `values` (members, times, arguments)."""
        arguments = self.watched.arguments
        suspects = [index for index, argument in enumerate(arguments) if _is_suspect(argument, values[..., index])]
        moving = (values - values.nanmean(0)).abs().nan_to_num().amax((0, 1)) > _ROUNDING * self.spreads
        terms = [[index for index in suspects if arguments[index] in term] for term in self.watched.terms]

        for index in suspects:
            if moving[index]:
                yield Goal(below=(index,))
                yield Goal(above=(index,))
                if not arguments[index].is_switch:
                    yield Goal(zero=(index,))
        for subset in _subsets(suspects, terms):
            if moving[list(subset)].any():
                switches = [index for index in subset if arguments[index].is_switch]
                zero = tuple(index for index in subset if index not in switches)
                for count in range(len(switches) + 1):
                    for below in itertools.combinations(switches, count):
                        yield Goal(below, tuple(index for index in switches if index not in below), zero)

    def _masks(self, goals: list[Goal]) -> tuple[Tensor, Tensor]:
        """Return each argument's side (-1, 1, or 0 for none) and whether it is to be zero, as (goals, arguments)."""
        sides = np.zeros((len(goals), len(self.expressions)))
        zeros = np.zeros(sides.shape, bool)
        for row, goal in enumerate(goals):
            sides[row, list(goal.below)] = -1
            sides[row, list(goal.above)] = 1
            zeros[row, list(goal.zero)] = True
        return torch.as_tensor(sides), torch.as_tensor(zeros)

    def _seeds(self, goals: list[Goal], values: Tensor, box_angles: Tensor) -> tuple[list[Goal], list[int], list[int]]:
        """Choose each search's goal, and the indices of the member and of the time on the grid that it starts from."""
        n_times = values.shape[1]
        scaled = values / self.spreads
        time_regions = torch.arange(n_times) * _REGIONS // n_times == torch.arange(_REGIONS)[:, None]
        box_regions = torch.cdist(box_angles[:_REGIONS], box_angles).argmin(0) == torch.arange(_REGIONS)[:, None]

        seeds = []
        for goal, sides, zeros in zip(goals, *self._masks(goals), strict=True):
            used = (sides != 0) | zeros
            scores = _scores(scaled[..., used], sides[used], zeros[used])
            by_time, best_members = scores.max(0)
            by_member, best_moments = scores.max(1)
            moments = torch.where(time_regions, by_time, -torch.inf).argmax(1)
            members = torch.where(box_regions, by_member, -torch.inf).argmax(1)
            rows = torch.cat([best_members[moments], members])
            columns = torch.cat([moments, best_moments[members]])
            places = set(zip((-scores[rows, columns]).tolist(), rows.tolist(), columns.tolist(), strict=True))
            for rank, (shortfall, member, moment) in enumerate(sorted(places)):
                seeds.append((rank, abs(shortfall), goal, member, moment))
        # Every goal's best seed comes before any second best, and goals that the grid nearly meets come first.
        kept = sorted(seeds)[:_MOST_SEARCHES]
        return [seed[2] for seed in kept], [seed[3] for seed in kept], [seed[4] for seed in kept]

    def _novelties(self, points: Tensor, checked: Tensor) -> Tensor:
        """Return the `Candidate.novelty` of points (candidates, 1 + varied), as (candidates,)."""
        times, constants = self.coordinates(points)
        surface = self.family.broadcast
        effects = self.watched.effects
        found = evaluate_along(self.system, surface, effects, times, constants)
        usual = evaluate_along(self.system, surface, effects, times[None], checked[:, None]).nan_to_num()
        low, high = usual.aminmax(dim=0)
        outside = torch.maximum(found - high, low - found).clamp(min=0.0)
        width = high - low + _ROUNDING * usual.abs().amax(0) + TINY
        return (outside / width).nan_to_num(torch.inf).amax(1)


def feature_members(
    members: Members, family: Family, statements: list[Watched], checks: list[Member], rng: np.random.Generator
) -> Iterator[Member]:
    """Train and yield the members through the most novel candidates, taking the goals in turn."""
    checked = torch.stack([member.constants for member in checks])
    candidates = []
    for watched in statements:
        candidates += Search(members.model.system, family, checks[0].span, watched).candidates(checked, rng)

    count = 0
    for candidate in _in_turn(candidates):
        is_new = members.distance(checked, candidate.constants).min() > _ROUNDING
        if not is_new or count >= (_MOST_CHECKS if candidate.novelty > 1 else _LEAST_CHECKS):
            continue
        count += 1
        checked = torch.cat([checked, candidate.constants[None]])
        member = members(candidate.constants)
        yield member
        # A feature narrower than the family's error lies a little beside the place that the family gives for it.
        point = candidate.point[None]
        steps = candidate.steps[None]
        for _ in range(_CORRECTIONS if candidate.novelty > 1 else 0):
            steps = steps * _CORRECTION_STEPS
            point = candidate.search.climb(corrected(family, member), [candidate.goal], point, steps, rng)
            member = members(candidate.search.coordinates(point[0])[1])
            yield member


def _in_turn(candidates: list[Candidate]) -> list[Candidate]:
    """Order candidates by novelty, but those above 1 so that no goal has a second turn before all have had one."""
    turns: dict[tuple[Search, Goal], int] = {}
    keyed = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.novelty):
        goal = candidate.search, candidate.goal
        turns[goal] = turns.get(goal, 0) + 1
        keyed.append(((candidate.novelty <= 1, turns[goal]), candidate))
    return [candidate for _, candidate in sorted(keyed, key=lambda pair: pair[0])]


def _is_suspect(argument: Argument, values: Tensor) -> bool:
    """Whether an argument with these values on the grid varies enough to hide anything."""
    known = values[~values.isnan()]
    if not len(known):
        return False
    low = float(known.min())
    high = float(known.max())
    if argument.pulse is None:
        return low < high
    if argument.pulse.power:
        return low * high <= 0 or argument.pulse.power * abs(math.log(high / low)) > _WIDE / 4
    return high - low > _WIDE


def _subsets(suspects: list[int], terms: list[list[int]]) -> Iterator[tuple[int, ...]]:
    """Yield the sets of arguments that may act together: all of one term, any two, then more and more of one term."""
    yield from (tuple(term) for term in terms if len(term) > 2)
    yield from itertools.combinations(suspects, 2)
    for size in range(3, max(map(len, terms))):
        for term in terms:
            if size < len(term):
                yield from itertools.combinations(term, size)


def _scores(values: Tensor, sides: Tensor, zeros: Tensor) -> Tensor:
    """Return how well scaled `values` (..., arguments) meet goals, whose masks broadcast to them. Higher is better."""
    margins = torch.where(sides != 0, sides * values, torch.inf).amin(-1)
    misses = torch.where(zeros, values.abs(), 0.0).sum(-1)
    scores = torch.where(zeros.any(-1), _SIDE_WEIGHT * margins.clamp(max=0.0) - misses, margins)
    return scores.nan_to_num(-1e300, 1e300, -1e300)
