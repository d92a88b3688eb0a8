"""symode beside `solve_bvp`: the default call, and training alone."""

import numpy as np

from suite.boundary_problems import BOUNDARY
from suite.default import beside, time_cell, waits
from suite.search import race
from suite.solvers import network, with_solve_bvp
from suite.tables import ratios, table
from suite.truth import Truth
from symode.options import DEFAULT_TOL

# The true error at which training alone is compared.
TIGHT = 1e-8
# Even, and again geometric for the layer at the left end.
TIMES = np.union1d(np.linspace(0, 1, 2001), np.geomspace(1e-7, 1, 2001))
# The heading of each column of times.
HEADINGS = {
    "default": "`symode.solve(path)`",
    "equal": "`solve_bvp`, at equal error",
    "tolerance": f"at {DEFAULT_TOL:.0e}",
    "training": f"training alone, at {TIGHT:.0e}",
    "tight": f"`solve_bvp`, at {TIGHT:.0e}",
}


def measure(settings):
    problems = list(filter(settings.wanted, BOUNDARY))
    default = waits(problems)
    for problem in problems:
        truth = Truth(TIMES, problem.exact(TIMES)[None], 1)
        rival = {"solve_bvp": with_solve_bvp(problem)}
        whole = beside(rival, problem.text, truth)
        alone = race({"training": network(problem.text), **rival}, truth, TIGHT)
        yield {
            "name": problem.name,
            "default": default[problem.name],
            "equal": whole["equal"]["solve_bvp"],
            "tolerance": whole["tolerance"]["solve_bvp"],
            "training": alone["training"].seconds_to(TIGHT),
            "tight": alone["solve_bvp"].seconds_to(TIGHT),
        }


def render(rows):
    def ratio(ours, theirs):
        return ratios([row[ours] for row in rows], [row[theirs] for row in rows])

    cells = [(f"`{row['name']}`", *(time_cell(row[key]) for key in HEADINGS)) for row in rows]
    summary = ("", ratio("default", "equal"), ratio("default", "tolerance"), "", ratio("training", "tight"))
    return table(("problem", *HEADINGS.values()), [*cells, ("symode takes so many times as long", *summary)])
