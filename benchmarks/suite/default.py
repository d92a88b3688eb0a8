"""What a user waits for: `symode.solve(path)` with no options, beside `solve_ivp` and `odeint`."""

import functools
import math
import tempfile
from pathlib import Path

from sympy.core.cache import clear_cache

import symode
from suite.clock import apart, timed
from suite.problems import SETS
from suite.search import Run, race
from suite.solvers import integrators
from suite.tables import duration, ratios, table
from suite.truth import truth_of
from symode.options import DEFAULT_TOL

# The number of fresh processes in which each call is timed.
ROUNDS = 3
# These pay for what is imported or built on first use, and share no equation with a timed problem.
WARM_UPS = ("u' = -u^2; u(0) = 1; s in [0, 1]", "u'' = u^2; u(0) = 1; u(1) = 1; s in [0, 1]")


def first_calls(texts: list[str], options: dict) -> list[float]:
    """Times `symode.solve` on a file of each text. Needs a fresh process, since symode caches what it compiles."""
    solve, seconds = functools.partial(symode.solve, **options), []
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate((*WARM_UPS, *texts)):
            path = Path(folder) / f"{number}.txt"
            path.write_text(text, encoding="utf-8")
            clear_cache()
            seconds.append(timed(solve, path)[0])
    return seconds[len(WARM_UPS) :]


def waits(problems: list, **options) -> list[float]:
    """Returns the least time that a first call takes on each problem."""
    texts = [problem.text for problem in problems]
    rounds = [apart("suite.default.first_calls", texts, options)() for _ in range(ROUNDS)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def measure(settings):
    chosen = [(title, problem) for title, problems in SETS.items() for problem in filter(settings.wanted, problems)]
    problems = [problem for _, problem in chosen]
    for (title, problem), default, unchecked in zip(
        chosen, waits(problems), waits(problems, reference=False), strict=True
    ):
        truth = truth_of(problem)
        runs = race(integrators(problem), truth, DEFAULT_TOL)
        yield {
            "set": title,
            "name": problem.name,
            "default": default,
            "unchecked": unchecked,
            "error": truth.error(symode.solve(symode.parse(problem.text))(truth.times)),
            "runs": runs,
        }


def _rivals(row):
    """Returns the seconds of the faster method of `solve_ivp`, and of `odeint`."""
    seconds = {name: Run(*run).seconds_to(DEFAULT_TOL) for name, run in row["runs"].items()}
    odeint = seconds.pop("odeint")
    return min(seconds.values()), odeint


def _summary(title, rows):
    ours = [row["default"] for row in rows]
    columns = zip(*map(_rivals, rows), strict=True)
    times = f"{duration(min(ours))} to {duration(max(ours))}"
    return f"{title} ({len(rows)})", times, *(ratios(ours, theirs) for theirs in columns)


def render(rows):
    sets = {title: members for title in SETS if (members := [row for row in rows if row["set"] == title])}
    summary = table(
        ("problems", "`symode.solve(path)`", "times as long as `solve_ivp`", "times as long as `odeint`"),
        (_summary(title, members) for title, members in sets.items()),
    )
    cells = [
        (
            f"`{row['name']}`",
            duration(row["default"]),
            f"{row['error']:.0e}",
            duration(row["unchecked"]),
            *(duration(seconds) if math.isfinite(seconds) else "missed" for seconds in _rivals(row)),
        )
        for row in rows
    ]
    header = ("problem", "`symode.solve(path)`", "its true error", "with `reference=False`", "`solve_ivp`", "`odeint`")
    return f"{summary}\n\n{table(header, cells)}"
