"""Gathers the verdict and the figures of a solve into its report."""

from itertools import compress
from typing import Any

import numpy as np

from symode.api.checks import against_exact, invariant_entries
from symode.api.reference_check import ReferenceCheck
from symode.api.task import Task
from symode.api.values import value_entries
from symode.api.verdict import Verdict, exact_warnings
from symode.reference.difference import peaks
from symode.results.curve import Curve
from symode.results.events import event_entries
from symode.results.members import choosers
from symode.results.report import Report, plain
from symode.results.solution import Solution
from symode.results.stated import stated_results
from symode.system.continuity import has_steps
from symode.training.outcome import Trained

# An output has no pole at a time if it is at most the first factor larger there than so many times further away.
_BOUNDED = 1.2
_FURTHER = 10.0
# The share of the span that counts as an instant.
_INSTANT = 1e-5


def reported_solution(
    task: Task, members: list[Curve], trained: Trained, verdict: Verdict, seconds: dict[str, float]
) -> Solution:
    """Make the solution that the user gets. `members` are the curves that were checked, and `seconds` the stages'."""
    options = task.options
    exact = against_exact(members, trained.norm.coarsened(), task.tol)
    details = _details(task, members[0], trained)
    details |= event_entries(task.problem.system, trained.firings, trained.span)
    values, value_notes = value_entries(members, () if verdict.failure else trained.values, details, task.tol)
    entries = {
        "status": verdict.status,
        "cause": verdict.failure and verdict.failure.cause.value,
        "message": verdict.message(str(task.model.system.time), task.tol),
        "error_estimate": trained.error,
        "tol": task.tol,
        "network": options.network if isinstance(options.network, str) else type(options.network).__name__,
        "optimizer": options.optimizer if options.deep else "gauss-newton",
        "span": trained.span,
        "trusted": verdict.trusted,
        "seconds": seconds,
        "reference": verdict.check and _reference_entry(verdict.check),
        "exact_error": exact and exact.error,
        "invariants": invariant_entries(members),
        "values": values,
        "notes": [*_notes(task, members[0], trained, verdict), *value_notes],
        "warnings": [*trained.warnings, *exact_warnings(exact, verdict, task.tol)],
        "details": details,
    }
    comparisons = [verdict.check.comparison] if verdict.check else []
    if exact:
        comparisons.append(exact)
    return Solution(task.problem, *stated_results(members[0], Report(**plain(entries)), comparisons))


def _reference_entry(check: ReferenceCheck) -> dict[str, Any]:
    reference = check.reference
    return {
        "method": reference.method,
        "error": check.comparison.error,
        "accuracy": reference.accuracy,
        "span": reference.span,
    }


def _are_jumps(curve: Curve, name: str, intervals: list[tuple[float, float]]) -> bool:
    """Tell whether an output's empty cells are only the instants of its jumps, towards which it stays bounded."""
    stepped = [each.expression for each in curve.system.outputs if each.name == name and has_steps(each.expression)]
    start, end = curve.span
    instant = _INSTANT * (end - start)
    if not stepped or not np.isfinite(instant) or np.ptp(intervals, axis=1).max() > instant:
        return False
    beside = np.mean(intervals, 1)[:, None] + instant * np.outer([1, _FURTHER], [-1, 1])[:, None]
    near, further = np.abs(curve.evaluate(stepped, beside.clip(start, end).ravel())).reshape(2, -1)
    return bool((near <= _BOUNDED * further).all())


def _notes(task: Task, curve: Curve, trained: Trained, verdict: Verdict) -> list[str]:
    system = task.model.system
    notes = [*system.notes, *trained.notes]
    for name, intervals in trained.empty_cells.items():
        # The largest number stands for infinity, which JSON lacks.
        low, high = (end * np.inf if abs(end) == np.finfo(float).max else end for end in intervals[0])
        where = f"near {system.time} = {low:.6g}"
        at_jumps = _are_jumps(curve, name, intervals)
        if f"{low:.6g}" != f"{high:.6g}" and not at_jumps:
            where = f"for {system.time} in [{low:.6g}, {high:.6g}]"
        if len(intervals) > 1:
            where += f" and in {len(intervals) - 1} more place(s)"
        if at_jumps:
            notes.append(f"the output {name} switches {where}, and a cell at such an instant is empty.")
        else:
            notes.append(
                f"the output {name} cannot be had to the tolerance {where} (a pole, 0/0 or lost digits), "
                "so its cells there are empty."
            )
    notes += verdict.notes
    if task.options.deep and task.options.samples:
        count = len(task.options.samples)
        notes.append(f"the network was trained on samples of the reference solve at {count} time(s).")
    return notes


def _details(task: Task, curve: Curve, trained: Trained) -> dict[str, Any]:
    """Collect the entries that only some kinds of problem have."""
    details: dict[str, Any] = {}
    if trained.windows is not None:
        details["windows"] = trained.windows
    if trained.findings is not None:
        details |= trained.findings.report_entries()
    if trained.empty_cells:
        details["empty_cells"] = trained.empty_cells
    if at_zero := _variables_at_zero(curve, trained):
        details["at_zero"] = at_zero
    system = task.model.system
    if any(own.series for own in system.experiments) and not system.parameters and not system.unknown_terms:
        from symode.training.fit.result import judged_by_data

        details |= judged_by_data(task.model, task.options, task.tol, trained).report_entries()
    return details


def _variables_at_zero(curve: Curve, trained: Trained) -> list[str]:
    """Name the variables that are lost in the rounding of the others. In a family, that differs by member."""
    if not np.any(trained.norm.resolution) or choosers(curve.system) or curve.is_empty:
        return []
    at_zero = trained.norm.stays_at_zero(peaks(curve(curve.times())))
    pooled = {name for pool in curve.system.pools for name in pool}
    return [name for name in compress(curve.system.variables, at_zero) if name not in pooled]
