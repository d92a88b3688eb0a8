"""Models saved in each format version keep loading, with the same values.

The files in models/ were written once by `symode solve --save`, and are never made anew. Each holds its own problem.
The fits are of closed forms without noise.
"""

from pathlib import Path

import numpy as np
import pytest

import symode
from symode.results.storage import FORMAT_VERSION

MODELS = Path(__file__).parent / "models"
T = np.linspace(0, 1, 41)

# The constants to ask for, the variables, and the accuracy.
KINDS = {
    "windows": (None, [np.cos(3 * T), np.cos(3 * T) ** 2], 1e-6),
    "event": (None, [np.exp(-T) + (T >= 0.5) * np.exp(0.5 - T)], 1e-6),
    "mlp": (None, [np.cos(2 * T)], 1e-4),
    "family": ({"k": 3.3, "a": 1.7}, [1.7 * np.exp(-3.3 * T)], 2e-4),
    "experiments": ({"a": 2}, [2 * np.exp(-0.7 * T)], 1e-5),
    "term": (None, [2 / (1 + 2 * T)], 1e-3),
}


def load(kind, version=1):
    return symode.load(MODELS / f"{kind}-{version}.safetensors")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_values_match_the_closed_form(kind, version):
    constants, truth, accuracy = KINDS[kind]
    solution = load(kind, version)
    assert solution.report.converged
    np.testing.assert_allclose(solution(T, constants=constants), truth, rtol=0, atol=accuracy)
    np.testing.assert_allclose(solution.table(T, constants=constants)["y"], truth[0], rtol=0, atol=accuracy)
    assert solution.plot().axes[0].lines


def test_version_2_keeps_indices_complex_numbers_reactions_and_set_constants():
    solution = load("notation", 2)
    turned = np.exp(1j * np.minimum(T, 0.5))
    assert solution.variables == ("z[1]", "z[2]", "A")
    np.testing.assert_allclose(solution(T), [turned, turned**2, np.exp(-T)], atol=1e-6)
    assert solution.events.iloc[:, 0].tolist() == pytest.approx([0.5])
    assert solution.report.values["area"]["value"] == pytest.approx(1 - np.exp(-1))


def test_derivatives_outputs_and_invariants_are_kept():
    solution = load("windows")
    np.testing.assert_allclose(solution(T, 1)[0], -3 * np.sin(3 * T), atol=1e-5)
    np.testing.assert_allclose(solution.outputs(T)["force"], -9 * np.cos(3 * T), atol=1e-5)
    assert solution.report.invariants[0]["value"] == pytest.approx(9)


def test_what_a_fit_found_is_kept():
    assert load("experiments").report.parameters["k"]["value"] == pytest.approx(0.7, rel=1e-5)
    y = np.linspace(0.8, 1.8, 11)
    np.testing.assert_allclose(load("term").terms["f"](y), y**2, rtol=1e-2)


def test_a_failure_is_kept_as_one():
    solution = load("failure")
    assert "blows up" in solution.report.message
    np.testing.assert_allclose(solution(0.9 * T)[0], 1 / (1 - 0.9 * T), rtol=1e-6)


def test_a_model_holds_no_folder_and_no_unused_column(tmp_path):
    folder = tmp_path / "confidential"
    folder.mkdir()
    table = folder / "table.csv"
    table.write_text("day,y,u,diagnosis\n0,1,0,a\n0.5,0.6,0,b\n1,0.37,0,c\n")
    text = f"y' = -k*y + u\nt in [0, 1]; input: u from {table}\nfit: k, y(0); data: {table}"
    (folder / "model.txt").write_text(text)
    solution = symode.solve(folder / "model.txt")
    assert "diagnosis" in solution.report.notes[0]
    solution.report.warnings.append(f"{solution.problem.system.equations[0].place}: a remark on this equation.")
    solution.save(tmp_path / "model")
    contents = (tmp_path / "model").read_bytes()
    assert b"confidential" not in contents
    assert b"diagnosis" not in contents
    assert symode.load(tmp_path / "model").problem.system.inputs[0].times.tolist() == [0, 0.5, 1]


def test_a_spelling_that_is_now_refused_still_loads():
    """Its file read `m = 4`, `L = 0.5 m` and `y' = -L*y`. unit-1.npy holds the values at the time of saving."""
    solution = load("unit")
    np.testing.assert_allclose(solution(T), np.load(MODELS / "unit-1.npy"), rtol=1e-15)
    np.testing.assert_allclose(solution(T)[0], 2 * np.exp(-2 * T), atol=1e-6)
    assert solution.problem.override({"m": 6}).system.constants["L"] == 3


def test_an_integral_equation_without_any_derivative_is_shown_and_loads(tmp_path):
    symode.solve(symode.parse("u = x + integrate(x*s*u(s), (s, 0, 1)); x in [0, 1]")).save(tmp_path / "model")
    assert "u from 0 to 1.5" in str(symode.load(tmp_path / "model"))
