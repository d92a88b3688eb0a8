"""The rewrite pass for delays that depend on time or on the state.

The lagged time t - delay may pass the start of the span, either way, where the history and the solution need not meet.
So the history is written into the problem, behind a switch. That locates the passage and linearises it as for any
switch, and brings the history's own jumps and pulses to light. The lag's symbol then stands for the solution alone.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.compiler.passes.switches import smooth
from symode.compiler.runtime.evaluator import evaluate
from symode.errors import ProblemError
from symode.system.calculus import partial_derivative, split_jet
from symode.system.records import Lag, Statement, System, jet
from symode.system.traversal import map_expressions

# A delay of time alone is checked at this many times, and may be negative by this share of the span through rounding.
_CHECKED_TIMES = 1001
_ROUNDING = 1e-12


def varying_lags(system: System) -> list[Lag]:
    """List the lags whose delay is not constant. One whose delay holds another comes after it."""
    parameters = {parameter.symbol for parameter in system.parameters}
    return [lag for lag in system.lags if not lag.delay.free_symbols <= parameters]


def depends_on_state(lag: Lag, system: System) -> bool:
    """Tell whether a delay holds a variable, present or delayed."""
    known = {system.time, *(each.symbol for each in system.parameters), *(each.symbol for each in system.inputs)}
    return not lag.delay.free_symbols <= known


@lru_cache(maxsize=8)
def varying_delays(model: Model) -> dict[int, sp.Expr]:
    """Return each delay that varies, as a smooth expression of the columns, by the position of its lag."""
    lags = varying_lags(model.system)
    delays = smooth([Statement(lag.delay, lag.place) for lag in lags], model.switches)[0]
    return dict(zip(map(model.system.lags.index, lags), delays, strict=True))


def histories_behind_switches(system: System) -> System:
    """Write each lag of a varying delay as its history before the span, and as itself from then on."""
    lags = varying_lags(system)
    if not lags:
        return system
    histories = {history.name: history.expression for history in system.histories}
    start = sp.Rational(system.span[0])
    cases: dict[sp.Symbol, sp.Expr] = {}
    delays = {}
    for lag in lags:
        _check(lag, system)
        delays[lag] = lag.delay.xreplace(cases)
        earlier = system.time - delays[lag]
        history = partial_derivative(histories[lag.variable], system.time, lag.order).xreplace({system.time: earlier})
        before_span = sp.Lt(earlier, start, evaluate=False)
        cases[lag.symbol] = sp.Piecewise((history, before_span), (lag.symbol, True), evaluate=False)
    changed = map_expressions(system, lambda expression: expression.xreplace(cases))
    return replace(changed, lags=tuple(replace(lag, delay=delays.get(lag, lag.delay)) for lag in system.lags))


def _check(lag: Lag, system: System) -> None:
    """Refuse a delay that looks ahead, or whose jumps could not be followed."""
    orders = dict(zip(system.variables, system.orders, strict=True))
    for name, order in sorted(map(split_jet, lag.delay.free_symbols)):
        if order >= orders.get(name, order + 1):
            message = f"a delay cannot hold {jet(name, order)}, which is algebraic or a highest derivative."
            raise ProblemError(f"{message} State it as a definition, or give it a differential equation.", lag.place)

    if depends_on_state(lag, system):
        is_changed = any(jet(lag.variable, lag.order) in event.changes for event in system.events)
        if is_changed or lag.order >= orders[lag.variable]:
            raise ProblemError(
                f"a delay that depends on the state cannot act on {jet(lag.variable, lag.order)}, which may jump: "
                "it is algebraic, a highest derivative, or set by an event.",
                lag.place,
            )
    elif lag.delay.free_symbols == {system.time}:
        times = np.linspace(*system.span, _CHECKED_TIMES)
        ahead = times[evaluate([lag.delay], {system.time: times})[:, 0] < -_ROUNDING * np.abs(system.span).max()]
        if len(ahead):
            product = lag.symbol.name.replace("(", "*(", 1)
            message = f"{lag.symbol} lies in the future at {system.time} = {ahead[0]:.6g}, but a delay looks back."
            raise ProblemError(f"{message} To multiply: {product}", lag.place)
