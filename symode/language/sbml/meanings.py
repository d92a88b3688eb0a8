"""What the ids in SBML's formulas stand for, at any time and at the start."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import libsbml

from symode.errors import Place, ProblemError
from symode.language.sbml.document import with_functions_written_out
from symode.language.sbml.formulas import Formula, number, product, quotient, total
from symode.language.sbml.symbols import Symbols
from symode.language.syntax.expressions import Call, Inverse, Name, Negative, Node, Substitution, Sum


@dataclass(frozen=True)
class Context:
    """Gives formulas their meanings at any time or, with a `start`, at that time alone.

    Attributes:
        local: the names of the constants that stand for a reaction's local parameters, by id.
        mentioned: collects the ids whose values were asked for.
        used_locals: collects the names of the local parameters that were used.
        delays, rates: collect the places where `delay` and `rateOf` are used.
    """

    symbols: Symbols
    start: Node | None = None
    local: Mapping[str, str] = field(default_factory=dict)
    mentioned: dict[str, Place] = field(default_factory=dict)
    used_locals: set[str] = field(default_factory=set)
    delays: list[Place] = field(default_factory=list)
    rates: list[Place] = field(default_factory=list)

    def formula(self, element: Any, place: Place | None = None) -> Node:
        """Convert the formula of a rule, a kinetic law or any such element."""
        return Formula(self, place or self.symbols.place(element)).value(self._math(element))

    def test(self, element: Any, place: Place) -> Node:
        """Convert the formula of a trigger or a constraint."""
        return Formula(self, place).test(self._math(element))

    def value(self, name: str, place: Place) -> Node:
        if name in self.local:
            self.used_locals.add(self.local[name])
            return Name(self.local[name], 0, place)
        if self.start is not None and name in self.symbols.algebraic:
            return Call(name, 0, (self.start,), place)
        self.mentioned.setdefault(name, place)
        needs_start_value = self.start is not None and name in self.symbols.varying
        return Name(self.symbols.added_name(name, "0") if needs_start_value else name, 0, place)

    def time(self, place: Place) -> Node:
        return self.start or Name(self.symbols.time, 0, place)

    def delayed(self, value: Node, delay: Node, place: Place) -> Node:
        self.delays.append(place)
        if self.start is not None:
            raise ProblemError("a delay in an initial value is not supported.", place)
        time = self.time(place)
        return Substitution(value, time, Sum((time, Negative(delay, place)), place), False, place)

    def rate(self, name: str, place: Place) -> Node:
        """Return the time derivative of a quantity: SBML's `rateOf`."""
        symbols = self.symbols
        self.rates.append(place)
        if name in self.local or name not in symbols.varying:
            return number(0, place)
        outer = replace(self, local={})
        if name in symbols.rate_rules:
            return outer.formula(symbols.rate_rules[name])
        if name in symbols.assignment_rules or name in symbols.algebraic or name in symbols.reactions:
            raise ProblemError(f"rateOf({name}) is not supported, since a rule or a formula determines it.", place)
        terms = []
        for reaction, sign, reference in symbols.references.get(name, []):
            factors = [outer.stoichiometry(reference), outer.kinetic_law(reaction), *outer.scale(name, place)]
            terms.append(product([number(sign, place), *factors], place))
        change = total(terms, place)
        if not symbols.is_diluted(name):
            return change
        compartment = symbols.compartment_of(name)
        dilution = product([outer.value(name, place), outer.rate(compartment, place)], place)
        return quotient(Sum((change, Negative(dilution, place)), place), outer.value(compartment, place), place)

    def kinetic_law(self, reaction: Any) -> Node:
        """Return a reaction's rate, in extent per time."""
        law = reaction.getKineticLaw()
        place = self.symbols.place(reaction)
        if law is None or not law.isSetMath():
            raise ProblemError(f"the reaction '{reaction.getId()}' has no kinetic law.", place)
        local = {parameter.getId(): name for name, parameter in local_parameters(self.symbols, reaction)}
        return replace(self, local=local).formula(law, place)

    def stoichiometry(self, reference: Any) -> Node:
        place = self.symbols.place(reference)
        if reference.isSetStoichiometryMath():
            return self.formula(reference.getStoichiometryMath(), place)
        if has_own_value(self.symbols, reference.getId()):
            return self.value(reference.getId(), place)
        return stated_value(reference, place)

    def scale(self, species: str, place: Place) -> list[Node]:
        """Return the factors that turn a reaction's extent into a change of the species' state."""
        conversion, compartment = scale_of(self.symbols, species)
        factors = [self.value(conversion, place)] if conversion else []
        return [*factors, Inverse(self.value(compartment, place), place)] if compartment else factors

    def initial_value(self, name: str) -> Node | None:
        """Return the value that an id has at the start; None if it has none."""
        return self.symbols.overrides.get(name) or self.stated_initial_value(name)

    def stated_initial_value(self, name: str) -> Node | None:
        """Return the value that the model itself gives an id at the start, if any."""
        symbols = self.symbols
        if name in symbols.reactions:
            return self.kinetic_law(symbols.reactions[name])
        if setter := symbols.assignment_rules.get(name) or symbols.initial_assignments.get(name):
            return self.formula(setter)
        element = symbols.quantities[name]
        place = symbols.place(element)
        if not _has_attribute(element):
            return None
        stated = stated_value(element, place)
        if element.getTypeCode() != libsbml.SBML_SPECIES:
            return stated
        is_concentration = bool(symbols.compartment_of(name))
        if is_concentration == element.isSetInitialConcentration():
            return stated
        size = self.value(element.getCompartment(), place)
        return quotient(stated, size, place) if is_concentration else product([stated, size], place)

    def _math(self, element: Any) -> Any:
        return with_functions_written_out(element.getMath(), self.symbols.model)


