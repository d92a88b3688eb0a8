"""How often `formula()` finds exactly the right terms, beside PySINDy.

Usage: python benchmarks/formulas.py [DATA_SETS] [SYSTEM]...

One right side of each system is unknown, and both are told its arguments. PySINDy regresses that equation alone, on the
powers up to the third. It gets the set-up that succeeds most often on these very data sets: with or without the sine
and cosine of each argument, the weak form or smoothed differences, their width, and the threshold. A hidden variable is
rebuilt for it from its known equation. Times are the process's CPU time; set OMP_NUM_THREADS=1.
"""

import itertools
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pysindy as ps
import sympy as sp
from scipy.integrate import odeint

import symode

NOISE = 0.05
THRESHOLDS = np.geomspace(0.003, 1, 16)
# Of the weak form's test functions, as a share of the span; and of the Savitzky-Golay filter, in rows.
WEAK_WIDTHS = (0.02, 0.04, 0.08, 0.16)
FILTER_WIDTHS = (7, 11, 21, 41)


@dataclass(frozen=True)
class Case:
    """A system in the variables x and y, as text and as `rhs(u, t)`. f stands in the equation of the variable `row`."""

    name: str
    text: str
    rhs: Callable
    initial: tuple
    end: float
    rows: int
    row: int
    arguments: str
    terms: frozenset
    # The equation of a hidden y, as a function of x and y.
    hidden: Callable | None = None

    def data(self, seed):
        times = np.linspace(0, self.end, self.rows)
        clean = odeint(self.rhs, self.initial, times, rtol=1e-11, atol=1e-12)
        noisy = clean + NOISE * np.sqrt(np.mean(clean**2, 0)) * np.random.default_rng(seed).normal(size=clean.shape)
        return {"t": times, **dict(zip("x" if self.hidden else "xy", noisy.T, strict=False))}


def terms(*texts):
    return frozenset(texts)


def recovery(x, y):
    return 0.2 * (x + 0.3 - 0.5 * y)


CASES = (
    Case("logistic", "x' = f(x)", lambda u, _: u * (1 - u / 2), (0.1,), 10, 100, 0, "x", terms("x", "x**2")),
    Case(
        "Duffing",
        "x' = y; y' = f(x)",
        lambda u, _: [u[1], u[0] - u[0] ** 3],
        (1.8, 0),
        15,
        100,
        1,
        "x",
        terms("x", "x**3"),
    ),
    Case("pendulum", "x' = y; y' = f(x)", lambda u, _: [u[1], -np.sin(u[0])], (2, 0), 20, 100, 1, "x", terms("sin(x)")),
    Case(
        "van der Pol",
        "x' = y; y' = f(x, y)",
        lambda u, _: [u[1], (1 - u[0] ** 2) * u[1] - u[0]],
        (0.5, 0),
        15,
        100,
        1,
        "xy",
        terms("x", "y", "x**2*y"),
    ),
    Case(
        "Lotka-Volterra",
        "x' = f(x, y); y' = x*y - y",
        lambda u, _: [u[0] - u[0] * u[1], u[0] * u[1] - u[1]],
        (2, 0.5),
        15,
        100,
        0,
        "xy",
        terms("x", "x*y"),
    ),
    Case(
        "FitzHugh-Nagumo, one variable hidden",
        "x' = f(x) - y; y' = 0.2*(x + 0.3 - 0.5*y); y(0) = 0",
        lambda u, _: [u[0] - u[0] ** 3 / 3 - u[1], recovery(*u)],
        (1, 0),
        40,
        100,
        0,
        "x",
        terms("x", "x**3"),
        recovery,
    ),
)


def symode_is_right(case, data):
    initial = ", ".join(f"{name}(0)" for name in data if name != "t")
    text = f"{case.text}; t in [0, {case.end}]; fit: f({', '.join(case.arguments)}), {initial}"
    try:
        formula = symode.solve(symode.parse(text), data=data, noise="per-column", reference=False).terms["f"].formula()
    except (symode.NotConverged, symode.ProblemError):
        return False
    return set(map(str, sp.expand(formula).as_coefficients_dict())) == case.terms


def regressions(case, data, waves):
    """Yield each of PySINDy's ways to set up the regression: its name, the terms, their columns, and the target."""
    times = data["t"]
    symbols = sp.symbols(list(case.arguments))
    products = (itertools.combinations_with_replacement(symbols, degree) for degree in range(4))
    library = [sp.Mul(*factors) for factors in itertools.chain(*products)]
    library += [wave(symbol) for symbol in symbols for wave in waves]
    known = np.zeros(len(times))
    if case.hidden:
        known = -odeint(lambda y, t: case.hidden(np.interp(t, times, data["x"]), y), 0, times, hmax=times[1])[:, 0]

    def columns(arguments):
        return np.column_stack([sp.lambdify(symbols, term)(*arguments) + 0 * times for term in library])

    target = data["xy"[case.row]]
    for width in WEAK_WIDTHS:
        np.random.seed(0)  # PySINDy places its test functions with the global generator
        table = np.column_stack([columns([data[name] for name in case.arguments]), known])
        weak = ps.WeakPDELibrary(ps.IdentityLibrary(), spatiotemporal_grid=times, K=100, H_xt=width * case.end)
        integrals = np.asarray(weak.fit_transform(table))
        slopes = np.asarray(weak.convert_u_dot_integral(target[:, None]))[:, 0]
        yield f"weak {width}", library, integrals[:, :-1], slopes - integrals[:, -1]
    for width in FILTER_WIDTHS:
        method = ps.SmoothedFiniteDifference(smoother_kws={"window_length": width, "polyorder": 3})
        slopes = np.asarray(method(np.column_stack([target, *(data[name] for name in case.arguments)]), times))
        yield f"smoothed {width}", library, columns(np.asarray(method.smoothed_x_).T[1:]), slopes[:, 0] - known


def setups_that_are_right(case, data, waves):
    """List the set-ups with which PySINDy finds the right terms."""
    right = []
    for name, library, columns, target in regressions(case, data, waves):
        for threshold, ridge in itertools.product(THRESHOLDS, (0.0, 0.05)):
            found = ps.STLSQ(threshold=threshold, alpha=ridge).fit(columns, target[:, None]).coef_[0]
            if {str(term) for term, coefficient in zip(library, found, strict=True) if coefficient} == case.terms:
                right.append(f"{name}, threshold {threshold:.2g}, ridge {ridge}, {len(library)} terms")
    return right


def main(count, names):
    warnings.filterwarnings("ignore", module="pysindy")
    print("| system | symode | median time | PySINDy | its best set-up |\n" + "|---" * 5 + "|")
    for case in CASES:
        if names and not any(name in case.name for name in names):
            continue
        successes, seconds, setups = 0, [], Counter({"none": 0})
        for seed in range(count):
            data = case.data(seed)
            started = time.process_time()
            successes += symode_is_right(case, data)
            seconds.append(time.process_time() - started)
            for waves in ((), (sp.sin, sp.cos)):
                setups.update(setups_that_are_right(case, data, waves))
        setup, theirs = setups.most_common(1)[0]
        print(f"| {case.name} | {successes} of {count} | {np.median(seconds):.1f} s | {theirs} | {setup} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10, sys.argv[2:])
