"""`symode.sweep`: one solve for each point of a grid of constants, gathered into one table."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import symode
from symode.api.task import Listener, Task, prepare, stated
from symode.compiler.passes.registry import PASSES, Pass, register_pass
from symode.errors import ProblemError
from symode.language import dump, restore
from symode.language.problem import Problem
from symode.options import read_option
from symode.results.arguments import inside
from symode.results.events import require_events
from symode.results.files import FilePath
from symode.results.members import check_table_size
from symode.results.outputs import EVENTS, Outputs, named_times, read_values, table_times, write_table
from symode.results.report import CONVERGED
from symode.sweeps.journal import Journal, Record, Values
from symode.sweeps.workers import workers
from symode.system.function_table import BUILT_IN, FUNCTIONS, Function, register
from symode.system.records import Array

if TYPE_CHECKING:
    import pandas as pd

    from symode.results.solution import Solution

# Statuses of a member, besides those of a solve.
BAD_INPUT = "bad input"
FAILED = "failed"

_DEFAULT_POINTS = 101
_MOST_MEMBERS = 1_000_000
# If so many members, spread over the grid, are all bad input, then the sweep itself is.
_TRIAL_MEMBERS = 16


# Without a repr, which Dask would make the name of every task.
@dataclass(frozen=True, repr=False)
class _Plan:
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
        return task, table_times(system.span, str(system.time), self.at, self.points)

    def __call__(self, values: Values) -> Record:
        """Solve one member."""
        from symode.api.pipeline import run

        for rewrite_pass in self.passes:
            register_pass(rewrite_pass)
        for function in self.functions:
            register(function)
        try:
            task, times = self.prepare(restore(self.text, self.arrays), values)
            solution = run(task)
        except ProblemError as error:
            return _record(BAD_INPUT, error.message)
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
        message = " ".join(report.warnings) if report.converged else report.explanation
        return _record(report.status, message, report.error_estimate, table.to_dict("list")) | {"cause": report.cause}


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


def _record(status: str, message: str, error: float | None = None, columns: dict[str, Any] | None = None) -> Record:
    verdict = {"status": status, "error_estimate": math.nan if error is None else error, "message": message}
    return {"verdict": verdict, "columns": columns or {}}


def _added_functions() -> tuple[Function, ...]:
    """List the functions that the program has registered, beyond the package's own."""
    return tuple(function for name, function in FUNCTIONS.items() if function is not BUILT_IN.get(name))


def _grid(over: Mapping[Any, Any]) -> list[Values]:
    """List every combination of the swept values, each once."""
    if not isinstance(over, Mapping) or not over:
        raise ProblemError("'over' must name at least one constant with its values, such as w0=10:20:11.")
    axes = []
    for name, values in over.items():
        numbers = read_values(values, f"the values of '{name}'").tolist()
        axes.append(list(dict.fromkeys(numbers)))
    count = math.prod(map(len, axes))
    if count > _MOST_MEMBERS:
        raise ProblemError(f"the grid has {count:,} members, and the limit is {_MOST_MEMBERS:,}. Consider 'vary:'.")
    return list(itertools.product(*axes))


def _first_valid_task(plan: _Plan, problem: Problem, grid: Sequence[Values]) -> Task:
    """Prepare a few members until one is valid. A mistake that they all share is raised, before any is solved."""
    errors = []
    stride = math.ceil(len(grid) / _TRIAL_MEMBERS)
    for values in grid[::stride]:
        try:
            task, _ = plan.prepare(problem, values)
            break
        except ProblemError as error:
            errors.append(error)
    else:
        raise errors[0]
    if not isinstance(task.options.network, str):
        raise ProblemError("a sweep trains a new network for each member, so it cannot take your own module.")
    if varied := task.model.system.varied:
        name = varied[0].name
        raise ProblemError(f"a sweep needs a value for '{name}': sweep over it too, or set it.", varied[0].place)
    return task


