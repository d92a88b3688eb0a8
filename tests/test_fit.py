"""Fits against closed forms, with SciPy's `least_squares` on those forms as the judge of optima and intervals."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.integrate import solve_ivp

import symode

DECAY = "y' = -k*y; t in [0, 10]"
TIMES = np.linspace(0, 10, 41)


def noisy(values, level, seed=0):
    return values + level * np.random.default_rng(seed).normal(size=np.shape(values))


def fit(text, data, **options):
    return symode.solve(symode.parse(text), data=data, **{"reference": False, **options})


def column(report, field):
    return np.array([entry[field] for entry in report.parameters.values()], float)


def assert_least_squares(report, curve, observed, truth, weights=1.0):
    """The same values, standard errors and sum of squares as a fit of the closed form that starts at the truth."""
    best = optimize.least_squares(
        lambda factors: np.ravel((curve(*(factors * truth)) - observed) * weights),
        np.ones(len(truth)),
        "3-point",
        xtol=1e-13,
        ftol=1e-13,
        gtol=None,
    )
    variance = 2 * best.cost / (np.size(observed) - len(truth))
    errors = np.sqrt(variance * np.linalg.inv(best.jac.T @ best.jac).diagonal()) * np.abs(truth)
    assert np.abs((column(report, "value") - best.x * truth) / errors).max() < 0.02
    assert column(report, "stderr") == pytest.approx(errors, rel=0.01)
    assert report.sse == pytest.approx(np.sum((best.fun / np.ravel(weights)) ** 2), rel=1e-3)


def dosed(t, k, first, second, when=4.0):
    return first * np.exp(-k * t) + np.where(t >= when, second * np.exp(-k * (t - when)), 0)


def delayed(t, a, tau):
    """y' = -a y(t - tau) with y = 1 before, by the method of steps."""
    steps = np.arange(12)[:, None]
    return np.sum(
        (-a) ** steps * np.maximum(t - (steps - 1) * tau, 0) ** steps / np.cumprod(np.maximum(steps, 1), 0), 0
    )


