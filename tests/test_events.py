"""Triggers, degenerate zeros and steep fronts, against answers that are known by hand."""

import math

import numpy as np
import pytest
from scipy import integrate, special

import symode

pi = math.pi


def solve(text, **options):
    return symode.solve(symode.parse(text), reference=False, **options)


def counting(text, end):
    """Add a counter n to a problem, and a span from zero."""
    return f"n' = 0; n(0) = 0; t in [0, {end}]; {text}"


CLOCK = "x' = 1; x(0) = 0; "
WAVE = "x'' = -x; x(0) = 1, x'(0) = 0; "

# The times at which n goes up by one.
COUNTS = {
    "Mod at its zeros": ("when Mod(t, 12) = 0: n += 1", 50, [12, 24, 36, 48]),
    "Mod of a falling variable": ("x' = -1; x(0) = 0.5; when Mod(x, 2) = 0: n += 1", 5, [0.5, 2.5, 4.5]),
    "Mod jumps over a value": ("when Mod(t, 12) = 3: n += 1", 30, [3, 15, 27]),
    "Mod jumps below a value": ("when Mod(t, 12) < 3: n += 1", 30, [12, 24]),
    "Mod never reaches its period": ("when Mod(t, 12) >= 12: n += 1", 30, []),
    "Mod inside Abs": ("when Abs(Mod(t, 12) - 6) < 1: n += 1", 30, [5, 17, 29]),
    "Mod of a tenth": ("when Mod(t, 0.1) = 0: n += 1", 0.75, np.arange(1, 8) / 10),
    "Mod of a curve": ("x' = x; x(0) = 1.5; when Mod(x, 2) = 0: n += 1", 1.5, np.log(np.array([2, 4, 6]) / 1.5)),
    "floor": ("when floor(t/2) = 2: n += 1", 9, [4]),
    "parity of floor": ("when Mod(floor(t), 2) = 1: n += 1", 6.5, [1, 3, 5]),
    "Abs at its kink": (WAVE + "when Abs(x) = 0: n += 1", 7, [pi / 2, 3 * pi / 2]),
    "or": (WAVE + "when x < -0.5 or t > 6: n += 1", 10, [2 * pi / 3, 6]),
    "and of inequalities": (WAVE + "when x < 0 and t > 2: n += 1", 10, [2, 5 * pi / 2]),
    "not": (WAVE + "when not (x > 0): n += 1", 10, [pi / 2, 5 * pi / 2]),
    "two equalities": (CLOCK + "when x = 1 or x = 2: n += 1", 3, [1, 2]),
    "one direction": (WAVE + "when x = 0 and x' > 0: n += 1", 12, [3 * pi / 2, 7 * pi / 2]),
    "algebraic": (CLOCK + "0 = z^3 + z - x; when z > 1: n += 1", 5, [2]),
    "algebraic, moved by a jump": (CLOCK + "0 = z^3 + z - x; at t = 1: x += 5; when z > 1: n += 1", 5, [1]),
    "highest derivative": (WAVE + "when x'' > 0.5: n += 1", 7, [2 * pi / 3]),
    "peak at a kink": ("x' = 2*Heaviside(1 - t) - x; x(0) = 0; when x' = 0: n += 1", 3, [1]),
    "under a root": ("x' = sqrt(x); x(0) = 1; when x > 4: n += 1", 4, [2]),
    "delayed": ("x' = 1 + 0*x(t - 1); history: x = t; when x(t - 1) > 0.5: n += 1", 3, [1.5]),
    "leaves its level at the start": (CLOCK + "when x > 0: n += 1", 1, [0]),
    "leaves its level slowly": (WAVE + "when x < 1: n += 1", 3, [0]),
    "true at the start": (WAVE + "when x >= 0.5: n += 1", 7, [5 * pi / 3]),
    "on its level at the start": ("x' = 1; x(0) = pi; when sin(x) = 0: n += 1", 4, [pi]),
    "leaves a rest": ("x' = Heaviside(t - 2); x(0) = 0; when x > 0: n += 1", 4, [2]),
    "kicked across": ("x' = -x; x(0) = 0; at t = 1 every 1: x += 1; when x > 0.9: n += 1", 3.5, [1, 2, 3]),
    "kicked at the start": ("x' = 0; x(0) = 0; at t = 0: x = 2; when x > 1: n += 1", 1, [0]),
    "kicked onto the level": ("x' = -x; x(0) = 0; at t = 1: x = 1; when x >= 1: n += 1", 2, [1]),
    "kicked over an equality": ("x' = 0; x(0) = 0; at t = 1: x = 2; when x = 1: n += 1", 2, []),
    "counter reaches a value": ("k' = 0; k(0) = 0; at t = 1 every 1: k += 1; when k = 3: n += 1", 5.5, [3]),
    "cascade": (CLOCK + "y' = 0; y(0) = 0; when y > 0.5: n += 1; when x > 1: y = 1", 2, [1]),
    "one trigger twice": (CLOCK + "when x >= 1: x = 0; when x >= 1: n += 1", 2.5, [1, 2]),
    "ring": (CLOCK + "when x = 1: x = -1, n += 1; when x = -1: x = 1", 4, [1, 3]),
    "comes to rest on the level": ("x' = a; a' = 0; x(0) = 0, a(0) = 1; when x = 1: a = 0, n += 1", 3, [1]),
    "touches": ("when cos(t) = 1: n += 1", 14, [2 * pi, 4 * pi]),
    "touches but does not pass": ("when cos(t) > 1: n += 1", 14, []),
    "pole": ("when tan(t) = 1: n += 1", 5, [pi / 4, 5 * pi / 4]),
    "drains and rests": ("x' = -sqrt(x); x(0) = 1; when x = 0: n += 1", 5, [2]),
    "drains but does not pass": ("x' = -sqrt(x); x(0) = 1; when x < 0: n += 1", 5, []),
    "drips": ("x' = -x^(2/3); x(0) = 1; when x = 0: x = 1, n += 1", 12.5, [3, 6, 9, 12]),
    "decays": ("x' = -x; x(0) = 1; when x <= 0: n += 1", 2000, []),
    "decays to a level": ("x' = 20 - x; x(0) = 90; when x = 20: n += 1", 500, []),
    "decays ever faster": ("x' = -t*x; x(0) = 1; when x <= 0: n += 1", 60, []),
    "decays past a tiny level": ("x' = -x; x(0) = 1; when x < 1e-30: n += 1", 100, [30 * math.log(10)]),
}


