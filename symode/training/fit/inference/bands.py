"""The standard errors of fitted curves at any times, and of their integrals, by the delta method.

Each result is a set of *deviations*: the changes along each column of a `root`, where `root` @ `root`.T is the
covariance of the unknowns. The norm over that last axis is the standard error.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy as sp
import torch

from symode import failures
from symode.compiler.model import Model
from symode.compiler.runtime.start import start_hints
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.norm import TINY
from symode.system.records import Array, Experiment, Sample, Series
from symode.training.arrays import Mask
from symode.training.collocation import mesh
from symode.training.fit.descent import forward
from symode.training.fit.descent.sensitivities import central_difference, integrand_jumps_move, sensitivities, tangent
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem
from symode.training.fit.scaling import Sizes
from symode.training.fit.unknowns import unknowns_of
from symode.training.ivp.controller import Accuracy
from symode.training.outcome import Budget
from symode.training.quadrature import Quadrature

# Deviations are found at one accuracy after another. They count once two in a row differ by this share of their norm.
_ACCURACIES = (Accuracy(1e-6, 1e-3), Accuracy(1e-8, 1e-5), Accuracy(1e-9, TINY), Accuracy(1e-11, TINY))
_AGREEMENT = 1e-3
# They count too if their difference is this share of the expression's size, times the unknowns' relative uncertainty.
_NEGLIGIBLE = 1e-7
# The local error of the variables' deviations may be this share of their size, or so many times that of the curve.
_LOCAL_ERROR = 1e-5
_BESIDE_CURVE = 100.0
# A variable whose deviation is below this share of another's may hold only the rounding of that.
_ROUNDING = 1e-9
# Windows that miss that are halved until they cover this share of the span, as at a singular point, within a limit.
_UNRESOLVED_SHARE = 1e-4
_MOST_WEIGHTS = 1_000_000
# Another solve may meet a stop this share of the way sooner than the fitted curve does.
_OVERSHOOT = 1e-3


class Propagation:
    """Carries the uncertainty of the unknowns, which come first in `parameters`, to the curve `network`."""

    def __init__(self, model: Model, network: Network, parameters: Array, root: Array) -> None:
        self._network = network
        self._root = root
        unknowns, self._tabled, self._settings = np.split(parameters, [len(root), len(root) + len(model.system.tabled)])
        spreads = np.linalg.norm(root, axis=1)
        sizes = np.abs(unknowns) + spreads
        self._relative_spread = float(np.max(spreads / np.where(sizes > 0, sizes, 1.0)))
        origins = unknowns_of(model.system).origins
        self._unknowns = unknowns[origins]
        # Surplus conditions have had their say in the covariance, but may still choose the start.
        model = replace(model, surplus=start_hints(model)) if model.surplus else model
        problem = FitProblem.of(
            model, Budget(), _NEGLIGIBLE, "constant", Sizes(sizes[origins], np.zeros(0), np.zeros(0))
        )
        self._problem = replace(problem, overshoot=_OVERSHOOT)

    def along_curve(self, expressions: Sequence[sp.Expr], times: Array, sizes: Array) -> Array:
        """Return the deviations (expressions, times, columns) at increasing times; NaN where they cannot be found.

        `sizes` (expressions, times) has the largest magnitude of each expression's terms, or NaN where it has no value.
        """
        problem = self._observing(expressions, times)
        negligible = _NEGLIGIBLE * self._relative_spread * sizes.ravel()
        found = last = np.full((len(negligible), self._root.shape[1]), np.nan)
        with torch.inference_mode(), np.errstate(all="ignore"):
            for accuracy in _ACCURACIES:
                with contextlib.suppress(Unsolvable):
                    deviations = self._at_accuracy(replace(problem, floor=accuracy.floor), accuracy.tolerance)
                    allowed = _AGREEMENT * np.linalg.norm(deviations, axis=1) + negligible
                    agrees = np.linalg.norm(deviations - last, axis=1) <= allowed
                    found = np.where(agrees[:, None], deviations, found)
                    last = deviations
                if np.isfinite(found[np.isfinite(negligible)]).all():
                    break
        return found.reshape(len(expressions), len(times), -1)

    def of_sample(self, sample: Sample, rule: Quadrature, size: float) -> Array:
        """Return the deviations (columns,) of a value at a point or of an integral, which has this `rule`."""
        if not rule.times.size:
            return np.zeros(self._root.shape[1])
        if integrand_jumps_move(self._problem, sample):
            return self._by_differences(sample)
        times, positions = np.unique(rule.times, return_inverse=True)
        weights = np.bincount(positions.ravel(), rule.weights.ravel())
        return np.asarray(weights @ self.along_curve([sample.expression], times, np.full(len(times), size))[0])

    def _observing(self, expressions: Sequence[sp.Expr], times: Array) -> FitProblem:
        """Pose the fit of an experiment that observes the expressions at the times."""
        settings = zip(self._problem.model.system.settings, self._settings, strict=True)
        experiment = Experiment(
            tuple(Series(str(k), expression, times, np.ones(len(times))) for k, expression in enumerate(expressions)),
            {setting.symbol: value for setting, value in settings},
            tuple(self._tabled),
        )
        return replace(self._problem, experiments=(experiment,))

    def _at_accuracy(self, problem: FitProblem, accuracy: float) -> Array:
        """Solve again, and return the deviations (observations, columns). Raises Unsolvable."""
        trajectory = forward.solve(problem, problem.experiments[0], self._unknowns, accuracy, self._network)
        while (unresolved := self._unresolved(problem, trajectory)).any():
            trajectory = trajectory.refined(unresolved)
            if trajectory.size > _MOST_WEIGHTS:
                raise Unsolvable(failures.MORE_DETAIL_THAN_DATA)
        _, jacobian = sensitivities(problem, [trajectory], self._unknowns)
        return np.asarray(jacobian[: len(problem.observed), problem.slots[0]] @ self._root)

    def _unresolved(self, problem: FitProblem, trajectory: Trajectory) -> Mask:
        """Find the windows that are too long for the deviations, which may ring where the curve itself is at rest."""
        scheme = trajectory.scheme
        curve = trajectory.piecewise
        weights_jacobian = tangent(problem, [trajectory], [curve], self._unknowns).weights_jacobians[0]
        # One mixture of the columns has the detail of them all.
        mixture = self._root @ np.random.default_rng(0).uniform(0.5, 1.0, self._root.shape[1])
        deviation, _ = trajectory.coupled.unpack(torch.as_tensor(weights_jacobian @ mixture))
        allowed = _LOCAL_ERROR * mesh.output_sizes(scheme, deviation)
        allowed += _BESIDE_CURVE * self._relative_spread * mesh.local_errors(scheme, curve).max(0)
        allowed += _NEGLIGIBLE * self._relative_spread * mesh.output_sizes(scheme, curve)
        unresolved = (mesh.local_errors(scheme, deviation) > allowed + _ROUNDING * allowed.max()).any(1)
        lengths = np.diff(curve.edges)
        return np.asarray(unresolved & (lengths[unresolved].sum() > _UNRESOLVED_SHARE * lengths.sum()))

    def _by_differences(self, sample: Sample) -> Array:
        """Differentiate an integral as a whole, which counts the strips that its moving jumps add."""
        assert sample.end is not None
        problem = replace(self._observing([sp.S.Zero], np.array([sample.end])), floor=TINY)
        experiment = problem.experiments[0]

        def integral(solutions: Sequence[Trajectory], unknowns: Array) -> Array:
            rule = solutions[0].adaptive_rule(sample, solutions[0].piecewise, problem.parameters(experiment, unknowns))
            return np.array([rule.total if np.isfinite(rule.error) else np.nan])

        deviations = np.zeros(self._root.shape[1])
        with torch.inference_mode(), np.errstate(all="ignore"):
            try:
                near = [forward.solve(problem, experiment, self._unknowns, _ACCURACIES[-1].tolerance, self._network)]
                for origin in np.flatnonzero(self._root.any(1)).tolist():
                    slope = central_difference(problem, near, self._unknowns, origin, integral)
                    deviations += slope * self._root[origin]
            except Unsolvable:
                return deviations * np.nan
        return deviations
