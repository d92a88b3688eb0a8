"""Modes that the windows are too long to follow.

Collocation damps every mode that is too fast for its window, whether or not the equations do. A long window thus
follows an unstable solution as calmly as a stable one, and so does the error estimate, which is collocation too. The
rates of the modes tell the two apart.
"""

import math

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Mask
from symode.training.collocation.frozen_modes import (
    MANY_STATES,
    Rates,
    exact_rates,
    fastest_rate,
    jacobians,
    rate_bounds,
    slow_rates,
)
from symode.training.collocation.scheme import Scheme

__all__ = ["UnresolvedModes", "fastest_rate", "longest_window", "vanishing_mode"]

# A window follows a mode that grows by up to this many e-folds, or turns by this many radians, for each node.
FOLDS_PER_NODE = 0.75
# A mode that decays by more e-folds than this for each radian is gone within any window that is too long for it.
_HEAVY_DAMPING = 0.3
# From one sample to the next, a mode keeps at least this share of its frequency.
_SAME_MODE = 0.3
# An eigenvalue's real part is known to this share of its size.
_EIGENVALUE_ROUNDING = 1e-12
# A window's error shows about this share of a mode that it drops.
_VISIBLE_SHARE = 0.1
# Growth by up to this many e-folds is within the safety factor of the estimate.
_HARMLESS_FOLDS = 1.0
# A mode that has decayed by this many e-folds is below the rounding of any later window.
_EXTINCT_FOLDS = 60.0
# The rates can change within a long window, so small stiff systems are sampled this often in each.
_STIFF_SAMPLES = 5
_FEW_STATES = 8
# Entries past this mean that the system is not in Fuchs's form; exponents below its inverse count as zero.
_FUCHSIAN = 1e3


def _rates(scheme: Scheme, x: Array, lengths: Array, resting: Mask, following: bool = False) -> Rates:
    """Return the modes' rates (points, modes), or a bound on them wherever that rules out unresolved growth.

    While `following` a mode that was dropped before, any growth counts.
    """
    if scheme.pools and not scheme.dense:
        return slow_rates(scheme, x, lengths, resting)
    if scheme.n_states < MANY_STATES and not scheme.model.system.lags:
        return exact_rates(scheme, x, lengths, resting)
    limit = FOLDS_PER_NODE * scheme.n_nodes
    bounds = rate_bounds(scheme, x, lengths)
    after_drop = np.logical_or.accumulate(bounds.imag > limit) | following
    doubtful = np.flatnonzero(bounds.real > np.where(after_drop, 0.0, limit))
    # The dense matrices of a large system are formed one at a time.
    batches = doubtful[:, None] if scheme.n_states >= MANY_STATES else doubtful[None]
    found = [exact_rates(scheme, x[own], lengths[own], resting[own]) for own in batches if len(own)]
    rates = np.repeat(bounds[:, None], max((part.shape[1] for part in found), default=1), 1)
    for own, part in zip(batches, found, strict=False):
        rates[own] = 0.0
        rates[own, : part.shape[1]] = part
    return rates


def _ringing(rates: Rates) -> Mask:
    """Tell which modes rotate with little or no damping."""
    return np.asarray(rates.real > -_HEAVY_DAMPING * np.abs(rates.imag))


def demands(rates: Rates) -> Array:
    """Return the e-folds or radians of each mode that a window has to follow. One that dies down makes no demand."""
    return np.asarray(np.maximum(rates.real, np.abs(rates.imag) * _ringing(rates)))


def longest_window(scheme: Scheme, x: Array, length: float) -> float:
    """Return the longest window that follows every growing or ringing mode at the points `x` (points, columns).

    The answer is sharp only where it is below `length`, whose sign is the direction of the march.
    """
    if not scheme.n_states:
        return math.inf
    moving = np.bincount(scheme.owner, x[:, : scheme.n_jets].any(0)) > 0
    rates = _rates(scheme, x, np.full(len(x), length), np.tile(~moving, (len(x), 1)))
    fastest = demands(rates).max()
    return float(abs(length) * FOLDS_PER_NODE * scheme.n_nodes / fastest) if fastest > 0 else math.inf


