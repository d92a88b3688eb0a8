"""Turns tables into the experiments and measured inputs of a system."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from symode.data.columns import Columns, read_columns
from symode.data.headers import suggests_time
from symode.data.tables import Table
from symode.errors import Place, ProblemError, listing
from symode.system.records import Array, Experiment, Input, Series, Statement, System, jet
from symode.system.times import number_text, snap, span_text

NOISE_SUFFIX = "_sd"
# Every note that names a table or its headers starts so. Saved models leave those notes out.
TABLE_NOTE = "Columns of "


def read_experiments(
    tables: Sequence[Table], system: System, definitions: Sequence[Statement]
) -> tuple[tuple[Experiment, ...], tuple[str, ...]]:
    """Return the experiments in all tables, sorted by their settings, and notes on how the columns were read."""
    if not tables:
        return (), ()
    observable: dict[str, sp.Expr] = {}
    for variable, order in zip(system.variables, system.orders, strict=True):
        observable |= {jet(variable, k).name: jet(variable, k) for k in range(order + 1)}
    observable |= {definition.name: definition.expression for definition in definitions}
    by = [setting.name for setting in system.settings]
    sought = {*observable, *(name + NOISE_SUFFIX for name in observable), *by}
    others = {*system.constants, *(p.name for p in system.parameters), *(u.symbol.name for u in system.inputs)}
    groups: dict[tuple[float, ...], list[Series]] = {}
    notes: list[str] = []
    for table in tables:
        columns = read_columns(table, system.time.name, sought, others, system.span)
        names = _observed_names(columns, observable, by)
        for setting, series in _series(columns, {name: observable[name] for name in names}, by, system.span):
            groups.setdefault(setting, []).append(series)
        used = {*names, *(name + NOISE_SUFFIX for name in names), *by}
        notes += _notes(table, columns, used, system.time.name)
    symbols = [setting.symbol for setting in system.settings]
    experiments = (Experiment(tuple(groups[key]), dict(zip(symbols, key, strict=True))) for key in sorted(groups))
    return tuple(experiments), tuple(notes)


def _notes(table: Table, columns: Columns, used: Collection[str], time: str) -> Iterator[str]:
    unused = columns.unused + [name for name in columns.values if name not in used]
    if unused:
        yield f"{TABLE_NOTE}{table.name} that are not used: {listing(unused, most=40)}."
    if not columns.time_is_named and (unused or not suggests_time(columns.time_header)):
        yield f"{TABLE_NOTE}{table.name}: {columns.time_header} is read as {time}."


def _observed_names(columns: Columns, observable: Mapping[str, sp.Expr], by: Sequence[str]) -> list[str]:
    """Return the observable names whose columns hold at least one number."""
    place = columns.sheet.header_place
    for name in by:
        if name not in columns.values:
            raise ProblemError(f"the data are grouped by {name}, but no column has that name.", place)
    matched = [name for name in columns.values if name in observable]
    if not matched:
        raise ProblemError(
            f"no column of the data ({listing(columns.unused or columns.sheet.header)}) names a variable or a "
            f"definition. Name it as one of {listing(observable)}.",
            place,
        )
    names = [name for name in matched if not np.isnan(columns.values[name]).all()]
    if not names:
        raise ProblemError(f"the data hold no observation of {listing(matched)}.", place)
    return names


def _series(
    columns: Columns, observed: Mapping[str, sp.Expr], by: Sequence[str], span: tuple[float, float]
) -> Iterator[tuple[tuple[float, ...], Series]]:
    """Yield each column's observations, split by the values of the `by` constants, and with those values."""
    filled = {name: ~np.isnan(columns.values[name]) for name in observed}
    in_use = np.logical_or.reduce(list(filled.values()))
    times = _times(columns, in_use, span)
    outside = in_use & ((times < span[0]) | (times > span[1]))
    columns.refuse(
        outside,
        f"this row of the data, at {columns.time_header} = {number_text(times[np.argmax(outside)])}, is outside the "
        f"span {span_text(span)}. Widen the span, or remove the row.",
    )
    for name in by:
        columns.refuse(in_use & np.isnan(columns.values[name]), f"this row has no value of {name}. Fill in every row.")
    settings = np.array([columns.values[name] for name in by]).reshape(len(by), len(times))
    order = np.lexsort([times, *settings])
    for name, expression in observed.items():
        values = columns.values[name]
        noise = columns.values.get(name + NOISE_SUFFIX)
        if noise is not None:
            message = f"{name}{NOISE_SUFFIX} must be positive wherever {name} is observed."
            columns.refuse(filled[name] & ~(noise > 0), message)
        rows = order[filled[name][order]]
        setting_changes = np.diff(settings[:, rows]).any(axis=0)
        for group in np.split(rows, 1 + np.flatnonzero(setting_changes)):
            known_noise = None if noise is None else _frozen(noise[group])
            series = Series(name, expression, _frozen(times[group]), _frozen(values[group]), known_noise)
            yield tuple(settings[:, group[0]].tolist()), series


def read_input(
    name: str, table: Table, time: str, span: tuple[float, float], others: Collection[str], place: Place
) -> Input:
    """Read the measured input `name`, which is declared at `place`. `others` are the problem's other names."""
    columns = read_columns(table, time, {name}, others)
    if name not in columns.values or np.isnan(columns.values[name]).all():
        message = f"the measured input needs numbers in a column '{name}'; there are {listing(columns.sheet.header)}."
        raise ProblemError(message, columns.sheet.header_place)
    filled = ~np.isnan(columns.values[name])
    measured = columns.values[name][filled]
    times, first, which = np.unique(_times(columns, filled, span)[filled], return_index=True, return_inverse=True)
    values = measured[first]
    conflict = np.zeros_like(filled)
    conflict[filled] = values[which] != measured
    columns.refuse(conflict, f"this row gives '{name}' a second value at one time. For a jump, move it a little.")
    if times[0] > span[0] or times[-1] < span[1]:
        raise ProblemError(
            f"the measured input '{name}' covers {span_text((times[0], times[-1]))}, not the whole span "
            f"{span_text(span)}. Add rows, or shorten the span.",
            place,
        )
    return Input(sp.Symbol(name, real=True), _frozen(times), _frozen(values), place)


def _times(columns: Columns, in_use: NDArray[np.bool_], span: tuple[float, float]) -> Array:
    columns.refuse(in_use & np.isnan(columns.times), f"this row has no value of {columns.time_header}.")
    return snap(columns.times, span)


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
