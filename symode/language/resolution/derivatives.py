"""Derivatives and substitutions as they are written: `dV/dx`, `diff(y, t, 2)`, `y.subs(t, 0)`."""

from typing import TYPE_CHECKING

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.syntax.expressions import Call, Derivative, Name, Substitution, spelling_of

if TYPE_CHECKING:
    from symode.language.resolution.builder import Builder, Scope

NOT_PARTIAL = "symode solves ordinary differential equations in one independent variable, not partial ones."


def derivative(builder: "Builder", node: Derivative, scope: "Scope") -> sp.Expr:
    """Build a derivative by time, or that of a definition by a variable."""
    quantities = builder.quantities
    operand = node.operand
    match operand:
        # In dV/dx, V stands for V(x) as it was defined.
        case Name(name, 0) if name in builder.functions:
            operand = Call(name, 0, builder.roles.declared[name].target.children, operand.place)
    expression = builder.build(operand, scope)
    by = builder.build(node.variable, scope)
    order = builder.build(node.order, scope)
    if not order.is_Integer or order < 0:
        raise ProblemError("the order of a derivative must be a whole number.")
    if by == quantities.time and quantities.samples_in(expression):
        return _slope_at_point(builder, expression, int(order), node.place)
    if by == quantities.time:
        return quantities.derivative(expression, int(order), node.place)
    by_variable = by in quantities.jets and by.name.rstrip("'") in builder.roles.differentiated
    if (by.is_Dummy or by_variable) and (expression == by or expression not in quantities.jets):
        quantities.partials.append((expression, by, node.place))
        return quantities.derivative(expression, int(order), node.place, by)
    shown = spelling_of(node.variable) or by
    raise ProblemError(f"this is a derivative by {shown}, but the span names '{builder.roles.time}'. {NOT_PARTIAL}")


def _slope_at_point(builder: "Builder", value: sp.Expr, order: int, place: Place) -> sp.Expr | None:
    """Build dy(0)/dt as the slope at 0, and not as that of a constant."""
    quantities = builder.quantities
    if value not in quantities.points:
        raise ProblemError("this differentiates a value at a fixed point. The slope at a point reads y'(0).")
    slope = quantities.derivative(quantities.samples[value].expression, order, place)
    return quantities.at(slope, quantities.points[value], place)


def substitution(builder: "Builder", node: Substitution, scope: "Scope") -> sp.Expr:
    """Build a value at another time, or with another value for a name."""
    expression, variable, value = (builder.build(child, scope) for child in node.children)
    if variable == builder.quantities.time:
        moved = builder.quantities.at(expression, value, node.place, builder.roles.has_history)
        if moved is not None:
            return moved
    elif variable.is_Symbol and not node.bracketed:
        return builder.gauge.substitute(expression, {variable: value})
    raise ProblemError("a value is taken at a fixed point or a delay ago. To multiply, write *.")
