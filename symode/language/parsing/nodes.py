"""Makes the nodes for which the text has several spellings."""

from collections.abc import Sequence

from symode.errors import Place, ProblemError
from symode.language.syntax.expressions import (
    And,
    Call,
    Comparison,
    Derivative,
    Node,
    Not,
    Number,
    Or,
    Product,
    Subscript,
    Substitution,
    Sum,
    Time,
    Tuple,
)
from symode.system import limits


def call_node(name: str, primes: int, arguments: tuple[Node, ...], place: Place) -> Node:
    """Return a call, or the operation that SymPy writes as one."""
    match name + "'" * primes, arguments:
        case "Eq", (left, right):
            return Comparison("=", left, right, place)
        case "And", _:
            return And(arguments, place)
        case "Or", _:
            return Or(arguments, place)
        case "Not", (operand,):
            return Not(operand, place)
        case "Subs", (operand, variable, value):
            return Substitution(operand, variable, value, False, place)
        case "diff" | "Derivative", _:
            return derivative_node(arguments[0], arguments[1:], place)
    return Call(name, primes, arguments, place)


def derivative_node(operand: Node, by: Sequence[Node], place: Place) -> Node:
    """Return `diff(operand, *by)`. As in SymPy, a variable may be followed by its order, or paired with it."""
    if len(by) > limits.ORDER:
        raise ProblemError(f"the order of a derivative is limited to {limits.ORDER}.", place)
    rest: Sequence[Node] = by or [Time(place)]
    while rest:
        order: Node
        match rest:
            case [Tuple((variable, order)), *rest] | [variable, Number() as order, *rest]:
                pass
            case [variable, *rest]:
                order = Number("1", place)
        operand = Derivative(operand, variable, order, place)
    return operand


def subscripted(node: Node, indices: tuple[Node, ...]) -> Node:
    """Add indices, if there are any. `u[i][j]` is `u[i, j]`."""
    if isinstance(node, Subscript):
        return Subscript(node.operand, node.indices + indices, node.place) if indices else node
    return Subscript(node, indices, node.place) if indices else node


def gather(kind: type[Sum | Product | And | Or | Tuple], operands: Sequence[Node]) -> Node:
    """Join several operands; a single one stands for itself."""
    return operands[0] if len(operands) == 1 else kind(tuple(operands), operands[0].place)
