"""Keeps chosen constants and initial values symbolic, so that one compiled model serves all their values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.from_sympy import convert
from symode.language.notation.expand import expand
from symode.language.notation.targets import target_of
from symode.language.overrides import overridden
from symode.language.problem import Problem
from symode.language.syntax.expressions import Name, Number, is_plain_name
from symode.language.syntax.printing import text_of
from symode.language.syntax.statements import Observations, Varied
from symode.system.records import Array, Parameter, System

# The brackets keep the names apart from any that a user can write.
_PREFIX = "[input "


class ScalarInput(NamedTuple):
    """A key of `Problem.override` that stands for one number."""

    key: Any
    is_complex: bool


def scalar_inputs(problem: Problem, keys: Sequence[Any]) -> list[ScalarInput]:
    """Replace each key that names a vector, a matrix or an indexed name by its entries, row by row.

    An input is complex if it is a value of a complex variable, or a constant that the problem states as complex.
    """
    system = problem.resolved
    expansion = expand(problem.draft)
    real_constants = {*system.constants, *(each.name for each in system.parameters)}
    real_constants |= {each.name for each in system.settable}
    inputs = []
    for key in keys:
        place = Place(f"the input {key!s:.40}")
        is_name = isinstance(key, str) and key in real_constants
        written = Name(key, 0, place) if is_name else convert(key, place)
        scalars = expansion.scalars_of(written)
        for scalar in scalars:
            target = target_of(scalar)
            name = target.head.name if target else ""
            is_complex_constant = bool(system.complex_names) and is_plain_name(scalar) and name not in real_constants
            is_complex = is_complex_constant or name in system.complex_names
            inputs.append(ScalarInput(key if len(scalars) == 1 else text_of(scalar), is_complex))
    return inputs


def with_inputs(problem: Problem, keys: Sequence[Any], complex_keys: Sequence[Any] = ()) -> Problem:
    """Make each of the `keys` of `Problem.override` a varied constant, after any that remain. The data are dropped.

    Those that are among the `complex_keys` too get one more, at the end, for their imaginary part. Raises ProblemError
    where the problem needs a number for one, as it does for an end of the span.
    """
    names = [f"{_PREFIX}{position}]" for position in range(len(keys) + len(complex_keys))]
    values = dict(zip(keys, map(sp.Symbol, names), strict=False))
    for key, name in zip(complex_keys, names[len(keys) :], strict=True):
        values[key] += sp.I * sp.Symbol(name)
    keys = [*keys, *complex_keys]
    draft = overridden(problem.draft, values)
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
