"""Training many members at once, on the shared windows, from what the interpolant already predicts for them.

A window of one member costs more in calls than in arithmetic, so this is many times faster. A batch has no estimate of
its global error. It gives up wherever a march would look closer, and the family is judged by members trained alone.
"""

import math

import numpy as np
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime.start import initial_jets
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution, half_widths_of
from symode.training.collocation.scheme import DENSE_UNKNOWNS, Scheme, scheme_for
from symode.training.collocation.spectrum import exact_rates
from symode.training.collocation.stability import FOLDS_PER_NODE
from symode.training.collocation.window import DenseWindow
from symode.training.events.features import Domain, WindowScan, pulse_suspects
from symode.training.family.mesh import Mesh
from symode.training.outcome import Budget

_NODE_COUNTS = (24, 20, 16, 12)
# A shared window may be halved this often for the whole batch.
_HALVINGS = 3
# Training ends this far inside the allowed error.
_TRAINING_SHARE = 0.01
# An output is judged by its size in the window, but by no less than this share of its variable's over the span.
_FLOOR = 1e-3
# An error of that least size reaches the family's tolerance when it has grown by about this many e-folds.
_MOST_FOLDS = math.log(1e6)


def suits_batches(model: Model) -> bool:
    """Tell whether the members are small, smooth systems that march forward from the start of the span."""
    system = model.system
    smooth = not (model.switches or model.constraints or system.events or system.lags)
    return smooth and model.origin == system.span[0] and _scheme(model).dense


def _scheme(model: Model) -> Scheme:
    """Return the scheme with the most nodes that keep a window small enough for dense algebra, if any do."""
    fitting = (nodes for nodes in _NODE_COUNTS if nodes * len(model.orders) <= DENSE_UNKNOWNS)
    return scheme_for(model, next(fitting, _NODE_COUNTS[-1]), True)