def _table(names: Sequence[str], grid: Sequence[Values], records: Mapping[Values, Record]) -> "pd.DataFrame":
    """Gather the swept constants, the members' own columns and, last, the three columns of their verdicts."""
    import pandas as pd

    ordered = [records[values] for values in grid]
    # A member that was not solved has no columns, and gets one row.
    rows = [len(next(iter(record["columns"].values()), [None])) for record in ordered]
    columns = dict(zip(names, np.repeat(grid, rows, axis=0).T, strict=True))
    for name in dict.fromkeys(name for record in ordered for name in record["columns"]):
        parts = [record["columns"].get(name, [None] * n) for record, n in zip(ordered, rows, strict=True)]
        columns[name] = np.array(list(itertools.chain(*parts)), float)
    for name in ordered[0]["verdict"]:
        verdicts = pd.Series([record["verdict"][name] for record in ordered])
        heading = f"member {name}" if name in columns else name
        columns[heading] = verdicts.repeat(rows).to_numpy()
    return pd.DataFrame(columns)


def sweep(
    problem: Problem | FilePath,
    over: Mapping[Any, Any],
    *,
    overrides: Mapping[Any, Any] | None = None,
    data: Any = None,
    at: Any = None,
    points: int | None = None,
    out: FilePath | None = None,
    plot: FilePath | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    progress: Listener | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Solve for every combination of the values in `over`, such as {"w0": [10, 15, 20]}, and return one table.

    It has a row for each member and time (`at`, which may be "end" or "events", or `points` evenly spaced ones), with
    the member's status; a member that fails does not stop the rest.

    `attrs["statuses"]` counts the members by status, `attrs["causes"]` those that
    did not converge by cause, and `attrs["resumed"]` those that were kept from an interrupted sweep with the same
    `out`. Members run on `jobs` local processes, on any `executor`, or on the Dask `scheduler` at an address. The other
    arguments are those of `solve`.
    """
    base, inputs = stated(problem, overrides, data)
    grid = _grid(over)
    times = named_times(at) or (None if at is None else table_times((-math.inf, math.inf), "", at).tolist())
    points = _DEFAULT_POINTS if at is None and points is None else points
    given = dict(read_option(name, value) for name, value in options.items() if value is not None)
    plan = _Plan(*dump(base), tuple(map(str, over)), given, times, points, tuple(PASSES.values()), _added_functions())
    system = _first_valid_task(plan, base, grid).problem.system
    check_table_size(system, len(grid), len(times) if isinstance(times, list) else points or 1)
    Outputs(out, plot).check(inputs)

    journal = Journal(out, plan.fingerprint())
    records = journal.finished()
    missing = [values for values in grid if values not in records]
    resumed = len(grid) - len(missing)
    with workers(len(missing), jobs, executor, scheduler) as pool:
        for done, (values, result) in enumerate(pool.map(plan, missing), resumed + 1):
            if isinstance(result, BaseException):
                records[values] = _record(FAILED, " ".join(f"{type(result).__name__}: {result}".split()))
            else:
                records[values] = result
                journal.add(values, result)
            if progress:
                progress(f"solved {done} of {len(grid)} members", done / len(grid))

    table = _table(plan.names, grid, records)
    statuses = Counter(records[values]["verdict"]["status"] for values in grid)
    causes = Counter(filter(None, (records[values].get("cause") for values in grid)))
    table.attrs = {"statuses": dict(statuses), "causes": dict(causes), "resumed": resumed}
    if out is not None:
        write_table(table, out, inputs)
    if plot is not None:
        from symode.results.plotting.formats import write_figure
        from symode.results.plotting.sweep import SweepTable, plot_sweep

        # The status is found by its place, since a variable may have taken its name.
        converged = table.iloc[:, -3] == CONVERGED
        drawn = SweepTable(table, converged, list(plan.names), str(system.time), times == EVENTS)
        write_figure(plot_sweep(drawn, system), plot, inputs)
    if FAILED not in statuses:
        # After a failure of the machinery the journal stays, so that another run tries those members alone.
        journal.discard()
    return table
