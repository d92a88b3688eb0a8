"""Indices, sums, vectors and matrices mean what the same problem means when it is spelt out."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy.linalg import expm, solve_continuous_are
from sympy.physics import mechanics

import symode
from symode.errors import ProblemError
from symode.language import dump, parse, restore

SPAN = "\nt in [0, 1]"
TIMES = np.linspace(0, 1, 7)


def rendered(problem):
    """Return the equations and the conditions at one point. In their names `u[1,2]` is `u12`."""
    system = problem.resolved

    def value(expression):
        names = {s: s.name.translate(str.maketrans("", "", "[,] ")) for s in expression.free_symbols}
        point = {s: 0.1 + sum((k + 1) ** 2 * ord(c) for k, c in enumerate(name)) % 97 / 97 for s, name in names.items()}
        return float(expression.xreplace(point))

    changes = [change for event in system.events for change in event.changes.items()]
    parts = [system.equations, system.conditions, system.outputs, system.guesses, system.invariants]
    values = [sorted(value(statement.expression) for statement in part) for part in parts]
    values.append(sorted(value(target) + 2 * value(new) for target, new in changes))
    return [len(system.events), len(system.parameters), *(number for part in values for number in (len(part), *part))]


def assert_same(problem, other):
    np.testing.assert_allclose(rendered(problem), rendered(other), rtol=1e-12, atol=1e-14)


SPELT_OUT = [
    ("u[i]' = u[i-1] - u[i] for i in 1..2; u[0] = 3", "u1' = 3 - u1; u2' = u1 - u2"),
    ("u[i]' = i, u[i](0) = i^2 for i in 1..2", "u1' = 1; u2' = 2; u1(0) = 1; u2(0) = 4"),
    ("u[i]' = i; u[i](0) = 1 for i = 1..N; N = 4/2", "u1' = 1; u2' = 2; u1(0) = 1; u2(0) = 1"),
    ("for i in 1..2: du[i]/dt = -u[i]", "u1' = -u1; u2' = -u2"),
    ("d/dt(u[i]) = 2i\n  for i in 1..2", "u1' = 2; u2' = 4"),
    ("a[i]' = i for i in 1..2, b[i]' = -i for i in 3..3", "a1' = 1; a2' = 2; b3' = -3"),
    ("q[i]' = q[Mod(i + 1, 3)] for i in 0..2", "q0' = q1; q1' = q2; q2' = q0"),
    ("u[i,j]' = i - 2j for i in 1..2 for j in 1..2 if j != i", "u12' = -3; u21' = 0"),
    ("u[i][j]' = i + j for i in 1..2, j in i..2", "u11' = 2; u12' = 3; u22' = 4"),
    ("u[i]' = x[i] for i in 0..2 if x[i] > 0.1\nx[i] = x[i-1] + 0.2 for i in 1..2\nx[0] = 0", "u1' = 0.2; u2' = 0.4"),
    ("u[i]' = u[p[i]] for i in 1..2; p = [2, 1]", "u1' = u2; u2' = u1"),
    ("u[i]' = Piecewise((u[i-1], i > 1), (t, True)) for i in 1..2", "u1' = t; u2' = u1"),
    ("u[i]' = (i > 1)*u[i-1] - u[i] for i in 1..2", "u1' = -u1; u2' = u1 - u2"),
    ("u[i]' = jump(i) for i in 1..2\njump(k) = u[k+1] - u[k]; u[3] = 0; k = 1", "u1' = u2 - u1; u2' = -u2"),
    ("u[i]' = f[i](u[i]), f[i](x) = x^i for i in 1..2", "u1' = u1; u2' = u2^2"),
    ("u[i]' = sum(u[j] for j in 1..3 if j != i) for i in 1..3", "u1' = u2 + u3; u2' = u1 + u3; u3' = u1 + u2"),
    ("y' = Sum(k*t^k, (k, 1, 2)) + prod(y + k for k in 1..2)", "y' = t + 2*t^2 + (y + 1)*(y + 2)"),
    ("y' = sum(y for k in 1..0) + max(k*y for k in 1..2)", "y' = max(y, 2*y)"),
    ("u[i]' = -u[i] for i in 1..2\ntotal = sum(u); u(0) = 1", "u1' = -u1; u2' = -u2; s = u1 + u2; u1(0) = u2(0) = 1"),
    ("u[i]' = 1 for i in 1..2\nguess: u[i] = i*t for i in 1..2", "u1' = 1; u2' = 1; guess: u1 = t, u2 = 2*t"),
    ("u[i]' = k[i] for i in 1..2\nfit: k[i] = 1 in [0, 9] for i in 1..2", "u1' = k1; u2' = k2; fit: k1, k2"),
    ("u[i]' = 1 for i in 1..2\nat t = 1: u[i] = i for i in 1..2", "u1' = 1; u2' = 1; at t = 1: u1 = 1, u2 = 2"),
    (
        "v[i]' = 1 for i in 1..2\nwhen v[i] > 1: v[i] = 0, v[j] += 1 for i in 1..2 for j in 1..2 if j != i",
        "v1' = 1; v2' = 1; when v1 > 1: v1 = 0, v2 += 1; when v2 > 1: v2 = 0, v1 += 1",
    ),
    ("y' = A*y; A = [[1, 2], [3, 4]]; y(0) = [5, 6]", "y1' = y1 + 2*y2; y2' = 3*y1 + 4*y2; y1(0) = 5; y2(0) = 6"),
    ("y' = A.T*y/2; A = [[1, 2], [3, 4]]; y(0) = 0*ones(2)", "y1' = (y1 + 3*y2)/2; y2' = y1 + 2*y2; y1(0) = y2(0) = 0"),
    ("[x', y'] = [[0, 1], [-1, 0]]*[x, y]; [x(0), y(0)] = [1, 2]", "x' = y; y' = -x; x(0) = 1; y(0) = 2"),
    ("z' = [a, 1].T*[[1, 2], [3, 4]]*[z, 1] + [[1, 2]]*[z, 1]; a = 2", "z' = 6*z + 10"),
    ("z' = dot(a, a) + norm(a) + trace(a*a.T) + cross(a, [1, 0]); a = [3, 4]", "z' = 51"),
    ("z' = cross([z, 2, 3], [4, 5, 6])[2] + det([[z, 2], [3, 4]])", "z' = 6 - 2*z"),
    ("z' = (inv(A)*A^3)[1,2] + (A^-1)[2,1] + A[2][2]; A = [[1, 2], [3, 4]]", "z' = 15.5"),
    ("z' = sum(kron(eye(2), diag([1, 2]))*[1, 2, 3, z]) + sum(outer([1, 2], [3, 4]))", "z' = 29 + 2*z"),
    ("y' = tanh(y); y(0) = [i^2 for i in 1..2]", "y1' = tanh(y1); y2' = tanh(y2); y1(0) = 1; y2(0) = 4"),
    ("y' = f(t, y); f(t, x) = [x[2], t*x[1]]; y(0) = [1, 2]", "y1' = y2; y2' = t*y1; y1(0) = 1; y2(0) = 2"),
    (
        "r' = -dV/dr; V(r) = dot(r, r)^2/4; r(0) = [1, 0]",
        "r1' = -r1*s; r2' = -r2*s; r1(0) = 1; r2(0) = 0; s(t) = r1^2 + r2^2",
    ),
    (
        "r' = v; v' = -r; r(0) = [1, 2]; r(1) = 0",
        "r1' = v1; r2' = v2; v1' = -r1; v2' = -r2; r1(0) = 1; r2(0) = 2; r1(1) = r2(1) = 0",
    ),
    (
        "u' = A*u\nA[i,j] = i - j for i in 1..2 for j in 1..2\nu[i](0) = i for i in 1..2",
        "u1' = -u2; u2' = u1; u1(0) = 1; u2(0) = 2",
    ),
    (
        "r[i]' = r[3 - i], r[i](0) = [i, 0] for i in 1..2",
        "r11' = r21; r12' = r22; r21' = r11; r22' = r12; r11(0) = 1; r21(0) = 2; r12(0) = r22(0) = 0",
    ),
    (
        "y' = 0; y(0) = [1, 2]; at t = 1: y = [[0, 1], [1, 0]]*y",
        "y1' = 0; y2' = 0; y1(0) = 1; y2(0) = 2; at t = 1: y1 = y2, y2 = y1",
    ),
    ("lagrangian: sum(q[i]'^2/2 - i*q[i]^2 for i in 1..2)", "lagrangian: q1'^2/2 - q1^2 + q2'^2/2 - 2*q2^2"),
    (
        "r'' = lam*r; dot(r, r) = 1; r(0) = [1, 0]",
        "r1'' = lam*r1; r2'' = lam*r2; r1^2 + r2^2 = 1; r1(0) = 1; r2(0) = 0",
    ),
    ("A[i] -> A[i+1]: i*A[i] for i in 1..2", "A1 -> A2: A1; A2 -> A3: 2*A2"),
    ("y' = [y + 1]*norm(y) - trace; norm(x) = x^3; trace = 2", "y' = (y + 1)*y^3 - 2"),
    ("y' = Piecewise([1, t < 0.5], [2, True]); y(0) = 0", "y' = Piecewise((1, t < 0.5), (2, True)); y(0) = 0"),
]


@pytest.mark.parametrize(("short", "long"), SPELT_OUT)
def test_it_means_what_it_spells_out_to(short, long):
    problem = parse(short + SPAN)
    assert_same(problem, parse(long + SPAN))
    assert_same(restore(*dump(problem)), problem)


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        ("u[i]' = u[i+1] for i in 1..5", "u[i+1]", "'u[6]' is not defined"),
        ("u[i]' = -u[i]", "i]'", "for i in 1..10"),
        ("u[i/2]' = 1 for i in 1..2", "i/2", "whole number"),
        ("u[i]' = 1 for i in 1..N; vary: N in [1, 2]", "N;", "'N'"),
        ("u[i]' = 1 for i in 1:3", ":3", "1..N"),
        ("u[i]' = 1 for i in 1..N; N = 2; at t = 1: N = 3", "N;", "'N'"),
        ("u[i]' = 1 for i in [1, 3]", "[1, 3]", "1..N"),
        ("u[i]' = 1 for i in 1..2\nu[2]' = 0", "u[2]", "u[2]' is defined twice"),
        ("y' = -y for i in 1..2", "i in", "nothing on this line"),
        ("y' = k[1 - y]; k = 2", "y]", "write *"),
        ("y' = sin[y]", "sin", "round brackets"),
        ("y' = A*y; A = eye(2); y(0) = [1, 0, 0]", "A*y", "a 2 by 2 matrix and a vector of 3"),
        ("y' = A*y; A = eye(2); y(0) = 1", "y' =", "shape from its conditions"),
        ("y' = y*y; y(0) = [1, 0]", "y*y", "dot(a, b)"),
        ("y' = y + 1; y(0) = [1, 0]", "y + 1", "ones(n)"),
        ("y'' = -9.81; y(0) = [1, 0]", "y''", "a vector of 2 and a scalar"),
        ("y' = [y[0], 1]; y(0) = [1, 0]", "y[0]", "count from 1"),
        ("y' = 1/y; y(0) = [1, 0]", "/y", "divides by a vector of 2"),
        ("y' = 1; A = [[1, 2], [3, 4, 5]]", "[[1", "equal length"),
        ("y' = 1; A = [1, 2; 3, 4]", "; 3", "[[1, 2], [3, 4]]"),
        ("y' = exp(eye(2))[1,2]", "exp", "two ways"),
        ("y' = y; y(0) = [1, 0]; when y > 1: stop", "y > 1", "expected a scalar"),
        ("u[j]' = 1j*u[j] for j in 1..2", "1j", "Rename the index"),
    ],
)
def test_errors_point_to_what_was_written(text, at, words):
    with pytest.raises(ProblemError) as caught:
        parse(text + SPAN)
    place = caught.value.place
    assert words in caught.value.message
    assert place.text[place.column :].startswith(at)


def test_entries_are_sorted_and_grouped():
    system = parse("u[3]' = 0; y' = y; y(0) = [1, 2]\nu[i]' = 1, w[i] = 2*u[i] for i in 1..2" + SPAN).resolved
    assert system.variables == ("u[1]", "y[1]", "y[2]", "u[2]", "u[3]")
    assert [(group.name, group.indices, group.rank) for group in system.groups] == [
        ("u", ((1,), (2,), (3,)), 0),
        ("y", ((1,), (2,)), 1),
        ("w", ((1,), (2,)), 0),
    ]


CHAIN = "u[i]' = w[i]*A[1,2], u[i](0) = i, w[i] = 2*i for i in 1..N\nN = 2; A = [[1, 2], [3, 4]]" + SPAN


@pytest.mark.parametrize(
    ("overrides", "long"),
    [
        ({"N": 1}, "u1' = 4; u1(0) = 1"),
        ({"w[2]": 7, "u[1](0)": 5}, "u1' = 4; u2' = 14; u1(0) = 5; u2(0) = 2"),
        ({"w": [3, 5], "u(0)": 0}, "u1' = 6; u2' = 10; u1(0) = u2(0) = 0"),
        ({"w": 1, "A[1,2]": 9}, "u1' = 9; u2' = 9; u1(0) = 1; u2(0) = 2"),
        ({"A": np.ones((3, 3)), "u[i](0)": "-i for i in 1..N"}, "u1' = 2; u2' = 4; u1(0) = -1; u2(0) = -2"),
    ],
)
def test_overrides(overrides, long):
    problem = parse(CHAIN).override(overrides)
    assert_same(problem, parse(long + SPAN))
    assert_same(pickle.loads(pickle.dumps(problem)), restore(*dump(problem)))


def test_an_override_of_an_entry_that_is_not_there():
    with pytest.raises(ProblemError, match=r"'w\[3\]' is not a constant"):
        parse(CHAIN).override({"w[3]": 1})


def test_indexed_objects_of_sympy():
    t, size = sp.symbols("t N")
    i = sp.Idx("i", (1, size))
    j = sp.Idx("j")
    u, w = sp.IndexedBase("u"), sp.IndexedBase("w")
    rate = w[i] + sp.Sum(sp.sin(u[j] - u[i]), (j, 1, size)) + sp.Product(u[j], (j, 1, i)) * sp.KroneckerDelta(i, 2)
    problem = symode.Problem(
        sp.Eq(sp.Derivative(u[i], t), rate), {sp.Subs(u[i], t, 0): i / 2}, (t, 0, 1), {size: 3, w[i]: i**2}
    )
    text = """u[i]' = w[i] + sum(sin(u[j] - u[i]) for j in 1..N) + (i = 2)*prod(u[j] for j in 1..i) for i in 1..N
    u[i](0) = i/2, w[i] = i^2 for i in 1..N; N = 3"""
    assert_same(problem, parse(text + SPAN))
    assert_same(restore(*dump(problem)), problem)
    as_text = symode.Problem("u[i]' = i for i in 1..2", {"u[i](0)": "i for i in 1..2"}, (t, 0, 1))
    assert_same(as_text, parse("u[i]' = u[i](0) = i for i in 1..2" + SPAN))


def test_matrices_of_sympy():
    t = sp.Symbol("t")
    y = sp.Function("y")
    matrix = sp.MatrixSymbol("A", 2, 2)
    state = sp.MatrixSymbol("y", 2, 1)
    text = parse("y' = (A.T*A + eye(2))*y*A[1,2]; A = [[1, 2], [3, 4]]; y(0) = [5, 6]" + SPAN)
    rate = (matrix.T * matrix + sp.Identity(2)) * state * matrix[0, 1]
    for value in ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]]), sp.Matrix([[1, 2], [3, 4]])):
        problem = symode.Problem({y(t).diff(t): rate}, {y(0): sp.Matrix([5, 6])}, (t, 0, 1), {matrix: value})
        assert_same(problem, text)
    fitted = symode.Problem({y(t).diff(t): rate}, {y(0): (5, 6)}, (t, 0, 1), fit={matrix: np.array([[1, 2], [3, 4]])})
    assert [(unknown.name, unknown.start) for unknown in fitted.resolved.unknowns][1] == ("A[1,2]", 2)
    parts = sp.ImmutableMatrix([sp.Function("y1")(t), sp.Function("y2")(t)])
    explicit = sp.Eq(parts.diff(t), sp.Matrix([[22, 28], [28, 42]]) * parts)
    assert_same(symode.Problem(explicit, {parts.subs(t, 0): [5, 6]}, (t, 0, 1)), text)


def test_a_pendulum_from_sympy_physics_mechanics():
    t = mechanics.dynamicsymbols._t
    angle = mechanics.dynamicsymbols("angle")
    method = mechanics.LagrangesMethod(angle.diff(t) ** 2 / 2 + 4 * sp.cos(angle), [angle])
    conditions = {angle.subs(t, 0): 1, angle.diff(t).subs(t, 0): 0}
    quarter_period = float(sp.elliptic_k(np.sin(0.5) ** 2)) / 2
    solution = symode.solve(symode.Problem(method.form_lagranges_equations(), conditions, (t, 0, 1)), reference=False)
    assert solution(np.array([quarter_period]))[0, 0] == pytest.approx(0, abs=1e-6)


def solved(text):
    return symode.solve(parse(text), reference=False)


def test_a_complex_system_follows_the_matrix_exponential():
    solution = solved("1j*psi' = H*psi; H = [[1, 2j], [-2j, 0]]; psi(0) = [1, 0]; size = norm(psi)" + SPAN)
    exact = np.array([expm(-1j * time * np.array([[1, 2j], [-2j, 0]]))[:, 0] for time in TIMES]).T
    np.testing.assert_allclose(solution(TIMES), exact, atol=1e-6)
    np.testing.assert_allclose(solution.outputs(TIMES)["size"], 1, atol=1e-6)


def test_a_riccati_equation_settles_on_its_algebraic_solution():
    text = "P' = A.T*P + P*A - P*B*B.T*P + eye(2); A = [[0, 1], [0, 0]]; B = [0, 1]; P(0) = zeros(2, 2); t in [0, 20]"
    exact = solve_continuous_are([[0, 1], [0, 0]], [[0], [1]], np.eye(2), [[1]])
    np.testing.assert_allclose(solved(text)(np.array([20.0])).reshape(2, 2), exact, atol=1e-5)


def test_three_bodies_keep_lagranges_triangle():
    text = """r[i]'' = sum((r[j] - r[i])/norm(r[j] - r[i])^3 for j in 1..3 if j != i) for i in 1..3
    r[i](0) = [cos(2*pi*i/3), sin(2*pi*i/3)], r[i]'(0) = w*[-sin(2*pi*i/3), cos(2*pi*i/3)] for i in 1..3
    w = 3^(-1/4)"""
    angle = 3**-0.25 * TIMES
    np.testing.assert_allclose(solved(text + SPAN)(TIMES)[4:], [np.cos(angle), np.sin(angle)], atol=1e-6)


def test_a_caputo_derivative_takes_a_vector():
    problem = symode.parse("caputo(x, a) = b; a = 0.9; b = [1, 2]; x(0) = [0, 0]; t in [0, 1]")
    values = symode.solve(problem, tol=1e-3, reference=False)(1.0)
    np.testing.assert_allclose(values * float(sp.gamma(1.9)), [1, 2], rtol=1e-3)


def test_the_maximum_of_one_curve_is_not_taken_for_the_curve():
    with pytest.raises(symode.ProblemError, match="max compares two or more values"):
        symode.parse("y' = cos(t); y(0) = 0; peak = max(y); t in [0, 5]")
