"""The search for the optimum. Each stage has a problem that it solves, and that is not solved without it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

import symode
from symode.training.fit import constrained, frequencies, plan, scans, search


def noisy(values, level, seed=0):
    return values + level * np.random.default_rng(seed).normal(size=np.shape(values))


def uneven(count, end, seed=0):
    return np.sort(np.random.default_rng(seed).uniform(0, end, count))


def fit(text, times, observed, **options):
    try:
        return symode.solve(symode.parse(text), data={"t": times, "y": observed}, reference=False, **options).report
    except symode.NotConverged as failure:
        return failure.solution.report


def values(report):
    return np.array([entry["value"] for entry in report.parameters.values()])


def refined(curve, times, observed, start):
    return optimize.least_squares(lambda factors: curve(times, *(factors * start)) - observed, np.ones(len(start)))


def two_tones(t, w, v, a, b):
    return a * np.cos(w * t) + b * np.cos(v * t)


def pendulum(t, g):
    """Released at 2 radians."""
    m = np.sin(1.0) ** 2
    return 2 * np.arcsin(np.sqrt(m) * special.ellipj(special.ellipk(m) - np.sqrt(g) * t, m)[0])


def pulse(t, when):
    return np.exp(-np.maximum(t - when - 0.5, 0)) - np.exp(-np.maximum(t - when, 0))


def ball(t, g, e):
    landing = np.sqrt(2 / g)
    speed = g * landing
    heights = 1 - g * t**2 / 2
    while landing < t[-1]:
        speed *= e
        heights = np.where(t >= landing, speed * (t - landing) - g * (t - landing) ** 2 / 2, heights)
        landing += 2 * speed / g
    return heights


def oral(t, ka, clearance, volume):
    k = clearance / volume
    return 300 / volume * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))


def bistable(t, a):
    """A gain with two minima, of which the one beyond a = 1 is the deeper for the data below."""
    return (a**3 - 3 * a + 3) * np.exp(-t)


def decay(t, k, first):
    return first * np.exp(-k * t)


def wave(t, w, first, slope):
    return first * np.cos(w * t) + slope / w * np.sin(w * t)


TWO_TONES = "p'' = -w^2*p; q'' = -v^2*q; y = p + q; p'(0) = 0; q'(0) = 0; t in [0, 10]"
ORAL = "gut' = -ka*gut; A' = ka*gut - CL/V*A; y = A/V; gut(0) = 300; A(0) = 0; t in [0, 24]"
WAVE = "y'' = -w^2*y; t in [0, 10]"


def keep_attempts(patch, wanted):
    patch.setattr(search, "plan_for", lambda problem: [own for own in plan.plan_for(problem) if wanted(own)])


def change_attempts(patch, kind, **changes):
    def changed(problem):
        return [replace(own, **changes) if isinstance(own, kind) else own for own in plan.plan_for(problem)]

    patch.setattr(search, "plan_for", changed)


# By stage: the problem, its closed form with the truth, the times, the noise, and how to switch the stage off.
STAGES = {
    "refinement": (
        f"{WAVE}; fit: w = 60.01, y(0) = 1, y'(0) = 0",
        (wave, [60, 1, 5]),
        uneven(16, 10),
        0.02,
        lambda patch: keep_attempts(patch, lambda own: not isinstance(own, plan.Refinement)),
    ),
    "the penalty method": (
        f"{WAVE}; fit: w = 1, y(0) = 1, y'(0) = 0",
        (wave, [5, 1, 2]),
        np.linspace(0, 10, 80),
        0.02,
        lambda patch: keep_attempts(patch, lambda own: not isinstance(own, plan.Penalty)),
    ),
    "matched frequencies": (
        f"{TWO_TONES}; fit: w = 1.2, v = 3.5, p(0), q(0)",
        (two_tones, [1.6, 8.4, 1, 0.4]),
        uneven(30, 10, 2),
        0.02,
        lambda patch: patch.setattr(frequencies.FrequencyMatcher, "of", lambda *_: None),
    ),
    "corrected frequencies": (
        "y'' = -g*sin(y); y(0) = 2; y'(0) = 0; t in [0, 15]; fit: g",
        (pendulum, [49]),
        uneven(22, 15),
        0.05,
        lambda patch: patch.setattr(frequencies, "_CORRECTIONS", 0),
    ),
    "scans": (
        "y' = -y + Heaviside(t - T)*Heaviside(T + 0.5 - t); y(0) = 0; t in [0, 10]; fit: T",
        (pulse, [8]),
        np.linspace(0, 10, 60),
        0.005,
        lambda patch: patch.setattr(scans, "scanned", lambda problem, curves, unknowns, chosen: unknowns),
    ),
    "a growing horizon": (
        "y'' = -g; y(0) = 1; y'(0) = 0; when y < 0: y' = -e*y'; t in [0, 5]; fit: g = 2, e = 0.95 in [0.85, 1]",
        (ball, [9.8, 0.92]),
        np.linspace(0, 5, 60),
        0.01,
        lambda patch: change_attempts(patch, plan.Shooting, growing_horizon=False),
    ),
    "scattered starts": (
        "x' = -x; x(0) = 1; y = (1 + (a - 1)^2*(a - 4)^2 - a/10)*x; t in [0, 4]; fit: a = 0.9",
        (lambda t, a: (1 + (a - 1) ** 2 * (a - 4) ** 2 - a / 10) * np.exp(-t), [3.9]),
        np.linspace(0, 4, 40),
        0.005,
        lambda patch: keep_attempts(patch, lambda own: not own.decades),
    ),
    "constrained least squares": (
        "y' = 3*(y - sin(t)) + a*cos(t); t in [0, 7]; fit: a = 2, y(0)",
        (lambda t, a, c: (1 + (a - 1) / 10) * np.sin(t) - 0.3 * (a - 1) * np.cos(t) + c * np.exp(3 * (t - 7)), [1, 1]),
        np.linspace(0, 7, 60),
        0.01,
        lambda patch: patch.setattr(constrained, "optimum_on_mesh", lambda *_: None),
    ),
}
