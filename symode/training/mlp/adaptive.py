"""The default schedule: grow the interval from the conditions, add points where the residual shows, and polish.

Trained on the whole span at once, a network settles on a curve that fades to an equilibrium, or drops a period. Grown
from the conditions, each new part has a right one to continue.
"""

import math

import torch
from torch import Tensor

from symode.networks.mlp import MLP
from symode.training.mlp.loss import EQUATION, Loss, Weighting
from symode.training.mlp.marquardt import Marquardt
from symode.training.mlp.run import Run
from symode.training.mlp.support import MOST_ENTRIES
from symode.training.mlp.terms import Terms

# The scaled residual to reach before the interval grows, in each attempt. The first is the fastest; a sensitive
# problem needs a later one.
_GOALS = (3e-3, 2e-4, 1e-5, 1e-6)
# A fit that stalls within this many times its goal will do; one that stalls beyond the second has failed.
_NEAR, _HOPELESS = 2.0, 20.0
# The first extension in radians, the points in each, and the share of the span at which extending is given up.
_FIRST_REACH, _POINTS, _LEAST_REACH = 2.0, 6, 1e-5
# The next extension, as a multiple of the last, after it needed 0, 1, ... rounds of extra points, and after a failure.
_GROWTH, _RETREAT = (1.4, 1.0, 0.75, 0.75), 0.5
# An extension that moves the earlier curve by the first share of its size shows that the goal is too loose, and it is
# cut by _TIGHTEN. One that moves it by the second has left the solution, and is undone; if the next try does
# so too, it was the earlier curve that was wrong.
_DRIFT, _LOST, _TIGHTEN = 0.1, 0.3, 4.0
# A condition weighs this much more than a collocation point, since the whole curve hangs on it.
_CONDITION_WEIGHT = 10.0
# Invariants follow from the equations, so every third point is enough to stop their drift.
_INVARIANT_STRIDE = 3
# Once the curve is roughly right, invariants may weigh up to 1 / this more near an equilibrium, where they decide the
# time that an orbit lingers.
_POLISHED_SLOPE = 1e-3
# Where each gap is probed. Its middle would not do: a jump between two points leaves a residual that is zero there.
_PROBES = (0.3, 0.7)
# A point is added where the residual between two points is this many times the largest at the points.
_OVERSHOOT = 4.0
# Each fit starts with a damping between these; after an extension at least the first, for a cautious first step.
_DAMPING = (1e-3, 1.0)
# A fit has stalled when its last steps leave _STALL of the loss. It looks back over more of them after each setback
# in a row, since a network that must be reshaped crosses a plateau first.
_PATIENCE, _STALL = (5, 5, 10, 20, 40), 0.7
# A fit takes at most this many times its patience in trial steps.
_TRIALS = 12
# A round of polishing aims to cut the residual by this factor.
_POLISH = 10.0
# More setbacks in a row than this end an attempt.
_SETBACKS = 6
# A step costs the square of the number of residuals, so no points are added beyond this many.
_MOST_ROWS = 1500
# A boundary problem starts with this many points.
_BOUNDARY_POINTS = 32


def train_adaptively(run: Run) -> None:
    for goal in _GOALS:
        attempt = _Attempt(run)
        if run.setup.initial:
            whole = attempt.grow(goal)
        else:
            attempt.follow_guess(goal)
            whole = True
        error = attempt.polish(_SETBACKS if whole else 0)
        # Where there is no estimate, as past a blow-up, no other network would get one either.
        if error <= run.tol or math.isinf(error) or run.halted():
            return


