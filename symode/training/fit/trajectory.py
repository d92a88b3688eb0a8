"""The curve of one experiment on one mesh, and the rows that compare it with the observations."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

import numpy as np
import sympy as sp
import torch
from scipy import sparse
from torch import Tensor

from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.lowered import Lowered
from symode.networks.windows import Windows
from symode.norm import ErrorNorm
from symode.system.calculus import split_jet, time_derivative
from symode.system.records import Array, Experiment
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Rows, Sampler
from symode.training.collocation.scheme import Scheme

# Longer series are taken in pieces of this many rows, and their matrices are not kept, which bounds the memory.
_PIECE = 4096


def _in_columns(model: Model, expression: sp.Expr) -> sp.Expr:
    """Replace each derivative above the order of the equations, by differentiating these in time."""
    orders = dict(zip(model.system.variables, model.orders, strict=True))
    others = [split_jet(symbol) for symbol in expression.free_symbols - set(model.columns)]
    extra_orders = max((order - orders[name] for name, order in others if name in orders), default=0)

    equations = list(model.equations)
    highest = list(model.highest)
    substitutions = []
    for _ in range(extra_orders):
        equations = [time_derivative(equation, model.system) for equation in equations]
        highest = [time_derivative(symbol, model.system) for symbol in highest]
        matrix, right = sp.linear_eq_to_matrix(equations, highest)
        substitutions.append(dict(zip(highest, matrix.LUsolve(right), strict=True)))
    for substitution in reversed(substitutions):
        expression = expression.xreplace(substitution)
    return expression


@lru_cache(maxsize=64)
def _observation_block(lowered: Lowered, expression: sp.Expr) -> Block:
    return lowered.block([_in_columns(lowered.model, expression)])


class Trajectory:
    """An experiment with its present curve, `piecewise`, which also fixes the mesh, the modes and the junctions."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, experiment: Experiment) -> None:
        self.scheme = scheme
        self.piecewise = piecewise
        self.experiment = experiment
        self.coupled = CoupledSystem(scheme, piecewise)
        self.windows = self.coupled.count
        # The number of the curve's weights.
        self.size = self.coupled.n_weights
        self.observation_count = sum(len(series.times) for series in experiment.series)
        self._samplers: dict[bytes, Sampler] = {}
        # By index, the Jacobians of the series that are linear in the weights and unknowns.
        self._constant_jacobians: dict[int, Callable[[], sparse.csr_array]] = {}

    def network(self) -> Windows:
        return self.scheme.network([self.piecewise])

    def sampler(self, times: Array) -> Sampler:
        key = times.tobytes()
        sampler = self._samplers.get(key) or Sampler.at(self.scheme, self.piecewise.edges, times)
        if len(times) < _PIECE:
            self._samplers[key] = sampler
        return sampler

    def observation_rows(self, curve: PiecewiseSolution, parameters: Array) -> Iterator[Rows]:
        """Yield, piece by piece, what a curve on this mesh predicts for the observations, with the Jacobian."""
        has_lags = bool(self.scheme.model.system.lags)
        for index, series in enumerate(self.experiment.series):
            block = _observation_block(self.scheme.lowered, series.expression)
            for first in range(0, len(series.times), _PIECE):
                rows = self.sampler(series.times[first : first + _PIECE]).rows(block, curve, parameters)
                if block.is_linear and len(series.times) < _PIECE and not has_lags:
                    rows = Rows(rows.values, self._constant_jacobians.setdefault(index, cache(rows.jacobian)))
                yield rows

    def local_errors(self) -> Array:
        """Return each window's largest local error, relative to the size of its output, (windows,)."""
        sizes = mesh.output_sizes(self.scheme, self.piecewise)
        # No solve has told yet which variables feed which, so each may be lost in the rounding of the largest.
        norm = ErrorNorm(reach=float(sizes.max())).coarsened()
        return np.asarray((mesh.local_errors(self.scheme, self.piecewise) / norm.scales(sizes)).max(1))

    def refined(self, which: Mask, onto: Scheme | None = None) -> "Trajectory":
        """Return the same curve with the chosen windows halved, and on the nodes of `onto` if that is given."""
        onto = onto or self.scheme
        return Trajectory(onto, mesh.refined(self.scheme, self.piecewise, which, onto), self.experiment)


def pack(trajectories: Sequence[Trajectory], unknowns: Array) -> Tensor:
    """Join the weights of all trajectories, and then the unknowns, into one vector."""
    weights = [own.coupled.pack(own.piecewise, np.zeros(0)) for own in trajectories]
    return torch.cat([*weights, torch.as_tensor(unknowns)])


def unpack(trajectories: Sequence[Trajectory], packed: Tensor) -> tuple[list[PiecewiseSolution], Array]:
    """Split such a vector into a curve on each trajectory's mesh, and the unknowns."""
    sizes = [own.size for own in trajectories]
    *weights, unknowns = torch.split(packed, [*sizes, len(packed) - sum(sizes)])
    curves = [own.coupled.unpack(part)[0] for own, part in zip(trajectories, weights, strict=True)]
    return curves, to_numpy(unknowns)


def adopt(trajectories: Sequence[Trajectory], packed: Tensor) -> Array:
    """Make the curves in `packed` the present ones of the trajectories, and return the unknowns."""
    curves, unknowns = unpack(trajectories, packed)
    for trajectory, curve in zip(trajectories, curves, strict=True):
        trajectory.piecewise = curve
    return unknowns
