"""A boundary problem in the form that `scipy.integrate.solve_bvp` takes, which has conditions at two ends only.

The span is cut wherever a condition holds or a coefficient may jump. The pieces are laid side by side on [0, 1] and
joined by continuity, and each integral becomes one more state.
A `mesh` is (nodes,) in [0, 1], and `width` is the number of states and integrals.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.integrate import solve_bvp

from symode.compiler.analysis.eigenproblem import eigenproblem_of
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.source_map import extent_of, source_map_of
from symode.reference.breakpoints import breakpoints
from symode.reference.nonnegative import nonnegative_states
from symode.reference.result import GaveUp, Guess
from symode.reference.work import WorkLimit, evaluation_cost
from symode.system.records import Array, Sample

# An interval is resolved when its relative residual is below this.
RESOLVED = 1e-5

_FIRST_NODES = 65
_MOST_NODES = 100_000
# Bounds the memory of the Jacobian, which has a dense block for each node.
_MOST_ENTRIES = 2e7
# At a singular end or a kink the residual never falls, but an interval this short no longer matters.
_SHORTEST = 1e-7
# A state that changes by this share of its size within one interval of the first mesh may have a layer there.
_STEEP = 0.5
# A mesh follows the guess when that is straight to this share of its size in every interval, or the interval is this
# thin. Neighbouring widths then differ by no more than the third figure.
_STRAIGHT = 1e-3
_THINNEST = 1e-13
_GRADING = 3
# Along a tail, each node is this many times as far out as the last.
_TAIL_GRADING = 1.2
# An interval with this share of its neighbour's width is a sliver.
_SLIVER = 1e-3
_CONDITIONS_HOLD = 1e-8
# A state this small beside the largest is scaled as that one is.
_NEGLIGIBLE = 1e-13
# A mode has died out where it is below this share of its size.
_DEAD = 1e-10
# In units of work: one call for the rates, and each unknown in it with its share of the factorisation.
_CALL_COST = 10
_UNKNOWN_COST = 0.01


@dataclass(frozen=True)
class Collocated:
    """One result of `solve_bvp`, as a curve over the span."""

    problem: "TwoPointProblem"
    result: Any

    @property
    def parameters(self) -> Array:
        return self.problem.all_parameters(self.result.p)

    @property
    def is_smooth(self) -> bool:
        """Whether every interval is resolved, however short."""
        return bool((self.result.rms_residuals <= RESOLVED).all())

    def points(self, times: Array, solved: bool) -> Array:
        """Map (n,) times to points (columns, n), which are always solved."""
        problem = self.problem
        piece = (np.searchsorted(problem.edges, times, side="right") - 1).clip(0, len(problem.lengths) - 1)
        unknowns = self.result.sol((times - problem.edges[piece]) / problem.lengths[piece])
        values = unknowns.reshape(*problem.shape[:2], len(times)) * problem.scales
        states = values[piece, : problem.n_states, np.arange(len(times))].T
        return problem.solved_points(times, states, self.result.p)

    def __call__(self, times: Array) -> Array:
        """Map (n,) times to (variables, n)."""
        return np.asarray(self.points(times, solved=True)[self.problem.model.layout.values])


class TwoPointProblem:
    """The unknowns are (pieces * width, nodes) and the `sought` parameters, each divided by its scale."""

    def __init__(self, model: Model, parameters: Array, work: WorkLimit, guess: Guess | None, residual: float) -> None:
        """Newton's method is to stop at this `residual`."""
        system = model.system
        self.model = model
        self.parameters = parameters
        self.work = work
        self.guess = guess
        self.residual = residual
        self.dynamics = dynamics_of(model)
        self.nonnegative = nonnegative_states(self.dynamics)

        self.samples = list({s.symbol: s for condition in model.conditions for s in condition.samples}.values())
        self.integrals = [sample for sample in self.samples if sample.end is not None]
        self.integrands = Evaluator([sample.expression for sample in self.integrals], model.columns)
        arguments = [sample.symbol for sample in self.samples] + [parameter.symbol for parameter in system.parameters]
        self.conditions = Evaluator([condition.expression for condition in model.conditions], arguments, len(arguments))

        self.edges = self._edges()
        self.lengths = np.diff(self.edges)
        self.n_states = len(model.states)
        self.shape = (len(self.lengths), self.n_states + len(self.integrals), -1)
        self.shortest = _SHORTEST * extent_of(system) / np.ptp(system.span)
        self.first_mesh = self._graded_mesh()
        # Outside this interval, the coefficients keep their values at its ends.
        self._unfrozen = np.array([-np.inf, np.inf])
        # The last mesh that the guess was put on, and its values there.
        self._started: tuple[Array, Array] = (np.empty(0), np.empty(0))

        # The unknowns of a fit were found from its data, and are not sought again.
        sought = parameters[: 0 if system.experiments else len(system.unknowns)]
        self.parameter_scales = np.where(sought == 0, 1.0, np.abs(sought))
        self._take_scales()

    def freeze_dead_tails(self) -> None:
        """Hold the coefficients of an eigenvalue problem fixed from where the guess has died out toward infinity.

        They may grow there until they overflow, or make a residual of mere rounding that no mesh lowers.
        """
        truncation = source_map_of(self.model.system).truncation
        if truncation is None or eigenproblem_of(self.model) is None:
            return
        times = self.times(self.first_mesh).ravel()
        sizes = np.abs(self._start(self.first_mesh)[:, : self.n_states]) / self.scales[: self.n_states]
        alive = np.flatnonzero(sizes.max(1).ravel() > _DEAD)
        if len(alive):
            ends = times[np.clip(alive[[0, -1]] + [-1, 1], 0, len(times) - 1)]
            self._unfrozen = np.where(truncation.is_infinite, ends, self._unfrozen)

    def follow_thin_layers(self) -> None:
        """Grade the first mesh by the guess, if that has a layer which a uniform mesh would not lead to."""
        mesh = self.first_mesh
        values = self._start(mesh)[:, : self.n_states]
        is_steep = np.abs(np.diff(values)) > _STEEP * self.scales[: self.n_states]
        # A singular point looks like a layer, but no mesh resolves it.
        if not is_steep.any() or any(map(self.dynamics.singular_at, self.edges)):
            return
        while len(mesh) < _MOST_NODES:
            middles = (mesh[1:] + mesh[:-1]) / 2
            both = self._start(np.concatenate([mesh, middles]))[:, : self.n_states]
            values, at_middles = np.split(both, [len(mesh)], axis=2)
            bends = np.abs(at_middles - (values[..., 1:] + values[..., :-1]) / 2)
            is_bent = (bends > _STRAIGHT * np.abs(values).max(axis=(0, 2), keepdims=True)).any(axis=(0, 1))
            # The widths are to change gradually, out from a layer.
            widths = np.diff(mesh)
            narrower = np.minimum(np.append(widths[1:], 1.0), np.append(1.0, widths[:-1]))
            split = (is_bent | (widths > _GRADING * narrower)) & (widths > _THINNEST)
            if not split.any():
                break
            mesh = np.union1d(mesh, middles[split])
        self.first_mesh = mesh
        self.shortest = min(self.shortest, float(np.diff(mesh).min()) / 100)
        self._take_scales()

    def times(self, mesh: Array) -> Array:
        """Return the times (pieces, nodes) of a mesh."""
        return np.asarray(np.outer(self.edges[:-1], 1 - mesh) + np.outer(self.edges[1:], mesh))

    def inner_times(self, mesh: Array) -> Array:
        """Return those times, kept just inside their piece, whose ends may be singular points or jumps."""
        nudge = self.dynamics.nudge
        return self.times(mesh).clip(self.edges[:-1, None] + nudge, self.edges[1:, None] - nudge)

    def all_parameters(self, sought: Array | None) -> Array:
        """Return the system's parameters, with these scaled values for the sought ones."""
        if sought is None:
            return self.parameters
        return np.append(sought * self.parameter_scales, self.parameters[len(sought) :])

    def solve(self, mesh: Array, start: Collocated | None) -> Collocated:
        """Run Newton's method on this mesh, from an earlier solution or else from the guess."""
        if len(mesh) > min(_MOST_NODES, _MOST_ENTRIES / (self.shape[0] * self.shape[1]) ** 2):
            raise GaveUp("the mesh is too large")
        if start is None:
            count = len(self.parameter_scales)
            values = (self._start(mesh) / self.scales).reshape(-1, len(mesh))
            sought = self.parameters[:count] / self.parameter_scales if count else None
        else:
            values = start.result.sol(mesh)
            sought = start.result.p
        result = solve_bvp(self._rates, self._mismatch, mesh, values, sought, tol=self.residual, max_nodes=len(mesh))
        if result.status == 2 or not np.isfinite(result.y).all():
            raise GaveUp("the collocation equations are singular")
        return Collocated(self, result)

    def is_solved_by(self, solution: Collocated) -> bool:
        """Say whether Newton's method converged, to a curve inside the domain of the equations."""
        result = solution.result
        if (result.y.reshape(self.shape)[:, self.nonnegative] < -RESOLVED).any():
            return False
        mismatch = self._mismatch(result.y[:, 0], result.y[:, -1], result.p)
        long = np.diff(result.x) > 10 * self.shortest
        return bool(np.abs(mismatch).max() <= _CONDITIONS_HOLD and (result.rms_residuals[long] <= RESOLVED).all())

    def solved_points(self, times: Array, states: Array, sought: Array | None) -> Array:
        """Complete states (states, n) at (n,) times to points (columns, n)."""
        layout = self.model.layout
        x = self.dynamics.point(times, self.all_parameters(sought))
        x[layout.states] = states
        x[self.nonnegative] = np.maximum(x[self.nonnegative], 0.0)
        if not self.dynamics.linear:
            x[layout.highest] = self._guessed(times)[layout.highest]
        self.dynamics.settle(x)
        return x

    def guessed_rates(self, times: Array) -> Array:
        """Return the highest derivatives (variables, n) that the equations give for the states of the guess."""
        layout = self.model.layout
        return self.solved_points(times, self._guessed(times)[layout.states], None)[layout.highest]

    def _take_scales(self) -> None:
        """Scale the unknowns, (width, 1), and weigh the conditions, by the guess on the first mesh."""
        start = self._start(self.first_mesh)
        peaks = np.abs(start).max(axis=(0, 2))
        self.scales = np.where(peaks > _NEGLIGIBLE * peaks.max(), peaks, peaks.max() or 1.0)[:, None]
        self.weights = 1 / self._condition_sizes(start)

    def _edges(self) -> Array:
        """Find the ends of the pieces: the times that the conditions name, and the breakpoints between those."""
        starts = [sample.start for sample in self.samples]
        ends = [sample.end for sample in self.integrals]
        named = np.unique([*self.model.system.span, *starts, *ends])
        others = breakpoints(self.dynamics, self.parameters)
        is_too_large = _FIRST_NODES * (len(others) * len(self.model.states)) ** 2 > _MOST_ENTRIES / 16
        if is_too_large and self.model.system.pools and not self.model.switches:
            # An interpolated kernel has a broad peak for each of its points, which needs no edge.
            return np.asarray(named)
        distances = np.abs(np.subtract.outer(others, named)).min(axis=1)
        return np.union1d(named, others[distances > _SHORTEST * extent_of(self.model.system)])

    def _graded_mesh(self) -> Array:
        """Make a uniform mesh, graded toward singular ends and toward the centre of a span that stands for infinity."""
        system = self.model.system
        uniform = np.linspace(0, 1, _FIRST_NODES)
        ever_nearer = uniform[1] / _GRADING ** np.arange(1, np.log(uniform[1] / self.shortest) / np.log(_GRADING) + 1)
        if self.dynamics.singular_at(self.edges[0]):
            uniform = np.union1d(uniform, ever_nearer)
        if self.dynamics.singular_at(self.edges[-1]):
            uniform = np.union1d(uniform, 1 - ever_nearer)
        truncation = source_map_of(system).truncation
        if truncation is None:
            return uniform
        times = np.array(truncation.graded_times(system.span, _TAIL_GRADING))
        positions = np.subtract.outer(times, self.edges[:-1]) / self.lengths
        mesh = np.union1d(uniform, positions[(positions > 0) & (positions < 1)])
        # Nodes from the two sources may all but coincide.
        widths = np.diff(mesh)
        is_apart = np.minimum(widths[:-1], widths[1:]) > _SLIVER * np.maximum(widths[:-1], widths[1:])
        return np.union1d(mesh[1:-1][is_apart], [0.0, 1.0])

    def _guessed(self, times: Array, with_highest: bool = True) -> Array:
        """Return points (columns, n) on the given guess, or else on the file's."""
        layout = self.model.layout
        x = self.dynamics.point(times, self.parameters)
        if self.guess is None:
            columns, guesses = self.dynamics.guesses
            x[columns] = guesses(x)
        else:
            for order in range(max(self.model.orders) + with_highest):
                jets = np.flatnonzero(layout.order_of == order)
                x[jets] = self.guess(times, order)[layout.variable_of[jets]]
        return np.nan_to_num(x, posinf=0.0, neginf=0.0)

    def _start(self, mesh: Array) -> Array:
        """Return the guess on a mesh, (pieces, width, nodes)."""
        if np.array_equal(mesh, self._started[0]):
            return self._started[1]
        times = self.times(mesh).ravel()
        x = self._guessed(times, with_highest=bool(self.integrals))
        integrals = np.cumsum(np.nan_to_num(self.integrands(x)) * np.diff(times, prepend=times[0]), axis=1)
        values = np.vstack([x[: self.n_states], integrals]).reshape(self.shape[1], -1, len(mesh)).swapaxes(0, 1)
        self._started = (mesh, values)
        return values

    def _mesh_points(self, mesh: Array, values: Array, sought: Array | None) -> Array:
        """Complete values (pieces, width, nodes) to points (columns, pieces * nodes)."""
        states = values[:, : self.n_states].swapaxes(0, 1).reshape(self.n_states, -1)
        return self.solved_points(self.inner_times(mesh).ravel().clip(*self._unfrozen), states, sought)

    def _rates(self, mesh: Array, unknowns: Array, sought: Array | None = None) -> Array:
        """The right-hand side for `solve_bvp`, in the shape of the unknowns."""
        cost = _CALL_COST + _UNKNOWN_COST * unknowns.size
        if self.dynamics.explicit is None:
            # Such equations are solved point by point.
            cost += evaluation_cost(self.dynamics) * len(mesh) * len(self.lengths)
        self.work.spend(cost)
        x = self._mesh_points(mesh, unknowns.reshape(self.shape) * self.scales, sought)
        rates = np.vstack([x[self.model.layout.rates], self.integrands(x)]) / self.scales
        rates = rates.reshape(self.shape[1], -1, len(mesh)).swapaxes(0, 1) * self.lengths[:, None, None]
        return np.asarray(rates.reshape(unknowns.shape))

    def _condition_arguments(self, ends: Array, sought: Array | None) -> Array:
        """Return the samples and the parameters, from the values (pieces, width, 2) at both ends of each piece."""
        # (edges, width)
        at_edges = np.concatenate([ends[..., 0], ends[-1:, :, 1]])
        edges = self.edges.tolist()

        def value(sample: Sample) -> Any:
            start = bisect_left(edges, sample.start)
            if sample.end is not None:
                integral = at_edges[:, self.n_states + self.integrals.index(sample)]
                return integral[bisect_left(edges, sample.end)] - integral[start]
            column = self.model.layout.column[sample.expression]
            if column < self.n_states and column not in self.nonnegative:
                return at_edges[start, column]
            x = self._mesh_points(np.array([0.0, 1.0]), ends, sought)
            return x[column, min(2 * start, x.shape[1] - 1)]

        return np.append([value(sample) for sample in self.samples], self.all_parameters(sought))

    def _condition_sizes(self, start: Array) -> Array:
        """Estimate how much each condition changes when all that it holds changes by its scale."""
        ends = start[:, :, [0, -1]]
        typical = np.abs(self._condition_arguments(self.scales * np.broadcast_to([1.0, 2.0], ends.shape), None))
        typical = np.where(np.isfinite(typical) & (typical > 0), typical, self.scales.max())
        sizes = np.abs(self.conditions.jacobian(self._condition_arguments(ends, None))) @ typical
        return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)

    def _mismatch(self, left: Array, right: Array, sought: Array | None = None) -> Array:
        """The boundary conditions for `solve_bvp`, from the unknowns (pieces * width,) at 0 and at 1."""
        ends = np.column_stack([left, right]).reshape(self.shape)
        residuals = [self.weights * self.conditions(self._condition_arguments(ends * self.scales, sought))]
        if self.model.constraints:
            # The differentiated equations keep the constraints, once they hold at one point.
            constraints = self.dynamics.constraints
            first = self._mesh_points(np.array([0.0, 1.0]), ends * self.scales, sought)[:, 0]
            sizes = np.abs(constraints.jacobian(first)[:, : self.n_states]) @ self.scales[: self.n_states, 0]
            residuals.append(constraints(first) / np.where(sizes > 0, sizes, 1.0))
        integrals_at_start = ends[0, self.n_states :, 0]
        steps_between_pieces = (ends[1:, :, 0] - ends[:-1, :, 1]).ravel()
        return np.concatenate([*residuals, integrals_at_start, steps_between_pieces])
