"""Initial-value problems, each as symode's text and as hand-written Python.

`PAPER` is from Baty & Baty (arXiv 2302.12260), HIRES from the Bari Test Set for IVP Solvers; the rest are textbook.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

EQUATIONS = Path(__file__).resolve().parents[2] / "equations"


@dataclass(frozen=True)
class Initial:
    """`rhs(m, t, *states)` takes its functions from the module `m`. The states are the variables, then derivatives."""

    name: str
    span: tuple[float, float]
    start: tuple[float, ...]
    rhs: Callable
    jac: Callable | None
    # Without its own text, the problem is the file of its name in equations/.
    source: str = ""
    order: int = 1
    # The time of `start`, if that is not the beginning of the span.
    origin: float | None = None
    # SciPy's atol is rtol times this share of each state's largest size: far less where a small state sets the course.
    floor: float = 0.1
    # The natural frequency, by which the PINN libraries' time is rescaled.
    rate: float = 1.0
    stiff: bool = False

    @property
    def text(self) -> str:
        return self.source or (EQUATIONS / f"{self.name}.txt").read_text(encoding="utf-8")

    @property
    def variables(self) -> int:
        return len(self.start) // self.order

    @property
    def legs(self) -> list[tuple[float, float]]:
        origin = self.span[0] if self.origin is None else self.origin
        return [(origin, end) for end in self.span if end != origin]


def harmonic(w):
    return lambda m, t, y, v: (v, -w * w * y), lambda t, y, v: ((0, 1), (-w * w, 0))


def van_der_pol(w2, mu):
    return (
        lambda m, t, y, v: (v, mu * (1 - y * y) * v - w2 * y),
        lambda t, y, v: ((0, 1), (-2 * mu * y * v - w2, mu * (1 - y * y))),
    )


def double_pendulum(m, t, a, b, p, q):
    s, c = m.sin(a - b), m.cos(a - b)
    f, g = -0.4 * q * q * s - 1.5 * 9.81 * m.sin(a), p * p * s - 9.81 * m.sin(b)
    det = 1.2 - 0.4 * c * c
    return p, q, (0.8 * f - 0.4 * c * g) / det, (1.5 * g - c * f) / det


def kepler(m, t, x, y, u, v):
    k = (x * x + y * y) ** -1.5
    return u, v, -k * x, -k * y


def kepler_jac(t, x, y, u, v):
    k, j = (x * x + y * y) ** -1.5, 3 * (x * x + y * y) ** -2.5
    return (0, 0, 1, 0), (0, 0, 0, 1), (j * x * x - k, j * x * y, 0, 0), (j * x * y, j * y * y - k, 0, 0)


def growth(m, t):
    return 0.02 + 0.01 * m.exp((1900 - t) / 40) + 0.004 * m.sin(2 * math.pi * t / 11)


def binding(m, t, a, b, c):
    net = 1e9 * a * b - 2e-4 * c
    return -net, -net, net


def hires(m, t, a, b, c, d, e, f, g, h):
    net = 280 * f * h - 1.81 * g
    return (
        -1.71 * a + 0.43 * b + 8.32 * c + 0.0007,
        1.71 * a - 8.75 * b,
        -10.03 * c + 0.43 * d + 0.035 * e,
        8.32 * b + 1.71 * c - 1.12 * d,
        -1.745 * e + 0.43 * f + 0.43 * g,
        -280 * f * h + 0.69 * d + 1.71 * e - 0.43 * f + 0.69 * g,
        net,
        -net,
    )


def hires_jac(t, a, b, c, d, e, f, g, h):
    return (
        (-1.71, 0.43, 8.32, 0, 0, 0, 0, 0),
        (1.71, -8.75, 0, 0, 0, 0, 0, 0),
        (0, 0, -10.03, 0.43, 0.035, 0, 0, 0),
        (0, 8.32, 1.71, -1.12, 0, 0, 0, 0),
        (0, 0, 0, 0, -1.745, 0.43, 0.43, 0),
        (0, 0, 0, 0.69, 1.71, -280 * h - 0.43, 0.69, -280 * f),
        (0, 0, 0, 0, 0, 280 * h, -1.81, 280 * f),
        (0, 0, 0, 0, 0, -280 * h, 1.81, -280 * f),
    )


DOUBLE_WELL = lambda m, t, y, v: (v, 144 * y * (1 - y * y)), lambda t, y, v: ((0, 1), (144 - 432 * y * y, 0))

# fmt: off
PAPER = [
    Initial("tutorial", (0, 30), (1,),
            lambda m, t, y: (m.sin(math.pi / 2 * t) - 0.1 * y,), lambda t, y: ((-0.1,),), rate=math.pi / 2),
    Initial("harmonic_20", (0, 1), (1, 0), *harmonic(20), order=2, rate=20),
    Initial("harmonic_130", (0, 1), (1, 0), *harmonic(130), order=2, rate=130),
    Initial("pendulum", (0, 1), (0.1, 40),
            lambda m, t, y, v: (v, -625 * m.sin(y)), lambda t, y, v: ((0, 1), (-625 * math.cos(y), 0)),
            order=2, rate=25),
    Initial("pendulum_system", (0, 1), (0.1, 1.6),
            lambda m, t, y, v: (25 * v, -25 * m.sin(y)), lambda t, y, v: ((0, 25), (-25 * math.cos(y), 0)), rate=25),
    Initial("anharmonic", (0, 1), (1.5, 0),
            lambda m, t, y, v: (v, -240.25 * y * y * y), lambda t, y, v: ((0, 1), (-720.75 * y * y, 0)),
            order=2, rate=15.5),
    Initial("duffing", (0, 1), (1.8, 0), *DOUBLE_WELL, order=2, rate=12),
    Initial("duffing_one_well", (0, 1), (1.38, 0), *DOUBLE_WELL, order=2, rate=12),
    Initial("duffing_separatrix", (0, 2), (1.41421, 0), *DOUBLE_WELL, order=2, rate=12),
    Initial("duffing_system", (0, 1), (1.8, 0),
            lambda m, t, y, v: (12 * v, 12 * y * (1 - y * y)), lambda t, y, v: ((0, 12), (12 - 36 * y * y, 0)),
            rate=12),
    Initial("van_der_pol_third", (0, 1.5), (1, 0), *van_der_pol(225, 5), order=2, rate=15),
    Initial("van_der_pol_1", (0, 1.5), (1, 0), *van_der_pol(225, 15), order=2, rate=15),
    Initial("van_der_pol_5", (0, 1.5), (1, 0), *van_der_pol(225, 75), order=2, rate=15),
]

NOT_STIFF = [
    Initial("calendar_years", (1900, 2020), (76.2,),
            lambda m, t, p: (growth(m, t) * p * (1 - p / 450),), lambda t, p: ((growth(math, t) * (1 - p / 225),),),
            "P' = r*P*(1 - P/450); r = 0.02 + 0.01*exp(-(t - 1900)/40) + 0.004*sin(2*pi*t/11); P(1900) = 76.2;"
            "t in [1900, 2020]"),
    Initial("conditions_at_end", (0, 10), (5, 0, 2),
            lambda m, t, a, b, c: (2 * b * b - 1, 2 * b * c - a, 2 * c * c - 2 * b),
            lambda t, a, b, c: ((0, 4 * b, 0), (-1, 2 * c, 2 * b), (0, -2, 4 * c)),
            "-a' = 1 - b^2/r; -b' = a - b*c/r; -c' = 2*b - c^2/r; r = 0.5; a(10) = 5; b(10) = 0; c(10) = 2;"
            "t in [0, 10]", origin=10),
    Initial("conditions_in_middle", (-12, 2), (1, -0.5),
            lambda m, x, y, v: (v, x * y), lambda x, y, v: ((0, 1), (x, 0)),
            "y'' = x*y; y(0) = 1; y'(0) = -0.5; x in [-12, 2]", order=2, origin=0),
    Initial("double_pendulum", (0, 8), (math.pi / 2, math.pi / 3, 0, 0), double_pendulum, None,
            "1.5*a'' + 0.4*b''*cos(a - b) + 0.4*b'^2*sin(a - b) + 1.5*g*sin(a) = 0;"
            "0.8*b'' + a''*cos(a - b) - a'^2*sin(a - b) + g*sin(b) = 0; g = 9.81;"
            "a(0) = pi/2; a'(0) = 0; b(0) = pi/3; b'(0) = 0; t in [0, 8];"
            "energy: 0.75*a'^2 + 0.16*b'^2 + 0.4*a'*b'*cos(a - b) - 1.5*g*cos(a) - 0.4*g*cos(b)", order=2),
    Initial("growth_from_tiny", (0, 30), (1e-9,), lambda m, t, y: (y * (1 - y),), lambda t, y: ((1 - 2 * y,),),
            "y' = y*(1 - y); y(0) = 1e-9; t in [0, 30]", floor=1e-10),
    Initial("huge_values", (0, 60), (2e8, 3e5),
            lambda m, t, x, c: (x * (0.18 - 9e-11 * x - 1.1e-7 * c),
                                1.3e4 + c * (0.1245 * x / (2e7 + x) - 3.4e-10 * x - 0.0412)),
            lambda t, x, c: ((0.18 - 1.8e-10 * x - 1.1e-7 * c, -1.1e-7 * x),
                             (c * (2.49e6 / (2e7 + x) ** 2 - 3.4e-10), 0.1245 * x / (2e7 + x) - 3.4e-10 * x - 0.0412)),
            "T' = 0.18*T*(1 - T/2e9) - 1.1e-7*C*T; C' = 1.3e4 + 0.1245*C*T/(2e7 + T) - 3.4e-10*C*T - 0.0412*C;"
            "T(0) = 2e8; C(0) = 3e5; t in [0, 60]"),
    Initial("kepler", (0, 6 * math.pi), (-1.9, 0, 0, -math.sqrt(1 / 19)), kepler, kepler_jac,
            "x'' = -x/r^3; y'' = -y/r^3; r = sqrt(x^2 + y^2); x(0) = -1.9; x'(0) = 0; y(0) = 0; y'(0) = -sqrt(1/19);"
            "t in [0, 6*pi]; energy: (x'^2 + y'^2)/2 - 1/r; invariant: L = x*y' - y*x'", order=2),
    Initial("lorenz", (0, 15), (1, 1, 1),
            lambda m, t, x, y, z: (10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z),
            lambda t, x, y, z: ((-10, 10, 0), (28 - z, -1, -x), (y, x, -8 / 3))),
    Initial("lotka_volterra", (0, 50), (10, 5),
            lambda m, t, x, y: (x * (1.1 - 0.4 * y), y * (0.1 * x - 0.4)),
            lambda t, x, y: ((1.1 - 0.4 * y, -0.4 * x), (0.1 * y, 0.1 * x - 0.4)),
            "x' = 1.1*x - 0.4*x*y; y' = 0.1*x*y - 0.4*y; x(0) = 10; y(0) = 5; t in [0, 50]", floor=1e-2),
    Initial("sir", (0, 160), (99990, 10, 0),
            lambda m, t, s, i, r: (-3e-6 * s * i, (3e-6 * s - 0.1) * i, 0.1 * i),
            lambda t, s, i, r: ((-3e-6 * i, -3e-6 * s, 0), (3e-6 * i, 3e-6 * s - 0.1, 0), (0, 0.1, 0)),
            "S' = -0.3*S*I/N; I' = 0.3*S*I/N - 0.1*I; R' = 0.1*I; N = S + I + R; S(0) = 99990; I(0) = 10; R(0) = 0;"
            "t in [0, 160]", floor=1e-3),
    Initial("third_order", (0, 25), (1, 0, -1),
            lambda m, t, y, v, a: (v, a, m.cos(t) - a - 2 * v - m.sin(y)),
            lambda t, y, v, a: ((0, 1, 0), (0, 0, 1), (-math.cos(y), -2, -1)),
            "y''' + y'' + 2*y' + sin(y) = cos(t); y(0) = 1; y'(0) = 0; y''(0) = -1; t in [0, 25]", order=3),
    Initial("tiny_values", (0, 5000), (2e-12, 1e-12, 0), binding,
            lambda t, a, b, c: ((-1e9 * b, -1e9 * a, 2e-4), (-1e9 * b, -1e9 * a, 2e-4), (1e9 * b, 1e9 * a, -2e-4)),
            "A' = -1e9*A*B + 2e-4*C; B' = -1e9*A*B + 2e-4*C; C' = 1e9*A*B - 2e-4*C;"
            "A(0) = 2e-12; B(0) = 1e-12; C(0) = 0; t in [0, 5000]"),
]

STIFF = [
    Initial("flame", (0, 2e4), (1e-4,), lambda m, t, y: (y * y * (1 - y),), lambda t, y: ((y * (2 - 3 * y),),),
            "y' = y^2 - y^3; y(0) = 1e-4; t in [0, 2e4]", floor=1e-5),
    Initial("hires", (0, 321.8122), (1, 0, 0, 0, 0, 0, 0, 0.0057), hires, hires_jac,
            "a' = -1.71*a + 0.43*b + 8.32*c + 0.0007; b' = 1.71*a - 8.75*b; c' = -10.03*c + 0.43*d + 0.035*e;"
            "d' = 8.32*b + 1.71*c - 1.12*d; e' = -1.745*e + 0.43*f + 0.43*g;"
            "f' = -280*f*h + 0.69*d + 1.71*e - 0.43*f + 0.69*g; g' = 280*f*h - 1.81*g; h' = -280*f*h + 1.81*g;"
            "a(0) = 1; b(0) = 0; c(0) = 0; d(0) = 0; e(0) = 0; f(0) = 0; g(0) = 0; h(0) = 0.0057; t in [0, 321.8122]"),
    Initial("prothero_robinson", (0, 10), (1,),
            lambda m, t, y: (m.cos(t) - 1e6 * (y - m.sin(t)),), lambda t, y: ((-1e6,),),
            "y' = -1e6*(y - sin(t)) + cos(t); y(0) = 1; t in [0, 10]"),
    Initial("robertson", (0, 1e5), (1, 0, 0),
            lambda m, t, a, b, c: (1e4 * b * c - 0.04 * a, 0.04 * a - b * (3e7 * b + 1e4 * c), 3e7 * b * b),
            lambda t, a, b, c: ((-0.04, 1e4 * c, 1e4 * b), (0.04, -6e7 * b - 1e4 * c, -1e4 * b), (0, 6e7 * b, 0))),
    Initial("van_der_pol_100", (0, 300), (2, 0), *van_der_pol(1, 100),
            "y'' - 100*(1 - y^2)*y' + y = 0; y(0) = 2; y'(0) = 0; t in [0, 300]", order=2, floor=1e-4),
]
# fmt: on

SETS = {"the paper's": PAPER, "others, not stiff": NOT_STIFF, "stiff": [replace(each, stiff=True) for each in STIFF]}
BY_NAME = {problem.name: problem for problems in SETS.values() for problem in problems}
