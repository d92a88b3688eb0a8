"""Modules and sizes that cannot be trained, refused before any training."""

from itertools import pairwise

import torch

from symode.compiler.model import Model
from symode.errors import ProblemError
from symode.networks.custom import Custom
from symode.options import Options
from symode.training.mlp.setup import trains_on_data

# Gauss-Newton holds a (residuals, weights) Jacobian, and Adam the (points, neurons) values of each derivative, several
# times over. This many numbers in either keep a run under about 2 GB.
MOST_ENTRIES = 50_000_000
# The fewest points that training needs for each equation.
FEWEST_POINTS = 64


def refuse_untrainable(model: Model, options: Options) -> None:
    """Raises ProblemError for a module that does not fit the problem, or a network too large to train."""
    if not isinstance(options.network, str):
        _refuse_module(model, options)
    _refuse_size(model, options)


def _refuse_module(model: Model, options: Options) -> None:
    module = options.network
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ProblemError("the module given as network has no trainable parameters.")
    times, wanted = torch.linspace(*model.system.span, 3, dtype=torch.float64), len(model.system.variables)
    try:
        network = Custom(module)
        sweep = network.at(times, max(model.orders))(network.flat_weights())
        (sweep.jacobian if options.optimizer == "gauss-newton" else sweep.gradient)(sweep.jets)
    except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ProblemError(
            f"the module given as network must map (n, 1) times to (n, {wanted}) values and be differentiable by "
            f"torch.func, but it raised: {error}"
        ) from error
    if (found := sweep.jets.shape[2]) != wanted:
        names = ", ".join(model.system.variables)
        raise ProblemError(f"the module given as network has {found} output(s), but needs {wanted}: {names}.")


def _refuse_size(model: Model, options: Options) -> None:
    system = model.system
    if isinstance(options.network, str):
        sizes = [1, *[options.width] * options.depth, len(system.variables)]
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    else:
        weights = sum(parameter.numel() for parameter in options.network.parameters() if parameter.requires_grad)
    points = options.collocation or FEWEST_POINTS
    observed = sum(len(s.times) for e in system.experiments for s in e.series) if trains_on_data(options) else 0
    rows = points * (len(model.equations) + len(system.invariants)) + observed
    if options.optimizer == "gauss-newton" and rows * weights > MOST_ENTRIES:
        raise ProblemError(
            f"Gauss-Newton on {weights:,} weights and {rows:,} residuals is past the limit of {MOST_ENTRIES:,} for "
            "their product. Use a smaller network, fewer points, optimizer = adam, or the default network."
        )
    values = (points + observed) * options.width * options.depth * (max(model.orders) + 1)
    if values > MOST_ENTRIES:
        raise ProblemError(
            f"the layers would hold {values:,} values, past the limit of {MOST_ENTRIES:,}. "
            "Use a smaller network or fewer points."
        )
