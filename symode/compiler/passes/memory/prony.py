"""Damped oscillations fitted to a kernel that is known by its values, on [0, length].

The rates come from a matrix pencil: if K is a sum of exponentials, those of K(u + v) and K'(u + v) have them as their
eigenvalues. A singularity at zero gets the rates of a power law as well. The weights are fitted by least squares.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.polynomial import legendre
from numpy.typing import NDArray

from symode.compiler.analysis.hazards import pulses
from symode.compiler.passes.memory.modes import SINCE, Expansion, Mode
from symode.compiler.passes.memory.power_law import PowerLaw
from symode.compiler.runtime.evaluator import evaluate
from symode.system.calculus import partial_derivative
from symode.system.records import Array

Rates = NDArray[np.complex128]

_EPS = float(np.finfo(float).eps)
_NODES, _WEIGHTS = legendre.leggauss(12)
# From the values at a panel's nodes to its last two Legendre terms, and to its values at the two ends.
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
_TO_ENDS = legendre.legvander([-1, 1], len(_NODES) - 1) @ _TO_SERIES
# The panels are halved toward zero at least so often, and at most until this share of the length.
_GRADING = 50
_SHORTEST = 1e-70
_MOST_PANELS = 4000
# The pencil is made from at most so many times, none below this share of the kernel's own scale of time.
_MOST_TIMES = 500
_PENCIL_RANGE = 1e-5
_MOST_MODES = 100
# No mode may grow by more e-folds than this.
_MOST_GROWTH = 100.0
# A mode that decays by this many e-folds within the length comes from a singularity.
_SINGULAR = 1e7
_SCAN = 4097
_ZOOMS = 5


class Fit(NamedTuple):
    """The error of a fit relative to the kernel, both in the mean; and its rows of decay, frequency and two weights."""

    error: float
    table: Array


def expansion_of(table: Array, length: float) -> Expansion:
    """Turn the table of a `Fit` into modes."""
    weights = {}
    scales = {}
    for decay, frequency, cosine, sine in table.tolist():
        mode = Mode(sp.Float(decay), sp.Float(frequency) if frequency else sp.S.Zero)
        weights[mode] = sp.Float(cosine)
        if frequency:
            weights[mode._replace(sine=True)] = sp.Float(sine)
        scales[mode.decay] = math.hypot(cosine, sine) or 1.0
    return Expansion(weights, scales=scales, is_singular=bool(table[:, 0].max() * length > _SINGULAR))


class Kernel:
    """A function of `SINCE`, sampled on panels that resolve it to the relative error `aim`."""

    def __init__(self, kernel: sp.Expr, length: float, aim: float) -> None:
        self.kernel = kernel
        self.length = length
        self.aim = aim
        self.edges = self._resolving_edges()
        self.times, self.quadrature = _gauss(self.edges)
        self.values = self._at(kernel, self.times)
        self.masses = np.abs(self.values) * self.quadrature

    def fit(self, stable: bool) -> Fit:
        """Return the fit with the fewest modes that meets the aim, or else the best. `stable` modes do not grow."""
        best = Fit(math.inf, np.zeros((0, 4)))
        if len(self.edges) > _MOST_PANELS or not np.isfinite(self.values).all():
            return best
        scale = float(self.times.ravel()[np.searchsorted(self.masses.cumsum(), self.masses.sum() / 2)])
        shortest = _PENCIL_RANGE * scale
        singular = self._defects(np.array([0.0, shortest]))[0] > self.aim / 10 * self.masses.sum()
        fast = self._singular_rates(shortest) if singular else np.zeros(0)
        for rates in self._candidates(shortest, shortest if singular else 0.0):
            rates = rates[(rates.imag >= 0) & (rates.real * self.length > -_MOST_GROWTH)]
            if stable:
                rates = np.abs(rates.real) + 1j * rates.imag
            best = min(best, self._least_squares(np.append(rates, fast)), key=lambda fit: fit.error)
            if best.error <= self.aim:
                break
        return best

    def _at(self, expression: sp.Expr, times: Array) -> Array:
        return np.asarray(evaluate([expression], {SINCE: times})[..., 0])

    def _resolving_edges(self) -> Array:
        graded = self.length * 0.5 ** np.arange(_GRADING)
        edges = np.unique([0.0, *graded, *self._narrow_features()])
        while len(edges) <= _MOST_PANELS:
            times, quadrature = _gauss(edges)
            mass = (np.abs(self._at(self.kernel, times)) * quadrature).sum()
            coarse = (self._defects(edges) > max(self.aim / 10, 100 * _EPS) * mass) & (
                edges[1:] > _SHORTEST * self.length
            )
            finer = np.union1d(edges, ((edges[1:] + edges[:-1]) / 2)[coarse])
            if len(finer) == len(edges):
                break
            edges = finer
        return edges

    def _defects(self, edges: Array) -> Array:
        """Estimate for each panel (panels,) the integral of what a polynomial through its nodes misses."""
        values = self._at(self.kernel, _gauss(edges)[0])
        ends = self._at(self.kernel, np.column_stack([edges[:-1], edges[1:]])) - values @ _TO_ENDS.T
        ends[0, 0] = 0.0
        return np.asarray(np.abs(np.hstack([values @ _TO_SERIES[-2:].T, ends])).max(1) * np.diff(edges))

    def _narrow_features(self) -> Iterator[float]:
        """Yield the times at which the argument of some function is nearest to zero. A pulse may hide there."""
        scan = np.linspace(0.0, self.length, _SCAN)
        for pulse in pulses([self.kernel], set()):
            sizes = np.abs(self._at(pulse.argument, scan))
            for index in np.flatnonzero((sizes[1:-1] < sizes[:-2]) & (sizes[1:-1] <= sizes[2:]))[:_MOST_MODES]:
                times = scan[index : index + 3]
                for _ in range(_ZOOMS):
                    times = np.linspace(times[0], times[-1], 201)
                    nearest = 1 + np.abs(self._at(pulse.argument, times[1:-1])).argmin()
                    times = times[nearest - 1 : nearest + 2]
                yield float(times[1])

    def _singular_rates(self, shortest: float) -> Array:
        """Return the rates for the times below `shortest`, where the kernel's integral goes as some power."""
        below = np.interp([shortest / 1e3, shortest], self.times.ravel(), self.masses.cumsum()) / self.masses.sum()
        power = max(math.log(below[1] / max(below[0], _SHORTEST)) / math.log(1e3), 0.02)
        reach = 1e3 * shortest
        rates = PowerLaw(reach, min(self.aim / (below[1] * 1e3**power), 1e-3), power).rates
        return np.asarray(rates[rates * reach > 1])

    def _candidates(self, shortest: float, shift: float) -> Iterator[Rates]:
        """Yield ever larger sets of rates: those of the pencil after `shift`, and then those of a Fourier series."""
        edges = self.edges[(self.edges > shortest) & (self.edges < self.length / 2)]
        # The sum of two times reaches any later feature, so no panel may be wider than the narrowest after it.
        later_widths = np.minimum.accumulate(np.diff(self.edges)[::-1])[::-1]
        edges = np.array([0.0, *edges, (self.length - shift) / 2])
        allowed = later_widths[np.searchsorted(self.edges, edges[1:]).clip(max=len(later_widths) - 1)]
        counts = np.ceil(4 * np.diff(edges) / allowed).clip(4, _MOST_TIMES).astype(np.int64)
        random = np.random.default_rng(0)
        offsets = [(np.arange(count) + random.uniform(0, 1, count)) / count for count in counts]
        times = np.concatenate(
            [low + width * own for low, width, own in zip(edges, np.diff(edges), offsets, strict=False)]
        )
        if len(times) > _MOST_TIMES:
            kept = random.choice(np.arange(_MOST_TIMES // 4, len(times)), 3 * _MOST_TIMES // 4, replace=False)
            times = np.append(times[: _MOST_TIMES // 4], times[np.sort(kept)])

        roots = np.sqrt(np.gradient(times))
        sums = shift + times + times[:, None]
        strengths, vectors = np.linalg.eigh(roots * self._at(self.kernel, sums) * roots[:, None])
        slopes = roots * np.nan_to_num(self._at(partial_derivative(self.kernel, SINCE), sums)) * roots[:, None]
        order = np.argsort(-np.abs(strengths))[:_MOST_MODES]
        strengths = strengths[order]
        basis = vectors[:, order] / np.sqrt(np.abs(strengths) + np.finfo(float).tiny)
        pencil = np.sign(strengths)[:, None] * (basis.T @ slopes @ basis)
        shares = np.abs(strengths / strengths[0])
        for rank in range(max(1, (shares > 100 * self.aim).sum()), (shares > 4 * _EPS).sum() + 1):
            yield -np.linalg.eigvals(pencil[:rank, :rank]).astype(np.complex128)
        for count in range(3, _MOST_MODES // 2, 2):
            yield np.asarray((1 + 1j * np.pi / 2 * np.arange(count)) / self.length, np.complex128)

    def _least_squares(self, rates: Rates) -> Fit:
        waves = np.exp(-np.outer(self.times, rates.conj())) * self.quadrature.reshape(-1, 1)
        columns = np.hstack([waves.real, waves.imag[:, rates.imag > 0]])
        sizes = np.abs(columns).sum(0) + np.finfo(float).tiny
        target = (self.values * self.quadrature).ravel()
        shares = np.linalg.lstsq(columns / sizes, target, rcond=max(self.aim * 1e-4, 10 * _EPS))[0]
        misses = np.abs(columns / sizes @ shares - target).sum() + _EPS * np.abs(shares).sum()
        misses += self._defects(self.edges[:2])[0]

        weights = shares / sizes
        sines = np.zeros(len(rates))
        sines[rates.imag > 0] = weights[len(rates) :]
        table = np.column_stack([rates.real, rates.imag, weights[: len(rates)], sines])
        return Fit(float(misses / self.masses.sum()), table)


def _gauss(edges: Array) -> tuple[Array, Array]:
    """Return the nodes and the weights (panels, nodes) of Gauss's rule on each panel."""
    halves = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + halves * (_NODES + 1), halves * _WEIGHTS
