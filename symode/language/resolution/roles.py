"""Decides what each statement is and what each name stands for, from the way the problem is written."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from symode.errors import Place, ProblemError, listing
from symode.language.resolution.imaginary import is_complex, j_is_a_name
from symode.language.resolution.memory import CAPUTO, holds_memory
from symode.language.syntax.expressions import (
    Call,
    Derivative,
    Name,
    Negative,
    Node,
    Number,
    Power,
    Time,
    is_plain_name,
    name_of,
    primes_of,
    spelling_of,
    walk,
)
from symode.language.syntax.statements import (
    Curve,
    Draft,
    Entry,
    Lagrangian,
    MeasuredInput,
    Observations,
    Relation,
    Span,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    Varied,
    expressions_of,
)
from symode.system import functions, limits

_ROLE_WORDS = {
    Span: "the independent variable",
    Unknown: "an unknown",
    Varied: "varied",
    MeasuredInput: "a measured input",
}


class Declaration(NamedTuple):
    """The name with any formal arguments, and the statement that gives it its meaning."""

    target: Name | Call
    entry: Entry


class Roles:
    """The roles of a draft's statements and names.

    Attributes:
        time: the name of the independent variable, whose statement is `span`.
        declared: every name that is not a variable.
        definitions: the relations that define a constant or a function, by name.
        relations: the other relations, which are equations or conditions.
        fitted_values: the unknowns that are values at a point, such as `y(0)`.
        settings: the constants after `by`, with their statements.
        differentiated: the names that stand right under a derivative by time.
        bare: the names that stand without brackets.
        conditioned: the names that have a condition of the form `y(0) = ...`.
        has_history: whether there is a `history:`, without which no bracket is read as a varying delay.
        assigned: the names to which an event gives a value.
        is_complex: whether the problem holds an imaginary number.
        j_is_a_name: whether `2j` is a product in a complex problem.
    """

    def __init__(self, draft: Draft) -> None:
        _check_depth(draft)
        self.span = _only_span(draft)
        self.time = name_of(self.span.target)
        stated = draft.of(Relation)
        nodes = [node for relation in stated for node in _free_nodes(relation)]
        nodes += walk(*(entry.expression for entry in draft.of(Lagrangian)))
        self.is_complex = is_complex(draft)
        self.j_is_a_name = not self.is_complex or j_is_a_name(draft)
        self.differentiated = self._differentiated_names(nodes)
        self.bare = _bare_names(nodes, self.time)
        self.conditioned = {name_of(relation.left) for relation in stated if _is_at_number(relation.left)}
        events = [entry for entry in draft.entries if isinstance(entry, TimedEvent | TriggeredEvent)]
        self.assigned = {name_of(change.target) for event in events for change in event.changes}
        self.has_history = any(curve.kind == "history" for curve in draft.of(Curve))
        self._valued = self._valued_names(draft)

        self.declared: dict[str, Declaration] = {}
        self.definitions: dict[str, Relation] = {}
        self.relations: list[Relation] = []
        self.fitted_values: list[Unknown] = []
        self.settings: dict[str, Observations] = {}
        self._declare(self.span.target, self.span)
        self._sort_relations(stated)
        self._declare_parameters(draft)
        self._declare_settings(draft)

    def is_time(self, node: Node) -> bool:
        return isinstance(node, Time) or (isinstance(node, Name) and node.name == self.time and not node.primes)

    def subject(self, node: Node) -> str:
        """Return the name in `y`, `y'`, `y(t)` or `y'(t)`; empty for anything else."""
        match node:
            case Name(name):
                return name
            case Call(name, _, (argument,)) if self.is_time(argument):
                return name
        return ""

    def is_beside_variables(self, name: str) -> bool:
        """Tell whether a name is a defined entry of an array of which other entries are variables."""
        stem, bracket, _ = name.partition("[")
        is_entry = bool(bracket) and name in self.definitions
        return is_entry and any(other.startswith(stem + bracket) for other in self.differentiated)

    def arguments(self, name: str) -> tuple[str, ...]:
        """Return the formal arguments of a definition; none for `f(t) = ...`, which is `f`."""
        target = self.definitions[name].left
        return () if self.subject(target) else tuple(map(name_of, target.children))

    def definitions_used(self, relation: Relation) -> list[str]:
        """Return the names of the definitions that stand in a relation, other than as what it defines."""
        own_name = name_of(relation.left)
        if relation is self.definitions.get(own_name):
            formal = self.arguments(own_name)
            names = [name for name in map(name_of, walk(relation.right)) if name not in formal]
            names = [name for name in names if name != "j" or own_name != "j" or self.j_is_a_name]
        else:
            names = [name_of(node) for node in _free_nodes(relation)]
        return [name for name in names if name in self.definitions]

    def definitions_in_order(self) -> list[str]:
        """Return the names of the definitions, each after those that it uses."""
        graph = {name: self.definitions_used(relation) for name, relation in self.definitions.items()}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = error.args[1][1:]
        what = f"{listing(cycle)} are defined by each other" if len(cycle) > 1 else f"'{cycle[0]}' is defined by itself"
        hint = "Give one a value; or, for an algebraic equation, write it as '0 = ...'."
        raise ProblemError(f"{what}. {hint}", self.definitions[cycle[0]].place)

    def definitions_behind_span(self) -> set[str]:
        """Return the names of the definitions that the ends of the span use, directly or through others."""
        found: set[str] = set()
        names = [name_of(node) for node in walk(self.span.low, self.span.high)]
        while names:
            name = names.pop()
            if name in self.definitions and name not in found:
                found.add(name)
                names += self.definitions_used(self.definitions[name])
        return found

    def _sort_relations(self, stated: list[Relation]) -> None:
        with_equation = self._names_with_equation(stated)
        with_equation |= self._names_with_integral_equation(stated, with_equation)
        for relation in stated:
            if relation.kind == "definition" or (
                relation.kind == "relation" and self._defines(relation, stated, with_equation)
            ):
                self._declare(relation.left, relation)
                self.definitions[name_of(relation.left)] = relation
            else:
                self.relations.append(relation)

    def _declare_parameters(self, draft: Draft) -> None:
        for entry in draft.entries:
            if isinstance(entry, Unknown) and self._is_value_at_point(entry.target):
                self.fitted_values.append(entry)
            elif isinstance(entry, Unknown | Varied | MeasuredInput):
                self._declare(entry.target, entry)

    def _declare_settings(self, draft: Draft) -> None:
        targets = {}
        for entry in draft.of(Observations):
            for node in entry.by:
                self.settings[name_of(node)] = entry
                targets[name_of(node)] = Name(name_of(node), primes_of(node), entry.place)
        for name, entry in self.settings.items():
            # A constant keeps its line for use without the data; the column then takes its place.
            if self.definitions.pop(name, None):
                del self.declared[name]
            self._declare(targets[name], entry)

    def _declare(self, target: Node, entry: Entry) -> None:
        # The arguments of an unknown function may be any expressions.
        formal = () if isinstance(entry, Unknown) else target.children
        if (
            not isinstance(target, Name | Call)
            or not target.name
            or target.primes
            or not all(map(is_plain_name, formal))
        ):
            raise ProblemError("expected a name here, or a name with its arguments, as in V(u).", target.place)
        if len(set(map(name_of, formal))) < len(formal):
            raise ProblemError(f"two arguments of '{target.name}' have the same name.", target.place)
        if target.name in self.declared:
            raise _defined_twice(target.name, self.declared[target.name].entry, entry)
        self.declared[target.name] = Declaration(target, entry)

    def _is_assignment(self, relation: Relation) -> bool:
        """Tell whether a line of a file reads `name = ...` or `name(t) = ...`."""
        return relation.kind == "relation" and bool(self.subject(relation.left)) and not primes_of(relation.left)

    def _valued_names(self, draft: Draft) -> set[str]:
        """Return the names to which some statement gives a value."""
        names = {"pi", "π"}
        for entry in draft.entries:
            match entry:
                case Relation(kind, left) if kind == "definition" or self._is_assignment(entry):
                    names.add(name_of(left))
                case Varied(target) | MeasuredInput(target) | Unknown(Name() as target):
                    names.add(name_of(target))
        return names

    def _differentiated_names(self, nodes: Iterable[Node]) -> set[str]:
        names = set()
        for node in nodes:
            if isinstance(node, Derivative) and self.is_time(node.variable):
                names.add(self.subject(node.operand))
            elif isinstance(node, Call) and node.name == CAPUTO and node.arguments:
                names.add(self.subject(node.arguments[0]))
            elif primes_of(node):
                names.add(self.subject(node))
        return names - {""}

    def _names_with_equation(self, stated: list[Relation]) -> set[str]:
        """Return the names that have a differential equation, so that `name = ...` is a constraint on them."""
        found = set()
        for relation in stated:
            left = self._differentiated_names(walk(relation.left))
            right = self._differentiated_names(walk(relation.right))
            if self._is_assignment(relation):
                found |= right & {name_of(relation.left)}
            elif relation.kind in ("relation", "equation"):
                found |= (left | right) & self.conditioned
                # In p'*y' + p*y'' = f' the equation is y's, where p and f have definitions.
                leading = left or right
                if len(leading) == 1 and (left | right) <= self._valued:
                    found |= leading
        return found

    def _names_with_integral_equation(self, stated: list[Relation], others: set[str]) -> set[str]:
        """Return the names for which `name = ...` holds an integral and is no definition, since it leads back to it."""
        assigned = [each for each in stated if self._is_assignment(each) and name_of(each.left) not in others]
        integral = {name_of(each.left) for each in assigned if holds_memory(each.right)}
        if not integral:
            return set()
        uses = {name_of(each.left): set(map(name_of, walk(each.right))) for each in assigned}
        uses.pop(self.time, None)
        # In t = integrate(...) and sin(t) = integrate(...), the left side is what is given.
        called = {name_of(each.left) for each in assigned if isinstance(each.left, Call)}
        found = integral & ({self.time} | (called & set(functions.NAMES)))
        for name in integral - found:
            reached = set(uses[name])
            while further := set().union(*(uses.get(other, ()) for other in reached)) - reached:
                reached |= further
            found |= reached & {name}
        return found

    def _is_of_first_kind(self, relation: Relation, stated: list[Relation]) -> bool:
        """Tell whether `f = integrate(...)` is an equation, since another line defines f as a plain function."""
        if not holds_memory(relation.right):
            return False
        others = (each for each in stated if self._is_assignment(each) and not holds_memory(each.right))
        return any(name_of(each.left) == name_of(relation.left) for each in others)

    def _defines(self, relation: Relation, stated: list[Relation], with_equation: set[str]) -> bool:
        """Tell whether a line of a file is a definition."""
        target = relation.left
        if self._is_assignment(relation):
            return name_of(target) not in with_equation and not self._is_of_first_kind(relation, stated)
        if not isinstance(target, Call) or target.primes or not all(map(is_plain_name, target.arguments)):
            return False
        if len(target.arguments) > 1:
            return target.name != CAPUTO
        # y(a) = 1 is a condition, and V(u) = u^4 a function. Any two of these signs tell the first.
        argument = name_of(target.arguments[0])
        signs_of_condition = [
            self._looks_like_variable(target.name),
            argument in self._valued,
            argument not in map(name_of, walk(relation.right)),
        ]
        # sin(a) = sin(b) would define the sine by itself.
        is_identity = target.name in functions.NAMES and target.name in map(name_of, walk(relation.right))
        return sum(signs_of_condition) < 2 and not is_identity

    def _looks_like_variable(self, name: str) -> bool:
        return name in self.differentiated or name in self.bare

    def _is_value_at_point(self, target: Node) -> bool:
        """Tell whether an unknown is a value such as y(0), rather than a constant or a function."""
        if not isinstance(target, Call):
            return not isinstance(target, Name)
        is_variable_at_point = self._looks_like_variable(target.name) and not self.subject(target)
        return is_variable_at_point or bool(target.primes) or _is_at_number(target)


def _is_at_number(node: Node) -> bool:
    match node:
        case Call(arguments=(Number() | Negative(),)):
            return True
    return False


def _defined_twice(name: str, one: Entry, other: Entry) -> ProblemError:
    first, second = sorted((one, other), key=lambda entry: entry.place.line or 0)
    role = _ROLE_WORDS.get(type(first), "given")
    where = f"on line {first.place.line}" if first.place.line else f"in {first.place.source}"
    hint = "Keep one of them."
    if isinstance(one, Unknown) or isinstance(other, Unknown):
        hint = f"For a first value of an unknown, write 'fit: {name} = 1' alone."
    elif isinstance(one, Relation) and isinstance(other, Relation) and any(map(name_of, walk(one.right, other.right))):
        hint = f"Keep one of them or, if one is an equation, write it as '0 = {name} - (...)'."
    return ProblemError(f"'{name}' is defined twice: it is already {role} {where}. {hint}", second.place)


def _check_depth(draft: Draft) -> None:
    """Refuse trees that are too deep for the recursion of later steps."""
    level = [root for entry in draft.entries for root in expressions_of(entry)]
    for _ in range(limits.TREE_DEPTH):
        level = [child for node in level for child in node.children]
        if not level:
            return
    raise ProblemError(f"this is nested past the limit of {limits.TREE_DEPTH} operations.", level[0].place)


def _only_span(draft: Draft) -> Span:
    spans = draft.of(Span)
    if not draft.entries:
        message = "there is no equation. State one with its conditions and span: y' = -y, y(0) = 1, t in [0, 5]"
        raise ProblemError(message, Place(draft.source))
    if not spans:
        message = "the span is missing. Name the independent variable and its interval, as in 't in [0, 10]'."
        raise ProblemError(message, Place(draft.source))
    if len(spans) > 1:
        raise ProblemError(
            "this is a second span, but an ordinary differential equation has one independent variable, and partial "
            "differential equations are not supported. For a range of a constant, write 'vary: k in [1, 2]'.",
            spans[1].place,
        )
    if not is_plain_name(spans[0].target):
        raise ProblemError("a span starts with the name of the independent variable: t in [0, 10]", spans[0].place)
    return spans[0]


def _free_nodes(relation: Relation) -> Iterator[Node]:
    """Yield the nodes of a relation, but for the names that may be the arguments of a function that it defines."""
    arguments = relation.left.arguments if isinstance(relation.left, Call) else ()
    formal = {spelling_of(argument) for argument in arguments if isinstance(argument, Name)}
    for node in walk(relation.left, relation.right):
        if not (formal and isinstance(node, Name) and spelling_of(node) in formal):
            yield node


def _bare_names(nodes: Iterable[Node], time: str) -> set[str]:
    """Return the names without brackets, but not the e of e^x nor the V of dV/dx. Parents must precede children."""
    names = set()
    exempt: set[Node] = set()
    for node in nodes:
        match node:
            case Name(name, primes) if primes or node not in exempt:
                names.add(name)
            case Power(base):
                exempt.add(base)
            case Derivative(operand, variable) if spelling_of(variable) not in ("", time):
                exempt.add(operand)
    return names
