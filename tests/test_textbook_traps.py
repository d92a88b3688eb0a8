"""Textbook problems on which one plausible shortcut gives a wrong answer, or none."""

import numpy as np
import pytest
from scipy import optimize, special

import symode


def solved(text, **options):
    return symode.solve(symode.parse(text), **options)


def test_the_periodic_modes_of_mathieus_equation():
    text = "y'' + (a - 2*cos(2*x))*y = 0; y(0) = y(pi); y'(0) = y'(pi); x in [0, pi]; fit: a; set: modes = 3"
    found = [mode.report.parameters["a"]["value"] for mode in solved(text, reference=False).modes]
    assert found == pytest.approx([special.mathieu_a(0, 1), special.mathieu_b(2, 1), special.mathieu_a(2, 1)], rel=1e-6)


def test_falkner_and_skans_flow_separates_at_the_published_pressure_gradient():
    text = "f''' + f*f'' + b*(1 - f'^2) = 0; f(0) = 0; f'(0) = 0; f''(0) = 0; f'(inf) = 1; fit: b = -0.2; x in [0, inf]"
    assert solved(text, reference=False).report.parameters["b"]["value"] == pytest.approx(-0.1988377, rel=1e-6)


@pytest.mark.parametrize(
    "conditions", ["u'(0) = 0; u'(2) = 0", "u(0) = u(2); u'(0) = u'(2)"], ids=["Neumann", "periodic"]
)
def test_a_mean_sets_the_level_that_the_other_conditions_leave_free(conditions):
    solution = solved(f"u'' = cos(pi*x); {conditions}; integrate(u, (x, 0, 2)) = 0; x in [0, 2]")
    assert solution([0.0, 0.7])[0] == pytest.approx(-np.cos([0, 0.7 * np.pi]) / np.pi**2, rel=1e-6)


def test_a_reference_that_a_singular_end_defeats_vetoes_nothing():
    plate = "w'''' + 2/r*w''' - w''/r^2 + w'/r^3 = 64; w'(0) = 0; w'''(0) = 0; w(1) = 0; w'(1) = 0; r in [0, 1]"
    assert solved(plate, max_seconds=2)([0.0, 0.5])[0] == pytest.approx([1, 0.5625], rel=1e-6)


def test_a_root_of_a_power_near_one_branches_too():
    with pytest.raises(symode.NotConverged, match="not unique"):
        solved("y' = y^0.95; y(0) = 0; t in [0, 1]", reference=False)


def test_a_layer_leaves_zero_where_a_rod_buckles():
    layer = symode.Layer(symode.parse("y'' + P*sin(y) = 0; P = 1; y(0) = 0; y(1) = 0; x in [0, 1]"), ["P"])
    heights = [abs(layer([0.5], [load]).item()) for load in (9.6, 10.2)]
    modulus = optimize.brentq(lambda m: 2 * special.ellipk(m) - np.sqrt(10.2), 0, 0.9)
    assert heights == pytest.approx([0, 2 * np.arcsin(np.sqrt(modulus))], abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "x*y' = 4*y; y(-1) = 1; x in [-1, 1]",
        "y' = 4*y/x; y(1) = 1; x in [-1.3, 1]",
        "x^2*y'' - 4*x*y' + 6*y = 0; y(-1) = 1; y'(-1) = 0; x in [-1, 1.2]",
    ],
)
def test_solutions_branch_at_a_singular_point_on_the_way(text):
    with pytest.raises(symode.NotConverged, match=r"not unique.* x = 0,"):
        solved(text, reference=False)


