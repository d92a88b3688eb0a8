"""Problems of any size, as text."""

import math
import random
import tempfile
from pathlib import Path

# For the tables that problems read. It is removed when the process ends.
_FOLDER = tempfile.TemporaryDirectory()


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


def pieces(count: int) -> str:
    branches = ", ".join(f"({k % 7}, t < {k + 1})" for k in range(count))
    return f"y' = -y + Piecewise({branches}, (0, True)); y(0) = 1; t in [0, {count}]"


def steps(count: int) -> str:
    terms = " + ".join(f"{(-1) ** k * (1 + k % 3)}*Heaviside(t - {k + 1})" for k in range(count))
    return f"y' = -y + {terms}; y(0) = 1; t in [0, {count + 1}]"


def square_wave(switches: int) -> str:
    return f"y' = Heaviside(sin(pi*t) - 0.3) - y; y(0) = 0; t in [0, {switches}]"


def relay(switches: int) -> str:
    return f"y'' = -sign(y); y(0) = 0.5; y'(0) = 0; t in [0, {2 * switches}]"


def doses(count: int) -> str:
    return f"y' = -y; y(0) = 1; at t = 1 every 1: y = y + 1; t in [0, {count}]"


def bounces(count: int) -> str:
    return f"y'' = -1; y(0) = 0.5; y'(0) = 0; when y = 0: y' = -y'; t in [0, {2 * count}]"


def doses_with_delay(count: int) -> str:
    return f"y' = -y(t - 0.7); history: y = 1; at t = 1 every 1: y = y + 1; t in [0, {count}]"


def mackey_glass(delays: int) -> str:
    return f"y' = 2*y(t - 2)/(1 + y(t - 2)^6) - y; history: y = 0.5; t in [0, {2 * delays}]"


def heated_house(hours: int) -> str:
    """Follows a noisy outdoor temperature, which this writes to a file, a row for each hour."""
    noise = random.Random(0)
    rows = (f"{hour},{10 + 5 * math.sin(math.pi * hour / 12) + noise.gauss(0, 1)}\n" for hour in range(hours + 1))
    path = Path(_FOLDER.name) / "outdoors.csv"
    path.write_text("t,u\n" + "".join(rows), encoding="utf-8")
    return f"y' = (u - y)/20; input: u from {path}; y(0) = 10; t in [0, {hours}]"
