"""symode beside `solve_bvp`: the default call, and training alone."""

import numpy as np

from suite.boundary_problems import SETS, Boundary
from suite.default import TIGHT, by_set, first_answers, share_and_errors, time_cell
from suite.search import race
from suite.solvers import network, with_solve_bvp
from suite.tables import ratios, table, typical
from suite.truth import Truth
from symode.options import DEFAULT_TOL

# Even, and again geometric for a layer at the left end.
TIMES = np.union1d(np.linspace(0, 1, 2001), np.geomspace(1e-7, 1, 2001))


def truth_of(problem: Boundary) -> Truth:
    return Truth(TIMES, problem.exact(TIMES)[None], 1)


def measure(settings):
    for problem, row in first_answers(SETS, settings, truth_of):
        truth = truth_of(problem)
        rival = {"solve_bvp": with_solve_bvp(problem)}
        tight = race({"training": network(problem.text), **rival}, truth, TIGHT)
        row["loose"] = race(rival, truth, DEFAULT_TOL)["solve_bvp"].seconds_to(DEFAULT_TOL)
        yield row | {name: run.seconds_to(TIGHT) for name, run in tight.items()}


def _summary(title, rows):
    def seconds(key):
        return [row[key] for row in rows]

    return (
        f"{title} ({len(rows)})",
        typical(seconds("default")),
        ratios(seconds("default"), seconds("solve_bvp")),
        ratios(seconds("default"), seconds("loose")),
        typical(seconds("training")),
        ratios(seconds("training"), seconds("solve_bvp")),
    )


def render(rows):
    whole = ("first answer", "times as long as `solve_bvp`", f"as `solve_bvp`, at {DEFAULT_TOL:.0e}")
    header = ("problems", *whole, "training alone", "times as long as `solve_bvp`")
    return f"{table(header, (_summary(*entry) for entry in by_set(rows).items()))}\n\n{share_and_errors(rows)}"


def details(rows):
    keys = ("default", "unchecked", "training", "solve_bvp", "loose")
    return table(("problem", *keys), ((row["name"], *(time_cell(row[key]) for key in keys)) for row in rows))