def test_a_singular_point_that_only_a_kink_could_leave_is_passed():
    solution = solved("cos(t)*y' + sin(t)*y = 1; y(0) = 1; t in [0, 3]", reference=False)
    assert solution(3.0)[0] == pytest.approx(np.sin(3) + np.cos(3), rel=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T' = 3*u - 0.1*(T - 5); u = (T < 20); T(0) = 10; t in [0, 50]; e = 100*u(50)", 50),
        ("v' = f; f = -2*sign(v - sin(t)); v(0) = 0; t in [0, 3]; e = f(2)", np.cos(2)),
        ("y' = 1; y(0) = 0; t in [0, 3]; u = Piecewise((y, t < 1), (0, True)); e = u(2) + u(0.5) + 0*y(1)", 0.5),
        ("z' = 1j*z; z(0) = 1; t in [0, 3]; u = Piecewise((z, re(z) > 0), (0, True)); e = im(u(1))", np.sin(1)),
    ],
)
def test_a_switch_at_a_point_has_its_value_on_a_slide_too(text, expected):
    assert solved(text, reference=False).report.values["e"]["value"] == pytest.approx(expected, rel=1e-6)


def test_a_number_on_a_jump_does_not_pass_for_zero():
    values = solved("y' = 1; y(0) = 0; t in [0, 3]; n = floor(y(2)) - 1; z = y(2) - 2").report.values
    assert (values["n"]["value"], values["z"]["value"]) == (None, 0)


def test_cars_follow_a_given_leader_with_a_delay():
    text = "v[i]' = v[i-1](t - 1) - v[i](t - 1) for i in 1..2; v[0] = t; history: v[i] = 0 for i in 1..2; t in [0, 1]"
    assert solved(text)(1.0) == pytest.approx([-0.5, 0], abs=1e-9)


def test_an_equation_between_two_sines_closes_a_linkage():
    solution = solved("a' = 1; a(0) = 0.2; sin(a) = 2*sin(b); guess: b = 0; t in [0, 1]")
    assert solution(1.0)[1] == pytest.approx(np.arcsin(np.sin(1.2) / 2), rel=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x'^2 + x^2 = 1; x(0) = 0; guess: x = t; t in [0, 3]", "singular at t = 1.5707"),
        ("y' = y^3; y(1e9) = 1; t in [1e9, 1e9 + 2]", r"y blows up near t = 1000000000\.[45]"),
    ],
)
def test_only_what_grows_is_said_to_blow_up(text, words):
    with pytest.raises(symode.NotConverged, match=words):
        solved(text, reference=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("L' = 1; 0 = (1 - C)*(L - C) - 1e-9*C; guess: C = 0; L(0) = 0; t in [0, 3]", 1 - 5e-10),
        ("a' = 1; a(0) = 0; 0 = sin(a) - 1.000001*sin(p); guess: p = 0; t in [0, 3]", np.arcsin(np.sin(3) / 1.000001)),
    ],
    ids=["tight binding", "slider and crank"],
)
def test_an_algebraic_variable_keeps_its_root_where_another_comes_close(text, expected):
    assert solved(text, reference=False, tol=1e-4)(3.0)[1] == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x' = 1; 0 = z^2 - (1 - x)^2; guess: z = 1; x(0) = 0; t in [0, 2.1]", "singular"),
        ("y'^2 = y; y(0) = 0; t in [0, 1]", "not_unique"),
        ("y = t*y' - y'^2/4; y(1) = 1; t in [1, 3]", "not_unique"),
        ("y' = sqrt(abs(y)); y(0) = -1; t in [0, 4]", "not_unique"),
        ("y' = (t - 3)*sqrt(y); y(0) = 1; t in [0, 8]", "not_unique"),
        ("h'' = -10; h(0) = 5; h'(0) = 0; t in [0, 2]; when h <= 0: h' = -1e-5*h'", "zeno"),
        ("h'' = -10; h(0) = 5; h'(0) = 0; t in [0, 2]; when h <= t: h' = 1 - 1e-9*(h' - 1)", "zeno"),
    ],
)
def test_a_march_ends_where_no_single_solution_goes_on(text, cause):
    with pytest.raises(symode.NotConverged) as raised:
        solved(text, reference=False)
    assert raised.value.solution.report.cause == cause


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x(0) = 0; d = Piecewise((30, t < 7), (20, t < 14), (10, True)); at t = 0 every 1: x += d", 420),
        ("x(0) = 0; at t = 0 every 1: x += (Mod(t, 7) < 5)", 15),
        ("x(0) = 0; at t = 0 every 1: x += Piecewise((10, t = 2), (1, True))", 30),
        ("n' = 0; history: x = 0, n = 0; at t = 1 every 1: n += 1; at t = 1 every 1: x += n(t - 1)", 190),
    ],
)
def test_a_dose_reads_the_time_of_its_instant(text, expected):
    solution = solved(f"x' = 0; {text}; t in [0, 20.5]", reference=False)
    assert solution(20.5)[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("y' = sign(u)", 4),
        ("y' = Piecewise((1, u = 0), (0, True))", 2),
        ("y' = ceiling(u) + 10*(u >= 1)", 4),
        ("y' = (Min(2*u, 1) > 1)", 0),
        ("y' = 0; when u >= 1: y += 1; when u > 1: y += 10; when u <= 0: y += 100", 202),
    ],
)
def test_a_comparison_is_exact_where_an_input_rests_on_its_level(statements, expected, tmp_path):
    (tmp_path / "rain.csv").write_text("t,u\n0,0\n1,0\n2,1\n3,0\n4,0\n5,1\n6,0\n")
    (tmp_path / "gauge.txt").write_text(f"{statements}; y(0) = 0; t in [0, 6]\ninput: u from rain.csv")
    assert symode.solve(tmp_path / "gauge.txt")(6.0)[0] == pytest.approx(expected, abs=1e-9)


