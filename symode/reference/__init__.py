"""The independent check: a classical SciPy solve of the same model, which knows nothing of networks."""

from collections.abc import Iterator

import numpy as np

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.norm import ErrorNorm
from symode.reference.boundary import solve_boundary
from symode.reference.initial import solve_initial
from symode.reference.marching import Stiff
from symode.reference.poles import PoleCrossed
from symode.reference.result import GaveUp, Guess, Reference
from symode.reference.threads import quiet_solvers
from symode.reference.work import WorkLimit
from symode.system.records import Array

__all__ = ["PoleCrossed", "Reference", "WorkLimit", "reference_solves"]


def reference_solves(
    model: Model,
    parameters: Array,
    tol: float,
    work: WorkLimit,
    guess: Guess | None = None,
    norm: ErrorNorm | None = None,
    times: Array | None = None,
) -> Iterator[Reference]:
    """Yield a solution whose error is below `tol`, if that can be had, and then ever more careful ones.

    Each is computed only when it is asked for. There are none if SciPy fails or the `work` runs out.

    `guess` is the curve under test. It starts the search in a boundary problem, so that the reference lies on the same
    branch; PoleCrossed is raised if it runs through a pole. In an initial-value problem it only shows where to take
    short steps. `norm` says which variables stay at zero, so that no work is spent on their noise.

    With the increasing `times` at which the guess will be compared, lone solves are offered too, and much sooner.
    """
    if not model.states or model.system.unknown_terms:
        return
    parameters = np.asarray(parameters, dtype=float)
    if model.origin is None:
        references = solve_boundary(model, parameters, tol, work, guess, norm)
    else:
        references = solve_initial(model, parameters, tol, work, guess, norm, times)
    while True:
        try:
            with np.errstate(all="ignore"), quiet_solvers():
                reference = next(references)
        except (StopIteration, GaveUp, Stiff, Unsolvable):
            return
        yield reference
