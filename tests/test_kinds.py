"""Problems of every kind against their closed forms, and those without a sound answer against the right cause."""

import math

import numpy as np
import pytest
from scipy import optimize, special

import symode

exp, sin, cos, sqrt = np.exp, np.sin, np.cos, np.sqrt


def solve(text, **options):
    return symode.solve(symode.parse(text), reference=False, **options)


def unit_delay(t):
    """y' = -y(t - 1) from a history of 1."""
    return sum((-1) ** k * np.maximum(t - k + 1, 0) ** k / math.factorial(k) for k in range(12))


def ball(t):
    """Dropped from 1 under a gravity of 2, it lands at t = 1, 2, 2.5, 2.75, ... with half its speed each time."""
    landings = 3 - 2.0 ** (1 - np.arange(12))
    k = np.searchsorted(landings, t)
    return np.where(k == 0, 1 - t**2, (t - landings[k - 1]) * (landings[k] - t))


def bratu(branch):
    theta = optimize.brentq(lambda a: a - math.sqrt(2) * math.cosh(a / 4), *branch, xtol=1e-15)
    return lambda x: -2 * np.log(np.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4))


SOLVED = {
    "tiny units": ("y'' = -1e24*y; y(0) = 1e-15, y'(0) = 0; t in [0, 1e-10]", lambda t: 1e-15 * cos(1e12 * t)),
    "unix time": ("y'' = -y; y(1.7e9) = 1, y'(1.7e9) = 0; t in [1.7e9, 1.7e9 + 50]", lambda t: cos(t - 1.7e9)),
    "from the middle": ("y'' = -y^3; y(0) = 1, y'(0) = 0; t in [-9, 20]", lambda t: special.ellipj(t, 0.5)[1]),
    "from the end": ("y' = y^2; y(1) = 5; t in [-3, 1]", lambda t: 1 / (1.2 - t)),
    "stiff": ("y' = -1e9*(y - sin(t)) + cos(t); y(0) = 1; t in [0, 9]", lambda t: sin(t) + exp(-1e9 * t)),
    "deep dip": ("y' = 200*(t - 2)*y; y(0) = 1; t in [0, 4]", lambda t: exp(100 * (t - 2) ** 2 - 400)),
    "tiny swing": (
        "y'' = -sin(y); y(0) = 1e-7, y'(0) = 0; t in [0, 60]; energy: y'^2/2 - cos(y)",
        lambda t: 1e-7 * cos(t),
    ),
    "singular start": ("y'' + 2/x*y' + y^5 = 0; y(0) = 1, y'(0) = 0; x in [0, 9]", lambda x: (1 + x**2 / 3) ** -0.5),
    "Bessel forcing": ("y' = -besselj(1, t); y(0) = 1; t in [0, 30]; exact: y = besselj(0, t)", special.j0),
    "infinite slope": ("y' = sqrt(t); y(0) = 0; t in [0, 3]", lambda t: 2 / 3 * t**1.5),
    "drained tank": ("y' = -sqrt(y); y(0) = 1; t in [0, 3]", lambda t: np.maximum(1 - t / 2, 0) ** 2),
    "drag from rest": ("y'' = -1 - y'*sqrt(y'^2); y(0) = 0, y'(0) = 0; t in [0, 5]", lambda t: -np.log(np.cosh(t))),
    "pulse at the start": ("y' = 1e6*exp(-1e6*t); y(0) = 1; t in [0, 100]", lambda t: 2 - exp(-1e6 * t)),
    "pulse in time": (
        "y' = 1e-4/(1e-8 + (t - 3.3)^2); y(0) = 0; t in [0, 137]",
        lambda t: np.arctan((t - 3.3) / 1e-4) + np.arctan(3.3e4),
    ),
    "pulse in the state": (
        "y' = exp(-(x - 7.77)^2/1e-6); x' = 1; x(0) = 0, y(0) = 0; t in [0, 100]",
        lambda t: sqrt(np.pi) * 1e-3 * (1 + special.erf((t - 7.77) / 1e-3)) / 2,
    ),
    "removable pole": (
        "y' = x/(1 - exp(-x)) - x/(exp(x) - 1); x' = 1; x(0) = -3, y(0) = 4.5; t in [0, 9]",
        lambda t: (t - 3) ** 2 / 2,
    ),
    "logistic gate": (
        "y' = 100/(1 + exp(-1e4*(t - 6.137)))/(1 + exp(1e4*(t - 6.147))); y(0) = 1; t in [0, 10]",
        lambda t: 1 + (np.logaddexp(0, 1e4 * (t - 6.137)) - np.logaddexp(0, 1e4 * (t - 6.147))) / 100,
    ),
    "narrow crossing": (
        "y' = n; n' = 0; y(0) = n(0) = 0; t in [0, 10]; when exp(-((t - 6.137)/1e-4)^2) = exp(-1): n = n + 1",
        lambda t: np.maximum(t - 6.1369, 0) + np.maximum(t - 6.1371, 0),
    ),
    "faint pole that turns the solution": (
        "y' = -y/(1e-8 + y); y(0) = 1; t in [0, 2]",
        lambda t: 1e-8 * special.wrightomega((1 - t) / 1e-8 + np.log(1e8)),
    ),
    "titration": (
        "y + c = 1e-14/y + 0.1; c' = 0.01; c(0) = 0; guess: y = 0.1; t in [0, 20]",
        lambda t: (0.1 - t / 100 + np.hypot(0.1 - t / 100, 2e-7)) / 2,
    ),
    "narrow gate": (
        "y' = 1e4*Heaviside(t - 5)*Heaviside(5.0001 - t); y(0) = 1; t in [0, 10]",
        lambda t: 1 + np.clip(1e4 * (t - 5), 0, 1),
    ),
    "gate at a double zero": (
        "y' = Piecewise((100, (t - 6.137)^2 < 25e-10), (0, True)); y(0) = 1; t in [0, 10]",
        lambda t: 1 + np.clip(100 * (t - 6.13695), 0, 0.01),
    ),
    "sawtooth": ("y' = Mod(t, 1); y(0) = 0; t in [0, 7.5]", lambda t: (t // 1 + (t % 1) ** 2) / 2),
    "staircase": ("y' = floor(y) + 1; y(0) = 0; t in [0, 1.8]", lambda t: np.interp(t, [0, 1, 1.5, 11 / 6], range(4))),
    "rest on a switch": ("y' = -sign(y); y(0) = 1; t in [0, 3]", lambda t: np.maximum(1 - t, 0)),
    "doses": (
        "y' = -y; y(0) = 0; t in [0, 6]; at t = 0 every 3: y = y + 1",
        lambda t: sum((t >= k) * exp(k - t) for k in (0, 3, 6)),
    ),
    "bounces": ("y'' = -2; y(0) = 1, y'(0) = 0; t in [0, 2.99]; when y = 0 and y' < 0: y' = -y'/2", ball),
    "delay": ("y' = -y(t - 1); history: y = 1; t in [0, 10]", unit_delay),
    "pulse in the history": (
        "y' = y(t - 1); history: y = 1000*exp(-((t + 0.37)/1e-3)^2); t in [0, 1]",
        lambda t: sqrt(np.pi) * (1 + special.erf((t - 0.63) / 1e-3)) / 2,
    ),
    "gate in the history": (
        "y' = y(t - 1); history: y = 1e5*Max(0, 1 - 1e5*Abs(t + 0.37)); t in [0, 1]",
        lambda t: (lambda u: 0.5 + u - u * np.abs(u) / 2)(np.clip(1e5 * (t - 0.63), -1, 1)),
    ),
    "delayed blip": (
        "y' = 1000*x(t - 1); x' = -2e6*(t - 0.37)*exp(-1e6*(t - 0.37)^2); history: x = 0; y(0) = 0; t in [0, 2]",
        lambda t: sqrt(np.pi) * (1 + special.erf((t - 1.37) / 1e-3)) / 2,
    ),
    "short delay": ("y' = -exp(-0.001)*y(t - 0.001); history: y = exp(-t); t in [0, 30]", lambda t: exp(-t)),
    "neutral delay": ("y' = -y'(t - pi); history: y = sin(t); t in [0, 20]", sin),
    "index 1": ("0 = y^3 + y - x^3 - x; x' = cos(t); x(0) = 0; t in [0, 10]", sin),
    "branches that nearly cross": (
        "y'^2 = (t - 1)^2 + 1e-14; y(0) = 0; guess: y = t; t in [0, 2]",
        lambda t: (1 + (t - 1) * np.abs(t - 1)) / 2,
    ),
    "index 3": ("x'' = y; 0 = x - sin(t); t in [0, 10]", lambda t: -sin(t)),
    "step through a singular mass": (
        "y' - z' = Heaviside(t - 1.0001) - y; z' - y' = -z; y(0) = 0; t in [0, 3]",
        lambda t: (t > 1.0001) * (1 - exp((1.0001 - t) / 2) / 2),
    ),
    "thin layer": ("1e-8*y'' + y' = 0; y(0) = 0, y(1) = 1; x in [0, 1]", lambda x: 1 - exp(-x / 1e-8)),
    "inner layer": (
        "1e-6*y'' + (x - 0.123)*y' = 0; y(-1) = -1, y(1) = 1; x in [-1, 1]",
        lambda x: special.erf((x - 0.123) / sqrt(2e-6)),
    ),
    "many waves": ("y'' + 1e6*y = 0; y(0) = 0, y(1) = 1; x in [0, 1]", lambda x: sin(1000 * x) / sin(1000)),
    "cold nonlinear start": ("y*y'' + y'^2 = 0; y(0) = 1, y(1) = 2; x in [0, 1]", lambda x: sqrt(1 + 3 * x)),
    "lower branch": ("y'' + exp(y) = 0; y(0) = 0, y(1) = 0; x in [0, 1]", bratu((1, 3))),
    "upper branch": ("y'' + exp(y) = 0; y(0) = 0, y(1) = 0; x in [0, 1]; guess: y = 4*sin(pi*x)", bratu((8, 12))),
    "singular end": ("y'' + y'/x + y = 0; y'(0) = 0, y(2) = 1; x in [0, 2]", lambda x: special.j0(x) / special.j0(2)),
    "periodic": ("y' = -y + cos(t); y(0) = y(2*pi); t in [0, 2*pi]", lambda t: (cos(t) + sin(t)) / 2),
    "integral": ("y'' = 2; y(0) = 0, integrate(y, (x, 0.3, 0.6)) = 0.063; x in [0, 1]", lambda x: x**2),
    "integral over a step": (
        "y' = y; integrate(y*Heaviside(x - 0.377), (x, 0, 1)) = exp(1) - exp(0.377); x in [0, 1]",
        exp,
    ),
    "integral over a pulse": (
        "y' = 0; integrate(y*(1 + 1e4*exp(-((x - 0.377)/1e-4)^2)), (x, 0, 1)) = 1 + sqrt(pi); x in [0, 1]",
        np.ones_like,
    ),
    "integral over waves": ("y' = 0; integrate(y*(1 + cos(200*pi*x)), (x, 0, 1)) = 1; x in [0, 1]", np.ones_like),
    "switch between ends": (
        "y'' = -Heaviside(x - 0.3); y(0) = 0, y(1) = 0; x in [0, 1]",
        lambda x: 0.245 * x - np.maximum(x - 0.3, 0) ** 2 / 2,
    ),
    "fifth mode": ("y'' + k*y = 0; y(0) = 0, y(pi) = 0, y'(0) = 5; fit: k = 24; x in [0, pi]", lambda x: sin(5 * x)),
    "particle in a box": (
        "-1.054e-34^2/(2*9.11e-31)*y'' = E*y; y(0) = 0, y(1e-9) = 0; integrate(y^2, (x, 0, 1e-9)) = 1;"
        "fit: E = 5e-20; guess: y = x*(1 - 1e9*x); x in [0, 1e-9]",
        lambda x: sqrt(2e9) * sin(1e9 * np.pi * x),
    ),
    "surplus that holds": ("y' = -y; y(0) = 1, y(1) = exp(-1); t in [0, 2]", lambda t: exp(-t)),
}


def true_error(solution, truth):
    span = solution.report.span
    times = np.union1d(
        np.linspace(*span, 1201), solution.curve.network.sample_times().numpy()[1:-1] * (1 - 1e-13)
    ).clip(*span)
    values = truth(times)
    return np.abs(solution(times)[solution.variables.index("y")] - values).max() / np.abs(values).max()


@pytest.mark.parametrize(("text", "truth"), SOLVED.values(), ids=SOLVED)
def test_converges_with_an_estimate_that_covers_the_error(text, truth):
    solution = solve(text)
    # The closed forms are themselves rounded.
    assert true_error(solution, truth) - 1e-12 <= solution.report.error_estimate <= 1e-6


@pytest.mark.parametrize("centre", [4.837, 5.437, 7.237, 9.637])
def test_a_narrow_gate_takes_few_windows_wherever_it_lies(centre):
    solution = solve(f"y' = Piecewise((100, (t - {centre})^2 < 25e-10), (0, True)); y(0) = 1; t in [0, 10]")
    assert abs(solution(10.0)[0] - 1.01) <= solution.report.error_estimate + 1e-12
    assert solution.report.details["windows"] < 20


@pytest.mark.parametrize("tol", [1e-3, 1e-5, 1e-7, 1e-9, 1e-11])
@pytest.mark.parametrize("name", ["from the middle", "from the end", "tiny units", "singular start", "upper branch"])
def test_the_estimate_is_sharp_at_every_tolerance(name, tol):
    text, truth = SOLVED[name]
    solution = solve(text, tol=tol)
    error, estimate = true_error(solution, truth), solution.report.error_estimate
    assert error - 1e-13 <= estimate <= min(tol, max(10 * error, tol / 100))


REFUSED = {
    "pole": ("y' = 1 + y^2; y(0) = 0; t in [0, 2]", "y blows up near t = 1.5708", math.pi / 2),
    "faint pole": ("y' = 1e-9/(t - 1.234)^2; y(0) = 1; t in [0, 2]", "(singular at|blows up near) t = 1.234", 1.234),
    "fold": ("y' = -1/y; y(0) = 1; t in [0, 2]", "singular at t = 0.5", 0.5),
    "fold of an algebraic equation": (
        "x' = 1; 0 = y^3 - 3*y - x; x(0) = 0; guess: y = -2; t in [0, 4]",
        "singular at t = 2",
        2,
    ),
    "domain": ("y' = -sqrt(y) - 1; y(0) = 1; t in [0, 2]", "leaves the domain", 2 - 2 * math.log(2)),
    "unstable": ("y' = y - 2*exp(-t); y(0) = 1; t in [0, 40]", "sensitive", 25),
    "hidden growth": ("y' = 1e3*(t - 1)*(y - sin(t)) + cos(t); y(0) = 1; t in [0, 2.1]", "sensitive", 1.3),
    "chaos": (
        "x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8/3*z; x(0) = y(0) = z(0) = 1; t in [0, 1e5]",
        "sensitive",
        45,
    ),
    "sliding": ("y' = 0.5 - sign(y); y(0) = 0.5; t in [0, 3]; when sign(y) < -2: record", "cannot slide", 1),
    "pile-up": ("y'' = -2; y(0) = 1, y'(0) = 0; t in [0, 4]; when y = 0: y' = -y'/2", "pile up at t = 3", 3),
    "dead bounce": ("y'' = -2; y(0) = 6, y'(0) = 0; t in [0, 4]; when y = 5: y' = -y'/50", "pile up", 1 + 2 / 49),
    "root of zero": ("y' = sqrt(y); y(0) = 0; t in [0, 3]", "not unique", None),
    "vanishing mode": ("y' = 1.5*y/t + t; y(0) = 0; t in [0, 3]", "not unique", None),
    "wrong slope at a centre": ("y'' + 2/t*y' + y = 0; y(0) = 1, y'(0) = 1; t in [0, 3]", "singular at t = 0", None),
    "resonance": ("y'' + y = 0; y(0) = 0, y(pi) = 1; x in [0, pi]", "no unique solution", None),
    "free mode": ("y'' + 400*y = 0; y(0) = 0, y(pi) = 0; x in [0, pi]", "no unique solution", None),
    "faint free mode": ("y'' + y = 0; y(0) = 1e-15, y(pi) = -1e-15; x in [0, pi]", "no unique solution", None),
    "free level": ("y'' = 0; y'(0) = 1, y'(1) = 1; x in [0, 1]", "no unique solution", None),
    "past the fold": ("y'' + 3.52*exp(y) = 0; y(0) = 0, y(1) = 0; x in [0, 1]", "no solution was found", None),
    "surplus that fails": ("y' = -y; y(0) = 1, y(1) = 0.368; t in [0, 1]", "has no solution", None),
}


@pytest.mark.parametrize(("text", "cause", "limit"), REFUSED.values(), ids=REFUSED)
def test_is_refused_with_the_cause_and_how_far_it_holds(text, cause, limit):
    with pytest.raises(symode.NotConverged, match=cause.replace("t = 3", r"t = (3|2\.9999)")) as refusal:
        solve(text)
    trusted = refusal.value.solution.report.trusted
    assert trusted is None if limit is None else 0.6 * limit < trusted[1] <= limit * (1 + 1e-9)


def test_a_function_that_torch_lacks_is_refused_of_a_variable():
    with pytest.raises(symode.ProblemError, match="line 1: in an equation, besselj can depend on t and constants"):
        solve("y' = besselj(0, y); y(0) = 0; t in [0, 1]")


def test_a_singular_end_costs_no_windows():
    solution = solve("y'' + 2/x*y' + y^5 = 0; y'(0) = 0, y(1) = sqrt(3)/2; x in [0, 1]; guess: y = 1")
    assert solution(0.5)[0] == pytest.approx((1 + 0.25 / 3) ** -0.5)
    assert solution.report.to_dict()["windows"] <= 4


def test_a_stop_event_ends_the_span_at_the_crossing():
    solution = solve("y'' = -2; y(0) = 0, y'(0) = 5; t in [0, 40]; when y = 0: stop")
    assert solution.report.span[1] == pytest.approx(5, rel=1e-10)


def test_an_instant_is_after_its_event_however_it_is_rounded():
    solution = solve("y' = 0; y(0) = 0; at t = 0.1 every 0.1: y = y + 1; t in [0, 1]")
    assert solution([0.3, 0.6, 0.7, 1])[0] == pytest.approx([3, 6, 7, 10])


def test_every_pulse_of_a_long_train_is_found():
    solution = solve("y' = exp(-1e5*sin(t)^2); y(0.5) = 0; t in [0.5, 0.5 + 60*pi]")
    assert solution(0.5 + 60 * np.pi)[0] == pytest.approx(60 * np.pi * special.i0e(5e4), rel=1e-6)


@pytest.mark.parametrize("tol", [1e-6, 1e-9])
def test_a_tank_stops_when_it_is_empty(tol):
    solution = solve("h' = -0.3*sqrt(h); h(0) = 7; t in [0, 50]; when h = 0: stop", tol=tol)
    assert solution.report.span[1] == pytest.approx(sqrt(7) / 0.15, rel=tol**0.5 / 50)


def test_a_solution_that_is_only_the_rounding_of_cancelling_terms_is_zero():
    solution = solve("y' = 0.7*cos(t)^2 + 0.7*sin(t)^2 - 0.7 - y; y(0) = 0; t in [0, 3]")
    assert not solution(np.linspace(0, 3, 9)).any()


def test_an_eigenvalue_of_mathieus_equation():
    solution = solve(
        "y'' + (a - 10*cos(2*x))*y = 0; y'(0) = 0, y'(pi) = 0, y(0) = 1; fit: a = 15; x in [0, pi]; guess: y = cos(4*x)"
    )
    assert solution.report.to_dict()["parameters"]["a"]["value"] == pytest.approx(special.mathieu_a(4, 5), rel=1e-7)


def test_a_measured_input_is_linear_between_its_rows(tmp_path):
    (tmp_path / "u.csv").write_text("t,u\n0,0\n1,2\n1.001,-1\n3,-1\n")
    (tmp_path / "f.txt").write_text("y' = u; y(0) = 0; t in [0, 3]; input: u from u.csv")
    solution = symode.solve(tmp_path / "f.txt", reference=False)
    assert solution([1, 3])[0] == pytest.approx([1, 1 + 0.0005 - 1.999], abs=1e-12)


def test_a_front_is_followed_in_relative_terms_until_it_counts_as_zero():
    """A chain of decays holds the Poisson probabilities, of which the last here stay below 1e-30."""
    lines = [f"u{i}' = u{i - 1} - u{i}; u{i}(0) = 0" for i in range(1, 40)]
    solution = solve("\n".join(["u0' = -u0; u0(0) = 1; t in [0, 1]", *lines]))
    times, counts = np.linspace(0, 1, 50), np.arange(40)[:, None]
    truth = times**counts * exp(-times) / special.factorial(counts)
    sizes = truth.max(1)
    assert (np.abs(solution(times) - truth).max(1) <= 1e-6 * np.where(sizes > 1e-30, sizes, 1)).all()


def test_a_large_stiff_system_follows_its_slowest_mode():
    count, gain = 60, 2000
    u = ["0", *(f"u{i}" for i in range(1, count + 1)), "0"]
    lines = [f"{u[i]}' = {gain}*({u[i - 1]} - 2*{u[i]} + {u[i + 1]}); {u[i]}(0) = sin({i}*pi/61)" for i in range(1, 61)]
    solution = solve("\n".join([*lines, "t in [0, 1]"]))
    times, rate = np.linspace(0, 1, 50), 4 * gain * sin(np.pi / 122) ** 2
    truth = np.outer(sin(np.arange(1, count + 1) * np.pi / 61), exp(-rate * times))
    assert np.abs(solution(times) - truth).max() <= solution.report.error_estimate <= 1e-6
