"""The attempts of the search, in their order. It ends as soon as an optimum has been found often enough."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, cycle, takewhile

import numpy as np

from symode.training.fit.problem import FitProblem


class Centre(Enum):
    """The values that an attempt starts at, or near."""

    # The user's start, with first guesses for the unknowns that have none.
    START = auto()
    # The sizes that balance the terms of the equations.
    NATURAL = auto()
    # The best optimum so far.
    BEST = auto()


@dataclass(frozen=True)
class Attempt:
    """A start, whose unknowns are those of `centre` times random factors with a spread of `decades`."""

    centre: Centre = Centre.START
    decades: float = 0.0


@dataclass(frozen=True)
class Refinement(Attempt):
    """Single shooting from the user's start, which is what plain least squares would do. It is carried out once."""

    # Whether to leave it to a later `Refinement` if the start fits poorly, since shooting is then slow and unsure.
    only_if_close: bool = False


@dataclass(frozen=True)
class Shooting(Attempt):
    """Single shooting, which suits sparse data and jumps."""

    growing_horizon: bool = False


@dataclass(frozen=True)
class MatchedFrequencies(Shooting):
    """Single shooting from the nearest unknowns at which the model has the frequencies of the data."""


@dataclass(frozen=True)
class Penalty(Attempt):
    """The penalty method from curves on the data, and then least squares with the equations as constraints."""

    # The first weight of the equations.
    weight: float = 1.0
    # The number of windows, as a multiple of the usual.
    fineness: int = 1
    # Whether frequencies, delays and switching times are scanned first even if they have a start.
    scans: bool = False


@dataclass(frozen=True)
class ManyStarts(Attempt):
    """Single shooting from the user's start and from many scattered ones at once, if the model can go in a batch."""


@dataclass(frozen=True)
class Survey(Attempt):
    """Rough descents from this many starts at once: across the bounds, or around the best optima."""

    starts: int = 0


PLAN = (
    Refinement(only_if_close=True),
    Penalty(),
    Refinement(),
    MatchedFrequencies(),
    Penalty(weight=5.0, fineness=2, scans=True),
    Penalty(Centre.NATURAL, fineness=2, scans=True),
    ManyStarts(decades=0.7),
    Shooting(growing_horizon=True),
    MatchedFrequencies(Centre.NATURAL, 0.5),
    Penalty(Centre.START, 0.55, weight=0.2),
    Penalty(Centre.BEST, 0.6),
    ManyStarts(decades=1.2),
    Penalty(Centre.NATURAL, 0.7, weight=5.0, fineness=2, scans=True),
    Shooting(Centre.START, 0.75, growing_horizon=True),
    MatchedFrequencies(Centre.NATURAL, 0.8, growing_horizon=True),
    Penalty(Centre.BEST, 0.8, weight=5.0),
    Penalty(Centre.NATURAL, 0.85, weight=0.2),
    Penalty(Centre.START, 0.9),
    Shooting(Centre.BEST, 1.0, growing_horizon=True),
    Penalty(Centre.NATURAL, 1.05, fineness=2, scans=True),
    Penalty(Centre.START, 1.1, weight=5.0),
    Penalty(Centre.BEST, 1.2, weight=0.2),
    Shooting(Centre.NATURAL, 1.25, growing_horizon=True),
)

# A curve on the data would not know when its `when` events fire, nor what the many hidden variables of an
# approximated kernel hold. So such models are fitted by shooting alone.
SHOOTING_PLAN = (
    Refinement(only_if_close=True),
    Shooting(growing_horizon=True),
    Refinement(),
    Shooting(Centre.START, 0.3, growing_horizon=True),
    Shooting(Centre.NATURAL, growing_horizon=True),
    *(Shooting(attempt.centre, attempt.decades, growing_horizon=True) for attempt in PLAN if attempt.decades),
)

