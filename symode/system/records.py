"""A problem with every name resolved: flat SymPy expressions over plain real symbols.

Constants and definitions are substituted away. What remains in an expression is the independent variable, jets
(`y`, `y'`, ...), parameters, and the symbols that stand for lags, measured inputs and, in conditions, samples.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import sympy as sp
from numpy.typing import NDArray
from sympy.core.relational import Relational

from symode.errors import Place

Array = NDArray[np.float64]

# Labels that are text are numbered from here, clear of those that are numbers.
FIRST_LABEL = 1e12


@cache
def jet(variable: str, order: int = 0) -> sp.Symbol:
    """The symbol for a derivative of a variable; it prints as the user would write it."""
    return sp.Symbol(variable + "'" * order, real=True)


def present(symbol: sp.Symbol) -> sp.Symbol:
    """The symbol that stands, inside the integrand of a `Memory`, for another one's value at the present time."""
    return sp.Symbol(f"[{symbol} now]", real=True)


def part_names(name: str) -> tuple[str, str]:
    """Name the real and the imaginary part of a complex variable or output."""
    return f"re({name})", f"im({name})"


@dataclass(frozen=True)
class Statement:
    """An expression with its name, if it has one, and its origin. An equation's expression equals zero."""

    expression: sp.Expr
    place: Place
    name: str = ""


@dataclass(frozen=True)
class Sample:
    """`symbol` stands for `expression` at the time `start` or, with an `end`, for its integral between the two."""

    symbol: sp.Symbol
    expression: sp.Expr
    start: float
    end: float | None = None

    @property
    def is_integral(self) -> bool:
        return self.end is not None


@dataclass(frozen=True)
class Condition:
    """`expression`, of samples and parameters, equals zero. A sample at a point is always of a single jet."""

    expression: sp.Expr
    samples: tuple[Sample, ...]
    place: Place


@dataclass(frozen=True)
class Formula:
    """Something that the user asks to see, under its label. `expression` may hold these samples, of any expressions."""

    name: str
    expression: sp.Expr
    samples: tuple[Sample, ...]
    place: Place


@dataclass(frozen=True)
class Plotted:
    """A curve in the numbered `panel` of a plot. Without an abscissa, it is against time."""

    ordinate: Formula
    abscissa: Formula | None
    panel: int

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.ordinate,) if self.abscissa is None else (self.ordinate, self.abscissa)

    def changed(self, change: Callable[[Formula], Formula]) -> "Plotted":
        """Apply a change to both formulas."""
        return Plotted(change(self.ordinate), self.abscissa and change(self.abscissa), self.panel)


@dataclass(frozen=True)
class Prior:
    """A distribution of an unknown, with its most probable value. The scale of a lognormal one is of the logarithm."""

    distribution: str
    mode: float
    scale: float


@dataclass(frozen=True)
class Parameter:
    """A constant that stays symbolic: an unknown (`fit:`), a varied one (`vary:`) or an experiment's (`by`).

    `fit: y(0)` is an unknown named "y(0)", with a condition that sets y(0) to it.
    """

    symbol: sp.Symbol
    place: Place
    start: float | None = None
    low: float = -np.inf
    high: float = np.inf
    prior: Prior | None = None
    # Of an unknown: the settings for each of whose values it has a copy.
    per: tuple[str, ...] = ()
    # Of a setting: the texts that its values from `FIRST_LABEL` on stand for.
    labels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return str(self.symbol.name)

    @property
    def first_guess(self) -> float:
        """The user's start, or else a value well inside the bounds."""
        if self.start is not None:
            return self.start
        if np.isfinite(self.high - self.low):
            return (self.low + self.high) / 2
        return float(np.clip(1.0, self.low + 1, self.high - 1))

    def text(self, value: float) -> str:
        """Write one of its values as the data have it."""
        return self.labels[int(value - FIRST_LABEL)] if self.labels and value >= FIRST_LABEL else f"{value:.15g}"


