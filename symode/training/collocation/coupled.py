"""All windows at once: the residual blocks of equations, continuity and conditions over one mesh.

The unknowns are every window's weights, then the system's parameters. Edges increase.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from symode.compiler.codegen.blocks import Block
from symode.system.records import Array, Sample
from symode.training.arrays import Indices, noise, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.saltation import saltation_map
from symode.training.collocation.sampling import Rows, Sampler, stack
from symode.training.collocation.scheme import PROBES, Scheme


class CoupledSystem:
    """The blocks on the mesh of `like`, with its modes and junctions. The limits of integrals must be edges."""

    def __init__(self, scheme: Scheme, like: PiecewiseSolution) -> None:
        self.scheme, self.like, self.edges, self.count = scheme, like, like.edges, len(like.states)
        self.nodes = Sampler.nodes(scheme, self.edges)
        self.n_weights = self.count * scheme.n_weights
        self._constant: sparse.csr_array | None = None

    def pack(self, piecewise: PiecewiseSolution, parameters: Array) -> Tensor:
        rates = to_numpy(piecewise.jets)[..., self.scheme.n_states :].reshape(-1, self.scheme.n_rates)
        return torch.from_numpy(np.append(np.concatenate([rates, to_numpy(piecewise.states)], 1), parameters))

    def unpack(self, unknowns: Tensor) -> tuple[PiecewiseSolution, Array]:
        scheme = self.scheme
        rates, states = torch.split(
            unknowns[: self.n_weights].view(self.count, -1), [scheme.n_rates, scheme.n_states], 1
        )
        jets = scheme.integrate(states, rates.reshape(self.count, scheme.n_nodes, -1), self.like.half_widths)
        return replace(self.like, states=states, jets=jets), to_numpy(unknowns[self.n_weights :])

    def scales(self, piecewise: PiecewiseSolution, parameters: Array) -> Array:
        """The size that each unknown has if its variable changes by its own size within a window."""
        scheme = self.scheme
        sizes = np.abs(to_numpy(piecewise.jets)[..., scheme.values]).max((0, 1))
        half_widths = np.abs(to_numpy(piecewise.half_widths)[:, 0])
        jets = (
            np.where(sizes > 0, sizes, 1.0)[scheme.owner]
            / np.where(half_widths > 0, half_widths, half_widths.max()) ** scheme.derivatives
        )
        weights = np.hstack([np.tile(jets[:, scheme.n_states :], scheme.n_nodes), jets[:, : scheme.n_states]])
        return np.concatenate([weights.ravel(), np.where(parameters != 0, np.abs(parameters), 1.0)])

    def equations(self, piecewise: PiecewiseSolution, parameters: Array, inertia: float = 1.0) -> Rows:
        """By window, node and equation. `inertia` multiplies the highest derivatives, which makes a problem easier."""
        scheme, gains = self.scheme, None
        if inertia != 1:
            gains = np.ones(len(scheme.model.columns))
            gains[scheme.n_states + np.flatnonzero(scheme.model.orders)] = inertia
        return self.nodes.rows(scheme.lowered.equations, piecewise, parameters, gains)

    def _picks(self, columns: Indices) -> sparse.csr_array:
        """The rows that pick these out of the unknowns."""
        bounds = np.arange(len(columns) + 1)
        return sparse.csr_array((np.ones(len(columns)), columns, bounds), (len(columns), self.nodes.shape[1]))

    def _starts(self, windows: Indices) -> sparse.csr_array:
        """Picks the starting states of these windows."""
        scheme = self.scheme
        return self._picks((windows[:, None] * scheme.n_weights + scheme.n_rates + np.arange(scheme.n_states)).ravel())

    @cached_property
    def _seams(self) -> sparse.csr_array:
        scheme = self.scheme
        windows = np.array([k for k in range(1, self.count) if k not in self.like.junctions], dtype=np.int64)
        ends = Sampler(scheme, self.edges, windows - 1, np.ones(len(windows))).jet_design
        return self._starts(windows) - ends[np.flatnonzero(np.arange(ends.shape[0]) % scheme.n_jets < scheme.n_states)]

    @cached_property
    def _parameters(self) -> sparse.csr_array:
        return self._picks(np.arange(self.n_weights, self.nodes.shape[1]))

    def _junction(self, piecewise: PiecewiseSolution, parameters: Array, window: int) -> Rows:
        state, derivatives = saltation_map(self.scheme, piecewise, window, parameters)
        end, pattern = (
            Sampler(self.scheme, self.edges, np.array([window - 1]), np.ones(1)),
            np.array(derivatives.nonzero()),
        )

        def jacobian() -> sparse.csr_array:
            partials = end.partials(pattern, derivatives[tuple(pattern)], len(state))
            return self._starts(np.array([window])) - partials @ end.design(piecewise, parameters)

        return Rows(to_numpy(piecewise.states[window]) - state, jacobian)

    def continuity(self, piecewise: PiecewiseSolution, parameters: Array) -> Rows:
        """Each window starts where the last one ends: by plain edge and state, then by junction and state."""
        seams = Rows(self._seams @ to_numpy(self.pack(piecewise, parameters)), lambda: self._seams)
        return stack(
            [seams, *(self._junction(piecewise, parameters, window) for window in sorted(piecewise.junctions))]
        )

    @cached_property
    def _points(self) -> sparse.csr_array:
        """From the unknowns to the conditions' samples at points; at the start, before any event there."""
        points = [sample for sample in self.scheme.lowered.samples if sample.end is None]
        times, index = (
            np.array([sample.start for sample in points]),
            {s: j for j, s in enumerate(self.scheme.model.jets)},
        )
        design = Sampler.at(self.scheme, self.edges, times, np.where(times <= self.edges[0], -np.inf, 0.0)).jet_design
        return design[[i * self.scheme.n_jets + index[sample.expression] for i, sample in enumerate(points)]]

    def _integral(self, piecewise: PiecewiseSolution, parameters: Array, sample: Sample, integrand: Block) -> Rows:
        assert sample.end is not None
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        signs = (np.sign(middles - sample.start) - np.sign(middles - sample.end)) / 2
        quadrature = to_numpy(self.scheme.basis.matrices(np.ones(1))[0])[0]
        weights = sparse.csr_array(np.outer(signs * to_numpy(piecewise.half_widths).ravel(), quadrature).reshape(1, -1))
        rows = self.nodes.rows(integrand, piecewise, parameters)
        return Rows(weights @ rows.values, lambda: weights @ rows.jacobian())

    def _through(self, partials: Array, inner: Rows) -> sparse.csr_array:
        """The conditions' Jacobian, from their partials by the samples. Most are constant, and assembled once."""
        if self._constant is not None:
            return self._constant
        jacobian, lowered = sparse.csr_array(partials) @ inner.jacobian(), self.scheme.lowered
        if lowered.conditions.is_linear and not lowered.integrands:
            self._constant = jacobian
        return jacobian

    def conditions(self, piecewise: PiecewiseSolution, parameters: Array) -> Rows:
        """The model's conditions, then a DAE's constraints at one point."""
        lowered = self.scheme.lowered
        samples, outer, integrands = lowered.samples, lowered.conditions, lowered.integrand_blocks
        blocks = list[Rows]()
        if outer.count:
            integrals = zip(samples[len(samples) - len(integrands) :], integrands, strict=True)
            inner = stack(
                [
                    Rows(self._points @ to_numpy(self.pack(piecewise, parameters)), lambda: self._points),
                    *(self._integral(piecewise, parameters, sample, integrand) for sample, integrand in integrals),
                    Rows(parameters, lambda: self._parameters),
                ]
            )
            values, partials = (part[0] for part in outer.linearise(inner.values[None]))
            blocks.append(Rows(values, lambda: self._through(partials, inner)))
        if lowered.constraints.count:
            origin = self.edges[0] if self.scheme.model.origin is None else self.scheme.model.origin
            point = Sampler.at(self.scheme, self.edges, np.array([origin]), -np.inf if origin == self.edges[0] else 0.0)
            blocks.append(point.rows(lowered.constraints, piecewise, parameters))
        return stack(blocks or [Rows(np.zeros(0), lambda: self._picks(np.zeros(0, np.int64)))])

    def rows(self, piecewise: PiecewiseSolution, parameters: Array, inertia: float = 1.0) -> Rows:
        """Equations, continuity and conditions: as many as the weights and the unknowns of an eigenvalue problem."""
        blocks = (
            self.equations(piecewise, parameters, inertia),
            self.continuity(piecewise, parameters),
            self.conditions(piecewise, parameters),
        )
        return stack(list(blocks))

    def rounding(self, piecewise: PiecewiseSolution, parameters: Array, jacobian: sparse.csr_array) -> Array:
        """Samples of the rounding error in `rows`, as (rows, PROBES)."""
        samples = (abs(jacobian) @ np.abs(to_numpy(self.pack(piecewise, parameters))))[:, None] * noise(
            (jacobian.shape[0], PROBES)
        )
        in_equations = self.scheme.rounding(to_numpy(self.nodes.columns(piecewise, parameters))).reshape(-1, PROBES)
        samples[: len(in_equations)] = in_equations
        return np.asarray(samples)
