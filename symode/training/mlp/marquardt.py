"""Levenberg-Marquardt steps for a network with more weights than residuals, or fewer."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from symode.training.gauss_newton import Correction
from symode.training.mlp.loss import Evaluation, Loss

# Corrections of a step for the curvature of the residuals. Each costs one forward pass, against a Gram matrix a step.
_MAX_CORRECTIONS = 8
# They end once one leaves more than this share of the loss.
_WORTHWHILE_SHARE = 0.8
# Rows in each panel of the Gram matrix: tall enough to multiply at full speed.
_PANEL_ROWS = 48


def remembering(loss: Loss) -> Callable[[Tensor], Evaluation]:
    """Keep the last two evaluations of a loss. The weights that a step ends on were one of its last two trials."""
    recent: deque[Evaluation] = deque(maxlen=2)

    def evaluate(weights: Tensor) -> Evaluation:
        for evaluation in recent:
            if torch.equal(evaluation.weights, weights):
                return evaluation
        recent.append(loss(weights))
        return recent[-1]

    return evaluate


class LossLinearisation:
    """A loss at some weights, as `levenberg_marquardt` asks for it."""

    def __init__(self, loss: Callable[[Tensor], Evaluation], weights: Tensor) -> None:
        self._loss = loss
        self.evaluation = loss(weights)

    @cached_property
    def max_residual(self) -> float:
        """The largest weighted residual."""
        return float(self.evaluation.residuals.abs().max())

    def marquardt_step(self, damping: float) -> Correction:
        """Return the damped step, bent to follow the residuals.

        The first correction is geodesic acceleration (Transtrum & Sethna, arXiv 1201.5885): it solves again for what
        the linear model missed. Repeating it with the same factorisation accounts for the higher orders too.
        """
        loss = self._loss
        weights = self.evaluation.weights
        jacobian, gram, is_dual = self._normal_equations
        damped = gram.clone()
        damped.diagonal().add_(damping)
        factor, failed = torch.linalg.cholesky_ex(damped)
        if failed:
            # A step of zero is no improvement, so the loop raises the damping.
            return Correction(torch.zeros_like(weights), self.max_residual)

        def solve(residuals: Tensor, explained: Tensor) -> tuple[Tensor, Tensor]:
            """Return a change, and the part of the right side that it explains, which is `gram` times the solution."""
            right_side = explained + (residuals if is_dual else residuals @ jacobian)
            forward = torch.linalg.solve_triangular(factor, right_side[:, None], upper=False)
            solution: Tensor = torch.linalg.solve_triangular(factor.T, forward, upper=True)[:, 0]
            return solution @ jacobian if is_dual else solution, right_side.sub(solution, alpha=damping)

        change, explained = solve(self.evaluation.residuals, gram.new_zeros(()))
        reached = loss(weights - change)
        for _ in range(_MAX_CORRECTIONS):
            corrected, explained = solve(reached.residuals, explained)
            trial = loss(weights - corrected)
            worthwhile = trial.value < _WORTHWHILE_SHARE * reached.value
            if trial.value < reached.value:
                change = corrected
                reached = trial
            if not worthwhile:
                break
        return Correction(change, self.max_residual)

    def improved_by(self, trial: Self) -> bool:
        return trial.evaluation.value < self.evaluation.value

    @cached_property
    def _normal_equations(self) -> tuple[Tensor, Tensor, bool]:
        """J, then J Jᵀ (the dual form) or Jᵀ J, whichever is smaller, and whether it is the dual."""
        jacobian = self.evaluation.jacobian()
        is_dual = jacobian.shape[0] <= jacobian.shape[1]
        return jacobian, _lower_gram(jacobian if is_dual else jacobian.T), is_dual


def _lower_gram(rows: Tensor) -> Tensor:
    """Compute the lower triangle of rows rowsᵀ, which is all that a Cholesky factorisation reads, at half the cost."""
    gram = rows.new_zeros(len(rows), len(rows))
    for first in range(0, len(rows), _PANEL_ROWS):
        end = first + _PANEL_ROWS
        gram[first:end, :end] = rows[first:end] @ rows[:end].T
    return gram
