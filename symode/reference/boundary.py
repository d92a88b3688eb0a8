"""The reference for boundary problems, by `scipy.integrate.solve_bvp` on ever finer meshes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.norm import ErrorNorm
from symode.reference.difference import own_error
from symode.reference.poles import refuse_poles
from symode.reference.result import AIM, UNRELATED, GaveUp, Guess, Reference
from symode.reference.two_point import RESOLVED, Collocated, TwoPointProblem
from symode.reference.work import WorkLimit
from symode.system.records import Array

_ROUNDS = 30
# Newton's method stops at residuals of this fraction of `tol`, but no lower than the second figure.
_NEWTON = 1e-3
_LEAST_RESIDUAL = 1e-13
# `solve_bvp` takes its Jacobian by differences, and may stall at this error on a problem that is not sensitive at all.
_SOLVER_NOISE = 1e-8
_POLE_SEARCH_NODES = 2049


def solve_boundary(
    model: Model, parameters: Array, tol: float, work: WorkLimit, guess: Guess | None, norm: ErrorNorm | None
) -> Iterator[Reference]:
    """Yield a reference near the guess, if there is one. Raises PoleCrossed if the guess runs through a pole."""
    problem = TwoPointProblem(model, parameters, work, guess, max(_NEWTON * tol, _LEAST_RESIDUAL))
    if guess:
        problem.follow_thin_layers()
        problem.freeze_dead_tails()
    resolved = _resolve(problem)
    # A pole shows as a place that no mesh resolves.
    if guess and (resolved is None or not resolved.is_smooth):
        grids = problem.inner_times(np.linspace(0, 1, _POLE_SEARCH_NODES))
        # At a singular end the pole is the equations' own, and magnifies the rounding of any curve.
        if problem.dynamics.singular_at(problem.edges[0]):
            grids[0, 0] = grids[0, 1]
        if problem.dynamics.singular_at(problem.edges[-1]):
            grids[-1, -1] = grids[-1, -2]
        refuse_poles(problem.guessed_rates, grids)
    reference = resolved and _halve(problem, resolved, tol, norm)
    # Beside a singular end, solves that have nothing in common show SciPy's limit, and not the problem's.
    if reference and not (reference.accuracy > UNRELATED and any(map(problem.dynamics.singular_at, problem.edges))):
        yield reference


def _resolve(problem: TwoPointProblem) -> Collocated | None:
    """Split the intervals whose residual is large, until none is left that is long enough to matter."""
    mesh = problem.first_mesh
    solution = None
    with suppress(GaveUp, Unsolvable):
        for _ in range(_ROUNDS):
            # On a mesh that misses a layer, Newton's method may spoil a good guess, which is then the better start.
            solution = problem.solve(mesh, None if problem.guess else solution)
            widths = np.diff(mesh)
            rough = ~(solution.result.rms_residuals <= RESOLVED) & (widths > problem.shortest)
            if not rough.any():
                return solution
            mesh = np.union1d(mesh, mesh[:-1][rough] + np.outer([1 / 3, 2 / 3], widths[rough]))
    return None


def _halve(problem: TwoPointProblem, coarse: Collocated, tol: float, norm: ErrorNorm | None) -> Reference | None:
    """Halve all intervals until two solves agree, or no longer come closer."""
    reference = None
    mesh = coarse.result.x
    with suppress(GaveUp, Unsolvable):
        while reference is None or reference.accuracy > AIM * tol:
            mesh = np.union1d(mesh, (mesh[1:] + mesh[:-1]) / 2)
            fine = problem.solve(mesh, coarse)
            times = np.unique(problem.times(mesh))
            error, wider_norm = own_error(problem.model, coarse, fine, times, norm, AIM * tol)
            if not problem.is_solved_by(fine):
                break
            if reference and error > reference.accuracy / 2:
                # What a finer mesh does not lower is rounding error, unless a singular point holds it up.
                is_sensitive = fine.is_smooth and error > _SOLVER_NOISE
                return replace(reference, rounding_share=float(is_sensitive))
            reference = Reference("solve_bvp", fine, coarse, error, wider_norm, times, fine.parameters, 0.0)
            coarse = fine
    return reference