@pytest.mark.parametrize(("text", "end", "times"), COUNTS.values(), ids=COUNTS)
def test_an_event_fires_whenever_its_trigger_turns_true(text, end, times):
    solution = solve(counting(text, end))
    probes = np.concatenate([np.add(times, -1e-6 * end), np.add(times, 1e-6 * end), np.linspace(0.013, 1, 50) * end])
    probes = probes[probes >= 0]
    counts = solution(probes)[solution.variables.index("n")]
    assert counts == pytest.approx(np.searchsorted(times, probes, "right"), abs=1e-9)
    assert solution.report.details["windows"] < 400


STOPS = {
    "Torricelli": ("h' = -0.3*sqrt(h); h(0) = 7", math.sqrt(7) / 0.15),
    "above a floor": ("h' = -0.3*sqrt(h - 2); h(0) = 9", math.sqrt(7) / 0.15, "h = 2"),
    "fourth order": ("h' = -h^(3/4)*(1 + t); h(0) = 1", 2.0),
    "twentieth order": ("h' = -h^0.95; h(0) = 1", 20.0),
    "hundredth order": ("h' = -10*h^0.99; h(0) = 1", 10.0),
    "strictly below an empty tank": ("h' = -sqrt(4*h); h(0) = 1", 1.0, "h < 0"),
    "cone": ("h^2*h' = -sqrt(h); h(0) = 1", 0.4),
    "bowl": ("(2*h - h^2)*h' = -sqrt(h); h(0) = 1", 4 / 3 - 2 / 5),
    "fold": ("h' = -1/h; h(0) = 1", 0.5),
    "free fall into a point mass": ("h'' = -1/h^2; h(0) = 1, h'(0) = 0", pi / math.sqrt(8)),
    "collapsing bubble": (
        "h*h'' + 1.5*h'^2 = -1; h(0) = 1, h'(0) = 0",
        math.sqrt(1.5) * special.beta(5 / 6, 1 / 2) / 3,
    ),
    "tangent": ("h' = 2*(t - 1); h(0) = 1", 1.0),
    "far in a blow-up": ("h' = h^2; h(0) = 1", 1.0, "h > 1e30"),
}


