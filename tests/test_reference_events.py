"""The reference's own rules of firing, against counts and times that are known in closed form."""

import numpy as np
import pytest

from symode.compiler.pipeline import analyse
from symode.language import parse
from symode.reference import WorkLimit, reference_solves

pytestmark = pytest.mark.filterwarnings("error")

TOL = 1e-6
WAVE = "y'' = -y; y(0) = 0, y'(0) = 1; t in [0, 13]"


def reference(text):
    return next(reference_solves(analyse(parse(text).system), np.empty(0), TOL, WorkLimit(6e5)), None)


# The problem, a trigger, and the times at which it fires.
FIRINGS = {
    "upward only": (WAVE, "y > 1/2", np.pi * np.array([1, 13]) / 6),
    "both ways": (WAVE, "y = 0", np.pi * np.arange(1, 5)),
    "unequal": (WAVE, "y != 1/2", np.pi * np.array([1, 5, 13, 17]) / 6),
    "and": (WAVE, "y > 0 and y' < 0", np.pi * np.array([0.5, 2.5])),
    "or": (WAVE, "y > 1/2 or y < -1/2", np.pi * np.array([1, 7, 13, 19]) / 6),
    "leaving the level at the start": (WAVE, "y > 0", np.pi * np.array([0, 2, 4])),
    "true at the start": (WAVE, "y >= 0", np.pi * np.array([2, 4])),
    "leaving slowly": ("y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 3]", "y < 1", [0]),
    "touching": (WAVE, "y^2 = 0", np.pi * np.arange(1, 5)),
    "touching in time": (WAVE, "sin(t) >= 1", np.pi * np.array([0.5, 2.5])),
    "touching is not passing": (WAVE, "y^2 < 0", []),
    "touching at a kink": (WAVE, "Abs(y) = 0", np.pi * np.arange(1, 5)),
    "brief excursion": (WAVE, "y > 1 - 1e-7", np.arcsin(1 - 1e-7) + np.array([0, 2 * np.pi])),
    "zeros of Mod": (WAVE, "Mod(t, 3) = 0", [3, 6, 9, 12]),
    "zeros of a falling Mod": (WAVE, "Mod(-t, 3) = 0", [3, 6, 9, 12]),
    "Mod leaps over": (WAVE, "Mod(t, 5) = 2", [2, 7, 12]),
    "Mod leaps in": (WAVE, "Mod(t, 5) < 2", [5, 10]),
    "Mod leaps out": (WAVE, "Mod(t, 5) >= 2", [2, 7, 12]),
    "Mod never gets there": (WAVE, "Mod(t, 5) >= 5", []),
    "floor": (WAVE, "floor(t/2) = 3", [6]),
    "under a root": ("x' = sqrt(x); x(0) = 1; t in [0, 4]", "x > 4", [2]),
    "algebraic": ("x' = 1; 0 = z^3 + z - x; x(0) = 0; t in [0, 5]", "z > 1", [2]),
    "highest derivative": (WAVE, "y'' > 0", np.pi * np.array([1, 3])),
    "thrown across by a switch": ("y' = sign(t - 2); y(0) = 0; t in [0, 5]", "y' = 0", [2]),
    "delayed": ("y' = 1; z' = y(t - 1); history: y = 0; z(0) = 0; t in [0, 5]", "y(t - 1) > 2", [3]),
    "a jump across": ("v' = 0; v(0) = 0; at t = 1 every 1: v += 0.6; t in [0, 3.5]", "v >= 1", [2]),
    "a jump over an equality": ("v' = 0; v(0) = 0; at t = 1 every 1: v += 0.6; t in [0, 3.5]", "v = 1", []),
    "landing and resting": ("k' = 0; k(0) = 0; at t = 1 every 1: k += 1; t in [0, 4.5]", "k = 3", [3]),
    "landing and moving on": ("x' = 1; x(0) = 0; at t = 1: x = 5; t in [0, 3]", "x = 5", []),
    "with a reset": ("v' = 1; v(0) = 0; when v >= 2: v = 0; t in [0, 7]", "v >= 2", [2, 4, 6]),
    "a tank runs dry": ("h' = -sqrt(h); h(0) = 1; t in [0, 3]", "h <= 0", [2]),
    "a dry tank goes no lower": ("h' = -sqrt(h); h(0) = 1; t in [0, 3]", "h < 0", []),
    "a decay never arrives": ("v' = -5*v; v(0) = 1; t in [0, 300]", "v <= 0", []),
    "nor at another level": ("v' = 5*(10 - v); v(0) = 11; t in [0, 100]", "v = 10", []),
}


@pytest.mark.parametrize("kind", FIRINGS)
def test_a_trigger_fires_when_it_turns_true(kind):
    problem, trigger, times = FIRINGS[kind]
    text = f"count' = 0; total' = 0; count(0) = 0, total(0) = 0\n{problem}\nwhen {trigger}: count += 1, total += t"
    found = reference(text)
    count, total = found(found.span[1])[:2, 0]
    assert count == len(times)
    assert total == pytest.approx(np.sum(times), abs=TOL)


def test_events_at_one_instant_act_in_turn():
    found = reference("x' = 0; x(0) = 0; t in [0, 2]\nwhen t = 1 and x < 0.5: x = 1\nwhen t = 1 and x < 0.5: x = 3")
    assert found(2.0)[0] == 1


def test_landing_on_an_equality_starts_no_loop():
    found = reference("x' = 1; x(0) = 0; t in [0, 4]\nwhen x = 1: x = -1\nwhen x = -1: x = 1")
    assert found(4.0)[0] == pytest.approx(0)


def test_a_jump_that_changes_nothing_starts_no_loop():
    found = reference("y' = k; k' = 0; y(0) = 0, k(0) = 1.5; t in [0, 4]\nwhen t > k: k = 2")
    assert found(4.0)[0] == pytest.approx(1.5 * 1.5 + 2.5 * 2)


def test_a_clamp_against_the_flow_has_no_reference():
    assert reference("v' = -1; v(0) = 1; t in [0, 2]\nwhen v < 0: v = 0") is None


@pytest.mark.parametrize(
    ("equation", "end"),
    [
        ("h' = -h^(3/4)", 4),
        ("h' = -h^(9/10)", 10),
        ("h^2*h' = -sqrt(h)", 0.4),
        ("h' = -1/h", 0.5),
        ("h' = -sqrt(h) - 1", 2 - 2 * np.log(2)),
    ],
)
def test_a_stop_is_timed_however_flatly_or_steeply_it_comes(equation, end):
    found = reference(f"{equation}; h(0) = 1; t in [0, 12]\nwhen h = 0: stop")
    assert found.accuracy < TOL
    assert found.span[1] == pytest.approx(end, rel=1e-8)


def test_a_spike_steeper_than_the_time_axis_is_followed():
    found = reference("v' = exp(v); v(0) = 0; t in [0, 3.5]\nwhen v >= 45: v = 0")
    assert found.accuracy < TOL
    assert found(3.5)[0] == pytest.approx(np.log(2), rel=TOL)
