"""Tells equations from conditions, and finds the variables by counting the equations."""

from dataclasses import dataclass

import sympy as sp

from symode.errors import Place, ProblemError, listing
from symode.language.resolution.builder import Builder, placed
from symode.language.resolution.hints import quotient_hint
from symode.language.resolution.lagrangian import Mechanics
from symode.language.syntax.expressions import Name, Number, primes_of, spelling_of
from symode.language.syntax.statements import Draft, Lagrangian, Relation
from symode.system.calculus import split_jet
from symode.system.records import Statement

# Relations, each with its left side minus its right.
Built = list[tuple[Relation, sp.Expr]]


@dataclass(frozen=True)
class Relations:
    """The equations and conditions, and the order of each variable in the equations."""

    equations: Built
    conditions: Built
    orders: dict[str, int]
    mechanics: Mechanics | None = None


def sort_relations(builder: Builder, draft: Draft) -> Relations:
    """Build the relations that define nothing. One is a condition if all its variables are taken at fixed points."""
    quantities = builder.quantities
    equations: Built = []
    conditions: Built = []
    for entry in builder.roles.relations:
        expression = builder.difference(entry.left, entry.right)
        with placed(entry.place):
            builder.gauge.keep(expression)
        pointwise = quantities.samples_in(expression) and not quantities.states(expression)
        if entry.kind in ("condition", "override") or (entry.kind == "relation" and pointwise):
            conditions.append((entry, expression))
        else:
            equations.append((entry, builder.memory.promoted(expression, entry.right.place)))
    mechanics = _mechanics(builder, draft.of(Lagrangian), equations)
    if mechanics:
        equations = [(_as_relation(derived), derived.expression) for derived in mechanics.equations] + equations
    return Relations(equations, conditions, _orders(builder, equations, draft.source), mechanics)


def _mechanics(builder: Builder, entries: list[Lagrangian], equations: Built) -> Mechanics | None:
    if len(entries) > 1:
        raise ProblemError("this is a second Lagrangian. Add the two up in one.", entries[1].place)
    if not entries:
        return None
    determined = {split_jet(symbol)[0] for _, expression in equations for symbol in expression.free_symbols}
    return Mechanics(builder, entries[0], determined)


def _as_relation(equation: Statement) -> Relation:
    """Make the statement that stands for a derived equation, which is named by its variable."""
    place = equation.place
    return Relation("equation", Name(equation.name, 1, place), Number("0", place), place)


def refuse_samples(builder: Builder, expression: sp.Basic, place: Place) -> None:
    """Refuse values at fixed points and integrals, which belong in conditions only."""
    for symbol in builder.quantities.samples_in(expression):
        sample = builder.quantities.samples[symbol]
        if sample.end is not None:
            raise ProblemError("an integral between fixed limits can stand in an equation or a condition only.", place)
        builder.refuse_undefined(sample.expression, builder.roles.differentiated | builder.roles.bare)
        what = "a value" if sample.expression == builder.quantities.time else symbol.name.strip()
        raise ProblemError(
            f"this mixes {what}, at a fixed point, with things that vary. To multiply, write * before the bracket; "
            "in a condition, give every variable its point; to use an initial value here, name it as a constant.",
            place,
        )


def _orders(builder: Builder, equations: Built, source: str) -> dict[str, int]:
    """Return each variable's order: differential ones as their equations come, then algebraic ones by first use."""
    quantities = builder.quantities
    rank = {name: index for index, name in enumerate(quantities.seen)}
    orders: dict[str, int] = {}
    present = set()
    for entry, expression in equations:
        refuse_samples(builder, expression, entry.place)
        if not quantities.states(expression):
            raise ProblemError(
                "this statement holds no variable, so it is neither equation nor condition.", entry.place
            )
        jets = [split_jet(symbol) for symbol in quantities.behind(expression) & quantities.jets]
        present |= {name for name, _ in jets}
        leading = builder.roles.subject(entry.left)
        for name, order in sorted(jets, key=lambda pair: (pair[0] != leading, rank[pair[0]])):
            if order:
                orders[name] = max(order, orders.get(name, 0))
    if not orders and not (quantities.memories and present):
        for name in quantities.seen:
            if quotient_hint(builder.roles, name):
                raise builder.undefined(name)
        raise ProblemError(
            "there is no differential equation. State one, as in y' = -k*y; a line that starts with a lone name, "
            "like F = m*x'', is a definition, and y^(4) is a power.",
            equations[0][0].place if equations else Place(source),
        )
    algebraic = [name for name in quantities.seen if name in present and name not in orders]
    if len(orders) + len(algebraic) != len(equations):
        raise _miscount(builder, equations, list(orders), algebraic)
    return orders | dict.fromkeys(algebraic, 0)


def _miscount(builder: Builder, equations: Built, differential: list[str], algebraic: list[str]) -> ProblemError:
    """Return the error for unequal numbers of equations and variables, with its likely cause."""
    roles = builder.roles
    spare = len(equations) - len(differential)
    variables = differential + algebraic
    counts = f"{_counted(len(equations), 'equation')} for {_counted(len(variables), 'variable')} ({listing(variables)})"
    if len(variables) < len(equations):
        return _surplus(builder, equations, counts)
    # A name that is differentiated only as part of a product is as likely to be a forgotten constant.
    doubtful = list(algebraic)
    if spare < 0:
        doubtful += [name for name in differential if name not in roles.differentiated]
    if not doubtful:
        owners = {roles.subject(entry.left) for entry, _ in equations}
        name = next((name for name in reversed(differential) if name not in owners), differential[-1])
        message = f"an equation is missing: there {'is' if len(equations) == 1 else 'are'} {counts}."
        return ProblemError(message, builder.quantities.seen[name])
    constraints = [e for _, e in equations if not any("'" in symbol.name for symbol in e.free_symbols)]
    constrained = {symbol.name for expression in constraints for symbol in expression.free_symbols}
    name = min(doubtful, key=lambda name: (name in roles.conditioned, name in constrained))
    remark = ""
    if name in roles.conditioned:
        return ProblemError(
            f"'{name}' is not defined: it has a condition but no equation. Add one, as in {name}' = ...",
            builder.quantities.seen[name],
        )
    if spare > 0:
        remark = f" {listing(algebraic)} cannot all be algebraic variables: that would make {counts}."
    elif len(doubtful) > 1:
        remark = f" Also undefined: {listing(other for other in doubtful if other != name)}."
    return builder.undefined(name, remark)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _surplus(builder: Builder, equations: Built, counts: str) -> ProblemError:
    message = f"there are too many equations: {counts}."
    seen = set()
    for entry, _ in equations:
        left = entry.left
        name = builder.roles.subject(left)
        if name and not primes_of(left):
            hint = (
                f"'{name}' has a differential equation, so this line is a constraint; a condition reads {name}(0) = 1."
            )
            return ProblemError(f"{message} {hint}", entry.place)
        if name and spelling_of(left) in seen:
            return ProblemError(f"{message} {spelling_of(left)} is defined twice.", entry.place)
        seen.add(spelling_of(left))
    return ProblemError(message, equations[-1][0].place)
