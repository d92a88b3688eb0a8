"""From an analysed problem to a solution: train, check, judge, report."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from symode import failures
from symode.api.checks import checked_members
from symode.api.reference_runner import ReferenceRunner
from symode.api.reference_samples import Monitor, error_monitor, monitored_times, with_samples
from symode.api.reporting import reported_solution
from symode.api.task import Listener, Task
from symode.api.threads import one_thread
from symode.api.verdict import judge
from symode.compiler.model import Model
from symode.networks.device import available_device
from symode.networks.network import Network
from symode.results.curve import Curve
from symode.results.modes import report_of_modes
from symode.results.solution import Solution
from symode.system.records import Array
from symode.training.outcome import Budget, Trained
from symode.training.solve import first_guesses
from symode.training.steadiness import unsteadiness
from symode.training.train import lower, train


@one_thread()
def run(
    task: Task,
    progress: Listener | None = None,
    *,
    catch_interrupt: bool = False,
    trainer: Callable[[Model, Budget], Trained] | None = None,
) -> Solution:
    """Solve, and return the result whether or not it converged. With `catch_interrupt`, also after Ctrl-C.

    A `trainer` takes the place of the usual training.
    """
    options = task.options
    runner = ReferenceRunner(task)
    model, monitor = _model_and_monitor(task, runner)
    started = time.perf_counter()
    lower(model, options)
    compile_seconds = task.compile_seconds + time.perf_counter() - started

    budget = Budget(options.max_seconds, progress)
    with _stop_on_interrupt(budget) if catch_interrupt else nullcontext():
        if model.system.kernels.error:
            from symode.api.kernel_error import train_with_kernels

            task, trained = train_with_kernels(task, budget)
            model = task.model
        else:
            trained = (
                trainer(model, budget) if trainer else train(model, options, task.tol, budget, monitor, *_start(task))
            )
    seconds = {"compile": compile_seconds, "train": time.perf_counter() - budget.started}

    def judged(own: Trained) -> Solution:
        return _judged(task, model, own, runner, budget, seconds, catch_interrupt)

    if not trained.modes:
        return judged(trained)
    modes = [judged(mode) for mode in trained.modes]
    return replace(modes[0], report=report_of_modes([mode.report for mode in modes]), spectrum=modes)


def _judged(
    task: Task,
    model: Model,
    trained: Trained,
    runner: ReferenceRunner,
    budget: Budget,
    seconds: dict[str, float],
    catch_interrupt: bool,
) -> Solution:
    """Check one trained curve against the reference, and report on it."""
    options = task.options
    members = checked_members(_trained_curve(model, trained), options.seed)
    if trained.failure is None and model.system.settlings:
        unsteady = (unsteadiness(each.system, each, each.times(), trained.norm, task.tol) for each in members)
        trained = replace(trained, failure=next(filter(None, unsteady), None))
    outcome = None
    if options.reference and not budget.interrupted and trained.span[0] < trained.span[1]:
        try:
            budget.progress("checking against SciPy")
            outcome = runner.check(members, trained)
            if model.system.memories and trained.failure is None:
                from symode.api.memory_check import with_quadrature_check

                trained = with_quadrature_check(members[0], trained, task.tol)
        except KeyboardInterrupt:
            if not catch_interrupt:
                raise
            budget.interrupted = True
    if budget.interrupted and trained.failure is None:
        trusted = trained.span if trained.error <= task.tol else trained.trusted
        trained = replace(trained, failure=failures.INTERRUPTED_CHECKS, trusted=trusted)

    verdict = judge(trained, outcome, str(model.system.time), task.tol)
    return reported_solution(task, members, trained, verdict, seconds | {"reference": runner.seconds})


def _start(task: Task) -> tuple[Array | None, Network | None]:
    """Return the parameters and the curve that a repeated solve starts from."""
    if task.given is None:
        return None, None
    return np.append(first_guesses(task.model), task.given.values), task.given.near


def _model_and_monitor(task: Task, runner: ReferenceRunner) -> tuple[Model, Monitor | None]:
    """Return the model to train on, and a monitor of its error. Only a deep network has its reference solved first."""
    model = task.model
    options = task.options
    device = available_device(options.device)
    if not options.deep or model.system.parameters or not (options.reference or options.samples):
        return model, None
    reference = runner.solve_before_training(None if options.samples else monitored_times(model.system.span))
    if options.samples:
        model = with_samples(model, reference, options.samples)
    if reference is None or not options.reference:
        return model, None
    return model, error_monitor(reference, device)


def _trained_curve(model: Model, trained: Trained) -> Curve:
    """Join the trained network to the model that it solves."""
    model = trained.learned_model or model
    parameters = trained.parameters if trained.parameters.size else np.zeros(len(model.system.parameters))
    return Curve(model, trained.network, trained.span, parameters)


@contextmanager
def _stop_on_interrupt(budget: Budget) -> Iterator[None]:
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
