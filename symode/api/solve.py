"""`symode.solve`: one problem in, one solution out, and the files that were asked for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symode.api.repeats import Call
from symode.api.task import Listener
from symode.errors import NotConverged, ProblemError
from symode.language.problem import Problem
from symode.results.events import require_events
from symode.results.files import FilePath
from symode.results.members import member_grid
from symode.results.outputs import EVENTS, Outputs, named_times, planned_times, reached_times

if TYPE_CHECKING:
    from symode.results.solution import Solution


def solve(
    problem: Problem | FilePath,
    *,
    overrides: Mapping[Any, Any] | None = None,
    data: Any = None,
    out: FilePath | None = None,
    at: Any = None,
    points: int | None = None,
    bands: bool = False,
    plot: FilePath | None = None,
    corner: FilePath | None = None,
    save: FilePath | None = None,
    progress: Listener | None = None,
    **options: Any,
) -> "Solution":
    """Solve a problem, or the equation file at a path.

    `options` are those of the command line (`tol`, `network`, `reference`, `max_seconds`, ...), and win over the
    file's `set:` lines. `overrides` replaces constants, initial values or the span, and `data` the observations.
    `out`, `plot` and `save` are paths to write. The table has the times `at`, which may also be "end" or "events", or
    else `points` evenly spaced ones. After a fit, `bands` adds standard errors to it, and `corner` is one more plot.
    `progress(stage, fraction or None)` is called as the work goes on.

    Raises ProblemError for bad input, and NotConverged, with the best solution so far, for a missed tolerance.
    """
    call = Call(problem, overrides, data, options)
    inputs = call.inputs
    system = call.task.problem.system
    outputs = Outputs(out, plot, save, corner, bands)
    if (bands or corner is not None) and not (system.experiments and (system.unknowns or system.unknown_terms)):
        raise ProblemError("bands and a corner plot show the uncertainty of a fit, and this problem fits nothing.")
    times = planned_times(system, at, points)
    if named_times(at) == EVENTS:
        require_events(system)
    member_grid(system, None, len(times))  # refuses a table that is too large
    outputs.check(inputs)

    # Only now, so that bad input never waits for torch.
    from symode.results.storage import OWN_MODULE

    if save is not None and not isinstance(call.task.options.network, str):
        raise ProblemError(OWN_MODULE)
    solution = replace(call.solve(progress), inputs=inputs)

    reached = reached_times(solution.curve, at, points)
    if at is not None and not named_times(at) and (beyond := len(times) - len(reached)):
        left_out = f"{beyond} of the times asked for lie beyond the solution, and are left out of the table."
        solution = replace(solution, report=replace(solution.report, warnings=[*solution.report.warnings, left_out]))
    outputs.write(solution, reached)
    if not solution.report.converged:
        raise NotConverged(solution.report.message, solution)
    return solution
