"""Times 10,000 members of a family at 100 times each, from the model and from a loop over `solve_ivp`, on one thread.

    python benchmarks/family.py [--loop N]

Times are CPU seconds. The loop gets hand-written equations, and the fastest method and loosest tolerance at which its
worst error on a sample of members is no larger than the model's. It runs over N members, and is scaled to all.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from math import sin

import numpy as np
import torch
from scipy.integrate import solve_ivp

import symode

MEMBERS, TIMES, SAMPLE, REPEATS = 10_000, 100, 100, 5
METHODS = ("RK45", "DOP853", "LSODA")
RTOLS = 10.0 ** np.arange(-3, -11, -0.5)

# The text; the first-order equations and their start, both of the varied constants; and the count of variables.
FAMILIES = {
    "pendulum, 1 constant": (
        "y'' + sin(y) = 0; y(0) = a; y'(0) = 0; t in [0, 12]; vary: a in [0.1, 2.5]",
        lambda t, y, a: (y[1], -sin(y[0])),
        lambda a: (a, 0),
        1,
    ),
    "damped oscillator, 2 constants": (
        "y'' + 2*z*w*y' + w^2*y = 0; y(0) = 1; y'(0) = 0; t in [0, 1]; vary: w in [10, 20]; vary: z in [0.02, 0.5]",
        lambda t, y, w, z: (y[1], -2 * z * w * y[1] - w * w * y[0]),
        lambda w, z: (1, 0),
        1,
    ),
    "epidemic, 3 constants": (
        "S' = -b*S*I; I' = b*S*I - g*I; R' = g*I; S(0) = 1 - a; I(0) = a; R(0) = 0; t in [0, 40];"
        "vary: b in [0.4, 0.9]; vary: g in [0.1, 0.3]; vary: a in [0.005, 0.05]",
        lambda t, y, b, g, a: (-b * y[0] * y[1], b * y[0] * y[1] - g * y[1], g * y[1]),
        lambda b, g, a: (1 - a, a, 0),
        3,
    ),
    "forced oscillator, 4 constants": (
        "y'' + 2*z*w*y' + w^2*y = F*sin(W*t); y(0) = 1; y'(0) = 0; t in [0, 10];"
        "vary: z in [0.05, 0.5]; vary: w in [1, 2]; vary: F in [0, 2]; vary: W in [0.5, 1.5]",
        lambda t, y, z, w, force, drive: (y[1], force * sin(drive * t) - 2 * z * w * y[1] - w * w * y[0]),
        lambda *_: (1, 0),
        1,
    ),
}


def timed(f: Callable, *arguments, **keywords):
    started = time.process_time()
    result = f(*arguments, **keywords)
    return time.process_time() - started, result


def worst_error(values, truth):
    return (np.abs(values - truth).max(-1) / np.abs(truth).max(-1)).max()


def measure(text, rhs, start, variables, looped):
    training, solution = timed(symode.solve, symode.parse(text), reference=False)
    varied, times = solution.problem.system.varied, np.linspace(*solution.span, TIMES)
    members = np.random.default_rng(0).uniform(
        [p.low for p in varied], [p.high for p in varied], (MEMBERS, len(varied))
    )
    constants = {p.name: column for p, column in zip(varied, members.T, strict=True)}
    model = min(timed(solution, times, constants=constants)[0] for _ in range(REPEATS))

    def loop(count, method, rtol):
        options = {"method": method, "t_eval": times, "rtol": rtol, "atol": rtol / 100}
        rows = members[:count].tolist()
        return np.array([solve_ivp(rhs, solution.span, start(*row), args=row, **options).y[:variables] for row in rows])

    truth = loop(SAMPLE, "DOP853", 1e-12)
    error = worst_error(solution(times, constants=constants)[:SAMPLE], truth)
    accurate = [
        (method, next(itertools.dropwhile(lambda r, m=method: worst_error(loop(SAMPLE, m, r), truth) > error, RTOLS)))
        for method in METHODS
    ]
    method, rtol = min(accurate, key=lambda choice: timed(loop, SAMPLE, *choice)[0])
    scipy = timed(loop, looped, method, rtol)[0] * MEMBERS / looped
    even = training / ((scipy - model) / MEMBERS)
    return (
        f"{training:.1f} s | {error:.0e} | {model * 1e3:.0f} ms | {scipy:.1f} s ({method}, rtol {rtol:.0e}) | "
        f"{scipy / model:,.0f} | {even:,.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loop", type=int, default=MEMBERS, choices=range(1, MEMBERS + 1), metavar="N")
    looped = parser.parse_args().loop
    torch.set_num_threads(1)
    # Imports and cached bases are paid for once, and not by the first family.
    symode.solve(symode.parse("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [1, 2]"), reference=False)
    print("| family | training | error | model | `solve_ivp` loop | times faster | members to break even |")
    print("|---" * 7 + "|")
    for name, family in FAMILIES.items():
        print(f"| {name} | {measure(*family, looped)} |", flush=True)


if __name__ == "__main__":
    main()
