"""Studies of several subjects: labels, unknowns for each subject, and doses from a table."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import optimize

import symode

TIMES = np.linspace(1, 24, 9)
RATES = {"Ann": 0.1, "Bob": 0.2, "7": 0.15}
DOSES = pd.DataFrame(
    {"ID": ["Ann", "Ann", "Bob", "Bob", "Bob", "7"], "t": [0, 12, 0, 6.5, 6.5, 2], "amt": [100, 50, 80, 20, 10, 60]}
)
STUDY = """
A' = -k*A; C = A/V; A(0) = 0; t in [0, 24]
at t from my doses.csv: A += amt
fit: k = 0.3 per ID, V
half_life = log(2)/k
data: levels.csv by ID
"""


def level(subject, times, k, volume):
    rows = DOSES[subject == DOSES.ID]
    since = np.subtract.outer(times, rows.t.to_numpy())
    return (np.where(since >= 0, np.exp(-k * since), 0) @ rows.amt.to_numpy()) / volume


def levels(rates, volume):
    return np.concatenate([level(subject, TIMES, k, volume) for subject, k in zip(RATES, rates, strict=True)])


OBSERVED = levels(RATES.values(), 20) + 0.05 * np.random.default_rng(0).normal(size=27)
DATA = pd.DataFrame({"ID": np.repeat(list(RATES), 9), "t": np.tile(TIMES, 3), "C": OBSERVED})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    DOSES.to_csv(folder / "my doses.csv", index=False)
    DATA.to_csv(folder / "levels.csv", index=False)
    (folder / "study.txt").write_text(STUDY)
    return folder


@pytest.fixture(scope="module")
def study(folder):
    return symode.solve(folder / "study.txt")


@pytest.fixture(scope="module")
def by_scipy():
    """The optimum as k[Ann], k[Bob], k[7] and V, and its covariance."""
    best = optimize.least_squares(lambda x: levels(x[:3], x[3]) - OBSERVED, [*RATES.values(), 20], xtol=1e-12)
    return best.x, np.linalg.inv(best.jac.T @ best.jac) * 2 * best.cost / 23


def test_each_subject_has_its_own_rate_and_doses(study, by_scipy):
    values, covariance = by_scipy
    found = [study.report.parameters[name] for name in ("k[Ann]", "k[Bob]", "k[7]", "V")]
    assert [entry["value"] for entry in found] == pytest.approx(values, rel=1e-4)
    assert [entry["stderr"] for entry in found] == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-3)
    assert study.report.reference["error"] < 1e-6
    half_life = study.report.values["half_life[Bob]"]
    assert half_life["stderr"] == pytest.approx(half_life["value"] * found[1]["stderr"] / values[1], rel=1e-3)


def test_a_subject_is_chosen_by_its_label(study, by_scipy):
    values, _ = by_scipy
    assert study.outputs(TIMES, {"ID": "Bob"})["C"] == pytest.approx(level("Bob", TIMES, *values[[1, 3]]), rel=1e-3)
    assert study.outputs(TIMES, {"ID": 7})["C"] == pytest.approx(level("7", TIMES, *values[[2, 3]]), rel=1e-3)
    assert list(study.table(at=[24]).columns) == ["ID", "t", "A", "C"]
    assert list(study.table(at=[24]).ID) == ["7", "Ann", "Bob"]
    assert list(study.events.query("ID == 'Bob'").t) == [0, 6.5, 6.5]
    with pytest.raises(symode.ProblemError, match="no experiment has ID = Eve"):
        study(1.0, constants={"ID": "Eve"})


def test_a_study_is_saved_whole(study, tmp_path):
    study.save(tmp_path / "study.safetensors")
    loaded = symode.load(tmp_path / "study.safetensors")
    assert loaded.table().equals(study.table())
    assert loaded.stderr(20.0, {"ID": "Ann"}) == pytest.approx(study.stderr(20.0, {"ID": "Ann"}))
    assert b"my doses" not in (tmp_path / "study.safetensors").read_bytes()
    assert "ID = Ann" in [text.get_text() for text in loaded.plot().get_axes()[0].get_legend().get_texts()]


def test_a_study_from_sympy_objects_is_the_same(study):
    t, k, volume, amt, concentration = sp.symbols("t k V amt C")
    amount = sp.Function("A")
    problem = symode.Problem(
        amount(t).diff(t) + k * amount(t),
        {amount(0): 0},
        (t, 0, 24),
        definitions={concentration: amount(t) / volume},
        events={"at": DOSES, "set": {amount(t): amount(t) + amt}},
        fit={k: 0.3, volume: None},
        per={k: "ID"},
        data=DATA,
        by="ID",
    )
    assert symode.solve(problem, reference=False).report.sse == pytest.approx(study.report.sse)


def test_a_table_of_doses_needs_no_data(tmp_path):
    (tmp_path / "doses.csv").write_text("time;amt;who\n0;100;a\n12;50,5;b\n99;1;c\n")
    (tmp_path / "model.txt").write_text("A' = -A/10; A(0) = 0; t in [0, 24]\nat t from doses.csv: A += amt/2")
    solution = symode.solve(tmp_path / "model.txt")
    assert solution(24.0)[0] == pytest.approx(50 * np.exp(-2.4) + 25.25 * np.exp(-1.2))
    assert "who" in solution.report.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("per ID", "per dose", "data: FILE by dose"),
        ("+= amt", "+= amount", "'amount' is not defined"),
        ("my doses", "doses", "cannot read the data file"),
        ("A(0) = 0; t in [0,", "A(1) = 0; t in [1,", "before the span"),
        ("A/V", "ID*A/V", "'Ann' in the column 'ID' is not a finite number"),
    ],
)
def test_a_study_that_cannot_be_read_is_refused(folder, old, new, words):
    (folder / "changed.txt").write_text(STUDY.replace(old, new))
    with pytest.raises(symode.ProblemError, match=words):
        symode.read(folder / "changed.txt")


def test_many_subjects_have_the_optimum_of_each_alone(tmp_path):
    """So many copies take their steps by sparse matrices. Some of them end on their bound."""
    slopes = np.linspace(-0.2, 1, 64)
    times = np.array([1.0, 2, 3])
    observed = np.outer(slopes, times) + 0.05 * np.random.default_rng(0).normal(size=(64, 3))
    data = pd.DataFrame({"ID": np.arange(64).repeat(3), "t": np.tile(times, 64), "y": observed.ravel()})
    data.to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "f.txt").write_text("y' = b; y(0) = 0; t in [0, 3]; fit: b in [0, inf] per ID\ndata: d.csv by ID")
    solution = symode.solve(tmp_path / "f.txt", reference=False)
    found = [entry["value"] for entry in solution.report.parameters.values()]
    assert found == pytest.approx(np.maximum(observed @ times / 14, 0), abs=1e-4)
    assert "52 more" in repr(solution)
