"""Boundary problems at their hardest: poles, thin layers, and the coupled system's Jacobian."""

import numpy as np
import pytest
import torch

import symode
from symode.compiler.pipeline import analyse
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.scheme import scheme_for


def solve(text, **options):
    return symode.solve(symode.parse(text + "; x in [0, 1]"), reference=False, **options)


@pytest.mark.parametrize("equation", ["c'' = 5*c/(0.1 + c)", "(0.1 + c)*c'' = 5*c"])
def test_the_solution_clear_of_a_pole_is_found(equation):
    solution = solve(f"{equation}; c'(0) = 0; c(1) = 1")
    centre, slope = solution(0)[0], solution(1, derivative=1)[0]
    assert centre == pytest.approx(0.0142, abs=5e-5)
    # The first integral.
    assert slope**2 / 2 == pytest.approx(5 * (1 - centre - 0.1 * np.log(1.1 / (0.1 + centre))), rel=1e-6)


def test_a_dead_core_beside_a_very_near_pole():
    x = np.linspace(0, 1, 101)
    limit = 2.5 * np.maximum(x - 1 + 0.4**0.5, 0) ** 2
    assert solve("c'' = 5*c/(1e-7 + c); c'(0) = 0; c(1) = 1")(x)[0] == pytest.approx(limit, abs=5e-6)


def test_a_solution_on_the_near_side_of_a_pole_comes_before_one_beyond_it():
    assert solve("c'' = 50*c/(0.1 + c); c'(0) = 0; c(1) + 10*c'(1) = 1")(np.linspace(0, 1, 11)).min() > 0


@pytest.mark.parametrize(
    "text",
    [
        "y'' = -0.01/y; y(0) = -1; y(1) = 2",
        "y'' = -0.01/y; y(0) = -1; y(1) = 1",
        "y*y'' = -1e-9; y(0) = -1; y(1) = 2",
        "y'' = 1e-3*tan(y); y(0) = 0; y(1) = 2",
        "y'' = 1e-9/(x - 0.3); y(0) = 0; y(1) = 1",
    ],
)
def test_a_curve_through_a_pole_is_no_solution(text):
    with pytest.raises(symode.NotConverged, match="runs through a pole") as refusal:
        solve(text)
    assert refusal.value.solution.report.cause == "singular"


SOLVED = {
    "pole that the solution cancels": ("y'' + y'/(x - 0.4) = 4; y(0) = 0.16; y(1) = 0.36", lambda x: (x - 0.4) ** 2),
    "removable pole": ("y'' = y/(exp(y) - 1) - (3*x - 1)/(exp(3*x - 1) - 1); y(0) = -1; y(1) = 2", lambda x: 3 * x - 1),
    "linear layer of 1e-9": ("y'' = 1e18*y; y(0) = 1; y(1) = 0", lambda x: np.exp(-1e9 * x)),
    "nonlinear layer of 1e-8": ("y'' = 2e16*y^3; y(0) = 1; y(1) = 1/(1 + 1e8)", lambda x: 1 / (1 + 1e8 * x)),
}


@pytest.mark.parametrize(("text", "truth"), SOLVED.values(), ids=SOLVED)
def test_against_closed_forms(text, truth):
    x = np.append(np.geomspace(1e-11, 1, 200), 0)
    assert solve(text)(x)[0] == pytest.approx(truth(x), abs=1e-6 * np.abs(truth(x)).max())


@pytest.mark.parametrize(
    "text",
    [
        "y'' + k*sin(y)*z = 0; z' = y'*z; y(0) = 0; y(1)^2 = z(0.5); z(0) = k; integrate(y^2, (x, 0, 1)) = 1; fit: k",
        "y' = -y(x - k/4)*y; history: y = 1 + k*x; fit: k",
    ],
    ids=["conditions", "delay"],
)
def test_the_coupled_jacobian_agrees_with_finite_differences(text):
    problem = symode.parse(text + "; x in [0, 1]")
    if "history" in text:
        problem = problem.with_data({"x": [0.5, 1.0], "y": [0.7, 0.5]})
    scheme, parameters = scheme_for(analyse(problem.system), 12, True), np.array([1.3])
    x = problem.system.time
    curves = {name: 1 + (x + i) ** 2 / 5 for i, name in enumerate(problem.system.variables)}
    start = mesh.resample(scheme, mesh.shape_from(scheme, curves, parameters), np.array([0, 0.5, 1]))
    coupled = CoupledSystem(scheme, start)
    unknowns = coupled.pack(start, parameters)

    def residuals(change):
        return coupled.rows(*coupled.unpack(unknowns + change)).values

    steps = 1e-6 * torch.eye(len(unknowns), dtype=torch.float64)
    differences = np.transpose([(residuals(step) - residuals(-step)) / 2e-6 for step in steps])
    assert coupled.rows(start, parameters).jacobian().toarray() == pytest.approx(differences, abs=1e-6)
