"""Times a solve and its backward pass, by `symode.Layer` and by its rivals, at equal error in the gradient.

    python benchmarks/layer.py [PROBLEM ...]

It needs torchdiffeq, torchode and diffrax. Times are CPU seconds on one thread, compiling apart. Each solver gets the
loosest tolerance that a short search finds at which the worst member's gradient is within `TARGET`, relative to its
largest entry. The solvers are then timed in turn, on inputs that move from round to round as in a training loop.
"""

import argparse
import math
import os
import sys
from functools import partial
from statistics import geometric_mean, median

import numpy as np
import torch
from gradients import solvers
from gradients.problems import PROBLEMS, Problem
from suite.clock import patience, timed
from suite.tables import duration, figure, table

TARGET = 1e-6
TRIALS = 4
LOOSEST = 3e-3
# A solver has failed after this many seconds.
PATIENCE = 6.0
# The median of this many rounds counts. Each moves the inputs by about this share.
ROUNDS = 5
STEP = 1e-3
# A call that takes less than this many seconds is timed after one of its own, with the processor's caches filled.
BRIEF = 0.1

# Each with the tolerance to try first.
SOLVERS = {
    "symode": (solvers.with_symode, 3e-3),
    "warm": (partial(solvers.with_symode, warm=True), 3e-3),
    "torchdiffeq dopri5": (partial(solvers.with_torchdiffeq, method="dopri5"), 1e-8),
    "torchdiffeq dopri8": (partial(solvers.with_torchdiffeq, method="dopri8"), 1e-8),
    "torchode Tsit5": (solvers.with_torchode, 1e-8),
    "Diffrax Tsit5": (partial(solvers.with_diffrax, method="Tsit5"), 1e-8),
    "Diffrax Kvaerno5": (partial(solvers.with_diffrax, method="Kvaerno5"), 1.2e-8),
}
COLUMNS = ("symode", "warm", "torchdiffeq", "torchode", "Diffrax")


def loosest(gradient: solvers.Solver, tol: float, values: np.ndarray, expected: np.ndarray) -> float:
    """Return the loosest tolerance among the trials that meet the target, or zero."""
    best = 0.0
    for _ in range(TRIALS):
        try:
            with patience(PATIENCE):
                found = gradient(tol, values)
        except (TimeoutError, AssertionError):  # torchdiffeq asserts that its step has not vanished
            break
        error = float((np.abs(found - expected).max(1) / np.abs(expected).max(1)).max())
        if error <= TARGET:
            best = max(best, tol)
        if TARGET / 3 <= error <= TARGET or (error <= TARGET and tol >= LOOSEST):
            break
        # A gradient with no digit is that of a solve that ran out of steps.
        factor = float(np.clip(0.7 * TARGET / error, 0.03, 30)) if error < 1 else 3.0
        tol = min(tol * factor, LOOSEST)
    return best


def measure(problem: Problem, batch: int) -> list[float]:
    """Return the seconds for each of the `COLUMNS`: those of its quickest method, or infinity if none succeeds."""
    values = problem.values(batch)
    # Each rival that reaches the target confirms this gradient that far.
    expected = solvers.with_symode(problem)(1e-8, values)
    calls = {}
    for name, (make, first_tol) in SOLVERS.items():
        if name == ("Diffrax Tsit5" if problem.stiff else "Diffrax Kvaerno5"):
            continue
        gradient = make(problem)
        if name.startswith("Diffrax"):
            gradient(LOOSEST, values)  # compiles
        if name == "warm":
            tol = calls["symode"].args[0]
            gradient(tol, values)
        else:
            tol = loosest(gradient, first_tol, values, expected)
        if tol:
            calls[name] = partial(gradient, tol)

    rng = np.random.default_rng(1)
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        earlier = values * rng.normal(1, STEP, values.shape)
        values = earlier * rng.normal(1, STEP, values.shape)
        for name, call in calls.items():
            if min(times[name], default=0) < BRIEF:
                call(earlier)
            times[name].append(timed(call, values)[0])
    return [
        min((median(own) for name, own in times.items() if name.startswith(column)), default=math.inf)
        for column in COLUMNS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), metavar="PROBLEM")
    names = parser.parse_args().problems
    torch.set_num_threads(1)
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    rows = []
    on_torch: dict[int, list[float]] = {}
    for name in names:
        problem = PROBLEMS[name]
        for batch in (1, 100) if problem.stiff else (32,) if problem.neural else (1, 100, 2000):
            times = cold, _, torchdiffeq, torchode, diffrax = measure(problem, batch)
            gains = [min(torchdiffeq, torchode) / cold, diffrax / cold]
            cells = [duration(seconds) if seconds < math.inf else "fails" for seconds in times]
            cells += [figure(float(f"{gain:.2g}")) if gain < math.inf else "" for gain in gains]
            rows.append([name, f"{batch:,}", *cells])
            print(*rows[-1], sep=" | ", file=sys.stderr)
            if not problem.stiff:
                on_torch.setdefault(batch, []).append(gains[0])
    print(table(["problem", "batch", *COLUMNS, "gain on torch", "on Diffrax"], rows))
    means = (f"{geometric_mean(gains):.2f} for {batch:,}" for batch, gains in on_torch.items())
    print(f"\nGeometric means of the gains on torch: {', '.join(means)}.")


if __name__ == "__main__":
    main()
