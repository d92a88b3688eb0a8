"""Consistent initial values, against closed forms."""

import numpy as np
import pytest
from scipy.special import lambertw

from symode.compiler.pipeline import analyse
from symode.compiler.runtime.start import initial_jets
from symode.failures import Unsolvable
from symode.language import parse

PENDULUM = "x'' = -f*x; y'' = -f*y - 10; 0 = x^2 + y^2 - 1; "


def start(text, *parameters):
    model = analyse(parse(text + "\nt in [0, 2]").system)
    return dict(zip(map(str, model.jets), initial_jets(model, np.array(parameters)), strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y'' = t - y; y(1) = 3, y'(1) = 2", {"y": 3, "y'": 2, "y''": -2}),
        ("y'' = -y; y(0) + y'(0) = 3, y(0) - y'(0) = 1", {"y": 2, "y'": 1}),
        ("y' = -2*y; y'(0) = 4", {"y": -2}),
        ("y' = -y(t - 1); history: y = 3 + t", {"y": 3, "y'": -2}),
        ("y'' + 2/t*y' + y = 0; y(0) = 1, y'(0) = 0", {"y": 1, "y'": 0}),
        ("t*y'' + 2*y' + t*z = 0; 0 = z - 2*y; y(0) = 1, y'(0) = 0", {"y": 1, "z": 2}),
        ("y'^2 = 4; y(0) = 0; guess: y = -t", {"y'": -2}),
        ("y'^2 = 4; y(0) = 0, y'(0) = 2", {"y'": 2}),
        ("y'^3 = 8; y(0) = 0", {"y'": 2}),
        ("y'^3 = y; y(0) = 0", {"y'": 0}),
        ("y' = -z; 0 = log(z) - y; y(0) = 20", {"z": np.exp(20)}),
        ("y' = -z; 0 = z^2 - 1e-24*y; y(0) = 4; guess: z = 1e-12", {"z": 2e-12}),
        ("v' = i; 0 = i - Max(u, 0); 0 = 3 - i - u - v; v(0) = 1", {"i": 1, "u": 1}),
        ("v' = i; 0 = Heaviside(t) - i - v; v(0) = 0", {"i": 1}),
        (PENDULUM + "x(0) = 0.8, y(0) = -0.6, x'(0) = 0, y'(0) = 0", {"f": 6, "x''": -4.8}),
        (PENDULUM + "x(0) = 1, y(0) = 0, x'(0) = 0, y'(0) = -3", {"f": 9, "y''": -10}),
        (PENDULUM + "x(0) = 0.8, x'(0) = 0.6; guess: y = -1", {"y": -0.6, "y'": 0.8, "f": 7}),
        (PENDULUM + "x(0) = 0.8, y(0) = 0.61, x'(0) = 0, y'(0) = 0", {"x": 0.8, "y": 0.6}),
    ],
)
def test_initial_values(text, expected):
    found = start(text)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-10, abs=1e-20)


@pytest.mark.parametrize("volts", [0.3, 5, 15])
def test_a_diode_is_found_from_a_cold_start(volts):
    saturation, thermal, resistance = 1e-14, 0.026, 100
    found = start(f"v' = i; 0 = {volts} - 100*i - u - v; 0 = i - 1e-14*(exp(u/0.026) - 1); v(0) = 0")
    drop = saturation * resistance / thermal
    current = thermal / resistance * lambertw(drop * np.exp(volts / thermal + drop)).real - saturation
    assert found["i"] == pytest.approx(current, rel=1e-10)


def test_parameters_reach_conditions_and_equations():
    assert start("y' = -k*y; y(0) = 2*k; vary: k in [1, 5]", 3.0) == {"y": 6, "y'": -18}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y'^2 = 1; y(0) = 0", "not unique.*guess: y"),
        ("y'^2 = 1; y(0) = 0; guess: y = 0", "not unique"),
        ("y' = z; 0 = z^2 - 1e-24*y; y(0) = 4", "not unique.*guess: z"),
        (PENDULUM + "x(0) = 0.8, x'(0) = 0", "not unique"),
        ("y'^2 = -1 - y; y(0) = 0", "no values at t = 0"),
        ("y'^2 = -1e-20*y; y(0) = 1", "no values at t = 0"),
        (PENDULUM + "x(0) = 2, x'(0) = 0", "no values"),
        ("y' = sqrt(y - 2); y(0) = 1", "y' is not a finite real number"),
    ],
)
def test_no_single_start(text, words):
    with pytest.raises(Unsolvable, match=words):
        start(text)


def test_a_start_at_zero_over_zero_says_what_to_try():
    model = analyse(parse("x' = cos(p); p' = 2 - sin(p)/x; x(0) = 0, p(0) = 0; s in [0, 1]").system)
    with pytest.raises(Unsolvable, match="start a little away"):
        initial_jets(model, np.empty(0))
