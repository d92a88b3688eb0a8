"""Free ends, cycles, infinite spans and spectra, against closed forms and published values."""

import numpy as np
import pytest
import sympy as sp
from scipy.special import ellipk

import symode

CLOSED = "x(T) = x(0); x'(T) = x'(0); t in [0, T]"
BLASIUS = "f''' + f*f''/2 = 0; f(0) = 0; f'(0) = 0; f'(inf) = 1; eta in [0, inf]"
STRING = "y'' + E*y = k*y; k = 0; y(0) = 0; y(pi) = 0; y'(0) = 1; x in [0, pi]; fit: E"
ON_THE_LINE = "u(-inf) = 0; u(inf) = 0; integrate(u^2, (x, -inf, inf)) = 1; x in [-inf, inf]; fit: E"
FAR = np.append(0, np.geomspace(1e-3, 1e30, 100))


def solve(text, reference=False, **options):
    return symode.solve(symode.parse(text), reference=reference, **options)


def failure(text, **options):
    with pytest.raises(symode.NotConverged) as refusal:
        solve(text, **options)
    return refusal.value.solution


def found(solution, name):
    return (solution.report.parameters | solution.report.values)[name]["value"]


def multipliers(solution):
    return np.array(solution.report.details["floquet"]["multipliers"]) @ [1, 1j]


def test_a_free_end_from_sympy_is_checked_and_saved(tmp_path):
    x, end = sp.symbols("x L")
    y = sp.Function("y")
    conditions = {y(0): 1, y(end): 0, y(x).diff(x).subs(x, end): 0}
    problem = symode.Problem([sp.Eq(y(x).diff(x, 2), y(x) + 1)], conditions=conditions, span=(x, 0, end), fit={end: 50})
    solution = symode.solve(problem, save=tmp_path / "model")
    assert solution.report.reference["error"] < 1e-6
    assert not solution.report.notes
    loaded = symode.load(tmp_path / "model")
    assert loaded.span == pytest.approx((0, np.arccosh(2)))
    assert loaded(0.5, derivative=1)[0] == pytest.approx(np.sinh(0.5 - np.arccosh(2)))


@pytest.mark.parametrize(("start", "half_waves"), [("", 1), (" = 0.01", 3)])
def test_a_free_end_is_the_shortest_or_the_nearest_to_its_start(start, half_waves):
    solution = solve(f"y'' = -1e6*y; y(0) = 0; y'(0) = 1; y(T) = 0; t in [0, T]; fit: T{start}; w = 1/y")
    assert found(solution, "T") == pytest.approx(half_waves * np.pi / 1000)
    assert np.isnan(solution.outputs(solution.span[1])["w"])


def test_a_relaxation_cycle_from_a_poor_period():
    solution = solve(f"x'' - 10*(1 - x^2)*x' + x = 0; {CLOSED}; fit: T = 1", reference=True)
    assert found(solution, "T") == pytest.approx(19.078369566938985, rel=1e-6)
    assert solution.report.reference["error"] < 1e-6


def test_a_guess_of_several_turns_gives_the_shortest_period():
    solution = solve(f"x'' + (x^2 + x'^2 - 1)*x' + x = 0; {CLOSED}; fit: T = 18.8; guess: x = cos(6*pi*t/T)")
    assert found(solution, "T") == pytest.approx(2 * np.pi)
    assert multipliers(solution) == pytest.approx([1, np.exp(-2 * np.pi)], abs=1e-7)


def test_the_shortest_unstable_orbit_of_the_lorenz_system():
    # The period is that of the orbit AB in Viswanath (2003).
    solution = solve(
        "x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8/3*z; x(T) = x(0); y(T) = y(0); z(T) = z(0); z(0) = 27;"
        "t in [0, T]; fit: T = 1.5; guess: x = -15*cos(2*pi*t/T); guess: y = -17*cos(2*pi*t/T + 0.5);"
        "guess: z = 27 + 11*sin(4*pi*t/T)"
    )
    assert found(solution, "T") == pytest.approx(1.558652210716, rel=1e-6)
    assert multipliers(solution) == pytest.approx([4.71295, 1, 0], abs=1e-4)
    assert "unstable" in repr(solution)


