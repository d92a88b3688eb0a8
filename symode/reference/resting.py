"""A switch that stops its own argument, as in s' = -(s > 0), leaves it on its level and not a rounding error beyond."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.records import Array

_ON_LEVEL = 0.5


class Rests:
    """Puts such arguments on their levels. `settle` renews the modes and derivatives in the point `x` (columns,)."""

    def __init__(self, dynamics: Dynamics, x: Array, settle: Callable[[], None]) -> None:
        self.dynamics = dynamics
        self.x = x
        self.settle = settle

    @cached_property
    def _arguments(self) -> Evaluator:
        dynamics = self.dynamics
        return Evaluator(dynamics.arguments.expressions, dynamics.model.columns, dynamics.layout.time + 1)

    def follow(self, before: Array, state_errors: Array) -> None:
        """Try each step that has been thrown since the point `before`, moving states by at most `state_errors`."""
        layout, x = self.dynamics.layout, self.x
        thrown = (x[layout.modes] != before[layout.modes]) & ~self.dynamics.staircase
        for index in np.flatnonzero(thrown).tolist():
            if not self._is_still(index):
                continue
            gradient = self._arguments.jacobian(x)[index, layout.states]
            miss = self._arguments(x)[index]
            if not abs(miss) < np.abs(gradient) @ state_errors:
                continue
            beyond = x.copy()
            x[layout.states] -= miss * gradient / (gradient @ gradient)
            self.settle()
            if x[layout.modes][index] != _ON_LEVEL or not self._is_still(index):
                x[:] = beyond

    def _is_still(self, index: int) -> bool:
        """Say whether a switch's argument holds only states that do not move."""
        layout = self.dynamics.layout
        gradient = self._arguments.jacobian(self.x)[index]
        return not (gradient[layout.states.stop :].any() or gradient[layout.states] @ self.x[layout.rates])
