"""A march starts from the windows of the last call. That saves evaluations, and a stale start does no harm."""

import numpy as np
import pytest
import torch

import symode
from symode.training.collocation.window import DenseWindow
from symode.training.ivp import tightening, warm_start

PROBLEMS = {
    "stiff": "y'' = 100*k*(1 - y^2)*y' - y; y(0) = 2; y'(0) = 0; t in [0, 100]",
    "from zero": "a' = -k*a; b' = a^2 - b; c' = b^3; a(0) = 1; b(0) = 0; c(0) = 0; t in [0, 30]",
    "both ways": "y'' = -k*sin(y); y(0) = 2; y'(0) = 0; t in [-10, 10]",
    "events": "y'' = -k*sin(y); y(0) = 2; y'(0) = 0; when y = 0: y' = 0.99*y'; t in [0, 30]",
    "delay": "y' = k*y*(2 - y - y(t - 1)); history: y = 0.5; t in [0, 10]",
}


@pytest.fixture
def evaluations(monkeypatch):
    """A list that gets an entry each time that a window's equations are linearised."""
    calls = []
    linearise = DenseWindow.linearise
    monkeypatch.setattr(DenseWindow, "linearise", lambda *given: calls.append(1) or linearise(*given))
    return calls


def looping(text, values, **options):
    """Return a problem whose loop has been through these values of k."""
    problem = symode.parse(text + "; k = 1")
    for k in values:
        symode.solve(problem, overrides={"k": k}, reference=False, **options)
    return problem


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_loop_needs_fewer_evaluations_for_the_same_curve(name, evaluations):
    problem = looping(PROBLEMS[name], [1.1, 1.2])
    evaluations.clear()
    warm = symode.solve(problem, overrides={"k": 1.20001})
    count = len(evaluations)
    evaluations.clear()
    fresh = symode.solve(symode.parse(PROBLEMS[name] + "; k = 1.20001"))
    assert count < 0.75 * len(evaluations)
    times = np.linspace(0, 10, 50)
    np.testing.assert_allclose(warm(times), fresh(times), atol=4e-6)


def test_the_tightening_is_kept_until_the_values_have_drifted(monkeypatch):
    marches = []
    march_leg = tightening.march_leg
    monkeypatch.setattr(tightening, "march_leg", lambda *given: marches.append(given[4]) or march_leg(*given))
    # The solution dies down far below the first floor of the local error, and regrows.
    problem = looping("y' = 2*k*(t - 6)*y; y(0) = 1; at t = 11: record; t in [0, 12]", [1.01])
    counts = []
    for k in (1.0, 1.04, 1.08, 1.12):
        marches.clear()
        solution = symode.solve(problem, overrides={"k": k}, reference=False)
        assert solution(12.0)[0] == pytest.approx(1.0, abs=1e-6)
        counts.append(len(marches))
    assert [count > 1 for count in counts] == [True, False, False, True]


def test_a_stale_start_misses_no_pulse_and_no_event(monkeypatch):
    monkeypatch.setattr(warm_start, "_NEAR_PARAMETERS", np.inf)
    text = "y' = 100*exp(-1e4*(t - k)^2); y(0) = 1; when y = 2: y = y + 1; t in [0, 10]"
    problem = looping(text, [30.0, 20.0])
    for k in (5.0, 5.3, 2.0):
        solution = symode.solve(problem, overrides={"k": k}, reference=False)
        assert solution(10.0)[0] == pytest.approx(2 + np.sqrt(np.pi), rel=1e-6)
        assert solution.events.t.tolist() == pytest.approx([k], abs=0.01)


def test_members_of_a_layer_that_march_alone_start_from_the_last_call(evaluations):
    layer = symode.Layer(symode.parse(PROBLEMS["events"] + "; k = 1"), ["k"])
    times = torch.linspace(0, 30, 7, dtype=torch.float64)
    inputs = torch.tensor([[1.0], [2.0]], dtype=torch.float64)
    first = layer(times, inputs)
    count = len(evaluations)
    evaluations.clear()
    torch.testing.assert_close(layer(times, inputs), first, rtol=0, atol=1e-7)
    assert len(evaluations) < 0.75 * count
