"""The reference for initial-value problems: choose a method, then tighten it until two solves agree."""

import heapq
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from symode.compiler.model import Model
from symode.compiler.passes.delays import varying_lags
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.start import initial_point
from symode.failures import Unsolvable
from symode.norm import ErrorNorm
from symode.reference.breakpoints import StatePulses, breakpoints
from symode.reference.divergence import first_divergence, restarts_after
from symode.reference.events import Events
from symode.reference.growth import damps_growth
from symode.reference.informed import informed, informed_solve
from symode.reference.marching import SPARSE, Incomplete, Integration, Stiff, march
from symode.reference.pairs import difference_of, lone_reference, paired_reference
from symode.reference.quick import quick_references
from symode.reference.result import AIM, UNRELATED, GaveUp, Guess, Reference
from symode.reference.scales import (
    PURELY_RELATIVE,
    decayed_states,
    initial_scales,
)
from symode.reference.trajectory import Trajectory
from symode.reference.work import WorkLimit
from symode.system.records import Array

# The relative tolerances of successive solves. SciPy's constructors take none below the last.
_RTOLS = (2.5e-14 * 30.0 ** np.arange(6))[::-1]
# DOP853 can go one further, at which its error is mostly rounding.
_LEAST_RTOL = _RTOLS[-1] / 30
# The first solve asks for this fraction of `tol`, which on most problems makes the second one the last.
_FIRST = 1e-3
# A tighter solve that takes this many times the steps of the last is fighting rounding error.
_MORE_STEPS = 10
# Solves that are still unrelated at this relative tolerance are chaotic or unstable, past all tightening.
_HOPELESS = 1e-12
# Damped growth is looked for in so many of the longest steps.
_EXAMINED_STEPS = 200


@dataclass(frozen=True)
class _Result:
    """A reference, with its finest solve and the settings of that."""

    reference: Reference
    trajectory: Trajectory
    integration: Integration


def solve_initial(
    model: Model,
    parameters: Array,
    tol: float,
    work: WorkLimit,
    guess: Guess | None,
    norm: ErrorNorm | None,
    times: Array | None,
) -> Iterator[Reference]:
    """Yield a reference and then, for a caller whom it does not satisfy, more careful ones.

    Each of those mends one way in which the reference may be at fault: it stepped over something, it lost the digits
    of a small state that mattered later, or its tolerance was too loose for a sensitive problem.

    For a caller who names the `times` of a comparison, quick solves come first, and lone ones among them.
    """
    dynamics = dynamics_of(model)
    origin = initial_point(model, parameters)
    events = Events(dynamics, parameters)
    integration = Integration(
        events=events,
        origin=origin,
        breakpoints=breakpoints(dynamics, parameters),
        scales=initial_scales(events, origin),
        work=work,
    )
    offers_lone = times is not None
    if times is not None:
        with suppress(GaveUp, Unsolvable):
            for quick in quick_references(integration, guess, times, tol, norm):
                yield quick
                # After one solve has differed, another that agrees is not enough.
                offers_lone = False
    best = None
    for result in _solves(integration, tol, norm, offers_lone):
        yield result.reference
        if not result.reference.is_lone:
            best = result
    if best is None:
        return

    start = float(origin[model.layout.time])
    examined = 0.0
    while guess and best.reference.accuracy <= tol:
        time = first_divergence(best.reference, guess, start, tol)
        if time is None or abs(time - start) <= examined:
            break
        examined = abs(time - start)
        restarts = np.union1d(integration.breakpoints, restarts_after(time, start, model.system.span))
        integration = replace(integration, breakpoints=restarts)
        closer = _last(_solves(integration, tol, norm))
        if closer is None or difference_of(best.trajectory, closer.trajectory, norm, tol)[0] <= tol:
            break
        best = closer
        yield best.reference

    relative = _relative_where_decayed(best.integration, best.trajectory)
    rescaled = relative and _last(_solves(relative, tol, norm))
    if rescaled and rescaled.reference.accuracy <= max(tol, best.reference.accuracy):
        best = rescaled
        yield best.reference

    if best.reference.accuracy > tol and best.integration.method == "DOP853":
        tightest = replace(best.integration, rtol=_LEAST_RTOL)
        fine = march(tightest, _step_limit(best.trajectory))
        yield paired_reference(best.trajectory, best.integration, fine, tol, norm)


