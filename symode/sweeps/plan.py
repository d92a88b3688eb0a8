"""What a worker does for a sweep: solve one member, or a batch of them, for the rows of the table."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import symode
from symode.api.task import Task, prepare
from symode.compiler.analysis.eigenproblem import eigenproblem_of
from symode.compiler.analysis.periodicity import clock_of
from symode.compiler.passes.registry import Pass, register_pass
from symode.errors import ProblemError
from symode.language import restore
from symode.language.problem import Problem
from symode.results.arguments import inside
from symode.results.events import require_events
from symode.results.modes import stacked_modes
from symode.results.outputs import EVENTS, curve_times, planned_times
from symode.results.report import CONVERGED
from symode.sweeps.journal import Record, Values
from symode.system.function_table import BUILT_IN, FUNCTIONS, Function, register
from symode.system.records import Array

if TYPE_CHECKING:
    import pandas as pd

    from symode.results.solution import Solution

# Statuses of a member, besides those of a solve.
BAD_INPUT = "bad input"
FAILED = "failed"


# Without a repr, which Dask would make the name of every task.
@dataclass(frozen=True, repr=False)
class Plan:
    """All that a worker needs to solve any member, as plain data that touches no file."""

    text: str
    arrays: dict[str, Array]
    names: tuple[str, ...]
    options: dict[str, Any]
    at: list[float] | str | None
    points: int | None
    # What the program has registered, which a fresh process lacks.
    passes: tuple[Pass, ...]
    functions: tuple[Function, ...]

    def fingerprint(self) -> str:
        """Hash all that decides the members' results."""
        arrays = [(name, array.shape, array.tobytes()) for name, array in sorted(self.arrays.items())]
        facts = symode.__version__, self.text, arrays, self.names, sorted(self.options.items()), self.at, self.points
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def prepare(self, problem: Problem, values: Values) -> tuple[Task, Array]:
        """Return one member's task, and the times of its rows."""
        task = prepare(problem.override(dict(zip(self.names, values, strict=True))), self.options)
        system = task.problem.system
        if self.at == EVENTS:
            require_events(system)
        return task, planned_times(system, self.at, self.points)

    def _restored(self) -> Problem:
        for rewrite_pass in self.passes:
            register_pass(rewrite_pass)
        for function in self.functions:
            register(function)
        return restore(self.text, self.arrays)

    def solve_together(self, typical: Values, members: Sequence[Values]) -> dict[Values, Record] | None:
        """Solve the members that a batch can vouch for; None if it can take none. `typical` is any valid member."""
        from symode.api.threads import one_thread
        from symode.sweeps.batches import SweepBatch

        problem = self._restored()
        task, times = self.prepare(problem, typical)
        # Spectra, cycles and spans without fixed ends have searches of their own, which a batch lacks.
        if not task.problem.system.has_fixed_span or eigenproblem_of(task.model) or clock_of(task.model):
            return None
        batch = SweepBatch(problem, self.names, task, typical)
        if batch.equations is None:
            return None
        records = {}
        with one_thread():
            for position, error, columns in batch.solve(np.array(members), times):
                own = {name: column for name, column in columns.items() if name not in self.names}
                records[members[position]] = record_of(
                    CONVERGED, "", error, {str(task.problem.system.time): times} | own
                )
        return records

    def __call__(self, values: Values) -> Record:
        """Solve one member."""
        from symode.api.pipeline import run

        try:
            task, times = self.prepare(self._restored(), values)
            solution = run(task)
        except ProblemError as error:
            return record_of(BAD_INPUT, error.message)
        if self.at is None and not task.problem.system.has_fixed_span:
            times = curve_times(solution.curve, None, self.points)
        tables = [self._member_table(task, mode, times) for mode in solution.modes]
        table = stacked_modes(tables) if solution.spectrum else tables[0]
        report = solution.report
        message = " ".join(report.warnings) if report.converged else report.explanation
        return record_of(report.status, message, report.error_estimate, table.to_dict("list")) | {"cause": report.cause}

    def _member_table(self, task: Task, solution: "Solution", times: Array) -> "pd.DataFrame":
        """Tabulate one member, or one of its modes, with its unknowns and values as further columns."""
        report = solution.report
        if isinstance(self.at, str):
            table = _rows(solution, self.at)
            # A member in which no event fired gets an empty row, for its status.
            table = table.reindex(range(max(len(table), 1)))
        else:
            reached = inside(times, solution.span)
            # The times beyond the solution get empty rows.
            table = _rows(solution, times[reached]).set_axis(np.flatnonzero(reached)).reindex(range(len(times)))
            table[str(task.problem.system.time)] = times
        # A swept constant that events set keeps its name for its first value.
        settable = {constant.name for constant in task.problem.system.settable}.intersection(self.names)
        table = table.rename(columns={name: f"{name}({task.problem.system.time})" for name in settable})
        table = table.drop(columns=list(self.names), errors="ignore")
        for name, found in (report.parameters | report.values).items():
            table[name] = found["value"]
        return table


def _rows(solution: "Solution", at: Array | str) -> "pd.DataFrame":
    """Tabulate one member, with a further column for each formula that is plotted."""
    from symode.results.formulas import formulas_along

    system = solution.curve.system
    table = solution.table(at)
    formulas = [formula for each in system.plots for formula in each.formulas if formula.name not in table]
    if formulas and len(table):
        values = formulas_along(solution.curve, solution.report, formulas, table[str(system.time)].to_numpy())
        for formula, column in zip(formulas, values, strict=True):
            table[formula.name] = column
    return table


def record_of(status: str, message: str, error: float | None = None, columns: dict[str, Any] | None = None) -> Record:
    """Make a member's record."""
    verdict = {"status": status, "error_estimate": math.nan if error is None else error, "message": message}
    return {"verdict": verdict, "columns": columns or {}}


def added_functions() -> tuple[Function, ...]:
    """List the functions that the program has registered, beyond the package's own."""
    return tuple(function for name, function in FUNCTIONS.items() if function is not BUILT_IN.get(name))
