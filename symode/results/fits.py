"""What a fit offers beyond its curves: their standard errors, the residuals, and the draws of its posterior."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from torch import Tensor

from symode.compiler.runtime.evaluator import Evaluator
from symode.errors import ProblemError
from symode.networks.fitted import Fitted
from symode.reference.difference import peaks
from symode.results.arguments import inside
from symode.results.curve import Curve
from symode.results.formulas import readout_of
from symode.results.invariants import size_of_terms
from symode.results.report import Report
from symode.system.records import Array, Formula, Series

if TYPE_CHECKING:
    from symode.training.fit.inference.bands import Propagation

# A number is not determined if a unit step that the data leave free changes it by this share of its standard error.
_FREE_SHARE = 0.1


def covariance_root(curve: Curve) -> Array:
    """Return the matrix (unknowns, directions) that, times its transpose, is the covariance of the unknowns."""
    if not isinstance(curve.network, Fitted):
        raise ProblemError("only a solution that was fitted to data has standard errors.")
    root = curve.network.root
    if curve.network.slots is not None:
        root = root[curve.network.slots[curve.network.position(_settings(curve))]]
    return root.numpy(force=True)


def fitted_unknowns(curve: Curve) -> tuple[list[str], Array, Array]:
    """Return the names and values of a fit's unknowns, with those of every experiment, and their covariance's root."""
    from symode.training.fit.unknowns import Unknowns

    network = curve.network
    if not isinstance(network, Fitted):
        raise ProblemError("this solution was not fitted to data.")
    unknowns = Unknowns(curve.model.system)
    by_experiment = (
        curve.parameters[None] if network.own_parameters is None else network.own_parameters.numpy(force=True)
    )
    values = np.zeros(len(unknowns))
    values[unknowns.slots] = by_experiment[:, : unknowns.slots.shape[1]]
    return [unknown.name for unknown in unknowns.listed], values, network.root.numpy(force=True)


def posterior_draws(curve: Curve, report: Report) -> dict[str, Array]:
    """Return the draws of each unknown and each estimated level of noise, if the posterior was sampled."""
    if not isinstance(curve.network, Fitted) or curve.network.draws is None:
        return {}
    return dict(zip(report.posterior, curve.network.draws.numpy(force=True).T, strict=True))


def _settings(curve: Curve) -> Tensor:
    return curve.tensor(curve.parameters[len(curve.parameters) - len(curve.system.settings) :])


def interval_quantile(details: Mapping[str, Any]) -> float:
    """Return the number of standard errors in half of a 95% interval, from a report's details."""
    if "quantile" in details:
        return float(details["quantile"])
    from scipy import special

    # The intervals of the first release were all by Student's t.
    freedom = details.get("degrees_of_freedom") or 0.0
    return float(special.stdtrit(freedom if freedom > 0.5 else np.inf, 0.975))


def _propagation(curve: Curve) -> "Propagation | None":
    """Prepare the delta method, if the covariance of the unknowns is known."""
    from symode.training.fit.inference.bands import Propagation

    root = covariance_root(curve)
    if not (root.size and np.isfinite(root).all()):
        return None
    assert isinstance(curve.network, Fitted)
    return Propagation(curve.model, curve.network.chain(_settings(curve)), curve.parameters, root)


def _sizes(curve: Curve, expressions: Sequence[sp.Expr]) -> Array:
    """Return the largest magnitude of each expression's terms, (expressions,)."""
    with np.errstate(all="ignore"):
        return peaks(curve.evaluate([size_of_terms(expression) for expression in expressions], curve.times()))


def standard_errors(curve: Curve, expressions: Sequence[sp.Expr], times: Array) -> Array:
    """Propagate the uncertainty of the unknowns to expressions, (expressions, times); NaN where it is not known."""
    propagation = _propagation(curve)
    if propagation is None:
        return np.full((len(expressions), len(times)), np.nan)
    with np.errstate(all="ignore"):
        has_value = np.isfinite(curve.evaluate(expressions, times))
    sizes = np.where(has_value, _sizes(curve, expressions)[:, None], np.nan)
    return np.asarray(np.linalg.norm(propagation.along_curve(expressions, times, sizes), axis=-1))


def warn_of_missing_errors(curve: Curve, expressions: Sequence[sp.Expr], times: Array, errors: Array) -> None:
    """Say so if any of these standard errors (expressions, times) is NaN, though its expression has a value."""
    if np.isfinite(errors).all() or _propagation(curve) is None:
        return
    with np.errstate(all="ignore"):
        missing = times[(np.isnan(errors) & np.isfinite(curve.evaluate(expressions, times))).any(0)]
    if len(missing):
        where = f"{len(missing)} of the times, from {curve.system.time} = {missing[0]:g}"
        warnings.warn(f"a standard error cannot be found accurately, and is NaN, at {where}.", RuntimeWarning, 2)


def value_stderr(curve: Curve, formula: Formula, details: Mapping[str, Any], tol: float) -> float | None:
    """Find the standard error of a number of the solution by the delta method.

    It is None if the data do not determine the number, and NaN if it cannot be found accurately.
    """
    propagation = _propagation(curve)
    if propagation is None:
        return None
    readout = readout_of(curve, tol)
    rules = [readout.rule(sample) for sample in formula.samples]
    deviations = [
        propagation.of_sample(sample, rule, _sizes(curve, [sample.expression])[0])
        for sample, rule in zip(formula.samples, rules, strict=True)
    ]
    deviations += list(covariance_root(curve))

    symbols = [*(sample.symbol for sample in formula.samples), *(each.symbol for each in curve.system.parameters)]
    numbers = np.array([*(rule.total for rule in rules), *curve.parameters])
    changes = Evaluator([formula.expression], symbols, len(deviations)).jacobian(numbers)[0] @ np.array(deviations)
    # The directions that the data leave free come last. Models of the first release do not say how many there are.
    determined = details.get("rank", len(changes))
    stderr = float(np.linalg.norm(changes[:determined]))
    return None if np.linalg.norm(changes[determined:]) > _FREE_SHARE * stderr else stderr


def residuals(
    curve: Curve, data: Sequence[Series], noise: Mapping[str, Any] | None
) -> Iterator[tuple[Series, Array, Array]]:
    """Yield each series, its times that the curve reaches, and data minus curve there (over the `noise`, if given)."""
    for series in data:
        reached = inside(series.times, curve.span)
        predicted = curve.evaluate([series.expression], series.times[reached])[0]
        with np.errstate(all="ignore"):
            sigmas = _sigmas(curve, series.part(reached), predicted, noise) if noise else 1.0
            yield series, series.times[reached], (series.values[reached] - predicted) / sigmas


def _sigmas(curve: Curve, series: Series, predicted: Array, noise: Mapping[str, Any]) -> Array:
    """Return the size of the noise in each observation; NaN for a censored one, which has no residual."""
    from symode.training.fit.likelihood.distributions import DISTRIBUTIONS

    scale = np.full(len(predicted), noise["levels"].get(series.name, 1.0), float)
    if series.noise is not None:
        scale = series.noise
    elif series.scale is not None:
        scale = curve.evaluate([series.scale], series.times)[0]
    elif noise["model"] == "relative" and not series.distribution:
        scale *= np.abs(predicted)
    sigmas = DISTRIBUTIONS[series.distribution or "normal"].sigmas(predicted, scale)
    return sigmas if series.censoring is None else np.where(series.censoring == 0, sigmas, np.nan)
