"""`Problem` from SymPy objects says what a file says; overrides, pickling and saving keep its meaning."""

import dataclasses
import json
import pickle
from collections.abc import Mapping

import numpy as np
import pytest
import sympy as sp

from symode.errors import Place, ProblemError
from symode.language import dump, parse, read, restore
from symode.language.problem import Problem
from symode.system.calculus import time_derivative
from symode.system.records import jet

t, w0, k, tau, L, u, T = sp.symbols("t w0 k tau L u T")
x, y, z, f, V, drive = sp.symbols("x y z f V drive", cls=sp.Function)
dy = y(t).diff(t)


def meaning(value):
    """Plain data, without places."""
    if isinstance(value, Problem):
        return meaning(dataclasses.replace(value.resolved, notes=()))
    if dataclasses.is_dataclass(value):
        return {name: meaning(part) for name, part in vars(value).items() if not isinstance(part, Place)}
    if isinstance(value, Mapping):
        return {key: meaning(part) for key, part in value.items()}
    return [meaning(part) for part in value] if isinstance(value, tuple | np.ndarray) else value


PAIRS = {
    "duffing": (
        "y'' + w0^2*(y^3 - y) = 0; y(0) = 1.8, y'(0) = 0; w0 = 12; t in [0, 1]; invariant: y'^2/2 + w0^2*y^4",
        lambda: Problem(
            [y(t).diff(t, 2) + w0**2 * (y(t) ** 3 - y(t))],
            conditions={y(0): 1.8, dy.subs(t, 0): 0},
            span=(t, 0, 1),
            constants={w0: 12},
            invariants=[dy**2 / 2 + w0**2 * y(t) ** 4],
        ),
    ),
    "eigenvalue": (
        "y'' = -k*y; y(0) = 0; y'(L) + 2*y(L) = 0; integrate(y^2, (t, 0, L)) = 1; L = pi; t in [0, L]\n"
        "fit: k = 3 in [0, inf]; guess: y = sin(t); exact: y = sin(t*sqrt(k)); set: tol = 1e-9",
        lambda: Problem(
            sp.Eq(y(t).diff(t, 2), -k * y(t)),
            [y(0), sp.Eq(dy.subs(t, L) + 2 * y(L), 0), sp.Eq(sp.Integral(y(t) ** 2, (t, 0, L)), 1)],
            (t, 0, L),
            {"L": sp.pi},
            fit={k: (3, 0, np.inf)},
            guess={y(t): sp.sin(t)},
            exact={y: sp.sin(t * sp.sqrt(k))},
            options={"tol": 1e-9},
        ),
    ),
    "delay and events": (
        "y' = -y(t - tau) + y'(t - tau)/4 + Piecewise((1, t < 1 and y > 0), (0, True)); history: y = 1\n"
        "vary: tau in [1, 2]; t in [0, 5]; at t = 1 every 2: y = y + 0.5; when y = 0 and y' < 0: stop",
        lambda: Problem(
            [sp.Eq(dy, -y(t - tau) + y(t - tau).diff(t) / 4 + sp.Piecewise((1, (t < 1) & (y(t) > 0)), (0, True)))],
            span=(t, 0, 5),
            history={y(t): 1},
            vary={tau: (1, 2)},
            events=[
                {"at": 1, "every": 2, "set": {y(t): y(t) + 0.5}},
                {"when": sp.Eq(y(t), 0) & (dy < 0), "stop": True},
            ],
        ),
    ),
    "definitions and constraints": (
        "x' = -V'(x) + z; 0 = z^3 + x; V(u) = u^4; w0 = x + exp(1); x(0) = -1; t in [0, 1]; energy: x",
        lambda: Problem(
            sp.Matrix([x(t).diff(t) + V(x(t)).diff(x(t)) - z(t), -(z(t) ** 3) - x(t)]),
            {x(0): np.int64(-1)},
            (t, 0, np.float64(1)),
            invariants={"energy": x(t)},
            definitions={V: sp.Lambda(u, u**4), w0: x(t) + sp.E},
        ),
    ),
    "data": (
        "y' = -k*T*f(y) + drive; t in [0, 2]; fit: k, y(0), f(y); data: runs.csv by T; input: drive from runs.csv",
        lambda: Problem(
            [sp.Eq(dy, -k * T * f(y(t)) + drive(t))],
            span=(t, 0, 2),
            fit=[k, y(0), f(y(t))],
            data={t: [0, 2, 2], y(t): [1, 0.1, np.nan], dy: [np.nan, 4, 1 / 3], "y_sd": [1, 2, 3], T: [5, 5, 7]},
            by=T,
            inputs={drive(t): ([0, 2], [1, 3])},
        ),
    ),
}


