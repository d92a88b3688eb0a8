"""The error of the output columns, and where it is above the tolerance, so that their cells must stay empty.

An output such as log(y) or 1/y magnifies the error of the variables without bound. Its own error is found by evaluating
it on copies of the curve that are moved by their error bounds, and with its sums moved by their rounding.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime.columns import Curve, along_curve
from symode.system.continuity import STEPS, has_steps
from symode.system.records import Array
from symode.system.templates import reformed
from symode.training.arrays import EPS, Indices, Mask, to_numpy

# From times (n,) and the order of a derivative to bounds on the absolute errors (n, variables).
ErrorBounds = Callable[[Array, int], Array]
# For each output's name, closed intervals of time.
EmptyCells = dict[str, list[tuple[float, float]]]

# The curve is moved in this many directions, and in their opposites.
_DIRECTIONS = 4
# The terms of sums are moved by about this share, which stands clear of the rounding that it imitates.
_PROBE = 2.0**-44
# Samples are at most the span over this apart, and closer by the second factor where an output may have poles.
_EVEN_TIMES = 128
_CLOSER = 4
# A peak of the error is resolved once it is less than this factor above the samples this many places to either side.
_SHARP = 1.5
_FLANK = 3
# Peaks are sought only this many rounding errors above zero, and where the output itself peaks.
_NOISE_MARGIN = 8.0
# Peaks that have become this many times as numerous are noise.
_MULTIPLYING = 4
# Each round divides the gaps beside a peak into this many. The ends of an empty stretch get only the first rounds.
_ZOOM = 8
_PEAK_ROUNDS = 16
_EDGE_ROUNDS = 3
# A value is known if its error is below this share of it.
_KNOWN = 0.01
# The scale of an output with a pole is the magnitude that it stays below for this share of the time.
_BULK = 0.98
# Times are evaluated in batches of about this many values of the variables and outputs, or else this many times.
_BATCH_VALUES = 30_000
_LEAST_BATCH = 500
# Noise from no variable, as in sin(t)^2 + cos(t)^2 - 1, is taken for zero up to this size.
_MOST_NOISE = 1e-12


class Samples(NamedTuple):
    """The outputs at increasing times. An error is infinite where the output has no finite value."""

    times: Array  # (n,)
    values: Array  # (n, outputs)
    errors: Array  # (n, outputs)


@lru_cache(maxsize=8)
def _with_probes(expressions: tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
    """Return the expressions, and then the same with each term of each sum moved by its own share near `_PROBE`."""
    done: dict[sp.Basic, sp.Basic] = {}

    def moved(node: sp.Basic) -> sp.Basic:
        # A step is judged by its time, which rounding hardly moves.
        if not node.has(sp.Add) or isinstance(node, STEPS) or node.is_Relational or not node.free_symbols:
            return node
        if node not in done:
            parts = [moved(part) for part in node.args]
            if node.is_Add:
                shares = np.random.default_rng(len(done)).uniform(0.5, 1.5, len(parts)) * _PROBE
                parts = [part * sp.Rational(1 + (-1) ** k * shares[k]) for k, part in enumerate(parts)]
            done[node] = reformed(node, parts)
        return done[node]

    return (*expressions, *map(moved, expressions))


def sample_expressions(
    model: Model, outputs: Sequence[sp.Expr], parameters: Array, curve: Curve, bounds: ErrorBounds, times: Array
) -> Samples:
    """Evaluate `outputs` along a curve, with the errors that follow from the curve's `bounds` and from rounding."""
    expressions = _with_probes(tuple(outputs))
    copies = 1 + 2 * _DIRECTIONS

    def sample(batch: Array) -> Samples:
        random = np.random.default_rng(0)

        def moved_curves(repeated_times: Tensor, order: int) -> Tensor:
            own_times = repeated_times[: len(batch)]
            values = curve(own_times, order)
            shape = _DIRECTIONS, 1, values.shape[1]
            directions = random.uniform(0.7, 1.3, shape) * random.choice([-1, 1], shape)
            directions[0] = 1
            moves = np.concatenate([0 * directions[:1], directions, -directions]) * bounds(to_numpy(own_times), order)
            moves[0] = 0
            return (values + values.new_tensor(moves)).flatten(0, 1)

        table = along_curve(model, moved_curves, expressions, torch.as_tensor(np.tile(batch, copies)), parameters)
        plain, probed = np.split(to_numpy(table).reshape(copies, len(batch), -1), 2, 2)
        values = plain[0].copy()
        # A copy may leave a function's domain where the curve lies on its edge; the opposite copy then shows the error.
        inherited = np.fmax.reduce(np.abs(plain[1:] - values), initial=0.0)
        rounding = np.fmax(np.abs(probed[0] - values), 0.0) * (2 * EPS / _PROBE) + EPS * np.abs(values)
        return Samples(batch, values, np.where(np.isfinite(values), inherited + rounding, np.inf))

    width = len(model.orders) + len(outputs)
    batches = np.array_split(times, 1 + len(times) // max(_BATCH_VALUES // width, _LEAST_BATCH))
    return Samples(*map(np.concatenate, zip(*map(sample, batches), strict=True)))


def _subdivided(lows: Array, highs: Array, counts: Indices) -> Array:
    """Return the times that divide each interval into its count of equal parts, with the low ends."""
    owners = np.arange(len(lows)).repeat(counts)
    places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    return np.asarray(lows[owners] + (highs - lows)[owners] * places / counts[owners])


def intervals_of(times: Array, empty: Mask) -> list[tuple[float, float]]:
    """Return each run of `empty` samples as a closed interval that stops just short of the samples around it."""
    changes = np.flatnonzero(np.diff(empty, prepend=False, append=False))
    lows = np.append(times[0], np.nextafter(times, np.inf))[changes[::2]]
    highs = np.append(np.nextafter(times, -np.inf), times[-1])[changes[1::2]]
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


class OutputCheck:
    """Samples the outputs of a curve densely enough to find where their errors peak.

    Attributes:
        samples: The outputs and their errors.
        scales: (n, outputs) What each error is relative to: the output's largest magnitude or, if it has a pole, the
            larger of the value itself and its usual magnitude.
    """

    def __init__(
        self, model: Model, parameters: Array, curve: Curve, bounds: ErrorBounds, times: Array, tol: float
    ) -> None:
        """The increasing `times` must resolve the curve, and reach from one end of its span to the other."""
        self.model = model
        self.parameters = parameters
        self.curve = curve
        self.bounds = bounds
        self.tol = tol
        polynomial = all(output.expression.is_polynomial() for output in model.system.outputs)
        counts = np.ceil(np.diff(times) * _EVEN_TIMES / (times[-1] - times[0])).astype(np.int64)
        times = np.append(_subdivided(times[:-1], times[1:], counts * (1 if polynomial else _CLOSER)), times[-1])
        self.samples = self._sample(np.unique(times), bounds)
        self._first_peaks = self._known_peaks()
        self._refine(polynomial)

    def _sample(self, times: Array, bounds: ErrorBounds) -> Samples:
        outputs = [output.expression for output in self.model.system.outputs]
        with torch.no_grad(), np.errstate(all="ignore"):
            return sample_expressions(self.model, outputs, self.parameters, self.curve, bounds, times)

    def _known_peaks(self) -> Array:
        """Return each output's largest magnitude (outputs,) among the samples that have digits."""
        _, values, errors = self.samples
        return np.asarray(np.abs(values).max(0, where=errors < _KNOWN * np.abs(values), initial=0.0))

    def _measure_scales(self) -> Array:
        times, values, errors = self.samples
        magnitudes = np.where(errors < _KNOWN * np.abs(values), np.abs(values), 0.0)
        scales = self._known_peaks()
        unbounded = (scales > 2 * self._first_peaks) | np.isinf(values).any(0)
        if unbounded.any():
            bulk = np.quantile(magnitudes, _BULK, 0, method="inverted_cdf", weights=np.gradient(times))
            scales = np.where(unbounded, bulk, scales)
        return np.maximum(scales, magnitudes)

    def _sharp_peaks(self) -> Mask:
        """Mark the samples (n, outputs) at which an error that is still allowed has a peak that they do not resolve."""
        errors = self.samples.errors
        padded = np.pad(errors, ((_FLANK, _FLANK), (0, 0)), "edge")
        shifted = np.array([padded[first : first + len(errors)] for first in range(2 * _FLANK + 1)])
        before = shifted[:_FLANK]
        after = shifted[_FLANK + 1 :]
        highest = (errors >= before[-1]) & (errors >= after[0])
        sharp = errors > _SHARP * np.maximum(before.min(0), after.min(0))
        # The errors are differences of values, and the least of them are only noise.
        clear = (errors > _NOISE_MARGIN * EPS * self.scales) | (np.abs(self.samples.values) >= self._first_peaks)
        return np.asarray(highest & sharp & clear & ~self._failing())

    def _failing(self) -> Mask:
        return np.asarray(~(self.samples.errors <= self.tol * self.scales))

    def _refine(self, polynomial: bool) -> None:
        """Add samples around the peaks of the errors, and at the ends of the stretches where they are too large."""
        first_counts = None
        noise = np.zeros(self.samples.errors.shape[1])
        for turn in range(_PEAK_ROUNDS + 1):
            self.scales = self._measure_scales()
            failing = self._failing()
            self._poles = np.zeros_like(failing) if polynomial else self._sharp_peaks()
            errors = self.samples.errors
            counts = (self._poles & (errors > noise)).sum(0)
            first_counts = counts if first_counts is None else first_counts
            # A closer look shows each pole once, but ever more peaks of noise.
            for output in np.flatnonzero(counts > _MULTIPLYING * (first_counts + 1)):
                noise[output] = _NOISE_MARGIN * np.median(errors[self._poles[:, output], output])
            self._poles &= errors > noise
            peaks = np.asarray(self._poles.any(1))
            gaps = peaks[1:] | peaks[:-1]
            if turn < _EDGE_ROUNDS:
                gaps |= (failing[1:] != failing[:-1]).any(1)
            times = self.samples.times
            new = np.setdiff1d(_subdivided(times[:-1][gaps], times[1:][gaps], np.full(gaps.sum(), _ZOOM)), times)
            if not len(new) or turn == _PEAK_ROUNDS:
                return
            merged = [np.concatenate(pair) for pair in zip(self.samples, self._sample(new, self.bounds), strict=True)]
            order = merged[0].argsort()
            self.samples = Samples(*(part[order] for part in merged))

    def relative_errors(self) -> Array:
        """Return the errors (n, outputs) over their scales."""
        errors = self.samples.errors
        with np.errstate(all="ignore"):
            relative = np.where(errors == 0, 0.0, errors / self.scales)
        return np.where(self._poles | np.isnan(relative), np.inf, relative)

    def reducible_error(self) -> float:
        """Return the largest relative error, but for those at an output's jumps, which no accuracy makes smaller.

        A jump is judged by its time: it is accurate if the samples that fail span less than `tol` of all time.
        """
        times = self.samples.times
        errors = self.relative_errors()
        for output, own in zip(self.model.system.outputs, errors.T, strict=True):
            if own.max() > self.tol and has_steps(output.expression):
                for low, high in intervals_of(times, own > self.tol):
                    failing = (low <= times) & (times <= high)
                    if np.ptp(times[failing]) < self.tol * (times[-1] - times[0]):
                        own[failing] = 0.0
        return float(errors.max())

    def allow_zeros(self, sizes: Array) -> None:
        """Measure the outputs that have no digits anywhere against the variables that feed them, of these `sizes`.

        This is for a solution that is as accurate as can be. An output that is then still only noise, such as the
        drift of an energy, stays at zero, and may change as much as the tolerance on the variables would change it.
        """
        times, values, errors = self.samples
        noise = (np.abs(values) <= errors).all(0) & np.isfinite(errors).all(0)
        if not noise.any():
            return
        span = times[-1] - times[0]
        allowed = self._sample(times, lambda at, order: np.tile(self.tol * sizes / span**order, (len(at), 1))).errors
        # Noise that a smaller error would not shrink, as in 1/(x - y), is no zero.
        zero = noise & ((errors.max(0) <= _KNOWN * allowed.max(0)) | (errors.max(0) <= _MOST_NOISE))
        self.scales = np.where(zero, np.maximum(allowed.max(0), _MOST_NOISE) / self.tol, self.scales)
        self._poles &= ~zero

    def empty_cells(self) -> EmptyCells:
        """Return the intervals in which each output's error is above the tolerance."""
        return self.intervals(~(self.relative_errors() <= self.tol))

    def intervals(self, empty: Mask) -> EmptyCells:
        """Turn the samples (n, outputs) that are marked as `empty` into intervals, by the outputs' names."""
        pairs = zip(self.model.system.outputs, empty.T, strict=True)
        return {output.name: intervals_of(self.samples.times, own) for output, own in pairs if own.any()}
