"""Switches, index reduction, the sorting of conditions, and the check of invariants."""

import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

from symode.compiler.codegen.source import lower
from symode.compiler.export.description import describe
from symode.compiler.export.emit import emit
from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.pipeline import analyse
from symode.errors import Place, ProblemError
from symode.language import parse
from symode.system.records import Statement

PENDULUM = "x'' = -lambda*x; y'' = -lambda*y - 9.81; 0 = x^2 + y^2 - 1; t in [0, 1]; "
RELEASED = PENDULUM + "x(0) = 0.8, y(0) = -0.6, x'(0) = 0, y'(0) = 0"

x, y = sp.symbols("x y", real=True)


def model_of(text):
    return analyse(parse(text).system)


def smoothed(*expressions):
    return smooth([Statement(expression, Place("test")) for expression in expressions])


@pytest.mark.parametrize(
    "expression",
    [
        sp.Heaviside(1 - x) + sp.Heaviside(x - 1, 1) + sp.Heaviside(y, 0),
        sp.sign(x - y) * sp.Abs(sp.Abs(x) - 1),
        sp.Max(x, y, 1) - sp.Min(sp.exp(x), y),
        sp.floor(x) + 3 * sp.ceiling(x) + sp.frac(y) + sp.Mod(x, 2) + sp.Mod(y, -1.5),
        sp.Piecewise((1, x < y), (2, (x <= 1) & (y >= 0)), (3, sp.Eq(x, 2) | (y > 1)), (4, sp.Ne(y, -1)), (5, True)),
        sp.Piecewise((sp.sqrt(x), sp.Mod(x, 2) > sp.Abs(y)), (0, True)),
    ],
)
def test_modes_reproduce_rough_functions_even_at_their_jumps(expression):
    (result,), switches = smoothed(expression)
    assert not result.has(sp.Heaviside, sp.sign, sp.Abs, sp.Max, sp.Min, sp.floor, sp.ceiling, sp.frac, sp.Mod)
    assert all(test.free_symbols.isdisjoint({x, y}) for test in result.atoms(sp.core.relational.Relational))
    grid = np.meshgrid(np.arange(-3, 3, 0.25), np.arange(-3, 3, 0.25))
    with np.errstate(invalid="ignore"):
        expected, found = lower([expression, *without_modes([result], switches)], [x, y], "numpy")(*grid)
    np.testing.assert_allclose(found, expected, atol=1e-14)


def test_an_argument_and_its_negative_share_a_switch():
    _, switches = smoothed(sp.Abs(x - y), sp.Heaviside(y - x), sp.Max(x, y), sp.Piecewise((1, x < y), (0, True)))
    assert len(switches) == 1


def test_the_cartesian_pendulum_has_two_degrees_of_freedom():
    model = model_of(RELEASED)
    assert dict(zip(model.system.variables, model.orders, strict=True)) == {"x": 2, "y": 2, "lambda": 0}
    assert (len(model.constraints), len(model.conditions), len(model.surplus), model.origin) == (2, 2, 2, 0)
    assert all(constraint.free_symbols <= set(model.states) for constraint in model.constraints)


def test_conditions_that_a_constraint_ties_are_not_chosen():
    model = model_of(PENDULUM + "x(0) = 1, y(0) = 0, x'(0) = 0, y'(0) = -1")
    assert [str(condition.samples[0].expression) for condition in model.conditions] == ["y", "y'"]


@pytest.mark.parametrize("capacitance", ["C = 1e-6", "vary: C in [1e-6, 2e-6]"])
def test_a_singular_mass_matrix_is_recombined(capacitance):
    model = model_of(f"C*(u' - v') = (sin(t) - u)/1000; C*(v' - u') = -v/2000; u(0) = 0; t in [0, 1]; {capacitance}")
    (constraint,) = model.constraints
    assert constraint.free_symbols - {p.symbol for p in model.system.parameters} == {*model.states, model.system.time}
    assert len(model.conditions) == 1


