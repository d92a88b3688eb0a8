"""The search for the optimum. Each stage has a problem that it solves, and that the others do not solve as soon."""

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special

import symode
from symode.compiler.pipeline import analyse
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.descent.together import iterates_at
from symode.training.fit.problem import FitProblem
from symode.training.outcome import Budget


def noisy(values, level, seed=0):
    return values + level * np.random.default_rng(seed).normal(size=np.shape(values))


def uneven(count, end, seed=0):
    return np.sort(np.random.default_rng(seed).uniform(0, end, count))


def fit(text, times, observed, **options):
    try:
        return symode.solve(symode.parse(text), data={"t": times, "y": observed}, reference=False, **options).report
    except symode.NotConverged as failure:
        return failure.solution.report


def values(report):
    return np.array([entry["value"] for entry in report.parameters.values()])


def refined(curve, times, observed, start):
    return optimize.least_squares(lambda factors: curve(times, *(factors * start)) - observed, np.ones(len(start)))


def two_tones(t, w, v, a, b):
    return a * np.cos(w * t) + b * np.cos(v * t)


def pendulum(t, g):
    """Released at 2 radians."""
    m = np.sin(1.0) ** 2
    return 2 * np.arcsin(np.sqrt(m) * special.ellipj(special.ellipk(m) - np.sqrt(g) * t, m)[0])


def pulse(t, when):
    return np.exp(-np.maximum(t - when - 0.5, 0)) - np.exp(-np.maximum(t - when, 0))


def ball(t, g, e):
    landing = np.sqrt(2 / g)
    speed = g * landing
    heights = 1 - g * t**2 / 2
    while landing < t[-1]:
        speed *= e
        heights = np.where(t >= landing, speed * (t - landing) - g * (t - landing) ** 2 / 2, heights)
        landing += 2 * speed / g
    return heights


def oral(t, ka, clearance, volume):
    k = clearance / volume
    return 300 / volume * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))


def viral_load(t, c, d):
    produced = c / (c - d) * (c / (c - d) * (np.exp(-d * t) - np.exp(-c * t)) - d * t * np.exp(-c * t))
    return np.log10(1e6 * (np.exp(-c * t) + produced))


def michaelis_menten(t, top, half):
    return half * special.wrightomega(np.log(5 / half) + (5 - top * t) / half)


def wave(t, w, first, slope):
    return first * np.cos(w * t) + slope / w * np.sin(w * t)


TWO_TONES = "p'' = -w^2*p; q'' = -v^2*q; y = p + q; p'(0) = 0; q'(0) = 0; t in [0, 10]"
ORAL = "gut' = -ka*gut; A' = ka*gut - CL/V*A; y = A/V; gut(0) = 300; A(0) = 0; t in [0, 24]"
WAVE = "y'' = -w^2*y; t in [0, 10]"
VIRAL = "T' = u - d*T; u' = -c*u; n' = c*d*T - c*n; T(0) = 1e6/d; u(0) = 1e6; n(0) = 0; y = log10(u + n); t in [0, 7]"

# By stage: the problem, its closed form, the truth, the times, the noise, and the starts that the stage needs.
STAGES = {
    "refinement": (f"{WAVE}; fit: w = 60.01, y(0) = 9, y'(0) = 0", wave, [60, 1, 5], uneven(16, 10), 0.02, 2),
    "matched frequencies": (
        f"{TWO_TONES}; fit: w = 1.2, v = 3.5, p(0), q(0)",
        two_tones,
        [1.6, 8.4, 1, 0.4],
        uneven(30, 10, 2),
        0.02,
        None,
    ),
    "corrected frequencies": (
        "y'' = -g*sin(y); y(0) = 2; y'(0) = 0; t in [0, 15]; fit: g",
        pendulum,
        [49],
        uneven(22, 15),
        0.05,
        2,
    ),
    "scans": (
        "y' = -y + Heaviside(t - T)*Heaviside(T + 0.5 - t); y(0) = 0; t in [0, 10]; fit: T",
        pulse,
        [8],
        np.linspace(0, 10, 60),
        0.005,
        None,
    ),
    "a growing horizon": (
        "y'' = -g; y(0) = 1; y'(0) = 0; when y < 0: y' = -e*y'; t in [0, 5]; fit: g = 2, e = 0.95 in [0.85, 1]",
        ball,
        [9.8, 0.92],
        np.linspace(0, 5, 60),
        0.01,
        2,
    ),
    "scattered starts": (
        "x' = -x; x(0) = 1; y = x + exp(-4*(t - T)^2); t in [0, 10]; fit: T = 9 in [0, 10]",
        lambda t, when: np.exp(-t) + np.exp(-4 * (t - when) ** 2),
        [4],
        np.linspace(0, 10, 50),
        0.01,
        None,
    ),
}


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_finds_an_optimum_that_the_others_miss(stage):
    text, curve, truth, times, level, starts = STAGES[stage]
    observed = noisy(curve(times, *truth), level)
    report = fit(text, times, observed, starts=starts)
    assert report.converged
    assert report.sse == pytest.approx(2 * refined(curve, times, observed, np.array(truth)).cost, rel=1e-4)


