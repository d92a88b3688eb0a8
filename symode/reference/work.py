"""The limit on a reference solve. It counts work and reads no clock, so a busy machine gives the same verdict."""

from symode.compiler.passes.delays import varying_lags
from symode.compiler.runtime.dynamics import Dynamics
from symode.reference.result import GaveUp

# The unit of work is one evaluation of a few explicit equations, with its share of the integrator's own arithmetic.
# This many take about a second on one core.
UNITS_PER_SECOND = 90_000

# So many jets double the cost of an evaluation.
_JETS_PER_UNIT = 40
# What it costs to find the highest derivatives by a linear solve, and by Newton's method, beside a formula for them.
_LINEAR_SOLVE = 4
_NEWTON_SOLVE = 20
# What it costs to look up one delayed value.
_LAG = 2


class WorkLimit:
    """Counts the work of all the solves that check one curve."""

    def __init__(self, units: float) -> None:
        self.remaining = units

    @property
    def reached(self) -> bool:
        return self.remaining < 0

    def spend(self, units: float) -> None:
        """Count some work. Raises GaveUp once there is none left."""
        self.remaining -= units
        if self.remaining < 0:
            raise GaveUp("the reference reached its limit of work")


def evaluation_cost(dynamics: Dynamics) -> float:
    """Estimate the units of work in one evaluation of a model's rates."""
    cost: float = 1 + dynamics.layout.jets.stop / _JETS_PER_UNIT
    if dynamics.explicit is None:
        cost *= _LINEAR_SOLVE if dynamics.linear else _NEWTON_SOLVE
    system = dynamics.model.system
    # A delay that varies is evaluated, and its steps may be repeated.
    return cost + _LAG * (len(system.lags) + len(varying_lags(system)))
