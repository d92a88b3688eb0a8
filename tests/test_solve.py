"""`symode.solve`: the solution's interface, the report and the verdict."""

import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import symode
from symode.api import pipeline, reference_runner
from symode.compiler.pipeline import analyse

HARMONIC = """# Harmonic oscillator
y'' + w^2*y = 0
y(0) = 1, y'(0) = 0
w = 5
t in [0, 2]
force = -w^2*y
energy: y'^2/2 + w^2*y^2/2
"""
BLOW_UP = "y' = y^2; y(0) = 1; t in [0, 2]"
FAMILY = "y' = -k*y; y(0) = a; t in [0, 1]; rate = k*y\nvary: k in [1, 2]\nvary: a in [1, 3]"


def best_effort(text, **options):
    with pytest.raises(symode.NotConverged) as raised:
        symode.solve(symode.parse(text), **options)
    solution = raised.value.solution
    assert solution.report.status == "not converged"
    assert str(raised.value) == solution.report.message
    json.dumps(solution.report.to_dict(), allow_nan=False)
    return solution


@pytest.fixture(scope="module")
def harmonic():
    return symode.solve(symode.parse(HARMONIC), tol=1e-9)


@pytest.fixture(scope="module")
def family():
    return symode.solve(symode.parse(FAMILY))


@pytest.fixture
def misled(monkeypatch):
    """Makes the trainer solve another problem, and vouch for the result."""
    train = pipeline.train

    def mislead(text):
        other = analyse(symode.parse(text).system)
        monkeypatch.setattr(pipeline, "train", lambda _, *arguments, **keywords: train(other, *arguments, **keywords))

    return mislead


def test_values_derivatives_and_outputs(harmonic):
    t = np.linspace(0, 2, 7)
    assert harmonic.variables == ("y",)
    np.testing.assert_allclose(harmonic(t), [np.cos(5 * t)], atol=1e-9)
    np.testing.assert_allclose(harmonic(t, derivative=1), [-5 * np.sin(5 * t)], atol=1e-7)
    np.testing.assert_allclose(harmonic.outputs(t)["force"], -25 * np.cos(5 * t), atol=1e-7)
    assert harmonic(0.5).shape == (1,)
    assert harmonic([]).shape == (1, 0)
    assert harmonic(np.ones((2, 3))).shape == (1, 2, 3)
    assert harmonic.outputs(0.5)["force"].shape == ()


def test_module_is_differentiable(harmonic):
    times = torch.tensor([[0.3], [1.1]], dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(harmonic.module(times).sum(), times)
    torch.testing.assert_close(slope, -5 * torch.sin(5 * times), atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"times": 2.001}, "outside the span"),
        ({"times": [0, np.nan]}, "outside the span"),
        ({"times": "soon"}, "real number"),
        ({"times": 1j}, "real number"),
        ({"times": 1, "derivative": -1}, "whole number"),
        ({"times": 1, "constants": {"w": 4}}, "vary: w"),
    ],
)
def test_bad_questions_are_refused(harmonic, arguments, words):
    with pytest.raises(symode.ProblemError, match=words):
        harmonic(**arguments)


def test_report(harmonic):
    report = json.loads(json.dumps(harmonic.report.to_dict(), allow_nan=False))
    assert report["status"] == "converged"
    assert report["error_estimate"] <= 1e-9
    assert report["reference"]["error"] <= 1e-9
    assert report["reference"]["method"]
    assert set(report["seconds"]) == {"compile", "train", "reference"}
    (energy,) = report["invariants"]
    assert (energy["name"], energy["value"]) == ("energy", pytest.approx(12.5))
    assert energy["drift"] < 1e-8
    assert repr(harmonic).startswith("Harmonic oscillator\nconverged")


def test_the_call_wins_over_the_file():
    problem = symode.parse(HARMONIC + "set: tol = 1e-3, reference = false")
    assert symode.solve(problem).report.tol == 1e-3
    solution = symode.solve(problem, tol=1e-8, overrides={"w": 2, "y(0)": 3})
    assert (solution.report.tol, solution.report.reference) == (1e-8, None)
    assert solution(1.0)[0] == pytest.approx(3 * np.cos(2), abs=1e-7)


