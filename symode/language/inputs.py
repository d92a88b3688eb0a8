"""Keeps chosen constants and initial values symbolic, so that one compiled model serves all their values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.overrides import overridden
from symode.language.problem import Problem
from symode.language.syntax.expressions import Name, Number
from symode.language.syntax.statements import Observations, Varied
from symode.system.records import Array, Parameter, System

# The brackets keep the names apart from any that a user can write.
_PREFIX = "[input "


def with_inputs(problem: Problem, keys: Sequence[Any]) -> Problem:
    """Make each of the `keys` of `Problem.override` a varied constant, after any that remain. The data are dropped.

    Raises ProblemError where the problem needs a number for one, as it does for an end of the span.
    """
    names = [f"{_PREFIX}{position}]" for position in range(len(keys))]
    symbols = [sp.Symbol(name) for name in names]
    draft = overridden(problem.draft, dict(zip(keys, symbols, strict=True)))
    kept = [entry for entry in draft.entries if not isinstance(entry, Observations)]
    for key, name in zip(keys, names, strict=True):
        place = Place(f"the input {key!s:.40}")
        kept.append(Varied(Name(name, 0, place), Number("0", place), Number("1", place), place))
    try:
        return Problem.from_draft(replace(draft, entries=tuple(kept)))
    except ProblemError as error:
        raise in_users_words(error, keys) from None


def in_users_words(error: ProblemError, keys: Sequence[Any]) -> ProblemError:
    """Name the inputs in a message as the user did."""
    message = error.message
    for position, key in enumerate(keys):
        message = message.replace(f"{_PREFIX}{position}]", f"the input {key!s:.40}")
    return ProblemError(message, error.place)


def unbounded(varied: Sequence[Parameter], typical: Sequence[float | None]) -> tuple[Parameter, ...]:
    """Lift the ranges that `with_inputs` had to give. The compiler probes the equations near the `typical` values."""
    return tuple(Parameter(each.symbol, each.place, value) for each, value in zip(varied, typical, strict=True))


def without_inputs(system: System, parameters: Array) -> Array:
    """Keep the values of those `parameters` that the problem has when numbers stand for its inputs."""
    return parameters[[not parameter.name.startswith(_PREFIX) for parameter in system.parameters]]


class Overridden(Problem):
    """A problem with other values, which is resolved only when something is asked of it."""

    __slots__ = ("_base", "_overrides")

    def __init__(self, base: Problem, overrides: Mapping[Any, Any]) -> None:
        self._base = base
        self._overrides = overrides

    def __getattr__(self, name: str) -> Any:
        # This is reached while a slot is still empty.
        if name not in Problem.__slots__:
            raise AttributeError(f"a Problem has no attribute '{name}'")
        value = getattr(self._base.override(self._overrides), name)
        setattr(self, name, value)
        return value