@pytest.mark.parametrize(
    ("text", "origin", "surplus"),
    [
        ("y'' = -y; y(0) = 1, y'(0) = 0", 0, 0),
        ("y'' = -y; y(2) = 1, y'(2) = 0, y(0) = 3", 2, 1),
        ("y'' = -y; y(1) + y'(1) = 1, y(1) - y'(1) = 0", 1, 0),
        ("y'' = -y; y''(0) = 1, y'(0) = 0", 0, 0),
        ("y'' = -y; y(0) = 1, y''(0) = -1, y(2) = 0", None, 1),
        ("y'' = -y; y(0) + y'(0) = 1, 2*y(0) + 2*y'(0) = 2, y(2) = 0", None, 1),
        ("y'' = -y; y(0) = y(2), y'(0) = y'(2)", None, 0),
        ("y' = -y; integrate(y, (t, 0, 2)) = 1", None, 0),
        ("y'' = -k*y; y(0) = 0, y'(0) = 1, y(2) = 0; fit: k = 2", None, 0),
        ("x' = -x; y' = x; x(0) = 1, x(2) = 2, y(1) = 0", None, 1),
        ("v' = -i; 0 = i - 2*v; i(0) = 1", 0, 0),
    ],
)
def test_origin_and_surplus(text, origin, surplus):
    model = model_of(text + "\nt in [0, 2]")
    assert (model.origin, len(model.surplus)) == (origin, surplus)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y'' = -y; y(0) = 1", r"condition is missing.*Give y'\(0\)"),
        ("y'' = -y", r"2 conditions are missing.*y\(0\), y'\(0\)"),
        ("x' = -x; y' = -y; x(0) = 1, x(2) = 2", r"Give y\(0\)"),
        ("y'' + 2/t*y' + y = 0; y(2) = 1", r"Give y'\(0\).*singular"),
        ("x'' = -f*x; y'' = -f*y - 1; 0 = x^2 + y^2 - 1; x(0) = 0.8, y(0) = -0.6", r"Give x'\(0\)"),
        ("y' = -k*z; 0 = z - y; y(0) = 1; fit: k", "nothing determines the unknown 'k'"),
        ("x''' = u; 0 = x - sin(t)", "index of 4"),
        ("x' = u + v; 0 = x - t; 0 = x^2 - t; x(0) = 0", "no equation is left"),
        ("x' + y' = x; 2*x' + 2*y' = 2*x; x(0) = 1, y(0) = 1", "not independent|no equation is left"),
        ("y' = -y; y(2) = 1; at t = 1: y = 0", "an event needs all conditions at the start"),
        ("y'' = -y; y(0) = 0, y(2) = 1; when y = 0.5: y' = 0", "an event needs all conditions at the start"),
    ],
)
def test_bad_input(text, words):
    with pytest.raises(ProblemError, match=words):
        model_of(text + "\nt in [0, 2]")


@pytest.mark.parametrize(
    "text",
    [
        "y'' + 1e12*y = 0; y(0) = 1e-9, y'(0) = 0; energy: y'^2 + 1e12*y^2",
        "y'' + k*y = 0; y(0) = 1, y'(0) = 0; vary: k in [1, 2]; energy: y'^2 + k*y^2",
        "y' = -y; y(0) = 1; invariant: y*exp(t)",
        "y'' + sign(y) = 0; y(0) = 1, y'(0) = 0; energy: y'^2/2 + Abs(y)",
        "x' = x - x*y; y' = x*y - y; x(0) = 2, y(0) = 1; invariant: x + y - log(x) - log(y)",
        "2*a'' + b'' = -a; a'' + b'' = -b; a(0) = 1, b(0) = 0, a'(0) = 0, b'(0) = 0\n"
        "energy: 2*a'^2 + 2*a'*b' + b'^2 + a^2 + b^2",
        "x' = y; y' = -x; x(0) = 1, y(0) = 0; invariant: x'^2 + x^2",
        "S' = 0.1*(100 - S) - S*I; I' = S*I - 0.1*I; S(0) = 99, I(0) = 1; invariant: S + I",
        "h'' = -1; h(0) = 1, h'(0) = 0; energy: h'^2/2 + h; when h = 0: h' = -h'/2",
        RELEASED.replace("t in [0, 1]; ", "") + "; energy: (x'^2 + y'^2)/2 + 9.81*y",
    ],
)
def test_true_invariants_pass(text):
    assert model_of(text + "\nt in [0, 2]").system.invariants


