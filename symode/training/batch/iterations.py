"""Solving the collocation equations of one window for each member, and the transposes of their linearisations.

The equations are rates = formulas(states), where the states are the integrals of the rates. Picard's iteration applies
that as it stands. It needs no matrix, but converges only on windows of a few radians or e-folds of the fastest mode.
Newton's iteration factorises a dense Jacobian for each member, and so takes stiff problems and longer windows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from symode.system.records import Array
from symode.training.arrays import Indices, Mask
from symode.training.batch.kernel import BatchKernel, peaks_of
from symode.training.collocation.dense import DenseMaps
from symode.training.collocation.linear_systems import row_weights

# Even where the solution is at rest, this many sweeps are made: they carry a disturbance that is below the tolerance.
_LEAST_SWEEPS = 8
_MOST_SWEEPS = 30
# The transposed equations get no shorter window if they fail, and so more sweeps.
_MOST_TRANSPOSED_SWEEPS = 80
# Changes this small are rounding.
_ROUNDING = 3e-14
# A change this large beside the states will not settle. Newton's first steps may overshoot from a poor guess.
_DIVERGED = 1e6
_GRACE_STEPS = 3
_MOST_STEPS = 12
# A Jacobian serves another step after a change that is below the first figure, and below this share of the last.
_KEEP_JACOBIAN = 0.03
_CONTRACTION = 0.1
_TINY = 1e-280


class WindowBatch(NamedTuple):
    """The next window of each of some members."""

    # (states, windows)
    first: Array
    # (windows,)
    half_widths: Array
    # (known, nodes, windows)
    known: Array


class Solved(NamedTuple):
    """The result of an iteration."""

    jets: Array
    # (windows,)
    converged: Mask
    # (windows,): each window's length in radians or e-folds of the fastest mode, if that limits the iteration.
    radians: Array | None = None


class Iteration(ABC):
    """One way to solve windows. An instance serves one pass over the span."""

    def __init__(self, kernel: BatchKernel) -> None:
        self.kernel = kernel

    @abstractmethod
    def solve(self, windows: WindowBatch, guess: Array, floors: Array, tolerance: float) -> Solved:
        """Iterate from the jets `guess`, which are overwritten, and need not be the integrals of their rates.

        Changes in the states are relative to their size in the window plus the `floors` (states, windows).
        """

    @abstractmethod
    def solve_transposed(
        self, windows: WindowBatch, jets: Array, slopes: Array, right: Array, tolerance: float
    ) -> Array:
        """Solve for the multipliers (variables, nodes, windows) of the equations, or NaN where that fails.

        `slopes` are the entries of `by_states` at the solution `jets`, and `right` holds the cotangents of the rates.
        """


class Picard(Iteration):
    """Sweeps with no linear solve."""

    def __init__(self, kernel: BatchKernel) -> None:
        super().__init__(kernel)
        # Measuring a change costs as much as a sweep, so it starts a little before the last window was done.
        self._unmeasured = _LEAST_SWEEPS

    def _is_measured(self, sweep: int) -> bool:
        return sweep >= self._unmeasured and (sweep - self._unmeasured) % 2 == 0

    def _remember(self, sweeps: int) -> None:
        self._unmeasured = max(_LEAST_SWEEPS, sweeps - 2)

    def solve(self, windows: WindowBatch, guess: Array, floors: Array, tolerance: float) -> Solved:
        kernel = self.kernel
        formulas = kernel.equations.program.at(windows.known)
        tolerance = max(tolerance, _ROUNDING)
        jets = guess
        states = jets[kernel.states]
        for sweep in range(1, _MOST_SWEEPS + 1):
            before = states.copy() if self._is_measured(sweep) else None
            formulas(states, jets[kernel.highest])
            kernel.integrate(jets, windows.first, windows.half_widths)
            if before is not None:
                sizes = peaks_of(states) + floors
                distances = (peaks_of(before - states) / sizes).max(0)
                if not ((distances > tolerance) & (sizes.max(0) < 1 / _TINY)).any():
                    break
        self._remember(sweep)
        # After k sweeps over r radians, the change is about r^k / k!.
        radians = np.where(distances > _ROUNDING, (distances * math.factorial(sweep)) ** (1 / sweep), 0.0)
        return Solved(jets, distances <= tolerance, radians)

    def solve_transposed(
        self, windows: WindowBatch, jets: Array, slopes: Array, right: Array, tolerance: float
    ) -> Array:
        kernel = self.kernel
        by_states = kernel.equations.by_states
        tolerance = max(tolerance, _ROUNDING)
        cotangents = np.empty(jets.shape)
        multipliers = cotangents[kernel.highest]
        multipliers[...] = right
        for sweep in range(1, _MOST_TRANSPOSED_SWEEPS + 1):
            before = multipliers.copy() if self._is_measured(sweep) else None
            by_states.transposed_times(slopes, multipliers, cotangents[kernel.states])
            multipliers[...] = right
            kernel.integrate_transposed(cotangents, windows.half_widths)
            if before is not None:
                sizes = peaks_of(multipliers)
                unsettled = (peaks_of(multipliers - before) > tolerance * sizes + _ROUNDING * sizes.max(0)).any(0)
                if not unsettled.any():
                    break
        self._remember(sweep)
        multipliers[..., unsettled] = np.nan
        return multipliers


class Factors:
    """The factorised Jacobian of each window. LAPACK called for one at a time is as quick as torch's batched form."""

    def __init__(self, kernel: BatchKernel, count: int) -> None:
        self.kernel = kernel
        self._weights = np.empty((count, kernel.scheme.n_rates))
        self._factors: dict[int, tuple[Array, Array]] = {}

    def update(self, chosen: Indices, jets: Array, slopes: Array, half_widths: Array) -> None:
        """Factorise the `chosen` windows anew. The other arguments have all windows."""
        scheme = self.kernel.scheme
        by_states = self.kernel.equations.by_states
        partials = np.zeros((len(chosen), scheme.n_nodes, scheme.n_variables, scheme.n_jets))
        partials[..., scheme.n_states :] = np.eye(scheme.n_variables)
        partials[..., by_states.rows, by_states.columns] = -slopes.T[chosen]
        weights = row_weights(partials, peaks_of(jets).T[chosen, None])
        partials *= weights
        self._weights[chosen] = weights.reshape(len(chosen), -1)
        jacobians = DenseMaps(scheme, half_widths[chosen, None, None]).chain(partials)
        for window, jacobian in zip(chosen.tolist(), jacobians.reshape(len(chosen), -1, scheme.n_rates), strict=True):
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

    def solve(self, windows: WindowBatch, guess: Array, floors: Array, tolerance: float) -> Solved:
        kernel = self.kernel
        by_states = kernel.equations.by_states
        formulas = kernel.equations.program.at(windows.known)
        tolerance = max(tolerance, _ROUNDING)
        count = len(windows.half_widths)
        factors = Factors(kernel, count)
        jets = guess
        states = jets[kernel.states]
        pending = np.ones(count, bool)
        outdated = pending
        converged = ~pending
        previous = np.full(count, np.nan)

        for step in range(_MOST_STEPS):
            before = states.copy()
            residuals = jets[kernel.highest] - formulas(before)
            if outdated.any():
                slopes = by_states.entries(before, windows.known)
                factors.update(outdated.nonzero()[0], jets, slopes, windows.half_widths)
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
        self, windows: WindowBatch, jets: Array, slopes: Array, right: Array, tolerance: float
    ) -> Array:
        count = len(windows.half_widths)
        factors = Factors(self.kernel, count)
        factors.update(np.arange(count), jets, slopes, windows.half_widths)
        return factors.solve_transposed(right)
