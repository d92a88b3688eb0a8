"""A draft with other values for its constants, initial values or span."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symode.errors import Place, ProblemError, listing, suggestion
from symode.language.arguments import interval
from symode.language.draft import Draft, Entry, Node
from symode.language.from_sympy import convert
from symode.language.resolution.roles import Roles


def overridden(draft: Draft, overrides: Mapping[Any, Any]) -> Draft:
    if not isinstance(overrides, Mapping):
        raise ProblemError('the overrides must be a dict, such as {"w0": 15}.')
    roles = Roles(draft)
    replaced: dict[Entry, Entry] = {}
    added = []
    for key, value in overrides.items():
        place = Place(f"the override of {key!s:.40}")
        # A SymPy symbol may have a name that is no formula, such as \omega_0.
        target = Node("name", place, text=key) if key in roles.declared else convert(key, place)
        if roles.is_time(target):
            replaced[roles.span] = Entry("span", place, (target, *interval(value, place)))
        elif target.op == "name":
            replaced[_declaration(roles, target, place)] = Entry("definition", place, (target, convert(value, place)))
        else:
            added.append(Entry("override", place, (target, convert(value, place))))
    return replace(draft, entries=(*(replaced.get(entry, entry) for entry in draft.entries), *added))


def _declaration(roles: Roles, target: Node, place: Place) -> Entry:
    constants = {
        name: entry
        for name, entry in roles.declared.items()
        if entry.kind not in ("data", "input") and entry.nodes[0].op == "name"
    }
    name = target.text
    if name in constants:
        return constants[name]
    if name in roles.declared:
        raise ProblemError(f"'{name}' is a function or a column of a table, not a constant.", place)
    if target.name in roles.differentiated:
        raise ProblemError(f"'{name}' is a variable. Override its initial value, as in {name}(0).", place)
    hint = suggestion(name, constants) or f" The names to override are {listing(constants)}."
    raise ProblemError(f"'{name}' is not a constant of this problem.{hint}", place)
