"""Training a family from start to end: survey the box, refine, search for narrow features, and judge the outputs."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.family import Box, Family, Polynomials
from symode.networks.network import hold
from symode.norm import ErrorNorm
from symode.options import Options
from symode.training.arrays import to_numpy
from symode.training.empty_cells import OutputCheck
from symode.training.family.axes import choose_axes, corners, growth_of, middle
from symode.training.family.checks import Checks, nearly_vanishing, scatter
from symode.training.family.compression import compress
from symode.training.family.features import feature_members
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import Members, SharedNorm, constants_of, largest_scales
from symode.training.family.mesh import Mesh
from symode.training.family.obstacles import rule_out_chaos, rule_out_spike, rule_out_switches
from symode.training.family.outputs import check_outputs, error_ratio, highest_order
from symode.training.family.refinement import Refinement
from symode.training.family.resonance import rule_out_resonance
from symode.training.family.watched import watched_statements
from symode.training.family.zeros import CLOSEST
from symode.training.outcome import Budget, Trained

# The estimate is this many times the largest error on the checks, for the members between them.
_SAFETY = 2.0
# Shares of the tolerance. Interpolation and compression together stay below 1 / _SAFETY; the shared windows' error is
# far smaller, since derivatives in time amplify it.
_INTERPOLATION_SHARE = 0.25
_TOTAL_SHARE = 0.45
_WINDOWS_SHARE = 1e-3
# Compression may always change the family by this share of its error, which hardly shows.
_LEAST_COMPRESSION = 0.02
# What a window can hold in double precision.
_FINEST = 2e-13
# Random members that are checked from the start: this many, and as many again for each varied constant.
_FIRST_CHECKS = 16
_COMPRESSION_SAMPLES = 256
# For its outputs, a family is trained again to a tolerance no lower than this. It may then have this many members, or
# twice as many as before.
_LEAST_TOLERANCE = 1e-10
_AFFORDABLE_MEMBERS = 1000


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
    rng = np.random.default_rng(options.seed)
    trained = _train_variables(model, tol, budget, rng)
    if trained.failure is not None or not model.system.outputs:
        return trained

    checks = _check_outputs(model, trained, tol)
    ratio = error_ratio(checks, trained.error / _affordable_tolerance(model, trained, tol))
    if ratio > 1:
        tighter = _train_variables(model, trained.error / ratio / _SAFETY, budget, rng)
        if tighter.failure is None:
            trained = tighter
            checks = _check_outputs(model, trained, tol)
    notes = [
        f"the output {name} cannot be had to the tolerance in all members at all times (a pole, 0/0 or lost digits), "
        "so some of its cells are empty."
        for name in dict.fromkeys(name for check in checks for name in check.empty_cells())
    ]
    return replace(trained, notes=tuple(notes))


def _check_outputs(model: Model, trained: Trained, tol: float) -> list[OutputCheck]:
    """Sample the outputs at the middle and the corners of the box."""
    family = trained.network
    assert isinstance(family, Family)
    constants = torch.cat([middle(family.box)[None], corners(family.box)])
    return [check_outputs(model, family, row, tol) for row in to_numpy(constants)]


def _affordable_tolerance(model: Model, trained: Trained, tol: float) -> float:
    """Return the lowest tolerance worth training to. The degree in each constant grows with the count of digits."""
    assert isinstance(trained.findings, FamilyFindings)
    growth = max(_AFFORDABLE_MEMBERS / trained.findings.members, 2.0) ** (1 / len(model.system.varied))
    return float(max(tol**growth, min(_LEAST_TOLERANCE, tol)))


def _train_variables(model: Model, tol: float, budget: Budget, rng: np.random.Generator) -> Trained:
    """Train a family whose variables meet `tol`, whatever its outputs do."""
    members = Members(model, tol, budget)
    with torch.inference_mode():
        try:
            checks = _survey(members, tol, rng)
        except Unsolvable as obstacle:
            return _nothing(model, members.box, obstacle.failure)
        return _train(members, checks, tol, rng)


def _survey(members: Members, tol: float, rng: np.random.Generator) -> Checks:
    """Lay out the box, and return the first checks with an interpolant of one term."""
    box = members.box
    varied = len(box.low)
    rule_out_switches(members.model, box, rng)
    # Corners come early, as they are the likeliest to fail.
    sample = [members(middle(box)), *map(members, corners(box))]
    rule_out_chaos(members, sample[0], largest_scales(sample))

    axes = choose_axes(members, tol)
    sample += members.several(scatter(axes.box, _FIRST_CHECKS * (1 + varied), rng))
    tolerance = max(_WINDOWS_SHARE * tol, _FINEST)
    checks = Checks(Interpolant(axes, growth_of(axes, sample), SharedNorm(sample), members(axes.knots[0]), tolerance))
    checks.add([*sample, *map(members, nearly_vanishing(axes, 2**varied, rng))])
    return checks


def _train(members: Members, checks: Checks, tol: float, rng: np.random.Generator) -> Trained:
    """Refine the interpolant of the `checks` until its variables meet `tol`, and judge the network made from it."""
    family, failure = _refine(members, checks, tol, rng)
    error = _SAFETY * checks.error_of(family)
    if failure is None and not error <= tol:
        failure = failures.IMPRECISE_FAMILY
    if failure and error <= tol:
        # The checks say little of a family that has not passed them: its worst member may lie anywhere between them.
        error = math.inf
    system = members.model.system
    if failure is None and system.outputs:
        hold(family, errors=_SAFETY * checks.derivative_errors(family, highest_order(system)))
    return Trained(
        family,
        checks.members[0].span,
        error,
        failure,
        parameters=to_numpy(checks.members[0].constants),
        windows=len(family.modes.starts),
        findings=FamilyFindings(len(checks.interpolant.terms), len(checks.members), family.mixing.shape[1]),
        norm=ErrorNorm.covering([member.norm for member in checks.members]),
    )


def _refine(members: Members, checks: Checks, tol: float, rng: np.random.Generator) -> tuple[Family, Failure | None]:
    """Add members until the family passes its checks, those at its narrow features too. Return it, and any failure."""
    refinement = Refinement(members, checks, _INTERPOLATION_SHARE * tol, rng)
    statements = watched_statements(members.model)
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
        rule_out_resonance(members, checks)
    except Unsolvable as obstacle:
        return _network(checks, tol, rng), obstacle.failure
    if refinement.near_zero is not None:
        return family, failures.THROUGH_ZERO.format(member=members.name(refinement.near_zero), share=CLOSEST)
    return family, None


def _network(checks: Checks, tol: float, rng: np.random.Generator) -> Family:
    """Compress the interpolant as it stands, by as much as interpolation has left of the tolerance."""
    axes = checks.interpolant.axes
    samples = [
        constants_of(checks.members),
        scatter(axes.box, _COMPRESSION_SAMPLES, rng),
        nearly_vanishing(axes, _COMPRESSION_SAMPLES // 4, rng),
    ]
    error = float(checks.errors().max())
    allowed = max(_TOTAL_SHARE * tol - error, _LEAST_COMPRESSION * min(error, 1.0))
    return compress(checks.interpolant, torch.cat(samples), allowed, rng)


def _nothing(model: Model, box: Box, failure: Failure) -> Trained:
    """Return the result where there is nothing to interpolate yet: a family without values."""
    variables = len(model.orders)
    mesh = Mesh(box.low.new_tensor(model.system.span))
    modes = mesh.network(box.low.new_full((1, len(mesh.nodes), variables), torch.nan))
    origin = torch.zeros_like(box.low)[None]
    growth = box.low.new_zeros(2 * len(box.low), variables)
    family = Family(box, Polynomials(origin, origin.long()), box.low.new_ones(1, 1), growth, modes)
    start = model.system.span[0]
    return Trained(family, (start, start), failure=failure, parameters=to_numpy(middle(box)))
