"""`Problem`: the immutable, validated statement of what is asked."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from symode.data.tables import TextTable
from symode.errors import Place, ProblemError, listing
from symode.language import arguments
from symode.language.fit_arguments import distributions, per_experiment
from symode.language.overrides import overridden
from symode.language.plot_arguments import plots, plotted
from symode.language.resolution.normalisation import normalised
from symode.language.resolution.resolve import resolve
from symode.language.syntax.statements import Draft, MeasuredInput, Observations, Plot, TimedEvent
from symode.options import read_option
from symode.system.display import latex
from symode.system.records import System

# A browser takes seconds to typeset more.
_NOTEBOOK_ROWS = 40


class Problem:
    """A system of ordinary differential equations with all that belongs to it, from SymPy objects.

    Wherever an expression is expected, a number or the text of a formula will do. Bad input raises `ProblemError`.

    Args:
        equations: expressions that equal zero, or `Eq`, as for `sympy.dsolve`.
        conditions: `{y(0): 1, y(t).diff(t).subs(t, 0): 0}`, or a list of `Eq`.
        span: `(t, 0, 10)`.
        constants: `{w0: 12}`.
        invariants: conserved expressions, as a list or by name; or "auto", for those that the compiler can find.
        lagrangian: an expression, which gives an equation for each variable in it.
        reactions: a list of `(reactants, products, rate)`, such as `(2*A, B + C, k*A**2)`.
        steady: `{"in": (-1, 0)}`, a part of the span in which the solution comes to rest; or a list of two.
        definitions: `{N: S(t) + I(t), V(u): u**4}`; substituted where used.
        exact, guess, history: `{y(t): expression of t}`.
        events: a list of `{"at": 12, "every": 8, "set": {x(t): x(t) + 1}}` and `{"when": Eq(x(t), 0), "stop": True}`.
            The value of "at" may be a table: a `Path`, a data frame or a dict of arrays.
            `"set"` also takes constants, and `"record": True` only lists the firings.
        fit: a list of constants, values such as `y(0)` and functions such as `f(x(t))`; or a dict from those to None,
            a start, `(low, high)` or `(start, low, high)`.
        per: `{k: "ID"}`, for the unknowns that have a value of their own for each value of a column in `by`.
        noise: `{C: "lognormal"}` or `{C: ("normal", a + b*C)}`.
        prior: `{V: ("normal", 30, 5)}`.
        vary: `{w0: (10, 20)}`.
        data: a path, a data frame or a dict of arrays; or a list of those.
        by: the constants whose columns in the data tell the experiments apart.
        inputs: `{u(t): table}`, with a table as for `data`, or `(times, values)`.
        plot: a list of panels, each an expression, a pair `(y(t), x(t))` for y against x, or a list of those.
        options: options of the solve, as in a `set:` line.
        title: shown in summaries and plots.
    """

    __slots__ = ("_draft", "_system")
    _draft: Draft
    _system: System

    def __init__(
        self,
        equations: Any = None,
        conditions: Any = None,
        span: Any = None,
        constants: Any = None,
        invariants: Any = None,
        *,
        lagrangian: Any = None,
        reactions: Any = None,
        steady: Any = None,
        definitions: Any = None,
        exact: Any = None,
        guess: Any = None,
        history: Any = None,
        events: Any = None,
        fit: Any = None,
        vary: Any = None,
        per: Any = None,
        noise: Any = None,
        prior: Any = None,
        data: Any = None,
        by: Any = None,
        inputs: Any = None,
        plot: Any = None,
        options: Mapping[str, Any] | None = None,
        title: str = "",
    ) -> None:
        entries = (
            *arguments.relations("equation", equations, "equations"),
            *arguments.lagrangian(lagrangian),
            *arguments.reactions(reactions),
            *arguments.steady(steady),
            *arguments.relations("condition", conditions, "conditions"),
            arguments.span(span),
            *arguments.relations("definition", constants, "constants"),
            *arguments.relations("definition", definitions, "definitions"),
            *arguments.invariants(invariants),
            *arguments.curves("exact", exact),
            *arguments.curves("guess", guess),
            *arguments.curves("history", history),
            *arguments.events(events),
            *per_experiment(arguments.unknowns(fit), per),
            *distributions("noise", noise),
            *distributions("prior", prior),
            *arguments.ranges(vary),
            *arguments.data(data, by),
            *arguments.inputs(inputs),
            *plots(plot),
        )
        checked = dict(read_option(name, value, Place("options")) for name, value in (options or {}).items())
        self._draft = Draft(entries, checked, str(title))
        self._system = resolve(self._draft)

    @classmethod
    def from_draft(cls, draft: Draft) -> "Problem":
        problem = cls.__new__(cls)
        problem._draft = draft
        problem._system = resolve(draft)
        return problem

    @property
    def draft(self) -> Draft:
        """The statements as they were written."""
        return self._draft

    @property
    def resolved(self) -> System:
        """The problem with every name resolved, even if its unknowns still lack data."""
        return self._system

    @property
    def system(self) -> System:
        """The problem, ready to be solved. Only here must unknowns have data, which `with_data` may supply."""
        system = self._system
        places = [term.place for term in system.unknown_terms]
        # With algebraic variables, only the compiler can tell how many conditions are needed.
        # It also adds the condition that says where a cycle starts.
        may_have_surplus = len(system.conditions) > sum(system.orders) or 0 in system.orders or system.ends is not None
        if not may_have_surplus:
            places += [unknown.place for unknown in system.unknowns]
        if places and not system.experiments:
            if eigenproblem := normalised(system):
                return eigenproblem
            raise ProblemError(
                "nothing determines this unknown. Give observations, with 'data: file.csv' or --data; or, for an "
                "eigenvalue, one more condition.",
                places[0],
            )
        return system

    @property
    def files(self) -> tuple[Path, ...]:
        """The data files that were read."""
        tables = (
            entry.table for entry in self._draft.entries if isinstance(entry, Observations | MeasuredInput | TimedEvent)
        )
        paths = (table.path for table in tables if isinstance(table, TextTable) and table.path)
        return tuple(dict.fromkeys([*paths, *self._draft.included]))

    def override(self, overrides: Mapping[Any, Any]) -> "Problem":
        """Return it with other constants, initial values or span: `{"w0": 15, "y(0)": "pi/2", "t": (0, 5)}`.

        An unknown or a varied constant that is overridden becomes a plain constant.
        """
        return Problem.from_draft(overridden(self._draft, overrides)) if overrides else self

    def with_data(self, data: Any) -> "Problem":
        """Return it with these observations for its own: a path, a data frame or a dict of arrays. `by` is kept."""
        by = next((entry.by for entry in self._draft.of(Observations)), ())
        kept = (entry for entry in self._draft.entries if not isinstance(entry, Observations))
        return Problem.from_draft(replace(self._draft, entries=(*kept, *arguments.observations(data, by))))

    def with_plot(self, expression: Any) -> "Problem":
        """Return it with one curve to plot, against time, for all of its own."""
        kept = (entry for entry in self._draft.entries if not isinstance(entry, Plot))
        curve = plotted(expression, None, Place("the expression"))
        return Problem.from_draft(replace(self._draft, entries=(*kept, curve)))

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling SymPy objects would evaluate them again, without the bounds of resolution.
        return Problem.from_draft, (self._draft,)

    def __repr__(self) -> str:
        system = self._system
        low, high = system.ends or (f"{end:g}" for end in system.span)
        return f"<Problem for {listing(system.variables)}, {system.time} in [{low}, {high}]>"

    def _repr_latex_(self) -> str:
        return latex(self._system, _NOTEBOOK_ROWS)
