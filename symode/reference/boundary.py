"""The reference for boundary problems, by `scipy.integrate.solve_bvp`.

It knows conditions at two ends only. So the span is cut wherever a condition holds or a coefficient may jump, and the
pieces are laid side by side on [0, 1] and joined by continuity. Each integral becomes one more state.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_bvp

from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.numeric import Numeric
from symode.failures import Unsolvable
from symode.reference.floors import floors
from symode.reference.landmarks import landmarks
from symode.reference.result import AIM, NEGLIGIBLE, Deadline, GaveUp, Guess, Reference, distance
from symode.system.records import Array, jet

_FIRST_NODES = 65
# Bounds the memory of the Jacobian, which has a dense block for each node.
_MOST_ENTRIES, _MOST_NODES = 2e7, 100_000
# Intervals are split until their relative residual is below this; from there on, all are halved.
_RESOLVED = 1e-5
# At a singular end the residual never falls, but an interval this short no longer matters.
_SHORTEST = 1e-7
_ROUNDS = 30
# Newton's method stops at residuals of this fraction of `tol`, and conditions must hold to the second figure.
_NEWTON, _CONDITIONS_HOLD = 1e-3, 1e-8


def solve_boundary(
    model: Model, parameters: Array, tol: float, deadline: Deadline, guess: Guess | None
) -> Reference | None:
    pieces = _Pieces(model, parameters, deadline, guess)
    accuracy = max(_NEWTON * tol, 1e-13)
    mesh, coarse = np.linspace(0, 1, _FIRST_NODES), None
    for _ in range(_ROUNDS):
        # On a mesh that misses a layer, Newton's method may spoil a good guess; then the guess is the better start.
        coarse = pieces.solve(mesh, None if guess else coarse, accuracy)
        widths = np.diff(mesh)
        rough = ~(coarse.rms_residuals <= _RESOLVED) & (widths > _SHORTEST)
        if not rough.any():
            break
        mesh = np.union1d(mesh, mesh[:-1][rough] + np.outer([1 / 3, 2 / 3], widths[rough]))
    else:
        return None

    reference = None
    while reference is None or reference.accuracy > AIM * tol:
        mesh = np.union1d(mesh, (mesh[1:] + mesh[:-1]) / 2)
        try:
            fine = pieces.solve(mesh, coarse, accuracy)
        except (GaveUp, Unsolvable):
            break
        times = np.unique(pieces.times(mesh))
        curve = pieces.curve(fine)
        error = distance(pieces.curve(coarse)(times), curve(times))
        if not pieces.holds(fine) or (reference and error > reference.accuracy / 2):
            break
        reference, coarse = Reference("solve_bvp", error, times, pieces.all_parameters(fine.p), curve), fine
    return reference


class _Pieces:
    """The problem as `solve_bvp` sees it: unknowns (pieces * width, nodes), each divided by its scale."""

    def __init__(self, model: Model, parameters: Array, deadline: Deadline, guess: Guess | None) -> None:
        self.model, self.parameters, self.deadline, self.guess = model, parameters, deadline, guess
        self.dynamics, system = dynamics_of(model), model.system
        self.samples = list({s.symbol: s for condition in model.conditions for s in condition.samples}.values())
        self.integrals = [sample for sample in self.samples if sample.end is not None]
        self.integrands = Numeric([sample.expression for sample in self.integrals], model.columns)
        arguments = [sample.symbol for sample in self.samples] + [parameter.symbol for parameter in system.parameters]
        self.conditions = Numeric([condition.expression for condition in model.conditions], arguments, len(arguments))

        named = np.unique([*system.span, *(s.start for s in self.samples), *(s.end for s in self.integrals)])
        others = landmarks(self.dynamics, parameters)
        others = others[np.abs(np.subtract.outer(others, named)).min(axis=1) > _SHORTEST * (named[-1] - named[0])]
        self.edges = np.union1d(named, others)
        self.lengths = np.diff(self.edges)
        self.count, self.floors = len(model.states), floors(self.dynamics)
        self.shape = (len(self.lengths), self.count + len(self.integrals), -1)

        sought = parameters[: 0 if system.experiments else len(system.unknowns)]
        self.parameter_scales = np.where(sought == 0, 1.0, np.abs(sought))
        self.scales = np.ones((self.shape[1], 1))
        start = self._start(np.linspace(0, 1, _FIRST_NODES))
        peaks = np.abs(start).max(axis=(0, 2))
        self.scales[:, 0] = np.where(peaks > NEGLIGIBLE * peaks.max(), peaks, peaks.max() or 1.0)
        self.weights = 1 / self._condition_sizes(start)

    def times(self, mesh: Array) -> Array:
        """(pieces, nodes)."""
        return np.asarray(np.outer(self.edges[:-1], 1 - mesh) + np.outer(self.edges[1:], mesh))

    def all_parameters(self, sought: Array | None) -> Array:
        return (
            self.parameters
            if sought is None
            else np.append(sought * self.parameter_scales, self.parameters[len(sought) :])
        )

    def solve(self, mesh: Array, start: Any, accuracy: float) -> Any:
        """One run of Newton's method on this mesh, from an earlier result or else from the guess."""
        if len(mesh) > min(_MOST_NODES, _MOST_ENTRIES / (self.shape[0] * self.shape[1]) ** 2):
            raise GaveUp("the mesh is too large")
        count = len(self.parameter_scales)
        if start is None:
            values = (self._start(mesh) / self.scales).reshape(-1, len(mesh))
            sought = self.parameters[:count] / self.parameter_scales if count else None
        else:
            values, sought = start.sol(mesh), start.p
        result = solve_bvp(self._rates, self._mismatch, mesh, values, sought, tol=accuracy, max_nodes=len(mesh))
        if result.status == 2 or not np.isfinite(result.y).all():
            raise GaveUp("the collocation equations are singular")
        return result

    def holds(self, result: Any) -> bool:
        """Whether Newton's method converged."""
        mismatch = self._mismatch(result.y[:, 0], result.y[:, -1], result.p)
        long = np.diff(result.x) > 10 * _SHORTEST
        if (result.y.reshape(self.shape)[:, self.floors] < -_RESOLVED).any():
            return False
        return bool(np.abs(mismatch).max() <= _CONDITIONS_HOLD and (result.rms_residuals[long] <= _RESOLVED).all())

    def curve(self, result: Any) -> Callable[[Array], Array]:
        def values(times: Array) -> Array:
            piece = (np.searchsorted(self.edges, times, side="right") - 1).clip(0, len(self.lengths) - 1)
            unknowns = result.sol((times - self.edges[piece]) / self.lengths[piece])
            unknowns = unknowns.reshape(*self.shape[:2], len(times)) * self.scales
            states = unknowns[piece, : self.count, np.arange(len(times))].T
            return np.asarray(self._points(times, states, result.p)[self.dynamics.values])

        return values

    def _guessed(self, times: Array) -> Array:
        """Points (columns, times) on the given guess, or else on the file's."""
        dynamics, orders = self.dynamics, np.array(self.model.orders)
        x = dynamics.point(times, self.parameters)
        if self.guess is None:
            columns, guesses = dynamics.guesses
            x[columns] = guesses(x)
        else:
            for order in range(orders.max() + 1):
                names = np.array(self.model.system.variables)[orders >= order].tolist()
                x[[dynamics.column[jet(name, order)] for name in names]] = self.guess(times, order)[orders >= order]
        return np.nan_to_num(x, posinf=0.0, neginf=0.0)

    def _start(self, mesh: Array) -> Array:
        """The guess, as (pieces, width, nodes)."""
        times = self.times(mesh).ravel()
        x = self._guessed(times)
        integrals = np.cumsum(np.nan_to_num(self.integrands(x)) * np.diff(times, prepend=times[0]), axis=1)
        return np.vstack([x[: self.count], integrals]).reshape(self.shape[1], -1, len(mesh)).swapaxes(0, 1)

    def _points(self, times: Array, states: Array, sought: Array | None) -> Array:
        dynamics = self.dynamics
        x = dynamics.point(times, self.all_parameters(sought))
        x[dynamics.states] = states
        x[self.floors] = np.maximum(x[self.floors], 0.0)
        if not dynamics.linear:
            x[dynamics.highest] = self._guessed(times)[dynamics.highest]
        dynamics.settle(x)
        return x

    def _inside(self, mesh: Array, values: Array, sought: Array | None) -> Array:
        """Points (columns, pieces * nodes), kept just inside their piece, whose ends may be singular or jumps."""
        nudge = self.dynamics.nudge
        times = self.times(mesh).clip(self.edges[:-1, None] + nudge, self.edges[1:, None] - nudge)
        return self._points(times.ravel(), values[:, : self.count].swapaxes(0, 1).reshape(self.count, -1), sought)

    def _rates(self, mesh: Array, unknowns: Array, sought: Array | None = None) -> Array:
        self.deadline.check()
        x = self._inside(mesh, unknowns.reshape(self.shape) * self.scales, sought)
        rates = np.vstack([x[self.dynamics.rates], self.integrands(x)]) / self.scales
        rates = rates.reshape(self.shape[1], -1, len(mesh)).swapaxes(0, 1) * self.lengths[:, None, None]
        return np.asarray(rates.reshape(unknowns.shape))

    def _sampled(self, ends: Array, sought: Array | None) -> Array:
        """The arguments of the conditions, from the values (pieces, width, 2) at both ends of each piece."""
        x = self._inside(np.array([0.0, 1.0]), ends, sought)
        at_edges = np.column_stack([x[:, ::2], x[:, -1]])
        integrals = np.vstack([ends[:, self.count :, 0], ends[-1, self.count :, 1]])

        def value(sample: Any) -> Any:
            start = np.searchsorted(self.edges, sample.start)
            if sample.end is None:
                return at_edges[self.dynamics.column[sample.expression], start]
            return (integrals[np.searchsorted(self.edges, sample.end)] - integrals[start])[self.integrals.index(sample)]

        return np.append([value(sample) for sample in self.samples], self.all_parameters(sought))

    def _condition_sizes(self, start: Array) -> Array:
        """How much each condition changes when all that it holds changes by its scale."""
        ends = start[:, :, [0, -1]]
        typical = np.abs(self._sampled(self.scales * np.broadcast_to([1.0, 2.0], ends.shape), None))
        typical = np.where(np.isfinite(typical) & (typical > 0), typical, self.scales.max())
        sizes = np.abs(self.conditions.jacobian(self._sampled(ends, None))) @ typical
        return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)

    def _mismatch(self, left: Array, right: Array, sought: Array | None = None) -> Array:
        ends = np.column_stack([left, right]).reshape(self.shape)
        conditions = self.weights * self.conditions(self._sampled(ends * self.scales, sought))
        if self.model.constraints:
            # The differentiated equations keep them, once they hold at one point.
            first = self._inside(np.array([0.0, 1.0]), ends * self.scales, sought)[:, 0]
            sizes = np.abs(self.dynamics.constraints.jacobian(first)[:, : self.count]) @ self.scales[: self.count, 0]
            conditions = np.append(conditions, self.dynamics.constraints(first) / np.where(sizes > 0, sizes, 1.0))
        return np.concatenate([conditions, ends[0, self.count :, 0], (ends[1:, :, 0] - ends[:-1, :, 1]).ravel()])
