"""A piecewise solution at any points: its columns there, and residual blocks with their sparse Jacobians.

The *unknowns* are every window's weights, followed by the system's parameters. A *design* matrix holds the derivatives
of columns at the points by the unknowns.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from symode.compiler.codegen.blocks import Block
from symode.compiler.runtime.columns import known_columns, lag_histories, of_parameters
from symode.compiler.runtime.evaluator import evaluate
from symode.system.calculus import partial_derivative
from symode.system.records import Array
from symode.training.arrays import Indices, Mask, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme

# A lagged time is looked up this far toward the middle of its point's window, so that it falls on that side of a jump.
_SIDE = 1e-9
# From an edge it is looked up later by this share of the largest time, which is more than their rounding.
_EDGE_SIDE = 1e-14
# The step in s of the central difference for the rate of a highest derivative.
_RATE_STEP = 1e-5
# The neurons are evaluated at this many points at once, so that intermediate results stay in the processor's cache.
_BATCH = 1024


class Rows(NamedTuple):
    """Residuals, flattened, and a function that assembles their Jacobian by the unknowns."""

    values: Array
    jacobian: Callable[[], sparse.csr_array]


def stack(blocks: list[Rows]) -> Rows:
    """Put blocks of rows one below the other."""
    if len(blocks) == 1:
        return blocks[0]
    values = np.concatenate([block.values for block in blocks])
    return Rows(values, lambda: sparse.vstack([block.jacobian() for block in blocks], "csr"))


class _LaggedPoints(NamedTuple):
    """Where one lag looks back to, from each point."""

    # At the start of the span, for the points that reach into the history.
    sampler: "Sampler"
    jet: int
    times: Array


class Sampler:
    """Fixed points of a mesh: each has one of the `windows`, or all have the same, and a position s in it."""

    def __init__(self, scheme: Scheme, edges: Array, windows: Indices | int, positions: Array) -> None:
        self.scheme = scheme
        self.edges = edges
        self.positions = positions
        # What to index the windows' arrays with. One number is several times faster than its repetitions.
        self._own = windows
        self.windows = np.array([windows]).repeat(len(positions)) if isinstance(windows, int) else windows
        self.times = scheme.times(edges[windows], edges[windows + 1], positions)
        self._n_weights = (len(edges) - 1) * scheme.n_weights
        self._n_parameters = scheme.model.layout.time - scheme.model.layout.parameters.start
        # The shape of `jet_design`: (points * jets, weights + parameters).
        self.shape = (len(positions) * scheme.n_jets, self._n_weights + self._n_parameters)
        # The delays that were last asked for, and where they look back to.
        self._lagged: tuple[list[float], dict[int, _LaggedPoints]] = [], {}

    @classmethod
    def at(cls, scheme: Scheme, edges: Array, times: Array, sides: Array | float = 0.0) -> Self:
        """Place points at `times` on increasing edges. Each takes the window that holds its time plus its side."""
        windows = np.searchsorted(edges[1:-1], times + sides, "right")
        if len(windows) and not np.count_nonzero(windows != windows[0]):
            window = int(windows[0])
            start, end = edges[window : window + 2].tolist()
            return cls(scheme, edges, window, 2 * (times - start) / (end - start or 1) - 1)
        lengths = edges[windows + 1] - edges[windows]
        return cls(scheme, edges, windows, 2 * (times - edges[windows]) / np.where(lengths, lengths, 1) - 1)

    @classmethod
    def nodes(cls, scheme: Scheme, edges: Array, first: int = 0) -> Self:
        """Place points at the collocation nodes of the windows from `first` on."""
        windows = np.arange(first, len(edges) - 1)
        integrals, rates = to_numpy(scheme.basis.integral), np.eye(scheme.n_nodes)
        if len(windows) == 1:
            sampler = cls(scheme, edges, first, scheme.basis.nodes)
        else:
            sampler = cls(scheme, edges, windows.repeat(scheme.n_nodes), np.tile(scheme.basis.nodes, len(windows)))
            integrals, rates = np.tile(integrals, (len(windows), 1)), np.tile(rates, (len(windows), 1))
        sampler._matrices = torch.from_numpy(integrals), torch.from_numpy(rates)
        return sampler

    def within(self, piecewise: PiecewiseSolution) -> Self:
        """Let the design matrices take the windows' widths from a curve, whose edges may be too close to give them."""
        self._half_widths = to_numpy(piecewise.half_widths).ravel()
        return self

    @cached_property
    def _half_widths(self) -> Array:
        return np.diff(self.edges) / 2

    @property
    def sides(self) -> Array:
        """A tiny step in time (points,) toward the middle of each point's window."""
        return np.asarray(self.positions * (_SIDE * (self.edges[self._own] - self.edges[self._own + 1])))

    def jets(self, piecewise: PiecewiseSolution) -> Tensor:
        """Interpolate the jets, (points, jets)."""
        return torch.from_numpy(self._jets(piecewise))

    def _jets(self, piecewise: PiecewiseSolution) -> Array:
        integrals, rates = self._matrices
        states, jets, half_widths = piecewise.arrays()
        own = self._own
        if isinstance(own, int):
            return self.scheme.interpolate(states[own], jets[own], half_widths[own], integrals, rates)
        alone = self.scheme.interpolate(states[own], jets[own], half_widths[own], integrals[:, None], rates[:, None])
        return alone[:, 0]

    def columns(self, piecewise: PiecewiseSolution, parameters: Array) -> Tensor:
        """Evaluate the arguments of the model's blocks, (points, columns)."""
        modes = 0.0 if piecewise.modes is None else piecewise.modes[self._own]
        known = self.scheme.known(self.times, parameters, modes)
        x = torch.from_numpy(np.concatenate([self._jets(piecewise), *self._lags(piecewise, parameters), known], 1))
        self._set_varying_lags(piecewise, x)
        if self.scheme.model.switches and piecewise.modes is None:
            settle_modes(self.scheme, x)
            if self._set_varying_lags(piecewise, x):
                settle_modes(self.scheme, x)
        return x

    def rows(self, block: Block, piecewise: PiecewiseSolution, parameters: Array, gains: Array | None = None) -> Rows:
        """Evaluate a block, point by point. `gains` (columns,) multiply the columns first."""
        x = to_numpy(self.columns(piecewise, parameters))
        values, entries = block.linearise_sparse(x if gains is None else x * gains)
        if gains is not None:
            entries = entries * gains[block.pattern[1]]

        def jacobian() -> sparse.csr_array:
            return self.partials(block.pattern, entries, block.count) @ self.design(piecewise, parameters)

        return Rows(values.ravel(), jacobian)

    def partials(self, pattern: Indices, entries: Array, count: int) -> sparse.csr_array:
        """Arrange the partial derivatives of `count` expressions as the matrix that turns `design` into their Jacobian.

        `pattern` (2, entries) is ordered by expression, and `entries` is (points, entries), as a `Block` gives them.
        """
        n_points = len(self.windows)
        n_jets = self.scheme.n_jets
        points = np.arange(n_points)[:, None]
        expressions, columns = pattern
        # The rows of `design` hold the jets point by point, and the other columns one after another.
        design_rows = np.where(columns < n_jets, points * n_jets + columns, columns * n_points + points)
        row_starts = points * len(expressions) + np.searchsorted(expressions, np.arange(count))
        shape = n_points * count, n_points * self.scheme.model.layout.differentiable.stop
        return sparse.csr_array((entries.ravel(), design_rows.ravel(), np.append(row_starts, entries.size)), shape)

    @cached_property
    def jet_design(self) -> sparse.csr_array:
        """The design matrix of the jets, (points * jets, unknowns)."""
        return self.design_of(np.ones((len(self.windows), self.scheme.n_jets), dtype=bool))

    def design_of(self, wanted: Mask) -> sparse.csr_array:
        """Return the rows of `jet_design` that are `wanted` (points, jets)."""
        scheme = self.scheme
        pattern = scheme.jet_pattern
        half_widths = self._half_widths[self.windows, None]
        responses = to_numpy(scheme.unit_responses(*self._matrices))[:, pattern.responses]
        entries = responses * (half_widths ** np.arange(pattern.powers.max() + 1))[:, pattern.powers]
        unknowns = self.windows[:, None] * scheme.n_weights + pattern.weights
        kept = wanted[:, pattern.jets]
        row_ends = np.broadcast_to(np.bincount(pattern.jets), wanted.shape)[wanted].cumsum()
        shape = len(row_ends), self.shape[1]
        design = sparse.csr_array((entries[kept], unknowns[kept], np.append(0, row_ends)), shape)
        design.eliminate_zeros()
        return design

    def design(self, piecewise: PiecewiseSolution, parameters: Array) -> sparse.csr_array:
        """Return the whole design matrix: `jet_design`, then a row at each point for each lag and each parameter."""
        system = self.scheme.model.system
        if not system.lags:
            return self._design_without_lags
        lags = [sparse.csr_array((len(self.windows), self.shape[1]))] * len(system.lags)
        constant = self._lagged_points(parameters)
        for position, lagged in constant.items():
            within_span = sparse.diags_array(1.0 * (lagged.times >= system.span[0]), format="csr")
            lags[position] = within_span @ lagged.sampler.jet_design[lagged.jet :: self.scheme.n_jets]

        expressions = [part for i in constant for part in (system.lags[i].delay, lag_histories(system)[i])]
        for index, unknown in enumerate(system.unknowns + system.varied):
            if any(expression.has(unknown.symbol) for expression in expressions):
                for position, slopes in self._lag_slopes(piecewise, parameters, index).items():
                    lags[position] = lags[position] + self._by_parameter(index, slopes)
        if len(constant) < len(lags):
            self._design_varying_lags(piecewise, parameters, lags)
        return self._design_with(lags)

    def lag_rows(self, parameters: Array) -> tuple[Indices, Array]:
        """Return the rows of `design` for lags of constant delays, each of which lies within one window's weights.

        The result is those windows (points, lags), and the rows (points, lags, weights), which are zero in the history.
        """
        scheme = self.scheme
        pattern = scheme.jet_pattern
        lagged_points = self._lagged_points(parameters).values()
        rows = np.zeros((len(self.windows), len(lagged_points), scheme.n_weights))
        for position, (sampler, jet, times) in enumerate(lagged_points):
            own = pattern.jets == jet
            half_widths = self._half_widths[sampler.windows, None]
            responses = to_numpy(scheme.unit_responses(*sampler._matrices))[:, pattern.responses[own]]
            gains = half_widths**scheme.exponents * (times >= scheme.model.system.span[0])[:, None]
            rows[:, position, pattern.weights[own]] = responses * gains[:, pattern.powers[own]]
        return np.stack([lagged.sampler.windows for lagged in lagged_points], 1), rows

    def _varying_points(self, x: Tensor, position: int) -> _LaggedPoints:
        """Find where one lag whose delay varies looks back to, from the columns `x`. Its `times` are not clipped."""
        layout = self.scheme.model.layout
        lag = self.scheme.model.system.lags[position]
        beside = x.clone()
        beside[:, layout.time] += torch.from_numpy(self.sides)
        delays, delays_beside = to_numpy(self.scheme.lowered.delays(torch.cat([x, beside]))[:, position]).reshape(2, -1)
        earlier = self.times - delays
        clipped = np.clip(np.nan_to_num(earlier), self.edges[0], self.times)
        sides = np.nan_to_num(self.sides - (delays_beside - delays))
        sampler = Sampler.at(self.scheme, self.edges, clipped, sides)
        return _LaggedPoints(sampler, layout.jet_column(lag.variable, lag.order), earlier)

    def _set_varying_lags(self, piecewise: PiecewiseSolution, x: Tensor) -> bool:
        """Fill in the columns of the lags whose delays vary, the inner ones first. Returns whether there are any."""
        for position in self.scheme.lowered.varying_delays:
            lagged = self._varying_points(x, position)
            x[:, self.scheme.model.layout.lags.start + position] = lagged.sampler.jets(piecewise)[:, lagged.jet]
        return bool(self.scheme.lowered.varying_delays)

    def _design_varying_lags(
        self, piecewise: PiecewiseSolution, parameters: Array, lags: list[sparse.csr_array]
    ) -> None:
        """Fill in their rows among `lags`. Each moves with the curve, and with the time that it looks at."""
        x = self.columns(piecewise, parameters)
        for position, block in self.scheme.lowered.delay_blocks.items():
            lagged = self._varying_points(x, position)
            rows = lagged.sampler.jet_design[lagged.jet :: self.scheme.n_jets]
            if block.pattern.size:
                inside = (lagged.times > self.edges[0]) & (lagged.times < self.times)
                rates = lagged.sampler._rate_of(piecewise, lagged.jet)[:, None]
                entries = np.where(inside[:, None], -rates * block.linearise_sparse(to_numpy(x))[1], 0.0)
                rows = rows + self.partials(block.pattern, entries, 1) @ self._design_with(lags)
            lags[position] = rows

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor]:
        if len(self.positions) <= _BATCH:
            return self.scheme.basis.matrices(self.positions)
        batches = np.array_split(self.positions, 1 + len(self.positions) // _BATCH)
        integrals, rates = zip(*map(self.scheme.basis.matrices, batches), strict=True)
        return torch.cat(integrals), torch.cat(rates)

    def _lagged_points(self, parameters: Array) -> dict[int, _LaggedPoints]:
        """Find where each lag of a constant delay looks back to, by its position."""
        model = self.scheme.model
        lags = {i: lag for i, lag in enumerate(model.system.lags) if i not in self.scheme.lowered.varying_delays}
        delays = of_parameters(model.system, [lag.delay for lag in lags.values()], parameters)
        if delays != self._lagged[0]:
            sides = self.sides
            points = {
                position: _LaggedPoints(
                    Sampler.at(self.scheme, self.edges, np.maximum(self.times - delay, self.edges[0]), sides),
                    model.layout.jet_column(lag.variable, lag.order),
                    self.times - delay + sides,
                )
                for (position, lag), delay in zip(lags.items(), delays, strict=True)
            }
            self._lagged = delays, points
        return self._lagged[1]

    def _lags(self, piecewise: PiecewiseSolution, parameters: Array) -> list[Array]:
        """Evaluate each lag's column, (points, 1), from the solution or its history; zero where the delay varies."""
        system = self.scheme.model.system
        if not system.lags:
            return []
        columns = [np.zeros((len(self.windows), 1))] * len(system.lags)
        for position, lagged in self._lagged_points(parameters).items():
            column = lagged.sampler._jets(piecewise)[:, lagged.jet, None]
            in_history = lagged.times < system.span[0]
            if np.count_nonzero(in_history):
                history = lag_histories(system)[position]
                times = torch.as_tensor(lagged.times - self.sides)
                before = evaluate([history], known_columns(system, times, parameters))
                column = np.where(in_history[:, None], to_numpy(before), column)
            columns[position] = column
        return columns

    def _lag_slopes(self, piecewise: PiecewiseSolution, parameters: Array, index: int) -> dict[int, Array]:
        """Differentiate each constant lag by one parameter. A point keeps to its own side of any jump."""
        system = self.scheme.model.system
        symbol = system.parameters[index].symbol
        slopes = {}
        for position, lagged in self._lagged_points(parameters).items():
            history = lag_histories(system)[position]
            partials = [
                partial_derivative(system.lags[position].delay, symbol),
                partial_derivative(history, symbol),
                partial_derivative(history, system.time),
            ]
            known = known_columns(system, torch.as_tensor(lagged.times), parameters)
            of_delay, of_history, history_rate = to_numpy(evaluate(partials, known)).T
            within_span = -of_delay * lagged.sampler._rate_of(piecewise, lagged.jet)
            before_span = of_history - of_delay * history_rate
            slopes[position] = np.where(lagged.times < system.span[0], before_span, within_span)
        return slopes

    def _rate_of(self, piecewise: PiecewiseSolution, jet: int) -> Array:
        """Differentiate one jet in time, (points,). A highest derivative takes a difference within each window."""
        if jet < self.scheme.n_states:
            return to_numpy(self.jets(piecewise))[:, self.scheme.successor[jet]]
        ahead, behind = (
            to_numpy(Sampler(self.scheme, self.edges, self.windows, self.positions + step).jets(piecewise))[:, jet]
            for step in (_RATE_STEP, -_RATE_STEP)
        )
        elapsed = _RATE_STEP * np.diff(self.edges)[self.windows]
        return np.asarray((ahead - behind) / np.where(elapsed, elapsed, np.inf))

    def _by_parameter(self, index: int, slopes: Array) -> sparse.csr_array:
        """Make a row for each point, which has its slope in one parameter's column."""
        n_points = len(self.windows)
        columns = np.full(n_points, self._n_weights + index)
        return sparse.csr_array((slopes, columns, np.arange(n_points + 1)), (n_points, self.shape[1]))

    def _design_with(self, lags: list[sparse.csr_array]) -> sparse.csr_array:
        rest = list(lags)
        if count := self._n_parameters * len(self.windows):
            # The rows of all parameters as one matrix, which costs no more to make than those of one.
            columns = np.arange(self._n_weights, self.shape[1]).repeat(len(self.windows))
            rest.append(sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, self.shape[1])))
        return sparse.vstack([self.jet_design, *rest], "csr") if rest else self.jet_design

    @cached_property
    def _design_without_lags(self) -> sparse.csr_array:
        return self._design_with([])


class EdgeSampler(Sampler):
    """The instant at which one window ends. What jumps there with the time alone, a lag too, has its later value."""

    def __init__(self, scheme: Scheme, edges: Array, window: int) -> None:
        super().__init__(scheme, edges, window, np.ones(1))
        self.times = edges[window + 1 : window + 2]

    @property
    def sides(self) -> Array:
        return np.array([_EDGE_SIDE * np.abs(self.scheme.model.system.span).max()])


def settle_modes(scheme: Scheme, x: Tensor) -> None:
    """Set the modes in `x` (points, columns) from their switches' arguments. Each pass settles one level of nesting."""
    switches = scheme.model.switches
    columns = scheme.model.layout.modes
    staircases = torch.tensor([switch.staircase for switch in switches])
    for _ in switches:
        arguments = scheme.lowered.guard_table(x)[:, : len(switches)].nan_to_num(0.0, 0.0, 0.0)
        modes = torch.where(staircases, arguments.floor(), (arguments.sign() + 1) / 2)
        if torch.equal(modes, x[:, columns]):
            return
        x[:, columns] = modes
