"""Training one window from the state at its start. The iterate is the table of columns at the window's nodes."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
import torch

from symode.system.records import Array
from symode.training.arrays import largest, to_numpy
from symode.training.collocation.banded import block_jacobian
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import PROBES, Scheme
from symode.training.collocation.solvers import LEAST_SIZE, Solve, SquareSystem, factorise, row_weights, solve_dense
from symode.training.gauss_newton import gauss_newton

# A window that needs more steps than this is better made shorter; one that cannot be gets damped steps.
_STEPS, _DAMPED_STEPS = 10, 200
# States that differ by less than this factor need no weights on their equations.
_GRADED = 1e-8


class Window(ABC):
    """`base` (nodes, columns) is the window with its highest derivatives at zero."""

    scheme: Scheme
    base: Array
    # What is added to each column's magnitude when a change in it is judged; infinite where it is not judged.
    floors: Array

    @abstractmethod
    def linearise(self, x: Array, gap: Array | None = None) -> "Iterate":
        """At `x`, which is `gap` short of a curve that the window can hold."""

    def train(self, start: Array, floors: Array, tolerance: float, damped: bool) -> Array | None:
        """The solved columns, or None. `start` is a guess of the jets, one or one for each node.

        The guess need not be a curve: a constant state is a far better one than any polynomial through it.
        """
        self.floors, guess = floors, self.base.copy()
        guess[:, : self.scheme.n_jets] = start
        if damped:
            descent = gauss_newton(self.linearise, self.holding(guess), tolerance, _DAMPED_STEPS, damping=1.0)
        else:
            gap = self.base - guess
            tolerance = math.inf if self.scheme.lowered.equations.is_linear else tolerance
            descent = gauss_newton(lambda x: self.linearise(x, gap if x is guess else None), guess, tolerance, _STEPS)
        return descent.weights if descent.converged else None

    def holding(self, x: Array) -> Array:
        """The curve that has the highest derivatives of the columns `x`, at one point or at each node."""
        return self.base + self.spread(np.resize(x[:, self.scheme.n_states : self.scheme.n_jets], self.scheme.n_rates))

    @abstractmethod
    def spread(self, rates: Array) -> Array:
        """The change in the columns for a change in the highest derivatives."""

    def noise(self, x: Array) -> Array:
        """How far rounding alone moves each output near `x`."""
        iterate, samples = self.linearise(x), self.scheme.rounding(x).reshape(-1, PROBES)
        changes = np.abs([self.spread(iterate.solve(sample)) for sample in samples.T])
        return np.asarray(np.where(changes < np.inf, changes, 0.0).max((0, 1))[self.scheme.outputs])


class Iterate(SquareSystem[Array]):
    """A window's equations, linearised at the columns `x`; the residuals are those across the `gap`, if any."""

    window: Window
    x: Array
    gap: Array | None
    residuals: Array

    @abstractmethod
    def solve(self, residuals: Array) -> Array:
        """The change in the highest derivatives that would cause these residuals."""

    def correction(self, other: Self) -> Array:
        change = self.window.spread(self.solve(other.residuals))
        return change if self.gap is None else change - self.gap

    def distance(self, change: Array) -> float:
        return largest(np.abs(change) / (np.maximum.reduce(np.abs(self.x)) + self.window.floors))


class DenseWindow(Window):
    """A window of a small system, in as few calls as can be: each costs more than its arithmetic."""

    def __init__(self, scheme: Scheme, state: Array, half: float, known: Array) -> None:
        self.scheme, self.block = scheme, scheme.lowered.equations
        sizes = [abs(value) for value in state.tolist()]
        # Whether some variable could be lost in the rounding of others.
        self.graded = not sizes or min(sizes) < _GRADED * max(sizes)
        by_rates, by_state = scheme.operators(half)
        self.base = by_state.reshape(by_state.shape[0] * by_state.shape[1], -1).dot(state).reshape(scheme.n_nodes, -1)
        self.base[:, scheme.n_jets :] = known
        self.by_rates, self._flat = by_rates[:, : scheme.n_jets], by_rates.reshape(-1, scheme.n_rates)

    def linearise(self, x: Array, gap: Array | None = None) -> Iterate:
        return _DenseIterate(self, x, gap)

    def spread(self, rates: Array) -> Array:
        change: Array = self._flat.dot(rates).reshape(self.base.shape)
        return change


