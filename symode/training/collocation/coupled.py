"""All windows at once: the collocation equations, continuity and conditions over one mesh with increasing edges.

The unknowns are every window's weights, followed by the system's parameters.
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
from symode.training.collocation.linear_systems import LEAST_SIZE, Solve, factorise
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.saltation import saltation_map
from symode.training.collocation.sampling import Rows, Sampler, stack
from symode.training.collocation.scheme import PROBES, Scheme


class CoupledSystem:
    """The residuals on the mesh of `like`, with its modes and junctions. The limits of integrals must be edges.

    With `local_pivots`, pivots are chosen by the size that each jet of `like` has in each window. That keeps the digits
    of a derivative that falls far below its variable's rounding, and grows again.
    """

    def __init__(self, scheme: Scheme, like: PiecewiseSolution, local_pivots: bool = False) -> None:
        self.scheme = scheme
        self.local_pivots = local_pivots
        self.like = like
        self.edges = like.edges
        self.count = len(like.states)
        self.nodes = Sampler.nodes(scheme, self.edges).within(like)
        self.n_weights = self.count * scheme.n_weights
        self.n_unknowns = self.nodes.shape[1]
        self._constant_condition_jacobian: sparse.csr_array | None = None

    def pack(self, piecewise: PiecewiseSolution, parameters: Array) -> Tensor:
        """Gather the unknowns into one vector."""
        rates = to_numpy(piecewise.jets)[..., self.scheme.n_states :].reshape(-1, self.scheme.n_rates)
        weights = np.concatenate([rates, to_numpy(piecewise.states)], 1)
        return torch.from_numpy(np.append(weights, parameters))

    def unpack(self, unknowns: Tensor) -> tuple[PiecewiseSolution, Array]:
        """Turn a vector of unknowns into its curve and its parameters."""
        scheme = self.scheme
        weights = unknowns[: self.n_weights].view(self.count, -1)
        rates, states = torch.split(weights, [scheme.n_rates, scheme.n_states], 1)
        by_node = to_numpy(rates).reshape(self.count, scheme.n_nodes, -1)
        jets = torch.from_numpy(scheme.integrate(to_numpy(states), by_node, to_numpy(self.like.half_widths)))
        return replace(self.like, states=states, jets=jets), to_numpy(unknowns[self.n_weights :])

    def scales(self, piecewise: PiecewiseSolution, parameters: Array) -> Array:
        """Return the size that each unknown has if its variable changes by its own size within a window."""
        scheme = self.scheme
        sizes = np.abs(to_numpy(piecewise.jets)[..., scheme.values]).max((0, 1))
        sizes = np.where(sizes > 0, sizes, 1.0)
        half_widths = np.abs(to_numpy(piecewise.half_widths)[:, 0])
        half_widths = np.where(half_widths > 0, half_widths, half_widths.max())
        jets = sizes[scheme.owner] / half_widths**scheme.derivatives
        return np.concatenate([self.by_weight(jets), np.where(parameters != 0, np.abs(parameters), 1.0)])

    def by_weight(self, jets: Array) -> Array:
        """Give each weight the number that its jet has in its window, among `jets` (windows, jets)."""
        n_states = self.scheme.n_states
        return np.hstack([np.tile(jets[:, n_states:], self.scheme.n_nodes), jets[:, :n_states]]).ravel()

    def rows(self, piecewise: PiecewiseSolution, parameters: Array, continuation: float = 1.0) -> Rows:
        """Evaluate equations, continuity and conditions: a row for each weight, and for each eigenvalue."""
        equations = self.equations(piecewise, parameters, continuation)
        return stack([equations, self.continuity(piecewise, parameters), self.conditions(piecewise, parameters)])

    def equations(self, piecewise: PiecewiseSolution, parameters: Array, continuation: float = 1.0) -> Rows:
        """Evaluate the equations by window, node and equation. `continuation` multiplies the highest derivatives."""
        scheme = self.scheme
        gains = None
        if continuation != 1:
            gains = np.ones(scheme.model.layout.size)
            gains[scheme.n_states + np.flatnonzero(scheme.model.orders)] = continuation
        return self.nodes.rows(scheme.lowered.equations, piecewise, parameters, gains)

    def continuity(self, piecewise: PiecewiseSolution, parameters: Array) -> Rows:
        """Compare each window's starting state with the end before it: first at plain edges, then at junctions."""
        plain = Rows(self._plain_edges @ to_numpy(self.pack(piecewise, parameters)), lambda: self._plain_edges)
        junctions = [self._junction(piecewise, parameters, window) for window in sorted(piecewise.junctions)]
        return stack([plain, *junctions])

    def continuity_rows(self, window: int) -> Indices:
        """Return the positions (states,) among `rows` of those that give a window's starting state."""
        first = self.count * self.scheme.n_rates + self._continued.index(window) * self.scheme.n_states
        return np.arange(first, first + self.scheme.n_states)

    def rows_from(self, first: int) -> Indices:
        """Return the positions among `rows` of those that determine the windows from `first` on, given the others."""
        of_equations = np.arange(self.count).repeat(self.scheme.n_rates)
        of_continuity = np.repeat(self._continued, self.scheme.n_states)
        return np.flatnonzero(np.append(of_equations, of_continuity) >= first)

    @cached_property
    def _continued(self) -> list[int]:
        """The windows after the first, in the order of their rows in `continuity`."""
        return sorted(range(1, self.count), key=lambda window: window in self.like.junctions)

    def conditions(self, piecewise: PiecewiseSolution, parameters: Array) -> Rows:
        """Evaluate the model's conditions, then a DAE's constraints at one point."""
        lowered = self.scheme.lowered
        blocks = []
        if lowered.conditions.count:
            arguments = self._condition_arguments(piecewise, parameters)
            values, partials = lowered.conditions.linearise(arguments.values[None])
            blocks.append(Rows(values[0], lambda: self._condition_jacobian(partials[0], arguments)))
        if lowered.constraints.count:
            origin = self.scheme.model.origin
            point = self._at(np.array([self.edges[0] if origin is None else origin]))
            blocks.append(point.rows(lowered.constraints, piecewise, parameters))
        return stack(blocks or [Rows(np.zeros(0), lambda: self._selection(np.zeros(0, np.int64)))])

    @property
    def condition_rows(self) -> Indices:
        """The positions among `rows` of the model's conditions."""
        first = self.n_weights - self.scheme.n_states
        return np.arange(first, first + self.scheme.lowered.conditions.count)

    def by_integrals(self, piecewise: PiecewiseSolution, parameters: Array) -> Array:
        """Differentiate the model's conditions by the integrals in them, (conditions, integrals)."""
        lowered = self.scheme.lowered
        partials = lowered.conditions.linearise(self._condition_arguments(piecewise, parameters).values[None])[1][0]
        return np.asarray(partials[:, len(lowered.samples) - len(lowered.integrands) : len(lowered.samples)])

    def rounding(self, piecewise: PiecewiseSolution, parameters: Array, jacobian: sparse.csr_array) -> Array:
        """Sample the rounding error in `rows`, as (rows, PROBES)."""
        magnitudes = abs(jacobian) @ np.abs(to_numpy(self.pack(piecewise, parameters)))
        samples = magnitudes[:, None] * noise((jacobian.shape[0], PROBES))
        in_equations = self.scheme.rounding(to_numpy(self.nodes.columns(piecewise, parameters))).reshape(-1, PROBES)
        samples[: len(in_equations)] = in_equations
        return np.asarray(samples)

    def factorise(self, square: sparse.csr_array, scales: Array) -> Solve:
        """Factorise the Jacobian of `rows` by whole windows' weights and any parameters, of these `scales`."""
        scheme = self.scheme
        if self.local_pivots:
            sizes = np.abs(to_numpy(self.like.jets)).max(1)
            local = self.by_weight(np.where(sizes.any(0), sizes + LEAST_SIZE, np.inf))
            scales = np.append(np.minimum(local, scales[: len(local)]), scales[len(local) :])
        if not scheme.pools or scheme.dense:
            return factorise(square, scales)
        # Window by window, the members of pools are eliminated one by one, before the variables that they feed.
        is_member = np.isin(np.arange(scheme.n_variables), np.concatenate(scheme.pools))
        owners = np.append(np.tile(np.arange(scheme.n_variables), scheme.n_nodes), scheme.owner[: scheme.n_states])
        turns = np.lexsort((owners, ~is_member[owners], np.arange(scheme.n_weights) < scheme.n_rates)).argsort()
        places = np.arange(square.shape[1])
        count = min(self.count, len(places) // scheme.n_weights)
        places[: count * scheme.n_weights] = (turns + scheme.n_weights * np.arange(count)[:, None]).ravel()
        return factorise(square, scales, places)

    def _selection(self, columns: Indices) -> sparse.csr_array:
        """Make the rows that pick these out of the unknowns."""
        count = len(columns)
        return sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, self.n_unknowns))

    def _starting_states(self, windows: Indices) -> sparse.csr_array:
        """Make the rows that pick out the starting states of these windows."""
        scheme = self.scheme
        firsts = windows[:, None] * scheme.n_weights + scheme.n_rates
        return self._selection((firsts + np.arange(scheme.n_states)).ravel())

    def _at(self, times: Array) -> Sampler:
        """Place points at these times; at the start of the span, before any event there."""
        return Sampler.at(self.scheme, self.edges, times, np.where(times <= self.edges[0], -np.inf, 0.0))

    @cached_property
    def _plain_edges(self) -> sparse.csr_array:
        """The linear map from the unknowns to the state's jumps at the edges that are no junctions."""
        scheme = self.scheme
        windows = np.array([k for k in range(1, self.count) if k not in self.like.junctions], dtype=np.int64)
        ends = Sampler(scheme, self.edges, windows - 1, np.ones(len(windows))).within(self.like)
        is_state = np.arange(scheme.n_jets) < scheme.n_states
        return self._starting_states(windows) - ends.design_of(np.tile(is_state, (len(windows), 1)))

    def _junction(self, piecewise: PiecewiseSolution, parameters: Array, window: int) -> Rows:
        """Compare a window's starting state with what its junction makes of the end before it."""
        state, derivatives = saltation_map(self.scheme, piecewise, window, parameters)

        def jacobian() -> sparse.csr_array:
            end = Sampler(self.scheme, self.edges, np.array([window - 1]), np.ones(1)).within(self.like)
            pattern = np.array(derivatives.nonzero())
            partials = end.partials(pattern, derivatives[tuple(pattern)], len(state))
            return self._starting_states(np.array([window])) - partials @ end.design(piecewise, parameters)

        return Rows(to_numpy(piecewise.states[window]) - state, jacobian)

    def _condition_arguments(self, piecewise: PiecewiseSolution, parameters: Array) -> Rows:
        """Evaluate what the conditions are functions of: samples at points, integrals, and the parameters."""
        lowered = self.scheme.lowered
        at_points = Rows(self._point_samples @ to_numpy(self.pack(piecewise, parameters)), lambda: self._point_samples)
        over_intervals = [sample for sample in lowered.samples if sample.end is not None]
        integrals = [
            self._integral(piecewise, parameters, sample, integrand)
            for sample, integrand in zip(over_intervals, lowered.integrand_blocks, strict=True)
        ]
        of_parameters = [Rows(parameters, lambda: self._parameters)] if len(parameters) else []
        return stack([at_points, *integrals, *of_parameters])

    @cached_property
    def _point_samples(self) -> sparse.csr_array:
        """The linear map from the unknowns to the conditions' samples at points."""
        points = [sample for sample in self.scheme.lowered.samples if sample.end is None]
        jets = np.array([self.scheme.model.layout.column[sample.expression] for sample in points])
        sampler = self._at(np.array([sample.start for sample in points]))
        return sampler.design_of(jets[:, None] == np.arange(self.scheme.n_jets))

    @cached_property
    def _parameters(self) -> sparse.csr_array:
        return self._selection(np.arange(self.n_weights, self.n_unknowns))

    def _integral(self, piecewise: PiecewiseSolution, parameters: Array, sample: Sample, integrand: Block) -> Rows:
        """Integrate over the windows between the sample's limits, by the quadrature that the nodes give."""
        assert sample.end is not None
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        # 1 between the limits, or -1 if they are reversed, and 0 elsewhere.
        signs = (np.sign(middles - sample.start) - np.sign(middles - sample.end)) / 2
        quadrature = to_numpy(self.scheme.basis.matrices(np.ones(1))[0])[0]
        weights = np.outer(signs * to_numpy(piecewise.half_widths).ravel(), quadrature)
        total = sparse.csr_array(weights.reshape(1, -1))
        rows = self.nodes.rows(integrand, piecewise, parameters)
        return Rows(total @ rows.values, lambda: total @ rows.jacobian())

    def _condition_jacobian(self, partials: Array, arguments: Rows) -> sparse.csr_array:
        """Apply the chain rule. Most conditions are linear, and their Jacobian is then assembled once."""
        if self._constant_condition_jacobian is not None:
            return self._constant_condition_jacobian
        jacobian = sparse.csr_array(partials) @ arguments.jacobian()
        if self.scheme.lowered.conditions.is_linear and not self.scheme.lowered.integrands:
            self._constant_condition_jacobian = jacobian
        return jacobian
