"""Eigenvalue problems with known spectra, at any scale: the lowest modes, or those nearest to a start."""

import random
from dataclasses import dataclass

import numpy as np
from scipy.special import jn_zeros, mathieu_b

KINDS = ("tapered string", "drum", "Mathieu", "oscillator", "hydrogen", "well with few states")


@dataclass
class Spectrum:
    kind: str
    text: str
    tol: float
    eigenvalues: np.ndarray
    # An eigenvalue near zero is measured against this.
    floor: float

    def error(self, solution):
        found = np.array([mode.report.parameters["E"]["value"] for mode in solution.modes])
        if found.shape != self.eigenvalues.shape:
            return np.inf
        return (np.abs(found - self.eigenvalues) / np.maximum(np.abs(self.eigenvalues), self.floor)).max()


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    k = float(f"{10 ** rng.uniform(-6, 6):.3g}")
    shape = round(rng.uniform(1, 9), 1)
    count = rng.randint(1, 4)
    n = np.arange(1, 21)
    low, high = "0", "inf"
    if kind == "tapered string":
        equation, high = f"-u''*(1 + {k}*x)^2", f"{shape}/{k}"
        levels = 0.25 + (n * np.pi / np.log1p(shape)) ** 2
    elif kind == "drum":
        order = rng.randint(1, 4)
        equation, high = f"-u'' - u'/x + {order}^2*u/x^2", f"1/{k}"
        levels = jn_zeros(order, len(n)) ** 2
    elif kind == "Mathieu":
        equation, high = f"-u'' + 2*{shape}*{k}^2*cos(2*{k}*x)*u", f"pi/{k}"
        levels = mathieu_b(n, shape)
    elif kind == "oscillator":
        equation, low = f"-u'' + {k}^2*({k}*x - {shape})^2*u", "-inf"
        levels = 2.0 * n - 1
    elif kind == "hydrogen":
        momentum = rng.randint(0, 2)
        equation = f"-u'' - 2*{k}*u/x + {momentum * (momentum + 1)}*u/x^2"
        levels = -1.0 / (n + momentum) ** 2
    else:
        equation, low = f"-u'' - {shape}*({shape} + 1)*{k}^2*u/cosh({k}*x)^2", "-inf"
        levels = -((shape + 1 - n[n < shape + 0.95]) ** 2)
        count = min(count, len(levels))
    levels = levels * k**2

    start = ""
    wanted = levels[:count]
    if len(levels) == len(n) and rng.random() < 0.3:
        near = float(f"{np.interp(rng.uniform(0, 4), range(len(n)), levels):.6g}")
        start = f" = {near}"
        wanted = np.sort(levels[np.argsort(np.abs(levels - near))[:count]])
    conditions = f"u({low}) = 0; u({high}) = 0; integrate(u^2, (x, {low}, {high})) = 1"
    text = f"{equation} = E*u; {conditions}; x in [{low}, {high}]; fit: E{start}; set: modes = {count}"
    return Spectrum(kind, text, rng.choice([1e-4, 1e-6, 1e-6, 1e-8]), wanted, 1e-3 * k**2)
