"""Random problems of every kind, each built around a solution that is known in closed form."""

import random
from dataclasses import dataclass

import numpy as np
import sympy as sp

t = sp.Symbol("t", real=True)
KINDS = ("system", "oscillator", "stiff", "unstable", "boundary", "layer", "dae", "delay", "switch", "event", "pulse")
# As a rule, these have no answer in double precision.
UNANSWERABLE = ("unstable",)


@dataclass
class Manufactured:
    kind: str
    text: str
    tol: float
    span: tuple
    solution: dict
    jumps: tuple = ()

    def error(self, solution):
        """The true error by the measure of the manual, on even times and on the network's own."""
        times = np.union1d(np.linspace(*self.span, 2001), solution.module.sample_times().numpy()).clip(*self.span)
        for jump in self.jumps:
            times = times[np.abs(times - jump) > 1e-9 * (self.span[1] - self.span[0])]
        found = dict(zip(solution.variables, solution(times), strict=True))
        errors = []
        for name, expression in self.solution.items():
            function = sp.lambdify(t, expression, [{"Heaviside": lambda x, _=None: 1.0 * (x > 0)}, "numpy"])
            truth = function(times.astype(np.longdouble))
            errors.append(float(np.abs(found[name] - truth).max() / np.abs(truth).max()))
        return max(errors)


