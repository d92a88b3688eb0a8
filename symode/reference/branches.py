"""Keeps an integration on one root of equations that are nonlinear in the highest derivatives.

Step-size control does not see a change of root where the rates depend little on it, as on the pH in a titration.
"""

import numpy as np
import sympy as sp

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.records import Array

# Two roots are one if they are this close, relative to their own size or to the largest.
_SAME = 1e-5
_SAME_AT_ZERO = 1e-10


class BranchCheck:
    """Tests whether a step has gone over to another root."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        model = dynamics.model
        divisors = [power.base for power in sp.Tuple(*model.equations).atoms(sp.Pow) if power.exp.is_negative]
        self.divisors = Evaluator([d for d in divisors if not d.free_symbols.isdisjoint(model.highest)], model.columns)

    def changed(self, start: Array, end: Array) -> bool:
        """Say whether two solved points (columns,) lie on different roots.

        They do if a pole or a singular Jacobian lies between them, or if Newton's method at `start`, begun from the
        root at `end`, does not find the root at `start` again.
        """
        if (self._signs(start) * self._signs(end) < 0).any():
            return True
        highest = self.dynamics.layout.highest
        back = start.copy()
        back[highest] = end[highest]
        self.dynamics.solve(back)
        sizes = np.abs(start[highest]) + np.abs(end[highest])
        return bool((np.abs(back - start)[highest] > _SAME * sizes + _SAME_AT_ZERO * sizes.max()).any())

    def _signs(self, x: Array) -> Array:
        """Return the signs of the divisors, and of the determinant of the Jacobian by the highest derivatives."""
        leading = self.dynamics.equations.jacobian(x)[:, self.dynamics.layout.highest]
        return np.append(np.sign(self.divisors(x)), np.linalg.slogdet(leading).sign)
