"""Damped oscillations of the time since. Their span is closed under differentiation, so each gives one state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp
from sympy.functions.elementary.hyperbolic import HyperbolicFunction

# The time since, which is the argument of a convolution's kernel.
SINCE = sp.Symbol("[since]", positive=True)

# A kernel that is longer than this, or holds a higher power, is not multiplied out.
_MOST_OPERATIONS = 100
_HIGHEST_POWER = 24


class Mode(NamedTuple):
    """u^power exp(-decay u) times cos(frequency u), or times the sine."""

    decay: sp.Expr
    frequency: sp.Expr = sp.S.Zero
    power: int = 0
    sine: bool = False

    def at(self, since: sp.Expr) -> sp.Expr:
        """Evaluate the mode."""
        wave = (sp.sin if self.sine else sp.cos)(self.frequency * since)
        return since**self.power * sp.exp(-self.decay * since) * wave

    def derivative(self) -> dict["Mode", sp.Expr]:
        """Return its derivative as a weight for each mode."""
        weights = {self: -self.decay}
        if self.frequency != 0:
            weights[self._replace(sine=not self.sine)] = self.frequency if self.sine else -self.frequency
        if self.power:
            weights[self._replace(power=self.power - 1)] = sp.Integer(self.power)
        return weights

    def integral(self, length: sp.Expr) -> sp.Expr:
        """Integrate the mode from 0 to `length`, which may be infinite if the mode decays."""
        rate = self.decay - sp.I * self.frequency
        if rate.is_zero:
            return length ** (self.power + 1) / (self.power + 1)
        at_end = [0 if length is sp.oo else length**j * sp.exp(-rate * length) for j in range(self.power + 1)]
        total = (1 - at_end[0]) / rate
        for j in range(1, self.power + 1):
            total = (j * total - at_end[j]) / rate
        return total.as_real_imag()[self.sine] if self.frequency != 0 else total


@dataclass(frozen=True)
class Expansion:
    """A kernel as a weighted sum of modes, plus `impulse` times a Dirac delta for what is too brief for them."""

    weights: Mapping[Mode, sp.Expr]
    impulse: sp.Expr = sp.S.Zero
    # By decay: the factor on a mode's state that makes its errors count about as much as those of the others.
    scales: Mapping[sp.Expr, float] = field(default_factory=dict)
    # Whether it stands for a kernel that is not smooth at zero, and so has very fast modes.
    is_singular: bool = False


class Monomial(NamedTuple):
    """u^power exp(-(decay + i frequency) u), where the power need not be whole."""

    decay: sp.Expr
    frequency: sp.Expr
    power: sp.Expr


def closure(modes: Iterable[Mode]) -> list[Mode]:
    """Return the modes, with all others that their derivatives hold."""
    found = list(modes)
    for mode in found:
        found += [other for other in mode.derivative() if other not in found]
    return found


def monomials(kernel: sp.Expr) -> dict[Monomial, sp.Expr] | None:
    """Multiply a kernel of `SINCE` out into monomials with complex weights; None if it is no sum of those."""
    powers = [power.exp for power in kernel.atoms(sp.Pow) if power.exp.is_number]
    if sp.count_ops(kernel) > _MOST_OPERATIONS or max(map(abs, powers), default=0) > _HIGHEST_POWER:
        return None
    if kernel.is_Pow and kernel.base == SINCE and not kernel.exp.has(SINCE):
        return {Monomial(sp.S.Zero, sp.S.Zero, kernel.exp): sp.S.One}

    def is_exponential(node: sp.Basic) -> bool:
        varying = node.exp if node.is_Pow else node
        return (node.is_Pow or isinstance(node, sp.sin | sp.cos | HyperbolicFunction)) and varying.has(SINCE)

    found: dict[Monomial, sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(kernel.replace(is_exponential, lambda node: node.rewrite(sp.exp)))):
        weight, rest = sp.factor_terms(term).as_independent(SINCE, as_Add=False)
        rate = power = sp.S.Zero
        for factor in sp.Mul.make_args(rest):
            base, exponent = factor.as_base_exp()
            if base == SINCE and not exponent.has(SINCE):
                power += exponent
            elif base is sp.E and not exponent.diff(SINCE).has(SINCE):
                rate -= exponent.diff(SINCE)
                weight *= sp.exp(exponent.subs(SINCE, 0))
            elif factor != 1:
                return None
        key = Monomial(*_parts(rate), power)
        found[key] = found.get(key, 0) + weight
    return found


def real_modes(weights: Mapping[Monomial, sp.Expr]) -> dict[Mode, sp.Expr]:
    """Turn monomials of whole powers, whose sum is real, into modes."""
    found: dict[Mode, sp.Expr] = {}
    for (decay, frequency, power), weight in weights.items():
        real, imaginary = _parts(weight)
        sign = -1 if frequency.could_extract_minus_sign() else 1
        cosine = Mode(decay, sign * frequency, int(power))
        found[cosine] = found.get(cosine, 0) + real
        if frequency != 0:
            sine = cosine._replace(sine=True)
            found[sine] = found.get(sine, 0) + sign * imaginary
    return {mode: weight for mode, weight in found.items() if weight != 0}


def _parts(value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Split into the real and the imaginary part, where everything but I is real, as sqrt(k) is."""
    if not value.has(sp.I):
        return value, sp.S.Zero

    def by_euler(argument: sp.Expr) -> sp.Expr:
        real, imaginary = _parts(argument)
        return sp.exp(real) * (sp.cos(imaginary) + sp.I * sp.sin(imaginary))

    real, rest = sp.expand(value.replace(sp.exp, by_euler)).as_independent(sp.I, as_Add=True)
    return real, sp.expand(rest / sp.I)
