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

from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.lowered import Lowered
from symode.networks.windows import Windows
from symode.system.calculus import split_jet, time_derivative
from symode.system.records import Array, Experiment
from symode.training.arrays import to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Rows, Sampler
from symode.training.collocation.scheme import Scheme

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


class Trajectory:
    """`piecewise` is the present curve, and also fixes the mesh, the modes and the junctions."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, experiment: Experiment) -> None:
        self.scheme, self.piecewise, self.experiment = scheme, piecewise, experiment
        self.coupled = CoupledSystem(scheme, piecewise)
        self.size, self.cells = self.coupled.n_weights, sum(len(series.times) for series in experiment.series)
        self._samplers: dict[bytes, Sampler] = {}
        # The Jacobians of series that are linear in the weights and unknowns.
        self._constant: dict[int, Callable[[], sparse.csr_array]] = {}

    def weights(self) -> Array:
        return to_numpy(self.coupled.pack(self.piecewise, np.zeros(0)))

    def curve(self, weights: Tensor) -> PiecewiseSolution:
        return self.coupled.unpack(weights)[0]

    def network(self) -> Windows:
        return self.scheme.network([self.piecewise])

    def sampler(self, times: Array) -> Sampler:
        key = times.tobytes()
        sampler = self._samplers.get(key) or Sampler.at(self.scheme, self.piecewise.edges, times)
        if len(times) < _PIECE:
            self._samplers[key] = sampler
        return sampler

    def data(self, piecewise: PiecewiseSolution, parameters: Array) -> Iterator[Rows]:
        """What the curve predicts for the cells, in their order, piece by piece."""
        for series in self.experiment.series:
            block = observer(self.scheme.lowered, series.expression)
            for first in range(0, len(series.times), _PIECE):
                sampler = self.sampler(series.times[first : first + _PIECE])
                rows = sampler.rows(block, piecewise, parameters)
                if block.is_linear and len(series.times) < _PIECE and not self.scheme.model.system.lags:
                    rows = Rows(rows.values, self._constant.setdefault(id(series), cache(rows.jacobian)))
                yield rows

    def roughness(self) -> Array:
        """Each window's largest local error, relative to the size of its output."""
        sizes = mesh.output_sizes(self.scheme, self.piecewise)
        errors = mesh.local_errors(self.scheme, self.piecewise) / np.maximum(sizes, 1e-12 * sizes.max() or 1.0)
        return np.asarray(errors.max(1))

    def remeshed(self, scheme: Scheme, halve: Mask) -> "Trajectory":
        """The same curve on another basis, with the chosen windows halved."""
        piecewise, counts = self.piecewise, 1 + (halve & (np.diff(self.piecewise.edges) > 0))
        parents, firsts = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
        later, shares = np.arange(len(parents)) - firsts[parents], counts[parents]
        edges = np.append(piecewise.edges[parents] + later * np.diff(piecewise.edges)[parents] / 2, piecewise.edges[-1])
        positions = (np.append(-1.0, scheme.basis.nodes) + 1 + 2 * later[:, None]) / shares[:, None] - 1
        sampler = Sampler(self.scheme, piecewise.edges, parents.repeat(scheme.n_nodes + 1), positions.ravel())
        jets = sampler.jets(piecewise).view(len(parents), -1, scheme.n_jets)
        moved = replace(
            scheme.piecewise(edges, jets[:, 0, : scheme.n_states], jets[:, 1:, scheme.n_states :]),
            modes=None if piecewise.modes is None else piecewise.modes[parents],
            junctions={int(firsts[window]): junction for window, junction in piecewise.junctions.items()},
        )
        return Trajectory(scheme, moved, self.experiment)


def pack(tracks: list[Trajectory], unknowns: Array) -> Tensor:
    """The weights of all tracks, then the unknowns."""
    return torch.as_tensor(np.concatenate([*(track.weights() for track in tracks), unknowns]))


def unpack(tracks: list[Trajectory], packed: Tensor) -> tuple[list[PiecewiseSolution], Array]:
    sizes = [track.size for track in tracks]
    *weights, unknowns = torch.split(packed, [*sizes, len(packed) - sum(sizes)])
    return [track.curve(own) for track, own in zip(tracks, weights, strict=True)], to_numpy(unknowns)


def adopt(tracks: list[Trajectory], packed: Tensor) -> Array:
    """Make these the tracks' present curves, and return the unknowns."""
    chains, unknowns = unpack(tracks, packed)
    for track, piecewise in zip(tracks, chains, strict=True):
        track.piecewise = piecewise
    return unknowns
