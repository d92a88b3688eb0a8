"""The estimate of the global error.

A small residual bounds nothing by itself. So the trained curve is put on windows of half the length, where its
residual shows, and one Gauss-Newton step for all of them together carries that residual through the linearised
equations. The step is the error, to first order. Samples of the rounding error ride along as further right sides.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.arrays import EPS, noise, to_numpy
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import Junction, PiecewiseSolution, half_widths_of
from symode.training.collocation.responses import DenseResponses, LargeResponses
from symode.training.collocation.saltation import saltation_map
from symode.training.collocation.scheme import MANY_VARIABLES, PROBES, UNREACHED, Scheme
from symode.training.collocation.solvers import factorise
from symode.training.collocation.stability import FOLDS_PER_NODE, rates

# The step misses the halved windows' own error and the peaks between their nodes; rounding is only sampled.
_SAFETY, _ROUNDING_SAFETY = 3.0, 2.0
# The rounding in evaluating the network, relative to its outputs and its output weights.
_EVALUATION = 8 * EPS
# A variable stays at zero if it is this small beside the others, and within this many times its own rounding error.
_ZERO, _ONLY_ROUNDING = 1e-9, 30.0
# All do if they start from zero and are no more than this, and likewise only rounding.
_NOTHING = 1e-12
# Where its rounding error is not known, it stays at zero if it is this small beside the others.
_INDISTINCT = 1e-14


@dataclass(frozen=True)
class Estimate:
    """For each window, by the time of its end, and each variable: its error, the part due to rounding, and its size."""

    times: Array
    errors: Array
    rounding: Array
    sizes: Array
    # Whether the state at the start is exactly zero.
    from_zero: bool

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        fields = zip(*((part.times, part.errors, part.rounding, part.sizes) for part in parts), strict=True)
        times, errors, rounding, sizes = map(np.concatenate, fields)
        return cls(times, errors, rounding, sizes, parts[0].from_zero)

    @property
    def nothing(self) -> bool:
        """Whether the solution is zero, but for the rounding of terms that cancel."""
        if not self.from_zero or self.sizes.max() > _NOTHING:
            return False
        return bool((np.maximum.accumulate(self.sizes) <= _ONLY_ROUNDING * np.maximum.accumulate(self.rounding)).all())

    def relative(self, errors: Array | None = None) -> Array:
        """For each window, the error up to there by the measure of the contract; or other `errors` likewise."""
        sizes, rounding = np.maximum.accumulate(self.sizes), np.maximum.accumulate(self.rounding)
        largest = sizes.max(1, keepdims=True)
        zero = (sizes <= _ZERO * largest) & (sizes <= _ONLY_ROUNDING * rounding)
        if self.nothing:
            largest, zero = np.ones_like(largest), np.ones_like(zero)
        elif sizes.shape[1] >= MANY_VARIABLES:
            zero |= sizes <= UNREACHED * largest
        scales = np.where(zero, largest, sizes)
        relative = (
            np.maximum.accumulate(self.errors if errors is None else errors) / np.where(scales > 0, scales, 1.0)
        ).max(1)
        return np.where(np.isnan(relative), np.inf, relative)

    def faintest_fault(self, tol: float) -> float:
        """The size of the smallest variable whose error is above `tol`, over the largest's; 1 if a large one's is."""
        sizes, errors = self.sizes.max(0), self.errors.max(0)
        if not errors.max() <= tol * sizes.max():
            return 1.0
        return float(sizes[errors > tol * sizes].min(initial=sizes.max()) / sizes.max())

    @property
    def error(self) -> float:
        return float(self.relative()[-1])


def sizes_of(values: Tensor) -> Tensor:
    """What differences from trained values are relative to: (..., times, variables) to (..., 1, variables)."""
    sizes = values.abs().amax(-2, keepdim=True)
    largest = sizes.amax(-1, keepdim=True)
    return torch.where(sizes > _INDISTINCT * largest, sizes, torch.where(largest > 0, largest, 1.0))


def refine(scheme: Scheme, piecewise: PiecewiseSolution) -> tuple[PiecewiseSolution, Array]:
    """The same curve on halved windows, and the original's values at their nodes."""
    count, size = len(piecewise.states), scheme.n_nodes
    jets = scheme.interpolate(piecewise.states, piecewise.jets, piecewise.half_widths, *scheme.basis.halves)
    middles, original = (
        to_numpy(jets)[:, -1, : scheme.n_states],
        to_numpy(jets)[:, :-1].reshape(2 * count, size, scheme.n_jets),
    )
    states = torch.from_numpy(
        np.concatenate([to_numpy(piecewise.states), middles], 1).reshape(2 * count, scheme.n_states)
    )
    edges = piecewise.edges.repeat(2)[:-1]
    edges[1::2] = (piecewise.edges[1:] + piecewise.edges[:-1]) / 2
    half_widths = half_widths_of(edges)
    modes = None if piecewise.modes is None else piecewise.modes.repeat(2, 0)
    junctions: dict[int, Junction] = {2 * window: junction for window, junction in piecewise.junctions.items()}
    integrated = scheme.integrate(states, torch.from_numpy(original[..., scheme.n_states :]), half_widths)
    # A middle edge is rounded, and moves the nodes near it. Far from time zero, that outweighs a tight tolerance.
    (left, right), values = to_numpy(half_widths).reshape(count, 2).T, original.take(scheme.values, 2)
    shifts = ((left - right) / np.where(left + right, left + right, 1.0)).reshape(-1, 1, 1, 1)
    values += (shifts * (scheme.basis.slides @ values.reshape(count, 2, size, -1))).reshape(values.shape)
    return PiecewiseSolution(edges, half_widths, states, integrated, modes, junctions), values


