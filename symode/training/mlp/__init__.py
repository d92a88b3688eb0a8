"""Training every weight of one network: the MLP of Baty & Baty (arXiv 2302.12260), or a module of the user's own.

`setup` turns the problem and its options into the `terms` of a `loss`, and into `scales`. One of two schedules then
minimises the loss: `adaptive` with no help from the user, or `fixed_points` exactly as the user says. Either way a
`run` counts the steps, keeps the `history`, and has `judge` estimate the error.
"""

from dataclasses import replace

import torch

from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.mlp import MLP
from symode.options import Options
from symode.training.mlp.adaptive import train_adaptively
from symode.training.mlp.fixed_points import train_at_fixed_points
from symode.training.mlp.history import Monitor
from symode.training.mlp.refusals import refuse_untrainable
from symode.training.mlp.run import Run
from symode.training.mlp.setup import Setup, trains_on_data
from symode.training.outcome import Budget, Trained

__all__ = ["train_deep"]


def train_deep(model: Model, options: Options, tol: float, budget: Budget, monitor: Monitor | None = None) -> Trained:
    """Train a deep network. What `monitor` says of a curve goes into the history, and nowhere else."""
    with torch.inference_mode(False):
        refuse_untrainable(model, options)
    try:
        setup = Setup(model, options)
    except Unsolvable as error:
        return _without_values(model, error.failure)
    run = Run(setup, tol, budget, monitor)

    # Inference mode saves a fifth of each step, but the differentiation of a user's module cannot run under it.
    with torch.inference_mode(isinstance(options.network, str)), torch.no_grad():
        if options.optimizer == "gauss-newton" and not trains_on_data(options) and not options.collocation_span:
            train_adaptively(run)
            advice = "try a larger width, another seed, or the default network"
        else:
            train_at_fixed_points(run)
            advice = "try more steps or points, or network = mlp with no other option"
    trained = run.outcome(advice)
    if options.lr is not None and options.optimizer != "adam":
        return replace(trained, warnings=(f"lr is for adam, and {options.optimizer} does not use it.",))
    return trained


def _without_values(model: Model, failure: Failure) -> Trained:
    """Make the result for conditions that give no state to start from: NaN, at the origin alone."""
    assert model.origin is not None
    network = MLP([1, 1, len(model.system.variables)])
    network.scale.fill_(torch.nan)
    return Trained(network, (model.origin, model.origin), failure=failure)
