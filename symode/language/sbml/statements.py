"""Writes the quantities, rules and reactions of an SBML model as statements."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from symode.errors import Place, ProblemError
from symode.language.sbml.document import load
from symode.language.sbml.events import event_statements
from symode.language.sbml.formulas import number, product, quotient, total
from symode.language.sbml.meanings import Context, has_own_value, local_parameters, scale_of, stated_value
from symode.language.sbml.symbols import Symbols
from symode.language.syntax.expressions import (
    Call,
    ImplicitProduct,
    Inverse,
    Name,
    Node,
    Number,
    Product,
    name_of,
    walk,
)
from symode.language.syntax.statements import Curve, Draft, Entry, Reaction, Relation, Span


def read_sbml(path: Path, span: tuple[Node, Node]) -> Draft:
    """Return the statements of an SBML model, whose initial values hold at the start of `span`."""
    model = ModelStatements(path, span)
    return Draft(tuple(model.entries()), title=model.title, source=str(path), is_imported=True)


class ModelStatements:
    """The model in a file. `later` and `start` give its formulas their meanings; no added name is one of `taken`."""

    def __init__(self, path: Path, span: tuple[Node, Node], taken: Iterable[str] = ()) -> None:
        # The model is a part of the document, and lives only as long as that does.
        self._document = load(path)
        model = self._document.getModel()
        self.title = "".join(c if c.isprintable() else " " for c in model.getName() or model.getId())
        self.symbols = Symbols(model, str(path), taken)
        self.later = Context(self.symbols)
        self.start = replace(self.later, start=span[0], mentioned={})
        self._span = span
        self._place = self.symbols.place(model)

    def override(self, name: str, value: Node) -> None:
        """Give an id another initial value. If that is its own name, another statement has to define it."""
        self.symbols.overrides[name] = value

    def entries(self) -> Iterator[Entry]:
        """Yield all statements."""
        symbols = self.symbols
        equations = [*self._reactions(), *self._rate_rules()]
        if not equations:
            equations += self._clock()
        yield from equations
        for rule in symbols.algebraic_rules:
            place = symbols.place(rule)
            yield Relation("equation", number(0, place), self.later.formula(rule), place)
        yield from event_statements(self.later, self.start)
        yield from self._constraints()
        for name, element in symbols.quantities.items():
            yield from self._quantity(name, symbols.place(element))
        yield from self._mentioned()
        yield from self._local_parameters()
        yield from self._histories()
        yield Span(Name(symbols.time, 0, self._place), *self._span, self._place)

    def _reactions(self) -> Iterator[Entry]:
        """Yield each reaction, in several parts if its species differ in compartment or conversion factor."""
        symbols = self.symbols
        parts: dict[str, dict[tuple[Any, ...], list[tuple[str, int, Any]]]] = {name: {} for name in symbols.reactions}
        for species, references in symbols.references.items():
            for reaction, sign, reference in references:
                # A stoichiometry that is a formula goes into the rate, and so needs a part of its own.
                is_formula = reference.isSetStoichiometryMath() or has_own_value(symbols, reference.getId())
                key = (*scale_of(symbols, species), id(reference) if is_formula else None)
                parts[reaction.getId()].setdefault(key, []).append((species, sign, reference))
        for name, reaction in symbols.reactions.items():
            place = symbols.place(reaction)
            if reaction.getFast():
                raise ProblemError(f"'{name}' is a fast reaction, which is not supported.", place)
            for key, members in parts[name].items():
                yield self._reaction(reaction, members, key[-1] is not None, place)

    def _reaction(self, reaction: Any, members: list[tuple[str, int, Any]], is_formula: bool, place: Place) -> Entry:
        later = self.later
        factors = [later.kinetic_law(reaction), *later.scale(members[0][0], place)]
        if is_formula:
            factors.insert(0, later.stoichiometry(members[0][2]))
        sides: dict[bool, list[Node]] = {False: [], True: []}
        for species, sign, reference in members:
            stated = number(1, place) if is_formula else stated_value(reference, place)
            count = next(node for node in walk(stated) if isinstance(node, Number))
            term: Node = Name(self.symbols.state_of(species), 0, place)
            if count.text != "1":
                term = ImplicitProduct(count, term, True, place)
            sides[(sign > 0) == (stated is count)].append(term)
        return Reaction(total(sides[False], place), total(sides[True], place), _cancelled(factors, place), place)

    def _rate_rules(self) -> Iterator[Entry]:
        """Yield the equations that no reaction gives. What only events change has the rate zero."""
        symbols = self.symbols
        for name, element in symbols.quantities.items():
            if symbols.is_dynamic(name) and name not in symbols.references:
                rule = symbols.rate_rules.get(name)
                place = symbols.place(rule or element)
                rate = self.later.formula(rule) if rule else number(0, place)
                yield Relation("equation", Name(symbols.state_of(name), 1, place), rate, place)

    def _clock(self) -> Iterator[Entry]:
        """Give a model of rules alone the one differential equation that a problem needs."""
        place = self._place
        name = self.symbols.added_name("elapsed")
        yield Relation("equation", Name(name, 1, place), number(1, place), place)
        yield Relation("condition", Call(name, 0, self._span[:1], place), number(0, place), place)

    def _constraints(self) -> Iterator[Entry]:
        """Yield an output for each constraint, which is 1 where it holds and 0 where it does not."""
        symbols = self.symbols
        for count, constraint in enumerate(symbols.model.getListOfConstraints(), 1):
            if constraint.isSetMath():
                name = symbols.added_name("constraint", str(count), "holds")
                yield _definition(name, self.later.formula(constraint), symbols.place(constraint))

    def _quantity(self, name: str, place: Place) -> Iterator[Entry]:
        """Yield the definition, the initial condition or the first guess of a quantity."""
        symbols = self.symbols
        if name in symbols.assignment_rules:
            rule = symbols.assignment_rules[name]
            yield _definition(name, self.later.formula(rule), symbols.place(rule))
            return
        value = self._initial_state(name, place)
        state = symbols.state_of(name)
        if symbols.is_dynamic(name):
            yield Relation("condition", Call(state, 0, self._span[:1], place), self._required(name, value), place)
        elif name in symbols.algebraic:
            if value is not None and not any(isinstance(node, Call) for node in walk(value)):
                yield Curve("guess", Name(name, 0, place), value, place)
        elif value is not None and name_of(value) != state:
            yield _definition(state, value, place)
        if symbols.is_diluted(name):
            size = self.later.value(symbols.compartment_of(name), place)
            yield _definition(name, quotient(Name(state, 0, place), size, place), place)

    def _initial_state(self, name: str, place: Place) -> Node | None:
        symbols = self.symbols
        if not symbols.is_diluted(name):
            return self.start.initial_value(name)
        is_assigned = name in symbols.initial_assignments or name in symbols.overrides
        if symbols.quantities[name].isSetInitialAmount() and not is_assigned:
            return stated_value(symbols.quantities[name], place)
        concentration = self.start.initial_value(name)
        return concentration and product([concentration, self.start.value(symbols.compartment_of(name), place)], place)

    def _mentioned(self) -> Iterator[Entry]:
        """Define the rates of reactions and the initial values that formulas mention, and those that these do."""
        symbols = self.symbols
        done: set[tuple[bool, str]] = set()
        contexts = {False: self.later, True: self.start}
        while fresh := [(at, name) for at in contexts for name in contexts[at].mentioned if (at, name) not in done]:
            for at_start, name in fresh:
                done.add((at_start, name))
                place = contexts[at_start].mentioned[name]
                if at_start and name in symbols.varying:
                    value = self._required(name, self.start.initial_value(name))
                    yield _definition(symbols.added_name(name, "0"), value, place)
                elif at_start:
                    self.later.value(name, place)
                elif name in symbols.reactions:
                    yield _definition(name, self.later.kinetic_law(symbols.reactions[name]), place)
                elif name not in symbols.algebraic and name not in symbols.assignment_rules:
                    self._required(name, self.start.initial_value(name))

    def _required(self, name: str, value: Node | None) -> Node:
        if value is None:
            place = self.symbols.place(self.symbols.quantities[name])
            raise ProblemError(f"'{name}' is used, but the model gives it no finite value.", place)
        return value

    def _local_parameters(self) -> Iterator[Entry]:
        for reaction in self.symbols.reactions.values():
            for name, parameter in local_parameters(self.symbols, reaction):
                place = self.symbols.place(parameter)
                if name in self.later.used_locals:
                    yield _definition(name, stated_value(parameter, place), place)

    def _histories(self) -> Iterator[Entry]:
        """Where a delay looks before the start, each variable has its initial value."""
        symbols = self.symbols
        if not self.later.delays:
            return
        if self.later.rates:
            raise ProblemError("rateOf is not supported in a model with delays.", self.later.rates[0])
        for name, element in symbols.initial_assignments.items():
            if symbols.formula_varies(element.getMath()):
                message = f"a delay cannot go with the initial assignment to '{name}', whose formula varies."
                raise ProblemError(message, self.later.delays[0])
        for name in filter(symbols.is_dynamic, symbols.quantities):
            place = symbols.place(symbols.quantities[name])
            value = self._required(name, self._initial_state(name, place))
            yield Curve("history", Name(symbols.state_of(name), 0, place), value, place)


def _definition(name: str, value: Node, place: Place) -> Relation:
    return Relation("definition", Name(name, 0, place), value, place)


def _cancelled(factors: list[Node], place: Place) -> Node:
    """Multiply, and leave out a name that both multiplies and divides, as a compartment's size mostly does."""
    whole = product(factors, place)
    kept = list(whole.operands) if isinstance(whole, Product) else [whole]
    for divisor in [factor for factor in kept if isinstance(factor, Inverse) and isinstance(factor.operand, Name)]:
        same = [factor for factor in kept if isinstance(factor, Name) and factor.name == name_of(divisor.operand)]
        if same:
            kept.remove(divisor)
            kept.remove(same[0])
    return product(kept, place)
