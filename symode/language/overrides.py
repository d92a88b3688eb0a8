"""Gives a problem other values for its constants, initial values or span."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symode.errors import Place, ProblemError, listing, suggestion
from symode.language.arguments import interval
from symode.language.from_sympy import convert
from symode.language.resolution.reactions import with_rate_equations
from symode.language.resolution.roles import Roles
from symode.language.resolution.statistics import unknown_name
from symode.language.syntax.expressions import Name, spelling_of
from symode.language.syntax.statements import Distributed, Draft, Entry, MeasuredInput, Observations, Relation, Span


def overridden(draft: Draft, overrides: Mapping[Any, Any]) -> Draft:
    """Return the draft with the statements of constants and the span replaced, and with conditions added."""
    if not isinstance(overrides, Mapping):
        raise ProblemError('the overrides must be a dict, such as {"w0": 15}.')
    roles = Roles(with_rate_equations(draft))
    replaced: dict[Entry, Entry] = {}
    added = []
    for key, value in overrides.items():
        place = Place(f"the override of {key!s:.40}")
        # A SymPy symbol may have a name that is no formula, such as \omega_0.
        target = Name(key, 0, place) if key in roles.declared else convert(key, place)
        if roles.is_time(target):
            low, high = interval(value, place)
            replaced[roles.span] = Span(target, low, high, place)
        elif isinstance(target, Name):
            old = _statement_of_constant(roles, target, place)
            replaced[old] = Relation("definition", target, convert(value, place), place)
        else:
            added.append(Relation("override", target, convert(value, place), place))
    # An unknown that is given a value has no more use for its prior.
    given = {unknown_name(entry.left) for entry in (*replaced.values(), *added) if isinstance(entry, Relation)}
    priors = {entry for entry in draft.of(Distributed) if entry.kind == "prior" and unknown_name(entry.target) in given}
    kept = (replaced.get(entry, entry) for entry in draft.entries if entry not in priors)
    return replace(draft, entries=(*kept, *added))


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