class _DenseIterate(Iterate):
    def __init__(self, window: DenseWindow, x: Array, gap: Array | None) -> None:
        self.window, self.x, self.gap = window, x, gap
        table, jets = window.block.table(x), window.scheme.n_jets
        values, partials = table[..., 0], table[..., 1 : 1 + jets]
        if gap is not None:
            values = values + np.vecdot(partials, gap[:, None, :jets])
        self.weights = None
        if window.graded:
            weights = row_weights(partials, x[:, :jets])
            partials = partials * weights
            self.weights = weights.ravel()
        self.residuals, self.matrix = values.ravel(), (partials @ window.by_rates).reshape(values.size, -1)

    def solve(self, residuals: Array) -> Array:
        return solve_dense(self.matrix, residuals if self.weights is None else residuals * self.weights)


class SparseWindow(Window):
    """A window that takes the equations' partial derivatives in sparse form."""

    def linearise(self, x: Array, gap: Array | None = None) -> "SparseIterate":
        return SparseIterate(self, x, gap)

    @abstractmethod
    def factorise(self, entries: Array, sizes: Array) -> Solve:
        """The solver for these partial derivatives, where the variables have these sizes."""


class SparseIterate(Iterate):
    window: SparseWindow

    def __init__(self, window: SparseWindow, x: Array, gap: Array | None) -> None:
        self.window, self.x, self.gap = window, x, gap
        values, self.entries = window.scheme.lowered.equations.linearise_sparse(x)
        self.residuals = values.ravel()
        if gap is not None:
            self.residuals = self.residuals + block_jacobian(window.scheme).effect(self.entries, gap[None])[:, 0]

    @cached_property
    def _solver(self) -> Solve:
        sizes = np.abs(self.x.take(self.window.scheme.values, 1)).max(0) + LEAST_SIZE
        return self.window.factorise(self.entries, sizes)

    def solve(self, residuals: Array) -> Array:
        return self._solver(residuals)


class LargeWindow(SparseWindow):
    """A window of a system in which each equation holds few of the variables."""

    def __init__(self, scheme: Scheme, state: Array, half: float, known: Array) -> None:
        self.scheme, self.half, self.block_jacobian = scheme, half, block_jacobian(scheme)
        self.base = np.hstack([self.curves(state[None], np.zeros((1, scheme.n_rates)))[0], known])

    def curves(self, states: Array, rates: Array) -> Array:
        """The jets (count, nodes, jets) of several curves, from their starting states and their flattened rates."""
        by_node = torch.from_numpy(rates.reshape(len(rates), self.scheme.n_nodes, -1))
        return to_numpy(self.scheme.integrate(torch.from_numpy(states), by_node, by_node.new_tensor(self.half)))

    def factorise(self, entries: Array, sizes: Array) -> Solve:
        return self.block_jacobian.factorise(entries, self.half, sizes)

    def spread(self, rates: Array) -> Array:
        change = np.zeros_like(self.base)
        change[:, : self.scheme.n_jets] = self.curves(np.zeros((1, self.scheme.n_states)), rates[None])[0]
        return change


class DelayWindow(SparseWindow):
    """The last window of a chain, whose delays reach into the window itself."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array) -> None:
        last = len(piecewise.states) - 1
        self.scheme, self.sampler = scheme, Sampler.nodes(scheme, piecewise.edges, last)
        self.base = to_numpy(self.sampler.columns(piecewise, parameters))
        first = last * scheme.n_weights
        self.by_rates = self.sampler.design(piecewise, parameters)[:, first : first + scheme.n_rates]

    def factorise(self, entries: Array, sizes: Array) -> Solve:
        block = self.scheme.lowered.equations
        jacobian = self.sampler.partials(block.pattern, entries, block.count) @ self.by_rates
        return factorise(jacobian, np.tile(sizes, self.scheme.n_nodes))

    def spread(self, rates: Array) -> Array:
        scheme = self.scheme
        jets, others = np.split(self.by_rates @ rates, [scheme.n_nodes * scheme.n_jets])
        known = np.zeros((scheme.n_nodes, self.base.shape[1] - scheme.lowered.differentiate))
        return np.hstack([jets.reshape(scheme.n_nodes, -1), others.reshape(-1, scheme.n_nodes).T, known])
