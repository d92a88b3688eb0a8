"""Training one window from the state at its start. The iterate is the table of columns at the window's nodes."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from symode.problem.system import Array
from symode.training.collocation import Chain, Collocation, host
from symode.training.gauss_newton import gauss_newton
from symode.training.sampling import Sampler
from symode.training.solvers import Solve, SquareSystem, factorise

# A window that needs more steps than this is better made shorter; one that cannot be gets damped steps.
_STEPS, _DAMPED_STEPS = 10, 200


class Window(ABC):
    """`base` (nodes, columns) is the window with its highest derivatives at zero."""

    grid: Collocation
    base: Tensor
    # What is added to each column's magnitude when a change in it is judged; infinite where it is not judged.
    floors: Tensor

    @abstractmethod
    def linearise(self, x: Tensor, gap: Tensor | None = None) -> "_Iterate":
        """At `x`, which is `gap` short of a curve that the window can hold."""

    def train(self, start: Tensor, floors: Tensor, tolerance: float, damped: bool) -> Tensor | None:
        """The solved columns, or None. `start` is a guess of the jets, one or one for each node.

        The guess need not be a curve: a constant state is a far better one than any polynomial through it.
        """
        self.floors, jets = floors, self.grid.n_jets
        guess = torch.cat([start.expand(self.grid.n_nodes, jets), self.base[:, jets:]], 1)
        if damped:
            descent = gauss_newton(self.linearise, self.holding(guess), tolerance, _DAMPED_STEPS, damping=1.0)
        else:
            gap = self.base - guess
            tolerance = math.inf if self.grid.lowered.equations.is_linear else tolerance
            descent = gauss_newton(lambda x: self.linearise(x, gap if x is guess else None), guess, tolerance, _STEPS)
        return descent.weights if descent.converged else None

    def holding(self, x: Tensor) -> Tensor:
        """The curve that has the highest derivatives of the columns `x`, at one point or at each node."""
        rates = x[:, self.grid.n_states : self.grid.n_jets].expand(self.grid.n_nodes, -1)
        return self.base + self.spread(rates.flatten())

    @abstractmethod
    def spread(self, rates: Tensor) -> Tensor:
        """The change in the columns for a change in the highest derivatives."""

    def noise(self, x: Tensor) -> Array:
        """How far rounding alone moves each output near `x`."""
        iterate = self.linearise(x)
        changes = [self.spread(iterate.solve(sample.flatten())) for sample in self.grid.rounding(x).unbind(2)]
        return host(torch.cat(changes).nan_to_num(0.0, 0.0, 0.0).abs().amax(0)).take(self.grid.outputs)


class _Iterate(SquareSystem):
    window: Any
    x: Tensor
    gap: Tensor | None
    residuals: Tensor

    @abstractmethod
    def solve(self, residuals: Tensor) -> Tensor:
        """The change in the highest derivatives that would cause these residuals."""

    def correction(self, other: Self) -> Tensor:
        change: Tensor = self.window.spread(self.solve(other.residuals))
        return change if self.gap is None else change - self.gap

    def distance(self, change: Tensor) -> float:
        sizes = self.x.abs().amax(0).add_(self.window.floors)
        return float(torch.linalg.vector_norm(change / sizes, math.inf))


class DenseWindow(Window):
    """A window of a small system, in as few torch calls as can be: each costs more than its arithmetic."""

    def __init__(self, grid: Collocation, state: Tensor, half: float, known: Tensor) -> None:
        self.grid, self.block = grid, grid.lowered.equations
        operator = grid.operator(half)
        self.base = operator[..., grid.n_rates :] @ state
        self.base[:, grid.n_jets :] = known
        self.by_rates = operator[:, : self.block.differentiate, : grid.n_rates]
        self.flat = operator.view(-1, grid.n_weights)[:, : grid.n_rates]

    def linearise(self, x: Tensor, gap: Tensor | None = None) -> "_Iterate":
        return _DenseIterate(self, x, gap)

    def spread(self, rates: Tensor) -> Tensor:
        return torch.mv(self.flat, rates).view_as(self.base)


class _DenseIterate(_Iterate):
    def __init__(self, window: DenseWindow, x: Tensor, gap: Tensor | None) -> None:
        self.window, self.x, self.gap = window, x, gap
        values, partials = window.block.linearise(x)
        if gap is not None:
            values = values + (partials * gap[:, None, : window.block.differentiate]).sum(2)
        self.residuals = values.flatten()
        self.matrix = torch.bmm(partials, window.by_rates).view(window.grid.n_rates, -1)

    def solve(self, residuals: Tensor) -> Tensor:
        solution: Tensor = torch.linalg.solve_ex(self.matrix, residuals)[0]
        return solution


class SparseWindow(Window):
    """The last window of a chain, for a large system or one whose delays reach into earlier windows."""

    def __init__(self, grid: Collocation, chain: Chain, parameters: Array) -> None:
        last = len(chain.states) - 1
        self.grid, self.sampler = grid, Sampler.nodes(grid, chain.edges, last)
        self.base = self.sampler.columns(chain, parameters)
        self.design = self.sampler.design(chain, parameters)[:, last * grid.n_weights : (last + 1) * grid.n_weights]
        self.by_rates = self.design[:, : grid.n_rates]

    def linearise(self, x: Tensor, gap: Tensor | None = None) -> "SparseIterate":
        return SparseIterate(self, x, gap)

    def spread(self, rates: Tensor) -> Tensor:
        grid, change = self.grid, self.by_rates @ host(rates)
        jets, others = np.split(change, [grid.n_nodes * grid.n_jets])
        known = np.zeros((grid.n_nodes, self.base.shape[1] - grid.lowered.differentiate))
        return torch.as_tensor(np.hstack([jets.reshape(grid.n_nodes, -1), others.reshape(-1, grid.n_nodes).T, known]))


class SparseIterate(_Iterate):
    def __init__(self, window: SparseWindow, x: Tensor, gap: Tensor | None) -> None:
        self.window, self.x, self.gap = window, x, gap
        block = window.grid.lowered.equations
        values, entries = block.linearise_sparse(x)
        if gap is not None:
            rows, columns = torch.as_tensor(block.pattern)
            values = values.index_add(1, rows, entries * gap[:, columns])
        self.residuals = values.flatten()
        self.partials = window.sampler.partials(block.pattern, host(entries), block.count)

    @cached_property
    def solver(self) -> Solve:
        return factorise(self.partials @ self.window.by_rates)

    def solve(self, residuals: Tensor) -> Tensor:
        return torch.as_tensor(self.solver(host(residuals)))
