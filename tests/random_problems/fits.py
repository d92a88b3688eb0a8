"""Fits that start at their least-squares optimum, which SciPy finds on a closed form. They must not end worse."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special


def oral_dose(random):
    """Absorption and elimination can swap, so a second optimum fits equally well."""

    def curve(t, ka, clearance, volume):
        k = clearance / volume
        return 300 / volume * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))

    text = "gut' = -ka*gut; A' = ka*gut - CL/V*A; y = A/V; gut(0) = 300; A(0) = 0"
    return text, curve, {"ka": random.uniform(0.8, 3), "CL": random.uniform(1.5, 5), "V": random.uniform(20, 40)}, 24


def viral_load(random):
    """A second optimum, with the rates nearly swapped, fits a little worse or better."""

    def curve(t, c, d):
        produced = c / (c - d) * (c / (c - d) * (np.exp(-d * t) - np.exp(-c * t)) - d * t * np.exp(-c * t))
        return np.log10(1e6 * (np.exp(-c * t) + produced))

    text = "T' = u - d*T; u' = -c*u; n' = c*d*T - c*n; T(0) = 1e6/d; u(0) = 1e6; n(0) = 0; y = log10(u + n)"
    return text, curve, {"c": random.uniform(1.5, 4), "d": random.uniform(0.3, 0.7)}, 7


def two_tones(random):
    def curve(t, w, v, a, b):
        return a * np.cos(w * t) + b * np.cos(v * t)

    text = "p'' = -w^2*p; q'' = -v^2*q; y = p + q; p(0) = a; q(0) = b; p'(0) = 0; q'(0) = 0"
    return text, curve, {"w": random.uniform(1, 3), "v": random.uniform(4, 9), "a": 1, "b": random.uniform(0.3, 1)}, 10


def ring_down(random):
    def curve(t, g, w, a):
        return a * np.exp(-g * t) * (np.cos(w * t) + g / w * np.sin(w * t))

    text = "y'' + 2*g*y' + (w^2 + g^2)*y = 0; y(0) = a; y'(0) = 0"
    return text, curve, {"g": random.uniform(0.05, 0.3), "w": random.uniform(2, 15), "a": random.uniform(1, 5)}, 10


def michaelis_menten(random):
    """The equation has a pole at y = -K."""

    def curve(t, top, half, first):
        return half * special.wrightomega(np.log(first / half) + (first - top * t) / half)

    truth = {"V": random.uniform(1, 2), "K": random.uniform(1, 4), "a": random.uniform(5, 8)}
    return "y' = -V*y/(K + y); y(0) = a", curve, truth, 10


def logistic(random):
    def curve(t, r, capacity, first):
        return capacity / (1 + (capacity / first - 1) * np.exp(-r * t))

    truth = {"r": random.uniform(0.6, 1.5), "K": 10 ** random.uniform(2, 6)}
    return "y' = r*y*(1 - y/K); y(0) = a", curve, truth | {"a": truth["K"] / 20}, 10


def cooling_fin(random):
    def curve(t, m, base):
        return base * np.cosh(m * (1 - t)) / np.cosh(m)

    return "y'' = m^2*y; y(0) = a; y'(1) = 0", curve, {"m": random.uniform(1, 6), "a": random.uniform(20, 90)}, 1


FAMILIES = (oral_dose, viral_load, two_tones, ring_down, michaelis_menten, logistic, cooling_fin)
KINDS = tuple(family.__name__ for family in FAMILIES)


@dataclass(frozen=True)
class Fit:
    kind: str
    text: str
    options: dict
    curve: object
    optimum: np.ndarray
    least_sum: float
    tol: float = 1e-6

    def error(self, solution):
        """The error of the curve; infinite if the fit is worse than its start, or only as good and somewhere else."""
        values = np.array([entry["value"] for entry in solution.report.parameters.values()])
        times, observed = self.options["data"].values()
        exact = self.curve(times, *values)
        ratio = np.sum((exact - observed) ** 2) / self.least_sum
        if not (ratio < 0.999 or (ratio < 1.0001 and np.allclose(values, self.optimum, rtol=0.02))):
            return np.inf
        fitted = solution.table(at=times)["y"].to_numpy()
        return np.abs(fitted - exact).max() / np.abs(self.curve(np.linspace(0, times[-1], 200), *values)).max()


def generate(seed):
    random = np.random.default_rng(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    equations, curve, truth, end = family(random)
    times = np.sort(random.uniform(0, 1, random.choice([14, 30, 70])) ** random.choice([1, 2])) * end
    clean = curve(times, *truth.values())
    observed = clean + random.choice([0.005, 0.02, 0.05]) * np.ptp(clean) * random.normal(size=len(times))

    sizes = np.array(list(truth.values()))
    best = optimize.least_squares(
        lambda factors: curve(times, *(factors * sizes)) - observed, np.ones(len(sizes)), xtol=1e-14, ftol=1e-14
    )
    optimum = best.x * sizes
    starts = ", ".join(f"{name} = {value!r}" for name, value in zip(truth, optimum.tolist(), strict=True))
    text = f"{equations}; t in [0, {end}]; fit: {starts}"
    return Fit(family.__name__, text, {"data": {"t": times, "y": observed}}, curve, optimum, 2 * best.cost)
