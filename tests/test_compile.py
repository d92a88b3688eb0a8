"""`symode.compile` and the emitted scripts, against closed forms."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from symode.compiler.export.compiled import compile
from symode.compiler.export.emit import emit
from symode.compiler.pipeline import analyse
from symode.errors import ProblemError
from symode.language import parse

# Each problem with the closed form of its first variable.
SOLVED = {
    "oscillator": ("y'' + 4*y = 0; y(0) = 1, y'(0) = 0", lambda t: np.cos(2 * t)),
    "third order": ("y''' = y; y(0) = 1, y'(0) = 1, y''(0) = 1", np.exp),
    "from the end": ("y' = -2*t*y; y(2) = 1", lambda t: np.exp(4 - t**2)),
    "coupled": ("x' + y' = -x - y; x' - y' = x - y; x(0) = 1, y(0) = 0", np.cosh),
    "implicit": ("y'^2 = y^2; y(0) = 1; guess: y = 1 - t", lambda t: np.exp(-t)),
    "index 1": ("v' = -i; 0 = i^3 - 8*v^3; v(0) = 1", lambda t: np.exp(-2 * t)),
    "index 3": ("x'' = -f*x; y'' = -f*y; 0 = x^2 + y^2 - 1; x(0) = 1, y(0) = 0, x'(0) = 0, y'(0) = 1", np.cos),
    "singular": ("y'' + 2/t*y' + y = 0; y(0) = 1, y'(0) = 0", lambda t: np.sinc(t / np.pi)),
    "switched": ("y' = Piecewise((1, t < 1), (-Abs(y), True)); y(0) = 0", lambda t: np.minimum(t, np.exp(1 - t))),
}


def problem(text):
    return parse(text + "\nt in [0, 2]")


def emitted(text, target, name="emitted"):
    namespace = {"__name__": name}
    exec(emit(analyse(problem(text).system), target), namespace)
    return namespace


class Known(torch.nn.Module):
    """A closed form, scaled by one weight."""

    def __init__(self, *columns, dtype=torch.float64):
        super().__init__()
        self.columns, self.weight = columns, torch.nn.Parameter(torch.ones((), dtype=dtype))

    def forward(self, t):
        return self.weight * torch.cat([column(t) for column in self.columns], 1)


@pytest.mark.parametrize("emit_it", [False, True])
@pytest.mark.parametrize("name", SOLVED)
def test_rhs_and_jac(name, emit_it):
    text, truth = SOLVED[name]
    get = emitted(text, "scipy").__getitem__ if emit_it else compile(problem(text)).__getattribute__
    rhs, span, y0, jac = map(get, ["rhs", "span", "y0", "jac"])
    result = solve_ivp(rhs, span, y0, jac=jac, method="Radau", rtol=1e-8, atol=1e-10)
    assert result.success
    assert abs(result.t[-1] - result.t[0]) == pytest.approx(2)
    np.testing.assert_allclose(result.y[0], truth(result.t), rtol=1e-6, atol=1e-6)

    t, y = result.t[-2], result.y[:, -2]
    differences = [(rhs(t, y + step) - rhs(t, y - step)) / 2e-6 for step in 1e-6 * np.eye(len(y))]
    np.testing.assert_allclose(jac(t, y), np.transpose(differences), atol=1e-7)


def test_states_are_named_in_order():
    compiled = compile(problem("x'' = -y; y' = x; x(0) = 1, x'(0) = 2, y(0) = 3"))
    assert (compiled.variables, compiled.states) == (("x", "y"), ("x", "x'", "y"))
    assert compiled.rhs(0, compiled.y0).tolist() == [2, -3, 1]
    assert compiled.rhs(0, np.eye(3)).tolist() == compiled.jac(0, compiled.y0).tolist()


@pytest.mark.parametrize("emit_it", [False, True])
@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (SOLVED["oscillator"][0], [lambda t: torch.cos(2 * t)]),
        (SOLVED["index 3"][0], [torch.cos, torch.sin, torch.ones_like]),
        ("y''' = 0; y(0) = 0, y(1) = 1, y(2) = 2", [lambda t: t]),
        ("y' = -y(t - pi/2); history: y = sin(t)", [torch.sin]),
    ],
)
def test_the_residual_vanishes_on_a_solution(text, columns, emit_it):
    residual = emitted(text, "torch")["residual"] if emit_it else compile(problem(text)).residual
    values = residual(Known(*columns), torch.linspace(0, 2, 9, dtype=torch.float64)[:, None])
    assert values.shape == (9, len(columns))
    assert values.abs().max() < 1e-14


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_residual_is_differentiable_in_the_modules_type(dtype):
    net, times = Known(torch.sin, dtype=dtype), np.linspace(0, 2, 5)
    values = compile(problem("y'' + y^2 = Max(t, 1); y(0) = 0, y'(0) = 1")).residual(net, times)
    assert values.dtype == dtype
    np.testing.assert_allclose(values.detach()[:, 0], np.sin(times) ** 2 - np.sin(times) - times.clip(1), atol=1e-6)
    values.sum().backward()
    assert net.weight.grad.item() == pytest.approx((2 * np.sin(times) ** 2 - np.sin(times)).sum(), rel=1e-5)


def test_the_residual_works_without_gradients_and_checks_shapes():
    compiled = compile(problem("y' = y; y(0) = 1"))
    with torch.no_grad():
        assert compiled.residual(Known(torch.exp), [0.0, 1.0]).abs().max() == 0
    with pytest.raises(ProblemError, match="column for each variable"):
        compiled.residual(Known(torch.exp, torch.exp), [0.0, 1.0])


@pytest.mark.parametrize(
    ("text", "use", "words"),
    [
        ("y'' = y; y(0) = 0, y(2) = 1", lambda c: c.y0, "boundary problem"),
        ("y' = -y(t - 1); history: y = 1", lambda c: c.rhs(0, [1]), "delay"),
        ("y' = -y; y(0) = 1; at t = 1: y = 2", lambda c: c.span, "event"),
        ("y' = -k*y; y(0) = 1; vary: k in [1, 2]", lambda c: c, "value for every constant"),
        ("y'^2 = 1; y(0) = 1", lambda c: c.y0, "not unique"),
    ],
)
def test_what_has_no_meaning_is_refused(text, use, words):
    with pytest.raises(ProblemError, match=words):
        use(compile(problem(text)))


def test_emitted_code_takes_parameters_and_lags():
    code = emitted("y' = -k*y(t - 1); history: y = 1; vary: k in [1, 2]", "scipy", "__main__")
    code["PARAMETERS"]["k"] = 3.0
    assert code["rhs"](0, code["y0"], [2.0]).tolist() == [-6]


def test_an_emitted_script_runs_on_its_own(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(emit(analyse(problem("λ' = -λ; λ(0) = 1").system), "scipy"), encoding="utf-8")
    assert "symode" not in script.read_text(encoding="utf-8")
    output = subprocess.run([sys.executable, "-X", "utf8", script], check=True, capture_output=True).stdout.decode()
    assert "2.0 {'λ': 0.1353352" in output


def test_the_torch_script_runs_as_main(capsys):
    emitted(SOLVED["switched"][0], "torch", "__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0


def test_latex_holds_every_equation_of_a_large_system():
    text = emit(analyse(problem("; ".join(f"u{i}' = 1; u{i}(0) = 0" for i in range(50))).system), "latex")
    assert text.count("&= 0") == 100


def test_latex():
    text = emit(analyse(problem("theta'' + sin(theta) = 0; theta(0) = 1, theta'(0) = 0").system), "latex")
    assert text.startswith(r"\begin{aligned}")
    assert r"\sin" in text
    assert r"{\theta}''" in text
