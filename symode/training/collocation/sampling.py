"""Residual blocks at any points of a chain, with sparse Jacobians by all its weights and then the parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from symode.compiler.codegen.blocks import Block
from symode.compiler.runtime.columns import known_columns, lag_histories, of_parameters, tabulate
from symode.system.records import Array, jet
from symode.training.arrays import Indices, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme

# A lagged time is looked up this far toward the middle of its point's window, so that it falls on that side of a jump.
_SIDE = 1e-9
# The relative step of the central difference for a lagged value's dependence on a delay or a history's constants.
_LAG_STEP = 1e-6


class Rows(NamedTuple):
    """Residuals, flattened, and a function that assembles their Jacobian."""

    values: Array
    jacobian: Callable[[], sparse.csr_array]


def stack(blocks: list[Rows]) -> Rows:
    return Rows(
        np.concatenate([b.values for b in blocks]), lambda: sparse.vstack([b.jacobian() for b in blocks], "csr")
    )


class Sampler:
    """Fixed points of a mesh: each has a window and a position s in it."""

    def __init__(self, scheme: Scheme, edges: Array, windows: Indices, positions: Array) -> None:
        self.scheme, self.edges, self.windows, self.positions = scheme, edges, windows, positions
        self.times = scheme.times(edges[windows], edges[windows + 1], positions)
        self.sides = -_SIDE * positions * (edges[windows + 1] - edges[windows])
        self.shape = (
            len(windows) * scheme.n_jets,
            (len(edges) - 1) * scheme.n_weights + len(scheme.model.system.parameters),
        )

    @classmethod
    def at(cls, scheme: Scheme, edges: Array, times: Array, sides: Array | float = 0.0) -> Self:
        """Points at `times` on increasing edges. Each takes the window that holds its time plus its side."""
        windows = np.searchsorted(edges[1:-1], times + sides, "right")
        lengths = edges[windows + 1] - edges[windows]
        return cls(scheme, edges, windows, 2 * (times - edges[windows]) / np.where(lengths, lengths, 1) - 1)

    @classmethod
    def nodes(cls, scheme: Scheme, edges: Array, first: int = 0) -> Self:
        """The collocation nodes of the windows from `first` on."""
        windows, size = np.arange(first, len(edges) - 1), scheme.n_nodes
        sampler = cls(scheme, edges, windows.repeat(size), np.tile(scheme.basis.nodes, len(windows)))
        identity = torch.eye(size, dtype=torch.float64)
        sampler._matrices = scheme.basis.integral.repeat(len(windows), 1), identity.repeat(len(windows), 1)
        return sampler

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor]:
        return self.scheme.basis.matrices(self.positions)

    def jets(self, piecewise: PiecewiseSolution) -> Tensor:
        """(points, jets)."""
        integrals, rates = self._matrices
        if len(self.windows) and (self.windows == (k := self.windows[0])).all():
            return self.scheme.interpolate(
                piecewise.states[k], piecewise.jets[k], piecewise.half_widths[k], integrals, rates
            )
        own = torch.as_tensor(self.windows)
        gathered = piecewise.states[own], piecewise.jets[own], piecewise.half_widths[own]
        return self.scheme.interpolate(*gathered, integrals[:, None], rates[:, None])[:, 0]

    def columns(self, piecewise: PiecewiseSolution, parameters: Array) -> Tensor:
        """(points, columns): the arguments of the model's blocks."""
        scheme, switches = self.scheme, self.scheme.model.switches
        known = scheme.known(self.times, parameters, 0.0 if piecewise.modes is None else piecewise.modes[self.windows])
        x = torch.cat([self.jets(piecewise), *self._lags(piecewise, parameters), torch.from_numpy(known)], 1)
        if switches and piecewise.modes is None:
            settle_modes(scheme, x)
        return x

    def _lagged(self, parameters: Array) -> list[tuple["Sampler", int, Array]]:
        """For each lag: the points that it looks back to, its jet, and their times."""
        model = self.scheme.model
        lags, found = model.system.lags, []
        delays = of_parameters(model.system, [lag.delay for lag in lags], parameters) if lags else []
        for lag, delay in zip(lags, delays, strict=True):
            earlier = Sampler.at(self.scheme, self.edges, np.maximum(self.times - delay, self.edges[0]), self.sides)
            found.append((earlier, model.jets.index(jet(lag.variable, lag.order)), self.times - delay + self.sides))
        return found

    def _lags(self, piecewise: PiecewiseSolution, parameters: Array) -> list[Tensor]:
        system, columns = self.scheme.model.system, list[Tensor]()
        if not system.lags:
            return columns
        for (earlier, index, times), history in zip(self._lagged(parameters), lag_histories(system), strict=True):
            column = earlier.jets(piecewise)[:, index, None]
            if times.min() < system.span[0]:
                exact = torch.as_tensor(times - self.sides)
                before = tabulate([history], known_columns(system, exact, parameters), exact)
                column = torch.where(torch.as_tensor(times < system.span[0])[:, None], before, column)
            columns.append(column)
        return columns

    @cached_property
    def jet_design(self) -> sparse.csr_array:
        """The derivatives of the jets, (points * jets, all weights and parameters)."""
        scheme, count = self.scheme, len(self.windows)
        jets, weights, columns, powers = scheme.layout
        half_widths = (self.edges[self.windows + 1] - self.edges[self.windows])[:, None] / 2
        data = (
            to_numpy(scheme.responses(*self._matrices))[:, columns]
            * (half_widths ** np.arange(powers.max() + 1))[:, powers]
        )
        indices = self.windows[:, None] * scheme.n_weights + weights
        bounds = np.concatenate([[0], np.tile(np.bincount(jets), count).cumsum()])
        design = sparse.csr_array((data.ravel(), indices.ravel(), bounds), self.shape)
        design.eliminate_zeros()
        return design

    def _by_parameter(self, index: int, slopes: Array) -> sparse.csr_array:
        count, column = len(self.windows), self.shape[1] - len(self.scheme.model.system.parameters) + index
        return sparse.csr_array((slopes, np.full(count, column), np.arange(count + 1)), (count, self.shape[1]))

    def _stacked(self, lags: list[sparse.csr_array]) -> sparse.csr_array:
        ones = np.ones(len(self.windows))
        rest = lags + [self._by_parameter(index, ones) for index in range(len(self.scheme.model.system.parameters))]
        return sparse.vstack([self.jet_design, *rest], "csr") if rest else self.jet_design

    @cached_property
    def _design_without_lags(self) -> sparse.csr_array:
        return self._stacked([])

    def design(self, piecewise: PiecewiseSolution, parameters: Array) -> sparse.csr_array:
        """The derivatives of the columns: the rows of `jet_design`, then a row for each point by lag and parameter."""
        system = self.scheme.model.system
        if not system.lags:
            return self._design_without_lags
        lags = [
            sparse.diags_array(1.0 * (times >= system.span[0]), format="csr")
            @ earlier.jet_design[index :: self.scheme.n_jets]
            for earlier, index, times in self._lagged(parameters)
        ]
        shifting = {s for e in [*(lag.delay for lag in system.lags), *lag_histories(system)] for s in e.free_symbols}
        for index, unknown in enumerate(system.unknowns):
            if unknown.symbol in shifting:
                step = _LAG_STEP * (abs(parameters[index]) or 1.0)
                ahead, behind = (
                    self._lags(piecewise, parameters + s * np.eye(len(parameters))[index]) for s in (step, -step)
                )
                slopes = [to_numpy(a - b)[:, 0] / (2 * step) for a, b in zip(ahead, behind, strict=True)]
                lags = [rows + self._by_parameter(index, slope) for rows, slope in zip(lags, slopes, strict=True)]
        return self._stacked(lags)

    def partials(self, pattern: Indices, entries: Array, count: int) -> sparse.csr_array:
        """The partial derivatives of `count` expressions, as the matrix that turns `design` into their Jacobian.

        `pattern` is in the order of the expressions.
        """
        points, n_jets = np.arange(len(self.windows))[:, None], self.scheme.n_jets
        rows, by = pattern
        columns = np.where(by < n_jets, points * n_jets + by, by * len(points) + points)
        shape = len(points) * count, len(points) * self.scheme.lowered.differentiate
        bounds = np.append(points * len(rows) + np.searchsorted(rows, np.arange(count)), entries.size)
        return sparse.csr_array((entries.ravel(), columns.ravel(), bounds), shape)

    def rows(self, block: Block, piecewise: PiecewiseSolution, parameters: Array, gains: Array | None = None) -> Rows:
        """The block at the points, point by point. `gains` multiply the columns first."""
        x = to_numpy(self.columns(piecewise, parameters))
        values, entries = block.linearise_sparse(x if gains is None else x * gains)
        entries = entries if gains is None else entries * gains[block.pattern[1]]
        return Rows(
            values.ravel(),
            lambda: self.partials(block.pattern, entries, block.count) @ self.design(piecewise, parameters),
        )


def settle_modes(scheme: Scheme, x: Tensor) -> None:
    """Set the modes in columns `x` to those that their switches' arguments call for, innermost first."""
    switches = scheme.model.switches
    stairs = torch.tensor([switch.staircase for switch in switches])
    for _ in switches:
        arguments = scheme.lowered.guard_table(x)[:, : len(switches)].nan_to_num(0.0, 0.0, 0.0)
        modes = torch.where(stairs, arguments.floor(), (arguments.sign() + 1) / 2)
        if torch.equal(modes, x[:, -len(switches) :]):
            return
        x[:, -len(switches) :] = modes
