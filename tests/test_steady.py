"""Parts of the span in which a solution comes to rest."""

import numpy as np
import pytest
import sympy as sp

import symode

DOSED = """
y' = dose - k*y
k = 0.01, dose = 1
y(-1) = 0
steady: t in [-1, 0]
at t = 0: dose = 3
t in [-1, 10]
"""


def test_the_span_starts_from_rest_and_a_saved_model_keeps_that(tmp_path):
    symode.solve(symode.parse(DOSED)).save(tmp_path / "model.safetensors")
    times = np.array([0.0, 5.0, 10.0])
    values = symode.load(tmp_path / "model.safetensors")(times)[0]
    np.testing.assert_allclose(values, 300 - 200 * np.exp(-times / 100), rtol=1e-6)


def test_the_stable_state_is_found_with_its_conserved_total_and_after_an_input_has_died_away():
    text = "A -> B: A*(1 - A)*(A - 0.3); 0 -> C: exp(-t); A(0) = 0.2, B(0) = 1, C(0) = 0"
    text += "; t in [0, 2]; steady: t in [1, 2]"
    np.testing.assert_allclose(symode.solve(symode.parse(text))(2.0), [0.3, 0.9, 1.0], rtol=1e-6)


def test_from_sympy():
    t = sp.Symbol("t")
    y = sp.Function("y")
    problem = symode.Problem(y(t).diff(t) - (2 - y(t)) / 100, {y(0): 0}, (t, 0, 1), steady={"in": (0, 1)})
    assert symode.solve(problem)(1.0)[0] == pytest.approx(2)


def test_what_is_still_changing_is_not_converged_until_it_is_given_longer():
    text = "y' = 1e-6*(1 - y); y(0) = 0; t in [0, 1]; steady: t in [0, 1]"
    with pytest.raises(symode.NotConverged, match=r"y is still changing.*lasting"):
        symode.solve(symode.parse(text))
    assert symode.solve(symode.parse(f"{text} lasting 1e8"))(1.0)[0] == pytest.approx(1)


def test_a_drift_below_the_tolerance_is_no_steady_state():
    with pytest.raises(symode.NotConverged, match="still changing"):
        symode.solve(symode.parse("y' = 1e-12*(2 - y); y(0) = 1; t in [0, 1]; steady: t in [0, 1]"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y' = -y; y(0) = 1; steady: t in [1, 2]", "first or the last part"),
        ("y' = -y; y(0) = 1; steady: y", "part of the span"),
        ("y'' = -y; y(0) = y'(0) = 1; steady: t in [0, 1]", "first-order"),
        ("y' = -y; y(0) = 1; steady: t in [2, 3]; when t > 9: y = 1", "steady end"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(symode.ProblemError, match=words):
        symode.solve(symode.parse(f"{text}\nt in [0, 3]"))


SLOW = "y' = 1 - k*y; k = 1; y(0) = 0; steady: t in [0, 1]; t in [0, 1]"


def test_a_large_sweep_does_not_vouch_for_members_that_still_move():
    rates = [1e-6, *np.linspace(1, 2, 32)]
    table = symode.sweep(symode.parse(SLOW), {"k": rates}, at="end", jobs=1, reference=False)
    assert list(table.status) == ["not converged"] + ["converged"] * 32
    np.testing.assert_allclose(table.y[1:], 1 / table.k[1:], rtol=1e-6)


def test_a_layer_fails_the_members_that_still_move():
    layer = symode.Layer(symode.parse(SLOW), ["k"], on_failure="nan")
    np.testing.assert_allclose(layer([1.0], [[2.0], [1e-6]]).ravel(), [0.5, np.nan], rtol=1e-6)
