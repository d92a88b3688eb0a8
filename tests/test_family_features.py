"""A family is right or not converged where something narrow happens that the constants reach only through variables."""

import numpy as np
import pytest
import torch

import symode
from symode.training.family.evolution import maximise

START = "x(0) = a; y(0) = 1; t in [0, 1]; vary: a in [0.1, 1]"
MOVING = "u' = 1; u(0) = -0.5"

# Each changes y by far more than the tolerance, but only for a very near 0.372.
NARROW = {
    "window": f"x' = 0; y' = Piecewise((1, 0.37 < x < 0.375), (0, True)); {START}",
    "window narrower than the family's error": (
        "x' = 0; y' = Heaviside(x - exp(0.372)) - Heaviside(x - exp(0.372) - 1e-8); x(0) = exp(a); y(0) = 1; "
        "t in [0, 1]; vary: a in [0.1, 1]"
    ),
    "near miss": f"x' = 0; {MOVING}; y' = 1e4*exp(-(u^2 + (x - 0.372)^2)/1e-8); {START}",
    "product of pulses": f"x' = 0; {MOVING}; y' = 1e4*sech(1e4*u)*sech(1e4*(x - 0.372)); {START}",
    "switch that all members throw earlier": (f"x' = 0; y' = Heaviside(Max(0.3 - t, 1e-8 - (x - 0.372)^2)); {START}"),
    "trigger": f"x' = 0; {MOVING}; y' = 0; when u^2 + (x - 0.372)^2 < 1e-8: y = 2; {START}",
    "condition of a trigger": f"x' = 0; {MOVING}; y' = 0; when u > 0 and abs(x - 0.372) < 1e-5: y = 2; {START}",
    "jump": f"x' = 0; {MOVING}; y' = 0; at t = 0.5: y = y + exp(-((x + u - 0.372)/1e-5)^2); {START}",
    "initial value": "y' = 0; y(0) = 1 + exp(-((a - 0.372)/1e-7)^2); t in [0, 1]; vary: a in [0.1, 1]",
    "delayed": f"x' = 0; y' = Heaviside(1e-5 - abs(x(t - 0.4) - 0.372)); history: x = 0; history: y = 1; {START}",
    "boundary problem": (
        "x'' = 0; y'' = exp(-((x - 0.372)/1e-5)^2); x(0) = a; x(1) = a; y(0) = 1; y(1) = 1; t in [0, 1]; "
        "vary: a in [0.1, 1]"
    ),
    "spot in two constants": (
        f"x' = 0; z' = 0; y' = exp(-((x - 0.372)^2 + (z - x - 0.2)^2)/1e-8); z(0) = b; {START}; vary: b in [0.1, 1]"
    ),
}


def solve(text):
    return symode.solve(symode.parse(text), reference=False)


@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_feature_is_found(name):
    with pytest.raises(symode.NotConverged, match=r"a = 0\.37"):
        solve(NARROW[name])


def test_a_pole_that_a_numerator_cancels_is_no_obstacle():
    solution = solve("y' = (exp(k*t) - 1)/k; y(0) = 1; t in [0, 1]; vary: k in [-1, 1.3]")
    assert solution(1.0, constants={"k": 0.0}) == pytest.approx(1.5, rel=1e-4)


@pytest.mark.parametrize(
    "equations",
    [
        "y' = 1e-20/(k - 0.3)^2",
        "y' = 1e-9/(x - 0.3); x' = 0; x(0) = k",
        "y' = 1e-6/(x + 0.99); x' = -1; x(0) = k",
    ],
)
def test_a_faint_pole_in_a_sliver_of_the_box_is_found(equations):
    with pytest.raises(symode.NotConverged, match=r"k = (0\.3|0 )"):
        solve(f"{equations}; y(0) = 1; t in [0, 1]; vary: k in [0, 1.3]")


def test_boundary_members_stay_clear_of_a_pole():
    """The value is from shooting on the positive branch; the curve through the pole at c = -0.1 gives -1.398."""
    solution = solve("c'' = k*c/(0.1 + c); c'(0) = 0; c(1) = 1; x in [0, 1]; vary: k in [3, 6]")
    assert solution(0.0, constants={"k": 5}) == pytest.approx(0.01418, abs=1e-4)


def test_the_evolution_strategy_follows_a_narrow_ridge_with_a_kink():
    def score(_, points):
        along, across = points.sum(-1) - 1, points[..., 0] - points[..., 1]
        return -along.abs() - 1e3 * across.abs()

    starts = torch.tensor([[0.0, 0.1], [2.0, 1.0]], dtype=torch.float64)
    found = maximise(score, starts, torch.full_like(starts, 0.1), np.random.default_rng(0))
    np.testing.assert_allclose(found, 0.5, atol=1e-5)
