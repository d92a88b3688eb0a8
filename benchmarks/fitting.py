"""Fits beside SciPy's `least_squares` around `odeint`, and the checks of a fit's statistics that take minutes.

Usage: python benchmarks/fitting.py [starts] [coverage] [term] [rows] [subjects]

Times are the process's CPU time; set OMP_NUM_THREADS=1. All data are made by SciPy with seeded noise.
"""

import resource
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from scipy.optimize import least_squares

import symode

STARTS, DATA_SETS, ROWS = 20, 200, 100_000
# A run has found the optimum if its sum of squares is within this share of the least known.
FOUND = 1e-3
# Shooting gets tolerances that just give symode's default accuracy, and gives up after this many seconds.
RTOL, ATOL, PATIENCE = 1e-8, 1e-10, 5.0
# It fits these shares of the rows, one after another.
HORIZONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def give_up(*_):
    raise TimeoutError


@dataclass(frozen=True)
class Case:
    """A model both as text and as `rhs(t, y, *constants)`, with its true values and what is observed of it."""

    name: str
    text: str
    rhs: Callable
    constants: dict
    initial: dict
    fit_initial: bool
    observed: tuple
    times: np.ndarray
    noise: float = 0.05

    @property
    def truth(self):
        return self.constants | (
            {f"{name}(0)": value for name, value in self.initial.items()} if self.fit_initial else {}
        )

    def integrate(self, values, times=None, rtol=RTOL):
        times, count = self.times if times is None else times, len(self.constants)
        y0 = values[count:] if self.fit_initial else list(self.initial.values())
        with warnings.catch_warnings(action="ignore", category=ODEintWarning):
            curves, info = odeint(
                self.rhs, y0, times, tuple(values[:count]), rtol=rtol, atol=ATOL, tfirst=True, full_output=True
            )
        rows = [list(self.initial).index(name) for name in self.observed]
        return curves.T[rows] if "successful" in info["message"] else np.full((len(rows), len(times)), np.nan)

    def data(self, seed, times=None):
        times = self.times if times is None else times
        clean = self.integrate(list(self.truth.values()), times, 1e-12)
        noisy = clean + self.noise * np.sqrt(np.mean(clean**2)) * np.random.default_rng(seed).normal(size=clean.shape)
        return {"t": times, **dict(zip(self.observed, noisy, strict=True))}

    def start(self, data, seed):
        """Each constant off by up to 10 times; initial values at the first observations."""
        factors = 10 ** np.random.default_rng(seed).uniform(-1, 1, len(self.constants))
        first = [data[name][0] for name in self.initial] if self.fit_initial else []
        return [*(factors * list(self.constants.values())).tolist(), *map(float, first)]

    def fit(self, data, start):
        lines = [self.text, f"t in [0, {self.times[-1]}]"]
        lines += [] if self.fit_initial else [f"{name}(0) = {value}" for name, value in self.initial.items()]
        for name, value in zip(self.truth, start, strict=True):
            lines.append(f"fit: {name} = {value!r}" + (" in [0, inf]" if name in self.constants else ""))
        try:
            return symode.solve(symode.parse("\n".join(lines)), data=data, reference=False).report
        except symode.NotConverged as failure:
            return failure.solution.report

    def shoot(self, data, start):
        """The least sum of squares that single shooting reaches, in the constants' logarithms on a growing horizon."""
        observed = np.array([data[name] for name in self.observed])
        count = len(self.constants)

        def residuals(searched, rows):
            values = np.append(np.exp(searched[:count]), searched[count:])
            return np.nan_to_num(self.integrate(values, self.times[:rows]) - observed[:, :rows], nan=1e6).ravel()

        searched = np.append(np.log(start[:count]), start[count:])
        signal.signal(signal.SIGPROF, give_up)
        signal.setitimer(signal.ITIMER_PROF, PATIENCE, 0.1)
        try:
            with np.errstate(all="ignore"):
                for share in HORIZONS:
                    result = least_squares(residuals, searched, args=(round(share * len(self.times)),))
                    searched = result.x
            return 2 * result.cost
        except TimeoutError:
            return np.inf
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


PREDATORS = Case(
    "Lotka-Volterra",
    "x' = a*x - b*x*y; y' = d*x*y - c*y",
    lambda t, u, a, b, c, d: [a * u[0] - b * u[0] * u[1], d * u[0] * u[1] - c * u[1]],
    {"a": 0.55, "b": 0.028, "c": 0.8, "d": 0.024},
    {"x": 33, "y": 6},
    True,
    ("x", "y"),
    np.linspace(0, 40, 81),
)
NEURON = Case(
    "FitzHugh-Nagumo, V seen",
    "V' = c*(V - V^3/3 + R); R' = -(V - a + b*R)/c",
    lambda t, u, a, b, c: [c * (u[0] - u[0] ** 3 / 3 + u[1]), -(u[0] - a + b * u[1]) / c],
    {"a": 0.2, "b": 0.2, "c": 3.0},
    {"V": -1, "R": 1},
    False,
    ("V",),
    np.linspace(0, 20, 101),
)
LORENZ = Case(
    "Lorenz to t = 10",
    "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z",
    lambda t, u, s, r, b: [s * (u[1] - u[0]), u[0] * (r - u[2]) - u[1], u[0] * u[1] - b * u[2]],
    {"s": 10.0, "r": 28.0, "b": 8 / 3},
    {"x": -8, "y": 7, "z": 27},
    True,
    ("x", "y", "z"),
    np.linspace(0, 10, 201),
)


