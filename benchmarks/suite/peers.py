"""symode's two networks beside the PINN libraries, on the paper's problems."""

import math

from suite.clock import apart, timed
from suite.problems import BY_NAME, PAPER
from suite.search import NO_RUN, TOLERANCES, Run, candidates, ladder, race
from suite.solvers import compiled_network, network
from suite.tables import duration, figure, geometric_mean, table, targets
from suite.truth import truth_of
from symode.options import LOOSE_TOL

PACKAGES = ("jinns", "jax", "DeepXDE", "neurodiffeq")
LIBRARIES = ("jinns", "DeepXDE", "neurodiffeq")
# A larger error is a wrong curve.
SOLVED = 1e-3
# A library's time is that at which it first came within this factor of its least error.
NEAR = 2
# How many times faster, and how many times more accurate, each network is to be.
GOALS = {"windows": (1000, 100), "mlp": (5, 1)}


def _result(run):
    """(seconds, error)."""
    least = min(error for _, error in run["history"])
    return next(seconds for seconds, error in run["history"] if error <= NEAR * least), least


def _best(libraries):
    """The result of the most accurate library, if it solved the problem."""
    best = min(map(_result, libraries.values()), key=lambda result: result[1])
    return best if best[1] <= SOLVED else None


def _deep(problem, target, cap):
    """The first run that reaches the target. Each takes seconds, so the search goes by decades, and from nearby."""
    tolerances = [tol for tol in TOLERANCES[::2] if tol <= min(100 * target, LOOSE_TOL)]
    runs = ladder(network(problem.text, "mlp"), truth_of(problem), tolerances[:3], cap)
    return (*candidates(runs, target, 1), NO_RUN)[0]


def measure(settings):
    timed(network(BY_NAME["tutorial"].text, "mlp"), 1e-2)
    compiled_network("y' = -y^2; y(0) = 1; t in [0, 1]")
    for problem in filter(settings.wanted, PAPER):
        libraries = {
            name: apart("suite.libraries.common.run", name, problem.name, settings.cap)() for name in LIBRARIES
        }
        error = best[1] if (best := _best(libraries)) else LOOSE_TOL
        compiling, ours = compiled_network(problem.text)
        runs = race({"windows": ours}, truth_of(problem), error / GOALS["windows"][1])
        runs["mlp"] = _deep(problem, error, settings.cap)
        yield {"name": problem.name, "cap": settings.cap, "libraries": libraries, "compile": compiling, "runs": runs}


def _target(rows, kind):
    pairs = [(best, Run(*row["runs"][kind])) for row in rows if (best := _best(row["libraries"]))]
    solved = [(best, run) for best, run in pairs if math.isfinite(run.error)]
    faster = geometric_mean(seconds / run.seconds for (seconds, _), run in solved)
    lower = geometric_mean(error / run.error for (_, error), run in solved)
    speed, accuracy = GOALS[kind]
    return (
        f"`{kind}`: {speed:,} times faster, at {f'{accuracy} times' if accuracy > 1 else 'equal or'} lower error",
        f"{figure(faster)} times faster, at {figure(lower)} times lower error, on {len(solved)} of {len(pairs)}",
        faster >= speed and lower >= accuracy and len(solved) == len(pairs),
    )


def _library_cell(run):
    seconds, error = _result(run)
    found = f"{duration(seconds)}, {error:.0e}" if error <= SOLVED else f"wrong, {error:.0e}"
    return found + " *" * (run["stop"] == "cap")


def _network_cell(run):
    return f"{duration(run.seconds)}, {run.error:.0e}" if math.isfinite(run.error) else "gave up"


def render(rows):
    cells = [
        (
            f"`{row['name']}`",
            *(_network_cell(Run(*row["runs"][kind])) for kind in GOALS),
            *(_library_cell(row["libraries"][name]) for name in LIBRARIES),
            duration(row["compile"]),
            duration(row["libraries"]["jinns"]["setup"]),
        )
        for row in rows
    ]
    results = table(("problem", *(f"`{kind}`" for kind in GOALS), *LIBRARIES, "symode's compile", "jinns' JIT"), cells)
    note = f"Time and true error. A * marks a run whose loss was still falling at the cap of {rows[0]['cap']:g} s."
    return "\n\n".join((targets(*(_target(rows, kind) for kind in GOALS)), results, note))
