"""The reference for initial-value problems: choose a method, then tighten it until two solves agree."""

from dataclasses import replace

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.numeric import Numeric, partial
from symode.compiler.runtime.start import initial_point
from symode.failures import Unsolvable
from symode.reference.landmarks import landmarks, pulse_finder
from symode.reference.marching import SPARSE, Course, Stiff, march
from symode.reference.parting import parting, restarts
from symode.reference.path import Path
from symode.reference.result import AIM, NEGLIGIBLE, Deadline, GaveUp, Guess, Reference, distance
from symode.reference.watch import Events
from symode.system.records import Array

# The relative tolerances of successive solves. SciPy goes no lower than the last.
_RTOLS = (2.5e-14 * 30.0 ** np.arange(6))[::-1]
# The first solve asks for this fraction of `tol`, which on most problems makes the second one the last.
_FIRST = 1e-3
# Errors are relative down to this fraction of a state's size, or to the second for one that starts at zero.
_RELATIVE_DOWN_TO, _FROM_ZERO = 1e-2, 1e-6
# A scale that makes errors relative at any size, and still leaves room for the tolerance within a double.
_TINY = 1e-280
# A tighter solve that takes this many times the steps of the last is fighting rounding error.
_MORE_STEPS = 10
# Solves that still differ by the first figure at the second tolerance are chaotic or unstable, past all tightening.
_LOST, _HOPELESS = 0.1, 1e-12
_COMPARED = 200
# Around a jump, this fraction of the span is left out of the comparison.
_BESIDE_JUMP = 1e-8
_UNIFORM = 201
# What a power t^p with p >= 0.05 gains over the first of equal steps, at most, in units of its second difference.
_SINGULAR_GAIN = 100


def solve_initial(
    model: Model, parameters: Array, tol: float, deadline: Deadline, guess: Guess | None
) -> Reference | None:
    dynamics = dynamics_of(model)
    events = Events(dynamics, parameters)
    course = Course(events, initial_point(model, parameters), landmarks(dynamics, parameters), deadline)
    reference, origin, settled = _solve(course, tol), float(course.origin[dynamics.time]), 0.0
    # Before it contradicts the guess, the reference looks again, closely, at the place where they part.
    while guess and reference and reference.accuracy <= tol:
        time = parting(reference, guess, origin, tol)
        if time is None or abs(time - origin) <= settled:
            break
        course = replace(course, landmarks=np.union1d(course.landmarks, restarts(time, origin, model.system.span)))
        closer = _solve(course, tol)
        if closer is None or distance(reference(closer.times), closer(closer.times)) <= tol:
            break
        reference, settled = closer, abs(time - origin)
    return reference


def _solve(course: Course, tol: float) -> Reference | None:
    model = course.events.dynamics.model
    try:
        return _tighten(course, "DOP853", tol)
    except Stiff:
        # LSODA is much the faster, but Radau is the more robust and takes a sparse Jacobian.
        quick = _tighten(course, "LSODA", tol) if len(model.states) <= SPARSE else None
    if quick and quick.accuracy <= tol:
        return quick
    found = filter(None, [quick, _tighten(course, "Radau", tol)])
    return min(found, key=lambda reference: reference.accuracy, default=None)


def _tighten(course: Course, method: str, tol: float) -> Reference | None:
    """The last of ever tighter solves, if at least two succeed."""
    dynamics = course.events.dynamics
    sizes = np.abs(course.origin[dynamics.states])
    scales = np.where(sizes > 0, _RELATIVE_DOWN_TO * sizes, _FROM_ZERO * min(sizes[sizes > 0], default=1.0))
    first = min(int((tol * _FIRST < _RTOLS).sum()), len(_RTOLS) - 2)
    coarse, reference = None, None
    fixed, centres = course.landmarks, pulse_finder(dynamics)
    for rtol in _RTOLS[first:]:
        try:
            fine = march(course, method, rtol, scales, _MORE_STEPS * (len(coarse.starts) + 100) if coarse else np.inf)
            # Every solve would miss these in the same way, so that their agreement would prove nothing.
            pulses, reviving = centres(fine), _reviving(fine, scales)
            course, scales = replace(course, landmarks=np.union1d(fixed, pulses)), np.where(reviving, _TINY, scales)
            if coarse:
                times = np.union1d(fine.times, np.linspace(fine.first, fine.last, _UNIFORM))
                name = f"{method}, method of steps" if fine.lagged else method
                reference = Reference(
                    name, max(_difference(coarse, fine), _left_out(fine)), times, fine.parameters, fine
                )
            elif pulses.size or reviving.any():
                fine = march(course, method, rtol, scales, np.inf)
        except (GaveUp, Unsolvable):
            break
        if reference and (reference.accuracy <= AIM * tol or (reference.accuracy > _LOST and rtol < _HOPELESS)):
            break
        coarse = fine
        peaks = np.abs(np.array(fine.points)[:, dynamics.states]).max(axis=0)
        scales = np.where(peaks > NEGLIGIBLE * peaks.max(), np.minimum(scales, _RELATIVE_DOWN_TO * peaks), scales)
    return reference


def _reviving(path: Path, scales: Array) -> NDArray[np.bool_]:
    """The states that fall below their scale and grow again in proportion to themselves, as between two epidemics."""
    dynamics, points = path.dynamics, np.array(path.points).T
    states, found = dynamics.model.states, np.zeros(len(scales), dtype=bool)
    if dynamics.explicit is None:
        return found
    small = (np.abs(points[dynamics.states]) < scales[:, None]) & points[dynamics.states, :1].astype(bool)
    rates = [(*states, *dynamics.explicit.expressions)[column] for column in dynamics.rates]
    dying = [i for i in np.flatnonzero(small.any(axis=1)) if rates[i].xreplace({states[i]: sp.S.Zero}) == 0]
    growths = Numeric([partial(rates[i], states[i]) for i in dying], dynamics.model.columns)(points)
    found[dying] = (small[dying] & (growths > 0)).any(axis=1)
    return found


def _left_out(path: Path) -> float:
    """A bound on the error from stopping just short of a singular end, which all solves share."""
    dynamics, bound = path.dynamics, 0.0
    for end, inwards in ((path.first, 1), (path.last, -1)):
        if dynamics.singular_at(end):
            values = path(path.times)
            bend = np.diff(path(end + inwards * dynamics.nudge * np.arange(1, 4)), 2)
            bound = max(bound, distance(values + _SINGULAR_GAIN * bend, values))
    return bound


def _difference(coarse: Path, fine: Path) -> float:
    edges = fine.times
    middles = (edges[1:] + edges[:-1]) / 2
    times = np.append(middles[:: 1 + len(middles) // _COMPARED], edges[[0, -1]])
    jumps = np.sort([-np.inf, *coarse.jumps, *fine.jumps, np.inf])
    after = np.searchsorted(jumps, times)
    length = fine.last - fine.first
    times = times[np.minimum(jumps[after] - times, times - jumps[after - 1]) >= _BESIDE_JUMP * length]
    return max(distance(coarse(times), fine(times)), abs(coarse.last - fine.last) / (length or 1.0))
