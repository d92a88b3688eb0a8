"""Adds the hidden variables of memory terms.

A state is the integral of one mode of the time since, times one function of the past. By Leibniz's rule, its rate is a
sum of such states, and of that function at the limits that move.
"""

from dataclasses import replace

import numpy as np
import sympy as sp
from scipy.integrate import quad_vec

from symode.compiler.passes import editing
from symode.compiler.passes.memory.expansion import Expander, Inseparable, Piece, Reach
from symode.compiler.passes.memory.modes import SINCE, Mode, closure
from symode.compiler.passes.memory.separation import jumps_in
from symode.compiler.runtime.evaluator import evaluate
from symode.errors import ProblemError
from symode.system.calculus import partial_derivative, split_jet
from symode.system.records import Condition, Lag, Memory, Statement, System, jet, present
from symode.system.times import number_text, snap, span_text
from symode.system.traversal import map_expressions

MOST_STATES = 2000
# A history is integrated to this relative error, from panels that are halved toward the present and evenly spread.
_HISTORY_ERROR = 1e-13
_HISTORY_PANELS = 32


class StateBuilder:
    """Rewrites one system."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.time = system.time
        self.expander = Expander(system)
        self.lags = {(lag.variable, lag.order, lag.delay): lag for lag in system.lags}
        self.equations: dict[str, Statement] = {}
        self.conditions: list[tuple[float, sp.Expr, Memory]] = []
        self.pools: list[tuple[str, ...]] = []

    def rewritten(self) -> System:
        """Return the system with hidden variables in place of its memory terms."""
        system = self.system
        expansions: dict[sp.Symbol, sp.Expr] = {}
        # A term that another one holds comes before it.
        for memory in system.memories:
            try:
                self._refuse_combinations(memory)
                expansions[memory.symbol] = self._expanded(memory).xreplace(expansions)
            except ProblemError as error:
                raise ProblemError(error.message, error.place or memory.place) from None

        equations = list(self.equations.values())
        changed = editing.add_variables(replace(system, memories=()), dict.fromkeys(self.equations, 1), equations)
        changed = map_expressions(changed, lambda expression: expression.xreplace(expansions))
        changed = editing.with_single_jet_samples(changed)
        conditions = [self._condition(changed, *entry) for entry in self.conditions]
        return replace(
            editing.add_conditions(changed, *conditions),
            orders=_orders_held(changed),
            lags=tuple(self.lags.values()),
            memories=tuple(replace(memory, expansion=expansions[memory.symbol]) for memory in system.memories),
            kernels=self.expander.kernels,
            pools=(*system.pools, *self.pools),
            unknowns=self.expander.unknowns,
        )

    def _refuse_combinations(self, memory: Memory) -> None:
        system = self.system
        held = memory.integrand.free_symbols | memory.lower.free_symbols | memory.upper.free_symbols
        if not system.has_fixed_span:
            raise ProblemError("an integral term or a fractional derivative cannot go with a free or infinite end.")
        if memory.integrand.has(*(term.function for term in system.unknown_terms)):
            raise ProblemError("an integral term or a fractional derivative cannot hold an unknown function.")
        for constant in system.settable:
            if jet(constant.name) in held:
                raise ProblemError(f"an event cannot set '{constant.name}', which an integral term or caputo holds.")
        for event in system.events:
            for name, order in map(split_jet, event.changes):
                if jet(name, order + 1) in held:
                    raise ProblemError(
                        f"an event cannot make {jet(name, order)} jump, since caputo or an integral term holds its "
                        "derivative. Put a short pulse in the equation instead.",
                        event.place,
                    )

    def _expanded(self, memory: Memory) -> sp.Expr:
        """Add the states of a term, and return the term as an expression of them."""
        lower, upper = memory.lower, memory.upper
        time = self.time
        start, end = self.system.span
        if upper.has(time) == lower.has(time):
            backwards = (upper - lower).is_extended_negative
        else:
            constant = upper if lower.has(time) else lower
            backwards = constant.is_number and (constant < end if constant is upper else constant >= end)
        if backwards:
            return -self._expanded(replace(memory, lower=upper, upper=lower))
        if upper.has(time):
            return self._volterra(memory)
        if lower.has(time):
            if lower != time or self._in_span(upper) != end:
                raise ProblemError(f"an integral that looks ahead must run from {time} to the end of the span.")
            return self._sum(memory, Reach(time - SINCE, sp.Float(end - start)), end, forward=False)
        return self._fredholm(memory)

    def _volterra(self, memory: Memory) -> sp.Expr:
        """Expand an integral whose upper limit moves."""
        time = self.time
        start, end = self.system.span
        delay = time - memory.upper
        if delay.is_negative:
            raise ProblemError(f"the limit {memory.upper} lies in the future.")
        now = time + delay + SINCE
        lower = memory.lower
        if lower.has(time):
            return self._sum(memory, Reach(now, memory.upper - lower, sliding=True), start)
        if not lower.is_number:
            raise ProblemError("a limit of an integral that does not move must be a known constant.")
        if lower.is_finite and float(snap(float(lower), self.system.span)) == start and delay == 0:
            return self._sum(
                replace(memory, lower=sp.Float(start)), Reach(now, sp.Float(end - start)), start, True, True
            )
        if lower > start and delay == 0:
            return self._sum(memory, Reach(None, sp.Float(end - start)), float(lower), empty=True)
        if lower > start:
            raise ProblemError("an integral up to an earlier time must begin no later than the span.")
        return self._sum(memory, Reach(now, end - delay - lower), start)

    def _fredholm(self, memory: Memory) -> sp.Expr:
        """Expand an integral between fixed limits. One with a kink or a narrow peak on the diagonal is split there."""
        lower, upper = self._in_span(memory.lower), self._in_span(memory.upper)
        whole_span = (lower, upper) == self.system.span
        try:
            if not (whole_span and jumps_in(memory.integrand, self.time, present(self.time))):
                return self._totals(memory, lower, upper)
        except Inseparable:
            if not whole_span:
                raise
        return self._expanded(replace(memory, upper=self.time)) + self._expanded(replace(memory, lower=self.time))

    def _in_span(self, limit: sp.Expr) -> float:
        span = self.system.span
        if not limit.is_number:
            raise ProblemError("a limit of an integral that does not move must be a known constant.")
        moment = float(snap(float(limit), span))
        if not span[0] <= moment <= span[1]:
            raise ProblemError(
                f"the limit {number_text(moment)} of this integral is outside the span {span_text(span)}."
            )
        return moment

    def _totals(self, memory: Memory, lower: float, upper: float) -> sp.Expr:
        """Give each piece a running integral, and a constant that is its total."""
        first = len(self.equations)
        terms = []
        for piece in self.expander.pieces(memory, Reach(None, sp.Float(upper - lower))):
            running = self._new_state(memory, piece.inner)
            total = self._new_state(memory, sp.S.Zero)
            self.conditions += [(lower, running, memory), (upper, running - total, memory)]
            terms.append(piece.outer.xreplace(memory.present) * total)
        self.pools.append(tuple(self.equations)[first:])
        return sp.Add(*terms)

    def _sum(self, memory: Memory, reach: Reach, origin: float, forward: bool = True, empty: bool = False) -> sp.Expr:
        """Add the states of every piece. At the time `origin`, the integral is `empty` or else over the history."""
        terms = []
        pool: list[str] = []
        for piece in self.expander.pieces(memory, reach):
            modes = closure(piece.kernel.weights)
            first = len(self.equations)
            states = {mode: self._new_state(memory, sp.S.Zero) for mode in modes}
            scales = {mode: sp.Float(piece.kernel.scales.get(mode.decay, 1.0)) for mode in modes}
            entering = self._delayed(piece.inner, self.time - memory.upper, memory) if forward else piece.inner
            leaving = self._delayed(piece.inner, self.time - memory.lower, memory) if reach.sliding else sp.S.Zero
            starts = [0] * len(modes) if empty or not forward else self._over_history(memory, piece, modes)
            for (mode, state), value in zip(states.items(), starts, strict=True):
                inflow = mode.at(sp.S.Zero) * entering - (mode.at(reach.length) * leaving if reach.sliding else 0)
                rate = sp.Add(scales[mode] * inflow, *(a * states[other] for other, a in mode.derivative().items()))
                self._set_rate(state, rate if forward else -rate)
                self.conditions.append((origin, state - scales[mode] * value, memory))

            outer = piece.outer.xreplace(memory.present)
            total = sp.Add(*(weight / scales[mode] * states[mode] for mode, weight in piece.kernel.weights.items()))
            terms += [outer * total, outer * piece.kernel.impulse * entering]
            if len(modes) > 1:
                self.pools.append(tuple(self.equations)[first:])
            else:
                pool += tuple(self.equations)[first:]
        if len(pool) > 2:
            self.pools.append(tuple(pool))
        return sp.Add(*terms)

    def _new_state(self, memory: Memory, rate: sp.Expr) -> sp.Symbol:
        if len(self.equations) >= MOST_STATES:
            raise ProblemError(f"the integral terms are past the limit of {MOST_STATES:,} hidden variables.")
        # The brackets keep the name apart from any that a user can write.
        name = f"[memory {len(self.equations) + 1}]"
        self.equations[name] = Statement(jet(name, 1) - rate, memory.place)
        return jet(name)

    def _set_rate(self, state: sp.Symbol, rate: sp.Expr) -> None:
        self.equations[state.name] = replace(self.equations[state.name], expression=jet(state.name, 1) - rate)

    def _condition(self, system: System, time: float, expression: sp.Expr, memory: Memory) -> Condition:
        return editing.condition_at(system, time, expression, memory.place)

    def _past_values(self, inner: sp.Expr) -> dict[sp.Symbol, tuple[str, int, sp.Expr]]:
        """Return the variable, order and delay of each symbol in a function that reaches before the span."""
        system = self.system
        lags = {lag.symbol: key for key, lag in self.lags.items()}
        histories = {history.name for history in system.histories}
        found = {}
        for symbol in sorted(inner.free_symbols - {self.time, *(each.symbol for each in system.parameters)}, key=str):
            name, order, delay = lags.get(symbol, (*split_jet(symbol), sp.S.Zero))
            if name not in system.variables:
                raise ProblemError(f"this integral reaches before the span, where {symbol} has no values.")
            if name not in histories:
                raise ProblemError(
                    f"this integral reaches before the span. Give a history, as in 'history: {name} = 1'."
                )
            found[symbol] = name, order, delay
        return found

    def _delayed(self, inner: sp.Expr, delay: sp.Expr, memory: Memory) -> sp.Expr:
        if delay == 0:
            return inner
        moved = {self.time: self.time - delay}
        for symbol, (name, order, own) in self._past_values(inner).items():
            label = sp.Symbol(f"{jet(name, order)}({self.time - own - delay})", real=True)
            lag = self.lags.setdefault((name, order, own + delay), Lag(label, name, order, own + delay, memory.place))
            moved[symbol] = lag.symbol
        return inner.xreplace(moved)

    def _over_history(self, memory: Memory, piece: Piece, modes: list[Mode]) -> list[sp.Expr]:
        """Return each mode's integral at the start of the span."""
        time = self.time
        start = sp.Rational(self.system.span[0])
        histories = {history.name: history.expression for history in self.system.histories}
        values = {
            symbol: partial_derivative(histories[name], time, order).xreplace({time: time - delay})
            for symbol, (name, order, delay) in self._past_values(piece.inner).items()
        }
        past = piece.inner.xreplace(values).xreplace({time: memory.upper.subs(time, start) - SINCE})
        length = (memory.upper - memory.lower).subs(time, start)
        factor, shape = past.as_independent(SINCE, as_Add=False)
        if past == 0:
            return [sp.S.Zero] * len(modes)
        integrands = [shape * mode.at(SINCE) for mode in modes]
        if length.is_number and sp.Tuple(*integrands).free_symbols <= {SINCE}:
            return [factor * value for value in _integrals(integrands, float(length))]
        if shape != 1:
            raise ProblemError(
                "where a kernel or a limit holds a fitted or varied constant, the history must be constant in time."
            )
        return [factor * mode.integral(length) for mode in modes]


