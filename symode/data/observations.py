"""Tables to the experiments and measured inputs of a system."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sympy as sp

from symode.data.columns import Columns
from symode.errors import ProblemError
from symode.language.draft import Entry, listing
from symode.system.records import Array, Experiment, Input, Series, Statement, System, jet
from symode.system.times import number_text, snap, span_text

NOISE = "_sd"


def read_experiments(
    entries: Sequence[Entry], system: System, definitions: Sequence[Statement]
) -> tuple[tuple[Experiment, ...], tuple[str, ...]]:
    """The experiments of all `data:` statements, and notes on the columns that are not used."""
    pairs = zip(system.variables, system.orders, strict=True)
    observable = {jet(name, k).name: jet(name, k) for name, order in pairs for k in range(order + 1)}
    observable |= {definition.name: definition.expression for definition in definitions}
    by = [setting.name for setting in system.settings]
    sought = {*observable, *(name + NOISE for name in observable), *by}
    other = {*system.constants, *(p.name for p in system.parameters), *(u.symbol.name for u in system.inputs)}
    groups: dict[tuple[float, ...], list[Series]] = {}
    notes = []
    for entry in entries:
        assert entry.table is not None
        columns = Columns(entry.table, system.time.name, sought, other)
        names = _observed_names(columns, observable, by)
        for setting, series in _series(columns, {name: observable[name] for name in names}, by, system.span):
            groups.setdefault(setting, []).append(series)
        used = {*names, *(name + NOISE for name in names), *by}
        if unused := columns.unused + [name for name in columns.values if name not in used]:
            clock = "" if columns.time_is_named else f" Its first column, {columns.time_header}, is {system.time}."
            notes.append(f"Columns of {entry.table.name} that are not used: {listing(unused, most=40)}.{clock}")
    symbols = [setting.symbol for setting in system.settings]
    experiments = (Experiment(tuple(groups[key]), dict(zip(symbols, key, strict=True))) for key in sorted(groups))
    return tuple(experiments), tuple(notes)


def _observed_names(columns: Columns, observable: Mapping[str, sp.Expr], by: Sequence[str]) -> list[str]:
    header = columns.grid.place()
    for name in by:
        if name not in columns.values:
            raise ProblemError(f"the data are grouped by {name}, but no column has that name.", header)
    matched = [name for name in columns.values if name in observable]
    if not matched:
        raise ProblemError(
            f"no column of the data ({listing(columns.unused or columns.grid.header)}) names a variable or a "
            f"definition. Name it as one of {listing(observable)}.",
            header,
        )
    names = [name for name in matched if not np.isnan(columns.values[name]).all()]
    if not names:
        raise ProblemError(f"the data hold no observation of {listing(matched)}.", header)
    return names


def _series(
    columns: Columns, observed: Mapping[str, sp.Expr], by: Sequence[str], span: tuple[float, float]
) -> Iterator[tuple[tuple[float, ...], Series]]:
    """Each column's observations, split by the values of the `by` constants."""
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
        values, noise = columns.values[name], columns.values.get(name + NOISE)
        if noise is not None:
            columns.refuse(filled[name] & ~(noise > 0), f"{name}{NOISE} must be positive wherever {name} is observed.")
        rows = order[filled[name][order]]
        for group in np.split(rows, 1 + np.flatnonzero(np.diff(settings[:, rows]).any(axis=0))):
            known_noise = None if noise is None else _frozen(noise[group])
            series = Series(name, expression, _frozen(times[group]), _frozen(values[group]), known_noise)
            yield tuple(settings[:, group[0]].tolist()), series


def read_input(entry: Entry, time: str, span: tuple[float, float]) -> Input:
    assert entry.table is not None
    name = entry.nodes[0].name
    columns = Columns(entry.table, time, {name})
    if name not in columns.values or np.isnan(columns.values[name]).all():
        message = f"the measured input needs numbers in a column '{name}'; there are {listing(columns.grid.header)}."
        raise ProblemError(message, columns.grid.place())
    filled = ~np.isnan(columns.values[name])
    all_times = _times(columns, filled, span)
    times, first, which = np.unique(all_times[filled], return_index=True, return_inverse=True)
    values = columns.values[name][filled][first]
    conflict = np.zeros_like(filled)
    conflict[filled] = values[which] != columns.values[name][filled]
    columns.refuse(conflict, f"this row gives '{name}' a second value at one time. For a jump, move it a little.")
    if times[0] > span[0] or times[-1] < span[1]:
        raise ProblemError(
            f"the measured input '{name}' covers {span_text((times[0], times[-1]))}, not the whole span "
            f"{span_text(span)}. Add rows, or shorten the span.",
            entry.place,
        )
    return Input(sp.Symbol(name, real=True), _frozen(times), _frozen(values), entry.place)


def _times(columns: Columns, in_use: np.ndarray, span: tuple[float, float]) -> Array:
    columns.refuse(in_use & np.isnan(columns.times), f"this row has no value of {columns.time_header}.")
    return snap(columns.times, span)


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
