"""Gives a variable without conditions the shape of the other terms in an equation, as `v` has in `r' = v`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from symode.errors import ProblemError
from symode.language.notation.arrays import Shape, shape_of
from symode.language.notation.constants import Scope
from symode.language.notation.entries import Reference
from symode.language.notation.expander import Expander
from symode.language.notation.repetition import Repetition
from symode.language.notation.targets import Target, target_of
from symode.language.syntax.expressions import Call, Comprehension, Name, Negative, Node, Product, Sum

# These need no definition.
_CONSTANTS = ("pi", "π", "e", "j")


def inferred_shapes(
    equations: Sequence[Repetition], expander: Expander, may_lack_shape: Callable[[Name | Call], bool]
) -> dict[Reference, Shape]:
    """Return the shapes that follow at once from those that the expander knows."""
    found: dict[Reference, Shape] = {}
    if not expander.entries.shapes:
        return found
    for equation in equations:
        # The error will be met again when the equation is written out, unless a new shape removes it.
        with suppress(ProblemError):
            if scopes := equation.scopes(expander):
                found |= _Equation(expander, scopes, may_lack_shape).shapes(list(_terms(equation.roots)))
    return found


class _Equation:
    def __init__(
        self, expander: Expander, scopes: Sequence[Scope], may_lack_shape: Callable[[Name | Call], bool]
    ) -> None:
        self._expander = expander
        self._scopes = scopes
        self._may_lack_shape = may_lack_shape

    def shapes(self, terms: Sequence[Node]) -> dict[Reference, Shape]:
        """Give the shape of the known terms to each variable that is a term, but for a scalar or a square matrix."""
        known = [term for term in terms if not self._unshaped(term)]
        if len(known) == len(terms):
            return {}
        shape = next(filter(None, map(self._shape, known)), ())
        found: dict[Reference, Shape] = {}
        for term in terms:
            *coefficients, last = term.operands if isinstance(term, Product) else (term,)
            target = target_of(last)
            is_alone = shape and target and self._unshaped(term) == [target]
            if target and is_alone and all(self._shape(factor) in ((), shape * 2) for factor in coefficients):
                found |= {self._reference(target, scope): shape for scope in self._scopes}
        return found

    def _shape(self, node: Node) -> Shape:
        return shape_of(self._expander.value(node, self._scopes[0]))

    def _reference(self, target: Target, scope: Scope) -> Reference:
        return Reference(target.head.name, self._expander.indices(target.indices, scope))

    def _unshaped(self, node: Node) -> list[Target]:
        """List the variables in a node whose shape is still open."""
        if isinstance(node, Comprehension):
            return []
        target = target_of(node)
        if target is None:
            return [inner for child in node.children for inner in self._unshaped(child)]
        head = target.head
        if head.name in (*self._scopes[0], *_CONSTANTS) or not self._may_lack_shape(head):
            return [inner for argument in head.children for inner in self._unshaped(argument)]
        entries = self._expander.entries
        reference = self._reference(target, self._scopes[0])
        return [] if entries.rank(reference) or entries.has_entries(reference) else [target]


def _terms(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the terms of sums, without their signs."""
    for node in nodes:
        if isinstance(node, Sum | Negative):
            yield from _terms(node.children)
        else:
            yield node
