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
from symode.reference.difference import own_error, peaks
from symode.reference.divergence import first_divergence, restarts_after
from symode.reference.events import Events
from symode.reference.marching import SPARSE, Incomplete, Integration, Stiff, march
from symode.reference.result import AIM, UNRELATED, GaveUp, Guess, Reference
from symode.reference.scales import PURELY_RELATIVE, decayed_states, fitted_scales, initial_scales, regrowing_states
from symode.reference.trajectory import Trajectory
from symode.reference.work import WorkLimit
from symode.system.records import Array

# The relative tolerances of successive solves. SciPy's constructors take none below the last.
_RTOLS = (2.5e-14 * 30.0 ** np.arange(6))[::-1]
# DOP853 can go one further, at which its error is mostly rounding.
_LEAST_RTOL = _RTOLS[-1] / 30
# The first solve asks for this fraction of `tol`, which on most problems makes the second one the last.
_FIRST = 1e-3
# A first solve is repeated if the scale of a state turns out to be this many times too large.
_OVERSIZED = 1e8
# A tighter solve that takes this many times the steps of the last is fighting rounding error.
_MORE_STEPS = 10
# Solves that are still unrelated at this relative tolerance are chaotic or unstable, past all tightening.
_HOPELESS = 1e-12
# Two solves are compared in at most about so many steps.
_COMPARED = 200
_UNIFORM_TIMES = 201
# The logarithm of the growth that an implicit method may damp unnoticed.
_MISSED_GROWTH = 7.0
# What a power t^p with p >= 0.05 gains over the first of equal steps, at most, in units of its second difference.
_SINGULAR_GAIN = 100


@dataclass(frozen=True)
class _Result:
    """A reference, with its finest solve and the settings of that."""

    reference: Reference
    trajectory: Trajectory
    integration: Integration


def solve_initial(
    model: Model, parameters: Array, tol: float, work: WorkLimit, guess: Guess | None, norm: ErrorNorm | None
) -> Iterator[Reference]:
    """Yield a reference and then, for a caller whom it does not satisfy, more careful ones.

    Each of those mends one way in which the reference may be at fault: it stepped over something, it lost the digits
    of a small state that mattered later, or its tolerance was too loose for a sensitive problem.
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
    best = None
    for best in _solves(integration, tol, norm):
        yield best.reference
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


def _solves(integration: Integration, tol: float, norm: ErrorNorm | None) -> Iterator[_Result]:
    """Yield ever better results of DOP853 or, if the problem is stiff, of implicit methods."""
    with suppress(Stiff):
        yield from _tighten(replace(integration, method="DOP853"), tol, norm)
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
        if not lsoda or (
            radau.reference.accuracy < lsoda.reference.accuracy and not _steps_over_growth(radau.trajectory)
        ):
            yield radau


def _steps_over_growth(trajectory: Trajectory) -> bool:
    """Say whether modes of the linearised equations grow much during steps that are too long to follow them."""
    dynamics = trajectory.dynamics
    longest = heapq.nlargest(_COMPARED, trajectory.steps, key=lambda step: step.high - step.low)
    missed = 0.0
    for step in longest:
        jacobian = np.nan_to_num(dynamics.rate_jacobian(step.point), posinf=0.0, neginf=0.0)
        exponents = (step.high - step.low) * np.linalg.eigvals(jacobian)
        missed += exponents.real.max(initial=0.0, where=np.abs(exponents) > 1)
    return missed > _MISSED_GROWTH


def _tighten(integration: Integration, tol: float, norm: ErrorNorm | None) -> Iterator[_Result]:
    """Solve at ever tighter tolerances until two solves agree. Yields each pair within `tol`, and the last."""
    first = min(int((tol * _FIRST < _RTOLS).sum()), len(_RTOLS) - 2)
    pulses = StatePulses(integration.events.dynamics)
    fixed = integration.breakpoints

    def informed_by(trajectory: Trajectory, last: Integration) -> Integration:
        """Put into the settings what every solve would miss alike, so that their agreement would prove nothing."""
        scales = fitted_scales(trajectory, last.scales, norm)
        scales[regrowing_states(trajectory, last.scales)] = PURELY_RELATIVE
        return replace(last, scales=scales, breakpoints=np.union1d(fixed, pulses.centres(trajectory)))

    blind = replace(integration, rtol=_RTOLS[first])
    result = None
    offered = None
    try:
        coarse = march(blind)
        settings = informed_by(coarse, blind)
        if len(settings.breakpoints) > len(fixed) or (_OVERSIZED * settings.scales < blind.scales).any():
            coarse = march(settings)
            settings = informed_by(coarse, settings)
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
            settings = informed_by(fine, tighter)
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


def _reference(
    coarse: Trajectory, settings: Integration, fine: Trajectory, tol: float, norm: ErrorNorm | None
) -> Reference:
    """Make a reference of two solves, the coarse one of which had these settings."""
    difference, norm = _difference(coarse, fine, norm, tol)
    shared_error = _singular_end_error(fine, norm)
    return Reference(
        method=f"{settings.method}, method of steps" if fine.lag_columns else settings.method,
        fine=fine,
        coarse=coarse,
        accuracy=max(difference, shared_error),
        norm=norm,
        times=np.union1d(fine.times, np.linspace(fine.first, fine.last, _UNIFORM_TIMES)),
        parameters=fine.parameters,
        rounding_share=float(np.finfo(float).eps / settings.rtol),
        shared_error=shared_error,
    )


def _difference(coarse: Trajectory, fine: Trajectory, norm: ErrorNorm | None, tol: float) -> tuple[float, ErrorNorm]:
    """Measure how far two solves differ, in their values or in where they stop. Also returns the norm used."""
    edges = fine.times
    middles = (edges[1:] + edges[:-1]) / 2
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