@pytest.fixture
def written(tmp_path):
    def write(text):
        rows = f"t,y,y',y_sd,T,drive,patient\n0,1,,1,5,1,Ada\n2,0.1,4,2,5,3,Ada\n2,,{1 / 3},3,7,3,Ben\n"
        (tmp_path / "runs.csv").write_text(rows)
        (tmp_path / "problem.txt").write_text(text)
        return read(tmp_path / "problem.txt")

    return write


@pytest.mark.parametrize("name", PAIRS)
def test_sympy_objects_say_what_the_file_says(name, written):
    text, build = PAIRS[name]
    assert meaning(build()) == meaning(written(text))


@pytest.mark.parametrize("name", PAIRS)
def test_saving_and_pickling_keep_the_meaning_without_the_files(name, written, tmp_path):
    text, build = PAIRS[name]
    problems = [build(), written(text).override({"t": "0..2"} if name == "duffing" else {})]
    (tmp_path / "runs.csv").unlink()
    for problem in problems:
        saved, arrays = dump(problem)
        assert meaning(restore(saved, arrays)) == meaning(pickle.loads(pickle.dumps(problem))) == meaning(problem)
        assert "Ada" not in saved
        assert str(tmp_path) not in saved
        assert problem._repr_latex_().count("{") == problem._repr_latex_().count("}")


def test_a_damaged_dump_is_refused():
    saved, _ = dump(parse("y' = -y; y(0) = 1; t in [0, 1]"))
    for damaged in (saved[:-9], "[]", "[" * 10**5, saved.replace('"negative"', '"exec"'), saved.replace('"1"', '"x"')):
        with pytest.raises(ProblemError, match="damaged"):
            restore(damaged, {})
    with pytest.raises(ProblemError, match="damaged"):
        restore(json.dumps(json.loads(saved) | {"options": {"out": "file.csv"}}), {})


def test_names_that_are_no_formulas():
    omega, theta = sp.Symbol(r"\omega_{0}"), sp.Function("θ 1")
    problem = Problem([theta(t).diff(t) - omega * sp.pi], {theta(0): 0}, (t, 0, 1), {omega: 2, "pi": 3})
    changed = restore(*dump(problem.override({r"\omega_{0}": 5})))
    assert changed.system.equations[0].expression == jet("θ 1", 1) - 5 * sp.pi


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"equations": [dy + k * y(t)]}, r"equations\[0\]: 'k' is not defined"),
        ({"equations": [dy - sp.besselj(t, 1)]}, "constant arguments"),
        ({"equations": [dy - sp.Limit(t**k, k, 0)]}, "not a known function"),
        ({"equations": [dy - sp.DiracDelta(t)]}, "event"),
        ({"equations": [dy == 0]}, "not =="),
        ({"equations": [y(t, u).diff(t) - y(t, u).diff(u)]}, "partial"),
        ({"equations": [object()]}, "expected"),
        ({"conditions": {y(0): float("nan")}}, "finite"),
        ({"conditions": {y(t): 1}}, "point"),
        ({"span": (0, 1)}, "span"),
        ({"span": (t, sp.oo, 0)}, "lower to a higher"),
        ({"constants": {k: 10**400}}, "too large"),
        ({"events": [{"at": 1}]}, "event"),
        ({"vary": {k: 1}}, "two ends"),
        ({"data": {"t": [0, 1], "y": [1]}}, "same length"),
    ],
)
def test_bad_arguments(changes, words):
    with pytest.raises(ProblemError, match=words):
        Problem(**{"equations": [dy + y(t)], "conditions": {y(0): 1}, "span": (t, 0, 1)} | changes)


BASE = "y'' = -k*w*y; y(t0) = a, y'(0) = 0; t0 = 0, a = 1; k = 2*a; w = 3; t in [0, 1]"


