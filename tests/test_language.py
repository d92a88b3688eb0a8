"""What equation files mean. Each spelling is compared with the mathematics that it should give."""

import math

import pytest
import sympy as sp

from symode.language import parse, read
from symode.system.records import jet

t = sp.Symbol("t", real=True)
x, y, z = map(jet, "xyz")
x1, y1, y2 = jet("x", 1), jet("y", 1), jet("y", 2)
R = sp.Rational


def system(text):
    return parse(text).resolved


def same(found, wanted):
    """Equal as functions, at a few fixed points."""
    symbols = sorted(found.free_symbols | wanted.free_symbols, key=str)
    points = [{s: R(3 + 2 * i + k, 17) for i, s in enumerate(symbols)} for k in (0, 5, 31)]
    return all(abs(sp.N((found - wanted).xreplace(point), 30)) < 1e-14 for point in points)


def values(text):
    """What the conditions give to each (jet, time)."""
    found = {}
    for condition in system(text).conditions:
        (sample,) = condition.samples
        found[sample.expression.name, sample.start] = sp.solve(condition.expression, sample.symbol)[0]
    return found


@pytest.mark.parametrize(
    "line",
    [
        "y'' + 3*y' = 0",
        "y''(t) + 3y'(t) == 0",
        "y″ + 3·y′ = 0",
        "y’’ + 3×y’ = 0",
        'y" + 3*y´ = 0',
        "ÿ + 3ẏ = 0",
        "y\u0308\u00a0+\u20093*y\u0307",
        "d2y/dt2 + 3*dy/dt",
        "d^2y/dt^2 + 3 dy/dt = 0",
        "d²y/dt² = −3*dy/dt",
        "d**2 y / d t**2 + 3*d y/d t",
        "d^2/dt^2(y) + d/dt(3*y)",
        "d/dt(dy/dt) + 3*d(y)/dt",
        "d/dt y' + 3*dy(t)/dt",
        "(y' + 3*y)' = 0",
        "(y)'' + [3*y]' = 0",
        "diff(y, t, 2) + 3*diff(y, t)",
        "diff(y, t, t) + 3*diff(y)",
        "Eq(Derivative(y(t), (t, 2)), -3*y(t).diff(t))",
        "y(t).diff(t).diff(t) + 3*y(t).diff()",
        "y'' +\n\n  # damping\n  3*y' = 0",
        "y''\n  + 3*y'\n  = 0",
        "y'' = 0\n  - 3*y'",
        "y'' =\n  -(3 # runs on\n *y')",
    ],
)
def test_spellings_of_one_equation(line):
    (equation,) = system(f"{line}\nt in [0, 1]").equations
    assert equation.expression == y2 + 3 * y1


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("-y^2", -(y**2)),
        ("2y^2", 2 * y**2),
        ("2^3^2*y", 512 * y),
        ("2^-1*y", y / 2),
        ("-2^2 + y", y - 4),
        ("y/2/4*3", 3 * y / 8),
        ("2y/3", 2 * y / 3),
        ("3(1 - y)^2", 3 * (1 - y) ** 2),
        ("2e-3*y + .5 + 5. + 1E1", y / 500 + R(31, 2)),
        ("1.5×10⁻³*y²", R(3, 2000) * y**2),
        ("½y + √y", y / 2 + sp.sqrt(y)),
        ("2e^(-t) + E^y", 2 * sp.exp(-t) + sp.exp(y)),
        ("2π*sin(pi*t) + sin(pi) + cos(π/3)", 2 * sp.pi * sp.sin(sp.pi * t) + R(1, 2)),
        ("ln(y) + log10(y) + log2(y) + log(y, 3)", sp.log(y) * (1 + 1 / sp.log(10) + 1 / sp.log(2) + 1 / sp.log(3))),
        ("arctan(y) + arsinh(y) + atan2(y, t) + sech(t)", sp.atan(y) + sp.asinh(y) + sp.atan2(y, t) + sp.sech(t)),
        ("abs(y - 1) + max(y, t, 0.5) + sgn(t - y)", abs(y - 1) + sp.Max(y, t, R(1, 2)) + sp.sign(t - y)),
        ("cbrt(y - 9) + cbrt(-8)", -((9 - y) ** R(1, 3)) - 2),
        ("Mod(t, 0.3) + floor(log10(1000)) + Mod(0.3, 0.1)", sp.Mod(t, R(3, 10)) + 3),
        ("factorial(4)*y + besselj(0, 1) + gamma(0.5)^2", 24 * y + sp.besselj(0, 1) + sp.pi),
        ("Piecewise((y, 0 < t < 1 and y > 0), (2, t > 9 | y < -1), (3, True))", sp.Piecewise((y, t < 1), (3, True))),
        ("Piecewise((1/a, a > 0), (y, True)); a = 0", y),
        ("Piecewise((y, u > 1), (0, True)); u = Piecewise((2, t < 1), (0, True))", sp.Piecewise((y, t < 1), (0, True))),
        ("diff(sin(t), t) + (Abs(y)*t)' - t*sign(y)*y'", sp.cos(t) + abs(y)),
        ("-V'(y) - dV/dy - diff(V(y), y); V(y) = y^4/4", -3 * y**3),
        ("f(y, 2) + g(t - 1) + g(y); f(y, t) = y^t; g(t) = 3*t", y**2 + 3 * (t - 1) + 3 * y),
        ("f(t) + f'(t); f(s) = s^2", t**2 + 2 * t),
        ("dx/dt*y; dx = 1, dt = 4", y / 4),
        ("delta/depth*y; delta = 1, depth = 4", y / 4),
        ("pi*y + e^t + gamma*lambda; pi = 3, e = 2, gamma = 5, lambda = 2", 3 * y + 2**t + 10),
        ("β*y + beta + µ + ω₀; β = 2, beta = 3, μ = 4, ω0 = 1", 2 * y + 8),
        ("Zähler*y + at + set; Zähler = 2, at = 3, set = 4", 2 * y + 7),
        ("y*exp(-1000) + (2*y)^0.123456789", (2 * y) ** R(123456789, 10**9)),
    ],
)
def test_expressions(text, wanted):
    (equation,) = system(f"y' = {text}\nt in [0, 1]").equations
    assert same(y1 - equation.expression, wanted)


