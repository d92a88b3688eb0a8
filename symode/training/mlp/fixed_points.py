"""Training as it is usually done: one optimizer on one loss, at fixed and evenly spaced points."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.mlp.loss import Evaluation, Loss, Weighting
from symode.training.mlp.refusals import MAX_ENTRIES, MIN_POINTS
from symode.training.mlp.run import Run
from symode.training.mlp.setup import Setup

# Adam's usual constants (Kingma & Ba, arXiv 1412.6980).
_LEARNING_RATE = 1e-3
_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8
# Pairs that L-BFGS remembers; on PINN losses more than SciPy's 10 pays.
_LBFGS_MEMORY = 50
# Levenberg-Marquardt's first damping, and how many trials it may take for each accepted step.
_FIRST_DAMPING = 1.0
_TRIALS_PER_STEP = 10
# Without `steps`, an optimizer takes at most so many, and stops sooner once an estimate of the error is small enough.
_MAX_STEPS = {"adam": 50_000, "lbfgs": 20_000, "gauss-newton": 2000}
_STEPS_BETWEEN_ESTIMATES = {"adam": 1000, "lbfgs": 500, "gauss-newton": 25}
# Collocation points where none are asked for: so many for each radian that the solution turns.
_POINTS_PER_RADIAN = 3
_MAX_POINTS = 1000

# Is given the residuals after each step, and says whether to stop.
Callback = Callable[[Evaluation], bool]


def train_at_fixed_points(run: Run) -> None:
    """Run the optimizer, and assess the weights that had the lowest loss."""
    setup = run.setup
    options = setup.options
    network, weights = run.new_network()
    w_data, w_f, w_e = (1.0 if weight is None else weight for weight in (options.w_data, options.w_f, options.w_e))
    weighting = Weighting((w_data, w_f, w_e), scales=None if setup.unscaled else setup.scales)
    loss = Loss(setup.terms, network, _collocation_points(setup, len(weights)), weighting, weights)
    max_steps = options.steps or _MAX_STEPS[options.optimizer]
    lowest = loss(weights)
    run.history.record(0, lowest)

    def after_step(evaluation: Evaluation) -> bool:
        nonlocal lowest
        run.count_step(evaluation)
        if evaluation.value < lowest.value:
            lowest = evaluation
        if run.steps % _STEPS_BETWEEN_ESTIMATES[options.optimizer] == 0:
            run.budget.progress(f"training, loss {lowest.value:.1e}", run.steps / max_steps)
            if options.steps is None and run.assess(lowest).failure is None:
                return True
        return run.steps >= max_steps or not math.isfinite(evaluation.value) or bool(run.halted())

    if options.optimizer == "adam":
        _adam(loss, weights, after_step, options.lr or _LEARNING_RATE)
    elif options.optimizer == "lbfgs":
        _lbfgs(loss, weights, after_step)
    else:
        trials = _TRIALS_PER_STEP * max_steps
        run.descend(loss, weights, _FIRST_DAMPING, trials, lambda reached: after_step(reached.evaluation))
    run.assess(lowest)


def _collocation_points(setup: Setup, weight_count: int) -> Tensor:
    rows_per_point = setup.terms.physics.count
    if not rows_per_point:
        return torch.zeros(0, dtype=torch.float64)
    start, end = setup.interval
    wanted = round(_POINTS_PER_RADIAN * setup.scales.rate * (end - start))
    affordable = min(_MAX_POINTS, MAX_ENTRIES // (weight_count * rows_per_point))
    count = setup.options.collocation or max(MIN_POINTS, min(wanted, affordable))
    return torch.linspace(start, end, count, dtype=torch.float64)


def _adam(loss: Loss, weights: Tensor, after_step: Callback, learning_rate: float) -> None:
    """Make the updates of `torch.optim.Adam` on one flat vector. That class takes 1 s to import and 0.1 ms a step."""
    first_moment = torch.zeros_like(weights)
    second_moment = torch.zeros_like(weights)
    evaluation = loss(weights)
    for step in itertools.count(1):
        gradient = evaluation.gradient()
        first_moment.lerp_(gradient, 1 - _BETA_1)
        second_moment.lerp_(gradient.square_(), 1 - _BETA_2)
        bias_correction = math.sqrt(1 - _BETA_2**step)
        step_size = learning_rate * bias_correction / (1 - _BETA_1**step)
        denominator = second_moment.sqrt().add_(_EPSILON * bias_correction)
        evaluation = loss(evaluation.weights.addcdiv(first_moment, denominator, value=-step_size))
        if after_step(evaluation):
            return


def _lbfgs(loss: Loss, weights: Tensor, after_step: Callback) -> None:
    """Run SciPy's L-BFGS until `after_step` stops it, or it can get no lower."""
    from scipy.optimize import minimize

    latest = loss(weights)

    def value_and_gradient(x: Array) -> tuple[float, Array]:
        nonlocal latest
        latest = loss(weights.new_tensor(x))
        return latest.value, latest.gradient().cpu().numpy()

    def callback(_: Array) -> None:
        if after_step(latest):
            raise StopIteration

    unlimited = {"ftol": 0.0, "gtol": 0.0, "maxiter": np.iinfo(np.int32).max, "maxfun": math.inf}
    options = {"maxcor": _LBFGS_MEMORY, **unlimited}
    minimize(value_and_gradient, weights.cpu().numpy(), jac=True, method="L-BFGS-B", callback=callback, options=options)
