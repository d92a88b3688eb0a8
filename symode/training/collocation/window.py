"""Training one window from the state at its start, by Newton's method on the collocation equations.

The unknowns are the rates: the highest derivatives at the nodes, flattened by node and variable. The iterate `x` is the
table (nodes, columns) that they give.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from symode.system.records import Array
from symode.training.arrays import EPS, largest, to_numpy
from symode.training.collocation.banded import block_jacobian
from symode.training.collocation.dense import DenseLinearisation, DenseMaps
from symode.training.collocation.linear_systems import LEAST_SIZE, Solve, SquareSystem, factorise
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import PROBES, Scheme
from symode.training.collocation.split import Allowance, split_jacobian
from symode.training.gauss_newton import damped_newton, undamped_newton

# A window that needs more steps than this is better made shorter; one that cannot be gets damped steps.
_STEPS = 10
_DAMPED_STEPS = 200
# States that differ by less than this factor need no weights on their equations.
_GRADED = 1e-8
# An iterative solve is refined to this share of its solution, or to the second of the variables' rounding.
_PRECISION = 1e-6
_ROUNDING_SHARE = 0.01
# In a Newton step it may leave this share of the step's square, or of the tolerance.
_FORCING = 0.1
# After a Newton step of less than this share of the variables, the split matrices serve again.
_SMALL_STEP = 0.1


class Window(ABC):
    """The collocation equations of one window."""

    scheme: Scheme
    # (nodes, columns): the columns where all rates are zero.
    base: Array
    # (columns,): what is added to each column's magnitude when a change in it is judged; infinite where it is not.
    floors: Array
    # How far from the solution training may end, in that measure.
    tolerance: float

    @abstractmethod
    def linearise(self, x: Array, gap: Array | None = None) -> "Iterate":
        """Linearise at `x` (nodes, columns). Adding `gap` to `x` makes it satisfy the integration constraints."""

    @abstractmethod
    def from_rates(self, rates: Array) -> Array:
        """Return the change in the columns (nodes, columns) for a change in the rates (rates,)."""

    def train(self, start: Array, floors: Array, tolerance: float, damped: bool) -> Array | None:
        """Solve for the columns from a guess of the jets, (1, jets) or (nodes, jets). Return None on failure.

        The guess need not satisfy the integration constraints: a constant state is far better than any polynomial.
        """
        self.floors = floors
        self.tolerance = tolerance
        guess = self.base.copy()
        guess[:, : self.scheme.n_jets] = start
        if damped:
            descent = damped_newton(self.linearise, self.holding(guess), tolerance=tolerance, max_steps=_DAMPED_STEPS)
        else:
            gap = self.base - guess
            descent = undamped_newton(
                lambda x: self.linearise(x, gap if x is guess else None),
                guess,
                tolerance=math.inf if self.scheme.lowered.equations.is_linear else tolerance,
                max_steps=_STEPS,
            )
        return descent.weights if descent.converged else None

    def holding(self, x: Array) -> Array:
        """Integrate the highest derivatives in `x`, (1, columns) or (nodes, columns), from the window's start."""
        scheme = self.scheme
        return self.base + self.from_rates(np.resize(x[:, scheme.n_states : scheme.n_jets], scheme.n_rates))

    def noise(self, x: Array) -> Array:
        """Estimate how far rounding alone moves each output near `x`, as (outputs,)."""
        iterate = self.linearise(x)
        samples = self.scheme.rounding(x).reshape(-1, PROBES)
        changes = np.abs([self.from_rates(iterate.solve(sample)) for sample in samples.T])
        return np.asarray(np.where(changes < np.inf, changes, 0.0).max((0, 1))[self.scheme.outputs])


class Iterate(SquareSystem[Array]):
    """A window's equations, linearised at the columns `x`. With a `gap`, the `residuals` are those at `x + gap`."""

    window: Window
    x: Array
    gap: Array | None
    residuals: Array

    @abstractmethod
    def solve(self, residuals: Array) -> Array:
        """Return the change in the rates that would cause these residuals."""

    def solve_for_step(self, residuals: Array) -> Array:
        """Do so only as accurately as a Newton step needs it."""
        return self.solve(residuals)

    def correction(self, other: Self) -> Array:
        change = self.window.from_rates(self.solve_for_step(other.residuals))
        return change if self.gap is None else change - self.gap

    def distance(self, change: Array) -> float:
        return largest(np.abs(change) / (np.maximum.reduce(np.abs(self.x)) + self.window.floors))