def test_the_period_of_a_pendulum():
    solution = solve(f"x'' + sin(x) = 0; x(0) = 3; x'(0) = 0; {CLOSED}; fit: T")
    assert found(solution, "T") == pytest.approx(4 * ellipk(np.sin(1.5) ** 2), rel=1e-6)


def test_a_period_that_the_user_has_scaled_into_the_equations():
    solution = solve("x'' - T*(1 - x^2)*x' + T^2*x = 0; x(1) = x(0); x'(0) = 0; x'(1) = 0; t in [0, 1]; fit: T = 10")
    assert found(solution, "T") == pytest.approx(6.663286859323129, rel=1e-6)


@pytest.mark.parametrize(("equation", "cause"), [("x'' + x' + x = 0", "no_solution"), ("x'' + x = 0", "not_unique")])
def test_neither_rest_nor_one_of_a_continuum_is_a_cycle(equation, cause):
    assert failure(f"{equation}; {CLOSED}; fit: T = 6").report.cause == cause


def test_blasius_to_infinity(tmp_path):
    text = (
        f"{BLASIUS}; wall = f''(0); thickness = integrate(1 - f', (eta, 0, inf)); area = integrate(f', (eta, 0, inf))"
    )
    solution = solve(text, reference=True, save=tmp_path / "model")
    assert found(solution, "wall") == pytest.approx(0.332057336215196, rel=1e-6)
    assert found(solution, "thickness") == pytest.approx(1.7207876575205, rel=1e-6)
    assert found(solution, "area") is None
    assert solution.report.reference["error"] < 1e-6
    loaded = symode.load(tmp_path / "model")
    assert loaded.span == (0, np.inf)
    assert loaded([1e3, 1e100])[0] == pytest.approx([1e3 - 1.7207876575205, 1e100], rel=1e-6)
    assert loaded(np.inf, derivative=1)[0] == pytest.approx(1)
    assert 5 < loaded.table().eta.max() < 10
    with pytest.raises(symode.ProblemError, match="outside the span"):
        loaded(-1)


def test_of_two_boundary_layers_the_attached_one_is_found():
    solution = solve(BLASIUS.replace("f*f''/2", "f*f'' - 0.1*(1 - f'^2)"))
    assert solution(0, derivative=2)[0] == pytest.approx(0.31927, abs=1e-5)


ON_INFINITE_SPANS = {
    "tail of a root": ("y'' + 1.5*y'/(1 + t) = 0; y(0) = 1; y(inf) = 0", lambda t: (1 + t) ** -0.5),
    "logarithm": ("y' = 1/(1 + t); y(0) = 1", lambda t: 1 + np.log1p(t)),
    "condition at infinity alone": ("y' = y - exp(-t); y(inf) = 0", lambda t: np.exp(-t) / 2),
    "process too slow to show at first": ("y' = z - y; z' = -1e-10*z; y(0) = 1; z(0) = 1", lambda t: np.exp(-t / 1e10)),
    "late event": (
        "y' = -y*(t < 1)/2; y(0) = 1; at t = 7e8: y = 2",
        lambda t: np.where(t < 7e8, np.exp(-t.clip(0, 1) / 2), 2),
    ),
    "solitary wave": ("y'' = y - 2*y^3; y'(0) = 0; y(inf) = 0", lambda t: 1 / np.cosh(t.clip(0, 100))),
}


@pytest.mark.parametrize(("text", "truth"), ON_INFINITE_SPANS.values(), ids=ON_INFINITE_SPANS)
def test_infinite_spans_against_closed_forms(text, truth):
    assert solve(f"{text}; t in [0, inf]")(FAR)[0] == pytest.approx(truth(FAR), rel=1e-6, abs=1e-6)


