"""The first phase: curves and unknowns train together, while the weight of the equations rises in stages.

A curve that may break the equations can stay on the data however poor the unknowns are, so the sum of squares has few
of the local minima that it has among exact solutions (Ramsay, Hooker, Campbell and Cao, 2007).
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from symode import failures
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.sampling import stack
from symode.training.collocation.solvers import Solve, factorise
from symode.training.fit.steps import Coordinates
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Mask, Trajectory, adopt, pack, unpack
from symode.training.gauss_newton import gauss_newton

# At weight 1 the equations smooth the curve over about half a window.
# It rises slowly while the mesh cannot resolve them, since they would then pull the unknowns the wrong way.
_GROWTH, _SLOW_GROWTH, _HEAVIEST = 5.0, 1.3, 3e3
# The equations hold well enough for the second phase once they make up this share of the cost.
_SETTLED = 0.03
# A stage ends when a step promises to gain less than this share of the cost.
_GAIN, _STEPS = 0.02, 25
_FIRST_DAMPING, _LEAST_DAMPING = 1e-2, 1e-6
# Residuals this small beside the data are as good as none.
_EXACT = 1e-4
# The noise that a ridge is relative to, as a share of the data: before there are residuals, and at the least.
_FIRST_NOISE, _LEAST_NOISE = 0.05, 1e-3
# From this weight on the curve's detail is the equations' and not noise, and windows rougher than this are halved.
_TRUSTED, _ROUGH, _UNRESOLVED, _MOST_GROWTH = 4.0, 3e-3, 1e-2, 12
# An unknown that keeps its sign stays logarithmic this much closer to zero.
_SIGNED_KNEE = 0.03
# One that shrinks by this factor wants the other sign.
_COLLAPSED = 1e-4
# Past this many windows' width, as with delays or periodic conditions, a general sparse solve beats a banded one.
_WIDEST_BAND = 4


@dataclass(frozen=True)
class _Stage:
    """What stays fixed while one weight of the equations is in force."""

    study: FitProblem
    tracks: list[Trajectory]
    first: "_Rows"
    # For each track: the sizes of its weights, and the factors of its rows, the data's first.
    scales: list[Array]
    factors: list[Array]
    low: Array
    high: Array
    knees: Array
    # The noise in the data's weighted rows, which the ridge is relative to.
    noise: float


def _symmetric_solver(matrix: sparse.csr_array, shift: float, window: int) -> Solve:
    """A solver for matrix + shift I, which is positive definite."""
    size = matrix.shape[0]
    below = np.arange(size).repeat(np.diff(matrix.indptr)) - matrix.indices
    if below.max() > _WIDEST_BAND * window:
        return factorise(sparse.csr_array(matrix + shift * sparse.eye_array(size)))
    band = np.zeros((size, below.max() + 1))
    band[matrix.indices[below >= 0], below[below >= 0]] = matrix.data[below >= 0]
    band[:, 0] += shift + 1e-14 * band[:, 0]
    factor, failed = linalg.lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
    return lambda right: np.asarray(right * np.nan if failed else linalg.lapack.dpbtrs(factor, right, lower=True)[0])


class _Rows:
    """The unweighted rows of every track: its data, then its equations, continuity and conditions."""

    def __init__(self, study: FitProblem, tracks: list[Trajectory], packed: Tensor) -> None:
        self.packed, (chains, self.unknowns) = packed, unpack(tracks, packed)
        self.blocks, self.values = [], []
        for track, piecewise in zip(tracks, chains, strict=True):
            parameters = study.parameters(track.experiment, self.unknowns)
            self.blocks.append(stack([*track.data(piecewise, parameters), track.coupled.rows(piecewise, parameters)]))
            observed = np.concatenate([series.values for series in track.experiment.series])
            self.blocks[-1].values[: len(observed)] -= observed
            self.values.append(self.blocks[-1].values)

    @cached_property
    def jacobians(self) -> list[sparse.csr_array]:
        return [block.jacobian() for block in self.blocks]


class _Linearised:
    """The normal equations, with each track's weights eliminated in favour of the unknowns that all share."""

    def __init__(self, stage: _Stage, rows: _Rows) -> None:
        self.stage, self.rows = stage, rows
        self.residuals = [factors * values for factors, values in zip(stage.factors, rows.values, strict=True)]
        self.ridge = stage.noise * stage.study.ridge
        self.cost = float(sum(r @ r for r in (*self.residuals, self.ridge * rows.unknowns)))

    @cached_property
    def _normal(self) -> tuple[list[tuple[sparse.csr_array, Array]], Array]:
        """With B = [the unknowns' columns, residuals]: each track's JᵀJ and JᵀB by its weights, and BᵀB."""
        stage, count = self.stage, len(self.rows.unknowns)
        border = np.column_stack([np.diag(self.ridge), self.ridge * self.rows.unknowns])
        parts, gram = [], border.T @ border
        for jacobian, scales, factors, residuals in zip(
            self.rows.jacobians, stage.scales, stage.factors, self.residuals, strict=True
        ):
            own, size = jacobian[:, : len(scales)], len(scales)
            own.data *= factors.repeat(np.diff(own.indptr)) * scales[own.indices]
            border = np.column_stack([factors[:, None] * jacobian[:, size : size + count].toarray(), residuals])
            transposed = own.T.tocsr()
            parts.append((transposed @ own, transposed @ border))
            gram += border.T @ border
        return parts, gram

    def step(self, damping: float) -> tuple[Tensor, float]:
        stage, unknowns, (parts, gram) = self.stage, self.rows.unknowns, self._normal
        stage.study.check_budget()
        cost = self.cost + _EXACT**2
        reduced, responses = gram.copy(), []
        for (matrix, block_jacobian), track in zip(parts, stage.tracks, strict=True):
            solve = _symmetric_solver(matrix, damping * cost / track.size, track.scheme.n_weights)
            responses.append(solve(block_jacobian))
            reduced -= block_jacobian.T @ responses[-1]
        if not np.isfinite(reduced).all():
            return self.rows.packed * torch.nan, np.inf

        knees = stage.study.knees(np.sqrt(cost / gram.diagonal()[:-1])) * stage.knees
        chart = Coordinates(unknowns, knees, stage.low, stage.high)
        units = np.append(chart.units, 1.0)
        strengths, directions = np.linalg.eigh(reduced * units * units[:, None])
        root = np.sqrt(np.maximum(strengths, 0))[:, None] * directions.T
        change = chart.solve(root[:, :-1], root[:, -1], damping * cost)
        linear = np.append(change, 1.0)
        gain = self.cost - float(np.sum((root @ linear) ** 2))
        changes = [
            scales * (response @ (linear * units)) for scales, response in zip(stage.scales, responses, strict=True)
        ]
        # A heavily damped step gains little without being near the optimum.
        return torch.as_tensor(np.concatenate([*changes, unknowns - chart.moved(change)])), gain / cost * max(
            1.0, damping
        )

    def shares(self) -> tuple[float, float]:
        """The parts of the cost that come from the data, and from the model."""
        parts = [np.split(own**2, [track.cells]) for own, track in zip(self.residuals, self.stage.tracks, strict=True)]
        return sum(float(data.sum()) for data, _ in parts), sum(float(model.sum()) for _, model in parts)

    def improved_by(self, trial: Self) -> bool:
        return trial.cost < self.cost


