"""Delays that depend on time or on the state, against closed forms. The reference must agree by its own method."""

import math

import numpy as np
import pytest
import sympy as sp

import symode
from symode.compiler.pipeline import analyse
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.scheme import scheme_for
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March
from symode.training.outcome import Budget

e = math.e


def solve(text, **options):
    return symode.solve(symode.parse(text), **options)


def pantograph(t):
    return sum(t**n / math.factorial(n) / 2 ** (n * (n - 1) / 2) for n in range(30))


def logarithmic(t):
    return np.select([t < e, t < e**2], [t, np.exp(t / e)], (e / (3 - np.log(t))) ** e)


def own_argument(t):
    second = 4 + 2 * math.log(2)
    return np.select([t < 4, t < second], [t / 2, 2 * np.exp(t / 2 - 2)], 4 - 2 * np.log(1 + second - t))


# Each with the most windows that it needs if its kinks are found.
SOLVED = {
    "pantograph": ("y' = y(t/2); history: y = 1; t in [0, 4]", pantograph, 2),
    "complex": ("y' = 1j*y(t/2); history: y = 1; t in [0, 4]", lambda t: pantograph(1j * t), 2),
    "kinks of the state": ("y' = y*y(log(y))/t; history: y = 1; t in [1, 8]", logarithmic, 3),
    "a jump at the start": ("y' = y(y); history: y = 0.5; y(2) = 1; t in [2, 5.5]", own_argument, 3),
    "vanishing": ("y' = 1 - y(exp(1 - 1/t)); history: y = log(t); t in [0.3, 3]", np.log, 15),
    "sampled and held": (
        "y' = -y(floor(t))/2; history: y = 1; t in [0, 5]",
        lambda t: (1 - t % 1 / 2) / 2 ** (t // 1),
        5,
    ),
    "nested": ("y' = 1 + y(t - y(t/2)) - t/2; history: y = t; t in [0, 3]", lambda t: t, 3),
    "differentiated": ("y' = 2*diff(y(t/2), t) + t; history: y = t^2; t in [1, 1.9]", lambda t: t**2, 2),
    "an event comes back": (
        "y' = x(t/2); x' = 0; history: x = 0; y(0) = 0; at t = 1: x = 1; t in [0, 5]",
        lambda t: np.maximum(t - 2, 0),
        4,
    ),
    "an event sets the delay": (
        "y' = x(t - d); x' = 1; d = 1; history: x = t; y(0) = 0; at t = 2: d = 0; t in [0, 3]",
        lambda t: t**2 / 2 - np.minimum(t, 2),
        5,
    ),
}


@pytest.mark.parametrize(("text", "truth", "windows"), SOLVED.values(), ids=SOLVED)
def test_the_estimate_covers_the_error(text, truth, windows):
    solution = solve(text)
    times = np.linspace(*solution.span, 201)
    error = np.abs(solution(times)[0] - truth(times)).max() / np.abs(truth(times)).max()
    assert error - 1e-13 <= solution.report.error_estimate <= 1e-6
    assert solution.report.reference["error"] < 1e-6
    assert solution.report.details["windows"] <= windows


def marched(text, start, nodes):
    """March without the estimate, whose tightening would make up for what the march misses."""
    model = analyse(symode.parse(text).system)
    march = March(scheme_for(model, nodes, True), np.zeros(0), np.array(start), model.system.span, Accuracy(1e-7, 1e-3))
    with np.errstate(all="ignore"):
        list(march.windows(Budget()))
    return march


@pytest.mark.parametrize(("earlier", "stretch"), [("t - 1", 1), ("t/7", 7)])
def test_the_march_finds_a_blip_that_comes_back(earlier, stretch):
    blip = "x' = 2e8*(0.37 - t)*exp(-((t - 0.37)/1e-4)^2); history: x = 0"
    march = marched(f"y' = x({earlier}); y(0) = 1; {blip}; t in [0, 4]", [1.0, 0, 0, 0], 28)
    assert march.last_columns[0, 0] - 1 == pytest.approx(stretch * 1e-4 * math.sqrt(math.pi), rel=1e-3)


def test_the_jacobian_counts_how_the_state_moves_the_lagged_time():
    march = marched("y' = -y(t/2 - y(t/3)^2*y*t/4); history: y = 1; t in [0, 1]", [1.0, -1.0], 12)
    parameters = np.zeros(0)
    coupled = CoupledSystem(march.scheme, march.piecewise())
    weights = coupled.pack(march.piecewise(), parameters)
    change = 1e-6 * np.random.default_rng(0).normal(size=len(weights))
    ahead, behind = (
        coupled.equations(*coupled.unpack(weights + side * weights.new_tensor(change))) for side in (1, -1)
    )
    jacobian = coupled.equations(march.piecewise(), parameters).jacobian()
    assert jacobian @ change == pytest.approx((ahead.values - behind.values) / 2, abs=1e-10)


def test_the_ratio_of_a_pantograph_is_fitted_from_sympy_objects(tmp_path):
    t, q = sp.symbols("t q")
    y = sp.Function("y")
    times = np.linspace(0.2, 3, 10)
    data = {"t": times, "y": pantograph(times)}
    problem = symode.Problem(y(t).diff(t) - y(q * t), history={y(t): 1}, span=(t, 0, 3), fit={q: (0.1, 0.9)}, data=data)
    symode.solve(problem, reference=False, save=tmp_path / "model")
    solution = symode.load(tmp_path / "model")
    assert solution.report.parameters["q"]["value"] == pytest.approx(0.5, rel=1e-6)
    assert solution.evaluate("y(t/4)", 2.0) == pytest.approx(pantograph(0.5))


def test_a_family_of_pantographs():
    solution = solve("y' = k*y(t/2); history: y = 1; t in [0, 2]; vary: k in [0.5, 1]", reference=False)
    assert solution(2.0, constants={"k": 0.7})[0] == pytest.approx(pantograph(1.4), rel=1e-4)


def test_a_solve_ends_where_a_delay_turns_negative():
    with pytest.raises(symode.NotConverged, match=r"at t = (1|0\.9999\d*|1\.0000\d*) a delay turns negative"):
        solve("x' = 1; y' = y(t - 1 + x); x(0) = 0; history: y = 1; t in [0, 2]", reference=False, tol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y' = y(2*t)", "lies in the future"),
        ("y' = y(1 - y(t - 1))", "can be read two ways"),
        ("y' = y(t - z); 0 = z^3 + z - y", "cannot hold z"),
        ("y' = y'(t - y)/2", "which may jump"),
        ("y' = y(t - y); at t = 1: y = 2", "which may jump"),
    ],
)
def test_what_does_not_combine_is_refused_by_name(text, message):
    with pytest.raises(symode.ProblemError, match=message):
        solve(text + "; history: y = 1; t in [0, 2]")
