"""Prepares for the start of a solution whose kernel is singular, where it goes as a power of the time."""

from dataclasses import replace

import sympy as sp

from symode.compiler.passes.editing import change_time
from symode.compiler.passes.memory.modes import SINCE, monomials
from symode.compiler.passes.memory.separation import Separator
from symode.errors import ProblemError
from symode.system.calculus import isolate, split_jet
from symode.system.records import Memory, System, present
from symode.system.times import number_text

# A limit is judged by the values this many decades from the start, which SymPy computes with up to the last digits.
_DECADES = (400, 800)
_DIGITS = 5000
# The shortest window, as a share of its time; and the tolerance, in multiples of the kernels' aim.
_FIRST_WINDOW = 1e-13
_AIMS_IN_TOLERANCE = 300
# The closed form is that of a line with this arbitrary slope, so that a plain solution leaves more than noise.
_RAMP = sp.Rational(-7391, 10000)


def started_at_zero(system: System) -> System:
    """Count the time from the start of the span, since doubles are dense enough for such a start only near zero."""
    time = system.time
    start, end = system.span
    now = present(time)

    def is_singular(memory: Memory) -> bool:
        calls = memory.integrand.atoms(sp.Pow, sp.log)
        return any(call.args[0] == now - time and not (call.is_Pow and call.exp.is_Integer) for call in calls)

    timed = system.events or system.lags or system.inputs or system.experiments
    if start == 0 or not system.has_fixed_span or not any(map(is_singular, system.memories)):
        return system
    if timed:
        for memory in system.memories:
            _refuse_unresolved_start(system, memory)
        return system
    # Messages name this time, so it reads as what it is.
    elapsed = sp.Symbol(f"{time} {'-' if start > 0 else '+'} {number_text(abs(start))}", real=True)
    offset = sp.Rational(start)
    moved = {time: elapsed + offset, now: present(elapsed) + offset}

    def moved_limit(limit: sp.Expr) -> sp.Expr:
        return sp.S.Zero if limit.is_number and float(limit) == start else limit.xreplace(moved) - offset

    memories = tuple(
        replace(
            memory,
            integrand=memory.integrand.xreplace(moved),
            lower=moved_limit(memory.lower),
            upper=moved_limit(memory.upper),
            present={own: symbol for own, symbol in memory.present.items() if own != now} | {present(elapsed): elapsed},
        )
        for memory in system.memories
    )
    changed = change_time(replace(system, memories=()), elapsed, (0.0, end - start), elapsed + offset, time - offset)
    return replace(changed, memories=memories)


def _refuse_unresolved_start(system: System, memory: Memory) -> None:
    """Refuse a start that the time axis cannot resolve, where the time cannot be counted from there either."""
    start, end = system.span
    since = present(system.time) - system.time
    guesses = {parameter.symbol: parameter.first_guess for parameter in system.parameters}
    order = max((split_jet(symbol)[1] for symbol in memory.integrand.free_symbols), default=0)
    for power in memory.integrand.atoms(sp.Pow):
        if power.base != since or not (exponent := power.exp.xreplace(guesses)).is_number or exponent >= 0:
            continue
        # The solution starts as this power of the time: a Caputo derivative's order, or else one above the kernel's.
        growth = float(order - 1 - exponent if order else 1 + exponent)
        if (_FIRST_WINDOW * abs(start) / (end - start)) ** growth > _AIMS_IN_TOLERANCE * system.kernels.aim:
            raise ProblemError(
                f"the solution starts too steeply to be resolved at {system.time} = {number_text(start)}. Beside "
                "events, delays or tables, count the time so that the span starts at 0.",
                memory.place,
            )


def without_first_value(system: System, memory: Memory) -> tuple[Memory, sp.Expr]:
    """Split a term of Abel's equation of the first kind into one that starts from zero, and a closed form.

    No sum of exponentials can give a solution that is not zero at the start, where the integral of anything is.
    """
    time = system.time
    unchanged = memory, sp.S.Zero
    equations = [each.expression for each in system.equations if each.expression.free_symbols <= {time, memory.symbol}]
    given = isolate(equations[0], memory.symbol) if len(equations) == 1 else None
    if given is None or memory.upper != time or not memory.lower.is_number or float(memory.lower) != system.span[0]:
        return unchanged
    products = Separator(memory, time, (), time + SINCE).products()
    terms = monomials(products[0].kernel) if len(products) == 1 and products[0].mixed == 1 else None
    # Under a Caputo derivative stands a slope, which may well be infinite at the start.
    if not terms or len(terms) > 1 or any(split_jet(symbol)[1] for symbol in memory.integrand.free_symbols):
        return unchanged
    (((decay, frequency, power), weight),) = terms.items()
    if decay != 0 or frequency != 0 or not (power.is_number and -1 < power < 0):
        return unchanged

    outer = products[0].outer * weight
    integral_of_one = outer.xreplace(memory.present) * (time - memory.lower) ** (power + 1) / (power + 1)
    near, nearer = (
        (given / integral_of_one).evalf(20, {time: memory.lower + sp.Rational(1, 10**decades)}, _DIGITS)
        for decades in _DECADES
    )
    if not (near.is_number and near.is_real and nearer.is_real) or abs(nearer) < abs(near) / 2:
        return unchanged
    if abs(nearer) > 1.5 * abs(near):
        raise ProblemError("the solution of this integral equation is infinite at the start of the span.")
    first = sp.Rational(float(nearer))
    ramp = _RAMP * (time - memory.lower) / sp.Rational(system.span[1] - system.span[0])
    integrand = outer * (present(time) - time) ** power * (products[0].inner - first * (1 + ramp))
    return replace(memory, integrand=integrand), first * integral_of_one * (1 + ramp / (power + 2))