def timed(work, *arguments):
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def starts():
    print(
        "| problem | symode found | median time | shooting found | median time of those | ratio |\n" + "|---" * 6 + "|"
    )
    for case in (PREDATORS, NEURON, LORENZ):
        data = case.data(0)
        least = case.fit(data, list(case.truth.values())).sse
        ours, theirs = [], []
        for seed in range(STARTS):
            report, seconds = timed(case.fit, data, case.start(data, seed))
            ours.append((report.sse if report.converged else np.inf, seconds))
            theirs.append(timed(case.shoot, data, case.start(data, seed)))
        ours, theirs = np.array(ours), np.array(theirs)
        bar = (1 + FOUND) * min(least, ours[:, 0].min(), theirs[:, 0].min())
        successes, median = theirs[theirs[:, 0] <= bar, 1], np.median(ours[:, 1])
        beside = (
            f"{np.median(successes):.2f} s | {np.median(successes) / median:.1f}" if len(successes) else "none | none"
        )
        print(
            f"| {case.name} | {np.sum(ours[:, 0] <= bar)} | {median:.2f} s | {len(successes)} | {beside} |", flush=True
        )


def coverage():
    for case in (PREDATORS, NEURON):
        covered = []
        for seed in range(DATA_SETS):
            data = case.data(seed)
            found = case.fit(data, case.start(data, seed)).parameters
            intervals = [found[name]["ci95"] or (np.nan, np.nan) for name in case.truth]
            covered.append(
                [low <= true <= high for true, (low, high) in zip(case.truth.values(), intervals, strict=True)]
            )
        each = ", ".join(f"{name} {share:.1%}" for name, share in zip(case.truth, np.mean(covered, 0), strict=True))
        print(
            f"{case.name}: {np.mean(covered):.1%} of 95% intervals cover the truth on {DATA_SETS} data sets ({each})",
            flush=True,
        )


def term():
    times, text = np.linspace(0, 20, 201), "y'' + f(y) = 0; y(0) = 1.8; y'(0) = 0; t in [0, 20]; fit: f(y)"
    clean = solve_ivp(
        lambda t, u: [u[1], u[0] - u[0] ** 3], (0, 20), [1.8, 0], "DOP853", times, rtol=1e-11, atol=1e-12
    ).y[0]
    errors, seconds = [], []
    for seed in range(100, 120):
        data = {
            "t": times,
            "y": clean + 0.02 * np.abs(clean).max() * np.random.default_rng(seed).normal(size=len(times)),
        }
        solution, spent = timed(lambda data: symode.solve(symode.parse(text), data=data, reference=False), data)
        y = np.linspace(*solution.terms["f"].range[0], 400)
        errors.append(np.abs(solution.terms["f"](y) - (y**3 - y)).max() / np.abs(y**3 - y).max())
        seconds.append(spent)
    print(f"y^3 - y: median error {np.median(errors):.1%}, worst {max(errors):.1%}; median {np.median(seconds):.1f} s")


def rows():
    data = PREDATORS.data(0, np.linspace(0, 40, ROWS))
    report, seconds = timed(PREDATORS.fit, data, PREDATORS.start(data, 0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{ROWS:,} rows of 2 columns: {report.status} in {seconds:.1f} s; the process's peak memory is {peak:.0f} MB")


def subjects():
    model = "gut' = -ka*gut; A' = ka*gut - CL/V*A; C = A/V; gut(0) = dose; A(0) = 0; t in [0, 25]"
    table = Path(__file__).parents[1] / "equations" / "theophylline.csv"
    pooled = symode.parse(f"{model}; fit: ka = 1, CL = 0.05, V = 0.5\ndata: {table} by ID, dose")
    symode.solve(pooled, starts=1)
    for reference in (True, False):
        _, seconds = timed(lambda checked: symode.solve(pooled, reference=checked), reference)
        print(f"pooled theophylline, {'with' if reference else 'without'} the SciPy check: {seconds:.2f} s", flush=True)

    each = symode.parse(f"{model}; fit: ka = 1, CL = 0.05 per ID, V = 0.5\ndata: {table} by ID, dose")
    for count in (10, 40, 160):
        random = np.random.default_rng(0)
        labels = np.arange(count).repeat(10)
        times = np.tile(np.geomspace(0.25, 24, 10), count)
        k = 0.08 * random.lognormal(0, 0.3, count)[labels]
        levels = 15 / (1.5 - k) * (np.exp(-k * times) - np.exp(-1.5 * times)) + random.normal(0, 0.3, len(times))
        problem = each.with_data({"ID": labels, "dose": np.full(len(times), 5.0), "t": times, "C": levels})
        _, seconds = timed(lambda problem: symode.solve(problem, reference=False), problem)
        print(f"{count} subjects, each with its own clearance: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rows, starts, coverage, term, subjects)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
