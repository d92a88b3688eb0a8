"""Resolution, step by step: roles of names, expressions, variables, then each kind of statement."""

import math
from dataclasses import replace

from symode.data.observations import read_experiments, read_input
from symode.errors import ProblemError
from symode.language.draft import Draft
from symode.language.resolution import statements
from symode.language.resolution.builder import Builder
from symode.language.resolution.conditions import Conditions
from symode.language.resolution.equations import sort_relations
from symode.language.resolution.events import event
from symode.language.resolution.parameters import parameter, unknown_term
from symode.language.resolution.roles import Roles
from symode.system.records import Parameter, Statement, System
from symode.system.times import span_text

# Doubles cannot tell enough points apart in a span that is shorter than this part of its distance from zero.
_SHORTEST_SPAN = 1e-13


def resolve(draft: Draft) -> System:
    roles = Roles(draft)
    builder = Builder(roles)
    quantities = builder.quantities
    span = _span(builder)
    relations = sort_relations(builder, draft.source)
    orders = relations.orders
    _refuse_strangers(builder, orders)

    definitions = statements.varying_definitions(builder)
    energy = statements.stated_energy(builder, relations, definitions)
    outputs = [d for d in definitions if d not in energy and not roles.definitions[d.name].nodes[0].args]
    histories = statements.curves(builder, draft.of("history"), orders)
    others = {*roles.declared, *orders} - {roles.time}
    inputs = tuple(
        read_input(e.nodes[0].name, e.table, roles.time, span, others, e.place) for e in draft.of("input") if e.table
    )
    conditions = Conditions(builder, relations, span, histories, inputs)
    unknowns = {e: parameter(builder, e, e.nodes[0].text) for e in draft.of("fit") if e.nodes[0].op == "name"}
    unknowns |= conditions.unknowns
    system = System(
        time=quantities.time,
        span=span,
        variables=tuple(orders),
        orders=tuple(orders.values()),
        equations=tuple(Statement(expression, entry.place) for entry, expression in relations.equations),
        conditions=tuple(conditions.conditions),
        invariants=statements.invariants(builder, draft.of("invariant"), energy),
        outputs=tuple(outputs),
        exact=statements.curves(builder, draft.of("exact"), orders, {output.name for output in outputs}),
        guesses=statements.curves(builder, draft.of("guess"), orders),
        histories=histories,
        inputs=inputs,
        events=tuple(event(builder, entry, orders, span) for entry in draft.of("at", "when")),
        unknowns=tuple(unknowns[entry] for entry in draft.of("fit") if entry in unknowns),
        unknown_terms=tuple(unknown_term(builder, roles.declared[name], relations) for name in builder.terms),
        varied=tuple(parameter(builder, entry, entry.nodes[0].text) for entry in draft.of("vary")),
        settings=tuple(Parameter(builder.values[name], entry.place) for name, entry in roles.settings.items()),
        constants={name: float(value) for name, value in builder.values.items() if value.is_number},
        options=dict(draft.options),
        title=draft.title,
    )
    _refuse_strangers(builder, orders)
    experiments, notes = read_experiments([e.table for e in draft.of("data") if e.table], system, definitions)
    return _with_used(builder, replace(system, experiments=experiments, notes=notes))


def _span(builder: Builder) -> tuple[float, float]:
    entry = builder.roles.span
    low, high = (builder.number(node, "an end of the span") for node in entry.nodes[1:])
    shown = span_text((low, high))
    if low >= high:
        message = f"the span {shown} must go from a lower to a higher value. Conditions may stand at either end."
        raise ProblemError(message, entry.place)
    if not _SHORTEST_SPAN * max(abs(low), abs(high)) < high - low < math.inf:
        message = f"the span {shown} is past the range or precision of numbers. Shift or scale {builder.roles.time}."
        raise ProblemError(message, entry.place)
    return low, high


def _refuse_strangers(builder: Builder, variables: dict[str, int]) -> None:
    for name in builder.quantities.seen:
        if name not in variables:
            raise builder.undefined(name)


def _with_used(builder: Builder, system: System) -> System:
    """Adds the lags that the finished statements hold, and a note on each parameter that they do not."""
    listed = (*system.equations, *system.invariants, *system.outputs, *system.histories)
    expressions = [statement.expression for statement in listed]
    expressions += [condition.expression for condition in system.conditions]
    expressions += [sample.expression for condition in system.conditions for sample in condition.samples]
    expressions += [series.expression for experiment in system.experiments for series in experiment.series]
    for jump in system.events:
        parts = (jump.at, jump.every, jump.crossing, jump.provided, *jump.changes.values())
        expressions += [part for part in parts if part is not None]
    quantities = builder.quantities
    used = {symbol for expression in expressions for symbol in builder.gauge.symbols(expression)}
    lags = tuple(lag for symbol, lag in quantities.lags.items() if symbol in used)
    histories, orders = {h.name for h in system.histories}, dict(zip(system.variables, system.orders, strict=True))
    for lag in lags:
        statements.check_lag(lag, histories, orders)
        used |= lag.delay.free_symbols
    idle = [
        f"No equation or condition uses '{p.name}'." for p in system.unknowns + system.varied if p.symbol not in used
    ]
    if "tol" in system.constants:
        idle.append("'tol' is read as a constant. For the tolerance, write 'set: tol = ...'.")
    return replace(system, lags=lags, notes=(*system.notes, *idle))
