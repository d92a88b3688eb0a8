"""Problems on infinite spans with closed forms, at any scale, checked out to 1e30 of that scale."""

import random
from dataclasses import dataclass

import numpy as np
from scipy.special import erfc, expit

KINDS = (
    "exponential tail",
    "algebraic tail",
    "distant source",
    "unbounded",
    "two time scales",
    "front",
    "no limit",
)
UNANSWERABLE = ("no limit",)
DISTANCES = np.append(np.linspace(0, 10, 41), np.geomspace(10, 1e30, 200))


@dataclass
class Infinite:
    kind: str
    text: str
    tol: float
    times: np.ndarray
    truth: np.ndarray
    area: float | None = None

    def error(self, solution):
        sizes = np.abs(self.truth)
        scales = np.maximum.accumulate(sizes).clip(sizes[4]) if self.kind == "unbounded" else sizes.max()
        error = np.nan_to_num(np.abs(solution(self.times)[0] - self.truth) / scales, nan=np.inf).max()
        area = solution.report.values.get("area", {}).get("value")
        return error if area is None else max(error, abs(area / self.area - 1))


def generate(seed):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    k, size = (float(f"{10 ** rng.uniform(-8, 8):.3g}") for _ in range(2))
    shape = round(rng.uniform(0.4, 3), 2)
    s, span, area = DISTANCES, "[0, inf]", None
    if kind == "exponential tail":
        text = f"y'' + {shape - 1:.2f}*{k}*y' = {shape}*{k}^2*y; y(0) = {size}; y(inf) = 0"
        truth, area = np.exp(-shape * s), 1 / shape
    elif kind == "algebraic tail":
        right = rng.choice([f"y/(1 + {k}*t)^2", f"y*(y/{size})^2"])
        shape = 1.0 if "y*(" in right else shape
        text = f"y'' = {shape}*({shape} + 1)*{k}^2*{right}; y(0) = {size}; y(inf) = 0"
        truth, area = (1 + s) ** -shape, 1 / (shape - 1) if shape > 1 else np.inf
    elif kind == "distant source":
        centre = round(10 ** rng.uniform(0, 4))
        text = f"y'' = {k}^2*(y - {size}*exp(-({k}*t - {centre})^2)); y(-inf) = 0; y(inf) = 0"
        offsets = np.linspace(-20, 20, 161)
        s, span = centre + offsets, "[-inf, inf]"
        truth = sum(np.exp(0.25 - d) * erfc(0.5 - d) for d in (offsets, -offsets)) * np.sqrt(np.pi) / 4
    elif kind == "unbounded":
        condition = rng.choice(["y'(0) = 0", None])
        if condition:
            text = f"y'' = {k}*({size}*{k} - y'); y(0) = 0; {condition}"
        else:
            text = f"y''' = {k}^2*(y' - {size}*{k}); y(0) = 0; y'(0) = 0; y'(inf) = {size}*{k}"
        truth = s + np.expm1(-s)
    elif kind == "two time scales":
        slow = float(f"{10 ** rng.uniform(-14, -1):.3g}")
        text = f"y' = {k}*(z - y); z' = -{slow}*{k}*z; y(0) = 0; z(0) = {size}"
        truth, area = (np.exp(-slow * s) - np.exp(-s)) / (1 - slow), 1 / slow
    elif kind == "front":
        level = round(rng.uniform(0.1, 0.9), 2)
        speed = rng.choice([f"(1 - 2*{level})/sqrt(2)", "c"])
        reaction = f"y*(1 - y/{size})*(y/{size} - {level})"
        text = f"y'' + {speed}*{k}*y' + {k}^2*{reaction} = 0; y(-inf) = {size}; y(inf) = 0; y(0) = {size}/2"
        text += "; fit: c" if speed == "c" else ""
        s, span = np.append(-s, s), "[-inf, inf]"
        truth = expit(-s / np.sqrt(2))
    else:
        left = rng.choice([f"y'' + {k}^2*y", f"y'' + {k}*y'/(1 + {k}*t)", f"y'' - {k}*y'", f"y'' + {k}*y'*exp(-{k}*t)"])
        text = f"{left} = 0; y(0) = {size}; y(inf) = 0"
        truth = np.full(len(s), np.nan)
    if area is not None:
        text += "; area = integrate(y, (t, 0, inf))"
        area *= size / k
    tol = rng.choice([1e-4, 1e-6, 1e-6, 1e-8])
    return Infinite(kind, f"{text}; t in {span}", tol, s / k, size * truth, area)
