"""The likelihood of the data at one point, and the information criteria that follow from it."""

import numpy as np

from symode.training.fit.descent.iterate import Point
from symode.training.fit.findings import Goodness


def goodness_of(point: Point, unknown_count: float, variance_factor: float = 1.0) -> Goodness:
    """Judge a point that took so many unknowns to reach. The variances of estimated noise are raised by the factor."""
    problem = point.problem
    observed = problem.observed
    objective = problem.objective
    nll = objective.nll(point.outputs)
    is_known = np.isfinite(nll) and np.isfinite(variance_factor)
    count = unknown_count + objective.level_count

    levels = {}
    for factor, level in zip(objective.data, point.levels, strict=False):
        for column in np.unique(observed.columns[factor.rows]) if factor.has_level else ():
            levels[observed.names[column]] = level * float(np.sqrt(variance_factor))
    return Goodness(
        nll=nll if is_known else None,
        aic=2 * nll + 2 * count if is_known else None,
        bic=2 * nll + float(np.log(len(observed))) * count if is_known else None,
        observations=len(observed),
        noise_model=problem.default_noise,
        noise_levels=levels,
        distributions={series.name: series.distribution for series in observed.series if series.distribution},
    )
