"""Complex problems, against closed forms and against SciPy's own complex arithmetic."""

import cmath

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import torch
from scipy.integrate import solve_ivp
from scipy.special import wofz

import symode

TIMES = np.linspace(0, 1, 7)


def solved(text, **options):
    return symode.solve(symode.parse(text), **options)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("y' = -1j*y; y(0) = 1", lambda t: np.exp(-1j * t)),
        ("y' = -y; y(0) = 2 + 3j", lambda t: (2 + 3j) * np.exp(-t)),
        ("j = 1j; y' = 2j*y + j*y; y(0) = 1", lambda t: np.exp(3j * t)),
        ("i = 1j; i*y' = abs(y)^2*y; y(0) = 2", lambda t: 2 * np.exp(-4j * t)),
        ("y'' + k^2*y = 0; k = 7 + 0.5j; y(0) = 0; y(1) = 1", lambda t: np.sin((7 + 0.5j) * t) / np.sin(7 + 0.5j)),
        ("y'' = -9*y; y(0) = 1; y'(1) = 3j*y(1)", lambda t: np.exp(3j * t)),
        ("y' = conjugate(y); y(0) = 1 + 1j", lambda t: np.exp(t) + 1j * np.exp(-t)),
        ("y' = y^2; y(0) = 1j", lambda t: 1j / (1 - 1j * t)),
        ("y' = e^(2j*t); y(0) = 0", lambda t: (np.exp(2j * t) - 1) / 2j),
        ("y' = sqrt(y^2); y(0) = -1 + 1j", lambda t: (-1 + 1j) * np.exp(-t)),
        ("y' = 1j*y(t - 2); history: y = 1 + 1j", lambda t: (1 + 1j) * (1 + 1j * t)),
        ("y' = w; 0 = w - 1j*y; y(0) = 1", lambda t: np.exp(1j * t)),
        ("y' = 0; y(0) = 1; at t = 0.4: y = 1j*y", lambda t: np.where(t > 0.4, 1j, 1)),
        ("y' = 1j*y; re(y(0)) = 1; im(y(1)) = sin(1)", lambda t: np.exp(1j * t)),
        ("(abs(y)^2)' + 1j*im(y') = 2*exp(2*t); y(0) = 1 + 1j", lambda t: np.exp(t) + 1j),
        ("y' = gamma(1 + 1j); y(0) = 0", lambda t: (0.49801566811835604 - 0.15494982830181069j) * t),
        (
            "y' = -2*integrate(exp(1j*(t - s))*y(s), (s, 0, t)); y(0) = 1",
            lambda t: (np.exp(2j * t) + 2 * np.exp(-1j * t)) / 3,
        ),
        ("y' = -integrate(y(s), (s, 0, t)); y(0) = 1j", lambda t: 1j * np.cos(t)),
        ("y' = 1j*integrate(y(s), (s, 0, 1)); y(0) = 1", lambda t: 1 + 1j * t / (1 - 0.5j)),
        ("y = 1 + 1j*integrate(y(s), (s, 0, t))", lambda t: np.exp(1j * t)),
        ("caputo(y, 0.5) = 1j*y; y(0) = 1", lambda t: wofz(np.sqrt(t))),
        ("y' = 1j*y; integrate(y, (t, 0, 1)) = 1", lambda t: 1j * np.exp(1j * t) / (np.exp(1j) - 1)),
    ],
)
def test_closed_forms(text, exact):
    values = solved(f"{text}\nt in [0, 1]")(TIMES)
    assert values.dtype == complex
    np.testing.assert_allclose(values[0], exact(TIMES), atol=2e-6)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sech", "cot"])
def test_elementary_functions(name):
    reciprocals = {"sech": lambda z: 1 / cmath.cosh(z), "cot": lambda z: 1 / cmath.tan(z)}
    function = reciprocals.get(name) or getattr(cmath, name)
    text = f"y' = {name}(y)/4 + (y^-2 + 2^y + y^(1j))/9; y(0) = -0.6 + 0.9j; t in [0, 1]"
    truth = solve_ivp(
        lambda _, y: [function(y[0]) / 4 + (y[0] ** -2 + 2 ** y[0] + y[0] ** 1j) / 9],
        (0, 1),
        [-0.6 + 0.9j],
        t_eval=TIMES,
        rtol=1e-11,
        atol=1e-11,
    )
    np.testing.assert_allclose(solved(text, reference=False)(TIMES), truth.y, atol=1e-6)


RABI = """
1j*a' = W/2*b
1j*b' = W/2*a - d*b
W = 2, d = 1
a(0) = 1, b(0) = 0
invariant: abs(a)^2 + abs(b)^2
excited = abs(b)^2
coherence = a*conjugate(b)
t in [0, 10]
"""


def test_a_two_level_atom_its_table_and_its_saved_model(tmp_path):
    solution = solved(RABI)
    outputs = solution.outputs(TIMES)
    a, b = solution(TIMES)
    assert solution.variables == ("a", "b")
    assert outputs["excited"].dtype == float
    np.testing.assert_allclose(outputs["excited"], 0.8 * np.sin(5**0.5 / 2 * TIMES) ** 2, atol=1e-6)
    np.testing.assert_allclose(outputs["coherence"], a * b.conj(), atol=1e-12)
    np.testing.assert_allclose(solution(TIMES, 1)[0], -1j * b, atol=1e-5)
    np.testing.assert_allclose(solution.module(torch.tensor(TIMES)).detach().numpy().T, [a, b], atol=1e-12)
    columns = ["t", "re(a)", "im(a)", "re(b)", "im(b)", "excited", "re(coherence)", "im(coherence)"]
    assert list(solution.table(TIMES)) == columns
    solution.save(tmp_path / "rabi.safetensors")
    np.testing.assert_array_equal(symode.load(tmp_path / "rabi.safetensors")(TIMES), [a, b])


