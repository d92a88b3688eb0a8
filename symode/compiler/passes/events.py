"""Rewrite passes for events."""

from dataclasses import replace

import sympy as sp

from symode.compiler.analysis.hazards import radicands
from symode.system.records import Event, System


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
