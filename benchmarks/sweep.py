"""Times a sweep of 10,000 members without the reference, beside a loop over `odeint`, on one thread.

    python benchmarks/sweep.py

Times are CPU seconds. The sweep's includes compiling and the table. The loop has hand-written equations and the loosest
tolerance at which it is within 1e-6 on a sample of the members, and its time on that sample is scaled to all.
"""

import numpy as np
from scipy.integrate import odeint
from suite.clock import timed
from suite.tables import duration

import symode

PROBLEM = "x' = a*x - x*y; y' = x*y - c*y; a = 1; c = 1; x(0) = 1; y(0) = 1; t in [0, 10]"
OVER = {"a": "1:2:100", "c": "2:4:100"}
TIMES = np.linspace(0, 10, 101)
MEMBERS = 10_000
STRIDE = 41


def rates(state, _, a, c):
    x, y = state.tolist()
    return a * x - x * y, x * y - c * y


def loop(constants, tol):
    return np.array([odeint(rates, (1, 1), TIMES, tuple(row), rtol=tol, atol=tol) for row in constants.tolist()])


def error(values, truth):
    return (np.abs(values - truth).max(1) / np.abs(truth).max(1)).max()


def main():
    problem = symode.parse(PROBLEM)
    symode.solve(problem, reference=False)
    seconds, table = timed(lambda: symode.sweep(problem, OVER, reference=False, jobs=1))
    rows = table[["a", "c", "x", "y"]].to_numpy().reshape(MEMBERS, len(TIMES), 4)[::STRIDE]
    constants = rows[:, 0, :2]
    truth = loop(constants, 1e-12)
    print(f"sweep: {duration(seconds)}, error {error(rows[..., 2:], truth):.0e}")
    for tol in 10.0 ** np.arange(-7.5, -11, -0.5):
        seconds, values = timed(loop, constants, tol)
        if error(values, truth) <= 1e-6:
            print(f"odeint: {duration(seconds * MEMBERS / len(constants))}, error {error(values, truth):.0e}")
            break


if __name__ == "__main__":
    main()
