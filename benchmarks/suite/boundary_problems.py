"""Textbook boundary problems on [0, 1] with closed forms, each as symode's text and written by hand for `solve_bvp`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import erf, spherical_in


@dataclass(frozen=True)
class Boundary:
    """y'' = `force`(x, y, y') + `singular` y'/x. `slopes` are its partials; `ends` set one state at each end."""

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
        lambda x, y, v: -np.exp(y),
        lambda x, y, v: (-np.exp(y), 0),
        ((0, 0), (0, 0)),
        lambda x: (height * np.sin(np.pi * x), height * np.pi * np.cos(np.pi * x)),
        lambda x: -2 * np.log(np.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4)),
    )


TUNED = [
    bratu("bratu_lower", 0.1, (1, 3)),
    bratu("bratu_upper", 4, (5, 15)),
    Boundary(
        "boundary_layer",
        "eps*y'' + (1 + eps)*y' + y = 0; y(0) = 0; y(1) = 1; eps = 1e-4; x in [0, 1]",
        lambda x, y, v: -10001 * v - 1e4 * y,
        lambda x, y, v: (-1e4, -10001),
        ((0, 0), (0, 1)),
        lambda x: (x, np.ones_like(x)),
        lambda x: np.exp(1 - x) - np.exp(1 - 1e4 * x),
    ),
    Boundary(
        "lane_emden",
        "y'' + 2/x*y' + y^5 = 0; y'(0) = 0; y(1) = sqrt(3)/2; x in [0, 1]; guess: y = 1",
        lambda x, y, v: -(y**5),
        lambda x, y, v: (-5 * y**4, 0),
        ((1, 0), (0, np.sqrt(3) / 2)),
        lambda x: (np.ones_like(x), np.zeros_like(x)),
        lambda x: (1 + x**2 / 3) ** -0.5,
        singular=-2,
    ),
]


def between(name: str, equation: str, force: Callable, slopes: Callable, exact: Callable) -> Boundary:
    """Make a problem with the values of `exact` at both ends, and no guess but the line between them."""
    left, right = float(exact(0.0)), float(exact(1.0))
    return Boundary(
        name,
        f"{equation}; y(0) = {left!r}; y(1) = {right!r}; x in [0, 1]",
        force,
        slopes,
        ((0, left), (0, right)),
        lambda x: (left + (right - left) * x, np.full_like(x, right - left)),
        exact,
    )


# symode is not tuned to these. Do not profile on them: write others for that.
HELD_OUT = [
    between(
        "burgers",
        "0.02*y'' + y*y' = 0",
        lambda x, y, v: -50 * y * v,
        lambda x, y, v: (-50 * v, -50 * y),
        lambda x: np.tanh(25 * x),
    ),
    between(
        "catenary",
        "y'' = 4*sqrt(1 + y'^2)",
        lambda x, y, v: 4 * np.sqrt(1 + v * v),
        lambda x, y, v: (0, 4 * v / np.sqrt(1 + v * v)),
        lambda x: np.cosh(4 * x - 1.5) / 4,
    ),
    between(
        "turning_point",
        "0.001*y'' + (x - 0.4)*y' = 0",
        lambda x, y, v: (400 - 1000 * x) * v,
        lambda x, y, v: (0, 400 - 1000 * x),
        lambda x: erf((x - 0.4) / np.sqrt(0.002)),
    ),
    between(
        "helmholtz",
        "y'' + 1600*y = 1600*x",
        lambda x, y, v: 1600 * (x - y),
        lambda x, y, v: (-1600, 0),
        lambda x: x + np.sin(40 * x),
    ),
    between(
        "double_layer",
        "y'' = 25*sinh(y)",
        lambda x, y, v: 25 * np.sinh(y),
        lambda x, y, v: (25 * np.cosh(y), 0),
        lambda x: 4 * np.arctanh(0.75 * np.exp(-5 * x)),
    ),
    Boundary(
        "catalyst_pellet",
        "y'' + 2/x*y' = 100*y; y'(0) = 0; y(1) = 1; x in [0, 1]",
        lambda x, y, v: 100 * y,
        lambda x, y, v: (100, 0),
        ((1, 0), (0, 1)),
        lambda x: (np.ones_like(x), np.zeros_like(x)),
        lambda x: spherical_in(0, 10 * x) / spherical_in(0, 10),
        singular=-2,
    ),
]

SETS = {"held out": HELD_OUT, "tuned to": TUNED}
