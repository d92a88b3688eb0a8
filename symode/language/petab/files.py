"""The files of a PEtab problem. They are opened here, since the petab library would also fetch addresses."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import petab.v1 as petab
import yaml

from symode.data.tables import read_text
from symode.errors import Place, ProblemError
from symode.system import limits

_YAML_CHARACTERS = 100_000


@dataclass(frozen=True)
class Sheet:
    """One kind of table, as the petab library gives it, and the name of its first file."""

    frame: pd.DataFrame
    source: str

    def place(self, row: object) -> Place:
        return Place(self.source, None, str(row))


@dataclass(frozen=True)
class Files:
    """The tables of a problem, the path of its model, and the paths of all its files."""

    model: Path
    parameters: Sheet
    conditions: Sheet
    observables: Sheet
    measurements: Sheet
    paths: tuple[Path, ...]


def read_files(path: Path) -> Files:
    """Read the YAML file of a problem, and the tables that it names."""
    place = Place(str(path))
    try:
        config = yaml.safe_load(read_text(path, "PEtab file", _YAML_CHARACTERS))
        version = config["format_version"]
        if not isinstance(version, int | float | str) or str(version).split(".")[0] != "1":
            raise ProblemError("only format 1 of PEtab is supported.", place)
        (problem,) = config["problems"]
        (model,) = _paths(problem["sbml_files"], path)
        listed = [
            config["parameter_file"],
            *(problem[f"{kind}_files"] for kind in ("condition", "observable", "measurement")),
        ]
    except ProblemError:
        raise
    except yaml.YAMLError as error:
        raise ProblemError(f"this is not valid YAML: {' '.join(str(error).split()):.200}", place) from None
    except KeyError as error:
        raise ProblemError(f"this PEtab file lacks the entry {error}.", place) from None
    except (TypeError, ValueError, RecursionError):
        raise ProblemError("a PEtab file must list one problem, with one SBML model.", place) from None
    if config.get("extensions") or problem.get("mapping_files"):
        raise ProblemError("extensions of PEtab, and mapping files, are not supported.", place)

    paths = [_paths(names, path) for names in listed]
    parameters = _sheet(paths[0], petab.get_parameter_df, petab.check_parameter_df)
    conditions = _sheet(paths[1], petab.get_condition_df, petab.check_condition_df)
    observables = _sheet(paths[2], petab.get_observable_df, _check_observables)
    measurements = _sheet(paths[3], petab.get_measurement_df, _check_measurements)
    return Files(model, parameters, conditions, observables, measurements, (model, *sum(paths, ())))


def _paths(names: Any, beside: Path) -> tuple[Path, ...]:
    listed = names if isinstance(names, list) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ProblemError("each kind of table must be given by the names of its files.", Place(str(beside)))
    for name in listed:
        if "://" in name:
            raise ProblemError(f"'{name:.80}' is an address, and is never fetched. Name a file.", Place(str(beside)))
    return tuple(beside.parent / name for name in listed)


def _sheet(paths: tuple[Path, ...], prepare: Callable[[Any], Any], check: Callable[[Any], None]) -> Sheet:
    texts = [read_text(path, "PEtab table", limits.TABLE_CHARACTERS) for path in paths]
    try:
        frames = [pd.read_csv(io.StringIO(text), sep="\t") for text in texts]
        frame = prepare(pd.concat(frames, ignore_index=True))
        check(frame)
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ProblemError(f"this is not a valid PEtab table: {reason:.300}", Place(str(paths[0]))) from None
    return Sheet(frame, str(paths[0]))


def _check_measurements(frame: pd.DataFrame) -> None:
    petab.check_measurement_df(frame)
    frame[[petab.C.TIME, petab.C.MEASUREMENT]].to_numpy(float)


def _check_observables(frame: pd.DataFrame) -> None:
    """Check the columns alone. The library's full check would evaluate the formulas, at any cost."""
    for column in (petab.C.OBSERVABLE_FORMULA, petab.C.NOISE_FORMULA):
        if column not in frame or frame[column].isna().any():
            raise ValueError(f"each observable needs its {column}")
    petab.assert_unique_observable_ids(frame)
    petab.assert_noise_distributions_valid(frame)
