"""`symode.sweep`: one solve for each point of a grid of constants, gathered into one table."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symode.api.task import Listener, Task, stated
from symode.compiler.passes.registry import PASSES
from symode.errors import ProblemError
from symode.language import dump
from symode.language.problem import Problem
from symode.options import read_option
from symode.results.files import FilePath
from symode.results.members import check_table_size
from symode.results.outputs import EVENTS, Outputs, named_times, read_values, table_times, write_table
from symode.results.report import CONVERGED
from symode.sweeps.journal import Journal, Record, Values
from symode.sweeps.plan import FAILED, Plan, added_functions, record_of
from symode.sweeps.workers import OpenWorkers, check_choice, workers

if TYPE_CHECKING:
    import pandas as pd


_DEFAULT_POINTS = 101
_MOST_MEMBERS = 1_000_000
# If so many members, spread over the grid, are all bad input, then the sweep itself is.
_TRIAL_MEMBERS = 16
# From this many members on, they are trained in batches. One has up to this many, and this many rows of the table.
_LEAST_BATCH = 32
_BATCH_MEMBERS = 2000
_BATCH_ROWS = 400_000
# Unless workers are asked for, batches run in this process for about as long as others would take to start.
_STARTING_SECONDS = 4.0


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


def _first_valid(plan: Plan, problem: Problem, grid: Sequence[Values]) -> tuple[Values, Task]:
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
    return values, task


def _in_batches(
    plan: Plan, typical: Values, batches: Sequence[Sequence[Values]], open_workers: OpenWorkers, asked: bool
) -> Generator[dict[Values, Record], None, None]:
    """Yield the records of each batch. A member that has none, for whatever reason, is left to be solved alone."""
    solve = partial(plan.solve_together, typical)
    waiting = deque(batches)
    started = time.perf_counter()
    # A batch of no members tells whether the problem can be batched at all.
    if not waiting or solve([]) is None:
        return
    while waiting and not asked and time.perf_counter() - started < _STARTING_SECONDS:
        yield solve(waiting.popleft()) or {}
    if waiting:
        with open_workers(len(waiting)) as pool:
            yield from (result for _, result in pool.map(solve, waiting) if isinstance(result, dict))


def _table(names: Sequence[str], grid: Sequence[Values], records: Mapping[Values, Record]) -> "pd.DataFrame":
    """Gather the swept constants, the members' own columns and, last, the three columns of their verdicts."""
    import pandas as pd

    ordered = [records[values] for values in grid]
    # A member that was not solved has no columns, and gets one row.
    rows = [len(next(iter(record["columns"].values()), [None])) for record in ordered]
    columns = dict(zip(names, np.repeat(grid, rows, axis=0).T, strict=True))
    for name in dict.fromkeys(name for record in ordered for name in record["columns"]):
        parts = [record["columns"].get(name, [None] * n) for record, n in zip(ordered, rows, strict=True)]
        columns[name] = np.concatenate([np.asarray(part, float) for part in parts])
    for name in ordered[0]["verdict"]:
        verdicts = pd.Series([record["verdict"][name] for record in ordered])
        heading = f"member {name}" if name in columns else name
        columns[heading] = verdicts.repeat(rows).array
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
    plan = Plan(*dump(base), tuple(map(str, over)), given, times, points, tuple(PASSES.values()), added_functions())
    typical, task = _first_valid(plan, base, grid)
    system = task.problem.system
    rows = len(times) if isinstance(times, list) else points or 1
    check_table_size(system, len(grid), rows)
    check_choice(jobs, executor, scheduler)
    Outputs(out, plot).check(inputs)

    journal = Journal(out, plan.fingerprint())
    records = journal.finished()
    resumed = sum(values in records for values in grid)
    done = itertools.count(resumed + 1)

    def keep(finished: Mapping[Values, Record], lasting: bool = True) -> None:
        new = {values: record for values, record in finished.items() if values not in records}
        records.update(new)
        journal.add(new if lasting else {})
        for count in itertools.islice(done, len(new)):
            if progress:
                progress(f"solved {count} of {len(grid)} members", count / len(grid))

    open_workers = partial(workers, jobs=jobs, executor=executor, scheduler=scheduler)
    if len(grid) >= _LEAST_BATCH and not task.options.reference:
        # A batch is the same whatever has been resumed and wherever it runs, and so are its members' last digits.
        size = max(_LEAST_BATCH, min(_BATCH_MEMBERS, _BATCH_ROWS // rows))
        batches = [grid[first : first + size] for first in range(0, len(grid), size)]
        unfinished = [batch for batch in batches if not all(values in records for values in batch)]
        asked = (jobs, executor, scheduler) != (None, None, None)
        with closing(_in_batches(plan, typical, unfinished, open_workers, asked)) as results:
            for finished in results:
                keep(finished)
    missing = [values for values in grid if values not in records]
    with open_workers(len(missing)) as pool:
        for values, result in pool.map(plan, missing):
            if isinstance(result, BaseException):
                keep({values: record_of(FAILED, " ".join(f"{type(result).__name__}: {result}".split()))}, lasting=False)
            else:
                keep({values: result})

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
