"""Delays that vary, with solutions that are manufactured, or known in closed form from kink to kink."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

KINDS = ("pantograph", "of time", "vanishing", "of the state", "polynomial steps", "kinks of the state")


@dataclass
class Delayed:
    kind: str
    text: str
    tol: float
    span: tuple[float, float]
    truth: Callable

    def error(self, solution):
        times = np.linspace(*self.span, 401)
        truth = self.truth(times)
        return np.abs(solution(times)[0] - truth).max() / np.abs(truth).max()


def rounded(rng, low, high):
    return float(f"{rng.uniform(low, high):.3g}")


def pantograph(rng):
    own, delayed, ratio = rounded(rng, -2, 1), rounded(rng, -2, 2), rounded(rng, 0.1, 0.95)
    series = Polynomial(np.cumprod([1, *((own + delayed * ratio**n) / (n + 1) for n in range(80))]))
    return f"y' = {own}*y + {delayed}*y({ratio}*t); history: y = 1", (0, rounded(rng, 0.5, 2.5)), series


def manufactured(rng, delay):
    """Force the equation so that a wave solves it. `delay` is text, in which Y stands for the solution."""
    size, frequency = float(f"{10 ** rng.uniform(-5, 5):.3g}"), rounded(rng, 0.3, 4)
    damping, feedback = rng.choice([1, 1, 5, 300]), rounded(rng, -0.9, 0.9)
    wave = f"w(s) = sin({frequency}*s); history: y = {size}*w(t)"
    exact, actual = delay.replace("Y", "w(t)"), delay.replace("Y", f"(y/{size})")
    forcing = f"{frequency}*cos({frequency}*t) + {damping}*(w(t) - {feedback}*w(t - ({exact})))"
    equation = f"y' = {damping}*({feedback}*y(t - ({actual})) - y) + {size}*({forcing})"
    return f"{equation}; {wave}", (0, rounded(rng, 2, 15)), lambda t: size * np.sin(frequency * t)


def polynomial_steps(rng):
    """With the lagged time q*t - d, each stretch between kinks is the integral of the one before."""
    gain, ratio, offset = rounded(rng, -2, 2), rounded(rng, 0.7, 1), rounded(rng, 0.3, 2)
    before, start = rounded(rng, -1, 1), rounded(rng, 0.5, 2)
    kinks, pieces, value = [0.0], [Polynomial([before])], start
    for _ in range(rng.randint(2, 9)):
        # Each piece is a polynomial in the time since its own kink.
        pieces.append((gain * pieces[-1](Polynomial([0, ratio]))).integ(k=value))
        kinks.append((kinks[-1] + offset) / ratio)
        value = pieces[-1](kinks[-1] - kinks[-2])

    def truth(t):
        owners = np.searchsorted(kinks, t, "right")
        return np.array([pieces[owner](time - kinks[owner - 1]) for owner, time in zip(owners, t, strict=True)])

    text = f"y' = {gain}*y({ratio}*t - {offset}); history: y = {before}; y(0) = {start}"
    return text, (0, float(f"{0.97 * kinks[-1]:.3g}")), truth


def kinks_of_the_state(rng):
    """Solve u' = u(u) with a history below its start: a line, whose slope jumps to that of an exponential."""
    before, start = rounded(rng, 0.2, 0.9), rounded(rng, 1.0, 1.5)
    # The solution reaches the origin 2 at the first kink, and the first kink at the second.
    first = 2 + (2 - start) / before
    second = first + math.log(2 / start) / before

    def truth(t):
        line = start + before * (t - 2)
        exponential = 2 + start / before * np.expm1(before * (t - first))
        return np.where(t < first, line, exponential)

    return f"y' = y(y); history: y = {before}; y(2) = {start}", (2, float(f"{second - 0.01:.4g}")), truth


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    depth, pace = rounded(rng, 0.1, 1), rounded(rng, 0.3, 4)
    delays = {
        "of time": [f"1 + {depth}*sin({pace}*t)", f"{depth}*t + 1", f"0.5 + Mod(t, {pace})"],
        "vanishing": [f"{depth}*sin({pace}*t)^2", f"{depth}*abs(t - {pace})", f"{depth}*exp(-t)", f"{depth / 20}*Y^2"],
        "of the state": [f"1 + {depth / 20}*Y", f"{pace}/(2 + {depth / 20}*Y)", f"0.5 + {depth / 20}*abs(Y)"],
    }
    builders = {
        "pantograph": pantograph,
        "polynomial steps": polynomial_steps,
        "kinks of the state": kinks_of_the_state,
    }
    text, span, truth = manufactured(rng, rng.choice(delays[kind])) if kind in delays else builders[kind](rng)
    return Delayed(kind, f"{text}; t in [{span[0]}, {span[1]}]", rng.choice([1e-4, 1e-6, 1e-6, 1e-8]), span, truth)
