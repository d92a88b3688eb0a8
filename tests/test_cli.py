"""The command line, and every bundled equation through it."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import symode
from symode.api import pipeline
from symode.cli import progress
from symode.cli.commands import commands
from symode.options import FIELDS

EQUATIONS = Path(__file__).parents[1] / "equations"
HARMONIC = EQUATIONS / "harmonic_20.txt"


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def table(result):
    return pd.read_csv(io.StringIO(result.stdout))


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "symode", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return process.returncode, {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


@pytest.mark.parametrize("path", sorted(EQUATIONS.glob("*.txt")), ids=lambda path: path.stem)
def test_every_example_converges_and_scipy_agrees(path):
    result = run("solve", path, "--json")
    assert result.exit_code == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["error_estimate"] <= report["tol"]
    assert report["reference"]["error"] <= report["tol"]
    assert not report["warnings"]


def test_a_fit_shows_its_unknowns():
    # The optimum by SciPy's least_squares around solve_ivp is 1.6692261, with a standard error of 0.02571.
    assert "1.66923 ± 0.026, 95% in [" in run("solve", EQUATIONS / "boarding_school_flu.txt").stdout


def test_the_summary_is_plain_text():
    result = run("solve", EQUATIONS / "duffing.txt")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines()[1].startswith("converged")
    assert "against SciPy" in result.stdout
    assert "\x1b" not in result.stdout


def test_set_and_at_print_a_table():
    result = run("solve", HARMONIC, "--set", "w0=3", "--set", "t=0..2", "--at", "0.5,2", "--quiet", "--no-reference")
    np.testing.assert_allclose(table(result), [[0.5, np.cos(1.5)], [2, np.cos(6)]], atol=1e-6)


def test_not_converged_exits_with_1_and_still_reports(tmp_path):
    (path := tmp_path / "blow_up.txt").write_text("y' = y^2; y(0) = 1; t in [0, 2]")
    result = run("solve", path, "--json", "--no-reference", "--save", tmp_path / "model")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (1, "not converged")
    assert result.stderr.startswith("not converged")
    evaluated = run("eval", tmp_path / "model", "--at", "0.5")
    assert (evaluated.exit_code, table(evaluated).y[0]) == (1, pytest.approx(2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["solve", "missing.txt"], "missing.txt"),
        (["solve", HARMONIC, "--tol", "small"], "'tol' must be a number"),
        (["solve", HARMONIC, "--set", "w0"], "NAME=VALUE"),
        (["solve", HARMONIC, "--set", "w=3"], "w0"),
        (["solve", HARMONIC, "--set", "w0=3", "--set", "w0=4"], "twice"),
        (["solve", HARMONIC, "--lr", "0.1"], "network = mlp"),
        (["solve", HARMONIC, "--at", "0.5", "--json"], "--out"),
        (["solve", HARMONIC, "--at", "soon"], "must be numbers"),
        (["eval", HARMONIC], "not a model"),
        (["sweep", HARMONIC, "--over", "w0=1:2"], "first:last:count"),
        (["sweep", HARMONIC, "--over", "w=1,2"], "w0"),
        (["sweep", HARMONIC, "--over", "w0=1:2:1000", "--points", 10**5], "past the limit"),
        (["solve", EQUATIONS / "fisher_front.txt", "--points", 2 * 10**6], "past the limit"),
        (["sweep", HARMONIC, "--over", "w0=1,2", "--jobs", "0"], "at least 1"),
    ],
)
def test_bad_input_exits_with_2_and_says_why(arguments, words):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_an_internal_error_is_a_sentence(monkeypatch):
    monkeypatch.delenv("SYMODE_TRACEBACK", raising=False)
    monkeypatch.setattr(pipeline, "train", None)
    result = run("solve", HARMONIC)
    assert result.exit_code == 3
    assert result.stderr.startswith("internal error, TypeError")


def test_check_describes_and_emits():
    described = run("check", HARMONIC, "--set", "w0=7")
    assert described.exit_code == 0
    assert "49" in described.stdout
    assert "solve_ivp" in run("check", HARMONIC, "--emit", "scipy").stdout


def test_eval_gives_the_table_of_solve(tmp_path):
    model, first, second = tmp_path / "model", tmp_path / "first.csv", tmp_path / "second.csv"
    run("solve", HARMONIC, "--save", model, "--out", first, "--points", 11)
    assert run("eval", model, "--out", second, "--points", 11, "--plot", tmp_path / "y.svg").exit_code == 0
    assert first.read_text() == second.read_text() == run("eval", model, "--points", 11).stdout
    assert "<svg" in (tmp_path / "y.svg").read_text()
    assert run("eval", model, "--at", 1.5).exit_code == run("eval", model, "--out", model).exit_code == 2


def test_eval_picks_a_member(tmp_path):
    (path := tmp_path / "family.txt").write_text("y' = -k*y; y(0) = 1; t in [0, 1]\nvary: k in [1, 2]")
    run("solve", path, "--save", tmp_path / "model", "--plot", tmp_path / "family.png", "--no-reference")
    member = table(run("eval", tmp_path / "model", "--set", "k=1.5", "--at", 1))
    np.testing.assert_allclose(member, [[1.5, 1, np.exp(-1.5)]], atol=1e-4)
    assert run("eval", tmp_path / "model", "--set", "k=2.5").exit_code == 2


def test_sweep_prints_a_table_and_a_count():
    result = run("sweep", HARMONIC, "--over", "w0=1:3:3", "--at", 1, "--jobs", 1)
    assert (result.exit_code, result.stderr) == (0, "3 members: 3 converged\n")
    np.testing.assert_allclose(table(result).y, np.cos([1, 2, 3]), atol=1e-6)


def test_examples_are_listed_and_copied_but_never_over_an_edit(tmp_path):
    assert "Duffing" in run("examples").stdout
    assert run("examples", tmp_path / "demo").exit_code == run("examples", tmp_path / "demo").exit_code == 0
    assert {file.name for file in (tmp_path / "demo").iterdir()} == {file.name for file in EQUATIONS.iterdir()}
    (edited := tmp_path / "demo" / "duffing.txt").write_text("my work")
    assert run("examples", tmp_path / "demo").exit_code == 2
    assert edited.read_text() == "my work"


def test_long_work_shows_progress_on_standard_error(monkeypatch):
    monkeypatch.setattr(progress, "_LINE_INTERVAL", 0)
    result = run("solve", HARMONIC, "--json")
    assert json.loads(result.stdout)["status"] == "converged"
    assert "checking against SciPy" in result.stderr
    assert run("solve", HARMONIC, "--quiet").output == ""


def test_help_and_the_manual_list_every_option():
    manual = (EQUATIONS.parent / "docs" / "command-line.md").read_text(encoding="utf-8")
    shown = run("solve", "--help").stdout
    flags = ["--" + name.replace("_", "-") for name in FIELDS]
    assert [flag for flag in flags if flag not in shown or flag not in manual] == []
    assert symode.__version__ in run("--version").stdout


def test_help_imports_nothing_heavy():
    status, modules = imported_by("solve", "--help")
    assert (status, "click" in modules) == (0, True)
    assert not modules & {"numpy", "sympy", "torch", "scipy", "rich", "matplotlib", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["check", HARMONIC], 0), (["solve", HARMONIC, "--out", HARMONIC / "y.csv"], 2)]
)
def test_check_and_bad_input_import_no_torch(arguments, expected):
    status, modules = imported_by(*arguments)
    assert (status, "sympy" in modules, "torch" in modules) == (expected, True, False)


def test_a_plain_solve_imports_only_the_parts_of_scipy_that_it_needs():
    status, modules = imported_by("solve", HARMONIC)
    assert (status, "scipy.integrate" in modules) == (0, True)
    assert not modules & {"scipy.interpolate", "scipy.ndimage", "scipy.stats", "scipy.signal", "matplotlib", "pandas"}


def test_solving_changes_nothing_global():
    script = f"""
import sys, numpy, torch, symode
state = lambda: (torch.get_default_dtype(), torch.get_num_threads(), torch.get_rng_state().tolist(),
                 numpy.random.get_state()[1].tolist(), torch.is_grad_enabled())
before = state()
symode.solve({str(HARMONIC)!r}).plot()
assert state() == before and "matplotlib.pyplot" not in sys.modules
assert all(getattr(symode, name) for name in symode.__all__)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
