"""Integral terms and Caputo derivatives. Each becomes a symbol, with a `Memory` that says what it stands for."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.syntax.expressions import Builtin, Call, Name, Node, primes_of, spelling_of, walk
from symode.language.syntax.statements import Unknown, Varied
from symode.system import complex_numbers
from symode.system.calculus import split_jet
from symode.system.records import Memory, jet, present

if TYPE_CHECKING:
    from symode.language.resolution.builder import Builder, Scope

CAPUTO = "caputo"
INTEGRAL = ("integrate", "Integral")
INFINITY = ("inf", "oo", "Inf", "infinity", "Infinity")
_HIGHEST_ORDER = 2


def holds_memory(node: Node) -> bool:
    """Tell whether an integral or a Caputo derivative is written in it."""
    return any(isinstance(part, Call | Builtin) and part.name in (CAPUTO, *INTEGRAL) for part in walk(node))


class _Past(sp.Function):  # type: ignore[misc]
    """A varying symbol at a time that holds the variable of an integral, while the integrand is being built."""

    is_real = True

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        name, order = split_jet(self.args[0])
        if "(" in name:
            raise ProblemError(f"{name} cannot be differentiated inside an integral.")
        return _Past(jet(name, order + 1), self.args[1])


class MemoryTerms:
    """Builds the terms, and keeps them in `quantities.memories`."""

    def __init__(self, builder: "Builder") -> None:
        self._builder = builder
        self._quantities = builder.quantities
        # The variable of the integral that is being built.
        self._bound: sp.Dummy | None = None

    def integral(self, body: Node, variable: Name, limits: tuple[Node, Node], scope: "Scope") -> sp.Expr | None:
        """Build an integral that varies in time. Return None for one that is a single number."""
        builder = self._builder
        time = self._quantities.time
        if self._bound is not None:
            raise ProblemError("an integral cannot hold another. Define the inner one as z, and write z(s) here.")
        name = spelling_of(variable)
        written = [node for node in walk(body) if isinstance(node, Name) and spelling_of(node) != name]
        moving = any(self._varies(node, scope) for limit in limits for node in walk(limit) if isinstance(node, Name))
        is_time = builder.roles.is_time(variable)
        if not moving and (is_time or not any(self._varies(node, scope) for node in written)):
            return None

        integrand = None
        if not is_time:
            integrand = self._with_own_variable(body, name, scope, any(map(builder.roles.is_time, written)))
        if integrand is None and not moving:
            return None
        lower, upper = (self._limit(limit, scope) for limit in limits)
        if integrand is None:
            return self._term(builder.build(body, {**scope, name: time}), lower, upper, body.place)
        return self._in_past_time(*integrand, lower, upper, body.place)

    def at(self, value: sp.Expr, time: sp.Expr) -> sp.Expr | None:
        """Return `value` at a `time` that holds the variable of an integral; None for any other time."""
        if self._bound is None or not time.has(self._bound):
            return None
        quantities = self._quantities
        moved = {symbol: _Past(symbol, time) for symbol in quantities.varying(value)}
        return value.xreplace(moved | {quantities.time: time})

    def caputo(self, arguments: Iterable[Node], scope: "Scope") -> sp.Expr:
        """Build caputo(y, order): the integral of the next whole derivative against a power of the time since."""
        builder = self._builder
        quantities = self._quantities
        match tuple(arguments):
            case [operand, order_node] if self._bound is None:
                value = builder.build(operand, scope)
                order = builder.build(order_node, scope)
            case _:
                raise ProblemError("a fractional derivative reads caputo(y, 0.5), and stands outside any integral.")
        if builder.varies(order):
            raise ProblemError("the order of a fractional derivative must be constant in time.", order_node.place)
        builder.refuse_undefined(order, builder.roles.differentiated)
        if order.has(complex_numbers.UNIT):
            raise ProblemError("the order of a fractional derivative must be real.", order_node.place)
        if order.is_number and not 0 <= order <= _HIGHEST_ORDER:
            raise ProblemError(f"the order of caputo must lie between 0 and 2, and is {float(order):g}.")
        if order.is_number and order % 1 == 0:
            return quantities.derivative(value, int(order), operand.place)

        whole = int(sp.ceiling(order)) if order.is_number else self._whole_order(order, operand)
        lag = present(quantities.time) - quantities.time
        # This is 1/gamma(whole - order), in a form that stays finite as the order becomes whole.
        factor = (whole - order) / sp.gamma(whole + 1 - order)
        integrand = factor * lag ** (whole - 1 - order) * quantities.derivative(value, whole, operand.place)
        start = quantities.ends[0]
        return self._term(integrand, start, quantities.time, operand.place, name=f"caputo({value}, {order})")

    def promoted(self, expression: sp.Expr, place: Place) -> sp.Expr:
        """Turn the integrals between fixed limits in an equation into terms of Fredholm's kind."""
        samples = (self._quantities.samples[symbol] for symbol in self._quantities.samples_in(expression))
        terms = {
            sample.symbol: self._term(sample.expression, sp.Number(sample.start), sp.Number(sample.end), place)
            for sample in samples
            if sample.end is not None
        }
        return expression.xreplace(terms) if terms else expression

    def _varies(self, node: Name, scope: "Scope") -> bool:
        """Tell whether a name without brackets may stand for something that changes in time."""
        builder = self._builder
        if node.name in scope or node.name in builder.functions:
            return False
        if node.name in builder.values:
            return not self._quantities.is_fixed(builder.values[node.name])
        return node.name in builder.roles.differentiated or node.name not in ("pi", "π", "e", "E", *INFINITY)

    def _limit(self, node: Node, scope: "Scope") -> sp.Expr:
        builder = self._builder
        if any(isinstance(part, Name | Builtin) and part.name in INFINITY for part in walk(node)):
            return sp.S(builder.number(node, "an infinite limit", infinite=True))
        limit = builder.build(node, scope)
        builder.refuse_undefined(limit, builder.roles.differentiated)
        time = self._quantities.time
        if not self._is_limit(limit):
            raise ProblemError(
                f"a limit of an integral must be a constant, {time}, or {time} less a constant.", node.place
            )
        return limit

    def _is_limit(self, limit: sp.Expr) -> bool:
        quantities = self._quantities
        return bool(limit.is_infinite) or quantities.is_fixed(limit) or quantities.is_fixed(quantities.time - limit)

    def _with_own_variable(self, body: Node, name: str, scope: "Scope", timed: bool) -> tuple[sp.Expr, sp.Dummy] | None:
        """Build an integrand in which y(s) is a past value and y the present one. None if y can only mean y(s)."""
        self._bound = bound = sp.Dummy(name, real=True)
        try:
            integrand = self._builder.build(body, {**scope, name: bound})
        finally:
            self._bound = None
        if integrand.has(_Past):
            return integrand, bound
        if not timed:
            return None
        states = self._quantities.states(integrand)
        if states and not any(map(self._builder.roles.subject, _calls(body))):
            self._builder.refuse_undefined(integrand, self._builder.roles.differentiated)
            raise ProblemError(
                f"say at which time {states[0]} is taken inside the integral, as in {states[0]}({name})."
            )
        return integrand, bound

    def _in_past_time(
        self, integrand: sp.Expr, bound: sp.Dummy, lower: sp.Expr, upper: sp.Expr, place: Place
    ) -> sp.Expr:
        """Integrate over the latest of the times at which the integrand takes values, as over t - s for y(t - s)."""
        quantities = self._quantities
        time = quantities.time
        values = sorted(integrand.atoms(_Past), key=sp.default_sort_key)
        latest = bound
        if values:
            first = values[0].args[1]
            latest = max((value.args[1] for value in values), key=lambda other: _number_or_zero(other - first))
        slope = latest.diff(bound)
        rest = sp.expand(latest - slope * bound)
        limits = [
            sp.expand(slope * limit + rest) if limit.is_finite is not False else slope * limit
            for limit in (lower, upper)
        ]
        delays = {value: sp.expand(latest - value.args[1]) for value in values}
        fixed_or_lagging = all(map(self._is_limit, limits))
        if slope not in (1, -1) or not fixed_or_lagging or not all(map(quantities.is_fixed, delays.values())):
            s = bound.name
            raise ProblemError(f"inside an integral over {s}, variables are taken at {s}, or all at {time} - {s}.")

        # Placeholders keep the past values apart while the present ones get their own symbols.
        holders = {value: sp.Dummy(real=True) for value in values}
        integrand = integrand.xreplace(holders)
        now = {symbol: present(symbol) for symbol in (time, *quantities.varying(integrand))}
        past = {holders[value]: self._delayed(value.args[0], delays[value], place) for value in values}
        integrand = integrand.xreplace(now | past | {bound: slope * (time - rest.xreplace(now))})
        lower, upper = limits if slope == 1 else limits[::-1]
        return self._term(integrand, lower, upper, place, {own: symbol for symbol, own in now.items()})

    def _delayed(self, symbol: sp.Symbol, delay: sp.Expr, place: Place) -> sp.Expr | None:
        quantities = self._quantities
        name, order = split_jet(symbol)
        if jet(name) in quantities.jets or name in quantities.seen:
            quantities.jet(name, order, place)
        elif order:
            raise ProblemError(f"{name} cannot be differentiated inside an integral.")
        return quantities.at(symbol, quantities.time - delay, place)

    def _term(
        self,
        integrand: sp.Expr,
        lower: sp.Expr,
        upper: sp.Expr,
        place: Place,
        now: Mapping[sp.Symbol, sp.Symbol] | None = None,
        name: str = "",
    ) -> sp.Expr:
        quantities = self._quantities
        time = quantities.time
        if quantities.samples_in(integrand):
            raise ProblemError("an integral cannot hold a value at a fixed point. Name that value as a constant.")
        if any(symbol.is_Dummy for symbol in sp.Tuple(integrand, lower, upper).free_symbols):
            raise ProblemError("an integral or a fractional derivative cannot hold the argument of a function.")
        if integrand == 0 or lower == upper:
            return sp.S.Zero
        self._builder.gauge.keep(integrand)
        held = {own: symbol for own, symbol in (now or {}).items() if integrand.has(own)} | {present(time): time}
        taken = {symbol.name for symbol in integrand.free_symbols}
        past = sp.Symbol(next(letter for letter in (*"sru", f"{time}0") if letter not in taken), real=True)
        at_past = {symbol: sp.Symbol(f"{symbol}({past})") for symbol in quantities.varying(integrand)}
        written = integrand.xreplace(at_past | {time: past} | held)
        symbol = sp.Symbol(name or f"integrate({written}, ({past}, {lower}, {upper}))", real=True)
        quantities.memories.setdefault(symbol, Memory(symbol, integrand, lower, upper, held, place))
        return symbol

    def _whole_order(self, order: sp.Expr, operand: Node) -> int:
        """Return 1 or 2 for an order that is fitted or varied: by its start, its range, or a condition on the slope."""
        builder = self._builder
        roles = builder.roles
        symbol, *others = order.free_symbols
        entry = roles.declared[symbol.name].entry
        if others or not isinstance(entry, Unknown | Varied):
            raise ProblemError(
                "the order of caputo can depend on one constant of fit: or vary:, and on no data column."
            )
        nodes = [entry.start] if isinstance(entry, Unknown) and entry.start else [entry.low, entry.high]
        values = [builder.number(node, f"a bound of {symbol}", infinite=True) for node in nodes if node]
        orders = [order.subs(symbol, value) for value in values]
        if len(orders) == len(nodes) and min(orders) >= 1 and max(orders) > 1:
            return 2
        if len(orders) == len(nodes) and max(orders) <= 1 and min(orders) < 1:
            return 1
        targets = [*(relation.left for relation in roles.relations), *(fitted.target for fitted in roles.fitted_values)]
        slopes = [target for target in targets if isinstance(target, Call) and primes_of(target) == 1]
        return 2 if any(target.name == roles.subject(operand) and not roles.subject(target) for target in slopes) else 1


def _calls(node: Node) -> list[Call]:
    return [part for part in walk(node) if isinstance(part, Call)]


def _number_or_zero(expression: sp.Expr) -> sp.Expr:
    expanded = sp.expand(expression)
    return expanded if expanded.is_number else sp.S.Zero
