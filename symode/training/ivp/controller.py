"""The step controller: how accurate a window has to be while marching, and how long the next one may be."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import EPS, largest
from symode.training.collocation.scheme import MANY_VARIABLES, Scheme, pooled

# An error within this many times the measured rounding noise cannot be told from it.
_NOISE_MARGIN = 10.0
# Windows aim this far below the allowed error, so that few are rejected.
_AIM = 0.02
# The local error goes about as the length to this power for each node.
_ORDER_PER_NODE = 0.7
# A larger error than this in the shortest window is a jump, not an integrable singularity.
_NEGLIGIBLE = 1e-5
# The limits on a window's length over that of the one before.
_MOST_GROWTH = 8.0
_MOST_SHRINKAGE = 0.1
# A trend in the lengths counts for no more than this factor.
_MOST_TREND = 2.0
# A local error this small beside its output is rounding, and says nothing of how much longer a window could be. The
# next one then grows at least by the second factor.
_ONLY_ROUNDING = 10 * EPS
_BLIND_GROWTH = 3.0
# With no floor, an output may decay by this many e-folds in a window. Its last values have that many fewer digits.
_MOST_DECAY = 8.0
# The members of a pool matter only through the variables that they feed, whose own local errors show most of that. So
# theirs may be this many times the tolerance, up to the second number.
_POOL_SLACK = 1e4
_LOOSEST_IN_POOL = 1e-2


class Accuracy(NamedTuple):
    """Each output's local error is held to `tolerance` times (its size + `floor` times its largest size so far)."""

    tolerance: float
    floor: float
    # Whether windows are kept short enough to follow every growing or ringing mode, even one that the solution lacks.
    cautious: bool = False
    # Ahead of a front, outputs grow from zero as high powers of time, which no window follows in relative terms. So in
    # a large system, one that starts from zero also has a floor of this share of the largest output.
    front_floor: float = 1e-6


def length_ratio(scheme: Scheme, error_ratio: float) -> float:
    """Return how many times longer a window is whose local error is `error_ratio` times as large."""
    return float(error_ratio ** (1 / (_ORDER_PER_NODE * scheme.n_nodes)))


