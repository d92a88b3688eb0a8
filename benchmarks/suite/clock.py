"""Ways to time: a call, several calls in turn, and a whole process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A call is repeated this often, or until it has taken `ENOUGH` seconds in all.
REPEATS = 5
ENOUGH = 0.3
BENCHMARKS = Path(__file__).resolve().parents[1]
THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def timed(f: Callable, *arguments: Any) -> tuple[float, Any]:
    """Return a call's CPU seconds and its result."""
    started = time.process_time()
    result = f(*arguments)
    return time.process_time() - started, result


def best_times(calls: Mapping[str, Callable]) -> dict[str, float]:
    """Return each call's least time. They take turns, so that a change in the machine's load meets all of them."""
    times = {name: [] for name in calls}
    for _ in range(REPEATS):
        for name, call in calls.items():
            if sum(times[name]) < ENOUGH:
                times[name].append(timed(call)[0])
    return {name: min(found) for name, found in times.items()}


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Raise TimeoutError after that much CPU time. It polls, since a CPU timer coarsens `process_time` on Linux."""
    deadline = time.process_time() + seconds

    def poll(*_):
        if time.process_time() > deadline:
            raise TimeoutError

    signal.signal(signal.SIGALRM, poll)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds / 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def python(*arguments: str, one_thread: bool = True, **streams: Any) -> subprocess.Popen:
    """Start a fresh interpreter. Without `one_thread`, the libraries choose their own number of threads."""
    environment = {name: value for name, value in os.environ.items() if one_thread or name not in THREAD_SETTINGS}
    return subprocess.Popen([sys.executable, *arguments], cwd=BENCHMARKS, env=environment, text=True, **streams)


def apart(function: str, *arguments: Any, one_thread: bool = True) -> Callable[[], Any]:
    """Start `module.function(*arguments)` in a process of its own. Return a function that waits for its value."""
    module = function.rpartition(".")[0]
    code = f"import json, {module}; print('\\n' + json.dumps({function}(*{arguments!r})))"
    process = python("-c", code, one_thread=one_thread, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def result():
        output, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{function}{arguments!r:.100} failed:\n{errors}")
        return json.loads(output.splitlines()[-1])

    return result
