"""Finds the entries and the shape of every name, from the statements that have it on their left."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from symode.errors import ProblemError
from symode.language.notation import array_functions
from symode.language.notation.arrays import Shape, shape_of
from symode.language.notation.constants import Scope
from symode.language.notation.entries import Reference
from symode.language.notation.expander import Expander
from symode.language.notation.inference import inferred_shapes
from symode.language.notation.repetition import Repetition
from symode.language.notation.targets import Target, target_of
from symode.language.notation.trees import is_zero
from symode.language.notation.user_functions import positions
from symode.language.syntax.expressions import (
    Call,
    Derivative,
    Name,
    Node,
    free_names,
    is_plain_name,
    name_of,
    primes_of,
    walk,
)
from symode.language.syntax.statements import (
    Curve,
    MeasuredInput,
    Observations,
    Relation,
    Span,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    Varied,
)

# A variable without conditions takes its shape from an equation, along a chain of at most this many.
_ROUNDS = 6

_Role = Literal["definition", "function", "parameter", "condition", "equation"]


class _Giver(NamedTuple):
    """A statement that tells something of the name in `target`. Its `value` has the shape of that."""

    statement: Repetition
    target: Target
    value: Node | None
    role: _Role


class Declarations:
    """Goes through the statements that give names their meaning, and declares those names to an expander.

    Attributes:
        expander: It knows all names once this is made.
        function_statements: The definitions of functions, which the expander writes out by itself.
        time: The name of the independent variable.
        differentiated: The names that have a derivative by time.
    """

    def __init__(self, statements: Sequence[Repetition]) -> None:
        entries = [statement.entry for statement in statements]
        self.time = next((name_of(entry.target) for entry in entries if isinstance(entry, Span)), "")
        self._equations = [s for s in statements if isinstance(s.entry, Relation) and s.entry.kind != "override"]
        nodes = [node for s in self._equations for node in walk(*s.roots)]
        by_time = [
            node for node in nodes if not isinstance(node, Derivative) or name_of(node.variable) in ("", self.time)
        ]
        self.differentiated = {
            target.head.name for target in map(target_of, by_time) if target and target.is_derivative
        }
        targets = [target_of(statement.roots[0]) for statement in statements if statement.roots]
        heads = [target.head for target in targets if target and not target.is_derivative]
        self._valued = {"pi", "π"} | {head.name for head in heads if isinstance(head, Name)}
        events = [entry for entry in entries if isinstance(entry, TimedEvent | TriggeredEvent)]
        changed = [change.target for event in events for change in event.changes]
        changed += [name for entry in entries if isinstance(entry, Observations) for name in entry.by]
        # The constants that events or tables give other values.
        self._changing = {target.head.name for target in map(target_of, changed) if target}
        self._givers: dict[str, list[_Giver]] = {}
        for giver in filter(None, map(self._giver, statements)):
            self._givers.setdefault(giver.target.head.name, []).append(giver)
        givers = [giver for group in self._givers.values() for giver in group]
        self.function_statements = {giver.statement for giver in givers if giver.role == "function"}
        others = {giver.statement for giver in givers if giver.role != "equation"}
        self._equations = [statement for statement in self._equations if statement not in others]

        self._inferred: dict[Reference, Shape] = {}
        for _ in range(_ROUNDS):
            error = self._declare_all()
            inferred = inferred_shapes(self._equations, self.expander, self._may_lack_shape)
            if not inferred:
                break
            self._inferred |= inferred
        if error:
            raise error

    def _giver(self, statement: Repetition) -> _Giver | None:
        entry = statement.entry
        match entry:
            case Relation(_, left, right) if target := target_of(left):
                role = self._role(entry, target, statement)
                if target.head.name == "caputo" or (role == "function" and _is_constraint(entry)):
                    return None
                return _Giver(statement, target, None if role == "equation" else right, role)
            case Curve(_, left, value) if target := target_of(left):
                return _Giver(statement, target, value, "condition")
            case Unknown(left, start) if target := target_of(left):
                is_value = isinstance(target.head, Call) or target.is_derivative
                return _Giver(statement, target, start, "condition" if is_value else "parameter")
            case Varied(left) | MeasuredInput(left) if target := target_of(left):
                return _Giver(statement, target, None, "parameter")
        return None

    def _role(self, relation: Relation, target: Target, statement: Repetition) -> _Role:
        head = target.head
        arguments = head.children
        is_of_time = len(arguments) == 1 and name_of(arguments[0]) == self.time and not primes_of(arguments[0])
        if (not arguments or is_of_time) and not target.is_substituted:
            is_equation = target.is_derivative or relation.kind == "equation"
            return "equation" if is_equation else "definition"
        if target.is_derivative or target.is_substituted or not all(map(is_plain_name, arguments)):
            return "condition"
        if relation.kind != "relation" or len(arguments) > 1:
            return "function" if relation.kind in ("relation", "definition") else "condition"
        # As in `Roles`, any two of these signs tell the condition y(a) = 1 from the function V(u) = u^4.
        argument = name_of(arguments[0])
        signs_of_condition = [
            head.name in self.differentiated,
            argument in self._valued or argument in {index.name for index in statement.indices},
            argument not in free_names(relation.right),
        ]
        return "condition" if sum(signs_of_condition) >= 2 else "function"

    def _may_lack_shape(self, head: Name | Call) -> bool:
        """Tell whether it is a variable of which no statement tells more than that a value is 0."""
        if head.name == self.time or (isinstance(head, Call) and head.name not in self.differentiated):
            return False
        telling = (giver for giver in self._givers.get(head.name, []) if giver.role != "equation")
        return all(giver.role == "condition" and is_zero(giver.value) for giver in telling)

    def _declare_all(self) -> ProblemError | None:
        """Start a new expander. Return the first error, which a shape that is yet to be inferred may explain."""
        self.expander = Expander({*self._givers, *self.differentiated} - self._mistaken_for_own())
        for reference, shape in self._inferred.items():
            self.expander.entries.add(reference, shape, is_variable=True)
        self.expander.entries.scalars.add(Reference(self.time))
        errors = []
        for giver in self._in_order():
            try:
                self._declare(giver)
            except ProblemError as error:
                errors.append(error)
        for name, givers in self._givers.items():
            roles = {giver.role for giver in givers if not giver.target.indices}
            # With an equation and a condition of its own, y is not the vector of any y[i].
            has_own_entries = any(giver.role == "equation" and giver.target.indices for giver in givers)
            if (
                {"equation", "condition"} <= roles
                and has_own_entries
                and Reference(name) not in self.expander.entries.shapes
            ):
                self.expander.entries.scalars.add(Reference(name))
        # The first has the cause. Where several lines have the same fault, the user meets the earliest.
        alike = (error for error in errors if error.message == errors[0].message)
        return min(alike, key=lambda error: (error.place and error.place.line) or 0, default=None)

    def _mistaken_for_own(self) -> set[str]:
        """Return the functions that stand on a left side or under a derivative, as in `norm(r) = 1`."""
        nodes = (node for statement in self._equations for node in walk(*statement.roots))
        bare = {node.name for node in nodes if isinstance(node, Name)}
        defined = {name for name, givers in self._givers.items() if any(map(self._gives_meaning, givers))}
        return {*self._givers, *self.differentiated} - bare - defined

    def _gives_meaning(self, giver: _Giver) -> bool:
        arguments = giver.target.head.children
        is_at_point = len(arguments) == 1 and free_names(arguments[0]) <= self._valued - self.differentiated
        return giver.role != "condition" or is_at_point or isinstance(giver.statement.entry, Unknown)

    def _in_order(self) -> Iterator[_Giver]:
        """Yield the statements of each name after those of the names that they use, as far as no circle prevents it."""
        visited: set[str] = set()
        stack: list[str | _Giver | tuple[_Giver]] = list(reversed(self._givers))
        while stack:
            item = stack.pop()
            if isinstance(item, _Giver):
                stack.append((item,))
                parts = (*item.statement.indices, *item.target.indices, *filter(None, [item.value]))
                stack += sorted({name_of(node) for node in walk(*parts)} & self._givers.keys() - visited)
            elif isinstance(item, tuple):
                yield item[0]
            elif item not in visited:
                visited.add(item)
                # A recurrence follows its first value, and an override all that it may replace.
                stack += sorted(self._givers[item], key=_turn)[::-1]

    def _declare(self, giver: _Giver) -> None:
        expander = self.expander
        head = giver.target.head
        entry = giver.statement.entry
        scopes = giver.statement.scopes(expander)
        references = [Reference(head.name, expander.indices(giver.target.indices, scope)) for scope in scopes]
        if giver.role == "function":
            assert isinstance(entry, Relation)
            for reference, scope in zip(references, scopes, strict=True):
                expander.functions.define(reference, list(map(name_of, head.children)), entry, scope)
            return
        if isinstance(entry, Unknown) and isinstance(head, Call) and head.name not in self.differentiated:
            expander.unknown_functions.add(head.name)
        shape = shape_of(expander.value(giver.value, scopes[0])) if giver.value and scopes else ()
        is_variable = giver.role in ("condition", "equation")
        is_override = isinstance(entry, Relation) and entry.kind == "override"
        for reference, scope in zip(references, scopes, strict=True):
            if not is_override:
                expander.entries.add(reference, shape, is_variable)
            if not shape and not is_variable and not is_override and head.name not in self.differentiated:
                expander.entries.scalars.add(reference)
            if giver.role == "equation":
                expander.constants.definitions.pop(str(reference), None)
            elif giver.role == "definition" and giver.value and head.name not in self._changing:
                self._define(reference, shape, giver.value, scope, is_override)

    def _define(self, reference: Reference, shape: Shape, value: Node, scope: Scope, is_override: bool) -> None:
        entries = self.expander.entries
        if is_override and entries.has_entries(reference):
            scalars = entries.below(reference, value.place)[0]
        else:
            scalars = [reference.below(position) for position in positions(shape)]
        for position, scalar in enumerate(scalars):
            self.expander.constants.definitions[str(scalar)] = value, scope, position


def _turn(giver: _Giver) -> tuple[bool, ...]:
    entry = giver.statement.entry
    is_override = isinstance(entry, Relation) and entry.kind == "override"
    return is_override, giver.role == "equation", bool(giver.statement.indices)


def _is_constraint(relation: Relation) -> bool:
    """Tell `dot(r, v) = 0` and `norm(r) = 1` from a function of the user's by such a name, which uses its arguments."""
    left = relation.left
    if not isinstance(left, Call) or left.name not in array_functions.NAMES or relation.kind == "definition":
        return False
    formals = list(map(name_of, left.arguments))
    uses_all = len(set(formals)) == len(formals) and set(formals) <= free_names(relation.right)
    return not uses_all
