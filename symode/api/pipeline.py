"""From an analysed problem to a solution: train, check, judge, report."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from symode import failures
from symode.api import evidence, teaching
from symode.api.evidence import Check, Referee
from symode.api.task import Listener, Task
from symode.api.threads import one_thread
from symode.api.verdict import exact_warnings, judge
from symode.compiler.model import Model
from symode.compiler.passes.terms import as_fitted
from symode.compiler.pipeline import analyse
from symode.networks.device import available_device
from symode.results.curve import Curve
from symode.results.report import Report, plain
from symode.results.solution import Solution
from symode.training.outcome import Budget, Trained
from symode.training.train import lower, train

# The reference solve may take this many times as long as training did, and always the least of these seconds.
_REFERENCE_SHARE = 3.0
_REFERENCE_SECONDS = 10.0
# After a failure it only adds to the picture, and often meets the same obstacle.
_REFERENCE_SECONDS_AFTER_FAILURE = 3.0


@contextmanager
def _asking_to_stop(budget: Budget) -> Iterator[None]:
    """Within the block, a first Ctrl-C asks training to stop with what it has, and a second aborts as usual."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or previous is not signal.default_int_handler:
        yield
        return

    def ask(*_: object) -> None:
        budget.interrupted = True
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, ask)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _allowance(task: Task, seconds: float) -> float:
    return min(seconds, task.options.max_seconds or seconds)


def _lesson(task: Task, referee: Referee) -> tuple[Model, teaching.Watch | None]:
    """The model to train on and the gauge to watch. Only for a deep network does the reference come first."""
    model, options, device = task.model, task.options, available_device(task.options.device)
    if not options.deep or model.system.parameters or not (options.reference or options.samples):
        return model, None
    reference = referee.early = referee.solve(np.zeros(0), _REFERENCE_SECONDS)
    if options.samples:
        model = teaching.with_samples(model, reference, options.samples)
    return model, teaching.watcher(reference, device) if reference and options.reference else None


def _checks(task: Task, referee: Referee, members: list[Curve], trained: Trained, seconds: float) -> list[Check]:
    passed = trained.failure is None and trained.error <= task.tol
    allowed = max(_REFERENCE_SECONDS, _REFERENCE_SHARE * seconds) if passed else _REFERENCE_SECONDS_AFTER_FAILURE
    if not passed and task.model.origin is not None:
        # There is nothing to compare beyond the point at which training gave up.
        referee.model = replace(referee.model, system=replace(referee.model.system, span=trained.span))
    checks = (referee.check(member, _allowance(task, allowed) / len(members)) for member in members)
    return sorted(filter(None, checks), key=lambda check: -check.comparison.error)


def _reference_entry(check: Check) -> dict[str, Any]:
    reference = check.reference
    return {
        "method": reference.method,
        "error": check.comparison.error,
        "accuracy": reference.accuracy,
        "span": reference.span,
    }


def _solution(
    task: Task, members: list[Curve], trained: Trained, checks: list[Check], seconds: dict[str, float]
) -> Solution:
    system, options, curve = task.model.system, task.options, members[0]
    verdict = judge(trained, checks, task.tol)
    exact = evidence.against_exact(members, task.tol)

    notes = [*system.notes, *getattr(trained, "notes", ()), *verdict.notes]
    if options.reference and not checks and verdict.failure is None:
        notes.append("no reference solve could be had for this problem, so the verdict is the trainer's alone.")
    if options.deep and options.samples:
        notes.append(f"the network was trained on samples of the reference solve at {len(options.samples)} time(s).")
    details = dict(trained.details)
    if trained.windows is not None:
        details["windows"] = trained.windows
    if trained.findings is not None:
        details |= trained.findings.report_entries()
    data = [series for experiment in system.experiments for series in experiment.series]
    if data and not system.parameters and not system.unknown_terms:
        details["sse"] = evidence.sum_of_squares(curve, data)

    entries = {
        "status": verdict.status,
        "cause": verdict.failure and verdict.failure.cause.value,
        "message": verdict.message(str(system.time), task.tol),
        "error_estimate": trained.error,
        "tol": task.tol,
        "network": options.network if isinstance(options.network, str) else type(options.network).__name__,
        "optimizer": options.optimizer if options.deep else "gauss-newton",
        "span": trained.span,
        "trusted": verdict.trusted,
        "seconds": seconds,
        "reference": _reference_entry(checks[0]) if checks else None,
        "exact_error": exact and exact.error,
        "invariants": evidence.invariant_entries(members),
        "notes": notes,
        "warnings": [*trained.warnings, *exact_warnings(exact, verdict, task.tol)],
        "details": details,
    }
    comparisons = [*(check.comparison for check in checks[:1]), *([exact] if exact else [])]
    return Solution(task.problem, curve, Report(**plain(entries)), comparisons)


@one_thread()
def run(task: Task, progress: Listener | None = None, *, catch_interrupt: bool = False) -> Solution:
    """Solve, and return the result whether or not it converged. With `catch_interrupt`, so does Ctrl-C."""
    options, referee = task.options, Referee(task.model, task.tol)
    model, watch = _lesson(task, referee)
    started = time.perf_counter()
    lower(model, options)
    compiling = task.compile_seconds + time.perf_counter() - started

    budget = Budget(options.max_seconds, progress)
    with _asking_to_stop(budget) if catch_interrupt else nullcontext():
        trained = train(model, options, task.tol, budget, watch=watch)
    training = time.perf_counter() - budget.started

    if trained.learned_model is not None:
        referee.model = model = trained.learned_model
    elif model.system.unknown_terms:
        referee.model = model = analyse(as_fitted(model.system, trained.details["terms"]))
    parameters = trained.parameters if trained.parameters.size else np.zeros(len(model.system.parameters))
    members = evidence.checked_members(Curve(model, trained.network, trained.span, parameters), options.seed)
    checks: list[Check] = []
    if options.reference and not budget.interrupted and trained.span[0] < trained.span[1]:
        try:
            budget.progress("checking against SciPy")
            checks = _checks(task, referee, members, trained, training)
        except KeyboardInterrupt:
            if not catch_interrupt:
                raise
            budget.interrupted = True
    if budget.interrupted and trained.failure is None:
        trusted = trained.span if trained.error <= task.tol else trained.trusted
        trained = replace(trained, failure=failures.INTERRUPTED_CHECKS, trusted=trusted)
    seconds = {"compile": compiling, "train": training, "reference": referee.seconds}
    return _solution(task, members, trained, checks, seconds)
