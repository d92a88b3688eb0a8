"""Growing the interpolant until its error holds on members that it was not built from, or is seen not to."""

import math

import numpy as np
import torch
from torch import Tensor

from symode.errors import Unsolvable
from symode.training.family.axes import HIGHEST_DEGREE
from symode.training.family.batch import Batch, suits_batches
from symode.training.family.checks import Checks, scatter, suspects
from symode.training.family.members import Members, relative
from symode.training.family.obstacles import rule_out_jump

# The limits: terms, windows trained in all members (the time), and values in all surpluses (the memory).
MOST_TERMS, _MOST_WINDOWS, _MOST_VALUES = 8000, 200_000, 20_000_000
# A round expands the terms within this factor of the most important one.
_ROUND = 3.0
# An error this many times the newest surpluses lies behind terms that vanish, by symmetry for one.
_HIDDEN = 100.0
# Before the interpolant is accepted, it meets this many new members where it looks weakest, and as many random ones.
_FRESH = 8
# Progress is reviewed at this many terms for each varied constant, and after each doubling.
_FIRST_REVIEW = 24
# An error that falls less than twofold over two doublings has stalled, unless it is above this: oscillations in the
# constants show no progress until there are two knots to a wave, and are given until a quarter of the most terms.
_UNRESOLVED = 1e-2
# Terms are added this many at a time; fewer than the least are trained as quickly one by one.
_BATCH, _LEAST_BATCH = 96, 4
# In units of the shared windows' tolerance, which each of the two may use up more than once.
_AGREEMENT = 5.0

_REMEDY = "narrow the ranges, shorten the span, raise tol, or use `symode sweep`"


class Refinement:
    def __init__(self, members: Members, checks: Checks, target: float, rng: np.random.Generator) -> None:
        self.members, self.checks, self.interpolant = members, checks, checks.interpolant
        self.target, self.rng = target, rng
        self._reviews = [math.inf, math.inf]
        self._next_review = _FIRST_REVIEW * len(self.interpolant.growth)

    def run(self) -> None:
        """Returns once the error on all checks, the newest included, is within the target; else raises Unsolvable."""
        interpolant = self.interpolant
        while not self._passes():
            errors, importance = self.checks.errors(), interpolant.importance * ~interpolant.expanded
            self.members.stage = f"training, {len(interpolant.terms):,} members, error {errors.max():.0e}"
            if len(interpolant.terms) >= self._next_review:
                self._review(errors)
            hidden = errors.max() > _HIDDEN * importance.sum()
            self._expand(~interpolant.expanded if hidden else importance > importance.max() / _ROUND)

    def _passes(self) -> bool:
        if not self.checks.errors().max() <= self.target:
            return False
        fresh = [*suspects(self.interpolant, _FRESH, self.rng), *scatter(self.interpolant.axes.box, _FRESH, self.rng)]
        self.checks.add([self.members(constants) for constants in fresh])
        return bool(self.checks.errors().max() <= self.target)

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
        if len(constants) >= _LEAST_BATCH and suits_batches(model, tolerance):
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
            raise self._giving_up("the solution varies with the constants in more detail than a family can hold")
        if self.members.windows > _MOST_WINDOWS or interpolant.surpluses.numel() > _MOST_VALUES:
            raise self._giving_up("the members together have more detail in time than a family can hold")

    def _review(self, errors: Tensor) -> None:
        interpolant, error = self.interpolant, float(errors.max())
        self._next_review = 2 * len(interpolant.terms)
        # Near a jump the error stays at about half of it, while a smooth family's falls ever faster.
        if error > self._reviews[-1] / 4 or error > _UNRESOLVED:
            nodes = interpolant.axes.nodes(interpolant.polynomials.degrees)
            worst = self.checks.members[int(errors.argmax())]
            rule_out_jump(self.members, interpolant.axes.box, worst, nodes, self.target)
        if error > self._reviews[-2] / 2 and (error < _UNRESOLVED or len(interpolant.terms) > MOST_TERMS / 4):
            raise self._giving_up("more members no longer lower the error")
        self._reviews.append(error)

    def _giving_up(self, reason: str) -> Unsolvable:
        worst = self.checks.members[int(self.checks.errors().argmax())]
        return Unsolvable(f"{reason}, which is worst at {self.members.name(worst.constants)}; {_REMEDY}")
