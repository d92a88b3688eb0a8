"""A repeated equation is built, differentiated and lowered once, and gives what its copies would give one by one."""

import itertools

import numpy as np
import pytest
import sympy as sp
import torch
from scipy.integrate import solve_ivp

import symode
from symode.compiler.codegen.blocks import Block
from symode.compiler.codegen.repeated import RepeatedBlock
from symode.compiler.export.description import describe
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.runtime.lowered import Lowered
from symode.language import parse
from symode.language.notation import statements
from symode.system import arithmetic, functions
from symode.system.templates import Templated, templated
from symode.training.collocation.scheme import scheme_for
from symode.training.collocation.sparse_bounds import sparse_bounds

SIZE = 70
REST = f"\nN = {SIZE}; u[0] = 0; u[N+1] = u[1]; u[i](0) = i/N for i in 1..N\nt in [0, 1]"
EQUATIONS = [
    "u[i]' = 3*(u[i-1] - 2*u[i] + u[i+1]) + u[i]*(1 - u[i]) for i in 1..N",
    "(1 + i)*u[i]' + exp(u[i+1] - u[i]) = sqrt(2 + u[i])*t/i for i in 1..N",
    "u[i]' = g(u[i] - u[i-1])*k + abs(u[i]) + (i > 2)*u[1] for i in 1..N\ng(x) = x^3/(1 + x^2); vary: k in [1, 2]",
]


@pytest.fixture(scope="module", params=EQUATIONS)
def model(request):
    return analyse(parse(request.param + REST).system)


def points_of(model):
    return np.random.default_rng(0).uniform(0.1, 0.9, (3, len(model.columns)))


@pytest.mark.parametrize("equation", EQUATIONS)
def test_copies_of_a_shared_formula_are_the_expressions_built_one_by_one(equation, monkeypatch):
    shared = parse(equation + REST).system.equations
    monkeypatch.setattr(statements, "MANY", 10**9)
    for copy, built in zip(shared, parse(equation + REST).system.equations, strict=True):
        assert sp.expand(copy.expression - built.expression) == 0


