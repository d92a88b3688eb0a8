"""The one Gauss-Newton loop. Its users differ only in how they linearise and solve."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

from symode.system.records import Array

# After a rejected step the damping rises faster than it falls after an accepted one, so that it cannot cycle.
_RAISE, _LOWER = 4.0, 3.0
# Past this, steps no longer change the weights.
_MOST_DAMPING = 1e12
# Undamped steps may grow for this many iterations while the weights find their basin.
_GRACE = 4


W = TypeVar("W", Tensor, Array)


class Linearisation(Protocol):
    """The residuals at some weights. The Jacobian should be left until a step is asked for."""

    def step(self, damping: float) -> tuple[Any, float]:
        """What to subtract from the weights, and a distance from the optimum that is compared with the tolerance."""

    def improved_by(self, trial: Self) -> bool:
        """Whether to accept the last step, given the residuals that it leads to. Asked only under damping."""


L = TypeVar("L", bound=Linearisation)


class Descent(NamedTuple, Generic[W, L]):
    """Where the loop ended. On convergence `weights` include the last step, and `linearisation` precedes it."""

    weights: W
    converged: bool
    linearisation: L
    damping: float
    steps: int


def gauss_newton(
    linearise: Callable[[W], L],
    weights: W,
    tolerance: float,
    steps: int,
    damping: float = 0.0,
    stop: Callable[[L], object] | None = None,
    most_damping: float = _MOST_DAMPING,
) -> Descent[W, L]:
    """Minimise a sum of squares, in at most `steps` trial steps or until `stop` is true of an accepted one.

    With a positive starting `damping` this is Levenberg-Marquardt. With none, every step is taken in full and the loop
    gives up once steps stop shrinking, for callers that would rather try an easier problem.
    """
    current, previous = linearise(weights), math.nan
    for taken in range(1, steps + 1):
        change, distance = current.step(damping)
        # Undamped convergence is quadratic, so the next contraction is the square of the last. A distance above 1
        # only says that something started from zero.
        contraction = 2 * distance / min(previous, 1.0) if not damping and previous > 0 else 1.0
        remaining = distance * min(contraction, 1.0) ** (2 if previous < 1 else 1)
        if remaining <= tolerance:
            return Descent(weights - change, True, current, damping, taken)
        if not damping and (not math.isfinite(distance) or (taken > _GRACE and distance > previous)):
            break
        previous, moved = distance, weights - change
        trial = linearise(moved)
        if damping and not current.improved_by(trial):
            damping *= _RAISE
            if damping > most_damping:
                break
            continue
        weights, current = moved, trial
        damping = damping and max(damping / _LOWER, math.ulp(0.0) * _LOWER)
        if stop and stop(current):
            break
    return Descent(weights, False, current, damping, taken)
