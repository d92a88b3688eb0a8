"""The firings of events: as entries of the report, which a saved model keeps, and as tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symode.compiler.export.description import event_heading
from symode.errors import ProblemError
from symode.results.arguments import inside
from symode.results.members import member_grid
from symode.system.records import System

if TYPE_CHECKING:
    import pandas as pd

    from symode.results.solution import Solution
    from symode.training.outcome import Firing


def event_entries(stated: System, firings: Sequence["Firing"], span: tuple[float, float]) -> dict[str, Any]:
    """Return the report's `events` and, if one of them ended the solution, `stopped_by`."""
    if not stated.events or stated.varied:
        return {}
    fired = {firing.event for firing in firings}
    headings = {index: event_heading(event, stated) for index, event in enumerate(stated.events) if index in fired}
    reached = inside(np.array([firing.time for firing in firings]), span)
    entries: dict[str, Any] = {"events": []}
    for firing, is_reached in zip(firings, reached, strict=True):
        if is_reached and firing.event in headings:
            experiment = {"experiment": firing.experiment} if stated.settings else {}
            entries["events"].append({"time": firing.time, "event": headings[firing.event], **experiment})
            if stated.events[firing.event].stop:
                entries.setdefault("stopped_by", headings[firing.event])
    return entries


def require_events(system: System) -> None:
    """Refuse a table at the times of events, where there can be none."""
    if not system.events:
        raise ProblemError("this problem has no event to take the times from. Add one, such as 'when x = 0: record'.")
    if system.varied:
        message = "a family does not list the events of its members. Use a sweep for that."
        raise ProblemError(message, system.varied[0].place)


def event_table(solution: "Solution", constants: Mapping[Any, Any] | None = None) -> "pd.DataFrame":
    """Tabulate each firing: its time, its event, and the other columns of `Solution.table`."""
    import pandas as pd

    system = solution.curve.system
    if system.varied:
        require_events(system)
    firings = solution.report.details.get("events")
    if firings is None and system.events:
        raise ProblemError("this model was saved without the times of its events. Solve and save it again.")

    tables = []
    names = [setting.name for setting in system.settings]
    for member in member_grid(system, constants).tolist():
        own = [firing for firing in firings or () if _settings(system, firing) == member]
        times = np.array([firing["time"] for firing in own])
        table = solution.table(times, constants=dict(zip(names, member, strict=True)))
        table.insert(0, str(system.time), table.pop(str(system.time)))
        headings = pd.Series([firing["event"] for firing in own], dtype=str)
        table.insert(1, "which event" if "event" in table else "event", headings)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def table_at_events(solution: "Solution", constants: Mapping[Any, Any] | None) -> "pd.DataFrame":
    """Return `Solution.table` with a row for each instant at which events fired."""
    system = solution.curve.system
    require_events(system)
    table = event_table(solution, constants)
    keys = [*(setting.name for setting in system.settings), str(system.time)]
    others = [name for name in table.columns[2:] if name not in keys]
    return table[[*keys, *others]].drop_duplicates(keys, ignore_index=True)


def _settings(system: System, firing: Mapping[str, Any]) -> list[float]:
    """Return the values of the `by` constants in the experiment that a firing belongs to."""
    return [system.experiments[firing["experiment"]].settings[setting.symbol] for setting in system.settings]
