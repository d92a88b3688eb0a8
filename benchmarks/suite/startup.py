"""What a user waits for besides training: imports, reading and compiling, and the whole command."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from suite.clock import apart, python, timed
from suite.problems import EQUATIONS
from suite.systems import heat_chain
from suite.tables import duration, table

SIZES = (10, 100, 1000)
REPEATS = 5
HEAVY = {"matplotlib", "numpy", "pandas", "scipy", "sympy", "torch"}

SCIPY_SCRIPT = """
from scipy.integrate import solve_ivp
solve_ivp(lambda t, y: (y[1], 144 * (y[0] - y[0] ** 3)), (0, 1), (1.8, 0), "DOP853", rtol=1e-8, atol=1e-9)
"""


def process(arguments, status):
    """Return the wall-clock seconds and the peak megabytes of a fresh interpreter with default settings.

    To be called from a small process, since a child's peak starts from its parent's.
    """
    started = time.perf_counter()
    child = python(*arguments, one_thread=False, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, ended, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ended)
    if child.returncode != status:
        raise RuntimeError(f"python {' '.join(arguments)} ended with status {child.returncode}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def heavy_imports(arguments):
    log = python("-X", "importtime", *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE).communicate()[1]
    return sorted(HEAVY & set(re.findall(r"\| +(\w+)", log)))


def compiling(size):
    """Time the stages from text to the residuals and their partial derivatives in torch, imports excluded."""
    import torch

    from symode.compiler.pipeline import analyse
    from symode.compiler.runtime.lowered import Lowered
    from symode.language import parse

    text = heat_chain(size)
    reading, system = timed(lambda: parse(text).system)
    analysis, model = timed(analyse, system)
    point = torch.ones(1, len(model.columns), dtype=torch.float64)
    return reading, analysis, timed(lambda: Lowered(model).equations.linearise_sparse(point))[0]


def measure(settings):
    duffing = str(EQUATIONS / "duffing.txt")
    with tempfile.TemporaryDirectory() as folder:
        bad = Path(folder) / "bad.txt"
        bad.write_text("y' = -k*y; y(0) = 1; t in [0, 1]")
        # Each command's arguments to Python, and its exit status.
        commands = {
            "`import sympy`": (["-c", "import sympy"], 0),
            "`import torch`": (["-c", "import torch"], 0),
            "`symode --help`": (["-m", "symode", "--help"], 0),
            "`symode check equations/duffing.txt`": (["-m", "symode", "check", duffing], 0),
            "`symode solve`, on bad input": (["-m", "symode", "solve", str(bad)], 2),
            "`symode solve equations/duffing.txt`": (["-m", "symode", "solve", duffing], 0),
            "the same problem by `solve_ivp`": (["-c", SCIPY_SCRIPT], 0),
        }
        rounds = [
            {name: apart("suite.startup.process", *command)() for name, command in commands.items()}
            for _ in range(REPEATS)
        ]
        for name, (arguments, _) in commands.items():
            seconds, megabytes = min(found[name] for found in rounds)
            yield {"name": name, "seconds": seconds, "megabytes": megabytes, "imports": heavy_imports(arguments)}
    for size in SIZES:
        yield {"name": size, "stages": apart("suite.startup.compiling", size)()}


def render(rows):
    runs = {row["name"]: row for row in rows if "seconds" in row}
    stages = {row["name"]: row["stages"] for row in rows if "stages" in row}
    processes = table(
        ("process", "time", "peak memory", "heavy imports"),
        (
            (name, duration(run["seconds"]), f"{run['megabytes']:.0f} MB", ", ".join(run["imports"]))
            for name, run in runs.items()
        ),
    )
    sizes = table(
        ("equations", "reading", "analysis", "lowering", "all"),
        ((f"{size:,}", *map(duration, (*times, sum(times)))) for size, times in stages.items()),
    )
    return "\n\n".join((processes, sizes))
