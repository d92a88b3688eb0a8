"""The statements of a problem, one class for each kind. They compare by identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from symode.data.tables import Table
from symode.errors import Place
from symode.language.syntax.expressions import NODE_TYPES, Index, Node

# A file does not say what a `relation` is; resolution tells it from the names. An `override` replaces a condition.
RelationKind = Literal["relation", "equation", "condition", "definition", "override"]
DistributedKind = Literal["noise", "prior"]
CurveKind = Literal["exact", "guess", "history"]


@dataclass(frozen=True, eq=False)
class Span:
    """`t in [low, high]`."""

    target: Node
    low: Node
    high: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Relation:
    """`left = right`: an equation, a condition or a definition."""

    kind: RelationKind
    left: Node
    right: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Reaction:
    """`reactants -> products: rate`. A side is a sum of species with their coefficients, or 0."""

    reactants: Node
    products: Node
    rate: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Curve:
    """`exact: y = value`, and likewise `guess:` and `history:`."""

    kind: CurveKind
    target: Node
    value: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Invariant:
    """`invariant: name = expression`; the name may be empty."""

    name: str
    expression: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """`lagrangian: expression`."""

    expression: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Plot:
    """`plot: ordinate vs abscissa`, with the text of each as its label. The curves of one panel share a `place`."""

    ordinate: Node
    abscissa: Node | None
    ordinate_text: str
    abscissa_text: str
    place: Place


@dataclass(frozen=True, eq=False)
class Unknown:
    """`fit: target = start in [low, high]`, for a constant, a value such as `y(0)`, or a function."""

    target: Node
    start: Node | None
    low: Node | None
    high: Node | None
    place: Place
    # The names after `per`.
    per: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Distributed:
    """`noise: target ~ distribution(arguments)`, and likewise `prior:`."""

    kind: DistributedKind
    target: Node
    distribution: str
    arguments: tuple[Node, ...]
    place: Place


@dataclass(frozen=True, eq=False)
class Varied:
    """`vary: target in [low, high]`."""

    target: Node
    low: Node
    high: Node
    place: Place


@dataclass(frozen=True, eq=False)
class Steady:
    """`steady: target in [low, high] lasting duration if condition`."""

    target: Node
    low: Node
    high: Node
    duration: Node | None
    condition: Node | None
    place: Place


@dataclass(frozen=True, eq=False)
class Change:
    """`target = value`, after the colon of an event."""

    target: Node
    value: Node
    place: Place


@dataclass(frozen=True, eq=False)
class TimedEvent:
    """`at variable = time every period: changes`; or, with a table for the time, `at variable from table: changes`."""

    variable: Node
    time: Node
    period: Node | None
    changes: tuple[Change, ...]
    stop: bool
    place: Place
    table: Table | None = None


@dataclass(frozen=True, eq=False)
class TriggeredEvent:
    """`when trigger: changes`."""

    trigger: Node
    changes: tuple[Change, ...]
    stop: bool
    place: Place


@dataclass(frozen=True, eq=False)
class Observations:
    """`data: table by names`."""

    table: Table
    by: tuple[Node, ...]
    place: Place
    # Whether it holds observations. A prediction's table only lists the values of `by` for each experiment.
    observes: bool = True


@dataclass(frozen=True, eq=False)
class MeasuredInput:
    """`input: target from table`."""

    target: Node
    table: Table
    place: Place


@dataclass(frozen=True, eq=False)
class Repeated:
    """`entry for i in 1..N`."""

    entry: "Entry"
    indices: tuple[Index, ...]
    place: Place


_Formula = Relation | Reaction | Curve | Invariant | Lagrangian | Plot | Steady | Distributed
Entry = Span | _Formula | Unknown | Varied | TimedEvent | TriggeredEvent | Observations | MeasuredInput | Repeated
Kind = TypeVar("Kind", bound=Entry)


@dataclass(frozen=True, eq=False)
class Draft:
    """All statements of a problem, in the order written. `source` names the file in messages."""

    entries: tuple[Entry, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    source: str = ""
    # Further files that the statements were read from.
    included: tuple[Path, ...] = ()
    # Whether they come from another format, in which a name that nothing uses is no sign of a slip.
    is_imported: bool = False

    def of(self, kind: type[Kind]) -> list[Kind]:
        """Return the statements of one class."""
        return [entry for entry in self.entries if isinstance(entry, kind)]


def expressions_of(entry: Entry) -> list[Node]:
    """Return the roots of all expressions in a statement."""
    if isinstance(entry, Repeated):
        return [*expressions_of(entry.entry), *entry.indices]
    roots: list[Node] = []
    for value in vars(entry).values():
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, Change):
                roots += [part.target, part.value]
            elif type(part) in NODE_TYPES:
                roots.append(part)
    return roots
