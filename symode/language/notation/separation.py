"""Takes an equation's own index out of a sum, so that what is left to add up is the same for all its copies.

`sum(sin(x[j] - x[i]) for j in 1..N)` is `cos(x[i])*sum(sin(x[j]) ...) - sin(x[i])*sum(cos(x[j]) ...)`.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from symode.language.notation.constants import Scope
from symode.language.notation.expander import Expander
from symode.language.syntax.expressions import (
    Builtin,
    Call,
    Comparison,
    Comprehension,
    ImplicitProduct,
    Index,
    Negative,
    Node,
    Number,
    Product,
    Sum,
    free_names,
    is_plain_name,
    name_of,
)

# Multiplying out stops at this many terms.
_MOST_TERMS = 16


class _Term(NamedTuple):
    """A product, as the factors without the sum's index and those without the equation's."""

    outer: tuple[Node, ...]
    inner: tuple[Node, ...]


def separated(
    total: Comprehension, scopes: Sequence[Scope], expander: Expander, share: Callable[[Node], Node | None]
) -> Node | None:
    """Rewrite the sum in terms of sums that `share` turns into variables; None if that cannot be done."""
    index, *others = total.indices
    outer = set(scopes[0]) - {index.name}
    if others or not free_names(index.low, index.high).isdisjoint(outer):
        return None
    terms = _Separator(index.name, outer, expander).terms(total.body)
    left_out = _left_out(index)
    values = expander.constants.range(index, {})
    if index.test and not (left_out and all(expander.constants.value(left_out, scope) in values for scope in scopes)):
        return None
    if terms is None or not isinstance(expander.value(total.body, {**scopes[0], index.name: values.start}), Node):
        return None

    place = total.place
    whole = Index(index.name, index.low, index.high, None, index.place)

    def added_up(body: Node, over: Index) -> Node:
        return Builtin("sum", (Comprehension(body, (over,), place),), place)

    parts: list[Node] = []
    for term in terms:
        inner = added_up(Product(term.inner, place), whole) if term.inner else Number(str(len(values)), place)
        shared = share(inner) if term.inner else inner
        if shared is None:
            return None
        parts.append(Product((*term.outer, shared), place))
    if left_out:
        parts.append(Negative(added_up(total.body, Index(index.name, left_out, left_out, None, index.place)), place))
    return Sum(tuple(parts), place)


def _left_out(index: Index) -> Node | None:
    """Return the i of the test `j != i`."""
    match index.test:
        case Comparison("!=", left, right):
            for own, other in ((left, right), (right, left)):
                if is_plain_name(own) and name_of(own) == index.name and index.name not in free_names(other):
                    return other
    return None


class _Separator:
    def __init__(self, inner: str, outer: set[str], expander: Expander) -> None:
        self._inner = inner
        self._outer = outer
        self._own_names = expander.own_names

    def terms(self, node: Node) -> list[_Term] | None:
        """Write the node as a sum of separated products. Powers are not multiplied out, which could lose digits."""
        names = free_names(node)
        if self._inner not in names:
            return [_Term((node,), ())]
        if names.isdisjoint(self._outer):
            return [_Term((), (node,))]
        if isinstance(node, Call | Builtin) and node.name in ("sin", "cos") and node.name not in self._own_names:
            return self._of_angle(node)
        if not isinstance(node, Sum | Negative | Product | ImplicitProduct):
            return None
        parts = [terms for child in node.children if (terms := self.terms(child))]
        if len(parts) < len(node.children):
            return None
        if isinstance(node, Sum):
            return [term for terms in parts for term in terms]
        if isinstance(node, Negative):
            parts.append([_Term((Negative(Number("1", node.place), node.place),), ())])
        if sum(len(terms) > 1 for terms in parts) > 1 or max(map(len, parts)) > _MOST_TERMS:
            return None
        return [_multiplied(factors) for factors in product(*parts)]

    def _of_angle(self, node: Call | Builtin) -> list[_Term] | None:
        """Apply the addition theorem."""
        place = node.place
        terms = self.terms(node.arguments[0]) if len(node.arguments) == 1 else None
        if terms is None:
            return None
        inner = [Product((*term.outer, *term.inner), place) for term in terms if term.inner]
        outer = [Product(term.outer, place) for term in terms if not term.inner]
        if not free_names(*inner).isdisjoint(self._outer):
            return None
        inner_sine, inner_cosine = (Builtin(name, (Sum(tuple(inner), place),), place) for name in ("sin", "cos"))
        outer_sine, outer_cosine = (Builtin(name, (Sum(tuple(outer), place),), place) for name in ("sin", "cos"))
        if node.name == "sin":
            return [_Term((outer_cosine,), (inner_sine,)), _Term((outer_sine,), (inner_cosine,))]
        return [_Term((outer_cosine,), (inner_cosine,)), _Term((Negative(outer_sine, place),), (inner_sine,))]


def _multiplied(factors: Sequence[_Term]) -> _Term:
    outer = tuple(factor for term in factors for factor in term.outer)
    return _Term(outer, tuple(factor for term in factors for factor in term.inner))