def test_one_start_only_refines_the_given_one():
    times = np.linspace(0, 10, 80)
    observed = noisy(wave(times, 5, 1, 2), 0.02)
    report = fit(f"{WAVE}; fit: w = 4.1, y(0) = 0.1, y'(0) = 0.1", times, observed, starts=1)
    assert report.details["starts"] == 1
    assert values(report) == pytest.approx(refined(wave, times, observed, values(report)).x * values(report), rel=0.02)
    assert abs(values(report)[0] - 4.1) < 0.3


@pytest.mark.parametrize("start", [[2.5, 0.5], [0.5, 2.5], [6, 0.2]])
def test_a_fit_is_never_worse_than_refining_its_start(start):
    times = uneven(40, 7)
    observed = noisy(viral_load(times, 2.5, 0.5), 0.03)
    report = fit(f"{VIRAL}; fit: c = {start[0]}, d = {start[1]}", times, observed)
    assert report.sse < 1.0001 * 2 * refined(viral_load, times, observed, np.array(start)).cost


@pytest.mark.parametrize(("start", "volume", "other"), [("1.5, V = 30", 30, "ka = 0.1"), ("0.1, V = 2", 2, "ka = 1.")])
def test_a_tie_goes_to_the_start_and_the_other_is_named(start, volume, other):
    times = np.linspace(0.5, 24, 40)
    report = fit(f"{ORAL}; fit: CL = 3, ka = {start}", times, noisy(oral(times, 1.5, 3, 30), 0.2))
    assert report.parameters["V"]["value"] == pytest.approx(volume, rel=0.1)
    assert f"equally well: {other}" in report.warnings[0]


def test_each_of_two_tones_stays_with_the_mode_that_starts_nearer():
    times = uneven(30, 10, 2)
    observed = noisy(two_tones(times, 1.6, 8.4, 1, 0.4), 0.02)
    report = fit(f"{TWO_TONES}; fit: w = 4.5, v = 1.2, p(0), q(0)", times, observed)
    assert values(report) == pytest.approx([8.4, 1.6, 0.4, 1], rel=0.05)


def test_a_fit_keeps_clear_of_a_pole():
    """Beyond y = -K, a second branch falls on as a straight line, and would fit data that go below zero."""
    times = np.linspace(0, 10, 41)
    for observed in (noisy(michaelis_menten(times, 0.8, 0.1), 0.05), noisy(5 - 0.6 * times, 0.05)):
        problem = symode.parse("y' = -V*y/(K + y); y(0) = 5; t in [0, 10]; fit: V, K in [0.05, 10]")
        solution = symode.solve(problem, data={"t": times, "y": observed}, reference=False, starts=2)
        assert solution(times)[0] == pytest.approx(michaelis_menten(times, *values(solution.report)), abs=1e-5)
        least = optimize.least_squares(lambda x, y=observed: michaelis_menten(times, *x) - y, [1, 1], bounds=(0.05, 10))
        assert solution.report.sse == pytest.approx(2 * least.cost, rel=1e-4)


def test_a_fitted_boundary_problem_keeps_clear_of_a_pole():
    """Through the pole at y = -K runs a curve with y(0) = -1.4. The true one has 0.0142 (by shooting)."""
    times = np.linspace(0, 1, 21)

    def slopes(_, u):
        return [u[1], 5 * u[0] / (0.1 + u[0])]

    def shot(first):
        return integrate.solve_ivp(slopes, (0, 1), [first, 0], t_eval=times, rtol=1e-10, atol=1e-12).y[0]

    exact = shot(optimize.brentq(lambda first: shot(first)[-1] - 1, 1e-4, 1))
    report = fit("y'' = V*y/(K + y); y'(0) = 0; y(1) = 1; t in [0, 1]; fit: V = 10, K = 0.02", times, exact)
    assert values(report) == pytest.approx([5, 0.1], rel=1e-4)


