"""What a solve returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from symode.compiler.source_map import stated_expressions
from symode.errors import ProblemError
from symode.language.problem import Problem
from symode.networks.device import available_device
from symode.options import read_option
from symode.results import storage
from symode.results.arguments import inside, within
from symode.results.comparison import Comparison
from symode.results.complex_values import ComplexModule, Pairs, pairs_of
from symode.results.curve import Curve
from symode.results.events import event_table, table_at_events
from symode.results.files import FilePath, replacing
from symode.results.fits import interval_quantile, posterior_draws, standard_errors, warn_of_missing_errors
from symode.results.formulas import formulas_along, member_values, outputs_along, with_formulas
from symode.results.learned import LearnedTerm, learned_terms
from symode.results.members import choosers, member_grid, members
from symode.results.modes import stacked_modes
from symode.results.outputs import EVENTS, curve_times, named_times
from symode.results.plotting.formats import write_figure
from symode.results.report import Report
from symode.results.stated import stated_module
from symode.results.summary import remarks, summary
from symode.system.records import Array

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Far above any order in use; rounding leaves no digit of a higher derivative.
_HIGHEST_DERIVATIVE = 16

Constants = Mapping[Any, ArrayLike] | None


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A trained network with its problem and its report. Call it with times for the values of the variables."""

    problem: Problem
    curve: Curve
    report: Report
    # With the reference solve and the exact solution, for the plot. A saved model does not keep them.
    comparisons: Sequence[Comparison] = ()
    # The files that the solution came from, which no output may replace.
    inputs: Sequence[Path] = ()
    # Where several modes were asked for, all of them. The curve is then that of the first.
    spectrum: Sequence["Solution"] = ()

    @property
    def modes(self) -> list["Solution"]:
        """A solution for each eigenvalue that the option `modes` asked for, in order; else this one alone."""
        return list(self.spectrum or [self])

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables. A table has each complex one as two columns, `re(a)` and `im(a)`."""
        return self._pairs.names

    @cached_property
    def _pairs(self) -> Pairs:
        return pairs_of(self.curve.system.variables, self.curve.system.complex_names)

    @property
    def span(self) -> tuple[float, float]:
        """Where there are values: the problem's span, or less after a `stop` event or a failure."""
        return self.curve.span

    @property
    def module(self) -> torch.nn.Module:
        """The network: (n, 1) times, and for a family its constants, to (n, variables), differentiable in both."""
        module = stated_module(self.curve)
        return ComplexModule(module, self._pairs) if self._pairs.complex else module

    @property
    def history(self) -> dict[str, Array]:
        """A deep network's "step" numbers and each loss term at them; empty for other networks."""
        return {name: np.array(values, float) for name, values in self.report.details.get("history", {}).items()}

    def __call__(self, times: ArrayLike, derivative: int = 0, constants: Constants = None) -> NDArray[Any]:
        """Evaluate the variables, or a derivative of them, as (variables, times); at a single time, (variables,).

        A family, or a fit of several experiments, needs `constants`. Arrays of them are broadcast together and give
        (members, variables, times).
        """
        if not isinstance(derivative, int | np.integer) or not 0 <= derivative <= _HIGHEST_DERIVATIVE:
            raise ProblemError(
                f"derivative must be a whole number from 0 to {_HIGHEST_DERIVATIVE}, not {derivative!r}."
            )
        return self._pairs.joined(self._variable_columns(times, constants, derivative), -1 - np.ndim(times))

    def _variable_columns(self, times: ArrayLike, constants: Constants, derivative: int = 0) -> Array:
        count = len(self.curve.system.variables)
        return self._shaped(partial(self.curve.members, order=derivative), count, times, constants)

    def outputs(self, times: ArrayLike, constants: Constants = None) -> dict[str, NDArray[Any]]:
        """Evaluate the definitions that vary in time, by name: each (times,), or (members, times) in a family.

        A value is NaN where it cannot be had to the tolerance, as at a pole; `report.notes` then says so.
        """
        columns = self._output_columns(times, constants)
        pairs = pairs_of(list(columns), self.curve.system.complex_names)
        joined = pairs.joined(np.array(list(columns.values())), 0)
        return {name: columns.get(name, values) for name, values in zip(pairs.names, joined, strict=True)}

    def _output_columns(self, times: ArrayLike, constants: Constants) -> dict[str, Array]:
        outputs = self.curve.system.outputs

        def values(flat: Array, chosen: Array) -> Array:
            return np.array([outputs_along(self.curve.member(member), self.report, flat) for member in chosen])

        found = self._shaped(values, len(outputs), times, constants)
        return dict(zip((output.name for output in outputs), np.moveaxis(found, -1 - np.ndim(times), 0), strict=True))

    def evaluate(self, expression: Any, times: ArrayLike, constants: Constants = None) -> NDArray[Any]:
        """Evaluate text or a SymPy expression along the solution, in the shape of `times`.

        It may hold all that the problem names, derivatives, values at points and integrals. The entries of a vector
        come before the times, and the members that arrays of `constants` choose come first.
        """
        curve, formulas = with_formulas(self.problem, self.curve, self.report, expression)

        def values(flat: Array, chosen: Array) -> Array:
            return np.array([formulas_along(curve.member(member), self.report, formulas, flat) for member in chosen])

        axis = -1 - np.ndim(times)
        pairs = pairs_of([formula.name for formula in formulas], curve.system.complex_names)
        found = pairs.joined(self._shaped(values, len(formulas), times, constants), axis)
        return found.squeeze(axis) if len(pairs.names) == 1 else found

    def values(self, constants: Constants = None) -> dict[str, Array]:
        """Return the numbers of the solution by name, with NaN for one that cannot be had to the tolerance.

        For a family, they have the shape of the `constants`, and each member that needs it is solved to find them.
        """
        system = self.curve.system
        chosen = members(system, constants) if constants or system.varied else np.zeros(0)
        if not system.varied:
            return {name: np.array(found["value"], float) for name, found in self.report.values.items()}
        table = np.zeros((*chosen.shape[:-1], len(system.values)))
        for position in np.ndindex(chosen.shape[:-1]) if system.values else ():
            table[position] = member_values(self.curve.member(chosen[position]), self.report.tol)
        return {formula.name: table[..., column] for column, formula in enumerate(system.values)}

    def stderr(self, times: ArrayLike, constants: Constants = None, *, of: Any = None) -> NDArray[Any]:
        """Propagate the standard errors of fitted unknowns to the variables, in the shape of `self(times)`.

        With `of`, they are those of that variable, output or expression, in the shape of `self.evaluate(of, times)`.
        """
        axis = -1 - np.ndim(times)
        if of is None:
            expressions = list(stated_expressions(self.curve.model.system).values())
            return self._pairs.joined(self._errors(self.curve, expressions, times, constants), axis)
        curve, formulas = with_formulas(self.problem, self.curve, self.report, of)
        if any(formula.samples for formula in formulas):
            message = "for the standard error of an integral or of a value at a point, define it in the problem."
            raise ProblemError(f"{message} It is then in report.values.")
        pairs = pairs_of([formula.name for formula in formulas], curve.system.complex_names)
        found = pairs.joined(self._errors(curve, [formula.expression for formula in formulas], times, constants), axis)
        return found.squeeze(axis) if len(pairs.names) == 1 else found

    def _errors(self, curve: Curve, expressions: Sequence[Any], times: ArrayLike, constants: Constants) -> Array:
        def values(flat: Array, chosen: Array) -> Array:
            distinct, which = np.unique(flat, return_inverse=True)
            found = []
            for member in map(curve.member, chosen):
                errors = standard_errors(member, expressions, distinct)
                warn_of_missing_errors(member, expressions, distinct, errors)
                found.append(errors[:, which])
            return np.array(found)

        return self._shaped(values, len(expressions), times, constants)

    def predict(self, overrides: Mapping[Any, Any] | None = None, **keywords: Any) -> "Solution":
        """Solve the fitted model under other constants, conditions or span, as `symode.predict` does."""
        from symode.api.predict import predict

        return predict(self, overrides, **keywords)

    @property
    def posterior(self) -> "pd.DataFrame":
        """The draws from the posterior, with a column for each unknown and each estimated level of noise."""
        import pandas as pd

        if not (draws := posterior_draws(self.curve, self.report)):
            raise ProblemError("this solution has no draws from a posterior. Fit it with posterior = true.")
        return pd.DataFrame(draws)

    @cached_property
    def terms(self) -> dict[str, LearnedTerm]:
        """The unknown functions that a fit learned, by name."""
        return learned_terms(self.curve, self.report, self.problem)

    def _shaped(self, f: Callable[[Array, Array], Array], rows: int, times: ArrayLike, constants: Constants) -> Array:
        """Apply `f`, from (n,) times and (members, varied) to (members, rows, n), to arguments of any shape."""
        system = self.curve.system
        at = within(times, self.span, str(system.time))
        chosen = members(system, constants)
        shape = (*chosen.shape[:-1], rows, *at.shape)
        if 0 in shape:
            return np.zeros(shape)
        return f(at.ravel(), chosen.reshape(math.prod(chosen.shape[:-1]), chosen.shape[-1])).reshape(shape)

    def table(
        self,
        at: ArrayLike | None = None,
        points: int | None = None,
        constants: Constants = None,
        *,
        bands: bool = False,
    ) -> "pd.DataFrame":
        """Tabulate time, variables and outputs as `--out` does, at the times `at` or at `points` evenly spaced ones.

        After a fit, `bands` adds the standard error and the 95% interval of each column.
        `at` may be "end" or "events". A family has a row for each member and time: the values in `constants`, crossed
        with a grid of the rest. A spectrum has a row for each mode and time.
        """
        import pandas as pd

        system = self.curve.system
        if named_times(at) == EVENTS and points is None:
            if bands:
                raise ProblemError("a table at the times of events has no bands, since those times are uncertain too.")
            return table_at_events(self, constants)
        times = np.zeros(0) if at is not None and not np.size(at) else curve_times(self.curve, at, points)
        if self.spectrum:
            return stacked_modes([mode._mode_table(named_times(at) or times, constants) for mode in self.spectrum])
        grid = member_grid(system, constants, len(times))
        chosen = {parameter.name: grid[:, i] for i, parameter in enumerate(choosers(system))}
        columns = {name: np.repeat(values, len(times)) for name, values in chosen.items()}
        for label in (setting for setting in system.settings if setting.labels):
            columns[label.name] = np.repeat(list(map(label.text, chosen[label.name])), len(times))
        columns[str(system.time)] = np.tile(times, len(grid))
        columns |= dict(zip(system.variables, np.moveaxis(self._variable_columns(times, chosen), -2, 0), strict=True))
        columns |= self._output_columns(times, chosen)
        if bands:
            columns |= self._band_columns(columns, times, chosen)
        if system.varied:
            columns |= {name: np.repeat(values, len(times)) for name, values in self.values(chosen).items()}
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()})

    def _mode_table(self, at: Array | str, constants: Constants) -> "pd.DataFrame":
        """Tabulate one mode of a spectrum, after a column with its eigenvalue."""
        table = self.table(at if isinstance(at, str) else at[inside(at, self.span)], constants=constants)
        for name, found in self.report.parameters.items():
            table.insert(0, name, found["value"])
        return table

    def _band_columns(self, columns: Mapping[str, Array], times: Array, chosen: Constants) -> dict[str, Array]:
        system = self.curve.model.system
        expressions = stated_expressions(system) | {output.name: output.expression for output in system.outputs}
        errors = np.moveaxis(self._errors(self.curve, list(expressions.values()), times, chosen), -2, 0)
        quantile = interval_quantile(self.report.details)
        added = {}
        for name, error in zip(expressions, errors, strict=True):
            added[f"{name}_stderr"] = np.where(np.isnan(columns[name]), np.nan, error)
            added[f"{name}_low"] = columns[name] - quantile * error
            added[f"{name}_high"] = columns[name] + quantile * error
        if taken := added.keys() & columns.keys():
            raise ProblemError(f"the bands need a column '{min(taken)}', which the problem has already. Rename that.")
        return added

    @property
    def events(self) -> "pd.DataFrame":
        """A row for each firing of an event: the time, which event, and the variables and outputs just after."""
        return event_table(self)

    def plot(self, path: FilePath | None = None, constants: Constants = None) -> "Figure":
        """Draw the solution and the evidence for it, and write that to `path` (PNG, SVG or PDF) if there is one."""
        from symode.results.plotting.solution import plot_solution

        grid = member_grid(self.curve.system, constants)
        figure = plot_solution(self.curve, self.report, self.comparisons, grid, [mode.curve for mode in self.spectrum])
        if path is not None:
            write_figure(figure, path, self.inputs)
        return figure

    def corner(self, path: FilePath | None = None, names: Sequence[str] | None = None) -> "Figure":
        """Draw a fit's unknowns, or those in `names`, alone and in pairs; and write that to `path` if there is one."""
        from symode.results.plotting.corner import plot_corner

        figure = plot_corner(self.curve, self.report, names)
        if path is not None:
            write_figure(figure, path, self.inputs)
        return figure

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, from which `symode.load` gives the same values."""
        modes = [(mode.curve, mode.report) for mode in self.spectrum]
        contents = storage.encode(self.problem, self.curve, self.report, modes)
        with replacing(path, self.inputs) as file:
            file.write(contents)

    def __repr__(self) -> str:
        return "\n".join([summary(self.curve, self.report), *remarks(self.report.notes, self.report.warnings)])


def load(path: FilePath, device: str = "cpu") -> Solution:
    """Read a saved solution. Loading runs no code from the file, and reads no other file."""
    target = available_device(read_option("device", device)[1])
    path = Path(path).expanduser()
    problem, curve, report, modes = storage.decode(path)
    spectrum = [Solution(problem, *mode, inputs=(path.resolve(),)) for mode in modes]
    solution = Solution(problem, curve, report, inputs=(path.resolve(),), spectrum=spectrum)
    with storage.refusing_damage(path):
        # A summary reads its report, so a malformed one is found here and not at its first use.
        for each in (solution, *spectrum):
            repr(each)
    for each in (solution, *spectrum):
        each.module.to(target)
    return solution