CLOSED_FORMS = {
    "no starts": (f"{DECAY}; fit: k; fit: y(0)", "y", TIMES, lambda t, k, y0: y0 * np.exp(-k * t), [0.4, 3]),
    "other units": (
        "y' = -k*y; t in [0, 1e-6]; fit: k; fit: y(0)",
        "y",
        TIMES * 1e-7,
        lambda t, k, y0: y0 * np.exp(-k * t),
        [4e6, 3e-12],
    ),
    "the other sign": (f"{DECAY}; fit: k = 2; y(0) = 1", "y", TIMES, lambda t, k: np.exp(-k * t), [-0.2]),
    "a hidden variable": (
        "a' = -p*a; b' = p*a - q*b; a(0) = 1; b(0) = 0; t in [0, 10]; fit: p = 9; fit: q = 0.03",
        "b",
        TIMES,
        lambda t, p, q: p / (q - p) * (np.exp(-p * t) - np.exp(-q * t)),
        [1.2, 0.25],
    ),
    "a derivative": (
        "y'' + k*y = 0; y'(0) = 0; t in [0, 10]; fit: k = 0.5 in [0, inf]; fit: y(0)",
        "y'",
        np.linspace(0, 10, 80),
        lambda t, k, y0: -y0 * np.sqrt(k) * np.sin(np.sqrt(k) * t),
        [5, 2],
    ),
    "a derivative above the equation's": (
        f"{DECAY}; a = y''; fit: k = 3; fit: y(0)",
        "a",
        TIMES,
        lambda t, k, y0: k**2 * y0 * np.exp(-k * t),
        [0.4, 3],
    ),
    "a definition": (
        f"{DECAY}; y(0) = 1; signal = gain*y^2 + 1; fit: k = 3; fit: gain",
        "signal",
        TIMES,
        lambda t, k, gain: gain * np.exp(-2 * k * t) + 1,
        [0.2, 4],
    ),
    "stiff": (
        "y' = -1e6*(y - z); z' = -k*z; y(0) = 0; t in [0, 10]; fit: k = 4; fit: z(0)",
        "y",
        TIMES[1:],
        lambda t, k, z0: z0 * np.exp(-k * t) / (1 - k / 1e6),
        [0.4, 3],
    ),
    "an algebraic equation": (
        "x' = -k*z; 0 = z - x^2; x(0) = 1; t in [0, 10]; fit: k = 8",
        "z",
        TIMES,
        lambda t, k: (1 + k * t) ** -2.0,
        [0.5],
    ),
    "a boundary problem": (
        "y'' = m^2*y; y(0) = a; y'(10) = 0; t in [0, 10]; fit: m = 3 in [0, inf]; fit: a",
        "y",
        TIMES,
        lambda t, m, a: a * np.cosh(m * (10 - t)) / np.cosh(10 * m),
        [0.3, 2],
    ),
    "a condition inside the span": (
        f"{DECAY}; fit: k = 3; fit: y(5)",
        "y",
        TIMES,
        lambda t, k, y5: y5 * np.exp(-k * (t - 5)),
        [0.3, 2],
    ),
    "doses": (
        f"{DECAY}; y(0) = 0; at t = 0: y = y + a; at t = 4: y = y + b; fit: k = 3; fit: a; fit: b",
        "y",
        TIMES,
        dosed,
        [0.5, 10, 4],
    ),
    "the time of a dose": (
        "g' = -2*g; y' = 2*g; g(0) = 0; y(0) = 0; at t = T: g = g + d; t in [0, 10]; fit: T = 1; fit: d",
        "y",
        TIMES,
        lambda t, when, d: d * (1 - np.exp(-2 * np.maximum(t - when, 0))),
        [3.1, 5],
    ),
    "the time of a switch": (
        "y' = -y + q*Heaviside(t - T); y(0) = 0; t in [0, 10]; fit: T; fit: q",
        "y",
        TIMES,
        lambda t, when, q: q * (1 - np.exp(-np.maximum(t - when, 0))),
        [3.1, 5],
    ),
    "a delay": (
        "y' = -a*y(t - tau); history: y = 1; t in [0, 10]; fit: a = 0.2; fit: tau = 3",
        "y",
        TIMES,
        delayed,
        [0.9, 1.3],
    ),
    "a frequency": (
        "y' = F*cos(w*t); y(0) = 0; t in [0, 10]; fit: F = 1 in [0, inf]; fit: w = 0.7 in [0, inf]",
        "y",
        np.linspace(0, 10, 120),
        lambda t, f, w: f / w * np.sin(w * t),
        [2, 5],
    ),
}


@pytest.mark.parametrize("kind", CLOSED_FORMS)
def test_the_fit_is_the_least_squares_optimum(kind):
    text, name, times, curve, truth = CLOSED_FORMS[kind]
    clean = curve(times, *truth)
    observed = noisy(clean, 0.02 * np.abs(clean).max())
    report = fit(text, {"t": times, name: observed}, reference=True).report
    assert_least_squares(report, lambda *values: curve(times, *values), observed, np.array(truth))
    assert report.reference["error"] < 1e-6
    assert not report.warnings


def test_chaotic_data_from_a_poor_start():
    """It takes the penalty method, and then least squares with the equations as constraints."""
    times = np.linspace(0, 8, 161)

    def lorenz(_, u):
        return [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]

    clean = solve_ivp(lorenz, (0, 8), [-8, 7, 27], "DOP853", times, rtol=1e-11, atol=1e-11).y
    observed = noisy(clean, 0.5)
    text = (
        "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z; t in [0, 8]; fit: s = 90, r = 3, b = 0.3, x(0), y(0), z(0)"
    )
    report = fit(text, {"t": times, **dict(zip("xyz", observed, strict=True))}).report
    assert report.details["starts"] == 1
    assert report.sse < np.sum((observed - clean) ** 2)
    assert np.abs((column(report, "value") - [10, 28, 8 / 3, -8, 7, 27]) / column(report, "stderr")).max() < 3.5


def test_data_without_noise_give_the_constants_to_the_tolerance():
    report = fit(f"{DECAY}; fit: k = 4; fit: y(0)", {"t": TIMES, "y": 3 * np.exp(-0.4 * TIMES)}, tol=1e-9).report
    assert column(report, "value") == pytest.approx([0.4, 3], rel=1e-8)
    assert not report.warnings


