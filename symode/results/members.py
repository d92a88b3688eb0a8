"""Choosing among the members of a family, or the experiments of a fit, by the values of their constants."""

import difflib
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symode.data.labels import label_values
from symode.errors import ProblemError, listing
from symode.results.arguments import ROUNDING, numbers, within
from symode.system.records import Array, Parameter, System

# Members shown along each varied constant when the user names none, by the number of such constants.
_GRID = {1: 9, 2: 4}
_COARSE_GRID = 3
_MOST_NAMED = 12
# A positive range whose ends differ by this factor is shown on a logarithmic axis.
_DECADES = 100.0
# Rows by columns: 400 MB in memory, and about a gigabyte as text.
_MOST_CELLS = 50_000_000


def choosers(system: System) -> tuple[Parameter, ...]:
    """List the constants that choose a member: a family's varied ones, or those that tell experiments apart."""
    return system.varied + system.settings


def is_logarithmic(low: float, high: float) -> bool:
    """Say whether values of a constant over this range are best spaced, and drawn, by their logarithms."""
    return bool(0 < _DECADES * low <= high)


def check_table_size(system: System, members: int, times: int) -> None:
    """Refuse a table of so many members and times if it is past the limit of cells."""
    rows = members * times
    columns = 1 + len(system.variables) + len(system.outputs) + len(choosers(system))
    if rows * columns > _MOST_CELLS:
        raise ProblemError(
            f"a table of {rows:,} rows and {columns:,} columns is past the limit of {_MOST_CELLS:,} cells. "
            "Ask for fewer times or members."
        )


def _setting_values(system: System, name: str, values: Any) -> Array:
    """Convert the values that are asked of a setting, which for a label may be text."""
    labels = next((setting.labels for setting in system.settings if setting.name == name), ())
    if not labels or np.asarray(values).dtype.kind not in "UO":
        return numbers(values, name)
    texts = [str(value) for value in np.ravel(values)]
    found = label_values(texts, labels)
    if np.isnan(found).any():
        text = texts[np.isnan(found).argmax()]
        raise ProblemError(f"no experiment has {name} = {text:.40}. The data have {listing(labels)}.")
    return found.reshape(np.shape(values))


def _experiments(system: System, constants: Mapping[Any, Any] | None) -> Array:
    """Select the experiments (experiments, settings) that have the values in `constants`, in their order."""
    names = [setting.name for setting in system.settings]
    rows = np.array([[experiment.settings[s.symbol] for s in system.settings] for experiment in system.experiments])
    for key, values in (constants or {}).items():
        if (name := str(key)) not in names:
            raise ProblemError(f"'{name}' does not choose among the experiments; {', '.join(names)} does.")
        known = rows[:, names.index(name)]
        groups = []
        for value in _setting_values(system, name, values).ravel():
            groups.append(rows[np.isclose(known, value, ROUNDING, 0.0)])
            if not len(groups[-1]):
                listed = ", ".join(map(system.settings[names.index(name)].text, np.unique(known)[:_MOST_NAMED]))
                raise ProblemError(f"no experiment has {name} = {value:.15g}. The data have {listed}.")
        rows = np.concatenate([rows[:0], *groups])
    return rows


def _experiment(system: System, constants: Mapping[Any, Any]) -> Array:
    """Return the settings (settings,) of the one experiment that has these values."""
    rows = _experiments(system, constants)
    if len(rows) > 1:
        example = ", ".join(
            f"'{s.name}': {repr(s.text(value)) if s.labels else s.text(value)}"
            for s, value in zip(system.settings, rows[0], strict=True)
        )
        raise ProblemError(f"this solution has several experiments: choose one, as with constants={{{example}}}.")
    return np.asarray(rows[0])


def _broadcast(arrays: Mapping[str, Array]) -> Array:
    """Broadcast the constants together, and stack them along a last axis."""
    try:
        return np.stack(np.broadcast_arrays(*arrays.values()), axis=-1) if arrays else np.zeros(0)
    except ValueError:
        shapes = ", ".join(f"{name} {values.shape}" for name, values in arrays.items())
        raise ProblemError(f"the shapes of the constants do not broadcast together: {shapes}.") from None


def _chosen(system: System, constants: Mapping[Any, Any] | None) -> dict[str, Array]:
    """Check that the constants are varied ones within their ranges, and return them as arrays by name."""
    varied = {parameter.name: parameter for parameter in system.varied}
    chosen = {}
    for key, values in (constants or {}).items():
        name = str(key)
        if name not in varied:
            close = difflib.get_close_matches(name, varied, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Solve again with a line 'vary: {name} in [a, b]'."
            raise ProblemError(f"'{name}' is not a varied constant of this solution. {hint}")
        chosen[name] = within(values, (varied[name].low, varied[name].high), name, "range")
    return chosen


def members(system: System, constants: Mapping[Any, Any] | None) -> Array:
    """Return the members that `constants` names, broadcast together as (..., choosers)."""
    if system.settings:
        given = {str(key): _setting_values(system, str(key), values) for key, values in (constants or {}).items()}
        asked = _broadcast(given)
        rows = [_experiment(system, dict(zip(given, asked[at], strict=True))) for at in np.ndindex(asked.shape[:-1])]
        return np.reshape(rows, (*asked.shape[:-1], len(system.settings)))
    chosen = _chosen(system, constants)
    if missing := [parameter.name for parameter in system.varied if parameter.name not in chosen]:
        example = ", ".join(f"'{name}': ..." for name in missing)
        raise ProblemError(f"this solution is a family: choose a member with constants={{{example}}}.")
    return _broadcast({parameter.name: chosen[parameter.name] for parameter in system.varied})


def member_grid(system: System, constants: Mapping[Any, Any] | None, times: int = 1) -> Array:
    """Combine the values given with a few over the range of each other constant, as (members, varied).

    Of a fit, select the experiments that have the values given. Refuses a table at so many `times` if too large.
    """
    if system.settings:
        rows = _experiments(system, constants)
        check_table_size(system, len(rows), times)
        return rows
    chosen = _chosen(system, constants)
    count = _GRID.get(len(system.varied) - len(chosen), _COARSE_GRID)

    def axis(parameter: Parameter) -> Array:
        spaced = np.geomspace if is_logarithmic(parameter.low, parameter.high) else np.linspace
        return chosen.get(parameter.name, spaced(parameter.low, parameter.high, count)).ravel()

    axes = list(map(axis, system.varied))
    size = math.prod(map(len, axes))
    check_table_size(system, size, times)
    return np.array(list(itertools.product(*axes))).reshape(size, len(axes))
