"""Bad input is refused with its line, its cause and the likely fix."""

import pytest

from symode.errors import ProblemError
from symode.language import parse, read

GOOD = "y' = -y\ny(0) = 1\nt in [0, 1]\n"


def refusal(text):
    with pytest.raises(ProblemError) as caught:
        _ = parse(text).system
    return caught.value


def test_an_error_shows_file_line_caret_and_fix(tmp_path):
    path = tmp_path / "duffing.txt"
    path.write_text("# Duffing\ny'' + w^2*(y^3 - y) = 0\nw0 = 12\nt in [0, 1]\n")
    with pytest.raises(ProblemError) as caught:
        read(path)
    assert str(caught.value).splitlines() == [
        f"{path}, line 2: 'w' is not defined. Did you mean 'w0'?",
        "  y'' + w^2*(y^3 - y) = 0",
        "        ^",
    ]


@pytest.mark.parametrize(
    ("equation", "words"),
    [
        ("y' = 1/2y", "*"),
        ("y' = 2^3y", "two ways"),
        ("y' = sin^2(y)", "sin(x)^2"),
        ("y' = y(1 - y)", "y*("),
        ("y' = k(1 - y); k = 2", "k*("),
        ("y' = k(t); k = 2", "k*("),
        ("y' = t(1 - y)", "t*("),
        ("y' = r(t - 1)*y; r = sin(t)", "r*("),
        ("y' = r(1 - a)*y; r = sin(t), a = 0.5", "*"),
        ("y' = (1 + y)(1 - y)", "*"),
        ("y' = sin y", "brackets"),
        ("y' = ky; k = 1", "k*y"),
        ("y' = y(t - 1)", "history"),
        ("y' = y(t + 1); history: y = 1", "future"),
        ("y' = y(t/2)", "delay needs a 'history:'"),
        ("y' = y(0)*y", "y(0)"),
        ("y' = -0,5*y", "comma"),
        ("y' + 0,5*y = 0", "comma"),
        ("y' = exp(-0,5*t)", "comma"),
        ("y' = (0,5*t)", "comma"),
        ("y' = sinn(y)", "'sin'"),
        ("y' = sinn(t)", "'sin'"),
        ("y' = sinn(t - 1)", "'sin'"),
        ("y' = sinn(2)*y", "'sin'"),
        ("y' = -E*y", "'E' is not defined"),
        ("y' = e^2*y", "exp(1)"),
        ("y' = I*y", "'I' is not defined"),
        ("y' = 0*k - y", "'k' is not defined"),
        ("(k*y')' = 0", "'k' is not defined"),
        ("y' = x'", "equation is missing"),
        ("y' = x; x(0) = 1", "no equation"),
        ("y' = 1; y' = 2", "too many equations"),
        ("y' = 1; y = 2", "y(0)"),
        ("y' = besselj(t, 1)", "constant arguments"),
        ("y' = DiracDelta(t - 1)", "event"),
        ("y' = (t*Heaviside(t - 1))'", "DiracDelta"),
        ("y' = (y*Piecewise((1, t < 1), (2, True)))'", "jump"),
        ("y' = (Abs(t - 1)*y)''", "jump"),
        ("y' = (t*floor(t))'", "jump"),
        ("y' = (Heaviside(t - 1)*Heaviside(2*t - 2))'", "jump"),
        ("y' = (y(0)*y)'", "y'(0)"),
        ("dy/dt = -y; dt = 0.01", "dt is defined on line 2"),
        ("y' = -g; g = 9.81 m/s^2", "unit"),
        ("y' = u(t - 1)", "Heaviside"),
        ("y' = delta(t - 1)", "event"),
        ("y' = i*y", "write 1j"),
        ("y' = sin(2πt)", "π*t"),
        ("y' = 1 if t < 1 else 0", "Piecewise"),
        ("y' = -x[1]", "'x[1]' is not defined"),
        ("y' = np.sin(y)", "sin(x) for np.sin(x)"),
        ("y' = -y // decay", "#"),
        ("y' = |y|", "Abs"),
        ("y' = sqrt(-y^2)", "not a real"),
        ("y' = y/(t - t)", "division by zero"),
        ("y' = -(y", "never closed"),
        ("y' = -y)", "closes no"),
        ("y' = 2 y = 2", "one '='"),
        ("y' = 5%", "Mod"),
        ("y' = dy/dt^2", "(dy/dt)^2"),
        ("d/dt y^2 = 1", "not clear"),
        ("y' = dose/dt; dose = 1", "'dt' is not defined"),
        ("dy/dx = y", "span names 't'"),
        ("diff(u(x, t), t) = diff(u(x, t), x, 2)", "partial"),
        ("∂u/∂t = 1", "ordinary"),
        ("y' = y.__class__", "only .diff"),
        ("y' = __import__('math').pi", "expected"),
    ],
)
def test_bad_equations(equation, words):
    error = refusal(f"t in [0, 1]\n{equation}")
    assert error.place.line == 2
    assert words in error.message


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("k = 1; k = 2", "'k' is defined twice"),
        ("t = 2", "'t' is defined twice"),
        ("k = 1; fit: k", "fit: k = 1"),
        ("a = 1/b; b = 1/a", "each other"),
        ("a = a + 1", "itself"),
        ("f(u) = f(u - 1)", "itself"),
        ("k = m", "'m' is not defined"),
        ("k = sqrt(-1)", "not a real"),
        ("k = (-8)^(1/3)", "not a real"),
        ("k = asin(2)", "not a real"),
        ("k = log(0)", "not a finite"),
        ("k = tan(pi/2)", "not a finite"),
        ("k = gamma(0)", "finite"),
        ("k = inf", "finite"),
        ("k = 0,5", "comma"),
        ("k = 0, 5", "comma"),
        ("y(0) = 5", "y(0) is given two values"),
        ("2*y(0) = 1", "y(0) is given two values"),
        ("y(7) = 1", "outside the span"),
        ("y(0,5) = 1", "comma"),
        ("integrate(y, (t, 0, 2)) = 1", "outside the span"),
        ("y(L) = 1", "'L' is not defined"),
        ("y(1) = t", "varies"),
        ("z(0) = 1", "'z' is not defined"),
        ("y(a) = 1; fit: a", "known constant"),
        ("x in [0, 1]", "second span"),
        ("enery: y", "'energy'"),
        ("invariant: 3", "variable"),
        ("exact: z = t", "variable"),
        ("guess: y = y + 1", "not on y"),
        ("history: y = 1, y = 2", "twice"),
        ("at t = 1: y' = 2", "a variable of a differential equation"),
        ("at y = 1: y = 2", "when"),
        ("at t = 0,5: y = 2", "point"),
        ("at t = 0 every 0: y = 2", "positive"),
        ("when y = 0 y = 1", "expected"),
        ("fit: k = 5 in [0, 1]", "outside"),
        ("fit: k in [1, 0]", "lower to a higher"),
        ("fit: y(0)", "data"),
        ("fit: f(y)", "no equation uses"),
        ("vary: k in [0, inf]", "finite"),
        ("vary: y(0) in [0, 1]", "constant"),
        ("set: tolerence = 1e-8", "tolerence"),
        ("set: out = result.csv", "not an option"),
        ("set: tol = 1e-8, tol = 1e-9", "twice"),
        ("data: absent.csv", "absent.csv"),
        ("input: u", "from"),
    ],
)
def test_bad_statements(line, words):
    error = refusal(GOOD + line)
    assert error.place.line == 4
    assert words in error.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no equation"),
        ("y' = -y", "span"),
        ("y' = -y; t in [1, 0]", "lower to a higher"),
        ("y' = -y; t in [inf, 0]", "lower to a higher"),
        ("y' = -y; t from 0 to 1", "t in [0, 10]"),
        ("y' = -y; t = 0:10", "t in [0, 10]"),
        ("y' = -y; t in [0, 1)", "t in [0, 10]"),
        ("y' = -y; t > 0", "t in [0, 10]"),
        pytest.param("y' = y" + "+y" * 900_000, "limit of 200,000", id="long line"),
        ("y' = -y; t in [0, T]", "'T' is not defined"),
        ("y' = -y; t in [0, 2,5]", "comma"),
        ("y' = -y; t in [0, T]; vary: T in [1, 2]", "known constant"),
        ("y = 2*t; t in [0, 1]", "no differential equation"),
    ],
)
def test_bad_problems(text, words):
    assert words in refusal(text).message


