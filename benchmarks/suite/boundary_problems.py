"""Textbook boundary problems on [0, 1] with closed forms, each as symode's text and written by hand for `solve_bvp`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq


@dataclass(frozen=True)
class Boundary:
    """y'' = `force`(y, y') + `singular` y'/x. `slopes` are its partials; `ends` pick and set one state at each end."""

    name: str
    text: str
    force: Callable
    slopes: Callable
    ends: tuple[tuple[int, float], tuple[int, float]]
    guess: Callable
    exact: Callable
    singular: float = 0.0


def bratu(name: str, height: float, bracket: tuple[float, float]) -> Boundary:
    theta = brentq(lambda theta: theta - np.sqrt(2) * np.cosh(theta / 4), *bracket, xtol=1e-15)
    return Boundary(
        name,
        f"y'' + exp(y) = 0; y(0) = 0; y(1) = 0; x in [0, 1]; guess: y = {height}*sin(pi*x)",
        lambda y, v: -np.exp(y),
        lambda y, v: (-np.exp(y), 0),
        ((0, 0), (0, 0)),
        lambda x: (height * np.sin(np.pi * x), height * np.pi * np.cos(np.pi * x)),
        lambda x: -2 * np.log(np.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4)),
    )


BOUNDARY = [
    bratu("bratu_lower", 0.1, (1, 3)),
    bratu("bratu_upper", 4, (5, 15)),
    Boundary(
        "boundary_layer",
        "eps*y'' + (1 + eps)*y' + y = 0; y(0) = 0; y(1) = 1; eps = 1e-4; x in [0, 1]",
        lambda y, v: -10001 * v - 1e4 * y,
        lambda y, v: (-1e4, -10001),
        ((0, 0), (0, 1)),
        lambda x: (x, np.ones_like(x)),
        lambda x: np.exp(1 - x) - np.exp(1 - 1e4 * x),
    ),
    Boundary(
        "lane_emden",
        "y'' + 2/x*y' + y^5 = 0; y'(0) = 0; y(1) = sqrt(3)/2; x in [0, 1]; guess: y = 1",
        lambda y, v: -(y**5),
        lambda y, v: (-5 * y**4, 0),
        ((1, 0), (0, np.sqrt(3) / 2)),
        lambda x: (np.ones_like(x), np.zeros_like(x)),
        lambda x: (1 + x**2 / 3) ** -0.5,
        singular=-2,
    ),
]
