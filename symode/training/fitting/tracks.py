"""One experiment on one mesh: its curve, and the rows of its data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import sympy as sp
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from symode.compiler.blocks import Block
from symode.compiler.lowered import Lowered
from symode.compiler.model import Model
from symode.networks.windows import Windows
from symode.problem.calculus import split_jet, time_derivative
from symode.problem.system import Array, Experiment
from symode.training.chains import mesh
from symode.training.chains.collocation import Chain, Collocation, host
from symode.training.chains.coupled import Coupled
from symode.training.chains.sampling import Rows, Sampler

Mask = NDArray[np.bool_]

# Longer series are taken in pieces of this many rows, and their matrices are not kept, which bounds the memory.
_PIECE = 4096


def _within_the_jets(model: Model, expression: sp.Expr) -> sp.Expr:
    """The expression with each derivative above the equations' own taken from their time derivatives."""
    equations, highest, steps = list(model.equations), list(model.highest), []
    orders = dict(zip(model.system.variables, model.orders, strict=True))
    beyond = [split_jet(symbol) for symbol in expression.free_symbols - set(model.columns)]
    for _ in range(max((order - orders[name] for name, order in beyond if name in orders), default=0)):
        equations, highest = ([time_derivative(each, model.system) for each in part] for part in (equations, highest))
        matrix, right = sp.linear_eq_to_matrix(equations, highest)
        steps.append(dict(zip(highest, matrix.LUsolve(right), strict=True)))
    for step in reversed(steps):
        expression = expression.xreplace(step)
    return expression


@lru_cache(maxsize=64)
def observer(lowered: Lowered, expression: sp.Expr) -> Block:
    return lowered.block([_within_the_jets(lowered.model, expression)])


class Track:
    """`chain` is the present curve, and also fixes the mesh, the modes and the junctions."""

    def __init__(self, grid: Collocation, chain: Chain, experiment: Experiment) -> None:
        self.grid, self.chain, self.experiment = grid, chain, experiment
        self.coupled = Coupled(grid, chain)
        self.size, self.cells = self.coupled.n_weights, sum(len(series.times) for series in experiment.series)
        self._samplers: dict[bytes, Sampler] = {}
        # The Jacobians of series that are linear in the weights and unknowns.
        self._constant: dict[int, Callable[[], sparse.csr_array]] = {}

    def weights(self) -> Array:
        return host(self.coupled.pack(self.chain, np.zeros(0)))

    def curve(self, weights: Tensor) -> Chain:
        return self.coupled.unpack(weights)[0]

    def network(self) -> Windows:
        return self.grid.network([self.chain])

    def sampler(self, times: Array) -> Sampler:
        key = times.tobytes()
        sampler = self._samplers.get(key) or Sampler.at(self.grid, self.chain.edges, times)
        if len(times) < _PIECE:
            self._samplers[key] = sampler
        return sampler

    def data(self, chain: Chain, parameters: Array) -> Iterator[Rows]:
        """What the curve predicts for the cells, in their order, piece by piece."""
        for series in self.experiment.series:
            block = observer(self.grid.lowered, series.expression)
            for first in range(0, len(series.times), _PIECE):
                sampler = self.sampler(series.times[first : first + _PIECE])
                rows = sampler.rows(block, chain, parameters)
                if block.is_linear and len(series.times) < _PIECE and not self.grid.model.system.lags:
                    rows = Rows(rows.values, self._constant.setdefault(id(series), cache(rows.jacobian)))
                yield rows

    def roughness(self) -> Array:
        """Each window's largest local error, relative to the size of its output."""
        sizes = mesh.output_sizes(self.grid, self.chain)
        errors = mesh.local_errors(self.grid, self.chain) / np.maximum(sizes, 1e-12 * sizes.max() or 1.0)
        return np.asarray(errors.max(1))

    def remeshed(self, grid: Collocation, halve: Mask) -> "Track":
        """The same curve on another basis, with the chosen windows halved."""
        chain, counts = self.chain, 1 + (halve & (np.diff(self.chain.edges) > 0))
        parents, firsts = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
        later, shares = np.arange(len(parents)) - firsts[parents], counts[parents]
        edges = np.append(chain.edges[parents] + later * np.diff(chain.edges)[parents] / 2, chain.edges[-1])
        positions = (np.append(-1.0, grid.basis.nodes) + 1 + 2 * later[:, None]) / shares[:, None] - 1
        sampler = Sampler(self.grid, chain.edges, parents.repeat(grid.n_nodes + 1), positions.ravel())
        jets = sampler.jets(chain).view(len(parents), -1, grid.n_jets)
        moved = replace(
            grid.chain(edges, jets[:, 0, : grid.n_states], jets[:, 1:, grid.n_states :]),
            modes=None if chain.modes is None else chain.modes[parents],
            junctions={int(firsts[window]): junction for window, junction in chain.junctions.items()},
        )
        return Track(grid, moved, self.experiment)


def pack(tracks: list[Track], unknowns: Array) -> Tensor:
    """The weights of all tracks, then the unknowns."""
    return torch.as_tensor(np.concatenate([*(track.weights() for track in tracks), unknowns]))


def unpack(tracks: list[Track], packed: Tensor) -> tuple[list[Chain], Array]:
    sizes = [track.size for track in tracks]
    *weights, unknowns = torch.split(packed, [*sizes, len(packed) - sum(sizes)])
    return [track.curve(own) for track, own in zip(tracks, weights, strict=True)], host(unknowns)


def adopt(tracks: list[Track], packed: Tensor) -> Array:
    """Make these the tracks' present curves, and return the unknowns."""
    chains, unknowns = unpack(tracks, packed)
    for track, chain in zip(tracks, chains, strict=True):
        track.chain = chain
    return unknowns
