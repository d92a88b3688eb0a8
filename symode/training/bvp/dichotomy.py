"""Meshes that follow the modes of the linearised equations, and not only the curve.

A boundary problem is well conditioned if the conditions hold each mode at the end from which it decays (a dichotomy).
Collocation carries a mode that is too fast for a window across it at nearly its size, and with the wrong phase. That
hides a resonance, a mode that is held at the wrong end, and one that dies out and grows again, from the solution and
from its error estimate alike.

So the span is divided, for each mode, into stretches over which it keeps growing or keeps decaying. The windows must
follow the mode throughout a stretch, unless they already change its size there by a given number of e-folds. They must
also follow it at turning points, where one stretch may end and the next begin.
"""

import math

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy
from symode.training.bvp.starts import Candidate
from symode.training.collocation import mesh
from symode.training.collocation.frozen_modes import MANY_STATES, Rates, exact_rates
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import FOLDS_PER_NODE

# A mode that the windows change by this many e-folds shows if it is amplified, far above any power of a layer's width.
_FOLDS = 50.0
# A window that spans this many e-folds for each node keeps nearly all digits of a mode at its lower end.
_PRECISE_FOLDS_PER_NODE = 0.35
# The rates are sampled this often in each window, or less often where the eigenvalues cost more than the window.
_SAMPLES = 9
_FEW_STATES = 12
_FEWER_SAMPLES = 3
# A growth rate that dips to this share of its largest in the window may pass through zero between the samples.
_DIP = 0.3
# New windows are this much shorter than they have to be, as the rate varies from one to the next.
_MARGIN = 0.8
_MOST_PASSES = 60
# Following a mode adds at most this many windows.
_MOST_WINDOWS = 20_000


