"""What a user waits for: `symode.solve(path)` with no options, beside `solve_ivp` and `odeint`."""

import gc
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sympy.core.cache import clear_cache

import symode
from suite.clock import apart, timed
from suite.problems import SETS, Initial
from suite.search import race
from suite.solvers import OUTPUTS, integrators
from suite.tables import duration, ratios, table, typical
from suite.truth import truth_of
from symode.options import DEFAULT_TOL

# The number of fresh processes in which each call is timed.
ROUNDS = 3
# These pay for what is imported or built on first use, and share no equation with a timed problem.
WARM_UPS = ("u' = -u^2; u(0) = 1; s in [0, 1]", "u'' = u^2; u(0) = 1; u(1) = 1; s in [0, 1]")
# The true error that rivals have to reach. A default call is about this accurate, though it promises less.
TIGHT = 1e-8


def _values(path: Path, options: dict) -> np.ndarray:
    solution = symode.solve(path, **options)
    return solution(np.linspace(*solution.span, OUTPUTS))


def first_calls(texts: list[str], options: dict) -> list[float]:
    """Time the way from a file of each text to its values. Needs a fresh process: symode caches what it compiles."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate((*WARM_UPS, *texts)):
            path = Path(folder) / f"{number}.txt"
            path.write_text(text, encoding="utf-8")
            clear_cache()
            # A pass of the collector over all that was imported would fall on one problem by chance.
            gc.freeze()
            seconds.append(timed(_values, path, options)[0])
    return seconds[len(WARM_UPS) :]


def waits(problems: list, **options) -> dict[str, float]:
    """Return the least time that a first call takes, by the problem's name."""
    texts = [problem.text for problem in problems]
    rounds = [apart("suite.default.first_calls", texts, options)() for _ in range(ROUNDS)]
    return {problem.name: min(seconds) for problem, *seconds in zip(problems, *rounds, strict=True)}


def first_answers(sets: dict[str, list], settings, truth_of: Callable = truth_of) -> Iterator[tuple[Any, dict]]:
    """Yield each problem with its row: the default call's time, that without the reference, and the true error."""
    titles = {problem: title for title, problems in sets.items() for problem in filter(settings.wanted, problems)}
    default = waits(list(titles))
    unchecked = waits(list(titles), reference=False)
    for problem, title in titles.items():
        truth = truth_of(problem)
        error = truth.error(symode.solve(symode.parse(problem.text))(truth.times))
        seconds = {"default": default[problem.name], "unchecked": unchecked[problem.name]}
        yield problem, {"set": title, "name": problem.name, "error": error, **seconds}


def scipy_seconds(problem: Initial, target: float) -> dict[str, float]:
    """Return the time to a true error of the fastest method of `solve_ivp`, and of `odeint`."""
    runs = race(integrators(problem), truth_of(problem), target)
    seconds = {name: run.seconds_to(target) for name, run in runs.items()}
    odeint = seconds.pop("odeint")
    return {"solve_ivp": min(seconds.values()), "odeint": odeint}


def measure(settings):
    for problem, row in first_answers(SETS, settings):
        yield row | {"tight": scipy_seconds(problem, TIGHT), "loose": scipy_seconds(problem, DEFAULT_TOL)}


def by_set(rows: list[dict]) -> dict[str, list[dict]]:
    sets = {}
    for row in rows:
        sets.setdefault(row["set"], []).append(row)
    return sets


def time_cell(seconds: float) -> str:
    return duration(seconds) if math.isfinite(seconds) else "missed"


def reference_share(rows: list[dict]) -> str:
    """Format the median and the largest share of a default call that `reference=False` saves."""
    shares = [1 - row["unchecked"] / row["default"] for row in rows]
    return f"{statistics.median(shares):.0%} (at most {max(shares):.0%})"


def share_and_errors(rows: list[dict]) -> str:
    errors = [row["error"] for row in rows]
    return (
        f"The reference's median share of a first call is {reference_share(rows)}. symode's true error is within "
        f"{TIGHT:.0e} on {sum(error <= TIGHT for error in errors)} of the {len(rows)}, and at most {max(errors):.0e}."
    )


def _summary(title, rows):
    ours = [row["default"] for row in rows]
    rivals = itertools.product(("tight", "loose"), ("solve_ivp", "odeint"))
    factors = (ratios(ours, [row[target][rival] for row in rows]) for target, rival in rivals)
    return f"{title} ({len(rows)})", typical(ours), *factors


def render(rows):
    rivals = ("times as long as `solve_ivp`", "as `odeint`", f"as `solve_ivp`, at {DEFAULT_TOL:.0e}", "as `odeint`")
    summary = table(("problems", "first answer", *rivals), itertools.starmap(_summary, by_set(rows).items()))
    return f"{summary}\n\n{share_and_errors(rows)}"


def details(rows):
    def cells(row):
        ours = duration(row["default"]), duration(row["unchecked"]), f"{row['error']:.0e}"
        return row["name"], *ours, *map(time_cell, row["tight"].values())

    return table(("problem", "first", "no reference", "true error", "solve_ivp", "odeint"), map(cells, rows))