# Bounds that stand in for starts leave room for many optima, and no start is likelier than another to lead to the best.
WIDE_PLAN = (
    Refinement(),
    Survey(starts=14),
    Penalty(Centre.NATURAL),
    Survey(starts=36),
    Penalty(Centre.NATURAL, fineness=2, scans=True),
    MatchedFrequencies(Centre.NATURAL),
    Survey(Centre.BEST, starts=24),
    Penalty(Centre.NATURAL, 0.4),
    Penalty(Centre.NATURAL, 0.4),
    *(Survey(starts=48), *[Survey(Centre.BEST, starts=28)] * 2, Penalty(Centre.NATURAL, 0.5)) * 3,
    Shooting(Centre.NATURAL, growing_horizon=True),
)
# Bounds are wide if they are this many times apart. Among this many unknowns, any are that come without a start.
_WIDE = 1e3
_MANY_UNKNOWNS = 8
# The plan for them needs at least this many unknowns, and this share of all, to have such bounds.
_FEWEST_WIDE = 3
_WIDE_SHARE = 0.75

# From this many experiments on, one start alone costs about as much as a batch of them.
MANY_EXPERIMENTS = 4


def has_wide_bounds(problem: FitProblem) -> bool:
    """Say whether most unknowns are known only to lie between two bounds."""
    is_wide = (problem.low > 0) & (problem.high >= _WIDE * problem.low)
    if len(problem.model.system.unknowns) >= _MANY_UNKNOWNS:
        is_wide |= ~problem.has_start
    count = np.sum(is_wide & np.isfinite(problem.high - problem.low))
    return bool(count >= max(_FEWEST_WIDE, _WIDE_SHARE * len(is_wide)))


def _wide_plan(problem: FitProblem, *, endless: bool) -> Iterable[Attempt]:
    plan = [attempt for attempt in WIDE_PLAN if problem.has_start.any() or not isinstance(attempt, Refinement)]
    # The penalty method then costs more than a whole survey, and no data lie on the way to a steady state.
    if len(problem.experiments) >= MANY_EXPERIMENTS or problem.model.system.settlings:
        plan = [attempt for attempt in plan if not isinstance(attempt, Penalty)]
    return chain(plan, cycle(attempt for attempt in plan if isinstance(attempt, Survey))) if endless else plan


def plan_for(problem: FitProblem, starts: int | None, can_batch: bool) -> Iterable[Attempt]:
    """Return the attempts that suit a problem. If the user asks for a number of `starts`, they do not run out.

    `can_batch` has to be right only if they do, or if the problem `has_wide_bounds`.
    """
    if starts == 1:
        return [Refinement()]
    if can_batch and has_wide_bounds(problem):
        return _wide_plan(problem, endless=bool(starts))
    has_triggers = any(event.trigger is not None for event in problem.model.system.events)
    plan: list[Attempt] = list(SHOOTING_PLAN if has_triggers or problem.model.system.kernels.error else PLAN)
    if problem.is_term_weight.any() or not problem.has_start.any():
        plan = [attempt for attempt in plan if not isinstance(attempt, Refinement)]
    elif starts:
        # The start must have had its turn, however few the attempts.
        plan = [Refinement(), *plan]
    if not problem.is_initial_value:
        # A boundary problem is slow to find that it has no solution, so it is shot from only one scattered start.
        shots = [attempt for attempt in plan if type(attempt) is Shooting]
        plan = [attempt for attempt in plan if attempt not in shots or attempt is shots[1]]
    if not starts:
        is_large = len(problem.experiments) >= MANY_EXPERIMENTS
        return [ManyStarts(decades=0.5), *plan] if is_large else plan
    if can_batch:
        batches = [attempt for attempt in plan if isinstance(attempt, ManyStarts)]
        return chain(takewhile(lambda attempt: attempt not in batches, plan), cycle(batches))
    return chain(plan, cycle(attempt for attempt in plan if attempt.decades))
