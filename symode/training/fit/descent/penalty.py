"""The penalty method: curves and unknowns train together, while the weight of the equations rises in stages.

A curve that may break the equations can stay on the data however poor the unknowns are, so the sum of squares has few
of the local minima that it has among exact solutions (Ramsay, Hooker, Campbell and Cao, 2007).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy
from symode.training.collocation.linear_systems import Solve, factorise
from symode.training.collocation.sampling import Rows, stack
from symode.training.fit.descent.trajectory import Trajectory, adopt, pack, unpack
from symode.training.fit.likelihood.noise import FIRST_LEVEL
from symode.training.fit.problem import FitProblem
from symode.training.fit.search.diagnostics import NEGLIGIBLE_MISFIT
from symode.training.gauss_newton import Correction, levenberg_marquardt

# The weight of the equations. At 1 they smooth the curve over about half a window. It grows slowly while the mesh
# cannot resolve them, since they would then pull the unknowns the wrong way.
_GROWTH = 5.0
_SLOW_GROWTH = 1.3
_MAX_WEIGHT = 3e3
# From this weight on, a curve's detail is the equations' and not noise. The mesh is then refined.
_HEAVY = 4.0
# The method ends once the equations make up less than this share of the data's part of the cost.
_EQUATIONS_HOLD = 0.03

# A stage ends when a step promises to gain less than this share of the cost.
_MIN_GAIN = 0.02
_MAX_STEPS = 25
_FIRST_DAMPING = 1e-2
_MIN_DAMPING = 1e-6
# The least noise that a ridge is relative to, as a share of the data.
_MIN_NOISE = 1e-3

# Local errors: above the first a window is halved, and above the second the mesh does not resolve the equations.
_INACCURATE = 3e-3
_UNRESOLVED = 1e-2
_MAX_MESH_GROWTH = 12

# A hidden variable escapes its equation by shrinking, if a factor such as 1/V makes up for that. The method gives up
# when a stage has not ended, and has left a variable this share of its size.
_COLLAPSED = 0.1
# Past this many windows' width, as with delays or periodic conditions, a general sparse solve beats a banded one.
_MAX_BANDWIDTH = 4


def _symmetric_solver(matrix: sparse.csr_array, shift: float, window_size: int) -> Solve:
    """Factorise the positive definite matrix + shift I. The solver gives NaN if that fails."""
    size = matrix.shape[0]
    below_diagonal = np.arange(size).repeat(np.diff(matrix.indptr)) - matrix.indices
    if below_diagonal.max() > _MAX_BANDWIDTH * window_size:
        return factorise(sparse.csr_array(matrix + shift * sparse.eye_array(size)))
    lower = below_diagonal >= 0
    band = np.zeros((size, below_diagonal.max() + 1))
    band[matrix.indices[lower], below_diagonal[lower]] = matrix.data[lower]
    band[:, 0] += shift + 1e-14 * band[:, 0]
    factor, failed = linalg.lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
    if failed:
        return lambda right: right * np.nan
    return lambda right: np.asarray(linalg.lapack.dpbtrs(factor, right, lower=True)[0])


class _Residuals:
    """The unweighted rows of each trajectory at `packed`: its data, then its equations, continuity and conditions."""

    def __init__(self, problem: FitProblem, trajectories: list[Trajectory], packed: Tensor) -> None:
        self.packed = packed
        curves, self.unknowns = unpack(trajectories, packed)
        self.blocks: list[Rows] = []
        for trajectory, curve in zip(trajectories, curves, strict=True):
            parameters = problem.parameters(trajectory.experiment, self.unknowns)
            block = stack([*trajectory.observation_rows(curve, parameters), trajectory.coupled.rows(curve, parameters)])
            observed = np.concatenate([series.values for series in trajectory.experiment.series])
            block.values[: len(observed)] -= observed
            self.blocks.append(block)

    @cached_property
    def jacobians(self) -> list[sparse.csr_array]:
        return [block.jacobian() for block in self.blocks]


class _Scaling(NamedTuple):
    """The scaling of one trajectory's Jacobian."""

    # The size of each of the curve's weights, which multiplies its column.
    weight_sizes: Array
    row_factors: Array


@dataclass(frozen=True)
class _Stage:
    """What stays fixed while one weight of the equations is in force."""

    problem: FitProblem
    trajectories: list[Trajectory]
    start: _Residuals
    scalings: list[_Scaling]
    # The problem's ridge, in the units of the weighted rows.
    ridge: Array

    @cached_property
    def columns(self) -> Indices:
        """For each trajectory, where its unknowns and then its residuals are among those of all."""
        return np.pad(self.problem.slots, [(0, 0), (0, 1)], constant_values=len(self.ridge))

    def linearise(self, packed: Tensor) -> "_Linearisation":
        is_start = packed is self.start.packed
        return _Linearisation(self, self.start if is_start else _Residuals(self.problem, self.trajectories, packed))