def test_a_long_series_is_fitted_in_all_its_rows():
    times = np.linspace(0, 10, 9000)
    observed = noisy(3 * np.exp(-0.4 * times), 0.1)
    report = fit(f"{DECAY}; fit: k = 4; fit: y(0)", {"t": times, "y": observed}).report
    assert_least_squares(report, lambda k, y0: y0 * np.exp(-k * times), observed, np.array([0.4, 3]))


LINE = "y' = b; t in [0, 10]; fit: y(0); fit: b"


def test_a_straight_line_has_the_statistics_of_linear_regression():
    observed = noisy(1 + 0.5 * TIMES, 0.3)
    solution, line, count = (
        fit(LINE, {"t": TIMES, "y": observed}, profile=True),
        stats.linregress(TIMES, observed),
        len(TIMES),
    )
    report, half = solution.report.to_dict(), stats.t.ppf(0.975, count - 2) * line.stderr
    assert report["parameters"]["b"]["ci95"] == pytest.approx([line.slope - half, line.slope + half], rel=1e-5)
    assert report["parameters"]["b"]["profile95"] == pytest.approx(
        [line.slope - half, line.slope + half], abs=half / 300
    )
    assert report["correlation"]["b"]["y(0)"] == pytest.approx(-TIMES.mean() / np.sqrt(np.mean(TIMES**2)))
    assert report["aic"] == pytest.approx(count * (np.log(2 * np.pi * report["sse"] / count) + 1) + 2 * 3)
    band = line.stderr * np.sqrt(TIMES.var() + (TIMES - TIMES.mean()) ** 2)
    assert solution.stderr(TIMES)[0] == pytest.approx(band, rel=1e-5)


def test_a_profile_ends_where_the_f_test_rejects():
    times = TIMES[:12]
    observed = noisy(3 * np.exp(-0.4 * times), 0.5)
    report = fit(f"{DECAY}; fit: k; fit: y(0)", {"t": times, "y": observed}, profile=True).report
    for k in report.parameters["k"]["profile95"]:
        least = np.linalg.lstsq(np.exp(-k * times)[:, None], observed)[1][0]
        assert (least / report.sse - 1) * 10 == pytest.approx(stats.f.ppf(0.95, 1, 10), rel=5e-3)


def test_intervals_cover_the_truth():
    text, covered = f"{DECAY}; fit: k = 2; fit: y(0)", []
    for seed in range(40):
        report = fit(text, {"t": TIMES, "y": noisy(3 * np.exp(-0.4 * TIMES), 0.1, seed)}).report
        low, high = column(report, "ci95").T
        covered += list((low < [0.4, 3]) & (high > [0.4, 3]))
    assert 0.88 <= np.mean(covered) < 1


def test_stated_noise_sets_the_weights_and_the_standard_errors():
    deviations = 0.1 + 0.05 * TIMES
    observed = noisy(1 + 0.5 * TIMES, deviations)
    report = fit(LINE, {"t": TIMES, "y": observed, "y_sd": deviations}).report
    values, covariance = np.polyfit(TIMES, observed, 1, w=1 / deviations, cov="unscaled")
    assert column(report, "value") == pytest.approx(values[::-1], rel=1e-4)
    assert column(report, "stderr") == pytest.approx(np.sqrt(covariance.diagonal())[::-1], rel=1e-4)
    doubted = fit(LINE, {"t": TIMES, "y": observed, "y_sd": deviations / 3}).report
    assert "times the stated noise" in doubted.warnings[0]


def test_relative_noise_reports_its_share():
    observed = 3 * np.exp(-0.8 * TIMES) * noisy(np.ones(41), 0.05)
    solution = fit(f"{DECAY}; fit: k = 5; fit: y(0)", {"t": TIMES, "y": observed}, noise="relative")
    shares = observed / solution(TIMES)[0] - 1
    assert solution.report.details["noise"]["levels"]["y"] == pytest.approx(np.sqrt(shares @ shares / 39), rel=1e-4)


