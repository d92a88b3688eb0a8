"""How a problem was read, as plain text under headings."""

import math

import sympy as sp

from symode.compiler.analysis.conservation_laws import find_invariants
from symode.compiler.analysis.periodicity import clock_of
from symode.compiler.model import Model
from symode.compiler.passes.ends import cut_off
from symode.compiler.passes.switches import without_modes
from symode.compiler.source_map import source_map_of
from symode.system.records import Condition, Event, Formula, Parameter, Sample, Statement, System, jet


def describe(model: Model) -> list[tuple[str, list[str]]]:
    """Return (heading, lines) for each part that the problem has."""
    if truncation := source_map_of(model.system).truncation:
        model = cut_off(model, math.inf, truncation.scale)
    system = model.system
    orders = zip(system.variables, system.orders, strict=True)
    terms = [f"{term.function}({', '.join(map(_text, term.arguments))}), a function" for term in system.unknown_terms]
    sections = {
        "kind": [_kind(model)],
        "span": [f"{system.time} in [{system.span[0]:.12g}, {system.span[1]:.12g}]"],
        "variables": [f"{name} ({f'order {order}' if order else 'algebraic'})" for name, order in orders],
        "equations": [f"{_text(equation.expression)} = 0" for equation in system.equations],
        "conditions": [_condition(condition, system) for condition in model.conditions],
        "surplus conditions, checked against the solution": [_condition(c, system) for c in model.surplus],
        "constants": [f"{name} = {value:.12g}" for name, value in system.constants.items()],
        "definitions that are output": _named(system.outputs),
        "numbers that are reported": [f"{value.name} = {_formula(value, system)}" for value in system.values],
        "plots": [" vs ".join(formula.name for formula in plotted.formulas) for plotted in system.plots],
        "invariants": _named(system.invariants),
        "conserved too, and used with 'invariant: auto'": _conservation_laws(model),
        "switches": _switches(model),
        "events": [_event(event, system) for event in system.events],
        "delays": [f"{jet(lag.variable, lag.order)} by {_text(lag.delay)}" for lag in system.lags],
        "history": _named(system.histories),
        "measured inputs": [f"{measured.symbol}, {len(measured.times)} rows" for measured in system.inputs],
        "unknowns": [*map(_parameter, system.unknowns), *terms],
        "varied": list(map(_parameter, system.varied)),
        "data": _data(system),
        "first guesses": _named(system.guesses),
        "exact solution": _named(system.exact),
        "options": [f"{name} = {value}" for name, value in system.options.items()],
        "notes": list(system.notes),
    }
    return [(heading, lines) for heading, lines in sections.items() if lines]


def _kind(model: Model) -> str:
    system = model.system
    if model.origin is not None:
        kind = f"initial-value problem from {system.time} = {model.origin:.12g}"
    else:
        kind = "eigenvalue problem" if system.unknowns and not system.experiments else "boundary-value problem"
    if "free_ends" in source_map_of(system).passes:
        kind = "boundary-value problem with a free end"
    if not source_map_of(system).truncation and clock_of(model):
        kind = "cycle of unknown period"
    traits = {
        "differential-algebraic": 0 in system.orders or model.constraints,
        "with delays": system.lags,
        "with events": system.events,
        "fitted to data": system.experiments and (system.unknowns or system.unknown_terms),
        "as a family": system.varied,
    }
    return ", ".join([kind, *(trait for trait, present in traits.items() if present)])


def _text(expression: sp.Basic) -> str:
    # Most fractions stand for decimals that the user wrote; the likes of 1/2 and 2/3 do not.
    numbers = expression.atoms(sp.Rational) - {sp.S.Half, -sp.S.Half}
    decimals = {n: sp.Float(n, 12) for n in numbers if n.q not in (1, 3, 6, 7, 9) or abs(n.p) > 1e12}
    return str(sp.sstr(expression.xreplace(decimals), full_prec=False)).replace("**", "^")


def _named(statements: tuple[Statement, ...]) -> list[str]:
    lines = []
    for statement in statements:
        value = _text(statement.expression)
        lines.append(f"{statement.name} = {value}" if statement.name else value)
    return lines


def _conservation_laws(model: Model) -> list[str]:
    laws, is_complete = find_invariants(model)
    return _named(laws) + ([] if is_complete else ["the search ended at its limit of work, so there may be more"])


def _switches(model: Model) -> list[str]:
    arguments = without_modes([switch.argument for switch in model.switches], model.switches)
    return [
        f"where {_text(argument)} {'passes a whole number' if switch.staircase else 'changes sign'}"
        for switch, argument in zip(model.switches, arguments, strict=True)
    ]


def _sample_names(samples: tuple[Sample, ...], system: System) -> dict[sp.Symbol, sp.Symbol]:
    names = {}
    for sample in samples:
        sampled, start = _text(sample.expression), f"{sample.start:.12g}"
        name = (
            f"{sampled}({start})"
            if sample.end is None
            else f"integrate({sampled}, ({system.time}, {start}, {sample.end:.12g}))"
        )
        names[sample.symbol] = sp.Symbol(name)
    return names


def _formula(formula: Formula, system: System) -> str:
    return _text(formula.expression.xreplace(_sample_names(formula.samples, system)))


def _condition(condition: Condition, system: System) -> str:
    names = _sample_names(condition.samples, system)
    constant, sampled = condition.expression.as_independent(*names, as_Add=True)
    return f"{_text(sampled.xreplace(names))} = {_text(-constant)}"


def event_heading(event: Event, system: System) -> str:
    """Write the part of an event before its colon, as a file would."""
    cause = f"at {system.time} = {_text(event.at)}" if event.trigger is None else f"when {_trigger(event.trigger)}"
    return cause if event.every is None else f"{cause} every {_text(event.every)}"


def _event(event: Event, system: System) -> str:
    actions = [f"{symbol} = {_text(value)}" for symbol, value in event.changes.items()]
    if event.stop:
        actions.append("stop")
    return f"{event_heading(event, system)}: {', '.join(actions) or 'record'}"


def _trigger(trigger: sp.Basic) -> str:
    """Write a trigger as a file would."""
    if not isinstance(trigger, sp.And | sp.Or):
        return f"{_text(trigger.lhs)} {trigger.rel_op.replace('==', '=')} {_text(trigger.rhs)}"
    parts = [f"({_trigger(part)})" if isinstance(part, sp.Or) else _trigger(part) for part in trigger.args]
    return (" and " if isinstance(trigger, sp.And) else " or ").join(parts)


def _parameter(parameter: Parameter) -> str:
    bounded = parameter.low > -float("inf") or parameter.high < float("inf")
    start = "" if parameter.start is None else f", starting from {parameter.start:.12g}"
    bounds = f" in [{parameter.low:.12g}, {parameter.high:.12g}]" if bounded else ""
    per = f" per {' and '.join(parameter.per)}" if parameter.per else ""
    prior = f", with a {parameter.prior.distribution} prior" if parameter.prior else ""
    return parameter.name + per + bounds + start + prior


def _data(system: System) -> list[str]:
    lines = []
    for experiment in system.experiments:
        settings = f", {system.describe(experiment)}" if system.settings else ""
        for series in experiment.series:
            noise = "" if series.noise is None else " with known noise"
            if series.distribution:
                noise += f", {series.distribution}" + ("" if series.scale is None else f"({_text(series.scale)})")
            lines.append(f"{series.name}{settings}: {len(series.times)} observations{noise}")
    return lines
