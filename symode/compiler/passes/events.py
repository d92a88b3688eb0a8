"""Rewrite passes for events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import sympy as sp

from symode.compiler.analysis.hazards import radicands
from symode.compiler.passes.editing import add_conditions, add_variables, condition_at
from symode.errors import ProblemError
from symode.system.records import Event, Statement, System, jet
from symode.system.traversal import map_expressions

# In these fields of a system, a settable constant stands for its first value; in the others, for its present one.
_AT_START = ("conditions", "exact", "guesses", "histories")
_ALONG_SOLUTION = ("equations", "invariants", "outputs", "events", "unknown_terms", "experiments")


def constants_as_states(system: System) -> System:
    """Make each constant that events set a hidden variable with the derivative zero, and an output column."""
    if not system.settable:
        return system
    first = {jet(constant.name): constant.expression for constant in system.settable}
    # The name of a fitted or varied constant stays with its first value.
    parameters = {parameter.symbol for parameter in system.parameters}
    states = {symbol: jet(f"{symbol}({system.time})") if symbol in parameters else symbol for symbol in first}
    for lag in system.lags:
        if lag.delay.has(*first):
            raise ProblemError("an event cannot set a constant that is part of a delay.", lag.place)

    changed = _substituted(_substituted(system, _AT_START, first), _ALONG_SOLUTION, states)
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


def _substituted(system: System, names: Sequence[str], values: Mapping[sp.Symbol, sp.Expr]) -> System:
    """Replace symbols in the named fields of a system."""
    changed = {name: map_expressions(getattr(system, name), lambda part: part.xreplace(values)) for name in names}
    return replace(system, **changed)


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