def test_typed_numbers_stay_exact():
    (equation,) = system("y' = (0.1 + 1/3)*y*sqrt(2)^2; t in [0, 1]").equations
    assert equation.expression == y1 - R(13, 15) * y


def test_a_late_decay_is_not_split_into_an_overflow():
    (equation,) = system("y' = exp(-sqrt(2)*(t - 2000)); t in [2000, 2001]").equations
    assert all(abs(number) < 1e4 for number in equation.expression.doit().atoms(sp.Number))


@pytest.mark.parametrize(
    "line", ["t in [0, 2*pi]", "t IN (0, 2pi)", "t = 0..2*pi", "t ∈ [0, 2π]", "t in 0 .. T; T = 2pi", "0 <= t <= 2pi"]
)
def test_spans(line):
    assert system(f"dy/dt = 1\n{line}").span == (0, 2 * math.pi)


@pytest.mark.parametrize(
    ("text", "variables", "orders", "outputs"),
    [
        ("S' = -E; E' = I; I' = 1; N = S + E + I", "S E I", (1, 1, 1), ["N"]),
        ("d/dt(m*v) = m; dm/dt = m", "m v", (1, 1), []),
        ("(p*y')' = -1; p = 1 + t", "y", (2,), ["p"]),
        ("p'*y' + p*y'' = f'; p = 1 + t; f = t^2", "y", (2,), ["p", "f"]),
        ("x' = dx; dx' = -x", "x dx", (1, 1), []),
        ("x' = u; y' = 1; y = 2*x", "x y u", (1, 1, 0), []),
        ("x' = y; y = 2*x", "x", (1,), ["y"]),
        ("v = x'; v' = -x", "x v", (1, 1), []),
        ("y = t*y' + y'^2", "y", (1,), []),
        ("a' = -a; b' = c; a + b + c = 1", "a b c", (1, 1, 0), []),
        ("e' = -e^t", "e", (1,), []),
        ("diff(gamma(t), t) = zeta(t); diff(zeta(t), t) = 1; gamma(0) = 1", "gamma zeta", (1, 1), []),
        ("d/dt(diff(L, q')) = diff(L, q); L = q'^2/2 + cos(q)", "q", (2,), ["L"]),
        ("(k(u)*u')' = 0; k(u) = 1 + u", "u", (2,), []),
        ("diff' = -diff(t); diff(0) = 1", "diff", (1,), []),
        ("y' = drive; drive(t) = sin(t)", "y", (1,), []),
    ],
)
def test_variables_and_definitions(text, variables, orders, outputs):
    found = system(f"{text}; t in [0, 1]")
    assert (found.variables, found.orders) == (tuple(variables.split()), orders)
    assert [output.name for output in found.outputs] == outputs


