"""Learning unknown terms: a fixed hidden layer over the range that the data visit, and a ridge set by the evidence.

Each term has neurons of three widths, with a ridge for each kind. Where the data show no fine detail, the narrow
ones' ridge grows until they are gone (MacKay's automatic relevance determination, 1992).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from symode.compiler.model import Model
from symode.compiler.passes.terms import Layer, applications, with_layers
from symode.compiler.pipeline import analyse
from symode.options import Options
from symode.system.records import Array, System
from symode.training.arrays import to_numpy
from symode.training.fit import noise, starts
from symode.training.fit.exact import optimum_near
from symode.training.fit.points import Point
from symode.training.fit.search import Search
from symode.training.fit.study import FitProblem
from symode.training.fit.tracks import Trajectory
from symode.training.outcome import Budget

# For each kind of neuron: how many, times which power of the count of arguments; their slope over the range [-1, 1];
# how far out their centres reach; and the size of their weights before there is evidence, relative to the term's.
_KINDS = ((6, 2, 0.6, 1.5, 30.0), (8, 2, 2.0, 1.3, 0.3), (14, 1, 6.0, 1.05, 0.1))
_MOST_NEURONS = 32
# Finer kinds stay only where the evidence is clear: each is charged for this many more degrees of freedom than it uses.
_SCEPTICISM = 1.0
# The same size for the constant and the straight line, which are all but free.
_FREE = 1e4
# The evidence may take a kind's size this far either way.
_RIDGE_RANGE = 1e4
_EVIDENCE_ROUNDS, _EVIDENCE_STEPS, _RIDGE_SETTLED = 6, 30, 0.2
# The layer is laid out again, at most so often, while an end of its range is off by this share.
_LAYOUTS, _MISPLACED = 3, 0.2
_TABLE_POINTS = 21


def _counts(arguments: int) -> list[int]:
    return [min(each * arguments**power, _MOST_NEURONS) for each, power, *_ in _KINDS]


def _layer(ranges: Array) -> Layer:
    """Neurons whose steps are spread evenly over the box `ranges`, (arguments, 2), in all directions."""
    count, slopes, offsets, random = len(ranges), [], [], np.random.default_rng(0)
    for neurons, (_, _, slope, reach, _) in zip(_counts(count), _KINDS, strict=True):
        directions = random.normal(size=(neurons, count))
        directions[:, 0] = np.abs(directions[:, 0])
        # A third of them run along the axes, since terms are often sums of functions of one argument.
        directions[::3] = np.eye(count)[np.arange(len(directions[::3])) % count]
        slopes.append(slope * directions / np.linalg.norm(directions, axis=1, keepdims=True))
        offsets.append(slope * np.linspace(-reach, reach, neurons))
    return Layer(ranges.mean(1), np.vstack(slopes) * 2 / np.ptp(ranges, axis=1), np.concatenate(offsets))


def _visited(system: System, study: FitProblem, tracks: list[Trajectory], unknowns: Array) -> list[Array]:
    """For each term, (arguments, 2): the least and the largest values up to the last observation."""
    found = []
    for term in system.unknown_terms:
        calls, values = applications(system, term.function), []
        arguments = [a for call in calls or [term.function(*term.arguments)] for a in call.args]
        table = tracks[0].scheme.lowered.table(
            [a if not a.atoms(*(t.function for t in system.unknown_terms)) else 0 * a for a in arguments]
        )
        for track in tracks:
            last = max(series.times[-1] for series in track.experiment.series)
            sampler = track.sampler(np.union1d(np.minimum(track.coupled.nodes.times, last), track.piecewise.edges[:1]))
            x = sampler.columns(track.piecewise, study.parameters(track.experiment, unknowns))
            values.append(to_numpy(table(x)).reshape(-1, len(term.arguments)))
        ends = np.array([np.nanmin(np.vstack(values), 0), np.nanmax(np.vstack(values), 0)]).T
        # Nodes keep a rounding error away from the ends of the span.
        found.append(np.where(np.abs(ends) < 1e-12 * np.ptp(ends, axis=1, keepdims=True), 0.0, ends))
    return found


def _widened(ranges: Array) -> Array:
    """An argument that has not moved yet is given room on both sides."""
    still = np.ptp(ranges, axis=1, keepdims=True) <= 1e-3 * np.abs(ranges).max(1, keepdims=True)
    return np.where(still, ranges + np.where(ranges != 0, np.abs(ranges), 1.0) * [-1, 1], ranges)


class Learner:
    """Fits a model with unknown terms. `search` is the latest, on the model that has networks in their place."""

    def __init__(self, model: Model, options: Options, tol: float, budget: Budget) -> None:
        self.system, self.seed = model.system, options.seed
        # With a constant for each term, the balance of terms gives their sizes, and the data their first ranges.
        flat = [Layer(np.zeros(0), np.zeros((0, 0)), np.zeros(0))] * len(self.system.unknown_terms)
        self.plain = FitProblem.of(analyse(with_layers(self.system, flat)), budget, tol, options.noise)
        first = starts.first_unknowns(self.plain)
        tracks = [starts.track_on_data(self.plain, experiment, first) for experiment in self.plain.experiments]
        self.ranges = _visited(self.system, self.plain, tracks, first)
        self._lay_out(first[: len(self.system.unknowns)])

    def _lay_out(self, constants: Array) -> None:
        count, self.boxes = len(constants), [_widened(ranges) for ranges in self.ranges]
        self.layers = [_layer(box) for box in self.boxes]
        typical, spreads, kinds, first = (
            [self.plain.typical[:count]],
            [np.full(count, np.inf)],
            [np.full(count, -1)],
            [constants],
        )
        for k, (size, box, layer) in enumerate(zip(self.plain.typical[count:], self.boxes, self.layers, strict=True)):
            repeats = [1 + len(box), *_counts(len(box))]
            typical.append(size / np.concatenate([[1], np.ptp(box, axis=1) / 2, np.ones(len(layer.offsets))]))
            spreads.append(np.repeat([_FREE, *(kind[-1] for kind in _KINDS)], repeats))
            kinds.append(np.repeat([-1, *(k * len(_KINDS) + np.arange(len(_KINDS)))], repeats))
            first.append(size * (np.arange(layer.width) == 0))
        sizes, self.kinds = np.concatenate(typical), np.concatenate(kinds)
        plain, model = self.plain, analyse(with_layers(self.system, self.layers))
        study = FitProblem.of(model, plain.budget, plain.tol, plain.noise, (sizes, plain.sizes))
        self.search = Search(
            replace(study, ridge=1 / (sizes * np.concatenate(spreads))), self.seed, np.concatenate(first)
        )

    def _evidence(self, point: Point) -> Array:
        """The ridge that makes the data most likely, if the predictions were linear in the weights."""
        study, first = point.study, self.search.study.ridge
        deviations = noise.deviations(study, point.predictions)
        units = 1 / np.hypot(np.linalg.norm(point.slopes / deviations[:, None], axis=0), first + 1e-300)
        jacobian = point.slopes * units / deviations[:, None]
        target = jacobian @ (point.unknowns / units) - (point.predictions - study.values) / deviations
        normal, right, ridge = jacobian.T @ jacobian, jacobian.T @ target, study.ridge * units
        for _ in range(_EVIDENCE_STEPS):
            covariance = np.linalg.pinv(normal + np.diag(ridge**2), 1e-15, hermitian=True)
            weights, shares = covariance @ right, 1 - ridge**2 * covariance.diagonal()
            for kind in range(self.kinds.max() + 1):
                own = self.kinds == kind
                ridge[own] *= np.sqrt(
                    (max(shares[own].sum(), 1e-12) + _SCEPTICISM * bool(kind % len(_KINDS)))
                    / max(np.sum((ridge * weights)[own] ** 2), 1e-300)
                )
            ridge = np.clip(ridge, first * units / _RIDGE_RANGE, first * units * _RIDGE_RANGE)
        return np.asarray(ridge / units)

    def run(self) -> None:
        for layout in range(1, _LAYOUTS + 1):
            self.search.run()
            if (point := self.search.best) is None:
                return
            self.ranges = _visited(self.system, point.study, point.tracks, point.unknowns)
            pairs = zip(map(_widened, self.ranges), self.boxes, strict=True)
            if layout == _LAYOUTS or all(
                (_MISPLACED * np.ptp(new, axis=1) >= np.abs(new - old).T).all() for new, old in pairs
            ):
                break
            self._lay_out(point.unknowns[: len(self.system.unknowns)])
        assert point is not None
        for _ in range(_EVIDENCE_ROUNDS):
            ridge, learned = self._evidence(point), self.kinds >= 0
            deviations = noise.deviations(point.study, point.predictions)
            changes = np.log(ridge / point.study.ridge)[learned], 10 * np.log(deviations / point.deviations)
            if np.abs(np.concatenate(changes)).max() < _RIDGE_SETTLED:
                break
            study = replace(point.study, ridge=ridge)
            self.search.best = point = optimum_near(study, point.tracks, point.unknowns, deviations)
        self.ranges = _visited(self.system, point.study, point.tracks, point.unknowns)

    def entries(self, unknowns: Array, root: Array) -> dict[str, Any]:
        """The report's `terms`: each one's range and network and, for one argument, a table of its values."""
        entries, first = {}, len(self.system.unknowns)
        for term, layer, ranges in zip(self.system.unknown_terms, self.layers, self.ranges, strict=True):
            own, first = slice(first, first + layer.width), first + layer.width
            entry = {"arguments": list(map(str, term.arguments)), "range": ranges}
            if len(ranges) == 1:
                points = np.linspace(ranges[0, 0], ranges[0, 1], _TABLE_POINTS)
                features = layer.features(points[:, None])
                entry |= {
                    "at": points,
                    "values": features @ unknowns[own],
                    "stderr": np.linalg.norm(features @ root[own], axis=1),
                }
            entries[str(term.function)] = entry | {"network": layer._asdict() | {"weights": unknowns[own]}}
        return entries
