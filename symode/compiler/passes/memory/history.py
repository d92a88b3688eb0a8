"""What an integral takes from before the span: delayed values at its limits, and its value over the history."""

import numpy as np
import sympy as sp
from scipy.integrate import quad_vec

from symode.compiler.passes.memory.modes import SINCE, Mode
from symode.compiler.runtime.evaluator import evaluate
from symode.errors import Place, ProblemError
from symode.system.calculus import partial_derivative, split_jet
from symode.system.records import Array, Lag, Memory, System, jet

# A history is integrated to this relative error, from so many panels that shrink toward the present, and even ones.
_ERROR = 1e-13
_PANELS = 32
_MOST_PANELS = 2000
# An integrand without a lower limit must have died away this long ago.
_FAR_BACK = 1e50


class History:
    """The past of one system.

    Attributes:
        lags: The system's lags and the new ones, by variable, order and delay.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        self.lags = {(lag.variable, lag.order, lag.delay): lag for lag in system.lags}
        self._curves = {history.name: history.expression for history in system.histories}
        self._constants = {parameter.symbol for parameter in system.parameters}

    def delayed(self, function: sp.Expr, delay: sp.Expr, place: Place) -> sp.Expr:
        """Return a function of the solution as it was a constant delay ago."""
        if delay == 0:
            return function
        time = self.system.time
        moved = {time: time - delay}
        for symbol, (name, order, own) in self._arguments(function).items():
            label = sp.Symbol(f"{jet(name, order)}({time - own - delay})", real=True)
            lag = self.lags.setdefault((name, order, own + delay), Lag(label, name, order, own + delay, place))
            moved[symbol] = lag.symbol
        return function.xreplace(moved)

    def integrals(self, memory: Memory, function: sp.Expr, modes: list[Mode]) -> list[sp.Expr]:
        """Integrate the function against each mode, between the limits that the term has at the start of the span."""
        time = self.system.time
        start = sp.Rational(self.system.span[0])
        values = {
            symbol: partial_derivative(self._curves[name], time, order).xreplace({time: time - delay})
            for symbol, (name, order, delay) in self._arguments(function).items()
        }
        past = function.xreplace(values).xreplace({time: memory.upper.subs(time, start) - SINCE})
        if past == 0:
            return [sp.S.Zero] * len(modes)
        length = (memory.upper - memory.lower).subs(time, start)
        factor, shape = past.as_independent(SINCE, as_Add=False)
        integrands = [shape * mode.at(SINCE) for mode in modes]
        if length.is_number and sp.Tuple(*integrands).free_symbols <= {SINCE}:
            return [factor * sp.Float(value) for value in _quadrature(integrands, float(length))]
        if shape != 1:
            raise ProblemError(
                "where a kernel, a limit or a history holds a fitted or varied constant, the history of an integral "
                "must be constant in time."
            )
        return [factor * mode.integral(length) for mode in modes]

    def _arguments(self, function: sp.Expr) -> dict[sp.Symbol, tuple[str, int, sp.Expr]]:
        """Return the variable, the order and the delay of each symbol that a history has to give."""
        lags = {lag.symbol: key for key, lag in self.lags.items()}
        found = {}
        for symbol in sorted(function.free_symbols - self._constants - {self.system.time}, key=str):
            name, order, delay = lags.get(symbol, (*split_jet(symbol), sp.S.Zero))
            if name not in self.system.variables or not delay.free_symbols <= self._constants:
                raise ProblemError(f"this integral reaches before the span, where {symbol} cannot be had.")
            if name not in self._curves:
                raise ProblemError(
                    f"this integral reaches before the span. Give a history, as in 'history: {name} = 1'."
                )
            found[symbol] = name, order, delay
        return found


def _quadrature(integrands: list[sp.Expr], length: float) -> list[float]:
    """Integrate functions of `SINCE` from zero to `length`, which may be infinite."""
    is_endless = length == np.inf
    end = min(length, _FAR_BACK)
    graded = end * 0.25 ** np.arange(3, 4 * _PANELS if is_endless else _PANELS)
    points = np.append(graded, end * np.arange(1, _PANELS) / _PANELS)

    def values(since: float) -> Array:
        own = evaluate(integrands, {SINCE: since})
        if is_endless:
            # Far back, a kernel that has underflowed may meet a history that overflows.
            own = np.where(np.isnan(own), 0.0, own)
        # The last entry gives the others a scale, even where they cancel to zero.
        return np.append(own, np.abs(own).max())

    totals, error = quad_vec(values, 0, end, epsrel=_ERROR, norm="max", points=points, limit=_MOST_PANELS)
    if is_endless:
        error += end * values(end)[-1]
    if not error <= 10 * _ERROR * totals[-1] < np.inf:
        raise ProblemError("the integral over the history does not converge.")
    return [float(total) for total in totals[:-1]]
