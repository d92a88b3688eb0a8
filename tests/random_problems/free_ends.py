"""Problems whose span ends at an unknown, at any scale, with no start or a poor one; and rods that zero solves too."""

import random
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ellipj, ellipk, erf

KINDS = ("flight with drag", "dead core", "first zero", "melting front", "buckled rod")


@dataclass
class FreeEnd:
    kind: str
    text: str
    tol: float
    end: float
    truth: object

    def error(self, solution):
        times = np.linspace(0, min(self.end, solution.span[1]), 101)
        values = self.truth(times)
        return max(
            np.abs(solution(times)[0] - values).max() / np.abs(values).max(), abs(solution.span[1] / self.end - 1)
        )


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    k, size = (float(f"{10 ** rng.uniform(-6, 6):.3g}") for _ in range(2))
    shape = float(f"{10 ** rng.uniform(-1, 1):.3g}")
    tol = rng.choice([1e-4, 1e-6, 1e-6, 1e-8])
    spread = 1.5
    if kind == "flight with drag":
        text = f"y'' = -{k}*y' - {size}*{k}^2; y(0) = 0; y'(0) = {shape}*{size}*{k}; y(L) = 0"

        def truth(t):
            return size * (-(1 + shape) * np.expm1(-k * t) - k * t)

        end = brentq(lambda s: truth(s / k), 1e-3, 20, xtol=1e-15) / k
    elif kind == "dead core":
        text = f"y'' = {k}^2*(y + {size}); y(0) = {shape}*{size}; y(L) = 0; y'(L) = 0"
        end = np.arccosh(1 + shape) / k

        def truth(t):
            return size * (np.cosh(k * (end - t)) - 1)

    elif kind == "first zero":
        text = f"y'' + {k}^2*y = 0; y(0) = {size}; y'(0) = {shape}*{size}*{k}; y(L) = 0"
        end = (np.pi / 2 + np.arctan(shape)) / k
        spread = 0.1

        def truth(t):
            return size * (np.cos(k * t) + shape * np.sin(k * t))

    elif kind == "melting front":
        text = f"y'' + 2*{k}^2*t*y' = 0; y(0) = {size}; y(L) = 0; y'(L) = -2*{size}*{k}^2*L/{shape}"
        end = brentq(lambda s: s * np.exp(s * s) * erf(s) * np.sqrt(np.pi) - shape, 0, 3, xtol=1e-15) / k

        def truth(t):
            return size * (1 - erf(k * t) / erf(k * end))

    else:
        load = 1 + shape / 4
        end = load * np.pi / k
        m = brentq(lambda m: 2 * ellipk(m) - load * np.pi, 0, 1 - 1e-12, xtol=1e-16)

        def truth(t):
            return size * 2 * np.arcsin(np.sqrt(m) * ellipj(k * t, m)[0])

        text = f"y'' + {size}*{k}^2*sin(y/{size}) = 0; y(0) = 0; y({end!r}) = 0; t in [0, {end!r}]"
        return FreeEnd(kind, text, tol, end, truth)
    start = rng.choice(["", f" = {end * 10 ** rng.uniform(-spread, spread):.2g}"])
    return FreeEnd(kind, f"{text}; t in [0, L]; fit: L{start}", tol, end, truth)
