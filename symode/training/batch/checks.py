"""What two solves on the same windows can both miss: a pulse, a pole, a domain's edge, lost digits and a fast mode.

These are the acceptance checks of a single march, applied to all windows at once.
"""

import numpy as np
import torch

from symode.system.records import Array
from symode.training.arrays import EPS, Indices, Mask, to_numpy
from symode.training.batch.curves import Curves
from symode.training.batch.kernel import BatchKernel, peaks_of
from symode.training.collocation.frozen_modes import exact_rates, rate_bounds
from symode.training.collocation.stability import FOLDS_PER_NODE, demands
from symode.training.events.features import WindowScan, pulse_suspects

# From this many numbers in their Jacobians on, points are screened by bounds before any eigenvalues are found.
_SCREENED = 600
# A window's modes are found at the nodes nearest to these positions, unless this power of the Jacobian bounds them.
_MODE_POSITIONS = np.array([-0.6, 0.2, 1.0])
_POWER = 4
# Cancellation may cost a rate this share of the tolerance.
_ROUNDING_SHARE = 0.1
# Windows are checked this many at a time.
_WINDOWS = 4096


def _columns(curves: Curves, windows: Indices, positions: Array) -> Array:
    """Return the columns (positions, windows, columns) at the same `positions` s in each of the `windows`."""
    kernel = curves.kernel
    jets = kernel.interpolate(
        curves.jets[..., windows], curves.first[:, windows], curves.half_widths[windows], positions
    )
    times = kernel.scheme.times(curves.starts[windows], curves.ends[windows], positions[:, None])
    known = kernel.known_at(times, curves.parameters[:, curves.members[windows]])
    return np.concatenate([jets, known]).transpose(1, 2, 0)


def _in_parts(curves: Curves) -> list[slice]:
    return [slice(first, first + _WINDOWS) for first in range(0, len(curves.members), _WINDOWS)]


def near_singularities(curves: Curves) -> Mask:
    """Tell which members (members,) have a pulse or a pole between their nodes, or take the root of a zero."""
    scheme = curves.kernel.scheme
    lowered = scheme.lowered
    found = np.zeros(curves.count, bool)
    if not (lowered.pulses or lowered.radicands):
        return found
    powers = curves.kernel.equations.powers
    for part in _in_parts(curves):
        windows = np.arange(len(curves.members))[part]
        x = torch.from_numpy(_columns(curves, windows, np.append(-1.0, scheme.basis.nodes)))
        if powers is not None:
            rows = to_numpy(x).transpose(2, 0, 1)
            bases, exponents = np.split(powers(rows[curves.kernel.states], rows[scheme.model.layout.known]), 2)
            found |= curves.flagged(windows[((bases <= 0) & (exponents < 1)).any((0, 1))])
        if lowered.radicands:
            radicands = to_numpy(lowered.radicand_table(x.flatten(0, 1))).reshape(*x.shape[:2], len(lowered.radicands))
            found |= curves.flagged(windows[~(radicands > 0).all((0, 2))])
        if lowered.pulses:
            suspects = pulse_suspects(scheme, to_numpy(x))
            for place in np.flatnonzero(suspects.any(1)):
                member = curves.members[windows[place]]
                found[member] = found[member] or _scan(curves, windows[place]).pulse(suspects[place]) is not None
    return found


def _scan(curves: Curves, window: int) -> WindowScan:
    piecewise = curves.piecewise(np.array([window]))
    return WindowScan(curves.kernel.scheme, piecewise, 0, curves.parameters[:, curves.members[window]])


def loses_digits(curves: Curves, tol: float) -> Mask:
    """Tell which members (members,) lose too much to cancellation, as (exp(k*t) - 1)/k does for a tiny k."""
    program = curves.kernel.equations.cancellation
    if program is None:
        return np.zeros(curves.count, bool)
    by_window = np.concatenate(
        [
            peaks_of(program(curves.jets[curves.kernel.states, :, windows], curves.known(windows)))
            for windows in _in_parts(curves)
        ],
        1,
    )
    losses, sizes = np.split(curves.largest(np.nan_to_num(by_window)), 2, 1)
    return np.asarray((EPS * losses > _ROUNDING_SHARE * tol * sizes).any(1))


def _spectral_bounds(kernel: BatchKernel, states: Array, known: Array) -> Array:
    """Bound the spectral radius of the Jacobian J at each point (nodes, windows), by the norm of a power of |J|."""
    by_states = kernel.equations.by_states
    sizes = np.abs(by_states.entries(states, known))
    image = np.ones(states.shape)
    for _ in range(_POWER):
        image = np.concatenate([image, by_states.times(sizes, image)]).take(kernel.scheme.successor, 0)
    return np.asarray(image.max(0) ** (1 / _POWER))


def misses_modes(curves: Curves) -> Mask:
    """Tell which members (members,) have a window that is too long for a mode that grows or rings."""
    return curves.flagged(_too_long(curves, np.arange(len(curves.members)), of_perturbations=False))


def misses_perturbations(curves: Curves) -> Mask:
    """Tell which windows (windows,) are too long for a mode that the solution lacks, and that its perturbations have.

    Those are the modes of variables that are exactly zero, and all that decay from the start. `misses_modes` has seen
    to the others.
    """
    has_zero = ~curves.jets[curves.kernel.scheme.values].any(1).all(0)
    return _too_long(curves, np.flatnonzero(has_zero | (curves.ranks == 0)), of_perturbations=True)


def _too_long(curves: Curves, chosen: Indices, of_perturbations: bool) -> Mask:
    """Tell which windows (windows,) are among the `chosen`, and too long for a mode."""
    scheme = curves.kernel.scheme
    limit = FOLDS_PER_NODE * scheme.n_nodes
    nodes = np.abs(scheme.basis.nodes - _MODE_POSITIONS[:, None]).argmin(1)
    found = np.zeros(len(curves.members), bool)
    for first in range(0, len(chosen), _WINDOWS):
        part = chosen[first : first + _WINDOWS]
        jets = curves.jets[..., part[0] : part[-1] + 1].take(nodes, 1).take(part - part[0], 2)
        times = scheme.times(curves.starts[part], curves.ends[part], scheme.basis.nodes[nodes, None])
        known = curves.kernel.known_at(times, curves.parameters[:, curves.members[part]])
        fastest = _spectral_bounds(curves.kernel, jets[curves.kernel.states], known)
        at, places = np.nonzero(~(2 * curves.half_widths[part] * fastest <= limit))
        x = np.concatenate([jets[:, at, places], known[:, at, places]]).T.copy()
        windows = part[places]
        doubtful = np.arange(len(x))
        if len(x) * scheme.n_states**2 > _SCREENED and not of_perturbations:
            bounds = rate_bounds(scheme, x, 2 * curves.half_widths[windows])
            doubtful = np.flatnonzero(~(np.maximum(bounds.real, bounds.imag) <= limit))
        for points in np.array_split(doubtful, 1 + len(doubtful) * scheme.n_states**2 // _WINDOWS**2):
            if not len(points):
                continue
            own = windows[points]
            # A variable that is exactly zero stays so, whatever its modes, until it is perturbed.
            resting = (peaks_of(curves.jets[..., own])[scheme.values].T == 0) & (not of_perturbations)
            rates = exact_rates(scheme, x[points], 2 * curves.half_widths[own], resting)
            counts_decay = of_perturbations & (curves.ranks[own] == 0)
            found[own[np.where(counts_decay[:, None], np.abs(rates), demands(rates)).max(1) > limit]] = True
    return found
