"""All windows at once: the residual blocks of equations, continuity and conditions over one mesh.

The unknowns are every window's weights, then the system's parameters. Edges increase.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from symode.compiler.blocks import Block
from symode.problem.system import Array, Sample
from symode.training.chains.collocation import PROBES, Chain, Collocation, Indices, host, noise
from symode.training.chains.junctions import passage
from symode.training.chains.sampling import Rows, Sampler, stack


class Coupled:
    """The blocks on the mesh of `like`, with its modes and junctions. The limits of integrals must be edges."""

    def __init__(self, grid: Collocation, like: Chain) -> None:
        self.grid, self.like, self.edges, self.count = grid, like, like.edges, len(like.states)
        self.nodes = Sampler.nodes(grid, self.edges)
        self.n_weights = self.count * grid.n_weights
        self._constant: sparse.csr_array | None = None

    def pack(self, chain: Chain, parameters: Array) -> Tensor:
        rates = host(chain.jets)[..., self.grid.n_states :].reshape(-1, self.grid.n_rates)
        return torch.from_numpy(np.append(np.concatenate([rates, host(chain.states)], 1), parameters))

    def unpack(self, unknowns: Tensor) -> tuple[Chain, Array]:
        grid = self.grid
        rates, states = torch.split(unknowns[: self.n_weights].view(self.count, -1), [grid.n_rates, grid.n_states], 1)
        jets = grid.integrate(states, rates.reshape(self.count, grid.n_nodes, -1), self.like.halves)
        return replace(self.like, states=states, jets=jets), host(unknowns[self.n_weights :])

    def scales(self, chain: Chain, parameters: Array) -> Array:
        """The size that each unknown has if its variable changes by its own size within a window."""
        grid = self.grid
        sizes = np.abs(host(chain.jets)[..., grid.values]).max((0, 1))
        halves = np.abs(host(chain.halves)[:, 0])
        jets = (
            np.where(sizes > 0, sizes, 1.0)[grid.owner] / np.where(halves > 0, halves, halves.max()) ** grid.derivatives
        )
        weights = np.hstack([np.tile(jets[:, grid.n_states :], grid.n_nodes), jets[:, : grid.n_states]])
        return np.concatenate([weights.ravel(), np.where(parameters != 0, np.abs(parameters), 1.0)])

    def equations(self, chain: Chain, parameters: Array, inertia: float = 1.0) -> Rows:
        """By window, node and equation. `inertia` multiplies the highest derivatives, which makes a problem easier."""
        grid, gains = self.grid, None
        if inertia != 1:
            gains = np.ones(len(grid.model.columns))
            gains[grid.n_states + np.flatnonzero(grid.model.orders)] = inertia
        return self.nodes.rows(grid.lowered.equations, chain, parameters, gains)

    def _picks(self, columns: Indices) -> sparse.csr_array:
        """The rows that pick these out of the unknowns."""
        bounds = np.arange(len(columns) + 1)
        return sparse.csr_array((np.ones(len(columns)), columns, bounds), (len(columns), self.nodes.shape[1]))

    def _starts(self, windows: Indices) -> sparse.csr_array:
        """Picks the starting states of these windows."""
        grid = self.grid
        return self._picks((windows[:, None] * grid.n_weights + grid.n_rates + np.arange(grid.n_states)).ravel())

    @cached_property
    def _seams(self) -> sparse.csr_array:
        grid = self.grid
        windows = np.array([k for k in range(1, self.count) if k not in self.like.junctions], dtype=np.int64)
        ends = Sampler(grid, self.edges, windows - 1, np.ones(len(windows))).jet_design
        return self._starts(windows) - ends[np.flatnonzero(np.arange(ends.shape[0]) % grid.n_jets < grid.n_states)]

    @cached_property
    def _parameters(self) -> sparse.csr_array:
        return self._picks(np.arange(self.n_weights, self.nodes.shape[1]))

    def _junction(self, chain: Chain, parameters: Array, window: int) -> Rows:
        state, derivatives = passage(self.grid, chain, window, parameters)
        end, pattern = (
            Sampler(self.grid, self.edges, np.array([window - 1]), np.ones(1)),
            np.array(derivatives.nonzero()),
        )

        def jacobian() -> sparse.csr_array:
            partials = end.partials(pattern, derivatives[tuple(pattern)], len(state))
            return self._starts(np.array([window])) - partials @ end.design(chain, parameters)

        return Rows(host(chain.states[window]) - state, jacobian)

    def continuity(self, chain: Chain, parameters: Array) -> Rows:
        """Each window starts where the last one ends: by plain edge and state, then by junction and state."""
        seams = Rows(self._seams @ host(self.pack(chain, parameters)), lambda: self._seams)
        return stack([seams, *(self._junction(chain, parameters, window) for window in sorted(chain.junctions))])

    @cached_property
    def _points(self) -> sparse.csr_array:
        """From the unknowns to the conditions' samples at points; at the start, before any event there."""
        points = [sample for sample in self.grid.lowered.samples if sample.end is None]
        times, index = np.array([sample.start for sample in points]), {s: j for j, s in enumerate(self.grid.model.jets)}
        design = Sampler.at(self.grid, self.edges, times, np.where(times <= self.edges[0], -np.inf, 0.0)).jet_design
        return design[[i * self.grid.n_jets + index[sample.expression] for i, sample in enumerate(points)]]

    def _integral(self, chain: Chain, parameters: Array, sample: Sample, integrand: Block) -> Rows:
        assert sample.end is not None
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        signs = (np.sign(middles - sample.start) - np.sign(middles - sample.end)) / 2
        quadrature = host(self.grid.basis.matrices(np.ones(1))[0])[0]
        weights = sparse.csr_array(np.outer(signs * host(chain.halves).ravel(), quadrature).reshape(1, -1))
        rows = self.nodes.rows(integrand, chain, parameters)
        return Rows(weights @ rows.values, lambda: weights @ rows.jacobian())

    def _through(self, partials: Array, inner: Rows) -> sparse.csr_array:
        """The conditions' Jacobian, from their partials by the samples. Most are constant, and assembled once."""
        if self._constant is not None:
            return self._constant
        jacobian, lowered = sparse.csr_array(partials) @ inner.jacobian(), self.grid.lowered
        if lowered.conditions.is_linear and not lowered.integrands:
            self._constant = jacobian
        return jacobian

    def conditions(self, chain: Chain, parameters: Array) -> Rows:
        """The model's conditions, then a DAE's constraints at one point."""
        lowered = self.grid.lowered
        samples, outer, integrands = lowered.samples, lowered.conditions, lowered.integrand_blocks
        blocks = list[Rows]()
        if outer.count:
            integrals = zip(samples[len(samples) - len(integrands) :], integrands, strict=True)
            inner = stack(
                [
                    Rows(self._points @ host(self.pack(chain, parameters)), lambda: self._points),
                    *(self._integral(chain, parameters, sample, integrand) for sample, integrand in integrals),
                    Rows(parameters, lambda: self._parameters),
                ]
            )
            values, partials = (part[0] for part in outer.linearise(inner.values[None]))
            blocks.append(Rows(values, lambda: self._through(partials, inner)))
        if lowered.constraints.count:
            origin = self.edges[0] if self.grid.model.origin is None else self.grid.model.origin
            point = Sampler.at(self.grid, self.edges, np.array([origin]), -np.inf if origin == self.edges[0] else 0.0)
            blocks.append(point.rows(lowered.constraints, chain, parameters))
        return stack(blocks or [Rows(np.zeros(0), lambda: self._picks(np.zeros(0, np.int64)))])

    def rows(self, chain: Chain, parameters: Array, inertia: float = 1.0) -> Rows:
        """Equations, continuity and conditions: as many as the weights and the unknowns of an eigenvalue problem."""
        blocks = (
            self.equations(chain, parameters, inertia),
            self.continuity(chain, parameters),
            self.conditions(chain, parameters),
        )
        return stack(list(blocks))

    def rounding(self, chain: Chain, parameters: Array, jacobian: sparse.csr_array) -> Array:
        """Samples of the rounding error in `rows`, as (rows, PROBES)."""
        samples = (abs(jacobian) @ np.abs(host(self.pack(chain, parameters))))[:, None] * noise(
            (jacobian.shape[0], PROBES)
        )
        in_equations = self.grid.rounding(host(self.nodes.columns(chain, parameters))).reshape(-1, PROBES)
        samples[: len(in_equations)] = in_equations
        return np.asarray(samples)
