"""The estimated error of a piecewise solution, window by window, and its size in the norm of the tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from symode.norm import MOST_NOISE, ONLY_NOISE, ErrorNorm
from symode.system.records import Array
from symode.training.arrays import Indices, Mask
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.reach import Couplings, couplings, direct_reach, full_reach
from symode.training.collocation.scheme import Scheme

# A front has not reached a variable that is this far below what it will bring.
UNREACHED = 1e-30
# A variable lies ahead of a front if even those in its own equation are this far below what the front will bring.
_AHEAD = 0.01
# There it can be had to the tolerance only if that allows this many times its rounding error.
_ROUNDING_MARGIN = 100.0
# Noise that nothing feeds, as in z' = sin(t)^2 + cos(t)^2 - 1, is taken for zero up to this size.
_MOST_UNFED_NOISE = 1e-12


def _running(values: Array) -> Array:
    return np.maximum.accumulate(values)


@dataclass(frozen=True)
class ErrorEstimate:
    """Absolute errors for each window, in the order of marching."""

    # (windows,): where each window begins and ends.
    starts: Array
    times: Array
    # (windows, variables): the largest error, the part of it that is due to rounding, and the largest magnitude.
    errors: Array
    rounding: Array
    sizes: Array
    # (windows,): whether the whole state is exactly zero at the window's start.
    from_zero: Mask
    # (windows, jets): the errors of derivatives too, where an output needs them; else (windows, 0).
    jet_errors: Array
    # (windows,): the error in the times of events and of steep fronts.
    timing: Array

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the estimates of consecutive pieces together."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def part(self, first: int) -> Self:
        """Return the estimate of the windows from `first` on."""
        return type(self)(*(getattr(self, field.name)[first:] for field in fields(self))) if first else self

    def _only_noise(self) -> Mask:
        """Tell which variables (variables,) never rise above the rounding of terms that cancel."""
        sizes = _running(self.sizes)
        small = self.from_zero[0] | (sizes[-1] <= MOST_NOISE * sizes[-1].max())
        noisy = (sizes <= ONLY_NOISE * _running(self.rounding)).all(0)
        return np.asarray(small & noisy & (sizes[-1] <= _MOST_UNFED_NOISE))

    @property
    def is_zero(self) -> bool:
        """Whether the whole solution is zero, but for the rounding of terms that cancel."""
        return bool(self.sizes.max() <= _MOST_UNFED_NOISE and self._only_noise().all())

    def norm(self, scheme: Scheme, curves: Sequence[PiecewiseSolution], parameters: Array, tol: float) -> ErrorNorm:
        """Find which variables are lost in the rounding of those that feed them, along the estimated `curves`.

        A member of a pool has no size of its own either, and is measured against the pool's.
        """
        norm = self._norm_by_feeding(scheme, curves, parameters, tol)
        if not scheme.pools:
            return norm
        members = np.concatenate(scheme.pools)
        shared = np.zeros(scheme.n_variables)
        shared[members] = self.sizes.max(0)[members]
        reach = np.where(norm.stays_at_zero(self.sizes.max(0)), norm.reach, 0.0)
        return ErrorNorm(
            np.where(shared > 0, np.maximum(reach, shared), norm.reach), np.maximum(norm.resolution, shared)
        )

    def _norm_by_feeding(
        self, scheme: Scheme, curves: Sequence[PiecewiseSolution], parameters: Array, tol: float
    ) -> ErrorNorm:
        sizes = self.sizes.max(0)
        rounding = self.rounding.max(0)
        attainable = _ROUNDING_MARGIN * rounding / tol
        largest = sizes.max()
        small = sizes <= np.clip(attainable, MOST_NOISE * largest, _AHEAD * largest)
        if not small.any() and not self.is_zero:
            return ErrorNorm()
        measured = [couplings(scheme, curve, parameters) for curve in curves]
        links = Couplings(*map(np.concatenate, zip(*measured, strict=True)))
        reach = full_reach(links, sizes)

        cancelled = np.fmin(ONLY_NOISE * rounding, MOST_NOISE * reach)
        ahead = (direct_reach(links, sizes) <= _AHEAD * reach) & (rounding <= MOST_NOISE / _ROUNDING_MARGIN * reach)
        unreached = np.where(ahead, np.clip(attainable, UNREACHED * reach, _AHEAD * reach), UNREACHED * reach)
        resolution = np.maximum(cancelled, unreached)
        unfed = self._only_noise() & (sizes > resolution)
        return ErrorNorm(np.where(unfed, 1.0, reach), np.where(unfed, _MOST_UNFED_NOISE, resolution))

    def relative(self, norm: ErrorNorm, errors: Array | None = None) -> Array:
        """Return the error up to each window's end (windows,) in the `norm`; or other `errors` likewise."""
        sizes = _running(self.sizes)
        if np.ndim(norm.reach):
            # Early in a solution that grows, what feeds a variable is smaller too.
            share = np.nan_to_num(sizes.max(1, keepdims=True) / sizes.max(), nan=1.0)
            share = np.where(self._only_noise(), 1.0, share)
            norm = ErrorNorm(share * norm.reach, share * norm.resolution)
        relative = (_running(self.errors if errors is None else errors) / norm.scales(sizes)).max(1)
        if errors is None:
            relative = np.maximum(relative, _running(self.timing) / (np.abs(self.times - self.starts[0]).max() or 1.0))
        return np.where(np.isnan(relative), np.inf, relative)

    def total(self, norm: ErrorNorm) -> float:
        """Return the error over all windows in the `norm`."""
        return float(self.relative(norm)[-1])

    @property
    def error(self) -> float:
        """The error over all windows, in a norm that knows nothing of which variables feed which."""
        return self.total(
            ErrorNorm(1.0, 1.0) if self.is_zero else ErrorNorm.from_noise(self.sizes.max(0), self.rounding.max(0))
        )

    def smallest_failing_size(self, norm: ErrorNorm, tol: float) -> float:
        """Return the size of the smallest variable whose error is above `tol`, over that of the largest variable.

        It is 1 if some error is above `tol` even beside the largest variable.
        """
        scales = norm.scales(self.sizes.max(0))
        errors = self.errors.max(0)
        largest = scales.max()
        if not errors.max() <= tol * largest:
            return 1.0
        return float(scales[errors > tol * scales].min(initial=largest) / largest)

    def _windows_at(self, times: Array) -> Indices:
        lows = np.minimum(self.starts, self.times)
        by_time = lows.argsort(kind="stable")
        return by_time[np.searchsorted(lows[by_time][1:], times, "right")]

    def timing_at(self, times: Array) -> Array:
        """Return bounds (n,) on the errors in the times of the events and fronts that are next to the `times` (n,)."""
        following = np.append(self.timing[1:], 0.0)
        return np.asarray(np.maximum(self.timing, following)[self._windows_at(times)])

    def at(self, scheme: Scheme, times: Array, order: int) -> Array:
        """Return bounds (n, variables) on the errors of a derivative of the variables at the `times` (n,)."""
        windows = self._windows_at(times)
        if not order:
            return self.errors[windows]
        orders = np.array(scheme.model.orders)
        held = np.minimum(order, orders)
        jets = np.where(held < orders, scheme.values + held, scheme.n_states + np.arange(len(orders)))
        # Markov's inequality bounds the derivatives above those that the windows hold.
        lengths = np.abs(self.times - self.starts)[windows, None]
        return np.asarray(self.jet_errors[windows][:, jets] * (2 * scheme.n_nodes**2 / lengths) ** (order - held))