def test_a_front_on_the_whole_line_stands_still_or_is_refused():
    limits = "y(-inf) = -1; y(inf) = 1; y(3) = 0; x in [-inf, inf]"
    solution = solve(f"y'' = 2*(y^2 - 1)*y; {limits}")
    assert solution(3 - FAR)[0] == pytest.approx(-np.tanh(FAR), abs=1e-6)
    assert not solution.report.parameters
    assert "travels" in failure(f"y'' = 2*(y^2 - 1)*(y - 0.001); {limits}").report.message


@pytest.mark.parametrize(
    "text", ["y'' + y = 0; y(0) = 1; y(inf) = 0", "y'' = y'; y(0) = 1; y(inf) = 0", "y' = -y; y(0) = 1; y(inf) = 1"]
)
def test_a_limit_that_no_solution_has(text):
    assert failure(f"{text}; t in [0, inf]").report.cause == "no_solution"


def test_an_output_that_magnifies_the_error_of_a_limit_is_empty_far_out():
    outputs = solve("y' = -y^2; y(0) = 1; t in [0, inf]; w = t*y").outputs([1.0, 1e40])["w"]
    assert outputs[0] == pytest.approx(0.5)
    assert np.isnan(outputs[1])


def test_a_spectrum_is_one_table_one_plot_and_one_model(tmp_path):
    files = {"save": tmp_path / "model", "plot": tmp_path / "modes.png"}
    solve(f"-u''/2 + x^2/2*u = E*u; {ON_THE_LINE}; set: modes = 3", **files)
    loaded = symode.load(tmp_path / "model")
    assert [found(mode, "E") for mode in loaded.modes] == pytest.approx([0.5, 1.5, 2.5])
    table = loaded.table(at=[0.0])
    assert list(table) == ["mode", "E", "x", "u"]
    assert table.u.tolist() == pytest.approx(np.pi**-0.25 * np.array([1, 0, -(0.5**0.5)]), abs=1e-6)


SPECTRA = {
    "nearest to a start": (f"{STRING} = 40", [25, 36, 49]),
    "within bounds": (f"{STRING} in [10, inf]", [16, 25]),
    "of the other sign": ("y'' = E*y; y'(0) = 0; y'(pi) = 0; y(0) = 1; x in [0, pi]; fit: E", [0, -1, -4]),
    "fourth power": (
        "y'''' = E^4*y; y(0) = 0; y'(0) = 0; y''(1) = 0; y'''(1) = 0; y(1) = 1; x in [0, 1]; fit: E",
        [1.8751040687, 4.6940911330],
    ),
    "many states below zero": ("-u''/2 - u/r = E*u; u(0) = 0; u(2000) = 0; u'(0) = 1; r in [0, 2000]; fit: E", [-0.5]),
    "narrow well": (
        "-u'' - 2e6*u/cosh(1000*(x - 0.3))^2 = E*u; u(0) = 0; u(1) = 0; integrate(u^2, (x, 0, 1)) = 1; x in [0, 1];"
        "fit: E",
        [-1e6],
    ),
}


@pytest.mark.parametrize(("text", "eigenvalues"), SPECTRA.values(), ids=SPECTRA)
def test_no_mode_is_skipped(text, eigenvalues):
    solution = solve(text, modes=len(eigenvalues) if len(eigenvalues) > 1 else None)
    assert [found(mode, "E") for mode in solution.modes] == pytest.approx(eigenvalues, rel=1e-6, abs=1e-9)


def test_a_state_in_the_continuum_is_no_mode():
    solution = failure(f"-u'' - 3.75*u/cosh(x)^2 = E*u; {ON_THE_LINE}", modes=3)
    assert "mode 3" in solution.report.message
    assert [found(mode, "E") for mode in solution.modes[:2]] == pytest.approx([-2.25, -0.25])


def test_the_ground_state_of_a_nonlinear_equation():
    # The soliton of mass 1 has E = -g^2/16.
    text = "-u'' - 40*u^3 = E*u; u'(0) = 0; u(3) = 0; integrate(u^2, (x, 0, 3)) = 1/2; x in [0, 3]; fit: E"
    assert found(solve(text), "E") == pytest.approx(-100)


