"""Gives a problem other values for its constants, initial values or span."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symode.errors import Place, ProblemError, listing, suggestion
from symode.language.arguments import interval
from symode.language.from_sympy import convert
from symode.language.notation.expand import Expansion, expand
from symode.language.resolution.reactions import with_rate_equations
from symode.language.resolution.roles import Roles
from symode.language.resolution.statistics import unknown_name
from symode.language.syntax.expressions import Name, Vector, is_plain_name, spelling_of
from symode.language.syntax.statements import (
    Distributed,
    Draft,
    Entry,
    MeasuredInput,
    Observations,
    Relation,
    Span,
    expressions_of,
)


def overridden(draft: Draft, overrides: Mapping[Any, Any]) -> Draft:
    """Return the draft with the statements of constants and the span replaced, and with conditions added."""
    if not isinstance(overrides, Mapping):
        raise ProblemError('the overrides must be a dict, such as {"w0": 15}.')
    expansion = expand(draft)
    roles = Roles(with_rate_equations(expansion.draft))
    stems = {name: reference.name for name, reference in expansion.references.items() if reference.indices}
    replaced: dict[Entry, Entry] = {}
    added = []
    for key, value in overrides.items():
        place = Place(f"the override of {key!s:.40}")
        # A SymPy symbol may have a name that is no formula, such as \omega_0.
        is_name = key in roles.declared and key not in stems
        target = Name(key, 0, place) if is_name else convert(key, place)
        if roles.is_time(target):
            low, high = interval(value, place)
            replaced[expansion.written(roles.span)] = Span(target, low, high, place)
        elif isinstance(target, Name) and target.name in stems.values() and target.name not in roles.declared:
            new = Relation("definition", target, convert(value, place), place)
            if old_array := _statement_of_array(roles, expansion, target):
                replaced[old_array] = new
            else:
                added.append(replace(new, kind="override"))
        elif isinstance(target, Name):
            old = expansion.written(_statement_of_constant(roles, target, place))
            if isinstance(expressions_of(old)[0], Vector):
                # Its statement, such as [a, b] = [1, 2], defines others too.
                added.append(Relation("override", target, convert(value, place), place))
            else:
                replaced[old] = Relation("definition", target, convert(value, place), place)
        else:
            added.append(Relation("override", target, convert(value, place), place))
    # An unknown that is given a value has no more use for its prior.
    given = {unknown_name(entry.left) for entry in (*replaced.values(), *added) if isinstance(entry, Relation)}
    priors = {entry for entry in draft.of(Distributed) if entry.kind == "prior" and unknown_name(entry.target) in given}
    kept = (replaced.get(entry, entry) for entry in draft.entries if entry not in priors)
    return replace(draft, entries=(*kept, *added))


def _statement_of_array(roles: Roles, expansion: Expansion, target: Name) -> Entry | None:
    """Return the statement that gives a vector or a matrix all its entries, if one does."""
    declared = (declaration.entry for name, declaration in roles.declared.items() if name.startswith(target.name + "["))
    statements = set(map(expansion.written, declared))
    if len(statements) != 1:
        return None
    (statement,) = statements
    return statement if is_plain_name(expressions_of(statement)[0]) else None


def _statement_of_constant(roles: Roles, target: Name, place: Place) -> Entry:
    constants = {
        name: declaration.entry
        for name, declaration in roles.declared.items()
        if isinstance(declaration.target, Name) and not isinstance(declaration.entry, Observations | MeasuredInput)
    }
    name = spelling_of(target)
    if name in constants:
        return constants[name]
    if name in roles.declared:
        raise ProblemError(f"'{name}' is a function or a column of a table, not a constant.", place)
    if target.name in roles.differentiated:
        raise ProblemError(f"'{name}' is a variable. Override its initial value, as in {name}(0).", place)
    hint = suggestion(name, constants) or f" The names to override are {listing(constants)}."
    raise ProblemError(f"'{name}' is not a constant of this problem.{hint}", place)
