"""Events with known times: stops at degenerate zeros, and triggers that are easy to miss."""

import math
import random
from dataclasses import dataclass

import numpy as np
from scipy import special

KINDS = (
    "drains",
    "drains in a vessel",
    "drips",
    "collapses",
    "kicked across",
    "leaves its level",
    "Mod",
    "under a root",
    "algebraic",
    "Boolean",
)


@dataclass
class Stop:
    """The solution ends at `end`, having started at `start`."""

    kind: str
    text: str
    tol: float
    start: float
    end: float

    def error(self, solution):
        return abs(solution.span[1] - self.end) / (self.end - self.start)


@dataclass
class Count:
    """The variable n goes up by one at each of the `times`."""

    kind: str
    text: str
    tol: float
    span: tuple[float, float]
    times: np.ndarray

    def error(self, solution):
        first, last = self.span
        slack = self.tol * (self.times - first) + 1e-12 * (last - first + abs(first))
        probes = np.concatenate([self.times - slack, self.times + slack, np.linspace(first, last, 97)[1:]])
        probes = probes[(probes >= first) & (probes <= last)]
        counts = solution(probes)[solution.variables.index("n")]
        return float(np.abs(counts - np.searchsorted(self.times, probes, "right")).max())


def rounded(value):
    return float(f"{value:.3g}")


def logarithmic(rng, low, high):
    return rounded(10 ** rng.uniform(low, high))


def drains(rng, power):
    """Return the equation of a level h whose fall goes as h^power, and the time that it takes."""
    level, rate = logarithmic(rng, -3, 3), logarithmic(rng, -2, 2)
    return f"h' = -{rate}*h^({power})", level, level ** (1 - power) / (rate * (1 - power))


def stop(rng, kind, tol):
    start = rng.choice([0, 0, 1, -3])
    if kind == "collapses":
        power, level = rng.choice([1.5, 2, 3]), logarithmic(rng, -1, 1)
        equation = f"h'' = -1/h^{power}; h'({start}) = 0"
        # By the energy, and the substitution u = (h/level)^(power - 1).
        integral = special.beta(0.5 + 1 / (power - 1), 0.5) / (power - 1)
        duration = math.sqrt((power - 1) / 2 * level ** (power + 1)) * integral
    elif kind == "drains":
        equation, level, duration = drains(rng, rng.choice([0.25, 0.5, 0.5, 0.6, 0.75, 0.8, 0.9]))
    else:
        shape, level = rng.choice([0.5, 1, 2, 3]), logarithmic(rng, -1, 1)
        equation = f"h^{shape}*h' = -sqrt(h)"
        duration = level ** (shape + 0.5) / (shape + 0.5)
    trigger = rng.choice(["h = 0", "h <= 0", "h < 0", "0 >= h"])
    end = start + rounded(duration * rng.uniform(1.1, 20))
    text = f"{equation}; h({start}) = {level}; t in [{start}, {end}]; when {trigger}: stop"
    return Stop(kind, text, tol, start, start + duration)


def firings(rng, kind):
    """Return a problem that starts at zero, its end, and the times at which n goes up, with some past the end."""
    steps = np.arange(200)
    if kind == "drips":
        equation, level, period = drains(rng, rng.choice([0.5, 0.6, 0.75]))
        text = f"{equation}; h(0) = {level}; when h = 0: h = {level}, n += 1"
        return text, period * rng.uniform(2.1, 4.9), period * (1 + steps)
    if kind == "kicked across":
        period, decay, kick = logarithmic(rng, -2, 2), rng.uniform(0.02, 0.2), rounded(rng.uniform(0.3, 0.9))
        rate = rounded(decay / period)
        count, value = 1, kick
        while value < 1:
            count, value = count + 1, value * math.exp(-rate * period) + kick
        trigger = rng.choice(["v >= 1", "v > 1", "v^2 > 1"])
        text = f"v' = -{rate}*v; v(0) = 0; at t = {period} every {period}: v += {kick}; when {trigger}: v = 0, n += 1"
        return text, 14.5 * period, count * period * (1 + steps)
    frequency, size = logarithmic(rng, -2, 2), logarithmic(rng, -6, 6)
    period = 2 * math.pi / frequency
    wave = f"x'' = -{frequency}^2*x; x(0) = 0, x'(0) = {size}*{frequency}"
    end = period * rng.uniform(1.5, 6)
    if kind == "leaves its level":
        trigger, first = rng.choice([("x > 0", 0), ("x < 0", 0.5), ("not (x <= 0)", 0), ("x'' < 0", 0)])
        return f"{wave}; when {trigger}: n += 1", end, period * (first + steps)
    if kind == "Mod":
        step, share = logarithmic(rng, -2, 2), rng.choice([0.25, 0.5, 0.9])
        clock = rng.choice(["t", "x"])
        choices = [("= 0", 1), (f"= {share}*{step}", share), (f">= {share}*{step}", share), (f"< {share}*{step}", 1)]
        comparison, first = rng.choice(choices)
        text = f"x' = 1; x(0) = 0; when Mod({clock}, {step}) {comparison}: n += 1"
        return text, step * (rng.randint(3, 15) + 0.1), step * (first + steps)
    if kind == "under a root":
        power, level = rng.choice([0.25, 0.5, 0.75]), logarithmic(rng, 0.1, 3)
        time = (level ** (1 - power) - 1) / (1 - power)
        return f"x' = x^{power}; x(0) = 1; when x > {level}: n += 1", time * rng.uniform(1.1, 5), np.array([time])
    share = rounded(rng.uniform(0.05, 0.95))
    rising = math.asin(share) / frequency
    if kind == "algebraic":
        text = f"{wave}; 0 = sinh(z) - x/{size}; when z > asinh({share}): n += 1"
        return text, end, rising + period * steps
    choices = [
        (f"x > {share}*{size} and x' < 0", period / 4 + period * steps),
        (f"x > {share}*{size} or x < -{share}*{size}", rising + period / 2 * steps),
        (f"not (x < {share}*{size} or t < {period})", rising + period * (1 + steps)),
        (f"x = {share}*{size} and x' < 0", period / 2 - rising + period * steps),
    ]
    trigger, times = rng.choice(choices)
    return f"{wave}; when {trigger}: n += 1", end, times


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    tol = rng.choice([1e-4, 1e-6, 1e-6, 1e-8])
    if kind in ("drains", "drains in a vessel", "collapses"):
        return stop(rng, kind, tol)
    text, end, times = firings(rng, kind)
    return Count(kind, f"{text}; n' = 0; n(0) = 0; t in [0, {end}]", tol, (0.0, end), times[times < end])