def test_a_pulse_of_a_picosecond_is_found_in_half_an_hour():
    solution = solved("x' = 1e12*(t > 0.001)*(t < 0.001 + 1e-12); x(0) = 0; t in [0, 2000]", reference=False)
    assert solution(2000.0)[0] == pytest.approx(1, rel=1e-6)


def test_an_equality_counts_the_time_spent_stuck():
    text = "v' = -sign(v); a' = (v = 0); b' = (v != 0); v(0) = 1; a(0) = 0; b(0) = 0; t in [0, 5]"
    solution = solved(text)
    assert solution(5.0) == pytest.approx([0, 4, 1], abs=1e-9)


@pytest.mark.parametrize(
    ("tank", "wet"),
    [
        ("h' = -sqrt(h)", 2),
        ("h' = -sqrt(max(h, 0))", 2),
        ("h' = -sign(h)*sqrt(abs(h))", 2),
        ("h' = -sqrt(h) + (t > 3)", 4),
        ("h' = Piecewise((-sqrt(h), h > 0), (0, True)); at t = 3: h += 0.25", 3),
    ],
)
def test_a_comparison_sees_a_tank_run_dry(tank, wet):
    """From a level h, the tank is empty after 2 sqrt(h)."""
    solution = solved(f"{tank}; y' = (h > 0); h(0) = 1; y(0) = 0; t in [0, 5]", reference=False)
    assert solution.evaluate("y", [5.0]) == pytest.approx(wet, rel=1e-6)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    "stock", ["s' = -(s > 0)", "s' = Piecewise((-1, s > 0), (0, True))", "s' = -r; r = 1; when s < 0: r = 0"]
)
def test_a_stock_that_runs_out_is_zero_and_not_negative(stock, reference):
    text = f"{stock}; owed' = (s < 0); empty' = (s <= 0); s(0) = 1; owed(0) = 0; empty(0) = 0; t in [0, 5]"
    solution = solved(text, reference=reference)
    assert solution.evaluate("owed", [5.0]) == pytest.approx(0, abs=1e-9)
    assert solution.evaluate("empty", [5.0]) == pytest.approx(4)
    assert bool(solution.report.reference) == reference


def test_repeated_events_fall_on_the_times_as_typed():
    solution = solved("x' = 0; x(0) = 0; t in [0, 1]; at t = 0 every 0.1: x += (t >= 0.3)*(t <= 0.6)")
    assert solution.evaluate("x", [1.0]) == pytest.approx(4)
