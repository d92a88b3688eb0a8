"""Profile-likelihood intervals: how far one unknown can move, with the others refitted, before the fit is worse."""

from dataclasses import replace

import numpy as np

from symode.failures import Unsolvable
from symode.training.fit.exact import optimum_near
from symode.training.fit.points import AT_OPTIMUM, Point
from symode.training.fit.statistics import Uncertainty
from symode.training.fit.steps import Coordinates
from symode.training.fit.study import FitProblem

_MOST_TRIALS = 50
# An end is found when the root of the rise in the sum of squares is within this share of its limit.
_CLOSE = 1e-3
# A trial goes at most this many times as far as the last, so that each refit starts near its optimum.
_STRIDE = 2.5
# An interval is open if it goes on to this many times the unknown's size.
_OPEN = 1e4


def _with_fixed_noise(point: Point) -> FitProblem:
    """The study with the noise of the optimum taken as known."""
    levels = iter(point.study.by_series(point.deviations))
    experiments = [
        replace(e, series=tuple(replace(s, noise=next(levels)) for s in e.series)) for e in point.study.experiments
    ]
    return replace(point.study, experiments=tuple(experiments))


def _held(study: FitProblem, near: Point, index: int, value: float) -> Point | None:
    own = np.arange(len(near.unknowns)) == index
    held = replace(study, low=np.where(own, value, study.low), high=np.where(own, value, study.high))
    # The others start where the linearised fit would put them.
    jacobian = near.factor[:, :-1] * near.chart.units
    chart = Coordinates(
        near.unknowns,
        near.chart.knees,
        np.where(own, near.unknowns, study.low),
        np.where(own, near.unknowns, study.high),
    )
    shift = np.arcsinh(value / chart.knees[index]) - np.arcsinh(near.unknowns[index] / chart.knees[index])
    start = np.where(own, value, chart.moved(chart.solve(jacobian, jacobian[:, index] * shift, near.unit**2 / 100)))
    try:
        point = optimum_near(held, near.tracks, start, near.deviations)
    except Unsolvable:
        study.check_budget()
        return None
    return point if point.distance < 10 * AT_OPTIMUM else None


def _end(uncertainty: Uncertainty, study: FitProblem, index: int, sign: int) -> float:
    """One end of the interval: a bound or infinity if the data set none before it, and NaN if it was not found."""
    best = near = uncertainty.point
    chart, direction = best.chart, sign * (np.arange(len(best.unknowns)) == index)
    bound = (study.low if sign < 0 else study.high)[index]
    size = max(chart.units[index], study.typical[index])
    # Distances are in the chart's coordinate, each with its rise over the limit; `outer` is the nearest one beyond it.
    inner, outer = (0.0, 0.0), None
    trial = float(np.fmin(uncertainty.quantile * uncertainty.errors[index] / chart.units[index], 0.5))
    for _ in range(_MOST_TRIALS):
        if near.unknowns[index] == bound or sign * near.unknowns[index] > _OPEN * size:
            return float(bound)
        value = float(chart.moved(direction * trial)[index])
        trial = abs(np.arcsinh(value / chart.knees[index]) - np.arcsinh(best.unknowns[index] / chart.knees[index]))
        if (point := _held(study, near, index, value)) is None:
            trial = (inner[0] + trial) / 2
            continue
        rise = float(np.sqrt(max(point.cost - best.cost, 0.0) / uncertainty.variance) / uncertainty.quantile)
        if abs(rise - 1) < _CLOSE:
            return value
        previous = inner
        if rise < 1:
            inner, near = (trial, rise), point
        else:
            outer = trial, rise
        (a, at_a), (b, at_b) = (previous, inner) if outer is None else (inner, outer)
        secant = a + (b - a) * (1 - at_a) / (at_b - at_a) if at_b > at_a else np.inf
        trial = (
            min(secant, _STRIDE * b, b + 2)
            if outer is None
            else float(np.clip(secant, a + (b - a) / 50, b - (b - a) / 50))
        )
    return np.nan


def interval(uncertainty: Uncertainty, index: int) -> list[float]:
    """The values of one unknown that an F test at 95% does not reject."""
    study = _with_fixed_noise(uncertainty.point)
    return [_end(uncertainty, study, index, sign) for sign in (-1, 1)]
