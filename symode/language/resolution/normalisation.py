"""The amplitude of an eigenfunction, which a textbook's problem often leaves open."""

from dataclasses import replace

import sympy as sp

from symode.system.calculus import gradients
from symode.system.records import Condition, Sample, System, jet


def normalised(system: System) -> System | None:
    """Ask for a norm of 1, if this is a linear and homogeneous boundary problem with one unknown. Else return None."""
    samples = [sample for condition in system.conditions for sample in condition.samples]
    is_plain = not (system.memories or system.lags or system.events or system.complex_names or system.unknown_terms)
    is_boundary_problem = len({sample.start for sample in samples}) > 1
    if not (is_plain and is_boundary_problem and len(system.unknowns) == 1):
        return None
    orders = zip(system.variables, system.orders, strict=True)
    jets = [jet(name, order) for name, highest in orders for order in range(highest + 1)]
    terms = [*jets, *(sample.symbol for sample in samples)]
    expressions = [equation.expression for equation in system.equations]
    expressions += [condition.expression for condition in system.conditions]
    expressions += [sample.expression for sample in samples]
    if len(system.conditions) != sum(system.orders) or not _are_proportional(expressions, terms):
        return None

    square = sp.Add(*(jet(name) ** 2 for name in system.variables))
    name = f"integrate({square}, ({system.time}, {system.span[0]:g}, {system.span[1]:g}))".replace("**", "^")
    norm = Sample(sp.Symbol(name, real=True), square, *system.span)
    condition = Condition(norm.symbol - 1, (norm,), system.unknowns[0].place)
    note = f"No condition sets the amplitude, so it is chosen to make {name} = 1."
    return replace(system, conditions=(*system.conditions, condition), notes=(*system.notes, note))


def _are_proportional(expressions: list[sp.Expr], terms: list[sp.Symbol]) -> bool:
    """Tell whether each expression is linear in the terms, and vanishes with them."""
    gradient = gradients(terms)
    zeros = dict.fromkeys(terms, sp.S.Zero)
    return all(
        expression.xreplace(zeros) == 0 and sp.Tuple(*gradient(expression).values()).free_symbols.isdisjoint(terms)
        for expression in expressions
    )
