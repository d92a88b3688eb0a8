"""The values that must be known while a problem is written out: indices, the ends of ranges, and the tests of `if`."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.notation.arrays import Value, entries_of
from symode.language.notation.budget import check_entries
from symode.language.resolution.literals import literal
from symode.language.syntax.expressions import (
    And,
    Builtin,
    Call,
    Comparison,
    ImplicitProduct,
    Index,
    Inverse,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Sum,
    Tuple,
    free_names,
    spelling_of,
)
from symode.system import arithmetic, functions, limits

if TYPE_CHECKING:
    from symode.language.notation.expander import Expander

# The value of each index, and what each formal argument of a function stands for.
Scope = Mapping[str, int | Value]
Constant: TypeAlias = int | sp.Expr

# Whole numbers below this are computed by Python, and all others by SymPy, within its bounds.
_SMALL = 10**15
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq, "!=": operator.ne}
_TRUTHS = {"true": True, "otherwise": True, "false": False}


class NotConstant(ProblemError):
    """The value of `name` is needed, and it has none that is known."""

    def __init__(self, name: str, place: Place) -> None:
        super().__init__(
            f"an index, a range or a size must be a known whole number, but '{name}' is not one. Give it a value or "
            f"a range, as in 'for {name} in 1..10'; to multiply, write * before the bracket.",
            place,
        )
        self.name = name


class Constants:
    """Evaluates nodes on demand. `definitions` has each scalar's node, that node's scope, and which entry it is."""

    def __init__(self, expander: "Expander") -> None:
        self.definitions: dict[str, tuple[Node, Scope, int]] = {}
        self._expander = expander
        self._values: dict[str, Constant] = {}
        self._arrays: dict[tuple[Node, int], list[Node]] = {}
        self._pending: set[str] = set()
        self._hidden: set[str] = set()

    @contextmanager
    def hiding(self, names: Iterable[str]) -> Iterator[None]:
        """Within the block these names are a function's arguments, and have no value even if constants share them."""
        outer = self._hidden
        self._hidden = set(names)
        try:
            yield
        finally:
            self._hidden = outer

    def integer(self, node: Node, scope: Scope) -> int:
        value = self.value(node, scope)
        if not isinstance(value, int):
            raise ProblemError(
                f"expected a whole number here, not {value.evalf(6)}. Round it with floor().", node.place
            )
        return value

    def scopes(self, indices: Sequence[Index], scope: Scope) -> list[Scope]:
        """Return a scope for each combination of the indices' values that passes their tests."""
        names = {index.name for index in indices}
        fixed = [index for index in indices if names.isdisjoint(free_names(index.low, index.high))]
        self._expander.budget.foresee(math.prod(len(self.range(index, scope)) for index in fixed), indices[0].place)
        scopes = [scope]
        for index in indices:
            scopes = [inner for outer in scopes for inner in self._steps(index, outer)]
            check_entries(len(scopes), "range", index.place)
        return scopes

    def range(self, index: Index, scope: Scope) -> range:
        low = self.integer(index.low, scope)
        high = self.integer(index.high, scope)
        check_entries(high - low + 1, "range", index.place)
        return range(low, high + 1)

    def _steps(self, index: Index, outer: Scope) -> Iterator[Scope]:
        values = self.range(index, outer)
        self._expander.budget.spend(len(values), index.place)
        for value in values:
            inner = {**outer, index.name: value}
            if index.test is None or self.holds(index.test, inner):
                yield inner

    def holds(self, node: Node, scope: Scope) -> bool:
        match node:
            case Comparison(relation, left, right):
                sides = self.value(left, scope), self.value(right, scope)
                gap = sides[0] - sides[1] if _are_small(sides) else arithmetic.subtract(*map(sp.sympify, sides))
                return bool(_TESTS[relation](gap, 0))
            case And(operands):
                return all(self.holds(operand, scope) for operand in operands)
            case Or(operands):
                return any(self.holds(operand, scope) for operand in operands)
            case Not(operand):
                return not self.holds(operand, scope)
            case Name(name, 0) | Builtin(name) if name.lower() in _TRUTHS:
                return _TRUTHS[name.lower()]
        raise ProblemError("expected a comparison here, such as j != i.", node.place)

    def value(self, node: Node, scope: Scope) -> Constant:
        """Return a Python integer if the value is whole, and else a SymPy number."""
        try:
            value = self._value(node, scope)
        except ProblemError as error:
            raise (error if error.place else ProblemError(error.message, node.place)) from None
        return value if isinstance(value, int) or not value.is_Integer else int(value)

    def _value(self, node: Node, scope: Scope) -> Constant:
        match node:
            case Name(name, 0) | Index(name) if isinstance(bound := scope.get(name), int):
                return bound
            case Number(text):
                return int(text) if len(text) < 15 and text.isdigit() else literal(text)
            case Negative(operand):
                return -self.value(operand, scope)
            case Sum(operands):
                terms = [self.value(operand, scope) for operand in operands]
                return sum(terms) if _are_small(terms) else arithmetic.add(map(sp.sympify, terms))
            case Call("Mod" | "mod", 0, (left, right)) | Builtin("Mod", (left, right)):
                sides = self.value(left, scope), self.value(right, scope)
                if _are_small(sides) and sides[1]:
                    return sides[0] % sides[1]
            case Name(name, 0) if name not in scope and not self._expander.is_array(name):
                return self._named(name, node.place)
        # All else may hold entries, sums or the user's functions, and is first written out.
        return self._of_scalar(self._expander.scalar(node, scope) if scope is not _WRITTEN_OUT else node)

    def _of_scalar(self, node: Node) -> Constant:
        def values(nodes: Sequence[Node]) -> list[sp.Expr]:
            return [sp.sympify(self.value(part, _WRITTEN_OUT)) for part in nodes]

        match node:
            case Number() | Negative() | Sum():
                return self.value(node, _WRITTEN_OUT)
            case Name(name, 0):
                return self._named(name, node.place)
            case Product() | ImplicitProduct():
                return arithmetic.multiply(values(node.children))
            case Inverse(operand):
                return arithmetic.power(values([operand])[0], sp.S.NegativeOne)
            case Power():
                return arithmetic.power(*values(node.children))
            case Comparison() | And() | Or() | Not():
                return int(self.holds(node, _WRITTEN_OUT))
            case Call(name, 0, arguments) if body := self._expander.functions.applied(name, arguments):
                self._expander.budget.spend(len(arguments), node.place)
                return self.value(body, _WRITTEN_OUT)
            case Call("Piecewise" | "piecewise", 0, pieces) | Builtin("Piecewise", pieces):
                for piece in pieces:
                    if isinstance(piece, Tuple) and self.holds(piece.operands[-1], _WRITTEN_OUT):
                        return self.value(piece.operands[0], _WRITTEN_OUT)
            case Call(name, 0, arguments) | Builtin(name, arguments) if name in functions.NAMES:
                return functions.apply(name, values(arguments))
            case Builtin("pi"):
                return sp.pi
        raise NotConstant(spelling_of(node) or "this", node.place)

    def _named(self, name: str, place: Place) -> Constant:
        if name in self._hidden:
            raise NotConstant(name, place)
        if name in self._values:
            return self._values[name]
        if name not in self.definitions:
            if name in ("pi", "π"):
                return sp.pi
            raise NotConstant(name, place)
        with self._inside(name, place), self.hiding(()):
            self._values[name] = self.value(self.definition(name), _WRITTEN_OUT)
        return self._values[name]

    def definition(self, name: str) -> Node:
        """Write out what one of the `definitions` stands for."""
        node, scope, position = self.definitions[name]
        if (node, id(scope)) not in self._arrays:
            self._arrays[node, id(scope)] = entries_of(self._expander.value(node, scope))
        entries = self._arrays[node, id(scope)]
        return entries[position % len(entries)]

    @contextmanager
    def _inside(self, name: str, place: Place) -> Iterator[None]:
        """Guard the evaluation of what a name stands for against circles and long chains."""
        if name in self._pending:
            raise ProblemError(f"'{name}' is defined by itself. Give it a value.", place)
        if len(self._pending) >= limits.NESTING:
            raise ProblemError(f"this index is past the limit of {limits.NESTING} definitions in one another.", place)
        self._pending.add(name)
        try:
            yield
        finally:
            self._pending.remove(name)


# The scope of a node that holds only scalars.
_WRITTEN_OUT: Scope = {}


def _are_small(values: Sequence[Constant]) -> bool:
    return all(isinstance(value, int) and -_SMALL < value < _SMALL for value in values)
