"""Families (`vary:`): train members on the physics, interpolate between them, and judge the result on others.

`axes` places them in the box, `members` trains them alone and `batch` together, `mesh` moves them onto shared windows,
`interpolant` combines them, `refinement` adds more until `checks` pass, beside any `zeros` too, or one of the
`obstacles` is met, and `compression` makes the network.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.family import Box, Family, Polynomials
from symode.options import Options
from symode.training.arrays import to_numpy
from symode.training.family.axes import choose_axes, corners, growth_of, middle
from symode.training.family.checks import Checks, faint, scatter
from symode.training.family.compression import compress
from symode.training.family.features import feature_members
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import Members, constants_of, largest
from symode.training.family.mesh import Mesh
from symode.training.family.obstacles import rule_out_chaos, rule_out_spike, rule_out_switches
from symode.training.family.refinement import Refinement
from symode.training.family.watched import watched_statements
from symode.training.family.zeros import CLOSEST
from symode.training.outcome import Budget, Trained

# The estimate is this many times the largest error on the checks, for the members between them.
_SAFETY = 2.0
# Shares of the tolerance. Interpolation and compression together stay below 1 / _SAFETY; the shared windows' error is
# far smaller, since derivatives in time amplify it.
_INTERPOLATION, _TOGETHER, _WINDOWS = 0.25, 0.45, 1e-3
_FAINT = 0.02
# What a window can hold in double precision.
_FINEST = 2e-13
# Random members that are checked from the start: this many, and as many again for each varied constant.
_CHECKS = 16
_COMPRESSION_SAMPLES = 256


@dataclass(frozen=True)
class FamilyFindings:
    """The counts of the members that were interpolated, of those that judged the result, and of its modes in time."""

    members: int
    checks: int
    modes: int

    def report_entries(self) -> Mapping[str, object]:
        return {"family": asdict(self)}


def train_family(model: Model, options: Options, tol: float, budget: Budget) -> Trained:
    """Train one network for all values of the varied constants, and estimate its error on the worst member."""
    members = Members(model, tol, budget)
    rng = np.random.default_rng(options.seed)
    centre = to_numpy(middle(members.box))
    with torch.inference_mode():
        try:
            checks = _survey(members, members.box, tol, rng)
        except Unsolvable as obstacle:
            start = model.system.span[0]
            return Trained(_nothing(model, members.box), (start, start), failure=obstacle.failure, parameters=centre)
        family, failure = _refine(members, checks, tol, rng)
        error = _SAFETY * checks.error_of(family)

    if failure is None and not error <= tol:
        failure = failures.IMPRECISE_FAMILY
    if failure and error <= tol:
        # The checks say little of a family that has not passed them: its worst member may lie anywhere between them.
        error = math.inf
    return Trained(
        family,
        checks.members[0].span,
        error,
        failure,
        parameters=centre,
        windows=len(family.modes.starts),
        findings=FamilyFindings(len(checks.interpolant.terms), len(checks.members), family.mixing.shape[1]),
    )


def _refine(members: Members, checks: Checks, tol: float, rng: np.random.Generator) -> tuple[Family, Failure | None]:
    """Add members until the family passes its checks, those at its narrow features too. Return it, or say why not."""
    refinement = Refinement(members, checks, _INTERPOLATION * tol, rng)
    statements = watched_statements(members.model.system)
    try:
        while True:
            refinement.run()
            family = _network(checks, tol, rng)
            for member in feature_members(members, family, statements, checks.members, rng):
                checks.add([member])
                if not refinement.holds():
                    rule_out_spike(members, checks, member, tol)
                    break
            if refinement.holds():
                break
    except Unsolvable as obstacle:
        return _network(checks, tol, rng), obstacle.failure
    if refinement.near_zero is not None:
        return family, failures.THROUGH_ZERO.format(member=members.name(refinement.near_zero), share=CLOSEST)
    return family, None


def _network(checks: Checks, tol: float, rng: np.random.Generator) -> Family:
    """Compress the interpolant as it stands."""
    axes = checks.interpolant.axes
    samples = scatter(axes.box, _COMPRESSION_SAMPLES, rng), faint(axes, _COMPRESSION_SAMPLES // 4, rng)
    reached = float(checks.errors().max())
    # Compression gets what interpolation has left of the tolerance; after a failure, a change that hardly shows.
    allowed = max(_TOGETHER * tol - reached, _FAINT * min(reached, 1.0))
    return compress(checks.interpolant, torch.cat([constants_of(checks.members), *samples]), allowed, rng)


def _survey(members: Members, box: Box, tol: float, rng: np.random.Generator) -> Checks:
    """The first checks, and an interpolant of one term. Corners come early, as they are the likeliest to fail."""
    rule_out_switches(members.model, box, rng)
    centre, outer = members(middle(box)), [members(constants) for constants in corners(box)]
    rule_out_chaos(members, centre, largest([centre, *outer]))
    axes = choose_axes(members, tol)
    sample = [centre, *outer, *map(members, scatter(axes.box, _CHECKS * (1 + len(box.low)), rng))]
    special = faint(axes, 2 ** len(box.low), rng)
    first = members(axes.knots[0])
    checks = Checks(Interpolant(axes, growth_of(axes, sample), first, max(_WINDOWS * tol, _FINEST)))
    checks.add([*sample, *map(members, special)])
    return checks


def _nothing(model: Model, box: Box) -> Family:
    """The result where there is nothing to interpolate yet: no values."""
    unknown: Tensor = box.low.new_full((1, 1, len(model.orders)), torch.nan)
    mesh, origin = Mesh(box.low.new_tensor(model.system.span)), torch.zeros_like(box.low)[None]
    modes = mesh.network(unknown.expand(1, len(mesh.nodes), -1))
    growth = box.low.new_zeros(2 * len(box.low), len(model.orders))
    return Family(box, Polynomials(origin, origin.long()), box.low.new_ones(1, 1), growth, modes)
