"""What lies beyond the horizon of an infinite span: wells, modes that decay, and slow terms of integrals."""

import numpy as np
import pytest
from scipy.optimize import brentq

import symode

ON_THE_LINE = "u(-inf) = 0; u(inf) = 0; x in [-inf, inf]"


def solve(text, reference=False, **options):
    return symode.solve(symode.parse(text), reference=reference, **options)


def failure(text, **options):
    with pytest.raises(symode.NotConverged) as refusal:
        solve(text, **options)
    return refusal.value.solution.report


def found(solution, name):
    return (solution.report.parameters | solution.report.values)[name]["value"]


@pytest.mark.parametrize("ends", [ON_THE_LINE, "u(-10) = 0; u(3000) = 0; x in [-10, 3000]"])
def test_the_lowest_mode_lies_in_a_far_well(ends):
    # To second order in 1/100, the harmonic level 1 - 1 of the far well moves by -3/4 of the square.
    solution = solve(f"-u'' + (x^2*(x - 100)^2/1e4 - x/100)*u = E*u; {ends}; fit: E")
    assert found(solution, "E") == pytest.approx(-0.75e-4, abs=1e-7)


def test_a_well_that_no_constant_in_the_equation_points_to():
    # The far well is nearly Pöschl and Teller's, of width 10 and with 20 levels, at x = 300.
    potential = "(-2/cosh(x)^2 - 4.2/cosh(30*(asinh(x) - asinh(300)))^2)"
    assert found(solve(f"-u'' + {potential}*u = E*u; {ON_THE_LINE}; fit: E"), "E") == pytest.approx(-4, abs=1e-3)


@pytest.mark.parametrize(
    ("potential", "start"),
    [("-2/cosh(x)^2 + x/100", ""), ("x^2 + x^3/100", ""), ("-2/cosh(x)^2 - x/1000", " = -1; guess: u = 1/cosh(x)")],
)
def test_a_resonance_is_no_mode(potential, start):
    assert "resonance" in failure(f"-u'' + ({potential})*u = E*u; {ON_THE_LINE}; fit: E{start}").message


def test_a_state_bound_in_a_lattice_is_a_mode_although_every_cell_is_a_well():
    # The potential is u''/u for u = exp(cos(x))/cosh(x).
    potential = "(sin(x) + tanh(x))^2 - cos(x) - 1/cosh(x)^2"
    assert found(solve(f"-u'' + ({potential} + 1)*u = E*u; {ON_THE_LINE}; fit: E", tol=1e-3), "E") == pytest.approx(
        1, rel=1e-3
    )


def test_a_steep_potential_on_a_long_span():
    # The ground state of the quartic oscillator.
    solution = solve("-u'' + x^4*u = E*u; u(-100) = 0; u(100) = 0; x in [-100, 100]; fit: E")
    assert found(solution, "E") == pytest.approx(1.0603620904842)


def test_a_fall_to_the_centre_has_no_lowest_mode():
    assert "no lowest mode" in failure("-u'' - u/r^2 = E*u; u(0) = 0; u(1) = 0; r in [0, 1]; fit: E").message


def test_the_guided_mode_of_a_slab_is_at_the_top_of_its_spectrum():
    inside = brentq(lambda k: k * np.tan(k) - np.sqrt(1 - k**2), 0.1, 1)
    solution = solve(f"u'' + (Piecewise((101, abs(x) < 1), (100, True)) - b^2)*u = 0; {ON_THE_LINE}; fit: b")
    assert found(solution, "b") == pytest.approx(np.sqrt(101 - inside**2))


def test_the_reference_checks_modes_beside_a_wall_that_overflows():
    solution = solve(f"-u'' + 4*(exp(-2*x) - 2*exp(-x))*u = E*u; {ON_THE_LINE}; fit: E", modes=2, reference=True)
    assert [found(mode, "E") for mode in solution.modes] == pytest.approx([-2.25, -0.25])
    assert all(mode.report.reference["error"] < 1e-6 for mode in solution.modes)


UNDETERMINED = {
    "two powers": "x^2*y'' + 4*x*y' + 2*y = 0; y(1) = 1; y(inf) = 0",
    "as a system": "y' = v; v' = -4*v/x - 2*y/x^2; w' = y - w; y(1) = 1; w(1) = 0; y(inf) = 0",
    "a slope that vanishes anyway": "y'' + 2*y'/x = 0; y(1) = 1; y'(inf) = 0",
    "a slow exponential": "y'' + 0.101*y' + 0.0001*y = 0; y(1) = 1; y(inf) = 0",
    "first order": "y' = -y/x + 1/x^4; y(inf) = 0",
}