def _integrals(integrands: list[sp.Expr], length: float) -> list[sp.Expr]:
    """Integrate functions of `SINCE` from zero to `length`, which may be infinite."""
    if length < np.inf:
        points = length * np.append(
            0.25 ** np.arange(3, _HISTORY_PANELS), np.arange(1, _HISTORY_PANELS) / _HISTORY_PANELS
        )
    else:
        points = 4.0 ** np.arange(-_HISTORY_PANELS // 2, _HISTORY_PANELS // 2)

    def values(since: float) -> np.ndarray:
        own = evaluate(integrands, {SINCE: since})
        # Far back, a kernel that has underflowed may meet a history that overflows.
        own = own if length < np.inf else np.nan_to_num(own, nan=0.0, posinf=np.inf, neginf=-np.inf)
        return np.append(own, np.abs(own).max())

    totals, error = quad_vec(values, 0, length, epsrel=_HISTORY_ERROR, norm="max", points=points, limit=2000)
    if not error <= 10 * _HISTORY_ERROR * totals[-1] < np.inf:
        raise ProblemError("the integral over the history does not converge.")
    return [sp.Float(total) for total in totals[:-1]]


def _orders_held(system: System) -> tuple[int, ...]:
    """Return each variable's highest derivative in the equations. A term in an output may hold one above the stated."""
    orders = dict(zip(system.variables, system.orders, strict=True))
    for equation in system.equations:
        for name, order in map(split_jet, equation.expression.free_symbols):
            if name in orders:
                orders[name] = max(orders[name], order)
    return tuple(orders.values())
