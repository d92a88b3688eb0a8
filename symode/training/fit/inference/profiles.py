"""Profile-likelihood intervals: how far one unknown can move, with the others refitted, before the fit is worse."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symode.failures import Unsolvable
from symode.training.fit.descent.constrained import optimum_near
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.inference.uncertainty import Uncertainty
from symode.training.fit.problem import FitProblem, OutOfBudget

_MAX_TRIALS = 50
# An end is found when the rise is this close to 1.
_CLOSE = 1e-3
# A refit counts if it ends within this many standard errors of its optimum.
_REFITTED = 0.3
# The first trial goes at most this far in the transformed unknown. Later ones go at most so many times as far as the
# last, and so much further, so that each refit starts near its optimum.
_FIRST_OFFSET = 0.5
_MAX_STRIDE = 2.5
_MAX_ADVANCE = 2.0
# An interval is open if it goes on to this many times the unknown's size.
_OPEN = 1e4
# A plateau that far out would hold a hundredth of the posterior, unless the deviance has risen by this.
_NEGLIGIBLE_PLATEAU = 2 * np.log(100 * _OPEN)
# None is looked for where the linearised deviance rises that far within this share of the unknown's size.
_LINEAR_SHARE = 0.2

Intervals = dict[str, tuple[float, float] | None]


class _ProfilePoint(NamedTuple):
    # The distance from the optimum in the transformed unknown.
    offset: float
    # The root of the rise in the deviance, over the root of the rise that the test rejects.
    rise: float


def _refit(problem: FitProblem, near: Iterate, index: int, value: float) -> Iterate | None:
    """Fit the other unknowns with one held at `value`. Return None if that fails."""
    is_held = np.arange(len(near.unknowns)) == index

    def held_at(held: float) -> FitProblem:
        return replace(problem, low=np.where(is_held, held, problem.low), high=np.where(is_held, held, problem.high))

    # The others start where the linearised fit would put them.
    unmoved = held_at(near.unknowns[index])
    others = ParameterTransform(near.unknowns, near.transform.linear_ranges, unmoved.low, unmoved.high)
    shift = near.transform.change_to(np.where(is_held, value, near.unknowns))
    change = others.bounded_step(near.reduced_jacobian, near.reduced_jacobian @ shift, near.noise_level**2 / 100)
    start = np.where(is_held, value, others.moved(change))
    try:
        refitted = optimum_near(held_at(value), near.trajectories, start)
    except Unsolvable:
        problem.check_budget()
        return None
    return refitted if refitted.distance < _REFITTED else None


def _secant(a: _ProfilePoint, b: _ProfilePoint) -> float:
    """Return the offset at which the line through two points rises to 1, or infinity if it does not rise."""
    return a.offset + (b.offset - a.offset) * (1 - a.rise) / (b.rise - a.rise) if b.rise > a.rise else np.inf


def _end(uncertainty: Uncertainty, index: int, sign: int, rejected_rise: float) -> float:
    """Find where the deviance has risen so far, by secants. It is the bound if it never does, and NaN if not found."""
    problem = uncertainty.problem
    optimum = near = uncertainty.optimum
    transform = optimum.transform
    direction = sign * (np.arange(len(optimum.unknowns)) == index)
    bound = (problem.low if sign < 0 else problem.high)[index]
    size = max(transform.units[index], problem.sizes.unknowns[index])
    linearised_end = uncertainty.quantile * uncertainty.standard_errors[index] / transform.units[index]
    offset = float(np.fmin(linearised_end, _FIRST_OFFSET))
    # The last two points inside the interval, and the nearest one outside.
    before = inside = _ProfilePoint(0.0, 0.0)
    outside = None
    for _ in range(_MAX_TRIALS):
        if near.unknowns[index] == bound or sign * near.unknowns[index] > _OPEN * size:
            return float(bound)
        moved = transform.moved(direction * offset)
        # A bound may have cut the step short.
        offset = abs(transform.change_to(moved)[index])
        refitted = _refit(problem, near, index, moved[index])
        if refitted is None:
            offset = (inside.offset + offset) / 2
            continue

        excess = max(refitted.deviance - optimum.deviance, 0.0)
        point = _ProfilePoint(offset, float(np.sqrt(excess / rejected_rise)))
        if abs(point.rise - 1) < _CLOSE:
            return float(moved[index])
        if point.rise < 1:
            before = inside
            inside = point
            near = refitted
        else:
            outside = point

        if outside is None:
            offset = min(_secant(before, inside), _MAX_STRIDE * inside.offset, inside.offset + _MAX_ADVANCE)
        else:
            margin = (outside.offset - inside.offset) / 50
            offset = float(np.clip(_secant(inside, outside), inside.offset + margin, outside.offset - margin))
    return np.nan


def on_plateaus(uncertainty: Uncertainty) -> list[str]:
    """Name the unknowns without priors whose likelihood levels off toward an infinite bound. Raises OutOfBudget."""
    problem = uncertainty.problem
    reaches = np.sqrt(_NEGLIGIBLE_PLATEAU) * uncertainty.standard_errors / uncertainty.optimum.transform.units
    names = []
    for index, unknown in enumerate(problem.unknowns.listed):
        if unknown.prior or reaches[index] < _LINEAR_SHARE:
            continue
        open_sides = [sign for sign, bound in ((-1, unknown.low), (1, unknown.high)) if np.isinf(bound)]
        if any(np.isinf(_end(uncertainty, index, sign, _NEGLIGIBLE_PLATEAU)) for sign in open_sides):
            names.append(unknown.name)
    return names


def profile_intervals(uncertainty: Uncertainty) -> tuple[Intervals, list[str]]:
    """Find, by name, the values of each unknown that a test at 95% does not reject. Return them and any warnings."""
    problem = uncertainty.problem
    rise = uncertainty.rejected_rise
    intervals: Intervals = {}
    warnings: list[str] = []
    for index, name in enumerate(uncertainty.names):
        problem.budget.progress(f"profiling {name}", index / len(uncertainty.names))
        try:
            ends = _end(uncertainty, index, -1, rise), _end(uncertainty, index, 1, rise)
        except OutOfBudget as failure:
            warnings.append(f"the profiles from {name} on are missing: {failure}.")
            break
        intervals[name] = None if np.isnan(ends).any() else ends
        if intervals[name] is None:
            warnings.append(f"the profile of {name} could not be followed to its ends.")
    return intervals, warnings
