"""Many switches: the short cuts that make each one cheap must find what the long way finds."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev as numpy_chebyshev

import symode
from symode.training.events import chebyshev
from symode.training.ivp.stepper import Stepper


def solved(text):
    return symode.solve(symode.parse(text), reference=False)


@pytest.mark.parametrize("seed", range(20))
def test_the_zeros_of_a_series_are_found_however_close_together(seed):
    random = np.random.default_rng(seed)
    roots = np.linspace(-0.7, 0.7, 5) + random.uniform(-0.08, 0.08, 5)
    roots = np.sort(np.append(roots, roots[seed % 5] + 10 ** random.uniform(-5, -0.7)))
    series = chebyshev.through(numpy_chebyshev.chebval(chebyshev.POSITIONS, numpy_chebyshev.chebfromroots(roots)))
    assert chebyshev.zeros(series) == pytest.approx(roots, abs=1e-8)


@pytest.mark.parametrize(
    ("switch", "duty"),
    [("Heaviside(sin(2*pi*t) - 1/2)", 1 / 3), ("Piecewise((1, Mod(t, 1) < 0.3), (0, True))", 0.3)],
)
def test_a_switch_on_time_alone_costs_one_window(monkeypatch, switch, duty):
    windows = []
    set_up = Stepper.window
    monkeypatch.setattr(Stepper, "window", lambda self, step: windows.append(step) or set_up(self, step))
    solution = solved(f"y' = {switch}; y(0) = 0; t in [0, 150]")
    assert solution(150.0) == pytest.approx(150 * duty, rel=1e-9)
    # After a switch that depends on another, a window may show that its mode is still to be changed.
    assert len(windows) < 150 * 3.2


def test_a_pulse_that_the_forecast_steps_over_is_still_found():
    solution = solved("y' = 1e5*Heaviside(1e-10 - (t - 0.3001)^2) + Heaviside(t - 0.7); y(0) = 0; t in [0, 1]")
    assert solution(1.0) == pytest.approx(2.3, rel=1e-6)


def test_the_first_piece_that_holds_is_taken_from_a_long_list():
    ends = np.random.default_rng(0).permutation(40) + 1
    pieces = ", ".join(f"({k}, (t - {end})*(t - {end} + 9) < 0)" for k, end in enumerate(ends))
    solution = solved(f"y' = Piecewise({pieces}, (-1, True)); y(0) = 0; t in [0, 41]")
    slopes = [next((k for k, end in enumerate(ends) if end - 9 < time < end), -1) for time in np.arange(41) + 0.5]
    assert solution(np.arange(1.0, 42)).ravel() == pytest.approx(np.cumsum(slopes), abs=1e-8)
