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
MAX_ENTRIES = 50_000_000
# The fewest points that training needs for each equation.
MIN_POINTS = 64
# A module's values at a time may differ by this share with the other times that it is given, for rounding.
_SAME_VALUES = 1e-9


def refuse_untrainable(model: Model, options: Options) -> None:
    """Raise ProblemError for a module that does not fit the problem, or a network too large to train."""
    if not isinstance(options.network, str):
        _refuse_module(model, options)
    _refuse_size(model, options)


def _refuse_module(model: Model, options: Options) -> None:
    module = options.network
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ProblemError("the module given as network has no trainable parameters.")
    times = torch.linspace(*model.system.span, 3, dtype=torch.float64)
    wanted = len(model.system.variables)
    try:
        network = Custom(module)
        forward_pass = network.at(times, max(model.orders))(network.flat_weights())
        if options.optimizer == "gauss-newton":
            forward_pass.jacobian(forward_pass.jets, torch.arange(len(times)))
        else:
            forward_pass.gradient(forward_pass.jets)
        one_by_one = torch.cat([network(time) for time in times])
    except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ProblemError(
            f"the module given as network must map (n, 1) times to (n, {wanted}) values and be differentiable by "
            f"torch.func, but it raised: {error}"
        ) from error
    if (found := forward_pass.jets.shape[2]) != wanted:
        names = ", ".join(model.system.variables)
        raise ProblemError(f"the module given as network has {found} output(s), but needs {wanted}: {names}.")
    # Such a module could be right at the times at which it is judged, and wrong at any others.
    together = forward_pass.jets[0]
    if ((one_by_one - together).abs() > _SAME_VALUES * together.abs().max()).any():
        raise ProblemError(
            "the module given as network must compute each row from that row's time alone, but its value at one time "
            "depends on the other times that it is given, or is random."
        )


def _refuse_size(model: Model, options: Options) -> None:
    system = model.system
    if isinstance(options.network, str):
        sizes = [1, *[options.width] * options.depth, len(system.variables)]
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    else:
        weights = sum(parameter.numel() for parameter in options.network.parameters() if parameter.requires_grad)
    points = options.collocation or MIN_POINTS
    observed = 0
    if trains_on_data(options):
        observed = sum(len(series.times) for experiment in system.experiments for series in experiment.series)
    rows = points * (len(model.equations) + len(system.invariants)) + observed
    if options.optimizer == "gauss-newton" and rows * weights > MAX_ENTRIES:
        raise ProblemError(
            f"Gauss-Newton on {weights:,} weights and {rows:,} residuals is past the limit of {MAX_ENTRIES:,} for "
            "their product. Use a smaller network, fewer points, optimizer = adam, or the default network."
        )
    values = (points + observed) * options.width * options.depth * (max(model.orders) + 1)
    if values > MAX_ENTRIES:
        raise ProblemError(
            f"the layers would hold {values:,} values, past the limit of {MAX_ENTRIES:,}. "
            "Use a smaller network or fewer points."
        )
