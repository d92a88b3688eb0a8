"""A narrow pulse made of each function of the table, in time, in a variable and in a boundary problem."""

import random
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symode.system.function_table import FUNCTIONS, Varying

KINDS = ("pulse in time", "pulse in a variable", "pulse in a boundary problem")

# Each vanishes far from u = 0 because of its own function.
OWN = {
    "exp": "exp(-u**2)",
    "sinh": "1/sinh(1 + u**2)",
    "cosh": "1/cosh(u)",
    "tanh": "1 - tanh(u**2)",
    "coth": "coth(1 + u**2) - 1",
    "sech": "sech(u)",
    "csch": "csch(1 + u**2)",
    "erf": "1 - erf(u**2)",
    "erfc": "erfc(u**2)",
    "erfi": "1/erfi(1 + u**2)",
    "gamma": "1e17/gamma(20 + u**2)",
    "besseli": "1/besseli(0, u)",
    "besselk": "besselk(0, 1 + u**2)",
    "Ei": "Ei(-1 - u**2)",
    "sqrt": "sqrt((u - 1)**2 + 1e-6) - 2*sqrt(u**2 + 1e-6) + sqrt((u + 1)**2 + 1e-6)",
    "power": "(1 + u**2/40)**-40",
}
# SymPy writes these with exponentials, which overflow.
RECIPROCALS = {"coth": lambda x: 1 / np.tanh(x), "csch": lambda x: 1 / np.sinh(x), "sech": lambda x: 1 / np.cosh(x)}
ABOVE_ONE = ("acosh", "acoth", "asec", "acsc")
SMOOTH = [name for name, f in FUNCTIONS.items() if not f.nonsmooth and f.varying is not Varying.NOTHING]
NAMES = sorted({*SMOOTH, *OWN})


def profile(name):
    """A pulse as a formula in u. Any function makes one from an argument that leaves its resting value briefly."""
    if name in OWN:
        return OWN[name]
    rest = 1.5 if name in ABOVE_ONE else 0.4
    order = "1, " if FUNCTIONS[name].arguments[0] == 2 else ""
    return f"{name}({order}{rest} + 0.5/(1 + u**2)**6) - {name}({order}{rest})"


@dataclass
class Pulse:
    kind: str
    text: str
    tol: float
    times: np.ndarray
    truth: np.ndarray

    def error(self, solution):
        found = solution(self.times)[solution.variables.index("y")]
        return np.abs(found - self.truth).max() / np.abs(self.truth).max()


def moments(formula, edges):
    """Integrate the pulse, and u times it, from the first of the `edges` to each."""
    u = sp.Symbol("u")
    pulse = sp.lambdify(u, sp.sympify(formula), [RECIPROCALS, "scipy"])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    halves = np.diff(edges)[:, None] / 2
    points = edges[:-1, None] + halves * (nodes + 1)
    with np.errstate(all="ignore"):
        parts = np.nan_to_num(np.real(pulse(points))) * halves * weights
    return [np.append(0, part.sum(1).cumsum()) for part in (parts, parts * points)]


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    name = NAMES[seed // len(KINDS) % len(NAMES)]
    formula, centre, width = profile(name), round(rng.uniform(0.05, 0.95), 4), 10.0 ** -rng.randint(2, 4)

    # The edges crowd towards u = -1, 0 and 1, where the pulses have their corners.
    offsets = np.geomspace(1e-5, 1e5, 150)
    edges = np.add.outer([-1, 0, 1], np.concatenate([-offsets, offsets]))
    edges = np.unique(np.clip(edges, -centre / width, (1 - centre) / width))
    times = np.clip(centre + width * edges, 0, 1)
    area, moment = moments(formula, edges)

    in_variable = kind == "pulse in a variable" and not (name in FUNCTIONS and FUNCTIONS[name].varying is Varying.TIME)
    lines = [f"pulse(u) = {formula}", "t in [0, 1]", "y(0) = 1"]
    rate = f"pulse(({'x' if in_variable else 't'} - {centre})/{width})/{width}"
    if in_variable:
        lines.append("x' = 1, x(0) = 0")
    if kind == "pulse in a boundary problem":
        lines += [f"y'' = {rate}", "y'(1) = 0"]
        truth = 1 - (centre * area + width * moment) - times * (area[-1] - area)
    else:
        lines.append(f"y' = {rate}")
        truth = 1 + area
    return Pulse(kind, "\n".join(lines), rng.choice([1e-4, 1e-6, 1e-6, 1e-8]), times, truth)
