"""Invariants, output columns, and the curves of `exact:`, `guess:` and `history:`."""

from collections.abc import Collection, Mapping, Sequence

from symode.errors import ProblemError, suggestion
from symode.language.resolution.builder import Builder, placed
from symode.language.resolution.equations import Relations, refuse_samples
from symode.language.syntax.expressions import primes_of
from symode.language.syntax.statements import Curve, Invariant
from symode.system.records import Lag, Statement

_WORDS = {"exact": "exact solution", "guess": "first guess", "history": "history"}


def varying_definitions(builder: Builder) -> list[Statement]:
    """Return the definitions that are functions of time, written `N = ...` or `N(t) = ...`."""
    quantities = builder.quantities
    found = []
    for name, entry in builder.roles.definitions.items():
        value = builder.values.get(name)
        if value is not None and builder.varies(value) and not quantities.samples_in(value):
            with placed(entry.place):
                builder.gauge.keep(value)
            found.append(Statement(value, entry.place, name))
    return found


def stated_energy(builder: Builder, relations: Relations, definitions: Sequence[Statement]) -> list[Statement]:
    """Return the definitions `energy = ...` that are invariants, because no equation uses that name."""
    roles = builder.roles
    candidates = [
        definition
        for definition in definitions
        if definition.name.lower() == "energy"
        and roles.definitions[definition.name].kind == "relation"
        and builder.quantities.states(definition.expression)
    ]
    if not candidates:
        return []
    pending = [entry for entry, _ in relations.equations]
    used: set[str] = set()
    while pending:
        fresh = set(roles.definitions_used(pending.pop())) - used
        used |= fresh
        pending += [roles.definitions[name] for name in fresh]
    return [candidate for candidate in candidates if candidate.name not in used]


def asks_for_search(builder: Builder, entry: Invariant) -> bool:
    """Tell whether it reads `invariant: auto`, where `auto` is none of the user's names."""
    name = builder.roles.subject(entry.expression)
    return name.lower() == "auto" and name not in builder.values and name not in builder.quantities.seen


def invariants(builder: Builder, entries: Sequence[Invariant], energy: Sequence[Statement]) -> tuple[Statement, ...]:
    """Build the stated invariants, after those from `energy = ...`, each under a name of its own."""
    found = {statement.name: statement for statement in energy}
    for number, entry in enumerate(entries, 1):
        expression = builder.build(entry.expression)
        refuse_samples(builder, expression, entry.place)
        if not builder.quantities.states(expression):
            raise ProblemError("an invariant must depend on a variable. The conditions give it its value.", entry.place)
        name = entry.name or builder.roles.subject(entry.expression) or "invariant"
        if name == "invariant" and len(entries) > 1:
            name = f"invariant {number}"
        if name in found and name != "energy":
            raise ProblemError(f"the invariant '{name}' is defined twice. Give each its own name.", entry.place)
        if name in found:
            name = f"energy {number}"
        with placed(entry.place):
            builder.gauge.keep(expression)
        found[name] = Statement(expression, entry.place, name)
    return tuple(found.values())


def curves(
    builder: Builder, entries: Sequence[Curve], variables: Collection[str], outputs: Collection[str] = ()
) -> tuple[Statement, ...]:
    """Build functions of time alone, each for one of the variables or outputs."""
    found: dict[str, Statement] = {}
    for entry in entries:
        word = _WORDS[entry.kind]
        name = builder.roles.subject(entry.target)
        if primes_of(entry.target) or (name not in variables and name not in outputs):
            hint = suggestion(name, variables) or f" Write '{entry.kind}: {next(iter(variables))} = ...'."
            raise ProblemError(f"the left side of the {word} must be a variable, without primes.{hint}", entry.place)
        if name in found:
            raise ProblemError(f"the {word} of {name} is defined twice. Keep one of them.", entry.place)
        expression = builder.build(entry.value)
        builder.refuse_undefined(expression, set(variables))
        others = expression.free_symbols - builder.quantities.parameters - {builder.quantities.time}
        if others or any(expression.has(term) for term in builder.terms.values()):
            culprit = min(symbol.name.strip() for symbol in others) if others else "an unknown function"
            message = f"the {word} may depend on {builder.roles.time} and on constants, but not on {culprit}."
            raise ProblemError(message, entry.place)
        with placed(entry.place):
            builder.gauge.keep(expression)
        found[name] = Statement(expression, entry.place, name)
    return tuple(found.values())


def check_lag(lag: Lag, histories: Collection[str], orders: Mapping[str, int]) -> None:
    """Refuse a delay that looks ahead, has no history, or is of too high a derivative."""
    name = lag.variable
    product = lag.symbol.name.replace("(", "*(", 1)
    if lag.delay.is_number and lag.delay < 0:
        raise ProblemError(
            f"{lag.symbol} lies in the future, but a delay looks back. To multiply: {product}", lag.place
        )
    if name not in histories:
        raise ProblemError(
            f"{lag.symbol} can be read two ways. For a product, write {product}; for a delay, give the value before "
            f"the span, as in 'history: {name} = 1'.",
            lag.place,
        )
    if lag.order > orders[name]:
        raise ProblemError(f"the delayed {lag.symbol} is of a higher order than the equation of {name}.", lag.place)
