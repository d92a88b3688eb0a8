"""Turns the arguments `noise`, `prior` and `per` of `Problem` into statements."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from symode.errors import Place, ProblemError
from symode.language.arguments import keyed_items
from symode.language.from_sympy import convert
from symode.language.parsing.statements import distributed
from symode.language.syntax.expressions import Call, Name, Node, name_of, primes_of, walk
from symode.language.syntax.statements import Distributed, DistributedKind, Unknown


def distributions(kind: DistributedKind, given: Any) -> Iterator[Distributed]:
    """Read `{C: "lognormal"}`, `{V: "normal(30, 5)"}` or `{C: ("normal", a + b*C)}`."""
    for target, value, place in keyed_items(given, kind):
        if kind == "noise":
            target = _column(target)
        if isinstance(value, str):
            yield distributed(kind, target, convert(value, place))
        elif isinstance(value, tuple | list) and value and isinstance(value[0], str):
            yield Distributed(kind, target, value[0], tuple(convert(part, place) for part in value[1:]), place)
        else:
            raise ProblemError('expected a distribution, as in "lognormal" or ("normal", 30, 5).', place)


def _column(target: Node) -> Node:
    """Turn y(t) into the name of its column."""
    return Name(target.name, primes_of(target), target.place) if isinstance(target, Call) else target


def per_experiment(unknowns: Iterable[Unknown], given: Any) -> list[Unknown]:
    """Apply `{k: "ID"}`, or `{k: ["ID", "day"]}`, to the unknowns."""
    by_spelling = {_spelt(unknown.target): unknown for unknown in unknowns}
    for target, value, place in keyed_items(given, "per"):
        if _spelt(target) not in by_spelling:
            raise ProblemError("this is not among the unknowns in 'fit'.", place)
        labels = value if isinstance(value, tuple | list) else [value]
        names = tuple(name_of(convert(label, Place("per"))) for label in labels)
        by_spelling[_spelt(target)] = replace(by_spelling[_spelt(target)], per=names)
    return list(by_spelling.values())


def _spelt(target: Node) -> tuple[object, ...]:
    """Return what two targets have in common if they are the same, wherever they were written."""
    return tuple((name_of(node), primes_of(node), getattr(node, "text", "")) for node in walk(target))
