"""The files that a command is asked to write, and the times of its table."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from symode.errors import ProblemError, refuse_gradient
from symode.options import FIELDS
from symode.results.arguments import inside, within
from symode.results.files import FilePath, check_writable, replacing
from symode.results.plotting.formats import plot_format
from symode.system.records import Array, System

if TYPE_CHECKING:
    import pandas as pd

    from symode.results.curve import Curve
    from symode.results.solution import Solution

# The words for times that only the solution knows: where it ends, and where events fire.
END = "end"
EVENTS = "events"
DEFAULT_POINTS = 1001
_MOST_POINTS = 10_000_000


def read_values(values: Any, name: str, other_forms: str = "") -> Array:
    """Read numbers (n,) from a sequence, or from text such as `0.1,0.5` or `first:last:count`."""
    refuse_gradient(values, name)
    try:
        array = np.array(FIELDS["samples"].metadata["read"](values if isinstance(values, str) else np.ravel(values)))
    except ValueError:
        array = np.zeros(0)
    if not array.size:
        raise ProblemError(
            f"{name} must be numbers such as 0.1,0.5, or first:last:count{other_forms}, not {values!r:.60}."
        )
    return array


def named_times(at: Any) -> str | None:
    """Return `END` or `EVENTS`, if `at` is one of those words."""
    word = at.strip().lower() if isinstance(at, str) else None
    return word if word in (END, EVENTS) else None


def table_times(span: tuple[float, float], time: str, at: Any = None, points: int | None = None) -> Array:
    """Return the times `at`, or `points` evenly spaced ones: (n,). The span alone gives no times of events."""
    if at is not None and points is not None:
        raise ProblemError("give either 'at' or 'points', not both.")
    if word := named_times(at):
        return np.array([span[1]] if word == END else [])
    if at is not None:
        return within(read_values(at, "'at'", f", '{END}' or '{EVENTS}'"), span, time)
    points = DEFAULT_POINTS if points is None else points
    if not isinstance(points, int | np.integer) or not 2 <= points <= _MOST_POINTS:
        raise ProblemError(f"'points' must be a whole number from 2 to {_MOST_POINTS:,}, not {points!r:.60}.")
    return np.linspace(*span, points if span[0] < span[1] else 1)


def planned_times(system: System, at: Any, points: int | None) -> Array:
    """Check `at` and `points` before a solve. Where only the solution knows its span, just their count is final."""
    span = system.span
    if not system.has_fixed_span and (at is None or named_times(at)):
        span = 0.0, 1.0
    elif system.ends is not None:
        span = -np.inf, np.inf
    return table_times(span, str(system.time), at, points)


def curve_times(curve: "Curve", at: Any, points: int | None) -> Array:
    """Return the `table_times` of a curve. Evenly spaced ones cover the part of an infinite span that is shown."""
    return table_times(curve.shown if at is None else curve.span, str(curve.system.time), at, points)


def reached_times(curve: "Curve", at: Any, points: int | None) -> Array | str:
    """Return the `at` of a table for a solution that may have stopped short: the times beyond it are left out."""
    if word := named_times(at):
        return word
    if at is None:
        return curve_times(curve, None, points)
    times = read_values(at, "'at'")
    return times[inside(times, curve.span)]


def write_table(table: "pd.DataFrame", path: FilePath, inputs: Iterable[Path]) -> None:
    """Write CSV, with the digits that read back as the same floats."""
    with replacing(path, inputs) as file:
        table.to_csv(file, index=False, lineterminator="\n")


@dataclass(frozen=True)
class Outputs:
    """Where the table, the plot and the model go, if anywhere."""

    out: FilePath | None = None
    plot: FilePath | None = None
    save: FilePath | None = None
    # After a fit: the corner plot, and whether the table has bands.
    corner: FilePath | None = None
    bands: bool = False

    def check(self, inputs: Iterable[Path]) -> None:
        """Find now whatever would keep a result from being written."""
        paths = [path for path in (self.out, self.plot, self.save, self.corner) if path is not None]
        for path in paths:
            check_writable(path, inputs)
        if len({os.path.realpath(os.path.expanduser(path)) for path in paths}) < len(paths):
            raise ProblemError("two outputs have the same path, and one would replace the other. Give each its own.")
        for picture in filter(None, (self.plot, self.corner)):
            plot_format(picture)

    def write(self, solution: "Solution", times: Array | str, constants: Mapping[str, Any] | None = None) -> None:
        if self.save is not None:
            solution.save(self.save)
        if self.out is not None:
            write_table(solution.table(times, constants=constants, bands=self.bands), self.out, solution.inputs)
        if self.plot is not None:
            solution.plot(self.plot, constants=constants)
        if self.corner is not None:
            solution.corner(self.corner)
