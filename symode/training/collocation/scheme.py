"""The collocation scheme: how a window's weights give a model's jets at its nodes.

Time within a window is mapped to the position s in [-1, 1]. The window's weights are its *rates*, the highest
derivatives at its nodes as (nodes, variables) flattened, followed by the state at its start. Each lower derivative is
the integral of the next, so all jets are linear in the weights. `compiler.layout` says what jets and columns are.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime.lowered import lowered
from symode.networks.basis import shared_basis
from symode.networks.windows import Windows
from symode.system.records import Array
from symode.training.arrays import EPS, Indices, noise, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution, half_widths_of

# Up to this many unknowns in a window, dense algebra is the faster. (Batched LU in MKL can also hang past 150.)
DENSE_UNKNOWNS = 144
# From this many variables on, a front may be spreading through them, ahead of which they are vanishingly small.
MANY_VARIABLES = 8
# The count of samples of the rounding error that the error estimate carries along.
PROBES = 4
# Rounding in the basis's integrals makes every window too long or too short by about this share.
_CLOCK_ERROR = 1.5 * EPS
# Rounding is probed with a change this many times its size, which stands clear of the rounding in the probe itself.
_PROBE_GAIN = 256


class JetPattern(NamedTuple):
    """The nonzero derivatives of one point's jets by its window's weights. Each field is (entries,)."""

    jets: Indices
    weights: Indices
    # The entry is this column of `Scheme.unit_responses`, times dt/ds to this power.
    responses: Indices
    powers: Indices


def pooled(sizes: Array, pools: list[Indices]) -> Array:
    """Raise each member of a pool to the largest size in it, along the last axis and in place."""
    for pool in pools:
        sizes[..., pool] = sizes[..., pool].max(-1, keepdims=True)
    return sizes


def _as_slice(indices: Indices) -> Indices | slice:
    """Return a slice in place of evenly spaced indices, since NumPy reads and writes one several times faster."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    is_even = step > 0 and (np.diff(indices) == step).all()
    return slice(int(indices[0]), int(indices[-1]) + 1, int(step)) if is_even else indices


