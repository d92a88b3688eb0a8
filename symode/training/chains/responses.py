"""One Gauss-Newton step along a chain, window after window: for its residuals, and for each sample of rounding."""

import numpy as np

from symode.problem.system import Array
from symode.training.chains.collocation import PROBES, Chain, Collocation, host
from symode.training.chains.solvers import solve_dense
from symode.training.chains.window import LargeWindow


class DenseResponses:
    """The step in each window, given that in its starting state. All windows are linearised in one batch."""

    def __init__(self, grid: Collocation, fine: Chain, x: Array) -> None:
        count, n_rates, n_jets = len(x), grid.n_rates, grid.n_jets
        flat = x.reshape(-1, x.shape[2])
        table = grid.lowered.equations.table(flat).reshape(*x.shape[:2], grid.n_variables, -1)
        by_rates, by_state, powers = grid.templates
        scales = (host(fine.halves)[:, 0] ** grid.exponents)[:, powers[:n_jets]]
        self.by_rates, self.by_state = by_rates[:, :n_jets], by_state[:, :n_jets] * scales[:, None, :, n_rates:]
        self.gains = (host(fine.halves)[:, 0] ** grid.depth)[:, None, None]
        self.ends = np.concatenate([self.by_rates[-1] * scales[..., :n_rates], self.by_state[:, -1]], 2)

        # Windows differ only in powers of their length, so each node and equation takes one product for all of them.
        partials, jacobians = table[..., 1 : 1 + n_jets], np.empty((*table.shape[:3], n_rates))
        by_node = (1, 2, 0, 3)
        np.matmul((partials * self.gains).transpose(by_node), self.by_rates[:, None], jacobians.transpose(by_node))
        self.jacobians = jacobians.reshape(count, n_rates, n_rates)
        self.couplings = (partials @ self.by_state).reshape(count, n_rates, -1)
        self.forcing = np.concatenate(
            [table[..., 0].reshape(count, -1, 1), grid.rounding(flat).reshape(count, n_rates, -1)], 2
        )
        self.steps, self.n_rates = np.empty((count, grid.n_weights, 1 + PROBES)), n_rates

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

    def __init__(self, grid: Collocation, fine: Chain, x: Array) -> None:
        self.grid, self.halves, self.x = grid, host(fine.halves).ravel(), x
        self.found: list[Array] = []

    def end(self, window: int, start: Array) -> Array:
        grid, x = self.grid, self.x[window]
        solver = LargeWindow(grid, np.zeros(grid.n_states), self.halves[window], x[:, grid.n_jets :])
        iterate, carried = solver.linearise(x), solver.curves(start.T, np.zeros((1 + PROBES, grid.n_rates)))
        forcing = np.column_stack([iterate.residuals, grid.rounding(x).reshape(-1, PROBES)])
        rates = iterate.solve(forcing - solver.coupling.effect(iterate.entries, carried))
        jets = solver.curves(start.T, rates.T).transpose(1, 2, 0)
        self.found.append(jets)
        return np.asarray(jets[-1])

    def jets(self, starts: Array) -> Array:
        return np.stack(self.found)
