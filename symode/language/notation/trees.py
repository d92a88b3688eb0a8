"""Copies of nodes and statements with other parts, for any of their kinds."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from symode.errors import Place
from symode.language.syntax.expressions import NODE_TYPES, Negative, Node, Number

Record = TypeVar("Record")


def parts_of(record: object) -> list[Node]:
    """Return the nodes in the fields of a node or a statement, in the order of those fields."""
    fields = (value if isinstance(value, tuple) else (value,) for value in vars(record).values())
    return [part for field in fields for part in field if type(part) in NODE_TYPES]


def with_parts(record: Record, parts: Sequence[Node]) -> Record:
    """Copy a node or a statement, with these nodes in the place of those that `parts_of` lists."""
    remaining = iter(parts)
    return type(record)(*[_replaced(value, remaining) for value in vars(record).values()])


def _replaced(value: Any, remaining: Iterator[Node]) -> Any:
    if isinstance(value, tuple):
        return tuple([_replaced(item, remaining) for item in value])
    return next(remaining) if type(value) in NODE_TYPES else value


def integer(value: int, place: Place) -> Node:
    number = Number(str(abs(value)), place)
    return Negative(number, place) if value < 0 else number


def is_zero(value: object) -> bool:
    """Tell whether it is the number 0 as written, which fits any shape."""
    return isinstance(value, Number) and not value.text.strip("0.")