@pytest.mark.parametrize(
    "text",
    [
        "y'' + 1e-9*y' + y = 0; y(0) = 1, y'(0) = 0\nenergy: y'^2 + y^2",
        "y'' + y' + 1e12*y = 0; y(0) = 1e-9, y'(0) = 0\nenergy: y'^2 + 1e12*y^2",
        "y'' + c*y' + y = 0; y(0) = 1, y'(0) = 0; vary: c in [0, 1]\nenergy: y'^2 + y^2",
        "y'' + y = Heaviside(t - 1); y(0) = 1, y'(0) = 0\nenergy: y'^2 + y^2",
        "y'' + y = Heaviside(t - 1.99); y(0) = 1, y'(0) = 0\nenergy: y'^2 + y^2",
        "y'' + y = Heaviside(t - 1); y(0) = 1, y'(0) = 0\nenergy: y'^2/2 + y^2/2 - y*Heaviside(t - 1)",
        "y'' + y + Heaviside(y - 3)*y' = 0; y(0) = 0, y'(0) = 5\nenergy: y'^2 + y^2",
        "S' = 0.1*(100 - S) - S*I; I' = S*I - 0.1*I; S(0) = 90, I(0) = 1\ninvariant: S + I",
        RELEASED.replace("t in [0, 1]; ", "") + "\nenergy: (x'^2 + y'^2)/2 - 9.81*y",
    ],
)
def test_false_invariants_are_refused_at_their_line(text):
    with pytest.raises(ProblemError, match=r"line 2.*do not conserve"):
        model_of(text + "\nt in [0, 2]")


def test_a_description_shows_how_the_file_was_read():
    text = "y'' + k*Abs(y)*y = 0; y(0) = 1.5, y'(0) = 0, y(1) = 2; k = 4; t in [0, 2]; at t = 1 every 0.5: y = y/2"
    sections = dict(describe(model_of(text)))
    assert sections["kind"] == ["initial-value problem from t = 0, with events"]
    assert sections["variables"] == ["y (order 2)"]
    assert sections["conditions"] == ["y(0) = 1.5", "y'(0) = 0"]
    assert sections["surplus conditions, checked against the solution"] == ["y(1) = 2"]
    assert sections["constants"] == ["k = 4"]
    assert sections["switches"] == ["where y changes sign"]
    assert sections["events"] == ["at t = 1 every 1/2: y = y/2"]


def test_analysis_imports_neither_torch_nor_scipy():
    script = (
        "import sys; from symode.language import parse; from symode.compiler.pipeline import analyse\n"
        f"analyse(parse({RELEASED + '; invariant: x^2 + y^2'!r}).system)\n"
        "assert not {'torch', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unknown_term_is_analysed_but_has_no_code():
    text = "x' = z; 0 = z + f(x); x(0) = 1; fit: f(x); t in [0, 1]"
    model = analyse(parse(text).with_data({"t": [0, 0.5, 1], "x": [1, 0.6, 0.4]}).system)
    assert dict(describe(model))["unknowns"] == ["f(x), a function"]
    assert "f" in emit(model, "latex")
    with pytest.raises(ProblemError, match="before it is fitted"):
        emit(model, "scipy")
