"""The kernel u^-b, for 0 < b < 1, as a sum of decaying exponentials whose rates do not depend on b.

The sum is the trapezoidal rule for u^-b = 1/gamma(b) * integral of exp(b p - exp(p) u) dp, in a variable that spreads
the nodes p out toward both ends. (The map at the slow end is McLean's, "Exponential sum approximations for t^-beta",
2018.) Fast modes move the solution less, so their nodes may lie further apart. All beyond the last one are lumped.
"""

import math

import numpy as np
import sympy as sp
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import expit

from symode.compiler.passes.memory.modes import Expansion, Mode
from symode.system.records import Array

# The fastest rate times the span is at most e to this power, which the shortest window can still follow.
_MOST_FOLDS = 170.0
# The nodes at the fast end are this many times as far apart as in the middle, up to the second distance.
_WIDENING = 6.0
_WIDEST = 3.0
# They widen over this share of their count, and have done so to rounding after the second number of such stretches.
_TRANSITION = 0.2
_SETTLED = 40
# Modes that are up to this many e-folds faster than the span still shape the kernel at its far end, and keep their
# distance. For that reason too, no more smoothing than the second number is counted on.
_UNWIDENED_FOLDS = 5.0
_MOST_SMOOTHING = 2.0
# With this little, the error is near 1 whatever the nodes, and their count would grow without bound.
_LEAST_SMOOTHING = 1e-3
_TAIL_DEGREE = 15


class PowerLaw:
    """The nodes for a relative error `aim` on [0, length].

    An error of the kernel at the time scale d moves the solution by about d to the power `smoothing`.

    Attributes:
        rates, steps: (modes,) The decays, and the distance between their logarithms.
        error: The relative error that these reach.
    """

    def __init__(self, length: float, aim: float, smoothing: float) -> None:
        digits = -math.log(aim)
        smoothing = min(max(smoothing, _LEAST_SMOOTHING), _MOST_SMOOTHING)
        folds = min(digits / smoothing, _MOST_FOLDS)
        self.length = length
        self.error = max(aim, math.exp(-smoothing * folds))

        step = math.pi**2 / (digits + 1)
        count = digits / smoothing / (2 * step)
        width = max(_TRANSITION * count, 1.0)
        widening = max(min(_WIDENING * step, _WIDEST) - step, 0.0)
        count += _UNWIDENED_FOLDS / step
        x = np.arange(-math.ceil(math.log(digits) / step), count + _SETTLED * width + folds / step)
        logs = step * x - np.exp(-step * x) + widening * width * np.logaddexp(0.0, (x - count) / width)
        steps = step * (1 + np.exp(-step * x)) + widening * expit((x - count) / width)

        kept = (logs > -digits) & (logs <= folds)
        self.rates = np.exp(logs[kept]) / length
        self.steps = steps[kept]
        self._tail_logs = logs[logs > folds] - logs[kept][-1]
        self._tail_steps = steps[logs > folds]

    def expansion(self, exponent: sp.Expr, decay: sp.Expr, impulse: bool) -> Expansion:
        """Expand u^-exponent exp(-decay u). What is too fast is lumped in an `impulse`, or else in one more mode."""
        # This is 1/gamma(exponent), in a form that stays finite at zero.
        factor = exponent / sp.gamma(1 + exponent)
        if exponent.is_number:
            exponent, factor = exponent.evalf(17), factor.evalf(17)
        rates = [sp.Float(rate) for rate in self.rates]
        weights = {
            rate: factor * float(step) * _power(rate, exponent) for rate, step in zip(rates, self.steps, strict=True)
        }
        # What is too slow is a constant, which makes the sum exact at the far end.
        at_end = (weight * math.exp(-rate * self.length) for rate, weight in weights.items() if rate * self.length < 50)
        weights[sp.S.Zero] = _power(sp.Float(self.length), -exponent) - sp.Add(*at_end)

        mass = factor * _power(rates[-1], exponent - 1) * self._tail(1 - exponent) / (1 - exponent)
        if not impulse:
            fastest = rates[-1] * math.exp(self._tail_logs[0])
            weights[fastest] = fastest * mass
        return Expansion(
            {Mode(rate + decay): weight for rate, weight in weights.items()}, mass if impulse else sp.S.Zero
        )

    def _tail(self, complement: sp.Expr) -> sp.Expr:
        """Return c times the sum of step * exp(-c p) over the lumped nodes, as a polynomial in c = 1 - exponent."""

        def summed(c: Array) -> Array:
            terms = self._tail_steps * np.exp(-np.outer(c, self._tail_logs))
            return np.asarray(c * (terms.sum(1) + terms[:, -1] / np.expm1(c * self._tail_steps[-1])))

        series = Chebyshev.interpolate(summed, _TAIL_DEGREE, [0, 1])
        total = sp.S.Zero
        for coefficient in series.convert([0, 1], Polynomial).coef[::-1]:
            total = sp.Add(float(coefficient), sp.Mul(total, 2 * complement - 1))
        return total


def _power(base: sp.Float, exponent: sp.Expr) -> sp.Expr:
    return sp.exp(math.log(base) * exponent)