def _peaks(values: Array) -> Array:
    """The largest magnitudes along the second axis, which NumPy finds several times faster along the first."""
    peaks: Array = np.maximum.reduce(np.abs(values.swapaxes(0, 1), order="C"))
    return peaks


def _measured(
    scheme: Scheme, piecewise: PiecewiseSolution, fine: PiecewiseSolution, values: Array, changes: Array
) -> Estimate:
    """`changes` (halved windows, nodes, variables, 1 + PROBES) are what the step subtracts from the values."""
    shape = len(piecewise.states), 2 * scheme.n_nodes, scheme.n_variables
    changes[..., 0] += values - to_numpy(fine.jets).take(scheme.values, 2)
    peaks = _peaks(changes.reshape(*shape, -1))
    peaks[np.isnan(peaks)] = np.inf
    sizes = _peaks(values.reshape(shape))
    rounding = _ROUNDING_SAFETY * peaks[..., 1:].max(-1) + _EVALUATION * (sizes + scheme.weight_sizes(piecewise))
    return Estimate(
        piecewise.edges[1:],
        _SAFETY * peaks[..., 0] + rounding,
        rounding,
        sizes,
        not to_numpy(piecewise.states)[0].any(),
    )


def estimate_coupled(
    scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array, free: int = 0
) -> tuple[Estimate, Array]:
    """The estimate by one sparse solve, and the errors of the first `free` parameters, which the conditions set."""
    fine, values = refine(scheme, piecewise)
    coupled = CoupledSystem(scheme, fine)
    rows = coupled.rows(fine, parameters)
    jacobian, count = rows.jacobian(), coupled.n_weights + free
    rounding = coupled.rounding(fine, parameters, jacobian)
    if not rounding.any():
        # A curve that is zero throughout has no rounding, but may be one of many: see how one of size 1 fares.
        rounding = (abs(jacobian) @ coupled.scales(fine, parameters))[:, None] * noise(rounding.shape)
    solve = factorise(jacobian[:, :count], coupled.scales(fine, parameters)[:count])
    steps = solve(np.column_stack([rows.values, rounding]))
    changes = [to_numpy(coupled.unpack(torch.as_tensor(step))[0].jets)[..., scheme.values] for step in steps.T.copy()]
    return _measured(scheme, piecewise, fine, values, np.stack(changes, -1)), _SAFETY * np.abs(
        steps[coupled.n_weights :]
    ).max(1)


