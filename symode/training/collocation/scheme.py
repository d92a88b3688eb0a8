"""A model on a chain of windows: how the trained numbers give its jets at the collocation nodes.

A window's weights are the highest derivatives at its nodes, (nodes, variables) flattened, followed by the state at its
start. Each lower derivative is the integral of the next, so all jets are linear in the weights.
"""

from functools import cached_property, lru_cache
from typing import Any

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
# From this many variables on, a front may be spreading through them, ahead of which they are vanishingly small. Such
# a variable stays at zero if it is this far below the largest.
MANY_VARIABLES, UNREACHED = 8, 1e-30
# The count of samples of the rounding error that the error estimate carries along.
PROBES = 4
# Rounding in the basis's integrals makes every window too long or too short by about this share.
_CLOCK = 1.5 * EPS
# Rounding is probed with a change this many times its size, which stands clear of the rounding in the probe itself.
_PROBE_GAIN = 256


class Scheme:
    """The index tables and operators of one model with `size` nodes in a window."""

    def __init__(self, model: Model, size: int, closed: bool) -> None:
        self.model, self.lowered, self.basis = model, lowered(model), shared_basis(size, closed)
        orders = np.array(model.orders)
        self.n_nodes, self.n_variables, self.n_states = size, len(orders), int(orders.sum())
        self.n_jets, self.n_rates = self.n_states + len(orders), size * len(orders)
        self.n_weights = self.n_rates + self.n_states
        self.dense = self.n_rates <= DENSE_UNKNOWNS

        variables, states = np.arange(len(orders)), np.arange(self.n_states)
        # For each jet: its variable, the integrations between it and the highest derivative, and its own order.
        self.owner = np.concatenate([np.repeat(variables, orders), variables])
        self.depth = np.concatenate([np.repeat(orders.cumsum(), orders) - states, 0 * variables])
        self.derivatives = orders[self.owner] - self.depth
        # For each state, the jet that is its derivative; for each variable, the jet that is its value.
        self.successor = np.where(self.depth[states] > 1, states + 1, self.n_states + self.owner[states])
        self.values = np.where(orders > 0, orders.cumsum() - orders, self.n_states + variables)
        # The network's outputs: the jets that accuracy is judged on, and the jets that are their rates.
        algebraic = self.values[orders == 0]
        self.outputs, self.sources = np.concatenate([states, algebraic]), np.concatenate([self.successor, algebraic])
        self._weakest = to_numpy(self.basis.weakest)
        self._amplified = to_numpy(self.basis.to_modes[1:].T / self.basis.strengths)
        self._differential = orders > 0
        # For each variable, the jet that is its rate; an algebraic one has only its own.
        self._value_rates = np.append(self.successor, self.n_states + variables)[self.values]
        self._by_variable = np.argsort(self.owner[self.outputs], kind="stable")
        self._successor = torch.as_tensor(self.successor)
        levels = [np.flatnonzero(self.depth == depth) for depth in range(1, orders.max() + 1)]
        self.exponents = np.arange(len(levels) + 1.0)
        self._levels = [(torch.as_tensor(level), torch.as_tensor(self.successor[level])) for level in levels]

    def integrate(self, states: Tensor, rates: Tensor, half_widths: Tensor) -> Tensor:
        """The jets at the nodes, from `rates` (windows, nodes, variables) and the states at the starts."""
        jets = torch.cat([states[:, None].expand(-1, self.n_nodes, -1), rates], 2)
        for level, above in self._levels:
            jets.index_add_(2, level, half_widths * (self.basis.integral @ jets.index_select(2, above)))
        return jets

    def piecewise(self, edges: Array, states: Tensor, rates: Tensor) -> PiecewiseSolution:
        half_widths = half_widths_of(edges)
        return PiecewiseSolution(edges, half_widths, states, self.integrate(states, rates, half_widths))

    def local_errors(self, jets: Array, half_widths: Array | float) -> Array:
        """(..., outputs): the local error of each output, judged by the weakest modes of its rate."""
        modes = np.abs(self._weakest @ jets)
        local_errors: Array = np.maximum(modes[..., 0, :], modes[..., 1, :]).take(self.sources, -1)
        local_errors[..., : self.n_states] *= np.abs(half_widths) * (2 / self.n_nodes)
        return local_errors

    def weight_sizes(self, piecewise: PiecewiseSolution) -> Array:
        """(windows, variables): about the size of each value's output weights, whose terms cancel."""
        sizes: Array = np.abs(to_numpy(piecewise.jets).swapaxes(1, 2).take(self._value_rates, 1) @ self._amplified).max(
            2
        )
        sizes *= np.abs(to_numpy(piecewise.half_widths)[:, 0]) ** self._differential
        return sizes

    def interpolate(
        self, states: Tensor, jets: Tensor, half_widths: Tensor, integrals: Tensor, rates: Tensor
    ) -> Tensor:
        """The jets (..., points, jets) at the positions whose basis matrices are `integrals` and `rates`."""
        rise = integrals @ jets.index_select(-1, self._successor)
        return torch.cat(
            [torch.addcmul(states.unsqueeze(-2), half_widths, rise), rates @ jets[..., self.n_states :]], -1
        )

    def times(self, starts: Array | float, ends: Array | float, s: Array) -> Array:
        """The times at positions `s`, a rounding error inside the window and so clear of singular ends."""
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
        """The columns after the jets and lags, as (*times.shape, columns)."""
        inputs, count = self.model.system.inputs, len(parameters)
        known = np.empty((*times.shape, count + 1 + len(inputs) + len(self.model.switches)))
        known[..., count] = times
        if known.shape[-1] > 1:
            known[..., :count], known[..., count + 1 + len(inputs) :] = parameters, modes
        for column, measured in enumerate(inputs, count + 1):
            known[..., column] = np.interp(times, measured.times, measured.values)
        return known

    @cached_property
    def layout(self) -> tuple[Indices, Indices, Indices, Indices]:
        """For each weight that a jet depends on: the jet, the weight, its column of `responses`, its power of dt/ds."""
        nodes, deepest = np.arange(self.n_nodes), self.depth.max()
        entries = []
        for jet, (variable, depth) in enumerate(zip(self.owner, self.depth, strict=True)):
            lower = np.arange(depth)
            weights = np.concatenate([nodes * self.n_variables + variable, self.n_rates + jet + lower])
            columns = np.concatenate([depth * self.n_nodes + nodes, (deepest + 1) * self.n_nodes + lower])
            entries.append([0 * weights + jet, weights, columns, np.concatenate([0 * nodes + depth, lower])])
        jets, weights, columns, powers = np.concatenate(entries, 1)
        return jets, weights, columns, powers

    def responses(self, integrals: Tensor, rates: Tensor) -> Tensor:
        """(points, responses): to the rates, integrated 0, 1, ... times; then to a constant, integrated likewise."""
        blocks = [rates, integrals]
        while len(blocks) <= self.depth.max():
            blocks.append(blocks[-1] @ self.basis.integral)
        constants = [torch.ones_like(rates[:, :1]), *(block.sum(1, keepdim=True) for block in blocks[1:])]
        return torch.cat(blocks[: self.depth.max() + 1] + constants, 1)

    @cached_property
    def templates(self) -> tuple[Array, Array, Indices]:
        """`operators` where dt/ds is 1, and the power of dt/ds in each entry, as (columns, weights)."""
        jets, weights, columns, exponents = self.layout
        responses = to_numpy(self.responses(self.basis.integral, torch.eye(self.n_nodes, dtype=torch.float64)))
        template = np.zeros((self.n_nodes, len(self.model.columns), self.n_weights))
        powers = np.zeros(template.shape[1:], np.int64)
        template[:, jets, weights], powers[jets, weights] = responses[:, columns], exponents
        return template[..., : self.n_rates].copy(), template[..., self.n_rates :].copy(), powers

    def operators(self, half: float) -> tuple[Array, Array]:
        """The dense maps to a window's columns, (nodes, columns, ...), from its rates and from its starting state."""
        by_rates, by_state, powers = self.templates
        scales = (half**self.exponents).take(powers)
        return by_rates * scales[:, : self.n_rates], by_state * scales[:, self.n_rates :]

    @cached_property
    def _nudges(self) -> Array:
        nudges = np.random.default_rng(0).normal(size=(PROBES, 1, len(self.model.columns))) * (_PROBE_GAIN * EPS / 2)
        nudges[0] = nudges[..., nudges.shape[2] - len(self.model.switches) :] = 0
        nudges[-1] = 0
        nudges[-1, :, : self.n_jets] = self.derivatives * (_PROBE_GAIN * _CLOCK)
        return 1 + nudges

    def rounding(self, x: Array) -> Array:
        """Samples of the rounding error in the equations at columns `x`, as (points, equations, PROBES).

        One is the noise in each sum. The others are the same at every point: two seeded ones, as the rounding of a
        constant is, and a clock that runs slightly wrong.
        """
        nudged = (x * self._nudges).reshape(-1, x.shape[1])
        values, magnitudes = (
            part.reshape(PROBES, len(x), -1) for part in self.lowered.equations.with_magnitudes(nudged)
        )
        samples = (values - values[0]) / _PROBE_GAIN
        samples[0] = magnitudes[0] * noise(samples.shape[1:])
        return np.where(np.isfinite(samples), samples, 0.0).transpose(1, 2, 0)

    def network(self, chains: list[PiecewiseSolution]) -> Windows:
        """The network of one chain, or of a backward and a forward one that start together."""
        parts = []
        for piecewise in chains:
            starts, lengths = piecewise.edges[:-1], np.diff(piecewise.edges)
            if piecewise is chains[-1] and lengths[-1] == 0:
                # The values after an event at the very end live in a window that starts there.
                lengths[-1] = np.spacing(abs(starts[-1]) or 1.0)
            keep = np.flatnonzero(lengths)[:: -1 if lengths.sum() < 0 else 1].copy()
            parts.append(
                (starts[keep], lengths[keep], to_numpy(piecewise.states)[keep], to_numpy(piecewise.jets)[keep])
            )
        starts, lengths, states, jets = (np.concatenate(part) for part in zip(*parts, strict=True))

        order = self._by_variable
        rates, values = jets[..., self.sources].swapaxes(1, 2), np.zeros((len(starts), len(self.outputs)))
        rates[:, : self.n_states] *= lengths[:, None, None] / 2
        values[:, : self.n_states] = states
        weights = self.basis.output_weights(*(torch.from_numpy(part.take(order, 1)) for part in (values, rates)))
        slope = weights.new_tensor(self.basis.slope)
        return Windows(
            torch.from_numpy(starts), torch.from_numpy(lengths), weights, self.basis.centres, slope, self.model.orders
        )


scheme_for = lru_cache(maxsize=16)(Scheme)