class Builder:
    """Works in a time `s` from 0 to 1 and variables of size 1, and writes the problem in random units."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.length = sp.Integer(2) ** self.random.randint(-20, 20)
        self.start = self.length * self.random.choice([0, 0, 0, -3, 100])
        self.s = (t - self.start) / self.length
        self.lines = [f"t in [{self.start}, {self.start + self.length}]"]
        self.solution, self.units, self.jumps = {}, {}, []

    def number(self, low, high):
        return sp.Rational(round(64 * self.random.uniform(low, high)), 64)

    def decade(self, low, high):
        return sp.Integer(10) ** self.random.randint(low, high)

    def curve(self):
        s, number = self.s, self.number
        shapes = [
            lambda: sp.sin(number(1, 60) * s + number(0, 6)),
            lambda: sp.exp(-number(0, 20) * s) * sp.cos(number(0, 30) * s),
            lambda: 1 / (1 + number(1, 400) * (s - number(0, 1)) ** 2),
            lambda: sp.tanh(number(2, 50) * (s - number(0, 1))),
            lambda: (s - number(0, 1)) ** self.random.randint(1, 4),
        ]
        return sum(number(0.2, 1) * shape() for shape in self.random.sample(shapes, 2))

    def variable(self, name, curve=None):
        """The variable and its derivatives by s, as a function of the order."""
        unit = self.units[name] = self.decade(-12, 12)
        self.solution[name] = unit * (self.curve() if curve is None else curve)
        return lambda order=0: sp.Symbol(name + "'" * order) * self.length**order / unit

    def true(self, name, order=0):
        return self.solution[name].diff(t, order).replace(sp.DiracDelta, lambda *_: 0)

    def equation(self, left, extra=None):
        """`left` equals what it comes to on the solution."""
        values = {sp.Symbol(name + "'" * k): self.true(name, k) for name in self.solution for k in range(3)}
        self.lines.append(f"0 = {left} - ({left.xreplace(values | (extra or {}))})")

    def condition(self, name, order, s):
        time = self.start + s * self.length
        self.lines.append(f"{name + chr(39) * order}({time}) = {sp.N(self.true(name, order).subs(t, time), 25)}")

    def system(self):
        names = "uvwx"[: self.random.randint(1, 4)]
        ys, at = [self.variable(name) for name in names], self.random.choice([0, 0, 1, sp.Rational(1, 4)])
        for name, y in zip(names, ys, strict=True):
            a, b = self.random.choices(ys, k=2)
            self.equation(y(1) + self.number(-5, 5) * a() * b() + self.number(-8, 8) * sp.sin(b()))
            self.condition(name, 0, at)

    def oscillator(self):
        y = self.variable("y")
        self.equation(y(2) + self.number(-3, 9) * y(1) + self.number(-200, 4000) * y() + self.number(0, 900) * y() ** 3)
        self.condition("y", 0, 0)
        self.condition("y", 1, 0)

    def stiff(self):
        u, v = self.variable("u"), self.variable("v")
        self.equation(u(1) + self.decade(2, 10) * (u() + u() ** 3 - v()))
        self.equation(v(1) + v() * (1 + u() ** 2))
        self.condition("u", 0, 0)
        self.condition("v", 0, 0)

    def unstable(self):
        y = self.variable("y")
        self.equation(y(1) - self.number(1, 4) * self.decade(0, 3) * (self.s - self.number(-1, 1)) * y())
        self.condition("y", 0, 0)

    def boundary(self, curve=None, thin=1):
        y = self.variable("y", curve)
        drift = self.number(-20, 20) if curve is None else 1
        self.equation(thin * y(2) + drift * y(1) - self.number(0.1, 9) * y() - self.number(0, 5) * y() ** 3)
        self.condition("y", 0, 0)
        self.condition("y", self.random.randint(0, 1), 1)

    def layer(self):
        thin = self.decade(-6, -2)
        self.boundary(self.curve() + sp.exp(-self.s / thin, evaluate=False), thin)

    def dae(self):
        x, z = self.variable("x"), self.variable("z")
        index = self.random.randint(1, 3)
        self.equation(x(max(1, index - 1)) + self.number(0, 5) * x() - z())
        self.equation(z() + z() ** 3 + x() if index == 1 else x() + x() ** 3)
        if index == 1:
            self.condition("x", 0, 0)

    def delay(self):
        y, tau = self.variable("y", sp.sin(self.number(1, 40) * self.s) + self.s), self.length * self.number(0.03, 0.6)
        lagged = sp.Symbol(f"y(t - {tau})")
        left = y(1) + self.number(0, 20) * y() + self.number(-20, 20) * sp.sin(lagged / self.units["y"])
        self.equation(left, {lagged: self.solution["y"].subs(t, t - tau)})
        self.lines.append(f"history: y = {self.solution['y']}")

    def switch(self):
        y = self.variable("y")
        rough = self.random.choice([sp.Abs, lambda g: sp.Max(g, 0, evaluate=False)])
        level = self.number(-0.5, 0.5)
        left = (
            y(1)
            + self.number(0, 9) * y()
            + self.number(-3, 6) * rough(y() - level, **({"evaluate": False} if rough is sp.Abs else {}))
        )
        self.equation(left)
        self.condition("y", 0, 0)

    def event(self):
        when, size, rate = self.number(0.1, 0.9), self.number(-2, 2), self.number(0, 9)
        y = self.variable("y")
        self.equation(y(1) + rate * y())
        self.condition("y", 0, 0)
        time, jump = self.start + when * self.length, size * self.units["y"]
        self.lines.append(f"at t = {time}: y = y + {jump}")
        self.solution["y"] += jump * sp.Heaviside(t - time) * sp.exp(-rate * (self.s - when))
        self.jumps.append(float(time))

    def pulse(self):
        y = self.variable("y", self.curve() + sp.tanh((self.s - self.number(0.1, 0.9)) * self.decade(2, 5)))
        self.equation(y(1) + self.number(0, 5) * y())
        self.condition("y", 0, 0)


def generate(seed):
    builder, kind = Builder(seed), KINDS[seed % len(KINDS)]
    getattr(builder, kind)()
    tol = 10.0 ** -builder.random.choice([3, 4, 6, 6, 6, 8, 10])
    span = float(builder.start), float(builder.start + builder.length)
    return Manufactured(kind, "\n".join(builder.lines), tol, span, builder.solution, tuple(builder.jumps))