def test_unreadable_files(tmp_path):
    (tmp_path / "wide.txt").write_text(GOOD, encoding="utf-16")
    for name, words in [("absent.txt", "cannot read"), (".", "cannot read"), ("wide.txt", "UTF-8")]:
        with pytest.raises(ProblemError, match=words):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("statement", "product"),
    [
        ("L = 0.5 m", "0.5*m"),
        ("L = -2e3\u00a0m^2", "2e3*m"),
        ("g = 9.81 m/s^2; s = 3", "9.81*m"),
        ("L = 2*0.5 kg", "0.5*kg"),
        ("tau = 2 h", "2*h"),
        ("y(0) = 3 m", "3*m"),
        ("dy/dt(0) = 3 m/s", "3*m"),
        ("fit: L = 3 m", "3*m"),
    ],
)
def test_a_unit_after_a_number_has_two_readings(statement, product):
    with pytest.raises(ProblemError, match="two ways") as caught:
        parse(f"y'' = -y; h' = 1; m = 2; t in [0, 1]\n{statement}")
    assert product in caught.value.message
    assert caught.value.place.line == 2


def test_a_unit_in_an_override_has_two_readings():
    with pytest.raises(ProblemError, match=r"0\.5\*m"):
        parse("y' = -L*y; m = 2; L = 1; t in [0, 1]").override({"L": "0.5 m"})


@pytest.mark.parametrize("value", ["0.5m", "0.5*m", "0.5 k", "0.25 m*k", "1 m/k", "0.25 m + 0.5"])
def test_a_product_that_is_no_unit(value):
    assert parse(f"y' = -2 m; m = 2; k = 2; L = {value}; t in [0, 1]").system.constants["L"] == 1
