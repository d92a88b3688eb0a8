"""Periodograms of series with any times, and the damped sinusoids ("tones") that a set of series holds."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, optimize

from symode.system.records import Array, Series

# Uneven times tell frequencies apart far above half their mean rate. They are searched to this many times that.
_BEYOND_NYQUIST = 10
# Gaps within this share of a step, and this share of their own length, of a whole number of steps lie on a lattice.
_OFF_LATTICE = 0.05
_ROUNDING_OF_GAPS = 0.005
# The number of frequencies within the width of a peak.
_OVERSAMPLING = 4
# Times are rounded to a grid for the FFT, whose step turns the highest frequency by this angle.
_PHASE_STEP = 0.6
# Beyond this many samples in the FFT, long series are searched less far above half their mean rate.
_MAX_FFT_SIZE = 2**20
# This many of the highest peaks are fitted, since the gaps between the times can lift a false one.
_PEAKS = 4
# A tone counts if noise alone would give one as strong less often than this.
_FALSE_ALARM = 0.05
# Of aliases that fit alike, the lowest wins: the highest frequency is charged this share of its sum of squares.
_ALIAS_CHARGE = 0.01
# A tone grows or decays by at most this many factors of e over the times.
_MAX_DECAY = 50.0


def highest_frequency(times: Array) -> float:
    """Return the highest angular frequency to look for, given two or more distinct times."""
    gaps = np.diff(np.unique(times))
    affordable = _MAX_FFT_SIZE * _PHASE_STEP / (_OVERSAMPLING * np.pi * len(gaps))
    highest = float(np.clip(affordable, 1, _BEYOND_NYQUIST) * np.pi / gaps.mean())
    # On a lattice, all frequencies above its own Nyquist frequency are aliases.
    for step in gaps.min() / np.arange(1, _BEYOND_NYQUIST + 1):
        steps = gaps / step
        if (np.abs(steps - steps.round()) < _OFF_LATTICE + _ROUNDING_OF_GAPS * steps).all():
            return min(highest, float(np.pi / step))
    return highest


def periodogram(times: Array, values: Array, duration: float, highest: float) -> tuple[Array, Array]:
    """Return angular frequencies up to `highest`, and Schuster's periodogram at them, which is 1 on average for noise.

    `duration` sets the spacing of the frequencies, and is at least the range of the times.
    """
    step = _PHASE_STEP / highest
    size = fft.next_fast_len(int(_OVERSAMPLING * duration / step) + 1, real=True)
    gridded = np.bincount(np.rint((times - times.min()) / step).astype(int), values, size)
    frequencies = 2 * np.pi * fft.rfftfreq(size, step)
    count = np.searchsorted(frequencies, highest, "right")
    return frequencies[:count], np.abs(fft.rfft(gridded)[:count]) ** 2 / (values @ values or 1.0)


def strongest_peak(times: Array, values: Array) -> tuple[float, float]:
    """Return the frequency of the highest peak, and about how often white noise would give one as high."""
    duration = float(np.ptp(times))
    if duration == 0:
        return 0.0, 1.0
    frequencies, power = periodogram(times, values - values.mean(), duration, highest_frequency(times))
    return float(frequencies[power.argmax()]), float(min(1.0, len(power) * np.exp(-power.max())))


class _ToneFit:
    """Fits a straight line plus tones to each series. The tones are shared, and their amplitudes are not.

    A tone is a complex rate: exp(rate t) has its angular frequency as the imaginary part. Amplitudes are eliminated by
    linear least squares (variable projection; Golub and Pereyra, 1973).
    """

    def __init__(self, all_series: Sequence[Series]) -> None:
        times = np.concatenate([series.times for series in all_series])
        self.duration = float(np.ptp(times))
        self.highest = highest_frequency(max((series.times for series in all_series), key=len))
        self.times = [series.times - times.min() for series in all_series]
        self.values = [series.values / series.values.std() for series in all_series]

    def residuals(self, tones: Array) -> list[Array]:
        """Return what the line and the tones leave of each series."""
        left = []
        for times, values in zip(self.times, self.values, strict=True):
            waves = np.exp(np.outer(times, tones) - np.maximum(tones.real, 0) * self.duration)
            basis = np.column_stack([np.ones(len(times)), times / self.duration, waves.real, waves.imag])
            left.append(values - basis @ np.linalg.lstsq(basis, values, rcond=1e-10)[0])
        return left

    def cost(self, tones: Array) -> float:
        return float(sum(left @ left for left in self.residuals(tones)))

    def refined(self, tones: Array) -> Array:
        """Move the tones to the nearest least-squares optimum."""

        def moved(change: Array) -> Array:
            growth, frequency = (change / self.duration).reshape(2, -1)
            limit = _MAX_DECAY / self.duration
            return np.asarray(np.clip(tones.real + growth, -limit, limit) + 1j * np.abs(tones.imag + frequency))

        def residuals(change: Array) -> Array:
            return np.concatenate(self.residuals(moved(change)))

        # With `factor` 1 the first step stays within the width of a peak.
        start = np.zeros(2 * len(tones))
        change = optimize.leastsq(residuals, start, full_output=True, ftol=1e-4, factor=1, diag=np.ones(len(start)))[0]
        return moved(change)

    def with_next_tone(self, tones: Array) -> Array:
        """Add the tone that explains most of what the others leave, and refit them all."""
        powers = []
        for times, left in zip(self.times, self.residuals(tones), strict=True):
            frequencies, power = periodogram(times, left, self.duration, self.highest)
            powers.append(power * (left @ left))
        total = np.sum(powers, 0)
        padded = np.pad(total, 1)
        peaks = np.flatnonzero((total >= padded[:-2]) & (total >= padded[2:]))
        highest_peaks = peaks[np.argsort(-padded[peaks + 1])[:_PEAKS]]
        candidates = [self.refined(np.append(tones, 1j * frequencies[peak])) for peak in highest_peaks]
        return min(candidates, key=lambda own: self.cost(own) * (1 + _ALIAS_CHARGE * own[-1].imag / self.highest))


def find_tones(all_series: Sequence[Series], most: int) -> Array:
    """Return the complex rates of up to `most` tones that stand out from the noise, the strongest first."""
    all_series = [series for series in all_series if np.ptp(series.times) > 0 and np.ptp(series.values) > 0]
    significant = tones = np.zeros(0, complex)
    if not all_series:
        return significant
    fit = _ToneFit(all_series)
    independent_frequencies = fit.highest * fit.duration / np.pi
    for count in range(1, most + 1):
        freedom = sum(len(series.times) - 2 - 2 * count for series in all_series) - 2 * count
        if freedom < 1:
            break
        before = fit.cost(tones)
        tones = fit.with_next_tone(tones)
        # The F test of one more amplitude and phase. A tone may fail it only because the next is still in the noise.
        if independent_frequencies * (fit.cost(tones) / (before or 1.0)) ** (freedom / 2) < _FALSE_ALARM:
            significant = tones
    return significant
