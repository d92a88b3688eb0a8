"""The default schedule: grow the interval from the conditions, add points where the residual is large, and converge.

Trained on the whole span at once, a network settles on a curve that fades to an equilibrium, or drops a period. Grown
from the conditions, each new part has a right one to continue. Residuals are scaled, as `Weighting.scales` says.
"""

import math

import torch
from torch import Tensor

from symode.networks.mlp import MLP
from symode.training.mlp.loss import EQUATION, Loss, Weighting
from symode.training.mlp.marquardt import LossLinearisation
from symode.training.mlp.refusals import MAX_ENTRIES
from symode.training.mlp.run import Run
from symode.training.mlp.terms import Terms

# Attempts. The residual to reach before the interval grows: the first is the fastest, and a sensitive problem needs
# a later one.
_RESIDUAL_GOALS = (3e-3, 2e-4, 1e-5, 1e-6)
# More setbacks in a row than this end an attempt.
_MAX_SETBACKS = 6

# The loss. A condition weighs this much more than a collocation point, since the whole curve hangs on it.
_CONDITION_WEIGHT = 10.0
# Invariants follow from the equations, so every third point is enough to stop their drift.
_INVARIANT_STRIDE = 3
# Once the curve is roughly right, invariants may weigh up to 1 / this more near an equilibrium, where they decide the
# time that an orbit lingers.
_FINAL_MIN_SLOPE = 1e-3

# Minimising. The damping starts at no more than the largest, and after an extension at no less than the least.
_MIN_START_DAMPING = 1e-3
_MAX_START_DAMPING = 1.0
# It has stalled when its last steps leave this share of the loss. It looks back over more steps after each setback in
# a row, since a network that must be reshaped crosses a plateau first.
_STALLED_SHARE = 0.7
_PATIENCE = (5, 5, 10, 20, 40)
_TRIALS_PER_PATIENCE = 12
# A residual that stalls within this many times its goal will do, and one beyond the second is past help.
_ACCEPTABLE_EXCESS = 2.0
_HOPELESS_EXCESS = 20.0
# Each of the final rounds aims to cut the residual by this factor.
_FINAL_REDUCTION = 5.0

# Growing. The first extension in radians, and the share of the span below which extending is given up.
_FIRST_EXTENSION = 2.0
_MIN_EXTENSION = 1e-5
_POINTS_PER_EXTENSION = 6
# The next extension as a multiple of the last, after that needed 0, 1, ... rounds of refinement, and after it failed.
_GROWTH = (1.4, 1.0, 0.75, 0.75)
_RETREAT = 0.5
# An extension that moves the earlier curve by this share of its size shows that the goal is too loose.
_LOOSE_SHIFT = 0.1
_GOAL_TIGHTENING = 4.0
# One that moves it by this share has left the solution, and is undone. If the next try does so too, it was the
# earlier curve that was wrong.
_WRONG_SHIFT = 0.3
# A boundary problem is not grown, and starts with this many points.
_BOUNDARY_POINTS = 32

# Refining. Where each gap is probed: not at its middle, where a jump between two points leaves a residual of zero.
_PROBE_POSITIONS = (0.3, 0.7)
# A gap is halved where its residual is this many times the largest at the points.
_REFINE_EXCESS = 4.0
# A step costs the square of the number of residuals, so no points are added beyond this many.
_MAX_RESIDUALS = 1500


def train_adaptively(run: Run) -> None:
    """Train fresh networks to ever stricter goals, until one meets the tolerance."""
    for goal in _RESIDUAL_GOALS:
        attempt = _Attempt(run)
        if run.setup.initial:
            covers_span = attempt.grow(goal)
        else:
            attempt.start_from_guess(goal)
            covers_span = True
        error = attempt.converge(_MAX_SETBACKS if covers_span else 0)
        # Where there is no estimate, as past a blow-up, no other network would get one either.
        if error <= run.tol or math.isinf(error) or run.halted():
            return


