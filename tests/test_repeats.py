"""`solve` in a loop with `overrides` compiles once, and gives what a fresh solve gives."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp

import symode
from symode.training import train

OSCILLATOR = """
    y'' = -w^2*y; w = sqrt(k); k = 1; y(0) = 1; y'(0) = 0; t in [0, 2]
    F = k*y; last = y(2); energy: y'^2 + k*y^2; when y = 0: record
"""


def repeated(text, overrides, **options):
    """Solve for two other sets of values first."""
    problem = symode.parse(text)
    for factor in (1.01, 1.02):
        symode.solve(problem, overrides={name: factor * value for name, value in overrides.items()}, **options)
    return problem


def test_a_later_call_does_nothing_symbolic(monkeypatch):
    overrides = {"k": 4.0, "y(0)": 3}
    problem = repeated("y'' = -k*y; k = 1; y(0) = 1; y'(0) = 0; t in [0, 2]", overrides, reference=False)
    monkeypatch.setattr(sp.Basic, "__new__", None)
    monkeypatch.setattr("symode.language.problem.resolve", None)
    assert symode.solve(problem, overrides=overrides, reference=False)(1.0)[0] == pytest.approx(3 * math.cos(2))


def test_a_loop_over_a_path_compiles_once_and_sees_its_files_change(tmp_path):
    path = tmp_path / "problem.txt"
    path.write_text("y' = k*u; k = 1; input: u from u.csv; y(0) = 0; t in [0, 1]")
    (tmp_path / "u.csv").write_text("t,u\n0,1\n1,1\n")
    solutions = [symode.solve(path, overrides={"k": k}, reference=False) for k in (2, 3, 4)]
    assert solutions[1].curve.model is solutions[2].curve.model
    assert solutions[2](1.0) == pytest.approx(4)

    (tmp_path / "u.csv").write_text("t,u\n0,2\n1,2\n")
    assert symode.solve(path, overrides={"k": 5})(1.0) == pytest.approx(10)
    path.write_text(path.read_text().replace("y(0) = 0", "y(0) = 1"))
    assert symode.solve(path, overrides={"k": 6})(1.0) == pytest.approx(13)


def test_a_repeated_solution_is_like_a_fresh_one(tmp_path):
    overrides = {"k": 4.0, "y(0)": 3}
    solution = symode.solve(repeated(OSCILLATOR, overrides), overrides=overrides)
    fresh = symode.solve(symode.parse(OSCILLATOR), overrides=overrides)
    assert len(solution.curve.parameters) == 2
    assert [line.split()[:1] for line in repr(solution).splitlines()] == [
        line.split()[:1] for line in repr(fresh).splitlines()
    ]
    assert "input" not in repr(solution)
    solution.save(tmp_path / "model.safetensors")
    solution.plot(tmp_path / "plot.svg")
    for each in (solution, symode.load(tmp_path / "model.safetensors")):
        assert list(each.table()) == list(fresh.table())
        np.testing.assert_allclose(each.table(), fresh.table(), atol=1e-6)
        assert each.evaluate("w*y", 1.0) == pytest.approx(6 * math.cos(2))
        assert each.values() == pytest.approx({"last": 3 * math.cos(4)})
        assert each.events.t.tolist() == pytest.approx([math.pi / 4])
        assert pickle.loads(pickle.dumps(each.problem)).system.constants["k"] == 4


def test_a_linear_boundary_problem_starts_from_the_last_curve(monkeypatch):
    text = "y'' = a*y/(1 + x)^2; a = 1; y(0) = 1; y(1) = 0.5; x in [0, 1]"
    problem = repeated(text, {"a": 2.0}, reference=False)
    starts = []
    solve_member = train.solve_member
    monkeypatch.setattr(train, "solve_member", lambda *given: starts.append(given[-1]) or solve_member(*given))
    assert symode.solve(problem, overrides={"a": 2.0})(0.5)[0] == pytest.approx(1 / 1.5)
    assert [start is not None for start in starts] == [True]


def test_the_calls_before_do_not_choose_among_several_solutions():
    problem = symode.parse("y'' + exp(y) = 0; y(0) = 0; y(1) = 0; x in [0, 1]; g = 4; guess: y = g*sin(pi*x)")
    heights = [symode.solve(problem, overrides={"g": 4 * 0.92**n}, reference=False)(0.5)[0] for n in range(12)]
    assert [heights[0], heights[-1]] == pytest.approx([4.0914672, 0.1405392], rel=1e-6)


@pytest.mark.parametrize(
    ("text", "value", "error", "words"),
    [
        ("y' = y/(c - 3); c = 1; y(0) = 1", 3, symode.ProblemError, "zero"),
        ("y' = -y(t - c); c = 1; history: y = 1", -1, symode.ProblemError, "delay|future"),
        ("y' = y^c; c = 1; y(0) = 0", 0.5, symode.NotConverged, "other solutions|unique|branch"),
        ("y' = c*y^2; c = 1; y(0) = 0.1", 20, symode.NotConverged, "blows up"),
    ],
)
def test_bad_values_fail_as_in_a_first_call(text, value, error, words):
    problem = repeated(f"{text}; t in [0, 1]", {"c": 1.0}, reference=False)
    with pytest.raises(error, match=words):
        symode.solve(problem, overrides={"c": value}, reference=False)
