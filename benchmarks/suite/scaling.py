"""The cost of ten times the span, and of ten times the variables of a sparse system."""

import re
import time
from pathlib import Path

from suite import systems
from suite.clock import apart
from suite.tables import duration, figure, table

FACTOR = 10
# What is ten times larger, the function of `systems` that writes it, and its smaller size.
CASES = {
    "span of a pendulum": ("pendulum", 500),
    "span of a stiff van der Pol oscillator": ("relaxation", 300),
    "span of a boundary problem": ("forced_beam", 100),
    "cells of a reaction-diffusion chain": ("heat_chain", 50),
    "masses of a spring chain": ("spring_chain", 20),
}


def peak_megabytes():
    # Not `ru_maxrss`, which starts from the size of the parent process.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def cost(system, size):
    """Return the seconds, megabytes and verdict of a solve without the reference, after one that pays for imports."""
    import symode

    def solve(size):
        try:
            return symode.solve(symode.parse(getattr(systems, system)(size)), reference=False).report.status
        except symode.NotConverged as missed:
            return missed.solution.report.status

    solve(2)
    started = time.process_time()
    status = solve(size)
    return time.process_time() - started, peak_megabytes(), status


def measure(settings, cases=CASES):
    for name, (system, size) in cases.items():
        runs = [apart("suite.scaling.cost", system, each)() for each in (size, FACTOR * size)]
        yield {"name": name, "size": size, "runs": runs}


def render(rows):
    cells = []
    for row in rows:
        seconds, megabytes, statuses = zip(*row["runs"], strict=True)
        size = row["size"]
        cells.append(
            (
                f"{row['name']}, {size:,} to {FACTOR * size:,}",
                " to ".join(map(duration, seconds)),
                " to ".join(map(figure, megabytes)) + " MB",
                ", then ".join(dict.fromkeys(statuses)),
            )
        )
    return table(("ten times the", "time", "peak memory", "verdict"), cells)
