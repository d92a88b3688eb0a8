"""A solution at a million times, beside SciPy's dense output."""

import functools

import numpy as np

import symode
from suite.clock import best_times
from suite.problems import BY_NAME
from suite.solvers import dense_output
from suite.tables import duration, table

TIMES = 1_000_000
TOL = 1e-8
METHODS = {"tutorial": "DOP853", "duffing": "DOP853", "lorenz": "DOP853", "robertson": "Radau", "hires": "Radau"}


def measure(settings):
    for problem in filter(settings.wanted, map(BY_NAME.get, METHODS)):
        ours = symode.solve(symode.parse(problem.text), reference=False)
        theirs = dense_output(problem, METHODS[problem.name], TOL)
        times = np.linspace(*problem.span, TIMES)
        for order, at in (("in order", times), ("shuffled", np.random.default_rng(0).permutation(times))):
            seconds = best_times({"symode": functools.partial(ours, at), "SciPy": functools.partial(theirs, at)})
            yield {"name": problem.name, "order": order, **seconds}


def render(rows):
    cells = [
        (f"`{row['name']}`", row["order"], duration(row["symode"]), duration(row["SciPy"]), METHODS[row["name"]])
        for row in rows
    ]
    return table(("problem", "times", "symode", "SciPy", "method"), cells)
