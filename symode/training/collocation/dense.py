"""The dense kernel: the linear algebra of the windows of a small system, one alone or a batch.

An array may have a leading batch axis where `...` is written. A march trains one window at a time, a batch one window
of each of its members, and the error estimate linearises all windows of one solution. For one window each NumPy call
costs more than its arithmetic, so the kernel makes few.
"""

import numpy as np

from symode.system.records import Array
from symode.training.collocation.linear_systems import row_weights, solve_dense
from symode.training.collocation.scheme import Scheme


class DenseMaps:
    """The linear maps from the weights of windows, which are their rates and their starting states, to their jets.

    Attributes:
        by_rates: (nodes, jets, rates) The map from the rates, which all windows share.
        gains: (..., 1, jets) What each window multiplies that map by; None if all have one length.
        by_state: (..., nodes, jets, states) The map from the starting state.
    """

    def __init__(self, scheme: Scheme, half_widths: Array | float) -> None:
        """`half_widths` is dt/ds: one number for all windows, or (..., 1, 1)."""
        self.scheme = scheme
        unit_by_rates, unit_by_state, state_powers = scheme.templates
        factors = half_widths**scheme.exponents
        gains = factors.take(scheme.depth, -1)
        one_length = gains.ndim == 1
        self.by_rates = unit_by_rates * gains[:, None] if one_length else unit_by_rates
        self.gains = None if one_length else gains
        self.by_state = unit_by_state * factors.take(state_powers, -1)
        self._shape = scheme.n_nodes, scheme.n_jets
        self._flat_by_rates = self.by_rates.reshape(-1, scheme.n_rates)

    def from_state(self, states: Array) -> Array:
        """Return the jets (nodes, jets) of one window that starts at `states` (states,) with zero rates."""
        flat: Array = self.by_state.reshape(len(self._flat_by_rates), len(states)).dot(states)
        return flat.reshape(self._shape)

    def from_rates(self, rates: Array) -> Array:
        """Return the jets (..., nodes, jets) of curves that start at zero with these `rates` (..., rates)."""
        if self.gains is None:
            jets: Array = self._flat_by_rates.dot(rates)
            return jets.reshape(self._shape)
        jets = rates.reshape(-1, self.scheme.n_rates) @ self._flat_by_rates.T
        scaled: Array = jets.reshape(rates.shape[:-1] + self._shape) * self.gains
        return scaled

    def chain(self, partials: Array) -> Array:
        """Turn derivatives by the jets, ([batch,] nodes, equations, jets), into those by the rates."""
        if self.gains is not None:
            partials = partials * self.gains[..., None, :]
        if partials.ndim == 3:
            return partials @ self.by_rates
        # With the batch as the rows, each node and equation takes one product for all windows.
        batch_as_rows = (1, 2, 0, 3)
        products = np.empty((*partials.shape[:-1], self.scheme.n_rates))
        np.matmul(partials.transpose(batch_as_rows), self.by_rates[:, None], products.transpose(batch_as_rows))
        return products


class DenseLinearisation:
    """The equations at the nodes of windows, linearised. A window's rows are its nodes by its equations.

    Attributes:
        residuals: (..., rows) The values of the equations.
        weights: (..., rows) What each row of the Jacobians is multiplied by, or None.
        jacobians: (..., rows, rates) The weighted derivatives by the rates.
    """

    def __init__(self, maps: DenseMaps, x: Array, gap: Array | None, weighted: bool) -> None:
        """Linearise at `x` (..., nodes, columns). With a `gap`, the residuals are extrapolated to `x + gap`.

        Rows must be `weighted` where one variable could be lost in the rounding of others.
        """
        scheme = maps.scheme
        jets = scheme.n_jets
        rows = (*x.shape[:-2], scheme.n_rates)
        if x.ndim == 2:
            table = scheme.lowered.equations.table(x)
        else:
            table = scheme.lowered.equations.table(x.reshape(-1, x.shape[-1]))
            table = table.reshape(x.shape[:-1] + table.shape[1:])
        values = table[..., 0]
        partials = table[..., 1 : 1 + jets]
        if gap is not None:
            values = values + np.vecdot(partials, gap[..., None, :jets])
        self.residuals = values.reshape(rows)
        self._table = table

        self.weights = None
        if weighted:
            weights = row_weights(partials, x[..., :jets])
            partials = partials * weights
            self.weights = weights.reshape(rows)
        self._maps = maps
        self._partials = partials
        self.jacobians = maps.chain(partials).reshape(*rows, scheme.n_rates)

    def by_state(self) -> Array:
        """Return the weighted derivatives by the starting states, (..., rows, states)."""
        derivatives: Array = self._partials @ self._maps.by_state
        return derivatives.reshape(*self.residuals.shape, self._maps.scheme.n_states)

    def by_lags(self) -> Array:
        """Return the weighted derivatives by the lagged values, (..., nodes, equations, lags)."""
        partials: Array = self._table[..., 1:][..., self._maps.scheme.model.layout.lags]
        return partials if self.weights is None else partials * self.weights.reshape(*partials.shape[:-1], 1)

    def solve(self, residuals: Array) -> Array:
        """Return the change in one window's rates (rates,) that would cause `residuals`; NaN if it is singular."""
        return solve_dense(self.jacobians, residuals if self.weights is None else residuals * self.weights)