def test_sympy_objects_and_python_numbers_give_the_same_as_a_file():
    t, k = sp.symbols("t k")
    y = sp.Function("y")
    equation = sp.Eq(sp.I * y(t).diff(t), k * y(t) + sp.Abs(y(t)) ** 2 * sp.conjugate(y(t)))
    problem = symode.Problem(equation, {y(0): 1j}, (t, 0, 1), {k: 2 - 1j})
    text = "1j*y' = k*y + abs(y)^2*conjugate(y); y(0) = 1j; k = 2 - 1j; t in [0, 1]"
    np.testing.assert_allclose(symode.solve(problem)(TIMES), solved(text)(TIMES), atol=1e-12)


def test_a_variable_that_nothing_makes_complex_stays_real():
    solution = solved("E' = 1j*E; N' = abs(E)^2; E(0) = 1; N(0) = 0; t in [0, 1]\nwhen N > 0.5: stop")
    assert list(solution.table([0.1])) == ["t", "re(E)", "im(E)", "N"]
    assert solution.span[1] == pytest.approx(0.5)


def test_a_complex_eigenvalue():
    """A damped string has w^2 + 1j*w = pi^2."""
    solution = solved("u'' + (w^2 + 1j*w)*u = 0; u(0) = 0; u(1) = 0; u'(0) = 1; x in [0, 1]\nfit: w = 3 - 0.4j")
    found = solution.report.parameters
    assert found["re(w)"]["value"] + 1j * found["im(w)"]["value"] == pytest.approx((np.pi**2 - 0.25) ** 0.5 - 0.5j)


def test_a_fit_to_the_parts():
    truth = np.exp((-0.5 + 3j) * TIMES)
    data = pd.DataFrame({"t": TIMES, "re(y)": truth.real, "im(y)": truth.imag})
    found = solved("y' = (1j*w - g)*y; y(0) = 1; t in [0, 1]; fit: w, g", data=data).report.parameters
    assert [found["w"]["value"], found["g"]["value"]] == pytest.approx([3, 0.5], rel=1e-5)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("y' = -2j*y; j = 3; y(0) = 1", np.exp(-6)),
        ("y' = re(y) + im(y); y(0) = 1", np.e),
        ("y' = 2j; j' = 1; j(0) = 0; y(0) = 0", 1),
    ],
)
def test_without_an_imaginary_number_the_problem_is_real(text, end):
    values = solved(f"{text}; t in [0, 1]")(1.0)
    assert values.dtype == float
    assert values[0] == pytest.approx(end, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y' = sqrt(-1)*y; y(0) = 1", "1j"),
        ("y' = i*y; y(0) = 1", "1j"),
        ("y' = I*y; y(0) = 1", "1j"),
        ("y' = 1j*y; y(0) = 1; when y > 2: stop", "must be real"),
        ("y' = 1j*Max(y, 0); y(0) = 1", "Max must be real"),
        ("y' = 1j*y; fit: y(0)", "complex"),
        ("y' = 1j*y; y(0) = 1; re(y(1)) = 1j", "real to a complex"),
    ],
)
def test_refusals_name_the_cause_and_the_line(text, words):
    with pytest.raises(symode.ProblemError, match=f"line 1.*{words}"):
        symode.parse(f"{text}\nt in [0, 1]")


@pytest.mark.parametrize(
    "text",
    [
        "H = z*conj(z); 1j*z' = dH/dz; z(0) = 1j",
        "H = sin(abs(z)); z' = dH/dz; z(0) = 1j",
        "lagrangian: abs(z')^2 - abs(z)^2; z(0) = 1, z'(0) = 1j",
    ],
)
def test_a_derivative_by_a_complex_variable_is_refused_where_there_is_none(text):
    with pytest.raises(symode.ProblemError, match="no derivative by the complex z"):
        solved(f"{text}; t in [0, 1]")


def test_analytic_functions_and_real_variables_have_their_derivatives():
    solution = solved("H = -exp(-z) + abs(x)^3/3; z' = dH/dz; x' = -dH/dx; z(0) = 1j, x(0) = 1; t in [0, 1]")
    np.testing.assert_allclose(solution(TIMES), [np.log(np.exp(1j) + TIMES), 1 / (1 + TIMES)], atol=1e-6)


@pytest.mark.parametrize(
    ("rate", "value"), [("sqrt(k)", 2j), ("k^(1/3)", (-4 + 0j) ** (1 / 3)), ("log(k)", cmath.log(-4))]
)
def test_in_a_complex_problem_a_negative_constant_has_its_principal_roots_and_logarithm(rate, value):
    solution = solved(f"y' = 1j*{rate}*y; k = -4; y(0) = 1; t in [0, 1]")
    np.testing.assert_allclose(solution(TIMES)[0], np.exp(1j * value * TIMES), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("k = 1j; at t = 0.4: k = -k", 1j, -1j),
        ("k = 1; at t = 0.4: k = k*exp(1j*pi/2)", 1, 1j),
        ("k = 1j; when im(y) = sin(0.4): k = 0", 1j, 0),
    ],
)
def test_an_event_sets_a_complex_constant(text, before, after, tmp_path):
    solved(f"y' = k*y; y(0) = 1; t in [0, 1]; {text}").save(tmp_path / "model")
    solution = symode.load(tmp_path / "model")
    exponent = before * np.minimum(TIMES, 0.4) + after * np.maximum(TIMES - 0.4, 0)
    np.testing.assert_allclose(solution(TIMES), [np.exp(exponent)], atol=1e-6)
    np.testing.assert_allclose(solution.outputs([0.0, 1.0])["k"], [before, after], atol=1e-6)
