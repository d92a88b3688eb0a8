"""The constants that stay symbolic, and unknown functions."""

import math

import sympy as sp

from symode.errors import ProblemError
from symode.language.resolution.builder import Builder
from symode.language.resolution.equations import Relations, refuse_samples
from symode.language.syntax.expressions import Name, name_of
from symode.language.syntax.statements import Unknown, Varied
from symode.system.records import Parameter, UnknownTerm
from symode.system.times import number_text, span_text


def parameter(builder: Builder, entry: Unknown | Varied, name: str) -> Parameter:
    """Build an unknown with its start and bounds, or a varied constant with its range."""
    is_unknown = isinstance(entry, Unknown)
    low = builder.number(entry.low, f"a bound of {name}", infinite=is_unknown) if entry.low else -math.inf
    high = builder.number(entry.high, f"a bound of {name}", infinite=is_unknown) if entry.high else math.inf
    bounds = span_text((low, high))
    if low >= high:
        raise ProblemError(f"the range of {name}, {bounds}, must go from a lower to a higher value.", entry.place)
    start = None
    if isinstance(entry, Unknown) and entry.start:
        start = builder.number(entry.start, f"the start of {name}")
        if not low <= start <= high:
            raise ProblemError(f"the start of {name}, {number_text(start)}, is outside {bounds}.", entry.place)
    return Parameter(
        sp.Symbol(name, real=True), entry.place, start, low, high, per=entry.per if isinstance(entry, Unknown) else ()
    )


def unknown_term(builder: Builder, entry: Unknown, relations: Relations) -> UnknownTerm:
    """Build the unknown function of `fit: f(x)`."""
    target = entry.target
    name = name_of(target)
    if entry.start or entry.low or entry.high or entry.per:
        raise ProblemError(f"the unknown function '{name}' takes no start and no bounds, nor 'per'.", entry.place)
    function = builder.terms[name]
    uses = {use for _, expression in relations.equations for use in expression.atoms(function)}
    if not uses:
        raise ProblemError(f"no equation uses the unknown function '{name}'.", entry.place)
    known = builder.roles.declared.keys() | relations.orders.keys()
    if any(isinstance(argument, Name) and argument.name not in known for argument in target.children):
        # The u of `fit: f(u)` only holds a place, so a use says what the function is of.
        arguments = min(uses, key=sp.default_sort_key).args
    else:
        arguments = tuple(builder.build(argument) for argument in target.children)
    for argument in arguments:
        refuse_samples(builder, argument, entry.place)
        if argument.is_number:
            message = f"the arguments of the unknown function '{name}' must vary, as in 'fit: f(x)'."
            raise ProblemError(message, entry.place)
    return UnknownTerm(function, arguments, entry.place)
