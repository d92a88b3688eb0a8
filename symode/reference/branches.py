"""Keeps an integration on one root of equations that are nonlinear in the highest derivatives.

Step-size control does not see a change of root where the rates depend little on it, as on the pH in a titration.
"""

import numpy as np
import sympy as sp

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.numeric import Numeric
from symode.system.records import Array

# Two roots are one if they are this close, relative to their own size or to the largest.
_SAME, _SAME_AT_ZERO = 1e-5, 1e-10


class Branches:
    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, model = dynamics, dynamics.model
        powers = sp.Tuple(*model.equations).atoms(sp.Pow)
        divisors = [p.base for p in powers if p.exp.is_negative and not p.base.free_symbols.isdisjoint(model.highest)]
        self.divisors = Numeric(divisors, model.columns)

    def differ(self, start: Array, end: Array) -> bool:
        """Whether a pole or a singular Jacobian lies between two solved points, or `end` does not lead back."""
        if (self._signs(start) * self._signs(end) < 0).any():
            return True
        highest, back = self.dynamics.highest, start.copy()
        back[highest] = end[highest]
        self.dynamics.solve(back)
        sizes = np.abs(start[highest]) + np.abs(end[highest])
        return bool((np.abs(back - start)[highest] > _SAME * sizes + _SAME_AT_ZERO * sizes.max()).any())

    def _signs(self, x: Array) -> Array:
        leading = self.dynamics.equations.jacobian(x)[:, self.dynamics.highest]
        return np.append(np.sign(self.divisors(x)), np.linalg.slogdet(leading).sign)
