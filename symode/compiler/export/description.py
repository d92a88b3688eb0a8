"""How a problem was read, as plain text under headings."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import sympy as sp

from symode.compiler.analysis.conservation_laws import find_invariants
from symode.compiler.analysis.periodicity import clock_of
from symode.compiler.model import Model
from symode.compiler.passes.ends import cut_off
from symode.compiler.passes.switches import without_modes
from symode.compiler.source_map import source_map_of
from symode.system.records import Condition, Event, Formula, Parameter, Sample, Statement, System, jet

Placed = TypeVar("Placed", bound=Statement | Condition | Event)
# A name with more entries than this is not listed in full.
_LISTED_ENTRIES = 9


def describe(model: Model) -> list[tuple[str, list[str]]]:
    """Return (heading, lines) for each part that the problem has."""
    if truncation := source_map_of(model.system).truncation:
        model = cut_off(model, math.inf, truncation.scale)
    system = model.system
    of_sums = {jet(shared.name) - shared.expression for shared in system.shared_sums}
    stated = [equation for equation in system.equations if equation.expression not in of_sums]

    def listed(records: Iterable[Placed], write: Callable[[Placed], str]) -> list[str]:
        """Write each record, or once the short form of the statement that it is a copy of."""
        lines = {}
        for number, record in enumerate(records):
            short = system.short_forms.get(record.place)
            lines[short or number] = short or write(record)
        return list(lines.values())

    terms = [f"{term.function}({', '.join(map(_text, term.arguments))}), a function" for term in system.unknown_terms]
    sections = {
        "kind": [_kind(model)],
        "span": [f"{system.time} in [{system.span[0]:.12g}, {system.span[1]:.12g}]"],
        "variables": _variables(system),
        "equations": listed(stated, lambda equation: f"{_text(equation.expression)} = 0"),
        "conditions": listed(model.conditions, lambda condition: _condition(condition, system)),
        "surplus conditions, checked against the solution": listed(
            model.surplus, lambda each: _condition(each, system)
        ),
        "constants": _abridged({name: f"{name} = {value:.12g}" for name, value in system.constants.items()}),
        "definitions that are output": listed(system.outputs, _named),
        "numbers that are reported": [f"{value.name} = {_formula(value, system)}" for value in system.values],
        "plots": [" vs ".join(formula.name for formula in plotted.formulas) for plotted in system.plots],
        "invariants": listed(system.invariants, _named),
        "conserved too, and used with 'invariant: auto'": _conservation_laws(model),
        "switches": _switches(model),
        "events": listed(system.events, lambda event: _event(event, system)),
        "delays": [f"{jet(lag.variable, lag.order)} by {_text(lag.delay)}" for lag in system.lags],
        "history": listed(system.histories, _named),
        "measured inputs": [f"{measured.symbol}, {len(measured.times)} rows" for measured in system.inputs],
        "unknowns": [*map(_parameter, system.unknowns), *terms],
        "varied": list(map(_parameter, system.varied)),
        "data": _data(system),
        "first guesses": listed(system.guesses, _named),
        "exact solution": listed(system.exact, _named),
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
        "differential-algebraic": system.orders.count(0) > len(system.shared_sums) or model.constraints,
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


def _named(statement: Statement) -> str:
    value = _text(statement.expression)
    return f"{statement.name} = {value}" if statement.name else value


def _variables(system: System) -> list[str]:
    sums = {shared.name for shared in system.shared_sums}
    orders = {name: order for name, order in zip(system.variables, system.orders, strict=True) if name not in sums}
    return _abridged({name: f"{name} ({f'order {order}' if order else 'algebraic'})" for name, order in orders.items()})


def _abridged(lines: Mapping[str, str]) -> list[str]:
    """Of the lines for many entries of one name, keep the first and the last."""
    by_stem: dict[str, list[str]] = {}
    for name, line in lines.items():
        by_stem.setdefault(name.partition("[")[0], []).append(line)
    kept = []
    for group in by_stem.values():
        kept += group if len(group) <= _LISTED_ENTRIES else [f"{group[0]}, ..., {group[-1]}: {len(group):,} entries"]
    return kept


def _conservation_laws(model: Model) -> list[str]:
    if model.system.memories:
        return []
    laws, is_complete = find_invariants(model)
    return list(map(_named, laws)) + (
        [] if is_complete else ["the search ended at its limit of work, so there may be more"]
    )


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
    left, right = _text(sampled.xreplace(names)), _text(-constant)
    # A fitted initial value is an unknown of the same name.
    return f"{left} is fitted" if left == right else f"{left} = {right}"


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
