"""The order of the columns, which are the arguments of every lowered function.

    states | highest | lags | parameters | time | inputs | modes
    `---- jets ----'        `------------- known --------------'
    `--------- differentiable ---------'

A jet is a variable or one of its time derivatives. The states are the jets below each variable's highest derivative,
variable by variable. For x'' and an algebraic z, the jets are x, x' | x'', z.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from symode.system.records import System, jet

Indices = NDArray[np.intp]


class Layout:
    """Where each symbol of a system lies among the columns.

    Attributes:
        symbols: The symbol of each column; `size` counts them, and `column` maps each back to its position.
        states, highest, lags, parameters, inputs, modes: Slices of the columns. `time` is a position.
        jets, known, differentiable: The wider slices of the diagram above.
        variable_of, order_of: (jets,) Each jet's variable, by position, and how often it is differentiated.
        values: (variables,) The column of each variable itself.
        rates: (states,) The column of each state's time derivative.
    """

    def __init__(self, system: System, orders: Sequence[int], modes: Sequence[sp.Symbol]) -> None:
        """Lay out `system`, where `orders` gives each variable's highest derivative after index reduction."""
        self.symbols: tuple[sp.Symbol, ...] = ()
        names = system.variables
        states = [(variable, order) for variable, highest in enumerate(orders) for order in range(highest)]
        highest = list(enumerate(orders))

        self.states = self._append(jet(names[variable], order) for variable, order in states)
        self.highest = self._append(jet(names[variable], order) for variable, order in highest)
        self.lags = self._append(lag.symbol for lag in system.lags)
        self.parameters = self._append(parameter.symbol for parameter in system.parameters)
        self.time: int = self._append([system.time]).start
        self.inputs = self._append(measured.symbol for measured in system.inputs)
        self.modes = self._append(modes)

        self.size = len(self.symbols)
        self.column: dict[sp.Symbol, int] = dict(zip(self.symbols, range(self.size), strict=True))
        self.jets = slice(0, self.highest.stop)
        self.known = slice(self.parameters.start, self.size)
        self.differentiable = slice(0, self.parameters.stop)

        self.variable_of: Indices = np.array([variable for variable, _ in states + highest], np.intp)
        self.order_of: Indices = np.array([order for _, order in states + highest], np.intp)
        self.values: Indices = np.array([self.jet_column(name) for name in names], np.intp)
        self.rates: Indices = np.array([self.jet_column(names[i], order + 1) for i, order in states], np.intp)

    def jet_column(self, variable: str, order: int = 0) -> int:
        """Return the column of a variable's derivative of the given order."""
        return self.column[jet(variable, order)]

    def _append(self, symbols: Iterable[sp.Symbol]) -> slice:
        """Add columns at the end, and return their slice."""
        start = len(self.symbols)
        self.symbols += tuple(symbols)
        return slice(start, len(self.symbols))
