"""What a user waits for: `symode.solve(path)` with no options, beside `solve_ivp` and `odeint`."""

import math
import tempfile
from pathlib import Path

import numpy as np
from sympy.core.cache import clear_cache

import symode
from suite.clock import apart, timed
from suite.problems import SETS
from suite.search import race
from suite.solvers import OUTPUTS, integrators
from suite.tables import duration, ratios, table
from suite.truth import Truth, truth_of
from symode.options import DEFAULT_TOL

# The number of fresh processes in which each call is timed.
ROUNDS = 3
# These pay for what is imported or built on first use, and share no equation with a timed problem.
WARM_UPS = ("u' = -u^2; u(0) = 1; s in [0, 1]", "u'' = u^2; u(0) = 1; u(1) = 1; s in [0, 1]")
# SciPy is not asked to match a smaller error than this, since it often cannot.
LEAST_ERROR = 1e-10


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
            seconds.append(timed(_values, path, options)[0])
    return seconds[len(WARM_UPS) :]


def waits(problems: list, **options) -> dict[str, float]:
    """Return the least time that a first call takes, by the problem's name."""
    texts = [problem.text for problem in problems]
    rounds = [apart("suite.default.first_calls", texts, options)() for _ in range(ROUNDS)]
    return {problem.name: min(seconds) for problem, *seconds in zip(problems, *rounds, strict=True)}


def beside(rivals: dict, text: str, truth: Truth) -> dict:
    """Return the default call's true error, and each rival's seconds to the same error and to the default tolerance."""
    error = truth.error(symode.solve(symode.parse(text))(truth.times))
    targets = {"equal": max(error, LEAST_ERROR), "tolerance": DEFAULT_TOL}
    found = {"error": error}
    for key, target in targets.items():
        found[key] = {name: run.seconds_to(target) for name, run in race(rivals, truth, target).items()}
    return found


def measure(settings):
    titles = {problem: title for title, problems in SETS.items() for problem in filter(settings.wanted, problems)}
    default = waits(list(titles))
    unchecked = waits(list(titles), reference=False)
    for problem, title in titles.items():
        yield {
            "set": title,
            "name": problem.name,
            "default": default[problem.name],
            "unchecked": unchecked[problem.name],
            **beside(integrators(problem), problem.text, truth_of(problem)),
        }


def _solve_ivp(seconds: dict[str, float]) -> float:
    """Return the time of the faster method of `solve_ivp`."""
    return min(taken for name, taken in seconds.items() if name != "odeint")


def _summary(title, rows):
    ours = [row["default"] for row in rows]
    cells = [f"{title} ({len(rows)})", f"{duration(min(ours))} to {duration(max(ours))}"]
    for target in ("equal", "tolerance"):
        cells.append(ratios(ours, [_solve_ivp(row[target]) for row in rows]))
        cells.append(ratios(ours, [row[target]["odeint"] for row in rows]))
    return cells


def time_cell(seconds: float) -> str:
    return duration(seconds) if math.isfinite(seconds) else "missed"


def _details(row):
    ours = (duration(row["default"]), duration(row["unchecked"]), f"{row['error']:.0e}")
    return f"`{row['name']}`", *ours, time_cell(_solve_ivp(row["equal"])), time_cell(row["equal"]["odeint"])


def render(rows):
    sets = {}
    for row in rows:
        sets.setdefault(row["set"], []).append(row)
    summary = table(
        (
            "problems",
            "`symode.solve(path)`",
            "times as long as `solve_ivp`, at equal error",
            "as `odeint`",
            f"as `solve_ivp`, at {DEFAULT_TOL:.0e}",
            "as `odeint`",
        ),
        (_summary(title, members) for title, members in sets.items()),
    )
    details = table(
        ("problem", "`symode.solve(path)`", "with `reference=False`", "true error", "`solve_ivp`", "`odeint`"),
        map(_details, rows),
    )
    return f"{summary}\n\n{details}"
