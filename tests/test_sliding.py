"""Sliding along switches, against solutions that are known by hand. The reference must agree by its own rule."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import symode
from symode.compiler.pipeline import analyse


def solve(text, **options):
    return symode.solve(symode.parse(text), **options)


def swings(t):
    """Four half swings of x'' = -x - 0.3*sign(x') from 2.2, and then rest."""
    count = np.minimum(t // np.pi, 4)
    return np.where(count < 4, 0.3 * (-1) ** count + (1.9 - 0.6 * count) * np.cos(t), -0.2)


FRICTION = "x'' = -x + friction; friction = -0.3*sign(x'); x(0) = 2.2, x'(0) = 0; t in [0, 20]"
PUSHED = "x(0) = 0, x'(0) = 1; t in [0, 10]; x'' = 0.2 - mu*sign(x')"

# The last value of the first variable.
ENDS = {
    "slides, then leaves": ("y' = t/4 - sign(y); y(0) = 0.875; t in [0, 7]", 9 / 8),
    "through an algebraic variable": ("y' = u + t/4; 0 = u + sign(y); y(0) = 0.875; t in [0, 7]", 9 / 8),
    "staircase": ("y' = t/2 - floor(y); y(0) = 0.5; t in [0, 3]", 1.25),
    "set point that steps": ("y' = sign(1 + Heaviside(t - 2) - y) + 0.5; y(0) = 0; t in [0, 2.5]", 1.75),
    "friction is switched off": (PUSHED + "; mu = 0.5*Heaviside(7 - t)", 1 / 0.6 + 0.9),
    "an event ends the friction": (PUSHED + "; mu = 0.5; at t = 7: mu = 0", 1 / 0.6 + 0.9),
    "a small kick": (PUSHED + "; mu = 0.5; at t = 5: x' += 0.01", 1.0001 / 0.6),
    "stops on the edge of sticking": ("x'' = -x - 0.2*sign(x'); x(0) = 1, x'(0) = 0; t in [0, 30]", 0.2),
    "one of two never moves": (
        "y'' = x - y - 0.2*sign(y'); x'' = y - 2*x - 3*sign(x'); y(0) = 1, x(0) = x'(0) = y'(0) = 0; t in [0, 20]",
        0.2,
    ),
    "stacked blocks": (
        "x'' = -0.1*sign(x') - sign(x' - y'); y'' = sign(x' - y'); x(0) = y(0) = y'(0) = 0, x'(0) = 2.1; t in [0, 30]",
        2.1 - 0.55 + 1 / 0.1,
    ),
    "a product of two": (
        "y' = t/10 - sign(y); x' = 0.3 - sign(x)*(2 + sign(y)); x(0) = 1, y(0) = 2; t in [0, 14]",
        0.8,
    ),
    "anti-windup": ("I' = Piecewise((1, I + y < 1), (0, True)); y' = -0.25; I(0) = 0, y(0) = 0; t in [0, 4]", 2),
}


@pytest.mark.parametrize(("text", "last"), ENDS.values(), ids=ENDS)
def test_the_solution_and_the_reference_slide(text, last):
    solution = solve(text)
    assert solution(solution.span[1])[0] == pytest.approx(last, rel=1e-7)
    assert solution.report.reference["error"] < 1e-6


def test_an_output_has_the_force_that_holds_the_solution(tmp_path):
    solve(FRICTION, save=tmp_path / "model")
    solution = symode.load(tmp_path / "model")
    times = np.linspace(0, 20, 101)
    assert solution.variables == ("x",)
    assert np.abs(solution(times)[0] - swings(times)).max() <= 2.2 * solution.report.error_estimate + 1e-14
    assert solution.outputs([1, 4, 15])["friction"] == pytest.approx([0.3, -0.3, -0.2])


def test_sticking_reaches_a_level_but_does_not_pass_it():
    text = "x'' = -x - 0.3*sign(x'); x(0) = 2.2, x'(0) = 0; t in [0, 20]; when x' = 0: record; when x' < 0: record"
    events = solve(text).events.groupby("event")["t"]
    assert events.get_group("when x' = 0").tolist() == pytest.approx(math.pi * np.arange(1, 5))
    assert events.get_group("when x' < 0").tolist() == pytest.approx([0, 2 * math.pi])


def test_a_trigger_fires_when_a_slide_ends():
    solution = solve("y' = t/4 - sign(y); y(0) = 0; t in [0, 7]; when y > 0: stop")
    assert solution.span[1] == pytest.approx(4, rel=1e-6)


def test_the_friction_is_fitted_from_sympy_objects():
    t, mu = sp.symbols("t mu")
    x = sp.Function("x")
    times = np.linspace(0.5, 20, 20)
    problem = symode.Problem(
        x(t).diff(t, 2) + x(t) + mu * sp.sign(x(t).diff(t)),
        conditions={x(0): 2.2, x(t).diff(t).subs(t, 0): 0},
        span=(t, 0, 20),
        fit={mu: 0.28},
        data={"t": times, "x": swings(times)},
    )
    assert symode.solve(problem, reference=False).report.parameters["mu"]["value"] == pytest.approx(0.3, rel=1e-6)


def test_a_family_whose_members_stick_together():
    solution = solve("y' = size*(t/4 - sign(y)); y(0) = 0; t in [0, 7]; vary: size in [1, 2]", reference=False)
    assert solution(7.0, constants={"size": 1.6})[0] == pytest.approx(1.8, rel=1e-4)


@pytest.mark.parametrize(
    "equation",
    ["y' = -abs(y)", "y' = -sign(y)*y^2", "y' = 1 + Heaviside(y)", "y'' = -sign(y); y'(0) = 0", "y' = -sign(t - 1)"],
)
def test_a_switch_that_cannot_hold_the_solution_costs_no_variable(equation):
    assert analyse(symode.parse(equation + "; y(0) = 1; t in [0, 2]").system).system.variables == ("y",)


def test_a_compiled_problem_has_its_switches_as_stated():
    compiled = symode.compile(symode.parse(FRICTION))
    assert compiled.variables == ("x",)
    assert solve_ivp(compiled.rhs, (0, 3), compiled.y0, rtol=1e-9, atol=1e-12).y[0, -1] == pytest.approx(swings(3.0))


@pytest.mark.parametrize("direction", ["x'/abs(x')", "abs(x')/x'", "(x' - v)/abs(x' - v)"])
def test_a_speed_over_its_magnitude_is_its_sign(direction):
    solution = solve(f"x'' = -x - 0.3*{direction}; v = 0; x(0) = 2.2, x'(0) = 0; t in [0, 20]")
    times = np.linspace(0, 20, 9)
    np.testing.assert_allclose(solution(times)[0], swings(times), atol=2e-6)
