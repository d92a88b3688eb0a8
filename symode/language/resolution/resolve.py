"""Resolution, step by step: roles of names, expressions, variables, then each kind of statement."""

from dataclasses import replace

from symode.data.observations import read_input
from symode.errors import ProblemError
from symode.language.notation.expand import expand
from symode.language.resolution import shown
from symode.language.resolution.builder import VARIABLE_LIKE_FUNCTIONS, Builder
from symode.language.resolution.conditions import Conditions
from symode.language.resolution.curves import (
    asks_for_search,
    check_lag,
    curves,
    invariants,
    stated_energy,
    varying_definitions,
)
from symode.language.resolution.equations import sort_relations
from symode.language.resolution.events import event, is_switched_off
from symode.language.resolution.imaginary import with_complex_unknowns
from symode.language.resolution.parameters import parameter, unknown_term
from symode.language.resolution.reactions import with_rate_equations
from symode.language.resolution.real_form import RealForm
from symode.language.resolution.roles import Roles
from symode.language.resolution.span import free_ends, refuse_memory, span_of
from symode.language.resolution.steady import settling
from symode.language.resolution.studies import with_tables
from symode.language.resolution.units import refuse_units
from symode.language.syntax.expressions import Call, Name, name_of, walk
from symode.language.syntax.statements import (
    Curve,
    Draft,
    Invariant,
    MeasuredInput,
    Steady,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    Varied,
    expressions_of,
)
from symode.system.records import Input, Parameter, Statement, System


def resolve(draft: Draft) -> System:
    """Look up every name, check the problem, and read its tables."""
    expansion = expand(draft)
    lone = expansion.with_entries(shown.lone_names(draft))
    return expansion.with_groups(_system_of_scalars(with_rate_equations(expansion.draft), lone))


def _system_of_scalars(draft: Draft, lone: set[str]) -> System:
    roles = Roles(draft)
    if roles.is_complex:
        draft = with_complex_unknowns(draft)
        roles = Roles(draft)
    refuse_units(draft, roles)
    try:
        return _system(draft, Builder(roles, VARIABLE_LIKE_FUNCTIONS), lone)
    except ProblemError:
        roots = [root for entry in draft.entries for root in expressions_of(entry)]
        if not any(isinstance(node, Call) and node.name in VARIABLE_LIKE_FUNCTIONS for node in walk(*roots)):
            raise
    # Si(t) is a variable only if there is an equation for it. Otherwise it is the function.
    return _system(draft, Builder(roles, ()), lone)


