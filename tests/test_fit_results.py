"""What a fit hands to its user: experiments, learned terms, plots and saved models."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import symode

TIMES = np.linspace(0, 4, 15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, t, c = tmp_path_factory.mktemp("runs"), np.tile(TIMES, 3), np.repeat([0.5, 1.0, 2.0], len(TIMES))
    noise = 0.01 * np.random.default_rng(0).normal(size=len(t))
    pd.DataFrame({"t": t, "c": c, "y": c / (1 + 0.7 * c * t) + noise}).to_csv(folder / "runs.csv", index=False)
    (folder / "runs.txt").write_text("y' = -k*y^2; y(0) = c; t in [0, 4]; fit: k = 9\ndata: runs.csv by c")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    return symode.solve(folder / "runs.txt")


@pytest.fixture(scope="module")
def duffing():
    times = np.linspace(0, 20, 201)
    clean = solve_ivp(lambda _, u: [u[1], u[0] - u[0] ** 3], (0, 20), [1.8, 0], "DOP853", times, rtol=1e-10).y[0]
    data = {"t": times, "y": clean + 0.02 * 1.8 * np.random.default_rng(0).normal(size=len(times))}
    return symode.solve(symode.parse("y'' + f(y) = 0; y(0) = 1.8; y'(0) = 0; t in [0, 20]; fit: f(y)"), data=data)


def test_experiments_share_the_unknowns(runs, folder):
    k, data = runs.report.parameters["k"], pd.read_csv(folder / "runs.csv")
    assert abs(k["value"] - 0.7) < 3 * k["stderr"]
    assert runs.report.sse == pytest.approx(
        np.sum((data.c / (1 + k["value"] * data.c * data.t) - data.y) ** 2), rel=1e-5
    )
    assert runs.report.reference["error"] < 1e-6
    assert runs(TIMES, constants={"c": 2})[0] == pytest.approx(2 / (1 + 2 * k["value"] * TIMES), rel=1e-5)
    assert runs(0, constants={"c": [2, 0.5]})[:, 0] == pytest.approx([2, 0.5])
    assert runs.stderr(1.0, constants={"c": 2})[0] == pytest.approx(
        4 / (1 + 2 * k["value"]) ** 2 * k["stderr"], rel=1e-4
    )
    assert runs.table(at=[0]).to_numpy() == pytest.approx(np.array([[0.5, 0, 0.5], [1, 0, 1], [2, 0, 2]]))


@pytest.mark.parametrize(
    ("constants", "words"),
    [(None, "several experiments"), ({"c": 3}, "no experiment has c = 3"), ({"k": 1}, "does not choose")],
)
def test_an_experiment_has_to_be_chosen(runs, constants, words):
    with pytest.raises(symode.ProblemError, match=words):
        runs(1.0, constants=constants)


def test_experiments_without_unknowns_are_compared_with_their_data(runs, folder):
    fixed = symode.solve(folder / "runs.txt", overrides={"k": runs.report.parameters["k"]["value"]})
    assert fixed.report.sse == pytest.approx(runs.report.sse, rel=1e-6)


def test_a_family_cannot_be_fitted():
    problem = symode.parse("y' = -k*y; y(0) = c; t in [0, 4]; fit: k; vary: c in [1, 2]")
    with pytest.raises(symode.ProblemError, match="by c"):
        symode.solve(problem, data={"t": TIMES, "y": np.exp(-TIMES)})


def test_a_restoring_force_is_learned(duffing):
    force, y = duffing.terms["f"], np.linspace(-1.8, 1.8, 200)
    assert force.range[0] == pytest.approx([-1.8, 1.8], abs=0.03)
    assert np.abs(force(y) - (y**3 - y)).max() < 0.05 * (1.8**3 - 1.8)
    assert (force.stderr(y) > 0).all()
    assert duffing.report.reference["error"] < 1e-6
    assert duffing.report.parameters == {}
    with pytest.raises(symode.ProblemError, match="outside the visited range"):
        force(3.0)


def test_a_rate_in_time_is_learned_beside_a_constant():
    times = np.linspace(0, 10, 100)
    clean = 2 * np.exp(-0.3 * times - 0.2 * (1 - np.cos(times)))
    data = {"t": times, "y": clean * (1 + 0.005 * np.random.default_rng(0).normal(size=100))}
    problem = symode.parse("y' = -k(t)*y; t in [0, 10]; fit: k(t); fit: y(0)")
    solution = symode.solve(problem, data=data, noise="relative", reference=False)
    assert solution.terms["k"](times[5:-5]) == pytest.approx(0.3 + 0.2 * np.sin(times[5:-5]), abs=0.02)
    assert solution.report.parameters["y(0)"]["value"] == pytest.approx(2, rel=0.01)


def test_fits_are_saved_whole(runs, duffing, tmp_path):
    for solution, constants in ((runs, {"c": 1}), (duffing, None)):
        solution.save(tmp_path / "fit.safetensors")
        loaded = symode.load(tmp_path / "fit.safetensors")
        assert (loaded(TIMES, constants=constants) == solution(TIMES, constants=constants)).all()
        assert loaded.stderr(1.0, constants) == pytest.approx(solution.stderr(1.0, constants))
        assert loaded.report.to_dict() == json.loads(json.dumps(solution.report.to_dict(), allow_nan=False))
        assert repr(loaded) == repr(solution)
    assert loaded.terms["f"](1.0) == duffing.terms["f"](1.0)


def test_the_plot_shows_data_bands_residuals_and_terms(runs, duffing):
    curves, residuals = runs.plot().get_axes()
    labels = [text.get_text() for text in curves.get_legend().get_texts()]
    assert labels == ["c = 0.5", "c = 1", "c = 2", "data", "95% band"]
    misses = np.concatenate([line.get_ydata() for line in residuals.get_lines()[:3]])
    assert np.sum(misses**2) == pytest.approx(3 * len(TIMES) - 1)
    assert "f(y)" in [axes.get_ylabel() for axes in duffing.plot().get_axes()]
