"""Adds the hidden variables of memory terms.

A state is the integral of one mode of the time since, times one function of the past. By Leibniz's rule, its rate is a
sum of such states, and of that function at the limits that move.
"""

from dataclasses import replace

import sympy as sp

from symode.compiler.passes import editing
from symode.compiler.passes.memory.expansion import Expander, Inseparable, Piece, Reach
from symode.compiler.passes.memory.history import History
from symode.compiler.passes.memory.modes import SINCE, closure
from symode.compiler.passes.memory.separation import jumps_in
from symode.compiler.passes.memory.singular_start import without_first_value
from symode.errors import Place, ProblemError
from symode.system.calculus import split_jet
from symode.system.records import Memory, Statement, System, jet, present
from symode.system.times import number_text, snap, span_text
from symode.system.traversal import map_expressions

MOST_STATES = 2000


class StateBuilder:
    """Rewrites one system."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.time = system.time
        self.expander = Expander(system)
        self.history = History(system)
        self.equations: dict[str, Statement] = {}
        self.conditions: list[tuple[float, sp.Expr, Place]] = []
        self.pools: list[tuple[str, ...]] = []

    def rewritten(self) -> System:
        """Return the system with hidden variables in place of its memory terms."""
        system = self.system
        expansions: dict[sp.Symbol, sp.Expr] = {}
        # A term that another one holds comes before it.
        for memory in system.memories:
            try:
                self._refuse_combinations(memory)
                rest, known = without_first_value(system, memory)
                expansions[memory.symbol] = known + self._expanded(rest).xreplace(expansions)
            except ProblemError as error:
                raise ProblemError(error.message, error.place or memory.place) from None

        equations = list(self.equations.values())
        changed = editing.add_variables(replace(system, memories=()), dict.fromkeys(self.equations, 1), equations)
        changed = map_expressions(changed, lambda expression: expression.xreplace(expansions))
        changed = editing.with_single_jet_samples(changed)
        conditions = [editing.condition_at(changed, *entry) for entry in self.conditions]
        return replace(
            editing.add_conditions(changed, *conditions),
            orders=_orders_held(changed),
            lags=tuple(self.history.lags.values()),
            memories=tuple(replace(memory, expansion=expansions[memory.symbol]) for memory in system.memories),
            kernels=self.expander.kernels,
            unexpanded=tuple(equation.expression for equation in system.equations),
            pools=(*system.pools, *self.pools),
            unknowns=self.expander.unknowns,
            short_forms=self._short_forms(expansions),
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
            return self._sum(memory, Reach(time - SINCE, sp.Float(end - start)), end, empty=True)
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
            return self._sum(memory, Reach(now, memory.upper - lower, sliding=True), start, empty=False)
        if not lower.is_number:
            raise ProblemError("a limit of an integral that does not move must be a known constant.")
        if lower.is_finite and float(snap(float(lower), self.system.span)) == start and delay == 0:
            return self._sum(memory, Reach(now, sp.Float(end - start)), start, empty=True)
        if lower > start and delay == 0:
            return self._sum(memory, Reach(None, sp.Float(end - start)), float(lower), empty=True)
        if lower > start:
            raise ProblemError("an integral up to an earlier time must begin no later than the span.")
        return self._sum(memory, Reach(now, end - delay - lower), start, empty=False)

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

    def _refuse_first_kind(self, memory: Memory) -> None:
        """Refuse a variable that only integrals between fixed limits hold."""
        system = self.system
        elsewhere = [equation.expression for equation in system.equations] + list(memory.present.values())
        elsewhere += [other.integrand for other in system.memories if sp.Tuple(other.lower, other.upper).has(self.time)]
        held = {split_jet(symbol)[0] for symbol in sp.Tuple(*elsewhere).free_symbols}
        for name, _ in sorted(map(split_jet, memory.integrand.free_symbols)):
            if name in system.variables and name not in held:
                raise ProblemError(
                    f"{name} stands only inside integrals between fixed limits. Such a Fredholm equation of the first "
                    f"kind is ill-posed: add a small multiple of {name} outside, to regularise it."
                )

    def _totals(self, memory: Memory, lower: float, upper: float) -> sp.Expr:
        """Give each piece a running integral, and a constant that is its total."""
        self._refuse_first_kind(memory)
        first = len(self.equations)
        terms = []
        for piece in self.expander.pieces(memory, Reach(None, sp.Float(upper - lower))):
            running, total = self._new_states(2)
            self._add_equation(running, [-piece.inner], memory)
            self._add_equation(total, [], memory)
            self.conditions += [(lower, running, memory.place), (upper, running - total, memory.place)]
            terms.append(piece.outer.xreplace(memory.present) * total)
        self.pools.append(tuple(self.equations)[first:])
        return sp.Add(*terms)

    def _sum(self, memory: Memory, reach: Reach, origin: float, empty: bool) -> sp.Expr:
        """Add the states of every piece. At the time `origin`, the integral is `empty` or else over the history."""
        terms = []
        lone: list[str] = []
        for piece in self.expander.pieces(memory, reach):
            term, names = self._convolution(memory, reach, piece, origin, empty)
            terms.append(term)
            if len(names) > 1:
                self.pools.append(names)
            else:
                lone += names
        # Many pieces of one state each come from interpolation.
        if len(lone) > 2:
            self.pools.append(tuple(lone))
        return sp.Add(*terms)

    def _convolution(
        self, memory: Memory, reach: Reach, piece: Piece, origin: float, empty: bool
    ) -> tuple[sp.Expr, tuple[str, ...]]:
        """Add a state for each mode of a piece. Return the piece as an expression of them, and their names."""
        kernel = piece.kernel
        modes = closure(kernel.weights)
        states = dict(zip(modes, self._new_states(len(modes)), strict=True))
        scales = {mode: sp.Float(kernel.scales.get(mode.decay, 1.0)) for mode in modes}
        looks_back = memory.upper.has(self.time)
        if not looks_back and kernel.is_singular:
            raise ProblemError("a kernel that is singular can only be integrated over the past, up to the present.")
        entering = (
            self.history.delayed(piece.inner, self.time - memory.upper, memory.place) if looks_back else piece.inner
        )
        starts = [sp.S.Zero] * len(modes) if empty else self.history.integrals(memory, piece.inner, modes)

        for (mode, state), start in zip(states.items(), starts, strict=True):
            terms = [weight * states[other] for other, weight in mode.derivative().items()]
            if not (mode.power or mode.sine):
                terms.append(scales[mode] * entering)
            if reach.sliding:
                leaving = self.history.delayed(piece.inner, self.time - memory.lower, memory.place)
                terms.append(-scales[mode] * mode.at(reach.length) * leaving)
            self._add_equation(state, [-term for term in terms] if looks_back else terms, memory)
            self.conditions.append((origin, state - scales[mode] * start if start != 0 else state, memory.place))

        outer = piece.outer.xreplace(memory.present)
        total = sp.Add(*(weight / scales[mode] * states[mode] for mode, weight in kernel.weights.items()))
        return outer * total + outer * kernel.impulse * entering, tuple(state.name for state in states.values())

    def _new_states(self, count: int) -> list[sp.Symbol]:
        """Name the next states, each of which must then get its equation."""
        first = len(self.equations) + 1
        if first + count > MOST_STATES:
            raise ProblemError(f"the integral terms are past the limit of {MOST_STATES:,} hidden variables.")
        # The brackets keep the names apart from any that a user can write.
        return [jet(f"[memory {number}]") for number in range(first, first + count)]

    def _add_equation(self, state: sp.Symbol, terms: list[sp.Expr], memory: Memory) -> None:
        """State that the rate of a state and these terms add up to zero."""
        self.equations[state.name] = Statement(sp.Add(jet(state.name, 1), *terms), memory.place)

    def _short_forms(self, expansions: dict[sp.Symbol, sp.Expr]) -> dict[Place, str]:
        """Let a description of the problem show the terms as they were stated."""
        system = self.system
        forms = {memory.place: f"(those of the hidden variables for {memory.symbol})" for memory in system.memories}
        for equation in system.equations:
            if equation.expression.has(*expansions):
                forms[equation.place] = f"{equation.expression} = 0"
        for output in system.outputs:
            if output.expression.has(*expansions):
                forms[output.place] = f"{output.name} = {output.expression}"
        return {place: form.replace("**", "^") for place, form in forms.items()} | dict(system.short_forms)


def _orders_held(system: System) -> tuple[int, ...]:
    """Return each variable's highest derivative in the equations. A term in an output may hold one above the stated."""
    orders = dict(zip(system.variables, system.orders, strict=True))
    for equation in system.equations:
        for name, order in map(split_jet, equation.expression.free_symbols):
            if name in orders:
                orders[name] = max(orders[name], order)
    return tuple(orders.values())
