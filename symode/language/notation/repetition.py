"""A statement with the indices that it is repeated for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from symode.language.notation.array_functions import SUMS, comprehension_of
from symode.language.notation.constants import Scope
from symode.language.notation.expander import Expander
from symode.language.notation.trees import parts_of, with_parts
from symode.language.syntax.expressions import Builtin, Call, Comprehension, Index, Node, free_names
from symode.language.syntax.printing import ranges_of, text_of
from symode.language.syntax.statements import (
    Curve,
    Entry,
    Invariant,
    Reaction,
    Relation,
    Repeated,
    TimedEvent,
    TriggeredEvent,
    expressions_of,
)


@dataclass(frozen=True, eq=False)
class Repetition:
    """`entry` holds for each value of `indices`, if there are any. `written` is the statement in the draft."""

    written: Entry
    entry: Entry
    indices: tuple[Index, ...]

    @cached_property
    def roots(self) -> list[Node]:
        return expressions_of(self.entry)

    def text(self) -> str:
        """Write the statement with its ranges, for the kinds that are listed in that form; else nothing."""
        match self.entry:
            case Relation(_, left, right) | Curve(_, left, right):
                text = f"{text_of(left)} = {text_of(right)}"
            case Invariant(_, expression):
                text = text_of(expression)
            case Reaction(reactants, products, rate):
                text = f"{text_of(reactants)} -> {text_of(products)}: {text_of(rate)}"
            case TriggeredEvent(trigger, changes, stop):
                actions = [f"{text_of(change.target)} = {text_of(change.value)}" for change in changes]
                text = f"when {text_of(trigger)}: {', '.join(actions + ['stop'] * stop) or 'record'}"
            case _:
                return ""
        return text + ranges_of(self.indices)

    def scopes(self, expander: Expander) -> Sequence[Scope]:
        """Return a scope for each copy of the statement."""
        if not self.indices:
            return [{}]
        scopes = expander.constants.scopes(self.indices, {})
        return [group[0] for group in grouped(scopes, self.roots)] if len(self.indices) > 1 else scopes


def grouped(scopes: Sequence[Scope], roots: Iterable[Node]) -> list[list[Scope]]:
    """Group the scopes in which these expressions are the same, since they differ only in other indices."""
    used = sorted(free_names(*roots) & set(scopes[0])) if scopes else []
    groups: dict[tuple[object, ...], list[Scope]] = {}
    for scope in scopes:
        groups.setdefault(tuple(scope[name] for name in used), []).append(scope)
    return list(groups.values())


def repetition(written: Entry) -> Repetition:
    """Gather a statement's indices: those after `for` in a file or in the text of a formula, and SymPy's `Idx`."""
    entry = written.entry if isinstance(written, Repeated) else written
    indices = list(written.indices) if isinstance(written, Repeated) else []

    def without_ranges(node: Node) -> Node:
        if isinstance(node, Comprehension):
            indices.extend(node.indices)
            return node.body
        return node

    if any(isinstance(root, Comprehension) for root in expressions_of(entry)):
        entry = with_parts(entry, list(map(without_ranges, parts_of(entry))))
        if isinstance(entry, TimedEvent | TriggeredEvent):
            changes = (with_parts(change, list(map(without_ranges, parts_of(change)))) for change in entry.changes)
            entry = replace(entry, changes=tuple(changes))
    for root in expressions_of(entry):
        indices += _free_indices(root, set())
    first = {index.name: index for index in reversed(indices)}
    return Repetition(written, entry, tuple(index for index in indices if first[index.name] is index))


def _free_indices(node: Node, bound: set[str]) -> list[Index]:
    """List the `Idx` that no sum runs over, each after those in its own range."""
    if isinstance(node, Call | Builtin) and node.name in (*SUMS, "Product"):
        node = comprehension_of(node.arguments) or node
    if isinstance(node, Comprehension):
        bound = bound | {index.name for index in node.indices}
    found = [index for child in node.children for index in _free_indices(child, bound)]
    return [*found, node] if isinstance(node, Index) and node.name not in bound else found
