"""The constants that stay symbolic, and unknown functions."""

import math

import sympy as sp

from symode.errors import ProblemError
from symode.language.draft import Entry
from symode.language.resolution.builder import Builder
from symode.language.resolution.equations import Relations, refuse_samples
from symode.system.records import Parameter, UnknownTerm
from symode.system.times import number_text, span_text


def parameter(builder: Builder, entry: Entry, name: str) -> Parameter:
    """An unknown (`fit:`) with its start and bounds, or a varied constant with its range."""
    unknown = entry.kind == "fit"
    low, high = (
        default if node.op == "none" else builder.number(node, f"a bound of {name}", infinite=unknown)
        for node, default in zip(entry.nodes[-2:], (-math.inf, math.inf), strict=True)
    )
    bounds = span_text((low, high))
    if low >= high:
        raise ProblemError(f"the range of {name}, {bounds}, must go from a lower to a higher value.", entry.place)
    start = None
    if unknown and entry.nodes[1].op != "none":
        start = builder.number(entry.nodes[1], f"the start of {name}")
        if not low <= start <= high:
            raise ProblemError(f"the start of {name}, {number_text(start)}, is outside {bounds}.", entry.place)
    return Parameter(sp.Symbol(name, real=True), entry.place, start, low, high)


def unknown_term(builder: Builder, entry: Entry, relations: Relations) -> UnknownTerm:
    target = entry.nodes[0]
    if any(node.op != "none" for node in entry.nodes[1:]):
        raise ProblemError(f"the unknown function '{target.name}' takes no start and no bounds.", entry.place)
    function = builder.terms[target.name]
    uses = {use for _, expression in relations.equations for use in expression.atoms(function)}
    if not uses:
        raise ProblemError(f"no equation uses the unknown function '{target.name}'.", entry.place)
    known = builder.roles.declared.keys() | relations.orders.keys()
    if any(argument.op == "name" and argument.name not in known for argument in target.args):
        # The u of `fit: f(u)` only holds a place, so a use says what the function is of.
        arguments = min(uses, key=sp.default_sort_key).args
    else:
        arguments = tuple(builder.build(argument) for argument in target.args)
    for argument in arguments:
        refuse_samples(builder, argument, entry.place)
        if argument.is_number:
            message = f"the arguments of the unknown function '{target.name}' must vary, as in 'fit: f(x)'."
            raise ProblemError(message, entry.place)
    return UnknownTerm(function, arguments, entry.place)
