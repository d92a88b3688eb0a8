"""Joins the model, the parameters, the experiments and the data of a PEtab problem."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from petab.v1 import C

from symode.data.sheet import Cells
from symode.data.tables import ArrayTable, check_size
from symode.errors import Place, ProblemError
from symode.language.petab.conditions import Experiments
from symode.language.petab.files import Files, Sheet, read_files
from symode.language.petab.observables import Observables
from symode.language.sbml.formulas import number
from symode.language.sbml.statements import ModelStatements
from symode.language.syntax.expressions import Name, Node, name_of
from symode.language.syntax.statements import (
    Distributed,
    Draft,
    Entry,
    Observations,
    Relation,
    Steady,
    TimedEvent,
    Unknown,
)

# The parts of the span that lead to a steady state, as a share of the time that is measured.
_SETTLING = 0.2


def read_petab(path: Path) -> Draft:
    """Return the statements of a PEtab problem. Its unknowns keep their ids, and are never in logarithms."""
    files = read_files(path)
    place = Place(str(path))
    times = files.measurements.frame[C.TIME].to_numpy(float)
    if not len(times) or not (times >= 0).all():
        raise ProblemError("there must be measurements, at times from 0 on.", Place(files.measurements.source))
    last = float(times[np.isfinite(times)].max(initial=0.0))
    settling = float(f"{_SETTLING * last or 1.0:.1g}")
    end = last + settling if np.isinf(times).any() or not last else last
    start = -settling if _equilibrates(files) else 0.0

    names = {*files.parameters.frame.index, *files.conditions.frame}
    model = ModelStatements(files.model, (number(start, place), number(end, place)), names)
    experiments = Experiments(files, model.start)
    observables = Observables(files, model.later)
    time = model.later.time(place)
    entries = [*observables.statements(), *_parameters(files.parameters, model)]
    for name, value in experiments.initial_values():
        if name in model.symbols.quantities:
            model.override(name, value)
        elif name_of(value) != name:
            entries.append(Relation("definition", Name(name, 0, place), value, place))
    if start:
        condition = experiments.setting(model.symbols.added_name("equilibrates"), 1.0 * experiments.equilibrates, place)
        entries.append(
            Steady(time, number(start, place), number(0, place), None, condition if name_of(condition) else None, place)
        )
    if changes := tuple(experiments.changes()):
        entries.append(TimedEvent(time, number(0, place), None, changes, False, place))
    if np.isinf(times).any():
        entries.append(Steady(time, number(last, place), number(end, place), None, None, place))

    columns: dict[str, Cells] = {name: values[experiments.of_rows] for name, values in experiments.settings.items()}
    if len(experiments.labels) > 1:
        labels = [experiments.labels[index] for index in experiments.of_rows]
        columns = {model.symbols.added_name("condition"): labels, **columns}
    by = tuple(Name(name, 0, place) for name in columns)
    columns = {name_of(time): np.minimum(times, end), **columns, **observables.columns}
    check_size(len(columns) * len(times), place)
    table = ArrayTable(files.measurements.source, tuple(columns), tuple(columns.values()))
    entries.append(Observations(table, by, Place(files.measurements.source)))
    statements = (*model.entries(), *entries)
    return Draft(statements, title=model.title, source=str(path), included=files.paths, is_imported=True)


def _equilibrates(files: Files) -> bool:
    conditions = files.measurements.frame.get(C.PREEQUILIBRATION_CONDITION_ID)
    return conditions is not None and bool(conditions.fillna("").astype(bool).any())


def _parameters(sheet: Sheet, model: ModelStatements) -> Iterator[Entry]:
    """Yield an unknown, with any prior, or a constant for each parameter."""
    for name, row in sheet.frame.to_dict("index").items():
        place = sheet.place(name)
        target = Name(str(name), 0, place)
        if name in model.symbols.varying:
            raise ProblemError(f"'{name}' varies in the model, and so cannot stand among the parameters.", place)
        model.override(str(name), target)
        nominal = float(row.get(C.NOMINAL_VALUE, math.nan))
        if not int(row[C.ESTIMATE]):
            yield Relation("definition", target, number(nominal, place), place)
            continue
        low, high = float(row[C.LOWER_BOUND]), float(row[C.UPPER_BOUND])
        first = None if math.isnan(nominal) else number(min(max(nominal, low), high), place)
        yield Unknown(target, first, _bound(low, place), _bound(high, place), place)
        yield from _prior(target, row, place)


def _bound(value: float, place: Place) -> Node | None:
    return number(value, place) if math.isfinite(value) else None


def _prior(target: Name, row: Mapping[Any, Any], place: Place) -> Iterator[Entry]:
    """Yield the prior of the objective, as a density of the parameter itself that has the same mode."""
    kind = row.get(C.OBJECTIVE_PRIOR_TYPE)
    if pd.isna(kind) or not kind or pd.isna(row.get(C.OBJECTIVE_PRIOR_PARAMETERS)):
        return
    first, second = map(float, str(row[C.OBJECTIVE_PRIOR_PARAMETERS]).split(";"))
    distribution = kind.removeprefix("parameterScale").lower()
    if distribution != kind.lower() and row[C.PARAMETER_SCALE] != C.LIN:
        base = math.log(10) if row[C.PARAMETER_SCALE] == C.LOG10 else 1.0
        first, second = base * first, base * second
        if distribution == "uniform":
            first, second = np.exp([first, second])
        elif distribution == "normal":
            distribution = "lognormal"
            first += second**2
        else:
            distribution = "loglaplace"
    if distribution == "loglaplace":
        raise ProblemError("a Laplace prior on a logarithm is not supported.", place)
    yield Distributed("prior", target, distribution, (number(first, place), number(second, place)), place)
