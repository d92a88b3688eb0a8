"""A problem as it was written, before any name is looked up. Text and SymPy objects both become a `Draft`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symode.data.tables import Table
from symode.errors import Place


class Node(NamedTuple):
    """One operation of a formula.

    | op | text | args |
    |---|---|---|
    | number | `1.5e-3`, `1/3` | |
    | name | the name and its primes | |
    | call | the name and its primes | the arguments |
    | builtin | a function or constant of SymPy, whatever the user's names | the arguments |
    | sum, product, and, or, tuple | | any number |
    | negative, inverse, not | | one |
    | power | | base, exponent |
    | compare | `<`, `<=`, `>`, `>=`, `=`, `!=` | left, right |
    | derivative | | expression, variable, order |
    | subs | | expression, variable, value |
    | time, none | | (the independent variable; a part that was left out) |
    """

    op: str
    place: Place
    args: tuple["Node", ...] = ()
    text: str = ""

    @property
    def name(self) -> str:
        """The name that is used or called, without its primes; empty for any other operation."""
        return self.text.rstrip("'") if self.op in ("name", "call") else ""

    @property
    def primes(self) -> int:
        return self.text.count("'")

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, from left to right."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.args))


@dataclass(frozen=True, eq=False)
class Entry:
    """One statement.

    | kind | nodes |
    |---|---|
    | span, vary | name, low, high |
    | equation, condition, definition | left, right |
    | relation (any of those three, to be told by its names) | left, right |
    | override (a condition in place of an earlier one), exact, guess, history | target, value |
    | invariant | expression; `text` is its name |
    | fit | target, start, low, high |
    | at | name, time, period, changes; `text` is `stop` or empty |
    | when | comparison, changes; likewise. The changes are a tuple of (target, value) tuples |
    | data | the names after `by`, with a `table` |
    | input | name, with a `table` |
    """

    kind: str
    place: Place
    nodes: tuple[Node, ...] = ()
    text: str = ""
    table: Table | None = None


@dataclass(frozen=True, eq=False)
class Draft:
    """All statements of a problem, in the order written. `source` names the file in messages."""

    entries: tuple[Entry, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    source: str = ""

    def of(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind in kinds]
