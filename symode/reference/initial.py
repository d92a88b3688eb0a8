"""The reference for initial-value problems: choose a method, then tighten it until two solves agree."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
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
from symode.reference.compiled import for_driver, march_compiled, suits_driver
from symode.reference.difference import given_norm, own_error, peaks
from symode.reference.divergence import first_divergence, restarts_after
from symode.reference.events import Events
from symode.reference.growth import damps_growth
from symode.reference.marching import SPARSE, Incomplete, Integration, Stiff, march
from symode.reference.result import AIM, UNRELATED, GaveUp, Guess, Reference
from symode.reference.scales import (
    PURELY_RELATIVE,
    decayed_states,
    fitted_scales,
    initial_scales,
    regrowing_states,
)
from symode.reference.trajectory import Trajectory
from symode.reference.work import WorkLimit, driver_cost
from symode.system.records import Array

# The relative tolerances of successive solves. SciPy's constructors take none below the last.
_RTOLS = (2.5e-14 * 30.0 ** np.arange(6))[::-1]
# DOP853 can go one further, at which its error is mostly rounding.
_LEAST_RTOL = _RTOLS[-1] / 30
# The first solve asks for this fraction of `tol`, which on most problems makes the second one the last.
_FIRST = 1e-3
# The same for each solve by the compiled driver. A multistep method gathers more error than DOP853 does.
_COMPILED_RTOLS = np.array([2e-5, 2e-6, 1e-7, 1e-8])
# A first solve is repeated if the scale of a state turns out to be this many times too large.
_OVERSIZED = 1e8
# A tighter solve that takes this many times the steps of the last is fighting rounding error.
_MORE_STEPS = 10
# Solves that are still unrelated at this relative tolerance are chaotic or unstable, past all tightening.
_HOPELESS = 1e-12
# Two solves are compared in at most about so many steps.
_COMPARED = 200
_UNIFORM_TIMES = 201
# LSODA can get caught in short steps. So that a slower method still has a chance, a solve by the compiled driver may
# take this share of the remaining work: the first no more than so many evaluations for each output, and a tighter one
# no more than so many times the work of the last.
_COMPILED_SHARE = 0.7
_EVALUATIONS_PER_OUTPUT = 200
_MORE_WORK = 5
# What a power t^p with p >= 0.05 gains over the first of equal steps, at most, in units of its second difference.
_SINGULAR_GAIN = 100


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
    if guess and times is not None and suits_driver(events, tol):
        with suppress(GaveUp, Unsolvable):
            yield from _compiled_solves(for_driver(integration, guess, times), tol, norm)
    best = None
    for result in _solves(integration, tol, norm, offers_lone=times is not None):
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
        if closer is None or _difference(best.trajectory, closer.trajectory, norm, tol)[0] <= tol:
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
        yield _reference(best.trajectory, best.integration, fine, tol, norm)


def _last(results: Iterator[_Result]) -> _Result | None:
    return next(iter(deque(results, maxlen=1)), None)


def _compiled_solves(integration: Integration, tol: float, norm: ErrorNorm | None) -> Iterator[Reference]:
    """Yield each of ever tighter solves by the compiled driver, and with the one before if they agree within `tol`."""
    rtols = np.unique(np.maximum(tol * _COMPILED_RTOLS, _RTOLS[-1]))[::-1]
    pulses = StatePulses(integration.events.dynamics)
    work = integration.work
    before = work.remaining
    allowed = _EVALUATIONS_PER_OUTPUT * len(integration.output_times) * driver_cost(integration.events.dynamics)
    with work.at_most(min(allowed, _COMPILED_SHARE * work.remaining)):
        coarse, settings = _informed_solve(replace(integration, rtol=rtols[0]), march_compiled, pulses, norm)
    yield _lone_reference(coarse, settings, norm)
    for rtol in rtols[1:]:
        tighter = replace(settings, rtol=rtol)
        allowed = _MORE_WORK * (before - work.remaining)
        before = work.remaining
        with work.at_most(min(allowed, _COMPILED_SHARE * work.remaining)):
            fine = march_compiled(tighter)
        reference = _reference(coarse, settings, fine, tol, norm)
        yield replace(reference, is_quick=True) if reference.accuracy <= tol else _lone_reference(fine, tighter, norm)
        if not AIM * tol < reference.accuracy < UNRELATED:
            return
        coarse = fine
        settings = tighter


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
    longest = heapq.nlargest(_COMPARED, result.trajectory.steps, key=lambda step: step.high - step.low)
    points = np.array([step.point for step in longest]).T
    lengths = np.array([step.high - step.low for step in longest])
    return damps_growth(result.trajectory.dynamics, points, result.integration.scales, lengths, lengths)


def _informed(
    last: Integration, trajectory: Trajectory, fixed: Array, pulses: StatePulses, norm: ErrorNorm | None
) -> Integration:
    """Put into the settings what every solve would miss alike, so that their agreement would prove nothing."""
    scales = fitted_scales(trajectory, last.scales, norm)
    scales[regrowing_states(trajectory, last.scales)] = PURELY_RELATIVE
    return replace(last, scales=scales, breakpoints=np.union1d(fixed, pulses.centres(trajectory)))


def _informed_solve(
    blind: Integration, solve: Callable[[Integration], Trajectory], pulses: StatePulses, norm: ErrorNorm | None
) -> tuple[Trajectory, Integration]:
    """Solve, and once more if that shows the settings to be unfit. Also returns the settings for the next solve."""
    fixed = blind.breakpoints
    trajectory = solve(blind)
    settings = _informed(blind, trajectory, fixed, pulses, norm)
    if len(settings.breakpoints) > len(fixed) or (_OVERSIZED * settings.scales < blind.scales).any():
        trajectory = solve(settings)
        settings = _informed(settings, trajectory, fixed, pulses, norm)
    return trajectory, settings


def _tighten(
    integration: Integration, tol: float, norm: ErrorNorm | None, offers_lone: bool = False
) -> Iterator[_Result]:
    """Solve at ever tighter tolerances until two solves agree. Yields each pair within `tol`, and the last."""
    first = min(int((tol * _FIRST < _RTOLS).sum()), len(_RTOLS) - 2)
    pulses = StatePulses(integration.events.dynamics)
    fixed = integration.breakpoints
    result = None
    offered = None
    try:
        coarse, settings = _informed_solve(replace(integration, rtol=_RTOLS[first]), march, pulses, norm)
        if offers_lone:
            yield _Result(_lone_reference(coarse, settings, norm), coarse, settings)
        for rtol in _RTOLS[first + 1 :]:
            tighter = replace(settings, rtol=rtol)
            fine = march(tighter, _step_limit(coarse))
            result = _Result(_reference(coarse, settings, fine, tol, norm), fine, tighter)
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
            settings = _informed(tighter, fine, fixed, pulses, norm)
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


def _lone_reference(solve: Trajectory, settings: Integration, norm: ErrorNorm | None) -> Reference:
    """Make a reference of one solve, whose own error is unknown."""
    times = solve.times
    return Reference(
        method=f"{settings.method}, method of steps" if solve.lag_columns else settings.method,
        fine=solve,
        coarse=solve,
        accuracy=np.inf,
        norm=norm or given_norm(None, peaks(solve(times))),
        times=times,
        parameters=solve.parameters,
        rounding_share=float(np.finfo(float).eps / settings.rtol),
    )


def _reference(
    coarse: Trajectory, settings: Integration, fine: Trajectory, tol: float, norm: ErrorNorm | None
) -> Reference:
    """Make a reference of two solves, the coarse one of which had these settings."""
    difference, norm = _difference(coarse, fine, norm, tol)
    shared_error = _singular_end_error(fine, norm)
    lone = _lone_reference(fine, settings, norm)
    if not settings.output_times.size:
        lone = replace(lone, times=np.union1d(lone.times, np.linspace(fine.first, fine.last, _UNIFORM_TIMES)))
    return replace(lone, coarse=coarse, accuracy=max(difference, shared_error), shared_error=shared_error)


def _difference(coarse: Trajectory, fine: Trajectory, norm: ErrorNorm | None, tol: float) -> tuple[float, ErrorNorm]:
    """Measure how far two solves differ, in their values or in where they stop. Also returns the norm used."""
    edges = fine.times
    # The compiled driver has values only at the times that it was asked for.
    middles = edges if fine.steps[0].samples is not None else (edges[1:] + edges[:-1]) / 2
    times = np.concatenate([edges[:1], middles[:: 1 + len(middles) // _COMPARED], edges[-1:]])
    error, norm = own_error(fine.dynamics.model, coarse, fine, times, norm, AIM * tol)
    covered = (fine.last - fine.first) or 1.0
    return max(error, abs(coarse.last - fine.last) / covered), norm


def _singular_end_error(trajectory: Trajectory, norm: ErrorNorm) -> float:
    """Bound the error from stopping just short of a singular end, by the curvature there."""
    dynamics = trajectory.dynamics
    bound = 0.0
    for end, inwards in ((trajectory.first, 1), (trajectory.last, -1)):
        if dynamics.singular_at(end):
            scales = norm.scales(peaks(trajectory(trajectory.times)))
            bend = np.diff(trajectory(end + inwards * dynamics.nudge * np.arange(1, 4)), 2)
            bound = max(bound, float((_SINGULAR_GAIN * peaks(bend) / scales).max()))
    return bound
