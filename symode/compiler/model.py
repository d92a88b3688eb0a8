"""What the analysis finds out about a system: the one record that both lowerings start from."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from symode.compiler.layout import Layout
from symode.compiler.source_map import MappedSystem, Slide
from symode.errors import Place
from symode.system.records import Condition, System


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
    def layout(self) -> Layout:
        """The order of the columns."""
        return Layout(self.system, self.orders, [switch.mode for switch in self.switches])

    @property
    def columns(self) -> tuple[sp.Symbol, ...]:
        """The arguments of lowered functions, in the order of `layout`."""
        return self.layout.symbols

    @cached_property
    def states(self) -> tuple[sp.Symbol, ...]:
        """The first-order state: variable by variable, each derivative below the highest."""
        return self.columns[self.layout.states]

    @cached_property
    def highest(self) -> tuple[sp.Symbol, ...]:
        """What the equations determine: each variable's highest derivative, or its value if it is algebraic."""
        return self.columns[self.layout.highest]

    @property
    def slides(self) -> tuple[Slide, ...]:
        """The switches along which the solution may slide."""
        return self.system.slides if isinstance(self.system, MappedSystem) else ()

    @cached_property
    def latches(self) -> dict[sp.Symbol, int]:
        """For the weight of each slide, the position of the switch that says whether it is going on."""
        weights = {slide.weight * (1 - slide.weight): slide.weight for slide in self.slides}
        return {weights[switch.argument]: i for i, switch in enumerate(self.switches) if switch.argument in weights}

    @cached_property
    def jets(self) -> tuple[sp.Symbol, ...]:
        """The states, then the highest derivatives."""
        return self.columns[self.layout.jets]