@dataclass(frozen=True)
class UnknownTerm:
    """`fit: f(x)`. Expressions apply `function`; `arguments` are those of the declaration, resolved."""

    function: sp.FunctionClass
    arguments: tuple[sp.Expr, ...]
    place: Place


@dataclass(frozen=True)
class Lag:
    """`symbol` stands for a derivative of a variable at the time t - `delay`, which may depend on parameters."""

    symbol: sp.Symbol
    variable: str
    order: int
    delay: sp.Expr
    place: Place


@dataclass(frozen=True)
class Memory:
    """`symbol` stands for an integral over time that is a term of an equation. A Caputo derivative is one too.

    The time and the symbols in `integrand` run from `lower` to `upper`, each of which is a constant or the present time
    less a constant. `present` maps the integrand's further symbols to those whose present values they are.
    """

    symbol: sp.Symbol
    integrand: sp.Expr
    lower: sp.Expr
    upper: sp.Expr
    present: Mapping[sp.Symbol, sp.Symbol]
    place: Place
    # What the rewrite pass has put in place of `symbol`.
    expansion: sp.Expr | None = None


@dataclass(frozen=True)
class Kernels:
    """How the kernels of the memory terms are approximated, where they have no exact form in a few states."""

    # The relative error to aim at, and the largest that the pass reached: zero if it approximated nothing.
    aim: float = 1e-9
    error: float = 0.0
    # What the pass found numerically, in order. Given these, it builds the same system on any machine.
    choices: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class Input:
    """`symbol` stands for the function that is linear between rows; `times` increase and cover the span."""

    symbol: sp.Symbol
    times: Array
    values: Array
    place: Place


@dataclass(frozen=True)
class Settling:
    """The part of the span from `start` to `end` stands for the time `duration`, in which the solution comes to rest.

    Where the constant `condition` is 0 and not 1, it stands for no time at all.
    """

    start: float
    end: float
    duration: float
    condition: sp.Expr
    place: Place


@dataclass(frozen=True)
class Event:
    """A jump, either `at` a time (again after each `every`) or whenever `trigger` turns from false to true.

    `changes` maps jets and settable constants to their new values, in terms of the values just before. A trigger is
    made of comparisons, joined by And and Or; docs/events.md has the rules of firing.
    """

    place: Place
    changes: Mapping[sp.Symbol, sp.Expr]
    stop: bool = False
    at: sp.Expr | None = None
    every: sp.Expr | None = None
    trigger: sp.Basic | None = None

    @property
    def guards(self) -> tuple[sp.Expr, ...]:
        """The left side minus the right side of each comparison in the trigger, without repeats."""
        if self.trigger is None:
            return ()
        return tuple(dict.fromkeys(comparison.lhs - comparison.rhs for comparison in _comparisons(self.trigger)))


def _comparisons(trigger: sp.Basic) -> list[Relational]:
    if isinstance(trigger, Relational):
        return [trigger]
    return [comparison for part in trigger.args for comparison in _comparisons(part)]