def _system(draft: Draft, builder: Builder, lone: set[str]) -> System:
    roles = builder.roles
    span = span_of(builder)
    relations = sort_relations(builder, draft)
    refuse_memory(builder)
    orders = relations.orders
    _refuse_undefined(builder, orders)

    definitions = varying_definitions(builder)
    energy = stated_energy(builder, relations, definitions)
    outputs = [d for d in definitions if d not in energy and isinstance(roles.definitions[d.name].left, Name)]
    stated_curves: dict[str, list[Curve]] = {"exact": [], "guess": [], "history": []}
    for curve in draft.of(Curve):
        stated_curves[curve.kind].append(curve)
    histories = curves(builder, stated_curves["history"], orders)
    inputs = _inputs(draft, roles, orders, span)
    conditions = Conditions(builder, relations, span, histories, inputs)
    fitted = draft.of(Unknown)
    unknowns = {
        entry: parameter(builder, entry, entry.target.name) for entry in fitted if isinstance(entry.target, Name)
    }
    unknowns |= conditions.unknowns
    fitted_functions = [entry for entry in fitted if entry not in unknowns and entry not in roles.fitted_values]
    events = [
        entry
        for entry in draft.entries
        if isinstance(entry, TriggeredEvent) or (isinstance(entry, TimedEvent) and entry.table is None)
    ]
    searches = [entry for entry in draft.of(Invariant) if asks_for_search(builder, entry)]
    system = System(
        time=builder.quantities.time,
        span=span,
        ends=free_ends(builder),
        variables=tuple(orders),
        orders=tuple(orders.values()),
        equations=tuple(Statement(expression, entry.place) for entry, expression in relations.equations),
        conditions=tuple(conditions.conditions),
        invariants=invariants(builder, [entry for entry in draft.of(Invariant) if entry not in searches], energy),
        invariant_search=searches[0].place if searches else None,
        outputs=(*outputs, *shown.outputs_of_given_values(builder, conditions.conditions)),
        values=shown.values(builder, span, lone, {unknown.symbol for unknown in unknowns.values()}),
        plots=shown.plots(builder, draft, span),
        exact=curves(builder, stated_curves["exact"], orders, {output.name for output in outputs}),
        guesses=curves(builder, stated_curves["guess"], orders),
        histories=histories,
        inputs=inputs,
        settlings=tuple(settling(builder, entry, span) for entry in draft.of(Steady)),
        events=tuple(event(builder, entry, orders, span) for entry in events if not is_switched_off(builder, entry)),
        settable=tuple(builder.settable.values()),
        unknowns=tuple(unknowns[entry] for entry in fitted if entry in unknowns),
        unknown_terms=tuple(unknown_term(builder, entry, relations) for entry in fitted_functions),
        varied=tuple(parameter(builder, entry, name_of(entry.target)) for entry in draft.of(Varied)),
        settings=tuple(Parameter(builder.values[name], entry.place) for name, entry in roles.settings.items()),
        constants={name: float(value) for name, value in builder.values.items() if value.is_number},
        options=dict(draft.options),
        title=draft.title,
    )
    _refuse_undefined(builder, orders)
    if relations.mechanics:
        system = relations.mechanics.completed(system)
    if roles.is_complex:
        form = RealForm(system, builder.quantities)
        system = form.system()
        definitions = list(form.statements(definitions))
    system = with_tables(builder, draft, system, definitions)
    _refuse_undefined(builder, orders)
    unused = [] if draft.is_imported else shown.unused_definitions(builder, system, lone)
    return _with_lags_and_notes(builder, replace(system, notes=(*system.notes, *unused)))


def _inputs(draft: Draft, roles: Roles, orders: dict[str, int], span: tuple[float, float]) -> tuple[Input, ...]:
    others = {*roles.declared, *orders} - {roles.time}
    return tuple(
        read_input(name_of(entry.target), entry.table, roles.time, span, others, entry.place)
        for entry in draft.of(MeasuredInput)
    )


def _refuse_undefined(builder: Builder, variables: dict[str, int]) -> None:
    """Refuse the names that were taken for variables so far, but have no equation."""
    for name in builder.quantities.seen:
        if name not in variables:
            raise builder.undefined(name)


def _with_lags_and_notes(builder: Builder, system: System) -> System:
    """Add the lags that the finished statements hold, and a note on each parameter that they do not."""
    listed = (*system.equations, *system.invariants, *system.outputs, *system.histories, *system.settable)
    expressions = [statement.expression for statement in listed]
    expressions += [condition.expression for condition in system.conditions]
    expressions += [sample.expression for condition in system.conditions for sample in condition.samples]
    all_series = [series for experiment in system.experiments for series in experiment.series]
    expressions += {part for series in all_series for part in (series.expression, series.scale) if part is not None}
    plotted = [formula for curve in system.plots for formula in curve.formulas]
    expressions += [formula.expression for formula in plotted]
    expressions += [sample.expression for formula in (*system.values, *plotted) for sample in formula.samples]
    for jump in system.events:
        parts = (jump.at, jump.every, jump.trigger, *jump.changes.values())
        expressions += [part for part in parts if part is not None]
    expressions += [end for end in system.ends or () if not end.is_number]
    quantities = builder.quantities
    used = {symbol for expression in expressions for symbol in quantities.behind(expression)}
    memories = tuple(term for symbol, term in quantities.memories.items() if symbol in used)
    lags = tuple(lag for symbol, lag in quantities.lags.items() if symbol in used)
    histories = {history.name for history in system.histories}
    orders = dict(zip(system.variables, system.orders, strict=True))
    for lag in lags:
        check_lag(lag, histories, orders)
        used |= lag.delay.free_symbols
    idle = [
        f"No equation or condition uses '{p.name}'." for p in system.unknowns + system.varied if p.symbol not in used
    ]
    if "tol" in system.constants:
        idle.append("'tol' is read as a constant. For the tolerance, write 'set: tol = ...'.")
    return replace(system, lags=lags, memories=memories, notes=(*system.notes, *idle))
