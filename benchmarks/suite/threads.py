"""The libraries' default number of threads beside one thread, for one process and for two at once."""

import time

from suite import systems
from suite.clock import apart
from suite.problems import BY_NAME
from suite.tables import duration, table

# Each problem's text and network.
WORK = {
    "`duffing`": (BY_NAME["duffing"].text, "windows"),
    "`hires`": (BY_NAME["hires"].text, "windows"),
    "reaction-diffusion, 50 cells": (systems.heat_chain(50), "windows"),
    "`duffing`, by `mlp`": (BY_NAME["duffing"].text, "mlp"),
}
# Whether a process is held to one thread, and how many run at once.
SET_UPS = {
    "one thread": (True, 1),
    "default": (False, 1),
    "two, one thread each": (True, 2),
    "two, default": (False, 2),
}
# All processes start each problem on the same tick of the clock, and solve it over and over for this many seconds.
SECONDS = 2.0
# The first tick leaves them this long for their imports.
IMPORTS = 6.0


def mean_times(start):
    """Return the wall-clock seconds that a solve from Python takes, for each problem."""
    import symode

    problems = {name: (symode.parse(text), network) for name, (text, network) in WORK.items()}
    symode.solve(problems["`duffing`"][0])
    found = {}
    for turn, (name, (problem, network)) in enumerate(problems.items()):
        time.sleep(max(0, start + 1.5 * SECONDS * turn - time.time()))
        began = time.perf_counter()
        count = 0
        while time.perf_counter() - began < SECONDS:
            symode.solve(problem, network=network, reference=False)
            count += 1
        found[name] = (time.perf_counter() - began) / count
    return found


def measure(settings):
    for name, (one_thread, count) in SET_UPS.items():
        start = time.time() + IMPORTS
        running = [apart("suite.threads.mean_times", start, one_thread=one_thread) for _ in range(count)]
        results = [wait() for wait in running]
        yield {"name": name, "seconds": {work: max(result[work] for result in results) for work in WORK}}


def render(rows):
    seconds = {row["name"]: row["seconds"] for row in rows}
    cells = [(work, *(duration(times[work]) for times in seconds.values())) for work in WORK]
    return table(("problem", *seconds), cells)
