"""The descent to a learned term takes few steps, although its weights cancel each other."""

import numpy as np
from scipy.integrate import odeint

import symode
from symode.training.fit.descent import constrained
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.search import multistart


def noisy_duffing():
    times = np.linspace(0, 20, 100)
    clean = odeint(lambda u, _: (u[1], u[0] - u[0] ** 3 - 0.1 * u[1]), (1.8, 0), times, rtol=1e-10)[:, 0]
    data = {"t": times, "y": clean + 0.02 * np.random.default_rng(0).normal(size=100)}
    return symode.parse("y'' = f(y) - 0.1*y'; y(0) = 1.8; y'(0) = 0; t in [0, 20]; fit: f(y)").with_data(data)


def test_a_linear_unknown_moves_in_a_straight_line():
    bound = np.full(2, 40.0)
    transform = ParameterTransform(np.full(2, 3.0), np.full(2, 4.0), -bound, bound, np.array([True, False]))
    change = np.full(2, 1.5)
    np.testing.assert_allclose(transform.moved(change), [3 + 5 * 1.5, 4 * np.sinh(np.arcsinh(0.75) + 1.5)])
    np.testing.assert_allclose(transform.change_to(transform.moved(change)), change)
    np.testing.assert_array_equal(transform.moved(10 * change), bound)


def test_the_weights_follow_no_curved_valley(monkeypatch):
    calls = []
    tangent = constrained.tangent
    monkeypatch.setattr(constrained, "tangent", lambda *arguments: calls.append(0) or tangent(*arguments))
    learned = symode.solve(noisy_duffing(), reference=False).terms["f"]
    y = np.linspace(-1.5, 1.5, 7)
    np.testing.assert_allclose(learned(y), y - y**3, atol=0.1)
    # Steps in asinh of the weights took over 500.
    assert len(calls) < 100


def test_a_term_at_its_optimum_is_not_finished_by_shooting(monkeypatch):
    monkeypatch.setattr(multistart, "_FINISHED", 0.0)
    monkeypatch.setattr(multistart, "finished", None)
    assert symode.solve(noisy_duffing(), reference=False).report.converged