class _Linearisation:
    """The normal equations of a stage, with each curve's weights eliminated in favour of the shared unknowns.

    Below, J is a trajectory's Jacobian by its weights, and B is [its Jacobian by the unknowns, its residuals].
    """

    def __init__(self, stage: _Stage, unweighted: _Residuals) -> None:
        self.stage = stage
        self.unweighted = unweighted
        self.residuals = [
            scaling.row_factors * block.values for scaling, block in zip(stage.scalings, unweighted.blocks, strict=True)
        ]
        self.cost = float(sum(part @ part for part in (*self.residuals, stage.ridge * unweighted.unknowns)))

    @cached_property
    def _normal_equations(self) -> tuple[list[tuple[sparse.csr_array, Array]], Array]:
        """JᵀJ and JᵀB for each trajectory, and the sum of all BᵀB, (unknowns + 1, unknowns + 1)."""
        stage = self.stage
        unknowns = self.unweighted.unknowns
        ridge_rows = np.column_stack([np.diag(stage.ridge), stage.ridge * unknowns])
        gram = ridge_rows.T @ ridge_rows
        products = []
        parts = zip(self.unweighted.jacobians, stage.scalings, self.residuals, stage.columns, strict=True)
        for jacobian, scaling, residuals, columns in parts:
            size = len(scaling.weight_sizes)
            j = jacobian[:, :size]
            j.data *= scaling.row_factors.repeat(np.diff(j.indptr)) * scaling.weight_sizes[j.indices]
            by_unknowns = jacobian[:, size : size + len(columns) - 1].toarray()
            b = np.column_stack([scaling.row_factors[:, None] * by_unknowns, residuals])
            j_transposed = j.T.tocsr()
            products.append((j_transposed @ j, j_transposed @ b))
            gram[np.ix_(columns, columns)] += b.T @ b
        return products, gram

    def marquardt_step(self, damping: float) -> Correction:
        stage = self.stage
        stage.problem.check_budget()
        unknowns = self.unweighted.unknowns
        products, gram = self._normal_equations
        cost = self.cost + NEGLIGIBLE_MISFIT**2

        # The Schur complement BᵀB - BᵀJ (JᵀJ + damping)⁻¹ JᵀB is the problem in the unknowns alone.
        schur = gram.copy()
        responses = []
        for (jtj, jtb), trajectory, columns in zip(products, stage.trajectories, stage.columns, strict=True):
            solve = _symmetric_solver(jtj, damping * cost / trajectory.size, trajectory.scheme.n_weights)
            responses.append(solve(jtb))
            schur[np.ix_(columns, columns)] -= jtb.T @ responses[-1]
        if not np.isfinite(schur).all():
            return Correction(self.unweighted.packed * torch.nan, np.inf)

        # Its square root serves as [Jacobian, residuals] for a step within the bounds.
        transform = stage.problem.transform(unknowns, noticeable=np.sqrt(cost / gram.diagonal()[:-1]))
        units = np.append(transform.units, 1.0)
        eigenvalues, eigenvectors = np.linalg.eigh(schur * units * units[:, None])
        root = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T
        change = transform.bounded_step(root[:, :-1], root[:, -1], damping * cost)

        combination = np.append(change, 1.0)
        to_subtract = [
            scaling.weight_sizes * (response @ (combination * units)[columns])
            for scaling, response, columns in zip(stage.scalings, responses, stage.columns, strict=True)
        ]
        to_subtract.append(unknowns - transform.moved(change))
        gain = self.cost - float(np.sum((root @ combination) ** 2))
        # Heavy damping shrinks the gain in proportion, however far the optimum is.
        undamped_gain = gain * max(1.0, damping)
        return Correction(torch.as_tensor(np.concatenate(to_subtract)), undamped_gain / cost)

    def improved_by(self, trial: Self) -> bool:
        return trial.cost < self.cost

    def cost_of_data_and_equations(self) -> tuple[float, float]:
        data = equations = 0.0
        for residuals, trajectory in zip(self.residuals, self.stage.trajectories, strict=True):
            data += float(np.sum(residuals[: trajectory.observation_count] ** 2))
            equations += float(np.sum(residuals[trajectory.observation_count :] ** 2))
        return data, equations


def _variable_sizes(trajectories: list[Trajectory]) -> Array:
    """Return the largest magnitude of each variable in any of the curves."""
    sizes = [np.abs(to_numpy(own.piecewise.jets)[..., own.scheme.values]).max((0, 1)) for own in trajectories]
    return np.asarray(np.max(sizes, 0))


