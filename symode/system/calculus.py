"""Symbolic differentiation. All values are real, so no `re`, `im` or `DiracDelta` appears.

`_Differentiator` applies the chain rule. Gradients, partial derivatives and total derivatives differ only in the
derivatives that they assign to the symbols.
"""

from collections.abc import Callable, Iterable, Mapping

import sympy as sp
from sympy.core.function import AppliedUndef

from symode.errors import ProblemError
from symode.system import limits
from symode.system.canonical import negative, product, raised, total
from symode.system.growth import Gauge
from symode.system.records import System, jet

# An expression's derivatives that are not zero, each under the symbol that it is taken by.
Gradient = dict[sp.Symbol, sp.Expr]

_STEPS = (sp.Heaviside, sp.sign, sp.floor, sp.ceiling)
_JUMPS = (*_STEPS, sp.frac, sp.Mod, sp.Piecewise)
_ZERO_AT_ONE = (sp.log, sp.acos, sp.acosh, sp.loggamma)
# What a total derivative is taken by.
_DIRECTION = sp.Dummy("direction")


class LinearOperator(sp.Function):  # type: ignore[misc]
    """A real function of one argument that commutes with differentiation, as the real part of a number does."""

    is_real = True
    is_extended_real = True


def gradients(symbols: Iterable[sp.Symbol]) -> Callable[[sp.Expr], Gradient]:
    """Return a function from an expression to its partial derivatives by `symbols`. Jumps count for nothing.

    One pass gives them all, and subexpressions that several calls share are differentiated once.
    """
    return _Differentiator({symbol: {symbol: sp.S.One} for symbol in symbols})


def partial_derivative(expression: sp.Expr, symbol: sp.Symbol, order: int = 1) -> sp.Expr:
    """Differentiate `order` times by one symbol. Jumps count for nothing."""
    for _ in range(order):
        expression = gradients([symbol])(expression).get(symbol, sp.S.Zero)
    return expression


def differentiate(
    expression: sp.Expr, rates: Mapping[sp.Symbol, sp.Expr], gauge: Gauge, *, across_jumps: bool = False
) -> sp.Expr:
    """Return the total derivative, where `rates` holds the derivatives of the symbols that vary.

    Raises ProblemError if it grows past the limits or, unless `across_jumps`, if it may hold an impulse.
    """
    seeds = {symbol: {_DIRECTION: rate} for symbol, rate in rates.items() if rate is not sp.S.Zero}
    return _CheckedDifferentiator(seeds, gauge, across_jumps)(expression).get(_DIRECTION, sp.S.Zero)


def time_derivative(expression: sp.Expr, system: System) -> sp.Expr:
    """Return the total derivative by the independent variable, as it is between the jumps of step functions."""
    lags = {lag.symbol: lag for lag in system.lags}
    inputs = {measured.symbol: measured for measured in system.inputs}

    def rate(symbol: sp.Symbol) -> sp.Expr:
        if symbol in inputs:
            raise ProblemError(no_slope(symbol), inputs[symbol].place)
        if symbol in lags:
            lag = lags[symbol]
            for other in system.lags:
                if (other.variable, other.order, other.delay) == (lag.variable, lag.order + 1, lag.delay):
                    return other.symbol * (1 - time_derivative(lag.delay, system))
            raise ProblemError(f"this problem needs the derivative of the delayed {symbol}: not supported.", lag.place)
        name, order = split_jet(symbol)
        if name in system.variables:
            return jet(name, order + 1)
        return sp.S.One if symbol == system.time else sp.S.Zero

    gauge = Gauge()
    rates = {symbol: rate(symbol) for symbol in gauge.symbols(expression)}
    return differentiate(expression, rates, gauge, across_jumps=True)


def cancellations() -> Callable[[sp.Expr], sp.Expr]:
    """Return a function that bounds what cancellation inside an expression adds to its error, in units of rounding.

    It covers what no change of the symbols would show: exp(u) - 1 and log(1 + u) lose a small u altogether.
    """
    bounds = _RunningErrorBound({})
    return lambda expression: bounds(expression).get(_DIRECTION, sp.S.Zero)


def isolate(expression: sp.Expr, symbol: sp.Symbol) -> sp.Expr | None:
    """Solve `expression` = 0 for `symbol`. Return None unless the expression is linear in it."""
    holding, others = sp.sift(sp.Add.make_args(expression), lambda term: symbol in term.free_symbols, binary=True)
    coefficient = partial_derivative(total(holding), symbol)
    if coefficient == 0 or symbol in coefficient.free_symbols:
        return None
    rest = total([*others, *(term.xreplace({symbol: sp.S.Zero}) for term in holding if term != symbol)])
    return product([negative(rest), raised(coefficient, sp.S.NegativeOne)])


def split_jet(symbol: sp.Symbol) -> tuple[str, int]:
    """Return the variable and the order from which `jet` made this symbol."""
    name = symbol.name.rstrip("'")
    return name, len(symbol.name) - len(name)


def no_slope(measured: sp.Symbol) -> str:
    """Word the refusal to differentiate a measured input."""
    return f"the measured input '{measured}' cannot be differentiated. Give its slope as an input of its own."