@pytest.mark.parametrize(
    ("before", "overrides", "after"),
    [
        (BASE, {"a": 1.5}, BASE.replace("a = 1", "a = 1.5")),
        (BASE, {k: "pi/2", "y′(0)": "-a"}, BASE.replace("2*a", "pi/2").replace("y'(0) = 0", "y'(0) = -a")),
        (BASE, {"y(0)": 1.4}, BASE.replace("y(t0) = a", "y(0) = 1.4")),
        (BASE, {"t": "0..5"}, BASE.replace("[0, 1]", "[0, 5]")),
        (BASE, {t: (0, 5)}, BASE.replace("[0, 1]", "[0, 5]")),
        (BASE.replace("w = 3", "vary: w in [1, 5]"), {"w": 3}, BASE),
        (BASE.replace("w = 3", "fit: w"), {"w": 3}, BASE),
        (BASE.replace("w = 3", "w = 3; fit: y(0)"), {"y(0)": 1}, BASE),
    ],
)
def test_an_override_equals_the_edited_file(before, overrides, after):
    problem = parse(before)
    assert meaning(problem.override(overrides)) == meaning(parse(after))
    assert meaning(problem) == meaning(parse(before))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"W": 1}, "Did you mean 'w'"),
        ({"y": 1}, r"y\(0\)"),
        ({"y(1)": 1}, "no condition"),
        ({"w": "1,5"}, "comma"),
        ({"w": "fast"}, "'fast' is not defined"),
        ({"w": None}, "expected"),
        ({"t": "1..2"}, "outside the span"),
        ({"t": 5}, "two ends"),
    ],
)
def test_bad_overrides(overrides, words):
    with pytest.raises(ProblemError, match=words):
        parse(BASE).override(overrides)


def test_unknowns_may_wait_for_their_data():
    problem = parse("y' = -k*y; y(0) = 1; t in [0, 1]; fit: k")
    with pytest.raises(ProblemError, match="data"):
        _ = problem.system
    assert problem.with_data({"t": [1], "y": [0.5]}).system.experiments[0].series[0].values == [0.5]


def test_a_problem_shows_as_mathematics():
    shown = parse("theta'' + theta'^2/2 = 0; theta(0) = 1.8; t in [0, 2]")._repr_latex_()
    assert r"{\theta}''" in shown
    assert r"{\theta}(0) &=" in shown


def test_time_derivative_agrees_with_sympy():
    system = parse("y'' = -y; x' = y; t in [0, 1]").system
    X, Y, Y1, s = jet("x"), jet("y"), jet("y", 1), system.time
    expression = sp.atan2(X, Y) * s**X + sp.Abs(Y1 - 2) * sp.Max(X, Y, s) + sp.Mod(s * Y, X) + sp.erf(X / Y) ** 3
    paths = {X: 1 + sp.sin(s) / 3, Y: sp.exp(s)}
    paths |= {jet(v.name, n): paths[v].diff(s, n) for v in (X, Y) for n in (1, 2)}
    along, step = expression.xreplace(paths), sp.Rational(1, 10**8)
    central = (along.subs(s, sp.S.Half + step) - along.subs(s, sp.S.Half - step)) / (2 * step)
    found = time_derivative(expression, system).xreplace(paths).subs(s, sp.S.Half)
    assert abs(sp.N(found - central, 30)) < 1e-12


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (sp.Abs(y(t) - 1).diff(y(t)), -1),
        (sp.real_root(y(t), 3), -2),
        (sp.SingularityFunction(t, 1, 2) + sp.SingularityFunction(t, 3, 0) + sp.SingularityFunction(t, 4, 1), 5),
    ],
)
def test_what_sympy_derives_for_real_functions_is_read(expression, value):
    system = Problem([sp.Matrix([y(t).diff(t) - expression])], {y(0): 1}, (t, 0, 5)).system
    found = -system.equations[0].expression.subs({jet("y", 1): 0, jet("y"): -8, system.time: 3})
    assert float(found) == pytest.approx(value)


def test_an_event_may_list_its_times():
    problem = Problem(y(t).diff(t), {y(0): 1}, (t, 0, 5), events={"at": [1, 2], "set": {y(t): 0}})
    assert [event.at for event in problem.system.events] == [1, 2]
