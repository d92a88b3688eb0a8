"""Makes experiments of PEtab's conditions. What differs among the experiments becomes a `by` constant."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from petab.v1 import C, to_float_if_float

from symode.errors import Place, ProblemError
from symode.language.petab.files import Files
from symode.language.sbml.formulas import number, product, total
from symode.language.sbml.meanings import Context
from symode.language.syntax.expressions import Name, Node
from symode.language.syntax.statements import Change
from symode.system.records import Array

# An entry of the table of conditions: a number, the id of a parameter, or None to leave the model as it is.
Cell = float | str | None


class Experiments:
    """The distinct pairs of a pre-equilibration and a simulation condition.

    Attributes:
        of_rows: (measurements,) the experiment of each.
        labels: the name of each experiment.
        equilibrates: (experiments,) whether each starts from a steady state.
        settings: for each `by` constant, its values (experiments,).
    """

    def __init__(self, files: Files, start: Context) -> None:
        self._sheet = files.conditions
        self._start = start
        self._symbols = start.symbols
        self._parameters = files.parameters.frame.index
        measurements = files.measurements.frame
        before = measurements.get(C.PREEQUILIBRATION_CONDITION_ID, pd.Series("", measurements.index)).fillna("")
        self.of_rows, pairs = pd.MultiIndex.from_arrays([before, measurements[C.SIMULATION_CONDITION_ID]]).factorize()
        for name in {name for pair in pairs for name in pair} - {"", *self._sheet.frame.index}:
            raise ProblemError(f"no condition is called '{name}'.", Place(files.measurements.source))
        self._first = [steady or simulated for steady, simulated in pairs]
        self._simulated = [simulated for _, simulated in pairs]
        repeats = len(set(self._simulated)) < len(pairs)
        self.labels = [f"{during} after {steady}" if steady and repeats else str(during) for steady, during in pairs]
        self.equilibrates = np.array([bool(steady) for steady, _ in pairs])
        self.settings: dict[str, Array] = {}

    def initial_values(self) -> Iterator[tuple[str, Node]]:
        """Yield each id that the first condition of some experiment sets, with its value."""
        for target in self._targets():
            cells = self._cells(target, self._first)
            if any(cell is not None for cell in cells):
                is_constant = target not in self._symbols.varying and cells == self._cells(target, self._simulated)
                yield target, self._value(target, "" if is_constant else "first", cells, None)

    def changes(self) -> Iterator[Change]:
        """Yield what the simulation conditions set once the steady state is reached."""
        if not self.equilibrates.any():
            return
        for target in self._targets():
            cells = self._cells(target, self._simulated)
            place = self._sheet.place(target)
            is_state = target in self._symbols.quantities and self._symbols.is_dynamic(target)
            if target in self._symbols.quantities and self._symbols.is_diluted(target):
                raise ProblemError(f"'{target}' is in a compartment whose size varies, and cannot be set anew.", place)
            if is_state and any(cell is not None for cell in cells):
                yield Change(Name(target, 0, place), self._value(target, "then", cells, Name(target, 0, place)), place)
            elif not is_state and cells != self._cells(target, self._first):
                if target in self._symbols.compartments:
                    raise ProblemError(f"the size of '{target}' cannot change after a pre-equilibration.", place)
                yield Change(Name(target, 0, place), self._value(target, "then", cells, None), place)

    def setting(self, name: str, values: Array, place: Place) -> Node:
        """Return the number that all experiments have, or else a new `by` constant."""
        if (values == values[0]).all():
            return number(values[0], place)
        self.settings[name] = values
        return Name(name, 0, place)

    def _targets(self) -> list[str]:
        return [str(column) for column in self._sheet.frame if column != C.CONDITION_NAME]

    def _cells(self, target: str, conditions: list[Any]) -> list[Cell]:
        cells = self._sheet.frame.loc[conditions, target]
        return [None if pd.isna(cell) else to_float_if_float(cell) for cell in cells]

    def _value(self, target: str, stage: str, cells: list[Cell], kept: Node | None) -> Node:
        """Write one formula for all cells: a number, plus each parameter times a constant that is 1 or 0."""
        symbols = self._symbols
        place = self._sheet.place(target)
        stem = (target, stage) if stage else (target,)
        others = list(dict.fromkeys(cell for cell in cells if not isinstance(cell, float)))
        numbers = np.array([cell if isinstance(cell, float) else 0.0 for cell in cells])
        if not others:
            return self.setting(symbols.added_name(*stem) if stage else target, numbers, place)
        terms = [self.setting(symbols.added_name(*stem, "number"), numbers, place)] if numbers.any() else []
        for other in others:
            value = self._named(other, place) if other else kept or self._default(target, place)
            applies = np.array([cell == other for cell in cells], float)
            if not applies.all():
                value = product(
                    [self.setting(symbols.added_name(*stem, "is", other or "kept"), applies, place), value], place
                )
            terms.append(value)
        return total(terms, place)

    def _named(self, name: str, place: Place) -> Node:
        if name in self._symbols.quantities:
            return self._start.value(name, place)
        if name not in self._parameters:
            raise ProblemError(f"'{name}' is neither a number nor a parameter.", place)
        return Name(name, 0, place)

    def _default(self, target: str, place: Place) -> Node:
        value = self._start.stated_initial_value(target) if target in self._symbols.quantities else None
        if value is None:
            raise ProblemError(f"a condition leaves '{target}' out, and the model gives it no value.", place)
        return value
