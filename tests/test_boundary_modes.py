"""Boundary problems whose trouble lies in a mode that the curve itself does not show."""

import numpy as np
import pytest
from scipy.special import dawsn

import symode


def solve(text, tol=1e-4):
    return symode.solve(symode.parse(text), tol=tol, reference=False)


@pytest.mark.parametrize(
    "text",
    [
        # x + C sin(40 pi x), and the same finer than the error estimate's windows by far.
        "y'' + (40*pi)^2*y = (40*pi)^2*x; y(0) = 0; y(1) = 1; x in [0, 1]",
        "y'' + (1000*pi)^2*y = (1000*pi)^2*x; y(0) = 0; y(1) = 1; x in [0, 1]",
        # The fast mode is held at the end toward which it decays.
        "1e-9*y'' + y' = cos(x); y(0) = 0; y'(1) = cos(1); x in [0, 1]",
        # The slope falls below the range of double precision, and rises again.
        "1e-6*y'' - x*y' = 0; y(-1) = 1; y(1) = 3; x in [-1, 1]",
        # A bound state, exp(-x^2/2) or sech(x), lies where the curve is zero.
        "y'' = (x^2 - 1)*y; y(-12) = 1; y(12) = 1; x in [-12, 12]",
        "y'' = (x^2 - 1)*y; y(-25) = 1; y(33) = 1; x in [-25, 33]",
        "y'' = (1 - 2/cosh(x)^2)*y; y(-60) = 1; y(70) = 1; x in [-60, 70]",
        # Carrier's spurious solution: only terms of exp(-200) say that the layer belongs at 0.
        "1e-4*y'' + y - y^3 = 0; y(-1) = -1; y(1) = 1; x in [-1, 1]; guess: y = tanh((x - 0.3)/sqrt(2e-4))",
    ],
)
def test_a_mode_that_is_free_to_rounding_is_not_called_converged(text):
    with pytest.raises(symode.NotConverged):
        solve(text)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("y'' + 1e6*y = 1e6*x; y(0) = 0; y(1) = 1; x in [0, 1]", lambda x: x),
        ("1e-12*y'' + y' = cos(x) - 1e-12*sin(x); y(0) = 0; y(1) = sin(1); x in [0, 1]", np.sin),
        (
            "1e-6*y'' - x*y' - y = x*sin(x) - (1 + 1e-6)*cos(x); y(-1) = cos(1); y(1) = cos(1); x in [-1, 1]",
            np.cos,
        ),
        ("y'' + y'/x - 900*y/x^2 = 0; y(0) = 0; y(1) = 1; x in [0, 1]", lambda x: x**30),
        ("y'' = (x^2 + 1)*y; y(-12) = 1; y(12) = 1; x in [-12, 12]", lambda x: np.exp(x**2 / 2 - 72)),
    ],
)
def test_fast_modes_that_the_conditions_hold_take_few_windows(text, exact):
    solution = solve(text, 1e-8)
    x = np.linspace(*solution.span, 301)
    assert np.abs(solution(x)[0] - exact(x)).max() < 1e-8
    assert solution.report.details["windows"] < 100


@pytest.mark.parametrize(("width", "end"), [(1e-2, 1.0), (1e-3, 1.0), (1e-3, 1.01), (1e-3, 2.0)])
def test_a_slope_that_dies_out_and_grows_again_shares_the_step_between_both_layers(width, end):
    def integral(x):
        return dawsn(x / np.sqrt(2 * width)) * np.exp((x**2 - end**2) / (2 * width))

    solution = solve(f"{width}*y'' - x*y' = 0; y(-1) = 1; y({end}) = 3; x in [-1, {end}]", 1e-8)
    x = np.linspace(-1, end, 2001)
    exact = 1 + 2 * (integral(x) - integral(-1.0)) / (integral(end) - integral(-1.0))
    assert np.abs(solution(x)[0] - exact).max() < 3e-8


def test_a_stiff_mode_is_not_blamed_for_the_growth_of_another():
    solution = solve("y' = 30*y; 1e-14*z'' = z - y; y(0) = 1; z(0) = 0; z(1) = 0; x in [0, 1]")
    assert solution(0.9) == pytest.approx(np.exp(27), rel=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        # Only the constants are bounded at r = 0.
        ("T'' + 2*T'/r = 0; T(0) = 100; T(1) = 20; r in [0, 1]", "singular"),
        # max(2x - 1, 0)^2 is the one solution, and rests on the switch.
        ("y'' = 8*(y > 0); y'(0) = 0; y(1) = 1; x in [0, 1]", "not_smooth"),
    ],
)
def test_a_free_mode_is_not_blamed_where_the_conditions_hold_all_modes(text, cause):
    with pytest.raises(symode.NotConverged) as refusal:
        solve(text)
    assert refusal.value.solution.report.cause == cause


def test_continuation_reaches_a_solution_just_short_of_a_fold():
    radius = 1 / 1.9999
    solution = solve("y'' = 1.9999*(1 + y'^2)^1.5; y(0) = 0; y(1) = 0; x in [0, 1]")
    assert solution(0.5)[0] == pytest.approx(np.sqrt(radius**2 - 0.25) - radius, rel=1e-4)
