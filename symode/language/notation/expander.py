"""Writes an expression out, to a tree of scalars or to an array of such trees."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from symode.errors import Place, ProblemError
from symode.language.notation import array_functions
from symode.language.notation.arrays import (
    FROM_CONDITIONS,
    Algebra,
    Value,
    described,
    entries_of,
    entrywise,
    shape_of,
    shaped,
)
from symode.language.notation.budget import Budget
from symode.language.notation.constants import Constants, NotConstant, Scope
from symode.language.notation.entries import Entries, Indices, Reference
from symode.language.notation.trees import integer, is_zero, parts_of, with_parts
from symode.language.notation.user_functions import UserFunctions
from symode.language.syntax.expressions import (
    And,
    Builtin,
    Call,
    Comparison,
    Comprehension,
    Derivative,
    ImplicitProduct,
    Index,
    Inverse,
    Name,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Subscript,
    Substitution,
    Sum,
    Tuple,
    Vector,
    free_names,
)
from symode.system import functions

_PIECEWISE = ("Piecewise", "piecewise")
# Their lists are pieces or limits, even in square brackets.
_OF_LISTS = (*_PIECEWISE, "integrate", "Integral")
# Of a square matrix, these could mean the matrix function as well as the function of each entry.
_MATRIX_FUNCTIONS = ("exp", "log", "ln", "sqrt")


class Expander:
    """Knows the entries, constants and functions that have been declared to it so far.

    Attributes:
        own_names: The names that the problem gives a meaning, which hide the functions of arrays.
        unknown_functions: The names after `fit:` with arguments. They take a vector as its entries.
        references: What the name of each entry so far stands for.
    """

    def __init__(self, own_names: set[str]) -> None:
        self.budget = Budget()
        self.entries = Entries()
        self.constants = Constants(self)
        self.functions = UserFunctions(self)
        self.own_names = own_names
        self.unknown_functions: set[str] = set()
        self.references: dict[str, Reference] = {}

    def is_array(self, name: str) -> bool:
        return self.entries.has_entries(Reference(name))

    def is_array_function(self, node: Node) -> bool:
        """Tell whether the node calls a function such as `dot` or `sum`."""
        is_builtin = isinstance(node, Builtin) or (isinstance(node, Call) and node.name not in self.own_names)
        return is_builtin and node.name in array_functions.NAMES  # type: ignore[union-attr]

    def scalar(self, node: Node, scope: Scope) -> Node:
        value = self.value(node, scope)
        if not isinstance(value, np.ndarray):
            return value
        if value.size > 1:
            hint = "Take an entry of it, as in y[1], or its norm."
            raise ProblemError(f"expected a scalar here, not {described(value.shape)}. {hint}", node.place)
        return entries_of(value)[0]

    def indices(self, nodes: Sequence[Node], scope: Scope) -> Indices:
        return tuple([self.constants.integer(node, scope) for node in nodes])

    def terms(self, node: Comprehension, scope: Scope) -> list[Value]:
        """Return the body for each value of the indices."""
        scopes = self.constants.scopes(node.indices, scope)
        return [self.value(node.body, inner) for inner in self.paced(scopes, node.place)]

    def paced(self, scopes: Sequence[Scope], place: Place) -> Iterator[Scope]:
        """Yield the scopes, and refuse early if the work on them is heading far past the limit."""
        for count, scope in enumerate(scopes):
            before = self.budget.spent
            yield scope
            # The first may have had work that all share. In a triangle, the rest have half the work on average.
            if count == 1:
                self.budget.foresee((self.budget.spent - before) * (len(scopes) - 2) // 2, place)

    def value(self, node: Node, scope: Scope) -> Value:
        self.budget.spend(1, node.place)
        match node:
            case Number():
                return node
            case Subscript(Name() | Call() as operand, indices):
                return self._reference(operand, self._indices_of(operand, indices, scope), scope)
            case Name():
                return self._reference(node, (), scope)
            case Index(name):
                return self._reference(Name(name, 0, node.place), (), scope)
            case Sum(operands):
                return Algebra(self.budget, node.place).add([self.value(operand, scope) for operand in operands])
            case Product() | ImplicitProduct():
                return self._product(node, scope)
            case Call(name, 0) | Builtin(name) if isinstance(node, Builtin) or self._is_builtin(name, scope):
                return self._builtin(node, scope)
            case Call():
                return self._reference(node, (), scope)
        return self._operation(node, scope)

    def _operation(self, node: Node, scope: Scope) -> Value:
        algebra = Algebra(self.budget, node.place)
        match node:
            case Subscript(operand, indices):
                return _part(self.value(operand, scope), self.indices(indices, scope), "this", node.place)
            case Vector((Comprehension() as comprehension,)):
                return algebra.stack(self.terms(comprehension, scope))
            case Vector(operands):
                return algebra.stack([self.value(operand, scope) for operand in operands])
            case Comprehension():
                message = "this 'for' must stand in sum(...), in prod(...), in square brackets or at the end of a line."
                raise ProblemError(message, node.indices[0].place)
            case Inverse(operand):
                divisor = self.value(operand, scope)
                if len(entries_of(divisor)) > 1:
                    hint = " Multiply by inv(A)." if len(shape_of(divisor)) > 1 else ""
                    raise ProblemError(f"this divides by {described(shape_of(divisor))}.{hint}", node.place)
                return Inverse(entries_of(divisor)[0], node.place)
            case Power(base, exponent):
                value = self.value(base, scope)
                if isinstance(value, np.ndarray):
                    return algebra.power(value, self.constants.integer(exponent, scope))
                return Power(value, self.scalar(exponent, scope), node.place)
            case Derivative():
                return self._derivative(node, scope)
            case Substitution(operand, variable, point):
                parts = [self.value(operand, scope), self.scalar(variable, scope), self.scalar(point, scope)]
                return _rebuilt(node, parts)
        return _rebuilt(node, [self.value(part, scope) for part in parts_of(node)])

    def _indices_of(self, operand: Name | Call, indices: Sequence[Node], scope: Scope) -> Indices:
        try:
            return self.indices(indices, scope)
        except NotConstant:
            if operand.name in functions.NAMES and operand.name not in self.own_names:
                message = f"a function takes round brackets, as in {operand.name}(x)."
                raise ProblemError(message, operand.place) from None
            raise

    def _reference(self, node: Name | Call, indices: Indices, scope: Scope) -> Value:
        """Write out a name with any indices, primes and arguments."""
        place = node.place
        bound = scope.get(node.name)
        if bound is None and isinstance(node, Name) and not self.entries.has_entries(Reference(node.name, indices)):
            return Name(self._entry_name(Reference(node.name, indices), place), node.primes, place)
        if bound is not None:
            if isinstance(bound, int) and (node.primes or node.children or indices):
                raise ProblemError(f"'{node.name}' is an index here. Give the index another name.", place)
            if isinstance(bound, int):
                return integer(bound, place)
            target = _part(bound, indices, node.name, place)
            names = [entry.name for entry in entries_of(target) if isinstance(entry, Name)]
            shape = shape_of(target)
        else:
            if isinstance(node, Call) and (called := self._user_call(node, indices, scope)) is not None:
                return called
            names, shape = self._entry_names(Reference(node.name, indices), place)
        if isinstance(node, Name):
            return shaped([Name(name, node.primes, place) for name in names], shape)
        if node.name in self.unknown_functions:
            arguments = tuple(entry for part in node.arguments for entry in entries_of(self.value(part, scope)))
        elif not shape and not indices and node.name not in self.own_names:
            return _rebuilt(node, [self.value(argument, scope) for argument in node.arguments])
        else:
            arguments = tuple(self.scalar(argument, scope) for argument in node.arguments)
        return shaped([Call(name, node.primes, arguments, place) for name in names], shape)

    def _entry_names(self, reference: Reference, place: Place) -> tuple[list[str], tuple[int, ...]]:
        if not self.entries.has_entries(reference):
            return [self._entry_name(reference, place)], ()
        entries, shape = self.entries.below(reference, place)
        self.budget.spend(len(entries), place)
        names = list(map(str, entries))
        self.references.update(zip(names, entries, strict=True))
        return names, shape

    def _entry_name(self, reference: Reference, place: Place) -> str:
        self.entries.check(reference, place)
        name = str(reference)
        self.references[name] = reference
        return name

    def _user_call(self, node: Call, indices: Indices, scope: Scope) -> Value | None:
        """Call the user's function that the name and the first indices stand for. Further indices select entries."""
        for count in range(len(indices), -1, -1):
            reference = Reference(node.name, indices[:count])
            if reference in self.functions:
                arguments = [self.value(argument, scope) for argument in node.arguments]
                result = self.functions.call(reference, node.primes, arguments, node.place)
                return _part(result, indices[count:], str(reference), node.place)
        if indices and self._is_builtin(node.name, scope) and not self.is_array(node.name):
            return _part(self._builtin(node, scope), indices, "this", node.place)
        return None

    def _is_builtin(self, name: str, scope: Scope) -> bool:
        is_known = name in functions.NAMES or name in array_functions.NAMES or name in _OF_LISTS
        return is_known and name not in self.own_names and name not in scope

    def _builtin(self, node: Call | Builtin, scope: Scope) -> Value:
        name = node.name
        arguments = list(node.arguments)
        if name in array_functions.NAMES or (name in array_functions.EXTREMES and arguments):
            try:
                return array_functions.apply(self, name, arguments, scope, node.place)
            except ProblemError as error:
                raise (error if error.place else ProblemError(error.message, node.place)) from None
        if name in _OF_LISTS:
            first = 0 if name in _PIECEWISE else 1
            lists = arguments[first:]
            arguments[first:] = [
                Tuple(part.operands, part.place) if isinstance(part, Vector) else part for part in lists
            ]
        if name in _PIECEWISE:
            arguments = self._possible_pieces(arguments, scope)
        values = [self.value(argument, scope) for argument in arguments]
        for shape in map(shape_of, values):
            if name in _MATRIX_FUNCTIONS and len(shape) == 2 and shape[0] == shape[1]:
                raise ProblemError(
                    f"{name} of a matrix can be read two ways. For each entry, write [[{name}(A[i,j]) for j in 1..N] "
                    "for i in 1..N]. The matrix function is not supported.",
                    node.place,
                )
        result: Value = entrywise(lambda parts: _called(node, parts), values, name, node.place)
        return result

    def _possible_pieces(self, pieces: Sequence[Node], scope: Scope) -> list[Node]:
        """Leave out the pieces that the indices rule out, since they may name an entry that does not exist."""
        possible: list[Node] = []
        for piece in pieces:
            truth = self._truth(piece.operands[1], scope) if isinstance(piece, Tuple) and piece.operands[1:] else None
            if truth is not False:
                possible.append(piece)
            if truth:
                break
        return possible

    def _truth(self, test: Node, scope: Scope) -> bool | None:
        """Decide a comparison of indices. Return None for anything else."""
        if isinstance(test, Comparison | And | Or | Not) and not free_names(test).isdisjoint(scope):
            with suppress(NotConstant):
                return self.constants.holds(test, scope)
        return None

    def _product(self, node: Product | ImplicitProduct, scope: Scope) -> Value:
        match node:
            case ImplicitProduct(Number("1"), Name("j", 0), False) if isinstance(scope.get("j"), int):
                raise ProblemError("j is an index here, so 1j can be read two ways. Rename the index.", node.place)
        if any(self._truth(factor, scope) is False for factor in node.children):
            return Number("0", node.place)
        factors = [self.value(factor, scope) for factor in node.children]
        if not any(isinstance(factor, np.ndarray) for factor in factors):
            return with_parts(node, cast(list[Node], factors))
        return Algebra(self.budget, node.place).multiply(factors)

    def _derivative(self, node: Derivative, scope: Scope) -> Value:
        """Differentiate. By a vector, a scalar gives its gradient and a vector its Jacobian."""
        operand = node.operand
        match operand:
            # In dV/dr, V stands for V(r) as it was defined.
            case Name(name, 0) if name not in scope and Reference(name) in self.functions:
                formals = self.functions.formals(Reference(name))
                if any(map(self.is_array, formals)):
                    operand = Call(name, 0, tuple(Name(formal, 0, node.place) for formal in formals), node.place)
        value = self.value(operand, scope)
        by = self.value(node.variable, scope)
        order = self.scalar(node.order, scope)
        shape = shape_of(value) + shape_of(by)
        if len(shape) > 2 or (shape_of(by) and self.constants.value(order, {}) != 1):
            raise ProblemError("by a vector, only the first derivative of a scalar or a vector is taken.", node.place)
        self.budget.spend(len(entries_of(value)) * len(entries_of(by)), node.place)
        pairs = ((entry, variable) for entry in entries_of(value) for variable in entries_of(by))
        return shaped((Derivative(entry, variable, order, node.place) for entry, variable in pairs), shape)


def _called(node: Call | Builtin, arguments: list[Node]) -> Node:
    if isinstance(node, Builtin):
        return Builtin(node.name, tuple(arguments), node.place)
    return Call(node.name, 0, tuple(arguments), node.place)


def _rebuilt(node: Node, parts: Sequence[Value]) -> Value:
    """Copy a node with these parts, once for each entry of those that are arrays."""
    value: Value = entrywise(lambda scalars: with_parts(node, scalars), parts, "this", node.place)
    return value


def _part(value: Value, indices: Indices, name: str, place: Place) -> Value:
    """Take an entry of a vector or a matrix, or a row of a matrix."""
    if not indices or is_zero(value):
        return value
    shape = shape_of(value)
    if len(indices) > len(shape) or not all(1 <= k <= length for k, length in zip(indices, shape, strict=False)):
        hint = "Entries count from 1." if shape else f"To multiply, write * before the bracket. {FROM_CONDITIONS}"
        shown = Reference("", indices)
        raise ProblemError(f"there is no entry {shown}: {name} is {described(shape)}. {hint}", place)
    part: Value = np.asarray(value)[tuple(k - 1 for k in indices)]
    return part