@pytest.mark.parametrize(
    "line",
    [
        "y'(1) = 3",
        "y'(a) = 3; a = 1",
        "dy/dt(1) = 3",
        "y(t).diff(t).subs(t, 1) = 3",
        "Subs(Derivative(y(t), t), t, 1) - 3",
        "v(1) = 3; v = y'",
        "p(1)*y'(1) = 3; p = t^2",
        "(2*y)'(1) = 6",
        "y'(1) = 3, y'(1) = 3",
    ],
)
def test_spellings_of_one_condition(line):
    assert values(f"y'' = 0; t in [0, 2]; {line}") == {("y'", 1.0): 3}


def test_chained_conditions():
    assert values("y'' = 1; y(0) = y'(1) = 2; t in [0, 1]") == {("y", 0): 2, ("y'", 1): 2}


def test_a_named_point_makes_a_condition_and_an_argument_a_function():
    assert values("y' = V(y); y(a) = a; V(a) = a^2; a = 0.5; t in [0, 1]") == {("y", 0.5): R(1, 2)}


def test_periodic_and_integral_conditions():
    periodic, integral = system("y'' = y; y(0) = y(2pi); integrate(y^2, (t, 0, pi)) = 1; t in [0, 2pi]").conditions
    assert [(s.expression, s.start, s.end) for s in periodic.samples] == [(y, 0, None), (y, 2 * math.pi, None)]
    assert periodic.expression == periodic.samples[0].symbol - periodic.samples[1].symbol
    (sample,) = integral.samples
    assert (sample.expression, sample.start, sample.end, integral.expression) == (y**2, 0, math.pi, sample.symbol - 1)


def test_invariants():
    found = system("y'' = -y; t in [0, 1]; Energy = y'^2 + y^2\nINVARIANT: L = 2*y, y^3")
    assert [(s.name, s.expression) for s in found.invariants] == [
        ("Energy", y1**2 + y**2),
        ("L", 2 * y),
        ("invariant 2", y**3),
    ]
    assert not found.outputs


def test_energy_that_an_equation_uses_is_a_definition():
    found = system("y'' = -y*gain; gain = 1 + energy; energy = y^2; t in [0, 1]")
    assert not found.invariants
    assert [output.name for output in found.outputs] == ["gain", "energy"]


def test_history_gives_the_missing_initial_values():
    text = "y'' = -y(t - tau) + y'(t - 2*tau); tau = 0.5; history: y = 2 + sin(3*t); t in [0, 4]"
    assert [(lag.variable, lag.order, lag.delay) for lag in system(text).lags] == [("y", 0, R(1, 2)), ("y", 1, 1)]
    assert values(text) == {("y", 0): 2, ("y'", 0): 3}
    assert values(text + "; y(0) = 7") == {("y", 0): 7, ("y'", 0): 3}


def test_events():
    dose, bounce, stop, spike = system(
        """x' = -x; y'' = -1; t in [0, 9]; d = 2
        at t = 0 every 8: x = x + d, y += 1; when y = 0 and y' < 0: y' = -0.9*y'
        When x = 0.5: STOP
        when x >= 30: x = 0"""
    ).events
    assert (dose.at, dose.every, dose.changes) == (0, 8, {x: x + 2, y: y + 1})
    assert (bounce.trigger, bounce.changes) == (sp.Eq(y, 0) & (y1 < 0), {y1: -R(9, 10) * y1})
    assert (stop.trigger, stop.stop, stop.changes) == (sp.Eq(x, R(1, 2)), True, {})
    assert spike.trigger == (x >= 30)


