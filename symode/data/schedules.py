"""Turns a table of doses, or of any events at known times, into the events of a system."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from symode.data.columns import Columns, read_columns
from symode.data.labels import label_texts, label_values
from symode.data.observations import TABLE_NOTE
from symode.data.tables import Table
from symode.errors import ProblemError, listing
from symode.system import limits
from symode.system.records import Array, Event, Parameter, System
from symode.system.times import number_text, snap


@dataclass(frozen=True, eq=False)
class Schedule:
    """The rows of a table of events, in its own order. Each array has the shape (rows,)."""

    columns: Columns
    name: str
    times: Array
    # The columns that the event's changes use, and those that choose an experiment.
    values: dict[str, Array]
    keys: dict[Parameter, Array]


def read_schedule(table: Table, system: System, names: Collection[str], others: Collection[str]) -> Schedule:
    """Read the times, those of the `names` that are columns, and the columns of the system's settings."""
    settings = {setting.name: setting for setting in system.settings}
    # Where a setting is a name on the right side, its column gives values and chooses nothing.
    keys = settings.keys() - set(names)
    columns = read_columns(table, system.time.name, {*names, *keys}, others, labels=keys)
    if not len(columns.times):
        raise ProblemError("the table of events has no rows.", columns.sheet.header_place)
    for name in sorted(keys - columns.labels.keys()):
        _refuse_misnamed_key(columns, settings[name], system)
    times = snap(columns.times, system.span)
    columns.refuse(np.isnan(times), f"this row has no value of {columns.time_header}.")
    start = number_text(system.span[0])
    columns.refuse(times < system.span[0], f"this event is before the span, which starts at {start}. Start it earlier.")
    for name, values in columns.values.items():
        columns.refuse(np.isnan(values), f"this row has no value of {name}. Fill in every row.")
    for name, texts in columns.labels.items():
        columns.refuse(np.array(texts) == "", f"this row has no value of {name}. Fill in every row.")
        columns.refuse_lookalikes(name, settings[name].labels)
    found = {settings[name]: label_values(texts, settings[name].labels) for name, texts in columns.labels.items()}
    return Schedule(columns, table.name, times, columns.values, found)


def _refuse_misnamed_key(columns: Columns, setting: Parameter, system: System) -> None:
    """Refuse an unused column that lists the values of a `setting`, since every experiment would get all the rows."""
    values = {experiment.settings[setting.symbol] for experiment in system.experiments}
    if len(values) < 2:
        return
    for header, cells in zip(columns.sheet.header, columns.sheet.columns, strict=True):
        if header in columns.unused and values <= set(label_values(label_texts(cells), setting.labels).tolist()):
            raise ProblemError(
                f"the column '{header}' holds the values of {setting.name}. Name it {setting.name} to give each "
                "experiment its own rows, or remove it to give all rows to all.",
                columns.sheet.header_place,
            )


def with_schedule(system: System, schedule: Schedule, event: Event, symbols: Mapping[str, sp.Symbol]) -> System:
    """Add a copy of `event` for each row, with the row's values for the `symbols` of its columns.

    Where experiments have rows of their own, one event serves the first row of each, another the second, and so on.
    What differs among the experiments is then one of the system's `tabled` parameters.
    """
    rows = _rows_by_experiment(system, schedule)
    _refuse_strays(system, schedule, rows)
    most = max(map(len, rows))
    if most > limits.EVENT_ROWS:
        message = f"this table is past the limit of {limits.EVENT_ROWS:,} events for one experiment."
        raise ProblemError(message, event.place)
    tabled: dict[Parameter, list[float]] = {}

    def entry(name: str, position: int, column: Array, spare: float) -> sp.Expr:
        values = [float(column[own[position]]) if position < len(own) else spare for own in rows]
        if len(set(values)) == 1:
            return sp.Float(values[0], 17)
        symbol = sp.Symbol(f"{name} of row {position + 1}" + " " * len(system.tabled), real=True)
        tabled[Parameter(symbol, event.place)] = values
        return symbol

    # An experiment with fewer rows has its further events after the span.
    never = 2 * system.span[1] - system.span[0]
    events = []
    for position in range(most):
        row = {symbols[name]: entry(name, position, column, column[0]) for name, column in schedule.values.items()}
        changes = {target: value.xreplace(row) for target, value in event.changes.items()}
        events.append(replace(event, at=entry("time", position, schedule.times, never), changes=changes))
    experiments = tuple(
        replace(own, tabled=(*own.tabled, *(values[index] for values in tabled.values())))
        for index, own in enumerate(system.experiments)
    )
    return replace(
        system,
        events=(*system.events, *events),
        tabled=(*system.tabled, *tabled),
        experiments=experiments,
        notes=(*system.notes, *_notes(system, schedule, rows)),
    )


def _rows_by_experiment(system: System, schedule: Schedule) -> list[list[int]]:
    """List the rows of each experiment; or, if no column chooses one, all rows once."""
    if not schedule.keys:
        return [list(range(len(schedule.times)))]
    rows: dict[tuple[float, ...], list[int]] = {}
    for row, key in enumerate(zip(*(column.tolist() for column in schedule.keys.values()), strict=True)):
        rows.setdefault(key, []).append(row)
    return [rows.get(tuple(own.settings[key.symbol] for key in schedule.keys), []) for own in system.experiments]


def _refuse_strays(system: System, schedule: Schedule, rows: list[list[int]]) -> None:
    """Refuse rows of no experiment beside observed experiments with no row, since a label may be misspelt."""
    if not schedule.keys:
        return
    without = [own for own, found in zip(system.experiments, rows, strict=True) if own.series and not found]
    if without:
        is_stray = np.ones(len(schedule.times), dtype=bool)
        is_stray[[row for own in rows for row in own]] = False
        schedule.columns.refuse(
            is_stray,
            f"this row belongs to no experiment in the data, and {listing(map(system.describe, without))} has no row. "
            "Spell the label as the data do, or remove the row.",
        )


def _notes(system: System, schedule: Schedule, rows: list[list[int]]) -> list[str]:
    notes = []
    if unused := schedule.columns.unused:
        notes.append(f"{TABLE_NOTE}{schedule.name} that are not used: {listing(unused, most=40)}.")
    if not schedule.columns.time_is_named:
        notes.append(f"{TABLE_NOTE}{schedule.name}: {schedule.columns.time_header} is read as {system.time}.")
    if schedule.keys:
        without = [system.describe(own) for own, found in zip(system.experiments, rows, strict=True) if not found]
        if without:
            notes.append(f"The table of events has no row for {listing(without)}.")
        left = len(schedule.times) - len({row for own in rows for row in own})
        if left and any(experiment.series for experiment in system.experiments):
            notes.append(f"{left} row(s) of the table of events belong to no experiment in the data.")
    return notes
