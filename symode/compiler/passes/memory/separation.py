"""Splits an integrand into a sum of products, whose factors each depend on one time."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import sympy as sp

from symode.compiler.passes.memory.modes import SINCE
from symode.errors import ProblemError
from symode.system.function_table import record_of
from symode.system.records import Memory, present

# An integrand is not multiplied out into more products than this.
_MOST_PRODUCTS = 200
_ADDITION_FORMULAS = {
    sp.sin: lambda a, b: sp.sin(a) * sp.cos(b) + sp.cos(a) * sp.sin(b),
    sp.cos: lambda a, b: sp.cos(a) * sp.cos(b) - sp.sin(a) * sp.sin(b),
    sp.sinh: lambda a, b: sp.sinh(a) * sp.cosh(b) + sp.cosh(a) * sp.sinh(b),
    sp.cosh: lambda a, b: sp.cosh(a) * sp.cosh(b) + sp.sinh(a) * sp.sinh(b),
}


class Product(NamedTuple):
    """Factors of the present (and constants), of `SINCE`, of the past, and of both times in some other way."""

    outer: sp.Expr = sp.S.One
    kernel: sp.Expr = sp.S.One
    inner: sp.Expr = sp.S.One
    mixed: sp.Expr = sp.S.One


def jumps_in(expression: sp.Expr, *symbols: sp.Symbol) -> list[sp.Basic]:
    """Return the comparisons, and the functions that jump or bend, that hold all of these symbols."""
    found = [node for node in sp.preorder_traversal(expression) if node.is_Relational or _is_nonsmooth(node)]
    return [node for node in found if node.free_symbols.issuperset(symbols)]


def _is_nonsmooth(node: sp.Basic) -> bool:
    function = record_of(node.func) if node.args and not isinstance(node, sp.Piecewise) else None
    return bool(function and function.nonsmooth)


class Separator:
    """Separates one integrand.

    `now` gives the present time by the past one and `SINCE`. Without it, no factor is taken for a convolution's kernel.
    """

    def __init__(self, memory: Memory, time: sp.Symbol, constants: Iterable[sp.Symbol], now: sp.Expr | None) -> None:
        self.memory = memory
        self.time = time
        self.present_time = present(time)
        self.constants = set(constants)
        self.now = now

    def products(self) -> list[Product]:
        """Return the products whose sum is the integrand. Those that differ only in `outer` are joined."""
        return _joined(self._split(self._on_one_side(self.memory.integrand)))

    def as_mixed(self, kernel: sp.Expr) -> sp.Expr:
        """Write a kernel in the two times again."""
        assert self.now is not None
        slope = self.now.diff(SINCE)
        return kernel.xreplace({SINCE: slope * (self.present_time - self.now.xreplace({SINCE: 0}))})

    def _on_one_side(self, integrand: sp.Expr) -> sp.Expr:
        """Resolve abs(t - s), min(t, s), s < t and the like, since the past lies on one side of the present."""
        if self.now is None:
            return integrand
        resolved = {}
        for node in jumps_in(integrand, self.time, self.present_time):
            arguments = [sp.expand_mul(part.xreplace({self.present_time: self.now})) for part in node.args]
            if node.is_Relational:
                arguments = [arguments[0] - arguments[1], 0]
            resolved[node] = self.as_mixed(node.func(*arguments))
        return integrand.xreplace(resolved)

    def _split(self, node: sp.Expr) -> list[Product]:
        varying = node.free_symbols - self.constants
        if varying <= self.memory.present.keys():
            return [Product(outer=node)]
        if varying.isdisjoint(self.memory.present) and not node.is_Mul:
            return [Product(inner=node)]
        if not node.is_Mul and (kernel := self._as_kernel(node, varying)) is not None:
            return [Product(kernel=kernel)]
        if node.is_Add:
            return [product for term in node.args for product in self._split(term)]
        if node.is_Mul:
            return self._multiplied([self._split(factor) for factor in node.args])
        if node.is_Pow and node.exp.is_Integer and 0 < node.exp <= _MOST_PRODUCTS:
            return self._multiplied([self._split(node.base)] * int(node.exp))
        if node.is_Pow and node.base.free_symbols <= self.constants:
            return self._exponential(node.exp * sp.log(node.base))
        if isinstance(node, sp.exp):
            return self._exponential(node.args[0])
        if node.func in _ADDITION_FORMULAS:
            past, now = sp.expand_mul(node.args[0]).as_independent(*self.memory.present, as_Add=True)
            if now.free_symbols - self.constants <= self.memory.present.keys():
                return self._split(_ADDITION_FORMULAS[node.func](now, past))
        return [Product(mixed=node)]

    def _as_kernel(self, node: sp.Expr, varying: set[sp.Symbol]) -> sp.Expr | None:
        """Return the node as a function of `SINCE`, if it is one."""
        if self.now is None or not varying <= {self.time, self.present_time}:
            return None
        kernel = node.xreplace({self.present_time: self.now})
        if kernel.has(self.time):
            kernel = kernel.replace(lambda part: part.is_Add and part.is_polynomial(self.time, SINCE), sp.expand)
        return None if kernel.has(self.time) else kernel

    def _exponential(self, exponent: sp.Expr) -> list[Product]:
        """Split exp(a t + b s + ...). What is linear in t goes to a kernel, where it cannot overflow."""
        terms = sp.Add.make_args(sp.expand(exponent))
        rate = sp.Add(*(term for term in terms if (term / self.present_time).free_symbols <= self.constants))
        factors = []
        rest = sp.Add(*terms) - rate
        if self.now is not None and rate != 0 and not (rate / self.present_time).is_positive:
            past, since = sp.expand(rate.xreplace({self.present_time: self.now})).as_independent(SINCE, as_Add=True)
            factors.append([Product(kernel=sp.exp(since))])
            rest += past
        else:
            rest += rate
        past, now = rest.as_independent(*self.memory.present, as_Add=True)
        mixed = sp.Add(*(term for term in sp.Add.make_args(now) if self._split(term) != [Product(outer=term)]))
        factors += [self._split(sp.exp(past)), [Product(outer=sp.exp(now - mixed), mixed=sp.exp(mixed))]]
        return self._multiplied(factors)

    def _multiplied(self, sums: list[list[Product]]) -> list[Product]:
        products = [Product()]
        for factor in sums:
            pairs = itertools.product(products, factor)
            products = _joined(Product(*map(sp.Mul, first, second)) for first, second in pairs)
            if len(products) > _MOST_PRODUCTS:
                raise ProblemError(f"multiplied out, this integrand is past the limit of {_MOST_PRODUCTS} terms.")
        return products


def _joined(products: Iterable[Product]) -> list[Product]:
    outers: dict[Product, sp.Expr] = {}
    for product in products:
        key = product._replace(outer=sp.S.One)
        outers[key] = outers.get(key, 0) + product.outer
    return [key._replace(outer=outer) for key, outer in outers.items() if outer != 0]
