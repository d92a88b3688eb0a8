"""Levenberg-Marquardt steps for a network with more weights than residuals, or fewer."""

from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from symode.training.gauss_newton import Step
from symode.training.mlp.loss import Evaluation, Loss

# Corrections of a step for the curvature of the residuals. Each costs one forward pass, against a Gram matrix a step.
_CORRECTIONS = 8
# They end once one leaves more than this share of the loss.
_WORTHWHILE = 0.8
# Rows in each panel of the Gram matrix: tall enough to multiply at full speed.
_PANEL = 48


def _lower_gram(rows: Tensor) -> Tensor:
    """The lower triangle of rows rowsᵀ, which is all that a Cholesky factorisation reads, at half the cost."""
    gram = rows.new_zeros(len(rows), len(rows))
    for first in range(0, len(rows), _PANEL):
        end = first + _PANEL
        gram[first:end, :end] = rows[first:end] @ rows[:end].T
    return gram


class Marquardt:
    """The linearisation of a loss that `levenberg_marquardt` asks for."""

    def __init__(self, loss: Loss, weights: Tensor) -> None:
        self.here: Evaluation = loss(weights)

    @cached_property
    def largest(self) -> float:
        """The largest weighted residual."""
        return float(self.here.residuals.abs().max())

    @cached_property
    def _normal(self) -> tuple[Tensor, Tensor, bool]:
        """J, then J Jᵀ (the dual form) or Jᵀ J, whichever is smaller, and whether it is the dual."""
        jacobian = self.here.jacobian()
        dual = jacobian.shape[0] <= jacobian.shape[1]
        return jacobian, _lower_gram(jacobian if dual else jacobian.T), dual

    def marquardt_step(self, damping: float) -> Step:
        """The damped step, bent to follow the residuals.

        The first correction is geodesic acceleration (Transtrum & Sethna, arXiv 1201.5885): it solves again for what
        the linear model missed. Repeating it with the same factorisation accounts for the higher orders too.
        """
        here, (jacobian, gram, dual) = self.here, self._normal
        damped = gram.clone()
        damped.diagonal().add_(damping)
        factor, failed = torch.linalg.cholesky_ex(damped)
        if failed:
            # No step is no improvement, so the loop raises the damping.
            return Step(torch.zeros_like(here.weights), self.largest)

        def solve(residuals: Tensor) -> Tensor:
            right = residuals if dual else residuals @ jacobian
            half = torch.linalg.solve_triangular(factor, right[:, None], upper=False)
            solution: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
            return solution @ jacobian if dual else solution

        change = solve(here.residuals)
        reached = here.loss(here.weights - change)
        for _ in range(_CORRECTIONS):
            corrected = solve(torch.addmv(reached.residuals, jacobian, change))
            trial, before = here.loss(here.weights - corrected), reached.value
            if trial.value < before:
                change, reached = corrected, trial
            if not trial.value < _WORTHWHILE * before:
                break
        return Step(change, self.largest)

    def improved_by(self, trial: Self) -> bool:
        return trial.here.value < self.here.value
