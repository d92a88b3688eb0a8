"""Reactions, chains, comparisons as numbers and coefficients in conditions, against closed forms."""

import numpy as np
import pytest
import sympy as sp

import symode

TIMES = np.linspace(0, 2, 5)
DECAYED = np.exp(-TIMES)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("A -> B: A; A(0) = 1, B(0) = 0", {"A": DECAYED, "B": 1 - DECAYED}),
        ("2B -> B + C: B^2; B(0) = 1, C(0) = 0", {"B": 1 / (1 + TIMES), "C": TIMES / (1 + TIMES)}),
        ("0 -> X: 3, X -> 0: X; X(0) = 0", {"X": 3 - 3 * DECAYED}),
        ("-> X: 3\nX → : X\nX(0) = 0", {"X": 3 - 3 * DECAYED}),
        ("A <-> 0.5 B: A - 2*B; A(0) = 1, B(0) = 0", {"B": (1 - DECAYED**2) / 4}),
        ("A <=> 0.5 B: A - 2*B; A(0) = 1, B(0) = 0", {"B": (1 - DECAYED**2) / 4}),
        ("2*B(t) -> B(t) + C(t): B^2; B(0) = 1, C(0) = 0", {"C": TIMES / (1 + TIMES)}),
        ("A + E -> E + n*B: A*E; n = 3; A(0) = E(0) = 1, B(0) = 0", {"E": 1, "B": 3 - 3 * DECAYED}),
        ("A -> X: A; A = 2; X(0) = 0", {"X": 2 * TIMES}),
        ("A -> 0: dA/dB*A; dB -> 0: 0; dA = 2; dB(0) = 2; A(0) = 1", {"A": DECAYED}),
        ("A -> 0: A; y' = A; A(0) = 1, y(0) = 0", {"y": 1 - DECAYED}),
        ("a' = -b' = -k*a; k = j = 1; a(0) = j, b(0) = 0", {"a": DECAYED, "b": 1 - DECAYED}),
        ("y' = 20*(t > 1) + (0.5 < t <= 1 or t > 9); y(0) = 0", {"y": [0, 0, 0.5, 10.5, 20.5]}),
        ("y' = clip(4*t - 4, -2, 2); y(0) = 0", {"y": [0, -1, -1.5, -1, 0]}),
        ("y'' = 0; p = 1 + t; y(0) = 1; p*y'(2) = 6", {"y": 1 + 2 * TIMES}),
        ("y' = 1; p = 1 + t; p*y(0) + p*y(2) = 10", {"y": 1 + TIMES}),
    ],
)
def test_closed_forms(text, truth, tmp_path):
    symode.solve(symode.parse(f"{text}\nt in [0, 2]")).save(tmp_path / "model.safetensors")
    table = symode.load(tmp_path / "model.safetensors").table(TIMES)
    for name, values in truth.items():
        np.testing.assert_allclose(table[name], np.broadcast_to(values, 5), atol=1e-5)


def test_reactions_from_sympy_give_the_equations_of_a_file():
    t, A, B, k = sp.symbols("t A B k")
    reactions = [(2 * A, A + B, k * A**2), (0, A, 1)]
    problem = symode.Problem(reactions=reactions, conditions={"A(0)": 1, "B(0)": 0}, span=(t, 0, 1), constants={k: 3})
    written = symode.parse("2A -> A + B: 3*A^2; 0 -> A: 1; A(0) = 1; B(0) = 0; t in [0, 1]")
    assert [e.expression for e in problem.system.equations] == [e.expression for e in written.system.equations]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A -> B", "the rate"),
        ("A - B -> C: 1", "lists its species"),
        ("A -> B: k*A", "'k' is not defined"),
        ("A -> B -> C: 1", "the rate"),
        ("A -> 0: A; A' = 1", "too many equations"),
        ("A' = 1; a = 1 b = 2", "one '='"),
        ("A' = 1; A(0) + A(1) = t", "varies"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(symode.ProblemError, match=f"line 1.*{words}"):
        symode.parse(f"{text}\nt in [0, 1]")
