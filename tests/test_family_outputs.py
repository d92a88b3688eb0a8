"""Each cell of a family's output columns is within the tolerance or empty."""

import numpy as np
import pytest

import symode
from symode.training.family import driver

K = np.linspace(1, 2, 7)[:, None]


def solve(text, **options):
    return symode.solve(symode.parse(f"{text}; vary: k in [1, 2]"), **options)


@pytest.fixture
def briefly(monkeypatch):
    """No accuracy fills these tests' cells, and trying takes seconds."""
    monkeypatch.setattr(driver, "_LEAST_TOLERANCE", 1e-6)


def test_a_family_is_trained_as_far_as_its_outputs_need():
    solution = solve("y' = -k*y; y(0) = 1; L = log(y); A = y'; t in [0, 5]")
    times = np.linspace(0, 5, 101)
    outputs = solution.outputs(times, {"k": K[:, 0]})
    assert (np.abs(outputs["L"] + K * times) <= 1e-4 * 5 * K).all()
    assert (np.abs(outputs["A"] + K * np.exp(-K * times)) <= 1e-4 * K).all()
    assert not solution.report.notes


def test_each_member_has_empty_cells_of_its_own(tmp_path, briefly):
    solution = solve("y' = -k*y; y(0) = 1; L = log(y); t in [0, 30]", reference=False, tol=1e-3)
    assert "the output L" in solution.report.notes[0]
    solution.save(tmp_path / "family.safetensors")
    times = np.linspace(0, 30, 301)
    found = symode.load(tmp_path / "family.safetensors").outputs(times, {"k": K[:, 0]})["L"]
    assert np.nanmax(np.abs(found + K * times) / (30 * K)) <= 1e-3
    filled = np.isfinite(found).sum(1)
    assert filled[0] > 1.5 * filled[-1] > 50
    assert np.isnan(found[:, -1]).all()


def test_a_pole_that_moves_with_the_constants_leaves_only_its_own_cells_empty(briefly):
    solution = solve("y' = -k; y(0) = 1; R = 1/y; t in [0, 2]", reference=False)
    near_pole, clear = solution.outputs([1 / 1.3, 1 / 1.7], {"k": 1.3})["R"]
    assert np.isnan(near_pole)
    assert clear == pytest.approx(1 / (1 - 1.3 / 1.7), rel=1e-4)
