"""Problems of any size, as text."""

import math


def heat_chain(cells: int) -> str:
    """Reaction and diffusion along a row of cells: sparse, nonlinear, and no stiffer as it grows."""
    u = ["0", *(f"u{i}" for i in range(1, cells + 1)), "0"]
    lines = [
        f"{u[i]}' = 20*({u[i - 1]} - 2*{u[i]} + {u[i + 1]}) + {u[i]}*(1 - {u[i]}^2); {u[i]}(0) = {1 + math.sin(i) / 2}"
        for i in range(1, cells + 1)
    ]
    return "\n".join([*lines, "t in [0, 5]"])


def spring_chain(masses: int) -> str:
    """Masses on hardening springs between two walls."""
    q = ["0", *(f"q{i}" for i in range(1, masses + 1)), "0"]
    lines = [
        f"{q[i]}'' = F({q[i + 1]} - {q[i]}) - F({q[i]} - {q[i - 1]}); {q[i]}(0) = {math.sin(i) / 2}; {q[i]}'(0) = 0"
        for i in range(1, masses + 1)
    ]
    return "\n".join([*lines, "F(d) = d + d^3/2", "t in [0, 10]"])


def pendulum(span: int) -> str:
    return f"y'' + sin(y) = 0; y(0) = 2; y'(0) = 0; t in [0, {span}]; energy: y'^2/2 - cos(y)"


def relaxation(span: int) -> str:
    return f"y'' - 100*(1 - y^2)*y' + y = 0; y(0) = 2; y'(0) = 0; t in [0, {span}]"


def forced_beam(span: int) -> str:
    return f"y'' - y - y^3 = 2*cos(x); y(0) = 0; y({span}) = 0; x in [0, {span}]"