def local_parameters(symbols: Symbols, reaction: Any) -> Iterator[tuple[str, Any]]:
    """Yield the local parameters of a reaction, each with the name that it has as a constant."""
    law = reaction.getKineticLaw()
    if law is not None:
        for parameter in law.getListOfLocalParameters() if law.getLevel() > 2 else law.getListOfParameters():
            yield symbols.added_name(reaction.getId(), parameter.getId()), parameter


def scale_of(symbols: Symbols, species: str) -> tuple[str, str]:
    """Return the ids of a species' conversion factor and of the size that divides its state, either maybe empty."""
    conversion = symbols.quantities[species].getConversionFactor() or symbols.model.getConversionFactor()
    return conversion, "" if symbols.is_diluted(species) else symbols.compartment_of(species)


def has_own_value(symbols: Symbols, name: str) -> bool:
    """Tell whether more than its attribute determines the value of an id."""
    setters = (symbols.varying, symbols.initial_assignments, symbols.assignment_rules, symbols.overrides)
    return any(name in names for names in setters)


def _stated_number(element: Any) -> float | None:
    match element.getTypeCode():
        case libsbml.SBML_COMPARTMENT if element.isSetSize():
            return float(element.getSize())
        case libsbml.SBML_SPECIES if element.isSetInitialConcentration():
            return float(element.getInitialConcentration())
        case libsbml.SBML_SPECIES if element.isSetInitialAmount():
            return float(element.getInitialAmount())
        case libsbml.SBML_SPECIES_REFERENCE if element.getLevel() < 3 or element.isSetStoichiometry():
            return float(element.getStoichiometry())
        case libsbml.SBML_PARAMETER | libsbml.SBML_LOCAL_PARAMETER if element.isSetValue():
            return float(element.getValue())
    return None


def _has_attribute(element: Any) -> bool:
    value = _stated_number(element)
    return value is not None and abs(value) < float("inf")


def stated_value(element: Any, place: Place) -> Node:
    """Return the number in the size, value or like attribute of an element."""
    value = _stated_number(element)
    if value is None:
        raise ProblemError(f"this {element.getElementName()} has no value.", place)
    return number(value, place)
