"""Forward sensitivities of a batch: the derivatives of its curves by the parameters, one window after another."""

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.batch.curves import Curves
from symode.training.batch.equations import Equations
from symode.training.batch.iterations import Factors


def start_tangents(equations: Equations, parameters: Array, columns: Indices) -> Array:
    """Differentiate the initial states by the parameters in `columns`, (states, members, columns)."""
    tangents = np.zeros((equations.start.count, parameters.shape[1], len(columns)))
    if equations.start.partials:
        for (row, column), slopes in zip(equations.start.partials, equations.start_slopes(parameters), strict=True):
            tangents[row][:, columns == column] = slopes[:, None]
    return tangents


def batch_tangents(curves: Curves, state: Array, columns: Indices) -> tuple[Array, Array]:
    """Differentiate `curves.first` and `curves.jets` by the parameters in `columns`, which become their last axis.

    `state` (states, members, columns) has the derivatives at the start, and is overwritten with those at the end.
    """
    kernel = curves.kernel
    by_states = kernel.equations.by_states
    by_parameters = kernel.equations.by_parameters
    count = len(columns)
    entries, directions = np.nonzero(by_parameters.columns[:, None] == columns)
    known = curves.known(slice(None))
    all_slopes = by_states.entries(curves.jets[kernel.states], known)
    forcing = by_parameters.entries(curves.jets[kernel.states], known)[entries]

    first = np.empty((*curves.first.shape, count))
    jets = np.empty((*curves.jets.shape, count))
    for stage in curves.stages:
        members = curves.members[stage]
        slopes = all_slopes[..., stage]
        factors = Factors(kernel, curves.half_widths[stage])
        factors.update(curves.jets[..., stage], slopes)
        first[:, stage] = state[:, members]
        own = np.zeros((*curves.jets.shape[:2], len(members), count))
        # To the integrals, each direction is one more window.
        as_windows = own.reshape(*own.shape[:2], -1), first[:, stage].reshape(len(first), -1)
        half_widths = curves.half_widths[stage].repeat(count)
        # With zero rates the states stay on their polynomial from the start. Newton's step from there is exact.
        kernel.integrate(*as_windows, half_widths)
        right = by_states.times(slopes[..., None], own[kernel.states])
        right[by_parameters.rows[entries], :, :, directions] += forcing[..., stage]
        own[kernel.highest] = factors.solve_many(right)
        kernel.integrate(*as_windows, half_widths)
        jets[:, :, stage] = own
        state[:, members] = own[kernel.states, -1]
    return first, jets
