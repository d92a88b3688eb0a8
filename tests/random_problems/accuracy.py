"""Random problems whose errors hide: in modes that regrow, in outputs that magnify them, and in small variables."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

KINDS = ("regrowing rotation", "regrowing with a delay", "output", "small variable")
# About half of these grow by more than double precision allows.
UNANSWERABLE = ("regrowing rotation", "regrowing with a delay")
# The share of an output's cells that may be empty, beside its poles.
MOST_EMPTY = 0.02


@dataclass
class Known:
    kind: str
    text: str
    tol: float
    end: float
    # From times to the true values of variables and outputs, by name.
    truth: Callable

    def error(self, solution, until=None):
        times = np.linspace(0, until or self.end, 1998)
        found = dict(zip(solution.variables, solution(times), strict=True)) | solution.outputs(times)
        errors = []
        with np.errstate(all="ignore"):
            for name, values in self.truth(times).items():
                filled = ~np.isnan(found[name])
                if filled.mean() < 1 - MOST_EMPTY:
                    return math.inf
                size = np.abs(values[filled]).max()
                errors.append(np.abs(found[name] - values)[filled].max() / (size or 1e-300))
        return float(np.max(errors))


def regrowing_rotation(rng):
    """A rotation about a slow curve decays by `folds` until t = 1, and grows back."""
    folds, frequency = rng.randint(3, 50), round(10 ** rng.uniform(2, 3.3))
    size, end = 10.0 ** -rng.randint(0, 9), rng.choice([1.5, 2, 2.1])
    rate = f"{2 * folds}*(t - 1)"
    text = f"""
        x' = {rate}*(x - cos(t)) - {frequency}*(y - t) - sin(t); x(0) = 1
        y' = {frequency}*(x - cos(t)) + {rate}*(y - t) + 1; y(0) = {size}
    """

    def truth(t):
        mode = 1j * size * np.exp(folds * (t**2 - 2 * t) + 1j * frequency * t)
        return {"x": np.cos(t) + mode.real, "y": t + mode.imag}

    return text, end, truth


def regrowing_with_a_delay(rng):
    """A mode exp(q(t)) sin(wt) solves y' = a(t) y + b(t) y(t - tau), where w tau is a quarter turn."""
    folds, frequency = rng.randint(3, 50), rng.choice([100, 200, 400])
    size, end, tau = 10.0 ** -rng.randint(0, 9), rng.choice([1.5, 2]), f"pi/{2 * frequency}"
    text = f"""
        q(s) = {folds}*(s^2 - 2*s)
        y' = {2 * folds}*(t - 1)*(y - 1) - {frequency}*exp(q(t) - q(t - {tau}))*(y(t - {tau}) - 1)
        history: y = 1 + {size}*exp(q(t))*sin({frequency}*t)
    """
    return text, end, lambda t: {"y": 1 + size * np.exp(folds * (t**2 - 2 * t)) * np.sin(frequency * t)}


def output(rng):
    k, end = rng.randint(8, 64) / 16, rng.choice([3, 10, 40, 100])
    decay = f"y' = -{k}*y; y(0) = 1"
    oscillator = f"y'' = -{k**2}*y; y(0) = 0; y'(0) = {k}"
    equation, formula, truth = rng.choice(
        [
            (decay, "log(y)", lambda t: -k * t),
            (decay, "y'/y", lambda t: -k + 0 * t),
            (decay, f"y*exp({k}*t)", lambda t: 1 + 0 * t),
            (decay, "y^0.01", lambda t: np.exp(-k * t / 100)),
            (decay, "(1 - y)/t", lambda t: -np.expm1(-k * t) / t),
            (oscillator, "1/y", lambda t: 1 / np.sin(k * t)),
            (oscillator, "log(abs(y))", lambda t: np.log(np.abs(np.sin(k * t)))),
            (oscillator, "y''/y", lambda t: -(k**2) + 0 * t),
            (oscillator, "exp(40*y)", lambda t: np.exp(40 * np.sin(k * t))),
            (oscillator, f"y - sin({k}*t) + t/1000", lambda t: t / 1000),
            (
                f"y'' = {k**2 / 16}*y; y(0) = 1; y({end}) = exp(-{k / 4 * end})",
                "y^2/t",
                lambda t: np.exp(-k * t / 2) / t,
            ),
        ]
    )
    return f"{equation}; L = {formula}", end, lambda t: {"L": truth(t)}


def small_variable(rng):
    """A fast small variable beside a chain of large ones, which feed it faintly or not at all; and one at rest."""
    count, large, small = rng.choice([1, 3, 8, 15]), 10.0 ** rng.randint(-5, 12), 10.0 ** -rng.randint(12, 60)
    frequency, fed = rng.randint(5, 60), rng.randint(0, 1)
    lines = [f"p0' = -p0 + 1000*r; p0(0) = {large}", f"r' = {rng.randint(-9, 900)}*r*p0/{large}; r(0) = 0"]
    lines += [f"p{i}' = p{i - 1} - p{i}; p{i}(0) = 0" for i in range(1, count)]
    lines.append(f"z' = {small}*{'p0' if fed else large}*cos({frequency}*t); z(0) = 0")

    def truth(t):
        rate = 1j * frequency - fed
        chain = {f"p{i}": large * t**i * np.exp(-t) / special.factorial(i) for i in range(count)}
        return chain | {"r": 0 * t, "z": small * large * (np.expm1(rate * t) / rate).real}

    return "\n".join(lines), 5, truth


def generate(seed):
    rng = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    text, end, truth = globals()[kind.replace(" ", "_")](rng)
    return Known(kind, f"{text}\nt in [0, {end}]", 10.0 ** -rng.choice([3, 4, 6, 6, 6, 8]), end, truth)
