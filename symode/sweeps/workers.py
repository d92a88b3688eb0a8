"""Where the members of a sweep run: in this process, on local processes, on the caller's executor or on Dask."""

import itertools
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from symode.errors import ProblemError

Item = TypeVar("Item")
Result = TypeVar("Result")
Submit = Callable[[Callable[[Any], Any], Any], Future[Any]]

# Each local worker holds its own torch, some 300 MB; more than this must be asked for.
_MOST_DEFAULT_JOBS = 8
# The members already fill the cores, so threads within one would only compete.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# A worker whose sweep was killed ends by itself after this long without work.
_IDLE_SECONDS = 30
_CONNECT_SECONDS = 10
# Enough to keep an executor of unknown size busy.
_REMOTE_BACKLOG = 1024


@dataclass(frozen=True)
class Workers:
    """Somewhere to submit calls."""

    submit: Submit
    # How many items to have under way at once.
    backlog: int

    def _completed(
        self, f: Callable[[Item], Result], items: Iterable[Item], backlog: int
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Submit the items, at most `backlog` at once, and yield each with its future when that is done."""
        waiting = iter(items)
        running: dict[Future[Result], Item] = {}
        try:
            while True:
                for item in itertools.islice(waiting, backlog - len(running)):
                    running[self.submit(f, item)] = item
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future
        finally:
            for future in running:
                future.cancel()

    def map(self, f: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result | BaseException]]:
        """Yield each item with its result, or with what it raised, as they finish.

        A worker that dies takes other items with it, so those that fail are tried once more, each on its own.
        """
        lost = []
        for item, future in self._completed(f, items, self.backlog):
            if _exception_of(future) is None:
                yield item, future.result()
            else:
                lost.append(item)
        for item, future in self._completed(f, lost, 1):
            yield item, _exception_of(future) or future.result()


def _exception_of(future: Future[Any]) -> BaseException | None:
    return CancelledError() if future.cancelled() else future.exception()


def _run_in_process(f: Callable[[Any], Any], item: Any) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(f(item))
    except Exception as error:
        future.set_exception(error)
    return future


@contextmanager
def _local_processes(jobs: int) -> Iterator[Workers]:
    # Unlike the standard pool, loky's neither forks a process that has torch's threads nor reruns the user's script.
    from loky import ProcessPoolExecutor

    def start() -> Any:
        # The workers ignore Ctrl-C, which this process handles.
        return ProcessPoolExecutor(
            jobs,
            timeout=_IDLE_SECONDS,
            env=_ONE_THREAD,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )

    pool = start()

    def submit(f: Callable[[Any], Any], item: Any) -> Any:
        nonlocal pool
        try:
            return pool.submit(f, item)
        except BrokenExecutor:
            pool = start()
            return pool.submit(f, item)

    try:
        yield Workers(submit, 2 * jobs)
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def _dask(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise ProblemError("'scheduler' needs Dask, which is an optional extra: pip install distributed") from None
    try:
        client = Client(address, set_as_default=False, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ProblemError(f"cannot reach a Dask scheduler at '{address}': {error}") from None
    with client:
        yield Workers(client.get_executor(pure=False).submit, _REMOTE_BACKLOG)


# Opens workers for so many items.
OpenWorkers = Callable[[int], AbstractContextManager[Workers]]


def check_choice(jobs: int | None, executor: Executor | None, scheduler: str | None) -> None:
    """Raise ProblemError unless the arguments name at most one kind of workers."""
    if sum(choice is not None for choice in (jobs, executor, scheduler)) > 1:
        raise ProblemError("give only one of 'jobs', 'executor' and 'scheduler'.")
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise ProblemError(f"'jobs' must be a whole number of at least 1, not {jobs!r:.60}.")


@contextmanager
def workers(count: int, jobs: int | None, executor: Executor | None, scheduler: str | None) -> Iterator[Workers]:
    """Open the workers that the arguments ask for, to run `count` items, and close them after the block."""
    if executor is not None:
        yield Workers(executor.submit, _REMOTE_BACKLOG)
    elif scheduler is not None:
        with _dask(scheduler) as remote:
            yield remote
    else:
        from loky import cpu_count

        processes = min(count, jobs or min(cpu_count(), _MOST_DEFAULT_JOBS))
        if processes <= 1:
            yield Workers(_run_in_process, 1)
        else:
            with _local_processes(processes) as local:
                yield local
