"""What no smooth function of the constants can follow: refused at once, or found by bisection."""

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.columns import tabulate
from symode.compiler.model import Model
from symode.errors import ProblemError, Unsolvable
from symode.networks.family import Box
from symode.training.family.axes import corners
from symode.training.family.checks import scatter
from symode.training.family.members import Member, Members, relative, resolving_times

MOST_VARIED = 4
# A change within this share of the box is beyond the highest degree, even at a face, where the knots are densest.
_ABRUPT = 2e-5
# Over this many halvings a smooth difference falls 16 times; one that has not even halved is a jump.
_HALVINGS = 4
_SWITCH_SAMPLES = 4096
_SWEEP = "or solve the members one by one with `symode sweep`"


def refuse_unsupported(model: Model) -> None:
    system = model.system
    if len(system.varied) > MOST_VARIED:
        message = f"a family can vary at most {MOST_VARIED} constants. Give this one a value, {_SWEEP}."
        raise ProblemError(message, system.varied[MOST_VARIED].place)
    for other in (*system.unknowns, *system.unknown_terms, *system.settings):
        raise ProblemError(f"a family cannot have unknowns or experiments. Remove this line, {_SWEEP}.", other.place)
    for event in system.events:
        for symbol in sp.Tuple(event.at or 0, event.every or 0).free_symbols:
            raise ProblemError(
                f"the time of this event depends on '{symbol}', which is varied, and a family cannot follow a jump that "
                f"moves. Give '{symbol}' a value, {_SWEEP}.",
                event.place,
            )


def rule_out_switches(model: Model, box: Box, rng: np.random.Generator) -> None:
    """Raise if the constants alone throw a switch inside the box, however thin the part that it cuts off."""
    symbols = [parameter.symbol for parameter in model.system.varied]
    # Just inside the corners, since a switch on a face of the box leaves the inside smooth.
    inside = box(torch.cat([corners(box), scatter(box, _SWITCH_SAMPLES, rng)])).clamp(1e-9, 1 - 1e-9)
    columns = dict(zip(symbols, box.constants(inside).T, strict=True))
    for switch in model.switches:
        if switch.argument.free_symbols <= columns.keys():
            values = tabulate([switch.argument], columns, inside[:, 0])[:, 0]
            modes = columns[switch.mode] = values.floor() if switch.staircase else (values > 0).to(values)
            if modes.min() < modes.max():
                raise Unsolvable(
                    f"the varied constants throw the switch in {switch.place}, so the solution is not smooth in them; "
                    "train a family on each side of it"
                )


def rule_out_jump(members: Members, box: Box, suspect: Member, nodes: Tensor, tol: float) -> None:
    """Raise if members change abruptly between the suspect and the nearest node that is not too near to tell."""
    distances = (box(nodes) - box(suspect.constants)).abs().amax(1)
    distances[distances < 2**_HALVINGS * _ABRUPT] = torch.inf
    ends, gaps = (suspect, members(nodes[distances.argmin()])), []
    sizes = torch.maximum(ends[0].sizes, ends[1].sizes)

    def gap(pair: tuple[Member, Member]) -> float:
        times = resolving_times(torch.cat([member.edges for member in pair]).unique())
        return float(relative(pair[0](times) - pair[1](times), sizes))

    while (box(ends[0].constants) - box(ends[1].constants)).abs().max() > _ABRUPT:
        between = members(box.constants((box(ends[0].constants) + box(ends[1].constants)) / 2))
        ends = max((ends[0], between), (between, ends[1]), key=gap)
        gaps.append(gap(ends))
    if gaps[-1] > max(2 * tol, gaps[-_HALVINGS:][0] / 2):
        raise Unsolvable(
            f"the solution changes abruptly near {members.name(ends[0].constants)} (a bifurcation, a separatrix, chaos "
            f"or a jump that moves); narrow the ranges to one side of that, shorten the span, {_SWEEP}"
        )
