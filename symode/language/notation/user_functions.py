"""The user's functions, which may take and give vectors, or use an argument as an index.

A function is written out once for each way in which it is called. `F(r) = -r/norm(r)^3`, called with a vector of 2,
becomes two functions of two scalars.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from symode.errors import Place, ProblemError
from symode.language.notation.arrays import Shape, Value, entries_of, shape_of, shaped
from symode.language.notation.constants import NotConstant, Scope
from symode.language.notation.entries import Indices, Reference
from symode.language.notation.trees import parts_of, with_parts
from symode.language.syntax.expressions import Call, Name, Node, name_of
from symode.language.syntax.statements import Relation
from symode.system import limits

if TYPE_CHECKING:
    from symode.language.notation.expander import Expander

# For each argument: its shape or, if it serves as an index, its value.
Signature = tuple[Shape | int, ...]


@dataclass
class _Function:
    statement: Relation
    formals: tuple[str, ...]
    # The values of the statement's indices.
    scope: Scope
    index_formals: set[str] = field(default_factory=set)
    # The names of the scalar functions, in the shape of the result.
    versions: dict[Signature, Value] = field(default_factory=dict)


class UserFunctions:
    """`written` has the definitions of the scalar functions so far, by name."""

    def __init__(self, expander: "Expander") -> None:
        self.written: dict[str, Relation] = {}
        self._expander = expander
        self._functions: dict[Reference, _Function] = {}
        self._pending: set[Reference] = set()

    def define(self, reference: Reference, formals: Sequence[str], statement: Relation, scope: Scope) -> None:
        function = _Function(statement, tuple(formals), scope)
        if self._functions.setdefault(reference, function) is not function:
            raise ProblemError(f"'{reference}' is defined twice. Keep one of them.", statement.place)

    def __contains__(self, reference: Reference) -> bool:
        return reference in self._functions

    def formals(self, reference: Reference) -> tuple[str, ...]:
        return self._functions[reference].formals

    def call(self, reference: Reference, primes: int, arguments: Sequence[Value], place: Place) -> Value:
        """Return the calls of the scalar functions, in the shape of the result."""
        function = self._functions[reference]
        if len(arguments) != len(function.formals):
            noun = "arguments" if len(function.formals) > 1 else "argument"
            raise ProblemError(f"'{reference}' takes {len(function.formals)} {noun}, not {len(arguments)}.", place)
        names = self._version(reference, arguments, place)
        scalars = tuple(entry for argument in arguments for entry in entries_of(argument))
        return shaped((Call(name_of(name), primes, scalars, place) for name in entries_of(names)), shape_of(names))

    def applied(self, name: str, arguments: Sequence[Node]) -> Node | None:
        """Return the body of a scalar function with these arguments in it; None if there is no such function."""
        if name not in self.written:
            return None
        definition = self.written[name]
        values = dict(zip(map(name_of, definition.left.children), arguments, strict=True))

        def substituted(node: Node) -> Node:
            if isinstance(node, Name):
                return node if node.primes else values.get(node.name, node)
            return with_parts(node, [substituted(part) for part in parts_of(node)])

        return substituted(definition.right)

    def write_uncalled(self) -> None:
        """Write out for scalars the functions that nothing calls. One that needs vectors is left out."""
        for reference, function in self._functions.items():
            if not function.versions:
                place = function.statement.place
                with suppress(ProblemError):
                    self._version(reference, [Name(formal, 0, place) for formal in function.formals], place)

    def _version(self, reference: Reference, arguments: Sequence[Value], place: Place) -> Value:
        function = self._functions[reference]
        if reference in self._pending:
            raise ProblemError(f"'{reference}' is defined by itself.", function.statement.place)
        if len(self._pending) >= limits.NESTING:
            raise ProblemError(f"this is past the limit of {limits.NESTING} functions in one another.", place)
        while True:
            signature = tuple(
                self._expander.constants.integer(entries_of(argument)[0], {})
                if formal in function.index_formals and not shape_of(argument)
                else shape_of(argument)
                for formal, argument in zip(function.formals, arguments, strict=True)
            )
            if signature in function.versions:
                return function.versions[signature]
            self._pending.add(reference)
            try:
                function.versions[signature] = self._write(reference, signature)
            except NotConstant as needed:
                if needed.name not in function.formals or needed.name in function.index_formals:
                    raise
                function.index_formals.add(needed.name)
            finally:
                self._pending.remove(reference)

    def _write(self, reference: Reference, signature: Signature) -> Value:
        function = self._functions[reference]
        statement = function.statement
        place = statement.left.place
        scope = dict(function.scope)
        formals: list[Node] = []
        for formal, kind in zip(function.formals, signature, strict=True):
            names = _names(Reference(formal), () if isinstance(kind, int) else kind, place)
            scope[formal] = kind if isinstance(kind, int) else names
            formals += entries_of(names)
        with self._expander.constants.hiding(map(name_of, formals)):
            body = self._expander.value(statement.right, scope)

        is_plain = all(kind == () for kind in signature)
        stem = reference if is_plain else Reference(f"{reference}#{len(function.versions) + 1}")
        names = _names(stem, shape_of(body), place)
        for name, entry in zip(map(name_of, entries_of(names)), entries_of(body), strict=True):
            target = Call(name, 0, tuple(formals), place)
            self.written[name] = Relation(statement.kind if is_plain else "definition", target, entry, statement.place)
        return names


def positions(shape: Shape) -> list[Indices]:
    """List the indices of an array's entries, row by row, counting from 1."""
    return [tuple(k + 1 for k in position) for position in np.ndindex(shape)] if shape else [()]


def _names(reference: Reference, shape: Shape, place: Place) -> Value:
    return shaped((Name(str(reference.below(position)), 0, place) for position in positions(shape)), shape)
