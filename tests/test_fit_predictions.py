"""After a fit: predictions with their bands, the posterior, and formulas for learned terms."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from click.testing import CliRunner
from scipy import stats

import symode
from symode.cli.commands import commands

TIMES = np.linspace(0.5, 10, 20)
DECAY = "A' = -k*A; C = A/V; A(0) = dose; dose = 100; t in [0, 10]; fit: k = 1, V = 10"


def noisy(values, level, seed=0):
    return values + level * np.random.default_rng(seed).normal(size=np.shape(values))


def solve(text, data, **options):
    return symode.solve(symode.parse(text), data=data, **{"reference": False, **options})


@pytest.fixture(scope="module")
def fit():
    return solve(DECAY, {"t": TIMES, "C": noisy(5 * np.exp(-0.3 * TIMES), 0.1)})


def expected(fit, dose, times):
    """The closed form at the fitted values, and its standard errors by the delta method."""
    k, volume = (fit.report.parameters[name] for name in ("k", "V"))
    values = dose / volume["value"] * np.exp(-k["value"] * times)
    by_k = -times * values * k["stderr"]
    by_volume = -values / volume["value"] * volume["stderr"]
    correlation = fit.report.details["correlation"]["k"]["V"]
    return values, np.sqrt(by_k**2 + by_volume**2 + 2 * correlation * by_k * by_volume)


def test_a_prediction_refits_nothing_and_has_standard_errors(fit):
    times = np.array([0.0, 7, 30])
    values, errors = expected(fit, 250, times)
    prediction = fit.predict({"dose": 250, "t": "0..30"})
    assert prediction.report.reference["error"] < 1e-6
    assert prediction.outputs(times)["C"] == pytest.approx(values, abs=1e-5)
    assert prediction.stderr(times, of="C") == pytest.approx(errors, rel=1e-3)
    assert prediction.stderr(times, of="2*C") == pytest.approx(2 * errors, rel=1e-3)
    table = prediction.table(times, bands=True)
    assert (table.C_high - table.C).to_numpy() == pytest.approx(stats.t.ppf(0.975, 18) * errors, rel=1e-3)
    with pytest.raises(symode.ProblemError, match="prediction"):
        symode.solve(prediction.problem)


def test_an_unknown_that_is_overridden_is_certain(fit):
    volume = fit.report.parameters["V"]
    assert fit.predict({"k": 0}).stderr(5.0, of="C") == pytest.approx(100 * volume["stderr"] / volume["value"] ** 2)
    assert fit.predict({"k": 0, "V": 4}).outputs(5.0)["C"] == pytest.approx(25)


def test_a_saved_fit_shows_its_summary_and_predicts(fit, tmp_path):
    model, predicted, out, plot, corner = (tmp_path / name for name in ("m", "p", "o.csv", "p.svg", "c.svg"))
    fit.save(model)

    def run(*arguments):
        result = CliRunner().invoke(commands, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    assert run("show", model, "--corner", corner).strip() == repr(fit)
    assert corner.exists()
    run(
        "predict",
        model,
        "--set",
        "dose=50",
        "--at",
        "2,4",
        "--bands",
        "--out",
        out,
        "--save",
        predicted,
        "--plot",
        plot,
    )
    values, errors = expected(fit, 50, np.array([2.0, 4.0]))
    assert pytest.approx(np.array([values, errors]), rel=1e-3) == pd.read_csv(out)[["C", "C_stderr"]].to_numpy().T
    assert symode.load(predicted).stderr([2, 4], of="C") == pytest.approx(errors, rel=1e-3)


def test_a_prediction_for_one_subject_has_its_own_values(tmp_path):
    rates = np.repeat([0.2, 0.4], 20)
    times = np.tile(TIMES, 2)
    levels = noisy(np.repeat([5, 10], 20) * np.exp(-rates * times), 0.05)
    data = pd.DataFrame({"ID": np.repeat(["a", "b"], 20), "dose": np.repeat([100, 200], 20), "t": times, "C": levels})
    data.to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "f.txt").write_text(DECAY.replace("k = 1", "k = 1 per ID") + "\ndata: d.csv by ID, dose")
    fit = symode.solve(tmp_path / "f.txt", reference=False)
    k, volume = (fit.report.parameters[name]["value"] for name in ("k[b]", "V"))
    assert fit.predict({"ID": "b", "dose": 7}).outputs(3.0)["C"] == pytest.approx(7 / volume * np.exp(-3 * k))
    assert list(fit.predict({"dose": 7}).table(at=[3]).ID) == ["a", "b"]
    with pytest.raises(symode.ProblemError, match="no experiment has ID = c"):
        fit.predict({"ID": "c"})


def test_only_a_fit_predicts():
    with pytest.raises(symode.ProblemError, match="only a solution that was fitted"):
        symode.solve(symode.parse("y' = -y; y(0) = 1; t in [0, 1]")).predict({})


def test_the_posterior_of_a_straight_line_is_students_t(tmp_path):
    times = TIMES[::2]
    observed = noisy(1 + 0.5 * times, 0.3)
    solution = solve("y' = b; t in [0, 10]; fit: y(0), b", {"t": times, "y": observed}, posterior=True)
    line = stats.linregress(times, observed)
    exact = stats.t(8, line.slope, line.stderr)
    found = solution.report.posterior["b"]
    assert found["ess"] > 2000
    assert found["mean"] == pytest.approx(exact.mean(), abs=0.08 * exact.std())
    assert found["ci95"] == pytest.approx(exact.interval(0.95), abs=0.2 * exact.std())
    assert list(solution.posterior.columns) == ["y(0)", "b", "noise(y)"]
    solution.save(tmp_path / "fit")
    assert symode.load(tmp_path / "fit").posterior.equals(solution.posterior)
    assert sum(axes.get_visible() for axes in solution.corner().get_axes()) == 6


def test_the_posterior_of_a_rate_of_counts_is_a_gamma_distribution():
    data = {"t": [1, 2, 3], "y": [0, 2, 0]}
    found = solve("y' = 0; t in [0, 3]; fit: y(0) in [0, inf]; noise: y ~ poisson", data, posterior=True).posterior
    assert stats.kstest(found["y(0)"], stats.gamma(3, scale=1 / 3).cdf).statistic < 0.04


def test_the_posterior_weighs_its_modes_by_their_mass():
    """The data fix a^2 alone, and the prior makes the positive root e times as probable as the negative one."""
    data = {"t": TIMES, "y": TIMES, "y_sd": np.full(20, 0.5)}
    text = "y' = a^2; y(0) = 0; t in [0, 10]; fit: a in [-2, 2]; prior: a ~ normal(0.5, 1)"
    solution = solve(text, data, posterior=True, starts=12)
    assert (solution.posterior.a > 0).mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.04)
    assert "several modes" in solution.report.warnings[-1]


@pytest.mark.parametrize(
    ("text", "words"),
    [("y' = -a*b*y; y(0) = 5; fit: a, b", "nothing confines a, b"), ("y = 5*(1 - x); x' = a*(1 - x); x(0) = 0", "")],
)
def test_a_posterior_that_is_improper_is_not_converged(text, words):
    """In the second, any large rate fits these data nearly as well as the best, so the chains drift off."""
    data = {"t": [1, 2, 3], "y": [1, 0, 0.1], "y_sd": [0.5] * 3}
    text += "" if words else "; fit: a in [0, inf]"
    with pytest.raises(symode.NotConverged, match=words or "nothing confines a") as failure:
        solve(f"{text}; t in [0, 3]", data, posterior=True)
    assert failure.value.solution.report.cause == "no_posterior"


@pytest.fixture(scope="module")
def logistic():
    data = {"t": TIMES, "y": noisy(10 / (1 + 19 * np.exp(-TIMES)), 0.1)}
    return solve("y' = f(y); y(0) = 0.5; t in [0, 10]; fit: f(y)", data, formula=True)


def test_a_formula_has_the_right_terms_and_refitted_constants(logistic):
    formula = logistic.terms["f"].formula()
    coefficients = {str(term): float(value) for term, value in sp.expand(formula).as_coefficients_dict().items()}
    series = logistic.problem.system.experiments[0].series[0]
    plain = solve("y' = a*y + b*y^2; y(0) = 0.5; t in [0, 10]; fit: a, b", {"t": TIMES, "y": series.values}).report
    assert coefficients == pytest.approx(
        {"y": plain.parameters["a"]["value"], "y**2": plain.parameters["b"]["value"]}, 1e-4
    )
    assert str(formula.evalf(6)) in repr(logistic)


def test_a_prediction_warns_where_it_leaves_the_range_of_a_learned_term(logistic):
    assert not logistic.predict({"y(0)": 2}).report.warnings
    assert "where the data say nothing" in logistic.predict({"y(0)": 11, "t": "0..0.1"}).report.warnings[0]


def test_it_is_said_when_no_formula_fits():
    times = np.linspace(0, 10, 150)
    observed = noisy(np.tanh(1.5 * (times - 3)) - 0.6 * np.tanh(2 * (times - 7)), 0.002)
    solution = solve("y' = f(t); t in [0, 10]; fit: f(t), y(0)", {"t": times, "y": observed}, starts=1)
    with pytest.raises(symode.ProblemError, match="no formula for f"):
        solution.terms["f"].formula()
