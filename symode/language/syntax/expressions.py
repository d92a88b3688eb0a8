"""The nodes of an expression, one class for each kind.

A new kind needs a class here, a rule in `parsing.expressions`, a case in `resolution.builder` and its saved form in
`saving`. Nodes compare by identity, and `children` lists the nodes right below one, from left to right.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from symode.errors import Place

COMPARISONS = ("<", "<=", ">", ">=", "=", "!=")


class _Leaf:
    @property
    def children(self) -> tuple[Node, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Number(_Leaf):
    """A number without a sign, as exact as its text: `1.5e-3`, `1/3`."""

    text: str
    place: Place


@dataclass(frozen=True, eq=False)
class Time(_Leaf):
    """The independent variable where it is implied, as in `(p*y')'`."""

    place: Place


@dataclass(frozen=True, eq=False)
class Name(_Leaf):
    """`y`, or `y''` with two primes."""

    name: str
    primes: int
    place: Place


@dataclass(frozen=True, eq=False)
class Call:
    """`f(a, b)` or `y'(0)`. Whether it applies a function or takes a value at a point depends on the name."""

    name: str
    primes: int
    arguments: tuple[Node, ...]
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Builtin:
    """A function or a constant of SymPy, which none of the user's names can hide."""

    name: str
    arguments: tuple[Node, ...]
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class _Unary:
    operand: Node
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


@dataclass(frozen=True, eq=False)
class _Variadic:
    operands: tuple[Node, ...]
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Sum(_Variadic):
    """`a + b - c`, where the last operand is a `Negative`."""


@dataclass(frozen=True, eq=False)
class Product(_Variadic):
    """`a*b/c`, where the last operand is an `Inverse`. The operands are in the order written."""


@dataclass(frozen=True, eq=False)
class Negative(_Unary):
    """`-a`."""


@dataclass(frozen=True, eq=False)
class Inverse(_Unary):
    """`/a`, as a factor."""


@dataclass(frozen=True, eq=False)
class ImplicitProduct:
    """`2x^2` or, if `spaced`, `2 x^2`."""

    number: Number
    factor: Node
    spaced: bool
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.number, self.factor


@dataclass(frozen=True, eq=False)
class Power:
    """`base^exponent`."""

    base: Node
    exponent: Node
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.base, self.exponent


@dataclass(frozen=True, eq=False)
class Comparison:
    """`left < right`, with any operator of `COMPARISONS`."""

    operator: str
    left: Node
    right: Node
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.left, self.right


@dataclass(frozen=True, eq=False)
class And(_Variadic):
    """`a and b`, or a chain such as `0 < t < 1`."""


@dataclass(frozen=True, eq=False)
class Or(_Variadic):
    """`a or b`."""


@dataclass(frozen=True, eq=False)
class Not(_Unary):
    """`not a`."""


@dataclass(frozen=True, eq=False)
class Tuple(_Variadic):
    """`(a, b)` or `[a, b]`: an interval, a piece of `Piecewise`, or the limits of an integral."""


@dataclass(frozen=True, eq=False)
class Vector(Tuple):
    """`[a, b]`: a vector, or a matrix of rows. It serves as a `Tuple` where one is expected."""


@dataclass(frozen=True, eq=False)
class Subscript:
    """`u[i, j]`, or an entry of any vector or matrix. The operand of `u[i]'(0)` is `u'(0)`."""

    operand: Node
    indices: tuple[Node, ...]
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operand, *self.indices


@dataclass(frozen=True, eq=False)
class Index:
    """`name in low..high if test`, after a `for`. As an operand it is SymPy's `Idx`, which brings its own range."""

    name: str
    low: Node
    high: Node
    test: Node | None
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.low, self.high) if self.test is None else (self.low, self.high, self.test)


@dataclass(frozen=True, eq=False)
class Comprehension:
    """`body for i in 1..N`, in a sum or a vector."""

    body: Node
    indices: tuple[Index, ...]
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.body, *self.indices


@dataclass(frozen=True, eq=False)
class Derivative:
    """`d^2y/dt^2`, `diff(y, t, 2)`, or primes on a bracket."""

    operand: Node
    variable: Node
    order: Node
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operand, self.variable, self.order


@dataclass(frozen=True, eq=False)
class Substitution:
    """`operand.subs(variable, value)` or, if `bracketed`, `dy/dt(value)`."""

    operand: Node
    variable: Node
    value: Node
    bracketed: bool
    place: Place

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operand, self.variable, self.value


_Atom = Number | Time | Name
_Arithmetic = Sum | Product | ImplicitProduct | Negative | Inverse | Power
_Logic = Comparison | And | Or | Not
# `notation.expand` writes these out, and each `Vector`.
_Notation = Subscript | Index | Comprehension
Node = _Notation | _Atom | _Arithmetic | _Logic | Call | Builtin | Tuple | Derivative | Substitution
# A test against this is several times faster than `isinstance(value, Node)`.
NODE_TYPES = frozenset([*get_args(Node), Vector])


def walk(*roots: Node) -> Iterator[Node]:
    """Yield the nodes and all below them, each parent before its children, from left to right."""
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        yield node
        if children := node.children:
            stack += children[::-1]


def free_names(*roots: Node) -> set[str]:
    """Return the names in the nodes, but for the indices of the sums and vectors among them."""
    names: set[str] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, Comprehension):
            names |= free_names(*node.children) - {index.name for index in node.indices}
            continue
        if isinstance(node, Name | Call | Index):
            names.add(node.name)
        stack += node.children
    return names


def name_of(node: Node) -> str:
    """Return the name that is used or called, without its primes; empty for any other kind of node."""
    return node.name if isinstance(node, (Name, Call)) else ""


def primes_of(node: Node) -> int:
    return node.primes if isinstance(node, (Name, Call)) else 0


def spelling_of(node: Node) -> str:
    """Return the name with its primes; empty for a node without a name."""
    return name_of(node) + "'" * primes_of(node)


def is_plain_name(node: Node) -> bool:
    """Tell whether it is a name with neither primes nor arguments."""
    return isinstance(node, Name) and not node.primes