class DenseWindow(Window):
    """A window of a small system."""

    def __init__(self, scheme: Scheme, state: Array, half: float, known: Array) -> None:
        """Start from `state` (states,). `known` (nodes, columns) are the columns after the jets."""
        self.scheme = scheme
        self.maps = DenseMaps(scheme, half)
        self.base = np.concatenate([self.maps.from_state(state), known], 1)
        sizes = list(map(abs, state.tolist()))
        # Whether some variable could be lost in the rounding of others.
        self.graded = not sizes or min(sizes) < _GRADED * max(sizes)

    def linearise(self, x: Array, gap: Array | None = None) -> "DenseIterate":
        return DenseIterate(self, x, gap)

    def from_rates(self, rates: Array) -> Array:
        change = np.zeros(self.base.shape)
        change[:, : self.scheme.n_jets] = self.maps.from_rates(rates)
        return change


class DenseIterate(DenseLinearisation, Iterate):
    def __init__(self, window: DenseWindow, x: Array, gap: Array | None) -> None:
        super().__init__(window.maps, x, gap, window.graded)
        self.window = window
        self.x = x
        self.gap = gap


class SparseWindow(Window):
    """A window that takes the equations' partial derivatives in sparse form."""

    def linearise(self, x: Array, gap: Array | None = None) -> "SparseIterate":
        return self.iterate(x, gap, *self.scheme.lowered.equations.linearise_sparse(x))

    def iterate(self, x: Array, gap: Array | None, values: Array, entries: Array) -> "SparseIterate":
        """Linearise at `x`, where the equations have these `values` and partial derivatives."""
        return SparseIterate(self, x, gap, values, entries)

    @abstractmethod
    def factorise(self, entries: Array, sizes: Array) -> Solve:
        """Factorise the Jacobian, from the partial derivatives (nodes, entries) and the sizes (variables,)."""


class SparseIterate(Iterate):
    window: SparseWindow

    def __init__(self, window: SparseWindow, x: Array, gap: Array | None, values: Array, entries: Array) -> None:
        self.window = window
        self.x = x
        self.gap = gap
        self.entries = entries
        self.residuals = values.ravel()
        if gap is not None:
            self.residuals = self.residuals + block_jacobian(window.scheme).times(self.entries, gap[None])[:, 0]

    @cached_property
    def sizes(self) -> Array:
        """The magnitudes (variables,) in the window."""
        return np.asarray(np.maximum.reduce(np.abs(self.x)).take(self.window.scheme.values) + LEAST_SIZE)

    @cached_property
    def _solver(self) -> Solve:
        return self.window.factorise(self.entries, self.sizes)

    def solve(self, residuals: Array) -> Array:
        return self._solver(residuals)


class LargeWindow(SparseWindow):
    """A window of a system in which each equation holds few of the variables."""

    def __init__(self, scheme: Scheme, state: Array, half: float, known: Array) -> None:
        self.scheme = scheme
        self.half = half
        self.block_jacobian = block_jacobian(scheme)
        self._state = state
        self._known = known
        self.split = split_jacobian(scheme)
        # The solver of the split matrices, while they are those of an iterate close to the next.
        self.approximate: Solve | None = None

    @cached_property
    def base(self) -> Array:  # type: ignore[override]
        (jets,) = self.integrate(self._state[None], np.zeros((1, self.scheme.n_rates)))
        return np.concatenate([jets, self._known], 1)

    def iterate(self, x: Array, gap: Array | None, values: Array, entries: Array) -> SparseIterate:
        return (SplitIterate if self.split.pays else SparseIterate)(self, x, gap, values, entries)

    def integrate(self, states: Array, rates: Array) -> Array:
        """Return the jets (curves, nodes, jets) for starting `states` (curves, states) and `rates` (curves, rates)."""
        return self.scheme.integrate(states, rates.reshape(len(rates), self.scheme.n_nodes, -1), self.half)

    def factorise(self, entries: Array, sizes: Array) -> Solve:
        return self.block_jacobian.factorise(entries, self.half, sizes)

    def from_rates(self, rates: Array) -> Array:
        change = np.zeros(self.base.shape)
        change[:, : self.scheme.n_jets] = self.integrate(np.zeros((1, self.scheme.n_states)), rates[None])[0]
        return change


