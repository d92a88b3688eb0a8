"""Families with a feature in a sliver of the box, which the constants reach only through variables.

Each has a variable x, a known function of time and of the constant a, and a variable y that the feature adds to.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import erf

KINDS = ("window", "near miss", "near pole", "threshold", "jump", "box", "wide pulse")
# No polynomial follows these, so the right outcome is a refusal.
UNANSWERABLE = KINDS[:-1]
# A family takes as long as a hundred solves.
EACH_KIND = 1
TOL = 1e-4


@dataclass
class Problem:
    kind: str
    text: str
    # y at the end of the span as a function of a, and values of a in and around the feature.
    final: Callable
    inside: np.ndarray
    tol: float = TOL

    def error(self, solution):
        a = np.concatenate([np.linspace(1, 2, 101), self.inside.clip(1, 2)])
        truth = self.final(a)
        return np.max(np.abs(solution([1.0], constants={"a": a})[:, -1, 0] - truth) / np.abs(truth))


def generate(seed):
    rng = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    centre = rng.uniform(1.05, 1.95)
    width = rng.uniform(0.1, 0.3) if kind == "wide pulse" else 10 ** rng.uniform(-6, -3.7)
    height = 10 ** rng.uniform(-2, 0)
    # x stays at a function of a, while u sweeps through zero.
    start, shape = [("a", lambda a: a), ("log(a)", np.log), ("1/(1 + a^2)", lambda a: 1 / (1 + a**2))][rng.integers(3)]
    level = float(shape(centre))
    lines = {"x": "0", "u": "1"}
    event = ""

    def offset(a):
        return (shape(a) - level) / width

    if kind == "window":
        lines["y"] = rng.choice(
            [
                f"Piecewise(({height}, {level - width} < x < {level + width}), (0, True))",
                f"{height}*(Heaviside(x - {level - width}) - Heaviside(x - {level + width}))",
                f"{height}*Heaviside({width} - abs(x - {level}))",
            ]
        )

        def added(a):
            return height * (np.abs(offset(a)) < 1)

    elif kind == "box":
        inside = f"{level - width} < x < {level + width} and -0.01 < u < 0.01"
        lines["y"] = f"Piecewise(({50 * height}, {inside}), (0, True))"

        def added(a):
            return height * (np.abs(offset(a)) < 1)

    elif kind in ("near miss", "wide pulse"):
        along, across = f"(u/{width})^2", f"((x - {level})/{width})^2"
        lines["y"] = f"{height / width}*" + rng.choice([f"exp(-{along} - {across})", f"exp(-{along})*exp(-{across})"])

        def added(a):
            return height * np.sqrt(np.pi) * erf(0.5 / width) * np.exp(-(offset(a) ** 2))

    elif kind == "near pole":
        lines["y"] = f"{height * width**3}/({width**2} + u^2 + (x - {level})^2)^2"

        def added(a):
            d = width * np.sqrt(1 + offset(a) ** 2)
            return height * width**3 * (0.5 / (d**2 * (d**2 + 0.25)) + np.arctan(0.5 / d) / d**3)

    elif kind == "threshold":
        lines["y"] = "0"
        event = f"when u^2 + (x - {level})^2 < {width**2}: y = y + {height}"

        def added(a):
            return height * (np.abs(offset(a)) < 1)

    else:
        lines["y"] = "0"
        event = f"at t = 0.5: y = y + {height}*exp(-((x + u - {level})/{width})^2)"

        def added(a):
            return height * np.exp(-(offset(a) ** 2))

    equations = [f"{name}' = {rate}" for name, rate in lines.items()]
    text = "\n".join([*equations, event, f"x(0) = {start}, u(0) = -0.5, y(0) = a", "t in [0, 1]", "vary: a in [1, 2]"])
    return Problem(kind, text, lambda a: a + added(a), centre + width * np.linspace(-3, 3, 20))
