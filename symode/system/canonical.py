"""Sums, products and powers as SymPy forms them, but without its search for simplifications where there are none.

That search asks for the assumptions of every new subexpression, and takes most of the time of reading a large model.
"""

from collections.abc import Iterable, Sequence
from functools import cmp_to_key

import sympy as sp

_CANONICAL = cmp_to_key(sp.Basic.compare)


def in_order(operation: type[sp.Add | sp.Mul], parts: Sequence[sp.Basic]) -> sp.Expr:
    """Form a sum or a product of parts of which only numbers can combine, in SymPy's canonical order."""
    numbers = [part for part in parts if part.is_Number]
    if len(numbers) > 1:
        return operation(*parts)
    others = sorted([part for part in parts if not part.is_Number], key=_CANONICAL)
    return operation._from_args([*numbers, *others], True)


def total(terms: Iterable[sp.Expr]) -> sp.Expr:
    """Return `sp.Add(*terms)`."""
    parts = [part for term in terms if term is not sp.S.Zero for part in sp.Add.make_args(term)]
    if len(parts) == 1:
        return parts[0]
    split = [part.as_coeff_Mul() for part in parts]
    unlike = {rest for coefficient, rest in split if _is_plain(coefficient) and not rest.is_Add}
    return in_order(sp.Add, parts) if len(unlike) == len(parts) else sp.Add(*parts)


def product(factors: Iterable[sp.Expr]) -> sp.Expr:
    """Return `sp.Mul(*factors)`."""
    factors = [factor for factor in factors if factor is not sp.S.One]
    if len(factors) == 1:
        return factors[0]
    coefficient = sp.S.One
    others = []
    for part in (part for factor in factors for part in sp.Mul.make_args(factor)):
        if part.is_Number:
            coefficient *= part
        else:
            others.append(part)
    bases = {part.base if part.is_Pow and part.exp.is_Number else part for part in others}
    if not (_is_plain(coefficient) and len(bases) == len(others) and all(map(_merges_only_with_itself, bases))):
        return sp.Mul(*factors)
    if coefficient is sp.S.One:
        return in_order(sp.Mul, others)
    if len(others) == 1 and others[0].is_Add:
        return total(product([coefficient, term]) for term in others[0].args)
    return in_order(sp.Mul, [coefficient, *others])


def negative(expression: sp.Expr) -> sp.Expr:
    """Return `-expression`."""
    return total(-term for term in expression.args) if expression.is_Add else -expression


def raised(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """Return `base**exponent`."""
    stays = base.is_Symbol or (base.is_Add and not base.is_number)
    if stays and exponent.is_Integer and exponent.p not in (0, 1):
        return sp.Pow(base, exponent, evaluate=False)
    return sp.Pow(base, exponent)


def _is_plain(number: sp.Expr) -> bool:
    """Tell whether a number is finite and not zero, and so leaves whatever it goes with as it is."""
    return bool((number.is_Rational or number.is_Float) and number)


def _merges_only_with_itself(base: sp.Expr) -> bool:
    """Tell this of a factor. Exponentials and roots of numbers do not: 2^x 3^x is 6^x."""
    return bool(base.is_Symbol or base.is_Add or base is sp.pi or (base.is_Function and not isinstance(base, sp.exp)))
