"""Growing the interpolant until its error holds on members that it was not built from, or is seen not to."""

import math

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.failures import Failure, Unsolvable
from symode.training.family.axes import HIGHEST_DEGREE
from symode.training.family.batch import Batch, suits_batches
from symode.training.family.checks import Checks, around, suspects
from symode.training.family.members import Members, largest, relative
from symode.training.family.obstacles import rule_out_jump
from symode.training.family.zeros import beside_zeros

# The limits: terms, windows trained in all members (the time), and values in all surpluses (the memory).
MOST_TERMS, _MOST_WINDOWS, _MOST_VALUES = 25_000, 200_000, 20_000_000
# A round expands the terms within this factor of the most important one.
_ROUND = 3.0
# An error this many times the newest surpluses lies behind terms that vanish, by symmetry for one.
_HIDDEN = 100.0
# New checks come this many at a time, and this many times from around the worst so far.
_FRESH, _CLIMBS = 4, 3
# Progress is reviewed at this many terms for each varied constant, and after each doubling.
_FIRST_REVIEW = 24
# An error that falls less than twofold over two doublings has stalled, unless it is above this: oscillations in the
# constants show no progress until there are two knots to a wave, and are given this many terms.
_UNRESOLVED, _PATIENCE = 1e-2, 2000
# An error this large is worth a search for a jump even at the first review.
_LOST = 0.5
# Shared windows this many times any member's own show detail that moves. The error then falls at a steady rate, and
# must be on course to meet the target within this many doublings.
_CROWDED, _DOUBLINGS = 8, 3
# Terms are added this many at a time; fewer than the least are trained as quickly one by one.
_BATCH, _LEAST_BATCH = 96, 4
# In units of the shared windows' tolerance, which each of the two may use up more than once.
_AGREEMENT = 5.0


class Refinement:
    def __init__(self, members: Members, checks: Checks, target: float, rng: np.random.Generator) -> None:
        self.members, self.checks, self.interpolant = members, checks, checks.interpolant
        self.target, self.rng = target, rng
        # The constants of a check beside a zero that the knots do not follow, if there is one.
        self.near_zero: Tensor | None = None
        self._reviews = [math.inf, math.inf]
        self._next_review = _FIRST_REVIEW * len(members.box.low)

    def run(self) -> None:
        """Returns once the error on all checks, the newest included, is within the target; else raises Unsolvable."""
        interpolant = self.interpolant
        while not self._passes():
            errors, importance = self.checks.errors(), interpolant.importance.masked_fill(interpolant.expanded, 0.0)
            self.members.stage = f"training, {len(interpolant.terms):,} members, error {errors.max():.0e}"
            if len(interpolant.terms) >= self._next_review:
                self._review(float(errors.max()))
            hidden = errors.max() > _HIDDEN * importance.sum()
            self._expand(~interpolant.expanded if hidden else importance >= importance.max() / _ROUND)

    def holds(self) -> bool:
        """Whether the error is within the target on all checks so far."""
        return bool(self.checks.errors().max() <= self.target)

    def _passes(self) -> bool:
        """Whether the error holds on the checks so far, and then on new ones that are sought where it is largest."""
        checks, interpolant, rng = self.checks, self.interpolant, self.rng
        for search in range(1 + _CLIMBS):
            if not self.holds():
                return False
            if search:
                fresh = around(interpolant, checks.worst(), _FRESH, rng)
            else:
                faint = beside_zeros(interpolant, rng)[: 2 * _FRESH]
                fresh = torch.cat([suspects(interpolant, 2 * _FRESH, rng), faint])
                self.near_zero = faint[0] if len(faint) else self.near_zero
            checks.add([self.members(constants) for constants in fresh])
        return self.holds()

    def _expand(self, chosen: Tensor) -> None:
        interpolant, known = self.interpolant, len(chosen)
        terms = interpolant.successors(chosen)
        for first in range(0, len(terms), _BATCH):
            batch = terms[first : first + _BATCH]
            self._keep_within_limits(max(map(max, batch)))
            interpolant.extend(batch, self._train(interpolant.axes.nodes(torch.tensor(batch))))
        interpolant.expanded[:known] |= chosen

    def _train(self, constants: Tensor) -> Tensor:
        """The members at the nodes of the shared windows: together where that gives what one of them gives alone."""
        interpolant, model, tolerance = self.interpolant, self.members.model, self.interpolant.tolerance
        if len(constants) >= _LEAST_BATCH and suits_batches(model):
            alone = self.members(constants[-1])
            interpolant.hold([alone])
            values = Batch(model, constants, interpolant.mesh, interpolant(constants), tolerance).train(
                self.members.budget
            )
            if (
                values is not None
                and relative(values[-1] - interpolant.sample([alone]), alone.sizes) <= _AGREEMENT * tolerance
            ):
                return values
        members = [self.members(node) for node in constants]
        interpolant.hold(members)
        return interpolant.sample(members)

    def _keep_within_limits(self, degree: int) -> None:
        interpolant = self.interpolant
        if degree > HIGHEST_DEGREE or len(interpolant.terms) >= MOST_TERMS:
            raise self._giving_up(failures.DETAIL_IN_CONSTANTS)
        if self.members.windows > _MOST_WINDOWS or interpolant.surpluses.numel() > _MOST_VALUES:
            raise self._giving_up(failures.DETAIL_IN_TIME)

    def _review(self, error: float) -> None:
        """Raise if more members are not going to help."""
        interpolant, members, (*_, earlier, previous) = self.interpolant, self.members, self._reviews
        self._next_review = 2 * len(interpolant.terms)
        self._reviews.append(error)
        # Near a jump the error stays at about half of it, while a smooth family's falls ever faster.
        if error > min(previous / 4, _LOST):
            worst, nodes = self.checks.worst(), interpolant.axes.nodes(interpolant.polynomials.degrees)
            nearest = members(nodes[members.distance(nodes, worst.constants).argmin()])
            for pair in (self.checks.steepest(), (worst, nearest)):
                rule_out_jump(members, *pair, largest(self.checks.members), self.target)
        if error > earlier / 2 and (error < _UNRESOLVED or len(interpolant.terms) > _PATIENCE):
            raise self._giving_up(failures.FAMILY_STALLS)
        crowded = len(interpolant.mesh.edges) > _CROWDED * max(len(member.edges) for member in self.checks.members)
        if crowded and error * (error / previous) ** _DOUBLINGS > self.target:
            raise self._giving_up(failures.MOVING_FEATURE)

    def _giving_up(self, reason: Failure) -> Unsolvable:
        return Unsolvable(reason.format(member=self.members.name(self.checks.worst().constants)))
