"""The parts of a problem that can hide something narrow: the arguments of its switches, triggers, pulses and poles.

Such a function may differ from nothing only in a sliver of the box, but its argument is smooth and shows the way there.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from symode.compiler.analysis import hazards
from symode.compiler.model import Model
from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.runtime.columns import lag_histories
from symode.errors import Place
from symode.system.records import Array, Event, Statement, System
from symode.training.family.surfaces import point_samples

# An event at a set time sees the values this share of the span before it.
_JUST_BEFORE = 1e-10
# A guard is taken to be no nearer to its level than this.
_ON_LEVEL = 1e-150


class Argument(NamedTuple):
    """What a non-smooth or narrow function is applied to."""

    expression: sp.Expr
    # The pulse or pole that it belongs to. None for a switch, whose sides matter, and for a trigger.
    pulse: hazards.Pulse | None = None
    is_switch: bool = False


@dataclass(frozen=True)
class Watched:
    """One statement of the problem, with the arguments in each of its additive terms."""

    terms: tuple[tuple[Argument, ...], ...]
    # Expressions that take unusual values where one of the functions acts, such as an equation's residual.
    effects: tuple[sp.Expr, ...]
    # The only times at which the statement counts; None for the whole span.
    times: Array | None = None

    @property
    def arguments(self) -> list[Argument]:
        return list(dict.fromkeys(itertools.chain(*self.terms)))


def watched_statements(model: Model) -> list[Watched]:
    """Return those of the system's statements that hold any argument to follow."""
    return [statement for statement in _statements(model) if statement.arguments]


def _statements(model: Model) -> Iterator[Watched]:
    system = model.system
    start = np.array(system.span[:1])
    for statement in system.equations:
        yield _watch([statement.expression])
    for lag, history in zip(system.lags, lag_histories(system), strict=True):
        yield _watch([history.xreplace({system.time: sp.Min(system.time - lag.delay, system.span[0])})])
    for event in system.events:
        yield _watch_event(system, event)

    at_points = {sample.symbol for sample in point_samples(system)}
    for condition in system.conditions:
        integrals = [sample for sample in condition.samples if sample.symbol not in at_points]
        for integral in integrals:
            yield _watch([integral.expression])
        symbols = [integral.symbol for integral in integrals]
        terms = [term for term in sp.Add.make_args(condition.expression) if not term.has(*symbols)]
        yield _watch([sp.Add(*terms)], start)


def _watch(expressions: Sequence[sp.Expr], times: Array | None = None) -> Watched:
    terms = [term for expression in expressions for term in sp.Add.make_args(expression)]
    arguments = {term: _arguments(term) for term in terms}
    active = [term for term in terms if arguments[term]]
    return Watched(tuple(arguments[term] for term in active), (*expressions, *active), times)


def _watch_event(system: System, event: Event) -> Watched:
    """Watch an event's jumps, together with the trigger that lets them happen."""
    if event.trigger is None:
        return _watch(list(event.changes.values()), _times_before(system, event))
    jumps = _watch(list(event.changes.values()))
    terms = [_arguments(_indicator(event.trigger))]
    effects = [_indicator(event.trigger), *jumps.effects]
    # The event fires where one comparison is on its level while the rest of the trigger allows it.
    for comparison in sorted(event.trigger.atoms(Relational), key=sp.default_sort_key):
        guard = comparison.lhs - comparison.rhs
        allowed = _indicator(event.trigger.xreplace({comparison: sp.true}))
        firing = (Argument(guard), *_arguments(allowed))
        terms += [firing, *((*firing, *term) for term in jumps.terms)]
        effects.append(allowed / sp.Max(sp.Abs(guard), _ON_LEVEL))
    return Watched(tuple(terms), tuple(effects))


def _indicator(condition: sp.Basic) -> sp.Expr:
    return sp.Piecewise((1, condition), (0, True))


def _times_before(system: System, event: Event) -> Array:
    """Return the times just before each occurrence of an event at set times, which no varied constant can move."""
    start, end = system.span
    offset = _JUST_BEFORE * (end - start)
    assert event.at is not None
    first = float(event.at)
    times = np.arange(first, end + offset, float(event.every)) if event.every else np.array([first])
    return np.unique(np.clip(times - offset, start, end))


def _arguments(term: sp.Expr) -> tuple[Argument, ...]:
    """Return the arguments of the term's switches and pulses, by the same analysis that guards marching."""
    (smoothed,), switches = smooth([Statement(term, Place(""))])
    guards = [switch.argument for switch in switches]
    found = [Argument(guard, is_switch=True) for guard in without_modes(guards, switches)]
    for pulse in hazards.pulses([smoothed, *guards], {switch.mode for switch in switches}):
        (argument,) = without_modes([pulse.argument], switches)
        found.append(Argument(argument, pulse))
    return tuple(found)
