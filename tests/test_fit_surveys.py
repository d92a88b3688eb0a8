"""Fits that are given only wide bounds, and what they rest on: batches with legs, closed forms, and hard valleys."""

import numpy as np
import pytest
import torch
from scipy import optimize

import symode
from symode.compiler.pipeline import analyse
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.descent.together import iterates_at
from symode.training.fit.descent.valley import finished
from symode.training.fit.problem import FitProblem
from symode.training.fit.search.closed_form import scalings_of, with_best_noise, with_best_scalings
from symode.training.outcome import Budget

TIMES = np.linspace(0.5, 12, 24)
DECAY = """
x' = -k*x; x(0) = 1; t in [0, 12]
y = scale*x + offset
noise: y ~ normal(2*sigma)
fit: k in [1e-5, 1e5], scale in [1e-5, 1e5], offset in [1e-5, 1e5], sigma in [1e-5, 1e5]
"""


@pytest.fixture
def trials():
    with torch.inference_mode(), np.errstate(all="ignore"):
        yield


def posed(text, tmp_path, by="", **columns):
    file = tmp_path / "data.csv"
    np.savetxt(file, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns), comments="")
    (tmp_path / "fit.txt").write_text(f"{text}\ndata: data.csv {by}")
    return FitProblem.of(analyse(symode.read(tmp_path / "fit.txt").system), Budget(), 1e-6, "constant")


def decay_data():
    return 300 * np.exp(-0.4 * TIMES) + 20 + np.random.default_rng(0).normal(size=len(TIMES))


def test_bounds_of_ten_decades_lead_to_the_maximum_of_the_likelihood():
    observed = decay_data()
    report = symode.solve(symode.parse(DECAY), data={"t": TIMES, "y": observed}, reference=False).report
    best = optimize.least_squares(lambda u: u[1] * np.exp(-u[0] * TIMES) + u[2] - observed, [0.4, 300, 20])
    found = [entry["value"] for entry in report.parameters.values()]
    assert found == pytest.approx([*best.x, np.sqrt(np.mean(best.fun**2)) / 2], rel=1e-3)


def test_scalings_and_noise_have_closed_forms(tmp_path, trials):
    observed = decay_data()
    problem = posed(DECAY, tmp_path, t=TIMES, y=observed)
    batch = Batch.of(problem)
    scalings = scalings_of(batch)
    assert scalings.tolist() == [False, True, True, False]

    (poor,) = iterates_at(batch, problem, np.array([[0.4, 1e-3, 1e4, 1e3]]))
    scaled = with_best_scalings(problem, poor.unknowns, scalings, poor.predictions, poor.jacobian)
    line, (squares,), *_ = np.polyfit(np.exp(-0.4 * TIMES), observed, 1, full=True)
    assert scaled[1:3] == pytest.approx(line, rel=1e-5)
    (concentrated,) = iterates_at(batch, problem.concentrated, scaled[None])
    assert with_best_noise(concentrated)[3] == pytest.approx(np.sqrt(squares / len(TIMES)) / 2, rel=1e-4)


def test_a_batch_follows_switches_and_jumps_at_fixed_times(tmp_path, trials):
    text = """
    x' = r*Heaviside(T - t) - k*x^2; x(0) = 1; t in [0, 12]; r = 1
    at t = 3: x = x*k + D, r = 2
    at t = T/2: x = x + 1
    fit: k, D
    """
    problem = posed(text, tmp_path, "by T", t=np.tile(TIMES, 2), T=np.repeat([4, 6], 24), x=np.ones(48))
    batch = Batch.of(problem)
    assert [leg.start for leg in batch.legs] == pytest.approx([0, 2, 3, 4, 6])
    candidates = np.array([[0.3, 2.0], [4.0, 0.1]])
    for unknowns, iterate in zip(candidates, iterates_at(batch, problem, candidates), strict=True):
        single = SingleShooting(problem, unknowns).iterate
        assert iterate.predictions == pytest.approx(single.predictions, abs=1e-4)
        assert iterate.jacobian == pytest.approx(single.jacobian, abs=1e-3)


@pytest.mark.parametrize(
    "equations",
    [
        "x' = Heaviside(t - k) - x",
        "x' = k*abs(x - 2)",
        "x' = -x\nat t = k: x = 1",
        "x' = -k*x\nwhen x < 0.5: x = 1",
        "x' = Heaviside(t - c) - x; c = 1\nat t = 2: c = 5*k",
    ],
)
def test_there_is_no_batch_where_an_unknown_can_move_an_edge(equations, tmp_path, trials):
    problem = posed(f"{equations}\nx(0) = 1; t in [0, 12]; fit: k = 1", tmp_path, t=TIMES, x=np.ones(24))
    assert Batch.of(problem) is None


def test_a_fold_does_not_hold_back_an_unknown_that_is_far_from_its_optimum(tmp_path, trials):
    """The data want a negative (a - 1)², so that Gauss-Newton sees no curvature along a at the optimum."""
    text = "x' = -x; x(0) = 1; t in [0, 12]; y = x + (a - 1)^2; z = x/b; fit: a, b in [1, 1e4]"
    ones = np.ones(24)
    problem = posed(text, tmp_path, t=TIMES, y=np.exp(-TIMES) - 1, y_sd=ones, z=np.exp(-TIMES) / 1e3, z_sd=ones / 300)
    optimum = SingleShooting(problem, np.array([1.5, 100.0])).run(max_work=60)
    assert optimum.unknowns == pytest.approx([1, 1e3], rel=0.05)


def test_a_narrow_curved_valley_is_followed_to_its_end(tmp_path, trials):
    """Unless a² + b² is 1 to many digits, a mode of the size exp(t) swamps the data."""
    text = "x' = x - a^2 - b^2; x(0) = 1; t in [0, 12]; y = a*x; fit: a, b"
    ones = np.ones(24)
    problem = posed(text, tmp_path, t=TIMES, x=ones, x_sd=ones, y=0.28 * ones, y_sd=ones)
    optimum = finished(SingleShooting(problem, np.array([0.8, 0.6])))
    assert optimum.unknowns == pytest.approx([0.28, 0.96], rel=0.02)


def test_replicates_of_one_measurement_have_no_variation_to_explain():
    text = "x' = k - x; x(0) = 0; t in [0, 5]; fit: k = 1"
    data = {"t": np.full(30, 5.0), "x": 3 + 0.1 * np.random.default_rng(0).normal(size=30)}
    report = symode.solve(symode.parse(text), data=data, reference=False).report
    assert not report.warnings


def test_an_optimum_that_too_few_starts_agree_on_gets_a_warning():
    def warnings(**options):
        data = {"t": TIMES, "y": decay_data()}
        return " ".join(symode.solve(symode.parse(DECAY), data=data, reference=False, **options).report.warnings)

    assert "starts agreed" in warnings(starts=2)
    assert "starts agreed" not in warnings()
