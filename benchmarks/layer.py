"""Times a solve and its backward pass, by `symode.Layer` and by its rivals, at equal error in the gradient.

    python benchmarks/layer.py [--keep FILE] [--only SOLVER ...]

It needs torchdiffeq, torchode and diffrax. Times are CPU seconds on one thread, compiling apart. Each solver gets the
loosest tolerance that a short search finds at which the worst member's gradient is within `TARGET`, relative to its
largest entry. With `--keep`, times are saved in that file, and those that it has are not measured again.
"""

import argparse
import json
import math
import os
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from gradients import solvers
from gradients.problems import PROBLEMS
from suite.clock import patience, timed
from suite.tables import duration, figure, table

TARGET = 1e-6
TRIALS = 4
LOOSEST = 3e-3
# A solver has failed after this many seconds. A quick one is repeated for this long.
PATIENCE = 6.0
ENOUGH = 0.25

# Each with the tolerance to try first.
SOLVERS = {
    "symode": (solvers.with_symode, 3e-3),
    "symode, warm": (partial(solvers.with_symode, warm=True), 3e-3),
    "torchdiffeq dopri5": (partial(solvers.with_torchdiffeq, method="dopri5"), 1e-8),
    "torchdiffeq dopri8": (partial(solvers.with_torchdiffeq, method="dopri8"), 1e-8),
    "torchode Tsit5": (solvers.with_torchode, 1e-8),
    "Diffrax Tsit5": (partial(solvers.with_diffrax, method="Tsit5"), 1e-8),
    "Diffrax Kvaerno5": (partial(solvers.with_diffrax, method="Kvaerno5"), 1.2e-8),
}
CASES = [
    (name, batch)
    for name, problem in PROBLEMS.items()
    for batch in ((1, 100) if problem.stiff else (32,) if problem.neural else (1, 100, 2000))
]


@cache
def truth(name: str, batch: int) -> np.ndarray:
    """symode's gradient at a tight tolerance. Each rival that reaches the target confirms it that far."""
    return solvers.with_symode(PROBLEMS[name], PROBLEMS[name].values(batch))(1e-8)


def measure(solver: str, name: str, batch: int) -> dict[str, float]:
    """Return the seconds, the tolerance and the error of the loosest trial that meets the target."""
    make, tol = SOLVERS[solver]
    gradient = make(PROBLEMS[name], PROBLEMS[name].values(batch))
    expected = truth(name, batch)
    best = {"seconds": math.inf, "tol": 0.0}
    for _ in range(TRIALS):
        try:
            with patience(PATIENCE):
                seconds, found = timed(gradient, tol)
        except (TimeoutError, AssertionError):  # torchdiffeq asserts that its step has not vanished
            break
        error = float((np.abs(found - expected).max(1) / np.abs(expected).max(1)).max())
        if error <= TARGET and tol > best["tol"]:
            best = {"seconds": seconds, "tol": tol, "error": error}
        if TARGET / 3 <= error <= TARGET or (error <= TARGET and tol >= LOOSEST):
            break
        # A gradient with no digit is that of a solve that ran out of steps.
        factor = float(np.clip(0.7 * TARGET / error, 0.03, 30)) if error < 1 else 3.0
        tol = min(tol * factor, LOOSEST)
    if best["tol"] and (best["seconds"] < ENOUGH or solver.startswith("symode")):
        repeats = math.ceil(ENOUGH / max(best["seconds"], 2e-3))
        best["seconds"] = timed(lambda: [gradient(best["tol"]) for _ in range(repeats)])[0] / repeats
    return best


def row(name: str, batch: int, results: dict[str, dict[str, float]]) -> list[str]:
    def best(library: str) -> float:
        own = (found["seconds"] for key, found in results.items() if key.startswith(f"{name}/{batch}/{library}"))
        return min(own, default=math.inf)

    cold, warm = (results[f"{name}/{batch}/{solver}"]["seconds"] for solver in ("symode", "symode, warm"))
    times = [cold, warm, *map(best, ("torchdiffeq", "torchode", "Diffrax"))]
    gains = [min(times[2:4]) / cold, times[4] / cold]
    cells = [duration(seconds) if seconds < math.inf else "fails" for seconds in times]
    return [name, f"{batch:,}", *cells, *(figure(float(f"{gain:.2g}")) if gain < math.inf else "" for gain in gains)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="measure the solvers whose names start so")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    results = json.loads(arguments.keep.read_text()) if arguments.keep and arguments.keep.exists() else {}
    for name, batch in CASES:
        unsuited = "Diffrax Tsit5" if PROBLEMS[name].stiff else "Diffrax Kvaerno5"
        for solver in SOLVERS:
            key = f"{name}/{batch}/{solver}"
            if key not in results and solver != unsuited and solver.startswith(tuple(arguments.only)):
                results[key] = measure(solver, name, batch)
                if arguments.keep:
                    arguments.keep.write_text(json.dumps(results, indent=1))
    header = ["problem", "batch", "symode", "warm", "torchdiffeq", "torchode", "Diffrax", "gain on torch", "on Diffrax"]
    print(table(header, (row(name, batch, results) for name, batch in CASES)))


if __name__ == "__main__":
    main()
