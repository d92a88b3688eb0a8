"""Training every weight of one network: the MLP of Baty & Baty (arXiv 2302.12260), or a module of the user's own.

`setup` turns the problem and options into the terms of a `loss`. `adaptive` minimises it with no help from the user,
and `recipe` exactly as the user says. Either way a `run` has the result judged like any other curve.
"""

from dataclasses import replace

import torch

from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.mlp import MLP
from symode.options import Options
from symode.training.mlp.adaptive import train_adaptively
from symode.training.mlp.history import Watch
from symode.training.mlp.recipe import train_by_recipe
from symode.training.mlp.run import Run
from symode.training.mlp.setup import Setup, trains_on_data
from symode.training.mlp.support import refuse_untrainable
from symode.training.outcome import Budget, Trained

__all__ = ["train_deep"]


def train_deep(model: Model, options: Options, tol: float, budget: Budget, watch: Watch | None = None) -> Trained:
    """Train a deep network. `watch` maps a curve to its MSE against the reference, and is only recorded."""
    with torch.inference_mode(False):
        refuse_untrainable(model, options)
    try:
        setup = Setup(model, options)
    except Unsolvable as error:
        return _unstarted(model, error.failure)
    run = Run(setup, tol, budget, watch)
    adaptive = options.optimizer == "gauss-newton" and not (trains_on_data(options) or options.collocation_span)
    # Inference mode saves a fifth of each step, but the differentiation of a user's module cannot run under it.
    with torch.inference_mode(isinstance(options.network, str)), torch.no_grad():
        (train_adaptively if adaptive else train_by_recipe)(run)
    if adaptive:
        trained = run.outcome("try a larger width, another seed, or the default network")
    else:
        trained = run.outcome("try more steps or points, or network = mlp with no other option")
    unused = options.lr is not None and options.optimizer != "adam"
    return replace(trained, warnings=(f"lr is for adam, and {options.optimizer} does not use it.",) if unused else ())


def _unstarted(model: Model, failure: Failure) -> Trained:
    """The result where the conditions give no state to start from: no values, at the origin alone."""
    assert model.origin is not None
    network = MLP([1, 1, len(model.system.variables)])
    network.scale.fill_(torch.nan)
    return Trained(network, (model.origin, model.origin), failure=failure)