class ModeMesh:
    """Finds the edges that follow the modes along one curve."""

    def __init__(self, scheme: Scheme, curve: Candidate, max_edges: int) -> None:
        self.scheme = scheme
        self.curve = curve
        self.max_edges = min(max_edges, len(curve.piecewise.edges) + _MOST_WINDOWS)
        samples = _SAMPLES if scheme.n_states <= _FEW_STATES else _FEWER_SAMPLES if scheme.n_states < MANY_STATES else 1
        self._positions = -np.cos(np.pi * (np.arange(samples) + 0.5) / samples)
        self._sampled: dict[tuple[float, float], Rates] = {}

    def edges(self) -> Array | None:
        """Return the curve's edges and those that the error estimate needs, which halves them; None if too many."""
        return self._edges(_FOLDS, 2 * FOLDS_PER_NODE * self.scheme.n_nodes)

    def close_edges(self, amplification: float = math.inf) -> Array | None:
        """Return edges that follow the modes closely, until they would show far more than this `amplification`."""
        return self._edges(_FOLDS + 2 * math.log(amplification), _PRECISE_FOLDS_PER_NODE * self.scheme.n_nodes)

    def _edges(self, folds: float, limit: float) -> Array | None:
        """Follow each stretch for `folds` e-folds, by windows of at most `limit` e-folds or radians."""
        edges = self.curve.piecewise.edges
        # The hidden variables of a kernel are held at the proper end by construction.
        if not self.scheme.n_states or self.scheme.pools:
            return edges
        for _ in range(_MOST_PASSES):
            pieces, cuts = self._splits(edges, folds, limit)
            if len(edges) + cuts.sum() > self.max_edges:
                return None
            finer = mesh.subdivide(edges, pieces, cuts)
            if len(finer) == len(edges):
                break
            edges = finer
        return edges

    def _rates(self, edges: Array) -> Rates:
        """Return the rates (windows, samples, modes) over each window's length, in the order of their real parts."""
        scheme = self.scheme
        piecewise = self.curve.piecewise
        windows = list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))
        if new := [window for window in windows if window not in self._sampled]:
            starts, ends = np.array(new).T[..., None]
            times = scheme.times(starts, ends, self._positions).ravel()
            x = to_numpy(Sampler.at(scheme, piecewise.edges, times).columns(piecewise, self.curve.parameters))
            lengths = (ends - starts).repeat(len(self._positions))
            resting = np.zeros((len(x), scheme.n_variables), bool)
            # The dense matrices of a large system are formed one at a time.
            batches = np.arange(len(x))[:, None] if scheme.n_states >= MANY_STATES else [slice(None)]
            rates = np.concatenate([exact_rates(scheme, x[own], lengths[own], resting[own]) for own in batches])
            self._sampled.update(zip(new, np.sort(rates).reshape(len(new), -1, scheme.n_states), strict=True))
        return np.array([self._sampled[window] for window in windows])

    def _splits(self, edges: Array, folds: float, limit: float) -> tuple[Array, Array]:
        """Return into how many pieces to divide each window, and how many of them to cut off, both (windows,)."""
        rates = self._rates(edges)
        sizes = np.abs(rates)
        if not (sizes > limit).any():
            return np.ones(len(rates)), np.zeros(len(rates))
        # Halving grades the mesh toward a turning point, and that often follows the mode for long enough.
        turning = _turning(rates.real, np.diff(edges)) & (np.abs(rates.real).max(1) > limit)
        halved = turning.any(1) & mesh.divisible(edges)
        if halved.any():
            return np.full(len(rates), 2.0), halved.astype(float)

        # The median is not swayed by a singular end.
        speeds = np.median(sizes, 1)
        growths = np.median(rates.real, 1)
        wanting = self._wanting(edges, speeds, growths, folds, limit)

        windows = np.arange(len(rates))
        fastest = (speeds * wanting).argmax(1)
        speed = speeds[windows, fastest]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            enough = np.ceil(folds * speed / np.abs(growths[windows, fastest]) / (_MARGIN * limit))
        # The mode may be far slower at the end from which the pieces are cut.
        at_end = sizes[windows, np.where(mesh.starts_nearer_zero(edges), 0, -1), fastest]
        pieces = np.ceil(np.clip(at_end, limit, np.maximum(speed, limit)) / (_MARGIN * limit))
        return pieces, np.where(wanting.any(1), np.fmin(enough, pieces - 1), 0.0)

    def _wanting(self, edges: Array, speeds: Array, growths: Array, folds: float, limit: float) -> Mask:
        """Tell where a mode has yet to be followed. The other arrays are (windows, modes)."""
        # A mode that changes within the resolution of the time axis cannot be followed.
        too_fast = (speeds > limit) & mesh.divisible(edges, speeds.T / limit).T
        # Over each half of a window, the Padé approximant of exp(z) tends to the size of exp(2n(n + 1)/z).
        n = self.scheme.n_nodes
        kept = np.abs(growths) * np.minimum(1.0, 8 * n * (n + 1) / np.maximum(speeds, limit) ** 2)
        wanting = np.zeros_like(too_fast)
        for mode in np.flatnonzero(too_fast.any(0)):
            signs = np.sign(growths[:, mode])
            stretches = np.append(0, np.cumsum(signs[1:] != signs[:-1]))
            shortfalls = folds - np.bincount(stretches, kept[:, mode])
            for stretch in np.unique(stretches[too_fast[:, mode] & (shortfalls[stretches] > 0)]):
                # Windows are taken in the direction of decay, until what they miss would make up the shortfall.
                own = np.flatnonzero(too_fast[:, mode] & (stretches == stretch))
                own = own[::-1] if signs[own[0]] > 0 else own
                missed = np.abs(growths[own, mode]) - kept[own, mode]
                wanting[own[: np.searchsorted(missed.cumsum(), shortfalls[stretch]) + 1], mode] = True
        return wanting


def _turning(growths: Array, lengths: Array) -> Mask:
    """Tell where a mode's growth (windows, samples, modes) dips toward zero, as (windows, modes)."""
    sizes = np.abs(growths) / lengths[:, None, None]
    in_order = sizes.reshape(-1, sizes.shape[2])
    # A dip is no higher than the samples on either side, which the ends of the span do not have.
    dips = np.zeros(in_order.shape, bool)
    dips[1:-1] = (in_order[1:-1] <= in_order[:-2]) & (in_order[1:-1] <= in_order[2:])
    # One at an edge belongs to both windows.
    dips[1:-1] |= dips[:-2] | dips[2:]
    deep = sizes < _DIP * sizes.max(1, keepdims=True)
    return np.asarray((dips.reshape(sizes.shape) & deep).any(1))
