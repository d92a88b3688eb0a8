"""One Gauss-Newton step along a chain, window after window: for its residuals, and for each sample of rounding."""

import numpy as np

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import PROBES, Scheme
from symode.training.collocation.solvers import row_weights, solve_dense
from symode.training.collocation.window import LargeWindow


class DenseResponses:
    """The step in each window, given that in its starting state. All windows are linearised in one batch."""

    def __init__(self, scheme: Scheme, fine: PiecewiseSolution, x: Array) -> None:
        count, n_rates, n_jets = len(x), scheme.n_rates, scheme.n_jets
        flat = x.reshape(-1, x.shape[2])
        table = scheme.lowered.equations.table(flat).reshape(*x.shape[:2], scheme.n_variables, -1)
        weights = row_weights(table[..., 1 : 1 + n_jets], x[..., :n_jets])
        table = table * weights
        rounding = scheme.rounding(flat).reshape(*table.shape[:3], -1) * weights
        by_rates, by_state, powers = scheme.templates
        scales = (to_numpy(fine.half_widths)[:, 0] ** scheme.exponents)[:, powers[:n_jets]]
        self.by_rates, self.by_state = by_rates[:, :n_jets], by_state[:, :n_jets] * scales[:, None, :, n_rates:]
        self.gains = (to_numpy(fine.half_widths)[:, 0] ** scheme.depth)[:, None, None]
        self.ends = np.concatenate([self.by_rates[-1] * scales[..., :n_rates], self.by_state[:, -1]], 2)

        # Windows differ only in powers of their length, so each node and equation takes one product for all of them.
        partials, jacobians = table[..., 1 : 1 + n_jets], np.empty((*table.shape[:3], n_rates))
        by_node = (1, 2, 0, 3)
        np.matmul((partials * self.gains).transpose(by_node), self.by_rates[:, None], jacobians.transpose(by_node))
        self.jacobians = jacobians.reshape(count, n_rates, n_rates)
        self.couplings = (partials @ self.by_state).reshape(count, n_rates, -1)
        self.forcing = np.concatenate([table[..., 0].reshape(count, -1, 1), rounding.reshape(count, n_rates, -1)], 2)
        self.steps, self.n_rates = np.empty((count, scheme.n_weights, 1 + PROBES)), n_rates

    def end(self, window: int, start: Array) -> Array:
        """The step in the jets at the window's end."""
        step, right = self.steps[window], self.forcing[window] - self.couplings[window].dot(start)
        step[: self.n_rates], step[self.n_rates :] = solve_dense(self.jacobians[window], right), start
        end: Array = self.ends[window].dot(step)
        return end

    def jets(self, starts: Array) -> Array:
        count, nodes, jets, states = self.by_state.shape
        own = (self.by_rates.reshape(nodes * jets, -1) @ self.steps[:, : self.n_rates]).reshape(count, nodes, jets, -1)
        carried = self.by_state.reshape(count, nodes * jets, states) @ starts
        return np.asarray(own * self.gains.swapaxes(2, 3) + carried.reshape(own.shape))


class LargeResponses:
    """The same for a large system, whose windows are linearised one at a time to bound the memory."""

    def __init__(self, scheme: Scheme, fine: PiecewiseSolution, x: Array) -> None:
        self.scheme, self.half_widths, self.x = scheme, to_numpy(fine.half_widths).ravel(), x
        self.found: list[Array] = []

    def end(self, window: int, start: Array) -> Array:
        scheme, x = self.scheme, self.x[window]
        solver = LargeWindow(scheme, np.zeros(scheme.n_states), self.half_widths[window], x[:, scheme.n_jets :])
        iterate, carried = solver.linearise(x), solver.curves(start.T, np.zeros((1 + PROBES, scheme.n_rates)))
        forcing = np.column_stack([iterate.residuals, scheme.rounding(x).reshape(-1, PROBES)])
        rates = iterate.solve(forcing - solver.block_jacobian.effect(iterate.entries, carried))
        jets = solver.curves(start.T, rates.T).transpose(1, 2, 0)
        self.found.append(jets)
        return np.asarray(jets[-1])

    def jets(self, starts: Array) -> Array:
        return np.stack(self.found)
