"""Learning unknown functions: a fixed hidden layer over the range that the data visit, and a ridge set by the evidence.

Each function has neurons of three widths, with a ridge for each width. Where the data show no fine detail, the ridge of
the narrow ones grows until they are gone (automatic relevance determination; MacKay, 1992).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.compiler.passes.terms import Layer, applications, with_layers
from symode.compiler.pipeline import analyse
from symode.failures import Unsolvable
from symode.norm import TINY
from symode.options import Options
from symode.system.records import Array, System
from symode.training.arrays import to_numpy
from symode.training.fit.descent.constrained import optimum_near
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.findings import TermEstimate
from symode.training.fit.problem import FitProblem
from symode.training.fit.search import starts
from symode.training.fit.search.multistart import Search, SearchResult
from symode.training.outcome import Budget


class _NeuronKind(NamedTuple):
    """Neurons of one width, for arguments that are scaled to [-1, 1]."""

    # There are `base_count` times the number of arguments to the power `count_power`.
    base_count: int
    count_power: int
    slope: float
    # How far out their centres lie.
    reach: float
    # The size of their weights before there is evidence, relative to the function's.
    prior_size: float
    # They are charged for this many more degrees of freedom than they use, and so stay only on clear evidence.
    surcharge: float


_KINDS = (
    _NeuronKind(base_count=6, count_power=2, slope=0.6, reach=1.5, prior_size=30.0, surcharge=0.0),
    _NeuronKind(base_count=8, count_power=2, slope=2.0, reach=1.3, prior_size=0.3, surcharge=1.0),
    _NeuronKind(base_count=14, count_power=1, slope=6.0, reach=1.05, prior_size=0.1, surcharge=1.0),
)
_MAX_NEURONS_OF_A_KIND = 32
# The prior size of the constant and the straight line, which are all but free.
_PRIOR_SIZE_OF_LINE = 1e4
# The evidence may move a ridge by this factor either way.
_RIDGE_RANGE = 1e4
# Rounds of a new ridge and a new optimum, and the steps of MacKay's fixed-point iteration in each.
_EVIDENCE_ROUNDS = 6
_EVIDENCE_STEPS = 30
# The rounds end when the logarithms of the ridges change by less than this.
_RIDGE_SETTLED = 0.2
# The layers are laid out again, at most so often, while an end of a range is off by this share of it.
_MAX_LAYOUTS = 3
_MISPLACED = 0.2


class _RidgeGroup(NamedTuple):
    """The weights that share a ridge: those of one kind of neuron in one function."""

    weights: slice
    surcharge: float


def _neuron_count(kind: _NeuronKind, arguments: int) -> int:
    return min(kind.base_count * int(arguments**kind.count_power), _MAX_NEURONS_OF_A_KIND)


def _layer(box: Array) -> Layer:
    """Spread the steps of neurons evenly over `box`, (arguments, 2), and in all directions."""
    arguments = len(box)
    random = np.random.default_rng(0)
    slopes = []
    offsets = []
    for kind in _KINDS:
        count = _neuron_count(kind, arguments)
        directions = random.normal(size=(count, arguments))
        directions[:, 0] = np.abs(directions[:, 0])
        # A third of them run along the axes, since functions are often sums of functions of one argument.
        directions[::3] = np.eye(arguments)[np.arange(len(directions[::3])) % arguments]
        slopes.append(kind.slope * directions / np.linalg.norm(directions, axis=1, keepdims=True))
        offsets.append(kind.slope * np.linspace(-kind.reach, kind.reach, count))
    return Layer(box.mean(1), np.vstack(slopes) * 2 / np.ptp(box, axis=1), np.concatenate(offsets))


def visited_points(
    system: System, problem: FitProblem, trajectories: Sequence[Trajectory], unknowns: Array
) -> list[Array]:
    """Find the arguments (points, arguments) of each unknown function along the curves, up to the last observation."""
    points = []
    for trajectory in trajectories:
        last = max(series.times[-1] for series in trajectory.experiment.series)
        times = np.union1d(np.minimum(trajectory.coupled.nodes.times, last), trajectory.piecewise.edges[:1])
        parameters = problem.parameters(trajectory.experiment, unknowns)
        points.append(trajectory.sampler(times).columns(trajectory.piecewise, parameters))

    functions = [term.function for term in system.unknown_terms]
    visited = []
    for term in system.unknown_terms:
        calls = applications(system, term.function) or [term.function(*term.arguments)]
        # An argument that holds an unknown function itself has no value yet.
        arguments = [sp.S.Zero if argument.has(*functions) else argument for call in calls for argument in call.args]
        table = trajectories[0].scheme.lowered.table(arguments)
        values = np.vstack([to_numpy(table(x)).reshape(-1, len(term.arguments)) for x in points])
        visited.append(values[~np.isnan(values).any(1)])
    return visited


def _ranges_of(visited: Sequence[Array]) -> list[Array]:
    """Return for each unknown function the range of its arguments, (arguments, 2)."""
    all_ranges = []
    for values in visited:
        ranges = np.column_stack([values.min(0), values.max(0)]) if len(values) else np.zeros((values.shape[1], 2))
        # Nodes keep a rounding error away from the ends of the span.
        ranges[np.abs(ranges) < 1e-12 * np.ptp(ranges, axis=1, keepdims=True)] = 0.0
        all_ranges.append(ranges)
    return all_ranges


def _box_around(ranges: Array) -> Array:
    """Give room on both sides to an argument that has not moved yet."""
    is_still = np.ptp(ranges, axis=1, keepdims=True) <= 1e-3 * np.abs(ranges).max(1, keepdims=True)
    room = np.where(ranges != 0, np.abs(ranges), 1.0) * [-1, 1]
    return np.where(is_still, ranges + room, ranges)


def _most_likely_ridge(optimum: Iterate, groups: Sequence[_RidgeGroup], first_ridge: Array) -> Array:
    """Find the ridge that makes the data most likely, as if the predictions were linear in the weights."""
    problem = optimum.problem
    # The linear problem |jacobian @ weights - target|² + |ridge * weights|², with the weights in these units.
    without_ridge = replace(optimum, problem=replace(problem, ridge=0 * problem.ridge))
    units = 1 / np.hypot(np.linalg.norm(without_ridge.weighted_jacobian, axis=0), first_ridge + TINY)
    jacobian = without_ridge.weighted_jacobian * units
    target = jacobian @ (optimum.unknowns / units) - without_ridge.squares.residuals
    ridge = problem.ridge * units

    normal = jacobian.T @ jacobian
    right = jacobian.T @ target
    for _ in range(_EVIDENCE_STEPS):
        covariance = np.linalg.pinv(normal + np.diag(ridge**2), 1e-15, hermitian=True)
        weights = covariance @ right
        # For each weight, the share that the data determine.
        determined = 1 - ridge**2 * covariance.diagonal()
        for group in groups:
            freedom = max(determined[group.weights].sum(), 1e-12) + group.surcharge
            penalty = max(np.sum((ridge * weights)[group.weights] ** 2), TINY)
            ridge[group.weights] *= np.sqrt(freedom / penalty)
        ridge = np.clip(ridge, first_ridge * units / _RIDGE_RANGE, first_ridge * units * _RIDGE_RANGE)
    return np.asarray(ridge / units)


class TermLearner:
    """Fits a model with unknown functions, by searches on models that have networks in their place."""

    def __init__(self, model: Model, options: Options, tol: float, budget: Budget) -> None:
        self._system = system = model.system
        self._options = options
        # With a constant for each function, the balance of terms gives their sizes, and the data their first ranges.
        constants = [Layer(np.zeros(0), np.zeros((0, 0)), np.zeros(0))] * len(system.unknown_terms)
        self._with_constants = problem = FitProblem.of(
            analyse(with_layers(system, constants)), budget, tol, options.noise
        )
        start = starts.first_unknowns(problem)
        trajectories = [starts.trajectory_on_data(problem, experiment, start) for experiment in problem.experiments]
        self._first_constants = start[: -len(system.unknown_terms)]
        # For each function: the range that its arguments visit, the box that its layer covers, and the layer.
        self._ranges = _ranges_of(visited_points(system, problem, trajectories, start))
        self._boxes: list[Array] = []
        self._layers: list[Layer] = []
        self._groups: list[_RidgeGroup] = []

    def run(self) -> SearchResult:
        """Search until the layers cover the ranges of the fitted curves, and then set the ridges."""
        constants = self._first_constants
        for _ in range(_MAX_LAYOUTS):
            result = self._search_with_new_layers(constants).run()
            if result.failure or result.best is None:
                return result
            optimum = result.best
            self._note_ranges(optimum)
            if self._layers_cover_ranges():
                break
            constants = optimum.unknowns[: len(constants)]

        # The other optima belong to the first ridge.
        result = replace(result, optima=())
        try:
            for _ in range(_EVIDENCE_ROUNDS):
                if (refitted := self._with_better_ridge(optimum, result.problem.ridge)) is None:
                    break
                optimum = refitted
        except Unsolvable as error:
            result = replace(result, failure=error.failure)
        self._note_ranges(optimum)
        return replace(result, best=optimum)

    def estimates(self, unknowns: Array, covariance_root: Array) -> dict[str, TermEstimate]:
        """Pick each function's part out of the fit's unknowns, and out of the root of their covariance."""
        estimates = {}
        first = len(self._first_constants)
        for term, layer, ranges in zip(self._system.unknown_terms, self._layers, self._ranges, strict=True):
            own = slice(first, first + layer.width)
            arguments = tuple(map(str, term.arguments))
            estimates[str(term.function)] = TermEstimate(arguments, ranges, layer, unknowns[own], covariance_root[own])
            first = own.stop
        return estimates

    def _note_ranges(self, optimum: Iterate) -> None:
        self._ranges = _ranges_of(visited_points(self._system, optimum.problem, optimum.trajectories, optimum.unknowns))

    def _layers_cover_ranges(self) -> bool:
        for needed, box in zip(map(_box_around, self._ranges), self._boxes, strict=True):
            if (np.abs(needed - box) > _MISPLACED * np.ptp(needed, axis=1, keepdims=True)).any():
                return False
        return True

    def _search_with_new_layers(self, constants: Array) -> Search:
        """Lay a network over the range of each function, which starts as a constant of its natural size."""
        self._boxes = [_box_around(ranges) for ranges in self._ranges]
        self._layers = [_layer(box) for box in self._boxes]
        self._groups = []
        simple = self._with_constants
        constant_sizes, function_sizes = np.split(simple.sizes.unknowns, [len(constants)])

        # These lists grow to one entry for each unknown, in the order of `Layer.features`.
        start = list(constants)
        sizes = list(constant_sizes)
        prior_sizes = [np.inf] * len(constants)
        for size, box, layer in zip(function_sizes, self._boxes, self._layers, strict=True):
            start += [size, *np.zeros(layer.width - 1)]
            sizes += [size, *(2 * size / np.ptp(box, axis=1)), *np.full(len(layer.offsets), size)]
            prior_sizes += [_PRIOR_SIZE_OF_LINE] * (1 + len(box))
            for kind in _KINDS:
                count = _neuron_count(kind, len(box))
                self._groups.append(_RidgeGroup(slice(len(prior_sizes), len(prior_sizes) + count), kind.surcharge))
                prior_sizes += [kind.prior_size] * count

        model = analyse(with_layers(self._system, self._layers))
        all_sizes = simple.sizes._replace(unknowns=np.array(sizes))
        problem = FitProblem.of(model, simple.budget, simple.tol, simple.default_noise, all_sizes)
        problem = replace(problem, ridge=1 / (all_sizes.unknowns * prior_sizes))
        return Search(problem, self._options, np.array(start))

    def _with_better_ridge(self, optimum: Iterate, first_ridge: Array) -> Iterate | None:
        """Refit under the ridge that the optimum implies. Return None if that has settled."""
        problem = optimum.problem
        ridge = _most_likely_ridge(optimum, self._groups, first_ridge)
        if np.abs(np.log(ridge / problem.ridge)[problem.is_term_weight]).max() < _RIDGE_SETTLED:
            return None
        return optimum_near(replace(problem, ridge=ridge), optimum.trajectories, optimum.unknowns)
