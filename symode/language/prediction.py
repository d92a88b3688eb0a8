"""The problem that a fitted model poses under other constants, conditions or span, with nothing left to observe."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symode.data.as_columns import setting_columns
from symode.data.labels import label_values
from symode.data.observations import NOISE_SUFFIX
from symode.data.sheet import Cells
from symode.data.tables import ArrayTable, table_from
from symode.errors import Place, ProblemError, listing
from symode.language.overrides import overridden
from symode.language.problem import Problem
from symode.language.resolution.shown import lone_names
from symode.language.resolution.studies import label_names
from symode.language.syntax.expressions import Name, name_of, walk
from symode.language.syntax.statements import Distributed, Draft, Observations, TimedEvent, Unknown
from symode.system.records import Experiment, Parameter, System


def problem_to_predict(problem: Problem, overrides: Mapping[Any, Any], doses: Any = None) -> Problem:
    """Take out the data, and apply the overrides. The unknowns stay, for the fit to give them their values.

    The override of a label after `by` picks its experiments, and that of a constant there gives it to all of them.
    `doses` is a table in place of the one that an event has.
    """
    if not isinstance(overrides, Mapping):
        raise ProblemError('the overrides must be a dict, such as {"dose": 250}.')
    system = problem.resolved
    settings = {setting.name: setting for setting in system.settings}
    labels = label_names(problem.draft)
    experiments = list(system.experiments)
    for key, value in overrides.items():
        if setting := settings.get(str(key)):
            experiments = _with_setting(experiments, setting, value, is_label=setting.name in labels)

    draft = _without_data(problem.draft)
    if doses is not None:
        draft = _with_doses(draft, doses)
    others = {key: value for key, value in overrides.items() if str(key) not in settings}
    unfinished = replace(draft, entries=(*draft.entries, _listing(system, experiments, system.settings)))
    changed = overridden(unfinished, others)

    # A label that no unknown and no table depends on would only repeat the same curve.
    needed = {name for entry in changed.of(Unknown) for name in entry.per}
    has_table = any(entry.table is not None for entry in changed.of(TimedEvent))
    kept = tuple(own for own in system.settings if has_table or own.name in needed or own.name not in labels)
    entries = (entry for entry in changed.entries if not isinstance(entry, Observations))
    return Problem.from_draft(replace(changed, entries=(*entries, _listing(system, experiments, kept))))


def _with_setting(experiments: list[Experiment], setting: Parameter, value: Any, *, is_label: bool) -> list[Experiment]:
    place = Place(f"the override of {setting.name}")
    if is_label:
        (wanted,) = label_values([str(value).strip()], setting.labels)
        if chosen := [own for own in experiments if own.settings[setting.symbol] == wanted]:
            return chosen
        known = dict.fromkeys(setting.text(own.settings[setting.symbol]) for own in experiments)
        raise ProblemError(f"no experiment has {setting.name} = {value!s:.40}. The data have {listing(known)}.", place)
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise ProblemError(f"{setting.name} is a column of the data, and takes one number here.", place)
    return [replace(own, settings={**own.settings, setting.symbol: number}) for own in experiments]


def _without_data(draft: Draft) -> Draft:
    """Remove the data, what is said of their noise, the priors, and the unknowns that only those had a use for."""
    kept = tuple(entry for entry in draft.entries if not isinstance(entry, Observations | Distributed))
    in_scales = {name_of(node) for entry in draft.of(Distributed) for node in walk(*entry.arguments)}
    unused = {
        name for name in lone_names(replace(draft, entries=kept)) if name in in_scales or name.endswith(NOISE_SUFFIX)
    }
    idle = {entry for entry in draft.of(Unknown) if isinstance(entry.target, Name) and entry.target.name in unused}
    options = {name: value for name, value in draft.options.items() if name not in ("posterior", "formula")}
    return replace(draft, entries=tuple(entry for entry in kept if entry not in idle), options=options)


def _with_doses(draft: Draft, doses: Any) -> Draft:
    tabled = [entry for entry in draft.of(TimedEvent) if entry.table is not None]
    if len(tabled) != 1:
        raise ProblemError("'doses' replaces the table in 'at t from FILE: ...', and needs exactly one such event.")
    event = replace(tabled[0], table=table_from(doses, Place("doses")))
    return replace(draft, entries=tuple(event if entry is tabled[0] else entry for entry in draft.entries))


def _listing(system: System, experiments: list[Experiment], settings: tuple[Parameter, ...]) -> Observations:
    """State experiments by these of their settings alone."""
    place = Place("the prediction")
    columns: dict[str, Cells] = {system.time.name: np.zeros(len(experiments))}
    columns |= setting_columns(replace(system, settings=settings), experiments)
    table = ArrayTable(place.source, tuple(columns), tuple(columns.values()))
    return Observations(table, tuple(Name(setting.name, 0, place) for setting in settings), place, observes=False)
