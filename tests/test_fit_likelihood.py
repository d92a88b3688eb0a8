"""Noise models, priors and constraints, against the maxima of likelihoods that `scipy.stats` gives on closed forms."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

import symode

DECAY = "y' = -k*y; t in [0, 10]; fit: k = 1, y(0) = 20"
TIMES = np.linspace(0, 10, 31)
CLEAN = 50 * np.exp(-0.3 * TIMES)


def fit(text, observed, **options):
    data = {"t": TIMES, **(observed if isinstance(observed, dict) else {"y": observed})}
    return symode.solve(symode.parse(text), data=data, **{"reference": False, **options})


def column(report, field="value"):
    return np.array([entry[field] for entry in report.parameters.values()], float)


def decay(x):
    return x[1] * np.exp(-x[0] * TIMES)


def maximum(log_density, start):
    """Maximise over positive arguments. Return them, and minus the maximum."""
    found = np.log(start)
    for _ in range(2):
        best = optimize.minimize(
            lambda u: -log_density(np.exp(u)), found, method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-6}
        )
        found = best.x
    return np.exp(found), best.fun


# By statement: the distribution for given means and a scale, and the true scale.
NOISE = {
    "normal": (lambda mean, scale: stats.norm(mean, scale), 2.0),
    "lognormal": (lambda mean, scale: stats.lognorm(scale, scale=mean), 0.2),
    "laplace": (lambda mean, scale: stats.laplace(mean, scale), 2.0),
    "log_laplace": (lambda mean, scale: stats.loglaplace(1 / scale, scale=mean), 0.2),
    "poisson": (lambda mean, scale: stats.poisson(mean), 1.0),
    "negative_binomial": (lambda mean, scale: stats.nbinom(1 / scale, 1 / (1 + scale * mean)), 0.2),
}


def log_density(distribution, values):
    return distribution.logpmf(values) if hasattr(distribution.dist, "pmf") else distribution.logpdf(values)


@pytest.mark.parametrize("name", NOISE)
@pytest.mark.parametrize("censored", [False, True])
def test_the_fit_is_the_maximum_of_the_likelihood(name, censored):
    family, scale = NOISE[name]
    observed = family(CLEAN, scale).rvs(random_state=1)
    below = censored & (observed < 6)
    above = censored & (observed > 40)
    cells = np.where(below, "<6", np.where(above, "> 40", [f"{value:.17g}" for value in observed]))
    report = fit(f"{DECAY}; noise: y ~ {name}", cells).report

    def likelihood(x):
        noise = family(decay(x), x[2])
        exact = log_density(noise, observed)
        return np.where(below, noise.logcdf(6 - 1e-9), np.where(above, noise.logsf(40), exact)).sum()

    best, nll = maximum(likelihood, [*column(report), scale])
    count = 2 + (name != "poisson")
    assert column(report) == pytest.approx(best[:2], rel=1e-3)
    assert report.details["nll"] == pytest.approx(nll, abs=1e-3)
    assert report.details["aic"] == pytest.approx(2 * nll + 2 * count, abs=2e-3)
    assert report.details["bic"] == pytest.approx(2 * nll + np.log(31) * count, abs=2e-3)


def test_counts_have_the_standard_errors_of_poisson_regression():
    report = fit(f"{DECAY}; noise: y ~ poisson", stats.poisson(CLEAN).rvs(random_state=0)).report
    k, first = column(report)
    design = np.column_stack([-TIMES, np.full(31, 1 / first)])
    information = design.T @ (decay([k, first])[:, None] * design)
    assert column(report, "stderr") == pytest.approx(np.sqrt(np.linalg.inv(information).diagonal()), rel=1e-4)


@pytest.mark.parametrize(
    ("statements", "options", "scale", "start"),
    [
        ("noise: y ~ normal(a + b*y); fit: a in [0, inf], b in [0, inf]", {}, lambda y, x: x[2] + x[3] * y, [1, 0.1]),
        ("y_sd = sqrt(y)", {}, lambda y, x: np.sqrt(y), []),
        ("y_sd = 2", {"noise": "relative"}, lambda y, x: 2, []),
        ("fit: y_sd", {}, lambda y, x: x[2], [2]),
        ("", {"noise": "relative"}, lambda y, x: x[2] * y, [0.2]),
    ],
)
def test_a_scale_may_follow_the_curve_and_hold_unknowns(statements, options, scale, start):
    observed = stats.norm(CLEAN, 0.5 + 0.1 * CLEAN).rvs(random_state=2)
    report = fit(f"{DECAY}; {statements}", observed, **options).report
    best, nll = maximum(lambda x: stats.norm.logpdf(observed, decay(x), scale(decay(x), x)).sum(), [0.3, 50, *start])
    assert column(report) == pytest.approx(best[: len(report.parameters)], rel=2e-3)
    assert report.details["nll"] == pytest.approx(nll, abs=1e-3)
    assert not report.notes


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ("k ~ normal(0.2, 0.01)", lambda x: stats.norm.logpdf(x[0], 0.2, 0.01)),
        ("y(0) ~ lognormal(log(30), 0.1)", lambda x: stats.lognorm.logpdf(x[1], 0.1, scale=30)),
        ("k ~ laplace(0.29, 0.001)", lambda x: stats.laplace.logpdf(x[0], 0.29, 0.001)),
        ("k ~ uniform(0.4, 2)", lambda x: 1e4 * min(x[0] - 0.4, 0)),
    ],
)
def test_with_a_prior_the_fit_is_the_mode_of_the_posterior(prior, density):
    observed = stats.norm(CLEAN, 5).rvs(random_state=3)
    report = fit(f"{DECAY}; prior: {prior}", {"y": observed, "y_sd": np.full(31, 5.0)}).report
    best, _ = maximum(lambda x: stats.norm.logpdf(observed, decay(x), 5).sum() + density(x), [0.41, 50])
    assert column(report) == pytest.approx(best, rel=1e-3)
    assert report.details["nll"] == pytest.approx(-stats.norm.logpdf(observed, decay(column(report)), 5).sum())


def test_data_without_unknowns_have_a_likelihood():
    observed = stats.poisson(CLEAN).rvs(random_state=0)
    report = fit("y' = -0.3*y; y(0) = 50; t in [0, 10]; noise: y ~ poisson", observed).report
    assert report.details["nll"] == pytest.approx(-stats.poisson.logpmf(observed, CLEAN).sum())


@pytest.mark.parametrize(
    ("condition", "first"),
    [
        ("y(4) = 12", lambda k: 12 * np.exp(4 * k)),
        ("integrate(y, (t, 0, 10)) = 200", lambda k: 200 * k / (1 - np.exp(-10 * k))),
    ],
)
def test_a_surplus_condition_constrains_the_fit(condition, first):
    observed = stats.norm(CLEAN, 1).rvs(random_state=4)
    report = fit(f"{DECAY}; {condition}", observed).report
    best = optimize.least_squares(lambda x: decay([x[0], first(x[0])]) - observed, [0.3], xtol=1e-12)
    assert column(report) == pytest.approx([best.x[0], first(best.x[0])], rel=1e-4)
    assert report.details["degrees_of_freedom"] == pytest.approx(30, abs=0.01)
    assert column(report, "stderr")[0] == pytest.approx(np.sqrt(report.sse / 30) / np.linalg.norm(best.jac), rel=0.01)


def test_a_condition_that_no_unknown_can_meet_fails():
    with pytest.raises(symode.NotConverged, match="misses the condition"):
        fit(f"{DECAY}; z' = 1; z(0) = 0; z(1) = 2", CLEAN)


def test_intervals_stay_inside_the_bounds():
    report = fit(
        "y' = b; t in [0, 10]; fit: y(0), b in [0, inf]", 1 + 0.002 * TIMES + 0.1 * (-1) ** np.arange(31)
    ).report
    assert report.parameters["b"]["ci95"][0] == 0 < report.parameters["b"]["value"]


def test_noise_and_priors_from_sympy_are_saved(tmp_path):
    t, k, a = sp.symbols("t k a")
    y = sp.Function("y")
    cells = ["<5" if value < 5 else f"{value:.4f}" for value in stats.norm(CLEAN, 0.1 * CLEAN).rvs(random_state=5)]
    problem = symode.Problem(
        y(t).diff(t) + k * y(t),
        span=(t, 0, 10),
        fit={k: 1, y(0): 20, a: None},
        noise={y(t): ("normal", a * y(t))},
        prior={k: "normal(0.2, 0.05)"},
        data={"t": TIMES, "y": cells},
    )
    solution = symode.solve(problem, reference=False, save=tmp_path / "fit.safetensors", plot=tmp_path / "fit.svg")
    text = fit(f"{DECAY}, a; noise: y ~ normal(a*y); prior: k ~ normal(0.2, 0.05)", cells)
    loaded = symode.load(tmp_path / "fit.safetensors")
    assert column(solution.report) == pytest.approx(column(text.report))
    assert column(symode.solve(loaded.problem, reference=False).report) == pytest.approx(column(text.report))
    assert repr(loaded) == repr(solution)


@pytest.mark.parametrize(
    ("statements", "observed", "words"),
    [
        ("noise: y ~ lognormel", CLEAN, "Did you mean 'lognormal'"),
        ("noise: k ~ normal", CLEAN, "belongs to a variable"),
        ("noise: y = normal", CLEAN, "noise: C ~ lognormal"),
        ("noise: y ~ normal(y, 1)", CLEAN, "one argument"),
        ("noise: y ~ normal(s)", CLEAN, "'s' is not defined"),
        ("noise: y ~ normal(-1)", CLEAN, "must be positive"),
        ("noise: y ~ normal, y ~ laplace", CLEAN, "stated twice"),
        ("noise: y ~ poisson", CLEAN, "must be a count"),
        ("noise: y ~ lognormal", CLEAN - 10, "must be positive"),
        ("y_sd = 1", {"y": CLEAN, "y_sd": CLEAN}, "Keep one"),
        ("y_sd = 1; noise: y ~ normal(2)", CLEAN, "Keep one"),
        ("", ["<"] * 31, "needs its limit"),
        ("prior: y ~ normal(0, 1)", CLEAN, "only an unknown"),
        ("prior: k ~ normal(1)", CLEAN, r"normal\(centre, scale\)"),
        ("prior: k ~ uniform(2, 3)", CLEAN, "rules out the start"),
    ],
)
def test_statements_that_cannot_hold_are_refused(statements, observed, words):
    with pytest.raises(symode.ProblemError, match=words):
        fit(f"{DECAY}; {statements}", observed)


def test_an_impossible_observation_is_named():
    with pytest.raises(symode.NotConverged, match="y = 50 at t = 0 impossible"):
        fit("y' = k; y(0) = 0; t in [0, 10]; fit: k; noise: y ~ lognormal", CLEAN, starts=1)
