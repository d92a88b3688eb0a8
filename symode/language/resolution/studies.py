"""Joins a resolved system with its tables: the experiments with their noise, and the events that tables list."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import sympy as sp

from symode.data.observations import observable_names, with_experiments
from symode.data.schedules import Schedule, read_schedule, with_schedule
from symode.errors import ProblemError, listing
from symode.language.resolution.builder import Builder
from symode.language.resolution.events import tabled_event
from symode.language.resolution.statistics import stated_noise, with_priors
from symode.language.syntax.expressions import Name, name_of, walk
from symode.language.syntax.statements import Distributed, Draft, Observations, TimedEvent, expressions_of
from symode.system import limits
from symode.system.records import Statement, System


def with_tables(builder: Builder, draft: Draft, system: System, definitions: Sequence[Statement]) -> System:
    """Read the data and the tables of events. `definitions` are those that vary in time."""
    observable = observable_names(system, [*definitions, *_observed_constants(builder, draft)])
    noise = stated_noise(builder, draft, observable)
    system = replace(system, unknowns=with_priors(builder, draft, system.unknowns))
    if entries := draft.of(Observations):
        tables = [entry.table for entry in entries]
        system = with_experiments(system, tables, observable, noise, label_names(draft), entries[0].observes)
        _check_copies(system)
    orders = dict(zip(system.variables, system.orders, strict=True))
    for entry in draft.of(TimedEvent):
        if entry.table is not None:
            schedule = schedule_of(entry, system)
            symbols = {name: sp.Dummy(name, real=True) for name in schedule.values}
            system = with_schedule(system, schedule, tabled_event(builder, entry, orders, symbols), symbols)
    # Events that coincide fire in the order of the file.
    positions = {entry.place: index for index, entry in enumerate(draft.entries)}
    return replace(system, events=tuple(sorted(system.events, key=lambda event: positions.get(event.place, 0))))


def _observed_constants(builder: Builder, draft: Draft) -> Iterator[Statement]:
    """Yield the definitions that do not vary, but whose noise is stated. Data can observe those too."""
    for entry in draft.of(Distributed):
        name = name_of(entry.target)
        value = builder.values.get(name)
        if entry.kind != "noise" or name not in builder.roles.definitions or value is None:
            continue
        if not builder.varies(value) and not builder.quantities.samples_in(value):
            yield Statement(value, entry.place, name)


def label_names(draft: Draft) -> set[str]:
    """Return the names after `by` that no formula holds. They only tell experiments apart, and may be text."""
    names = {name_of(node) for entry in draft.of(Observations) for node in entry.by}
    others = (entry for entry in draft.entries if not isinstance(entry, Observations)) if names else ()
    return names - {name_of(node) for entry in others for node in walk(*expressions_of(entry))}


def _check_copies(system: System) -> None:
    """Refuse `per` of what is no setting, and more copies of unknowns than a fit can take."""
    settings = {setting.name: setting.symbol for setting in system.settings}
    count = 0
    for unknown in system.unknowns:
        if missing := [name for name in unknown.per if name not in settings]:
            message = f"'per' takes a column that tells experiments apart. Write 'data: FILE by {listing(missing)}'."
            raise ProblemError(message, unknown.place)
        count += len({tuple(own.settings[settings[name]] for name in unknown.per) for own in system.experiments})
        if unknown.per and count > limits.UNKNOWNS:
            raise ProblemError(
                f"with its copies, this is past the limit of {limits.UNKNOWNS:,} unknowns.", unknown.place
            )


def schedule_of(entry: TimedEvent, system: System) -> Schedule:
    """Read an event's table, whose columns are names on the right sides of its changes."""
    assert entry.table is not None
    nodes = walk(*(change.value for change in entry.changes))
    names = {node.name for node in nodes if isinstance(node, Name)} - {system.time.name, *system.variables}
    others = {*system.variables, *system.constants, *(parameter.name for parameter in system.parameters)}
    return read_schedule(entry.table, system, names, others)
