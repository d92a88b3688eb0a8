"""symode beside `solve_bvp`: the default call, and training alone."""

import numpy as np

from suite.boundary_problems import BOUNDARY
from suite.default import waits
from suite.search import Run, race
from suite.solvers import collocator, network
from suite.tables import duration, ratios, table
from suite.truth import Truth
from symode.options import DEFAULT_TOL

TIGHT = 1e-8
# Even, and again geometric for the layer at the left end.
TIMES = np.union1d(np.linspace(0, 1, 2001), np.geomspace(1e-7, 1, 2001))


def measure(settings):
    problems = list(filter(settings.wanted, BOUNDARY))
    for problem, default in zip(problems, waits(problems), strict=True):
        truth, rival = Truth(TIMES, problem.exact(TIMES)[None], 1), {"solve_bvp": collocator(problem)}
        yield {
            "name": problem.name,
            "default": default,
            "loose": race(rival, truth, DEFAULT_TOL)["solve_bvp"],
            **race({"training": network(problem.text), **rival}, truth, TIGHT),
        }


def render(rows):
    targets = {"loose": DEFAULT_TOL, "training": TIGHT, "solve_bvp": TIGHT}
    cells = [
        (f"`{row['name']}`", duration(row["default"]), *(Run(*row[key]).cell(targets[key]) for key in targets))
        for row in rows
    ]
    loose, training, tight = ([Run(*row[key]).seconds_to(targets[key]) for row in rows] for key in targets)
    default = [row["default"] for row in rows]
    summary = ("times as long as `solve_bvp`", ratios(default, loose), "", ratios(training, tight), "")
    header = (
        "problem",
        "`symode.solve(path)`",
        f"`solve_bvp` at {DEFAULT_TOL:.0e}",
        f"training alone at {TIGHT:.0e}",
        f"`solve_bvp` at {TIGHT:.0e}",
    )
    return table(header, [*cells, summary])
