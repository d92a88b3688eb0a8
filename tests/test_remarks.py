"""Notes and descriptions say what is so, and no more."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import symode
from symode.cli.commands import commands

EQUATIONS = Path(__file__).parents[1] / "equations"


def test_dry_friction_switches_and_has_no_pole():
    solution = symode.solve(symode.parse("x'' = F - x; F = -0.3*sign(x'); x(0) = 2; x'(0) = 0; t in [0, 8]"))
    (note,) = solution.report.notes
    assert note.startswith("the output F switches near t = 0 and in 2 more")
    np.testing.assert_allclose(solution.outputs([1, np.pi, 4])["F"], [0.3, np.nan, -0.3])


def test_a_pole_at_a_switch_is_still_a_pole():
    solution = symode.solve(symode.parse("y'' = -sign(y); u = sign(y)/y; y(0) = 1; y'(0) = 0; t in [0, 3]"))
    (note,) = solution.report.notes
    assert "a pole" in note


def test_only_an_equation_file_has_notes_on_unused_names():
    pytest.importorskip("libsbml")
    problem = symode.read(EQUATIONS / "enzyme.xml", span=(0, 1))
    assert "cell" in problem.system.constants
    assert not problem.system.notes
    assert not problem.override({"kcat": 1}).system.notes
    assert "'cell' is defined but never used." in symode.parse("y' = -y; y(0) = 1; cell = 2; t in [0, 1]").system.notes


def test_a_fitted_initial_value_is_described_as_such():
    assert "hare(1900) is fitted" in CliRunner().invoke(commands, ["check", str(EQUATIONS / "hare_lynx.txt")]).output
