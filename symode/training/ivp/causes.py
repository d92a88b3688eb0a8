"""Why a march cannot go on, in the user's terms."""

import numpy as np

from symode import failures
from symode.failures import Failure
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme

# A variable blows up if it has grown by the first factor within the second times the length of the last window.
_POLE_GROWTH = 1.3
_POLE_DISTANCE = 1e6
# Where the whole march is no longer than that, it must have grown by this factor since its first window.
_GROWTH_FROM_START = 20.0
# Squares overflow past this.
_HUGE = 1e150


def moment(scheme: Scheme, time: float) -> str:
    """Write a time as messages show it: "t = 1.5". Far from zero, it gets the digits that place it in the span."""
    system = scheme.model.system
    further = int(np.log10(max(abs(time) / np.ptp(system.span), 1.0)))
    return f"{system.time} = {time:.{6 + further}g}"


def stalled(scheme: Scheme, piecewise: PiecewiseSolution | None, time: float, in_domain: bool) -> Failure:
    """Say why no window can follow `piecewise`. `in_domain` is whether the equations have values just ahead."""
    if piecewise is not None:
        far = np.abs(piecewise.edges[1:] - time) > _POLE_DISTANCE * abs(piecewise.edges[-1] - piecewise.edges[-2])
        values = np.abs(to_numpy(piecewise.jets)[..., scheme.values])
        before = values[: max(1, np.count_nonzero(far))].max((0, 1))
        latest = values[-1, -1]
        growth = np.where(latest > _HUGE, np.inf, latest / np.maximum(before, np.finfo(float).tiny))
        for pool in scheme.pools:
            growth[pool] = 0.0
        if growth.max() > (_POLE_GROWTH if far.any() else _GROWTH_FROM_START):
            name = scheme.model.system.variables[int(growth.argmax())]
            return failures.BLOWS_UP.format(name=name, moment=moment(scheme, time))
    if not in_domain:
        return failures.LEAVES_DOMAIN.format(moment=moment(scheme, time))
    return singular(scheme, time)


def singular(scheme: Scheme, time: float) -> Failure:
    """Return the failure for equations that are singular at this time."""
    return failures.SINGULAR.format(moment=moment(scheme, time))
