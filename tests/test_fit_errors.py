"""Standard errors and intervals after a fit, against the delta method on closed forms."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats

import symode
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.inference import bands

TIMES = np.linspace(0.1, 7.9, 20)
DECAY = "y' = -k*y; y(0) = 10; t in [0, 8]; fit: k = 0.5; "


def decay(t, k):
    return 10 * np.exp(-k * t)


def noisy(values, level):
    return values + level * np.random.default_rng(0).normal(size=len(values))


def solve(text, times, values, **options):
    return symode.solve(symode.parse(text), data={"t": times, "y": values}, reference=False, **options)


def slopes(function, point):
    """Differentiate a function of the unknowns, as (..., unknowns)."""
    steps = 1e-6 * np.eye(len(point))
    return np.stack([(function(*(point + step)) - function(*(point - step))) / 2e-6 for step in steps], -1)


def fitted(text, curve, truth, times=TIMES):
    """Fit noisy values of a closed form. Return the solution, and the delta method for any function of the unknowns."""
    values = noisy(curve(times, *truth), 0.02)
    solution = solve(text, times, values)
    found = np.array([entry["value"] for entry in solution.report.parameters.values()])
    jacobian = slopes(lambda *point: curve(times, *point), found)
    variance = np.sum((curve(times, *found) - values) ** 2) / (len(times) - len(found))
    root = np.linalg.cholesky(variance * np.linalg.inv(jacobian.T @ jacobian))
    return solution, lambda function: np.linalg.norm(slopes(function, found) @ root, axis=-1)


def echo(t, a):
    """The integral of a step from 0 to 1 at 1/a, delayed by 1."""
    return np.maximum(t - 1 / a - 1, 0)


MOVING_JUMPS = {
    "threshold": (DECAY + "A = integrate(y > 1, (t, 0, 8))", decay, [0.6], lambda k: np.log(10) / k),
    "staircase": (
        DECAY + "A = integrate(floor(y/4), (t, 0, 8))",
        decay,
        [0.6],
        lambda k: (np.log(10 / 4) + np.log(10 / 8)) / k,
    ),
    "dose": (
        "y' = -k*y; y(0) = 0; at t = L: y += 10; t in [0, 8]; fit: k = 0.5, L = 1.5; A = integrate(y, (t, 0, 8))",
        lambda t, k, lag: (t > lag) * decay(t - lag, k),
        [0.3, 1.4],
        lambda k, lag: (10 - decay(8 - lag, k)) / k,
    ),
    "infusion": (
        "y' = u - y; u = Heaviside(t - L); y(0) = 0; t in [0, 8]; fit: L = 1; A = integrate(u, (t, 0, 8))",
        lambda t, lag: 1 - np.exp(-np.maximum(t - lag, 0)),
        [1.2],
        lambda lag: 8 - lag,
    ),
    "reset": (
        "y' = a; y(0) = 0; when y = 1: y = 0; t in [0, 8]; fit: a = 0.29; A = integrate(y, (t, 0, 8))",
        lambda t, a: a * t % 1,
        [0.29],
        lambda a: (1 + (8 * a - 2) ** 2 / 2) / a,
    ),
    "boundary problem": (
        "y'' = -Heaviside(t - L); y(0) = 0; y(8) = 0; t in [0, 8]; fit: L = 4; A = integrate(y'', (t, 0, 8))",
        lambda t, lag: (8 - lag) ** 2 * t / 16 - np.maximum(t - lag, 0) ** 2 / 2,
        [3.0],
        lambda lag: lag - 8,
    ),
    "condition": (
        "y' = -y/2; integrate(y*(t > L), (t, 0, 8)) = 10; t in [0, 8]; fit: L = 1; A = y(0)",
        lambda t, lag: 5 * np.exp(-t / 2) / (np.exp(-lag / 2) - np.exp(-4)),
        [1.2],
        lambda lag: 5 / (np.exp(-lag / 2) - np.exp(-4)),
    ),
    "echo": (
        "x' = a; z' = 0; y' = z(t - 1); x(0) = 0; y(0) = 0; z(0) = 0; history: z = 0; when x = 1: z = 1; t in [0, 8];"
        "fit: a = 0.4; A = integrate(y', (t, 0, 8))",
        echo,
        [0.5],
        lambda a: echo(8, a),
    ),
}


@pytest.mark.parametrize(("text", "curve", "truth", "number"), MOVING_JUMPS.values(), ids=MOVING_JUMPS)
def test_the_error_of_an_integral_counts_the_jumps_that_move(text, curve, truth, number):
    solution, stderr = fitted(text, curve, truth)
    assert solution.report.values["A"]["stderr"] == pytest.approx(stderr(number), rel=1e-3)


def test_a_saved_fit_predicts_the_error_of_the_time_above_a_threshold(tmp_path):
    solution, stderr = fitted(DECAY + "A = integrate(y > 1, (t, 0, 8))", decay, [0.6])
    solution.save(tmp_path / "fit.safetensors")
    prediction = symode.predict(tmp_path / "fit.safetensors", {"y(0)": 50}, reference=False)
    assert prediction.report.values["A"]["stderr"] == pytest.approx(stderr(lambda k: np.log(50) / k), rel=1e-3)


def test_the_time_above_a_threshold_constrains_a_fit():
    values = noisy(decay(TIMES, 0.6), 0.2)
    text = "y' = -k*y; t in [0, 8]; fit: k = 0.5, y(0) = 10; integrate(y > 1, (t, 0, 8)) = 4"
    found = solve(text, TIMES, values, starts=1).report.parameters["k"]
    (rate,), covariance = optimize.curve_fit(lambda t, k: np.exp(k * (4 - t)), TIMES, values, [0.6])
    assert found["value"] == pytest.approx(rate, rel=1e-4)
    assert found["stderr"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=1e-2)


@pytest.mark.parametrize(
    ("text", "slope"),
    [
        # The jump is at an edge of the first mesh.
        ("y' = -y; 2*integrate(y*(t > a + 0.4), (t, 0, 8)) = 2", np.exp(-1) / (np.exp(-1) - np.exp(-8)) ** 2),
        # y(0) = 1 + 10a
        ("y' = -a*y; integrate(y*(y > 1), (t, 0, 8)) = 10; guess: y = 7*exp(-0.6*t)", 10.0),
        # y(0) = 9 - a, since y' jumps with the switch
        ("y' = Heaviside(t - a); y(0) - integrate(y', (t, 0, 8)) = 1", -1.0),
    ],
)
def test_a_layer_counts_the_jumps_that_move_in_the_integral_of_a_condition(text, slope):
    layer = symode.Layer(symode.parse(f"{text}; a = 0.6; t in [0, 8]"), ["a"])
    values = torch.tensor([[0.6]], dtype=torch.float64, requires_grad=True)
    layer(torch.zeros(1, dtype=torch.float64), values).sum().backward()
    assert values.grad.item() == pytest.approx(slope, rel=1e-5)


def test_a_layer_differentiates_a_switch_that_lies_on_an_edge_of_the_mesh():
    layer = symode.Layer(symode.parse("y'' = -Heaviside(t - a); y(0) = 0; y(8) = 0; a = 1; t in [0, 8]"), ["a"])
    values = torch.tensor([[3.0]], dtype=torch.float64, requires_grad=True)
    layer(torch.ones(1, dtype=torch.float64), values).sum().backward()
    # y(1) = (8 - a)^2/16
    assert values.grad.item() == pytest.approx(-5 / 8, rel=1e-5)


def test_bands_reach_a_stop_at_a_fitted_time():
    text = "y' = -k*y; y(0) = 0; at t = L: y += 10; when t > L + 9: stop; t in [0, 20]; fit: k = 0.5, L = 1.5"
    solution, stderr = fitted(text, lambda t, k, lag: (t > lag) * decay(t - lag, k), [0.3, 1.4])
    end = solution.span[1]
    assert solution.stderr([end])[0] == pytest.approx(stderr(lambda k, lag: decay(end - lag, k)), rel=1e-3)


def test_a_surplus_condition_chooses_the_start_of_bands_and_predictions():
    # A bead on the parabola x = y^2, whose start could be on either arm.
    text = "x' = a; y^2 = x; x(0) = 1; y(0) = -1; t in [0, 8]; fit: a = 1"
    solution, stderr = fitted(text, lambda t, a: -np.sqrt(1 + a * t), [2.0])
    for found in (solution, solution.predict({"t": (0, 9)}, reference=False)):
        assert found.stderr(8.0, of="y") == pytest.approx(stderr(lambda a: np.sqrt(1 + 8 * a)), rel=1e-3)


def test_bands_reach_a_stop():
    text = "y' = -k*y; y(0) = 10; t in [0, 20]; when y = 0.01: stop; fit: k = 0.5"
    solution, stderr = fitted(text, decay, [0.6])
    for level in (10, 3, 0.7):
        table = solution.predict({"y(0)": level}, tol=1e-4, reference=False).table(points=5, bands=True)
        expected = stderr(lambda k: decay(table.t.to_numpy(), k)) * level / 10  # noqa: B023
        assert table.y_stderr.to_numpy() == pytest.approx(expected, rel=1e-3)


def test_the_error_of_a_logarithm_is_right_where_its_argument_is_tiny(monkeypatch):
    solution, stderr = fitted(DECAY + "L = log(y)", decay, [0.6])
    prediction = solution.predict({"t": (0, 200)}, reference=False)
    times = np.array([1.0, 50, 100, 200])
    assert prediction.stderr(times, of="L") == pytest.approx(stderr(lambda k: -k * times), rel=1e-3)

    monkeypatch.setattr(bands, "_ACCURACIES", bands._ACCURACIES[:2])
    with pytest.warns(RuntimeWarning, match="cannot be found accurately"):
        found = prediction.stderr(times, of="L")
    assert np.isfinite(found[0]) and np.isnan(found[-1])


def test_the_error_rings_where_the_predicted_curve_is_at_rest():
    text = "y'' = c - y; y(0) = 3; y'(0) = 0; t in [0, 8]; fit: c = 1"
    solution, stderr = fitted(text, lambda t, c: c + (3 - c) * np.cos(t), [1.0])
    level = solution.report.parameters["c"]["value"]
    prediction = solution.predict({"y(0)": level, "t": (0, 300)}, reference=False)
    times = np.array([2.0, 160, 298])
    assert prediction.stderr(times)[0] == pytest.approx(stderr(lambda c: c * (1 - np.cos(times))), rel=1e-3)


@pytest.mark.parametrize(
    ("noise", "quantile"), [("normal(0.01)", stats.norm.ppf(0.975)), ("normal", stats.t.ppf(0.975, 3))]
)
def test_only_estimated_noise_widens_intervals_by_students_t(noise, quantile, tmp_path):
    times = np.arange(1.0, 5)
    text = f"y' = a; y(0) = 0; t in [0, 4]; fit: a; end = y(4); noise: y ~ {noise}"
    solve(text, times, noisy(times, 0.01), profile=True, save=tmp_path / "fit.safetensors")
    solution = symode.load(tmp_path / "fit.safetensors")
    slope = solution.report.parameters["a"]
    end = solution.report.values["end"]
    row = solution.predict({"y(0)": 1}, reference=False).table([3.0], bands=True).iloc[0]
    widths = [np.ptp(slope["ci95"]), np.ptp(slope["profile95"]), np.ptp(end["ci95"]) / 4, (row.y_high - row.y_low) / 3]
    assert widths == pytest.approx([2 * quantile * slope["stderr"]] * 4, rel=2e-3)


def test_a_value_at_a_fitted_time_is_had_as_its_refusal_advises():
    with pytest.raises(symode.ProblemError, match=r"known constant.*'at t = T: c = y'"):
        symode.parse(DECAY + "c = y(k)")
    solution, stderr = fitted(DECAY + "c = 0; at t = k: c = y; kept = c(8)", decay, [0.6])
    assert solution.report.values["kept"]["stderr"] == pytest.approx(stderr(lambda k: decay(k, k)), rel=1e-3)


def test_a_likelihood_that_levels_off_has_no_posterior_until_it_is_confined():
    times = np.arange(1.0, 8)
    values = noisy(np.exp(-1.6 * times), 0.01)
    text = "y' = -k*y; y(0) = 1; t in [0, 8]; noise: y ~ normal(0.05); fit: k in [0, {}]"
    with pytest.raises(symode.NotConverged, match="nothing confines k"):
        solve(text.format("inf"), times, values, posterior=True)
    rates = np.linspace(0, 5, 2001)
    density = stats.norm.pdf(np.exp(-np.outer(rates, times)), values, 0.05).prod(1)
    found = solve(text.format(5), times, values, posterior=True).report.posterior["k"]
    assert found["mean"] == pytest.approx(np.average(rates, weights=density), abs=0.1 * found["sd"])


def test_a_step_reaches_the_least_absolute_deviations_where_their_sum_is_nearly_level():
    # The weighted median of these three is the last, and between the last two the slope is only -0.01.
    weights = np.array([1.0, 2.0, 3.01])
    points = np.array([-0.5, 0.1, 1.0])
    transform = ParameterTransform(np.ones(1), np.ones(1), np.array([-np.inf]), np.array([np.inf]))
    change = transform.step_with_kinks(np.zeros((1, 1)), np.zeros(1), weights[:, None], -weights * points, 1e-12)
    assert change == pytest.approx([1.0], abs=1e-5)


def test_a_tie_names_the_start_only_if_there_is_one():
    text = "y' = a^2; y(0) = 0; t in [0, 8]; fit: a{} in [-5, 5]"
    for start, words in ((" = 2", "nearest to the start"), ("", "an arbitrary choice")):
        (warning,) = solve(text.format(start), TIMES, noisy(TIMES, 0.02), starts=16).report.warnings
        assert words in warning
