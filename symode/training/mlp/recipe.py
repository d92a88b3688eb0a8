"""Training as it is usually done: one optimizer on one loss, at fixed and evenly spaced points."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.mlp.loss import Evaluation, Loss, Weighting
from symode.training.mlp.run import Run
from symode.training.mlp.support import FEWEST_POINTS, MOST_ENTRIES

# Adam's usual constants (Kingma & Ba, arXiv 1412.6980).
_LEARNING_RATE, _DECAYS, _EPSILON = 1e-3, (0.9, 0.999), 1e-8
# Pairs that L-BFGS remembers; on PINN losses more than SciPy's 10 pays.
_MEMORY = 50
# Without `steps`, an optimizer takes at most the first number, and stops sooner if the curve passes the test that it
# gets after every so many.
_STEPS = {"adam": (50_000, 1000), "lbfgs": (20_000, 500), "gauss-newton": (2000, 25)}
# Collocation points where none are asked for: so many for each radian that the solution turns, up to the second number.
_POINTS_PER_RADIAN, _MOST_POINTS = 3, 1000

# Is given the residuals after each step, and says whether to stop.
Observer = Callable[[Evaluation], bool]


def adam(loss: Loss, weights: Tensor, observe: Observer, rate: float) -> None:
    """The update of `torch.optim.Adam` on one flat vector; that class costs a second to import and 0.1 ms a step."""
    mean, square, step = torch.zeros_like(weights), torch.zeros_like(weights), 0
    evaluation = loss(weights)
    while True:
        gradient, step = evaluation.gradient(), step + 1
        mean.lerp_(gradient, 1 - _DECAYS[0])
        square.lerp_(gradient.square_(), 1 - _DECAYS[1])
        unbias = math.sqrt(1 - _DECAYS[1] ** step)
        size = rate * unbias / (1 - _DECAYS[0] ** step)
        evaluation = loss(evaluation.weights.addcdiv(mean, square.sqrt().add_(_EPSILON * unbias), value=-size))
        if observe(evaluation):
            return


def lbfgs(loss: Loss, weights: Tensor, observe: Observer) -> None:
    from scipy.optimize import minimize

    latest = loss(weights)

    def value_and_gradient(x: Array) -> tuple[float, Array]:
        nonlocal latest
        latest = loss(weights.new_tensor(x))
        return latest.value, latest.gradient().cpu().numpy()

    def after_step(_: Array) -> None:
        if observe(latest):
            raise StopIteration

    limits = {"maxcor": _MEMORY, "ftol": 0.0, "gtol": 0.0, "maxiter": np.iinfo(np.int32).max, "maxfun": math.inf}
    minimize(
        value_and_gradient, weights.cpu().numpy(), jac=True, method="L-BFGS-B", callback=after_step, options=limits
    )


def _collocation(run: Run, weights: int) -> Tensor:
    setup = run.setup
    start, end = setup.interval
    if not setup.terms.physics.count:
        return torch.zeros(0, dtype=torch.float64)
    wanted = round(_POINTS_PER_RADIAN * setup.scales.rate * (end - start))
    count = max(FEWEST_POINTS, min(wanted, _MOST_POINTS, MOST_ENTRIES // (weights * setup.terms.physics.count)))
    return torch.linspace(start, end, setup.options.collocation or count, dtype=torch.float64)


def train_by_recipe(run: Run) -> None:
    """Runs the optimizer, and assesses the weights that had the lowest loss."""
    setup, options = run.setup, run.setup.options
    network, weights = run.start()
    w_data, w_f, w_e = (1.0 if weight is None else weight for weight in (options.w_data, options.w_f, options.w_e))
    weighting = Weighting((w_data, w_f, w_e), scales=None if setup.literal else setup.scales)
    loss = Loss(setup.terms, network, _collocation(run, len(weights)), weighting, weights)
    steps, between_tests = _STEPS[options.optimizer]
    steps = options.steps or steps
    lowest = loss(weights)
    run.history.record(0, lowest)

    def observe(evaluation: Evaluation) -> bool:
        nonlocal lowest
        run.count(evaluation)
        if evaluation.value < lowest.value:
            lowest = evaluation
        if run.steps % between_tests == 0:
            run.budget.progress(f"training, loss {lowest.value:.1e}", run.steps / steps)
            if options.steps is None and run.assess(lowest).failure is None:
                return True
        return run.steps >= steps or not math.isfinite(evaluation.value) or bool(run.halted())

    if options.optimizer == "adam":
        adam(loss, weights, observe, options.lr or _LEARNING_RATE)
    elif options.optimizer == "lbfgs":
        lbfgs(loss, weights, observe)
    else:
        run.descend(loss, weights, 1.0, 10 * steps, lambda reached: observe(reached.here))
    run.assess(lowest)