@dataclass(frozen=True, eq=False)
class Series:
    """The observed cells of one data column in one experiment, sorted by time; `noise` is from `NAME_sd`."""

    name: str
    expression: sp.Expr
    times: Array
    values: Array
    noise: Array | None = None
    # From `noise:`. Without a `distribution`, the option `noise` decides.
    distribution: str = ""
    scale: sp.Expr | None = None
    # -1 where a value is only known to be below its entry, 1 where above, and 0 elsewhere.
    censoring: Array | None = None

    def part(self, rows: NDArray[Any]) -> "Series":
        """Return the series of some rows, which are given as a mask or as increasing indices."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


@dataclass(frozen=True)
class Experiment:
    """Observations made with the same values of the `by` constants (none, without `by`)."""

    series: tuple[Series, ...]
    settings: Mapping[sp.Symbol, float] = field(default_factory=dict)
    # The values of the system's `tabled` parameters.
    tabled: tuple[float, ...] = ()


@dataclass(frozen=True)
class Group:
    """The variables, or the outputs, that are the entries of one indexed name, vector or matrix.

    `indices` has the index of each member, in rising order: (3,) for `u[3]`, and (1, 2) for `P[1,2]`. It may have gaps.
    The last `rank` indices count the entries of a vector (1) or a matrix (2), and any before them are written indices.
    So `u[i]` has the rank 0, and both the vector `r` and the vectors `r[i]` have the rank 1.
    """

    name: str
    members: tuple[str, ...]
    indices: tuple[tuple[int, ...], ...]
    rank: Literal[0, 1, 2] = 0


@dataclass(frozen=True, eq=False)
class System:
    """The validated statement of what is asked. There are as many equations as variables."""

    time: sp.Symbol
    span: tuple[float, float]
    variables: tuple[str, ...]
    # The highest derivative of each variable in the equations; 0 for an algebraic variable.
    orders: tuple[int, ...]
    equations: tuple[Statement, ...]
    conditions: tuple[Condition, ...]
    # The ends of the span, if one holds an unknown. `span` and the times of samples are then those of
    # `times.standard_time`. Otherwise they are the user's own, and may be infinite.
    ends: tuple[sp.Expr, sp.Expr] | None = None
    invariants: tuple[Statement, ...] = ()
    # Where the user asked the compiler to find further ones, by `invariant: auto` or with a Lagrangian.
    invariant_search: Place | None = None
    # The variables and outputs that the user stated as complex. Each is here as the two of `part_names`.
    complex_names: frozenset[str] = frozenset()
    # Definitions without arguments that vary in time.
    outputs: tuple[Statement, ...] = ()
    # Definitions that are numbers of the solution: they hold only samples and parameters.
    values: tuple[Formula, ...] = ()
    plots: tuple[Plotted, ...] = ()
    # The next three are named by their variable (`exact` also by an output), and depend on time and parameters only.
    exact: tuple[Statement, ...] = ()
    guesses: tuple[Statement, ...] = ()
    histories: tuple[Statement, ...] = ()
    lags: tuple[Lag, ...] = ()
    memories: tuple[Memory, ...] = ()
    kernels: Kernels = Kernels()
    # Once the memory terms are expanded: the equations as they were before.
    unexpanded: tuple[sp.Expr, ...] = ()
    # Hidden variables that are the terms of one sum. Each is measured against the largest in its pool.
    pools: tuple[tuple[str, ...], ...] = ()
    inputs: tuple[Input, ...] = ()
    events: tuple[Event, ...] = ()
    settlings: tuple[Settling, ...] = ()
    # The constants that events set, by name, with their first values. Expressions hold the symbol of that name.
    settable: tuple[Statement, ...] = ()
    unknowns: tuple[Parameter, ...] = ()
    unknown_terms: tuple[UnknownTerm, ...] = ()
    # The times and amounts in tables of events that differ among the experiments.
    tabled: tuple[Parameter, ...] = ()
    varied: tuple[Parameter, ...] = ()
    settings: tuple[Parameter, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    # Long sums that many equations hold as the symbol of that name. A rewrite pass makes them hidden variables.
    shared_sums: tuple[Statement, ...] = ()
    # For display only: the text of each statement that stands for many, by its place.
    short_forms: Mapping[Place, str] = field(default_factory=dict)
    # For display only: which of the stated variables, and which outputs, belong together.
    groups: tuple[Group, ...] = ()
    # For display only: the values that were substituted.
    constants: Mapping[str, float] = field(default_factory=dict)
    # From `set:` lines, checked by `read_option`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Remarks for the user, such as the names of unused data columns.
    notes: tuple[str, ...] = ()
    # The file's first comment line.
    title: str = ""

    @property
    def has_fixed_span(self) -> bool:
        """Whether both ends of the span are known and finite."""
        return self.ends is None and bool(np.isfinite(self.span).all())

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """All symbolic constants, in the order of every array of parameter values."""
        return self.unknowns + self.tabled + self.varied + self.settings

    def describe(self, experiment: Experiment) -> str:
        """Name an experiment, as "ID = A, dose = 100"."""
        return ", ".join(f"{own.name} = {own.text(experiment.settings[own.symbol])}" for own in self.settings)
