"""Problems for a differentiable solve. The rivals get hand-written equations, for torch and for JAX alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

TIMES = 20
SPREAD = 0.3


@dataclass(frozen=True)
class Problem:
    text: str
    # The middle of each input's range.
    inputs: dict[str, float]
    end: float
    # From the library, the neural term, the states and the inputs, to the states' rates.
    rates: Callable
    # From the inputs to the first states.
    start: Callable
    # How many of the states are variables, whose squares make the loss.
    variables: int
    # Each state's size, for a rival's absolute tolerance.
    sizes: tuple[float, ...] | None = None
    stiff: bool = False
    neural: bool = False

    @property
    def times(self) -> np.ndarray:
        return np.linspace(0, self.end, TIMES)

    def values(self, batch: int) -> np.ndarray:
        factors = np.random.default_rng(0).uniform(1 - SPREAD, 1 + SPREAD, (batch, len(self.inputs)))
        return factors * list(self.inputs.values())


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
    return torch.nn.Sequential(*layers).double()


def _prey(xp, f, x, y, a, b, c, d):
    meetings = x * y
    return a * x - b * meetings, d * meetings - c * y


def _epidemic(xp, f, s, i, r, b, g):
    infections = b * s * i
    recoveries = g * i
    return -infections, infections - recoveries, recoveries


def _brusselator(xp, f, x, y, a, b):
    conversion = b * x - x * x * y
    return a - x - conversion, conversion


def _robertson(xp, f, x, y, z, a, b, c):
    slow = a * x - c * y * z
    fast = b * y * y
    return -slow, slow - fast, fast


PROBLEMS = {
    "Lotka-Volterra": Problem(
        "x' = a*x - b*x*y; y' = d*x*y - c*y; x(0) = 1; y(0) = 1",
        {"a": 1.5, "b": 1, "c": 3, "d": 1},
        10,
        _prey,
        lambda *_: (1, 1),
        2,
    ),
    "pendulum": Problem(
        "y'' = -g*sin(y) - c*y'; y(0) = a; y'(0) = 0",
        {"g": 9.81, "c": 0.1, "a": 1.5},
        10,
        lambda xp, f, y, v, g, c, a: (v, -g * xp.sin(y) - c * v),
        lambda g, c, a: (a, 0),
        1,
    ),
    "van der Pol": Problem(
        "y'' = m*(1 - y^2)*y' - y; y(0) = a; y'(0) = 0",
        {"m": 1.5, "a": 2},
        15,
        lambda xp, f, y, v, m, a: (v, m * (1 - y * y) * v - y),
        lambda m, a: (a, 0),
        1,
    ),
    "epidemic": Problem(
        "S' = -b*S*I; I' = b*S*I - g*I; R' = g*I; S(0) = 0.99; I(0) = 0.01; R(0) = 0",
        {"b": 0.3, "g": 0.1},
        100,
        _epidemic,
        lambda *_: (0.99, 0.01, 0),
        3,
    ),
    "Lorenz": Problem(
        "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z; x(0) = 1; y(0) = 1; z(0) = 1",
        {"s": 10, "r": 28, "b": 8 / 3},
        2,
        lambda xp, f, x, y, z, s, r, b: (s * (y - x), x * (r - z) - y, x * y - b * z),
        lambda *_: (1, 1, 1),
        3,
    ),
    "Brusselator": Problem(
        "x' = a + x^2*y - (b + 1)*x; y' = b*x - x^2*y; x(0) = 1.5; y(0) = 3",
        {"a": 1, "b": 3},
        20,
        _brusselator,
        lambda *_: (1.5, 3),
        2,
    ),
    "rigid body": Problem(
        "x' = -a*y*z; y' = b*x*z; z' = -c*x*y; x(0) = 1; y(0) = 0; z(0) = 0.9",
        {"a": 2, "b": 1.25, "c": 0.5},
        10,
        lambda xp, f, x, y, z, a, b, c: (-a * y * z, b * x * z, -c * x * y),
        lambda *_: (1, 0, 0.9),
        3,
    ),
    "Robertson": Problem(
        "x' = -a*x + c*y*z; y' = a*x - c*y*z - b*y^2; z' = b*y^2; x(0) = 1; y(0) = 0; z(0) = 0",
        {"a": 0.04, "b": 3e7, "c": 1e4},
        1e4,
        _robertson,
        lambda *_: (1, 0, 0),
        3,
        sizes=(1, 1e-4, 1),
        stiff=True,
    ),
    "neural term": Problem(
        "y'' = -y + f(y, y'); fit: f(y, y'); y(0) = a; y'(0) = b",
        {"a": 1, "b": 0.5},
        10,
        lambda xp, f, y, v, a, b: (v, f(xp.stack([y, v], -1))[..., 0] - y),
        lambda a, b: (a, b),
        1,
        neural=True,
    ),
}
