"""Training one window from the state at its start. The iterate is the table of columns at the window's nodes."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.linalg.lapack import dgesv
from torch import Tensor

from symode.problem.system import Array
from symode.training.chains.collocation import PROBES, Chain, Collocation, host
from symode.training.chains.sampling import Sampler
from symode.training.chains.solvers import Solve, SquareSystem, factorise
from symode.training.gauss_newton import gauss_newton

# A window that needs more steps than this is better made shorter; one that cannot be gets damped steps.
_STEPS, _DAMPED_STEPS = 10, 200


class Window(ABC):
    """`base` (nodes, columns) is the window with its highest derivatives at zero."""

    grid: Collocation
    base: Tensor
    # What is added to each column's magnitude when a change in it is judged; infinite where it is not judged.
    floors: Array

    @abstractmethod
    def linearise(self, x: Tensor, gap: Array | None = None) -> "Iterate":
        """At `x`, which is `gap` short of a curve that the window can hold."""

    def train(self, start: Tensor, floors: Array, tolerance: float, damped: bool) -> Tensor | None:
        """The solved columns, or None. `start` is a guess of the jets, one or one for each node.

        The guess need not be a curve: a constant state is a far better one than any polynomial through it.
        """
        self.floors, jets = floors, self.grid.n_jets
        guess = torch.cat([start.expand(self.grid.n_nodes, jets), self.base[:, jets:]], 1)
        if damped:
            descent = gauss_newton(self.linearise, self.holding(guess), tolerance, _DAMPED_STEPS, damping=1.0)
        else:
            gap = host(self.base) - host(guess)
            tolerance = math.inf if self.grid.lowered.equations.is_linear else tolerance
            descent = gauss_newton(lambda x: self.linearise(x, gap if x is guess else None), guess, tolerance, _STEPS)
        return descent.weights if descent.converged else None

    def holding(self, x: Tensor) -> Tensor:
        """The curve that has the highest derivatives of the columns `x`, at one point or at each node."""
        rates = host(x)[:, self.grid.n_states : self.grid.n_jets]
        return self.base + torch.as_tensor(self.spread(np.resize(rates, self.grid.n_rates)))

    @abstractmethod
    def spread(self, rates: Array) -> Array:
        """The change in the columns for a change in the highest derivatives."""

    def noise(self, x: Tensor) -> Array:
        """How far rounding alone moves each output near `x`."""
        iterate, samples = self.linearise(x), host(self.grid.rounding(x)).reshape(-1, PROBES)
        changes = np.abs([self.spread(iterate.solve(sample)) for sample in samples.T])
        return np.asarray(np.where(changes < np.inf, changes, 0.0).max((0, 1))[self.grid.outputs])


class Iterate(SquareSystem):
    """A window's equations, linearised at the columns `x`; the residuals are those across the `gap`, if any."""

    window: Window
    x: Array
    gap: Array | None
    residuals: Array

    @abstractmethod
    def solve(self, residuals: Array) -> Array:
        """The change in the highest derivatives that would cause these residuals."""

    def correction(self, other: Self) -> Tensor:
        change = self.window.spread(self.solve(other.residuals))
        return torch.as_tensor(change if self.gap is None else change - self.gap)

    def distance(self, change: Tensor) -> float:
        sizes = np.maximum.reduce(np.abs(self.x)) + self.window.floors
        return float(np.maximum.reduce(np.abs(host(change)) / sizes, None))


class DenseWindow(Window):
    """A window of a small system, in as few calls as can be: each costs more than its arithmetic."""

    def __init__(self, grid: Collocation, state: Tensor, half: float, known: Tensor) -> None:
        self.grid, self.block = grid, grid.lowered.equations
        operator = grid.operator(half)
        self.base = operator[..., grid.n_rates :] @ state
        self.base[:, grid.n_jets :] = known
        by_weights = host(operator)
        self.by_rates = by_weights[:, : self.block.differentiate, : grid.n_rates]
        self._flat = by_weights.reshape(-1, grid.n_weights)[:, : grid.n_rates]

    def linearise(self, x: Tensor, gap: Array | None = None) -> Iterate:
        return _DenseIterate(self, x, gap)

    def spread(self, rates: Array) -> Array:
        return (self._flat @ rates).reshape(self.grid.n_nodes, -1)


class _DenseIterate(Iterate):
    def __init__(self, window: DenseWindow, x: Tensor, gap: Array | None) -> None:
        self.window, self.x, self.gap = window, host(x), gap
        table = host(window.block.table(x))
        values, partials = table[..., :1], table[..., 1:]
        if gap is not None:
            values = values + partials @ gap[:, : window.block.differentiate, None]
        self.residuals, self.matrix = values.ravel(), (partials @ window.by_rates).reshape(window.grid.n_rates, -1)

    def solve(self, residuals: Array) -> Array:
        # At these sizes the checks around LAPACK in torch or NumPy take longer than the solve.
        _, _, solution, singular = dgesv(self.matrix, residuals)
        return np.full_like(residuals, np.nan) if singular else np.asarray(solution)


class SparseWindow(Window):
    """The last window of a chain, for a large system or one whose delays reach into the window itself."""

    def __init__(self, grid: Collocation, chain: Chain, parameters: Array) -> None:
        last = len(chain.states) - 1
        self.grid, self.sampler = grid, Sampler.nodes(grid, chain.edges, last)
        self.base = self.sampler.columns(chain, parameters)
        self.design = self.sampler.design(chain, parameters)[:, last * grid.n_weights : (last + 1) * grid.n_weights]
        self.by_rates = self.design[:, : grid.n_rates]

    def linearise(self, x: Tensor, gap: Array | None = None) -> "SparseIterate":
        return SparseIterate(self, x, gap)

    def spread(self, rates: Array) -> Array:
        grid = self.grid
        jets, others = np.split(self.by_rates @ rates, [grid.n_nodes * grid.n_jets])
        known = np.zeros((grid.n_nodes, self.base.shape[1] - grid.lowered.differentiate))
        return np.hstack([jets.reshape(grid.n_nodes, -1), others.reshape(-1, grid.n_nodes).T, known])


class SparseIterate(Iterate):
    def __init__(self, window: SparseWindow, x: Tensor, gap: Array | None) -> None:
        self.window, self.x, self.gap, self._by_rates = window, host(x), gap, window.by_rates
        block = window.grid.lowered.equations
        values, entries = block.linearise_sparse(x)
        if gap is not None:
            rows, columns = torch.as_tensor(block.pattern)
            values = values.index_add(1, rows, entries * torch.as_tensor(gap)[:, columns])
        self.residuals = host(values).ravel()
        self.partials = window.sampler.partials(block.pattern, host(entries), block.count)

    @cached_property
    def _solver(self) -> Solve:
        return factorise(self.partials @ self._by_rates)

    def solve(self, residuals: Array) -> Array:
        return self._solver(residuals)
