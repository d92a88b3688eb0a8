"""The standard errors of fitted curves at any times, by the delta method."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
import torch

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.system.records import Array, Experiment, Series
from symode.training.fit import forward
from symode.training.fit.noise import NoiseModel
from symode.training.fit.problem import FitProblem
from symode.training.fit.scaling import Sizes
from symode.training.fit.sensitivities import sensitivities
from symode.training.outcome import Budget

# Far more digits than a standard error has.
_ACCURACY = 1e-7


def curve_deviations(
    model: Model, network: Network, parameters: Array, root: Array, expressions: Sequence[sp.Expr], times: Array
) -> Array:
    """Return how expressions of the curve `network` change along each column of `root`, (expressions, times, columns).

    `root` @ `root`.T is the covariance of the unknowns, which come first in `parameters`, so the norm over the last
    axis is the standard error. It is NaN if there is none.
    """
    unknowns, settings = np.split(parameters, [len(root)])
    # The sensitivities are those of an experiment that observes the expressions at the times.
    experiment = Experiment(
        tuple(Series(str(k), expression, times, np.ones(len(times))) for k, expression in enumerate(expressions)),
        {setting.symbol: value for setting, value in zip(model.system.settings, settings, strict=True)},
    )
    sizes = Sizes(unknowns=np.abs(unknowns) + np.linalg.norm(root, axis=1), variables=np.zeros(0))
    problem = FitProblem.of(model, Budget(), _ACCURACY, NoiseModel.name, sizes)
    with torch.inference_mode(), np.errstate(all="ignore"):
        try:
            trajectory = forward.solve(problem, experiment, unknowns, _ACCURACY, network)
            _, jacobian = sensitivities(problem, [trajectory], unknowns)
        except Unsolvable:
            return np.full((len(expressions), len(times), root.shape[1]), np.nan)
    return np.asarray(jacobian @ root).reshape(len(expressions), len(times), -1)