@pytest.mark.parametrize("text", UNDETERMINED.values(), ids=UNDETERMINED)
def test_a_limit_that_every_solution_has_determines_nothing(text):
    report = failure(f"{text}; x in [1, inf]", tol=1e-3)
    assert report.cause == "not_unique"
    assert "x = inf" in report.message


DETERMINED = {
    "a constant mode": ("y'' + 2*y'/x = 0; y(1) = 1; y(inf) = 0", lambda x: 1 / x),
    "a mode that falls to a constant": (
        "y'' + 2*y'/x = 25*y/x^4; y(1) = 1; y(inf) = 0",
        lambda x: np.sinh(5 / x) / np.sinh(5),
    ),
    "two conditions, and modes that grow slowly": (
        "x^3*y''' + 7*x^2*y''/2 + x*y' = 0; y(1) = 1; y(inf) = 0; y'(inf) = 0",
        lambda x: 1 / x,
    ),
    "a Gaussian beside a power": ("y'' + x*y' + y = 0; y(1) = 1; y(inf) = 0", lambda x: np.exp((1 - x**2) / 2)),
}


@pytest.mark.parametrize(("text", "truth"), DETERMINED.values(), ids=DETERMINED)
def test_a_limit_that_rules_out_a_marginal_mode(text, truth):
    x = np.geomspace(1, 1e6, 50)
    assert solve(f"{text}; x in [1, inf]", tol=1e-3)(x)[0] == pytest.approx(truth(x), abs=1e-3)


def test_a_norm_fixes_the_stationary_density_on_the_whole_line():
    solution = solve(f"u'' + (x*u)' = 0; {ON_THE_LINE}; integrate(u, (x, -inf, inf)) = 1")
    x = np.linspace(-8, 8, 17)
    assert solution(x)[0] == pytest.approx(np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), abs=1e-7)


def test_the_slow_terms_of_an_integral_are_judged_alone():
    integrands = {"A": "y^2 + 1e-7*y", "B": "y*(y + 1e-9)", "C": "y^2 + 1e-7*y^1.5", "D": "y^2 + 1e-9*(y - 1/(2 + t))"}
    values = "; ".join(f"{name} = integrate({integrand}, (t, 0, inf))" for name, integrand in integrands.items())
    solution = solve(f"y' = -y^2; y(0) = 1; t in [0, inf]; {values}", tol=1e-3)
    assert [found(solution, name) for name in "AB"] == [None, None]
    assert [found(solution, name) for name in "CD"] == pytest.approx([1, 1], rel=1e-3)


def test_the_horizon_passes_a_late_pulse_in_an_integrand():
    solution = solve("y' = -y; y(0) = 1; t in [0, inf]; A = integrate(y + exp(-(t - 5000)^2), (t, 0, inf))")
    assert found(solution, "A") == pytest.approx(1 + np.sqrt(np.pi))


@pytest.mark.parametrize(("friction", "start", "rest"), [(0.1, 1.05, -0.05), (0.13, 3, -0.12)])
def test_dry_friction_comes_to_rest_for_ever(friction, start, rest):
    # Each swing is shorter than the last by twice the friction.
    solution = solve(f"x'' = -x - {friction}*sign(x'); x(0) = {start}; x'(0) = 0; t in [0, inf]")
    assert solution(np.inf)[0] == pytest.approx(rest)


def test_the_horizon_passes_only_the_nearest_cell_of_a_deep_lattice():
    # The well at zero is 1000 x^2 - 5 + 5 x^2 - (250/3 + 10/3) x^4, to first order in the last term.
    solution = solve(f"-u'' + (2000*(1 - cos(x)) - 5/cosh(x)^2)*u = E*u; {ON_THE_LINE}; fit: E", tol=1e-3)
    assert found(solution, "E") == pytest.approx(np.sqrt(1005) - 5 - 65 / 1005, rel=1e-3)


def test_rounding_that_adds_up_is_not_called_chaos():
    report = failure("A <-> B: 1e6*A - 2e6*B\nB -> C: 1e-6*B\nA(0) = 1; B(0) = 0; C(0) = 0; t in [0, inf]")
    assert report.cause == "precision"
