"""Best values that need no further solve: of scalings and offsets in what is observed, and of the scales of noise."""

import numpy as np
import sympy as sp
from scipy.optimize import lsq_linear

from symode.system.records import Array
from symode.training.arrays import Mask
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.problem import FitProblem


def scalings_of(batch: Batch) -> Mask:
    """Mark unknowns without a start that leave the curves alone, and in which the means are linear, all together."""
    problem = batch.problem
    listed = problem.model.system.unknowns
    means = {series.expression for series in problem.observed.series}
    chosen: set[sp.Symbol] = set()
    for unknown in (listed[index] for index in np.setdiff1d(np.arange(len(listed)), batch.moving)):
        symbol = unknown.symbol
        slopes = [mean.diff(symbol) for mean in means if mean.has(symbol)]
        is_free = unknown.start is None and unknown.low < unknown.high
        if slopes and is_free and sp.Tuple(*slopes).free_symbols.isdisjoint({symbol, *chosen}):
            chosen.add(symbol)
    return np.array([unknown.symbol in chosen for unknown in listed])[problem.unknowns.origins]


def with_best_scalings(
    problem: FitProblem, unknowns: Array, scalings: Mask, predictions: Array, jacobian: Array
) -> Array:
    """Fit the `scalings` by linear least squares, given the `predictions` at the unknowns and their `jacobian`."""
    sigmas = problem.balanced_sigmas
    columns = jacobian[: len(sigmas), scalings]
    wanted = (columns @ unknowns[scalings] - problem.observed.misses(predictions)) / sigmas
    columns = columns / sigmas[:, None]
    norms = np.linalg.norm(columns, axis=0)
    bounds = problem.low[scalings] * norms, problem.high[scalings] * norms
    if not (np.isfinite(norms).all() and np.isfinite(wanted).all() and (bounds[0] < bounds[1]).all()):
        return unknowns
    fitted = unknowns.copy()
    fitted[scalings] = lsq_linear(columns / norms, wanted, bounds, "bvls").x / norms
    return np.asarray(np.clip(fitted, problem.low, problem.high))


def with_best_noise(concentrated: Iterate) -> Array:
    """Move the unknowns of the noise so that its scales have the levels found in a `FitProblem.concentrated`.

    This is one Gauss-Newton step in logarithms, which is exact for a scale that is a product of powers.
    """
    problem = concentrated.problem
    observed = problem.observed
    levels = np.full(len(observed), np.nan)
    for factor, level in zip(problem.objective.data, concentrated.levels, strict=False):
        levels[factor.rows] = level if factor.has_level else np.nan
    has_formula = np.diff(observed.scale_rows, prepend=len(observed) - 1) > 0
    rows = observed.scale_rows[has_formula]
    scales = concentrated.predictions[rows]
    misses = np.log(levels[has_formula] / scales)
    usable = np.isfinite(misses)

    unknowns = concentrated.unknowns.copy()
    of_noise = problem.is_of_noise
    slopes = concentrated.jacobian[rows][:, of_noise] * unknowns[of_noise] / scales[:, None]
    unknowns[of_noise] *= np.exp(np.linalg.lstsq(slopes[usable], misses[usable])[0])
    return np.asarray(np.clip(unknowns, problem.low, problem.high))