class _Differentiator:
    """Forward-mode differentiation of an expression tree. `seeds` holds the gradient of each symbol that varies."""

    def __init__(self, seeds: Mapping[sp.Symbol, Gradient]) -> None:
        self.seeds = seeds
        self._known: dict[sp.Expr, Gradient] = {}

    def __call__(self, node: sp.Expr) -> Gradient:
        if not node.args:
            return self.seeds.get(node, {})
        if node not in self._known:
            self._known[node] = self.of_operation(node)
        return self._known[node]

    def of_operation(self, node: sp.Expr) -> Gradient:
        """Differentiate a node that has arguments."""
        if isinstance(node, sp.Piecewise):
            return self._of_branches(node)
        varying = {index: gradient for index, argument in enumerate(node.args) if (gradient := self(argument))}
        return self.chain_rule(node, varying)

    def chain_rule(self, node: sp.Expr, varying: Mapping[int, Gradient]) -> Gradient:
        """Combine the gradients of the arguments that vary, which are given by position."""
        if isinstance(node, LinearOperator):
            return {symbol: node.func(inner) for symbol, inner in varying.get(0, {}).items()}
        terms: dict[sp.Symbol, list[sp.Expr]] = {}
        for index, gradient in varying.items():
            outer = _outer_derivative(node, index)
            for symbol, inner in gradient.items():
                terms.setdefault(symbol, []).append(product([outer, inner]))
        sums = {symbol: total(parts) for symbol, parts in terms.items()}
        return {symbol: derivative for symbol, derivative in sums.items() if derivative is not sp.S.Zero}

    def _of_branches(self, node: sp.Piecewise) -> Gradient:
        branches = [(self(value), condition) for value, condition in node.args]
        symbols = dict.fromkeys(symbol for gradient, _ in branches for symbol in gradient)
        return {
            symbol: sp.Piecewise(*((gradient.get(symbol, 0), when) for gradient, when in branches), evaluate=False)
            for symbol in symbols
        }


class _CheckedDifferentiator(_Differentiator):
    """For derivatives that a problem asks for, which may be too large or, unless `across_jumps`, not be functions."""

    def __init__(self, seeds: Mapping[sp.Symbol, Gradient], gauge: Gauge, across_jumps: bool) -> None:
        super().__init__(seeds)
        self._gauge = gauge
        self._across_jumps = across_jumps
        self._terms = 0

    def of_operation(self, node: sp.Expr) -> Gradient:
        if not self._varies(node):
            return {}
        if isinstance(node, _JUMPS) and not self._across_jumps:
            cause = sp.Tuple(*(test for _, test in node.args)) if isinstance(node, sp.Piecewise) else node
            if self._varies(cause):
                raise ProblemError(
                    f"{type(node).__name__} can jump, so its derivative may be an impulse (DiracDelta). Make the "
                    "expression under the derivative a variable of its own, or state the jump as an event."
                )
        return super().of_operation(node)

    def chain_rule(self, node: sp.Expr, varying: Mapping[int, Gradient]) -> Gradient:
        terms = len(varying) * (1 if node.is_Add else len(node.args))
        self._gauge.spend(terms)
        self._terms += terms
        if self._terms > limits.DERIVATIVE_WORK:
            raise ProblemError(f"this derivative is past the limit of {limits.DERIVATIVE_WORK:,} terms.")
        return {symbol: self._gauge.check(each) for symbol, each in super().chain_rule(node, varying).items()}

    def _varies(self, node: sp.Basic) -> bool:
        return not self.seeds.keys().isdisjoint(self._gauge.symbols(node))


class _RunningErrorBound(_Differentiator):
    """Carries errors through the chain rule in absolute values (Wilkinson's running error analysis)."""

    def chain_rule(self, node: sp.Expr, varying: Mapping[int, Gradient]) -> Gradient:
        terms = [product([_size(_outer_derivative(node, at)), error[_DIRECTION]]) for at, error in varying.items()]
        if node.is_Add and not all(map(_is_monomial, node.args)):
            terms += map(_size, node.args)
        elif isinstance(node, _ZERO_AT_ONE) and not _is_monomial(node.args[0]):
            terms.append(_size(_outer_derivative(node, 0) * node.args[0]))
        return {_DIRECTION: total(terms)} if terms else {}


def _size(expression: sp.Expr) -> sp.Expr:
    return abs(expression) if expression.is_Number else sp.Abs(expression, evaluate=False)


def _is_monomial(term: sp.Expr) -> bool:
    """Tell whether a term is a number times powers of symbols."""
    return all(factor.is_number or factor.as_base_exp()[0].is_Symbol for factor in sp.Mul.make_args(term))


def _outer_derivative(node: sp.Expr, index: int) -> sp.Expr:
    """Differentiate an operation by its argument at `index`."""
    # SymPy writes Abs and sign with re, im and conjugate where it cannot tell that an argument is real.
    if node.is_Add or isinstance(node, sp.re | sp.conjugate):
        return sp.S.One
    if isinstance(node, (*_STEPS, sp.im)):
        return sp.S.Zero
    argument = node.args[index]
    others = node.args[:index] + node.args[index + 1 :]
    if node.is_Mul:
        return product(others)
    if node.is_Pow:
        return node * sp.log(node.base) if index else product([node.exp, raised(node.base, node.exp - 1)])
    if isinstance(node, sp.Abs):
        return sp.sign(argument, evaluate=False)
    if isinstance(node, sp.frac | sp.Mod):
        return -sp.floor(others[0] / argument, evaluate=False) if index else sp.S.One
    if isinstance(node, sp.Max | sp.Min):
        lead = argument - node.func(*others, evaluate=False)
        return sp.Heaviside(lead if isinstance(node, sp.Max) else -lead, evaluate=False)
    if isinstance(node, AppliedUndef):
        raise ProblemError(f"the unknown function '{node.func}' cannot be differentiated. Fit its derivative instead.")
    return node.fdiff(index + 1)