class Batch:
    """The members at `constants` (members, varied), each to be trained to the relative `tolerance` in every window."""

    def __init__(
        self, model: Model, constants: Tensor, mesh: Mesh, predicted: Tensor, scales: Tensor, tolerance: float
    ) -> None:
        """`predicted` (members, mesh nodes, variables) are the starting curves, of `scales` (members, 1, variables)."""
        scheme = _scheme(model)
        self.scheme = scheme
        self.constants = to_numpy(constants)
        self.mesh = mesh
        self.predicted = mesh.network(predicted)
        self.tolerance = tolerance
        self.domain = Domain(scheme, tolerance)

        span = model.system.span[1] - model.system.span[0]
        jet_floors = _FLOOR * to_numpy(scales)[..., scheme.owner] / span**scheme.derivatives
        # (members, 1, columns), as `Window.floors`.
        self.floors = np.full((len(constants), 1, model.layout.size), np.inf)
        self.floors[..., scheme.outputs] = jet_floors[..., scheme.outputs]
        # (members,): the e-folds by which an error may have grown, since the time when that was least.
        self.folds = np.zeros(len(constants))

    def train(self, budget: Budget) -> Tensor | None:
        """Return the members at the nodes of the mesh, (members, nodes, variables), or None if any gives trouble."""
        scheme = self.scheme
        start, *ends = self.mesh.edges.tolist()
        jets = np.array([initial_jets(scheme.model, row) for row in self.constants])
        at_start = np.concatenate([jets[:, None], self._known(np.array([start]))], 2)
        # The ends of the windows to come, the next one last, and how often each may still be halved.
        pending = [(end, _HALVINGS) for end in reversed(ends)]
        parts = []
        while pending:
            end, halvings = pending.pop()
            with np.errstate(all="ignore"):
                x = self._train_window(at_start, start, end)
            if budget.spent() or (x is None and not halvings) or self.folds.max() > _MOST_FOLDS:
                return None
            if x is None:
                pending += [(end, halvings - 1), ((start + end) / 2, halvings - 1)]
            else:
                parts.append(self._at_mesh_nodes(at_start, x, start, end))
                at_start = x[:, -1:]
                start = end
        return torch.cat(parts, 1)

    def _known(self, times: Array) -> Array:
        """Return the columns that do not depend on the solution, (members, times, columns)."""
        return self.scheme.known(np.tile(times, (len(self.constants), 1)), self.constants[:, None], 0.0)

    def _train_window(self, at_start: Array, start: float, end: float) -> Array | None:
        """Train on from the columns `at_start` (members, 1, columns). Return those at the nodes, if all are sound."""
        scheme = self.scheme
        half = (end - start) / 2
        times = scheme.times(start, end, scheme.basis.nodes)
        window = DenseWindow(scheme, at_start[:, 0, : scheme.n_states], half, self._known(times))
        x = window.train(self._predicted_jets(times), self.floors, _TRAINING_SHARE * self.tolerance, damped=False)
        if x is None:
            return None
        sizes = (np.abs(x).max(1) + self.floors[:, 0])[:, scheme.outputs]
        if not (scheme.local_errors(x[..., : scheme.n_jets], half) <= self.tolerance * sizes).all():
            return None
        if not self.domain.holds(x.reshape(-1, x.shape[2])) or self._hides_pulse(at_start, x, start, end):
            return None
        return x if self._follows_modes(x, end - start) else None

    def _predicted_jets(self, times: Array) -> Array:
        """Return the starting guess, (members, times, jets)."""
        scheme = self.scheme
        orders = range(scheme.derivatives.max() + 1)
        curves = np.stack([to_numpy(self.predicted.derivative(torch.as_tensor(times), order)) for order in orders], -1)
        by_member = curves.reshape(len(times), len(self.constants), scheme.n_variables, -1).swapaxes(0, 1)
        return np.asarray(by_member[:, :, scheme.owner, scheme.derivatives])

    def _hides_pulse(self, at_start: Array, x: Array, start: float, end: float) -> bool:
        """Tell whether a march would find a pulse or a pole between the nodes of any member."""
        scheme = self.scheme
        columns = torch.from_numpy(np.concatenate([at_start, x], 1))
        if not scheme.lowered.pulses or not pulse_suspects(scheme, columns.flatten(0, 1)).any():
            return False
        edges = np.array([start, end])
        for own, constants in zip(columns, self.constants, strict=True):
            suspects = pulse_suspects(scheme, own)
            if suspects.any():
                jets = own[None, 1:, : scheme.n_jets]
                piecewise = PiecewiseSolution(edges, half_widths_of(edges), own[:1, : scheme.n_states], jets)
                if WindowScan(scheme, piecewise, 0, constants).pulse(suspects) is not None:
                    return True
        return False

    def _follows_modes(self, x: Array, length: float) -> bool:
        """Tell whether the window is short enough for every growing mode, and if so add their growth to `folds`."""
        scheme = self.scheme
        if not scheme.n_states:
            return True
        # Each of two nodes stands for half of the window.
        points = x[:, [scheme.n_nodes // 3, 2 * scheme.n_nodes // 3]].reshape(-1, x.shape[2])
        none_resting = np.zeros((len(points), scheme.n_variables), bool)
        rates = exact_rates(scheme, points, np.full(len(points), length), none_resting)
        if ((rates.real > 0) & (np.abs(rates) > FOLDS_PER_NODE * scheme.n_nodes)).any():
            return False
        for growth in rates.real.max(1).reshape(-1, 2).T:
            self.folds = np.maximum(self.folds + growth / 2, 0.0)
        return True

    def _at_mesh_nodes(self, at_start: Array, x: Array, start: float, end: float) -> Tensor:
        """Interpolate a trained window to the mesh's nodes inside it, as (members, nodes, variables)."""
        scheme = self.scheme
        nodes = self.mesh.nodes
        half = nodes.new_tensor((end - start) / 2)
        positions = (nodes[(nodes >= start) & (nodes < end)] - start) / half - 1
        states = torch.from_numpy(at_start[:, 0, : scheme.n_states])
        jets = torch.from_numpy(x[..., : scheme.n_jets])
        return scheme.interpolate(states, jets, half, *scheme.basis.matrices(to_numpy(positions)))[..., scheme.values]
