"""The standard errors of fitted curves at any times, by the delta method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy as sp
import torch

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.system.records import Array, Experiment, Series
from symode.training.fit.descent import forward
from symode.training.fit.descent.sensitivities import sensitivities
from symode.training.fit.problem import FitProblem
from symode.training.fit.scaling import Sizes
from symode.training.fit.unknowns import Unknowns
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
    unknowns, tabled, settings = np.split(parameters, [len(root), len(root) + len(model.system.tabled)])
    # The sensitivities are those of an experiment that observes the expressions at the times.
    experiment = Experiment(
        tuple(Series(str(k), expression, times, np.ones(len(times))) for k, expression in enumerate(expressions)),
        {setting.symbol: value for setting, value in zip(model.system.settings, settings, strict=True)},
        tuple(tabled),
    )
    origins = Unknowns(model.system).origins
    sizes = Sizes(
        unknowns=(np.abs(unknowns) + np.linalg.norm(root, axis=1))[origins],
        variables=np.zeros(0),
        conditions=np.zeros(0),
    )
    problem = replace(FitProblem.of(model, Budget(), _ACCURACY, "constant", sizes), experiments=(experiment,))
    with torch.inference_mode(), np.errstate(all="ignore"):
        try:
            copies = unknowns[origins]
            trajectory = forward.solve(problem, experiment, copies, _ACCURACY, network)
            _, jacobian = sensitivities(problem, [trajectory], copies)
        except Unsolvable:
            return np.full((len(expressions), len(times), root.shape[1]), np.nan)
    own_jacobian = jacobian[: len(problem.observed), problem.slots[0]]
    return np.asarray(own_jacobian @ root).reshape(len(expressions), len(times), -1)
