"""The SciPy reference on every kind of problem, against closed forms."""

import numpy as np
import pytest
from scipy import special

from symode.compiler.pipeline import analyse
from symode.language import parse, read
from symode.reference import WorkLimit, reference_solves

pytestmark = pytest.mark.filterwarnings("error")

TOL = 1e-7


def references(text, *parameters, work=2e6, guess=None, tol=TOL):
    return reference_solves(analyse(parse(text).system), np.array(parameters), tol, WorkLimit(work), guess)


def reference(*arguments, **keywords):
    return next(references(*arguments, **keywords), None)


def error(found, truth):
    # An irrational offset keeps the times off every jump.
    times = found.span[0] + (found.span[1] - found.span[0]) * (np.arange(100) + 1 / np.pi) / 100
    expected = np.atleast_2d(truth(times))
    return (np.abs(found(times)[: len(expected)] - expected).max(axis=1) / np.abs(expected).max(axis=1)).max()


def bounces(t):
    first = t < 1
    return np.where(first, 1 - t**2, np.where(t < 2, (t - 1) * (2 - t), (t - 2) * (2.5 - t)))


def delayed_decay(t):
    return 1 + sum((-1) ** k * (t - k + 1).clip(0) ** k / special.factorial(k) for k in range(1, 6))


# The text, the method expected, and the closed form of the leading variables.
KINDS = {
    "oscillator": ("y'' + 400*y = 0; y(0) = 1, y'(0) = 0; t in [0, 1]", "DOP853", lambda t: np.cos(20 * t)),
    "from the middle": ("y' = -2*t*y; y(0) = 1; t in [-2, 1]", "DOP853", lambda t: np.exp(-(t**2))),
    "from tiny": ("y' = y*(1 - y); y(0) = 1e-20; t in [0, 60]", "DOP853", lambda t: 1 / (1 + 1e20 * np.exp(-t))),
    "tiny from zero": ("y' = 1e-25*cos(9*t); y(0) = 0; t in [0, 9]", "DOP853", lambda t: 1e-25 * np.sin(9 * t) / 9),
    "stiff": ("y' = -1e7*(y - sin(t)) + cos(t); y(0) = 0; t in [0, 5]", "LSODA", np.sin),
    "singular start": ("y'' + y'/x + y = 0; y(0) = 1, y'(0) = 0; x in [0, 9]", "DOP853", special.j0),
    "singular slope": ("x^2*y'' + x*y' + (x^2 - 1)*y = 0; y(0) = 0, y'(0) = 1/2; x in [0, 9]", "DOP853", special.j1),
    "pulse": (
        "y' = exp(-((t - 61.37)/1e-4)^2)/1e-4; y(0) = 1; t in [0, 100]",
        "DOP853",
        lambda t: 1 + np.sqrt(np.pi) * (t > 61.37),
    ),
    "odd pulse": (
        "y'' = -(t - 3.3)*exp(-((t - 3.3)/1e-3)^2)/1e-9; y(0) = 1, y'(0) = 0; t in [0, 10]",
        "DOP853",
        lambda t: 1 + np.sqrt(np.pi) / 2 * (t > 3.3),
    ),
    "pulse train": (
        "y' = 1e4*Heaviside(1e-4 - Mod(t, 1)); y(0) = 0; t in [0, 9.5]",
        "DOP853",
        lambda t: np.floor(t) + 1,
    ),
    "square wave": ("y' = sign(sin(t)); y(0) = 0; t in [0, 100]", "DOP853", lambda t: np.arccos(np.cos(t))),
    "switch backward": ("y' = Abs(t); y(1) = 1/2; t in [-1, 1]", "DOP853", lambda t: t * np.abs(t) / 2),
    "state switch": (
        "y'' = -2*sign(y); y(0) = 1, y'(0) = 0; t in [0, 3]",
        "DOP853",
        lambda t: np.where(t < 1, 1 - t**2, (t - 1) * (t - 3)),
    ),
    "root of a modulus": (
        "y' = sqrt(Abs(t - 1)); y(0) = -2/3; t in [0, 2]",
        "DOP853",
        lambda t: 2 / 3 * (t - 1) * np.sqrt(np.abs(t - 1)),
    ),
    "bounces": ("h'' = -2; h(0) = 1, h'(0) = 0; when h = 0: h' = -h'/2; t in [0, 2.4]", "DOP853", bounces),
    "resets": ("v' = 1; v(0) = 0; when v = 0.7: v = 0; t in [0, 30]", "DOP853", lambda t: t % 0.7),
    "delay": ("y' = -y(t - 1); history: y = 1; t in [0, 5]", "DOP853, method of steps", delayed_decay),
    "delay after a jump": (
        "y' = -y(t - 1); history: y = 0; y(0) = 1; t in [0, 5]",
        "DOP853, method of steps",
        lambda t: delayed_decay(t - 1),
    ),
    "index 1": (
        "v' = -i; 0 = i^3 - 8*v^3; v(0) = 1; t in [0, 1]",
        "DOP853",
        lambda t: np.outer([1, 2], np.exp(-2 * t)),
    ),
    "ideal diode": (
        "v' = i; 0 = i - Max(u, 0); 0 = t - 1 - i - u; v(0) = 0; t in [0, 2]",
        "DOP853",
        lambda t: [(t - 1).clip(0) ** 2 / 4, (t - 1).clip(0) / 2],
    ),
    "index 3": (
        "x'' = -f*x; y'' = -f*y; 0 = x^2 + y^2 - 1; x(0) = 1, y(0) = 0, x'(0) = 0, y'(0) = 2; t in [0, 3]",
        "DOP853",
        lambda t: [np.cos(2 * t), np.sin(2 * t), 4 + 0 * t],
    ),
    "singular mass": (
        "u' - v' = 1 - u; v' - u' = -v; u(0) = 1/2; t in [0, 3]",
        "DOP853",
        lambda t: [1 - np.exp(-t / 2) / 2, np.exp(-t / 2) / 2],
    ),
    "step through a capacitor": (
        "u' - v' = Heaviside(t - 1) - u; v' - u' = -v/3; u(0) = 0; t in [0, 3]",
        "DOP853",
        lambda t: (t > 1) * np.array([1 - np.exp((1 - t) / 4) / 4, 3 * np.exp((1 - t) / 4) / 4]),
    ),
    "singular far end": (
        "(1 - x^2)*y'' - 2*x*y' + 6*y = 0; y(0) = -1/2, y'(0) = 0; x in [-1, 1]",
        "DOP853",
        lambda x: (3 * x**2 - 1) / 2,
    ),
    "draining": ("h' = -sqrt(h); h(0) = 1; t in [0, 3]", "DOP853", lambda t: (1 - t / 2).clip(0) ** 2),
    "pulse in a state": (
        "y' = exp(-((x - 6.137)/1e-4)^2)/1e-4; x' = 1; y(0) = 1, x(0) = 0; t in [0, 10]",
        "DOP853",
        lambda t: 1 + np.sqrt(np.pi) * (t > 6.137),
    ),
    "a step that switches on a root": (
        "y' = Heaviside(t - 1)*(sqrt(t - 1)^3 + 1) + Heaviside(t - 3)*exp(1e3*(3 - t)); y(0) = 0; t in [0, 2]",
        "DOP853",
        lambda t: 0.4 * (t - 1).clip(0) ** 2.5 + (t - 1).clip(0),
    ),
    "pulse in a history": (
        "y' = y(t - 1); history: y = Piecewise((1e4, Abs(t + 0.37) < 5e-5), (0, True)); y(0) = 1; t in [0, 1]",
        "DOP853, method of steps",
        lambda t: 1.0 + (t > 0.63),
    ),
    "pulse in an integral": (
        "y' = 0; integrate(y*(1 + exp(-((x - 0.377)/1e-4)^2)/1e-4), (x, 0, 1)) = 1 + sqrt(pi); x in [0, 1]",
        "solve_bvp",
        np.ones_like,
    ),
    "revival": ("y' = 200*t*y; y(-1) = 1; t in [-1, 1]", "DOP853", lambda t: np.exp(100 * (t**2 - 1))),
    "titration": (
        "c' = 1; H + c - 1 = 1e-12/H; c(0) = 0; guess: H = 1; t in [0, 2]",
        "DOP853",
        lambda t: [t, (1 - t + np.sqrt((1 - t) ** 2 + 4e-12)) / 2],
    ),
    "bounce on a circle": (
        "x'' = -f*x; y'' = -f*y; x^2 + y^2 = 1; x(0) = 1, y(0) = 0, x'(0) = 0, y'(0) = 1; t in [0, 3]\n"
        "when x = 0: x' = -x'",
        "DOP853",
        lambda t: [np.abs(np.cos(t)), np.sin(t)],
    ),
    "constraint between two points": (
        "x'' = f; y'' = f + 1; x + y = t^2; x(0) = 0, x(1) = 1; t in [0, 1]",
        "solve_bvp",
        lambda t: [(t**2 + 3 * t) / 4, 3 * (t**2 - t) / 4],
    ),
    "two points": ("y'' = y; y(0) = 0, y'(1) + y(1) = exp(1); x in [0, 1]", "solve_bvp", np.sinh),
    "three points": ("y''' = -y'; y(0) = 0, y(1) = sin(1), y'(2) = cos(2); x in [0, 2]", "solve_bvp", np.sin),
    "periodic": ("y' + y = cos(t) - sin(t); y(0) = y(2*pi); t in [0, 2*pi]", "solve_bvp", np.cos),
    "integral": ("y' = y; integrate(y, (x, 1, 2)) = exp(2) - exp(1); x in [0, 3]", "solve_bvp", np.exp),
    "layer": ("1e-3*y'' + y' = 0; y(0) = 1, y(1) = 0; x in [0, 1]", "solve_bvp", lambda x: np.exp(-1e3 * x)),
    "singular end": ("y'' + y'/x = y; y'(0) = 0, y(1) = 1; x in [0, 1]", "solve_bvp", lambda x: np.i0(x) / np.i0(1)),
    "jumping load": (
        "y'' = 2*sign(x - 0.3); y(-0.7) = -1, y(1.3) = 1; x in [-0.7, 1.3]",
        "solve_bvp",
        lambda x: (x - 0.3) * np.abs(x - 0.3),
    ),
    "algebraic flux": (
        "q' = -y; y' = -g; 0 = g - q; y(0) = 0, y(1) = sinh(1); x in [0, 1]",
        "solve_bvp",
        lambda x: [-np.cosh(x), np.sinh(x), -np.cosh(x)],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_solved_within_its_stated_accuracy(kind):
    text, method, truth = KINDS[kind]
    found = reference(text)
    assert (found.method, found.span) == (method, parse(text).system.span)
    assert found.accuracy < TOL
    assert error(found, truth) < found.accuracy + 1e-10


def test_a_large_stiff_system_goes_to_sparse_radau():
    size = 70
    rows = [f"u{i}' = -{10 ** (i / 10)}*(u{i} - sin(t)) + cos(t); u{i}(0) = 0" for i in range(size)]
    found = reference("\n".join([*rows, "t in [0, 1]"]), tol=1e-5)
    assert found.method == "Radau"
    assert error(found, lambda t: np.tile(np.sin(t), (size, 1))) < 1e-6


def test_the_value_at_a_jump_is_the_value_after_it():
    found = reference("y' = -y; y(0) = 0; at t = 0 every 1: y = y + 1; t in [0, 2]")
    np.testing.assert_allclose(found([0, 1, 2])[0], np.cumsum(np.exp(-np.arange(3.0))), rtol=TOL)


def test_a_stop_ends_the_span():
    found = reference("h'' = -2; h(0) = 0, h'(0) = 3; when h = 0: stop; t in [0, 10]")
    assert found.span == pytest.approx((0, 3), abs=1e-12)


def test_a_proviso_passes_over_a_crossing():
    found = reference("y'' = -y; y(0) = 1, y'(0) = 0; when y = 0 and y' > 0: stop; t in [0, 10]")
    assert found.span[1] == pytest.approx(1.5 * np.pi, rel=TOL)


def test_a_neutral_delay_carries_its_kinks():
    found = reference("y' = 2*y'(t - 1); history: y = t; t in [0, 3]")
    np.testing.assert_allclose(found([1, 2, 3])[0], [2, 6, 14], rtol=TOL)


def test_a_measured_input_is_linear_between_its_rows(tmp_path):
    (tmp_path / "u.csv").write_text("t,u\n0,0\n5,0\n5.001,1000\n5.002,0\n10,0\n")
    (tmp_path / "p.txt").write_text("y' = u; y(0) = 0; input: u from u.csv; t in [0, 10]")
    found = next(reference_solves(analyse(read(tmp_path / "p.txt").system), np.empty(0), TOL, WorkLimit(1e6)))
    np.testing.assert_allclose(found([5, 5.001, 10])[0], [0, 0.5, 1], atol=TOL)


def test_parameters_choose_the_member():
    found = reference("y' = -k*y; y(0) = k; vary: k in [1, 3]; t in [0, 1]", 2.0)
    assert error(found, lambda t: 2 * np.exp(-2 * t)) < TOL


@pytest.mark.parametrize("mode", [1, 3])
def test_a_guess_picks_the_eigenfunction(mode):
    def guess(x, order):
        return 1.1 * mode ** (order - 1) * np.sin(mode * x + order * np.pi / 2)[None]

    found = reference("y'' = -k*y; y(0) = 0, y'(0) = 1, y(pi) = 0; fit: k; x in [0, pi]", 1.1 * mode**2, guess=guess)
    assert found.parameters == pytest.approx([mode**2], rel=TOL)
    assert error(found, lambda x: np.sin(mode * x) / mode) < TOL


def test_the_accuracy_covers_what_a_singular_start_leaves_out():
    found = reference("y' = 1/sqrt(t); y(0) = 0; t in [0, 1]")
    assert error(found, lambda t: 2 * np.sqrt(t)) < found.accuracy < 1e-4


@pytest.mark.parametrize("height", [1, 3])
def test_a_guess_shows_where_to_look_but_not_what_to_find(height):
    def curve(t, height):
        return np.array([1 + height * ((t - 6.137) * 1e4).clip(0, 1), t])

    text = "y' = 1e4*Heaviside((x - 6.137)*(6.1371 - x)); x' = 1; y(0) = 1, x(0) = 0; t in [0, 10]"
    *_, found = references(text, guess=lambda t, _: curve(t, height))
    assert error(found, lambda t: curve(t, 1)) < TOL


def test_an_unstable_solution_is_not_called_accurate():
    found = reference("y' = y - 2*exp(-t); y(0) = 1; t in [0, 40]")
    assert found.accuracy > 0.1


@pytest.mark.parametrize(
    "text",
    [
        "y' = y^2; y(0) = 1",
        "y' = -sqrt(y) - 1; y(0) = 1",
        "y'' = -2; y(0) = 1, y'(0) = 0; when y = 0: y' = -y'/2",
        "y'^2 = 1; y(0) = 0",
        "y'' + exp(y) = 0; y(0) = 0, y(4) = 0",
    ],
)
def test_there_is_no_reference_where_the_solve_fails(text):
    assert reference(text + "\nt in [0, 4]") is None


def test_there_is_no_reference_without_work():
    assert reference(KINDS["oscillator"][0], work=100) is None


def test_coupled_states_regrow_from_a_deep_trough():
    # x + y dips to 1e-44, and neither grows in proportion to itself alone.
    text = "x' = 200*t*y + 9*(y - x); y' = 200*t*x + 9*(x - y); x(-1) = 1, y(-1) = 1; t in [-1, 1]"
    *_, found = references(text)
    assert found.accuracy < 1e-5
    assert error(found, lambda t: np.exp(100 * (t**2 - 1))) < 1e-6


def test_an_epidemic_that_runs_away_is_solved_again_with_relative_control():
    text = "S' = 1/70 - 500*S*I - S/70; X' = 500*S*I - 100*X; I' = 100*X - 50*I; S(0) = 0.2, X(0) = 0, I(0) = 1e-4"
    found = reference(text + "; t in [0, 12]", tol=1e-6)
    assert found.accuracy < 1e-6
    assert 0 < found(5.0)[2, 0] < 1e-20


def test_an_implicit_method_that_damps_a_growing_mode_is_not_believed():
    text = "x' = 80*(t - 1)*x - 300*y + 1; y' = 300*x + 80*(t - 1)*y; z' = -1e7*(z - x); x(0) = 0, y(0) = 0, z(0) = 0"
    assert reference(text + "; t in [0, 2.2]", tol=1e-4).accuracy > 0.1


def test_a_front_far_from_time_zero_is_followed():
    found = reference("y' = -1e14*(y - Heaviside(t - 1000)); y(0) = 0; t in [0, 2000]")
    np.testing.assert_allclose(found([999.999, 1000.001, 2000])[0], [0, 1, 1], atol=TOL)


def test_a_guess_leads_to_a_thin_layer():
    def layer(x, order=0):
        return (-1e9) ** order * np.exp(-1e9 * x)[None]

    found = reference("y'' = 1e18*y; y(0) = 1, y(1) = 0; x in [0, 1]", guess=lambda x, k: 1.01 * layer(x, k), work=2e4)
    times = np.linspace(0, 1e-8, 11)
    np.testing.assert_allclose(found(times), layer(times), atol=TOL)
