"""The terms that a formula for an unknown function is made of."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, permutations
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.system.records import Array

# The constant inside a term, such as the K of x/(K + x).
INNER = sp.Dummy("inner", real=True)
# The highest degree of a product of powers, by the number of arguments, and for any more.
_DEGREES = {1: 5, 2: 3}
_LEAST_DEGREE = 2
# sin(x) and exp(x) are tried as they stand where x stays below this, and so may be a pure number.
_PURE = 30.0


class Term(NamedTuple):
    """An expression of the arguments. If it holds `INNER`, that is fitted too, from the value `inner`."""

    expression: sp.Expr
    inner: float | None = None

    @property
    def constants(self) -> int:
        """The number of constants that it brings, with its coefficient."""
        return 1 if self.inner is None else 2


def library(arguments: Sequence[sp.Symbol], ranges: Array) -> list[Term]:
    """List the terms for a function whose arguments visit the `ranges` (arguments, 2), the simplest first."""
    degrees = range(_DEGREES.get(len(arguments), _LEAST_DEGREE) + 1)
    products = (factors for degree in degrees for factors in combinations_with_replacement(arguments, degree))
    terms = [Term(sp.Mul(*factors)) for factors in products]
    by_argument = {x: list(_saturations(x, *ends)) for x, ends in zip(arguments, ranges.tolist(), strict=True)}
    for x, (low, high) in zip(arguments, ranges.tolist(), strict=True):
        terms += [*_elementary(x, low, high), *by_argument[x]]
    for x, other in permutations(arguments, 2):
        terms += [Term(other * term.expression, term.inner) for term in by_argument[x]]
    return sorted(terms, key=lambda term: term.constants)


def _elementary(x: sp.Symbol, low: float, high: float) -> Iterator[Term]:
    if max(-low, high) < _PURE:
        yield from map(Term, (sp.sin(x), sp.cos(x), sp.exp(x), sp.exp(-x)))
    if low > 0:
        yield from map(Term, (sp.sqrt(x), 1 / x, sp.log(x), x * sp.log(x)))
    elif high > 0:
        yield Term(x * sp.Abs(x))
    for rate in (np.geomspace(1, 8, 7) / (high - low)).tolist():
        if rate * max(-low, high) < _PURE:
            yield from (Term(sp.exp(INNER * x), sign * rate) for sign in (-1, 1))
    for frequency in (np.arange(2, 24, 0.5) / (high - low)).tolist():
        yield from (Term(wave(INNER * x), frequency) for wave in (sp.sin, sp.cos))


def _saturations(x: sp.Symbol, low: float, high: float) -> Iterator[Term]:
    """Yield the rates of Michaelis and Menten, and of Hill, for an argument that is not negative."""
    if high > 0 and low > -1e-3 * high:
        for half in (high * np.geomspace(0.03, 2, 13)).tolist():
            yield Term(x / (INNER + x), half)
            yield Term(x**2 / (INNER + x**2), half**2)
