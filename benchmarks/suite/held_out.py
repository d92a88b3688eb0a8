"""Textbook initial-value problems that symode is not tuned to. Do not profile on them: write others for that."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import sympy as sp

from suite.problems import Initial


@dataclass(frozen=True, kw_only=True)
class Varied(Initial):
    """Has a constant `k` that repeated solves change. `rates(k, m, t, *states)` is `rhs` for any value of it."""

    k: float
    rates: Callable


def _problem(name: str, text: str, k: float, end: float, start: tuple, rates: Callable, **more) -> Varied:
    """Make a problem from 0 to `end`. Its Jacobian is plain Python on floats, as if written by hand."""
    t, *states = sp.symbols(f"t y:{len(start)}")
    partials = sp.Matrix(rates(k, sp, t, *states)).jacobian(states).tolist()
    jac = sp.lambdify([t, *states], partials, "math")
    source = f"{text}; k = {k}; t in [0, {end}]"
    return Varied(name, (0, end), start, functools.partial(rates, k), jac, source, k=k, rates=rates, **more)


def _arenstorf(k, m, t, x, y, u, v):
    earth = (1 - k) * ((x + k) ** 2 + y * y) ** -1.5
    moon = k * ((x + k - 1) ** 2 + y * y) ** -1.5
    return u, v, x + 2 * v - earth * (x + k) - moon * (x + k - 1), y - 2 * u - (earth + moon) * y


def _reactor(k, m, t, c, u):
    rate = k * (1 - c) * m.exp(u / (1 + u / 20))
    return rate - c, 22 * rate - 4 * u


def _enzyme(k, m, t, s, e, c, p):
    net = 1e4 * s * e - 500 * c
    return -net, k * c - net, net - k * c, k * c


# fmt: off
NOT_STIFF = [
    _problem("brusselator", "x' = 1 + x^2*y - (k + 1)*x; y' = k*x - x^2*y; x(0) = 1.5; y(0) = 3", 3, 20, (1.5, 3),
             lambda k, m, t, x, y: (1 + x * x * y - (k + 1) * x, k * x - x * x * y)),
    _problem("fitzhugh_nagumo", "v' = v - v^3/3 - w + k; w' = 0.08*(v + 0.7 - 0.8*w); v(0) = -1; w(0) = 1",
             0.5, 200, (-1, 1), lambda k, m, t, v, w: (v - v * v * v / 3 - w + k, 0.08 * (v + 0.7 - 0.8 * w))),
    _problem("rigid_body", "a' = b*c; b' = -a*c; c' = -k*a*b; a(0) = 0; b(0) = 1; c(0) = 1", 0.51, 40, (0, 1, 1),
             lambda k, m, t, a, b, c: (b * c, -a * c, -k * a * b)),
    _problem("mathieu", "y'' + (2.5 - 2*k*cos(2*t))*y = 0; y(0) = 1; y'(0) = 0", 0.6, 50, (1, 0),
             lambda k, m, t, y, v: (v, (2 * k * m.cos(2 * t) - 2.5) * y), order=2),
    _problem("arenstorf",
             "x'' = x + 2*y' - A*(x + k) - B*(x + k - 1); y'' = y - 2*x' - (A + B)*y;"
             "A = (1 - k)/((x + k)^2 + y^2)^1.5; B = k/((x + k - 1)^2 + y^2)^1.5;"
             "x(0) = 0.994; y(0) = 0; x'(0) = 0; y'(0) = -2.001585106379",
             0.012277471, 17, (0.994, 0, 0, -2.001585106379), _arenstorf, order=2),
    _problem("repressilator",
             "a' = k/(1 + c^4) - a; b' = k/(1 + a^4) - b; c' = k/(1 + b^4) - c; a(0) = 1; b(0) = 1.5; c(0) = 2",
             10, 40, (1, 1.5, 2),
             lambda k, m, t, a, b, c: (k / (1 + c**4) - a, k / (1 + a**4) - b, k / (1 + b**4) - c)),
    _problem("chemostat", "s' = 0.2*(10 - s) - 2*r; x' = r - 0.2*x; r = k*x*s/(0.5 + s); s(0) = 10; x(0) = 0.05",
             0.7, 40, (10, 0.05),
             lambda k, m, t, s, x: (2 - 0.2 * s - 2 * k * x * s / (0.5 + s), x * (k * s / (0.5 + s) - 0.2))),
    _problem("driven_pendulum", "y'' + y'/2 + sin(y) = k*cos(2*t/3); y(0) = 0.2; y'(0) = 0", 0.9, 100, (0.2, 0),
             lambda k, m, t, y, v: (v, k * m.cos(2 * t / 3) - v / 2 - m.sin(y)), order=2),
]

STIFF = [
    _problem("oregonator",
             "a' = 77.27*(b + a*(1 - 8.375e-6*a - b)); b' = (c - (1 + a)*b)/77.27; c' = k*(a - c);"
             "a(0) = 1; b(0) = 2; c(0) = 3", 0.161, 360, (1, 2, 3),
             lambda k, m, t, a, b, c: (77.27 * (b + a * (1 - 8.375e-6 * a - b)), (c - (1 + a) * b) / 77.27,
                                       k * (a - c)),
             floor=1e-6, stiff=True),
    _problem("kaps", "a' = k*b^2 - (k + 2)*a; b' = a - b*(1 + b); a(0) = 2; b(0) = 1", 1e4, 5, (2, 1),
             lambda k, m, t, a, b: (k * b * b - (k + 2) * a, a - b * (1 + b)), stiff=True),
    _problem("stirred_reactor", "c' = r - c; u' = 22*r - 4*u; r = k*(1 - c)*exp(u/(1 + u/20)); c(0) = 0.1; u(0) = 0",
             0.1, 10, (0.1, 0), _reactor, stiff=True),
    _problem("enzyme",
             "s' = -r; e' = k*c - r; c' = r - k*c; p' = k*c; r = 1e4*s*e - 500*c;"
             "s(0) = 1; e(0) = 0.01; c(0) = 0; p(0) = 0", 2, 100, (1, 0.01, 0, 0), _enzyme, stiff=True),
]
# fmt: on

HELD_OUT = {"held out, not stiff": NOT_STIFF, "held out, stiff": STIFF}