class MarchingEstimator:
    """The same step for an initial-value problem, where it can follow the march piece by piece.

    Each piece after the first repeats the last window of the one before.
    """

    def __init__(self, scheme: Scheme, parameters: Array, stable: bool = False) -> None:
        """`stable` says that longer windows on the same curve were already found to follow its growing modes."""
        self.scheme, self.parameters, self.stable = scheme, parameters, stable
        self.parts: list[Estimate] = []
        # Whether some window was too long to follow a growing mode, which makes the estimate void from there on.
        self.outrun = False
        self._carried: Array | None = None
        self._steps: list[tuple[PiecewiseSolution, Array, Array]] = []

    def feed(self, piecewise: PiecewiseSolution) -> None:
        scheme = self.scheme
        fine, values = refine(scheme, piecewise)
        times = scheme.times(fine.edges[:-1, None], fine.edges[1:, None], scheme.basis.nodes)
        assert fine.modes is not None
        x = np.concatenate([to_numpy(fine.jets), scheme.known(times, self.parameters, fine.modes[:, None])], 2)
        starts, changes = self._sweep(fine, x)
        part = _measured(scheme, piecewise, fine, values, changes.take(scheme.values, 2))
        self._steps.append((fine, starts[..., 0], changes[..., 0].copy()))
        self.parts.append(part if self.stable else self._voided(part, fine, x))

    def _voided(self, part: Estimate, fine: PiecewiseSolution, x: Array) -> Estimate:
        """The estimate, infinite for windows that are too long for a growing mode."""
        scheme, stride = self.scheme, 1 if self.scheme.dense else 2
        growth = rates(scheme, x[::stride, scheme.n_nodes // 2], 2 * to_numpy(fine.half_widths)[::stride, 0, 0])[0]
        outrun = growth.reshape(len(part.times), -1).max(1) > FOLDS_PER_NODE * scheme.n_nodes
        if not outrun.any():
            return part
        self.outrun = True
        return replace(part, errors=np.where(outrun[:, None], np.inf, part.errors))

    def corrected(self) -> PiecewiseSolution:
        """The curve after the step, on the halved windows. It must have no junctions."""
        parts = [
            replace(fine, states=fine.states - torch.from_numpy(starts), jets=fine.jets - torch.from_numpy(changes))
            for fine, starts, changes in self._steps
        ]
        if len(parts) == 1:
            return parts[0]
        parts[1:] = [part.part(2) for part in parts[1:]]
        edges = np.concatenate([parts[0].edges[:1], *(part.edges[1:] for part in parts)])
        half_widths, states, jets = (
            torch.cat(each) for each in zip(*((p.half_widths, p.states, p.jets) for p in parts), strict=True)
        )
        return PiecewiseSolution(edges, half_widths, states, jets, np.concatenate([part.modes for part in parts]))

    def _sweep(self, fine: PiecewiseSolution, x: Array) -> tuple[Array, Array]:
        """Carry the step from window to window; returns it for the starting states and for the jets."""
        scheme, count = self.scheme, len(fine.states)
        states, n_states = to_numpy(fine.states), scheme.n_states
        # What each window's start differs by from the end before it, and the rounding there.
        jumps = np.empty((count, n_states, 1 + PROBES))
        jumps[0, :, 0], jumps[1:, :, 0] = 0, states[1:] - to_numpy(fine.jets)[:-1, -1, :n_states]
        jumps[..., 1:] = states[..., None] * noise((count, n_states, PROBES))
        if self._carried is not None:
            jumps[0] = self._carried
        saltations = {window: saltation_map(scheme, fine, window, self.parameters) for window in fine.junctions}
        for window, (state, _) in saltations.items():
            jumps[window, :, 0] = states[window] - state

        respond = (DenseResponses if scheme.dense else LargeResponses)(scheme, fine, x)
        end = respond.end(0, jumps[0])
        for window in range(1, count):
            jumps[window] += saltations[window][1][:, : scheme.n_jets] @ end if window in saltations else end[:n_states]
            end = respond.end(window, jumps[window])
        self._carried = jumps[-2]
        return jumps, respond.jets(jumps)
