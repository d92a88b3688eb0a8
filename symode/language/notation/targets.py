"""The left side of a statement as a name, whatever indices, derivatives and arguments it has."""

from typing import NamedTuple

from symode.language.syntax.expressions import Call, Derivative, Name, Node, Subscript, Substitution


class Target(NamedTuple):
    """The left side of a statement, where that is one name with any indices, derivatives and arguments."""

    head: Name | Call
    indices: tuple[Node, ...]
    is_derivative: bool
    # Whether it is taken at a point by `subs`.
    is_substituted: bool = False


def target_of(node: Node) -> Target | None:
    match node:
        case Name() | Call():
            return Target(node, (), bool(node.primes))
        case Subscript(operand, indices) if inner := target_of(operand):
            return inner._replace(indices=(*inner.indices, *indices))
        case Derivative(operand) if inner := target_of(operand):
            return inner._replace(is_derivative=True)
        case Substitution(operand) if inner := target_of(operand):
            return inner._replace(is_substituted=True)
    return None
