"""The exact values of numbers as they are typed."""

from fractions import Fraction
from functools import lru_cache

import sympy as sp

from symode.errors import ProblemError
from symode.system import limits
from symode.system.arithmetic import shorten


@lru_cache(maxsize=1024)
def literal(text: str) -> sp.Expr:
    """Return the value of `12`, `1.5e-3` or `1/3`."""
    if len(text) < 20 and text.isdigit():
        return sp.Integer(int(text))
    if len(text) > limits.DIGITS:
        raise ProblemError(f"this number is too long: the limit is {limits.DIGITS} digits.")
    out_of_range = f"this number is past the limits of magnitude, 1e-308 to {limits.MAGNITUDE:g}."
    # Checked first, since the fraction for 1e999999999 would fill the memory.
    exponent = int(text.lower().partition("e")[2] or 0)
    if abs(exponent) > 2 * limits.DIGITS:
        raise ProblemError(out_of_range)
    value = Fraction(text)
    if value and not 1 / limits.MAGNITUDE <= abs(value) <= limits.MAGNITUDE:
        raise ProblemError(out_of_range)
    return shorten(sp.Rational(value.numerator, value.denominator))