class Scheme:
    """The index tables and operators of one model, for windows of `size` nodes: Radau's if `closed`, else Gauss's.

    Attributes:
        owner, derivatives, depth: (jets,) Each jet's variable; its order; how often a rate is integrated to give it.
        successor: (states,) The jet that is each state's derivative.
        values: (variables,) The jet that is each variable itself.
        outputs: The jets that the network gives and that accuracy is judged on: the states and algebraic variables.
        sources: (outputs,) The jet whose values at the nodes determine each output.
        pools, output_pools: The positions of each of `System.pools` among the variables, and among the outputs.
    """

    def __init__(self, model: Model, size: int, closed: bool) -> None:
        self.model = model
        self.lowered = lowered(model)
        self.basis = shared_basis(size, closed)
        layout = model.layout
        orders = np.array(model.orders)

        self.n_nodes = size
        self.n_variables = len(orders)
        self.n_states = layout.states.stop
        self.n_jets = layout.jets.stop
        self.n_rates = size * self.n_variables
        self.n_weights = self.n_rates + self.n_states
        self.dense = self.n_rates <= DENSE_UNKNOWNS

        self.owner = layout.variable_of
        self.derivatives = layout.order_of
        self.depth = orders[self.owner] - self.derivatives
        self.successor = layout.rates
        self.values = layout.values
        algebraic = self.values[orders == 0]
        self.outputs = np.concatenate([np.arange(self.n_states), algebraic])
        self.sources = np.concatenate([self.successor, algebraic])
        # The powers of dt/ds that occur.
        self.exponents = np.arange(orders.max() + 1.0)

        position = {name: index for index, name in enumerate(model.system.variables)}
        self.pools = [np.array([position[name] for name in pool]) for pool in model.system.pools]
        self.output_pools = [np.flatnonzero(np.isin(self.owner[self.outputs], pool)) for pool in self.pools]

        self._weakest = to_numpy(self.basis.weakest)
        self._to_output_weights = to_numpy(self.basis.to_modes[1:].T / self.basis.strengths)
        self._differential = orders > 0
        # For each variable, the jet that is its derivative; an algebraic one has only itself.
        self._value_sources = np.append(self.successor, np.arange(self.n_states, self.n_jets))[self.values]
        self._outputs_by_variable = np.argsort(self.owner[self.outputs], kind="stable")
        self._integral = to_numpy(self.basis.integral)
        # For each depth from 1 on: its jets, and their derivatives.
        levels = [np.flatnonzero(self.depth == depth) for depth in range(1, orders.max() + 1)]
        self._levels = [(_as_slice(level), _as_slice(self.successor[level])) for level in levels]

    def integrate(self, states: Array, rates: Array, half_widths: Array | float) -> Array:
        """Integrate `rates` (windows, nodes, variables) from `states` (windows, states) to (windows, nodes, jets)."""
        jets = np.empty((len(states), self.n_nodes, self.n_jets))
        jets[..., self.n_states :] = rates
        for level, above in self._levels:
            jets[..., level] = states[:, None, level] + half_widths * (self._integral @ jets[..., above])
        return jets

    def piecewise(
        self, edges: Array, states: Tensor, rates: Tensor, half_widths: Tensor | None = None
    ) -> PiecewiseSolution:
        """Make the piecewise solution that has these weights, shaped as for `integrate`."""
        if half_widths is None:
            half_widths = half_widths_of(edges)
        jets = self.integrate(to_numpy(states), to_numpy(rates), to_numpy(half_widths))
        return PiecewiseSolution(edges, half_widths, states, torch.from_numpy(jets))

    def interpolate(
        self, states: Array, jets: Array, half_widths: Array | float, integrals: Tensor, rates: Tensor
    ) -> Array:
        """Evaluate (..., points, jets) at the positions for which `basis.matrices` gave `integrals` and `rates`."""
        lower = states[..., None, :] + half_widths * (to_numpy(integrals) @ jets.take(self.successor, -1))
        return np.concatenate([lower, to_numpy(rates) @ jets[..., self.n_states :]], -1)

    def local_errors(self, jets: Array, half_widths: Array | float) -> Array:
        """Estimate each output's local error, (..., outputs), from the last two terms in the expansion of its rate."""
        last_terms = np.abs(self._weakest @ jets)
        errors: Array = np.maximum(last_terms[..., 0, :], last_terms[..., 1, :]).take(self.sources, -1)
        # Integration divides the term of order n by about n/2.
        errors[..., : self.n_states] *= np.abs(half_widths) * (2 / self.n_nodes)
        return errors

    def weight_sizes(self, piecewise: PiecewiseSolution) -> Array:
        """Estimate the size of the network's output weights, (windows, variables). They cancel, and so round."""
        sources = to_numpy(piecewise.jets).swapaxes(1, 2).take(self._value_sources, 1)
        sizes: Array = np.abs(sources @ self._to_output_weights).max(2)
        sizes *= np.abs(to_numpy(piecewise.half_widths)[:, 0]) ** self._differential
        return sizes

    def times(self, starts: Array | float, ends: Array | float, s: Array) -> Array:
        """Turn positions `s` into times, which stay a rounding error inside the window, clear of singular ends."""
        length: Any = abs(ends - starts)
        size: Any = abs(ends)
        # Plain floats come once for each window of a march, and take a fraction of NumPy's time.
        if isinstance(length, float):
            margin: Array | float = min(EPS * max(size, length), length / 2)
        else:
            margin = np.minimum(EPS * np.maximum(size, length), length / 2)
        offsets = np.minimum(np.maximum(length / 2 * (s + 1), margin), length - margin)
        times: Array = starts + np.copysign(offsets, ends - starts)
        return times

    def known(self, times: Array, parameters: Array, modes: Array | float) -> Array:
        """Fill in the columns that do not depend on the solution, `layout.known`, as (*times.shape, columns)."""
        layout = self.model.layout
        x = np.empty((*times.shape, layout.size))
        x[..., layout.time] = times
        if layout.size - layout.known.start > 1:
            x[..., layout.parameters] = parameters
            x[..., layout.modes] = modes
            for column, measured in enumerate(self.model.system.inputs, layout.inputs.start):
                x[..., column] = np.interp(times, measured.times, measured.values)
        return x[..., layout.known]

    @cached_property
    def jet_pattern(self) -> JetPattern:
        """Each jet depends on its variable's rates, and on the starting values of itself and the jets in between."""
        nodes = np.arange(self.n_nodes)
        first_constant = (self.depth.max() + 1) * self.n_nodes
        entries = []
        for jet, (variable, depth) in enumerate(zip(self.owner, self.depth, strict=True)):
            above = np.arange(depth)
            weights = np.concatenate([nodes * self.n_variables + variable, self.n_rates + jet + above])
            responses = np.concatenate([depth * self.n_nodes + nodes, first_constant + above])
            powers = np.concatenate([np.full(self.n_nodes, depth), above])
            entries.append([np.full(len(weights), jet), weights, responses, powers])
        return JetPattern(*np.concatenate(entries, 1))

    def unit_responses(self, integrals: Tensor, rates: Tensor) -> Tensor:
        """Tabulate, where dt/ds is 1, what unit weights contribute at the points of these basis matrices.

        Returns (points, responses): first each node's rate, integrated 0, 1, ... times; then a constant, likewise.
        """
        blocks = [rates, integrals]
        while len(blocks) <= self.depth.max():
            blocks.append(blocks[-1] @ self.basis.integral)
        constants = [torch.ones_like(rates[:, :1]), *(block.sum(1, keepdim=True) for block in blocks[1:])]
        return torch.cat(blocks[: self.depth.max() + 1] + constants, 1)

    @cached_property
    def templates(self) -> tuple[Array, Array, Indices]:
        """The dense maps from a window's weights to its jets, where dt/ds is 1.

        They are (nodes, jets, rates) and (nodes, jets, states). The third array, (jets, states), has the power of dt/ds
        in each entry of the second.
        """
        pattern = self.jet_pattern
        responses = to_numpy(self.unit_responses(self.basis.integral, torch.eye(self.n_nodes, dtype=torch.float64)))
        template = np.zeros((self.n_nodes, self.n_jets, self.n_weights))
        template[:, pattern.jets, pattern.weights] = responses[:, pattern.responses]
        powers = np.zeros(template.shape[1:], np.int64)
        powers[pattern.jets, pattern.weights] = pattern.powers
        states = slice(self.n_rates, None)
        return template[..., : self.n_rates].copy(), template[..., states].copy(), powers[:, states].copy()

    def rounding(self, x: Array) -> Array:
        """Sample the rounding error in the equations at the columns `x`, as (points, equations, PROBES).

        The first sample is the noise in each sum. The others are the same at every point: two seeded ones, as the
        rounding of a constant is, and a clock that runs slightly wrong.
        """
        perturbed = (x * self._perturbations).reshape(-1, x.shape[1])
        values, magnitudes = self.lowered.equations.with_magnitudes(perturbed)
        values = values.reshape(PROBES, len(x), -1)
        samples = (values - values[0]) / _PROBE_GAIN
        samples[0] = magnitudes[: len(x)] * noise(samples.shape[1:])
        return np.where(np.isfinite(samples), samples, 0.0).transpose(1, 2, 0)

    @cached_property
    def _perturbations(self) -> Array:
        """(PROBES, 1, columns): the factors on the columns for each sample of `rounding`."""
        layout = self.model.layout
        changes = _PROBE_GAIN * noise((PROBES, 1, layout.size))
        changes[..., layout.modes] = 0
        changes[[0, -1]] = 0
        changes[-1, :, layout.jets] = self.derivatives * (_PROBE_GAIN * _CLOCK_ERROR)
        return 1 + changes

    def network(self, legs: list[PiecewiseSolution]) -> Windows:
        """Make the network of one piecewise solution, or of a backward and a forward one that start together."""
        parts = [self._windows_in_order(leg, is_last=leg is legs[-1]) for leg in legs]
        starts, lengths, half_widths, states, jets = (np.concatenate(part) for part in zip(*parts, strict=True))

        # Each output's value at the start, and its derivative by s at the nodes.
        values = np.zeros((len(starts), len(self.outputs)))
        values[:, : self.n_states] = states
        rates = jets[..., self.sources].swapaxes(1, 2)
        rates[:, : self.n_states] *= half_widths[:, None, None]

        order = self._outputs_by_variable
        weights = self.basis.output_weights(
            torch.from_numpy(values.take(order, 1)), torch.from_numpy(rates.take(order, 1))
        )
        slope = weights.new_tensor(self.basis.slope)
        return Windows(
            torch.from_numpy(starts), torch.from_numpy(lengths), weights, self.basis.centres, slope, self.model.orders
        )

    def _windows_in_order(self, leg: PiecewiseSolution, is_last: bool) -> tuple[Array, ...]:
        """Return the starts, lengths, half-widths, states and jets of the windows that have a length, by time."""
        starts = leg.edges[:-1]
        lengths = np.diff(leg.edges)
        if is_last and lengths[-1] == 0:
            # The values after an event at the very end live in a window that starts there.
            lengths[-1] = np.spacing(abs(starts[-1]) or 1.0)
        # On a front that is too steep for the time axis, the edges are rounded and the half-widths are not.
        half_widths = to_numpy(leg.half_widths).ravel()
        half_widths = np.where(half_widths != 0, half_widths, lengths / 2)
        kept = np.flatnonzero(lengths)
        if lengths.sum() < 0:
            kept = kept[::-1].copy()
        return starts[kept], lengths[kept], half_widths[kept], to_numpy(leg.states)[kept], to_numpy(leg.jets)[kept]


scheme_for = lru_cache(maxsize=16)(Scheme)
