"""What the analysis finds out about a system: the one record that both lowerings start from."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from symode.errors import Place
from symode.system.records import Condition, System, jet


@dataclass(frozen=True)
class Switch:
    """A discontinuity, taken out of the equations so that they are smooth while `mode` is held fixed.

    The mode is floor(`argument`) for a staircase; otherwise 1 where `argument` > 0 and 0 where it is < 0, and
    1/2 on an argument that stays at zero. An argument may contain the modes of earlier switches.
    """

    mode: sp.Symbol
    argument: sp.Expr
    place: Place
    staircase: bool = False


@dataclass(frozen=True, eq=False)
class Model:
    """A system whose equations can be solved for the highest derivative of each variable."""

    system: System
    # After index reduction, so possibly above the system's own.
    orders: tuple[int, ...]
    # Expressions of `columns`, with modes in place of every non-smooth function.
    equations: tuple[sp.Expr, ...]
    # The equations that index reduction differentiated, with their lower derivatives: zero along a solution.
    constraints: tuple[sp.Expr, ...]
    switches: tuple[Switch, ...]
    # The time at which the conditions fix the whole state; None for a boundary problem.
    origin: float | None
    # The conditions that determine the solution, and those that are only checked against it.
    conditions: tuple[Condition, ...]
    surplus: tuple[Condition, ...]
    # How often each equation was differentiated, which is how many of `constraints`, in order, come from it.
    differentiations: tuple[int, ...]

    @cached_property
    def states(self) -> tuple[sp.Symbol, ...]:
        """The first-order state: variable by variable, each derivative below the highest."""
        pairs = zip(self.system.variables, self.orders, strict=True)
        return tuple(jet(name, k) for name, order in pairs for k in range(order))

    @cached_property
    def highest(self) -> tuple[sp.Symbol, ...]:
        """What the equations determine: each variable's highest derivative, or its value if it is algebraic."""
        return tuple(map(jet, self.system.variables, self.orders))

    @cached_property
    def jets(self) -> tuple[sp.Symbol, ...]:
        return self.states + self.highest

    @cached_property
    def columns(self) -> tuple[sp.Symbol, ...]:
        """The arguments of lowered functions: jets, lags, parameters, time, measured inputs, modes."""
        system = self.system
        return (
            *self.jets,
            *(lag.symbol for lag in system.lags),
            *(parameter.symbol for parameter in system.parameters),
            system.time,
            *(measured.symbol for measured in system.inputs),
            *(switch.mode for switch in self.switches),
        )
