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
from symode.compiler.runtime.start import initial_jets
from symode.networks.windows import Windows
from symode.training.arrays import to_numpy
from symode.training.collocation.scheme import DENSE_UNKNOWNS, Scheme, scheme_for
from symode.training.collocation.solvers import SquareSystem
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
    return smooth and model.origin == system.span[0] and _scheme(model).dense


def _scheme(model: Model) -> Scheme:
    """With the most nodes that keep a window's system small enough for dense algebra, if any do."""
    fitting = (size for size in _NODES if size * len(model.orders) <= DENSE_UNKNOWNS)
    return scheme_for(model, next(fitting, _NODES[-1]), True)


@dataclass(frozen=True)
class _Window:
    scheme: Scheme
    # (nodes, jets, rates): the jets' response to the highest derivatives.
    by_rates: Tensor
    # (members, nodes, columns after the jets) and (members, 1, jets).
    known: Tensor
    floors: Tensor


class _Iterate(SquareSystem[Tensor]):
    """At the `jets` (members, nodes, jets), which are `gap` short of curves that the window can hold."""

    def __init__(self, window: _Window, jets: Tensor, gap: Tensor) -> None:
        self.window, self.jets, self.gap, scheme = window, jets, gap, window.scheme
        values, partials = scheme.lowered.equations.linearise(torch.cat([jets, window.known], 2).flatten(0, 1))
        partials = torch.unflatten(partials[..., : scheme.n_jets], 0, jets.shape[:2])
        self.residuals = values.reshape(len(jets), -1) + (partials * gap[:, :, None]).sum(3).flatten(1)
        self.matrices = torch.einsum("mnej,njr->mner", partials, window.by_rates).flatten(1, 2)

    def correction(self, other: Self) -> Tensor:
        rates = torch.linalg.solve_ex(self.matrices, other.residuals)[0]
        return torch.einsum("njr,mr->mnj", self.window.by_rates, rates) - self.gap

    def distance(self, change: Tensor) -> float:
        relative = change / (self.jets.abs().amax(1, keepdim=True) + self.window.floors)
        return float(relative[..., self.window.scheme.outputs].abs().max())


class Batch:
    def __init__(
        self, model: Model, constants: Tensor, mesh: Mesh, predicted: Tensor, scales: Tensor, tolerance: float
    ) -> None:
        """`predicted` (members, nodes, variables) are the starting curves, at the nodes of the mesh."""
        self.scheme = scheme = _scheme(model)
        self.constants, self.mesh, self.tolerance = constants, mesh, tolerance
        self.start: Windows = mesh.network(predicted)
        self.derivatives = np.array(model.orders)[scheme.owner] - scheme.depth
        span = model.system.span[1] - model.system.span[0]
        self.floors = _FLOOR * scales[..., scheme.owner] / torch.as_tensor(span**self.derivatives)

    def train(self, budget: Budget) -> Tensor | None:
        """The members at the nodes of the mesh, (members, nodes, variables), or None if any of them gives trouble."""
        scheme, nodes, parts = self.scheme, self.mesh.nodes, []
        states = torch.as_tensor(np.array([initial_jets(scheme.model, row) for row in to_numpy(self.constants)]))
        states, (start, *ends) = states[:, : scheme.n_states], self.mesh.edges.tolist()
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
            parts.append(scheme.interpolate(states, jets, half, *scheme.basis.matrices(to_numpy(s))))
            states, start = jets[:, -1, : scheme.n_states], end
        return torch.cat(parts, 1)[..., scheme.values]

    def _window(self, states: Tensor, start: float, end: float) -> Tensor | None:
        """The trained jets, if they are accurate."""
        scheme, half = self.scheme, (end - start) / 2
        times = scheme.times(start, end, scheme.basis.nodes)
        by_rates, by_state = (torch.as_tensor(operator[:, : scheme.n_jets]) for operator in scheme.operators(half))
        known = torch.as_tensor(scheme.known(times, to_numpy(self.constants[0]), 0.0)).repeat(len(states), 1, 1)
        known[..., : self.constants.shape[1]] = self.constants[:, None]
        window = _Window(scheme, by_rates, known, self.floors)

        orders = range(self.derivatives.max() + 1)
        curves = torch.stack([self.start.derivative(torch.as_tensor(times), order) for order in orders], -1)
        guess = torch.unflatten(curves, 1, (len(states), -1)).transpose(0, 1)[:, :, scheme.owner, self.derivatives]
        gap = torch.einsum("njs,ms->mnj", by_state, states) - guess
        descent = gauss_newton(
            lambda jets: _Iterate(window, jets, gap if jets is guess else torch.zeros_like(gap)),
            guess,
            np.inf if scheme.lowered.equations.is_linear else _TRAINING_SHARE * self.tolerance,
            _STEPS,
        )
        jets = descent.weights
        sizes = to_numpy(jets.abs().amax(1) + self.floors[:, 0])[:, scheme.outputs]
        return (
            jets
            if descent.converged and (scheme.local_errors(to_numpy(jets), half) <= self.tolerance * sizes).all()
            else None
        )
