"""Sums, products and powers that never let SymPy compute with unbounded numbers.

`settle` keeps every constant in a normal form: a short fraction, a short fraction of pi, or a Float.
"""

from collections.abc import Iterable
from fractions import Fraction
from functools import reduce

import sympy as sp
from mpmath.libmp import dps_to_prec

from symode.errors import ProblemError
from symode.system import canonical, limits

# Digits of inexact constants: cancellation can take half of them and still leave a full double.
PRECISION = 40
_INEXACT_BITS = dps_to_prec(PRECISION)
# Longer fractions become Floats, so that repeated products stay cheap.
_EXACT_BITS = 256
# A Float this close to a fraction with a small denominator is that fraction, as in sqrt(2)^2.
_SNAP_TOLERANCE = Fraction(1, 10**36)
_SNAP_DENOMINATOR = 10**4
# Binary exponent below which nothing within the limits can scale a number back into range.
_VANISHING = -100_000

TOO_LARGE = f"a number here is too large: the limit of magnitude is {limits.MAGNITUDE:g}."
NOT_FINITE = "this is not a finite number. Look for a division by zero, or the logarithm of zero."
NOT_REAL = (
    "this is not a real number. Look for a root, a logarithm or an inverse function outside its domain. "
    "For the imaginary unit, write 1j."
)


def inexact(value: sp.Expr) -> sp.Expr:
    """Evaluate a constant to a Float of `PRECISION` digits."""
    return value if value.is_Float and value._prec == _INEXACT_BITS else value.evalf(PRECISION)


def shorten(number: sp.Expr) -> sp.Expr:
    """Replace a long fraction by a Float."""
    long = number.is_Rational and max(number.p.bit_length(), number.q.bit_length()) > _EXACT_BITS
    return inexact(number) if long else number


def settle(value: sp.Expr) -> sp.Expr:
    """Bring a constant to its normal form, and refuse it unless finite and real. Return anything else as it is."""
    if not value.is_number:
        return value
    factor, rest = value.as_coeff_Mul()
    if factor.is_Rational and (rest is sp.S.One or rest is sp.pi) and shorten(factor) is factor:
        return value
    if not value.is_Float and value.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
        raise ProblemError(NOT_FINITE)
    value = inexact(value)
    if not value.is_Number:
        raise ProblemError(NOT_REAL)
    if not value.is_Float:
        return value
    magnitude = abs(float(value))
    if magnitude > limits.MAGNITUDE:
        raise ProblemError(TOO_LARGE)
    if value.num.exp < _VANISHING:
        return sp.S.Zero
    if 1 / _SNAP_DENOMINATOR <= magnitude < 2**53:
        ratio = sp.Rational(value)
        exact = Fraction(ratio.p, ratio.q)
        near = exact.limit_denominator(_SNAP_DENOMINATOR)
        if abs(near - exact) <= _SNAP_TOLERANCE * abs(exact):
            return sp.Rational(near.numerator, near.denominator)
    return value


def add(terms: Iterable[sp.Expr]) -> sp.Expr:
    terms = [term for term in terms if term is not sp.S.Zero]
    if len(terms) == 1:
        return settle(terms[0])
    alike: dict[sp.Expr, list[sp.Expr]] = {}
    for term in terms:
        for part in sp.Add.make_args(term):
            alike.setdefault(part.as_coeff_Mul()[1], []).append(part)
    return settle(canonical.total(_add_alike(group, rest) for rest, group in alike.items()))


def _add_alike(terms: list[sp.Expr], rest: sp.Expr) -> sp.Expr:
    """Add terms that are each a number times `rest`."""
    if len(terms) == 1:
        return terms[0]
    coefficients = (term.as_coeff_Mul()[0] for term in terms)
    return canonical.product([reduce(lambda total, coefficient: shorten(total + coefficient), coefficients), rest])


def subtract(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    return add([left, canonical.negative(right)])


def multiply(factors: Iterable[sp.Expr]) -> sp.Expr:
    coefficient = sp.S.One
    others: list[sp.Expr] = []
    for factor in factors:
        number, rest = factor.as_coeff_Mul()
        if number is not sp.S.One:
            coefficient = shorten(coefficient * number)
        if rest is not sp.S.One:
            others.append(rest)
    return settle(canonical.product([settle(coefficient), *others]))


def power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """Return base^exponent, with any numeric factor of the base raised apart."""
    coefficient, rest = base.as_coeff_Mul()
    if not exponent.is_number:
        # Later algebra may cancel the exponent to a huge number, to which only a Float can be raised cheaply.
        return sp.Pow(base if abs(coefficient) == 1 else inexact(coefficient) * rest, exponent)
    if base.is_number:
        return _constant_power(base, exponent)
    if abs(float(exponent)) > limits.EXPONENT:
        raise ProblemError(f"this exponent is too large: the limit is {limits.EXPONENT:,}.")
    if coefficient is sp.S.One:
        return multiply([canonical.raised(base, exponent)])
    scale = _constant_power(abs(coefficient), exponent)
    if float(scale) == 0:
        raise ProblemError("this power has a factor below the limit of magnitude, 1e-308. Rescale its base.")
    return multiply([scale, canonical.raised(-rest if coefficient.is_negative else rest, exponent)])


def _constant_power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if base.is_Rational and exponent.is_Integer and abs(exponent.p) <= _EXACT_BITS:
        if base is sp.S.Zero and exponent.p < 0:
            raise ProblemError(NOT_FINITE)
        return settle(sp.Rational(*(Fraction(base.p, base.q) ** exponent.p).as_integer_ratio()))
    return settle(inexact(base) ** (exponent if exponent.is_Integer else inexact(exponent)))
