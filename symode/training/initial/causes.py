"""Why a march cannot go on, in the user's terms."""

import numpy as np

from symode.training.chains.collocation import Chain, Collocation, host

_ADVICE = "end the span before that, or check the equations and their signs"
# A pole has left the values this factor behind that it had when it was this many last windows away.
_POLE_GROWTH, _POLE_DISTANCE = 1.3, 1e6
# Squares overflow past this.
_HUGE = 1e150

SENSITIVE = (
    "the solution is so sensitive (chaotic or unstable) that errors grow past the tolerance even at the limit of "
    "double precision; shorten the span or raise tol"
)
IMPRECISE = "the tolerance is beyond what double precision gives for this problem; raise tol"
BRANCHING = (
    "the solution is not unique: the equations are singular or take a root of zero at the start, and other solutions "
    "branch off there; start a little away from that point"
)


def too_many_windows(limit: int) -> str:
    return f"the solution has more detail than the limit of {limit:,} windows can hold; shorten the span"


def moment(grid: Collocation, time: float) -> str:
    return f"{grid.model.system.time} = {time:.6g}"


def stalled(grid: Collocation, chain: Chain | None, time: float, in_domain: bool) -> str:
    """Why no window, however short, can follow `chain`. `in_domain` is whether the equations have values just ahead."""
    if chain is not None:
        far = np.abs(chain.edges[1:] - time) > _POLE_DISTANCE * abs(chain.edges[-1] - chain.edges[-2])
        values = np.abs(host(chain.jets)[..., grid.values])
        before, latest = values[: max(1, np.count_nonzero(far))].max((0, 1)), values[-1, -1]
        growth = np.where(latest > _HUGE, np.inf, latest / np.maximum(before, np.finfo(float).tiny))
        if growth.max() > _POLE_GROWTH:
            return f"{grid.model.system.variables[int(growth.argmax())]} blows up near {moment(grid, time)}; {_ADVICE}"
    if not in_domain:
        return f"the solution leaves the domain of a function in the equations at {moment(grid, time)}; {_ADVICE}"
    return singular(grid, time)


def singular(grid: Collocation, time: float) -> str:
    return f"the equations are singular at {moment(grid, time)}, and no single solution continues past it; {_ADVICE}"
