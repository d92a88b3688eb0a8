"""How accurate a window has to be while marching, and how long the next one may be."""

from typing import NamedTuple

import numpy as np

from symode.system.records import Array
from symode.training.arrays import EPS, largest
from symode.training.collocation.scheme import MANY_VARIABLES, UNREACHED, Scheme

# Magnitudes below this lose digits to underflow.
_TINY = 1e-280
# An error within this many times the measured rounding noise cannot be told from it.
_NOISE_MARGIN = 10.0
# In a large system, the floor of an output that starts from zero is also this share of that of the largest.
FRONT_SHARE = 1e-3
# Windows aim this far below the allowed error, so that few are rejected.
_AIM = 0.02
# The local error goes about as the length to this power for each node.
_ORDER_PER_NODE = 0.7
# A larger error than this in the shortest window is a jump, not an integrable singularity.
_NEGLIGIBLE = 1e-5
_MOST_GROWTH, _MOST_SHRINKAGE = 8.0, 0.1
# A tail this small beside its output is rounding, and says nothing of how much longer a window could be.
_SILENT, _SILENT_GROWTH = 10 * EPS, 3.0


class Accuracy(NamedTuple):
    """Each output's local error is held to `tolerance` times (its size + `floor` times its largest size so far)."""

    tolerance: float
    floor: float
    # Whether windows are kept short enough to follow every growing mode, even one that the solution lacks.
    cautious: bool = False


def stretch(scheme: Scheme, gain: float) -> float:
    """How many times longer a window is whose local error is `gain` times as large."""
    return float(gain ** (1 / (_ORDER_PER_NODE * scheme.n_nodes)))


class StepController:
    """The running magnitudes and rounding noise of the outputs."""

    def __init__(self, scheme: Scheme, accuracy: Accuracy, start: Array) -> None:
        self.scheme, self.tolerance, self.floor = scheme, accuracy.tolerance, accuracy.floor
        self.peaks = np.abs(start[scheme.outputs])
        self.sizes, self.noise = self.peaks, np.zeros(len(scheme.outputs))
        self._floors = np.full(len(scheme.model.columns), np.inf)
        self._silent = False
        # Ahead of a front, outputs grow from zero as high powers of time, which no window follows in relative terms.
        share = max(FRONT_SHARE * self.floor, UNREACHED)
        self._ahead = share * (self.peaks == 0) if scheme.n_variables >= MANY_VARIABLES else None
        # The sizes that `noise` belongs to.
        self._heard: Array | None = None
        self._least = self._least_sizes()

    def _least_sizes(self) -> Array:
        """The size below which an output's own does not count."""
        least: Array = self.floor * self.peaks + _TINY
        if self._ahead is not None:
            least += self._ahead * self.peaks.max()
        return least

    def floors(self) -> Array:
        """What `Window.train` adds to the magnitude of each column."""
        self._floors[self.scheme.outputs] = self._least + self.noise / self.tolerance
        return self._floors

    def set_noise(self, noise: Array) -> None:
        """Take a new measurement of how far rounding moves each output."""
        self.noise, self._heard = _NOISE_MARGIN * noise, None

    def excess(self, jets: Array, half: float) -> float:
        """A trained window's local error, as far as it is above the noise, over what is allowed.

        A window that is then rejected still shows how large its outputs will be, which one that starts from zero needs.
        """
        self.sizes = np.maximum.reduce(np.abs(jets)).take(self.scheme.outputs)
        local_errors = self.scheme.local_errors(jets, half) - self.noise
        relative = largest(local_errors / (self.sizes + self._least))
        if not relative < np.inf:
            return np.inf
        self.peaks, self._silent = np.maximum(self.peaks, self.sizes), relative < _SILENT
        self._least = self._least_sizes()
        return max(relative, 0.0) / self.tolerance

    def negligible(self, jets: Array, half: float) -> bool:
        """Whether a window's local error is at least small beside the largest sizes so far."""
        return bool((self.scheme.local_errors(jets, half) <= _NEGLIGIBLE * self.peaks).all())

    def growth(self, excess: float) -> float:
        """The next window's length over that of one just accepted."""
        if self._heard is not None:
            # Noise fades with an output that decays.
            self.noise = self.noise * np.fmin(self.sizes / self._heard, 1.0)
        self._heard = self.sizes if self.noise.any() else None
        factor = min(self._ideal(excess), _MOST_GROWTH)
        return max(factor, _SILENT_GROWTH) if self._silent else factor

    def shrinkage(self, excess: float, rejections: int) -> float:
        """The same after a rejection. Repeated ones point to a singularity, where the order is low."""
        factor = self._ideal(excess) if excess < np.inf else 0.5
        return max(min(factor, 0.4 ** (rejections - 1)), _MOST_SHRINKAGE)

    def _ideal(self, excess: float) -> float:
        return stretch(self.scheme, _AIM / max(excess, _TINY))
