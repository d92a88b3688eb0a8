"""Poles of the equations along a whole curve.

A curve can run through a pole and still have a small residual at every node, as a principal value does. It is then no
solution, and the true one, if there is any, stays on one side.
"""

from typing import NamedTuple

import numpy as np

from symode.compiler.analysis.hazards import Kind
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.events.chebyshev import POSITIONS
from symode.training.events.features import CANCELLED, PulseView, WindowScan

# An edge is examined from these positions in the window before it, 1,000 times apart in their distance from it.
_BEFORE_EDGE = 1 - np.array([1e-7, 1e-4])
# Between them, a function grows 1,000 times toward a simple pole, and less toward a singularity that is integrable.
_POLE_GROWTH = 500.0
# A window with this share of the span has been refined far.
_REFINED = 1e-4


class Pole(NamedTuple):
    """Where a curve runs through a pole, which has the position `pulse` among the model's pulses."""

    time: float
    pulse: int


def first_pole(
    scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array, tolerance: float | None = None
) -> Pole | None:
    """Find a pole that the curve runs through, between its two ends.

    A pole at a fixed time, as in y'/x, may be cancelled by the solution alone, and so only to its `tolerance`. A rough
    curve has none, and such a pole then counts only once the mesh has been refined far toward it.
    """
    pulses = scheme.lowered.pulses
    if not any(pulse.kind is Kind.POLE for pulse in pulses):
        return None
    jets = set(scheme.model.jets)
    shares = np.diff(piecewise.edges) / (piecewise.edges[-1] - piecewise.edges[0])
    for window, index in _where_denominators_vanish(scheme, piecewise, parameters):
        at_fixed_time = pulses[index].argument.free_symbols.isdisjoint(jets)
        if pulses[index].kind is not Kind.POLE or (at_fixed_time and tolerance is None and shares[window] > _REFINED):
            continue
        view = PulseView(WindowScan(scheme, piecewise, window, parameters), index)
        if not view.finite:
            continue
        slack = max(tolerance or 0.0, CANCELLED) if at_fixed_time else CANCELLED
        if len(positions := view.poles(slack)):
            return Pole(view.scan.time(positions[0]), index)
        if window + 1 < len(shares) and _has_pole_at_end(view):
            return Pole(view.scan.time(1.0), index)
    return None


def _where_denominators_vanish(scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array) -> list[list[int]]:
    """List each (window, pulse) in which the argument comes nearer to zero than its own range in that window."""
    count = len(piecewise.states)
    sampler = Sampler(scheme, piecewise.edges, np.arange(count).repeat(len(POSITIONS)), np.tile(POSITIONS, count))
    arguments = to_numpy(scheme.lowered.pulse_tables[1](sampler.columns(piecewise, parameters)))
    arguments = arguments.reshape(count, len(POSITIONS), -1)
    return list(np.argwhere(np.abs(arguments).min(1) < np.ptp(arguments, 1) / 10).tolist())


def _has_pole_at_end(view: PulseView) -> bool:
    (near, far), (near_denominator, far_denominator) = np.abs(view.evaluate(_BEFORE_EDGE))
    return bool(near_denominator < far_denominator / 10 and near > _POLE_GROWTH * far)