def test_unknowns_and_families():
    found = system(
        """y'' = a*b*c*d*w*f(y); t in [0, 1]; y(0) = 4
        fit: a, b = 2, c in [0, inf], d = 1 in [-oo, 2pi], y(0), y'(0) = 3, f(y)
        vary: w in [1, 2]"""
    )
    inf = math.inf
    assert [(p.name, p.start, p.low, p.high) for p in found.parameters] == [
        ("a", None, -inf, inf),
        ("b", 2, -inf, inf),
        ("c", None, 0, inf),
        ("d", 1, -inf, 2 * math.pi),
        ("y(0)", 4, -inf, inf),
        ("y'(0)", 3, -inf, inf),
        ("w", None, 1, 2),
    ]
    for condition, unknown in zip(found.conditions, found.unknowns[-2:], strict=True):
        assert condition.expression == condition.samples[0].symbol - unknown.symbol != 0
    (term,) = found.unknown_terms
    assert term.arguments == (y,)
    assert found.equations[0].expression.has(term.function(y))


@pytest.mark.parametrize(("text", "argument"), [("f(2*y); fit: f(u)", 2 * y), ("-f*y; fit: f(t)", t)])
def test_unknown_functions(text, argument):
    found = system(f"t in [0, 1]; y' = {text}, y(1/2)")
    assert found.unknown_terms[0].arguments == (argument,)
    assert [unknown.name for unknown in found.unknowns] == ["y(0.5)"]


def test_options():
    found = system(
        "y' = 1; t in [0, 1], SET: tol = 1e-10, network = mlp, samples = [0, 0.5], max-seconds = 3; y(0) = 1"
    )
    assert found.options == {"tol": 1e-10, "network": "mlp", "samples": (0, 0.5), "max_seconds": 3}
    assert len(found.conditions) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_files_as_they_are_saved(tmp_path, encoding, ending):
    lines = ["# Cooling", "T' = -T  # it's in °C (roughly", "", "\tT( 0 ) = 90#hot", "t in [0,", "  30]"]
    path = tmp_path / "cup.txt"
    path.write_bytes(ending.join(lines).encode(encoding))
    found = read(path).system
    assert (found.title, found.span, found.conditions[0].place.line) == ("Cooling", (0, 30), 4)


@pytest.mark.parametrize(
    ("expression", "slopes"),
    [
        ("Piecewise((1, t < 1/2), (2*t, True))", (0, 2)),
        ("Piecewise((sin(t), 2*t <= 1), (sin(0.5), t > 0.5))", (math.cos(0.25), 0)),
        ("(t - 1/2)*Heaviside(t - 1/2)", (0, 1)),
        ("t*Heaviside(1/2 - t) + Heaviside(t - 1/2)/2", (1, 0)),
        ("(Abs(t - 1/2)^3)'", (1.5, 1.5)),
    ],
)
def test_continuous_pieces_can_be_differentiated(expression, slopes):
    (equation,) = system(f"y' = ({expression})'; t in [0, 1]").equations
    found = [float((y1 - equation.expression).subs(t, time)) for time in (R(1, 4), R(3, 4))]
    assert found == pytest.approx(slopes)


def test_a_potential_in_pieces_gives_a_force():
    (equation,) = system("y'' = -V'(y); V(u) = Piecewise((u^2, u < 0), (0, True)); t in [0, 1]").equations
    assert [(equation.expression - y2).subs(y, value) for value in (-3, 3)] == [-6, 0]


@pytest.mark.parametrize("slope", ["dy(0)/dt", "y'(t = 0)", "diff(y(0), t)"])
def test_a_derivative_of_a_value_at_a_point_is_the_slope_there(slope):
    assert values(f"y'' = -y; {slope} = 2; t in [0, 1]") == {("y'", 0.0): 2}


def test_a_tolerance_without_its_keyword_is_pointed_out():
    assert "set: tol" in system("y' = -y; tol = 1e-9; t in [0, 1]").notes[0]


@pytest.mark.parametrize("name", ["Si", "Ci", "Ei"])
def test_a_function_is_a_variable_only_if_it_has_an_equation(name):
    as_function = system(f"y' = {name}(t); y(1) = 0; t in [1, 2]")
    assert as_function.variables == ("y",)
    assert as_function.equations[0].expression.has(getattr(sp, name))
    assert system(f"y' = {name}(t); 0 = {name}(t) + y; y(1) = 0; t in [1, 2]").variables == ("y", name)