def _last(results: Iterator[_Result]) -> _Result | None:
    return next(iter(deque(results, maxlen=1)), None)


def _solves(
    integration: Integration, tol: float, norm: ErrorNorm | None, offers_lone: bool = False
) -> Iterator[_Result]:
    """Yield ever better results of DOP853 or, if the problem is stiff, of implicit methods."""
    with suppress(Stiff):
        yield from _tighten(replace(integration, method="DOP853"), tol, norm, offers_lone)
        return
    # LSODA is much the faster, but Radau is the more robust and takes a sparse Jacobian.
    lsoda = None
    # LSODA cannot repeat a step, as a delay that varies may need.
    if len(integration.scales) <= SPARSE and not varying_lags(integration.events.dynamics.model.system):
        for lsoda in _tighten(replace(integration, method="LSODA"), tol, norm):
            yield lsoda
    if lsoda and lsoda.reference.accuracy <= tol:
        return
    for radau in _tighten(replace(integration, method="Radau"), tol, norm):
        # Where LSODA's solves differ, Radau's may agree only because it damps what makes the problem sensitive.
        if not lsoda or (radau.reference.accuracy < lsoda.reference.accuracy and not _steps_over_growth(radau)):
            yield radau


def _steps_over_growth(result: _Result) -> bool:
    """Say whether an implicit method has damped a growing mode in its longest steps."""
    longest = heapq.nlargest(_EXAMINED_STEPS, result.trajectory.steps, key=lambda step: step.high - step.low)
    points = np.array([step.point for step in longest]).T
    lengths = np.array([step.high - step.low for step in longest])
    return damps_growth(result.trajectory.dynamics, points, result.integration.scales, lengths, lengths)


def _tighten(
    integration: Integration, tol: float, norm: ErrorNorm | None, offers_lone: bool = False
) -> Iterator[_Result]:
    """Solve at ever tighter tolerances until two solves agree. Yields each pair within `tol`, and the last.

    With `offers_lone`, the first solve is yielded too, and is as tight as the second would be otherwise.
    """
    first = min(int((tol * _FIRST < _RTOLS).sum()) + offers_lone, len(_RTOLS) - 2)
    pulses = StatePulses(integration.events.dynamics)
    fixed = integration.breakpoints
    result = None
    offered = None
    try:
        coarse, settings = informed_solve(replace(integration, rtol=_RTOLS[first]), march, pulses, norm)
        if offers_lone:
            yield _Result(lone_reference(coarse, settings, norm), coarse, settings)
        for rtol in _RTOLS[first + 1 :]:
            tighter = replace(settings, rtol=rtol)
            fine = march(tighter, _step_limit(coarse))
            result = _Result(paired_reference(coarse, settings, fine, tol, norm), fine, tighter)
            accuracy = result.reference.accuracy
            if accuracy <= AIM * tol:
                break
            if accuracy <= tol:
                # This is enough for most callers, and the next solve costs as much as all before it.
                yield result
                offered = result
            if accuracy > UNRELATED and (rescaled := _relative_where_decayed(settings, fine)):
                # No tolerance is tight enough for a state that regrows from far below its absolute tolerance.
                relative = _last(_tighten(replace(rescaled, breakpoints=fixed), tol, norm))
                if relative and relative.reference.accuracy < accuracy:
                    result = relative
                    break
            if accuracy > UNRELATED and rtol < _HOPELESS:
                break
            coarse = fine
            settings = informed(tighter, fine, fixed, pulses, norm)
    except Incomplete as error:
        # A state that has lost its digits may turn negative and run away, as an epidemic's does in a deep trough.
        if result is None and (rescaled := _relative_where_decayed(integration, error.trajectory)):
            yield from _tighten(rescaled, tol, norm)
    except (GaveUp, Unsolvable):
        pass
    if result is not None and result is not offered:
        yield result


def _relative_where_decayed(integration: Integration, trajectory: Trajectory) -> Integration | None:
    """Return settings with relative error control on the states that decay along a solve, if there are any."""
    if not trajectory.steps:
        return None
    decayed = decayed_states(trajectory, integration.scales) & (integration.scales > PURELY_RELATIVE)
    if not decayed.any():
        return None
    return replace(integration, scales=np.where(decayed, PURELY_RELATIVE, integration.scales))


def _step_limit(coarse: Trajectory) -> int:
    return _MORE_STEPS * (len(coarse.steps) + 100)
