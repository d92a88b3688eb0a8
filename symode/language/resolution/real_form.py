"""Rewrites a complex system as a real one, in which a complex variable `a` is the pair `re(a)` and `im(a)`.

A variable is complex only if something makes it so: its equation, a condition, a guess or an event. The population
in a laser's equations thus stays real, and can be compared with a threshold.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

import sympy as sp

from symode.errors import ProblemError
from symode.language.resolution.builder import placed
from symode.language.resolution.quantities import Quantities
from symode.system.calculus import split_jet
from symode.system.complex_numbers import Parts, Splitter, is_analytic
from symode.system.records import (
    Condition,
    Event,
    Formula,
    Memory,
    Plotted,
    Sample,
    Statement,
    System,
    jet,
    part_names,
    present,
)
from symode.system.traversal import map_expressions


class RealForm:
    """Finds the `complex_variables`, and then `split`s expressions. Lags and memories are split in `quantities`."""

    def __init__(self, system: System, quantities: Quantities) -> None:
        self._stated = system
        self._quantities = quantities
        self._orders = dict(zip(system.variables, system.orders, strict=True))
        self._parts: dict[sp.Symbol, Parts] = {}
        self._symbols_of: dict[str, list[sp.Symbol]] = {}
        # A constant that events set may be complex as a variable is, unless it is fitted or varied.
        self._settable = {jet(each.name) for each in system.settable} - {each.symbol for each in system.parameters}
        for symbol in (*quantities.jets, *quantities.lags, *self._settable):
            self._symbols_of.setdefault(self._variable_of(symbol), []).append(symbol)
        self.complex_variables: set[str] = set()
        self.split = Splitter({})
        self._make_complex(set())
        self._spread_through(system.equations)
        while fresh := set(self._given_complex_values()) - self.complex_variables:
            self._spread_through(self._make_complex(fresh))

    def system(self) -> System:
        """Return the real system."""
        stated = self._stated
        for lag in self._quantities.lags.values():
            if not lag.delay.free_symbols.isdisjoint(self._parts):
                raise ProblemError("a delay cannot depend on a complex variable.", lag.place)
        for expression, symbol, place in self._quantities.partials:
            if symbol in self._parts and not is_analytic(expression, symbol):
                name = self._variable_of(symbol)
                raise ProblemError(
                    f"this has no derivative by the complex {name}, since it holds its modulus, its conjugate or "
                    f"one of its parts. Use two real variables, with {name} = x + 1j*y.",
                    place,
                )
        self._quantities.memories = self._real_memories()
        orders = {part: order for name, order in self._orders.items() for part in self._names_of(name)}
        outputs = self.statements(stated.outputs)
        complex_outputs = [output.name for output in stated.outputs if self.split(output.expression).is_complex]
        pairs = {*self.complex_variables, *complex_outputs}
        shown = (*stated.values, *(plotted.ordinate for plotted in stated.plots))
        pairs |= {formula.name for formula in shown if len(self._formulas(formula)) > 1}
        rewritten: dict[str, Any] = {
            "variables": tuple(orders),
            "orders": tuple(orders.values()),
            "equations": self.statements(stated.equations),
            "conditions": tuple(part for condition in stated.conditions for part in self._conditions(condition)),
            "invariants": self.statements(stated.invariants),
            "outputs": outputs,
            "exact": self._curves(stated.exact, pairs),
            "guesses": self._curves(stated.guesses, pairs),
            "histories": self._curves(stated.histories, pairs),
            "settable": self._curves(stated.settable, pairs),
            "values": tuple(part for value in stated.values for part in self._formulas(value)),
            "plots": tuple(part for plotted in stated.plots for part in self._plots(plotted)),
            "events": tuple(map(self._event, stated.events)),
            "complex_names": frozenset(pairs),
        }
        if len(rewritten["equations"]) != len(orders):
            message = f"in real and imaginary parts, there are {len(rewritten['equations'])} equations"
            raise ProblemError(f"{message} for {len(orders)} variables.", stated.equations[0].place)
        for field in fields(stated):
            records = getattr(stated, field.name)
            if field.name not in rewritten and isinstance(records, tuple):
                rewritten[field.name] = tuple(map(self._real_record, records))
        return replace(stated, **rewritten)

    def statements(self, statements: Iterable[Statement]) -> tuple[Statement, ...]:
        """Return one statement for each that is real, and two for each that is complex."""
        found: list[Statement] = []
        for statement in statements:
            parts = self._split(statement)
            if parts.is_complex:
                found += _pair(statement, parts)
            else:
                found.append(replace(statement, expression=parts.real))
        return tuple(found)

    def _split(self, statement: Statement) -> Parts:
        with placed(statement.place):
            return Parts(*map(self._quantities.gauge.check, self.split(statement.expression)))

    def _spread_through(self, equations: Iterable[Statement]) -> None:
        """Make complex what these equations determine, if they are complex; and so on with what that enters."""
        while equations:
            complex_equations = (equation for equation in equations if self._split(equation).is_complex)
            determined = {name for equation in complex_equations for name in self._determined_by(equation)}
            equations = self._make_complex(determined - self.complex_variables)

    def _determined_by(self, equation: Statement) -> set[str]:
        """Name the variables whose highest derivatives it holds; failing those, the algebraic ones, or else all."""
        symbols = equation.expression.free_symbols
        terms = [memory for symbol, memory in self._quantities.memories.items() if symbol in symbols]
        symbols = symbols.union(*(memory.integrand.free_symbols for memory in terms))
        jets = [split_jet(symbol) for symbol in symbols & self._quantities.jets]
        highest = {name for name, order in jets if order and order == self._orders[name]}
        algebraic = {name for name, _ in jets if not self._orders[name]}
        return highest or algebraic or {name for name, _ in jets}

    def _given_complex_values(self) -> Iterator[str]:
        """Name the variables to which a condition, a guess, a history or an event gives a complex value."""
        stated = self._stated
        for condition in stated.conditions:
            symbols = (symbol for sample in condition.samples for symbol in self._quantities.states(sample.expression))
            names = set(map(self._variable_of, symbols))
            with placed(condition.place):
                if names.isdisjoint(self.complex_variables) and self._split_condition(condition)[0].is_complex:
                    yield from names
        for curve in (*stated.guesses, *stated.histories, *stated.settable):
            if self._split(curve).is_complex:
                yield curve.name
        for event in stated.events:
            for target, value in event.changes.items():
                if self._split(Statement(value, event.place)).is_complex:
                    yield self._variable_of(target)

    def _make_complex(self, names: set[str]) -> list[Statement]:
        """Take these variables for complex from now on, and return the equations that hold them."""
        symbols = {symbol for name in names for symbol in self._symbols_of.get(name, ())}
        self.complex_variables |= names
        self._parts |= {symbol: self._parts_of(symbol) for symbol in symbols}
        self._parts |= {present(symbol): Parts(*map(present, self._parts[symbol])) for symbol in symbols}
        # An inner integral comes before any that holds it.
        for symbol, memory in self._quantities.memories.items():
            with placed(memory.place):
                if symbol not in self._parts and Splitter(self._parts)(memory.integrand).is_complex:
                    self._parts[symbol] = Parts(*(sp.Symbol(name, real=True) for name in part_names(symbol.name)))
                    symbols.add(symbol)
        self.split = Splitter(self._parts)
        held = self._quantities.gauge.symbols
        return [equation for equation in self._stated.equations if not symbols.isdisjoint(held(equation.expression))]

    def _real_memories(self) -> dict[sp.Symbol, Memory]:
        """Return a memory term for each part of each one."""
        found = {}
        for symbol, memory in self._quantities.memories.items():
            now = {present(part): part for value in memory.present.values() for part in self.split(value) if part != 0}
            with placed(memory.place):
                lower, upper = (self.split.real(limit, "a limit") for limit in (memory.lower, memory.upper))
            for own, integrand in zip(self.split(symbol), self.split(memory.integrand), strict=True):
                if own != 0:
                    held = {key: part for key, part in now.items() if integrand.has(key) or part == self._stated.time}
                    found[own] = Memory(own, integrand, lower, upper, held, memory.place)
        return found

    def _parts_of(self, symbol: sp.Symbol) -> Parts:
        quantities = self._quantities
        names = part_names(self._variable_of(symbol))
        if lag := quantities.lags.get(symbol):
            parts = Parts(*(quantities.lag(name, lag.order, lag.delay, lag.place) for name in names))
            # These are no names that the user has yet to define.
            for name in names:
                del quantities.seen[name]
            return parts
        return Parts(*(jet(name, split_jet(symbol)[1]) for name in names))

    def _variable_of(self, symbol: sp.Symbol) -> str:
        lag = self._quantities.lags.get(symbol)
        return lag.variable if lag else split_jet(symbol)[0]

    def _names_of(self, variable: str) -> tuple[str, ...]:
        return part_names(variable) if variable in self.complex_variables else (variable,)

    def _curves(self, curves: Iterable[Statement], pairs: set[str]) -> tuple[Statement, ...]:
        """Split functions of time, each of which is named by its variable or output."""
        found: list[Statement] = []
        for curve in curves:
            found += _pair(curve, self._split(curve)) if curve.name in pairs else [self._real_record(curve)]
        return tuple(found)

    def _split_condition(self, condition: Condition | Formula) -> tuple[Parts, list[Sample]]:
        """Return the parts of a condition, and the samples of which they are made."""
        known = {}
        samples: list[Sample] = []
        for sample in condition.samples:
            parts = self.split(sample.expression)
            if parts.is_complex:
                symbols = [sp.Symbol(name, real=True) for name in part_names(sample.symbol.name)]
                known[sample.symbol] = Parts(*symbols)
                samples += [replace(sample, symbol=s, expression=part) for s, part in zip(symbols, parts, strict=True)]
            else:
                samples.append(replace(sample, expression=parts.real))
        return Splitter(self._parts | known)(condition.expression), samples

    def _formulas(self, formula: Formula) -> list[Formula]:
        """Return a real formula as it is, and a complex one as its two parts."""
        with placed(formula.place):
            parts, samples = self._split_condition(formula)
        names = part_names(formula.name) if parts.is_complex else (formula.name,)
        return [
            Formula(name, part, tuple(sample for sample in samples if part.has(sample.symbol)), formula.place)
            for name, part in zip(names, parts, strict=False)
        ]

    def _plots(self, plotted: Plotted) -> list[Plotted]:
        """Draw both parts of a complex ordinate. An abscissa must be real."""
        abscissa = plotted.abscissa
        if abscissa is not None:
            abscissa, *imaginary = self._formulas(abscissa)
            if imaginary:
                message = "a plot needs something real after 'vs'. For the complex plane, write im(z) vs re(z)."
                raise ProblemError(message, abscissa.place)
        return [Plotted(ordinate, abscissa, plotted.panel) for ordinate in self._formulas(plotted.ordinate)]

    def _conditions(self, condition: Condition) -> Iterator[Condition]:
        with placed(condition.place):
            parts, samples = self._split_condition(condition)
        fitted = {unknown.name for unknown in self._stated.unknowns}
        if parts.is_complex and any(sample.symbol.name.strip() in fitted for sample in condition.samples):
            message = "this value is complex. Set it to u + 1j*v in a condition, and fit u and v."
            raise ProblemError(message, condition.place)
        for part in parts:
            held = tuple(sample for sample in samples if part.has(sample.symbol))
            if held:
                yield Condition(part, held, condition.place)
            elif part != 0:
                raise ProblemError("this condition sets something real to a complex value.", condition.place)

    def _event(self, event: Event) -> Event:
        changes: dict[sp.Symbol, sp.Expr] = {}
        for target, value in event.changes.items():
            is_parameter = target not in self._quantities.jets and target not in self._settable
            if is_parameter and self._split(Statement(value, event.place)).is_complex:
                raise ProblemError(f"an event can give the fitted or varied '{target}' only a real value.", event.place)
            parts = zip(self.split(target), self._split(Statement(value, event.place)), strict=True)
            changes |= {symbol: part for symbol, part in parts if symbol != 0}
        real: Event = self._real_record(replace(event, changes={}))
        return replace(real, changes=changes)

    def _real_record(self, record: Any) -> Any:
        """Rewrite a record whose expressions all have to be real."""
        with placed(getattr(record, "place", self._stated.equations[0].place)):
            return map_expressions(record, lambda expression: self.split.real(expression, "this"))


def _pair(statement: Statement, parts: Parts) -> list[Statement]:
    names = part_names(statement.name) if statement.name else ("", "")
    return [replace(statement, expression=part, name=name) for part, name in zip(parts, names, strict=True)]
