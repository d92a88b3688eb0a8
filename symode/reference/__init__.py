"""The independent check: a classical SciPy solve of the same model, which knows nothing of networks."""

import warnings

import numpy as np

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.reference.boundary import solve_boundary
from symode.reference.initial import solve_initial
from symode.reference.result import Deadline, GaveUp, Guess, Reference
from symode.system.records import Array

__all__ = ["Reference", "solve_reference"]


def solve_reference(
    model: Model, parameters: Array, tol: float, seconds: float, guess: Guess | None = None
) -> Reference | None:
    """A solution with an error well below `tol` if that can be had; None if the solve fails or runs out of time.

    `guess` maps (times, order of the derivative) to (variables, times). It starts the search in a boundary problem,
    so that the reference lies on the same branch. In an initial-value problem it only shows where to take short steps.
    """
    if not model.states or model.system.unknown_terms:
        return None
    parameters, deadline = np.asarray(parameters, dtype=float), Deadline(seconds)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            if model.origin is None:
                return solve_boundary(model, parameters, tol, deadline, guess)
            return solve_initial(model, parameters, tol, deadline, guess)
        except (GaveUp, Unsolvable):
            return None
