"""Writes what was read from tables as columns again, with only what is in use. Reading those gives the same."""

import numpy as np

from symode.data.censoring import censored_cells
from symode.data.observations import NOISE_SUFFIX
from symode.data.schedules import Schedule
from symode.data.sheet import Cells
from symode.system.records import Experiment, Series, System


def setting_columns(system: System, experiments: list[Experiment]) -> dict[str, Cells]:
    """Return the columns of the settings, with a row for each entry of `experiments`."""
    columns: dict[str, Cells] = {}
    for setting in system.settings:
        values = [experiment.settings[setting.symbol] for experiment in experiments]
        columns[setting.name] = list(map(setting.text, values)) if setting.labels else np.array(values)
    return columns


def observation_columns(system: System) -> list[dict[str, Cells]]:
    """Return one table for each observed quantity, with the rows of all experiments; or one that only lists them."""
    parts: dict[tuple[str, bool], list[tuple[Experiment, Series]]] = {}
    for experiment in system.experiments:
        for series in experiment.series:
            parts.setdefault((series.name, series.noise is None), []).append((experiment, series))
    if system.experiments and not parts:
        times = np.full(len(system.experiments), system.span[0])
        return [{system.time.name: times, **setting_columns(system, list(system.experiments))}]

    tables = []
    for (name, _), part in parts.items():
        all_series = [series for _, series in part]
        values = np.concatenate([series.values for series in all_series])
        sides = np.concatenate([0 * own.values if own.censoring is None else own.censoring for own in all_series])
        columns: dict[str, Cells] = {system.time.name: np.concatenate([series.times for series in all_series])}
        columns[name] = censored_cells(values, sides) if sides.any() else values
        if scales := [series.noise for series in all_series if series.noise is not None]:
            columns[name + NOISE_SUFFIX] = np.concatenate(scales)
        tables.append(columns | setting_columns(system, [own for own, series in part for _ in series.times]))
    return tables


def schedule_columns(schedule: Schedule, system: System) -> dict[str, Cells]:
    """Return the table of an event."""
    return {system.time.name: schedule.times, **schedule.values, **schedule.columns.labels}
