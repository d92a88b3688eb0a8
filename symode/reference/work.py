"""The limit on a reference solve. It counts work and reads no clock, so a busy machine gives the same verdict."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from symode.compiler.passes.delays import varying_lags
from symode.compiler.runtime.dynamics import Dynamics
from symode.reference.floats import float_solver
from symode.reference.result import GaveUp

# The unit of work is one evaluation of a few explicit equations, with its share of the integrator's own arithmetic.
# This many take about a second on one core.
UNITS_PER_SECOND = 90_000

# The compiled driver's own share of an evaluation.
_DRIVER = 0.2
# So many operations on floats make a unit.
_OPERATIONS_PER_UNIT = 160
# A large system is evaluated by a few vector operations, which take a further unit for every so many jets.
_VECTOR_CALLS = 4
_VECTOR_JETS_PER_UNIT = 250
# So many jets double the cost of solving implicit equations.
_JETS_PER_UNIT = 40
# What it costs to find the highest derivatives by a linear solve, and by Newton's method, beside a formula for them.
_LINEAR_SOLVE = 4
_NEWTON_SOLVE = 35
# What it costs to look up one delayed value.
_LAG = 2


class WorkLimit:
    """Counts the work of all the solves that check one curve."""

    def __init__(self, units: float) -> None:
        self.remaining = units

    @property
    def reached(self) -> bool:
        return self.remaining < 0

    @contextmanager
    def at_most(self, units: float) -> Iterator[None]:
        """Allow only so much of the remaining work within the block."""
        held_back = max(self.remaining - units, 0.0)
        self.remaining -= held_back
        try:
            yield
        finally:
            self.remaining += held_back

    def spend(self, units: float) -> None:
        """Count some work. Raises GaveUp once there is none left."""
        self.remaining -= units
        if self.remaining < 0:
            raise GaveUp("the reference reached its limit of work")


def driver_cost(dynamics: Dynamics) -> float:
    """Estimate the units of work in one evaluation of a model's rates by the compiled driver."""
    solver = float_solver(dynamics)
    return evaluation_cost(dynamics) if solver is None else _DRIVER + solver.operations / _OPERATIONS_PER_UNIT


@lru_cache(maxsize=8)
def evaluation_cost(dynamics: Dynamics) -> float:
    """Estimate the units of work in one evaluation of a model's rates."""
    jets = dynamics.layout.jets.stop
    # Any evaluation of nonlinear equations may need the damped iteration.
    if dynamics.linear and (solver := float_solver(dynamics)):
        cost = 1 + solver.operations / _OPERATIONS_PER_UNIT
    elif dynamics.explicit is not None:
        cost = _VECTOR_CALLS + jets / _VECTOR_JETS_PER_UNIT
    else:
        cost = (1 + jets / _JETS_PER_UNIT) * (_LINEAR_SOLVE if dynamics.linear else _NEWTON_SOLVE)
    system = dynamics.model.system
    # A delay that varies is evaluated, and its steps may be repeated.
    return cost + _LAG * (len(system.lags) + len(varying_lags(system)))
