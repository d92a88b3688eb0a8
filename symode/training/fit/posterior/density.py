"""The logarithm of the posterior density, for many points at once, in coordinates that have no bounds.

A *point* has a coordinate for each unknown, and then the logarithm of each estimated level of noise.
"""

import contextlib

import numpy as np
from scipy import special

from symode import failures
from symode.errors import listing
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.fit.descent import forward
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.iterate import Iterate, Point
from symode.training.fit.likelihood.distributions import NegativeBinomial

# The batched path serves if its deviance at the optimum is this close to the true one.
_SAME_DEVIANCE = 0.1
# The posterior is improper if it has not fallen off at this many times an unknown's value and spread.
_FAR = 1e3
# The most predictions that are held at once.
_MAX_PREDICTIONS = 2**21


class Coordinates:
    """Maps the real line onto each unknown's range: by a logistic function, an exponential, or sinh without bounds.

    So a product or a quotient of unknowns, which is what data often fix, becomes a straight line.
    """

    def __init__(self, low: Array, high: Array, linear_ranges: Array) -> None:
        self.low = low
        self.high = high
        self.linear_ranges = linear_ranges
        self._cases = [np.isfinite(high - low), np.isfinite(low), np.isfinite(high)]

    def unknowns(self, u: Array) -> Array:
        """Map coordinates (..., unknowns) to values."""
        between = self.low + (self.high - self.low) * special.expit(u)
        bounded = [between, self.low + np.exp(u), self.high - np.exp(u)]
        return np.asarray(np.select(self._cases, bounded, self.linear_ranges * np.sinh(u)))

    def of(self, unknowns: Array) -> Array:
        """Map values that are strictly inside their bounds to coordinates."""
        above = np.log(unknowns - self.low)
        below = np.log(self.high - unknowns)
        unbounded = np.arcsinh(unknowns / self.linear_ranges)
        return np.asarray(np.select(self._cases, [above - below, above, below], unbounded))

    def log_volumes(self, u: Array) -> Array:
        """Return the logarithm of the map's Jacobian determinant, up to a constant, (...,)."""
        between = special.log_expit(u) + special.log_expit(-u)
        return np.asarray(np.select(self._cases, [between, u, u], np.logaddexp(u, -u)).sum(-1))


class Density:
    """The posterior around an `optimum`. An unknown without a prior is flat within its bounds.

    A level of noise is flat in its logarithm. The data cannot rule out an overdispersion of zero, so that one is flat
    in its square root.

    Attributes:
        with_level: The positions, among the objective's factors, of those whose level is sampled.
        evaluations, unsolved: How many points were asked for, and at how many the equations had no solution.
    """

    def __init__(self, optimum: Iterate, coordinates: Coordinates) -> None:
        self.problem = problem = optimum.problem
        self.coordinates = coordinates
        self.with_level = [index for index, factor in enumerate(problem.objective.data) if factor.has_level]
        self.evaluations = 0
        self.unsolved = 0
        self._highest = -np.inf
        self._far = _FAR * (np.abs(optimum.unknowns) + coordinates.linear_ranges)
        self._near = optimum.trajectories
        self._accuracy = forward.accuracy_for(problem, optimum.predictions)
        self._batch = Batch.of(problem)
        # A batch does not look for narrow pulses, for one.
        batched = Point(problem, [], optimum.unknowns, self._predictions(optimum.unknowns[None])[0])
        if not abs(batched.ranking - optimum.ranking) < _SAME_DEVIANCE:
            self._batch = None

    @property
    def is_batched(self) -> bool:
        return self._batch is not None

    def values(self, points: Array) -> Array:
        """Turn points (..., coordinates) into the unknowns and the levels."""
        count = len(self.problem.unknowns)
        return np.concatenate([self.coordinates.unknowns(points[..., :count]), np.exp(points[..., count:])], -1)

    def __call__(self, points: Array) -> Array:
        """Return the logarithm of the density at points (points, coordinates), up to a constant."""
        parts = -(-len(points) * self.problem.observed.prediction_count // _MAX_PREDICTIONS)
        return np.concatenate([self._log_densities(part) for part in np.array_split(points, parts) if len(part)])

    def _log_densities(self, points: Array) -> Array:
        count = len(self.problem.unknowns)
        unknowns, levels = np.split(self.values(points), [count], 1)
        predictions = self._predictions(unknowns)
        self.evaluations += len(points)
        self.unsolved += int(np.isnan(predictions).any(1).sum())

        outputs = np.hstack([predictions, unknowns])
        total = self.coordinates.log_volumes(points[:, :count])
        sampled = dict(zip(self.with_level, levels.T, strict=True))
        for index, factor in enumerate(self.problem.objective.factors):
            total -= factor.nll(outputs, sampled[index][:, None] if index in sampled else 1.0).sum(1)
            if index in sampled and isinstance(factor.distribution, NegativeBinomial):
                total += np.log(sampled[index]) / 2
        total = np.where(np.isfinite(total), total, -np.inf)
        self._refuse_escape(unknowns, total)
        return total

    def _refuse_escape(self, unknowns: Array, log_densities: Array) -> None:
        """Raise Unsolvable if the density is as high as anywhere at values that are far beyond all reason."""
        self._highest = max(self._highest, float(log_densities.max()))
        problem = self.problem
        is_unbounded = np.isinf(np.where(unknowns > 0, problem.high, problem.low))
        is_far = (np.abs(unknowns) > self._far) & is_unbounded
        escaped = np.asarray(is_far[log_densities > self._highest - 1].any(0))
        if names := [unknown.name for unknown, own in zip(problem.unknowns.listed, escaped, strict=True) if own]:
            raise Unsolvable(failures.IMPROPER_POSTERIOR.format(names=listing(names)))

    def _predictions(self, candidates: Array) -> Array:
        """Predict for candidates (candidates, unknowns), with NaN where the equations have no solution."""
        problem = self.problem
        if self._batch is not None:
            return self._batch.predictions(self._batch.solve(candidates, self._accuracy), len(candidates))
        predictions = np.full((len(candidates), problem.observed.prediction_count), np.nan)
        for row, unknowns in zip(predictions, candidates, strict=True):
            with contextlib.suppress(Unsolvable):
                curves = [forward.solve(problem, own.experiment, unknowns, self._accuracy, own) for own in self._near]
                row[:] = forward.predict(problem, curves, unknowns)
            problem.check_budget()
        return predictions
