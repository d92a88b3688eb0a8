"""Cycles of unknown period with closed forms, at any scale, from no start or a poor one."""

import random
from dataclasses import dataclass

import numpy as np
from scipy.special import ellipj, ellipk

KINDS = ("stable cycle", "unstable cycle", "cycle of a system", "pendulum")


@dataclass
class Cycle:
    kind: str
    text: str
    tol: float
    period: float
    truth: object
    # The Floquet multiplier that is furthest from 1.
    multiplier: float

    def error(self, solution):
        times = np.linspace(0, min(self.period, solution.span[1]), 101)
        values = self.truth(times)
        floquet = solution.report.details["floquet"]
        nearest = np.abs(np.array(floquet["multipliers"]) @ [1, 1j] - self.multiplier).min()
        return max(
            np.abs(solution(times)[0] - values).max() / np.abs(values).max(),
            abs(solution.span[1] / self.period - 1),
            (nearest - floquet["error"]) / max(1.0, self.multiplier),
        )


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    w, size = (float(f"{10 ** rng.uniform(-4, 4):.3g}") for _ in range(2))
    rate = float(f"{10 ** rng.uniform(-2, 0 if kind == 'unstable cycle' else 1):.3g}")
    period = 2 * np.pi / w
    multiplier = np.exp(-2 * np.pi * rate)

    def truth(t):
        return size * np.cos(w * t)

    closed = "x(T) = x(0); x'(T) = x'(0)"
    if kind == "pendulum":
        angle = round(rng.uniform(0.1, 3.1), 2)
        m = np.sin(angle / 2) ** 2
        period, multiplier = 4 * ellipk(m) / w, 1.0
        text = f"x'' + {w}^2*sin(x) = 0; x(0) = {angle}; x'(0) = 0; {closed}"

        def truth(t):
            return 2 * np.arcsin(np.sqrt(m) * ellipj(w * t + ellipk(m), m)[0])

    elif kind == "cycle of a system":
        growth = f"{rate}/2*(1 - (x^2 + y^2)/{size}^2)"
        equations = f"x' = {w}*({growth}*x - y); y' = {w}*({growth}*y + x); z' = {w}*(x*y - z)"
        text = f"{equations}; x(T) = x(0); y(T) = y(0); z(T) = z(0)" + rng.choice(["", "; y(0) = 0"])
    else:
        sign = "-" if kind == "unstable cycle" else "+"
        multiplier = 1 / multiplier if sign == "-" else multiplier
        damping = f"{rate}*{w}*((x^2 + x'^2/{w}^2)/{size}^2 - 1)"
        text = f"x'' {sign} {damping}*x' + {w}^2*x = 0; {closed}" + rng.choice(["", "; x'(0) = 0"])
    start = rng.choice(["", f" = {period * 10 ** rng.uniform(-1, 1):.2g}"])
    tol = rng.choice([1e-4, 1e-6, 1e-6, 1e-8])
    return Cycle(kind, f"{text}; t in [0, T]; fit: T{start}", tol, period, truth, multiplier)
