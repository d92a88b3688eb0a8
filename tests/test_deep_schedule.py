"""The parts of the deep network's default schedule, each of which another could otherwise cover for."""

from unittest import mock

import numpy as np
import pytest
import torch

import symode
from symode.compiler.pipeline import analyse
from symode.options import resolve_options
from symode.training.mlp import adaptive, marquardt, run
from symode.training.mlp.loss import Loss, Weighting
from symode.training.mlp.marquardt import LossLinearisation
from symode.training.mlp.setup import Setup
from symode.training.outcome import Budget

HARMONIC = "y'' + 25*y = 0; y(0) = 1, y'(0) = 0; t in [0, 1]"


def solve(text, **options):
    try:
        return symode.solve(symode.parse(text), **{"network": "mlp", "reference": False, **options})
    except symode.NotConverged as refusal:
        return refusal.solution


def setup_of(text, **options):
    return Setup(analyse(symode.parse(text).system), resolve_options({"network": "mlp", **options}))


def linearisation(width):
    setup = setup_of(HARMONIC, width=width, depth=1)
    network = setup.network(torch.Generator().manual_seed(0))
    weights = network.weights.detach()
    loss = Loss(setup.terms, network, setup.probes[::40], Weighting((1.0, 1.0, 1.0), scales=setup.scales), weights)
    return LossLinearisation(loss, weights)


@pytest.mark.parametrize("width", [3, 30], ids=["primal", "dual"])
def test_an_uncorrected_step_solves_the_damped_normal_equations(width, monkeypatch):
    monkeypatch.setattr(marquardt, "_MAX_CORRECTIONS", 0)
    here = linearisation(width)
    jacobian, residuals = here.evaluation.jacobian(), here.evaluation.residuals
    normal = jacobian.T @ jacobian + 0.1 * torch.eye(jacobian.shape[1], dtype=torch.float64)
    torch.testing.assert_close(here.marquardt_step(0.1).change, torch.linalg.solve(normal, jacobian.T @ residuals))


@pytest.mark.parametrize("width", [3, 30], ids=["primal", "dual"])
def test_a_correction_solves_again_for_what_the_linear_model_missed(width, monkeypatch):
    monkeypatch.setattr(marquardt, "_MAX_CORRECTIONS", 1)
    here = linearisation(width)
    loss, weights = here.evaluation.loss, here.evaluation.weights
    jacobian = here.evaluation.jacobian()
    inverse = torch.linalg.solve(jacobian.T @ jacobian + torch.eye(len(weights), dtype=torch.float64), jacobian.T)
    plain = inverse @ here.evaluation.residuals
    corrected = inverse @ (loss(weights - plain).residuals + jacobian @ plain)
    assert loss(weights - corrected).value < loss(weights - plain).value
    torch.testing.assert_close(here.marquardt_step(1.0).change, corrected)


def test_the_weights_that_a_step_ends_on_are_not_evaluated_again():
    start = linearisation(30).evaluation
    counted = mock.Mock(wraps=start.loss)
    evaluate = marquardt.remembering(counted)
    change = LossLinearisation(evaluate, start.weights).marquardt_step(1e-3).change
    before = counted.call_count
    assert evaluate(start.weights - change).value == start.loss(start.weights - change).value
    assert counted.call_count == before


def test_corrections_for_curvature_lower_the_loss(monkeypatch):
    here = linearisation(30)
    loss, weights = here.evaluation.loss, here.evaluation.weights
    corrected = loss(weights - here.marquardt_step(1e-3).change).value
    monkeypatch.setattr(marquardt, "_MAX_CORRECTIONS", 0)
    assert corrected < 0.8 * loss(weights - here.marquardt_step(1e-3).change).value


def test_a_matrix_that_cannot_be_factorised_gives_no_step():
    assert not linearisation(30).marquardt_step(-1e9).change.any()


@pytest.mark.parametrize(
    ("text", "size", "rate"),
    [
        ("y'' = -400*y; y(0) = 3, y'(0) = 0; t in [0, 1]", 3, 20),
        ("y' = 300*cos(30*t); y(0) = 0; t in [0, 1]", 10, 30),
        ("y'' = -100*y; y(0) = 0, y(1) = 1e6; t in [0, 1]", 1e6, 10),
    ],
)
def test_the_first_scales_come_from_the_equations(text, size, rate):
    scales = setup_of(text).scales
    assert (scales.size.item(), scales.rate) == pytest.approx((size, rate), rel=0.4)


def test_a_failed_extension_is_undone_and_tried_shorter(monkeypatch):
    # The first extension covers all ten periods with seven points.
    monkeypatch.setattr(adaptive, "_FIRST_EXTENSION", 1e3)
    monkeypatch.setattr(adaptive, "_RESIDUAL_GOALS", adaptive._RESIDUAL_GOALS[:1])
    fractions = []
    solution = solve(
        "y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 60]",
        tol=1e-2,
        progress=lambda stage, fraction: fractions.append(fraction) if stage.startswith("growing") else None,
    )
    assert fractions[:2] == [0, 0]
    assert solution(np.arange(60.0))[0] == pytest.approx(np.cos(np.arange(60.0)), abs=1e-2)


def test_only_a_gap_with_a_large_residual_is_halved():
    setup = setup_of("y' = exp(-(50*(t - 0.43))^2); y(0) = 1; t in [0, 1]")
    attempt = adaptive._Attempt(run.Run(setup, 1e-4, Budget(), None))
    # The curve is constant, so its residual is the pulse, which the points miss.
    attempt.weights = 0 * attempt.weights
    attempt.times = torch.linspace(0, 1, 11, dtype=torch.float64)
    assert attempt._refine(1e-3) == 1
    assert attempt.times[4:7].tolist() == pytest.approx([0.4, 0.45, 0.5])


def test_training_starts_afresh_and_hands_back_the_best_attempt(monkeypatch):
    errors, converge = [], adaptive._Attempt.converge

    def spoiling_the_last(attempt, setbacks):
        if len(errors) == 3:
            attempt.weights = attempt.weights + 1
        errors.append(converge(attempt, 0))
        return errors[-1]

    monkeypatch.setattr(adaptive._Attempt, "converge", spoiling_the_last)
    solution = solve("y' = -y; y(0) = 1; t in [0, 1]", depth=1, width=4, tol=1e-11)
    assert len(errors) == 4
    assert solution.report.error_estimate == min(errors) < errors[-1]
    assert solution(1.0)[0] == pytest.approx(np.exp(-1), abs=min(errors))


def test_a_run_without_a_limit_on_steps_has_one_on_work(monkeypatch):
    monkeypatch.setattr(run, "_MAX_WORK", 3e8)
    report = solve(HARMONIC, tol=1e-9).report
    assert not report.converged
    assert report.details["steps"] <= 5


def test_a_module_that_mixes_its_rows_is_refused():
    mixing = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Softmax(dim=0), torch.nn.Linear(8, 1))
    with pytest.raises(symode.ProblemError, match="that row's time alone"):
        solve(HARMONIC, network=mixing)
