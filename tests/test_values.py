"""Numbers of the solution (`report.values`), and `solution.evaluate`."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symode

DECAY = "y' = -k*y; y(0) = 1; k = 0.5; t in [0, 10]\n"
SINE = "y'' = -y; y(0) = 0, y'(0) = 1; t in [0, 10]\n"


def solve(text, **options):
    return symode.solve(symode.parse(text), **{"reference": False, **options})


def values(solution):
    return {name: found["value"] for name, found in solution.report.values.items()}


def test_blasius_constants_are_reported_and_saved(tmp_path):
    solution = solve(
        "f''' + f*f''/2 = 0; f(0) = 0, f'(0) = 0, f'(20) = 1; eta in [0, 20]\n"
        "wall = f''(0); thickness = integrate(1 - f', (eta, 0, 20))",
        tol=1e-9,
    )
    assert values(solution) == pytest.approx({"wall": 0.332057336215196, "thickness": 1.7207876575205}, rel=1e-9)
    assert "wall         0.332057336\n" in repr(solution)
    assert "f'' = 0.332057" in repr(solution)
    solution.save(tmp_path / "model.safetensors")
    loaded = symode.load(tmp_path / "model.safetensors")
    assert loaded.report.values == solution.report.values
    assert loaded.evaluate("f''/wall", 0.0) == pytest.approx(1, rel=1e-8)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (DECAY + "v = log(2)/k", math.log(4)),
        (DECAY + "v = y''(3)/y(1)", math.exp(-1) / 4),
        ("y' = -y; y(0) = 1; t in [0, 200]; v = y(200)", math.exp(-200)),
        (DECAY + "v = integrate(y*cos(400*t), (t, 0, 10))", ((np.exp(-5 + 4000j) - 1) / (-0.5 + 400j)).real),
        (DECAY + "v = integrate(y/sqrt(t), (t, 0, 10))", math.sqrt(2 * math.pi) * math.erf(math.sqrt(5))),
        (DECAY + "v = integrate(y*exp(-((t - 3.3)/1e-6)^2), (t, 0, 10))", math.exp(-1.65) * 1e-6 * math.sqrt(math.pi)),
        (DECAY + "v = integrate(y^2/sqrt(1 - t), (t, 0, 1))", 2 * special.dawsn(1)),
        (SINE + "v = integrate(y/t, (t, 0, 10))", special.sici(10)[0]),
        (SINE + "v = integrate(Heaviside(y - 0.99999), (t, 0, 10))", 4 * math.acos(0.99999)),
        (DECAY + "v = integrate(Heaviside(1e-5 - Mod(t, 0.01)), (t, 0, 10))", 0.01),
        (DECAY + "v = integrate(floor(100*t), (t, 0, 10))", 4995),
        (DECAY + "v = integrate(sin(t)^100000, (t, 0, 3*pi))", 3 * special.beta(50000.5, 0.5)),
        (SINE + "v = y(3.1415)", math.sin(3.1415)),
        (
            "y' = -y; y(0) = 0; at t = 0 every 1: y = y + 1; t in [0, 2.5]; v = integrate(y, (t, 0, 2))",
            2 - 1 / math.e - math.e**-2,
        ),
        ("y' = -y(t - 1); history: y = 1; t in [0, 2]; v = integrate(y(t - 1), (t, 0, 2))", 1.5),
        (
            "y'' = -lam*y; y(0) = 0, y'(0) = 1, y(1) = 0; fit: lam = 9; x in [0, 1]; v = sqrt(lam) - 3.14",
            math.pi - 3.14,
        ),
    ],
)
def test_a_value_is_within_the_tolerance_and_its_stated_error(text, truth):
    found = solve(text).report.values["v"]
    assert abs(found["value"] - truth) <= found["error"] + 1e-10 * abs(truth)
    assert found["error"] <= 1e-6 * abs(truth)


def test_a_value_that_cancels_is_zero():
    assert values(solve(SINE + "a = y(pi); b = integrate(y, (t, 0, 2*pi))")) == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (SINE + "v = 1/y(pi)", "tolerance"),
        (SINE + "v = sqrt(y(4))", "tolerance"),
        (DECAY + "v = integrate(y/t, (t, 0, 1))", "tolerance"),
        ("y' = y^2 - y^3; y(0) = 1e-10; t in [0, 2e10]; v = y(10000000023)", "tolerance"),
        (DECAY + "v = y(11)", "outside its span"),
        (DECAY + "v = integrate(y, (t, 0, 10)); when y = 0.5: stop", "outside its span"),
    ],
)
def test_a_value_that_cannot_be_had_is_empty_with_a_note(text, reason):
    report = solve(text).report
    assert report.values["v"]["value"] is None
    assert any(note.startswith("v ") and reason in note for note in report.notes)


def test_a_complex_value_has_two_parts():
    solution = solve("z' = 1j*z; z(0) = 1; t in [0, 1]; last = z(1)")
    assert values(solution) == pytest.approx({"re(last)": math.cos(1), "im(last)": math.sin(1)})
    assert solution.evaluate("z^2", [0.5]) == pytest.approx([np.exp(1j)])
    assert not solution.report.notes


def test_a_fit_gives_standard_errors_as_the_closed_form_does():
    times = np.linspace(0, 8, 30)
    data = {"t": times, "y": np.exp(-0.4 * times) + np.random.default_rng(0).normal(0, 0.01, 30)}
    text = "y' = -k*y; y(0) = 1; fit: k = 1; t in [0, 8]\n"
    text += "half = log(2)/k; area = integrate(y, (t, 0, 8)); one = area*k + y(8)"
    report = solve(text, data=data).report
    k, stderr = report.parameters["k"]["value"], report.parameters["k"]["stderr"]
    slope_of_area = 8 * math.exp(-8 * k) / k - (1 - math.exp(-8 * k)) / k**2
    assert report.values["half"]["stderr"] == pytest.approx(math.log(2) / k**2 * stderr)
    assert report.values["area"]["stderr"] == pytest.approx(-slope_of_area * stderr, rel=1e-4)
    assert report.values["one"]["stderr"] < 1e-6
    widths = [np.ptp(found["ci95"]) / found["stderr"] for found in (report.values["half"], report.parameters["k"])]
    assert widths[0] == pytest.approx(widths[1])


def test_each_experiment_has_its_own_value_and_only_what_is_determined_has_an_interval():
    times = np.tile(np.linspace(0.5, 4, 8), 2)
    doses = np.repeat([1.0, 3.0], 8)
    data = {"t": times, "d": doses, "y": doses * np.exp(-times) + np.random.default_rng(0).normal(0, 0.01, 16)}
    t, a, b, d = sp.symbols("t a b d")
    y = sp.Function("y")
    definitions = {"last": y(4), "rate": a * b, "ratio": a / b}
    problem = symode.Problem(
        [y(t).diff(t) + a * b * y(t)], {y(0): d}, (t, 0, 4), definitions=definitions, fit={a: 1, b: 2}, data=data, by=d
    )
    found = symode.solve(problem, reference=False).report.values
    assert found["last[3]"]["value"] == pytest.approx(3 * math.exp(-4 * found["rate"]["value"]))
    assert found["last[3]"]["stderr"] == pytest.approx(3 * found["last[1]"]["stderr"], rel=1e-4)
    assert 0 < found["rate"]["stderr"] < 0.02
    assert found["ratio"]["stderr"] is None


def test_values_are_columns_of_sweeps_and_of_a_family():
    text = "y'' = k^2*y; y(0) = 1, y'(1) = 0; x in [0, 1]; flux = -y'(0)\n"
    table = symode.sweep(symode.parse(text + "k = 1"), {"k": [1, 2]}, at=[1], jobs=1, reference=False)
    np.testing.assert_allclose(table["flux"], table["k"] * np.tanh(table["k"]), rtol=1e-6)
    family = solve(text + "vary: k in [1, 2]")
    table = family.table(points=2, constants={"k": [1.1, 1.7]})
    np.testing.assert_allclose(table["flux"], table["k"] * np.tanh(table["k"]), rtol=1e-4)
    found = family.evaluate("y*cosh(k)", [0.0, 1.0], constants={"k": [1.1, 1.7]})
    np.testing.assert_allclose(found, [[math.cosh(1.1), 1], [math.cosh(1.7), 1]], rtol=1e-3)


def test_a_deep_network_has_values():
    assert values(solve("y' = -y; y(0) = 1; t in [0, 1]; v = y(1)", network="mlp", tol=1e-3)) == pytest.approx(
        {"v": 1 / math.e}, rel=1e-3
    )


def test_any_expression_is_evaluated():
    solution = solve(SINE + "m = 3; V(u) = m*u^2/2; r = 1/y; invariant: H = y^2 + y'^2")
    times = np.array([[0.5, 1.0], [2.0, 9.0]])
    t = sp.Symbol("t")
    y = sp.Function("y")
    for expression in ("m*y'^2/2 + V(y)", sp.Symbol("m") * (y(t).diff(t) ** 2 + y(t) ** 2) / 2):
        np.testing.assert_allclose(solution.evaluate(expression, times), np.full((2, 2), 1.5), rtol=1e-6)
    assert solution.evaluate("y/y(1) + integrate(y, (t, 0, pi))", 1.0) == pytest.approx(3)
    assert solution.evaluate("H", 9.0) == pytest.approx(1)
    assert np.isnan(solution.evaluate("r", math.pi))
    with pytest.raises(symode.ProblemError, match="'mass' is not defined"):
        solution.evaluate("mass*y", 1.0)


def test_a_definition_relative_to_an_initial_value_is_an_output():
    solution = solve("y' = -y; y(0) = 4; t in [0, 1]; F = t + y; gain = F - F(0); bad = y/(y(0) - 4)")
    assert solution.table([1.0]).iloc[0].to_dict() == pytest.approx(
        {"t": 1, "y": 4 / math.e, "F": 1 + 4 / math.e, "gain": 4 / math.e - 3}
    )


def test_a_definition_that_nothing_uses_or_shows_gets_a_note():
    notes = symode.parse(DECAY + "g = 9.81; V(u) = u^2; share = y/y(1); N = 2*y; v = 1/k").system.notes
    assert notes == (
        "'g', 'V' are defined but never used.",
        "'share' is defined but never used or shown. To draw it, write 'plot: share'.",
    )


def test_arrays_are_evaluated_entry_by_entry_whatever_is_plotted():
    solution = solve(
        "u[i]' = -i*u[i] for i in 1..3\nu[i](0) = 1 for i in 1..3\nt in [0, 1]\nA = [[1, 0], [0, 2]]\n"
        "last[i] = u[i](1) for i in 1..2\nplot: u[i]' for i in 1..2"
    )
    truth = np.exp(-np.arange(1.0, 4))
    assert solution.evaluate("u", 1.0) == pytest.approx(truth)
    assert solution.evaluate("u[2]", 1.0) == pytest.approx(truth[1])
    assert solution.evaluate("sum(u[i] for i in 1..3)", [1.0]) == pytest.approx([truth.sum()])
    assert values(solution) == pytest.approx({"last[1]": truth[0], "last[2]": truth[1]})
    assert solution.report.notes == ["'A' is defined but never used."]


def test_an_integral_takes_other_numbers_of_the_solution():
    text = """
    y' = -y; y(0) = 1; t in [0, 1]
    mean = integrate(y, (t, 0, 1))
    variance = integrate((y - mean)^2, (t, 0, 1))
    excess = integrate(y/y(1) - 1, (t, 0, 1))
    """
    values = symode.solve(symode.parse(text)).values()
    assert values["variance"] == pytest.approx((1 - np.exp(-2)) / 2 - (1 - np.exp(-1)) ** 2)
    assert values["excess"] == pytest.approx(np.e - 2)
    with pytest.raises(symode.ProblemError, match="sums, products and small whole powers"):
        symode.parse(text + "spread = integrate(abs(y - mean), (t, 0, 1))")


def test_the_slope_of_a_ramp_can_be_taken_at_another_time():
    text = "strain = 2*t; x' = integrate(exp(s - t)*strain'(s), (s, 0, t)); x(0) = 0; t in [0, 1]"
    assert symode.solve(symode.parse(text))(1.0)[0] == pytest.approx(2 / np.e)
