"""Random problems with integral terms and Caputo derivatives, built around known solutions."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

EACH_KIND = 1
KINDS = (
    "exponential kernel",
    "other convolution",
    "smooth kernel",
    "fredholm",
    "distributed delay",
    "weakly singular",
    "first kind",
    "caputo",
    "two orders",
    "relaxation",
)


@dataclass
class Known:
    kind: str
    text: str
    tol: float
    end: float
    truth: Callable

    def error(self, solution):
        times = self.end * np.append(np.linspace(0, 1, 500), np.logspace(-40, -2, 153))
        values = self.truth(times)
        return float(np.abs(solution(times)[0] - values).max() / np.abs(values).max())


def number(rng, low, high):
    """A decimal of two places, which is not zero."""
    return round(rng.uniform(low, high), 2) or 0.01


def powers(terms):
    """The text and the function of a sum of c t^p, for pairs (c, p)."""
    return " + ".join(f"({c!r})*t^({p!r})" for c, p in terms), lambda t: sum(c * t**p for c, p in terms)


def integrated(terms, order):
    """The Riemann-Liouville integral of a sum of powers. With a negative order it is the Caputo derivative."""
    kept = [(c, p) for c, p in terms if order > 0 or p % 1 or p >= -order]
    return [(c * float(special.gamma(p + 1) / special.gamma(p + 1 + order)), round(p + order, 10)) for c, p in kept]


def exponential_kernel(rng):
    """y = sin(wt) against a damped cosine, with a nonlinear term outside."""
    a, b, w, k = number(rng, 0.1, 30), number(rng, 0, 8), number(rng, 0.5, 6), number(rng, -1, 3)
    parts = []
    for sign in (1, -1):
        v = f"({w} + {sign * b})"
        parts.append(
            f"({a}*sin({w}*t) - {v}*cos({w}*t) + exp(-{a}*t)*({v}*cos({b}*t) + {a * sign}*sin({b}*t)))/({a}^2 + {v}^2)"
        )
    term = f"integrate(exp(-{a}*(t - s))*cos({b}*(t - s))*y(s), (s, 0, t)) - ({' + '.join(parts)})/2"
    text = f"y' + 2*y + y^3 + {k}*({term}) = {w}*cos({w}*t) + 2*sin({w}*t) + sin({w}*t)^3; y(0) = 0"
    return text, rng.choice([3, 30]), lambda t: np.sin(w * t)


def other_convolution(rng):
    """y = 1 + ct against a kernel whose first two integrals are known."""
    a, c, k = number(rng, 0.2, 5), number(rng, -0.5, 1), number(rng, 0.1, 2)
    kernel, once, twice = rng.choice(
        [
            ("1/(1 + (a*u)^2)", "atan(a*t)/a", "t*atan(a*t)/a - log(1 + (a*t)^2)/(2*a^2)"),
            ("1/(a + u)", "log(1 + t/a)", "(t + a)*log(1 + t/a) - t"),
            ("exp(-(a*u)^2)", "sqrt(pi)/2*erf(a*t)/a", "sqrt(pi)/2*t*erf(a*t)/a + (exp(-(a*t)^2) - 1)/(2*a^2)"),
            ("1/sqrt(a + u)", "2*(sqrt(a + t) - sqrt(a))", "4/3*((a + t)^1.5 - a^1.5) - 2*sqrt(a)*t"),
        ]
    )
    term = f"integrate(K(t - s)*y(s), (s, 0, t)) - ({once}) - {c}*({twice})"
    left = rng.choice([f"y(0) = 1; y' - {c}", f"0 = y - 1 - {c}*t"])
    text = f"a = {a}; K(u) = {kernel}; {left} + {k}*({term}){' = 0' if left[0] == 'y' else ''}"
    return text, rng.choice([2, 20, 200]), lambda t: 1 + c * t


def smooth_kernel(rng):
    """y = exp(ct) against a kernel that is no convolution, or inside a function of both times."""
    a, c, k = number(rng, 0.1, 1), number(rng, 0.1, 1), number(rng, -1, 1)
    term = rng.choice(
        [
            f"integrate(exp(-{a}*t*s)/y(s), (s, 0, t)) - (1 - exp(-({a}*t + {c})*t))/({a}*t + {c})",
            f"integrate(y(s)*cos(w*y(s)), (s, 0, t)) - (sin(w*exp({c}*t)) - sin(w))/({c}*w)",
        ]
    )
    return f"y' = {c}*exp({c}*t) + {k}*({term}); y(0) = 1; w = 1 + {a}*t", rng.choice([1, 2]), lambda t: np.exp(c * t)


def fredholm(rng):
    """y = exp(ct), as an integral equation or a boundary problem."""
    a, c, k = number(rng, 0.1, 3), number(rng, 0.1, 1), number(rng, -0.3, 0.1)
    term = rng.choice(
        [
            f"integrate(exp(-{a}*t*s)/y(s), (s, 0, 1)) - (1 - exp(-{a}*t - {c}))/({a}*t + {c})",
            f"integrate((t - s)*y(s), (s, 0, 1)) - (t*(exp({c}) - 1) - exp({c}) + (exp({c}) - 1)/{c})/{c}",
            f"integrate(abs(t - s)*y(s), (s, 0, 1)) - (2*exp({c}*t) - 1 - {c}*t + exp({c})*({c}*(1 - t) - 1))/{c}^2",
        ]
    )
    left = rng.choice([f"0 = y - exp({c}*t)", f"y(0) = 1; y(1) = exp({c}); 0 = y'' - {c}^2*y"])
    return f"{left} + {k}*({term})\nguess: y = 1", 1, lambda t: np.exp(c * t)


def distributed_delay(rng):
    """y = cos(wt), with an exponential kernel between two delays, or reaching back without end."""
    a, w, k, near = number(rng, -0.5, 3), number(rng, 0.5, 5), number(rng, 0.1, 1), rng.choice([0, 0.3])
    far = near + rng.choice([0.5, 1]) if a < 0.2 or rng.random() < 0.7 else "inf"

    def beyond(u):
        return (
            "0" if u == "inf" else f"exp(-{a}*{u})*({a}*cos({w}*(t - {u})) + {w}*sin({w}*(t - {u})))/(({a})^2 + {w}^2)"
        )

    term = f"integrate(exp(-{a}*s)*y(t - s), (s, {near}, {far})) - {beyond(near)} + {beyond(far)}"
    text = f"y' + y + {k}*({term}) = cos({w}*t) - {w}*sin({w}*t); history: y = cos({w}*t)"
    return text.replace("--", "+"), rng.choice([3, 20]), lambda t: np.cos(w * t)


def weakly_singular(rng):
    """Abel's equation of the second kind, with the square of a solution that starts as a power."""
    order, c, k = number(rng, 0.3, 0.9), number(rng, -0.4, 1), number(rng, 0.1, 2)
    curve, truth = powers([(1.0, 0), (c, order)])
    known, _ = powers(integrated([(1.0, 0), (2 * c, order), (c * c, 2 * order)], order))
    term = f"integrate((t - s)^({order} - 1)*y(s)^2, (s, 0, t))/gamma({order})"
    return f"y = {curve} - {k}*({term} - ({known}))", rng.choice([1, 2]), truth


