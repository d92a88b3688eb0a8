"""Scans of the unknowns that enter the equations nonlinearly, such as a frequency, a delay or the time of a switch.

The sum of squares has many minima in these even while the curve stays on the data, but there a value costs only one
evaluation of the equations to try.
"""

import numpy as np
import sympy as sp

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Mask, Trajectory

# Values are tried this many decades around the natural size; a step of 2% tells frequencies apart over 25 periods.
_DECADES, _VALUES = 1.5, 300
# What goes through a lag or a switch changes more slowly, and costs more to try.
_FEWER_VALUES = 60


def rugged(study: FitProblem) -> Mask:
    """Which unknowns are inside a periodic function, a delay or a switch."""
    model = study.model
    waves = sp.Tuple(*model.equations).atoms(sp.sin, sp.cos)
    return study.among([*waves, *(lag.delay for lag in model.system.lags), *(s.argument for s in model.switches)])


def _linearised(study: FitProblem, tracks: list[Trajectory], unknowns: Array) -> Array:
    """(nodes, equations, 1 + unknowns): the equations along the curves, and their derivatives by the unknowns."""
    tables, lowered = [], tracks[0].scheme.lowered
    first = 1 + lowered.differentiate - len(study.model.system.parameters)
    for track in tracks:
        x = track.coupled.nodes.columns(track.piecewise, study.parameters(track.experiment, unknowns))
        tables.append(to_numpy(lowered.equations.table(x))[..., [0, *range(first, first + len(unknowns))]])
    return np.concatenate(tables)


def _misfit(table: Array, weights: Array) -> float:
    """What is left of the equations after a linear step in all unknowns."""
    rows = (table * weights[:, None]).reshape(-1, table.shape[-1])
    if not np.isfinite(rows).all():
        return np.inf
    slopes = rows[:, 1:] / np.maximum(np.linalg.norm(rows[:, 1:], axis=0), 1e-300)
    return float(np.linalg.norm(rows[:, 0] - slopes @ np.linalg.lstsq(slopes, rows[:, 0], rcond=1e-10)[0]))


def scanned(study: FitProblem, tracks: list[Trajectory], unknowns: Array, chosen: Mask) -> Array:
    """The unknowns with each of the `chosen` in turn at the value that suits the curves best."""
    model, unknowns = study.model, unknowns.copy()
    weights = 1 / np.maximum(np.linalg.norm(_linearised(study, tracks, unknowns)[..., 0], axis=0), 1e-300)
    slow = study.among([*(lag.delay for lag in model.system.lags), *(switch.argument for switch in model.switches)])
    for index in np.flatnonzero(chosen):
        low, high, count = study.low[index], study.high[index], _FEWER_VALUES if slow[index] else _VALUES
        values = np.copysign(study.typical[index], unknowns[index]) * np.logspace(-_DECADES, _DECADES, count)
        if np.isfinite(high - low):
            values = np.append(values, np.linspace(low, high, count + 2)[1:-1])
        values = np.append(unknowns[index], values[(low < values) & (values < high)])
        trials = np.where(np.arange(len(unknowns)) == index, values[:, None], unknowns)
        unknowns = trials[np.argmin([_misfit(_linearised(study, tracks, trial), weights) for trial in trials])]
        study.check_budget()
    return unknowns