def test_templates_give_back_their_expressions(model):
    found = templated(model.equations)
    assert len(found.others) < SIZE / 2
    assert Templated(found.templates, found.others).expressions == model.equations


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_repeated_block_agrees_with_a_plain_one(model, convert):
    repeated = Lowered(model).equations
    plain = Block(model.equations, model.columns, repeated.differentiate)
    x = convert(points_of(model))
    assert isinstance(repeated, RepeatedBlock)
    assert sorted(map(tuple, repeated.pattern.T)) == sorted(map(tuple, plain.pattern.T))
    np.testing.assert_allclose(repeated(x), plain(x), rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(repeated.table(x), plain.table(x), rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(repeated.with_magnitudes(x)[1], plain.with_magnitudes(x)[1], rtol=0.5)


def test_explicit_formulas_satisfy_the_equations(model):
    x = points_of(model).T.copy()
    one = x[:, 0].copy()
    dynamics = Dynamics(model)
    dynamics.solve(x)
    dynamics.solve(one)
    assert dynamics.explicit is not None
    np.testing.assert_allclose(one, x[:, 0], rtol=1e-14)
    one_by_one = Evaluator(Templated((), dict(enumerate(model.equations))), model.columns)
    np.testing.assert_allclose(one_by_one(x), 0, atol=1e-12)


def test_an_evaluator_differentiates_by_templates(model):
    point = points_of(model)[0]
    by_templates = Evaluator(model.equations, model.columns, len(model.jets))
    one_by_one = Evaluator(Templated((), dict(enumerate(model.equations))), model.columns, len(model.jets))
    np.testing.assert_allclose(by_templates.jacobian(point), one_by_one.jacobian(point), rtol=1e-13)
    symbolic = Evaluator(Templated((), dict(enumerate(by_templates.partials.values()))), model.columns)
    np.testing.assert_allclose(symbolic(point), by_templates.entries(point), rtol=1e-13)


def test_the_poles_of_every_copy_are_watched():
    model = analyse(parse("(2 + u[i])*u[i]' = -u[i] for i in 1..N" + REST).system)
    assert len(Lowered(model).pulses) == SIZE


@pytest.mark.parametrize(
    "equation",
    [
        "u[i]' = i/N + sum(sin(u[j] - u[i]) for j in 1..N)/N for i in 1..N",
        "u[i]' = i/N + sum(sin(u[j] - u[i])/N for j in 1..N if j != i) for i in 1..N",
        "u[i]' = i/N + Sum(cos(u[i] - u[j] + pi/2), (j, 1, N))/N for i in 1..N",
        "u[i]' = i/N + hypot(C, S)*sin(atan2(S, C) - u[i]) for i in 1..N\nC = sum(cos(u))/N; S = sum(sin(u))/N",
    ],
)
def test_oscillators_coupled_through_one_sum_have_a_sparse_jacobian(equation):
    problem = parse(equation + REST.replace("[0, 1]", "[0, 2]"))
    model = analyse(problem.system)
    assert Lowered(model).equations.pattern.shape[1] < 7 * SIZE

    def rates(_, angles):
        return np.arange(1, SIZE + 1) / SIZE + np.sin(angles - angles[:, None]).mean(axis=1)

    start = np.arange(1, SIZE + 1) / SIZE
    dynamics = Dynamics(model)
    x = dynamics.point(0.0, np.zeros(0))
    x[:SIZE] = start
    dynamics.solve(x)
    differences = [(rates(0, start + step) - rates(0, start - step)) / 2e-6 for step in 1e-6 * np.eye(SIZE)]
    np.testing.assert_allclose(dynamics.rate_jacobian(x), np.transpose(differences), atol=1e-8)

    modes = np.linalg.eigvals(np.transpose(differences))
    (bound,), (radius,) = sparse_bounds(scheme_for(model, 12, True), x[None], np.ones(1))
    assert modes.real.max() <= bound.real + 1e-8
    assert np.abs(modes).max() <= radius < 3

    solution = symode.solve(problem, reference=False)
    exact = solve_ivp(rates, (0, 2), start, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
    np.testing.assert_allclose(solution(np.array([2.0]))[:, 0], exact, atol=1e-5)


def test_a_mean_field_has_its_closed_form_and_stays_hidden(tmp_path):
    solution = symode.solve(parse("u[i]' = sum((u[j] - u[i])/N for j in 1..N if i != j) for i in 1..N" + REST))
    start = np.arange(1, SIZE + 1) / SIZE
    solution.save(tmp_path / "model")
    values = symode.load(tmp_path / "model")(np.array([1.0]))[:, 0]
    np.testing.assert_allclose(values, start.mean() + (start - start.mean()) / np.e, atol=1e-6)
    assert not any("sum" in column for column in solution.table().columns)


@pytest.mark.parametrize(
    "text",
    [
        "u[i]'' = 0, u[i]'(0) = sum(u[j](0) for j in 1..N) for i in 1..N",
        "u[i]' = 0, a[i] = u[i]' + sum(u) for i in 1..N",
        "u[i]' = diff(sum(u[j]^2 for j in 1..N), u[i]) for i in 1..N",
    ],
)
def test_a_sum_in_a_condition_an_output_or_a_derivative_is_not_shared(text):
    assert not parse(text + REST.replace(f"N = {SIZE}", "N = 32")).system.shared_sums


def test_check_shows_the_short_form():
    equation = "u[i]' = w[i] - 2*u[i]^2/3 + sum(sin(u[j] - u[i]) for j in 1..N if j != i) for i in 1..N"
    shown = dict(describe(analyse(parse(f"{equation}\nw[i] = i for i in 1..N{REST}").system)))
    assert shown["kind"] == ["initial-value problem from t = 0"]
    assert shown["variables"] == ["u[1] (order 1), ..., u[70] (order 1): 70 entries"]
    assert shown["equations"] == [equation]
    assert shown["conditions"] == ["u[i](0) = i/N for i in 1..N"]
    assert "w[1] = 1, ..., w[70] = 70: 70 entries" in shown["constants"]


def test_sorting_alone_gives_what_sympy_would():
    x, y = sp.symbols("x y", real=True)
    pieces = [x, -x, y, 2 * x, x + y, 1 - x, x * y, x**2, sp.sin(y), sp.pi * y, sp.Rational(2, 3), sp.S.Zero, sp.S.One]
    for parts in itertools.product(pieces, repeat=3):
        assert arithmetic.add(parts) == sp.Add(*parts)
        coefficients, rests = zip(*(part.as_coeff_Mul() for part in parts), strict=True)
        assert arithmetic.multiply(parts) == sp.Mul(sp.Mul(*coefficients), *(rest for rest in rests if rest != 1))


@pytest.mark.parametrize("name", ["exp", "sin", "cos", "tanh"])
def test_functions_of_constants_keep_their_digits(name):
    for argument in (sp.Rational(-7, 3), 5 * sp.pi / 7, sp.pi / 2, sp.S.Zero, sp.sqrt(2).evalf(40)):
        assert abs(functions.apply(name, [argument]) - getattr(sp, name)(argument).evalf(50)) < 1e-38
