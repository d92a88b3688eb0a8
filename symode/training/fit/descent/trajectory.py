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
from symode.system.continuity import may_jump
from symode.system.records import Array, Experiment, Sample
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Rows, Sampler, stack
from symode.training.collocation.scheme import Scheme
from symode.training.quadrature import Quadrature
from symode.training.values import Readout

# Longer series are taken in pieces of this many rows, and their matrices are not kept, which bounds the memory.
_PIECE = 4096
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(16)
_QUADRATURE_TOL = 1e-9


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
def observation_block(lowered: Lowered, expression: sp.Expr) -> Block:
    """Lower what a column of the data observes."""
    return lowered.block([_in_columns(lowered.model, expression)])


@lru_cache(maxsize=64)
def _condition_block(model: Model, index: int) -> Block:
    """Lower a surplus condition as a function of its samples and the parameters."""
    condition = model.surplus[index]
    columns = [*(sample.symbol for sample in condition.samples), *model.columns[model.layout.parameters]]
    return Block([condition.expression], columns, len(columns))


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
        # By series and expression, the Jacobians that are linear in the weights and unknowns.
        self._constant_jacobians: dict[tuple[int, sp.Expr], Callable[[], sparse.csr_array]] = {}

    def network(self) -> Windows:
        return self.scheme.network([self.piecewise])

    def sampler(self, times: Array) -> Sampler:
        key = times.tobytes()
        sampler = self._samplers.get(key) or Sampler.at(self.scheme, self.piecewise.edges, times)
        if len(times) < _PIECE:
            self._samplers[key] = sampler
        return sampler

    def observation_rows(self, curve: PiecewiseSolution, parameters: Array) -> Iterator[Rows]:
        """Yield, piece by piece, the means that a curve on this mesh predicts for the observations."""
        for index, series in enumerate(self.experiment.series):
            yield from self._along_series(index, series.expression, curve, parameters)

    def prediction_rows(self, curve: PiecewiseSolution, parameters: Array) -> Iterator[Rows]:
        """Yield those means, then the scales of noise that have a formula, and the misses of the surplus conditions."""
        yield from self.observation_rows(curve, parameters)
        for index, series in enumerate(self.experiment.series):
            if series.scale is not None:
                yield from self._along_series(index, series.scale, curve, parameters)
        for index in range(len(self.scheme.model.surplus)):
            yield self._miss(index, curve, parameters)

    def _along_series(
        self, index: int, expression: sp.Expr, curve: PiecewiseSolution, parameters: Array
    ) -> Iterator[Rows]:
        times = self.experiment.series[index].times
        block = observation_block(self.scheme.lowered, expression)
        for first in range(0, len(times), _PIECE):
            rows = self.sampler(times[first : first + _PIECE]).rows(block, curve, parameters)
            if block.is_linear and len(times) < _PIECE and not self.scheme.model.system.lags:
                rows = Rows(rows.values, self._constant_jacobians.setdefault((index, expression), cache(rows.jacobian)))
            yield rows

    def _miss(self, index: int, curve: PiecewiseSolution, parameters: Array) -> Rows:
        """Evaluate one surplus condition."""
        model = self.scheme.model
        samples = [self._sample(sample, curve, parameters) for sample in model.surplus[index].samples]
        by_parameters = sparse.eye_array(len(parameters), self.size + len(parameters), k=self.size, format="csr")
        arguments = stack([*samples, Rows(parameters, lambda: by_parameters)])
        values, partials = _condition_block(model, index).linearise(arguments.values[None])
        return Rows(values[0], lambda: sparse.csr_array(partials[0]) @ arguments.jacobian())

    def _sample(self, sample: Sample, curve: PiecewiseSolution, parameters: Array) -> Rows:
        """Evaluate a value at a point, or an integral. Its Jacobian takes any jumps of the integrand as fixed."""
        if sample.end is None:
            sampler = self.sampler(np.array([sample.start]))
            weights = np.ones(1)
        else:
            times, weights = self._quadrature(sample, curve, parameters)
            sampler = (
                Sampler.at(self.scheme, curve.edges, times) if may_jump(sample.expression) else self.sampler(times)
            )
        rows = sampler.rows(observation_block(self.scheme.lowered, sample.expression), curve, parameters)
        total = sparse.csr_array(weights[None])
        return Rows(total @ rows.values, lambda: total @ rows.jacobian())

    def _quadrature(self, sample: Sample, curve: PiecewiseSolution, parameters: Array) -> tuple[Array, Array]:
        """Return the times and weights (n,) of Gauss's rule on each window, or of an adaptive one for jumps inside."""
        if may_jump(sample.expression):
            rule = self.adaptive_rule(sample, curve, parameters)
            return rule.times.ravel(), rule.weights.ravel()
        edges = np.unique(np.clip(curve.edges, sample.start, sample.end))
        half_widths = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + half_widths * (_GAUSS_NODES + 1)).ravel(), (half_widths * _GAUSS_WEIGHTS).ravel()

    def adaptive_rule(self, sample: Sample, curve: PiecewiseSolution, parameters: Array) -> Quadrature:
        """Integrate along a curve on this mesh, so accurately that differences of the results have digits left."""
        network = self.scheme.network([curve])
        times = np.union1d(to_numpy(network.sample_times()), [sample.start, sample.end or 0.0])
        return Readout(self.scheme.model, network.derivative, parameters, times, _QUADRATURE_TOL).rule(sample)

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
