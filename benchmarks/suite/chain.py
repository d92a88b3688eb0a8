"""The Fermi-Pasta-Ulam-Tsingou chain over a long span, beside DOP853 with a vectorised right-hand side."""

import numpy as np
from scipy.integrate import solve_ivp

import symode
from suite.clock import apart
from suite.default import TIGHT, time_cell
from suite.search import race
from suite.solvers import OUTPUTS
from suite.tables import duration, figure, table
from suite.truth import Truth

MASSES = 32
ALPHA = 0.25
# About the time that the energy takes to return to the first mode, and a tenth of it.
SPANS = (1_000, 10_000)
# The truth is DOP853 with steps so short that rounding sets its error.
TRUE_STEP = 0.2
# Looser ones are far from the error that is asked for.
TOLERANCES = [10 ** (-k / 2) for k in range(15, 27)]


def text(span: int) -> str:
    return f"""
        q[i]'' = F(q[i+1] - q[i]) - F(q[i] - q[i-1]) for i in 1..N
        F(d) = d + {ALPHA}*d^2
        q[0] = 0, q[N+1] = 0
        q[i](0) = sin(pi*i/(N + 1)), q[i]'(0) = 0 for i in 1..N
        N = {MASSES}
        t in [0, {span}]
    """


def integrate(span: int, tol: float, times: np.ndarray | None = None, **options):
    walled = np.zeros(MASSES + 2)

    def slope(t, y):
        walled[1:-1] = y[:MASSES]
        stretch = walled[1:] - walled[:-1]
        force = stretch * (1 + ALPHA * stretch)
        return np.concatenate((y[MASSES:], force[1:] - force[:-1]))

    start = np.r_[np.sin(np.pi * np.arange(1, MASSES + 1) / (MASSES + 1)), np.zeros(MASSES)]
    return solve_ivp(slope, (0, span), start, "DOP853", times, rtol=tol, atol=tol / 100, **options)


def _row(span: int) -> dict:
    times = np.linspace(0, span, OUTPUTS)
    truth = Truth(times, integrate(span, 1e-13, times, max_step=TRUE_STEP).y, MASSES)

    def dop853(tol):
        values = integrate(span, tol, times).y
        return lambda _: values

    solution = symode.solve(symode.parse(text(span)))
    checked = solution.report.reference
    return {
        "name": span,
        "default": apart("suite.default.first_calls", [text(span)], {})()[0],
        "unchecked": apart("suite.default.first_calls", [text(span)], {"reference": False})()[0],
        "error": truth.error(solution(times)),
        "checked": checked["span"][1] if checked else 0,
        "dop853": race({"DOP853": dop853}, truth, TIGHT, TOLERANCES)["DOP853"].seconds_to(TIGHT),
    }


def measure(settings):
    return map(_row, SPANS)


def render(rows):
    def cells(row):
        ours = duration(row["default"]), duration(row["unchecked"]), f"{row['error']:.0e}", figure(row["checked"])
        return f"{row['name']:,}", *ours, time_cell(row["dop853"]), f"{row['default'] / row['dop853']:.2g}"

    ours = ("first answer", "with `reference=False`", "true error", "the reference reaches")
    return table(("span", *ours, "DOP853", "times as long"), map(cells, rows))