@pytest.mark.parametrize("tol", [1e-4, 1e-8])
@pytest.mark.parametrize("case", STOPS.values(), ids=STOPS)
def test_a_stop_at_a_degenerate_zero_is_within_tol(case, tol):
    text, end, trigger = (*case, "h = 0")[:3]
    solution = solve(f"{text}; t in [0, 50]; when {trigger}: stop", tol=tol)
    assert solution.report.span[1] == pytest.approx(end, rel=tol)


def test_a_white_dwarf_has_the_radius_of_the_lane_emden_function():
    """Chandrasekhar, An Introduction to the Study of Stellar Structure (1939), index 3."""
    solution = solve("P' = -4*m*P^(3/4)/r^2; m' = r^2*P^(3/4); P(0) = 1, m(0) = 0; r in [0, 20]; when P = 0: stop")
    assert solution.report.span[1] == pytest.approx(6.896848619, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("h' = -5*(t - 1)^4; h(0) = 1; when h = 0: stop", 1.0),
        ("h' = -(h - 2)^0.9*(1 + t); h(0) = 3; when h = 2: stop", math.sqrt(21) - 1),
        ("h'' = -h; h(0) = 0, h'(0) = 1; when h = 1: stop", pi / 2),
    ],
)
def test_a_time_that_rounding_blurs_is_right_or_refused(text, end):
    try:
        solution = solve(text + "; t in [0, 7]")
    except symode.NotConverged as refusal:
        assert refusal.solution.report.cause in ("sensitive", "precision")
    else:
        assert solution.report.span[1] == pytest.approx(end, rel=1e-6)


@pytest.mark.parametrize("rate", [1e9, 1e12, 1e18])
def test_a_step_far_from_zero_is_judged_as_a_jump(rate):
    solution = solve(f"y' = -{rate}*(y - Heaviside(t - 1000)); z' = y; y(0) = z(0) = 0; t in [0, 2000]")
    assert solution([999.999, 1000.001, 2000]) == pytest.approx(np.array([[0, 1, 1], [0, 0.001, 1000]]), abs=1e-6)
    values = solution(solution.module.sample_times().numpy())[0]
    assert values.min() > -1e-3 and values.max() < 1 + 1e-3


@pytest.mark.parametrize("threshold", [15, 25, 45])
def test_an_exponential_neuron_spikes_on_time_whatever_its_threshold(threshold):
    period = integrate.quad(lambda v: 1 / (1 - v + math.exp(v)), -1, threshold, epsabs=0, epsrel=1e-12, limit=200)[0]
    solution = solve(counting(f"v' = 1 - v + exp(v); v(0) = -1; when v >= {threshold}: v = -1, n += 1", 5.5 * period))
    counts = solution(5 * period * np.array([1 - 1e-6, 1 + 1e-6]))[solution.variables.index("n")]
    assert counts == pytest.approx([4, 5])


