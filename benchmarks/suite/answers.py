"""The first answer and repeated ones, on held-out problems, beside SciPy, heyoka and Diffrax."""

import numpy as np

import symode
from suite.clock import timed
from suite.compiling import diffrax_seconds, heyoka_seconds
from suite.default import TIGHT, by_set, first_answers, scipy_seconds, share_and_errors, time_cell
from suite.held_out import HELD_OUT, Varied
from suite.solvers import OUTPUTS
from suite.tables import duration, ratios, table, typical
from symode.options import DEFAULT_TOL

PACKAGES = ("heyoka", "diffrax", "jax")
RIVALS = {"solve_ivp": "`solve_ivp`", "odeint": "`odeint`", "heyoka": "heyoka", "diffrax": "Diffrax"}
ANSWERS = ("first", "repeated")
# The factors on `k` in a loop of solves. The first two calls compile, and are not timed.
FACTORS = (0.98, 0.99, 1.003, 0.997, 1.001, 0.999, 1.002)
# Pays for what the rivals import or build on first use.
WARM_UP = Varied("warm_up", (0, 1), (1,), lambda m, t, y: (-y,), None, k=1, rates=lambda k, m, t, y: (-k * y,))


def repeated_seconds(problem: Varied) -> float:
    """Return the least time of a default call with another `k`, in a loop."""
    parsed = symode.parse(problem.text)
    times = np.linspace(*problem.span, OUTPUTS)

    def values(factor):
        return symode.solve(parsed, overrides={"k": factor * problem.k})(times)

    return min([timed(values, factor)[0] for factor in FACTORS][2:])


def measure(settings):
    heyoka_seconds(WARM_UP, DEFAULT_TOL)
    diffrax_seconds(WARM_UP, DEFAULT_TOL)
    for problem, row in first_answers(HELD_OUT, settings):
        seconds = {name: (taken, taken) for name, taken in scipy_seconds(problem, TIGHT).items()}
        seconds["symode"] = row["default"], repeated_seconds(problem)
        seconds["heyoka"] = heyoka_seconds(problem, TIGHT)
        seconds["diffrax"] = diffrax_seconds(problem, TIGHT)
        for index, answer in enumerate(ANSWERS):
            row[answer] = {name: both[index] for name, both in seconds.items()}
        yield row


def _summary(title, answer, rows):
    ours = [row[answer]["symode"] for row in rows]
    factors = (ratios(ours, [row[answer][rival] for row in rows]) for rival in RIVALS)
    return f"{title} ({len(rows)})", answer, typical(ours), *factors


def render(rows):
    first, *others = RIVALS.values()
    header = ("problems", "answer", "symode", f"times as long as {first}", *(f"as {other}" for other in others))
    cells = (_summary(title, answer, members) for answer in ANSWERS for title, members in by_set(rows).items())
    return f"{table(header, cells)}\n\n{share_and_errors(rows)}"


def details(rows):
    def cells(row):
        both = (", ".join(time_cell(row[answer][name]) for answer in ANSWERS) for name in ("heyoka", "diffrax"))
        ours = (duration(seconds) for seconds in (row["default"], row["unchecked"], row["repeated"]["symode"]))
        scipy = (time_cell(row["first"][name]) for name in ("solve_ivp", "odeint"))
        return row["name"], *ours, f"{row['error']:.0e}", *scipy, *both

    return table(("problem", "first", "no reference", "repeated", "true error", *RIVALS.values()), map(cells, rows))
