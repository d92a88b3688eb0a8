"""References made of integrations: of one alone, or of two whose difference is the reference's own error."""

from dataclasses import replace

import numpy as np

from symode.norm import ErrorNorm
from symode.reference.difference import given_norm, own_error, peaks
from symode.reference.marching import Integration
from symode.reference.result import AIM, Reference
from symode.reference.trajectory import Trajectory

# Two solves are compared in at most about so many steps.
_COMPARED = 200
_UNIFORM_TIMES = 201
# What a power t^p with p >= 0.05 gains over the first of equal steps, at most, in units of its second difference.
_SINGULAR_GAIN = 100


def lone_reference(solve: Trajectory, settings: Integration, norm: ErrorNorm | None) -> Reference:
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


def paired_reference(
    coarse: Trajectory, settings: Integration, fine: Trajectory, tol: float, norm: ErrorNorm | None
) -> Reference:
    """Make a reference of two solves, the coarse one of which had these settings."""
    difference, norm = difference_of(coarse, fine, norm, tol)
    shared_error = _singular_end_error(fine, norm)
    lone = lone_reference(fine, settings, norm)
    if not settings.output_times.size:
        lone = replace(lone, times=np.union1d(lone.times, np.linspace(fine.first, fine.last, _UNIFORM_TIMES)))
    return replace(lone, coarse=coarse, accuracy=max(difference, shared_error), shared_error=shared_error)


def difference_of(coarse: Trajectory, fine: Trajectory, norm: ErrorNorm | None, tol: float) -> tuple[float, ErrorNorm]:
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
