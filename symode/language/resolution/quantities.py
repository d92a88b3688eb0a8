"""The symbols of a problem: jets, parameters, inputs, and the lags and samples that move them to other times."""

from collections.abc import Callable

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.resolution.factors import INSEPARABLE, separated
from symode.system import limits
from symode.system.arithmetic import add, multiply, subtract
from symode.system.calculus import differentiate, no_slope, split_jet
from symode.system.continuity import is_continuous
from symode.system.growth import Gauge
from symode.system.records import Lag, Memory, Sample, jet
from symode.system.times import number_text, standard_time

_JUMPS = (sp.Heaviside, sp.sign, sp.floor, sp.ceiling, sp.Piecewise)


class Quantities:
    """Every name that is not declared is taken for a variable, and noted in `seen`, until the equations are counted."""

    def __init__(self, time: str) -> None:
        self.time = sp.Symbol(time, real=True)
        self.gauge = Gauge()
        self.seen: dict[str, Place] = {}
        self.jets: set[sp.Symbol] = set()
        self.parameters: set[sp.Symbol] = set()
        self.inputs: set[sp.Symbol] = set()
        self.lags: dict[sp.Symbol, Lag] = {}
        self.memories: dict[sp.Symbol, Memory] = {}
        self.samples: dict[sp.Symbol, Sample] = {}
        # The exact time of each sample at a point.
        self.points: dict[sp.Symbol, sp.Expr] = {}
        # For a step function of samples at one point, the sample of that function. On a slide, only this has a value.
        self.jumps: dict[sp.Basic, sp.Symbol] = {}
        # What has been differentiated by a variable, which may yet turn out to be complex.
        self.partials: list[tuple[sp.Expr, sp.Symbol, Place]] = []
        # The ends of the span, once they are built.
        self.ends: tuple[sp.Expr, sp.Expr] = (-sp.oo, sp.oo)

    def jet(self, name: str, order: int, place: Place) -> sp.Symbol:
        """Return the symbol for a derivative of a variable, and note where the variable was first seen."""
        if order > limits.ORDER:
            raise ProblemError(f"the order of a derivative is limited to {limits.ORDER}.")
        self.seen.setdefault(name, place)
        symbol = jet(name, order)
        self.jets.add(symbol)
        return symbol

    def is_fixed(self, expression: sp.Basic) -> bool:
        """Tell whether it is the same at all times."""
        return bool(self.gauge.symbols(expression) <= self.parameters)

    def states(self, expression: sp.Basic) -> list[sp.Symbol]:
        """Return the jets, lags and memory terms in it."""
        return self._select(expression, self._is_state)

    def varying(self, expression: sp.Basic) -> list[sp.Symbol]:
        """Return the symbols in it that vary in time."""
        return self._select(expression, self._varies)

    def behind(self, expression: sp.Basic) -> set[sp.Symbol]:
        """Return its symbols, with those inside its delays and its memory terms."""
        symbols = set(self.gauge.symbols(expression))
        for symbol in symbols & self.lags.keys():
            symbols |= self.behind(self.lags[symbol].delay)
        for symbol in symbols & self.memories.keys():
            term = self.memories[symbol]
            limits = term.lower.free_symbols | term.upper.free_symbols
            symbols |= self.behind(sp.Tuple(term.integrand, *limits, *term.present.values()))
        return symbols

    def samples_in(self, expression: sp.Basic) -> list[sp.Symbol]:
        return self._select(expression, lambda symbol: symbol in self.samples)

    def derivative(self, expression: sp.Expr, order: int, place: Place, by: sp.Symbol | None = None) -> sp.Expr:
        """Return the total derivative by time, or the partial one `by` a symbol."""
        if order > limits.ORDER:
            raise ProblemError(f"the order of a derivative is limited to {limits.ORDER}.")
        if not order:
            return expression
        if expression in self.jets and not by:
            name, primes = split_jet(expression)
            return self.jet(name, primes + order, place)

        def rate(symbol: sp.Symbol) -> sp.Expr:
            if symbol in self.inputs:
                raise ProblemError(no_slope(symbol))
            if symbol in self.memories:
                raise ProblemError("an integral term or a fractional derivative cannot be differentiated.")
            if symbol.is_Dummy:
                raise ProblemError("inside a function, an argument cannot be differentiated in time. Pass y' as well.")
            if symbol in self.lags:
                lag = self.lags[symbol]
                pace = 1 - self.derivative(lag.delay, 1, place)
                return pace * self.lag(lag.variable, lag.order + 1, lag.delay, place)
            if symbol in self.jets:
                name, primes = split_jet(symbol)
                return self.jet(name, primes + 1, place)
            return sp.S.One

        for _ in range(order):
            if by:
                rates = {by: sp.S.One}
            else:
                varying = self._select(expression, lambda symbol: symbol.is_Dummy or self._varies(symbol))
                rates = {symbol: rate(symbol) for symbol in varying}
            continuous = is_continuous(expression, rates, self.gauge)
            expression = differentiate(expression, rates, self.gauge, across_jumps=continuous)
        return expression

    def at(self, expression: sp.Expr, time: sp.Expr, place: Place, may_vary: bool = False) -> sp.Expr | None:
        """Return the expression at a fixed point or a delay ago, if that is constant or `may_vary`; else None."""
        if time == self.time:
            return expression
        varying = self._select(expression, self._varies)
        if self.is_point(time):
            at_point = {symbol: self.point(symbol, time) for symbol in varying}
            self._note_jumps(expression, at_point, time)
            return self.gauge.substitute(expression, at_point)
        delay = subtract(self.time, time)
        if not self.is_fixed(delay) and not (may_vary and self.is_lagged_time(time)):
            return None
        return self.gauge.substitute(expression, {s: self._delayed(s, delay, place) for s in varying})

    def _note_jumps(self, expression: sp.Basic, at_point: dict[sp.Symbol, sp.Symbol], time: sp.Expr) -> None:
        """Give each outermost step function of a state a sample of its own, for `jumps`."""
        if not expression.has(*_JUMPS):
            return
        there = self.gauge.substitute(expression, at_point) if isinstance(expression, _JUMPS) else None
        if isinstance(there, _JUMPS) and self.states(expression):
            symbol = sp.Symbol(f"({expression})({_time_text(time)}) ", real=True)
            self.samples[symbol] = Sample(symbol, expression, self._located(time))
            self.jumps[there] = symbol
        else:
            for part in expression.args:
                self._note_jumps(part, at_point, time)

    def integral(self, integrand: sp.Expr, start: sp.Expr, end: sp.Expr) -> sp.Expr:
        """Return the sample that stands for an integral over time between constant limits."""
        if not (self.is_point(start) and self.is_point(end)) or any(s.is_Dummy for s in self.gauge.symbols(integrand)):
            raise ProblemError("an integral needs constant limits. For a running integral z, add z' = integrand.")
        if numbers := self.samples_in(integrand):
            if start.is_infinite or end.is_infinite:
                # The terms may diverge one by one.
                raise ProblemError(INSEPARABLE)
            terms = separated(integrand, set(numbers))
            return add(multiply([factor, self.integral(part, start, end)]) for part, factor in terms.items())
        low = self._located(start)
        high = self._located(end)
        if low > high:
            return -self.integral(integrand, end, start)
        if low == high:
            return sp.S.Zero
        ends = ", ".join(map(_time_text, (start, end)))
        symbol = sp.Symbol(f"integrate({integrand}, ({self.time}, {ends}))", real=True)
        self.samples[symbol] = Sample(symbol, integrand, low, high)
        return symbol

    def is_lagged_time(self, time: sp.Expr) -> bool:
        """Tell whether a time varies, and does so only with the present time and with variables."""
        symbols = self.gauge.symbols(time) - self.parameters
        return bool(symbols) and all(self._varies(symbol) and symbol not in self.memories for symbol in symbols)

    def is_point(self, time: sp.Expr) -> bool:
        """Tell whether this is a fixed time: a number, or one that moves with an unknown end of the span."""
        return bool(time.is_number or time.free_symbols <= sp.Tuple(*self.ends).free_symbols & self.parameters)

    def _located(self, time: sp.Expr) -> float:
        """Return the time of a sample at a fixed point."""
        if time.is_infinite or all(end.is_number for end in self.ends):
            return float(time)
        located = sp.cancel(standard_time(self.ends, time))
        if not located.is_number:
            low, high = self.ends
            raise ProblemError(
                f"the span [{low}, {high}] has an unknown end, so a value can be taken only at an end or at a fixed "
                f"share of the way, and not at {_time_text(time)}."
            )
        return float(located)

    def _select(self, expression: sp.Basic, wanted: Callable[[sp.Symbol], bool]) -> list[sp.Symbol]:
        """Return the wanted symbols in it, sorted by name so that nothing depends on the order of a set."""
        return sorted(filter(wanted, self.gauge.symbols(expression)), key=lambda symbol: symbol.name)

    def _varies(self, symbol: sp.Symbol) -> bool:
        """Tell whether the symbol varies in time."""
        return symbol == self.time or self._is_state(symbol) or symbol in self.inputs

    def _is_state(self, symbol: sp.Symbol) -> bool:
        return symbol in self.jets or symbol in self.lags or symbol in self.memories

    def point(self, symbol: sp.Symbol, time: sp.Expr) -> sp.Symbol:
        """Return the sample that stands for a symbol at a fixed time."""
        if symbol in self.lags:
            raise ProblemError(f"the delayed {symbol} cannot be taken at a fixed point. Use its history.")
        if symbol == self.time and time.is_infinite:
            raise ProblemError(f"{symbol} itself has no value at infinity. Make this a variable, with an equation.")
        # The space keeps it apart from the unknown that `fit: y(0)` names.
        sample = sp.Symbol(f"{symbol.name}({_time_text(time)}) ", real=True)
        self.samples[sample] = Sample(sample, symbol, self._located(time))
        self.points[sample] = time
        return sample

    def _delayed(self, symbol: sp.Symbol, delay: sp.Expr, place: Place) -> sp.Expr:
        if symbol == self.time:
            return subtract(symbol, delay)
        if symbol in self.inputs:
            raise ProblemError(f"the measured input '{symbol}' cannot be delayed. Shift the times in its table.")
        if symbol in self.memories:
            raise ProblemError("an integral term cannot be delayed. Shift its limits instead.")
        if symbol in self.lags:
            lag = self.lags[symbol]
            inner = {own: self._delayed(own, delay, place) for own in self._select(lag.delay, self._varies)}
            return self.lag(lag.variable, lag.order, self.gauge.substitute(lag.delay, inner) + delay, place)
        return self.lag(*split_jet(symbol), delay, place)

    def lag(self, variable: str, order: int, delay: sp.Expr, place: Place) -> sp.Symbol:
        """Return the symbol for a derivative of a variable, a delay ago."""
        if not self.is_fixed(delay):
            time = str(self.time - delay).replace("**", "^")
        elif delay.is_number:
            time = f"{self.time} {'-' if delay > 0 else '+'} {number_text(abs(delay))}"
        else:
            time = f"{self.time} - ({delay})" if delay.is_Add else f"{self.time} - {delay}"
        symbol = sp.Symbol(f"{self.jet(variable, order, place)}({time})", real=True)
        self.lags.setdefault(symbol, Lag(symbol, variable, order, delay, place))
        return symbol


def _time_text(time: sp.Expr) -> str:
    return number_text(time) if time.is_number else str(time)
