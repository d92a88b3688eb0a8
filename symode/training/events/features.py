"""Looking between a window's nodes: for pulses, poles and delayed features that the nodes miss, and a domain's edge.

A narrow feature leaves no trace in the residual at the nodes. But it lies at a zero or an extremum of some function's
argument (`compiler.analysis.hazards`), and the argument is smooth, so its Chebyshev series shows where to look. A
position is the time within a window, mapped to [-1, 1].
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from symode.compiler.analysis.hazards import Kind
from symode.compiler.runtime.lowered import Table
from symode.system.records import Array
from symode.training.arrays import Indices, Mask, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.events import chebyshev
from symode.training.events.chebyshev import NEGLIGIBLE, POSITIONS

# From this position on, a feature lies at the end of the window.
AT_END = 1 - 1e-6

# A pulse can hide only where its argument spans this much, or the logarithm of a steep power does.
_WIDE = 8.0
# A singularity can be near only where the logarithm of its argument spans this much.
_WIDE_LOGARITHM = 3.0
# An argument is resolved when its series ends this small; for a power law, relative to its size.
_RESOLVED = 1e-4
# A function that changes by this share of its range from a candidate position to the next node is not resolved.
_ABRUPT = 0.3
# Nor is one whose argument is this many times further from a singularity at the next node.
_NEARER = 1.5
# A function is flat if it changes by this share of its value.
_FLAT = 1e-9
# The far tail of a pulse of height 1 may go unresolved below this.
_FAR_TAIL = 1e-40

# The zeros of a denominator up to this position are inside the window. Each is examined at these offsets.
_INSIDE = 1 - 1e-9
_OFFSETS = np.array([[-1e-7], [1e-7], [1e-4]])
# A numerator cancels a denominator if their zeros are no further apart than this share of the denominator's size.
CANCELLED = 1e-12
# A denominator's constant term tells the two apart if it is this many times as large.
_TELLING = 10.0
# A window goes this share of the way to a pole.
_APPROACH = 0.9

# A lagged value that passes more edges than this is checked there, to this many times the error that its nodes show.
_FEW_EDGES = 2
_LAG_MARGIN = 30.0


class WindowScan:
    """One window of a piecewise solution, sampled at the Chebyshev `POSITIONS`."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> None:
        self.scheme = scheme
        self.piecewise = piecewise
        self.window = window
        self.parameters = parameters

    def at(self, positions: Array) -> Tensor:
        """Evaluate the columns, (positions, columns)."""
        sampler = Sampler(self.scheme, self.piecewise.edges, int(self.window), positions)
        return sampler.columns(self.piecewise, self.parameters)

    @cached_property
    def columns(self) -> Tensor:
        """The columns at `POSITIONS`."""
        return self.at(POSITIONS)

    def expand(self, table: Table) -> tuple[Array, Array]:
        """Return each expression's samples and its Chebyshev series, both (expressions, positions)."""
        samples = to_numpy(table(self.columns)).T
        return samples, chebyshev.through(samples)

    def time(self, position: float) -> float:
        """Return the time at a position."""
        start, end = self.piecewise.edges[self.window : self.window + 2].tolist()
        return float(start + (end - start) * (position + 1) / 2)

    def delayed_edges(self, delays: list[float]) -> Array:
        """Return the positions to which constant delays bring the edges of earlier windows."""
        start, end = self.piecewise.edges[self.window : self.window + 2]
        times = np.add.outer(delays, self.piecewise.edges[: self.window + 1]).ravel()
        return np.asarray(2 * (times - start) / (end - start) - 1)

    def misses_delayed_feature(self, x: Array, positions: Array, tolerance: float) -> bool:
        """Tell whether a lagged value has a feature between the nodes, at which `x` holds the columns.

        Such a feature needed short windows when it first came, so the `positions` of their edges show where to look.
        """
        basis = self.scheme.basis
        positions = positions[np.abs(positions) < AT_END]
        if len(positions) <= _FEW_EDGES * len(self.scheme.model.system.lags):
            return False
        lags = self.scheme.model.layout.lags
        values = to_numpy(self.at(positions))[:, lags]
        interpolated = to_numpy(basis.rates(torch.as_tensor(positions))) @ x[:, lags]
        local_errors = np.abs(to_numpy(basis.weakest) @ x[:, lags]).max(0)
        allowed = _LAG_MARGIN * (local_errors + tolerance * np.abs(values).max(0))
        return bool((np.abs(values - interpolated) > allowed).any())

    def pulse(self, suspects: Mask, approach_poles: bool = True) -> float | None:
        """Find the first position at which one of the `suspects` among the pulses does what the nodes do not see.

        The window should end there; if that is at either end, it should be shorter. A window could glide through a
        faint pole at which the solution itself turns away, so with `approach_poles` it ends a little short of one.
        """
        found: list[float] = []
        for index in np.flatnonzero(suspects).tolist():
            view = PulseView(self, index)
            if not view.finite:
                continue
            if view.kind is not Kind.BRANCH_POINT and not view.resolved:
                return 1.0
            found += view.unresolved_positions().tolist()
            if approach_poles and view.kind is Kind.POLE:
                found += (_APPROACH * (view.poles() + 1) - 1).tolist()
        return min(found, default=None)

    def passes_pole(self, suspects: Mask) -> bool:
        """Tell whether the solution itself carries one of the `suspects` through a pole."""
        jets = self.scheme.model.jets
        views = (PulseView(self, index) for index in np.flatnonzero(suspects).tolist())
        return any(
            view.kind is Kind.POLE and view.finite and view.pulse.argument.has(*jets) and len(view.poles())
            for view in views
        )

    @cached_property
    def pulse_arguments(self) -> tuple[Array, Array]:
        """The samples and the series of every pulse's argument."""
        return self.expand(self.scheme.lowered.pulse_tables[1])


