"""The first references for an initial-value problem: solves by the compiled driver, at the times of comparison.

They confirm most curves, the first of them alone. Where they do not, the careful solves of `initial` have the say.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symode.norm import ErrorNorm
from symode.reference.bands import band_of
from symode.reference.breakpoints import StatePulses, switch_times
from symode.reference.compiled import march_compiled, switches_in_time_alone
from symode.reference.events import Events
from symode.reference.informed import informed_solve
from symode.reference.marching import SPARSE, Integration
from symode.reference.pairs import lone_reference, paired_reference
from symode.reference.result import AIM, UNRELATED, Guess, Reference
from symode.reference.scales import guessed_scales
from symode.reference.work import driver_cost
from symode.system.records import Array

# The relative tolerances of successive solves, as fractions of `tol`, and the least that LSODA takes.
_RTOLS = np.array([2e-5, 2e-6, 1e-7, 1e-8])
_LEAST_RTOL = 2.5e-14
# The terms of an approximated kernel cancel to many digits, and their rounding holds a tighter solve to tiny steps.
_LOOSER_FOR_KERNELS = 100.0
# Even then it is hardly ever well within a `tol` below this.
_LEAST_TOL = 1e-11
# A factorisation of the Jacobian may take about so many operations.
_MOST_OPERATIONS = 1e9
# LSODA can get caught in short steps. So the first solve may take only so many evaluations for each output, each
# later one so many times the work of the last, and this share of all the work is left to the careful solves.
_EVALUATIONS_PER_OUTPUT = 200
_MORE_WORK = 5
_SPARED = 0.4


def quick_references(
    integration: Integration, guess: Guess | None, times: Array, tol: float, norm: ErrorNorm | None
) -> Iterator[Reference]:
    """Yield each of ever tighter solves: alone, or with the one before if the two agree within `tol`.

    The guess will be compared with them at the increasing `times`. Raises GaveUp where a solve fails.
    """
    if tol < _LEAST_TOL or not _suits_driver(integration.events):
        return
    dynamics = integration.events.dynamics
    work = integration.work
    spared = _SPARED * work.remaining
    shares = _RTOLS * (_LOOSER_FOR_KERNELS if dynamics.model.system.kernels.error else 1.0)
    first, *tighter_rtols = np.unique(np.maximum(tol * shares, _LEAST_RTOL))[::-1]
    blind = replace(_for_driver(integration, guess, times), rtol=first)

    before = work.remaining
    with work.at_most(min(_EVALUATIONS_PER_OUTPUT * len(times) * driver_cost(dynamics), before - spared)):
        coarse, settings = informed_solve(blind, march_compiled, StatePulses(dynamics), norm)
    yield lone_reference(coarse, settings, norm)

    for rtol in tighter_rtols:
        tighter = replace(settings, rtol=rtol)
        allowed = _MORE_WORK * (before - work.remaining)
        before = work.remaining
        with work.at_most(min(allowed, before - spared)):
            fine = march_compiled(tighter)
        pair = paired_reference(coarse, settings, fine, tol, norm)
        yield replace(pair, is_quick=True) if pair.accuracy <= tol else lone_reference(fine, tighter, norm)
        if not AIM * tol < pair.accuracy < UNRELATED:
            return
        coarse = fine
        settings = tighter


def _suits_driver(events: Events) -> bool:
    """Say whether a model needs nothing between two steps, and has a Jacobian that LSODA can afford.

    That rules out a past to look up, a slide to end, a level that is reached flatly, and a branch to keep.
    """
    model = events.dynamics.model
    if model.system.lags or model.slides or events.root_states or not events.dynamics.linear:
        return False
    count = len(model.states)
    return count <= SPARSE or count * min(band_of(model).width, count) ** 2 <= _MOST_OPERATIONS


def _for_driver(integration: Integration, guess: Guess | None, times: Array) -> Integration:
    dynamics = integration.events.dynamics
    breakpoints = integration.breakpoints
    if switches_in_time_alone(integration.events):
        parameters = integration.origin[dynamics.layout.parameters]
        breakpoints = np.union1d(breakpoints, switch_times(dynamics, parameters, np.union1d(times, breakpoints)))
    scales = integration.scales
    if guess:
        scales = guessed_scales(dynamics, integration.origin, scales, guess, times)
    return replace(integration, method="LSODA", breakpoints=breakpoints, scales=scales, output_times=times)