class StepController:
    """Judges each window's local error against the running magnitudes and the rounding noise of the outputs.

    Attributes:
        sizes: (outputs,) The largest magnitudes in the window that was last judged.
        peaks: (outputs,) The largest magnitudes so far.
        noise: (outputs,) The local error that is put down to rounding.
    """

    def __init__(self, scheme: Scheme, accuracy: Accuracy, start: Array) -> None:
        """`start` (jets,) is where the march begins."""
        self.scheme = scheme
        self.tolerance = accuracy.tolerance
        self.floor = accuracy.floor
        self.peaks = np.abs(start[scheme.outputs])
        self.sizes = self.peaks
        self.noise = np.zeros(len(scheme.outputs))
        self._front_floors = accuracy.front_floor * (self.peaks == 0) if scheme.n_variables >= MANY_VARIABLES else None
        self._least_sizes = self._measure_least_sizes()
        self._column_floors = np.full(len(scheme.model.columns), np.inf)
        self._only_rounding = False
        # The sizes that `noise` belongs to.
        self._sizes_at_noise: Array | None = None
        # The lengths that would have met the aim in the last windows since a discontinuity.
        self._ideal_lengths: deque[float] = deque(maxlen=3)

    def _measure_least_sizes(self) -> Array:
        """Return the sizes (outputs,) below which an output's own does not count."""
        least: Array = self.floor * self.peaks + TINY
        for pool in self.scheme.output_pools:
            least[pool] += min(_POOL_SLACK, _LOOSEST_IN_POOL / self.tolerance) * self.peaks[pool]
        if self._front_floors is not None:
            least += self._front_floors * self.peaks.max()
        return least

    def raise_peaks(self, sizes: Array) -> None:
        """Take note that the outputs get at least as large as `sizes` (outputs,)."""
        self.peaks = np.maximum(self.peaks, sizes)
        self._least_sizes = self._measure_least_sizes()

    def floors(self) -> Array:
        """Return what `Window.train` adds to the magnitude of each column, (columns,)."""
        self._column_floors[self.scheme.outputs] = self._least_sizes + self.noise / self.tolerance
        # The equations of a pool are linear in it, so it has converged once the other variables have.
        for pool in self.scheme.output_pools:
            self._column_floors[self.scheme.outputs[pool]] = np.inf
        return self._column_floors

    def set_noise(self, noise: Array) -> None:
        """Take a new measurement (outputs,) of how far rounding moves each output."""
        self.noise = _NOISE_MARGIN * noise
        self._sizes_at_noise = None

    def excess(self, jets: Array, half_width: float) -> float:
        """Return a trained window's error ratio: its local error, as far as it is above the noise, over that allowed.

        `jets` is (nodes, jets). A window that is then rejected still shows how large its outputs will be, which one
        that starts from zero needs.
        """
        self.sizes = pooled(np.maximum.reduce(np.abs(jets)).take(self.scheme.outputs), self.scheme.output_pools)
        local_errors = self.scheme.local_errors(jets, half_width) - self.noise
        relative = largest(local_errors / (self.sizes + self._least_sizes))
        if not relative < np.inf:
            return np.inf
        self.raise_peaks(self.sizes)
        error_ratio = max(relative, 0.0) / self.tolerance
        decay_ratio = 0.0 if self.floor > TINY else self._decay_ratio(jets)
        self._only_rounding = relative < _ONLY_ROUNDING and decay_ratio <= error_ratio
        return max(error_ratio, decay_ratio)

    def _decay_ratio(self, jets: Array) -> float:
        """Return the error ratio that keeps windows short enough for the end of each to have digits of its own."""
        scheme = self.scheme
        late_sizes = pooled(np.abs(jets[-scheme.n_nodes // 4 :]).max(0).take(scheme.outputs), scheme.output_pools)
        decay = largest(self.sizes / (late_sizes + self._least_sizes + self.noise / math.sqrt(EPS)))
        return float((math.log(max(decay, 1.0)) / _MOST_DECAY) ** (_ORDER_PER_NODE * scheme.n_nodes))

    def negligible(self, jets: Array, half_width: float) -> bool:
        """Say whether a window's local error is at least small beside the largest sizes so far."""
        return bool((self.scheme.local_errors(jets, half_width) <= _NEGLIGIBLE * self.peaks).all())

    def growth(self, error_ratio: float, length: float) -> float:
        """Return the next window's length over the `length` of one that was just accepted."""
        if self._sizes_at_noise is not None:
            # Noise fades with an output that decays.
            self.noise = self.noise * np.fmin(self.sizes / self._sizes_at_noise, 1.0)
        self._sizes_at_noise = self.sizes if np.count_nonzero(self.noise) else None
        factor = self._ideal_factor(error_ratio)
        if self._only_rounding or factor >= _MOST_GROWTH:
            self.forget_trend()
            return min(max(factor, _BLIND_GROWTH), _MOST_GROWTH)
        self._ideal_lengths.append(factor * length)
        return min(factor * self._trend(), _MOST_GROWTH)

    def forget_trend(self) -> None:
        """Take note of a discontinuity, across which earlier lengths say nothing."""
        self._ideal_lengths.clear()

    def _trend(self) -> float:
        """Predict by what factor the ideal length changes next, as Gustafsson's controller does.

        After a stiff transient it grows steadily, and along an oscillation it goes up and down. So the prediction is
        the smaller of the last two changes if they agree in direction, and otherwise none.
        """
        if len(self._ideal_lengths) < 3:
            return 1.0
        first, second, third = self._ideal_lengths
        median = sorted([second / first, third / second, 1.0])[1]
        return min(max(median, 1 / _MOST_TREND), _MOST_TREND)

    def shrinkage(self, error_ratio: float, rejections: int) -> float:
        """Return the same after a rejection. Repeated ones point to a singularity, where the order is low."""
        factor = self._ideal_factor(error_ratio) if error_ratio < np.inf else 0.5
        return max(min(factor, 0.4 ** (rejections - 1)), _MOST_SHRINKAGE)

    def _ideal_factor(self, error_ratio: float) -> float:
        return length_ratio(self.scheme, _AIM / max(error_ratio, TINY))
