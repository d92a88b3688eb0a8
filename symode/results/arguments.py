"""Checks on where a solution is asked for: times within its span, members within its box."""

import difflib
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symode.errors import ProblemError
from symode.problem.system import Array, Parameter, System

# An end that was computed, such as 3 * 0.1, may miss the interval by a few units of rounding.
_ROUNDING = 16 * np.finfo(float).eps
# Members shown along each varied constant when the user names none, by the number of such constants.
_GRID = {1: 9, 2: 4}
_COARSE_GRID = 3
# Rows by columns: 400 MB in memory, and about a gigabyte as text.
_MOST_CELLS = 50_000_000


def check_table_size(system: System, members: int, times: int) -> None:
    rows, columns = members * times, 1 + len(system.variables) + len(system.outputs) + len(system.varied)
    if rows * columns > _MOST_CELLS:
        raise ProblemError(
            f"a table of {rows:,} rows and {columns:,} columns is past the limit of {_MOST_CELLS:,} cells. "
            "Ask for fewer times or members."
        )


def numbers(values: Any, name: str) -> Array:
    try:
        array = np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)
        if array.dtype.kind != "c":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ProblemError(f"{name} must be a real number or an array of them, not {values!r:.60}.")


def inside(values: Array, interval: tuple[float, float]) -> NDArray[np.bool_]:
    """Which of the values lie in the interval, up to rounding."""
    low, high = interval
    slack = _ROUNDING * max(abs(low), abs(high))
    return (values >= low - slack) & (values <= high + slack)


def within(values: Any, interval: tuple[float, float], name: str, called: str = "span") -> Array:
    """The values as an array; asking outside the interval is an error, never an extrapolation."""
    array = numbers(values, name)
    if (outside := array[~inside(array, interval)]).size:
        low, high = interval
        raise ProblemError(
            f"{name} = {outside[0]:.15g} is outside the {called} [{low:.15g}, {high:.15g}] of the solution."
        )
    return np.clip(array, *interval)


def _chosen(system: System, constants: Mapping[Any, Any] | None) -> dict[str, Array]:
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
    """The members that `constants` names, broadcast together: (..., varied)."""
    chosen = _chosen(system, constants)
    if missing := [parameter.name for parameter in system.varied if parameter.name not in chosen]:
        example = ", ".join(f"'{name}': ..." for name in missing)
        raise ProblemError(f"this solution is a family: choose a member with constants={{{example}}}.")
    if not chosen:
        return np.zeros(0)
    try:
        return np.stack(np.broadcast_arrays(*(chosen[parameter.name] for parameter in system.varied)), axis=-1)
    except ValueError:
        shapes = ", ".join(f"{name} {values.shape}" for name, values in chosen.items())
        raise ProblemError(f"the shapes of the constants do not broadcast together: {shapes}.") from None


def member_grid(system: System, constants: Mapping[Any, Any] | None, times: int = 1) -> Array:
    """(members, varied): every combination of the values given, and of evenly spaced ones for the other constants.

    It is refused if a table of them at so many `times` would be too large.
    """
    chosen = _chosen(system, constants)
    count = _GRID.get(len(system.varied) - len(chosen), _COARSE_GRID)

    def axis(parameter: Parameter) -> Array:
        return chosen.get(parameter.name, np.linspace(parameter.low, parameter.high, count)).ravel()

    axes = list(map(axis, system.varied))
    size = math.prod(map(len, axes))
    check_table_size(system, size, times)
    return np.array(list(itertools.product(*axes))).reshape(size, len(axes))