def first_kind(rng):
    """A polynomial behind an integral of Abel's, or of a smooth kernel."""
    order = rng.choice([0.5, 0.6, 1, 2])
    terms = [(rng.choice([0.0, 1.0]), 0), (number(rng, -1, 1), 1), (number(rng, -1, 1), 2)]
    known, _ = powers(integrated(terms, order))
    text = f"integrate((t - s)^({order} - 1)*y(s), (s, 0, t))/gamma({order}) = {known}"
    return text, rng.choice([1, 4]), powers(terms)[1]


def caputo(rng):
    """A nonlinear equation in any units, whose solution is smooth or starts as a power."""
    order, k = rng.choice([number(rng, 0.3, 0.99), number(rng, 1.01, 1.9)]), number(rng, 0, 3)
    size, end = 10.0 ** rng.randint(-8, 8), 10.0 ** rng.randint(-4, 4)
    shape = [(rng.choice([0.0, 1.0]), 0), (number(rng, -1, 1), rng.choice([order, 2])), (number(rng, -1, 1), 3)]
    terms = [(size * c / end**p, p) for c, p in shape]
    curve, truth = powers(terms)
    force = f"{k / size**2 / end**order!r}*(y^3 - ({curve})^3)"
    text = f"caputo(y, {order}) + {force} = {powers(integrated(terms, -order))[0]}; y(0) = {terms[0][0]}"
    return text + "; y'(0) = 0" * (order > 1), end, truth


def two_orders(rng):
    """A Caputo derivative beside another, or beside an ordinary one."""
    high, k = rng.choice([1, 2, number(rng, 0.7, 0.99), number(rng, 1.1, 1.9)]), number(rng, 0.1, 3)
    low = round(high * rng.uniform(0.5, 0.9), 2)
    terms = [(1.0, 0), (number(rng, -1, 1), 2), (number(rng, -1, 1), 2.5)]
    curve, truth = powers(terms)
    known = " + ".join(powers(integrated(terms, -order))[0].join([f"{a}*(", ")"]) for a, order in ((1, high), (k, low)))
    text = f"caputo(y, {high}) + {k}*caputo(y, {low}) + y = {known} + {curve}; y(0) = 1"
    return text + "; y'(0) = 0" * (high > 1), rng.choice([1, 3]), truth


def relaxation(rng):
    """The Mittag-Leffler function of order 1/2, from mild to stiff."""
    k = 10.0 ** rng.randint(-2, 3)
    return f"caputo(y, 1/2) = -{k}*y; y(0) = 1", rng.choice([1, 100]), lambda t: special.erfcx(k * np.sqrt(t))


def generate(seed):
    rng = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    text, end, truth = globals()[kind.replace(" ", "_")](rng)
    return Known(kind, f"{text}\nt in [0, {end}]", 10.0 ** -rng.choice([3, 4, 6, 6, 6, 8]), end, truth)