def _weight_scales(study: FitProblem, track: Trajectory) -> Array:
    """The size of each weight if its variable changes by its own size within half a window."""
    scheme, half_widths = track.scheme, to_numpy(track.piecewise.half_widths)[:, 0]
    sizes = np.maximum(
        np.sqrt(np.mean(to_numpy(track.piecewise.jets)[..., scheme.values] ** 2, (0, 1))), study.sizes / 100
    )
    jets = sizes[scheme.owner] / np.where(half_widths > 0, half_widths, half_widths.max()) ** scheme.derivatives
    return np.hstack([np.tile(jets[:, scheme.n_states :], scheme.n_nodes), jets[:, : scheme.n_states]]).ravel()


def _factors(track: Trajectory, jacobian: sparse.csr_array, scales: Array, cells: Array, weight: float) -> Array:
    """Rows of the model count in units of what their weights' sizes would make them; a window's nodes count as one."""
    norms = np.sqrt(jacobian.power(2) @ np.pad(scales**2, (0, jacobian.shape[1] - len(scales))))[len(cells) :]
    factors = weight / np.where(norms > 0, norms, np.inf)
    factors[: track.coupled.count * track.scheme.n_rates] /= np.sqrt(track.scheme.n_nodes)
    return np.append(cells, factors * np.sqrt(len(cells) / track.coupled.count))