class _Attempt:
    """One network, from fresh weights. `times` are the collocation points so far, in order."""

    def __init__(self, run: Run) -> None:
        self.run, self.setup, self.scales = run, run.setup, run.setup.scales
        self.network, self.weights = run.start()
        self.damping, self.times = _DAMPING[0], self.weights.new_zeros(0)
        # Failed extensions in a row, or rounds of polishing that did not halve the error.
        self.setbacks = 0
        # The user's own points, if any, are taken up in order and never added to.
        count = self.setup.options.collocation
        self.grid = torch.linspace(*self.setup.interval, count, dtype=torch.float64) if count else None

    def _loss(self, times: Tensor, terms: Terms | None = None, least_slope: float = 1.0) -> Loss:
        w_e = self.setup.options.w_e
        weights = (_CONDITION_WEIGHT, 1.0, 1.0 if w_e is None else w_e)
        weighting = Weighting(weights, False, self.scales, _INVARIANT_STRIDE, least_slope)
        return Loss(terms or self.setup.terms, self.network, times, weighting, self.weights)

    def _fit(self, loss: Loss, goal: float) -> Marquardt:
        """Lowers the residuals until none exceeds the goal, or they stall."""
        if self.run.halted():
            return Marquardt(loss, self.weights)
        values, patience = [], _PATIENCE[min(self.setbacks, len(_PATIENCE) - 1)]

        def stop(reached: Marquardt) -> object:
            self.run.count(reached.here)
            values.append(reached.here.value)
            stalled = len(values) > patience and values[-1] > _STALL * values[-1 - patience]
            return reached.largest <= goal or stalled or self.run.halted()

        descent = self.run.descend(loss, self.weights, self.damping, _TRIALS * patience, stop)
        self.weights, self.damping = descent.weights, min(descent.damping, _DAMPING[1])
        return descent.linearisation

    def _refine(self, level: float) -> int:
        """Halves the gaps in which the residual is well above the level, and counts them."""
        probes = torch.lerp(self.times[:-1, None], self.times[1:, None], self.times.new_tensor(_PROBES))
        middles = probes.mean(1)
        rows = min(_MOST_ROWS, MOST_ENTRIES // len(self.weights))
        room = min(len(middles), rows // self.setup.terms.equations - len(self.times))
        if self.grid is not None or room <= 0:
            return 0
        loss = self._loss(probes.flatten())
        residuals = loss(self.weights).residuals[loss.term == EQUATION].view(len(middles), -1)
        worst = residuals.abs().amax(1).nan_to_num(math.inf).topk(room)
        added = middles[worst.indices[worst.values > _OVERSHOOT * level]]
        self.times = torch.cat([self.times, added]).sort().values
        return len(added)

    def _settle(self, goal: float) -> int | None:
        """Fits the points and any that must be added; returns the rounds of adding, or None on failure."""
        self.damping = max(self.damping, _DAMPING[0])
        for rounds in range(len(_GROWTH)):
            largest = self._fit(self._loss(self.times), goal).largest
            # A fit that stalls may be held by a fault between its points, which more of them would expose.
            if largest > _HOPELESS * goal or math.isnan(largest):
                return None
            if not self._refine(max(goal, largest)):
                return rounds if largest <= _NEAR * goal else None
        return None

    def _rescale(self) -> None:
        if len(self.times) < 2:
            return
        model = self.setup.model
        evenly = torch.linspace(self.times[0], self.times[-1], 2 * len(self.times), dtype=torch.float64)
        self.scales = self.scales.updated(model, self.network.at(evenly, max(model.orders))(self.weights).jets)
        if isinstance(self.network, MLP):
            self.weights = self.network.rescale(self.weights, self.scales.size)

    def _extended(self, origin: float, reached: float, target: float) -> Tensor:
        """The points, with those that lie between two distances from the origin."""
        if self.grid is not None:
            distances = (self.grid - origin).abs()
            return self.grid[distances <= max(target, float(distances.min()))]
        distances = torch.linspace(reached, target, _POINTS + 1, dtype=torch.float64)[bool(reached) :]
        fresh = torch.cat([origin - distances, origin + distances]).clamp(*self.setup.interval)
        return torch.cat([self.times, fresh]).unique()  # type: ignore[no-any-return,no-untyped-call]

    def _moved(self, times: Tensor, weights: Tensor) -> float:
        """How far the curve at these times is from that of other weights, relative to its size."""
        values = self.network.at(times, 0)
        return float(((values(self.weights).jets - values(weights).jets) / self.scales.size).abs().max())

    def grow(self, goal: float) -> bool:
        """Extends the points from the origin towards both ends, and says whether they got there."""
        origin, (start, end) = self.setup.model.origin, self.setup.interval
        assert origin is not None
        farthest, reached, reach = max(origin - start, end - origin), 0.0, _FIRST_REACH / self.scales.rate
        doubted = False
        while reached < farthest:
            self.run.budget.progress("growing the interval", reached / farthest)
            times, weights, damping = self.times, self.weights, self.damping
            # A last sliver is not worth an extension of its own.
            target = farthest if reached + reach * _GROWTH[0] > farthest else reached + reach
            self.times = self._extended(origin, reached, target)
            rounds = self._settle(goal)
            moved = self._moved(times, weights) if rounds is not None and reached else 0.0
            if moved > _DRIFT:
                goal = max(goal / _TIGHTEN, _GOALS[-1])
            if rounds is not None and (moved <= _LOST or doubted):
                reach, reached = (target - reached) * _GROWTH[rounds], target
                self.setbacks, doubted = 0, False
                self._rescale()
                continue
            doubted = doubted or moved > _LOST
            reach, self.setbacks = (target - reached) * _RETREAT, self.setbacks + 1
            given_up = reach < _LEAST_REACH * farthest or self.setbacks > _SETBACKS or self.run.halted()
            if reached or not given_up:
                self.times, self.weights, self.damping = times, weights, damping
            if given_up:
                return False
        return True

    def follow_guess(self, goal: float) -> None:
        """Starts a boundary problem on its first guess, and then fits the whole span at once."""
        if self.setup.model.system.guesses:
            self._fit(self._loss(self.times, self.setup.guess_terms(_BOUNDARY_POINTS)), goal)
        uniform = torch.linspace(*self.setup.interval, _BOUNDARY_POINTS, dtype=torch.float64)
        self.times = uniform if self.grid is None else self.grid
        self._settle(goal)
        self._rescale()

    def polish(self, setbacks: int) -> float:
        """Lowers the residual and adds points, by turns, until the error is small or stops falling, and returns it."""
        best, largest, self.setbacks = math.inf, math.inf, 0
        while True:
            loss = self._loss(self.times, least_slope=_POLISHED_SLOPE)
            goal = min(largest, Marquardt(loss, self.weights).largest) / _POLISH
            reached = self._fit(loss, goal)
            judgement, largest = self.run.assess(reached.here), reached.largest
            best, self.setbacks = (judgement.error, 0) if judgement.error < best / 2 else (best, self.setbacks + 1)
            if judgement.failure is None or self.setbacks >= setbacks or self.run.halted():
                return judgement.error
            self.run.budget.progress(f"lowering the error from {judgement.error:.0e}")
            self._refine(largest)
