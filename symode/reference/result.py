"""A reference solution, and the types that its solvers share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from symode.norm import ErrorNorm
from symode.system.records import Array

# The curve under test: it maps (n,) times and the order of a derivative to (variables, n).
Guess = Callable[[Array, int], Array]

# The reference is refined until its own error is below this fraction of the tolerance that it has to check.
AIM = 0.1
# Two solves that differ by this share of their size have nothing in common, and could differ no further.
UNRELATED = 0.1


class GaveUp(Exception):
    """The reference solve cannot go on. That says nothing about the trained solution."""


class DenseOutput(Protocol):
    """The result of one solve, at any time."""

    def __call__(self, times: Array) -> Array:
        """Map (n,) times to (variables, n)."""

    def points(self, times: Array, solved: bool) -> Array:
        """Map (n,) times to points (columns, n). Only `solved` ones need have highest derivatives and lags."""


@dataclass(frozen=True, eq=False)
class Reference:
    """The finest of a series of solves, with the one before it, whose difference from it bounds its error."""

    method: str
    fine: DenseOutput
    coarse: DenseOutput
    # That difference, or `shared_error` if it is larger. It is infinite for a lone solve.
    accuracy: float
    # What each variable's error is relative to.
    norm: ErrorNorm
    # Increasing, from one end of `span` to the other, and close enough to resolve the solution.
    times: Array
    # Those that it was given, but for eigenvalues, which are its own.
    parameters: Array
    # The share of the difference that would remain if the coarse solve made no error but rounding. That part
    # shows how sensitive the problem is; the rest shows only how far the solver got.
    rounding_share: float
    # A bound on the error that both solves share, since both stop just short of a singular point.
    shared_error: float = 0.0
    # Whether more careful references follow, work permitting, which look for what this one may have missed.
    is_quick: bool = False

    @property
    def is_lone(self) -> bool:
        """Whether there is only one solve. It can confirm a curve by agreeing with it, but cannot contradict one."""
        return self.coarse is self.fine

    @property
    def span(self) -> tuple[float, float]:
        """The problem's span, or the part of it before a `stop` event."""
        return float(self.times[0]), float(self.times[-1])

    def __call__(self, times: ArrayLike) -> Array:
        """Map (n,) times to (variables, n)."""
        with np.errstate(all="ignore"):
            return self.fine(np.atleast_1d(np.asarray(times, dtype=float)))