def _stage(
    study: FitProblem,
    tracks: list[Trajectory],
    rows: _Rows,
    deviations: Array,
    weight: float,
    signed: Mask,
    misfit: float,
) -> _Stage:
    """The stage that begins at `rows`, where the data's mean square residual is `misfit`."""
    share, unknowns = 1 / np.sqrt(len(deviations)), rows.unknowns
    cells = np.split(1 / deviations, np.cumsum([track.cells for track in tracks])[:-1])
    scales = [_weight_scales(study, track) for track in tracks]
    factors = [share * _factors(*parts, weight) for parts in zip(tracks, rows.jacobians, scales, cells, strict=True)]
    low = np.where(signed & (unknowns > 0), np.maximum(study.low, unknowns * _COLLAPSED**2), study.low)
    high = np.where(signed & (unknowns < 0), np.minimum(study.high, unknowns * _COLLAPSED**2), study.high)
    noise = share * max(np.sqrt(misfit), _LEAST_NOISE)
    return _Stage(study, tracks, rows, scales, factors, low, high, np.where(signed, _SIGNED_KNEE, 1.0), noise)


def _linearise(stage: _Stage, packed: Tensor) -> _Linearised:
    return _Linearised(stage, stage.first if packed is stage.first.packed else _Rows(stage.study, stage.tracks, packed))


def relax(
    study: FitProblem, tracks: list[Trajectory], unknowns: Array, deviations: Array, weight: float, signed: Mask
) -> tuple[list[Trajectory], Array]:
    """Curves that nearly solve the equations, and their unknowns, starting at this `weight` of the equations.

    `deviations` are the sizes that the cells' residuals count in. The `signed` unknowns keep their signs at first.
    """
    most, collapsed = (
        _MOST_GROWTH * sum(t.size for t in tracks),
        _COLLAPSED * np.minimum(np.abs(unknowns), study.typical),
    )
    rows, damping, misfit = _Rows(study, tracks, pack(tracks, unknowns)), _FIRST_DAMPING, _FIRST_NOISE**2
    while True:
        study.latest[:] = [(tracks, unknowns)]
        linearise = partial(_linearise, _stage(study, tracks, rows, deviations, weight, signed, misfit))
        if not np.isfinite(linearise(rows.packed).cost):
            raise Unsolvable(failures.EQUATIONS_NOT_FINITE)
        descent = gauss_newton(linearise, rows.packed, _GAIN, _STEPS, damping)
        rows, (misfit, broken) = descent.linearisation.rows, descent.linearisation.shares()
        unknowns, damping = adopt(tracks, rows.packed), min(max(descent.damping, _LEAST_DAMPING), _FIRST_DAMPING)

        if (signed & (np.abs(unknowns) < collapsed) & (study.low < 0)).any():
            signed = np.zeros_like(signed)
            continue
        worst = 0.0
        if weight >= _TRUSTED:
            signed, roughness = np.zeros_like(signed), [track.roughness() for track in tracks]
            worst = max(map(np.max, roughness)) if sum(track.size for track in tracks) < most else 0.0
            if worst > _ROUGH:
                tracks = [
                    track.remeshed(track.scheme, own > _ROUGH) for track, own in zip(tracks, roughness, strict=True)
                ]
            if weight >= _HEAVIEST or (worst < _UNRESOLVED and broken < _SETTLED * (misfit + _EXACT**2)):
                return tracks, unknowns
            rows = _Rows(study, tracks, pack(tracks, unknowns)) if worst > _ROUGH else rows
        weight *= _GROWTH if worst < _UNRESOLVED else _SLOW_GROWTH