def test_aic_counts_an_unknown_on_its_bound():
    times = np.linspace(0, 10, 41)
    observed = noisy(1 - 0.01 * times, 0.05)
    larger = fit("y' = b; t in [0, 10]; fit: y(0), b in [0, inf]", times, observed)
    smaller = fit("y' = 0; t in [0, 10]; fit: y(0)", times, observed)
    assert larger.details["aic"] == pytest.approx(smaller.details["aic"] + 2)


def test_many_starts_find_a_narrow_optimum_within_bounds_and_list_the_others():
    times = np.linspace(0, 10, 50)
    observed = noisy(np.exp(-times) + np.exp(-4 * (times - 9) ** 2) + 0.5 * np.exp(-4 * (times - 2) ** 2), 0.01)
    text = "x' = -x; x(0) = 1; y = x + exp(-4*(t - T)^2); t in [0, 10]; fit: T = 2.2 in [0, 10]"
    report = fit(text, times, observed, starts=30)
    best, second, *_ = report.details["optima"]
    assert report.details["starts"] == 30
    assert [best["parameters"]["T"], second["parameters"]["T"]] == pytest.approx([9, 2], abs=0.01)
    assert best["nll"] == pytest.approx(report.details["nll"])
    assert best["sse"] < second["sse"]


def test_a_batch_has_the_predictions_and_the_jacobian_of_single_solves():
    data = {"t": np.tile([0.5, 1, 3], 2) + np.repeat([0, 0.2], 3), "c": np.repeat([1, 2], 3), "y": np.arange(6) + 1.0}
    problem = symode.Problem(
        "x'' + k*x' + c*sin(x)",
        ["x(0) = a^2", "x'(0) = 0"],
        ("t", 0, 4),
        definitions={"y": "a*x'' + x^2"},
        fit=["k", "a"],
        per={"k": "c"},
        noise={"y": "normal(1 + a*x^2)"},
        data=data,
        by="c",
    )
    fitted = FitProblem.of(analyse(problem.system), Budget(), 1e-6, "constant")
    # The last candidate is stiff.
    candidates = np.array([[0.1, 0.3, 1.1]] * 30 + [[300.0, 0.3, 0.9]])
    with torch.inference_mode(), np.errstate(all="ignore"):
        iterates = iterates_at(Batch.of(fitted), fitted, candidates)
        for index in (0, -1):
            single = SingleShooting(fitted, candidates[index]).iterate
            assert iterates[index].predictions == pytest.approx(single.predictions, abs=1e-4)
            assert iterates[index].jacobian == pytest.approx(single.jacobian, abs=1e-3)


def test_a_flat_optimum_is_converged_and_names_what_is_undetermined():
    """The data are those of instant absorption, which ka only approaches."""
    times = np.linspace(1, 24, 30)
    report = fit(f"{ORAL}; fit: ka = 5, CL = 3, V = 30", times, 10 * np.exp(-times / 10), starts=1)
    assert report.converged
    assert "cannot determine ka" in report.warnings[0]
    assert report.parameters["CL"]["value"] == pytest.approx(3, rel=1e-2)


def test_the_best_point_of_a_search_that_is_cut_short_has_its_statistics(monkeypatch):
    times = np.linspace(0.5, 24, 40)
    observed = noisy(oral(times, 1.5, 3, 30), 0.2)
    whole = fit(f"{ORAL}; fit: ka = 1.4, CL = 3, V = 30", times, observed, starts=1)

    def stop_at_second_start(budget, stage, fraction=None):
        budget.interrupted |= stage == "fitting, start 2"

    monkeypatch.setattr(Budget, "progress", stop_at_second_start)
    report = fit(f"{ORAL}; fit: ka = 1.4, CL = 3, V = 30", times, observed, starts=5)
    assert report.cause == "interrupted"
    assert report.parameters["V"]["stderr"] == pytest.approx(whole.parameters["V"]["stderr"], rel=1e-3)
    assert report.details["nll"] == pytest.approx(whole.details["nll"])