class PulseView:
    """One of the model's pulses, within one window."""

    def __init__(self, scan: WindowScan, index: int) -> None:
        self.scan = scan
        self.index = index
        self.pulse = scan.scheme.lowered.pulses[index]
        self.kind = self.pulse.kind
        self.samples = scan.pulse_arguments[0][index]
        self.series = scan.pulse_arguments[1][index]
        # An argument that overflows or has no value is left to the pulses inside it.
        self.finite = bool(np.isfinite(self.series).all())

    @property
    def resolved(self) -> bool:
        """Whether the series follows the argument well enough to place its zeros and extrema."""
        sizes = np.abs(self.samples)
        scale = sizes.max() if self.pulse.power else 1.0
        allowed = max(sizes.min() / 100, _RESOLVED * scale, 100 * NEGLIGIBLE * sizes.max())
        return bool(np.abs(self.series[-4:]).max() <= allowed)

    def evaluate(self, positions: Array) -> tuple[Array, Array]:
        """Return the function and the argument at these positions."""
        x = self.scan.at(positions)
        functions, arguments = self.scan.scheme.lowered.pulse_tables
        return to_numpy(functions(x))[:, self.index], to_numpy(arguments(x))[:, self.index]

    def unresolved_positions(self) -> Array:
        """Find the candidate positions at which the function is far from what the neighbouring nodes show."""
        nodes = self.scan.scheme.basis.nodes
        candidates = self._candidates()
        functions, arguments = self.evaluate(np.concatenate([nodes, candidates]))
        following = np.searchsorted(nodes, candidates)
        neighbours = np.clip([following - 1, following], 0, len(nodes) - 1)
        own = slice(len(nodes), None)
        at_end = np.abs(candidates) == 1
        vanishes = np.abs(arguments[own]) < NEGLIGIBLE * np.abs(self.series).sum()

        if self.kind is Kind.CENTRE:
            functions = _bounded(functions)
            abrupt, spread = _abrupt(functions[: len(nodes)], functions[own], neighbours)
            return np.asarray(candidates[abrupt & (~at_end | (spread > _FAR_TAIL))])

        # Only a minimum of the argument's magnitude counts: the series of one that spans many decades has others.
        ratios = np.abs(arguments[neighbours] / arguments[own])
        beside = POSITIONS.searchsorted(candidates)
        lowest_beside = np.abs(self.samples[np.clip([beside - 1, beside], 0, len(POSITIONS) - 1)]).min(0)
        minimal = np.where(at_end, ratios.min(0) >= 1, np.abs(arguments[own]) <= lowest_beside * (1 + _FLAT))
        # An argument that vanishes at an end makes that a singular end, which the nodes stay clear of.
        counted = minimal & ~(vanishes & at_end)
        # An argument that changes sign is at a pole or a domain's edge, which are handled apart, or is only noise.
        one_sided = self.samples.min() >= 0 or self.samples.max() <= 0
        near = one_sided & (ratios.max(0) > _NEARER)
        if self.kind is Kind.BRANCH_POINT:
            return np.asarray(candidates[counted & near])
        # At a zero that the numerator cancels there must be no edge, where the last node would evaluate 0/0.
        abrupt, _ = _abrupt(functions[: len(nodes)], np.where(counted, functions[own], np.nan), neighbours)
        return np.asarray(candidates[counted & (abrupt | (near & ~vanishes))])

    def _candidates(self) -> Array:
        """List the window's ends, the argument's extrema and, for a function that is centred on them, its zeros."""
        positions = [np.array([-1.0, 1.0]), chebyshev.zeros(chebyshev.derivative(self.series))]
        if not self.pulse.power:
            positions.append(chebyshev.zeros(self.series))
        candidates = np.concatenate(positions)
        return np.asarray(candidates[candidates <= 1])

    def poles(self, slack: float = CANCELLED) -> Array:
        """Find the zeros of the denominator, inside the window, that the numerator does not cancel to `slack`."""
        zeros = chebyshev.zeros(self.series)
        zeros = zeros[np.abs(zeros) < _INSIDE]
        if not len(zeros):
            return zeros
        # The series of an argument that spans many decades has zeros of its own, where the argument keeps its sign.
        between = (np.append(-1.0, zeros) + np.append(zeros, 1.0)) / 2
        functions, arguments = self.evaluate(np.concatenate([(zeros + _OFFSETS).ravel(), between]))
        signs = np.sign(arguments[-len(between) :])
        real = signs[1:] * signs[:-1] < 0

        before, after, far = functions[: -len(between)].reshape(len(_OFFSETS), -1)
        denominators = arguments[: -len(between)].reshape(len(_OFFSETS), -1)
        residues = np.abs((before - after) / (1 / denominators[0] - 1 / denominators[1]))
        constant_term = abs(float(self.pulse.argument.as_coeff_Add()[0]))
        size = np.abs(self.series).sum() + constant_term / 10
        cancelled = (np.abs(before) <= 2 * np.abs(far)) & (residues <= slack * size * np.abs(far))
        if 0 < constant_term < _TELLING * slack * size and self.pulse.argument.has(*self.scan.scheme.model.jets):
            # In c/(K + c), the two zeros are K apart, which only a window with a smaller range can show.
            return np.asarray(zeros[real])
        return np.asarray(zeros[real & ~cancelled])


