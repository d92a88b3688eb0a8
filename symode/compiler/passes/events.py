"""Rewrite passes for events."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sympy as sp

from symode.compiler.analysis.hazards import radicands
from symode.compiler.passes.editing import add_conditions, add_variables, condition_at
from symode.system.records import Event, Statement, System, jet
from symode.system.traversal import Record, map_expressions

# In these fields of a system, a settable constant stands for its first value, except within a sample.
_CURVES = ("exact", "guesses", "histories")
_SAMPLED = ("conditions", "values")


def constants_as_states(system: System) -> System:
    """Make each constant that events set a hidden variable with the derivative zero, and an output column."""
    if not system.settable:
        return system
    first = {jet(constant.name): constant.expression for constant in system.settable}
    # The name of a fitted or varied constant stays with its first value.
    parameters = {parameter.symbol for parameter in system.parameters}
    states = {symbol: jet(f"{symbol}({system.time})") if symbol in parameters else symbol for symbol in first}

    at_start: dict[str, Any] = {name: _substituted(getattr(system, name), first) for name in _CURVES}
    for name in _SAMPLED:
        at_start[name] = tuple(
            replace(record, expression=record.expression.xreplace(first), samples=_substituted(record.samples, states))
            for record in getattr(system, name)
        )
    declared = {name: getattr(system, name) for name in ("unknowns", "varied", "settings")}
    changed = replace(_substituted(system, states), **at_start, **declared)
    events = tuple(
        replace(event, changes={states.get(target, target): value for target, value in event.changes.items()})
        for event in changed.events
    )
    changed = replace(changed, events=events, settable=())
    for constant, state in zip(system.settable, states.values(), strict=True):
        changed = add_variables(changed, {state.name: 1}, [Statement(jet(state.name, 1), constant.place)])
        start = condition_at(changed, system.span[0], state - constant.expression, constant.place)
        changed = add_conditions(changed, start)
        if state.name != constant.name:
            changed = replace(changed, outputs=(*changed.outputs, Statement(state, constant.place, state.name)))
    return changed


def _substituted(record: Record, values: Mapping[sp.Symbol, sp.Expr]) -> Record:
    return map_expressions(record, lambda expression: expression.xreplace(values))


def stop_at_roots(system: System) -> System:
    """Let `when h < 0: stop` fire on reaching zero, where the equations take a root of h: nothing lies beyond it."""
    if not any(event.stop and event.guards for event in system.events):
        return system
    equations = [equation.expression for equation in system.equations]
    nonnegative = {_without_factor(radicand) for radicand in radicands(equations, set())}

    def closed(event: Event) -> Event:
        if event.trigger is None or not event.stop:
            return event
        replacements = {
            comparison: comparison.weak
            for comparison in event.trigger.atoms(sp.StrictLessThan, sp.StrictGreaterThan)
            if _without_factor(comparison.lts - comparison.gts) in nonnegative
        }
        return replace(event, trigger=event.trigger.xreplace(replacements))

    events = tuple(map(closed, system.events))
    return system if events == system.events else replace(system, events=events)


def _without_factor(expression: sp.Expr) -> sp.Expr:
    """Divide out a positive number."""
    return expression.as_content_primitive()[1]
