"""Chooses how each memory term is expanded: exactly where that can be, and else to the accuracy of `System.kernels`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.compiler.passes.memory import interpolation, prony
from symode.compiler.passes.memory.modes import SINCE, Expansion, Mode, Monomial, monomials, real_modes
from symode.compiler.passes.memory.power_law import PowerLaw
from symode.compiler.passes.memory.separation import Product, Separator, jumps_in
from symode.errors import ProblemError
from symode.system.calculus import partial_derivative, split_jet
from symode.system.records import Kernels, Memory, Parameter, System, jet, present

# A kernel that cannot be approximated to this relative error is refused.
_WORST_ERROR = 1e-5
# A fitted or varied power of the time since is -b, with b in this range.
_EXPONENTS = (0.02, 1.0)
# Where a fit may move the exponent, the nodes allow for this share of the smoothing at its start.
_FIT_MARGIN = 0.8
_CONSTANT = Expansion({Mode(sp.S.Zero): sp.S.One})


class Piece(NamedTuple):
    """`outer`, of the present, times the convolution of `kernel` with `inner`, of the past."""

    outer: sp.Expr
    kernel: Expansion
    inner: sp.Expr


class Reach(NamedTuple):
    """How far back a memory term looks."""

    # The present time, by the past one and `SINCE`; None if the past may lie on either side of the present.
    now: sp.Expr | None
    # The largest value of `SINCE`, which may hold parameters or be infinite.
    length: sp.Expr
    # Whether both limits move, as in a distributed delay.
    sliding: bool = False


class Inseparable(ProblemError):
    """No approximation serves for this integrand."""


def typical_value(parameter: Parameter) -> float:
    """Return the start of a parameter, or else a value inside its range."""
    if parameter.start is not None:
        return parameter.start
    if math.isfinite(parameter.high - parameter.low):
        return (parameter.low + parameter.high) / 2
    return min(max(1.0, parameter.low), parameter.high)


def _is_linear(expression: sp.Expr, symbol: sp.Symbol) -> bool:
    return not partial_derivative(expression, symbol).has(symbol)


class Expander:
    """Expands the memory terms of one system in turn.

    Attributes:
        unknowns: The system's unknowns. One that sets an exponent is bounded to where the expansion holds.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        self.unknowns = system.unknowns
        self._aim = system.kernels.aim
        self._given = iter(system.kernels.choices)
        self._choices: list[tuple[float, ...]] = []
        self._error = 0.0
        self._constants = {parameter.symbol for parameter in system.parameters}

    @property
    def kernels(self) -> Kernels:
        """The record of what was approximated so far."""
        return Kernels(self._aim, self._error, tuple(self._choices))

    def pieces(self, memory: Memory, reach: Reach) -> list[Piece]:
        """Return the pieces whose sum is the memory term. Raises Inseparable."""
        separator = Separator(memory, self.system.time, self._constants, reach.now)
        pieces = []
        for product in separator.products():
            kernels = self._kernels(memory, product, reach)
            if kernels is None:
                product = product._replace(mixed=product.mixed * separator.as_mixed(product.kernel))
                kernels = [(sp.S.One, _CONSTANT)]
            for outer, inner in self._separated(memory, product.mixed, reach):
                pieces += [Piece(product.outer * outer * a, kernel, product.inner * inner) for a, kernel in kernels]
        return pieces

    def _choose(self, search: Callable[[], tuple[float, ...]]) -> tuple[float, ...] | None:
        """Run a search, unless its result is given. Its first number is an error; if that is too large, return None."""
        choice = next(self._given, None) or search()
        self._choices.append(choice if choice[0] <= max(_WORST_ERROR, 2 * self._aim) else (1.0,))
        if len(self._choices[-1]) == 1:
            return None
        self._error = max(self._error, choice[0])
        return choice[1:]

    def _kernels(self, memory: Memory, product: Product, reach: Reach) -> list[tuple[sp.Expr, Expansion]] | None:
        """Expand the kernel of a product as a weighted sum of expansions; None if that cannot be done."""
        terms = monomials(product.kernel)
        if terms is not None:
            whole = {key: weight for key, weight in terms.items() if key.power.is_Integer and key.power >= 0}
            singular = {key: weight for key, weight in terms.items() if key not in whole}
            for key in singular:
                if len(singular) == 1 and key.power.is_number and key.power <= -1:
                    raise ProblemError("this integral does not converge: its kernel is too singular.")
            # A sliding integral forgets its old part by cancellation, whose error would grow with the mode.
            grows = reach.sliding and any(key.decay.is_negative for key in terms)
            if not grows and all(self._is_power_law(key, reach) for key in singular):
                found = [(weight, self._power_law(memory, product, key, reach)) for key, weight in singular.items()]
                return [*found, (sp.S.One, Expansion(real_modes(whole)))] if whole else found
        if product.kernel.free_symbols != {SINCE} or not (reach.length.is_number and reach.length.is_finite):
            return None

        def search() -> tuple[float, ...]:
            fit = prony.Kernel(product.kernel, float(reach.length), self._aim).fit(stable=reach.sliding)
            return (max(fit.error, self._aim), *fit.table.ravel().tolist())

        table = None if jumps_in(product.kernel, SINCE) else self._choose(search)
        return (
            None if table is None else [(sp.S.One, prony.expansion_of(np.reshape(table, (-1, 4)), float(reach.length)))]
        )

    def _is_power_law(self, key: Monomial, reach: Reach) -> bool:
        in_range = not key.power.is_number or -1 < key.power < 0
        return bool(in_range and key.frequency == 0 and reach.length.is_number and reach.length.is_finite)

    def _power_law(self, memory: Memory, product: Product, key: Monomial, reach: Reach) -> Expansion:
        exponent = -key.power
        order, leads = self._highest_derivative(product.inner)
        if (
            leads
            and not order
            and not all(_is_linear(product.inner, jet(name)) for name, _ in self._jets(product.inner))
        ):
            raise ProblemError(
                "an equation of the first kind with a singular kernel must be linear inside the integral. "
                "Solve for what stands there, and define the rest from it."
            )
        outside = self._order_of_equations(memory)

        def smoothing(value: float) -> float:
            # The lumped modes have the right mass but no delay, which even the smoothest solution feels.
            of_lumping = 2 - value
            if leads:
                return min(order - 1 + value if order else 1 / 2, of_lumping)
            return min(max(outside + 1 - value, _EXPONENTS[0]), of_lumping)

        exponents = self._exponents(exponent)
        margin = _FIT_MARGIN if exponent.has(*(unknown.symbol for unknown in self.unknowns)) else 1.0

        def search() -> tuple[float, ...]:
            least = margin * min(map(smoothing, exponents))
            return PowerLaw(float(reach.length), self._aim, least).error, least, exponents[0]

        choice = self._choose(search)
        if choice is None:
            raise ProblemError(
                "this order is too near zero (or this kernel too singular): the solution would change within 1e-70 "
                "of the span. Orders from 0.1 on can be solved."
            )
        least, typical = choice
        length = float(reach.length)
        expansion = PowerLaw(length, self._aim, least).expansion(exponent, key.decay, impulse=leads)
        # How much an error in a mode's state moves the solution, as a power of its rate.
        power = (0.0 if order else 1.0) if leads else typical
        scales = {mode.decay: max(float(mode.decay - key.decay) * length, 1.0) ** power for mode in expansion.weights}
        return replace(expansion, scales=scales, is_singular=True)

    def _highest_derivative(self, inner: sp.Expr) -> tuple[int, bool]:
        """Return the highest order in an integrand, and whether the equations hold that derivative nowhere else."""
        held = list(self._jets(inner))
        order = max((own for _, own in held), default=0)
        direct = {pair for equation in self.system.equations for pair in self._jets(equation.expression)}
        hidden = [name for name, own in held if own == order and not any(n == name and k >= own for n, k in direct)]
        return order, bool(hidden)

    def _order_of_equations(self, memory: Memory) -> int:
        """Return how often the term is integrated before it reaches what the user gets."""
        system = self.system
        if any(output.expression.has(memory.symbol) for output in system.outputs):
            return 0
        holders = [each.expression for each in system.equations if each.expression.has(memory.symbol)]
        return min((max((order for _, order in self._jets(each)), default=0) for each in holders), default=0)

    def _jets(self, expression: sp.Expr) -> Iterator[tuple[str, int]]:
        return (pair for pair in map(split_jet, expression.free_symbols) if pair[0] in self.system.variables)

    def _exponents(self, exponent: sp.Expr) -> list[float]:
        """Return the values of an exponent that the nodes must serve, and keep a fit from leaving its range."""
        if exponent.is_number:
            return [float(exponent)]
        held = [each for each in (*self.unknowns, *self.system.varied) if exponent.has(each.symbol)]
        if len(exponent.free_symbols) != 1 or not held or not exponent.diff(held[0].symbol).is_number:
            raise ProblemError("an order, or a power in a kernel, can only be linear in one constant of fit: or vary:.")
        (parameter,) = held
        offset = float(exponent.subs(parameter.symbol, 0))
        slope = float(exponent.diff(parameter.symbol))
        low, high = sorted((value - offset) / slope for value in _EXPONENTS)
        inside = low <= parameter.low and parameter.high <= high
        if parameter in self.system.varied and inside:
            return [offset + slope * parameter.low, offset + slope * parameter.high]
        bounded = replace(parameter, low=max(low, parameter.low), high=min(high, parameter.high))
        if parameter in self.system.varied or not low <= typical_value(bounded) <= high or bounded.low >= bounded.high:
            raise ProblemError(f"as an order or a kernel's power, {parameter.name} must stay in [{low:g}, {high:g}].")
        bounded = replace(bounded, start=typical_value(bounded))
        self.unknowns = tuple(bounded if each is parameter else each for each in self.unknowns)
        return [offset + slope * typical_value(bounded)]

    def _separated(self, memory: Memory, mixed: sp.Expr, reach: Reach) -> list[tuple[sp.Expr, sp.Expr]]:
        """Return pairs of a function of the present and one of the past, whose products add up to `mixed`."""
        if mixed == 1:
            return [(sp.S.One, sp.S.One)]
        system = self.system
        now = present(system.time)
        if held := sorted(mixed.free_symbols & memory.present.keys() - {now}, key=str):
            name = memory.present[held[0]]
            raise ProblemError(f"in an integrand, the present value of {name} can only be a factor or a term.")

        def search() -> tuple[float, ...]:
            limits = [limit.subs(system.time, end) for limit in (memory.lower, memory.upper) for end in system.span]
            if not all(limit.is_number and limit.is_finite for limit in limits):
                return (math.inf,)
            intervals = {now: system.span, system.time: (float(min(limits)), float(max(limits)))}
            typical = dict.fromkeys(mixed.free_symbols, 1.0)
            typical |= {parameter.symbol: typical_value(parameter) for parameter in system.parameters}
            count, error = interpolation.needed_points(mixed, intervals, typical, self._aim)
            return error, count

        choice = None if jumps_in(mixed, now) else self._choose(search)
        if choice is None:
            raise Inseparable(
                f"this kernel cannot be approximated. It must be a function of {system.time} - s without jumps, fitted "
                f"or varied constants aside; or be smooth for all {system.time} and s in the span, and not too "
                "narrow. For a kernel that ends, write that as a limit of the integral."
            )
        polynomials = interpolation.interpolant(now, system.span, int(choice[0]))
        return [(polynomial, mixed.xreplace({now: moment})) for moment, polynomial in polynomials.items()]
