"""Writes a problem that was read from another format as the text of an equation file."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from symode.data.observations import NOISE_SUFFIX
from symode.data.tables import ArrayTable, Table
from symode.language.notation.trees import parts_of, with_parts
from symode.language.syntax.expressions import (
    Builtin,
    Call,
    Inverse,
    Name,
    Node,
    Number,
    Product,
    Tuple,
    name_of,
    walk,
)
from symode.language.syntax.printing import text_of
from symode.language.syntax.statements import (
    Change,
    Curve,
    Distributed,
    Draft,
    Entry,
    Observations,
    Reaction,
    Relation,
    Span,
    Steady,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    expressions_of,
)

# Names that a file would read as something else, in any letter case.
_RESERVED = {
    *(
        "and",
        "or",
        "not",
        "in",
        "for",
        "if",
        "at",
        "when",
        "every",
        "from",
        "by",
        "per",
        "stop",
        "record",
        "energy",
        "inf",
    ),
    *("diff", "derivative", "subs", "eq", "sum", "product"),
}
_CONSTANTS = {"pi": "π", "true": "True", "false": "False"}


class Written(NamedTuple):
    """The text of an equation file, and that of its data file; the second is empty without data."""

    equations: str
    data: str


def written(draft: Draft, data_file: str = "", remarks: Iterable[str] = ()) -> Written:
    """Return text that reads back as the same problem, but that a name with a meaning of its own gains a `_`."""
    writer = _Writer(draft, data_file)
    renamed = [f"{new} is the model's {old}." for old, new in writer.renamed.items()]
    sections = ["\n".join(f"# {line}" for line in (draft.title, *remarks, *renamed) if line)]
    entries = sorted(draft.entries, key=_section)
    sections += ["\n".join(map(writer.statement, group)) for _, group in itertools.groupby(entries, _section)]
    data = "".join(writer.table(entry.table) for entry in draft.of(Observations))
    return Written("\n\n".join(filter(None, sections)) + "\n", data)


def _section(entry: Entry) -> int:
    """Order the statements: reactions, equations, formulas, events, the start, numbers, the fit, and the span."""
    match entry:
        case Reaction():
            return 0
        case Relation("equation"):
            return 1
        case Relation("definition", _, value):
            return 5 if isinstance(value, Number) or not any(map(name_of, walk(value))) else 2
        case TimedEvent() | TriggeredEvent():
            return 3
        case Unknown() | Distributed("prior"):
            return 6
        case Distributed() | Observations():
            return 7
        case Steady() | Span():
            return 8
    return 4


class _Writer:
    def __init__(self, draft: Draft, data_file: str) -> None:
        self._data_file = data_file
        nodes = list(walk(*(root for entry in draft.entries for root in expressions_of(entry))))
        taken = dict.fromkeys(filter(None, map(name_of, nodes)))
        functions = {node.name for node in nodes if isinstance(node, Builtin) and node.arguments}
        self.renamed = {}
        for name in [name for name in taken if name.lower() in _RESERVED or name in functions]:
            self.renamed[name] = next(new for n in itertools.count(1) if (new := name + "_" * n) not in taken)
            taken[self.renamed[name]] = None

    def statement(self, entry: Entry) -> str:
        text = self._text
        match entry:
            case Reaction(reactants, products, rate):
                return f"{text(reactants)} -> {text(products)}: {text(rate)}"
            case Relation(_, left, right):
                return f"{text(left)} = {text(right)}"
            case Curve(kind, target, value):
                return f"{kind}: {text(target)} = {text(value)}"
            case Span(target, low, high):
                return f"{text(target)} in [{text(low)}, {text(high)}]"
            case TimedEvent(variable, time, None, changes):
                return f"at {text(variable)} = {text(time)}: {self._changes(changes)}"
            case TriggeredEvent(trigger, changes):
                return f"when {text(trigger)}: {self._changes(changes)}"
            case Steady(target, low, high, None, condition):
                proviso = f" if {text(condition)}" if condition else ""
                return f"steady: {text(target)} in [{text(low)}, {text(high)}]{proviso}"
            case Unknown(target, start, low, high):
                first = f" = {text(start)}" if start else ""
                return (
                    f"fit: {text(target)}{first} in [{text(low) if low else '-inf'}, {text(high) if high else 'inf'}]"
                )
            case Distributed(kind, target, distribution, arguments):
                return f"{kind}: {text(target)} ~ {distribution}{self._listed(arguments) if arguments else ''}"
            case Observations(_, by):
                return f"data: {self._data_file}" + (f" by {', '.join(map(text, by))}" if by else "")
        raise TypeError(f"{type(entry).__name__} has no written form")

    def table(self, table: Table) -> str:
        """Write a table as CSV."""
        import pandas as pd

        assert isinstance(table, ArrayTable)
        names = self.renamed | {old + NOISE_SUFFIX: new + NOISE_SUFFIX for old, new in self.renamed.items()}
        frame = pd.DataFrame(dict(zip(table.header, table.columns, strict=True))).rename(columns=names)
        return str(frame.to_csv(index=False, lineterminator="\n"))

    def _changes(self, changes: Iterable[Change]) -> str:
        return ", ".join(f"{self._text(change.target)} = {self._text(change.value)}" for change in changes)

    def _text(self, node: Node) -> str:
        return text_of(self._unambiguous(node))

    def _listed(self, nodes: Iterable[Node]) -> str:
        return f"({', '.join(map(self._text, nodes))})"

    def _unambiguous(self, node: Node) -> Node:
        """Copy a tree, with whatever a file would read differently spelt in another way."""
        copy = with_parts(node, [self._unambiguous(part) for part in parts_of(node)])
        match copy:
            case Name(name) | Call(name) if name in self.renamed:
                return replace(copy, name=self.renamed[name])
            case Builtin(name, ()):
                return Name(_CONSTANTS[name], 0, node.place)
            case Product(factors) if any(name_of(part).startswith("d") for part in walk(*factors[:-1])):
                return Product(tuple(map(_no_differential, factors)), node.place)
        return copy


def _no_differential(factor: Node) -> Node:
    """Bracket a divisor such as dB, since dA/dB could be read as a derivative."""
    if isinstance(factor, Inverse) and text_of(factor.operand).startswith("d"):
        return Inverse(Tuple((factor.operand,), factor.place), factor.place)
    return factor
