"""Writes a problem that was read from another format as the text of an equation file."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from symode.data.observations import NOISE_SUFFIX
from symode.data.tables import ArrayTable, Table
from symode.language.syntax.expressions import (
    And,
    Builtin,
    Call,
    Comparison,
    ImplicitProduct,
    Inverse,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Substitution,
    Sum,
    Tuple,
    name_of,
    walk,
)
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
# How tightly each kind of node binds. An operand that binds less tightly than its position needs gets brackets.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _POWER, _ATOM = range(8)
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

    def _text(self, node: Node, least: int = _OR) -> str:
        binding, text = self._written(node)
        return text if binding >= least else f"({text})"

    def _listed(self, nodes: Iterable[Node]) -> str:
        return f"({', '.join(map(self._text, nodes))})"

    def _written(self, node: Node) -> tuple[int, str]:
        text = self._text
        match node:
            case Number(digits):
                return _ATOM, digits
            case Name(name, primes):
                return _ATOM, self.renamed.get(name, name) + "'" * primes
            case Call(name, primes, arguments):
                return _ATOM, self.renamed.get(name, name) + "'" * primes + self._listed(arguments)
            case Builtin(name, arguments):
                return _ATOM, name + self._listed(arguments) if arguments else _CONSTANTS[name]
            case Tuple(operands):
                return _ATOM, self._listed(operands)
            case Substitution(operand, variable, value):
                return _ATOM, f"({text(operand)}).subs{self._listed([variable, value])}"
            case Power(base, exponent):
                return _POWER, f"{text(base, _ATOM)}^{text(exponent, _ATOM)}"
            case ImplicitProduct(number, factor):
                return _PRODUCT, f"{text(number)} {text(factor)}"
            case Product(factors):
                return _PRODUCT, self._product(factors)
            case Negative(operand):
                return _SUM, f"-{text(operand, _PRODUCT)}"
            case Sum((first, *rest)):
                terms = (
                    f" - {text(term.operand, _PRODUCT)}" if isinstance(term, Negative) else f" + {text(term, _PRODUCT)}"
                    for term in rest
                )
                return _SUM, text(first, _SUM) + "".join(terms)
            case Comparison(operator, left, right):
                return _COMPARISON, f"{text(left, _SUM)} {operator} {text(right, _SUM)}"
            case Not(operand):
                return _NOT, f"not {text(operand, _ATOM)}"
            case And(operands):
                return _AND, " and ".join(text(operand, _NOT) for operand in operands)
            case Or(operands):
                return _OR, " or ".join(text(operand, _NOT) for operand in operands)
        raise TypeError(f"{type(node).__name__} has no written form")

    def _product(self, factors: Iterable[Node]) -> str:
        written = ""
        for factor in factors:
            if not isinstance(factor, Inverse):
                written += f"*{self._text(factor, _POWER)}"
                continue
            divisor = self._text(factor.operand, _POWER)
            # Without brackets, dA/dB could be read as a derivative.
            looks_like_derivative = divisor.startswith("d") and re.search(r"\bd", written)
            written += f"/({divisor})" if looks_like_derivative else f"/{divisor}"
        return written.removeprefix("*")
