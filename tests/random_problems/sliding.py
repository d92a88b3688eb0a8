"""Solutions that enter and leave slides along switches, known in closed form or piece by piece."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

KINDS = ("dry friction", "shaken block", "relay", "belt", "circle", "two relays")


@dataclass
class Sliding:
    kind: str
    text: str
    tol: float
    end: float
    # From times to the values of y.
    truth: Callable

    def error(self, solution):
        times = np.linspace(0, self.end, 601)
        truth = self.truth(times)
        return np.abs(solution(times)[solution.variables.index("y")] - truth).max() / np.abs(truth).max()


def rounded(rng, low, high):
    return float(f"{rng.uniform(low, high):.3g}")


def signum(rng, argument):
    """Spell sign(argument) in one of several ways."""
    return rng.choice(
        [
            f"sign({argument})",
            f"(2*Heaviside({argument}) - 1)",
            f"Piecewise((1, {argument} > 0), (-1, True))",
            f"Piecewise((-1, -3*({argument}) > 0), (1, {argument} > 0), (0, True))",
        ]
    )


def dry_friction(rng, rate, size):
    """Each half swing loses twice the friction's reach, until one ends within it; sometimes on its very edge."""
    start = rng.choice([rounded(rng, 1.2, 12), 3, 5])
    swings = math.ceil((start - 1) / 2)

    def truth(t):
        swing = np.minimum(t // np.pi, swings)
        return np.where(
            swing < swings, (-1) ** swing + (start - 1 - 2 * swing) * np.cos(t), (start - 2 * swings) * (-1) ** swings
        )

    switch = signum(rng, "y'")
    return (
        f"y'' = -{rate}^2*(y + {size}*{switch}); y(0) = {start}*{size}, y'(0) = 0",
        (swings + rng.uniform(0.2, 30)) * np.pi,
        truth,
    )


def shaken(t, friction):
    """Solve y' = sin(t) - friction*sign(y) from rest, where each slip ends before the next begins."""
    loose = math.asin(friction)

    def slip(phase):
        return math.cos(loose) - np.cos(phase) - friction * (phase - loose)

    stuck = brentq(slip, np.pi - loose, np.pi + loose, xtol=1e-15)
    half, phase = np.divmod(t - loose, np.pi)
    return np.where((half >= 0) & (phase + loose < stuck), (-1) ** half * slip(phase + loose), 0.0)


def shaken_block(rng, rate, size):
    friction = rounded(rng, 0.56, 0.999)
    text = f"y' = {size}*{rate}*(sin({rate}*t) - {friction}*{signum(rng, 'y')}); y(0) = 0"
    return text, rng.uniform(3, 25), lambda t: shaken(t, friction)


def relay(rng, rate, size):
    """A heater reaches a set point that rises, follows it, and falls behind at full power."""
    level, slope = rounded(rng, 0.1, 0.5), rounded(rng, 0.01, 0.08)
    reaches = brentq(lambda t: 1 - math.exp(-t) - level - slope * t, 0, 2, xtol=1e-15)
    leaves = (1 - level - slope) / slope

    def truth(t):
        return np.select([t < reaches, t < leaves], [1 - np.exp(-t), level + slope * t], 1 - slope * np.exp(leaves - t))

    switch = signum(rng, f"y - {size}*({level} + {slope}*{rate}*t)")
    return f"y' = {rate}*({size}*(1 - {switch})/2 - y); y(0) = 0", leaves * rng.uniform(0.7, 2), truth


def belt(rng, rate, size):
    """The belt carries the block to the reach of friction, about which it then swings, touching the belt's speed."""
    speed = rounded(rng, 0.1, 2)
    switch = signum(rng, f"y' - {speed}*{size}*{rate}")
    text = f"y'' = -{rate}^2*(y + {size}*{switch}); y(0) = 0, y'(0) = {speed}*{size}*{rate}"
    return (
        text,
        1 / speed + rng.uniform(1, 15),
        lambda t: np.where(speed * t < 1, speed * t, 1 + speed * np.sin(t - 1 / speed)),
    )


def circle(rng, rate, size):
    start, bias = rounded(rng, 1.1, 5), rounded(rng, 0, 0.9)
    radial = f"({bias} - {signum(rng, f'x^2 + y^2 - {size}^2')})"
    text = f"x' = {rate}*(x*{radial} - y); y' = {rate}*(y*{radial} + x); x(0) = {start}*{size}, y(0) = 0"
    return text, rng.uniform(5, 40), lambda t: np.maximum(start * np.exp((bias - 1) * t), 1) * np.sin(t)


def two_relays(rng, rate, size):
    """The first relay holds x = 0 throughout, with the blended value that drives the second."""
    friction, hold = rounded(rng, 0.56, 0.95), rounded(rng, 1.1, 5)
    first = f"{hold}*{signum(rng, 'x')}"
    text = (
        f"x' = sin({rate}*t) - {first}; y' = {size}*{rate}*({first} - {friction}*{signum(rng, 'y')}); x(0) = y(0) = 0"
    )
    return text, rng.uniform(3, 15), lambda t: shaken(t, friction)


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    rate, size = (float(f"{10 ** rng.uniform(-limit, limit):.3g}") for limit in (3, 6))
    builder = (dry_friction, shaken_block, relay, belt, circle, two_relays)[seed % len(KINDS)]
    text, end, truth = builder(rng, rate, size)
    tol = rng.choice([1e-4, 1e-6, 1e-6, 1e-8])
    return Sliding(kind, f"{text}; t in [0, {end / rate}]", tol, end / rate, lambda t: size * truth(rate * t))
