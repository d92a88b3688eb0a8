"""Whether a curve runs through a pole of its equations. Collocation can step over one, and so join two solutions."""

from collections.abc import Callable

import numpy as np

from symode.system.records import Array

# Halving the bracket of a pole so often makes the rate at both its ends about 2^11 times as large, at least.
_HALVINGS = 12
_GROWTH = 100


class PoleCrossed(Exception):
    """The curve under test runs through a pole at `time`."""

    def __init__(self, time: float) -> None:
        super().__init__(time)
        self.time = time


def refuse_poles(rates: Callable[[Array], Array], grids: Array) -> None:
    """Raise PoleCrossed if a rate changes its sign by way of infinity, between two neighbouring times of a grid.

    `rates` maps (n,) times to what the equations give there, (rows, n). `grids` is (grids, times).
    Bisection on a change of sign makes the rate shrink at a zero, leaves its size at a jump, and makes it grow at a
    pole, whatever function is behind it.
    """
    values = rates(grids.ravel()).reshape(-1, *grids.shape)
    row, grid, node = np.nonzero(values[..., :-1] * values[..., 1:] < 0)
    if not row.size:
        return
    # Each is (2, changes of sign): the two ends of every bracket.
    ends = np.array([grids[grid, node], grids[grid, node + 1]])
    end_rates = np.array([values[row, grid, node], values[row, grid, node + 1]])
    first_sizes = np.abs(end_rates).min(axis=0)
    each = np.arange(len(row))
    for _ in range(_HALVINGS):
        middles = ends.mean(axis=0)
        middle_rates = rates(middles)[row, each]
        moved = (middle_rates * end_rates[0] < 0).astype(int)
        ends[moved, each] = middles
        end_rates[moved, each] = middle_rates
    # Rounding noise can grow too, but not to beyond the sizes that the rate has elsewhere.
    usual_sizes = np.nanmedian(np.abs(values).reshape(len(values), -1), axis=1)[row]
    poles = np.abs(end_rates).min(axis=0) > _GROWTH * np.maximum(first_sizes, usual_sizes / _GROWTH)
    if poles.any():
        raise PoleCrossed(float(ends[0, poles].min()))
