"""Makes data columns, with their definitions and their noise, of PEtab's observables and measurements."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from petab.v1 import C, split_parameter_replacement_list
from petab.v1.math import sympify_petab

from symode.data.observations import NOISE_SUFFIX
from symode.errors import Place, ProblemError
from symode.language.from_sympy import convert
from symode.language.notation.trees import parts_of, with_parts
from symode.language.petab.files import Files
from symode.language.sbml.formulas import number, product
from symode.language.sbml.meanings import Context
from symode.language.syntax.expressions import Builtin, Name, Node, name_of
from symode.language.syntax.statements import Distributed, Entry, Relation
from symode.system import limits
from symode.system.records import Array

_PLACEHOLDER = re.compile(r"(observable|noise)Parameter([0-9]+)_(.+)")
_LONGEST_FORMULA = 20_000
_LOGARITHMIC = {C.NORMAL: "lognormal", C.LAPLACE: "log_laplace"}

# What a measurement puts in place of the placeholders of one kind.
Overrides = tuple[float | str, ...]


class Observables:
    """One column for each observable, or for each set of parameters with which it is measured.

    Attributes:
        columns: by name, (measurements,) values that are NaN in the rows of other columns.
    """

    def __init__(self, files: Files, later: Context) -> None:
        self._sheet = files.observables
        self._measurements = files.measurements
        self._later = later
        self._symbols = later.symbols
        self._known = {*files.parameters.frame.index, *files.conditions.frame}
        self.columns: dict[str, Array] = {}

    def statements(self) -> Iterator[Entry]:
        """Yield the definition and the noise of each column, and fill in `columns`."""
        for name, rows in self._measurements.frame.groupby(C.OBSERVABLE_ID, sort=False):
            if name not in self._sheet.frame.index:
                raise ProblemError(f"no observable is called '{name}'.", Place(self._measurements.source))
            yield from self._observable(str(name), rows)

    def _observable(self, name: str, rows: pd.DataFrame) -> Iterator[Entry]:
        observable = self._sheet.frame.loc[name]
        place = self._sheet.place(name)
        formula = _parsed(observable[C.OBSERVABLE_FORMULA], place)
        noise = _parsed(observable[C.NOISE_FORMULA], place)
        transformation = _choice(observable, C.OBSERVABLE_TRANSFORMATION, C.LIN)
        distribution = _choice(observable, C.NOISE_DISTRIBUTION, C.NORMAL)
        if transformation != C.LIN:
            distribution = _LOGARITHMIC[distribution]

        # A scale that is a number in each row goes into the data, and so does not tell columns apart.
        is_plain_scale = name_of(noise) == f"noiseParameter1_{name}"
        groups: dict[tuple[Overrides, Overrides | None], list[int]] = {}
        scales = np.full(len(self._measurements.frame), np.nan)
        for index, row in zip(rows.index, rows.to_dict("records"), strict=True):
            of_noise = _overrides(row, C.NOISE_PARAMETERS, place)
            is_number = is_plain_scale and len(of_noise) == 1 and not isinstance(of_noise[0], str)
            scales[index] = of_noise[0] if is_number else np.nan
            groups.setdefault(
                (_overrides(row, C.OBSERVABLE_PARAMETERS, place), None if is_number else of_noise), []
            ).append(index)

        measured = self._measurements.frame[C.MEASUREMENT].to_numpy(float)
        for count, ((of_formula, of_scale), indices) in enumerate(groups.items(), 1):
            column = self._symbols.added_name(name, str(count)) if len(groups) > 1 else self._symbols.added_name(name)
            target = Name(column, 0, place)
            overrides = {"observable": of_formula, "noise": of_scale or ()}
            is_own = np.isin(np.arange(len(measured)), indices)
            self.columns[column] = np.where(is_own, measured, np.nan)
            yield Relation("definition", target, self._resolved(formula, overrides, {}), place)
            if of_scale is None:
                self.columns[column + NOISE_SUFFIX] = np.where(is_own, scales, np.nan) * _base(transformation)
                yield Distributed("noise", target, distribution, (), place)
                continue
            scale = self._resolved(noise, overrides, {name: target})
            if transformation == C.LOG10:
                scale = product([scale, Builtin("ln", (number(10, place),), place)], place)
            yield Distributed("noise", target, distribution, (scale,), place)

    def _resolved(self, node: Node, overrides: Mapping[str, Overrides], own: Mapping[str, Node]) -> Node:
        """Fill in the placeholders of a formula, and look up its other names."""
        if not isinstance(node, Name):
            return with_parts(node, [self._resolved(part, overrides, own) for part in parts_of(node)])
        name: float | str = node.name
        if match := _PLACEHOLDER.fullmatch(node.name):
            given = overrides[match[1]]
            if not 0 < int(match[2][:9]) <= len(given):
                raise ProblemError(f"a measurement gives no value for {node.name}.", node.place)
            name = given[int(match[2]) - 1]
        if not isinstance(name, str):
            return number(name, node.place)
        if name in self._symbols.quantities or name in self._symbols.reactions:
            return self._later.value(name, node.place)
        if name in self._known or name in own:
            return own.get(name) or Name(name, 0, node.place)
        if name == "time":
            return self._later.time(node.place)
        raise ProblemError(f"'{name}' is neither in the model nor a parameter.", node.place)


@lru_cache(maxsize=256)
def _sympified(formula: str) -> Any:
    """Parse a formula, which is slow, once for all the observables that share it."""
    return sympify_petab(formula, evaluate=False)


def _parsed(formula: Any, place: Place) -> Node:
    text = str(formula)
    if len(text) > _LONGEST_FORMULA or text.count("(") > 20 * limits.NESTING:
        raise ProblemError(f"this formula is past the limit of {_LONGEST_FORMULA:,} characters.", place)
    try:
        return convert(_sympified(text), place)
    except ProblemError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise ProblemError(f"cannot read the formula '{text:.80}': {error!s:.200}", place) from None


def _overrides(row: Mapping[Any, Any], column: str, place: Place) -> Overrides:
    try:
        return tuple(split_parameter_replacement_list(row.get(column)))
    except ValueError as error:
        raise ProblemError(f"in the {column} of a measurement: {error!s:.200}", place) from None


def _choice(observable: "pd.Series[Any]", column: str, default: str) -> str:
    value = observable.get(column)
    return default if pd.isna(value) or not value else str(value)


def _base(transformation: str) -> float:
    """Return the factor that turns a scale of noise into one of the natural logarithm."""
    return math.log(10) if transformation == C.LOG10 else 1.0
