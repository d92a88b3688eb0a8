"""Problems whose solution passes close to a pole, which a step of Newton's method or a long window could cross."""

import random
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import wrightomega

KINDS = ("saturating slab", "saturating slab behind a film", "saturating decay")


@dataclass
class NearPole:
    kind: str
    text: str
    tol: float
    times: np.ndarray
    truth: np.ndarray

    def error(self, solution):
        return np.abs(solution(self.times)[0] - self.truth).max() / np.abs(self.truth).max()


def slab(rate, half, film, times):
    """Solve c'' = rate*c/(half + c), c'(0) = 0, c(1) + film*c'(1) = 1, by shooting on the logarithm of c."""

    def shoot(start):
        def rates(_, state):
            logarithm, slope = state
            return slope, rate / (half + np.exp(logarithm)) - slope**2

        return solve_ivp(rates, (0, 1), [start, 0], "LSODA", rtol=1e-13, atol=1e-13, dense_output=True)

    def miss(start):
        logarithm, slope = shoot(start).y[:, -1]
        return logarithm + np.log1p(film * slope)

    return np.exp(
        shoot(brentq(miss, -1 - np.sqrt(rate / half) - np.log1p(film * rate / half), 0, xtol=1e-13)).sol(times)[0]
    )


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    times, tol = np.linspace(0, 1, 201), rng.choice([1e-4, 1e-6, 1e-6, 1e-8])
    rate = float(f"{10 ** rng.uniform(0, 2):.3g}")
    half = float(f"{10 ** rng.uniform(-11 if kind == 'saturating decay' else -3, 0):.3g}")
    if kind == "saturating decay":
        left, rate, conditions = "c'", -rate, "c(0) = 1"
        truth = half * wrightomega((1 + rate * times) / half - np.log(half))
    else:
        film = 0 if kind == "saturating slab" else rng.choice([0.1, 1, 10])
        left, conditions = "c''", f"c'(0) = 0, c(1) + {film}*c'(1) = 1"
        truth = slab(rate, half, film, times)
    equation = rng.choice([f"{left} = {rate}*c/({half} + c)", f"({half} + c)*{left} = {rate}*c"])
    return NearPole(kind, f"{equation}\n{conditions}\nt in [0, 1]", tol, times, truth)
