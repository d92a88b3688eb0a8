"""Solving the collocation equations of one window for each member, and the transposes of their linearisations.

The equations are rates = formulas(states), where the states are the integrals of the rates. Picard's iteration applies
that as it stands. It needs no matrix, but converges only on windows of a few radians or e-folds of the fastest mode.
Newton's iteration factorises a dense Jacobian for each member, and so takes stiff problems and longer windows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dgetrf, dgetrs

from symode.networks.device import CPU
from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import Indices, Mask
from symode.training.batch.kernel import BatchKernel, peaks_of
from symode.training.batch.sweeps import Sweep, forward_sweeps, transposed_sweeps
from symode.training.batch.workspace import Workspace
from symode.training.collocation.dense import DenseMaps
from symode.training.collocation.linear_systems import row_weights

# Even where the solution is at rest, this many sweeps are made: they carry a disturbance that is below the tolerance.
_LEAST_SWEEPS = 8
_SWEEPS_TO_A_TEST = 4
_MOST_SWEEPS = 28
# Windows that get no shorter if they fail have more sweeps.
_MOST_FINAL_SWEEPS = 80
# The windows that have not settled go on alone once they are this share of all, if that spares this many numbers.
_FEW_SHARE = 0.5
_WORTH_A_COPY = 3000
# From this many unknowns on, a call's arithmetic on the CPU should outlast its launch on a GPU. This is an estimate.
_DEVICE_NUMBERS = 2**16
# Changes this small are rounding.
_ROUNDING = 3e-14
# A change this large beside the states will not settle. Newton's first steps may overshoot from a poor guess.
_DIVERGED = 1e6
_GRACE_STEPS = 3
_MOST_STEPS = 12
# A Jacobian serves another step after a change that is below the first figure, and below this share of the last.
_KEEP_JACOBIAN = 0.03
_CONTRACTION = 0.1


class WindowBatch(NamedTuple):
    """The next window of each of some members."""

    # (states, windows)
    first: Array
    # (windows,)
    half_widths: Array
    # (known, nodes or 1, windows)
    known: Array

    def take(self, windows: Indices) -> "WindowBatch":
        """Return these windows alone."""
        return WindowBatch(*(field.take(windows, -1) for field in self))


class Solved(NamedTuple):
    """The result of an iteration."""

    jets: Array
    # (windows,)
    converged: Mask
    # (windows,): each window's length in radians or e-folds of the fastest mode, if that limits the iteration.
    radians: Array | None = None


class Iteration(ABC):
    """One way to solve windows. It may work on the `device`, but takes and returns arrays."""

    def __init__(self, kernel: BatchKernel, device: torch.device = CPU) -> None:
        self.kernel = kernel
        self.device = device

    @abstractmethod
    def solve(self, windows: WindowBatch, guess: Array, floors: Array, tolerance: float, is_final: bool) -> Solved:
        """Iterate from the jets `guess`, which are overwritten, and need not be the integrals of their rates.

        Changes in the states are relative to their size in the window plus the `floors` (states, windows). A
        window `is_final` if no shorter one will be tried after a failure.
        """

    @abstractmethod
    def solve_transposed(
        self, windows: WindowBatch, jets: Array, slopes: Array, right: Array, guess: Array, tolerance: float
    ) -> Array:
        """Solve for the multipliers (variables, nodes, windows) of the equations, or NaN where that fails.

        `slopes` are the entries of `by_states` at the solution `jets`, and `right` holds the cotangents of the rates.
        The `guess` is left as it is.
        """


class Picard(Iteration):
    """Sweeps with no linear solve. Once most windows have settled, the others go on without them."""

    def solve(self, windows: WindowBatch, guess: Array, floors: Array, tolerance: float, is_final: bool) -> Solved:
        most = _MOST_FINAL_SWEEPS if is_final else _MOST_SWEEPS
        return self._forward(windows, guess, floors, max(tolerance, _ROUNDING), most, 0)

    def _forward(
        self, windows: WindowBatch, jets: Array, floors: Array, tolerance: float, most: int, done: int
    ) -> Solved:
        """Improve the `jets` in place, after `done` of at `most` sweeps."""
        kernel = self.kernel
        sweep = self._sweep(forward_sweeps(kernel), jets[kernel.highest])
        sweep.load(jets[kernel.states], windows.known, windows.first, windows.half_widths)
        for count in _batches_of_sweeps(done, most):
            changes, sizes = sweep.repeat(count)
            done += count
            sizes += floors
            distances = (changes / sizes).max(0)
            left = np.flatnonzero((distances > tolerance) & (sizes.max(0) < 1 / TINY))
            if _are_few(left, jets[kernel.highest]):
                break
        sweep.store(jets[kernel.states], jets[kernel.highest])
        converged = distances <= tolerance
        # After k sweeps over r radians, the change is about r^k / k!.
        radians = np.where(distances > _ROUNDING, (distances * math.gamma(done + 1)) ** (1 / done), 0.0)
        if len(left) and done < most:
            rest = self._forward(windows.take(left), jets.take(left, -1), floors[:, left], tolerance, most, done)
            jets[..., left], converged[left], radians[left] = rest
        return Solved(jets, converged, radians)

    def solve_transposed(
        self, windows: WindowBatch, jets: Array, slopes: Array, right: Array, guess: Array, tolerance: float
    ) -> Array:
        multipliers = guess.copy()
        self._transposed(multipliers, slopes, right, windows.half_widths, tolerance=max(tolerance, _ROUNDING), done=0)
        return multipliers

    def _transposed(self, multipliers: Array, *given: Array, tolerance: float, done: int) -> None:
        """Improve the `multipliers` in place. `given` has the other inputs of the transposed sweeps."""
        sweep = self._sweep(transposed_sweeps(self.kernel), multipliers)
        sweep.load(multipliers, *given)
        for count in _batches_of_sweeps(done, _MOST_FINAL_SWEEPS):
            changes, sizes = sweep.repeat(count)
            done += count
            left = np.flatnonzero((changes > tolerance * sizes + _ROUNDING * sizes.max(0)).any(0))
            if _are_few(left, multipliers):
                break
        sweep.store(multipliers)
        if done >= _MOST_FINAL_SWEEPS:
            multipliers[..., left] = np.nan
        elif len(left):
            rest = [array.take(left, -1) for array in (multipliers, *given)]
            self._transposed(*rest, tolerance=tolerance, done=done)
            multipliers[..., left] = rest[0]

    def _sweep(self, workspace: Workspace[Sweep], unknowns: Array) -> Sweep:
        return workspace.at(unknowns.shape[1:], self.device if unknowns.size >= _DEVICE_NUMBERS else CPU)


def _batches_of_sweeps(done: int, most: int) -> Iterator[int]:
    """Yield how many sweeps to make before each test of convergence, which costs as much as one."""
    while done < most:
        count = max(_LEAST_SWEEPS - done, _SWEEPS_TO_A_TEST)
        yield count
        done += count


def _are_few(left: Indices, unknowns: Array) -> bool:
    """Tell whether no windows are `left` to settle, or so few that it pays to copy them out of the `unknowns`."""
    count = unknowns.shape[-1]
    spared = unknowns[..., 0].size * (count - len(left))
    return not len(left) or (len(left) <= _FEW_SHARE * count and spared >= _WORTH_A_COPY)


class Factors:
    """The factorised Jacobian of each window. LAPACK called for one at a time is as quick as torch's batched form."""

    def __init__(self, kernel: BatchKernel, half_widths: Array) -> None:
        scheme = kernel.scheme
        self.kernel = kernel
        self._half_widths = half_widths[:, None, None]
        self._maps = DenseMaps(scheme, self._half_widths)
        self._partials = np.zeros((len(half_widths), scheme.n_nodes, scheme.n_variables, scheme.n_jets))
        self._partials[..., kernel.highest] = np.eye(scheme.n_variables)
        self._weights = np.empty((len(half_widths), scheme.n_rates))
        self._factors: dict[int, tuple[Array, Array]] = {}

    def update(self, jets: Array, slopes: Array, chosen: Indices | None = None) -> None:
        """Factorise anew: all windows, or the `chosen` ones. The other arguments have all."""
        scheme = self.kernel.scheme
        by_states = self.kernel.equations.by_states
        count = len(self._weights)
        is_all = chosen is None or len(chosen) == count
        own = slice(None) if chosen is None or is_all else chosen
        partials = self._partials[own]
        partials[..., by_states.rows, by_states.columns] = -slopes.T[own]
        weights = row_weights(partials, jets.T[own])
        self._weights[own] = weights.reshape(len(partials), -1)
        maps = self._maps if is_all else DenseMaps(scheme, self._half_widths[own])
        jacobians = maps.chain(partials * weights).reshape(len(partials), -1, scheme.n_rates)
        for window, jacobian in zip(np.arange(count)[own].tolist(), jacobians, strict=True):
            self._factors[window] = dgetrf(jacobian)[:2]

    def solve(self, chosen: Indices, right: Array) -> Array:
        """Solve for `right` (variables, nodes, windows) in the `chosen` windows. The result is zero in the others."""
        rows = right.T.reshape(self._weights.shape) * self._weights
        return self._substitute(chosen.tolist(), rows, False).reshape(right.T.shape).T

    def solve_many(self, right: Array) -> Array:
        """Solve in all windows for several right sides, (variables, nodes, windows, sides)."""
        by_window = right.transpose(2, 3, 1, 0)
        rows = by_window.reshape(*by_window.shape[:2], -1) * self._weights[:, None]
        for window, sides in enumerate(rows):
            sides[...] = dgetrs(*self._factors[window], sides.T, overwrite_b=True)[0].T
        return rows.reshape(by_window.shape).transpose(3, 2, 0, 1)

    def solve_transposed(self, right: Array) -> Array:
        """Solve the transposed systems of all windows."""
        rows = right.T.reshape(self._weights.shape)
        return (self._substitute(range(len(rows)), rows, True) * self._weights).reshape(right.T.shape).T

    def _substitute(self, chosen: Iterable[int], rows: Array, transposed: bool) -> Array:
        solutions = np.zeros(rows.shape)
        for window in chosen:
            solutions[window] = dgetrs(*self._factors[window], rows[window], transposed)[0]
        return solutions


