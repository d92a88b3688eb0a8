"""Tests for what no smooth function of the constants can follow. Each raises Unsolvable if it finds its obstacle."""

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import evaluate
from symode.failures import Unsolvable
from symode.networks.family import Box
from symode.training.family.axes import HIGHEST_DEGREE, angles, at_angles, corners
from symode.training.family.checks import Checks, scatter
from symode.training.family.members import Member, Members, difference

# A change within this share of the box is beyond the highest degree, even at a face, where the knots are densest.
_ABRUPT = 2e-5
# Over this many halvings a smooth difference falls 16 times; one that has not even halved is a jump.
_HALVINGS = 4
# Switches are sampled at this many constants, this far inside the box: one on a face leaves the inside smooth.
_SWITCH_SAMPLES = 4096
_INSIDE = 1e-9
# A spike stands this many times above the tolerance, and above its surroundings.
_SPIKE = 10.0


def rule_out_switches(model: Model, box: Box, rng: np.random.Generator) -> None:
    """Raise if the constants alone throw a switch of the equations inside the box."""
    symbols = [parameter.symbol for parameter in model.system.varied]
    coordinates = box(torch.cat([corners(box), scatter(box, _SWITCH_SAMPLES, rng)])).clamp(_INSIDE, 1 - _INSIDE)
    columns = dict(zip(symbols, box.constants(coordinates).T, strict=True))
    for switch in model.switches:
        if switch.argument.free_symbols <= columns.keys():
            values = evaluate([switch.argument], columns)[:, 0]
            modes = values.floor() if switch.staircase else (values > 0).to(values)
            if modes.min() < modes.max():
                raise Unsolvable(failures.SWITCH_IN_BOX.format(place=switch.place))
            columns[switch.mode] = modes


def rule_out_chaos(members: Members, centre: Member, scales: Tensor) -> None:
    """Raise if the least of steps from the middle of the box already leads to another curve."""
    beside = members(members.box.constants(members.box(centre.constants) + _ABRUPT))
    if _too_steep(members, centre, beside, difference(centre, beside, scales)):
        raise _abrupt(members, centre)


def rule_out_jump(members: Members, first: Member, second: Member, scales: Tensor, tol: float) -> None:
    """Raise if bisection between two members, always into the half that changes more, finds an abrupt change."""
    changes = [difference(first, second, scales)]
    while members.distance(first.constants, second.constants) > _ABRUPT and changes[-1] > 2 * tol:
        between = members.between(first.constants, second.constants)
        in_first_half = difference(first, between, scales)
        in_second_half = difference(between, second, scales)
        if in_first_half > in_second_half:
            second = between
        else:
            first = between
        changes.append(max(in_first_half, in_second_half))
        if _too_steep(members, first, second, changes[-1]):
            raise _abrupt(members, first)
    if len(changes) > _HALVINGS and changes[-1] > max(2 * tol, changes[-1 - _HALVINGS] / 2):
        raise _abrupt(members, first)


def rule_out_spike(members: Members, checks: Checks, member: Member, tol: float) -> None:
    """Raise if the error on this check is far above `tol`, yet all but gone at the nearest knots that there can be."""
    error = float(checks.errors()[checks.members.index(member)])
    if error < _SPIKE * tol:
        return
    centre = angles(members.box, member.constants)
    for step in torch.eye(len(centre), dtype=centre.dtype) * (torch.pi / HIGHEST_DEGREE):
        beside = [members(at_angles(members.box, centre + side * step)) for side in (-1, 1)]
        checks.add(beside)
        errors = checks.errors()[[checks.members.index(each) for each in beside]]
        if errors.max() < error / _SPIKE:
            raise _abrupt(members, member)


def _too_steep(members: Members, first: Member, second: Member, change: float) -> bool:
    """Apply Bernstein's inequality: in each radian, a polynomial changes by at most its size times its degree."""
    turned = angles(members.box, first.constants) - angles(members.box, second.constants)
    return change > HIGHEST_DEGREE * float(turned.abs().sum())


def _abrupt(members: Members, member: Member) -> Unsolvable:
    return Unsolvable(failures.ABRUPT_CHANGE.format(member=members.name(member.constants)))
