"""Gauss-Newton iteration, with three ways to control the step. Its users differ only in how they linearise and solve.

| function              | its step                    | for                                                    |
|-----------------------|-----------------------------|--------------------------------------------------------|
| `undamped_newton`     | always taken in full        | a good start, where failure leads to an easier problem |
| `damped_newton`       | shortened until it helps    | square systems from a poor start                       |
| `levenberg_marquardt` | regularised until it helps  | least squares                                          |

With as many residuals as unknowns, a Gauss-Newton step is a Newton step.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

from symode.system.records import Array

# After a rejected step the damping rises faster than it falls after an accepted one, so that it cannot cycle.
_RAISE = 4.0
_LOWER = 3.0
# Damping stays above zero, from which it could not rise. Past the largest, steps no longer change the weights.
_MIN_DAMPING = math.ulp(0.0) * _LOWER
_MAX_DAMPING = 1e12
# Undamped steps may grow for this many iterations while the weights find their basin.
_GRACE_STEPS = 4


class Correction(NamedTuple):
    """What a linearisation proposes."""

    # What to subtract from the weights.
    change: Any
    # How far the weights are from the optimum, in the measure that `tolerance` bounds.
    distance: float
    # Whether further steps are of no use, as when rounding decides if they are accepted. This one is still taken.
    stalled: bool = False


class NewtonLinearisation(Protocol):
    """The residuals at some weights. The Jacobian should be left until a step is asked for."""

    def newton_step(self) -> Correction:
        """Return the full Gauss-Newton step."""


class DampedLinearisation(NewtonLinearisation, Protocol):
    """A linearisation that can also judge a shortened step."""

    def improved_by(self, trial: Self) -> bool:
        """Say whether to accept the step that led to `trial`."""


class MarquardtLinearisation(Protocol):
    """The residuals of a least-squares problem at some weights."""

    def marquardt_step(self, damping: float) -> Correction:
        """Return the step that solves (JᵀJ + damping D) change = Jᵀ r, for a scaling D of the problem's choice."""

    def improved_by(self, trial: Self) -> bool:
        """Say whether to accept the step that led to `trial`."""


W = TypeVar("W", Tensor, Array)
L = TypeVar("L")
N = TypeVar("N", bound=NewtonLinearisation)
D = TypeVar("D", bound=DampedLinearisation)
M = TypeVar("M", bound=MarquardtLinearisation)


class Ending(Enum):
    """Why an iteration ended."""

    CONVERGED = auto()
    # The linearisation marked its step as `stalled`.
    STALLED = auto()
    # Undamped steps grew, or no damping gave an acceptable step.
    DIVERGED = auto()
    # The caller's `stop` was true.
    STOPPED = auto()
    OUT_OF_STEPS = auto()


class Descent(NamedTuple, Generic[W, L]):
    """The result of an iteration.

    If it converged or stalled, `weights` include a last step that `linearisation` precedes. Otherwise `linearisation`
    is at `weights`. `steps` counts trials, rejected ones too, and `damping` can start a further iteration.
    """

    weights: W
    ending: Ending
    linearisation: L
    damping: float
    steps: int

    @property
    def converged(self) -> bool:
        return self.ending is Ending.CONVERGED


def undamped_newton(linearise: Callable[[W], N], weights: W, *, tolerance: float, max_steps: int) -> Descent[W, N]:
    """Take full steps until the error that is predicted to remain is within `tolerance`, or steps stop shrinking."""
    current = linearise(weights)
    previous_distance = math.nan
    for taken in range(1, max_steps + 1):
        step = current.newton_step()
        if step.stalled or _remaining_error(step.distance, previous_distance) <= tolerance:
            ending = Ending.STALLED if step.stalled else Ending.CONVERGED
            return Descent(weights - step.change, ending, current, 0.0, taken)
        growing = taken > _GRACE_STEPS and step.distance > previous_distance
        if growing or not math.isfinite(step.distance):
            return Descent(weights, Ending.DIVERGED, current, 0.0, taken)
        previous_distance = step.distance
        weights = weights - step.change
        current = linearise(weights)
    return Descent(weights, Ending.OUT_OF_STEPS, current, 0.0, max_steps)


def damped_newton(
    linearise: Callable[[W], D],
    weights: W,
    *,
    tolerance: float,
    max_steps: int,
    min_step_length: float = 1 / _MAX_DAMPING,
    stop: Callable[[D], object] | None = None,
) -> Descent[W, D]:
    """Take Newton steps, each shortened until it is accepted, to no less than the fraction `min_step_length`.

    `stop` sees the linearisation after each accepted step, and ends the iteration by returning something true.
    """

    def shortened(current: D, divisor: float) -> Correction:
        step = current.newton_step()
        return step._replace(change=step.change / max(1.0, divisor))

    # Here the damping is what the Newton step is divided by.
    return _controlled(
        linearise, weights, shortened, tolerance, max_steps, damping=1.0, max_damping=1 / min_step_length, stop=stop
    )


def levenberg_marquardt(
    linearise: Callable[[W], M],
    weights: W,
    *,
    tolerance: float | None,
    max_steps: int,
    damping: float,
    stop: Callable[[M], object] | None = None,
) -> Descent[W, M]:
    """Minimise a sum of squares, starting with the positive Marquardt parameter `damping`.

    `stop` sees the linearisation after each accepted step, and ends the iteration by returning something true. With
    `tolerance` None there is no test of convergence, and so no last step that is taken unchecked.
    """

    def regularised(current: M, damping: float) -> Correction:
        return current.marquardt_step(damping)

    return _controlled(linearise, weights, regularised, tolerance, max_steps, damping, _MAX_DAMPING, stop)


def next_damping(damping: float, *, accepted: bool) -> float:
    """Return less damping after a step that was accepted, and more after one that was not."""
    return max(damping / _LOWER, _MIN_DAMPING) if accepted else damping * _RAISE


def _remaining_error(distance: float, previous_distance: float) -> float:
    """Predict the distance that is left after a full step, from the contraction between the last two."""
    if not previous_distance > 0:
        return distance
    # A distance above 1 only says that something started from zero. The factor of 2 is a margin of safety.
    contraction = min(2 * distance / min(previous_distance, 1.0), 1.0)
    # Near the solution convergence is quadratic, so the next contraction is the square of the last.
    return distance * contraction ** (2 if previous_distance < 1 else 1)


J = TypeVar("J", bound=DampedLinearisation | MarquardtLinearisation)


def _controlled(
    linearise: Callable[[W], J],
    weights: W,
    propose: Callable[[J, float], Correction],
    tolerance: float | None,
    max_steps: int,
    damping: float,
    max_damping: float,
    stop: Callable[[J], object] | None,
) -> Descent[W, J]:
    """Try the steps that `propose` gives, with more damping after a rejection and less after a success."""
    current = linearise(weights)
    for taken in range(1, max_steps + 1):
        step = propose(current, damping)
        moved = weights - step.change
        if step.stalled:
            return Descent(moved, Ending.STALLED, current, damping, taken)
        if tolerance is not None and step.distance <= tolerance:
            return Descent(moved, Ending.CONVERGED, current, damping, taken)
        trial: Any = linearise(moved)
        if current.improved_by(trial):
            weights = moved
            current = trial
            damping = next_damping(damping, accepted=True)
            if stop and stop(current):
                return Descent(weights, Ending.STOPPED, current, damping, taken)
        else:
            damping = next_damping(damping, accepted=False)
            if damping > max_damping:
                return Descent(weights, Ending.DIVERGED, current, damping, taken)
    return Descent(weights, Ending.OUT_OF_STEPS, current, damping, max_steps)
