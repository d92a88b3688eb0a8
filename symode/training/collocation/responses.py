"""One Newton step for a whole piecewise solution, solved window after window, as the error estimate needs it.

The step has 1 + PROBES right sides, on the last axis: the residuals, and each sample of the rounding error. A caller
asks for each window's `end` in turn, and then for the `jets` of all.
"""

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy
from symode.training.collocation.dense import DenseLinearisation, DenseMaps
from symode.training.collocation.linear_systems import solve_dense
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import PROBES, Scheme
from symode.training.collocation.window import LargeWindow


class DenseResponses:
    """The step of a small system, whose windows are linearised in one batch."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, x: Array) -> None:
        """Linearise at the columns `x` (windows, nodes, columns)."""
        self.scheme = scheme
        self.maps = DenseMaps(scheme, to_numpy(piecewise.half_widths))
        self.linearisation = linearisation = DenseLinearisation(self.maps, x, None, weighted=True)
        assert linearisation.weights is not None
        self.jacobians = linearisation.jacobians
        self.by_state = linearisation.by_state()

        rounding = scheme.rounding(x.reshape(-1, x.shape[2])).reshape(len(x), scheme.n_rates, PROBES)
        self.forcing = np.concatenate([linearisation.residuals[..., None], rounding], 2)
        self.forcing *= linearisation.weights[..., None]
        # (windows, jets, weights): the map from a window's rates and starting state to the jets at its end.
        assert self.maps.gains is not None
        end_by_rates = self.maps.by_rates[-1] * self.maps.gains[:, 0, :, None]
        self.to_end = np.concatenate([end_by_rates, self.maps.by_state[:, -1]], 2)
        self.steps = np.empty((len(x), scheme.n_weights, 1 + PROBES))

    def end(self, window: int, start: Array) -> Array:
        """Return the step (jets, sides) at a window's end, given the step (states, sides) at its start."""
        step = self.steps[window]
        right_sides = self.forcing[window] - self.by_state[window].dot(start)
        step[: self.scheme.n_rates] = solve_dense(self.jacobians[window], right_sides)
        step[self.scheme.n_rates :] = start
        end: Array = self.to_end[window].dot(step)
        return end

    def jets(self, starts: Array) -> Array:
        """Return the step (windows, nodes, jets, sides), given those (windows, states, sides) at the starts."""
        windows, nodes, jets, states = self.maps.by_state.shape
        by_side = self.steps[:, : self.scheme.n_rates].transpose(2, 0, 1)
        from_rates = self.maps.from_rates(by_side).transpose(1, 2, 3, 0)
        from_starts = self.maps.by_state.reshape(windows, nodes * jets, states) @ starts
        return np.asarray(from_starts.reshape(from_rates.shape) + from_rates)


class DelayResponses(DenseResponses):
    """The step of a small system with constant delays, in which earlier windows' steps force the later ones.

    Attributes:
        all_steps: (earlier windows + windows, weights, sides) The step in the weights.
    """

    def __init__(
        self, scheme: Scheme, piecewise: PiecewiseSolution, x: Array, sources: Indices, rows: Array, earlier: Array
    ) -> None:
        """`earlier` (windows, weights, sides) is the step in the windows before `piecewise`.

        `sources` and `rows` are the `Sampler.lag_rows` of the nodes, and count the windows from the first of those.
        """
        super().__init__(scheme, piecewise, x)
        count, nodes, _ = x.shape
        self.all_steps = np.concatenate([earlier, np.zeros_like(self.steps)])
        self.steps = self.all_steps[len(earlier) :]
        self.sources = sources.reshape(count, nodes, -1)
        self.rows = rows.reshape(count, nodes, -1, 1, scheme.n_weights)
        self.by_lags = self.linearisation.by_lags()

        # Where a window looks back into itself, the lags belong to its own Jacobian.
        is_own = self.sources == len(earlier) + np.arange(count)[:, None, None]
        chosen = np.flatnonzero(is_own.any((1, 2)))
        own = self.by_lags[chosen] @ (self.rows[chosen, :, :, 0] * is_own[chosen, ..., None])
        own = own.reshape(len(chosen), scheme.n_rates, scheme.n_weights)
        self.jacobians[chosen] += own[..., : scheme.n_rates]
        self.by_state[chosen] += own[..., scheme.n_rates :]

    def end(self, window: int, start: Array) -> Array:
        """Return the step (jets + lags, sides) at a window's end, given the step (states, sides) at its start."""
        # The window's own step is still zero.
        lags = (self.rows[window] @ self.all_steps.take(self.sources[window], 0))[:, :, 0]
        self.forcing[window] -= (self.by_lags[window] @ lags).reshape(self.scheme.n_rates, -1)
        jets = super().end(window, start)
        last_lags = self.rows[window, -1] @ self.all_steps.take(self.sources[window, -1], 0)
        return np.concatenate([jets, last_lags[:, 0]])


class LargeResponses:
    """The step of a large system, whose windows are factorised one at a time to bound the memory."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, x: Array) -> None:
        self.scheme = scheme
        self.half_widths = to_numpy(piecewise.half_widths).ravel()
        self.x = x
        points = x.reshape(-1, x.shape[2])
        values, entries = scheme.lowered.equations.linearise_sparse(points)
        self.values = values.reshape(len(x), scheme.n_nodes, -1)
        self.entries = entries.reshape(len(x), scheme.n_nodes, -1)
        rounding = scheme.rounding(points).reshape(len(x), scheme.n_rates, PROBES)
        self.forcing = np.concatenate([values.reshape(len(x), -1, 1), rounding], 2)
        self.steps: list[Array] = []

    def end(self, window: int, start: Array) -> Array:
        """Return the step (jets, sides) at a window's end, given the step (states, sides) at its start."""
        scheme = self.scheme
        x = self.x[window]
        equations = LargeWindow(scheme, np.zeros(scheme.n_states), self.half_widths[window], x[:, scheme.n_jets :])
        iterate = equations.iterate(x, None, self.values[window], self.entries[window])
        from_start = equations.integrate(start.T, np.zeros((1 + PROBES, scheme.n_rates)))
        rates = iterate.solve(self.forcing[window] - equations.block_jacobian.times(iterate.entries, from_start))
        self.steps.append(equations.integrate(start.T, rates.T).transpose(1, 2, 0))
        return np.asarray(self.steps[-1][-1])

    def jets(self, starts: Array) -> Array:
        """Return the step (windows, nodes, jets, sides)."""
        return np.stack(self.steps)
