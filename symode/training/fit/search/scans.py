"""Scans of the unknowns that give the sum of squares many minima: a frequency, a delay or the time of a switch.

It has these minima even while the curve stays on the data, but there a value costs only one evaluation of the
equations to try.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem

# Values are tried this many decades around the natural size.
_DECADES = 1.5
# This many values are 2% apart, which tells frequencies apart over 25 periods.
_FREQUENCY_VALUES = 300
# The fit changes more slowly with a delay or the time of a switch, and those cost more to try.
_TIME_VALUES = 60


def _in_delay_or_switch(problem: FitProblem) -> Mask:
    model = problem.model
    return problem.occurring_in([*(lag.delay for lag in model.system.lags), *(s.argument for s in model.switches)])


def multimodal(problem: FitProblem) -> Mask:
    """Say which unknowns are inside a periodic function, a delay or a switch."""
    waves = sp.Tuple(*problem.model.equations).atoms(sp.sin, sp.cos)
    return (problem.occurring_in(list(waves)) | _in_delay_or_switch(problem)) & ~problem.is_term_weight


def _linearised_equations(problem: FitProblem, trajectories: Sequence[Trajectory], unknowns: Array) -> Array:
    """Evaluate the equations along the curves, and their partials: (nodes, equations, 1 + unknowns)."""
    first = 1 + problem.model.layout.parameters.start
    wanted = [0, *range(first, first + len(problem.model.system.unknowns))]
    tables = []
    for trajectory in trajectories:
        x = trajectory.coupled.nodes.columns(trajectory.piecewise, problem.parameters(trajectory.experiment, unknowns))
        tables.append(to_numpy(trajectory.scheme.lowered.equations.table(x))[..., wanted])
    return np.concatenate(tables)


def _misfit(table: Array, weights: Array) -> float:
    """Return the norm of what a linear step in all unknowns leaves of the equations, each with its weight."""
    rows = (table * weights[:, None]).reshape(-1, table.shape[-1])
    if not np.isfinite(rows).all():
        return np.inf
    residuals = rows[:, 0]
    jacobian = rows[:, 1:] / np.maximum(np.linalg.norm(rows[:, 1:], axis=0), TINY)
    return float(np.linalg.norm(residuals - jacobian @ np.linalg.lstsq(jacobian, residuals, rcond=1e-10)[0]))


def _values_to_try(problem: FitProblem, index: int, present: float) -> Array:
    low = problem.low[index]
    high = problem.high[index]
    count = _TIME_VALUES if _in_delay_or_switch(problem)[index] else _FREQUENCY_VALUES
    values = np.copysign(problem.sizes.unknowns[index], present) * np.logspace(-_DECADES, _DECADES, count)
    if np.isfinite(high - low):
        values = np.append(values, np.linspace(low, high, count + 2))
    return np.append(present, values[(low < values) & (values < high)])


def scanned(problem: FitProblem, trajectories: Sequence[Trajectory], unknowns: Array, chosen: Mask) -> Array:
    """Set each of the `chosen` unknowns in turn to the value that suits the curves best, and return all unknowns."""
    residuals = _linearised_equations(problem, trajectories, unknowns)[..., 0]
    weights = 1 / np.maximum(np.linalg.norm(residuals, axis=0), TINY)
    for index in np.flatnonzero(chosen).tolist():
        own = [trajectories[k] for k in np.flatnonzero((problem.slots == index).any(1)).tolist()]
        values = _values_to_try(problem, index, unknowns[index])
        trials = np.tile(unknowns, (len(values), 1))
        trials[:, index] = values
        misfits = [_misfit(_linearised_equations(problem, own, trial), weights) for trial in trials]
        unknowns = trials[np.argmin(misfits)]
        problem.check_budget()
    return unknowns
