"""Integral terms and Caputo derivatives, against closed forms."""

from dataclasses import replace

import mpmath
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import special

import symode
from symode.api import kernel_error, task
from symode.compiler.passes.memory import prony
from symode.compiler.passes.memory.modes import SINCE
from symode.compiler.passes.memory.power_law import PowerLaw
from symode.compiler.pipeline import analyse
from symode.training.collocation.banded import block_jacobian
from symode.training.collocation.bordered import Border
from symode.training.collocation.scheme import scheme_for

TOL = 1e-6
VOLTERRA = "y' + y = integrate(exp(-k*(t - s))*y(s), (s, 0, t)); y(0) = 1; t in [0, 3]"


def solved(text, **options):
    return symode.solve(symode.parse(text), **{"reference": False, **options})


def mittag_leffler(order, z):
    return np.array([float(sum(mpmath.mpf(x) ** k * mpmath.rgamma(order * k + 1) for k in range(80))) for x in z])


def true_error(solution, truth):
    start, end = solution.span
    times = start + (end - start) * np.append(np.linspace(0, 1, 21), np.logspace(-30, -2, 15))
    values = truth(times)
    return np.abs(solution(times)[0] - values).max() / np.abs(values).max()


CLOSED_FORMS = {
    "exponential": (f"{VOLTERRA}; k = 1", lambda t: np.exp(-t) * np.cosh(t)),
    "no overflow": (
        "y = 1 - integrate(exp(s - t)*y(s), (s, 0, t)); t in [0, 5000]",
        lambda t: (1 + np.exp(-2 * t)) / 2,
    ),
    "polynomial": ("y = t - integrate(s*y(t - s), (s, 0, t)); t in [0, 20]", np.sin),
    "pair": ("u = 1 - integrate(v(s), (s, 0, t)); v = integrate(u(s), (s, 0, t)); t in [0, 9]", np.cos),
    "double": ("z = integrate(y(s), (s, 0, t)); 0 = y - 1 + integrate(z(s), (s, 0, t)); t in [0, 9]", np.cos),
    "from inside": ("y = 1 + integrate(y(s), (s, 0, t)); t in [-1, 1]", np.exp),
    "looking ahead": ("y = 1 + integrate(y(s), (s, t, 1)); t in [0, 1]", lambda t: np.exp(1 - t)),
    "first kind": ("sin(t) = integrate(besselj(0, t - s)*y(s), (s, 0, t)); t in [0, 20]", special.j0),
    "fredholm": ("y = 3*t/4 + integrate(t*s*y(s)^2, (s, 0, 1)); t in [0, 1]", lambda t: t),
    "interpolated": (
        "y = exp(t) + (1 - exp(t + 1))/(2*t + 2) + integrate(exp(t*s)*y(s), (s, 0, 1))/2; t in [0, 1]",
        np.exp,
    ),
    "green": (
        "y = sin(pi*t)*(1 - 1/pi^2) + integrate((Min(t, s) - t*s)*y(s), (s, 0, 1)); t in [0, 1]",
        lambda t: np.sin(np.pi * t),
    ),
    "sliding": (
        "y' = -pi^2/2*integrate(y(s), (s, t - 1, t)); history: y = cos(pi*t); t in [0, 4]",
        lambda t: np.cos(np.pi * t),
    ),
    "all the past": ("y' = 2*integrate(exp(s - t)*y(s), (s, -inf, t)); history: y = exp(t); t in [0, 3]", np.exp),
    "logarithmic": (
        "y' = integrate(log(t - s)*y(s), (s, 0, t)) - t*log(t + 1e-300) + t; y(0) = 1; t in [0, 1]",
        np.ones_like,
    ),
    "late start": ("caputo(y, 0.5) = -y; y(5) = 1; t in [5, 7]", lambda t: special.erfcx(np.sqrt(t - 5))),
    "oscillator": ("caputo(y, 1.5) = -y; y(0) = 1; y'(0) = 0; t in [0, 3]", lambda t: mittag_leffler(1.5, -(t**1.5))),
    "constant source": ("caputo(y, 0.9) = 1; y(0) = 1; t in [0, 1]", lambda t: 1 + t**0.9 / special.gamma(1.9)),
    "whole order": ("caputo(y, 1) = -y; y(0) = 1; t in [0, 3]", lambda t: np.exp(-t)),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_a_closed_form_is_met_within_the_estimate(name):
    text, truth = CLOSED_FORMS[name]
    solution = solved(text)
    assert true_error(solution, truth) <= solution.report.error_estimate + 1e-12 <= TOL


def test_abels_equation_of_the_first_kind_starts_from_its_limit():
    solution = solved(
        "f(t) = sqrt(t)*(2 + 4*t/3); f(t) = integrate(y(s)/sqrt(t - s), (s, 0, t)); t in [0, 1]", tol=1e-3
    )
    assert true_error(solution, lambda t: 1 + t) < 1e-3


def test_sympy_objects_state_both_and_a_saved_model_keeps_its_kernels(tmp_path, monkeypatch):
    t, s = sp.symbols("t s")
    y = sp.Function("y")
    memory = sp.Integral(y(s) / (1 + t - s), (s, 0, t))
    equation = sp.Eq(sp.Function("caputo")(y(t), 0.9) + memory, t**0.1 / sp.gamma(1.1) + (1 + t) * sp.log(1 + t) - t)
    solution = symode.solve(symode.Problem([equation], conditions={y(0): 0}, span=(t, 0, 2)), reference=False, tol=1e-4)
    assert true_error(solution, lambda t: t) < 1e-4

    solution.save(tmp_path / "model")
    monkeypatch.delattr(prony, "Kernel")
    loaded = symode.load(tmp_path / "model")
    assert loaded.evaluate(memory, [2.0]) == pytest.approx(3 * np.log(3) - 2, rel=1e-4)
    with pytest.raises(symode.ProblemError, match="has to be solved with the problem"):
        loaded.evaluate("caputo(y, 0.5)", [2.0])


def test_kernels_that_are_too_coarse_are_refined_or_else_refused(monkeypatch):
    text, truth = CLOSED_FORMS["oscillator"]
    monkeypatch.setattr(task, "_KERNEL_SHARE", 1.0)
    assert true_error(solved(text), truth) < TOL
    monkeypatch.setattr(kernel_error, "_MOST_REFINEMENTS", 0)
    with pytest.raises(symode.NotConverged, match="cannot be approximated well enough") as caught:
        solved(text)
    assert true_error(caught.value.solution, truth) > TOL


def test_quadrature_catches_a_fault_of_the_pass_that_the_reference_shares(monkeypatch):
    text = "y' = -integrate(y(s)/(1 + (t - s)^2), (s, 0, t)); y(0) = 1; t in [0, 5]"
    assert "Quadrature of the terms as stated" in solved(text, reference=True).report.notes[0]
    right = prony.expansion_of
    monkeypatch.setattr(prony, "expansion_of", lambda table, length: right(table * [1, 1, 1.01, 1.01], length))
    with pytest.raises(symode.NotConverged, match="from its quadrature"):
        solved(text + "\n", reference=True)


def test_the_rate_of_a_kernel_and_the_length_of_a_window_are_fitted():
    times = np.linspace(0.1, 1, 12)
    rate = solved(f"fit: k\n{VOLTERRA}", data=pd.DataFrame({"t": times, "y": np.exp(-times) * np.cosh(times)}))
    assert rate.report.parameters["k"]["value"] == pytest.approx(1)
    window = "fit: T = 0.8\ny' = -integrate(y(s), (s, t - T, t)); history: y = 1; t in [0, 1]"
    length = solved(window, data=pd.DataFrame({"t": times, "y": 1 - np.sin(times)}))
    assert length.report.parameters["T"]["value"] == pytest.approx(1)


def test_a_fractional_order_is_fitted():
    times = np.linspace(0.2, 2, 10)
    data = pd.DataFrame({"t": times, "y": mittag_leffler(1.6, -(times**1.6)) + 1e-4 * (-1) ** np.arange(10)})
    solution = solved("fit: a\ncaputo(y, a) = -y; y(0) = 1; y'(0) = 0; t in [0, 2]", data=data, tol=1e-4)
    assert solution.report.parameters["a"]["value"] == pytest.approx(1.6, abs=1e-3)


def test_a_family_varies_the_rate_of_a_kernel():
    family = solved(f"vary: k in [0.5, 2]\n{VOLTERRA}")
    assert family([3.0], constants={"k": 1}) == pytest.approx(np.exp(-3) * np.cosh(3), abs=1e-4)


@pytest.mark.parametrize("exponent", [0.1, 0.5, 0.97])
def test_the_power_law_has_the_right_laplace_transform(exponent):
    expansion = PowerLaw(1.0, 1e-9, 0.5).expansion(sp.Float(exponent), sp.S.Zero, impulse=True)
    for s in (30, 1e3j + 30, 1e6):
        found = complex(
            expansion.impulse + sum(weight / (mode.decay + s) for mode, weight in expansion.weights.items())
        )
        assert found == pytest.approx(special.gamma(1 - exponent) * s ** (exponent - 1), rel=1e-7 * abs(s) ** 0.5)


@pytest.mark.parametrize("smoothing", [0.5, 1.5, 3.5])
@pytest.mark.parametrize("aim", [1e-6, 1e-12])
def test_the_power_laws_error_falls_with_its_aim(aim, smoothing):
    """The estimate rests on this: kernels with a coarser aim must be worse."""
    expansion = PowerLaw(1.0, aim, smoothing).expansion(sp.Float(0.5), sp.S.Zero, impulse=True)
    rates, weights = np.array([(mode.decay + 1e-30, weight) for mode, weight in expansion.weights.items()], float).T
    times = np.logspace(-12, 0, 200)
    integrals = float(expansion.impulse) - np.expm1(-np.outer(times, rates)) @ (weights / rates)
    assert (np.abs(integrals / (2 * np.sqrt(times)) - 1) * times**smoothing).max() < 5 * aim


def test_a_narrow_peak_in_a_kernel_is_not_fitted_away():
    kernel = 1 / (1 + SINCE) + 1e5 * sp.exp(-1e12 * (SINCE - 0.3712) ** 2)
    assert prony.Kernel(kernel, 3.0, 1e-8).fit(stable=False).error > 0.01


def test_the_bordered_solve_is_the_sparse_one():
    system = symode.parse("y' = -integrate(y(s)^2*exp(-(t - s)^2), (s, 0, t)); y(0) = 1; t in [0, 30]").system
    model = analyse(replace(system, kernels=replace(system.kernels, aim=1e-11)))
    scheme = scheme_for(model, 12, True)
    jacobian = block_jacobian(scheme)
    random = np.random.default_rng(0)
    entries = scheme.lowered.equations.linearise_sparse(random.uniform(1, 2, (12, model.layout.size)))[1]
    right = random.normal(size=scheme.n_rates)
    assert isinstance(jacobian._structure, Border)
    bordered = jacobian.factorise(entries, 0.3, np.ones(scheme.n_variables))(right)
    jacobian._structure = None
    assert bordered == pytest.approx(jacobian.factorise(entries, 0.3, np.ones(scheme.n_variables))(right), rel=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("caputo(y, 2.5) = -y; y(0) = 1", "between 0 and 2"),
        ("caputo(y, 0.03) = -y; y(0) = 1", "too near zero"),
        ("caputo(y, 1e-300) = -y; y(0) = 1", "too near zero"),
        ("caputo(y, 1j) = -y; y(0) = 1", "must be real"),
        ("caputo(y, t) = -y; y(0) = 1", "constant in time"),
        ("caputo(y, 1.2) = -y; y(0) = 1", "need 2, and 1 is given. Give y'(0)"),
        ("caputo(y, a) = -y; y(0) = 1; vary: a in [0.5, 1.5]", "must stay in"),
        ("caputo(y, 0.5) = -y; y(0) = 1; at t = 0.5: y = 2", "cannot make y jump"),
        ("caputo(y, 0.9) = -y; y(0) = 1; set: network = mlp", "a deep network"),
        ("y' = integrate(exp(s - t)*y, (s, 0, t)); y(0) = 1", "as in y(s)"),
        ("y' = integrate(y(s), (s, t - 1, t)); y(0) = 1", "Give a history"),
        ("y' = integrate(y(s), (s, 0, t + 1)); y(0) = 1", "in the future"),
        ("y' = integrate(y(s), (s, 0, t/2)); y(0) = 1", "a limit of an integral"),
        ("y' = integrate(y(s), (s, 0, 2)); y(0) = 1", "outside the span"),
        ("y' = integrate(y(s)*y(t - s), (s, 0, t)); y(0) = 1", "variables are taken at s"),
        ("y' = integrate(y(s)/(t - s), (s, 0, t)); y(0) = 1", "does not converge"),
        ("y' = integrate(y(s), (s, -inf, t)); history: y = 1", "does not converge"),
        ("y' = integrate(Heaviside(t - 2*s)*y(s), (s, 0, t)); y(0) = 1", "cannot be approximated"),
        ("y = 1 + integrate(y(s)/sqrt(abs(t - s)), (s, 0, 1))", "singular"),
        ("t = integrate(exp(t*s)*y(s), (s, 0, 1))", "ill-posed"),
        ("1 = integrate(y(s)/sqrt(t - s), (s, 0, t))", "infinite at the start"),
    ],
)
def test_what_cannot_be_solved_is_refused_by_name(text, words):
    with pytest.raises(symode.ProblemError) as caught:
        solved("t in [0, 1]\n" + text.replace("; ", "\n"))
    assert words in caught.value.message


def test_a_start_that_the_time_axis_cannot_resolve_is_refused():
    text = "caputo(y, {}) = -y; y(5) = 1; t in [5, 6]; when y < -5: stop"
    with pytest.raises(symode.ProblemError, match="starts at 0"):
        symode.solve(symode.parse(text.format(0.3)))
    assert symode.solve(symode.parse(text.format(0.8)), reference=False)(5.0)[0] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("order", [1.9, 1.99])
def test_an_oscillator_of_an_order_near_two_is_met_within_the_estimate(order):
    solution = solved(f"caputo(y, {order}) = -y; y(0) = 1; y'(0) = 0; t in [0, 40]")
    times = np.linspace(30, 40, 8)
    with mpmath.workdps(40):
        truth = mittag_leffler(mpmath.mpf(order), [-(mpmath.mpf(time) ** order) for time in times])
    assert np.abs(solution(times)[0] - truth).max() < solution.report.error_estimate / 2
