"""Growing the interpolant until its error holds on members that it was not built from, or is seen not to."""

import math

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.failures import Failure, Unsolvable
from symode.training.arrays import to_numpy
from symode.training.family.axes import HIGHEST_DEGREE
from symode.training.family.checks import Checks, around, suspects
from symode.training.family.members import Members, largest_scales
from symode.training.family.obstacles import rule_out_jump
from symode.training.family.zeros import beside_zeros

# The limits: terms, windows trained in all members (the time), and values in all surpluses (the memory).
MOST_TERMS = 25_000
_MOST_WINDOWS = 200_000
_MOST_VALUES = 20_000_000
# A round expands the terms within this factor of the most important one.
_ROUND_FACTOR = 3.0
# An error this many times the newest surpluses lies behind terms that vanish, by symmetry for one.
_HIDDEN_FACTOR = 100.0
# Once the error seems to hold, this many suspects are checked, and then this often so many around the worst check.
_SUSPECTS = 8
_CLIMBS = 3
_CHECKS_PER_CLIMB = 4
# Progress is reviewed at this many terms for each varied constant, and after each doubling.
_FIRST_REVIEW = 24
# An error that falls less than twofold over two doublings has stalled, unless it is above this: oscillations in the
# constants show no progress until there are two knots to a wave, and are given this many terms.
_UNRESOLVED_ERROR = 1e-2
_PATIENT_TERMS = 2000
# An error this large is worth a search for a jump even at the first review.
_LARGE_ERROR = 0.5
# Shared windows this many times any member's own show detail that moves. The error then falls at a steady rate, and
# must be on course to meet the target within this many doublings.
_CROWDED = 8
_DOUBLINGS = 3
# Terms are added this many at a time.
_BATCH = 384


class Refinement:
    """Adds members to the interpolant of the `checks` until its error on them is within `target`."""

    def __init__(self, members: Members, checks: Checks, target: float, rng: np.random.Generator) -> None:
        self.members = members
        self.checks = checks
        self.interpolant = checks.interpolant
        self.target = target
        self.rng = rng
        # The constants of a check beside a zero that the knots do not follow, if there is one.
        self.near_zero: Tensor | None = None
        self._reviewed_errors = [math.inf, math.inf]
        self._next_review = _FIRST_REVIEW * len(members.box.low)

    def run(self) -> None:
        """Refine until the error on all checks, the newest included, is within the target; or raise Unsolvable."""
        interpolant = self.interpolant
        while not self._passes_new_checks():
            error = float(self.checks.errors().max())
            self.members.stage = f"training, {len(interpolant.terms):,} members, error {error:.0e}"
            if len(interpolant.terms) >= self._next_review:
                self._review(error)
            importance = interpolant.importance.masked_fill(interpolant.expanded, 0.0)
            if error > _HIDDEN_FACTOR * importance.sum():
                self._expand(~interpolant.expanded)
            else:
                self._expand(importance >= importance.max() / _ROUND_FACTOR)

    def holds(self) -> bool:
        """Tell whether the error is within the target on all checks so far."""
        return bool(self.checks.errors().max() <= self.target)

    def _passes_new_checks(self) -> bool:
        """Tell whether the error holds on the checks so far, and then on new ones sought where it is largest."""
        if not self.holds():
            return False
        near_zeros = beside_zeros(self.interpolant, self.rng)[:_SUSPECTS]
        if len(near_zeros):
            self.near_zero = near_zeros[0]
        self._check(torch.cat([suspects(self.interpolant, _SUSPECTS, self.rng), near_zeros]))
        for _ in range(_CLIMBS):
            if not self.holds():
                return False
            self._check(around(self.interpolant, self.checks.worst(), _CHECKS_PER_CLIMB, self.rng))
        return self.holds()

    def _check(self, constants: Tensor) -> None:
        self.checks.add(self.members.several(constants))

    def _expand(self, chosen: Tensor) -> None:
        """Add the terms one degree above the `chosen` (terms,)."""
        interpolant = self.interpolant
        terms = interpolant.successors(chosen)
        for first in range(0, len(terms), _BATCH):
            batch = terms[first : first + _BATCH]
            degrees = torch.tensor(batch)
            self._keep_within_limits(int(degrees.max()))
            interpolant.extend(batch, self._train(interpolant.axes.nodes(degrees)))
        interpolant.expanded[: len(chosen)] |= chosen

    def _train(self, constants: Tensor) -> Tensor:
        """Train members, together if possible, and return them at the shared nodes: (members, nodes, variables)."""
        model = self.members.model
        parts = self.members.batch(to_numpy(constants))
        is_left = np.concatenate([np.isinf(part.errors) for part in parts] or [np.ones(len(constants), bool)])
        # The last has the highest degree. Trained alone, it also shows where the shared windows must be split.
        is_left[-1] = True
        alone = [self.members(row) for row in constants[is_left]]
        self.interpolant.refine_mesh_for(alone)

        nodes = self.interpolant.mesh.nodes
        values = nodes.new_empty(len(constants), len(nodes), len(model.orders))
        for part in parts:
            values[part.rows] = torch.from_numpy(part.jets(to_numpy(nodes), model.layout.values))
        values[is_left] = self.interpolant.sample(alone)
        return values

    def _keep_within_limits(self, degree: int) -> None:
        interpolant = self.interpolant
        if degree > HIGHEST_DEGREE or len(interpolant.terms) >= MOST_TERMS:
            raise self._giving_up(failures.DETAIL_IN_CONSTANTS)
        if self.members.windows > _MOST_WINDOWS or interpolant.surpluses.numel() > _MOST_VALUES:
            raise self._giving_up(failures.DETAIL_IN_TIME)

    def _review(self, error: float) -> None:
        """Raise if the error has fallen in a way that shows that more members will not help."""
        interpolant = self.interpolant
        before_last, last = self._reviewed_errors[-2:]
        self._reviewed_errors.append(error)
        self._next_review = 2 * len(interpolant.terms)

        # Near a jump the error stays at about half of it, while a smooth family's falls ever faster.
        if error > min(last / 4, _LARGE_ERROR):
            self._seek_jump()
        out_of_patience = error < _UNRESOLVED_ERROR or len(interpolant.terms) > _PATIENT_TERMS
        if error > before_last / 2 and out_of_patience:
            raise self._giving_up(failures.FAMILY_STALLS)
        crowded = len(interpolant.mesh.edges) > _CROWDED * max(len(member.edges) for member in self.checks.members)
        if crowded and error * (error / last) ** _DOUBLINGS > self.target:
            raise self._giving_up(failures.MOVING_FEATURE)

    def _seek_jump(self) -> None:
        """Bisect between the two checks that differ most steeply, and between the worst and its nearest node."""
        worst = self.checks.worst()
        nodes = self.interpolant.axes.nodes(self.interpolant.polynomials.degrees)
        nearest = self.members(nodes[self.members.distance(nodes, worst.constants).argmin()])
        scales = largest_scales(self.checks.members)
        rule_out_jump(self.members, *self.checks.steepest(), scales, self.target)
        rule_out_jump(self.members, worst, nearest, scales, self.target)

    def _giving_up(self, reason: Failure) -> Unsolvable:
        return Unsolvable(reason.format(member=self.members.name(self.checks.worst().constants)))
