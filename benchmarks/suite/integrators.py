"""symode beside SciPy's integrators and `solve_bvp`, at equal true error."""

import math

import numpy as np

from suite.boundary import BOUNDARY
from suite.problems import GENERAL, PAPER
from suite.search import Run, race
from suite.solvers import collocator, compiled_network, integrator
from suite.tables import duration, figure, geometric_mean, table, targets
from suite.truth import Truth, truth_of

METHODS = ("DOP853", "Radau", "LSODA")
# Each group's title, true error, and the rivals whose best time symode's is divided by.
GROUPS = {
    "paper": ("The paper's problems", 1e-10, ("DOP853",)),
    "general": ("Other initial-value problems, stiff ones included", 1e-8, ("DOP853", "Radau")),
    "boundary": ("Boundary problems", 1e-8, ("solve_bvp",)),
}
# Even, and again geometric for the layer at the left end.
BOUNDARY_TIMES = np.union1d(np.linspace(0, 1, 2001), np.geomspace(1e-7, 1, 2001))


def measure(settings):
    # Imports and cached bases are paid for once, and not by the first problem.
    compiled_network("y' = -y^2; y(0) = 1; t in [0, 1]")
    compiled_network("y'' = y^2; y(0) = 1; y(1) = 1; t in [0, 1]")
    for group, problems in zip(GROUPS, (PAPER, GENERAL, BOUNDARY), strict=True):
        for problem in filter(settings.wanted, problems):
            if group == "boundary":
                truth = Truth(BOUNDARY_TIMES, problem.exact(BOUNDARY_TIMES)[None], 1)
                rivals = {"solve_bvp": collocator(problem)}
            else:
                truth, rivals = truth_of(problem), {method: integrator(problem, method) for method in METHODS}
            compiling, ours = compiled_network(problem.text)
            runs = race({"symode": ours, **rivals}, truth, GROUPS[group][1])
            yield {"group": group, "name": problem.name, "compile": compiling, "truth": truth.accuracy, "runs": runs}


def _ratio(row, rivals):
    """symode's time over the best rival's: infinite if symode misses the error, else None if all rivals do."""
    target = GROUPS[row["group"]][1]
    seconds = {name: time if error <= target else math.inf for name, (_, time, error) in row["runs"].items()}
    if seconds["symode"] == math.inf:
        return math.inf
    return seconds["symode"] / best if (best := min(seconds[name] for name in rivals)) < math.inf else None


def _ratios(rows, group, rivals=None):
    found = {row["name"]: _ratio(row, rivals or GROUPS[group][2]) for row in rows if row["group"] == group}
    return {name: ratio for name, ratio in found.items() if ratio is not None}


def _cell(run, target):
    if run.error <= target:
        return duration(run.seconds)
    return f"only {run.error:.0e} ({duration(run.seconds)})" if math.isfinite(run.error) else "gave up"


def _table(rows, group):
    title, target, rivals = GROUPS[group]
    rows, ratios = [row for row in rows if row["group"] == group], _ratios(rows, group)
    cells = [
        (
            f"`{row['name']}`",
            duration(row["compile"]),
            *(_cell(Run(*run), target) for run in row["runs"].values()),
            figure(ratios[row["name"]]) if row["name"] in ratios else "",
        )
        for row in rows
    ]
    header = ("problem", "compile", *rows[0]["runs"], f"symode / {' or '.join(rivals)}")
    return f"{title}, at a true error of {target:.0e}:\n\n{table(header, cells)}"


def _mean(ratios):
    return geometric_mean(ratios.values())


def _targets(rows, group, mean_limit, mean_target, worst_limit, worst_target):
    if ratios := _ratios(rows, group):
        worst = max(ratios, key=ratios.get)
        yield mean_target, f"{figure(_mean(ratios))} times, over {len(ratios)} problems", _mean(ratios) <= mean_limit
        yield worst_target, f"{figure(ratios[worst])} times (`{worst}`)", ratios[worst] <= worst_limit


def render(rows):
    groups = list(dict.fromkeys(row["group"] for row in rows))
    verdicts = targets(
        *_targets(rows, "paper", 0.5, "the paper's problems: half of DOP853's time", 10, "none over 10 times"),
        *_targets(rows, "general", 1, "the others: no slower than DOP853 or Radau", 4, "none over 4 times"),
    )
    lsoda = _ratios(rows, "paper", ["LSODA"]) | _ratios(rows, "general", ["LSODA"])
    note = (
        f"Over the {len(lsoda)} problems on which LSODA reaches the error, symode takes {figure(_mean(lsoda))} times "
        f"its time. The truths agree with their checks to {max(row['truth'] for row in rows):.0e}."
    )
    return "\n\n".join([verdicts, *(_table(rows, group) for group in groups), note])