class _Attempt:
    """One network, from fresh weights."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.setup = run.setup
        self.scales = run.setup.scales
        self.network, self.weights = run.new_network()
        self.damping = _MIN_START_DAMPING
        # The collocation points so far, in order.
        self.times = self.weights.new_zeros(0)
        # Failed extensions in a row, or final rounds that did not halve the error.
        self.setbacks = 0
        # The user's own points, if any, are taken up in order and never added to.
        count = self.setup.options.collocation
        self.given_points = torch.linspace(*self.setup.interval, count, dtype=torch.float64) if count else None

    def grow(self, goal: float) -> bool:
        """Extend the points from the origin towards both ends, and say whether they got there."""
        origin = self.setup.model.origin
        assert origin is not None
        start, end = self.setup.interval
        # These three are distances from the origin.
        farthest = max(origin - start, end - origin)
        reached = 0.0
        extension = _FIRST_EXTENSION / self.scales.rate
        shifted_before = False

        while reached < farthest:
            self.run.budget.progress("growing the interval", reached / farthest)
            earlier_times = self.times
            earlier_weights = self.weights
            earlier_damping = self.damping
            # A last sliver is not worth an extension of its own.
            target = farthest if reached + extension * _GROWTH[0] > farthest else reached + extension
            self.times = self._extended_points(origin, reached, target)
            rounds = self._minimise_and_refine(goal)

            shift = self._shift(earlier_times, earlier_weights) if rounds is not None and reached else 0.0
            if shift > _LOOSE_SHIFT:
                goal = max(goal / _GOAL_TIGHTENING, _RESIDUAL_GOALS[-1])
            if rounds is not None and (shift <= _WRONG_SHIFT or shifted_before):
                extension = (target - reached) * _GROWTH[rounds]
                reached = target
                self.setbacks = 0
                shifted_before = False
                self._rescale()
                continue

            shifted_before = shifted_before or shift > _WRONG_SHIFT
            extension = (target - reached) * _RETREAT
            self.setbacks += 1
            giving_up = extension < _MIN_EXTENSION * farthest or self.setbacks > _MAX_SETBACKS or self.run.halted()
            # If even the first extension fails, its curve is kept, so that there is one to judge.
            if reached or not giving_up:
                self.times = earlier_times
                self.weights = earlier_weights
                self.damping = earlier_damping
            if giving_up:
                return False
        return True

    def start_from_guess(self, goal: float) -> None:
        """Fit a boundary problem's network to its first guess, and then to the equations on the whole span at once."""
        if self.setup.model.system.guesses:
            self._minimise(self._loss(self.times, self.setup.guess_terms(_BOUNDARY_POINTS)), goal)
        if self.given_points is None:
            self.times = torch.linspace(*self.setup.interval, _BOUNDARY_POINTS, dtype=torch.float64)
        else:
            self.times = self.given_points
        self._minimise_and_refine(goal)
        self._rescale()

    def converge(self, max_setbacks: int) -> float:
        """Lower the residual and add points, by turns, until the error is small or stops falling. Return the error."""
        best_error = math.inf
        residual = math.inf
        self.setbacks = 0
        while True:
            loss = self._loss(self.times, min_slope=_FINAL_MIN_SLOPE)
            goal = min(residual, LossLinearisation(loss, self.weights).max_residual) / _FINAL_REDUCTION
            reached = self._minimise(loss, goal)
            residual = reached.max_residual
            judgement = self.run.assess(reached.evaluation)
            if judgement.error < best_error / 2:
                best_error = judgement.error
                self.setbacks = 0
            else:
                self.setbacks += 1
            if judgement.failure is None or self.setbacks >= max_setbacks or self.run.halted():
                return judgement.error
            self.run.budget.progress(f"lowering the error from {judgement.error:.0e}")
            self._refine(residual)

    def _loss(self, times: Tensor, terms: Terms | None = None, min_slope: float = 1.0) -> Loss:
        w_e = self.setup.options.w_e
        weighting = Weighting(
            (_CONDITION_WEIGHT, 1.0, 1.0 if w_e is None else w_e),
            mean=False,
            scales=self.scales,
            invariant_stride=_INVARIANT_STRIDE,
            min_slope=min_slope,
        )
        return Loss(terms or self.setup.terms, self.network, times, weighting, self.weights)

    def _minimise(self, loss: Loss, goal: float) -> LossLinearisation:
        """Lower the residuals until none exceeds the goal, or they stall."""
        if self.run.halted():
            return LossLinearisation(loss, self.weights)
        patience = _PATIENCE[min(self.setbacks, len(_PATIENCE) - 1)]
        losses = []

        def stop(reached: LossLinearisation) -> object:
            self.run.count_step(reached.evaluation)
            losses.append(reached.evaluation.value)
            stalled = len(losses) > patience and losses[-1] > _STALLED_SHARE * losses[-1 - patience]
            return reached.max_residual <= goal or stalled or self.run.halted()

        descent = self.run.descend(loss, self.weights, self.damping, _TRIALS_PER_PATIENCE * patience, stop)
        self.weights = descent.weights
        self.damping = min(descent.damping, _MAX_START_DAMPING)
        return descent.linearisation

    def _refine(self, level: float) -> int:
        """Halve the gaps in which the residual is well above `level`, and return their number."""
        probes = torch.lerp(self.times[:-1, None], self.times[1:, None], self.times.new_tensor(_PROBE_POSITIONS))
        middles = probes.mean(1)
        max_residuals = min(_MAX_RESIDUALS, MAX_ENTRIES // len(self.weights))
        room = min(len(middles), max_residuals // self.setup.terms.equation_count - len(self.times))
        if self.given_points is not None or room <= 0:
            return 0
        loss = self._loss(probes.flatten())
        residuals = loss(self.weights).residuals[loss.term == EQUATION].view(len(middles), -1)
        worst = residuals.abs().amax(1).nan_to_num(math.inf).topk(room)
        added = middles[worst.indices[worst.values > _REFINE_EXCESS * level]]
        self.times = torch.cat([self.times, added]).sort().values
        return len(added)

    def _minimise_and_refine(self, goal: float) -> int | None:
        """Reach the goal at the points and between them. Return the rounds of refinement, or None on failure."""
        self.damping = max(self.damping, _MIN_START_DAMPING)
        for rounds in range(len(_GROWTH)):
            residual = self._minimise(self._loss(self.times), goal).max_residual
            if residual > _HOPELESS_EXCESS * goal or math.isnan(residual):
                return None
            # A stall may come from a fault between the points, which more of them would expose.
            if not self._refine(max(goal, residual)):
                return rounds if residual <= _ACCEPTABLE_EXCESS * goal else None
        return None

    def _rescale(self) -> None:
        """Read the scales off the curve so far."""
        if len(self.times) < 2:
            return
        model = self.setup.model
        times = torch.linspace(self.times[0], self.times[-1], 2 * len(self.times), dtype=torch.float64)
        self.scales = self.scales.updated(model, self.network.at(times, max(model.orders))(self.weights).jets)
        if isinstance(self.network, MLP):
            self.weights = self.network.rescale(self.weights, self.scales.size)

    def _extended_points(self, origin: float, reached: float, target: float) -> Tensor:
        """Return the points, together with those that lie between two distances from the origin."""
        if self.given_points is not None:
            distances = (self.given_points - origin).abs()
            return self.given_points[distances <= max(target, float(distances.min()))]
        distances = torch.linspace(reached, target, _POINTS_PER_EXTENSION + 1, dtype=torch.float64)
        if reached:
            distances = distances[1:]
        added = torch.cat([origin - distances, origin + distances]).clamp(*self.setup.interval)
        points: Tensor = torch.unique(torch.cat([self.times, added]))
        return points

    def _shift(self, times: Tensor, other_weights: Tensor) -> float:
        """Measure how far the curve at these times is from that of other weights, relative to its size."""
        forward = self.network.at(times, 0)
        return float(((forward(self.weights).jets - forward(other_weights).jets) / self.scales.size).abs().max())