def _weight_sizes(problem: FitProblem, trajectory: Trajectory) -> Array:
    """Return the size that each weight has if its variable changes by its own size within half a window."""
    scheme = trajectory.scheme
    values = to_numpy(trajectory.piecewise.jets)[..., scheme.values]
    sizes = np.maximum(np.sqrt(np.mean(values**2, (0, 1))), problem.sizes.variables / 100)
    half_widths = to_numpy(trajectory.piecewise.half_widths)[:, 0]
    jets = sizes[scheme.owner] / np.where(half_widths > 0, half_widths, half_widths.max()) ** scheme.derivatives
    return np.hstack([np.tile(jets[:, scheme.n_states :], scheme.n_nodes), jets[:, : scheme.n_states]]).ravel()


def _equation_factors(trajectory: Trajectory, jacobian: sparse.csr_array, weight_sizes: Array) -> Array:
    """Scale the model's rows to the size that the weights give them, and so that all count as much as the data do."""
    squared_sizes = np.pad(weight_sizes**2, (0, jacobian.shape[1] - len(weight_sizes)))
    norms = np.sqrt(jacobian.power(2) @ squared_sizes)[trajectory.observation_count :]
    factors = 1 / np.where(norms > 0, norms, np.inf)
    # The nodes of a window together count as one row.
    factors[: trajectory.windows * trajectory.scheme.n_rates] /= np.sqrt(trajectory.scheme.n_nodes)
    return np.asarray(factors * np.sqrt(trajectory.observation_count / trajectory.windows))


def _scalings(
    problem: FitProblem, trajectories: list[Trajectory], start: _Residuals, sigmas: Array, weight: float
) -> list[_Scaling]:
    """Scale the rows so that the data's part of the cost is their mean square residual, in units of `sigmas`."""
    boundaries = np.cumsum([trajectory.observation_count for trajectory in trajectories])[:-1]
    scalings = []
    for trajectory, jacobian, own in zip(trajectories, start.jacobians, np.split(sigmas, boundaries), strict=True):
        weight_sizes = _weight_sizes(problem, trajectory)
        factors = np.append(1 / own, weight * _equation_factors(trajectory, jacobian, weight_sizes))
        scalings.append(_Scaling(weight_sizes, factors / np.sqrt(len(sigmas))))
    return scalings


def penalty_method(
    problem: FitProblem, trajectories: list[Trajectory], unknowns: Array, weight: float
) -> tuple[list[Trajectory], Array]:
    """Raise the weight of the equations from `weight` until the curves nearly solve them. Return curves and unknowns.

    The residuals of the data count in units of the problem's balanced sigmas, whatever their distribution.
    """
    sigmas = problem.balanced_sigmas
    max_size = _MAX_MESH_GROWTH * sum(trajectory.size for trajectory in trajectories)
    residuals = _Residuals(problem, trajectories, pack(trajectories, unknowns))
    damping = _FIRST_DAMPING
    data_cost = FIRST_LEVEL**2
    while True:
        problem.checkpoint.save(trajectories, unknowns)
        ridge = problem.ridge * max(np.sqrt(data_cost), _MIN_NOISE) / np.sqrt(len(sigmas))
        scalings = _scalings(problem, trajectories, residuals, sigmas, weight)
        stage = _Stage(problem, trajectories, residuals, scalings, ridge)
        if not np.isfinite(stage.linearise(residuals.packed).cost):
            raise Unsolvable(failures.EQUATIONS_NOT_FINITE)

        descent = levenberg_marquardt(
            stage.linearise, residuals.packed, tolerance=_MIN_GAIN, max_steps=_MAX_STEPS, damping=damping
        )
        residuals = descent.linearisation.unweighted
        data_cost, equations_cost = descent.linearisation.cost_of_data_and_equations()
        sizes_before = _variable_sizes(trajectories)
        unknowns = adopt(trajectories, residuals.packed)
        if not descent.converged and (_variable_sizes(trajectories) < _COLLAPSED * sizes_before).any():
            raise Unsolvable(failures.NO_OPTIMUM)
        damping = float(np.clip(descent.damping, _MIN_DAMPING, _FIRST_DAMPING))

        if weight < _HEAVY:
            weight *= _GROWTH
            continue

        errors = [trajectory.local_errors() for trajectory in trajectories]
        can_refine = sum(trajectory.size for trajectory in trajectories) < max_size
        worst_error = max(map(np.max, errors)) if can_refine else 0.0
        is_resolved = worst_error < _UNRESOLVED
        equations_hold = equations_cost < _EQUATIONS_HOLD * (data_cost + NEGLIGIBLE_MISFIT**2)
        if worst_error > _INACCURATE:
            trajectories = [own.refined(error > _INACCURATE) for own, error in zip(trajectories, errors, strict=True)]
        if weight >= _MAX_WEIGHT or (is_resolved and equations_hold):
            return trajectories, unknowns
        if worst_error > _INACCURATE:
            residuals = _Residuals(problem, trajectories, pack(trajectories, unknowns))
        weight *= _GROWTH if is_resolved else _SLOW_GROWTH
