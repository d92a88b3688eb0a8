"""Turns tables into the experiments and measured inputs of a system."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from symode.data.columns import Columns, read_columns
from symode.data.headers import suggests_time
from symode.data.labels import label_values, text_labels
from symode.data.tables import Table
from symode.errors import Place, ProblemError, listing
from symode.system import distributions
from symode.system.records import Array, Experiment, Input, Series, Statement, System, jet
from symode.system.times import number_text, snap, span_text

NOISE_SUFFIX = "_sd"
# Every note that names a table or its headers starts so. Saved models leave those notes out.
TABLE_NOTE = "Columns of "


class StatedNoise(NamedTuple):
    """What a problem says of the noise in one column."""

    distribution: str
    scale: sp.Expr | None
    place: Place


def observable_names(system: System, definitions: Sequence[Statement]) -> dict[str, sp.Expr]:
    """Return what a column of data can be called, and the expression that it then observes."""
    observable: dict[str, sp.Expr] = {}
    for variable, order in zip(system.variables, system.orders, strict=True):
        observable |= {jet(variable, k).name: jet(variable, k) for k in range(order + 1)}
    observable |= {definition.name: definition.expression for definition in definitions}
    scales = {name + NOISE_SUFFIX for name in observable} - set(system.variables)
    return {name: expression for name, expression in observable.items() if name not in scales}


def with_experiments(
    system: System,
    tables: Sequence[Table],
    observable: Mapping[str, sp.Expr],
    noise: Mapping[str, StatedNoise],
    labels: Collection[str],
    observes: bool,
) -> System:
    """Add the experiments in all tables, sorted by their settings, and notes on how the columns were read.

    The settings that are `labels` may be text. Unless the tables `observes`, they only list the experiments.
    """
    by = [setting.name for setting in system.settings]
    sought = {*observable, *(name + NOISE_SUFFIX for name in observable), *by}
    others = {*system.constants, *(p.name for p in system.parameters), *(u.symbol.name for u in system.inputs)}
    time = system.time.name
    read = [read_columns(own, time, sought, others, system.span, labels=labels, observed=observable) for own in tables]
    texts = {name: _labels(read, name) for name in by}

    groups: dict[tuple[float, ...], list[Series]] = {}
    notes: list[str] = []
    for table, columns in zip(tables, read, strict=True):
        columns.values.update({name: label_values(cells, texts[name]) for name, cells in columns.labels.items()})
        if not observes:
            groups |= {tuple(columns.values[name][row] for name in by): [] for row in range(len(columns.times))}
            continue
        names = _observed_names(columns, observable, by)
        for name in noise.keys() & names:
            _check_noise(columns, name, noise[name])
        for setting, series in _series(columns, {name: observable[name] for name in names}, by, system.span):
            if stated := noise.get(series.name):
                series = replace(series, distribution=stated.distribution, scale=stated.scale)
            groups.setdefault(setting, []).append(series)
        used = {*names, *(name + NOISE_SUFFIX for name in names), *by}
        notes += _notes(table, columns, used, time)
    if observes and (unobserved := noise.keys() - {series.name for group in groups.values() for series in group}):
        notes.append(f"The noise of {listing(sorted(unobserved))} is stated, but the data do not observe that.")

    symbols = [setting.symbol for setting in system.settings]
    experiments = (Experiment(tuple(groups[key]), dict(zip(symbols, key, strict=True))) for key in sorted(groups))
    settings = (replace(setting, labels=texts[setting.name]) for setting in system.settings)
    return replace(system, experiments=tuple(experiments), settings=tuple(settings), notes=(*system.notes, *notes))


def _labels(tables: Sequence[Columns], name: str) -> tuple[str, ...]:
    """Collect the text labels in the column `name` of all tables."""
    known: list[str] = []
    for columns in tables:
        columns.refuse_lookalikes(name, known)
        known += set(columns.labels.get(name, ()))
    return text_labels(known)


def _check_noise(columns: Columns, name: str, noise: StatedNoise) -> None:
    """Refuse a column that cannot have its stated noise."""
    values = columns.values[name]
    is_censored = columns.censoring.get(name, np.zeros_like(values)) != 0
    distribution = noise.distribution
    has_no_use = noise.scale is not None or distribution in distributions.WITHOUT_SCALE
    if has_no_use and name + NOISE_SUFFIX in columns.values:
        message = f"the column {name}{NOISE_SUFFIX} gives the scale of the noise of {name}, and so does this. Keep one."
        raise ProblemError(message, noise.place)
    if distribution in distributions.LOGARITHMIC:
        hint = "For a value below a limit of detection, write that limit, as in <0.5."
        columns.refuse(values <= 0, f"with {distribution} noise, {name} must be positive. {hint}")
    if distribution in distributions.COUNTS:
        is_no_count = (values < 0) | ((values % 1 > 0) & ~is_censored)
        columns.refuse(is_no_count, f"with {distribution} noise, {name} must be a count: 0, 1, 2, ...")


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
        whole = Series(name, expression, times, values, noise, censoring=columns.censoring.get(name))
        rows = order[filled[name][order]]
        setting_changes = np.diff(settings[:, rows]).any(axis=0)
        for group in np.split(rows, 1 + np.flatnonzero(setting_changes)):
            yield tuple(settings[:, group[0]].tolist()), _frozen_series(whole.part(group))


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


def _frozen_series(series: Series) -> Series:
    for array in (series.times, series.values, series.noise, series.censoring):
        if array is not None:
            _frozen(array)
    return series


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