def test_each_column_can_have_its_own_noise():
    def curves(k):
        return np.array([1000 * np.exp(-k * TIMES), np.exp(-2 * k * TIMES)])

    observed = noisy(curves(0.3), np.array([[100], [0.002]]))
    text, data = (
        f"{DECAY}; z' = -2*k*z; y(0) = 1000; z(0) = 1; fit: k",
        {"t": TIMES, "y": observed[0], "z": observed[1]},
    )
    report = fit(text, data, noise="per-column").report
    levels = np.sqrt(np.mean((curves(*column(report, "value")) - observed) ** 2, 1, keepdims=True))
    assert_least_squares(report, curves, observed, np.array([0.3]), np.ones(41) / levels)
    assert "noise = per-column" in fit(text, data).report.warnings[0]


def test_unknowns_that_the_data_cannot_determine_are_named():
    observed = noisy(3 * np.exp(-0.4 * TIMES), 0.05)
    report = fit("y' = -a*b*y; z' = c; z(0) = 0; t in [0, 10]; fit: a, b, c, y(0)", {"t": TIMES, "y": observed}).report
    plain = fit(f"{DECAY}; fit: k, y(0)", {"t": TIMES, "y": observed}).report
    assert [entry["identifiable"] for entry in report.parameters.values()] == [False, False, False, True]
    assert report.parameters["a"]["stderr"] is None
    assert report.parameters["y(0)"]["stderr"] == pytest.approx(plain.parameters["y(0)"]["stderr"], rel=1e-3)
    assert "cannot determine a, b, c" in report.warnings[0]


def test_a_curve_that_the_data_leave_free_has_a_wide_band():
    observed = noisy(3 * np.exp(-0.4 * TIMES), 0.05)
    solution = fit(f"{DECAY}; signal = gain*y; fit: k, gain, y(0)", {"t": TIMES, "signal": observed})
    assert solution.stderr(0)[0] > abs(solution(0)[0]) / 2


def test_a_constant_that_is_zero_is_still_determined():
    report = fit("y' = -k*y + c; y(0) = 3; t in [0, 10]; fit: k, c", {"t": TIMES, "y": 3 * np.exp(-0.4 * TIMES)}).report
    assert report.parameters["c"]["identifiable"]
    assert abs(report.parameters["c"]["value"]) < 1e-6


def test_an_unknown_may_end_on_its_bound():
    observed = noisy(1 - 0.01 * TIMES, 0.05)
    report = fit(f"{LINE} = 1 in [0, inf]", {"t": TIMES, "y": observed}).report
    assert report.parameters["b"] == {
        "value": 0.0,
        "stderr": None,
        "ci95": None,
        "identifiable": True,
        "at_bound": True,
    }
    assert report.parameters["y(0)"]["value"] == pytest.approx(observed.mean(), rel=1e-5)
    assert "bound" in report.warnings[0]


def test_a_wrong_model_is_said_not_to_fit():
    report = fit(
        f"{DECAY}; fit: k, y(0)", {"t": TIMES, "y": noisy(np.exp(-0.3 * TIMES) * (2 + np.cos(TIMES)), 0.01)}
    ).report
    assert "does not fit" in report.warnings[0]


def test_as_many_observations_as_unknowns_give_no_standard_errors():
    report = fit(f"{DECAY}; fit: k, y(0)", {"t": [1, 3], "y": [np.exp(-1), np.exp(-3)]}).report
    assert column(report, "value") == pytest.approx([1, 1], rel=1e-5)
    assert report.parameters["k"]["stderr"] is None


def test_a_fit_that_is_stopped_is_not_converged():
    with pytest.raises(symode.NotConverged, match="max_seconds") as stopped:
        fit(f"{DECAY}; fit: k = 2; fit: y(0)", {"t": TIMES, "y": np.exp(-TIMES)}, max_seconds=1e-9)
    assert stopped.value.solution.report.parameters["k"]["stderr"] is None
    assert np.isfinite(stopped.value.solution(TIMES)).all()


def test_a_model_without_solutions_is_not_converged():
    with pytest.raises(symode.NotConverged, match="no start led to a fit"):
        fit("y' = k*y; y(0) = log(k); t in [0, 10]; fit: k in [-2, -1]", {"t": TIMES, "y": TIMES})