def _bounded(values: Array) -> Array:
    """Map a function's values into [-1, 1]. Where it is huge, either the nodes see it or it is in a denominator."""
    sizes = np.abs(values)
    if np.fmin.reduce(sizes) >= 1:
        return 1 / values
    return np.asarray(np.sign(values) / (1 + 1 / sizes))


def _abrupt(at_nodes: Array, at_candidates: Array, neighbours: Indices) -> tuple[Mask, float]:
    """Tell which candidates' values are far from those at their `neighbours` (2, candidates); and the values' range."""
    spread = float(np.ptp(np.concatenate([at_nodes, at_candidates[np.isfinite(at_candidates)]])))
    changes = np.abs(at_nodes[neighbours] - at_candidates).max(0)
    return (changes > _ABRUPT * spread + _FLAT * np.abs(at_candidates)) | np.isinf(at_candidates), spread


def pulse_suspects(scheme: Scheme, x: Array) -> Mask:
    """Tell which pulses could hide in a window, from columns `x` (points, columns) that reach to both its ends.

    For `x` (points, windows, columns), the answer is (windows, pulses).
    """
    arguments = scheme.lowered.pulse_arguments(x.reshape(-1, x.shape[-1]).T).T
    arguments = arguments.reshape(*x.shape[:-1], len(scheme.lowered.pulses))
    low = np.fmin.reduce(arguments)
    high = np.fmax.reduce(arguments)
    # Across a zero this is NaN or infinite, and either counts as infinite.
    logarithms = np.fmin(np.abs(np.log(high / low)), np.inf)
    powers = scheme.lowered.pulse_powers
    by_power = (powers * logarithms > _WIDE) | (~scheme.lowered.pulses_centred & (logarithms > _WIDE_LOGARITHM))
    return np.asarray(np.where(powers, by_power & (high > low), high - low > _WIDE))


class Domain:
    """Checks that the equations take roots only of numbers that are positive, as far as the accuracy can tell."""

    def __init__(self, scheme: Scheme, tolerance: float) -> None:
        self.scheme = scheme
        self.tolerance = tolerance
        self.peaks = np.zeros(len(scheme.lowered.radicands))

    def holds(self, x: Array) -> bool:
        """Check the columns `x` (points, columns)."""
        if not len(self.peaks):
            return True
        table = self.scheme.lowered.radicand_table
        radicands = to_numpy(table(torch.from_numpy(x)))
        self.peaks = np.fmax(self.peaks, radicands.max(0))
        if (radicands >= 0).all():
            return True
        perturbed = torch.tensor(x)
        perturbed[:, : self.scheme.n_jets] *= 1 + self.tolerance
        uncertainty = self.tolerance * self.peaks + np.abs(to_numpy(table(perturbed)) - radicands)
        return bool((radicands >= -uncertainty).all())
