"""Lagrangians, and the conservation laws that the compiler finds."""

import numpy as np
import pytest
import sympy as sp

import symode
from symode.compiler.analysis.conservation_laws import find_invariants
from symode.compiler.analysis.invariants import check_invariants
from symode.compiler.pipeline import analyse

TIMES = np.linspace(0, 3, 7)
KEPLER = "x'' = -x/(x^2 + y^2)^1.5; y'' = -y/(x^2 + y^2)^1.5; x(0) = 0.4, y(0) = 0, x'(0) = 0, y'(0) = 2"
AT_REST = "x(0) = 1, x'(0) = 0"
POLAR = "r(0) = 1, r'(0) = 0, phi(0) = 0, phi'(0) = 1"
CIRCLING = f"{AT_REST}, y(0) = 0, y'(0) = 1"
TWO_ANGLES = "a(0) = 1, b(0) = 0, a'(0) = 0, b'(0) = 0"
ORBIT_LAWS = ["energy", "angular momentum"]


def solved(text, **options):
    return symode.solve(symode.parse(text), **options)


@pytest.mark.parametrize(
    ("text", "exact", "invariants"),
    [
        (f"L = T - V; T = m*x'^2/2; V = 4*m*x^2/2; m = 3; {AT_REST}", np.cos(2 * TIMES), ["energy"]),
        (f"x'^2/2 + x*t; {AT_REST}", 1 + TIMES**3 / 6, []),
        ("exp(2*t)*(x'^2 - x^2)/2; x(0) = 1, x'(0) = -1", np.exp(-TIMES), []),
        (f"(r'^2 + r^2*phi'^2)/2 + 1/r; {POLAR}", 1, ["energy", "momentum of phi"]),
        (f"(x'^2 + y'^2)/2 + 1/hypot(x, y); {CIRCLING}", np.cos(TIMES), ORBIT_LAWS),
        (f"x'^2 + y'^2 - (x - y)^2/2; {AT_REST}, y(0) = -1, y'(0) = 0", np.cos(TIMES), ["energy", "momentum"]),
        ("u''^2/2 - 24*u; u(0) = u'(0) = u(3) = u'(3) = 0", (TIMES * (3 - TIMES)) ** 2, ["energy", "invariant"]),
        ("y*sqrt(1 + y'^2); y(0) = cosh(1.5); y'(0) = -sinh(1.5)", np.cosh(TIMES - 1.5), ["energy"]),
        (f"-sqrt(1 - x'^2) + x; {AT_REST}", np.hypot(1, TIMES), ["energy"]),
        (f"x'^2/2 + f*x; f' = 1; f(0) = 0, {AT_REST}", 1 + TIMES**3 / 6, ["invariant"]),
        (f"(x'^2 + y'^2)/2 - T*(x^2 + y^2 - 1); {CIRCLING}", np.cos(TIMES), ORBIT_LAWS),
    ],
)
def test_a_lagrangian_gives_its_equations_and_what_it_conserves(text, exact, invariants):
    solution = solved(f"lagrangian: {text}; t in [0, 3]")
    np.testing.assert_allclose(solution(TIMES)[0], exact, atol=5e-6)
    assert [invariant["name"] for invariant in solution.report.invariants] == invariants


def test_a_lagrangian_from_sympy_and_in_a_saved_model(tmp_path):
    t = sp.Symbol("t")
    q = sp.Function("q")
    start = {q(0): 2, q(t).diff(t).subs(t, 0): 0}
    lagrangian = q(t).diff(t) ** 2 / 2 + sp.cos(q(t))
    solution = symode.solve(symode.Problem(lagrangian=lagrangian, conditions=start, span=(t, 0, 3)))
    written = solved("q'' = -sin(q); q(0) = 2, q'(0) = 0; t in [0, 3]")
    np.testing.assert_allclose(solution(TIMES), written(TIMES), atol=2e-6)
    assert solution.report.invariants[0]["value"] == pytest.approx(-np.cos(2))
    solution.save(tmp_path / "q.safetensors")
    np.testing.assert_array_equal(symode.load(tmp_path / "q.safetensors")(TIMES), solution(TIMES))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x'^2/2 - k*x^2/2; x(0) = 0, x'(0) = 1", "'k' is not defined"),
        ("m*x'^2/2 - x^2/2; x(0) = 1, x'(0) = 1", "'m' is not defined"),
        (f"a'^2 + b'^2 + g*(2*cos(a) + cos(b)); {TWO_ANGLES}", "'g' is not defined"),
        ("x^2; x(0) = 1", "velocities"),
        (f"x'^2 - Heaviside(x); {AT_REST}", "impulse"),
        ("x'^2, y'^2", "second Lagrangian"),
    ],
)
def test_bad_lagrangians(text, words):
    with pytest.raises(symode.ProblemError, match=words):
        symode.parse(f"lagrangian: {text}; t in [0, 1]")


