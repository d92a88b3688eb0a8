"""Turns reactions into an equation for each of their species."""

from collections.abc import Iterator
from dataclasses import replace

from symode.errors import ProblemError
from symode.language.syntax.expressions import (
    Call,
    ImplicitProduct,
    Name,
    Negative,
    Node,
    Number,
    Product,
    Sum,
    name_of,
)
from symode.language.syntax.statements import Draft, Entry, MeasuredInput, Reaction, Relation, Span, Unknown, Varied

_FORM = "each side of a reaction lists its species, as in 2 A + B -> C: k*A^2*B, or is 0."


def with_rate_equations(draft: Draft) -> Draft:
    """Put the equations in the place of the reactions. A species that has a value of its own is held at that."""
    reactions = draft.of(Reaction)
    if not reactions:
        return draft
    time = next((name_of(span.target) for span in draft.of(Span)), "")
    held = set(map(_given_name, draft.entries))
    rates: dict[str, list[Node]] = {}
    first: dict[str, Name] = {}
    for reaction in reactions:
        for side in (reaction.reactants, reaction.products):
            for count, species in _terms(side, time):
                rate = Product((*count, reaction.rate), reaction.place) if count else reaction.rate
                first.setdefault(species.name, species)
                gain = rate if side is reaction.products else Negative(rate, rate.place)
                rates.setdefault(species.name, []).append(gain)
    equations = [
        Relation("equation", Name(name, 1, species.place), Sum(tuple(rates[name]), species.place), species.place)
        for name, species in first.items()
        if name not in held
    ]
    start = draft.entries.index(reactions[0])
    rest = (entry for entry in draft.entries[start:] if not isinstance(entry, Reaction))
    return replace(draft, entries=(*draft.entries[:start], *equations, *rest))


def _terms(side: Node, time: str) -> Iterator[tuple[list[Node], Name]]:
    """Yield each species of one side, after the factors of its stoichiometric coefficient."""
    for term in side.operands if isinstance(side, Sum) else [side]:
        match term:
            case Number("0"):
                pass
            case Product() | ImplicitProduct():
                *count, species = term.children
                yield count, _species(species, time)
            case _:
                yield [], _species(term, time)


def _species(node: Node, time: str) -> Name:
    """Read `A` or `A(t)`."""
    match node:
        case Name(primes=0):
            return node
        case Call(name, 0, (Name(argument, 0),)) if argument == time:
            return Name(name, 0, node.place)
    raise ProblemError(_FORM, node.place)


def _given_name(entry: Entry) -> str:
    """Return the name to which a statement gives a value, if it does."""
    match entry:
        case Relation("relation" | "definition", Name(name, 0)):
            return name
        case Unknown(Name(name)) | Varied(Name(name)):
            return name
        case MeasuredInput(target):
            return name_of(target)
    return ""
