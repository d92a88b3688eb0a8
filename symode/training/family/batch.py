"""Training many members at once, on the shared windows, from what the interpolant already predicts for them.

A window of one member costs more in calls than in arithmetic, so this is many times faster. It has no error estimate
and needs none: the family is judged only by members that were trained alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.start import initial_jets
from symode.networks.windows import Windows
from symode.training.chains.collocation import DENSE_UNKNOWNS, Collocation, collocation, host
from symode.training.chains.solvers import SquareSystem
from symode.training.estimate import sizes_of
from symode.training.family.mesh import Mesh
from symode.training.gauss_newton import gauss_newton
from symode.training.outcome import Budget

_NODES, _STEPS = (24, 20, 16, 12), 8
# A shared window may be halved this often for the whole batch.
_HALVINGS = 3
# Training ends this far inside the allowed error.
_TRAINING_SHARE = 0.01
# An output is judged by its size in the window, but by no less than this share of its variable's over the span.
_FLOOR = 1e-3


def suits_batches(model: Model) -> bool:
    """Whether the members are small, smooth systems that march forward from the start of the span."""
    system = model.system
    smooth = not (model.switches or model.constraints or system.events)
    return smooth and model.origin == system.span[0] and _grid(model).dense


def _grid(model: Model) -> Collocation:
    """With the most nodes that keep a window's system small enough for dense algebra, if any do."""
    fitting = (size for size in _NODES if size * len(model.orders) <= DENSE_UNKNOWNS)
    return collocation(model, next(fitting, _NODES[-1]), True)


@dataclass(frozen=True)
class _Window:
    grid: Collocation
    # (nodes, jets, rates): the jets' response to the highest derivatives.
    by_rates: Tensor
    # (members, nodes, columns after the jets) and (members, 1, jets).
    known: Tensor
    floors: Tensor


class _Iterate(SquareSystem[Tensor]):
    """At the `jets` (members, nodes, jets), which are `gap` short of curves that the window can hold."""

    def __init__(self, window: _Window, jets: Tensor, gap: Tensor) -> None:
        self.window, self.jets, self.gap, grid = window, jets, gap, window.grid
        values, partials = grid.lowered.equations.linearise(torch.cat([jets, window.known], 2).flatten(0, 1))
        partials = torch.unflatten(partials[..., : grid.n_jets], 0, jets.shape[:2])
        self.residuals = values.reshape(len(jets), -1) + (partials * gap[:, :, None]).sum(3).flatten(1)
        self.matrices = torch.einsum("mnej,njr->mner", partials, window.by_rates).flatten(1, 2)

    def correction(self, other: Self) -> Tensor:
        rates = torch.linalg.solve_ex(self.matrices, other.residuals)[0]
        return torch.einsum("njr,mr->mnj", self.window.by_rates, rates) - self.gap

    def distance(self, change: Tensor) -> float:
        relative = change / (self.jets.abs().amax(1, keepdim=True) + self.window.floors)
        return float(relative[..., self.window.grid.outputs].abs().max())


class Batch:
    def __init__(self, model: Model, constants: Tensor, mesh: Mesh, predicted: Tensor, tolerance: float) -> None:
        """`predicted` (members, nodes, variables) are the starting curves, at the nodes of the mesh."""
        self.grid = grid = _grid(model)
        self.constants, self.mesh, self.tolerance = constants, mesh, tolerance
        self.start: Windows = mesh.network(predicted)
        self.derivatives = np.array(model.orders)[grid.owner] - grid.depth
        span = model.system.span[1] - model.system.span[0]
        self.floors = _FLOOR * sizes_of(predicted)[..., grid.owner] / torch.as_tensor(span**self.derivatives)

    def train(self, budget: Budget) -> Tensor | None:
        """The members at the nodes of the mesh, (members, nodes, variables), or None if any of them gives trouble."""
        grid, nodes, parts = self.grid, self.mesh.nodes, []
        states = torch.as_tensor(np.array([initial_jets(grid.model, row) for row in host(self.constants)]))
        states, (start, *ends) = states[:, : grid.n_states], self.mesh.edges.tolist()
        pending = [(end, _HALVINGS) for end in reversed(ends)]
        while pending:
            end, halvings = pending.pop()
            jets = self._window(states, start, end)
            if budget.spent() or (jets is None and not halvings):
                return None
            if jets is None:
                pending += [(end, halvings - 1), ((start + end) / 2, halvings - 1)]
                continue
            half = nodes.new_tensor((end - start) / 2)
            s = (nodes[(nodes >= start) & (nodes < end)] - start) / half - 1
            parts.append(grid.interpolate(states, jets, half, *grid.basis.matrices(host(s))))
            states, start = jets[:, -1, : grid.n_states], end
        return torch.cat(parts, 1)[..., grid.values]

    def _window(self, states: Tensor, start: float, end: float) -> Tensor | None:
        """The trained jets, if they are accurate."""
        grid, half = self.grid, (end - start) / 2
        times = grid.times(start, end, grid.basis.nodes)
        by_rates, by_state = (torch.as_tensor(operator[:, : grid.n_jets]) for operator in grid.operators(half))
        known = torch.as_tensor(grid.known(times, host(self.constants[0]), 0.0)).repeat(len(states), 1, 1)
        known[..., : self.constants.shape[1]] = self.constants[:, None]
        window = _Window(grid, by_rates, known, self.floors)

        orders = range(self.derivatives.max() + 1)
        curves = torch.stack([self.start.derivative(torch.as_tensor(times), order) for order in orders], -1)
        guess = torch.unflatten(curves, 1, (len(states), -1)).transpose(0, 1)[:, :, grid.owner, self.derivatives]
        gap = torch.einsum("njs,ms->mnj", by_state, states) - guess
        descent = gauss_newton(
            lambda jets: _Iterate(window, jets, gap if jets is guess else torch.zeros_like(gap)),
            guess,
            np.inf if grid.lowered.equations.is_linear else _TRAINING_SHARE * self.tolerance,
            _STEPS,
        )
        jets = descent.weights
        sizes = host(jets.abs().amax(1) + self.floors[:, 0])[:, grid.outputs]
        return jets if descent.converged and (grid.tails(host(jets), half) <= self.tolerance * sizes).all() else None
