"""Forward sensitivities of a batch: the derivatives of its curves by the parameters, one window after another."""

from dataclasses import replace

import numpy as np

from symode.training.batch.curves import Curves
from symode.training.batch.iterations import Factors


def batch_tangents(curves: Curves, count: int) -> list[Curves]:
    """Differentiate the curves by each of their first `count` parameters. Each derivative is a `Curves` again."""
    kernel = curves.kernel
    equations = kernel.equations
    by_states = equations.by_states
    by_parameters = equations.by_parameters
    # (count, states, members): the derivatives of the state where each member stands.
    state = np.zeros((count, kernel.scheme.n_states, curves.count))
    if equations.start.partials:
        for (row, column), slopes in zip(
            equations.start.partials, equations.start_slopes(curves.parameters), strict=True
        ):
            if column < count:
                state[column, row] = slopes

    first = np.empty((count, *curves.first.shape))
    jets = np.zeros((count, *curves.jets.shape))
    for stage in curves.stages:
        members = curves.members[stage]
        half_widths = curves.half_widths[stage]
        known = curves.known(stage)
        states = curves.jets[kernel.states, :, stage]
        slopes = by_states.entries(states, known)
        forcing = by_parameters.entries(states, known)
        windows = np.arange(len(members))
        factors = Factors(kernel, len(members))
        factors.update(windows, curves.jets[..., stage], slopes, half_widths)
        first[..., stage] = state[..., members]
        for index in range(count):
            # With zero rates the states stay on their polynomial from the start. Newton's step from there is exact.
            own = jets[index][..., stage]
            kernel.integrate(own, first[index][:, stage], half_widths)
            right = by_states.times(slopes, own[kernel.states])
            entries = by_parameters.columns == index
            right[by_parameters.rows[entries]] += forcing[entries]
            own[kernel.highest] = factors.solve(windows, right)
            kernel.integrate(own, first[index][:, stage], half_widths)
        state[..., members] = jets[:, kernel.states, -1, stage]
    return [replace(curves, first=first[index], jets=jets[index]) for index in range(count)]