class UnresolvedModes:
    """Bounds the error that hides in modes that the windows damp and the equations amplify.

    A mode that rotates too fast for a window is dropped there, at about the size of that window's error. From then on
    it is followed by its frequency, and grows or decays as the real part of its rate says, whatever the later windows'
    lengths. Windows are given in the order of the march, in one call or several.
    """

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self.limit = FOLDS_PER_NODE * scheme.n_nodes
        # Whether some such mode grew, so that shorter windows would give a smaller bound.
        self.grew = False
        # The dropped mode: its frequency (zero if there is none), its size in each variable, and its growth in
        # e-folds since it was smallest and since it was last dropped.
        self._frequency = 0.0
        self._sizes = np.zeros(scheme.n_variables)
        self._regrowth = 0.0
        self._since_drop = 0.0

    def hidden_errors(self, x: Array, lengths: Array, errors: Array, resting: Mask) -> Array | float:
        """Return what to add to the estimate's `errors` (windows, variables).

        `x` (2 * windows, nodes, columns) and the signed `lengths` are those of the halved windows. The `resting`
        variables (windows, variables) are exactly zero and free of error, so that their modes cannot be excited.
        """
        if not self.scheme.n_states:
            return 0.0
        rates, lengths = self._sampled_rates(x, lengths, resting)
        dropped = (np.abs(rates.imag) > self.limit) & _ringing(rates)
        too_fast = rates.real.max((1, 2)) > self.limit
        if not (self._frequency or dropped.any() or too_fast.any()):
            return 0.0

        hidden = np.zeros_like(errors)
        samples = rates.shape[1]
        for window in range(len(errors)):
            for sample in range(samples if lengths[window] else 0):
                self._follow(rates[window, sample], dropped[window, sample], lengths[window], errors[window], samples)
                if self._regrowth > _HARMLESS_FOLDS:
                    hidden[window] = np.fmax(hidden[window], self._sizes / _VISIBLE_SHARE)
        hidden[too_fast] = np.where(resting[too_fast], 0.0, np.inf)
        self.grew |= bool(hidden.any())
        return hidden

    def _sampled_rates(self, x: Array, lengths: Array, resting: Mask) -> tuple[Rates, Array]:
        """Return the rates (windows, samples, modes) at evenly spread times, over the lengths (windows,) of a half."""
        scheme = self.scheme
        count = len(resting)

        def at(halves: slice, nodes: list[int]) -> Rates:
            points = x[halves][:, nodes].reshape(-1, x.shape[2])
            samples = len(points) // count
            own_lengths = lengths[::2].repeat(samples)
            rates = _rates(scheme, points, own_lengths, resting.repeat(samples, 0), bool(self._frequency))
            return rates.reshape(count, samples, -1)

        if scheme.n_states >= MANY_STATES or (scheme.pools and not scheme.dense):
            return at(slice(0, None, 2), [-1]), lengths[::2]
        rates = at(slice(None), [scheme.n_nodes // 2])
        if scheme.n_states <= _FEW_STATES and not scheme.model.system.lags and np.abs(rates).max() > self.limit:
            positions = (2 * np.arange(_STIFF_SAMPLES) + 1) / _STIFF_SAMPLES - 1
            rates = at(slice(None), np.abs(scheme.basis.nodes - positions[:, None]).argmin(1).tolist())
        return rates, lengths[::2]

    def _follow(self, rates: Rates, dropped: Mask, length: float, errors: Array, samples: int) -> None:
        """Carry the dropped mode over one of a window's `samples`, where the modes have these `rates` (modes,)."""
        frequencies = np.abs(rates.imag / length)
        candidates = dropped | (frequencies > _SAME_MODE * self._frequency) if self._frequency else dropped
        if dropped.any():
            self._sizes = np.fmax(self._sizes, errors)
            self._since_drop = 0.0
        if not candidates.any():
            return
        growths = np.where(candidates, rates.real - _EIGENVALUE_ROUNDING * np.abs(rates), -np.inf)
        least_stable = growths.argmax()
        folds = 2 * growths[least_stable] / samples

        self._frequency = frequencies[least_stable]
        self._sizes = self._sizes * np.exp(folds)
        self._regrowth = max(self._regrowth + folds, 0.0)
        self._since_drop += folds
        if self._since_drop < -_EXTINCT_FOLDS:
            self._frequency = 0.0


def vanishing_mode(scheme: Scheme, x: Array, distance: float, least: float = 0.0) -> bool:
    """Say whether a mode grows out of nothing at a singular start, as t does in y' = y/t, unseen by the conditions.

    `x` (1, columns) lies this small signed distance from the start. Modes there go as powers of the distance, whose
    exponents are the eigenvalues of the system in Fuchs's form. Only an exponent above `least` counts.
    """
    powers = scheme.depth[: scheme.n_states] - 1.0
    scales = distance**powers
    fuchs = distance * jacobians(scheme, x)[0] * scales / scales[:, None] - np.diag(powers)
    return bool(np.abs(fuchs).max() < _FUCHSIAN and np.linalg.eigvals(fuchs).real.max() > least + 1 / _FUCHSIAN)