def ring(force, count=12):
    """Masses in a ring, where `force` has {0} for the stretch of a spring."""
    lines = []
    for i in range(count):
        ahead = force.format(f"(q{(i + 1) % count} - q{i})")
        behind = force.format(f"(q{i} - q{(i - 1) % count})")
        lines.append(f"q{i}'' = {ahead} - ({behind}); q{i}(0) = sin({i}), q{i}'(0) = 0")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (KEPLER, ORBIT_LAWS),
        (KEPLER + "; energy: (x'^2 + y'^2)/2 - 1/hypot(x, y)", ["angular momentum"]),
        ("S' = -b*S*I; I' = b*S*I - I; R' = I; vary: b in [1, 2]; S(0) = 9, I(0) = 1, R(0) = 0", ["total"]),
        (
            "E' = -E*S + 3*C; S' = -E*S + C; C' = E*S - 3*C; P' = 2*C; E(0) = 1, S(0) = 1, C(0) = 0, P(0) = 0",
            ["total 1", "total 2"],
        ),
        ("q' = p/2; p' = -sin(q) - q^3; q(0) = 1, p(0) = 0", ["energy"]),
        (f"m*x'' = -k*x; vary: m in [1, 2], k in [1, 2]; {AT_REST}", ["energy"]),
        (f"x'' = -x - 2*x*y; y'' = -y - x^2 + y^2; {CIRCLING}", ["energy"]),
        (f"r'' = r*phi'^2 - 1/r^2; phi'' = -2*r'*phi'/r; {POLAR}", ORBIT_LAWS),
        (f"x'' = 4*pi^2*sin(x)*cos(x) - 9.81*sin(x); {AT_REST}", ["energy"]),
        (f"x'' = 2*(exp(-2*x) - exp(-x)) + 24/x^13 - 1/x; {AT_REST}", ["energy"]),
        (f"(1 + x^2)*x'' + x*x'^2 + x = 0; {AT_REST}", ["energy"]),
        (
            "2*a'' + b''*cos(a - b) + b'^2*sin(a - b) + 2*sin(a) = 0\n"
            f"b'' + a''*cos(b - a) + a'^2*sin(b - a) + sin(b) = 0; {TWO_ANGLES}",
            ["energy"],
        ),
        ("a' = -b*c; b' = a*c; c' = -a*b/3; a(0) = 1, b(0) = 1, c(0) = 1", ["invariant 1", "invariant 2"]),
        (ring("{0} + {0}^3"), ["momentum", "energy"]),
        (ring("exp{0}"), ["momentum", "energy"]),
        (f"x'' = -x - 1e-15*x'; {AT_REST}", []),
        (f"x'' = -x - x'*exp(-(x - 100)^2); {AT_REST}", []),
        (f"x'' = -x + Heaviside(t - 0.999); {AT_REST}", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_found_laws_are_conserved(text, names):
    system = symode.parse(f"{text}; t in [0, 1]").system
    assert [law.name for law in find_invariants(analyse(system)).laws] == names
    # This check is numerical, and so independent of the search.
    check_invariants(analyse(symode.parse(f"{text}; t in [0, 1]; invariant: auto").system))


def test_the_search_is_bounded():
    lines = ["t in [0, 1]"]
    for i, rates in enumerate(np.random.default_rng(0).random((40, 40))):
        lines.append(f"y{i}' = {' + '.join(f'{rate}*y{k}' for k, rate in enumerate(rates))}; y{i}(0) = 1")
    assert find_invariants(analyse(symode.parse("\n".join(lines)).system)) == ((), False)


def test_a_found_energy_lowers_the_error_of_a_hundred_orbits_as_a_written_one_does():
    def error(invariant):
        problem = symode.parse(f"{KEPLER}; t in [0, 200*pi]; {invariant}")
        return np.abs(symode.solve(problem, tol=1e-3, reference=False)(200 * np.pi) - [0.4, 0]).max()

    assert error("invariant: auto") <= 2 * error("energy: (x'^2 + y'^2)/2 - 1/hypot(x, y)") < error("")


def test_a_kink_on_the_whole_line_has_its_mass():
    kink = "lagrangian: y'^2/2 + (1 - y^2)^2/2; y(-inf) = -1, y(inf) = 1, y(0) = 0; x in [-inf, inf]"
    assert solved(f"{kink}; mass = integrate(y'^2, (x, -inf, inf))").values()["mass"] == pytest.approx(4 / 3)
