"""Takes the numbers of a solution out of an integrand, as the mean out of (y - mean)^2."""

from functools import cache, reduce

import sympy as sp

from symode.errors import ProblemError
from symode.system.arithmetic import add, multiply

_MOST_TERMS = 64
_HIGHEST_POWER = 8
INSEPARABLE = (
    "an integral can hold a value at a fixed point, or another integral, only on a finite interval and in sums, "
    "products and small whole powers."
)

# The factor of the numbers for each factor that is free of them.
_Terms = dict[sp.Expr, sp.Expr]


def separated(integrand: sp.Expr, numbers: set[sp.Symbol]) -> _Terms:
    """Write the integrand as a sum of products, each of a part without `numbers` and a part with nothing else."""

    @cache
    def terms_of(node: sp.Expr) -> _Terms:
        symbols = node.free_symbols
        if symbols.isdisjoint(numbers):
            return {node: sp.S.One}
        if symbols <= numbers:
            return {sp.S.One: node}
        if node.is_Add:
            return _collected([pair for term in node.args for pair in terms_of(term).items()])
        if node.is_Mul:
            return reduce(_product, map(terms_of, node.args))
        if node.is_Pow and node.exp.is_Integer and 0 < node.exp <= _HIGHEST_POWER:
            return reduce(_product, [terms_of(node.base)] * int(node.exp))
        raise ProblemError(INSEPARABLE)

    return terms_of(integrand)


def _product(first: _Terms, second: _Terms) -> _Terms:
    return _collected([(multiply([f, g]), multiply([a, b])) for f, a in first.items() for g, b in second.items()])


def _collected(pairs: list[tuple[sp.Expr, sp.Expr]]) -> _Terms:
    terms: _Terms = {}
    for part, factor in pairs:
        terms[part] = add([terms.get(part, sp.S.Zero), factor])
    if len(terms) > _MOST_TERMS:
        raise ProblemError(INSEPARABLE)
    return terms
