"""The standard errors of fitted curves, at any times."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
import torch

from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.system.records import Array, Experiment, Series
from symode.training.fit import solutions
from symode.training.fit.study import FitProblem
from symode.training.outcome import Budget

# Far more digits than a standard error has.
_ACCURACY = 1e-7


def curve_errors(
    model: Model, network: Network, parameters: Array, root: Array, expressions: Sequence[sp.Expr], times: Array
) -> Array:
    """(expressions, times), for the curve `network` and the covariance `root` @ `root`.T; NaN if there are none."""
    system, count = model.system, len(root)
    series = tuple(Series(str(k), expression, times, np.ones(len(times))) for k, expression in enumerate(expressions))
    experiment = Experiment(
        series, {s.symbol: value for s, value in zip(system.settings, parameters[count:], strict=True)}
    )
    with torch.inference_mode(), np.errstate(all="ignore"):
        study = FitProblem.of(
            model,
            Budget(),
            _ACCURACY,
            "constant",
            (np.abs(parameters[:count]) + np.linalg.norm(root, axis=1), np.zeros(0)),
        )
        try:
            track = solutions.solve(study, experiment, parameters[:count], _ACCURACY, network)
            slopes = solutions.sensitivities(study, track, parameters[:count])[:, :-1]
        except Unsolvable:
            return np.full((len(expressions), len(times)), np.nan)
    return np.asarray(np.linalg.norm(slopes @ root, axis=1).reshape(len(expressions), len(times)))
