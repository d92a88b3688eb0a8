"""What determines each symbol of an SBML model, and which of them vary in time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import libsbml

from symode.errors import Place, ProblemError, listing
from symode.language.sbml.document import place_of
from symode.language.sbml.sizes import subtrees
from symode.language.syntax.expressions import Node

# Stands for the time among the ids of a formula, none of which has a space.
_TIME = "the time"


class Symbols:
    """The ids of a model. An element without a formula has no effect, as in SBML.

    Attributes:
        quantities: the compartments, species, parameters and named stoichiometries, by id.
        reactions: the reactions, by id.
        assignment_rules, rate_rules, initial_assignments: those elements, by the id that each sets.
        algebraic_rules: those elements; `algebraic` names the quantities that they determine.
        references: for each species that reactions change, (reaction, sign, species reference) of each part it takes.
        set_by_events: the ids that an event assigns to.
        varying: the ids of the quantities and reactions whose values can change.
        overrides: initial values that take the place of the model's own, by id.
        time: a name for the independent variable that is no id.
    """

    def __init__(self, model: Any, source: str, taken: Iterable[str]) -> None:
        self.model = model
        self.source = source
        self.overrides: dict[str, Node] = {}
        self.compartments = {compartment.getId() for compartment in model.getListOfCompartments()}
        self.reactions = {reaction.getId(): reaction for reaction in model.getListOfReactions()}
        named = (reference for _, _, reference in self._all_references() if reference.isSetId())
        listed = (model.getListOfCompartments(), model.getListOfSpecies(), model.getListOfParameters(), named)
        self.quantities = {element.getId(): element for element in itertools.chain(*listed)}

        rules = [rule for rule in model.getListOfRules() if rule.isSetMath()]
        self.assignment_rules = {rule.getVariable(): rule for rule in rules if rule.isAssignment()}
        self.rate_rules = {rule.getVariable(): rule for rule in rules if rule.isRate()}
        self.algebraic_rules = [rule for rule in rules if rule.isAlgebraic()]
        assignments = (each for each in model.getListOfInitialAssignments() if each.isSetMath())
        self.initial_assignments = {each.getSymbol(): each for each in assignments}
        self.references: dict[str, list[tuple[Any, int, Any]]] = {}
        for reaction, sign, reference in self._all_references():
            if not self.quantities[reference.getSpecies()].getBoundaryCondition():
                self.references.setdefault(reference.getSpecies(), []).append((reaction, sign, reference))
        changes = (change for event in model.getListOfEvents() for change in event.getListOfEventAssignments())
        self.set_by_events = {change.getVariable() for change in changes if change.isSetMath()}
        self.algebraic = self._algebraic()
        self._dependants = self._direct_dependants()
        self.varying = self.following([_TIME, *self.algebraic, *filter(self.is_dynamic, self.quantities)])

        self._taken = {*self.quantities, *self.reactions, *taken}
        self._added: dict[tuple[str, ...], str] = {}
        self.time = self.added_name("time" if "t" in self._taken else "t")

    def place(self, element: Any) -> Place:
        return place_of(element, self.source)

    def added_name(self, *parts: str) -> str:
        """Return a name for something that has no id of its own. The same parts always give the same name."""
        if parts not in self._added:
            name = "_".join(parts)
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._added[parts] = name
        return self._added[parts]

    def compartment_of(self, name: str) -> str:
        """Return the compartment by whose size a species' amount is divided; empty if its id means an amount."""
        species = self.quantities[name]
        if species.getTypeCode() != libsbml.SBML_SPECIES or species.getHasOnlySubstanceUnits():
            return ""
        compartment = self.quantities[species.getCompartment()]
        return "" if compartment.getSpatialDimensionsAsDouble() == 0 else str(compartment.getId())

    def is_diluted(self, name: str) -> bool:
        """Tell whether it is a concentration that follows from an amount, in a compartment whose size varies."""
        return self.compartment_of(name) in self.varying and not self._has_rule(name)

    def state_of(self, name: str) -> str:
        """Name what reactions and events change: the quantity itself, or the amount behind it."""
        return self.added_name(name, "amount") if self.is_diluted(name) else name

    def is_dynamic(self, name: str) -> bool:
        """Tell whether its state needs a differential equation, if only one that holds it still between events."""
        is_changed = name in self.rate_rules or name in self.references or name in self.set_by_events
        return is_changed and name not in self.algebraic

    def following(self, names: Iterable[str]) -> set[str]:
        """Return these ids, and all whose values follow from theirs at the same instant."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found:
                found.add(name)
                pending += self._dependants.get(name, [])
        return found

    def formula_varies(self, formula: Any) -> bool:
        return not self.varying.isdisjoint(names_in(formula))

    def _has_rule(self, name: str) -> bool:
        return name in self.assignment_rules or name in self.rate_rules or name in self.algebraic

    def _all_references(self) -> Iterator[tuple[Any, int, Any]]:
        for reaction in self.reactions.values():
            yield from ((reaction, -1, reference) for reference in reaction.getListOfReactants())
            yield from ((reaction, 1, reference) for reference in reaction.getListOfProducts())

    def _algebraic(self) -> list[str]:
        """Find the quantities of the algebraic rules that are not constant and that nothing else determines."""
        used = {name for rule in self.algebraic_rules for name in names_in(rule.getMath())}
        used -= {*self.assignment_rules, *self.rate_rules, *self.references}
        free = [name for name, element in self.quantities.items() if name in used and not element.getConstant()]
        if len(free) > len(self.algebraic_rules):
            free = [name for name in free if name not in self.set_by_events]
        if len(free) != len(self.algebraic_rules):
            message = f"{len(self.algebraic_rules)} algebraic rule(s) cannot determine {listing(free) or 'anything'}."
            hint = "Mark as constant what no rule determines."
            raise ProblemError(f"{message} {hint}", self.place(self.algebraic_rules[0]))
        return free

    def _direct_dependants(self) -> dict[str, list[str]]:
        dependants: dict[str, list[str]] = {}
        laws = {name: reaction.getKineticLaw() for name, reaction in self.reactions.items()}
        for name, element in (self.assignment_rules | laws).items():
            for used in names_in(element and element.getMath()):
                dependants.setdefault(used, []).append(name)
        for name in self.quantities:
            if not self._has_rule(name) and (compartment := self.compartment_of(name)):
                dependants.setdefault(compartment, []).append(name)
        for rule in self.algebraic_rules:
            for used in names_in(rule.getMath()):
                dependants.setdefault(used, []).extend(self.algebraic)
        return dependants


def names_in(formula: Any) -> set[str]:
    """Return the ids in a formula, and `_TIME` if it holds the time."""
    found = set()
    for node in subtrees(formula):
        if node.getType() == libsbml.AST_NAME:
            found.add(node.getName())
        elif node.getType() == libsbml.AST_NAME_TIME:
            found.add(_TIME)
    return found
