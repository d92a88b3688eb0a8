"""Rewrite passes for the ends of the span: one that is unknown, and one at infinity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sympy as sp

from symode.compiler.model import Model
from symode.compiler.passes.editing import add_conditions, change_time, condition_at
from symode.compiler.source_map import Truncation, with_source_map
from symode.errors import Place, ProblemError
from symode.system.calculus import isolate
from symode.system.records import Condition, System, jet
from symode.system.times import standard_time


def free_ends(system: System) -> System:
    """Map a span with an unknown end onto a fixed one, so that the end becomes a constant in the equations."""
    if system.ends is None:
        return system
    timed = {
        "an event": [event.place for event in system.events],
        "a delay": [lag.place for lag in system.lags],
        "a measured input": [measured.place for measured in system.inputs],
    }
    _refuse_beside(system, "an unknown end", timed)
    system = _with_phase_condition(_with_starts(system))
    assert system.ends is not None
    new = standard_time(system.ends, system.time)
    # Messages then speak of t/T, which is true, and is no name that a user can write.
    time = sp.Symbol(f"({new})", real=True)
    old = isolate(new - time, system.time)
    assert old is not None
    return replace(change_time(system, time, system.span, sp.expand(old), new), ends=None)


def infinite_ends(system: System) -> System:
    """Cut an infinite span off beyond every time that the problem names. Training moves the cut outward."""
    is_infinite = math.isinf(system.span[0]), math.isinf(system.span[1])
    if not any(is_infinite):
        return system
    _refuse_beside(system, "an infinite end", {})
    formulas = (*system.values, *(formula for plot in system.plots for formula in plot.formulas))
    samples = [sample for condition in system.conditions for sample in condition.samples]
    samples += [sample for formula in formulas for sample in formula.samples]
    limits = [limit for sample in samples for limit in (sample.start, sample.end)]
    named = [time for time in (*system.span, *limits) if time is not None and math.isfinite(time)]
    centre = named[0] if named else 0.0
    truncation = Truncation(is_infinite, centre, max((abs(time - centre) for time in named), default=0.0))
    mapped = with_source_map(system)
    mapped = replace(mapped, source_map=replace(mapped.source_map, truncation=truncation))
    span = truncation.span(system.span, 2 * truncation.named_reach or max(1.0, abs(centre)))
    return replace(mapped, span=span, conditions=_with_ends_moved(system.conditions, system.span, span))


def cut_off(model: Model, horizon: float, scale: float | None) -> Model:
    """Return the model with its span cut off at another horizon, and with the time `scale` for its meshes."""
    system = with_source_map(model.system)
    assert system.source_map.truncation is not None
    truncation = replace(system.source_map.truncation, scale=scale)
    span = truncation.span(system.span, horizon)
    conditions = _with_ends_moved(model.conditions, system.span, span)
    surplus = _with_ends_moved(model.surplus, system.span, span)
    origin = model.origin
    if origin in system.span:
        origin = span[system.span.index(origin)]
    source_map = replace(system.source_map, truncation=truncation)
    system = replace(system, span=span, conditions=(*conditions, *surplus), source_map=source_map)
    return replace(model, system=system, conditions=conditions, surplus=surplus, origin=origin)


def _with_ends_moved(
    conditions: Sequence[Condition], old: tuple[float, float], new: tuple[float, float]
) -> tuple[Condition, ...]:
    """Move the samples at the ends of the span `old` to those of `new`."""
    images = dict(zip(old, new, strict=True))

    def moved(condition: Condition) -> Condition:
        samples = [replace(sample, start=images.get(sample.start, sample.start)) for sample in condition.samples]
        samples = [s if s.end is None else replace(s, end=images.get(s.end, s.end)) for s in samples]
        return replace(condition, samples=tuple(samples))

    return tuple(map(moved, conditions))


def _refuse_beside(system: System, end: str, others: Mapping[str, Sequence[Place]]) -> None:
    """Refuse what needs a fixed and finite span, and the `others`, which are given by their names."""
    advice = "Give the span two fixed ends, or remove this."
    if system.experiments:
        raise ProblemError(f"data cannot go with a span that has {end}. Give the span two fixed ends.")
    if system.varied:
        advice = "Give the span two fixed ends, or solve the members one by one with `symode sweep`."
    for kind, places in {"a family (vary:)": [parameter.place for parameter in system.varied], **others}.items():
        if places:
            raise ProblemError(f"{kind} cannot go with a span that has {end}. {advice}", places[0])


def _with_starts(system: System) -> System:
    """Choose a start for the unknown in an end, if it has none, and check that the span then has a length."""
    assert system.ends is not None
    low, high = system.ends
    if low.is_infinite or high.is_infinite:
        return system
    length = high - low
    unknowns = list(system.unknowns)
    starts = {unknown.symbol: unknown.first_guess for unknown in unknowns}
    for position, unknown in enumerate(unknowns):
        if unknown.start is None and not _is_positive(length.subs(starts)):
            others = {symbol: value for symbol, value in starts.items() if symbol != unknown.symbol}
            wanted = max(1.0, min(abs(low.subs(starts)), abs(high.subs(starts))))
            start = isolate(length.subs(others) - wanted, unknown.symbol)
            if start is not None and unknown.low <= start <= unknown.high:
                starts[unknown.symbol] = float(start)
                unknowns[position] = replace(unknown, start=float(start))
    if not _is_positive(length.subs(starts)):
        unknown = next(unknown for unknown in unknowns if length.has(unknown.symbol))
        raise ProblemError(
            f"with {unknown.name} = {starts[unknown.symbol]:g}, the span [{low}, {high}] does not go from a lower to a "
            f"higher value. Give a start at which it does, as in 'fit: {unknown.name} = ...'.",
            unknown.place,
        )
    return replace(system, unknowns=tuple(unknowns))


def _is_positive(number: sp.Expr) -> bool:
    return bool(number.is_finite and number.is_positive)


def _with_phase_condition(system: System) -> System:
    """Start a cycle at an extremum of its first variable, if the conditions say only that it is periodic."""
    is_autonomous = not any(equation.expression.has(system.time) for equation in system.equations)
    is_complete = len(system.unknowns) == 1 and len(system.conditions) == sum(system.orders)
    if not (is_autonomous and is_complete and all(_closes(condition, system) for condition in system.conditions)):
        return system
    slope = jet(system.variables[0], 1)
    note = f"no condition says where the cycle starts, so it starts where {slope} = 0."
    system = add_conditions(system, condition_at(system, system.span[0], slope, system.unknowns[0].place))
    return replace(system, notes=(*system.notes, note))


def _closes(condition: Condition, system: System) -> bool:
    """Tell whether a condition reads y(T) = y(0)."""
    if len(condition.samples) != 2:
        return False
    first, second = condition.samples
    at_both_ends = {first.start, second.start} == set(system.span) and first.expression == second.expression
    return at_both_ends and condition.expression.xreplace({first.symbol: second.symbol}) == 0