class SplitIterate(SparseIterate):
    """Solves by the split matrices, and by the LU of the whole window only where their refinement fails."""

    window: LargeWindow

    def solve(self, residuals: Array) -> Array:
        rounding = _ROUNDING_SHARE * EPS * self.sizes[:, None]
        return self._refined(residuals, lambda moves: _PRECISION * moves + rounding)

    def solve_for_step(self, residuals: Array) -> Array:
        window = self.window
        is_linear = window.scheme.lowered.equations.is_linear
        floors = (self.sizes + window.floors.take(window.scheme.values))[:, None]

        def allowed(moves: Array) -> Array:
            # Newton's method leaves about the square of its step anyway, unless the equations are linear.
            scales = floors + moves
            distance = 0.0 if is_linear else largest(moves / scales)
            return _FORCING * max(distance**2, window.tolerance) * scales

        return self._refined(residuals, allowed)

    def distance(self, change: Array) -> float:
        distance = super().distance(change)
        if not distance < _SMALL_STEP:
            self.window.approximate = None
        return distance

    def _refined(self, residuals: Array, allowed: Allowance) -> Array:
        window = self.window
        slopes = window.split.slopes(self.entries, window.half)
        if window.approximate is None:
            window.approximate = window.split.factorise(slopes, self.sizes)
        if window.approximate is not None:
            rates = window.split.refine(slopes, window.half, window.approximate, residuals, allowed)
            if rates is not None:
                return rates
        window.approximate = None
        return super().solve(residuals)


class DelayWindow(SparseWindow):
    """The last window of a piecewise solution, whose delays reach into the window itself. It is linearised there."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array) -> None:
        last = len(piecewise.states) - 1
        first_rate = last * scheme.n_weights
        self.scheme = scheme
        self.sampler = Sampler.nodes(scheme, piecewise.edges, last)
        self.base = to_numpy(self.sampler.columns(piecewise, parameters))
        # Its rows are the jets, node by node, and then each other differentiable column at all nodes.
        self.by_rates = self.sampler.design(piecewise, parameters)[:, first_rate : first_rate + scheme.n_rates]

    def factorise(self, entries: Array, sizes: Array) -> Solve:
        block = self.scheme.lowered.equations
        jacobian = self.sampler.partials(block.pattern, entries, block.count) @ self.by_rates
        return factorise(jacobian, np.tile(sizes, self.scheme.n_nodes))

    def from_rates(self, rates: Array) -> Array:
        scheme = self.scheme
        jets, others = np.split(self.by_rates @ rates, [scheme.n_nodes * scheme.n_jets])
        known = np.zeros((scheme.n_nodes, self.base.shape[1] - scheme.model.layout.differentiable.stop))
        return np.hstack([jets.reshape(scheme.n_nodes, -1), others.reshape(-1, scheme.n_nodes).T, known])


class StateDelayWindow(DelayWindow):
    """One whose delays depend on the state. The lags are then not linear in the rates, and each step looks them up."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array) -> None:
        super().__init__(scheme, piecewise, parameters)
        self.piecewise = piecewise
        self.parameters = parameters

    def linearise(self, x: Array, gap: Array | None = None) -> SparseIterate:
        jets = torch.cat([self.piecewise.jets[:-1], torch.from_numpy(x[None, :, : self.scheme.n_jets])])
        there = DelayWindow(self.scheme, replace(self.piecewise, jets=jets), self.parameters)
        there.floors = self.floors
        return there.linearise(there.base)

    def train(self, start: Array, floors: Array, tolerance: float, damped: bool) -> Array | None:
        # A guess has to be a curve, for the lags to be looked up on it.
        self.floors = floors
        guess = self.holding(start) if len(start) > 1 else self.base
        newton = damped_newton if damped else undamped_newton
        descent = newton(self.linearise, guess, tolerance=tolerance, max_steps=_DAMPED_STEPS if damped else _STEPS)
        return self.linearise(descent.weights).x if descent.converged else None