def test_an_invariant_of_value_zero_has_a_finite_drift():
    text = "x' = y; y' = x; x(0) = 1, y(0) = 1; t in [0, 3]\ninvariant: x^2 - y^2"
    (invariant,) = symode.solve(symode.parse(text)).report.invariants
    assert invariant["value"] == pytest.approx(0, abs=1e-12)
    assert invariant["drift"] < 1e-6


def test_jumps_are_neither_drift_nor_disagreement():
    text = "h'' = -10; h(0) = 5, h'(0) = 0; t in [0, 2.4]\nenergy: h'^2/2 + 10*h\nwhen h = 0 and h' < 0: h' = -h'/2"
    assert symode.solve(symode.parse(text)).report.invariants[0]["drift"] < 1e-6
    sawtooth = symode.solve(symode.parse("y' = y; y(0) = 1; t in [0, 3]\nwhen y = 2: y = 1"))
    assert sawtooth.report.reference["error"] < 1e-6


def test_exact_is_reported_and_a_wrong_one_is_a_warning():
    right = symode.solve(symode.parse(HARMONIC + "exact: y = cos(w*t)"), reference=False).report
    assert right.exact_error < 1e-6
    assert not right.warnings
    wrong = symode.solve(symode.parse(HARMONIC + "exact: y = 2*cos(w*t)"), reference=False).report
    assert wrong.exact_error == pytest.approx(0.5, rel=1e-4)
    assert "exact solution" in wrong.warnings[0]


def test_data_without_unknowns_give_sse():
    t = np.array([0.0, 0.5, 1.0])
    solution = symode.solve(symode.parse(HARMONIC), data={"t": t, "y": np.cos(5 * t) + np.array([0.1, -0.2, 0.2])})
    assert solution.report.to_dict()["sse"] == pytest.approx(0.09, rel=1e-5)
    assert solution(1.0)[0] == pytest.approx(np.cos(5), abs=1e-6)


def test_the_reference_vetoes_a_wrong_curve(misled):
    misled("y' = y + 1e-3*t^8; y(0) = 1; t in [0, 1]")
    report = best_effort("y' = y; y(0) = 1; t in [0, 1]").report
    assert report.error_estimate <= 1e-6 < report.reference["error"]
    assert "differs" in report.message
    # The difference is about 1e-3 t^9 / 9, and passes 1e-6 exp(t) near t = 0.63.
    assert report.trusted == pytest.approx([0, 0.63], abs=0.02)


def test_the_reference_vetoes_a_stop_that_comes_too_soon(misled):
    misled("y' = 1; y(0) = 0; t in [0, 3]\nwhen y = 1: stop")
    assert "the reference solve at 2" in best_effort("y' = 1; y(0) = 0; t in [0, 3]\nwhen y = 2: stop").report.message


def test_a_reference_that_is_itself_at_fault_is_left_out(misled, monkeypatch):
    solves = reference_runner.reference_solves

    def inaccurate(*arguments):
        pair = next(found for found in solves(*arguments) if not found.is_lone)
        return [replace(pair, accuracy=1e-4, is_quick=False)]

    monkeypatch.setattr(reference_runner, "reference_solves", inaccurate)
    misled("y' = y + 1e-3*t^8; y(0) = 1; t in [0, 1]")
    report = symode.solve(symode.parse("y' = y; y(0) = 1; t in [0, 1]")).report
    assert "accurate only to 1.0e-04" in report.notes[0]
    assert report.reference is None


def test_a_failure_says_how_far_it_holds_and_writes_what_there_is(tmp_path):
    out, plot = tmp_path / "y.csv", tmp_path / "y.png"
    solution = best_effort(BLOW_UP, out=out, at=[0.5, 1.5], plot=plot)
    assert "can be trusted for t in [0, 0.9" in solution.report.message
    assert 0.5 < solution.report.trusted[1] <= solution.span[1] < 1.001
    np.testing.assert_allclose(np.loadtxt(out, delimiter=",", skiprows=1), [0.5, 2], rtol=1e-6)
    assert "left out" in solution.report.warnings[-1]
    assert plot.stat().st_size


