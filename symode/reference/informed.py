"""Settings that a first solve shows to be needed. Without them all solves would miss the same things, and agree."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symode.norm import ErrorNorm
from symode.reference.breakpoints import StatePulses
from symode.reference.marching import Integration
from symode.reference.scales import PURELY_RELATIVE, fitted_scales, regrowing_states
from symode.reference.trajectory import Trajectory
from symode.system.records import Array

# A first solve is repeated if the scale of a state turns out to be this many times too large.
_OVERSIZED = 1e8


def informed_solve(
    blind: Integration, solve: Callable[[Integration], Trajectory], pulses: StatePulses, norm: ErrorNorm | None
) -> tuple[Trajectory, Integration]:
    """Solve, and once more if that shows the settings to be unfit. Also returns the settings for the next solve."""
    fixed = blind.breakpoints
    trajectory = solve(blind)
    settings = informed(blind, trajectory, fixed, pulses, norm)
    if len(settings.breakpoints) > len(fixed) or (_OVERSIZED * settings.scales < blind.scales).any():
        trajectory = solve(settings)
        settings = informed(settings, trajectory, fixed, pulses, norm)
    return trajectory, settings


def informed(
    last: Integration, trajectory: Trajectory, fixed: Array, pulses: StatePulses, norm: ErrorNorm | None
) -> Integration:
    """Fit the scales to a solve, and add the pulses that it passes to the `fixed` breakpoints."""
    scales = fitted_scales(trajectory, last.scales, norm)
    scales[regrowing_states(trajectory, last.scales)] = PURELY_RELATIVE
    return replace(last, scales=scales, breakpoints=np.union1d(fixed, pulses.centres(trajectory)))
