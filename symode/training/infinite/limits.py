"""Whether the conditions at infinity determine anything.

At a horizon, any condition picks out one solution. At infinity it does so only if some mode of the linearised equations
fails to meet it. By convention it also does where it sets an exponential decay apart from a power of the distance, as
in Hartree's boundary layers, or a faster exponential from a slower by means of an unknown, as for a pushed front.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse.csgraph import shortest_path

from symode.compiler.runtime.dynamics import dynamics_of
from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.frozen_modes import jacobians
from symode.training.collocation.scheme import scheme_for
from symode.training.infinite.horizons import Truncated, truncation_of

# At this many horizons, a mode decays exponentially if it does so faster than this power of the distance.
_FAR_OUT = 1e4
_STEEPEST_POWER = 50.0
# The response to a condition is found on windows of so many nodes, of which the last holds so many e-folds.
_NODES = 16
_E_FOLDS = 4.0
_MOST_HALVINGS = 40


@dataclass(frozen=True, eq=False)
class FarEnd:
    """One `side` of a solution's span that stands for infinity: 0 for the lower, 1 for the upper."""

    solution: Truncated
    side: int

    @property
    def name(self) -> str:
        return f"{self.solution.model.system.time} = {('-inf', 'inf')[self.side]}"

    @cached_property
    def conditions(self) -> dict[int, int]:
        """For each condition at this end, by its position, the jet that it holds. Empty unless each holds just one."""
        model = self.solution.model
        end = model.system.span[self.side]
        held = {}
        for position, condition in enumerate(model.conditions):
            if any(sample.start == end and sample.end is None for sample in condition.samples):
                if len(condition.samples) > 1:
                    return {}
                held[position] = model.layout.column[condition.samples[0].expression]
        is_plain = not (model.constraints or model.system.lags or model.system.events)
        return held if is_plain and all(jet < len(model.states) for jet in held.values()) else {}

    def has_too_many_decays(self) -> bool:
        """Tell whether so many modes decay exponentially that some condition has none left to rule out."""
        return any(decaying > free for decaying, free in self._counts.values())

    def decay(self) -> float:
        """Return the power of the distance with which a mode that the conditions rule out meets them anyway.

        It is not positive if there is no such mode, or only one that a convention sets apart.
        """
        has_unknowns = bool(self.solution.model.system.unknowns)
        doubtful = [
            position
            for position, (decaying, free) in self._counts.items()
            if not decaying or (decaying > free and not has_unknowns)
        ]
        if not doubtful or self._halvings > _MOST_HALVINGS:
            return 0.0
        responses = self._responses(doubtful)
        return float(np.log2(np.abs(np.linalg.eigvals(responses)).max())) if np.isfinite(responses).all() else 0.0

    @property
    def _centre(self) -> float:
        return truncation_of(self.solution.model).centre

    @property
    def _reach(self) -> float:
        """The signed distance from the centre to the horizon."""
        return self.solution.model.system.span[self.side] - self._centre

    def _jacobian(self, horizons: float) -> Array:
        """Linearise the equations (states, states) along the tail, by the logarithm of the distance.

        The result is NaN where a coefficient overflows.
        """
        scheme = self.solution.driver.scheme
        dynamics = dynamics_of(scheme.model)
        times = np.array([self._centre + horizons * self._reach])
        x = dynamics.point(times, self.solution.trained.parameters)
        x[scheme.model.layout.jets] = to_numpy(mesh.shape_along(scheme, self.solution.network)(times)).T
        dynamics.set_modes(x)
        jacobian = jacobians(scheme, x.T.copy())[0] * horizons * self._reach
        return np.where(np.isfinite(dynamics.equations(x)).all() and np.isfinite(jacobian).all(), jacobian, np.nan)

    @cached_property
    def _counts(self) -> dict[int, tuple[int, int]]:
        """For each condition, count the modes that act on it: those that decay exponentially, and those left free."""
        if not self.conditions or np.isnan(jacobian := self._jacobian(_FAR_OUT)).any():
            return {}
        acts_on = np.isfinite(shortest_path(jacobian != 0, unweighted=True))
        counts = {}
        for position, jet in self.conditions.items():
            acting = acts_on[jet]
            rates = np.linalg.eigvals(jacobian[np.ix_(acting, acting)])
            ruled_out = acting[list(self.conditions.values())].sum()
            counts[position] = int((rates.real < -_STEEPEST_POWER).sum()), int(acting.sum() - ruled_out)
        return counts

    @cached_property
    def _halvings(self) -> int:
        """How often the last window is halved, until it holds a layer of the fastest mode at the horizon."""
        fastest = np.abs(np.linalg.eigvals(np.nan_to_num(self._jacobian(1.0)))).max()
        return int(np.log2(1 + fastest / _E_FOLDS)) + 1

    def _responses(self, positions: list[int]) -> Array:
        """Move the jets of these conditions at the horizon, and return how they move half way there, (n, n).

        A derivative is taken by the logarithm of the distance, so that it goes with the same power as its variable.
        """
        solution = self.solution
        model = solution.model
        scheme = scheme_for(model, _NODES, 0 in model.orders)
        parameters = solution.trained.parameters
        curve = mesh.resample(scheme, mesh.shape_along(scheme, solution.network), self._edges())
        coupled = CoupledSystem(scheme, curve)
        jacobian = coupled.rows(curve, parameters).jacobian()
        moves = np.zeros((jacobian.shape[0], len(positions)))
        moves[np.array(positions) - len(model.conditions), np.arange(len(positions))] = 1.0
        changes = coupled.factorise(jacobian, coupled.scales(curve, parameters))(moves)

        jets: Indices = np.array([self.conditions[position] for position in positions])
        times = self._centre + self._reach * np.array([0.5, 1.0])
        shapes = [mesh.shape_of(scheme, coupled.unpack(torch.as_tensor(change.copy()))[0]) for change in changes.T]
        half_way, at_horizon = np.stack([to_numpy(shape(times))[:, jets] for shape in shapes], 2)
        owners, orders = scheme.owner[jets], scheme.derivatives[jets]
        above_lowest = orders - [orders[owners == owner].min() for owner in owners]
        return np.asarray(half_way * 0.5 ** above_lowest[:, None] @ np.linalg.pinv(np.nan_to_num(at_horizon), 0.0))

    def _edges(self) -> Array:
        """Add edges to the solution's own, for the modes that it lacks: slow ones, and a layer at the horizon."""
        solution = self.solution
        span = solution.model.system.span
        layer = self._centre + self._reach * (1 - 0.5 ** np.arange(1, self._halvings + 1))
        graded = truncation_of(solution.model).graded_times(span, 2.0)
        own = [curve.edges for curve in solution.driver.curves()]
        return np.unique(np.concatenate([*own, layer, graded]))


def far_ends(solution: Truncated) -> list[FarEnd]:
    """List the ends of a solution's span that stand for infinity."""
    return [FarEnd(solution, int(side)) for side in np.flatnonzero(truncation_of(solution.model).is_infinite)]