def test_max_seconds_stops_with_what_there_is(tmp_path):
    paths = {"out": tmp_path / "y.csv", "plot": tmp_path / "y.svg", "save": tmp_path / "y.safetensors"}
    solution = best_effort(HARMONIC, max_seconds=1e-9, overrides={"t": "0..1000"}, **paths)
    assert "max_seconds" in solution.report.message
    assert symode.load(paths["save"]).span == solution.span


def test_ctrl_c_stops_with_what_there_is_and_a_second_aborts(monkeypatch):
    def pressing(times, function):
        def pressed(*arguments, **keywords):
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)
            return function(*arguments, **keywords)

        return pressed

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        monkeypatch.setattr(reference_runner, "reference_solves", pressing(1, reference_runner.reference_solves))
        assert best_effort(HARMONIC).report.trusted == [0, 2]
        monkeypatch.setattr(pipeline, "train", pressing(1, pipeline.train))
        assert "training was interrupted" in best_effort(HARMONIC).report.message
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        monkeypatch.setattr(pipeline, "train", pressing(1, pipeline.train))
        with pytest.raises(KeyboardInterrupt):
            symode.solve(symode.parse(HARMONIC))
    finally:
        signal.signal(signal.SIGINT, before)


def test_samples_become_data_and_the_history_is_kept():
    solution = best_effort(HARMONIC, network="mlp", optimizer="adam", steps=30, samples="0,0.3")
    (series,) = solution.curve.system.experiments[0].series
    np.testing.assert_allclose(series.values, np.cos(5 * series.times), atol=1e-5)
    assert any("samples of the reference" in note for note in solution.report.notes)
    assert len(solution.history["mse"]) == len(solution.history["step"]) > 1
    assert "loss" in [axes.get_ylabel() for axes in solution.plot().axes]


def test_a_family_answers_for_one_member_or_many(family):
    t, k = np.linspace(0, 1, 5), np.array([1.0, 1.3, 2.0])
    many = family(t, constants={"k": k, "a": 2})
    np.testing.assert_allclose(many, 2 * np.exp(-k[:, None, None] * t), atol=2e-4)
    np.testing.assert_allclose(family(t, constants={"k": 1.3, "a": 2}), many[1], rtol=1e-12)
    np.testing.assert_allclose(family.outputs(t, {"k": k, "a": 2})["rate"], k[:, None] * many[:, 0], rtol=1e-12)
    assert family.report.reference["error"] <= family.report.tol == 1e-4
    table = family.table(points=3, constants={"a": 2})
    assert list(table) == ["k", "a", "t", "y", "rate"]
    np.testing.assert_allclose(table.y, 2 * np.exp(-table.k * table.t), atol=2e-4)


@pytest.mark.parametrize(
    ("constants", "words"),
    [(None, "choose a member"), ({"k": 2.1, "a": 1}, "outside the range"), ({"k": [1, 2], "a": [1, 2, 3]}, "shapes")],
)
def test_a_family_does_not_guess_or_extrapolate(family, constants, words):
    with pytest.raises(symode.ProblemError, match=words):
        family(0.5, constants=constants)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(symode.ProblemError, match="no such GPU"):
        symode.solve(symode.parse(HARMONIC), device="cuda")


def test_a_solve_runs_on_one_thread_and_leaves_the_pools_as_they_were():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info()]

    problem, during = symode.parse("y' = -y; y(0) = 1; t in [0, 1]"), []
    symode.solve(problem)
    before = counts()
    symode.solve(problem, progress=lambda *_: during.append(counts()))
    assert set(during[0]) == {1}
    assert counts() == before


def test_samples_alone_can_teach_a_network_that_has_no_equation_in_its_loss():
    problem = symode.parse("y' = -y; y(0) = 1; t in [0, 1]")
    solution = symode.solve(problem, network="mlp", w_f=0, samples="0:1:21", tol=1e-3)
    assert solution(0.525)[0] == pytest.approx(np.exp(-0.525), abs=1e-3)
