"""Keeping implicit equations on one branch.

Nothing ties a window's highest derivatives and algebraic variables to those of the window before, so where the
equations have several roots, training could settle on another one with no residual to show for it.
"""

import numpy as np

from symode.compiler.runtime.dynamics import dynamics_of
from symode.system.records import Array
from symode.training.arrays import EPS, to_numpy
from symode.training.collocation.scheme import Scheme
from symode.training.ivp.controller import Accuracy

# A value at a window's start is extrapolated, and may be off by this many times the error inside.
_EXTRAPOLATION = 30.0


class Branch:
    """Checks that the highest derivatives are continuous from one window to the next."""

    def __init__(self, scheme: Scheme, accuracy: Accuracy) -> None:
        self.scheme = scheme
        self.accuracy = accuracy
        self.peaks = np.zeros(scheme.n_variables)
        # A delay brings back jumps at times that are no junctions.
        self.watched = not scheme.model.system.lags and not dynamics_of(scheme.model).linear
        if self.watched:
            self._to_start = to_numpy(scheme.basis.matrices(-np.ones(1))[1])[0]

    def continues(self, before: Array, x: Array) -> bool:
        """Tell whether the window `x` (nodes, columns) starts where the columns `before` (1, columns) leave off."""
        if not self.watched:
            return True
        accuracy = self.accuracy
        highest = self.scheme.model.layout.highest
        last = before[0, highest]
        values = x[:, highest]
        sizes = np.abs(values).max(0)
        self.peaks = np.maximum(self.peaks, np.abs(last))
        errors = np.abs(to_numpy(self.scheme.basis.weakest) @ values).max(0)
        errors += accuracy.tolerance * (sizes + accuracy.floor * self.peaks) + EPS * self.peaks
        return bool((np.abs(self._to_start @ values - last) <= _EXTRAPOLATION * errors).all())