def test_a_sweep_of_spectra_and_of_infinite_spans():
    table = symode.sweep(symode.parse(STRING), {"k": [1, 50]}, at=[1], jobs=1, modes=2, reference=False)
    assert table.E.tolist() == pytest.approx([2, 5, 51, 54])
    decay = symode.parse("y' = -k*y; k = 1; y(0) = 1; t in [0, inf]")
    table = symode.sweep(decay, {"k": [1, 1000]}, points=3, jobs=1, reference=False)
    assert table.y.tolist() == pytest.approx(np.exp(-table.k * table.t).tolist(), abs=1e-6)
    assert (table.k * table.t).between(0, 10).all()


def test_another_solution_than_zero_is_sought():
    rod = "y'' + {}*sin(y) = 0; y(0) = 0; y(1) = 0; x in [0, 1]"
    assert 2 * ellipk(np.sin(solve(rod.format(15))(0.5)[0] / 2) ** 2) == pytest.approx(15**0.5)
    straight = solve(rod.format(5))
    assert straight(0.5)[0] == 0
    assert "no other solution" in straight.report.notes[0]
    assert solve(rod.format(15) + "; guess: y = 0")(0.5)[0] == 0


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("y' = -k*y; y(0) = 1; t in [0, inf]; vary: k in [1, 2]", {}, "family"),
        ("y' = -k*y; y(0) = 1; t in [0, inf]; fit: k", {"data": {"t": [1, 2], "y": [0.3, 0.1]}}, "data cannot"),
        ("y' = -y; y(0) = 1; t in [0, inf]", {"network": "mlp"}, "infinite span"),
        ("y' = -integrate(y(s), (s, 0, t)); y(0) = 1; t in [0, inf]", {}, "integral term"),
        ("y' = -y; y(0) = 1; y(T) = 0.5; t in [0, T]; fit: T; when y < 0.7: y = 1", {}, "an event"),
        ("y' = -y; y(1) = 1; y(T) = 0.5; t in [0, T]; fit: T", {}, "fixed share"),
        ("y' = -y; y(0) = 1; y(T) = 0.5; t in [0, T]; fit: T = -1", {}, "lower to a higher"),
        (STRING.replace("k*y", "y^3"), {"modes": 2}, "linear eigenvalue problem"),
    ],
)
def test_what_does_not_combine_is_refused_by_name(text, options, words):
    with pytest.raises(symode.ProblemError, match=words):
        solve(text, **options)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("x' = 1 - x; x(0) = 1e-30", 1),
        ("x' = 1 - x^2; x(0) = 1e-200", 1),
        ("x' = 1e-30*(2 - x); y' = -y; x(0) = 1; y(0) = 1", 2),
    ],
)
def test_a_limit_is_found_many_decades_beyond_the_first_time_scale(text, limit):
    assert solve(f"{text}; t in [0, inf]")(np.inf)[0] == pytest.approx(limit)


@pytest.mark.parametrize(
    ("text", "eigenvalues", "first"),
    [
        ("y'' + E*y = 0; y(0) = 0; y(pi) = 0; x in [0, pi]", [1, 4], np.sin(1) * np.sqrt(2 / np.pi)),
        ("-y'' + x^2*y = E*y; y(-inf) = 0; y(inf) = 0; x in [-inf, inf]", [1, 3], np.exp(-0.5) / np.pi**0.25),
    ],
)
def test_modes_whose_amplitude_is_left_open_get_a_norm_of_one(text, eigenvalues, first, tmp_path):
    solve(f"{text}; fit: E", modes=2, reference=True).save(tmp_path / "model")
    solution = symode.load(tmp_path / "model")
    assert [mode.report.parameters["E"]["value"] for mode in solution.modes] == pytest.approx(eigenvalues)
    assert solution(1.0)[0] == pytest.approx(first)
    assert any("amplitude" in note for note in solution.report.notes)


@pytest.mark.parametrize("equation", ["y'' + E*sin(y) = 0", "y'' + E*y = 1"])
def test_no_amplitude_is_chosen_where_it_matters(equation):
    with pytest.raises(symode.ProblemError, match="nothing determines"):
        solve(f"{equation}; y(0) = 0; y(pi) = 0; x in [0, pi]; fit: E")