def test_a_span_that_ends_inside_a_blow_up_is_judged_by_its_values():
    with pytest.raises(symode.NotConverged):
        solve("y' = y^2; y(0) = 1; t in [0, 1 - 1e-13]")


def test_events_at_one_instant_act_one_after_another():
    solution = solve("x' = 0; x(0) = 0; t in [0, 2]; when t = 1 and x < 0.5: x = 1; when t = 1 and x < 0.5: x = 3")
    assert solution(2.0)[0] == pytest.approx(1)


def test_a_trigger_that_is_true_at_the_start_gets_a_note():
    notes = solve(counting(WAVE + "\nwhen x > 0: n += 1\nwhen x = 1: n += 1", 1)).report.notes
    assert len(notes) == 1 and "line 2 is already true at the start" in notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "x' = -1; x(0) = 1; when x < 0: x = 0",
        "x' = -1; x(0) = 0; when x < 0: x = 0",
        "x' = 1; x(0) = 0; when x > 1: x = -2; when x < -1: x = 2",
    ],
)
def test_events_that_never_end_are_refused(text):
    with pytest.raises(symode.NotConverged) as refusal:
        solve(text + "; t in [0, 2]")
    assert refusal.value.solution.report.cause == "zeno"


def test_a_value_between_two_roots_has_no_solution():
    with pytest.raises(symode.NotConverged) as refusal:
        solve("x' = -x; 0 = w^2 - x^2; x(0) = 1; w(0) = 0; t in [0, 1]")
    assert refusal.value.solution.report.cause == "no_solution"


def test_a_pole_below_the_resolution_of_time_is_not_stepped_over():
    solution = solve("c' = -50*c/(1e-17 + c); c(0) = 1; t in [0, 1]")
    assert solution([0.01, 1])[0] == pytest.approx([0.5, 0], abs=1e-6)


def test_jumps_at_one_instant_share_a_junction_and_are_linearised_in_turn():
    solution = solve("x' = x; x(0) = 1; t in [0, 2]; when x = 2: x = x^2; when x > 3 and t < 0.7: x = 1e3*x", tol=1e-9)
    assert abs(solution(2.0)[0] / (2000 * math.exp(2)) - 1) <= solution.report.error_estimate <= 1e-9


def test_a_clamp_on_a_decay_takes_few_windows():
    solution = solve("v' = -v; v(0) = 1; t in [0, 5000]; when v < 0: v = 0")
    assert solution([1, 4000])[0] == pytest.approx([math.exp(-1), 0], abs=1e-7)
    assert solution.report.details["windows"] < 150


def test_a_crossing_that_fires_nothing_is_no_edge():
    plain = solve(counting(WAVE, 100)).report.details["windows"]
    assert solve(counting(WAVE + "when x = 0 and t < 0: n += 1", 100)).report.details["windows"] <= plain + 2


@pytest.mark.parametrize(
    "text",
    [
        "z' = -m/r^2; m' = r^2*(z^2 - 1)^1.5; z(0) = 2, m(0) = 0; when z = 1: stop",
        "z' = -0.3*sqrt(z - 2); z(0) = 9; when z = 2: stop",
    ],
)
def test_the_reference_reaches_a_stop_where_a_root_vanishes(text):
    report = symode.solve(symode.parse(text + "; r in [0, 50]")).report
    assert report.reference["span"] == pytest.approx(report.span, rel=1e-6)


@pytest.mark.parametrize("half_width", [5e-5, 1e-6, 1e-7])
@pytest.mark.parametrize("clock", ["t", "x"])
def test_a_gate_that_is_lost_in_the_rounding_of_a_long_window_is_found(clock, half_width):
    gate = f"Piecewise((1/{half_width}, ({clock} - 4.837)^2 < {half_width}^2), (0, True))"
    assert solve(f"y' = {gate}; y(0) = 0; {CLOCK}t in [0, 10]")(10.0)[0] == pytest.approx(2, rel=1e-6)