class Newton(Iteration):
    """Newton's steps. Each member keeps its Jacobian for as long as its steps shrink quickly."""

    def solve(self, windows: WindowBatch, guess: Array, floors: Array, tolerance: float, is_final: bool) -> Solved:
        kernel = self.kernel
        by_states = kernel.equations.by_states
        formulas = kernel.equations.program.at(windows.known, kernel.scheme.n_nodes)
        tolerance = max(tolerance, _ROUNDING)
        count = len(windows.half_widths)
        factors = Factors(kernel, windows.half_widths)
        jets = guess
        states = jets[kernel.states]
        pending = np.ones(count, bool)
        outdated = pending
        converged = ~pending
        previous = np.full(count, np.nan)

        for step in range(_MOST_STEPS):
            before = states.copy()
            if outdated.any():
                slopes = by_states.entries(before, windows.known)
                factors.update(jets, slopes, outdated.nonzero()[0])
            # After the slopes, since a module's values come with those.
            residuals = jets[kernel.highest] - formulas(before)
            if not step:
                # The residuals are extrapolated from the guess to the integrals of its rates.
                kernel.integrate(jets, windows.first, windows.half_widths)
                residuals -= by_states.times(slopes, states - before)
            jets[kernel.highest] -= factors.solve(pending.nonzero()[0], residuals)
            kernel.integrate(jets, windows.first, windows.half_widths)

            distances = (peaks_of(before - states) / (peaks_of(states) + floors)).max(0)
            contraction = np.fmin(2 * distances / previous, 1.0)
            converged = converged | (pending & (distances * contraction <= tolerance))
            pending = pending & ~converged & (distances < (previous if step > _GRACE_STEPS else _DIVERGED))
            if not pending.any():
                break
            outdated = pending & ((distances > _KEEP_JACOBIAN) | (distances > _CONTRACTION * previous))
            previous = distances
        return Solved(jets, converged)

    def solve_transposed(
        self, windows: WindowBatch, jets: Array, slopes: Array, right: Array, guess: Array, tolerance: float
    ) -> Array:
        factors = Factors(self.kernel, windows.half_widths)
        factors.update(jets, slopes)
        return factors.solve_transposed(right)
